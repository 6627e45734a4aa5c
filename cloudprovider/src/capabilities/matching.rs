//! How a Node is matched to an instance.

use std::borrow::Cow;

/// The rule that turns a Node's `spec.providerID` into an [instance id](crate::Instance::id).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeMatching {
    /// The id is the last segment. The zone before it is sometimes missing or wrong.
    Ec2InstanceId,
    /// The id is the last segment, except in an Azure scale set, where that is only a number within the set. A Node
    /// without a provider id is matched by the annotations that name its Machine.
    ClusterApi,
    /// The id is the whole provider id.
    WholeProviderId,
}

impl NodeMatching {
    /// Returns the id of the instance that a provider id names.
    pub fn instance_id(self, provider_id: &str) -> Cow<'_, str> {
        let last_segment = || provider_id.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into();
        match self {
            Self::Ec2InstanceId => last_segment(),
            Self::ClusterApi if provider_id.starts_with("azure://") => {
                // Azure's names ignore case, and its APIs do not agree on the case of a resource group.
                let whole = provider_id.to_lowercase();
                if whole.contains("/virtualmachinescalesets/") { whole.into() } else { last_segment() }
            }
            Self::ClusterApi => last_segment(),
            Self::WholeProviderId => provider_id.into(),
        }
    }

    /// Returns whether the id has the form of an instance's, or `None` if this provider's ids have no known form.
    pub fn recognises(self, instance_id: &str) -> Option<bool> {
        (self == Self::Ec2InstanceId).then(|| instance_id.starts_with("i-"))
    }

    /// Returns the provider id that the instance's Node would have, as far as that can be known.
    pub fn provider_id(self, instance_id: &str, zone: &str) -> String {
        if self == Self::Ec2InstanceId { format!("aws:///{zone}/{instance_id}") } else { instance_id.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::NodeMatching::{ClusterApi, Ec2InstanceId, WholeProviderId};

    #[test]
    fn the_first_instances_of_two_scale_sets_are_told_apart() {
        let first_of = |resource_group: &str, set: &str| {
            format!(
                "azure:///subscriptions/1/resourceGroups/{resource_group}/providers/Microsoft.Compute/\
                 virtualMachineScaleSets/{set}/virtualMachines/0"
            )
        };
        for matching in [ClusterApi, WholeProviderId] {
            assert_ne!(matching.instance_id(&first_of("rg", "a")), matching.instance_id(&first_of("rg", "b")));
        }
        assert_eq!(ClusterApi.instance_id(&first_of("RG", "a")), ClusterApi.instance_id(&first_of("rg", "a")));
    }

    #[test]
    fn only_the_whole_id_tells_zones_apart() {
        for provider_id in ["aws:///us-east-1a/i-1", "aws:////i-1", "aws:///us-east-1b/i-1/", "i-1"] {
            assert_eq!(Ec2InstanceId.instance_id(provider_id), "i-1");
            assert_eq!(ClusterApi.instance_id(provider_id), "i-1");
            assert_eq!(WholeProviderId.instance_id(provider_id), provider_id);
        }
    }
}
