//! The subcommands, and the flags that only some of them take.

/// A subcommand, as help and usage messages describe it.
pub struct Subcommand {
    pub name: &'static str,
    /// The placeholder for its positional argument, or empty if it takes none.
    pub operand: &'static str,
    pub operand_help: &'static str,
    pub about: &'static str,
}

impl Subcommand {
    /// What follows the program's name.
    pub fn usage(&self) -> String {
        if self.operand.is_empty() {
            format!("{} [FLAGS]", self.name)
        } else {
            format!("{} {} [FLAGS]", self.name, self.operand)
        }
    }
}

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "doctor",
        operand: "",
        operand_help: "",
        about: "Check permissions, groups and PodDisruptionBudgets, and print the commands for the switch. Exit with \
                1 if there is a problem",
    },
    Subcommand {
        name: "plan",
        operand: "",
        operand_help: "",
        about: "Show which nodes Tideline would add and remove now, and the cost before and after",
    },
    Subcommand {
        name: "explain",
        operand: "pod/NAME|node/NAME",
        operand_help: "A pending pod, or a node that Tideline does not remove",
        about: "Say why Tideline adds no node for a pod, or does not remove a node, and what would change that",
    },
    Subcommand {
        name: "snapshot",
        operand: "[FILE]",
        operand_help: "Where to save the snapshot. Without a file, it goes to standard output",
        about: "Save what a decision depends on, without environment values or other secrets",
    },
    Subcommand {
        name: "simulate",
        operand: "SCENARIO",
        operand_help: "A YAML file of node groups and workloads, such as examples/flash-sale.yaml, or a snapshot",
        about: "Run a scenario in virtual time, without a cluster or a cloud, and show what Tideline decides",
    },
    Subcommand {
        name: "completions",
        operand: "SHELL",
        operand_help: "bash, elvish, fish, powershell or zsh",
        about: "Print a shell's completion script",
    },
];

/// A dry run has no subcommand, but reads a cluster as one does. In a list of subcommands, this stands for it.
pub const DRY_RUN: &str = "--dry-run";

/// The flags that only some subcommands take, each with the names of those subcommands.
pub const SUBCOMMAND_FLAGS: [(&str, &[&str]); 5] = [
    ("filename", &["explain", "plan", "doctor", "snapshot"]),
    ("context", &["explain", "plan", "doctor", "snapshot", DRY_RUN]),
    ("pod-namespace", &["explain", "plan", "doctor", "snapshot", DRY_RUN]),
    ("report", &["simulate"]),
    ("compare", &["simulate"]),
];

/// Whether `subcommand` accepts `flag`. `None` stands for a dry run, and so for all that runs without a subcommand.
pub fn takes_flag(subcommand: Option<&Subcommand>, flag: &str) -> bool {
    match SUBCOMMAND_FLAGS.iter().find(|(name, _)| *name == flag) {
        Some((_, allowed)) => allowed.contains(&subcommand.map_or(DRY_RUN, |subcommand| subcommand.name)),
        None => true,
    }
}
