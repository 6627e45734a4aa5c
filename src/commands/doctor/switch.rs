//! The commands that switch the autoscaler's Deployment to Tideline, that look at it there, and that switch it back.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use tideline_input::capture::{HelmRelease, Installation};
use tideline_input::settings::ApiSettings;
use tideline_output::wrap::paragraph;

use crate::version::{IMAGE_REPOSITORY, VERSION};

const UPSTREAM_CHART: &str = "cluster-autoscaler";
const UPSTREAM_CHART_REPOSITORY: &str = "https://kubernetes.github.io/autoscaler";
/// The commands that start the binary in Tideline's image.
const PROGRAMS_IN_IMAGE: [&str; 4] = ["./cluster-autoscaler", "/cluster-autoscaler", "./tideline", "/tideline"];
const HELM_ADVICE: &str =
    "Helm manages it, and would undo or refuse a change made with kubectl. Switch and roll back with the same tool.";
const NEXT_LINE: &str = " \\\n    ";

/// The Deployment that was found, and what to run on it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Switch {
    #[serde(flatten)]
    installation: Installation,
    runs_tideline: bool,
    /// What to know before running the commands.
    advice: Vec<String>,
    commands: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    name: &'static str,
    purpose: &'static str,
    /// This is for a POSIX shell.
    command: String,
}

/// An image, as words for a shell. A variable in it has `:?`, so that the command fails if the variable is not set.
struct Image {
    whole: String,
    repository: String,
    tag: String,
}

/// Writes the commands for one Deployment, in the cluster that `doctor` was told to read.
struct Commands<'a> {
    installation: &'a Installation,
    api: &'a ApiSettings,
}

impl Switch {
    pub fn of(installation: &Installation, api: &ApiSettings) -> Self {
        let commands = Commands { installation, api };
        let runs_tideline = installation.runs_tideline();
        let (mut advice, commands) = if runs_tideline { commands.after_switch() } else { commands.before_switch() };
        if installation.helm.is_some() {
            advice.push(HELM_ADVICE.into());
        }
        advice.push("If a GitOps tool manages it, make the change in its source, or the tool will undo it.".into());
        Self { installation: installation.clone(), runs_tideline, advice, commands }
    }
}

impl Display for Switch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Installation { namespace, deployment, image, .. } = &self.installation;
        writeln!(f, "{}", paragraph(&format!("Deployment {namespace}/{deployment} runs {image}.")))?;
        for advice in &self.advice {
            writeln!(f, "{}", paragraph(advice))?;
        }
        self.commands.iter().try_for_each(|Step { purpose, command, .. }| writeln!(f, "\n{purpose}:\n  {command}"))
    }
}

impl Commands<'_> {
    /// Returns the advice and the commands for a Deployment that runs Cluster Autoscaler.
    fn before_switch(&self) -> (Vec<String>, Vec<Step>) {
        let mut advice = Vec::new();
        if let Some(program) = self.installation.program.as_deref().filter(|it| !PROGRAMS_IN_IMAGE.contains(it)) {
            advice.push(format!(
                "Its command is {program:?}, which Tideline's image lacks. Change that to /cluster-autoscaler too."
            ));
        }
        if IMAGE_REPOSITORY.is_none() {
            advice.push("Set REGISTRY to the registry to which you have pushed Tideline's image.".into());
        }
        let (new, old) = (Image::of_tideline(IMAGE_REPOSITORY), Image::named(&self.installation.image));
        let mut steps = Vec::from_iter(self.helm_upgrade(&new).map(|it| step("helmSwitch", "To switch with Helm", it)));
        steps.push(step("switch", "To switch with kubectl", self.set_image(&new)));
        steps.push(self.logs());
        steps.extend(self.rollbacks(&old));
        (advice, steps)
    }

    /// Returns the advice and the commands for a Deployment that runs Tideline.
    fn after_switch(&self) -> (Vec<String>, Vec<Step>) {
        let Installation { namespace, container, earlier_image, .. } = self.installation;
        // The pod may not ask about ServiceAccounts, so it trusts its own flags only if it is told its namespace.
        let own_namespace =
            if namespace == "kube-system" { String::new() } else { format!(" --namespace={namespace}") };
        let doctor = self.kubectl("exec", &format!("-c {container} -- /tideline doctor{own_namespace}"));
        let mut steps = vec![
            self.logs(),
            step("doctor", "To check the pod's own credentials", doctor),
            step("page", "To see the status page at http://localhost:8086/", self.kubectl("port-forward", "8086")),
        ];
        let own_flags = "Before you roll back, remove any flag that only Tideline has.";
        let advice = if let Some(image) = earlier_image {
            steps.extend(self.rollbacks(&Image::named(image)));
            vec![own_flags]
        } else if self.installation.starts_cluster_autoscaler() {
            steps.extend(self.rollbacks(&Image::from_variables()));
            vec!["Its earlier image is not known. Set OLD_REPOSITORY and OLD_TAG to Cluster Autoscaler's.", own_flags]
        } else {
            steps.push(step("stop", "To stop it", self.kubectl("scale", "--replicas=0")));
            vec!["Its command would not start Cluster Autoscaler. To go back, stop it and install that."]
        };
        (advice.into_iter().map(Into::into).collect(), steps)
    }

    fn logs(&self) -> Step {
        step("logs", "To read the log", self.kubectl("logs", &format!("-c {}", self.installation.container)))
    }

    fn rollbacks(&self, image: &Image) -> impl Iterator<Item = Step> + use<> {
        let with_helm = self.helm_upgrade(image).map(|command| step("helmRollback", "To roll back with Helm", command));
        with_helm.into_iter().chain([step("rollback", "To roll back with kubectl", self.set_image(image))])
    }

    /// This names the container, because `*` would also replace the image of a sidecar.
    fn set_image(&self, image: &Image) -> String {
        self.kubectl("set image", &format!("{}{}={}", NEXT_LINE.trim_start(), self.installation.container, image.whole))
    }

    fn kubectl(&self, verb: &str, arguments: &str) -> String {
        let Installation { namespace, deployment, .. } = self.installation;
        let cluster = self.cluster_flags("--context", "--server");
        format!("kubectl{cluster} -n {namespace} {verb} deployment/{deployment} {arguments}")
    }

    /// Changes only the image: the chart stays at its version, and the release keeps its other values.
    fn helm_upgrade(&self, image: &Image) -> Option<String> {
        let HelmRelease { name, namespace, chart } = self.installation.helm.as_ref()?;
        let helm = format!("helm{} -n {namespace}", self.cluster_flags("--kube-context", "--kube-apiserver"));
        let version = chart.as_deref().and_then(|chart| chart.strip_prefix(UPSTREAM_CHART)?.strip_prefix('-'));
        let mut lines = match version.filter(|version| version.starts_with(|first: char| first.is_ascii_digit())) {
            // The labels look the same if the release is of a chart that includes this one. Upgrading such a release
            // with this chart would delete all else in it, so the command first checks the release's own chart.
            Some(version) => vec![
                format!("{helm} list --filter '^{name}$' | grep -Fw {UPSTREAM_CHART}-{version} &&"),
                format!("{helm} upgrade {name} {UPSTREAM_CHART} --reuse-values"),
                format!("--repo {UPSTREAM_CHART_REPOSITORY} --version {version}"),
            ],
            None => vec![
                format!("{helm} upgrade {name} \"${{CHART:?see helm list}}\" --reuse-values"),
                "--version \"${CHART_VERSION:?see helm list}\"".into(),
            ],
        };
        lines.push(format!("--set-string image.repository={} --set-string image.tag={}", image.repository, image.tag));
        // A chart that has this value would append the present image's digest to the new one.
        if self.installation.image.contains('@') {
            lines.push("--set-string image.digest=".into());
        }
        Some(lines.join(NEXT_LINE))
    }

    /// The flags that chose the cluster, each after a space. kubectl and Helm have their own names for two of them.
    fn cluster_flags(&self, context_flag: &str, server_flag: &str) -> String {
        let ApiSettings { kubeconfig, context, server, .. } = self.api;
        let flags = [
            ("--kubeconfig", kubeconfig.as_ref().map(|path| path.display().to_string())),
            (context_flag, context.clone()),
            (server_flag, server.clone().filter(|_| kubeconfig.is_none())),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some(format!(" {flag}={}", quoted(&value?)))).collect()
    }
}

impl Image {
    /// A chart joins the repository and the tag with a colon, so any split at a colon gives the same image back.
    fn named(reference: &str) -> Self {
        let name_start = reference.rfind('/').unwrap_or(0);
        let (repository, tag) = match reference[name_start..].find(':') {
            Some(colon) => (&reference[..name_start + colon], &reference[name_start + colon + 1..]),
            None => (reference, "latest"),
        };
        Self { whole: quoted(reference), repository: quoted(repository), tag: quoted(tag) }
    }

    fn of_tideline(repository: Option<&str>) -> Self {
        let repository = repository.map_or_else(|| r#""${REGISTRY:?}/tideline""#.into(), quoted);
        Self::joined(repository, VERSION)
    }

    fn from_variables() -> Self {
        Self::joined(r#""${OLD_REPOSITORY:?}""#.into(), r#""${OLD_TAG:?}""#)
    }

    fn joined(repository: String, tag: &str) -> Self {
        Self { whole: format!("{repository}:{tag}"), repository, tag: tag.into() }
    }
}

fn step(name: &'static str, purpose: &'static str, command: String) -> Step {
    Step { name, purpose, command }
}

/// The Deployment's names need no quoting, since [`Installation`] admits only plain words.
fn quoted(text: &str) -> String {
    // Only a NUL cannot be quoted, and no argument holds one.
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_split_so_that_a_chart_joins_it_again() {
        for (reference, repository, tag) in [
            ("example.com:5000/a/b:v1", "example.com:5000/a/b", "v1"),
            ("a/b:v1@sha256:0f", "a/b", "v1@sha256:0f"),
            ("b@sha256:0f", "b@sha256", "0f"),
            ("example.com:5000/b", "example.com:5000/b", "latest"),
        ] {
            let image = Image::named(reference);
            assert_eq!([image.whole, image.repository, image.tag], [reference, repository, tag]);
        }
    }

    #[test]
    fn a_build_that_knows_its_repository_needs_no_variable() {
        assert_eq!(Image::of_tideline(Some("example.com/tideline")).whole, format!("example.com/tideline:{VERSION}"));
    }
}
