//! Instances in warm pools. Their groups do not list them, yet they may have registered as Nodes.

use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_autoscaling::types::AutoScalingGroup;
use tideline_cloudprovider::{CloudError, Instance, InstanceState};

use super::Lookups;
use crate::api::Api;
use crate::cache::{Lookup, Question};
use crate::{group, present};

const LIFETIME: Duration = Duration::from_mins(1);

/// Returns the group's warm instances as last seen, or `None` while the first lookup is pending.
pub(crate) fn warm_instances(asg: &AutoScalingGroup, lookups: &Lookups) -> Option<Vec<Instance>> {
    if asg.warm_pool_configuration().is_none() || asg.warm_pool_size() == Some(0) {
        return Some(Vec::new());
    }
    let name = group::name(asg);
    // Cluster Autoscaler's recommended policy allows the first call and not the second.
    match lookups.all_warm_pools.ask(&AllWarmPools) {
        Lookup::Pending => None,
        Lookup::Found(pools) if pools.contains_key(name) => pools.get(name).cloned(),
        _ => match lookups.warm_pools.ask(&WarmPoolOf(name.to_owned())) {
            Lookup::Pending => None,
            Lookup::Found(instances) => Some(instances.to_vec()),
            Lookup::Failed(_) => Some(Vec::new()),
        },
    }
}

/// Looks up the warm instances of every group in the region, by the group's name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct AllWarmPools;

impl Question for AllWarmPools {
    type Answer = HashMap<String, Vec<Instance>>;
    const IF_DENIED: Option<&str> = None;

    fn subject(&self) -> String {
        "warm pools".into()
    }

    fn lifetime(&self) -> Duration {
        LIFETIME
    }

    async fn fetch(api: &Api, _: &[Self]) -> Result<Vec<(Self, Self::Answer)>, CloudError> {
        let mut pools = Self::Answer::new();
        for found in api.warm_instances().await? {
            let pool = pools.entry(found.auto_scaling_group_name().unwrap_or_default().to_owned()).or_default();
            pool.extend(parked(found.instance_id(), found.availability_zone(), found.instance_type()));
        }
        Ok(vec![(Self, pools)])
    }
}

/// Looks up the warm instances of one group, for when [`AllWarmPools`] does not give them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct WarmPoolOf(String);

impl Question for WarmPoolOf {
    type Answer = Vec<Instance>;
    const IF_DENIED: Option<&str> = Some("a warm instance that has joined the cluster may look like an unmanaged node");

    fn subject(&self) -> String {
        format!("warm pool of {}", self.0)
    }

    fn lifetime(&self) -> Duration {
        LIFETIME
    }

    async fn fetch(api: &Api, batch: &[Self]) -> Result<Vec<(Self, Vec<Instance>)>, CloudError> {
        let mut answers = Vec::new();
        for pool in batch {
            let found = api.warm_pool(&pool.0).await?;
            let found = found
                .iter()
                .filter_map(|warm| parked(warm.instance_id(), warm.availability_zone(), warm.instance_type()));
            answers.push((pool.clone(), found.collect()));
        }
        Ok(answers)
    }
}

fn parked(id: Option<&str>, zone: Option<&str>, instance_type: Option<&str>) -> Option<Instance> {
    Some(Instance {
        id: present(id)?.to_owned(),
        zone: zone.unwrap_or_default().to_owned(),
        instance_type: instance_type.unwrap_or_default().to_owned(),
        weight: 1,
        state: InstanceState::Parked,
        protected: false,
        drifted: false,
    })
}
