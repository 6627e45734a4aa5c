//! How the cluster's autoscaler is installed: its Deployment, its image, and the Helm release that it belongs to.
//!
//! A pod, a ReplicaSet and the Deployment each show a part of that, and the user may be allowed to read only some.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tideline_core::text::is_plain_word;

use super::container::{self, CLUSTER_AUTOSCALER, TIDELINE, autoscaler_container};

/// The Deployment that runs the autoscaler. Snapshots store this, so a new field must be optional.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub namespace: String,
    pub deployment: String,
    pub container: String,
    pub image: String,
    /// The first word of the container's `command`. Without one, the image's entry point runs.
    pub program: Option<String>,
    /// Once Tideline runs, the last image of Cluster Autoscaler in the Deployment's history.
    pub earlier_image: Option<String>,
    pub helm: Option<HelmRelease>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HelmRelease {
    pub name: String,
    pub namespace: String,
    /// The chart's name and version, as in `cluster-autoscaler-9.59.0`.
    pub chart: Option<String>,
}

/// An installation as one object shows it.
#[derive(Clone, Debug)]
pub struct PartialInstallation {
    source: Source,
    installation: Installation,
}

/// The later variant is the more reliable. A pod may be left from before a rollout, or be changed at admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Pod,
    ReplicaSet { revision: u64 },
    Deployment,
}

impl PartialInstallation {
    /// Returns what an object shows, if it is a Deployment that runs an autoscaler or belongs to one.
    pub fn of(object: &Value) -> Option<Self> {
        let container = autoscaler_container(object)?;
        let (source, deployment) = deployment_of(object)?;
        let metadata = &object["metadata"];
        let installation = Installation {
            namespace: text(&metadata["namespace"])?,
            deployment: deployment.into(),
            container: text(&container["name"])?,
            image: text(&container["image"])?,
            program: text(&container["command"][0]),
            earlier_image: None,
            helm: HelmRelease::of(metadata),
        };
        installation.is_well_formed().then_some(Self { source, installation })
    }

    /// The Deployment's namespace and name.
    pub fn deployment(&self) -> (&str, &str) {
        (&self.installation.namespace, &self.installation.deployment)
    }

    /// Combines this with the `others` that show the same Deployment.
    pub fn complete(&self, others: &[Self]) -> Installation {
        let same = || others.iter().filter(|other| other.deployment() == self.deployment());
        let current = &same().chain([self]).max_by_key(|partial| partial.source).unwrap_or(self).installation;
        // An earlier image is a way back only if the container starts it as it did then.
        let is_way_back = |Self { installation: earlier, .. }: &&Self| {
            current.runs_tideline()
                && !earlier.runs_tideline()
                && (&earlier.container, &earlier.program) == (&current.container, &current.program)
        };
        let earlier = same().chain([self]).filter(is_way_back).max_by_key(|partial| partial.source);
        Installation { earlier_image: earlier.map(|earlier| earlier.installation.image.clone()), ..current.clone() }
    }
}

/// Returns the kind of the object, and the name of its Deployment. The items of the API server's lists have no `kind`.
fn deployment_of(object: &Value) -> Option<(Source, &str)> {
    let metadata = &object["metadata"];
    if object["kind"] == "Deployment" {
        return Some((Source::Deployment, metadata["name"].as_str()?));
    }
    let owner = metadata["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)?;
    let owner_name = owner["name"].as_str()?;
    match owner["kind"].as_str()? {
        "Deployment" => {
            let revision = metadata["annotations"]["deployment.kubernetes.io/revision"].as_str()?.parse().ok()?;
            Some((Source::ReplicaSet { revision }, owner_name))
        }
        "ReplicaSet" => {
            let hash = metadata["labels"]["pod-template-hash"].as_str()?;
            Some((Source::Pod, owner_name.strip_suffix(hash)?.strip_suffix('-')?))
        }
        _ => None,
    }
}

impl HelmRelease {
    /// Only an install writes these annotations. The labels are also there if a tool has merely rendered the chart.
    fn of(metadata: &Value) -> Option<Self> {
        Some(Self {
            name: text(&metadata["annotations"]["meta.helm.sh/release-name"])?,
            namespace: text(&metadata["annotations"]["meta.helm.sh/release-namespace"])?,
            chart: text(&metadata["labels"]["helm.sh/chart"]),
        })
    }
}

impl Installation {
    /// Whether the image's name or tag says that it is Tideline's.
    pub fn runs_tideline(&self) -> bool {
        container::last_segment(&self.image).contains(TIDELINE)
    }

    /// Whether the container's command would also start Cluster Autoscaler's image.
    pub fn starts_cluster_autoscaler(&self) -> bool {
        self.program.as_deref().is_some_and(|program| container::name(program) == CLUSTER_AUTOSCALER)
    }

    /// Whether every name and image can stand in a command. Quoting protects them from the shell, but kubectl and Helm
    /// would still take `--name` for a flag and `a,b=c` for two values.
    pub(super) fn is_well_formed(&self) -> bool {
        let helm_names = self.helm.iter().flat_map(|helm| [&helm.name, &helm.namespace].into_iter().chain(&helm.chart));
        let mut names = [&self.namespace, &self.deployment, &self.container].into_iter().chain(helm_names);
        let mut images = self.earlier_image.iter().chain([&self.image]);
        names.all(|name| is_plain_word(name)) && images.all(|image| image.split(['/', ':', '@']).all(is_plain_word))
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}
