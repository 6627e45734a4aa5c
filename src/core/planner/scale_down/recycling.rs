//! Which nodes are due for replacement.

use std::time::Duration;

use crate::model::{HashSet, Name, NodeId, Time};
use crate::planner::census::{Census, Member, State};
use crate::planner::groups::Group;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::RemovalReason;

/// Longer than it takes to learn of a new version of a launch template.
const TEMPLATE_LAG: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(in crate::planner) struct Recycling {
    /// The instances that the cloud has scheduled for maintenance.
    pub maintained: HashSet<Name>,
}

impl Recycling {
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
            let in_doubt = history.drifted_at_launch && now < history.first_seen + TEMPLATE_LAG;
            group.cloud.instances[member.instance].drifted && !in_doubt
        };
        match () {
            () if member.state != State::Ready => None,
            () if self.maintained.contains(&node.instance) => Some(RemovalReason::Maintenance),
            () if !settings.scale_down.enabled => None,
            () if node.replacement_requested => Some(RemovalReason::Requested),
            () if settings.recycling.drifted && has_drifted() => Some(RemovalReason::Drifted),
            () => settings.recycling.max_age.filter(|age| now >= node.created + *age).map(|_| RemovalReason::Expired),
        }
    }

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
