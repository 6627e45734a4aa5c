//! One run: the storm, the calm, and the last word on pods that still wait.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

use tideline_core::model::random::Random;
use tideline_core::model::{Name, Time};
use tideline_core::planner::{
    Action, HAND_OVER_DELAY, NoScaleUpReason, NodeEdit, Notice, Purpose, RemovalReason, UnremovableReason,
};

use super::faulty_network::{FaultRates, FaultyNetwork, SURGE};
use super::invariants::{Invariant, Violation, bounds};
use super::random_cluster::{BACKOFF_RESET_TIMEOUT, FAULT_PHASE, GANG, ODD, RandomCluster, TEMPLATE, TOLERANT};
use super::settled;
use crate::START;
use crate::kube::Kubelet;
use crate::ledger::TerminationCause;
use crate::network::Crash;
use crate::output::Account;
use crate::scenario::Change;
use crate::tests::fixture::{Run, object};

const MAX_ADDED_BY_OTHERS: usize = 6;
const UPGRADE_TIME: Duration = Duration::from_mins(4);
/// The autoscaler asks about an upgrade more often than this while it has nodes to replace.
const UPGRADE_NOTICED: Duration = Duration::from_secs(90);
/// Longer than any timer that the flags set, so that nothing more can be coming.
const QUIET_TIME: Duration = Duration::from_mins(7);
const SETTLE_TIMEOUT: Duration = Duration::from_mins(90);
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Storm {
    random: Random,
    run: Run<FaultyNetwork>,
    workloads: Vec<String>,
    description: String,
    /// Percentage of events that are somebody else's doing.
    interference_percent: usize,
    added_by_others: usize,
    requests: Vec<String>,
}

impl Storm {
    pub fn new(seed: u64, logs: bool) -> Self {
        let random = Random::new(seed);
        let random_cluster = RandomCluster::new(&random);
        let mut run = random_cluster.over(FaultyNetwork::new(Random::new(!seed), logs));
        let RandomCluster { workloads, description, features, .. } = random_cluster;
        run.sim.network.checker.features = features;
        let description = format!("{description}{:?}\n", run.sim.network.rates);
        Self {
            interference_percent: random.pick(&[0, 0, 15, 40]),
            random,
            run,
            workloads,
            description,
            added_by_others: 0,
            requests: Vec::new(),
        }
    }

    pub fn play(&mut self) -> Result<(), Violation> {
        while self.run.elapsed() < FAULT_PHASE {
            let pause = self.random.pick(&[500, 2000, 5000, 12_000, 40_000, 90_000, 150_000]);
            self.pass(Duration::from_millis(pause))?;
            let (workload, replicas) = (self.random.pick(&self.workloads), self.random.below(9) as u32);
            if self.random.chance(self.interference_percent) {
                self.interfere()?;
            }
            if self.run.sim.network.checker.features.any_cost_feature && self.random.chance(20) {
                self.trigger_replacements();
            }
            if self.run.sim.network.checker.features.requests && self.random.chance(20) {
                self.request_capacity();
            }
            // A ramp makes one resize follow close on another.
            for step in if self.random.chance(25) { 0 } else { replicas }..=replicas {
                self.run.scale(&workload, step);
                self.pass(Duration::from_millis(self.random.pick(&[300, 1200, 2500])))?;
            }
        }
        self.run.sim.network.rates = FaultRates::default();
        for request in &self.requests {
            self.run.delete(request);
        }
        self.revive_nodes();
        self.settle()?;
        // A group that has missed a pod three times, perhaps for an outage, is asked again after this long.
        if self.run.refusals().iter().any(|refusal| matches!(refusal, NoScaleUpReason::DeliveredNodesDidNotFit { .. }))
        {
            self.pass(BACKOFF_RESET_TIMEOUT)?;
            self.settle()?;
        }
        // An idle node may be the room for the pods of another, whose drain waits for the hourly cap.
        if self.keeps_a_node(|why| matches!(why, UnremovableReason::EvictionCap { .. })) {
            self.pass(Duration::from_hours(1))?;
            self.settle()?;
        }
        self.check_settled()?;
        self.try_every_group()
    }

    pub fn tally(&mut self) -> Tally {
        let mut tally = std::mem::take(&mut self.run.sim.network.tally);
        tally.0.insert("launch failures noticed", self.run.failures().len() as u64);
        for (_, notice) in self.run.notices() {
            match notice {
                Notice::NodeRemoved { removal, .. } if removal.reason == RemovalReason::Consolidated => {
                    tally.count("nodes consolidated")
                }
                Notice::NodeRemoved { removal, .. } if !removal.reason.saves() => tally.count("nodes replaced"),
                Notice::ScaledUp { purpose: Purpose::Headroom, .. } => tally.count("raises for headroom"),
                Notice::ScaledUp { purpose: Purpose::Request, .. } => tally.count("raises for requests"),
                Notice::ScaledUp { purpose: Purpose::Buffer, .. } => tally.count("raises for buffers"),
                Notice::ScaledUp { pods, .. } if pods.iter().any(|pod| pod.key.name.starts_with(GANG)) => {
                    tally.count("raises for gangs")
                }
                Notice::CapacityCancelled { .. } => tally.count("cancellations of owed capacity"),
                Notice::WriteRefused { refusal, .. } => tally.count(refusal.reason()),
                Notice::ReplacementDropped { .. } => tally.count("replacements dropped"),
                Notice::NodeVacated { .. } => tally.count("nodes drained and left to the cloud"),
                _ => {}
            }
        }
        tally.0.insert("simulated minutes", self.run.elapsed().as_secs() / 60);
        tally
    }

    pub fn transcript(&self) -> String {
        let sim = &self.run.sim;
        let mut transcript = format!("{}\n{}\n", self.description, Account::of(&sim.world, &sim.report));
        for (at, line) in sim.network.log.iter().flatten() {
            let seconds = (*at - START).as_secs_f64();
            writeln!(transcript, "{:3}:{:06.3} {line}", (seconds / 60.0) as u32, seconds % 60.0).unwrap();
        }
        transcript + &format!("{:?}\n", sim.report.scale_down.kept)
    }

    fn now(&self) -> Time {
        self.run.sim.world.now()
    }

    fn pass(&mut self, duration: Duration) -> Result<(), Violation> {
        let (end, sim) = (self.now() + duration, &mut self.run.sim);
        loop {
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

    /// What operators, AWS and failing machines do. Pods that die of it are not on our account.
    fn interfere(&mut self) -> Result<(), Violation> {
        let (random, now, sim) = (&self.random, self.now(), &mut self.run.sim);
        let name = random.pick(&Vec::from_iter(sim.world.cloud.groups.keys().cloned()));
        let group = &sim.world.cloud.groups[&name];
        let ((min, max), size, rebalances) = (bounds(group), group.spec.size, group.spec.az_rebalance);
        let servers = Vec::from_iter(group.active().filter(|_| group.joins_this_cluster()).cloned());
        let server = (!servers.is_empty()).then(|| random.pick(&servers));
        let added = 1 + random.below(3);
        match (random.below(6), server) {
            (0 | 1, _) if self.added_by_others + added <= MAX_ADDED_BY_OTHERS && size + added as u32 <= max => {
                self.added_by_others += added;
                sim.world.cloud.set_desired(&name, size + added as u32, now).unwrap();
                sim.network.note(now, "raises by others", &(&name, size, added));
                sim.network.checker.scale_ups.allow_launches(&name, added, now);
                if sim.network.checker.features.any_cost_feature && random.chance(50) {
                    // EKS begins an upgrade with a new launch template and a larger group.
                    sim.world.change(&Change::Revise(name.clone()));
                    sim.world.change(&Change::Refresh(name.clone(), UPGRADE_TIME));
                    sim.network
                        .checker
                        .disruption
                        .upgrades
                        .insert(name.clone(), now + UPGRADE_NOTICED..now + UPGRADE_TIME);
                    sim.network.note(now, "upgrades", &name);
                }
            }
            (2 | 3, Some(server)) if !rebalances => {
                let decrement = size >= min + server.instance.weight + 2 && group.filled() <= size && random.chance(40);
                let (id, world) = (&server.instance.id, &mut sim.world);
                world.cloud.terminate(id, decrement, TerminationCause::Interruption, &mut world.kube).unwrap();
                sim.network.checker.scale_ups.allow_launches(&name, usize::from(!decrement), now);
                sim.network.note(now, "terminations by others", &(&server.node, id, decrement));
            }
            (4, Some(server)) => {
                sim.world.kube.silence_node(&server.node);
                sim.network.note(now, "nodes fallen silent", &server.node);
                return Ok(());
            }
            (5, _) if sim.network.rates.crash > 0 => return self.restart(),
            _ => return Ok(()),
        }
        sim.network.on_outside_change(&name, now);
        Ok(())
    }

    fn trigger_replacements(&mut self) {
        let (random, now, world) = (&self.random, self.now(), &self.run.sim.world);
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
        self.run.change(change).sim.network.note(now, "calls for replacements", &());
    }

    fn request_capacity(&mut self) {
        let (name, count) = (format!("request-{}", self.requests.len()), 1 + self.random.below(4));
        let class = "provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io";
        let spec = format!("spec: {{{class}, podSets: [{{podTemplateRef: {{name: {TEMPLATE}}}, count: {count}}}]}}");
        let now = self.now();
        let network = &mut self.run.apply(object("ProvisioningRequest", &name, &spec)).sim.network;
        network.note(now, "requests", &count);
        network.checker.scale_ups.requested_pods += count;
        self.requests.push(name);
    }

    /// Leaves no more of them silent than a cluster may have and still be scaled.
    fn revive_nodes(&mut self) {
        let (now, kube) = (self.now(), &mut self.run.sim.world.kube);
        let silent = kube.nodes.iter().filter(|(_, node)| node.kubelet == Kubelet::Stuck);
        Vec::from_iter(silent.skip(2).map(|(name, _)| name.clone())).iter().for_each(|name| kube.ready_node(name, now));
    }

    /// A rolling update, as the controller goes through it.
    fn restart(&mut self) -> Result<(), Violation> {
        let gives_up = self.now() + WIND_DOWN_TIMEOUT;
        self.run.sim.wind_down();
        while !self.run.sim.hand_over() && self.now() < gives_up {
            self.pass(Duration::from_millis(500))?;
        }
        let (now, sim) = (self.now(), &mut self.run.sim);
        let has_saved = sim.hand_over();
        let downtime = Duration::from_secs(1) + if has_saved { Duration::ZERO } else { HAND_OVER_DELAY };
        sim.network.note(now, "hand-overs", &downtime);
        sim.network.on_hand_over(has_saved, now, downtime);
        sim.crash(Crash { downtime, keeps_state: true });
        Ok(())
    }

    /// A group that is out of capacity for good is asked again after each pause, which is no unrest.
    fn settle(&mut self) -> Result<(), Violation> {
        let (calm_from, mut quiet_from) = (self.now(), self.now());
        while self.now() - quiet_from < QUIET_TIME {
            self.run.sim.network.checker.last_move = None;
            let launched = self.run.launched();
            self.pass(Duration::from_secs(30))?;
            let last_move = self.run.sim.network.checker.last_move.take();
            let in_vain = |action: &Action| match action {
                Action::SetDesired { group, .. } => self.is_out_of_capacity(group),
                Action::EditNode { node, edit: NodeEdit::Cordon } => self.is_in_group_out_of_capacity(node),
                _ => false,
            };
            let unrest = last_move.filter(|(_, action)| !in_vain(action));
            if unrest.is_some() || launched != self.run.launched() {
                quiet_from = self.now();
            }
            let too_late = self.now() - calm_from > SETTLE_TIMEOUT;
            Invariant::SteadyDemandSettles.violated_by(unrest.filter(|_| too_late), &self.run.sim.world)?;
        }
        Ok(())
    }

    fn keeps_a_node(&self, is_the_reason: impl Fn(&UnremovableReason) -> bool) -> bool {
        self.run.sim.report.scale_down.kept.iter().any(|(_, why)| is_the_reason(why))
    }

    /// Each new try of a dry group raises it, holds room for a replacement's pods, or cordons nodes for a moment. So a
    /// breach counts only if it lasts.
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

    fn is_out_of_capacity(&self, group: &Name) -> bool {
        self.run.sim.world.cloud.groups[group].spec.outages.iter().any(|outage| outage.until.is_none())
    }

    /// With the autoscaler gone, each group that has room is given one more node. No waiting pod may gain by that.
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
            let (now, cloud) = (self.now(), &mut self.run.sim.world.cloud);
            let group = &cloud.groups[&name];
            let heaviest = group.spec.template.machines.iter().map(|machine| machine.weight).max().unwrap();
            let (size, boot_time) = (group.filled().max(group.spec.size), group.spec.boot_time);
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

/// How often each thing happened.
#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, times)| *self.0.entry(what).or_default() += times);
    }

    pub fn assert_complete(&self) {
        for what in [
            "calls lost",
            "calls to protect instances",
            "cancellations of owed capacity",
            "late replies",
            "may_have_a_node",
            "not_known_to_be_ours",
            "raises for buffers",
            "raises for gangs",
            "raises for requests",
            "replies that lack a group",
            "replies that lack instances",
            "slow scans",
            "upgrades",
            "calls throttled",
            "crashes",
            "evictions",
            "hand-overs",
            "launch failures noticed",
            "launches just before a size is lowered",
            "nodes consolidated",
            "nodes drained and left to the cloud",
            "nodes fallen silent",
            "nodes replaced",
            "raises for headroom",
            "replacements dropped",
            "pods bound during a removal",
            "raises by others",
            "removals undone",
            "replies lost",
            "stale reads",
            "terminations",
            "terminations by others",
            "watch events delayed",
            "writes that land after their timeout",
        ] {
            assert!(self.0.get(what).is_some_and(|times| *times > 0), "there were no {what}");
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, times)| writeln!(f, "{times:>12} {what}"))
    }
}
