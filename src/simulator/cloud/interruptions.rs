//! What AWS and operators do to a group of their own accord.

use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{CapacityType, InterruptionCause, LifecycleAction};
use tideline_core::model::{Name, Time};

use super::{Cloud, Job, Stage};

const SPOT_NOTICE: Duration = Duration::from_mins(2);
const MAINTENANCE_NOTICE: Duration = Duration::from_hours(24);

impl Cloud {
    /// Warns of the oldest instances that it can apply to, takes them when the notice is up, and returns their number.
    pub fn warn(&mut self, name: &Name, cause: &InterruptionCause, count: u32, now: Time) -> usize {
        let is_spot = *cause == InterruptionCause::SpotWarning;
        let servers = self.groups.get_mut(name).into_iter().flat_map(|group| &mut group.servers);
        let eligible =
            servers.filter(|it| it.is_active() && !it.warned && (!is_spot || it.capacity_type == CapacityType::Spot));
        let warn = |server: &mut super::Server| {
            server.warned = true;
            self.queue.send(&server.instance.id, cause.clone(), now);
            let notice = if is_spot { SPOT_NOTICE } else { MAINTENANCE_NOTICE };
            self.agenda.add(now + notice, (name.clone(), Job::Interrupt(server.node.clone())));
        };
        eligible.take(count as usize).map(warn).count()
    }

    /// Gives the group a new version of its launch template.
    pub fn revise(&mut self, name: &Name) {
        let Some(group) = self.groups.get_mut(name) else { return };
        Arc::make_mut(&mut group.spec.template).revision.push('+');
        group.servers.iter_mut().for_each(|server| server.instance.drifted = true);
    }

    pub fn complete(&mut self, action: &LifecycleAction, now: Time) {
        let mut servers = self.groups.get(action.group.as_str()).into_iter().flat_map(|group| &group.servers);
        if let Some(server) = servers.find(|server| server.instance.id == action.instance) {
            self.agenda.add(now, (Name::new(&action.group), Job::Reach(server.node.clone(), Stage::Released)));
        }
    }
}
