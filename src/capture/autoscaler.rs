//! The autoscaler that already runs in a cluster, whose flags spare the user from repeating them.

use anyhow::Result;
use serde_json::Value;

use super::Capture;
use crate::cli::{Invocation, portable_flags};
use crate::model::Key;

const PROGRAMS: [&str; 2] = ["cluster-autoscaler", "tideline"];
const GROUP_FLAGS: [&str; 2] = ["--nodes=", "--node-group-auto-discovery="];

#[derive(Clone, Debug)]
pub struct Autoscaler {
    /// Of its pod, or of its Deployment.
    pub key: Key,
    pub service_account: String,
    flags: Result<Vec<String>, String>,
}

pub(super) fn selects_groups(flag: &str) -> bool {
    GROUP_FLAGS.iter().any(|name| flag.starts_with(name))
}

impl Autoscaler {
    pub(super) fn in_pod(metadata: &Value, spec: &Value) -> Option<Self> {
        let container = spec["containers"].as_array()?.iter().find(|container| runs_an_autoscaler(container))?;
        let words = ["command", "args"].iter().filter_map(|key| container[key].as_array()).flatten();
        let words: Vec<_> = words.filter_map(Value::as_str).collect();
        if words.iter().any(|word| ["--dry-run", "--dry-run=true"].contains(word)) {
            return None;
        }
        // Only the flags that find groups are expanded, as no snapshot holds those.
        let expanded = |flag: String| if selects_groups(&flag) { expand(flag, &container["env"]) } else { flag };
        let flags = portable_flags(&words).map_err(|error| error.to_string());
        Some(Self {
            key: Key::new(metadata["namespace"].as_str().unwrap_or("default"), metadata["name"].as_str()?),
            service_account: spec["serviceAccountName"].as_str().unwrap_or("default").into(),
            flags: flags.map(|flags| flags.into_iter().map(expanded).filter(|flag| !flag.contains("$(")).collect()),
        })
    }
}

fn runs_an_autoscaler(container: &Value) -> bool {
    let is_known = |path: &Value| {
        let name = path.as_str().and_then(|path| path.split('@').next()?.rsplit('/').next()?.split(':').next());
        name.is_some_and(|name| PROGRAMS.contains(&name))
    };
    is_known(&container["image"]) || is_known(&container["command"][0])
}

fn expand(flag: String, environment: &Value) -> String {
    let variables = environment.as_array().into_iter().flatten();
    let literals = variables.filter_map(|it| it["name"].as_str().zip(it["value"].as_str()));
    literals.fold(flag, |flag, (name, value)| flag.replace(&format!("$({name})"), value))
}

impl Capture {
    /// A command line that names groups stands alone. Any other adds to the running autoscaler's.
    pub(super) fn adopt_flags(&mut self, invocation: &Invocation) -> Result<Invocation> {
        let stands_alone = invocation.flags().iter().any(|flag| selects_groups(flag));
        let Some(Autoscaler { key, flags, .. }) = self.autoscaler.as_ref().filter(|_| !stands_alone) else {
            return Ok(invocation.clone());
        };
        let adopted = flags.clone().and_then(|flags| invocation.with_base_flags(&flags).map_err(|it| it.to_string()));
        self.notes.push(match &adopted {
            Ok(_) => format!("the flags are those of {key}, and then the ones given here"),
            Err(error) => format!("the flags of {key} are not used: {error}"),
        });
        Ok(adopted.unwrap_or_else(|_| invocation.clone()))
    }
}
