//! Deciding which nodes go, and when: those that are unneeded, those due for replacement, and those that cost too much.

mod allowance;
mod budgets;
mod consolidation;
mod drainability;
mod eligibility;
mod inquiry;
mod landing;
mod moves;
mod pass;
mod recycling;
mod regrets;
mod rehearsal;
mod soft_taints;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use drainability::{Drainability, Verdict};
pub use inquiry::Inquiry;

use self::allowance::Allowance;
use self::budgets::Leeway;
use self::consolidation::Consolidation;
use self::eligibility::Candidate;
use self::moves::Moves;
use self::pass::Pass;
use self::regrets::Regrets;
use self::rehearsal::{Rehearsal, Unneeded};
use self::soft_taints::SoftTaints;
use super::census::{Member, State};
use super::groups::{Group, Order};
use super::headroom::Headroom;
use super::removal::{Ended, Removals};
use super::scale_up::Situation;
use super::{Keep, Outbox, Phase, Reason, ScaleDownReport};
use crate::fit::{Packer, Sandbox};
use crate::model::{HashMap, HashSet, Name, NodeId, Pod, Time, Uid, keys};
use crate::settings::{PlannerSettings, ScaleDownSettings};

/// No removal starts on a listing of the groups that is older than this.
const STALE_CLOUD_VIEW: Duration = Duration::from_secs(3 * 60);

#[derive(Default)]
pub(super) struct ScaleDown {
    /// Since when each node has been unneeded without a break.
    pub unneeded: BTreeMap<Name, Time>,
    pub soft_taints: SoftTaints,
    pub regrets: Regrets,
    pub moves: Moves,
    consolidation: Consolidation,
    pub report: Arc<ScaleDownReport>,
    /// Nodes that could not be emptied, and when to try again.
    unremovable: BTreeMap<Name, (Time, Keep)>,
    /// By group.
    last_started: BTreeMap<Name, Time>,
    last_failed: BTreeMap<Name, Time>,
    has_scanned: bool,
}

/// What a scale-down takes over from the rest of the scan.
pub(super) struct Handover<'p, 'a> {
    pub groups: &'p [Group],
    pub listed_at: Time,
    pub removals: &'p mut Removals,
    /// Pods whose replacements have yet to appear.
    pub evicted: &'a [Pod],
    pub seats: HashMap<Uid, NodeId>,
    pub headroom: Headroom,
    /// As [`ScaleDown::is_due_to_consolidate`] said.
    pub consolidates: bool,
}

impl ScaleDown {
    pub fn on_removal_ended(&mut self, ended: &Ended, now: Time) {
        if ended.failed {
            self.last_failed.insert(ended.group.clone(), now);
        }
    }

    /// Forgets every timer, as when the cluster's state cannot be trusted.
    pub fn pause(&mut self) {
        self.unneeded.clear();
        self.moves.clear();
        self.consolidation.since.clear();
        self.report = Arc::default();
    }

    /// After a dry run's scan, none of whose removals has begun.
    pub fn forget_removals(&mut self) {
        self.moves.clear();
        (self.last_started, self.regrets) = Default::default();
    }

    /// One batch of moves is seen through before the next is looked for.
    pub fn is_due_to_consolidate(&self, settings: &PlannerSettings, removals: &Removals, now: Time) -> bool {
        let is_on = settings.consolidation.is_some() && settings.scale_down.enabled;
        is_on && self.consolidation.is_due(now) && self.moves.is_empty() && removals.in_flight().1 == 0
    }

    /// Returns the replacements to order, by group.
    pub fn scan<'p, 'a>(
        &mut self,
        sandbox: &'p mut Sandbox<'a>,
        situation: Situation<'p, 'a>,
        Handover { groups, listed_at, removals, evicted, seats, headroom, consolidates }: Handover<'p, 'a>,
        on_phase: &mut dyn FnMut(Phase),
        out: &'p mut Outbox,
    ) -> Vec<(usize, Order)> {
        let Situation { cluster, supply, settings, now, .. } = situation;
        let mut pass = Pass {
            allowance: Allowance::new(groups, supply, headroom),
            leeway: Leeway::new(situation, removals),
            rules: Drainability::new(cluster, &settings.drainability, now),
            staying: Vec::new(),
            cloud_view_is_stale: now - listed_at > STALE_CLOUD_VIEW,
            report: ScaleDownReport::default(),
            orders: Vec::new(),
            sandbox,
            situation,
            groups,
            removals,
            out,
        };
        pass.take_roll();
        self.moves.proceed(&mut pass, &seats, &mut self.regrets);
        let delays = &settings.scale_down;
        let unneeded = if delays.enabled { self.find_unneeded(&mut pass, evicted) } else { Vec::new() };
        let names = unneeded.iter().map(|node| &node.candidate.member.node.name);
        self.unneeded = names.map(|name| (name.clone(), self.unneeded.get(name).copied().unwrap_or(now))).collect();

        on_phase(Phase::ScaleDown);
        let mut cooling: Vec<_> = groups.iter().map(|group| self.is_cooling(group, delays, now)).collect();
        pass.report.in_cooldown = !delays.delays_are_local && cooling.contains(&true);
        cooling.iter_mut().for_each(|cooling| *cooling |= pass.report.in_cooldown);
        let waiting = self.remove_unneeded(&mut pass, unneeded);
        self.moves.recycle(&mut pass);
        if let Some(consolidation) = settings.consolidation.filter(|_| consolidates && self.moves.is_empty()) {
            waiting.iter().for_each(|candidate| pass.allowance.take(candidate));
            let state = (&mut self.moves, &self.regrets);
            self.consolidation.run(&mut pass, state, &mut self.unneeded, &cooling, &consolidation);
        }
        self.steer_pods_off(&mut pass);
        pass.report.unneeded = self.unneeded.iter().map(|(name, since)| (name.clone(), *since)).collect();
        self.report = Arc::new(pass.report);
        pass.orders
    }

    fn find_unneeded<'p, 'a>(&mut self, pass: &mut Pass<'p, 'a>, evicted: &'a [Pod]) -> Vec<Unneeded<'p, 'a>> {
        let Situation { supply, settings, now, .. } = pass.situation;
        self.restore_timers(&pass.staying, &settings.scale_down, now);
        let candidates = self.candidates(pass);
        let packer = Packer::over(destinations(&supply.open, &candidates));
        pass.rules.tentatively(|rules| {
            let mut rehearsal = Rehearsal { sandbox: pass.sandbox, rules, packer, regrets: &self.regrets };
            for pod in evicted {
                let query = rehearsal.sandbox.query(pod);
                rehearsal.packer.place(rehearsal.sandbox, pod, query);
            }
            rehearsal.run(candidates, pass.groups, pass.allowance.clone(), |candidate, reason| {
                let name = &candidate.member.node.name;
                if matches!(reason, Keep::Blocked(..) | Keep::NoRoomFor(_)) {
                    self.unremovable.insert(name.clone(), (now + settings.scale_down.recheck_timeout, reason.clone()));
                }
                pass.report.kept.push((name.clone(), reason));
            })
        })
    }

    /// In the order in which to try them: the cheapest to lose first, and otherwise as in the last scan.
    fn candidates<'p>(&mut self, pass: &mut Pass<'p, '_>) -> Vec<Candidate<'p>> {
        let (settings, now) = (&pass.situation.settings.scale_down, pass.situation.now);
        self.unremovable.retain(|_, (until, _)| now < *until);
        let is_cooling = |group| settings.delays_are_local && self.is_cooling(group, settings, now);
        let cooling: Vec<_> = pass.groups.iter().map(is_cooling).collect();
        let mut candidates = Vec::new();
        for (group, member) in pass.staying.iter().copied() {
            if pass.situation.supply.retiring.contains(&member.id) {
                continue;
            }
            let verdict = pass.examine(group, member).and_then(Candidate::if_underused).and_then(|candidate| {
                pass.allowance.check(&candidate)?;
                match self.unremovable.get(&member.node.name).filter(|_| !candidate.vacant) {
                    _ if cooling[group] && self.short_wait(pass, &candidate).is_none() => Err(Keep::Cooldown),
                    Some((_, reason)) => Err(reason.clone()),
                    None => Ok(candidate),
                }
            });
            match verdict {
                Ok(candidate) => candidates.push(candidate),
                Err(reason) => pass.report.kept.push((member.node.name.clone(), reason)),
            }
        }
        candidates.sort_by_cached_key(|Candidate { member, utilization, vacant, .. }| {
            let since = self.unneeded.get(&member.node.name).copied();
            (
                !vacant,
                member.state == State::Ready,
                since.is_none(),
                since,
                (utilization.value * 1e6) as i64,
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
        let (now, mut waiting) = (pass.situation.now, Vec::new());
        unneeded.sort_by_key(|node| (!node.movers.is_empty(), node.tight));
        for node in unneeded {
            let member = node.candidate.member;
            let reason = match (member.state, node.movers.is_empty()) {
                (State::Ready, true) => Reason::Empty,
                (State::Ready, false) => Reason::Underutilized,
                _ => Reason::Unready,
            };
            if let Err(why) = self.check_turn(pass, &node, reason) {
                pass.report.kept.push((member.node.name.clone(), why));
                waiting.push(node.candidate);
                continue;
            }
            self.unneeded.remove(&member.node.name);
            node.movers.iter().chain(&node.phantoms).for_each(|pod| self.regrets.on_move(pod, now));
            self.last_started.insert(pass.groups[node.candidate.group].name.clone(), now);
            pass.start(&node.candidate, reason, &node.movers);
        }
        waiting
    }

    /// What holds an unneeded node back for now.
    fn check_turn(&self, pass: &Pass, node: &Unneeded, reason: Reason) -> Result<(), Keep> {
        let (settings, now) = (&pass.situation.settings.scale_down, pass.situation.now);
        let (overrides, ready) = (&pass.groups[node.candidate.group].cloud.overrides, reason != Reason::Unready);
        let name = &node.candidate.member.node.name;
        let since = self.unneeded.get(name).copied().unwrap_or(now);
        let is_of_no_use =
            |_: &Duration| is_disowned(pass, &node.candidate) || self.consolidation.has_no_use_for(name, since);
        let short_wait = self.short_wait(pass, &node.candidate).filter(is_of_no_use);
        let wait = match ready {
            true => short_wait.or(overrides.unneeded_time).unwrap_or(settings.unneeded_time),
            false => overrides.unready_time.unwrap_or(settings.unready_time),
        };
        let until = since + wait;
        if now < until {
            return Err(Keep::NotUnneededLongEnough { until, ready });
        }
        node.awaits.clone().map_or(Ok(()), |pod| Err(Keep::AwaitsCompletion(pod)))?;
        pass.check_start(&node.candidate, reason, !node.movers.is_empty())?;
        if pass.report.in_cooldown && short_wait.is_none() { Err(Keep::Cooldown) } else { Ok(()) }
    }

    /// With `--consolidate`, an empty node goes sooner, as that evicts nothing. A group's own timer still holds, and so
    /// does the delay after a failure. One that was bought for a request that cannot be met goes at once.
    fn short_wait(&self, pass: &Pass, candidate: &Candidate) -> Option<Duration> {
        let (Situation { settings, now, .. }, group) = (pass.situation, &pass.groups[candidate.group]);
        let has_failed = self.last_failed.values().any(|at| now < *at + settings.scale_down.delay_after_failure);
        let is_plainly_empty = candidate.vacant && candidate.member.state == State::Ready;
        let wait = if is_disowned(pass, candidate) { Duration::ZERO } else { settings.consolidation?.empty_after };
        let is_shorter = is_disowned(pass, candidate)
            || group.cloud.overrides.unneeded_time.is_none() && wait < settings.scale_down.unneeded_time;
        (is_plainly_empty && is_shorter && !has_failed).then_some(wait)
    }

    /// From every node that is expected to go, so that few pods are moved twice.
    fn steer_pods_off(&mut self, pass: &mut Pass) {
        let timed = [&self.moves.due, &self.consolidation.since, &self.unneeded].into_iter().flatten();
        let expected = self.moves.nodes().chain(timed.map(|(node, since)| (node, *since))).collect();
        let members = pass.staying.iter().map(|(_, member)| *member).filter(|it| !pass.removals.involve(&it.node.name));
        self.soft_taints.reconcile(
            members,
            &expected,
            pass.situation.settings.scale_down.max_soft_taint_changes,
            pass.out,
        );
    }

    fn is_cooling(&self, group: &Group, settings: &ScaleDownSettings, now: Time) -> bool {
        let within = |event: Option<&Time>, delay: Duration| event.is_some_and(|at| now < *at + delay);
        within(group.last_raised.as_ref(), settings.delay_after_add)
            || within(self.last_started.get(&group.name), settings.delay_after_delete)
            || within(self.last_failed.get(&group.name), settings.delay_after_failure)
    }

    /// At start, a recent soft taint says since when its node has been unneeded.
    fn restore_timers(&mut self, members: &[(usize, &Member)], settings: &ScaleDownSettings, now: Time) {
        if std::mem::replace(&mut self.has_scanned, true) || settings.candidate_ttl.is_zero() {
            return;
        }
        for node in members.iter().map(|(_, member)| &member.node) {
            let since = node.taint(keys::SOFT_TAINT).and_then(|taint| taint.value.parse().ok()).map(Time::from_seconds);
            if let Some(since) = since.filter(|since| *since <= now && now - *since <= settings.candidate_ttl) {
                self.unneeded.entry(node.name.clone()).or_insert(since);
            }
        }
    }
}

/// Whether what the node was bought for has been given up, or has been served otherwise.
fn is_disowned(pass: &Pass, candidate: &Candidate) -> bool {
    let (group, Situation { settings, now, .. }) = (&pass.groups[candidate.group], pass.situation);
    // Consolidation may have a use for a late arrival, and removes it soon if it has none.
    let is_late = settings.consolidation.is_none() && group.is_late_arrival(candidate.member.instance, now);
    is_late || group.has_disowned(candidate.member.instance, now)
}

/// Nodes that stay for sure come first, then the candidates that are least likely to go.
fn destinations(open: &[NodeId], candidates: &[Candidate]) -> Vec<NodeId> {
    let is_open: HashSet<_> = if candidates.is_empty() { HashSet::default() } else { open.iter().copied().collect() };
    let doubtful: Vec<_> =
        candidates.iter().rev().map(|candidate| candidate.member.id).filter(|id| is_open.contains(id)).collect();
    let is_doubtful: HashSet<_> = doubtful.iter().copied().collect();
    open.iter().copied().filter(|id| !is_doubtful.contains(id)).chain(doubtful).collect()
}
