//! Simulates AWS Auto Scaling. This file has the calls that it answers, and `group` has what one group does by itself.
//! `other_providers` has what differs under another `--cloud-provider`.

mod billing;
mod group;
mod interruptions;
mod launching;
mod other_providers;
mod queue;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{
    Capabilities, CloudError, CloudErrorKind, FailedLaunches, GroupDetails, InterruptionCause, Launch, NodeGroup,
};
use tideline_core::model::{Name, Time};

pub use self::group::ScalingGroup;
use self::group::{Job, Stage};
#[cfg(test)]
pub use self::group::{Membership, Server};
use self::queue::Queue;
use crate::agenda::Agenda;
use crate::kube::Kube;
use crate::ledger::TerminationCause;
use crate::scenario::{Group, Prices, RunningInstance};

/// The time from a change of the desired size until AWS acts on it.
const REACTION_DELAY: Duration = Duration::from_secs(2);
/// The age of the nodes that a scenario starts with.
const INITIAL_AGE: Duration = Duration::from_secs(60 * 60);

/// The simulated AWS account.
#[derive(Default)]
pub struct Cloud {
    pub groups: BTreeMap<Name, ScalingGroup>,
    pub prices: Prices,
    pub queue: Queue,
    provider: Arc<Capabilities>,
    /// Each job comes with the name of its group.
    agenda: Agenda<(Name, Job)>,
    /// The number in the id of the latest instance or failed launch.
    serial: u64,
}

impl Cloud {
    pub fn new(provider: Arc<Capabilities>) -> Self {
        Self { provider, ..Self::default() }
    }

    /// Adds a group whose instances have been running for a while.
    pub fn add(&mut self, spec: Group, kube: &mut Kube) {
        let name = spec.name.clone();
        let mut group = ScalingGroup::new(spec, Arc::clone(&self.provider));
        for RunningInstance { zone, machine, mut node } in std::mem::take(&mut group.spec.running) {
            self.serial += 1;
            node["spec"]["providerID"] = group.start(self.serial, zone, &machine, kube.now).provider_id.into();
            let real_name = node["metadata"]["name"].as_str().unwrap_or_default();
            if let Some(server) = group.servers.last_mut() {
                server.node = Name::new(real_name);
            }
            kube.adopt_node(name.clone(), node);
        }
        let created = kube.now - INITIAL_AGE;
        while group.filled() < group.spec.size {
            let Some((zone, machine)) = group.launch_choices().next() else { break };
            self.serial += 1;
            let server = group.start(self.serial, zone, &machine, kube.now);
            server.register(&group.spec, created, kube);
            kube.finish_starting(&group.spec, &server.node, created);
        }
        self.groups.insert(name, group);
    }

    /// Describes the managed groups among `names`, or all managed groups.
    pub fn read(&self, names: Option<&[String]>) -> Vec<NodeGroup> {
        let wanted = |group: &&ScalingGroup| {
            group.spec.managed && names.is_none_or(|names| names.iter().any(|name| *name == group.spec.name))
        };
        self.groups.values().filter(wanted).map(ScalingGroup::describe).collect()
    }

    pub fn details(&self, group: &str, now: Time) -> GroupDetails {
        self.groups.get(group).map(|group| group.details(&self.prices, now)).unwrap_or_default()
    }

    pub fn launch_failure(&self, group: &str, now: Time) -> Option<FailedLaunches> {
        self.groups.get(group)?.attempts.failed_launches(now)
    }

    /// Protects instances from scale-in. Like AWS, it protects none if one of them is not in service.
    pub fn protect(&mut self, group: &str, instances: &[Name]) -> Result<(), CloudError> {
        let servers = self.groups.get_mut(group).into_iter().flat_map(|group| &mut group.servers);
        let named = Vec::from_iter(
            servers.filter(|server| server.is_active() && instances.iter().any(|id| *id == server.instance.id)),
        );
        if named.len() < instances.len() {
            return Err(CloudError::new(CloudErrorKind::Rejected, "an instance is not in service"));
        }
        for server in named {
            server.instance.protected = true;
        }
        Ok(())
    }

    /// Resizes a group on the autoscaler's request.
    pub fn resize(&mut self, name: &str, from: u32, to: u32, now: Time) -> Result<(), CloudError> {
        let size = self.groups.get(name).map_or(Ok(to), |group| group.size_after_resize(from, to))?;
        self.set_desired(name, size, now)
    }

    /// Launches in one zone at once, and raises the desired size by what it has launched. AWS does not document that.
    pub fn launch(&mut self, name: &str, zone: &str, instances: u32, now: Time) -> Result<Launch, CloudError> {
        let group = self
            .groups
            .get_mut(name)
            .filter(|group| group.spec.size + instances <= group.spec.max && !group.launches_suspended);
        let group =
            group.ok_or_else(|| CloudError::new(CloudErrorKind::Rejected, "the group cannot launch so many"))?;
        let mut launch = Launch::default();
        for _ in 0..instances {
            self.serial += 1;
            match group.launch_in(zone, self.serial, &mut self.agenda, now) {
                Ok(id) => launch.instances.push(id),
                Err(failure) => launch.failure = failure,
            }
        }
        group.spec.size += launch.instances.len() as u32;
        Ok(launch)
    }

    /// Terminates an instance on the autoscaler's request.
    pub fn terminate_on_request(&mut self, id: &str, decrement: bool, kube: &mut Kube) -> Result<(), CloudError> {
        let found = self.groups.values().find_map(|group| Some((group, &group.servers[group.position(id)?])));
        if let Some((group, server)) = found
            && !group.admits_termination(server, decrement, kube.now)?
        {
            return Ok(());
        }
        self.terminate(id, decrement, TerminationCause::Termination, kube)
    }

    pub fn set_desired(&mut self, name: &str, desired: u32, now: Time) -> Result<(), CloudError> {
        let missing = || CloudError::new(CloudErrorKind::NotFound, format!("there is no group {name}"));
        let ScalingGroup { spec, lowered, .. } = self.groups.get_mut(name).ok_or_else(missing)?;
        if !(spec.min..=spec.max).contains(&desired) {
            let message = format!("a size of {desired} is outside the group's bounds of {} to {}", spec.min, spec.max);
            return Err(CloudError::new(CloudErrorKind::Rejected, message));
        }
        *lowered |= desired < spec.size;
        spec.size = desired;
        self.agenda.add(now + REACTION_DELAY, (name.into(), Job::Reconcile));
        Ok(())
    }

    /// Terminates an instance. A repeated call decrements the size again for as long as the instance is listed, which
    /// is the worst that AWS may do.
    pub fn terminate(
        &mut self,
        id: &str,
        decrement: bool,
        cause: TerminationCause,
        kube: &mut Kube,
    ) -> Result<(), CloudError> {
        let found = self.groups.values_mut().find_map(|group| {
            let index = group.position(id)?;
            Some((group, index))
        });
        let (group, index) =
            found.ok_or_else(|| CloudError::new(CloudErrorKind::NotFound, format!("instance {id} is in no group")))?;
        if decrement {
            let left = group.spec.size.checked_sub(group.servers[index].instance.weight);
            let below_minimum =
                || CloudError::new(CloudErrorKind::Rejected, "it will violate group's min size constraint");
            group.spec.size = left.filter(|left| *left >= group.spec.min).ok_or_else(below_minimum)?;
            group.lowered = true;
        }
        group.stop(index, cause, &mut self.agenda, kube);
        self.agenda.add(kube.now + REACTION_DELAY, (group.spec.name.clone(), Job::Reconcile));
        Ok(())
    }

    /// Launches what the group lacks this instant, whatever its outages.
    #[cfg(test)]
    pub fn deliver(&mut self, name: &str, now: Time) {
        let group = self.groups.get_mut(name).unwrap();
        let outages = std::mem::take(&mut group.spec.outages);
        group.attempts.start_over();
        while group.filled() < group.spec.size && group.launch(&mut self.serial, &mut self.agenda, now) {}
        group.spec.outages = outages;
    }

    pub fn next_due(&self) -> Option<Time> {
        self.agenda.next()
    }

    pub fn advance(&mut self, kube: &mut Kube) {
        while let Some((name, job)) = self.agenda.take_due(kube.now) {
            let Some(group) = self.groups.get_mut(&name) else { continue };
            match job {
                Job::Retry if !group.attempts.retries_at(kube.now) => {}
                Job::Reconcile | Job::Retry => group.reconcile(&mut self.serial, &mut self.agenda, kube),
                Job::Reach(node, stage) => group.reach(&node, stage, &mut self.agenda, kube),
                Job::Interrupt(node) => {
                    let Some(index) = group.servers.iter().position(|server| server.node == node) else { continue };
                    group.stop(index, TerminationCause::Interruption, &mut self.agenda, kube);
                    group.reach(&node, Stage::Released, &mut self.agenda, kube);
                    self.agenda.add(kube.now + REACTION_DELAY, (name, Job::Reconcile));
                }
                Job::AnnounceLifecycleAction(action) => {
                    self.queue.send(&action.instance.clone(), InterruptionCause::Lifecycle(action), kube.now);
                }
            }
        }
    }
}
