//! How a group launches instances: it tries one zone after another, and pauses once all have failed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tideline_cloudprovider::{FailedLaunches, FailureCause, Instance, InstanceState, LaunchFailure, Machine};
use tideline_core::model::{Name, Time};

use super::group::{Job, Membership, ScalingGroup, Server, Stage};
use crate::agenda::Agenda;
use crate::clock::START;
use crate::scenario::{Outage, OutageCause};

/// The time from a failed launch to the try in another zone. AWS publishes no figure.
const NEXT_ZONE_DELAY: Duration = Duration::from_secs(7);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(60);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8 * 60);
/// How long before it is ready a node registers.
const REGISTRATION_LEAD: Duration = Duration::from_secs(10);

/// A group's recent failed launches, which decide where and when it tries next.
#[derive(Default)]
pub(super) struct LaunchAttempts {
    /// The zones that have failed since the group last paused or had all its capacity.
    tried: BTreeSet<String>,
    /// No launch is tried before this time.
    next_zone_at: Time,
    last_failure: Option<(LaunchFailure, Time)>,
    /// When a launch last failed in each zone.
    failed_at: BTreeMap<String, Time>,
    /// When the pause ends, and how long it is.
    retry: Option<(Time, Duration)>,
}

impl LaunchAttempts {
    pub fn start_over(&mut self) {
        self.tried.clear();
        self.next_zone_at = Time::default();
    }

    pub fn retries_at(&self, now: Time) -> bool {
        self.retry.is_some_and(|(retry_at, _)| retry_at == now)
    }

    pub fn failed_launches(&self, now: Time) -> Option<FailedLaunches> {
        let (failure, at) = self.last_failure.as_ref()?;
        let mut failed = FailedLaunches::from(LaunchFailure { age: now - *at, ..failure.clone() });
        failed.age_by_zone.extend(self.failed_at.iter().map(|(zone, at)| (zone.clone(), now - *at)));
        Some(failed)
    }
}

impl ScalingGroup {
    /// Lists the zones and machines that the group would launch, best first: the emptiest zone, and there the first
    /// type.
    pub(super) fn launch_choices(&self) -> impl Iterator<Item = (String, Machine)> + use<> {
        let template = self.spec.template.clone();
        let mut zones: Vec<_> = template.zones.iter().map(|zone| zone.name.clone()).collect();
        zones.sort_by_cached_key(|zone| self.capacity_in(zone));
        zones
            .into_iter()
            .flat_map(move |zone| template.machines.clone().into_iter().map(move |machine| (zone.clone(), machine)))
    }

    /// Returns what goes wrong with such a launch now. A failure to launch outranks a failure to join.
    pub(super) fn outage_cause(&self, zone: &str, machine: &Machine, now: Time) -> Option<OutageCause> {
        let applies = |outage: &&Outage| outage.applies(now - START, zone, &machine.instance_type);
        let causes = self.spec.outages.iter().filter(applies).map(|outage| outage.cause);
        causes.min_by_key(|cause| *cause == OutageCause::NeverJoins)
    }

    /// Tries every type in the emptiest zone that has not just failed. Returns whether an instance was launched.
    pub(super) fn launch(&mut self, serial: &mut u64, agenda: &mut Agenda<(Name, Job)>, now: Time) -> bool {
        let is_worth_trying = |(zone, machine): &(String, Machine)| {
            !self.attempts.tried.contains(zone)
                || self.outage_cause(zone, machine, now).is_none_or(|cause| cause == OutageCause::NeverJoins)
        };
        if self.launches_suspended || now < self.attempts.next_zone_at {
            return false;
        }
        let Some((zone, _)) = self.launch_choices().find(is_worth_trying) else { return false };
        *serial += 1;
        let Err(failure) = self.launch_in(&zone, *serial, agenda, now) else {
            self.attempts.last_failure = None;
            self.attempts.retry = None;
            return true;
        };
        if self.provider.lists_instances_early {
            return self.list_failed_instance(*serial, zone, failure, now);
        }
        self.on_launch_failed(zone, failure, agenda, now);
        false
    }

    /// Launches the first type that the zone has, and returns the instance's id. Otherwise it returns the first
    /// failure.
    pub(super) fn launch_in(
        &mut self,
        zone: &str,
        serial: u64,
        agenda: &mut Agenda<(Name, Job)>,
        now: Time,
    ) -> Result<String, Option<LaunchFailure>> {
        let mut first_failure = None;
        for machine in self.spec.template.machines.clone() {
            let outage = self.outage_cause(zone, &machine, now);
            if let Some(failure) = outage.and_then(|cause| failure(cause, serial, zone, &machine)) {
                first_failure.get_or_insert(failure);
                continue;
            }
            let server = self.start(serial, zone.into(), &machine, now);
            self.give_newest_an_early_id();
            if outage.is_none() && self.joins_this_cluster() {
                self.boot(&server.node, agenda, now);
            }
            return Ok(server.instance.id);
        }
        Err(first_failure)
    }

    /// The score is the lowest while no zone has capacity for any of the group's types, and otherwise high.
    pub fn placement_score(&self, now: Time) -> u8 {
        let is_short = |(zone, machine): (String, Machine)| {
            self.outage_cause(&zone, &machine, now) == Some(OutageCause::NoCapacity)
        };
        if self.launch_choices().all(is_short) { 1 } else { 9 }
    }

    /// Adds an instance that fills its place in the group until it is deleted, and never runs.
    fn list_failed_instance(&mut self, serial: u64, zone: String, failure: Option<LaunchFailure>, now: Time) -> bool {
        let Some(machine) = self.spec.template.machines.first().cloned() else { return false };
        self.start(serial, zone, &machine, now);
        self.give_newest_an_early_id();
        (self.launched, self.failed) = (self.launched - 1, self.failed + 1);
        if let Some(server) = self.servers.last_mut() {
            server.failure = failure;
        }
        true
    }

    fn give_newest_an_early_id(&mut self) {
        if self.is_on_cluster_api()
            && let Some(server) = self.servers.last_mut()
        {
            server.later_id = Some(std::mem::replace(&mut server.instance.id, format!("default/{}", server.node)));
        }
    }

    pub fn joins_this_cluster(&self) -> bool {
        match self.membership {
            Membership::ThisCluster => true,
            #[cfg(test)]
            membership => membership != Membership::OtherCluster,
        }
    }

    fn on_launch_failed(
        &mut self,
        zone: String,
        failure: Option<LaunchFailure>,
        agenda: &mut Agenda<(Name, Job)>,
        now: Time,
    ) {
        let attempts = &mut self.attempts;
        attempts.last_failure = failure.map(|failure| (failure, now));
        attempts.failed_at.insert(zone.clone(), now);
        attempts.tried.insert(zone);
        if attempts.tried.len() < self.spec.template.zones.len() {
            attempts.next_zone_at = now + NEXT_ZONE_DELAY;
            agenda.add(attempts.next_zone_at, (self.spec.name.clone(), Job::Reconcile));
            return;
        }
        attempts.start_over();
        let pause = attempts.retry.map_or(FIRST_RETRY_DELAY, |(_, pause)| (pause * 2).min(MAX_RETRY_DELAY));
        attempts.retry = Some((now + pause, pause));
        agenda.add(now + pause, (self.spec.name.clone(), Job::Retry));
    }

    /// Adds a running instance to the group. It has no node yet.
    pub(super) fn start(&mut self, serial: u64, zone: String, machine: &Machine, now: Time) -> Server {
        self.launched += 1;
        let provider_id = self.next_provider_id(serial, &zone);
        let instance = Instance {
            id: self.provider.matching.instance_id(&provider_id).into(),
            zone,
            instance_type: machine.instance_type.clone(),
            weight: machine.weight,
            state: InstanceState::Active,
            protected: self.spec.protected,
            drifted: false,
        };
        let node = format!("{}-{}", self.spec.name, self.launched + self.failed).into();
        let capacity_type = self.next_capacity_type(machine.weight);
        let provider_id = match self.membership {
            #[cfg(test)]
            Membership::ForeignProviderIds => format!("rancher://{serial}"),
            _ => provider_id,
        };
        let server = Server {
            instance,
            node,
            provider_id,
            later_id: None,
            former_id: None,
            failure: None,
            has_delete_mark: false,
            launched: now,
            capacity_type,
            warned: false,
            is_at_risk: false,
            held_by_hook: None,
        };
        self.servers.push(server.clone());
        server
    }

    /// Schedules the stages of a new node's start.
    fn boot(&self, node: &Name, agenda: &mut Agenda<(Name, Job)>, now: Time) {
        let spec = &self.spec;
        let ready = now + spec.boot_time;
        for (at, stage) in [
            (ready - REGISTRATION_LEAD.min(spec.boot_time / 2), Stage::Registered),
            (ready, Stage::Ready),
            (ready + spec.real.device_delay, Stage::DevicesReady),
            (ready + spec.real.startup_taint_delay, Stage::AgentsReady),
        ] {
            agenda.add(at, (spec.name.clone(), Job::Reach(node.clone(), stage)));
        }
    }
}

/// Returns the failure that AWS reports, or `None` if the instance launches in spite of the outage.
fn failure(outage_cause: OutageCause, serial: u64, zone: &str, machine: &Machine) -> Option<LaunchFailure> {
    let kind = &machine.instance_type;
    let (cause, message) = match outage_cause {
        OutageCause::NoCapacity => (FailureCause::NoCapacity, format!("AWS has no {kind} in {zone}")),
        OutageCause::Quota => (FailureCause::Quota, format!("another {kind} would exceed the vCPU limit")),
        OutageCause::SubnetAddresses => (FailureCause::SubnetAddresses, format!("the subnet in {zone} is full")),
        OutageCause::Permission => (FailureCause::Permission, "the group's role may not launch instances".into()),
        OutageCause::NeverJoins => return None,
    };
    Some(LaunchFailure { id: format!("activity-{serial}"), age: Duration::ZERO, cause, message })
}
