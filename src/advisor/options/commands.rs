//! Writes shell commands in which every name stays one word of text.

use serde_json::{Value, json};
use tideline_core::text::printable;

use super::Context;
use crate::inventory::Controller;

/// Quotes a word for a POSIX shell.
pub fn word(text: &str) -> String {
    // Quoting fails only on a NUL, which has been escaped by then.
    shlex::try_quote(&printable(text)).map(String::from).unwrap_or_default()
}

/// Begins a kubectl command in a namespace.
pub fn kubectl(namespace: &str) -> String {
    format!("kubectl -n {}", word(namespace))
}

/// Returns the command that merges `patch` into the workload's pod template.
pub fn patch_template(workload: &Controller, patch: Value) -> String {
    let path = workload.template_path().unwrap_or_default();
    let patch = path.iter().rev().fold(patch, |inner, field| json!({*field: inner}));
    // Single quotes keep JSON readable, where the library would escape each of its double quotes.
    let quoted = printable(&patch.to_string()).replace('\'', "\\u0027");
    format!("{} patch {} -p '{quoted}'", kubectl(&workload.namespace), word(&workload.for_kubectl()))
}

/// Returns the command that lets a group shrink to nothing.
pub fn drop_minimum(group: &str, context: Context) -> String {
    let short_name = context.model.scenario.groups.iter().find(|it| it.name == group).and_then(|it| it.short_name());
    match short_name {
        Some(name) => {
            let cluster = context.inventory.invocation.settings.cloud.named_cluster();
            let cluster = cluster.map_or("\"$CLUSTER\"".into(), word);
            format!(
                "aws eks update-nodegroup-config --cluster-name={cluster} --nodegroup-name={} --scaling-config minSize=0",
                word(name)
            )
        }
        None => {
            format!("aws autoscaling update-auto-scaling-group --auto-scaling-group-name={} --min-size 0", word(group))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_every_name_back_as_it_was() {
        let name = "a'; rm -rf $(x) \"b\" `c`";
        let command = patch_template(&Controller::new(name, "CronJob", name), json!({"name": name}));
        let words = shlex::split(&command).unwrap();
        assert_eq!(words[..6], ["kubectl", "-n", name, "patch", &format!("cronjob/{name}"), "-p"]);
        let patch: Value = serde_json::from_str(&words[6]).unwrap();
        assert_eq!(patch["spec"]["jobTemplate"]["spec"]["template"]["name"], name);
    }
}
