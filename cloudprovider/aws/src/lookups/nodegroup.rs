//! What EKS knows about a managed node group and its Auto Scaling group does not.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_eks::types::{self as eks, Nodegroup};
use tideline_cloudprovider::{CloudError, ResourceList, Taint, TaintEffect};
use tideline_machines::Os;

use crate::api::{Api, incomplete_reply};
use crate::cache::Question;
use crate::tags::GroupTags;
use crate::{count, present};

/// The parts of an EKS managed node group that shape its nodes.
#[derive(Debug, Default)]
pub(crate) struct ManagedGroup {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub resources: ResourceList,
    pub instance_types: Vec<String>,
    pub os: Option<Os>,
    pub disk_gib: Option<u32>,
    /// The image is the operator's own, so EKS does not cap its pod limit.
    pub custom_image: bool,
    pub warnings: Vec<String>,
}

/// Looks up a [`ManagedGroup`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodegroupRef {
    pub cluster: String,
    pub name: String,
}

impl NodegroupRef {
    /// Returns the managed node group that an Auto Scaling group's tags name, if any.
    pub fn new(tags: &GroupTags) -> Option<Self> {
        Some(Self { cluster: tags.eks_cluster.clone()?, name: tags.eks_nodegroup.clone()? })
    }

    /// Whether EKS is replacing the nodes. It bypasses the cache, because an upgrade makes every node drifted well
    /// before the cached answer expires.
    pub async fn is_updating(&self, api: &Api) -> Result<bool, CloudError> {
        let nodegroup = api.nodegroup(&self.cluster, &self.name).await?;
        is_updating(&nodegroup).ok_or_else(|| incomplete_reply("eks:DescribeNodegroup", "status"))
    }
}

impl Question for NodegroupRef {
    type Answer = ManagedGroup;
    const IF_DENIED: Option<&str> = Some("an empty managed node group has only the labels and taints in its tags");
    const COMMAND: Option<&str> = Some("aws eks describe-nodegroup");

    fn subject(&self) -> String {
        format!("managed node group {} in cluster {}", self.name, self.cluster)
    }

    fn lifetime(&self) -> Duration {
        Duration::from_mins(5)
    }

    async fn fetch(api: &Api, batch: &[Self]) -> Result<Vec<(Self, ManagedGroup)>, CloudError> {
        let mut answers = Vec::new();
        for wanted in batch {
            let found = api.nodegroup(&wanted.cluster, &wanted.name).await?;
            answers.push((wanted.clone(), found.into()));
        }
        Ok(answers)
    }
}

impl From<Nodegroup> for ManagedGroup {
    fn from(nodegroup: Nodegroup) -> Self {
        let mut labels: BTreeMap<_, _> = nodegroup.labels.clone().into_iter().flatten().collect();
        if let Some(capacity_type) = nodegroup.capacity_type() {
            labels.insert("eks.amazonaws.com/capacityType".into(), capacity_type.as_str().into());
        }
        let tags = nodegroup.tags().into_iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        let tags = GroupTags::parse(tags.filter(|(key, _)| key.contains("/node-template/resources/")));
        Self {
            labels,
            taints: nodegroup.taints().iter().filter_map(taint).collect(),
            resources: tags.resources,
            instance_types: nodegroup.instance_types().to_vec(),
            os: nodegroup.ami_type().and_then(|ami_type| Os::named_in(ami_type.as_str())),
            disk_gib: Some(count(nodegroup.disk_size())).filter(|gib| *gib > 0),
            custom_image: nodegroup.ami_type() == Some(&eks::AmiTypes::Custom),
            warnings: tags.warnings.iter().map(|warning| format!("the managed node group's {warning}")).collect(),
        }
    }
}

/// Whether EKS is draining and replacing the nodes itself. `None` if the description has no status.
pub(crate) fn is_updating(nodegroup: &Nodegroup) -> Option<bool> {
    Some(matches!(nodegroup.status()?, eks::NodegroupStatus::Updating | eks::NodegroupStatus::Deleting))
}

fn taint(taint: &eks::Taint) -> Option<Taint> {
    let effect = match taint.effect()? {
        eks::TaintEffect::NoSchedule => TaintEffect::NoSchedule,
        eks::TaintEffect::PreferNoSchedule => TaintEffect::PreferNoSchedule,
        eks::TaintEffect::NoExecute => TaintEffect::NoExecute,
        _ => return None,
    };
    Some(Taint { key: present(taint.key())?.to_owned(), value: taint.value().unwrap_or_default().to_owned(), effect })
}
