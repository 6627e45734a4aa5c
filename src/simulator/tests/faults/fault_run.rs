//! Plays one run of the fault simulation: the fault phase, the calm phase, and a last check of the pods that are still
//! pending.

use std::fmt::Write;
use std::time::Duration;
use tideline_core::model::keys;
use tideline_input::settings::Provider;

use tideline_core::model::random::Random;
use tideline_core::model::{Name, Time};
use tideline_core::planner::{
    AbortReason, Action, HAND_OVER_DELAY, NoScaleUpReason, NodeEdit, Notice, Purpose, RemovalReason, UnremovableReason,
};

use super::fault_rates::FaultRates;
use super::faulty_network::{FaultyNetwork, SURGE};
use super::invariants::{Invariant, Violation, bounds};
use super::random_cluster::{
    BACKOFF_RESET_TIMEOUT, FAULT_PHASE, Features, GANG, ODD, RandomCluster, SIGNAL, TEMPLATE, TOLERANT,
};
use super::tally::Tally;
use super::{ahead, settled};
use crate::START;
use crate::cloud::Server;
use crate::kube::Kubelet;
use crate::ledger::TerminationCause;
use crate::network::Crash;
use crate::output::RunOutput;
use crate::scenario::Change;
use crate::simulation::Simulation;
use crate::tests::fixture::{Run, object};

/// The most capacity that others add to the groups in one run.
const MAX_ADDED_BY_OTHERS: usize = 6;
/// One run in so many has an operator.
const RUNS_PER_OPERATOR: u64 = 5;
/// Of the runs that have cost features, one in so many has a cost mode.
const RUNS_PER_COST_MODE: u64 = 3;
const UPGRADE_TIME: Duration = Duration::from_mins(4);
/// The autoscaler asks about an upgrade more often than this while it has nodes to replace.
const UPGRADE_NOTICED: Duration = Duration::from_secs(90);
/// A run has settled once nothing has happened for this long, which is longer than any timer that the flags set.
const QUIET_TIME: Duration = Duration::from_mins(7);
const SETTLE_TIMEOUT: Duration = Duration::from_mins(90);
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// One run of the fault simulation.
pub struct FaultRun {
    random: Random,
    run: Run<FaultyNetwork>,
    workloads: Vec<String>,
    description: String,
    /// The chance that somebody else acts on the cluster or the cloud, in each round of the fault phase.
    interference_percent: usize,
    /// How much capacity others have added so far.
    added_by_others: usize,
    /// The names of the ProvisioningRequests so far.
    requests: Vec<String>,
    /// No scan keeps anything from the one before, and the budgets' pods are counted from scratch at every step.
    pub takes_no_shortcuts: bool,
}

impl FaultRun {
    /// Sets up the run of this seed on AWS. With `logs`, its transcript lists every write and every fault.
    pub fn new(seed: u64, logs: bool) -> Self {
        Self::on(Provider::Aws, seed, logs)
    }

    pub fn on(provider: Provider, seed: u64, logs: bool) -> Self {
        let random = Random::new(seed);
        let mut cluster = RandomCluster::new(provider, &random);
        if (seed + 1).is_multiple_of(RUNS_PER_OPERATOR) {
            cluster.add_operator(&random);
        }
        if cluster.features.any_cost_feature && (seed + 1).is_multiple_of(RUNS_PER_COST_MODE) {
            cluster.add_cost_mode(&random);
        }
        // Two runs in seven, which leaves out the seeds that tests name.
        if [4, 6].contains(&(seed % 7)) {
            cluster.look_ahead(&random);
        }
        let mut run = cluster.over(FaultyNetwork::new(provider, Random::new(!seed), logs));
        let RandomCluster { workloads, description, features, .. } = cluster;
        run.sim.network.checker.features = features;
        if features.looks_ahead {
            ahead::teach_the_forecast(&mut run.sim);
        }
        let description = format!("{description}{:?}\n", run.sim.network.rates);
        Self {
            interference_percent: random.pick(&[0, 0, 15, 40]),
            random,
            run,
            workloads,
            description,
            added_by_others: 0,
            requests: Vec::new(),
            takes_no_shortcuts: false,
        }
    }

    /// Plays the run to its end, or to the first violation.
    pub fn play(&mut self) -> Result<(), Violation> {
        self.play_fault_phase()?;
        self.play_calm_phase()?;
        self.check_settled()?;
        self.try_every_group()
    }

    fn play_fault_phase(&mut self) -> Result<(), Violation> {
        let features = self.features();
        while self.run.elapsed() < FAULT_PHASE {
            let pause = self.random.pick(&[500, 2000, 5000, 12_000, 40_000, 90_000, 150_000]);
            self.pass(Duration::from_millis(pause))?;
            let workload = self.random.pick(&self.workloads);
            let replicas = self.random.below(9) as u32;
            if self.random.chance(self.interference_percent) {
                self.interfere()?;
            }
            if features.any_cost_feature && self.random.chance(20) {
                self.trigger_replacements();
            }
            if features.requests && self.random.chance(20) {
                self.request_capacity();
            }
            if features.has_operator && self.random.chance(70) {
                self.change_controls();
            }
            if features.looks_ahead && self.random.chance(50) {
                ahead::ask_for_room(&mut self.run, &workload, &self.random);
            }
            if features.has_cost_mode && workload != GANG && self.random.chance(15) {
                let now = self.now();
                self.run.restart(&workload).sim.network.note(now, "rollouts", &workload);
            }
            // A ramp from zero makes one resize follow close on another.
            let first_step = if self.random.chance(25) { 0 } else { replicas };
            for step in first_step..=replicas {
                self.run.scale(&workload, step);
                self.pass(Duration::from_millis(self.random.pick(&[300, 1200, 2500])))?;
            }
        }
        Ok(())
    }

    /// Ends the faults, and waits until the autoscaler has nothing left to do.
    fn play_calm_phase(&mut self) -> Result<(), Violation> {
        self.run.sim.network.rates = FaultRates::default();
        for request in &self.requests {
            self.run.delete(request);
        }
        if self.features().looks_ahead {
            self.run.change(Change::Signal(SIGNAL.into(), None));
        }
        let checker = &mut self.run.sim.network.checker;
        if checker.features.has_operator || checker.features.looks_ahead {
            checker.operator.take_everything_back();
            let config_map = checker.operator.config_map();
            self.run.apply(config_map);
        }
        self.revive_nodes();
        if self.features().looks_ahead {
            self.pass(ahead::ROOM_LINGERS)?;
        }
        self.settle()?;
        // A group whose new nodes did not fit a pod three times, perhaps for an outage, is tried again after this long.
        if self.run.refusals().iter().any(|reason| matches!(reason, NoScaleUpReason::DeliveredNodesDidNotFit { .. })) {
            self.pass(BACKOFF_RESET_TIMEOUT)?;
            self.settle()?;
        }
        // An idle node may be the room for the pods of another, whose drain waits for the hourly cap.
        if self.keeps_a_node(|why| matches!(why, UnremovableReason::EvictionCap { .. })) {
            self.pass(Duration::from_hours(1))?;
            self.settle()?;
        }
        Ok(())
    }

    /// Takes the network's counts, and adds those of the planner's notices.
    pub fn tally(&mut self) -> Tally {
        let mut tally = std::mem::take(&mut self.run.sim.network.tally);
        tally.add("launch failures noticed", self.run.failures().len() as u64);
        for (_, notice) in self.run.notices() {
            match notice {
                Notice::NodeRemoved { removal, .. } if removal.reason == RemovalReason::Consolidated => {
                    tally.count("nodes consolidated")
                }
                Notice::NodeRemoved { removal, .. } if removal.requested.is_some() => {
                    tally.count("nodes drained on request")
                }
                Notice::NodeRemoved { removal, .. } if !removal.reason.saves() => tally.count("nodes replaced"),
                Notice::ScaledUp { purpose: Purpose::Headroom, .. } => tally.count("raises for headroom"),
                Notice::ScaledUp { purpose: Purpose::Reservation, .. } => tally.count("raises for reservations"),
                Notice::ScaledUp { purpose: Purpose::Signal, .. } => tally.count("raises for signals"),
                Notice::ScaledUp { purpose: Purpose::Forecast, .. } => tally.count("raises for the forecast"),
                Notice::Recycling { reason: RemovalReason::Rebalance, .. } => tally.count("rebalances begun"),
                Notice::ScaledUp { purpose: Purpose::Request, .. } => tally.count("raises for requests"),
                Notice::ScaledUp { purpose: Purpose::Buffer, .. } => tally.count("raises for buffers"),
                Notice::ScaledUp { pods, .. } if pods.iter().any(|pod| pod.key.name.starts_with(GANG)) => {
                    tally.count("raises for gangs")
                }
                Notice::TerminationsAbandoned { .. } => tally.count("delete marks taken back"),
                Notice::UnregisteredRemoved { .. } => tally.count("instances without a node terminated"),
                Notice::CapacityCancelled { .. } => tally.count("cancellations of owed capacity"),
                Notice::WriteRefused { refusal, .. } => tally.count(refusal.reason()),
                Notice::ReplacementDropped { .. } => tally.count("replacements dropped"),
                Notice::NodeVacated { .. } => tally.count("nodes drained and left to the cloud"),
                Notice::RemovalFailed { why: AbortReason::Paused(_) | AbortReason::DrainCancelled, .. } => {
                    tally.count("removals called off")
                }
                Notice::PodSurged { .. } => tally.count("pods surged"),
                Notice::SurgeFailed { .. } => tally.count("surges given up"),
                _ => {}
            }
        }
        tally.add("simulated minutes", self.run.elapsed().as_secs() / 60);
        tally
    }

    /// Describes the cluster and all that happened in it, for whoever debugs a seed.
    pub fn transcript(&self) -> String {
        let sim = &self.run.sim;
        let mut transcript = format!("{}\n{}\n", self.description, RunOutput::of(&sim.world, &sim.report, &[]));
        for (at, line) in sim.network.log.iter().flatten() {
            let seconds = (*at - START).as_secs_f64();
            writeln!(transcript, "{:3}:{:06.3} {line}", (seconds / 60.0) as u32, seconds % 60.0).unwrap();
        }
        transcript + &format!("{:?}\n", sim.report.scale_down.kept)
    }

    pub fn features(&self) -> Features {
        self.run.sim.network.checker.features
    }

    fn now(&self) -> Time {
        self.run.sim.world.now()
    }

    /// Lets time pass, and checks the invariants after every step.
    fn pass(&mut self, duration: Duration) -> Result<(), Violation> {
        let end = self.now() + duration;
        let sim = &mut self.run.sim;
        loop {
            if self.takes_no_shortcuts {
                sim.force_a_fresh_scan();
                sim.world.kube.assert_budgets_are_current();
            }
            sim.network.record_groups(&sim.world);
            let stepped = sim.step(sim.network.late_writes.next().map_or(end, |due| due.min(end)));
            while let Some((write, sent)) = sim.network.late_writes.take_due(sim.world.now()) {
                sim.network.perform_checked(write, sent, &mut sim.world);
            }
            sim.network.checker.check(&sim.world)?;
            if !stepped && sim.world.now() >= end {
                return Ok(());
            }
        }
    }

    /// Does something that operators, AWS or failing machines do. Pods that die of it are not the autoscaler's fault.
    fn interfere(&mut self) -> Result<(), Violation> {
        let groups = &self.run.sim.world.cloud.groups;
        let name = self.random.pick(&Vec::from_iter(groups.keys().cloned()));
        let group = &groups[&name];
        let servers = Vec::from_iter(group.active().cloned());
        let has_nodes_here = group.joins_this_cluster() && !servers.is_empty();
        let server = if has_nodes_here { Some(self.random.pick(&servers)) } else { None };
        let added = 1 + self.random.below(3);
        let (_, max) = bounds(group);
        let may_grow = self.added_by_others + added <= MAX_ADDED_BY_OTHERS && group.spec.size + added as u32 <= max;
        let is_on_aws = self.run.sim.network.checker.features.provider == Provider::Aws;
        match (self.random.below(6), server) {
            (0 | 1, _) if may_grow => self.raise_from_outside(&name, added),
            (2 | 3, Some(server)) if !group.spec.az_rebalance => self.terminate_from_outside(&name, &server),
            (4, Some(server)) => {
                let now = self.now();
                self.run.sim.world.kube.silence_node(&server.node);
                self.run.sim.network.note(now, "nodes fallen silent", &server.node);
            }
            (5, _) if self.run.sim.network.rates.crash > 0 => self.restart()?,
            // Only AWS says which nodes have drifted.
            (_, Some(server)) if !is_on_aws && self.run.has_node(&server.node) => {
                self.run.patch_node(&server.node, &format!("metadata: {{annotations: {{{}: 'true'}}}}", keys::REPLACE));
            }
            _ => {}
        }
        Ok(())
    }

    fn raise_from_outside(&mut self, name: &Name, added: usize) {
        let Simulation { world, network, .. } = &mut self.run.sim;
        let now = world.now();
        let size = world.cloud.groups[name].spec.size;
        self.added_by_others += added;
        world.cloud.set_desired(name, size + added as u32, now).unwrap();
        network.note(now, "raises by others", &(name, size, added));
        network.checker.scale_ups.allow_launches(name, added, now);
        if network.checker.features.any_cost_feature && self.random.chance(50) {
            // EKS begins an upgrade with a new launch template and a larger group.
            world.change(&Change::Revise(name.clone()));
            world.change(&Change::Refresh(name.clone(), UPGRADE_TIME));
            network.checker.disruption.upgrades.insert(name.clone(), now + UPGRADE_NOTICED..now + UPGRADE_TIME);
            network.note(now, "upgrades", name);
        }
        network.on_outside_change(name, now);
    }

    fn terminate_from_outside(&mut self, name: &Name, server: &Server) {
        let Simulation { world, network, .. } = &mut self.run.sim;
        let now = world.now();
        let group = &world.cloud.groups[name];
        let (min, _) = bounds(group);
        let may_shrink = group.spec.size >= min + server.instance.weight + 2 && group.filled() <= group.spec.size;
        let decrement = may_shrink && self.random.chance(40);
        let id = &server.instance.id;
        world.cloud.terminate(id, decrement, TerminationCause::Interruption, &mut world.kube).unwrap();
        network.checker.scale_ups.allow_launches(name, usize::from(!decrement), now);
        network.note(now, "terminations by others", &(&server.node, id, decrement));
        network.on_outside_change(name, now);
    }

    /// Changes a launch template, starts an instance refresh, or announces an interruption.
    fn trigger_replacements(&mut self) {
        let random = &self.random;
        let world = &self.run.sim.world;
        let now = world.now();
        let name = random.pick(&Vec::from_iter(world.cloud.groups.keys().cloned()));
        // AWS evens such a group out after it has lost an instance, whatever we do.
        let may_lose = self.run.sim.network.checker.features.queue && !world.cloud.groups[&name].spec.az_rebalance;
        let change = match random.below(6) {
            0 | 1 => Change::Revise(name),
            2 if now >= world.cloud.groups[&name].refreshing_until => Change::Refresh(name, Duration::from_secs(100)),
            3 | 4 if may_lose => Change::Reclaim(name, 1 + random.below(2) as u32),
            5 if may_lose => Change::Maintain(name, 1),
            _ => return,
        };
        if let Change::Revise(name) = &change {
            // A new template voids what was learned, so a waiting pod may get a node to try it. A stale read, which
            // shows the old template again, can repeat that.
            self.run.sim.network.checker.scale_ups.allow_launches(name, 2, now);
        }
        self.run.change(change).sim.network.note(now, "calls for replacements", &());
    }

    fn change_controls(&mut self) {
        let Simulation { world, network, .. } = &mut self.run.sim;
        let what = network.checker.operator.act(&self.random, world);
        let config_map = network.checker.operator.config_map();
        network.note(world.now(), what, &config_map.to_string());
        self.run.apply(config_map);
    }

    fn request_capacity(&mut self) {
        let name = format!("request-{}", self.requests.len());
        let count = 1 + self.random.below(4);
        let class = "provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io";
        let spec = format!("spec: {{{class}, podSets: [{{podTemplateRef: {{name: {TEMPLATE}}}, count: {count}}}]}}");
        let now = self.now();
        let network = &mut self.run.apply(object("ProvisioningRequest", &name, &spec)).sim.network;
        network.note(now, "requests", &count);
        network.checker.scale_ups.requested_pods += count;
        self.requests.push(name);
    }

    /// Makes all but two of the unreachable nodes ready again, since too many unready nodes would halt scaling.
    fn revive_nodes(&mut self) {
        let kube = &mut self.run.sim.world.kube;
        let unreachable = kube.nodes.iter().filter(|(_, node)| node.kubelet == Kubelet::Stuck);
        for name in Vec::from_iter(unreachable.skip(2).map(|(name, _)| name.clone())) {
            kube.ready_node(&name, kube.now);
        }
    }

    /// Restarts the autoscaler as a rolling update does.
    fn restart(&mut self) -> Result<(), Violation> {
        let gives_up = self.now() + WIND_DOWN_TIMEOUT;
        self.run.sim.wind_down();
        while !self.run.sim.hand_over() && self.now() < gives_up {
            self.pass(Duration::from_millis(500))?;
        }
        let now = self.now();
        let sim = &mut self.run.sim;
        let has_saved = sim.hand_over();
        let downtime = Duration::from_secs(1) + if has_saved { Duration::ZERO } else { HAND_OVER_DELAY };
        sim.network.note(now, "hand-overs", &downtime);
        sim.network.on_hand_over(has_saved, now, downtime);
        sim.crash(Crash { downtime, keeps_state: true });
        Ok(())
    }

    /// Waits until nothing has happened for [`QUIET_TIME`]. A group that is out of capacity for good is tried again
    /// after each backoff, which does not count. Nor does the exit order, which follows what each attempt would move.
    fn settle(&mut self) -> Result<(), Violation> {
        let calm_from = self.now();
        let mut quiet_from = calm_from;
        while self.now() - quiet_from < QUIET_TIME {
            self.run.sim.network.checker.last_move = None;
            let launched = self.run.launched();
            self.pass(Duration::from_secs(30))?;
            let last_move = self.run.sim.network.checker.last_move.take();
            let is_retry = |action: &Action| match action {
                Action::SetDesired { group, .. } | Action::Launch { group, .. } => self.is_out_of_capacity(group),
                // Elsewhere than on AWS, each try leaves failed instances to delete.
                Action::Terminate { group, node: None, .. } => self.is_out_of_capacity(group),
                Action::EditNode { node, edit: NodeEdit::Cordon } => self.is_in_group_out_of_capacity(node),
                Action::EditNode { edit: NodeEdit::SetExitTaints(_), .. } | Action::SetDeletionCost { .. } => {
                    self.run.sim.world.cloud.groups.keys().any(|group| self.is_out_of_capacity(group))
                }
                _ => false,
            };
            let activity = last_move.filter(|(_, action)| !is_retry(action));
            if activity.is_some() || launched != self.run.launched() {
                quiet_from = self.now();
            }
            if self.now() - calm_from > SETTLE_TIMEOUT {
                Invariant::SteadyDemandSettles.violated_by(activity, &self.run.sim.world)?;
            }
        }
        Ok(())
    }

    fn keeps_a_node(&self, is_the_reason: impl Fn(&UnremovableReason) -> bool) -> bool {
        self.run.sim.report.scale_down.kept.iter().any(|(_, why)| is_the_reason(why))
    }

    /// Each new try of a group that is out of capacity raises it, holds room for a replacement's pods, or cordons nodes
    /// for a moment. So a violation counts only if it lasts.
    fn check_settled(&mut self) -> Result<(), Violation> {
        let gives_up = self.now() + QUIET_TIME;
        loop {
            let verdict = settled::check(&self.run.sim.network.checker.features, &self.run.sim.world);
            if verdict.is_ok() || self.now() >= gives_up {
                return verdict;
            }
            self.pass(Duration::from_secs(23))?;
        }
    }

    fn is_in_group_out_of_capacity(&self, node: &Name) -> bool {
        self.run.sim.world.kube.nodes.get(node).is_some_and(|node| self.is_out_of_capacity(&node.group))
    }

    /// Whether the group has an outage that never ends.
    fn is_out_of_capacity(&self, group: &Name) -> bool {
        self.run.sim.world.cloud.groups[group].spec.outages.iter().any(|outage| outage.until.is_none())
    }

    /// Stops the autoscaler, and gives one more node to each group that has room. No pending pod may gain by that.
    fn try_every_group(&mut self) -> Result<(), Violation> {
        // Short jobs take their turns on any node, and so get fewer by themselves. A pod that tolerates everything
        // can take a new node's room ahead of its daemons, which is no room to count on.
        let lasts = |name: &str| ![SURGE, ODD, TOLERANT].iter().any(|prefix| name.starts_with(prefix));
        let lasting = |run: &Run<_>| run.sim.world.kube.pending().filter(|pod| lasts(&pod.name)).count();
        let waiting = lasting(&self.run);
        if waiting == 0 {
            return Ok(());
        }
        self.run.sim.crash(Crash { downtime: Duration::from_hours(24), keeps_state: false });
        self.run.sim.network.tally.count("runs that end with pods that no group can hold");
        for name in Vec::from_iter(self.run.sim.world.cloud.groups.keys().cloned()) {
            let now = self.now();
            let cloud = &mut self.run.sim.world.cloud;
            let group = &cloud.groups[&name];
            let heaviest = group.spec.template.machines.iter().map(|machine| machine.weight).max().unwrap();
            let size = group.filled().max(group.spec.size);
            let boot_time = group.spec.boot_time;
            if size + heaviest <= bounds(group).1 {
                cloud.set_desired(&name, size + 1, now).unwrap();
                self.run.sim.run_until(now + boot_time + Duration::from_secs(30));
                let helped = (lasting(&self.run) < waiting).then_some(&name);
                Invariant::EveryPodThatCanRunDoes.violated_by(helped, &self.run.sim.world)?;
            }
        }
        Ok(())
    }
}
