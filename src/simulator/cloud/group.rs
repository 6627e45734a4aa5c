//! One Auto Scaling group: its instances, how it picks those to terminate, and the stages that each goes through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{
    Capabilities, CapacityType, GroupDetails, Instance, InstanceState, LaunchFailure, LifecycleAction, NodeGroup,
};
use tideline_core::model::{Name, Time};

use super::launching::LaunchAttempts;
use crate::agenda::Agenda;
use crate::kube::Kube;
use crate::ledger::TerminationCause;
use crate::scenario::{Group, Prices};

/// The time from a termination until the node is marked unreachable.
const UNREACHABLE_DELAY: Duration = Duration::from_secs(15);
const SHUTDOWN_TIME: Duration = Duration::from_secs(45);

/// One Auto Scaling group and its instances.
pub struct ScalingGroup {
    /// The group as the scenario describes it. Its `size` is the current desired capacity.
    pub spec: Group,
    /// The instances, oldest first, including those that are terminating.
    pub servers: Vec<Server>,
    /// Bounds that `--nodes` puts in place of the group's own.
    pub flagged_bounds: Option<(u32, u32)>,
    pub launches_suspended: bool,
    /// The cluster that its tags name.
    pub cluster_tag: Option<String>,
    pub membership: Membership,
    /// The time from a termination until both the instance and its node are gone. A lifecycle hook can draw it out.
    pub shutdown_time: Duration,
    /// How many instances the group has ever had.
    pub launched: u32,
    /// How many instances it has listed that never existed.
    pub(super) failed: u32,
    pub(super) provider: Arc<Capabilities>,
    /// Until when an instance refresh is reported, or on Cluster API a rollout.
    pub refreshing_until: Time,
    /// The running time of the instances that have been terminated, by type.
    pub(super) terminated_running_time: BTreeMap<(String, CapacityType), Duration>,
    /// Whether the desired size has dropped since the last reconciliation. Only then does AWS scale in: it leaves an
    /// overshoot that comes from launching a heavily weighted instance.
    pub(super) lowered: bool,
    pub(super) attempts: LaunchAttempts,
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

/// An instance as the cloud's API describes it, and what only the simulator knows about it.
#[derive(Clone)]
pub struct Server {
    pub instance: Instance,
    /// The name that its node has or will have.
    pub node: Name,
    pub provider_id: String,
    /// A Machine changes its id when it registers. These are the id that it will get, and the one that it had.
    pub(super) later_id: Option<String>,
    pub former_id: Option<String>,
    /// Why it has failed to launch, under a provider that lists such instances.
    pub failure: Option<LaunchFailure>,
    /// A termination on Cluster API has got no further than its first step.
    pub has_delete_mark: bool,
    pub launched: Time,
    pub capacity_type: CapacityType,
    /// Whether AWS has announced that it will interrupt the instance.
    pub warned: bool,
    /// Whether AWS has recommended a rebalance for the instance.
    pub is_at_risk: bool,
    /// Why the instance was terminated, for as long as a lifecycle hook keeps it running.
    pub(super) held_by_hook: Option<TerminationCause>,
}

impl Server {
    pub(super) fn is_active(&self) -> bool {
        self.instance.state == InstanceState::Active
    }

    /// Creates the instance's Node, as its kubelet would.
    pub(super) fn register(&self, group: &Group, at: Time, kube: &mut Kube) {
        kube.register_node(group, &self.node, &self.instance, &self.provider_id, at);
    }
}

/// Something that the cloud does to a group at a set time.
pub(super) enum Job {
    /// Launches or terminates instances to meet the desired size.
    Reconcile,
    /// Reconciles after the pause that follows failed launches, unless that pause has been superseded.
    Retry,
    /// Takes this node's instance to the next stage of its life.
    Reach(Name, Stage),
    /// Terminates this node's instance, as its interruption notice is up.
    Interrupt(Name),
    AnnounceLifecycleAction(LifecycleAction),
}

/// The steps in the life of one machine.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Registered,
    Ready,
    DevicesReady,
    AgentsReady,
    /// The instance powers off, as no lifecycle hook holds it any longer.
    Released,
    Unreachable,
    Gone,
}

impl ScalingGroup {
    pub(super) fn new(spec: Group, provider: Arc<Capabilities>) -> Self {
        let mut group = Self {
            provider,
            failed: 0,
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
        if !group.is_on_aws() {
            group.drop_aws_features();
        }
        group
    }

    /// The index in `servers` of the instance that has this id, or has had it.
    pub fn position(&self, id: &str) -> Option<usize> {
        self.servers.iter().position(|server| server.instance.id == id || server.former_id.as_deref() == Some(id))
    }

    pub fn active(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.is_active())
    }

    /// Returns the capacity of the active instances, in the units of the desired size.
    pub fn filled(&self) -> u32 {
        self.active().map(|server| server.instance.weight).sum()
    }

    /// The running time of all its instances since the start.
    pub fn running_time(&self, now: Time) -> Duration {
        self.terminated_running_time.values().sum::<Duration>()
            + self.active().map(|server| now - server.launched).sum::<Duration>()
    }

    pub(super) fn describe(&self) -> NodeGroup {
        let spec = &self.spec;
        let (min, max) = self.flagged_bounds.unwrap_or((spec.min, spec.max));
        let min = min.clamp(spec.min, spec.max);
        let group = NodeGroup {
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
        };
        if self.is_on_aws() { group } else { self.as_others_describe(group) }
    }

    pub(super) fn details(&self, prices: &Prices, now: Time) -> GroupDetails {
        let mut details = GroupDetails::default();
        details.clusters.extend(self.cluster_tag.clone());
        details.short_name = self.spec.short_name().map(Into::into);
        details.tries_other_zones = self.spec.template.zones.len() > 1;
        details.launches_suspended = self.launches_suspended;
        details.replaces_spot_at_risk = details.short_name.is_some() && self.spec.spot.percent > 0;
        if !self.is_on_aws() {
            self.add_details_of_others(&mut details, prices, now);
        }
        details
    }

    fn rebalances(&self) -> bool {
        self.spec.az_rebalance && self.spec.template.zones.len() > 1
    }

    pub(super) fn capacity_in(&self, zone: &str) -> u32 {
        self.active().filter(|server| server.instance.zone == zone).map(|server| server.instance.weight).sum()
    }

    /// Terminates and launches instances until the group has its desired size and, with AZRebalance, even zones.
    pub(super) fn reconcile(&mut self, serial: &mut u64, agenda: &mut Agenda<(Name, Job)>, kube: &mut Kube) {
        if std::mem::take(&mut self.lowered) {
            while let Some(index) = self.scale_in_victim(self.filled().saturating_sub(self.spec.size)) {
                self.stop(index, TerminationCause::ScaleIn, agenda, kube);
            }
        }
        while self.filled() < self.spec.size && self.launch(serial, agenda, kube.now) {}
        if self.filled() >= self.spec.size {
            self.attempts.start_over();
        }
        while self.rebalances() && self.is_unbalanced(kube.now) && self.launch(serial, agenda, kube.now) {
            let Some(index) = self.scale_in_victim(u32::MAX) else { break };
            self.stop(index, TerminationCause::Rebalance, agenda, kube);
        }
    }

    /// Whether moving an instance from the fullest zone to the emptiest would even them out.
    fn is_unbalanced(&self, now: Time) -> bool {
        let Some((zone, machine)) = self.launch_choices().next() else { return false };
        let Some(index) = self.scale_in_victim(u32::MAX) else { return false };
        let victim = &self.servers[index].instance;
        self.outage_cause(&zone, &machine, now).is_none()
            && victim.weight == machine.weight
            && self.capacity_in(&victim.zone) > self.capacity_in(&zone) + machine.weight
    }

    /// The oldest unprotected instance of the fullest zone, among those that weigh no more than `excess`.
    fn scale_in_victim(&self, excess: u32) -> Option<usize> {
        let may_go = |index: &usize| {
            let instance = &self.servers[*index].instance;
            instance.state == InstanceState::Active && !instance.protected && instance.weight <= excess
        };
        (0..self.servers.len())
            .filter(may_go)
            .min_by_key(|index| std::cmp::Reverse(self.capacity_in(&self.servers[*index].instance.zone)))
    }

    /// Begins to terminate an instance. It powers off at once, unless the group has a lifecycle hook.
    pub(super) fn stop(
        &mut self,
        index: usize,
        cause: TerminationCause,
        agenda: &mut Agenda<(Name, Job)>,
        kube: &mut Kube,
    ) {
        let server = &mut self.servers[index];
        if server.instance.state == InstanceState::Terminating {
            return;
        }
        server.instance.state = InstanceState::Terminating;
        *self
            .terminated_running_time
            .entry((server.instance.instance_type.clone(), server.capacity_type))
            .or_default() += kube.now - server.launched;
        server.held_by_hook = Some(cause);
        let name = self.spec.name.clone();
        let node = server.node.clone();
        let Some(timeout) = self.spec.lifecycle_hook else { return self.reach(&node, Stage::Released, agenda, kube) };
        let action =
            LifecycleAction { group: name.to_string(), hook: "drain".into(), instance: server.instance.id.clone() };
        agenda.add(kube.now, (name.clone(), Job::AnnounceLifecycleAction(action)));
        agenda.add(kube.now + timeout, (name, Job::Reach(node, Stage::Released)));
    }

    /// Takes the node's instance to `stage`. One that is terminating does not go on booting.
    pub(super) fn reach(&mut self, node: &Name, stage: Stage, agenda: &mut Agenda<(Name, Job)>, kube: &mut Kube) {
        let Some(index) = self.servers.iter().position(|server| server.node == *node) else { return };
        match stage {
            Stage::Released => {
                let Some(cause) = self.servers[index].held_by_hook.take() else { return };
                kube.power_off(node, cause);
                for (delay, stage) in [(UNREACHABLE_DELAY, Stage::Unreachable), (self.shutdown_time, Stage::Gone)] {
                    agenda.add(kube.now + delay, (self.spec.name.clone(), Job::Reach(node.clone(), stage)));
                }
            }
            Stage::Unreachable => kube.silence_node(node),
            Stage::Gone => {
                self.servers.remove(index);
                kube.delete_node(node);
            }
            _ if self.servers[index].instance.state == InstanceState::Terminating => {}
            Stage::Registered => {
                let server = &mut self.servers[index];
                if let Some(id) = server.later_id.take() {
                    server.former_id = Some(std::mem::replace(&mut server.instance.id, id));
                }
                server.register(&self.spec, kube.now, kube);
            }
            Stage::Ready => kube.ready_node(node, kube.now),
            Stage::DevicesReady => kube.report_devices(node),
            Stage::AgentsReady => kube.remove_startup_taints(&self.spec, node),
        }
    }
}
