//! Auto Scaling groups as AWS runs them, and the machines that they boot.

mod billing;
mod interruptions;
mod launching;
mod queue;

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{
    CapacityType, CloudError, CloudErrorKind, FailedLaunches, GroupDetails, Instance, InstanceState, InterruptionCause,
    LifecycleAction, NodeGroup,
};
use tideline_core::model::{Name, Time};

use self::launching::LaunchAttempts;
use self::queue::Queue;
use super::agenda::Agenda;
use super::kube::Kube;
use super::ledger::TerminationCause;
use super::scenario::{Group, Prices};

/// From a change of the desired size until AWS acts on it.
const REACTION_DELAY: Duration = Duration::from_secs(2);
/// From a termination until the node is seen to be silent.
const UNREACHABLE_DELAY: Duration = Duration::from_secs(15);
const SHUTDOWN_TIME: Duration = Duration::from_secs(45);
/// The age of the nodes that a scenario starts with.
const INITIAL_AGE: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct Cloud {
    pub groups: BTreeMap<Name, ScalingGroup>,
    pub prices: Prices,
    pub queue: Queue,
    agenda: Agenda<(Name, Job)>,
    serial: u64,
}

pub struct ScalingGroup {
    /// Its `size` is the desired capacity.
    pub spec: Group,
    /// Oldest first.
    pub servers: Vec<Server>,
    /// Bounds that `--nodes` puts in place of the group's own.
    pub flagged_bounds: Option<(u32, u32)>,
    pub launches_suspended: bool,
    /// The cluster that its tags name.
    pub cluster_tag: Option<String>,
    pub membership: Membership,
    /// From a termination until both the instance and its node are gone, which a lifecycle hook can draw out.
    pub shutdown_time: Duration,
    pub launched: u32,
    /// Until when an instance refresh is reported.
    pub refreshing_until: Time,
    /// The running time of the instances that have been terminated, by type.
    terminated_running_time: BTreeMap<(String, CapacityType), Duration>,
    /// Its desired size has dropped since AWS last looked. An overshoot from a heavy launch alone is left standing.
    lowered: bool,
    attempts: LaunchAttempts,
}

/// What becomes of the instances that a group launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Membership {
    #[default]
    ThisCluster,
    /// They join this cluster under a provider id that does not name them.
    #[cfg(test)]
    ForeignProviderIds,
    #[cfg(test)]
    OtherCluster,
}

#[derive(Clone)]
pub struct Server {
    pub instance: Instance,
    /// The name that its node has or will have.
    pub node: Name,
    pub provider_id: String,
    pub launched: Time,
    pub capacity_type: CapacityType,
    /// AWS has said that it will take it.
    pub warned: bool,
    /// A lifecycle hook keeps it running after this has terminated it.
    held_by_hook: Option<TerminationCause>,
}

impl Server {
    fn is_active(&self) -> bool {
        self.instance.state == InstanceState::Active
    }
}

enum Job {
    Reconcile,
    Retry,
    Reach(Name, Stage),
    /// The notice for this node is up.
    Interrupt(Name),
    AnnounceLifecycleAction(LifecycleAction),
}

/// The steps in the life of one machine.
#[derive(Clone, Copy)]
enum Stage {
    Registered,
    Ready,
    DevicesReady,
    AgentsReady,
    /// By its lifecycle hook.
    Released,
    Unreachable,
    Gone,
}

impl Cloud {
    /// Adds a group whose instances have been running for a while.
    pub fn add(&mut self, spec: Group, kube: &mut Kube) {
        let name = spec.name.clone();
        let mut group = ScalingGroup {
            spec,
            servers: Vec::new(),
            flagged_bounds: None,
            launches_suspended: false,
            cluster_tag: None,
            membership: Membership::default(),
            shutdown_time: SHUTDOWN_TIME,
            launched: 0,
            refreshing_until: Time::default(),
            terminated_running_time: BTreeMap::new(),
            lowered: false,
            attempts: LaunchAttempts::default(),
        };
        for (zone, machine, mut node) in std::mem::take(&mut group.spec.running) {
            self.serial += 1;
            let id = group.start(self.serial, zone, &machine, kube.now).instance.id;
            node["spec"]["providerID"] = format!("aws:///{id}").into();
            let real_name = node["metadata"]["name"].as_str().unwrap_or_default();
            group.servers.last_mut().into_iter().for_each(|server| server.node = Name::new(real_name));
            kube.adopt_node(name.clone(), node);
        }
        let born = kube.now - INITIAL_AGE;
        while group.filled() < group.spec.size {
            let Some((zone, machine)) = group.launch_choices().next() else { break };
            self.serial += 1;
            let server = group.start(self.serial, zone, &machine, kube.now);
            kube.register_node(&group.spec, &server, born);
            kube.finish_starting(&group.spec, &server.node, born);
        }
        self.groups.insert(name, group);
    }

    /// The managed groups among `names`, or all of them.
    pub fn read(&self, names: Option<&[String]>) -> Vec<NodeGroup> {
        let wanted = |group: &&ScalingGroup| {
            group.spec.managed && names.is_none_or(|names| names.iter().any(|name| *name == group.spec.name))
        };
        self.groups.values().filter(wanted).map(ScalingGroup::describe).collect()
    }

    pub fn launch_failure(&self, group: &str, now: Time) -> Option<FailedLaunches> {
        self.groups.get(group)?.attempts.failed_launches(now)
    }

    /// Like AWS, it protects none if one of them is not in service.
    pub fn protect(&mut self, group: &str, instances: &[Name]) -> Result<(), CloudError> {
        let servers = self.groups.get_mut(group).into_iter().flat_map(|group| &mut group.servers);
        let named =
            Vec::from_iter(servers.filter(|it| it.is_active() && instances.iter().any(|id| *id == it.instance.id)));
        if named.len() < instances.len() {
            return Err(CloudError::new(CloudErrorKind::Rejected, "an instance is not in service"));
        }
        named.into_iter().for_each(|server| server.instance.protected = true);
        Ok(())
    }

    pub fn set_desired(&mut self, name: &str, desired: u32, now: Time) -> Result<(), CloudError> {
        let missing = || CloudError::new(CloudErrorKind::NotFound, format!("there is no group {name}"));
        let ScalingGroup { spec, lowered, .. } = self.groups.get_mut(name).ok_or_else(missing)?;
        if !(spec.min..=spec.max).contains(&desired) {
            let message = format!("a size of {desired} is outside the group's bounds of {} to {}", spec.min, spec.max);
            return Err(CloudError::new(CloudErrorKind::Rejected, message));
        }
        *lowered |= desired < std::mem::replace(&mut spec.size, desired);
        self.agenda.add(now + REACTION_DELAY, (name.into(), Job::Reconcile));
        Ok(())
    }

    /// Repeating it decrements again for as long as the instance is listed, which is the worst that AWS may do.
    pub fn terminate(
        &mut self,
        id: &str,
        decrement: bool,
        cause: TerminationCause,
        kube: &mut Kube,
    ) -> Result<(), CloudError> {
        let found = self.groups.values_mut().find_map(|group| {
            let at = group.servers.iter().position(|server| server.instance.id == id)?;
            Some((group, at))
        });
        let (group, at) =
            found.ok_or_else(|| CloudError::new(CloudErrorKind::NotFound, format!("instance {id} is in no group")))?;
        if decrement {
            let left = group.spec.size.checked_sub(group.servers[at].instance.weight);
            let refusal = || CloudError::new(CloudErrorKind::Rejected, "it will violate group's min size constraint");
            group.spec.size = left.filter(|left| *left >= group.spec.min).ok_or_else(refusal)?;
            group.lowered = true;
        }
        group.stop(at, cause, &mut self.agenda, kube);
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
                    let Some(at) = group.servers.iter().position(|server| server.node == node) else { continue };
                    group.stop(at, TerminationCause::Interruption, &mut self.agenda, kube);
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

impl ScalingGroup {
    pub fn active(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.is_active())
    }

    pub fn filled(&self) -> u32 {
        self.active().map(|server| server.instance.weight).sum()
    }

    /// The running time of all its instances since the start.
    pub fn running_time(&self, now: Time) -> Duration {
        self.terminated_running_time.values().sum::<Duration>()
            + self.active().map(|server| now - server.launched).sum::<Duration>()
    }

    fn describe(&self) -> NodeGroup {
        let spec = &self.spec;
        let (min, max) = self.flagged_bounds.unwrap_or((spec.min, spec.max));
        let min = min.clamp(spec.min, spec.max);
        NodeGroup {
            name: spec.name.to_string(),
            min,
            max: max.clamp(min, spec.max),
            cloud_min: spec.min,
            desired: spec.size,
            instances: self.servers.iter().map(|server| server.instance.clone()).collect(),
            template: Some(spec.template.clone()),
            overrides: spec.overrides.clone(),
            spot: spec.spot,
            cannot_launch: self.launches_suspended.then(|| "its Launch process is suspended".into()),
            rebalances_zones: self.rebalances(),
            warnings: Vec::new(),
        }
    }

    pub fn details(&self) -> GroupDetails {
        let mut details = GroupDetails::default();
        details.clusters.extend(self.cluster_tag.clone());
        details.tries_other_zones = self.spec.template.zones.len() > 1;
        details.launches_suspended = self.launches_suspended;
        details
    }

    fn rebalances(&self) -> bool {
        self.spec.az_rebalance && self.spec.template.zones.len() > 1
    }

    fn capacity_in(&self, zone: &str) -> u32 {
        self.active().filter(|server| server.instance.zone == zone).map(|server| server.instance.weight).sum()
    }

    fn reconcile(&mut self, serial: &mut u64, agenda: &mut Agenda<(Name, Job)>, kube: &mut Kube) {
        let lowered = std::mem::take(&mut self.lowered);
        while let Some(at) = self.scale_in_victim(self.filled().saturating_sub(self.spec.size)).filter(|_| lowered) {
            self.stop(at, TerminationCause::ScaleIn, agenda, kube);
        }
        while self.filled() < self.spec.size && self.launch(serial, agenda, kube.now) {}
        if self.filled() >= self.spec.size {
            self.attempts.start_over();
        }
        while self.rebalances() && self.is_unbalanced(kube.now) && self.launch(serial, agenda, kube.now) {
            let Some(at) = self.scale_in_victim(u32::MAX) else { break };
            self.stop(at, TerminationCause::Rebalance, agenda, kube);
        }
    }

    /// Whether moving an instance from the fullest zone to the emptiest would even them out.
    fn is_unbalanced(&self, now: Time) -> bool {
        let Some(((zone, machine), at)) = self.launch_choices().next().zip(self.scale_in_victim(u32::MAX)) else {
            return false;
        };
        let scale_in_victim = &self.servers[at].instance;
        self.outage_cause(&zone, &machine, now).is_none()
            && scale_in_victim.weight == machine.weight
            && self.capacity_in(&scale_in_victim.zone) > self.capacity_in(&zone) + machine.weight
    }

    /// The oldest unprotected instance of the fullest zone, among those that weigh no more than `excess`.
    fn scale_in_victim(&self, excess: u32) -> Option<usize> {
        let may_go = |at: &usize| {
            let instance = &self.servers[*at].instance;
            instance.state == InstanceState::Active && !instance.protected && instance.weight <= excess
        };
        (0..self.servers.len())
            .filter(may_go)
            .min_by_key(|at| std::cmp::Reverse(self.capacity_in(&self.servers[*at].instance.zone)))
    }

    fn stop(&mut self, at: usize, cause: TerminationCause, agenda: &mut Agenda<(Name, Job)>, kube: &mut Kube) {
        let server = &mut self.servers[at];
        if std::mem::replace(&mut server.instance.state, InstanceState::Terminating) == InstanceState::Terminating {
            return;
        }
        *self
            .terminated_running_time
            .entry((server.instance.instance_type.clone(), server.capacity_type))
            .or_default() += kube.now - server.launched;
        server.held_by_hook = Some(cause);
        let (name, node) = (self.spec.name.clone(), server.node.clone());
        let Some(timeout) = self.spec.lifecycle_hook else { return self.reach(&node, Stage::Released, agenda, kube) };
        let action =
            LifecycleAction { group: name.to_string(), hook: "drain".into(), instance: server.instance.id.clone() };
        agenda.add(kube.now, (name.clone(), Job::AnnounceLifecycleAction(action)));
        agenda.add(kube.now + timeout, (name, Job::Reach(node, Stage::Released)));
    }

    fn reach(&mut self, node: &Name, stage: Stage, agenda: &mut Agenda<(Name, Job)>, kube: &mut Kube) {
        let Some(at) = self.servers.iter().position(|server| server.node == *node) else { return };
        match stage {
            Stage::Released => {
                let Some(cause) = self.servers[at].held_by_hook.take() else { return };
                kube.power_off(node, cause);
                for (delay, stage) in [(UNREACHABLE_DELAY, Stage::Unreachable), (self.shutdown_time, Stage::Gone)] {
                    agenda.add(kube.now + delay, (self.spec.name.clone(), Job::Reach(node.clone(), stage)));
                }
            }
            Stage::Unreachable => kube.silence_node(node),
            Stage::Gone => {
                self.servers.remove(at);
                kube.delete_node(node);
            }
            _ if self.servers[at].instance.state == InstanceState::Terminating => {}
            Stage::Registered => kube.register_node(&self.spec, &self.servers[at], kube.now),
            Stage::Ready => kube.ready_node(node, kube.now),
            Stage::DevicesReady => kube.report_devices(node),
            Stage::AgentsReady => kube.remove_startup_taints(&self.spec, node),
        }
    }
}
