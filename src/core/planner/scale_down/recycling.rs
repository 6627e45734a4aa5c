//! Finds the nodes that are due for recycling: replacement because of maintenance, a request, Spot risk, drift or age.

use std::time::Duration;

use crate::model::{HashSet, Name, NodeId, Time};
use crate::planner::census::{Census, Member, State};
use crate::planner::groups::Group;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::RemovalReason;

/// This is longer than Tideline takes to learn of a new version of a launch template. Until then, an instance that was
/// launched from the new version looks drifted.
const TEMPLATE_LAG: Duration = Duration::from_mins(10);

/// A younger node is not replaced on a rebalance recommendation, as the next would likely get one at once too.
const MIN_AGE_FOR_A_REBALANCE: Duration = Duration::from_mins(15);

/// The rules for recycling, with the inputs that neither the groups nor the cluster hold.
#[derive(Clone, Default)]
pub(in crate::planner) struct Recycling {
    /// The instances that the cloud has scheduled for maintenance.
    pub due_for_maintenance: HashSet<Name>,
    /// The Spot instances for which the cloud has recommended a rebalance.
    pub at_risk: HashSet<Name>,
    /// The nodes whose drain an operator has asked for.
    pub drained: HashSet<Name>,
}

impl Recycling {
    /// Returns why the node is due for replacement, if it is.
    pub fn reason(
        &self,
        group: &Group,
        member: &Member,
        settings: &PlannerSettings,
        now: Time,
    ) -> Option<RemovalReason> {
        let node = &member.node;
        let has_drifted = || {
            let history = &group.histories[member.instance];
            let may_be_newer = history.drifted_at_launch && now < history.first_seen + TEMPLATE_LAG;
            group.cloud.instances[member.instance].drifted && !may_be_newer
        };
        let is_at_risk = || {
            let is_replaced_by_the_cloud = group.details.drains_its_nodes || group.details.replaces_spot_at_risk;
            self.at_risk.contains(&node.instance)
                && !is_replaced_by_the_cloud
                && now >= node.created + MIN_AGE_FOR_A_REBALANCE
        };
        let is_ready = member.state == State::Ready;
        let has_started = is_ready || matches!(member.state, State::Unready | State::LacksDevices);
        if is_ready && self.due_for_maintenance.contains(&node.instance) {
            Some(RemovalReason::Maintenance)
        } else if has_started && self.drained.contains(&node.name) {
            Some(RemovalReason::Requested)
        } else if !is_ready || !settings.scale_down.enabled {
            None
        } else if node.replacement_requested {
            Some(RemovalReason::Requested)
        } else if is_at_risk() {
            Some(RemovalReason::Rebalance)
        } else if settings.recycling.drifted && has_drifted() {
            Some(RemovalReason::Drifted)
        } else if settings.recycling.max_age.is_some_and(|max_age| now >= node.created + max_age) {
            Some(RemovalReason::Expired)
        } else {
            None
        }
    }

    /// Returns all nodes that are due for replacement.
    pub fn due(
        &self,
        groups: &[Group],
        census: &Census,
        settings: &PlannerSettings,
        now: Time,
    ) -> impl Iterator<Item = NodeId> {
        groups.iter().zip(&census.groups).flat_map(move |(group, census)| {
            let due = census.members.iter().filter(move |member| self.reason(group, member, settings, now).is_some());
            due.map(|member| member.id)
        })
    }
}
