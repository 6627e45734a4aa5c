//! Deciding which nodes go, and when: those that are unneeded, those due for replacement, and those that cost too much.

mod budgets;
mod consolidation;
mod decisions;
mod eligibility;
mod examination;
mod limits;
mod moves;
mod node_states;
mod preview;
mod scan_state;
mod recycling;
mod refreshes;
mod drain_penalties;
mod relocation;
mod removal_simulator;
mod saved;
mod soft_taints;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use decisions::{Decisions, NodeRemoval};
pub(super) use eligibility::{Gauge, unneeded_time};
pub(super) use preview::{LaterScaleUp, Outlook};
pub(super) use saved::SavedScaleDown;

use self::budgets::DisruptionBudgets;
use self::consolidation::Consolidation;
use self::decisions::CountedRemovals;
use self::eligibility::Candidate;
use self::limits::ScaleDownLimits;
use self::moves::Moves;
use self::node_states::{NodeStates, Stage, Unremovable};
use self::scan_state::Pass;
use self::refreshes::Refreshes;
use self::drain_penalties::DrainPenalties;
use self::removal_simulator::{RemovalSimulator, Unneeded};
use self::soft_taints::SoftTaints;
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Pod, Time, Uid, keys};
use crate::planner::census::{Member, State};
use crate::planner::context::ScanContext;
use crate::planner::drainability::{Drainability, FutileDrains};
use crate::planner::groups::Group;
use crate::planner::headroom::Headroom;
use crate::planner::removal::{Ended, InFlight, Removals};
use crate::planner::scale_up::{Orders, Replacements};
use crate::planner::settings::{PlannerSettings, ScaleDownSettings};
use crate::planner::supply::in_name_order;
use crate::planner::types::{Examined, Outbox, Phase, RemovalReason, ScaleDownReport, UnremovableReason};
use crate::scheduler::{Packer, Sandbox};

/// No removal starts on a listing of the groups that is older than this.
const STALE_CLOUD_VIEW: Duration = Duration::from_secs(3 * 60);

#[derive(Default)]
pub(super) struct ScaleDown {
    pub nodes: NodeStates,
    pub soft_taints: SoftTaints,
    pub drain_penalties: DrainPenalties,
    pub moves: Moves,
    pub refreshes: Refreshes,
    consolidation: Consolidation,
    pub futile_drains: FutileDrains,
    /// A dry run began from the recent state of a controller.
    pub follows_a_controller: bool,
    pub asked_about: Option<Name>,
    pub report: Arc<ScaleDownReport>,
    /// By group.
    last_started: BTreeMap<Name, Time>,
    last_failed: BTreeMap<Name, Time>,
    last_scan: Option<Time>,
}

/// What a scale-down takes over from the rest of the scan.
pub(super) struct ScaleDownInput<'p, 'a> {
    pub groups: &'p [Group],
    pub listed_at: Time,
    pub removals: &'p Removals,
    /// Pods whose replacements have yet to appear.
    pub evicted: &'a [Pod],
    /// Where scale-up has given room to the pods of the nodes that are on their way out.
    pub destinations: HashMap<Uid, NodeId>,
    pub headroom: Headroom,
    pub replacements: Replacements<'a>,
    /// As [`ScaleDown::is_due_to_consolidate`] said.
    pub consolidates: bool,
}

impl ScaleDown {
    pub fn on_removal_ended(&mut self, ended: &Ended, now: Time) {
        self.nodes.on_removal_ended(&ended.node);
        if let Some(pod) = &ended.arrived_after_drain {
            self.futile_drains.learn(pod, &ended.node, now);
        }
        if ended.failed {
            self.last_failed.insert(ended.group.clone(), now);
        }
    }

    /// Forgets every timer, as when the cluster's state cannot be trusted.
    pub fn pause(&mut self) {
        self.nodes.reset_stages(|stage| stage.timer().is_some());
        self.moves.clear();
        self.nodes.update_all(|_, state| state.worth_consolidating_since = None);
        self.consolidation.forget_moves();
        self.report = Arc::default();
    }

    /// Drops the work in progress after a dry run's scan, since a dry run sees none of it through.
    pub fn forget_work_in_progress(&mut self) {
        self.moves.clear();
        self.nodes.reset_stages(|stage| stage.removal().is_some());
        self.last_started.clear();
        self.drain_penalties = DrainPenalties::default();
    }

    /// Makes the next scan search for consolidations, however recent the last search was.
    pub fn search_again(&mut self) {
        self.consolidation.make_due();
    }

    /// One batch of moves is seen through before the next is looked for.
    pub fn is_due_to_consolidate(&self, settings: &PlannerSettings, removals: &Removals, now: Time) -> bool {
        let is_on = settings.consolidation.is_some() && settings.scale_down.enabled;
        is_on && self.consolidation.is_due(now) && self.is_between_batches(removals.in_flight())
    }

    fn is_between_batches(&self, in_flight: InFlight) -> bool {
        !self.moves.are_under_way() && in_flight.draining == 0
    }

    /// Decides which nodes to remove or replace. It also returns the orders for the replacements.
    pub fn scan<'p, 'a>(
        &mut self,
        sandbox: &'p mut Sandbox<'a>,
        context: ScanContext<'p, 'a>,
        input: ScaleDownInput<'p, 'a>,
        on_phase: &mut dyn FnMut(Phase),
        out: &'p mut Outbox,
    ) -> (Decisions, Orders) {
        let ScanContext { cluster, supply, settings, now, .. } = context;
        let ScaleDownInput { groups, listed_at, removals, evicted, destinations, headroom, replacements, consolidates } =
            input;
        self.futile_drains.review(cluster, now);
        let mut pass = Pass {
            limits: ScaleDownLimits::new(groups, supply, headroom),
            budgets: DisruptionBudgets::new(context, removals),
            rules: Drainability::new(cluster, &settings.drainability, now).knowing(&self.futile_drains),
            staying: Vec::new(),
            cloud_view_is_stale: now - listed_at > STALE_CLOUD_VIEW,
            report: ScaleDownReport::default(),
            nodes: std::mem::take(&mut self.nodes),
            refreshes: std::mem::take(&mut self.refreshes),
            previous_scan: self.last_scan.replace(now),
            new_moves: Vec::new(),
            outlook: settings.dry_run.then(Outlook::default),
            replacements,
            sandbox,
            context,
            groups,
            removals: CountedRemovals::new(removals),
            out,
        };
        pass.take_roll();
        self.moves.proceed(&mut pass, &destinations, &mut self.drain_penalties);
        let delays = &settings.scale_down;
        let unneeded = if delays.enabled { self.find_unneeded(&mut pass, evicted) } else { Vec::new() };
        update_timers(&mut pass, &unneeded, &destinations);

        on_phase(Phase::ScaleDown);
        let mut cooling: Vec<_> = groups.iter().map(|group| self.is_cooling(group, delays, now)).collect();
        pass.report.in_cooldown = !delays.delays_are_local && cooling.contains(&true);
        cooling.iter_mut().for_each(|cooling| *cooling |= pass.report.in_cooldown);
        let waiting = self.remove_unneeded(&mut pass, unneeded);
        self.moves.recycle(&mut pass);
        let searches = consolidates && !self.moves.are_under_way();
        if let Some(consolidation) = settings.consolidation.filter(|_| searches) {
            waiting.iter().for_each(|candidate| pass.limits.take(candidate));
            self.consolidation.run(&mut pass, &mut self.moves, &self.drain_penalties, &cooling, &consolidation);
        }
        let may_search = searches || self.is_between_batches(pass.removals.in_flight());
        self.consolidation.report_waiting(&mut pass, may_search);
        self.steer_pods_off(&mut pass);
        let still_waiting = pass.nodes.unneeded().filter(|(name, _)| !pass.removals.involve(name));
        pass.report.unneeded = still_waiting.map(|(name, since)| (name.clone(), since)).collect();
        self.report = Arc::new(pass.report);
        self.nodes = pass.nodes;
        self.refreshes = pass.refreshes;
        let decisions = Decisions {
            removals: pass.removals.into_decided(),
            new_moves: pass.new_moves,
            outlook: pass.outlook.unwrap_or_default(),
        };
        (decisions, pass.replacements.into_orders(context))
    }

    fn find_unneeded<'p, 'a>(&mut self, pass: &mut Pass<'p, 'a>, evicted: &'a [Pod]) -> Vec<Unneeded<'p, 'a>> {
        let ScanContext { cluster, supply, settings, now, .. } = pass.context;
        if pass.previous_scan.is_none() {
            restore_timers(pass);
        }
        let subject = self.asked_about.as_ref().and_then(|name| pass.find(name));
        let subject =
            subject.map(|(at, member)| Candidate::new(member, at, &pass.groups[at], pass.sandbox, pass.context));
        let candidates = self.candidates(pass);
        let packer = Packer::over(destination_order(cluster, &supply.schedulable, &candidates));
        pass.rules.tentatively(|rules| {
            let mut removal_simulator =
                RemovalSimulator { sandbox: pass.sandbox, rules, packer, drain_penalties: &self.drain_penalties };
            for pod in evicted {
                let query = removal_simulator.sandbox.query(pod);
                removal_simulator.packer.place(removal_simulator.sandbox, pod, query);
            }
            let unneeded = removal_simulator.run(candidates, pass.groups, pass.limits.clone(), |candidate, reason| {
                let name = &candidate.member.node.name;
                if matches!(reason, UnremovableReason::Blocked(..) | UnremovableReason::NoRoomFor(_)) {
                    let until = now + settings.scale_down.recheck_timeout;
                    pass.nodes.entry(name).unremovable = Some(Unremovable { until, reason: reason.clone() });
                }
                pass.report.kept.push((name.clone(), reason));
            });
            pass.report.examined = subject.map(|subject| {
                let Member { id, node, .. } = subject.member;
                let is_going = pass.removals.involve(&node.name)
                    || supply.retiring.contains(id)
                    || unneeded.iter().any(|it| it.candidate.member.id == *id);
                let failed = match is_going {
                    true => Vec::new(),
                    false => examination::failed_tests(&subject, cluster, &pass.limits, &mut removal_simulator),
                };
                Examined { node: node.name.clone(), utilization: subject.usage.utilization, failed }
            });
            unneeded
        })
    }

    /// In the order in which to try them: the cheapest to lose first, and otherwise as in the last scan.
    fn candidates<'p>(&mut self, pass: &mut Pass<'p, '_>) -> Vec<Candidate<'p>> {
        let (settings, now) = (&pass.context.settings.scale_down, pass.context.now);
        pass.nodes.expire_unremovable(now);
        let is_cooling = |group| settings.delays_are_local && self.is_cooling(group, settings, now);
        let cooling: Vec<_> = pass.groups.iter().map(is_cooling).collect();
        let mut candidates = Vec::new();
        for (group, member) in pass.staying.iter().copied() {
            if pass.context.supply.retiring.contains(&member.id) {
                continue;
            }
            let verdict = pass.examine(group, member).and_then(|candidate| {
                candidate.check_underused()?;
                pass.limits.check(&candidate)?;
                if cooling[group] && self.short_wait(pass, &candidate).is_none() {
                    return Err(UnremovableReason::Cooldown);
                }
                match pass.nodes.unremovable_reason(&member.node.name) {
                    Some(reason) if !candidate.usage.vacant => Err(reason.clone()),
                    _ => Ok(candidate),
                }
            });
            match verdict {
                Ok(candidate) => candidates.push(candidate),
                Err(reason) => pass.report.kept.push((member.node.name.clone(), reason)),
            }
        }
        candidates.sort_by_cached_key(|Candidate { member, usage, .. }| {
            let since = pass.nodes.unneeded_since(&member.node.name);
            (
                !usage.vacant,
                member.state == State::Ready,
                since.is_none(),
                since,
                (usage.utilization.value * 1e6) as i64,
                member.node.name.clone(),
            )
        });
        candidates
    }

    /// Returns those that must wait.
    fn remove_unneeded<'p>(
        &mut self,
        pass: &mut Pass<'p, '_>,
        mut unneeded: Vec<Unneeded<'p, '_>>,
    ) -> Vec<Candidate<'p>> {
        let (now, mut waiting) = (pass.context.now, Vec::new());
        unneeded.sort_by_key(|node| (!node.movers.is_empty(), node.tight));
        for node in unneeded {
            let member = node.candidate.member;
            let reason = match (member.state, node.movers.is_empty()) {
                (State::Ready, true) => RemovalReason::Empty,
                (State::Ready, false) => RemovalReason::Underutilized,
                _ => RemovalReason::Unready,
            };
            if let Err(why) = self.check_turn(pass, &node, reason) {
                pass.foresee(node.candidate.group, member, reason, Some(&why));
                pass.report.kept.push((member.node.name.clone(), why));
                waiting.push(node.candidate);
                continue;
            }
            node.movers.iter().chain(&node.phantoms).for_each(|pod| self.drain_penalties.on_move(pod, now));
            pass.decide_removal(&node.candidate, reason, &node.movers);
        }
        waiting
    }

    /// What holds an unneeded node back for now.
    fn check_turn(&self, pass: &Pass, node: &Unneeded, reason: RemovalReason) -> Result<(), UnremovableReason> {
        let (settings, now) = (&pass.context.settings.scale_down, pass.context.now);
        let (overrides, ready) = (&pass.groups[node.candidate.group].cloud.overrides, reason != RemovalReason::Unready);
        let name = &node.candidate.member.node.name;
        let since = pass.nodes.unneeded_since(name).unwrap_or(now);
        let is_of_no_use =
            |_: &Duration| is_disowned(pass, &node.candidate) || self.consolidation.has_no_use_for(name, since);
        let possible_wait = self.short_wait(pass, &node.candidate);
        let short_wait = possible_wait.filter(is_of_no_use);
        let until = since + short_wait.unwrap_or(unneeded_time(ready, overrides, settings));
        if now < until {
            // The short wait will apply once a search has seen the node, unless that finds a use for it.
            let expected = possible_wait.filter(|_| !self.consolidation.earmarked.contains(name));
            let next_scan = now + pass.context.settings.scan_interval;
            let until = expected.map_or(until, |wait| until.min((since + wait).max(next_scan)));
            return Err(UnremovableReason::NotUnneededLongEnough { until, ready });
        }
        node.awaits.clone().map_or(Ok(()), |pod| Err(UnremovableReason::AwaitsCompletion(pod)))?;
        pass.check_start(&node.candidate, reason, !node.movers.is_empty())?;
        if pass.report.in_cooldown && short_wait.is_none() { Err(UnremovableReason::Cooldown) } else { Ok(()) }
    }

    /// With `--consolidate`, an empty node goes sooner, as that evicts nothing. A group's own timer still holds, and so
    /// does the delay after a failure. One that was bought for a request that cannot be met goes at once.
    fn short_wait(&self, pass: &Pass, candidate: &Candidate) -> Option<Duration> {
        let (ScanContext { settings, now, .. }, group) = (pass.context, &pass.groups[candidate.group]);
        let has_failed = self.last_failed.values().any(|at| now < *at + settings.scale_down.delay_after_failure);
        let is_plainly_empty = candidate.usage.vacant && candidate.member.state == State::Ready;
        let wait = if is_disowned(pass, candidate) { Duration::ZERO } else { settings.consolidation?.empty_after };
        let is_shorter = is_disowned(pass, candidate)
            || group.cloud.overrides.unneeded_time.is_none() && wait < settings.scale_down.unneeded_time;
        (is_plainly_empty && is_shorter && !has_failed).then_some(wait)
    }

    /// From every node that is expected to go, so that few pods are moved twice.
    fn steer_pods_off(&mut self, pass: &mut Pass) {
        let due = pass.nodes.select(|state| state.due_since);
        let worth_consolidating = pass.nodes.select(|state| state.worth_consolidating_since);
        let expected = self.moves.nodes().chain(due).chain(worth_consolidating).chain(pass.nodes.unneeded()).collect();
        let members = pass.staying.iter().map(|(_, member)| *member).filter(|it| !pass.removals.involve(&it.node.name));
        self.soft_taints.reconcile(
            members,
            &expected,
            pass.context.settings.scale_down.max_soft_taint_changes,
            pass.out,
        );
    }

    fn is_cooling(&self, group: &Group, settings: &ScaleDownSettings, now: Time) -> bool {
        let within = |event: Option<&Time>, delay: Duration| event.is_some_and(|at| now < *at + delay);
        within(group.last_raised.as_ref(), settings.delay_after_add)
            || within(self.last_started.get(&group.name), settings.delay_after_delete)
            || within(self.last_failed.get(&group.name), settings.delay_after_failure)
    }
}

/// Starts or continues the timer of each unneeded node, and stops the others.
fn update_timers(pass: &mut Pass, unneeded: &[Unneeded], destinations: &HashMap<Uid, NodeId>) {
    let ScanContext { cluster, supply, now, .. } = pass.context;
    let is_room_for_a_move =
        |id: NodeId| cluster.evictions_to_empty(id) == 0 && destinations.values().any(|destination| *destination == id);
    let is_held = |node: &Name| !supply.retiring.is_empty() && cluster.node_id(node).is_some_and(is_room_for_a_move);
    let names = unneeded.iter().map(|node| &node.candidate.member.node.name).collect();
    pass.nodes.set_unneeded(&names, is_held, now);
}

/// At start, a recent soft taint says since when its node has been unneeded.
fn restore_timers(pass: &mut Pass) {
    let ScanContext { settings, now, .. } = pass.context;
    let max_age = settings.scale_down.candidate_ttl;
    if max_age.is_zero() {
        return;
    }
    for node in pass.staying.iter().map(|(_, member)| &member.node) {
        let since = node
            .taint(keys::DELETION_CANDIDATE_TAINT)
            .and_then(|taint| taint.value.parse().ok())
            .map(Time::from_seconds);
        if let Some(since) = since.filter(|since| *since <= now && now - *since <= max_age)
            && pass.nodes.stage(&node.name).timer().is_none()
        {
            pass.nodes.entry(&node.name).stage = Stage::Unneeded { since };
        }
    }
}

/// Whether what the node was bought for has been given up, or has been served otherwise.
fn is_disowned(pass: &Pass, candidate: &Candidate) -> bool {
    let (group, ScanContext { settings, now, .. }) = (&pass.groups[candidate.group], pass.context);
    // Consolidation may have a use for a late arrival, and removes it soon if it has none.
    let is_late = settings.consolidation.is_none() && group.is_late_arrival(candidate.member.instance, now);
    is_late || group.is_unwanted_launch(candidate.member.instance, now)
}

/// Nodes that stay for sure come first, then the candidates that are least likely to go.
fn destination_order(cluster: &Cluster, open: &[NodeId], candidates: &[Candidate]) -> Vec<NodeId> {
    if candidates.is_empty() {
        return open.to_vec();
    }
    let is_open: HashSet<_> = open.iter().copied().collect();
    let doubtful: Vec<_> =
        candidates.iter().rev().map(|candidate| candidate.member.id).filter(|id| is_open.contains(id)).collect();
    let is_doubtful: HashSet<_> = doubtful.iter().copied().collect();
    let staying = in_name_order(cluster, open.iter().copied().filter(|id| !is_doubtful.contains(id)).collect());
    [staying, doubtful].concat()
}
