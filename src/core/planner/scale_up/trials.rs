//! Checking that the nodes bought for a kind of pod can hold it, so that a wrong idea of a group is paid for a bounded
//! number of times and never climbs to the group's maximum.

use std::sync::Arc;

use super::{NewNode, PodEquivalenceGroup};
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Pod};
use crate::planner::census::{GroupCensus, Member, State};
use crate::planner::context::ScanContext;
use crate::planner::groups::{Group, Trial, TrialVerdict};
use crate::planner::templates::comes_with_its_node;
use crate::planner::types::NoScaleUpReason;
use crate::scheduler::{FilterFailure, Query, Sandbox};

/// Where the cloud picks the type or the zone, one miss proves nothing.
const TRIES_WITH_CHANCE: u32 = 3;
const NODES_EXAMINED: usize = 8;

/// For one scan: each trial's position in its group, by the group's position and the pod's query.
#[derive(Default)]
pub(super) struct Standings {
    positions: HashMap<(usize, Query), usize>,
    /// Pods that wait to see what a gamble brings.
    undecided: HashSet<Query>,
}

impl Standings {
    /// `pods` are those of all trials, in order.
    pub fn review<'a>(
        sandbox: &mut Sandbox<'a>,
        groups: &mut [Group],
        pods: &'a [Arc<Pod>],
        context: ScanContext,
    ) -> Self {
        let mut standings = Self { positions: HashMap::default(), undecided: HashSet::default() };
        let mut pods = pods.iter();
        for (at, (group, census)) in groups.iter_mut().zip(&context.census.groups).enumerate() {
            for (mut trial, pod) in std::mem::take(&mut group.trials).into_iter().zip(&mut pods) {
                let query = sandbox.query(pod);
                let expired = context.now > trial.since + context.settings.health.backoff_reset;
                if expired
                    || sandbox.failure_on_every_node(query).is_some()
                    || !trial.judge(sandbox, query, group, census, context.cluster)
                {
                    continue;
                }
                if trial.is_speculative && trial.verdict != TrialVerdict::Succeeded && census.has_upcoming(group) {
                    standings.undecided.insert(query);
                }
                standings.positions.insert((at, query), group.trials.len());
                group.trials.push(trial);
            }
        }
        standings
    }

    pub fn is_undecided(&self, class: &PodEquivalenceGroup) -> bool {
        self.undecided.contains(&class.query)
    }

    pub fn has_won(&self, groups: &[Group], group: usize, class: &PodEquivalenceGroup) -> bool {
        self.trial(groups, group, class.query).is_some_and(|trial| trial.verdict == TrialVerdict::Succeeded)
    }

    pub fn bar(&self, groups: &[Group], group: usize, class: &PodEquivalenceGroup) -> Option<NoScaleUpReason> {
        let trial = self.trial(groups, group, class.query)?;
        let template = groups[group].cloud.template.as_ref();
        let chancy = template.is_some_and(|template| template.zones.len() > 1 || template.machines.len() > 1);
        let barred = match chancy {
            true => trial.tries >= TRIES_WITH_CHANCE && class.unserved().iter().any(|pod| trial.has_failed(pod)),
            false => trial.verdict == TrialVerdict::Missed,
        };
        barred.then_some(NoScaleUpReason::DeliveredNodesDidNotFit { tries: trial.tries })
    }

    /// Opens or renews a trial for each kind of pod that was placed on a purchase.
    pub fn record(&self, buyers: &[(&Pod, Query, &NewNode)], groups: &mut [Group], context: ScanContext) {
        let mut renewed = HashMap::default();
        for (pod, query, purchase) in buyers {
            let (at, now) = (purchase.berth.group, context.now);
            let trials = &mut groups[at].trials;
            let position = *renewed.entry((at, *query)).or_insert_with(|| {
                let pod = Arc::new(Pod::clone(pod));
                let (added_for, zones, is_speculative, overdue) = Default::default();
                let fresh = Trial {
                    pod,
                    added_for,
                    since: now,
                    tries: 1,
                    zones,
                    is_speculative,
                    overdue,
                    verdict: TrialVerdict::Open,
                };
                let Some(position) = self.positions.get(&(at, *query)).copied() else {
                    trials.push(fresh);
                    return trials.len() - 1;
                };
                let trial = &mut trials[position];
                if trial.verdict == TrialVerdict::Succeeded {
                    *trial = fresh;
                } else if trial.has_failed(&fresh.pod) {
                    trial.tries += 1;
                }
                position
            });
            let trial = &mut trials[position];
            trial.added_for.insert(pod.uid);
            trial.is_speculative |= purchase.is_speculative;
            let zones = context.templates[at].as_ref().map_or(&[][..], |template| &template.zones);
            let needs = &pod.needs;
            let wide = |term: &Arc<crate::model::PodTerm>| term.topology_key != crate::model::keys::HOSTNAME;
            let zonal = needs
                .spread
                .iter()
                .map(|spread| &spread.term)
                .chain(&needs.affinity)
                .chain(&needs.anti_affinity)
                .any(wide);
            if zonal && zones.len() > 1 && !trial.zones.contains(&zones[purchase.berth.zone]) {
                trial.zones.push(zones[purchase.berth.zone].clone());
            }
        }
    }

    fn trial<'g>(&self, groups: &'g [Group], group: usize, query: Query) -> Option<&'g Trial> {
        groups[group].trials.get(*self.positions.get(&(group, query))?)
    }
}

impl Trial {
    /// For a pod that needs a node now.
    fn has_failed(&self, pod: &Pod) -> bool {
        self.verdict == TrialVerdict::Missed || self.verdict == TrialVerdict::Open && self.added_for.contains(&pod.uid)
    }

    /// Looks at the nodes that have come since, and returns whether the trial is still worth keeping.
    fn judge(
        &mut self,
        sandbox: &mut Sandbox,
        query: Query,
        group: &Group,
        census: &GroupCensus,
        cluster: &Cluster,
    ) -> bool {
        if self.verdict == TrialVerdict::Succeeded {
            return true;
        }
        let is_new = |member: &&Member| match member.state {
            State::Ready => group.histories[member.instance].first_ready.is_some_and(|ready| ready > self.since),
            _ => member.upcoming,
        };
        let arrivals: Vec<_> = census.members.iter().filter(is_new).collect();
        let mut best_in = |zone: Option<&Name>| {
            let promising = |member: &&&Member| {
                let big_enough = member.upcoming || member.node.allocatable.holds(&self.pod.needs.requests);
                big_enough && zone.is_none_or(|zone| *zone == group.cloud.instances[member.instance].zone)
            };
            let mut examined: Vec<_> = arrivals.iter().filter(promising).collect();
            examined.sort_by_key(|member| (member.upcoming, !self.pod.needs.rules.selects(&member.node)));
            examined.into_iter().take(NODES_EXAMINED).find(|member| could_hold(sandbox, query, member.id))
        };
        // A node in one of the zones is no proof that the cloud will ever launch in another.
        let zones = self.zones.iter().map(Some).chain(self.zones.is_empty().then_some(None));
        let upcoming: Option<Vec<_>> = zones.map(|zone| Some(best_in(zone)?.upcoming)).collect();
        // A gang is of no use in part, and one heavy instance may hold fewer of its members than the light ones ordered.
        let gang_still_waits =
            || cluster.pod(self.pod.uid).is_some_and(|pod| pod.node().is_none() && pod.gang().is_some());
        let is_unproven = !self.is_speculative && group.has_mixed_weights() && gang_still_waits();
        match upcoming {
            Some(upcoming) if upcoming.contains(&true) => self.verdict = TrialVerdict::Open,
            Some(_) if is_unproven => self.verdict = TrialVerdict::Missed,
            Some(_) => {
                (self.verdict, self.added_for) = (TrialVerdict::Succeeded, HashSet::default());
                return self.is_speculative;
            }
            None if !arrivals.is_empty() => self.verdict = TrialVerdict::Missed,
            None => return self.verdict == TrialVerdict::Missed || self.overdue || census.has_upcoming(group),
        }
        true
    }
}

/// Whether the node would take the pod if nobody else had got there first.
fn could_hold(sandbox: &mut Sandbox, query: Query, node: NodeId) -> bool {
    let mark = sandbox.mark();
    for pod in sandbox.pods_on_node(node).filter(|pod| !comes_with_its_node(pod)).collect::<Vec<_>>() {
        sandbox.remove_pod(pod, node);
    }
    let verdict = sandbox.check(query, node);
    sandbox.revert(mark);
    !verdict.as_ref().is_err_and(FilterFailure::is_lasting)
}
