//! Dependencies run one way. Cargo enforces that between crates, and these tests enforce it between modules.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility};

/// In a list of modules, this stands for the items of the folder's own `mod.rs` or `lib.rs`.
const PARENT: &str = "(parent)";

/// The modules of one folder, from the top down. Each may use only those that come after it.
struct Layers {
    crate_root: &'static str,
    /// The folder's module path within its crate.
    parent: &'static [&'static str],
    order: &'static [&'static str],
}

const LAYERS: [Layers; 8] = [
    Layers {
        crate_root: "src",
        parent: &[],
        order: &[PARENT, "commands", "controller", "history", "client", "cloud", "version"],
    },
    Layers {
        crate_root: "src",
        parent: &["commands"],
        order: &[
            PARENT,
            "control",
            "status",
            "inspect",
            "finance",
            "nodes",
            "gone_node",
            "history",
            "live",
            "input",
            "simulate",
            "scenario",
            "snapshot",
            "plan",
            "explain",
            "doctor",
            "report_file",
            "answer",
        ],
    },
    Layers {
        crate_root: "src",
        parent: &["controller"],
        order: &[
            PARENT,
            "leader",
            "standby",
            "publisher",
            "page",
            "server",
            "provider",
            "metrics",
            "events",
            "status",
            "analysis",
            "grpc",
            "watch",
            "actuator",
            "lease",
            "health",
        ],
    },
    Layers {
        crate_root: "src/advisor",
        parent: &[],
        order: &[PARENT, "show", "advice", "options", "what_if", "sizing", "bill", "prometheus", "inventory"],
    },
    Layers {
        crate_root: "src/simulator",
        parent: &[],
        order: &[
            PARENT,
            "bench_rig",
            "measurement",
            "capture",
            "simulation",
            "watches",
            "output",
            "samples",
            "lower_bound",
            "idle_cost",
            "network",
            "world",
            "cloud",
            "kube",
            "scenario",
            "ledger",
            "agenda",
            "clock",
        ],
    },
    Layers { crate_root: "src/input", parent: &[], order: &[PARENT, "capture", "flags", "files", "settings"] },
    Layers {
        crate_root: "src/core",
        parent: &[],
        order: &[PARENT, "decode", "explain", "planner", "scheduler", "model", "text"],
    },
    Layers {
        crate_root: "src/core",
        parent: &["planner"],
        // The modules above the parent only add methods to `Planner`.
        order: &[
            "inquiry",
            "group_facts",
            "known",
            "cluster_name",
            "dry_run",
            "saved_state",
            "scan",
            PARENT,
            "schedule",
            "scale_down",
            "scale_up",
            "unregistered_nodes",
            "spot_risk",
            "interruptions",
            "removal",
            "drainability",
            "context",
            "ahead",
            "demand",
            "supply",
            "headroom",
            "limits",
            "pricing",
            "templates",
            "census",
            "controls",
            "groups",
            "statuses",
            "read_age",
            "taints",
            "settings",
            "types",
            "safeguard",
        ],
    },
];

#[test]
fn each_module_uses_only_those_below_it() {
    let violations: Vec<String> = LAYERS.iter().flat_map(Layers::violations).collect();
    assert!(violations.is_empty(), "move the item down, or pass it in:\n{}", violations.join("\n"));
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let layers = Layers { crate_root: "", parent: &["planner"], order: &[PARENT, "high", "low"] };
    let module = ["planner", "low", "file"].map(String::from);
    for (source, expected) in [
        ("use crate::planner::high::Item;", Some("high")),
        ("use crate::{model::Pod, planner::{high::{self}, low::Item}};", Some("high")),
        ("fn f() { super::super::high::call() }", Some("high")),
        ("mod inner { use super::super::super::high::*; }", Some("high")),
        ("use crate::planner::Planner;", Some(PARENT)),
        ("use super::Item; pub(in crate::planner) struct Own;", None),
        ("#[cfg(test)] mod tests { use crate::planner::high::Item; }", None),
    ] {
        assert_eq!(Vec::from_iter(layers.upward_uses(&module, source)), Vec::from_iter(expected), "{source}");
    }
}

#[test]
fn the_core_does_not_depend_on_a_library_for_io() {
    let manifest = fs::read_to_string("src/core/Cargo.toml").unwrap();
    let (_, from_dependencies) = manifest.split_once("[dependencies]").unwrap();
    let lines = from_dependencies.lines().take_while(|line| !line.starts_with('['));
    let dependencies: Vec<&str> = lines.filter_map(|line| line.split(['.', ' ']).next()).collect();
    assert!(dependencies.contains(&"serde"));
    for library in ["kube", "tokio", "clap", "tracing"] {
        assert!(!dependencies.contains(&library), "the core depends on {library}");
    }
}

impl Layers {
    fn violations(&self) -> Vec<String> {
        let folder = Path::new(self.crate_root).join(self.parent.join("/"));
        let mut violations = Vec::new();
        let mut found = BTreeSet::from([PARENT.to_owned()]);
        for file in source_files(&folder) {
            let module = module_path(file.strip_prefix(self.crate_root).unwrap());
            let Some(name) = module.get(self.parent.len()) else { continue };
            found.insert(name.clone());
            for used in self.upward_uses(&module, &fs::read_to_string(&file).unwrap()) {
                violations.push(format!("{} uses {used}", file.display()));
            }
        }
        let listed: BTreeSet<String> = self.order.iter().map(ToString::to_string).collect();
        assert_eq!(found, listed, "give each module of {} its place in LAYERS", folder.display());
        violations
    }

    /// The modules above its own that the source of `module` uses.
    fn upward_uses(&self, module: &[String], source: &str) -> BTreeSet<&'static str> {
        let mut collector = PathCollector { module: module.to_vec(), paths: Vec::new() };
        collector.visit_file(&syn::parse_file(source).unwrap());
        let own_layer = self.layer_of(module);
        let layers = collector.paths.iter().filter_map(|path| self.layer_of(path));
        layers.filter(|layer| Some(*layer) < own_layer).map(|layer| self.order[layer]).collect()
    }

    /// The position in `order` of the module that a path leads into, unless it leads out of the folder.
    fn layer_of(&self, path: &[String]) -> Option<usize> {
        let (start, rest) = path.split_at_checked(self.parent.len())?;
        if start != self.parent {
            return None;
        }
        let position = |name: &str| self.order.iter().position(|module| *module == name);
        position(rest.first()?).or(position(PARENT))
    }
}

/// The Rust files under a folder, other than tests and the files of other crates.
fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_stem().is_some_and(|stem| stem == "tests") || path.join("Cargo.toml").exists() {
            continue;
        }
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn module_path(file_in_crate: &Path) -> Vec<String> {
    let parts = file_in_crate.with_extension("");
    let parts = parts.iter().map(|part| part.to_string_lossy().into_owned());
    parts.filter(|part| !["mod", "lib", "main"].contains(&part.as_str())).collect()
}

/// Collects the paths that begin with `crate` or `super`, each as it would be written from the crate's root.
struct PathCollector {
    module: Vec<String>,
    paths: Vec<Vec<String>>,
}

impl PathCollector {
    fn add(&mut self, written: &[String]) {
        let levels_up = written.iter().take_while(|segment| *segment == "super").count();
        if written[0] == "crate" {
            self.paths.push(written[1..].to_vec());
        } else if levels_up > 0 {
            self.paths.push([&self.module[..self.module.len() - levels_up], &written[levels_up..]].concat());
        }
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |segment: &dyn ToString| [prefix, &[segment.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&extended(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_tree(prefix, item)),
            UseTree::Name(name) => self.add(&extended(&name.ident)),
            UseTree::Rename(rename) => self.add(&extended(&rename.ident)),
            UseTree::Glob(_) => self.add(&extended(&"*")),
        }
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !item.attrs.iter().any(is_cfg_test) {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    /// `pub(in path)` names a module without using it.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
}
