//! How the simulated cloud differs from Auto Scaling when it stands for Cluster API or an external gRPC server.
//!
//! It plays what those providers promise the planner. How Cluster API's provider keeps its promises against that
//! system's races is simulated in the provider's own crate.

use std::sync::Arc;

use tideline_cloudprovider::{Blocker, CloudError, GroupDetails, NodeGroup, NodeMatching, PriceBasis, Zone};
use tideline_core::model::Time;

use super::group::{ScalingGroup, Server};
use crate::scenario::Prices;

const ROLLOUT: &str = "it is being rolled out";

impl ScalingGroup {
    pub(super) fn is_on_aws(&self) -> bool {
        self.provider.matching == NodeMatching::Ec2InstanceId
    }

    pub fn is_on_cluster_api(&self) -> bool {
        self.provider.matching == NodeMatching::ClusterApi
    }

    /// Turns off what only an Auto Scaling group has.
    pub(super) fn drop_aws_features(&mut self) {
        (self.spec.az_rebalance, self.spec.protected, self.spec.lifecycle_hook) = (false, false, None);
        Arc::make_mut(&mut self.spec.template).machines.iter_mut().for_each(|machine| machine.weight = 1);
    }

    /// The provider id of the group's next instance. Elsewhere than on AWS it is an Azure scale set's, whose last
    /// segment is the same for the first instance of every group.
    pub(super) fn next_provider_id(&self, serial: u64, zone: &str) -> String {
        if self.is_on_aws() {
            return format!("aws:///{zone}/i-{serial:08x}");
        }
        format!("azure:///virtualMachineScaleSets/{}/virtualMachines/{}", self.spec.name, self.launched + self.failed)
    }

    /// Takes out of a description what these providers do not say: zones, Spot and drift.
    pub(super) fn as_others_describe(&self, mut group: NodeGroup) -> NodeGroup {
        if let Some(template) = group.template.as_mut().map(Arc::make_mut) {
            let labels = if let [only] = &template.zones[..] { only.labels.clone() } else { Default::default() };
            template.zones = vec![Zone { name: String::new(), labels }];
        }
        for instance in &mut group.instances {
            (instance.zone, instance.drifted) = (String::new(), false);
        }
        NodeGroup { spot: Default::default(), ..group }
    }

    pub(super) fn add_details_of_others(&self, details: &mut GroupDetails, prices: &Prices, now: Time) {
        details.tries_other_zones = false;
        for server in &self.servers {
            let id = || server.instance.id.clone();
            details.former_ids.extend(server.former_id.clone().map(|former| (id(), former)));
            if server.is_active() {
                details.failed_instances.extend(server.failure.clone().map(|failure| (id(), failure)));
                details.unfinished_terminations.extend(server.has_delete_mark.then(id));
            }
        }
        details.scale_down_blocker =
            self.is_rolling_out(now).then(|| Blocker::new(ROLLOUT, "wait for the rollout to end"));
        if self.provider.prices == PriceBasis::Group {
            let of_type = || prices.of(&self.spec.template.machines.first()?.instance_type, self.next_capacity_type(1));
            details.price_per_hour = self.spec.price_per_hour.or_else(of_type).and_then(|price| price.try_into().ok());
        }
    }

    fn is_rolling_out(&self, now: Time) -> bool {
        self.is_on_cluster_api() && now < self.refreshing_until
    }

    /// Returns the size that a resize leaves, or the error with which the provider refuses it.
    pub fn size_after_resize(&self, from: u32, to: u32) -> Result<u32, CloudError> {
        let size = self.spec.size;
        if self.provider.resizes_by_delta {
            return Ok((size + to).saturating_sub(from));
        }
        if self.is_on_cluster_api() && size != to && (size != from || to < self.filled().min(from)) {
            return Err(CloudError::transient(format!("the group has {size} replicas and {} Machines", self.filled())));
        }
        Ok(to)
    }

    /// Returns whether the provider carries a termination out, or the error with which it refuses it.
    pub(super) fn admits_termination(&self, server: &Server, decrement: bool, now: Time) -> Result<bool, CloudError> {
        if !decrement && !self.provider.terminates_without_decrement {
            return Err(CloudError::rejected("an instance is deleted only together with a lower size"));
        }
        if !self.is_on_cluster_api() {
            return Ok(true);
        }
        if !server.is_active() {
            return Ok(false);
        }
        if self.is_rolling_out(now) {
            return Err(CloudError::rejected(ROLLOUT));
        }
        let another_is_marked = self.active().any(|other| other.has_delete_mark && other.node != server.node);
        if another_is_marked || self.filled() != self.spec.size {
            return Err(CloudError::transient("a lower size would delete another Machine, or none"));
        }
        Ok(true)
    }
}
