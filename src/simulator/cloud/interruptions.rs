//! What AWS and operators do to a group without being asked: interruptions, lifecycle hooks and new launch templates.

use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{CapacityType, InterruptionCause, LifecycleAction};
use tideline_core::model::{Name, Time};

use super::Cloud;
use super::group::{Job, Server, Stage};

const SPOT_NOTICE: Duration = Duration::from_mins(2);
const MAINTENANCE_NOTICE: Duration = Duration::from_hours(24);

impl Cloud {
    /// Warns of up to `count` of the oldest instances that `cause` can apply to, and terminates them when the notice is
    /// up. Returns how many were warned of.
    pub fn announce_interruptions(&mut self, name: &Name, cause: &InterruptionCause, count: u32, now: Time) -> usize {
        let Some(group) = self.groups.get_mut(name) else { return 0 };
        let is_spot = *cause == InterruptionCause::SpotWarning;
        let notice = if is_spot { SPOT_NOTICE } else { MAINTENANCE_NOTICE };
        let is_eligible = |server: &&mut Server| {
            server.is_active() && !server.warned && (!is_spot || server.capacity_type == CapacityType::Spot)
        };
        let mut warned = 0;
        for server in group.servers.iter_mut().filter(is_eligible).take(count as usize) {
            server.warned = true;
            self.queue.send(&server.instance.id, cause.clone(), now);
            self.agenda.add(now + notice, (name.clone(), Job::Interrupt(server.node.clone())));
            warned += 1;
        }
        warned
    }

    /// Recommends a rebalance for up to `count` of the oldest Spot instances, which then run on. Returns how many.
    pub fn recommend_rebalance(&mut self, name: &Name, count: u32, now: Time) -> usize {
        let servers = self.groups.get_mut(name).into_iter().flat_map(|group| &mut group.servers);
        let is_eligible = |server: &&mut Server| server.is_active() && server.capacity_type == CapacityType::Spot;
        let mut advised = 0;
        for server in servers.filter(is_eligible).take(count as usize) {
            server.is_at_risk = true;
            self.queue.send(&server.instance.id, InterruptionCause::RebalanceRecommendation, now);
            advised += 1;
        }
        advised
    }

    /// Gives the group a new version of its launch template.
    pub fn revise_launch_template(&mut self, name: &Name) {
        let Some(group) = self.groups.get_mut(name) else { return };
        Arc::make_mut(&mut group.spec.template).revision.push('+');
        group.servers.iter_mut().for_each(|server| server.instance.drifted = true);
    }

    /// Lets an instance that a lifecycle hook holds shut down.
    pub fn complete_lifecycle_action(&mut self, action: &LifecycleAction, now: Time) {
        let mut servers = self.groups.get(action.group.as_str()).into_iter().flat_map(|group| &group.servers);
        if let Some(server) = servers.find(|server| server.instance.id == action.instance) {
            self.agenda.add(now, (Name::new(&action.group), Job::Reach(server.node.clone(), Stage::Released)));
        }
    }
}
