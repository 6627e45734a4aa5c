//! The autoscaler that already runs in a cluster, whose flags spare the user from repeating them.
//!
//! Any tenant can give a pod the autoscaler's name, image, labels and priority class. So these only make a candidate,
//! and a candidate is trusted for something that a tenant cannot have: see [`Trust`].

use anyhow::Result;
use serde_json::Value;
use tideline_core::model::Key;
use tideline_core::text::some_of;

use super::Capture;
use crate::flags::{Invocation, portable_flags};

const PROGRAMS: [&str; 2] = ["cluster-autoscaler", "tideline"];
const GROUP_FLAGS: [&str; 2] = ["--nodes=", "--node-group-auto-discovery="];
/// These change decisions, and name a file that only the autoscaler's pod has.
const FILE_FLAGS: [&str; 2] = ["scheduler-config-file", "overlay-file"];

#[derive(Clone, Debug)]
pub struct Autoscaler {
    /// Of its pod, or of its Deployment.
    pub key: Key,
    pub service_account: String,
    /// What vouches for it besides its namespace.
    pub vouched: Option<Trust>,
    activity: Activity,
    arguments: Vec<String>,
    /// The environment variables whose values are written in the pod.
    variables: Vec<(String, String)>,
}

/// Why a candidate is taken to be the cluster's autoscaler, with the strongest reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// It is in the namespace that the user gave with `--namespace`.
    NamedNamespace,
    SystemNamespace,
    /// The API server says that its ServiceAccount may update nodes.
    UpdatesNodes,
    /// It is a manifest that the user gave, and not an object from a cluster.
    OwnManifest,
}

/// Among candidates that are trusted alike, the earlier of these is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Running,
    Expected,
    /// It has finished, is being deleted, or is scaled to zero.
    Stopped,
}

pub(super) fn selects_groups(flag: &str) -> bool {
    GROUP_FLAGS.iter().any(|name| flag.starts_with(name))
}

/// A command line that names groups borrows no flags.
fn names_groups(invocation: &Invocation) -> bool {
    invocation.flags().iter().any(|flag| selects_groups(flag))
}

impl Autoscaler {
    /// The candidate in a pod, or in a workload's template.
    pub fn candidate_in(object: &Value) -> Option<Self> {
        let (metadata, template) = (&object["metadata"], &object["spec"]["template"]);
        let spec = if template.is_object() { &template["spec"] } else { &object["spec"] };
        let container = spec["containers"].as_array()?.iter().find(|container| runs_an_autoscaler(container))?;
        let arguments = ["command", "args"].iter().filter_map(|key| container[key].as_array()).flatten();
        let arguments: Vec<String> = arguments.filter_map(Value::as_str).map(Into::into).collect();
        if arguments.iter().any(|argument| argument == "--dry-run" || argument == "--dry-run=true") {
            return None;
        }
        let variables = container["env"].as_array().into_iter().flatten();
        let variables = variables.filter_map(|it| Some((it["name"].as_str()?.into(), it["value"].as_str()?.into())));
        let activity = match object["status"]["phase"].as_str() {
            _ if !metadata["deletionTimestamp"].is_null() || object["spec"]["replicas"] == 0 => Activity::Stopped,
            Some("Succeeded" | "Failed") => Activity::Stopped,
            Some("Running") => Activity::Running,
            _ => Activity::Expected,
        };
        Some(Self {
            key: Key::new(metadata["namespace"].as_str().unwrap_or("default"), metadata["name"].as_str()?),
            service_account: spec["serviceAccountName"].as_str().unwrap_or("default").into(),
            vouched: None,
            activity,
            arguments,
            variables: variables.collect(),
        })
    }

    pub fn trust(&self, invocation: &Invocation) -> Option<Trust> {
        if invocation.is_given("namespace") && self.key.namespace == invocation.settings.controller.namespace {
            Some(Trust::NamedNamespace)
        } else if self.key.namespace == "kube-system" {
            Some(Trust::SystemNamespace)
        } else {
            self.vouched
        }
    }

    pub fn is_running(&self) -> bool {
        self.activity == Activity::Running
    }

    /// Returns the invocation with this autoscaler's flags first, and the names of those that could not be taken over.
    fn prepend_flags_to(&self, invocation: &Invocation) -> Result<(Invocation, Vec<String>)> {
        // Only the flags that find groups are expanded, as no snapshot holds those.
        let expand = |flag: String| if selects_groups(&flag) { self.expand(flag) } else { flag };
        let (unresolved, flags): (Vec<_>, Vec<_>) =
            portable_flags(&self.arguments)?.into_iter().map(expand).partition(|flag| flag.contains("$("));
        let unresolved = unresolved.iter().filter_map(|flag| flag.strip_prefix("--")?.split('=').next());
        let has = |name: &&str| self.arguments.iter().any(|argument| argument.starts_with(&format!("--{name}")));
        let lost = unresolved.chain(FILE_FLAGS.into_iter().filter(has)).filter(|name| !invocation.is_given(name));
        Ok((invocation.with_base_flags(&flags)?, lost.map(|name| format!("--{name}")).collect()))
    }

    fn expand(&self, flag: String) -> String {
        self.variables.iter().fold(flag, |flag, (name, value)| flag.replace(&format!("$({name})"), value))
    }
}

fn runs_an_autoscaler(container: &Value) -> bool {
    let is_known = |path: &Value| {
        let name = path.as_str().and_then(|path| path.split('@').next()?.rsplit('/').next()?.split(':').next());
        name.is_some_and(|name| PROGRAMS.contains(&name))
    };
    is_known(&container["image"]) || is_known(&container["command"][0])
}

impl Capture {
    /// Chooses the autoscaler among the candidates, and adds the command line to its flags unless that stands alone.
    pub fn adopt_flags(&mut self, invocation: &Invocation) -> Invocation {
        let candidates = std::mem::take(&mut self.candidates);
        let trusted = candidates.iter().filter_map(|candidate| Some((candidate.trust(invocation)?, candidate)));
        let chosen = trusted
            .min_by_key(|(trust, candidate)| (candidate.activity == Activity::Stopped, *trust, candidate.activity));
        self.autoscaler = chosen.map(|(_, candidate)| candidate.clone());
        if names_groups(invocation) {
            return invocation.clone();
        }
        let Some(autoscaler) = &self.autoscaler else {
            if !candidates.is_empty() {
                self.notes.push(format!(
                    "no flags are taken from {}, as any tenant can run such a pod; if one is the cluster's autoscaler, \
                     give its namespace with --namespace",
                    some_of(candidates.iter().map(|candidate| &candidate.key))
                ));
            }
            return invocation.clone();
        };
        let key = &autoscaler.key;
        match autoscaler.prepend_flags_to(invocation) {
            Ok((adopted, lost)) => {
                self.notes.push(format!("the flags are those of {key}, and then the ones given here"));
                if !lost.is_empty() {
                    self.notes.push(format!(
                        "{key} also has {}, which only its pod can resolve; give the same here",
                        lost.join(" and ")
                    ));
                }
                adopted
            }
            Err(error) => {
                self.notes.push(format!("the flags of {key} are not used: {error}"));
                invocation.clone()
            }
        }
    }
}
