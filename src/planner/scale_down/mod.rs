//! Deciding which nodes are unneeded, and when each may go.

mod allowance;
mod drainability;
mod eligibility;
mod regrets;
mod rehearsal;
mod soft_taints;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use drainability::{Drainability, Verdict};

use self::allowance::Allowance;
use self::eligibility::Candidate;
use self::regrets::Regrets;
use self::rehearsal::{Rehearsal, Unneeded};
use self::soft_taints::SoftTaints;
use super::census::{Member, State};
use super::groups::Group;
use super::removal::{Ended, Removals};
use super::scale_up::Situation;
use super::{Gpu, Keep, Notice, Outbox, Phase, RemovalInfo, ScaleDownReport};
use crate::fit::{Packer, Sandbox};
use crate::model::{HashSet, Name, NodeId, Pod, Time, keys};
use crate::settings::ScaleDownSettings;

/// No removal starts on a listing of the groups that is older than this.
const STALE_CLOUD_VIEW: Duration = Duration::from_secs(3 * 60);

#[derive(Default)]
pub(super) struct ScaleDown {
    /// Since when each node has been unneeded without a break.
    pub unneeded: BTreeMap<Name, Time>,
    pub soft_taints: SoftTaints,
    pub regrets: Regrets,
    pub report: Arc<ScaleDownReport>,
    /// Nodes that could not be emptied, and when to try again.
    unremovable: BTreeMap<Name, (Time, Keep)>,
    /// By group.
    last_started: BTreeMap<Name, Time>,
    last_failed: BTreeMap<Name, Time>,
    has_scanned: bool,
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
        self.report = Arc::default();
    }

    /// `evicted` are pods whose replacements have yet to appear.
    pub fn scan<'a>(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        situation: Situation<'_, 'a>,
        (groups, listed_at): (&[Group], Time),
        (removals, evicted): (&mut Removals, &'a [Pod]),
        on_phase: &mut dyn FnMut(Phase),
        out: &mut Outbox,
    ) {
        let Situation { cluster, census, supply, settings, now, .. } = situation;
        let mut report = ScaleDownReport::default();
        let mut allowance = Allowance::new(groups, supply.staying.clone());
        let mut rules = Drainability::new(cluster, &settings.drainability, now);
        let mut staying = Vec::new();
        for (group, members) in census.groups.iter().enumerate() {
            for member in &members.members {
                if removals.involve(&member.node.name) {
                    allowance.release(group, member.instance);
                    let to_evict =
                        cluster.pods_on(member.id).filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node());
                    for pod in to_evict {
                        rules.spend(pod);
                    }
                    report.kept.push((member.node.name.clone(), Keep::BeingDeleted));
                } else {
                    staying.push((group, member));
                }
            }
        }
        let unmanaged = cluster.nodes().filter_map(|(id, node)| match census.nodes[id]? {
            (_, Some(_)) => None,
            (State::BeingDeleted, None) => Some((node.name.clone(), Keep::BeingDeleted)),
            (_, None) => Some((node.name.clone(), Keep::NotManaged)),
        });
        report.kept.extend(unmanaged);

        let mut unneeded = Vec::new();
        if settings.scale_down.enabled {
            self.restore_timers(&staying, &settings.scale_down, now);
            let candidates = self.candidates(&staying, groups, &allowance, (sandbox, situation), &mut report);
            let packer = Packer::over(destinations(&supply.open, &candidates));
            let mut rehearsal = Rehearsal { cluster, sandbox, rules, packer, regrets: &self.regrets };
            for pod in evicted {
                let query = rehearsal.sandbox.query(pod);
                rehearsal.packer.place(rehearsal.sandbox, pod, query);
            }
            unneeded = rehearsal.run(candidates, groups, allowance.clone(), |candidate, reason| {
                let name = &candidate.member.node.name;
                if matches!(reason, Keep::Blocked(..) | Keep::NoRoomFor(_)) {
                    self.unremovable.insert(name.clone(), (now + settings.scale_down.recheck_timeout, reason.clone()));
                }
                report.kept.push((name.clone(), reason));
            });
        }
        let names = unneeded.iter().map(|node| &node.candidate.member.node.name);
        self.unneeded = names.map(|name| (name.clone(), self.unneeded.get(name).copied().unwrap_or(now))).collect();

        on_phase(Phase::ScaleDown);
        let delays = &settings.scale_down;
        report.in_cooldown = !delays.delays_are_local && groups.iter().any(|group| self.is_cooling(group, delays, now));
        let held = (now - listed_at > STALE_CLOUD_VIEW)
            .then_some(Keep::CloudViewStale)
            .or(report.in_cooldown.then_some(Keep::Cooldown));
        unneeded.sort_by_key(|node| (!node.movers.is_empty(), node.tight));
        for node in unneeded {
            let group = &groups[node.candidate.group];
            match self.hindrance(&node, group, &allowance, removals, situation).or_else(|| held.clone()) {
                Some(reason) => report.kept.push((node.candidate.member.node.name.clone(), reason)),
                None => {
                    allowance.take(&node.candidate);
                    self.start(&node, group, removals, out);
                }
            }
        }
        let members = staying.iter().map(|(_, member)| *member).filter(|member| !removals.involve(&member.node.name));
        self.soft_taints.reconcile(members, &self.unneeded, delays.max_soft_taint_changes, out);
        report.unneeded = self.unneeded.iter().map(|(name, since)| (name.clone(), *since)).collect();
        self.report = Arc::new(report);
    }

    /// In the order in which to try them: the cheapest to lose first, and otherwise as in the last scan.
    fn candidates<'c>(
        &mut self,
        members: &[(usize, &'c Member)],
        groups: &[Group],
        allowance: &Allowance,
        (sandbox, situation): (&Sandbox, Situation),
        report: &mut ScaleDownReport,
    ) -> Vec<Candidate<'c>> {
        let (settings, now) = (&situation.settings.scale_down, situation.now);
        self.unremovable.retain(|_, (until, _)| now < *until);
        let cooling: Vec<_> =
            groups.iter().map(|group| settings.delays_are_local && self.is_cooling(group, settings, now)).collect();
        let mut candidates = Vec::new();
        for (group, member) in members.iter().copied() {
            let examined = eligibility::examine(member, &groups[group], (situation.cluster, sandbox), settings, now);
            let verdict = examined.and_then(|(utilization, vacant)| {
                let candidate = Candidate { member, group, utilization, vacant };
                allowance.check(&candidate)?;
                match self.unremovable.get(&member.node.name).filter(|_| !vacant) {
                    _ if cooling[group] => Err(Keep::Cooldown),
                    Some((_, reason)) => Err(reason.clone()),
                    None => Ok(candidate),
                }
            });
            match verdict {
                Ok(candidate) => candidates.push(candidate),
                Err(reason) => report.kept.push((member.node.name.clone(), reason)),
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

    /// What holds an unneeded node back for now.
    fn hindrance(
        &self,
        node: &Unneeded,
        group: &Group,
        allowance: &Allowance,
        removals: &Removals,
        situation: Situation,
    ) -> Option<Keep> {
        let (settings, overrides, member) =
            (&situation.settings.scale_down, &group.cloud.overrides, node.candidate.member);
        let ready = member.state == State::Ready;
        let wait = match ready {
            true => overrides.unneeded_time.unwrap_or(settings.unneeded_time),
            false => overrides.unready_time.unwrap_or(settings.unready_time),
        };
        let until = *self.unneeded.get(&member.node.name)? + wait;
        let (all, drains) = removals.in_flight();
        if situation.now < until {
            Some(Keep::NotUnneededLongEnough { until, ready })
        } else if let Some(pod) = &node.awaits {
            Some(Keep::AwaitsCompletion(pod.clone()))
        } else if group.cloud.rebalances_zones && !allowance.surely_keeps_zones_even(&node.candidate)
            || group.would_be_uneven_without(&group.cloud.instances[member.instance])
        {
            Some(Keep::ZonesWouldBeUneven)
        } else if all >= settings.max_parallelism as usize
            || !node.movers.is_empty() && drains >= settings.max_drain_parallelism as usize
        {
            Some(Keep::TooManyRemovals)
        } else {
            None
        }
    }

    fn start(&mut self, node: &Unneeded, group: &Group, removals: &mut Removals, out: &mut Outbox) {
        let member = node.candidate.member;
        let removal = RemovalInfo {
            node: member.node.name.clone(),
            group: group.name.clone(),
            instance: member.node.instance.clone(),
            empty: node.movers.is_empty(),
            ready: member.state == State::Ready,
            gpu: Gpu::of(&member.node),
        };
        self.unneeded.remove(&removal.node);
        node.movers.iter().for_each(|pod| self.regrets.on_move(pod, out.now));
        self.last_started.insert(group.name.clone(), out.now);
        removals.start(removal.clone(), node.movers.iter().map(|pod| pod.uid).collect(), out.now);
        let (utilization, pods) =
            (node.candidate.utilization.clone(), node.movers.iter().map(|pod| pod.key()).collect());
        out.note(Notice::RemovalStarted { removal, utilization, pods });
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

/// Nodes that stay for sure come first, then the candidates that are least likely to go.
fn destinations(open: &[NodeId], candidates: &[Candidate]) -> Vec<NodeId> {
    let is_open: HashSet<_> = if candidates.is_empty() { HashSet::default() } else { open.iter().copied().collect() };
    let doubtful: Vec<_> =
        candidates.iter().rev().map(|candidate| candidate.member.id).filter(|id| is_open.contains(id)).collect();
    let is_doubtful: HashSet<_> = doubtful.iter().copied().collect();
    open.iter().copied().filter(|id| !is_doubtful.contains(id)).chain(doubtful).collect()
}
