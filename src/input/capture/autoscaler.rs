//! Recognises the autoscaler that already runs in a cluster, and reads its flags.
//!
//! Any tenant can give a pod the autoscaler's name, image, labels and priority class. So these only make the pod a
//! candidate, and a candidate is trusted only for something that a tenant cannot have: see [`Trust`].

use anyhow::Result;
use serde_json::Value;
use tideline_core::model::Key;

use super::container::{autoscaler_container, pod_spec};
use super::installation::PartialInstallation;
use crate::flags::{Invocation, portable_flags};

const GROUP_FLAGS: [&str; 2] = ["--nodes=", "--node-group-auto-discovery="];
/// These flags change decisions, but name a file that only the autoscaler's pod has.
const FILE_FLAGS: [&str; 2] = ["scheduler-config-file", "overlay-file"];

/// A pod or a workload that runs Cluster Autoscaler or Tideline, or that claims to.
#[derive(Clone, Debug)]
pub struct Autoscaler {
    /// The key of the pod, or of the workload.
    pub key: Key,
    pub service_account: String,
    /// A reason to trust the candidate other than its namespace.
    pub other_trust: Option<Trust>,
    /// What the object shows of its Deployment, if it has one.
    pub partial_installation: Option<PartialInstallation>,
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

/// Among equally trusted candidates, the one with the earlier variant is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Running,
    /// It is a workload, or a pod that has not started.
    Expected,
    /// It has finished, is being deleted, or is scaled to zero.
    Stopped,
}

impl Activity {
    fn of(object: &Value) -> Self {
        if !object["metadata"]["deletionTimestamp"].is_null() || object["spec"]["replicas"] == 0 {
            return Self::Stopped;
        }
        match object["status"]["phase"].as_str() {
            Some("Succeeded" | "Failed") => Self::Stopped,
            Some("Running") => Self::Running,
            _ => Self::Expected,
        }
    }
}

/// Whether a normalised flag is `--nodes` or `--node-group-auto-discovery`.
pub(super) fn selects_groups(flag: &str) -> bool {
    GROUP_FLAGS.iter().any(|name| flag.starts_with(name))
}

impl Autoscaler {
    /// Returns the candidate if a pod, or a workload's template, runs an autoscaler that is not in a dry run.
    pub fn candidate_in(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let container = autoscaler_container(object)?;
        let arguments = ["command", "args"].iter().filter_map(|key| container[key].as_array()).flatten();
        let arguments: Vec<String> = arguments.filter_map(Value::as_str).map(Into::into).collect();
        if arguments.iter().any(|argument| argument == "--dry-run" || argument == "--dry-run=true") {
            return None;
        }
        let variables = container["env"].as_array().into_iter().flatten();
        let variables = variables
            .filter_map(|variable| Some((variable["name"].as_str()?.into(), variable["value"].as_str()?.into())));
        Some(Self {
            key: Key::new(metadata["namespace"].as_str().unwrap_or("default"), metadata["name"].as_str()?),
            service_account: pod_spec(object)["serviceAccountName"].as_str().unwrap_or("default").into(),
            other_trust: None,
            partial_installation: PartialInstallation::of(object),
            activity: Activity::of(object),
            arguments,
            variables: variables.collect(),
        })
    }

    /// Chooses among the trusted candidates: one that has not stopped, then the most trusted, then one that is running.
    pub(super) fn choose<'c>(candidates: &'c [Self], invocation: &Invocation) -> Option<&'c Self> {
        candidates
            .iter()
            .filter_map(|candidate| Some((candidate.trust(invocation)?, candidate)))
            .min_by_key(|(trust, candidate)| (candidate.activity == Activity::Stopped, *trust, candidate.activity))
            .map(|(_, candidate)| candidate)
    }

    /// Returns the strongest reason to trust this candidate, if there is any.
    pub fn trust(&self, invocation: &Invocation) -> Option<Trust> {
        if invocation.is_given("namespace") && self.key.namespace == invocation.settings.controller.namespace {
            Some(Trust::NamedNamespace)
        } else if self.key.namespace == "kube-system" {
            Some(Trust::SystemNamespace)
        } else {
            self.other_trust
        }
    }

    pub fn is_running(&self) -> bool {
        self.activity == Activity::Running
    }

    /// Returns the invocation with this autoscaler's flags in front. Also returns the flags that only its pod can
    /// resolve, unless the user has given them.
    pub(super) fn prepend_flags_to(&self, invocation: &Invocation) -> Result<(Invocation, Vec<String>)> {
        // Only the flags that select groups are expanded. No snapshot holds those, so none holds a variable's value.
        let expand = |flag: String| if selects_groups(&flag) { self.expand_variables(flag) } else { flag };
        let (with_variables, flags): (Vec<_>, Vec<_>) =
            portable_flags(&self.arguments)?.into_iter().map(expand).partition(|flag| flag.contains("$("));
        let with_variables = with_variables.iter().filter_map(|flag| flag.strip_prefix("--")?.split('=').next());
        let with_files = FILE_FLAGS.into_iter().filter(|name| self.has_flag(name));
        let unresolved = with_variables.chain(with_files).filter(|name| !invocation.is_given(name));
        Ok((invocation.with_base_flags(&flags)?, unresolved.map(|name| format!("--{name}")).collect()))
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.arguments.iter().any(|argument| argument.starts_with(&format!("--{name}")))
    }

    /// Replaces each `$(NAME)`, as the kubelet does.
    fn expand_variables(&self, flag: String) -> String {
        self.variables.iter().fold(flag, |flag, (name, value)| flag.replace(&format!("$({name})"), value))
    }
}
