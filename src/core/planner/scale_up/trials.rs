//! Checking that the nodes added for a kind of pod can hold it. A wrong template is then paid for a bounded number of
//! times, and never takes its group to the maximum.

use std::sync::Arc;

use super::{NewNode, Orders, PlacedPod, PodEquivalenceGroup};
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Pod, Time, keys};
use crate::planner::census::{GroupCensus, Member, State};
use crate::planner::context::ScanContext;
use crate::planner::groups::{Group, Trial, TrialVerdict};
use crate::planner::templates::comes_with_its_node;
use crate::planner::types::NoScaleUpReason;
use crate::scheduler::{FilterFailure, Query, Sandbox};

/// Where the cloud picks the type or the zone, one miss proves nothing.
const MAX_TRIES_WHERE_CLOUD_CHOOSES: u32 = 3;
/// How many of a group's new nodes are checked against a trial's pod, in each zone that it needs.
const MAX_NODES_EXAMINED: usize = 8;

/// The groups' trials as one scan finds them, indexed so that a pod group can look up its own.
#[derive(Default)]
pub(super) struct ActiveTrials {
    /// Each trial's position in its group, by the group's index and the pod's query.
    positions: HashMap<(usize, Query), usize>,
    /// The pods that wait to see what a speculative scale-up brings.
    waiting: HashSet<Query>,
}

impl ActiveTrials {
    /// Updates every trial's verdict, and drops the trials that are over. `pods` are those of all trials, in order.
    pub fn review<'a>(
        sandbox: &mut Sandbox<'a>,
        groups: &mut [Group],
        pods: &'a [Arc<Pod>],
        context: ScanContext,
    ) -> Self {
        let mut trials = Self::default();
        let mut pods = pods.iter();
        for (group_index, (group, census)) in groups.iter_mut().zip(&context.census.groups).enumerate() {
            for (mut trial, pod) in std::mem::take(&mut group.trials).into_iter().zip(&mut pods) {
                let query = sandbox.query(pod);
                let expired = context.now > trial.since + context.settings.health.backoff_reset;
                if expired
                    || sandbox.failure_on_every_node(query).is_some()
                    || !trial.update_verdict(sandbox, query, group, census, context.cluster)
                {
                    continue;
                }
                if trial.is_speculative && trial.verdict != TrialVerdict::Succeeded && census.has_upcoming(group) {
                    trials.waiting.insert(query);
                }
                trials.positions.insert((group_index, query), group.trials.len());
                group.trials.push(trial);
            }
        }
        trials
    }

    /// Whether the pods wait for the node of a speculative scale-up, and get no other until it has come.
    pub fn is_awaited_by(&self, pod_group: &PodEquivalenceGroup) -> bool {
        self.waiting.contains(&pod_group.query)
    }

    pub fn has_succeeded(&self, groups: &[Group], group: usize, pod_group: &PodEquivalenceGroup) -> bool {
        self.trial(groups, group, pod_group.query).is_some_and(|trial| trial.verdict == TrialVerdict::Succeeded)
    }

    /// Returns a reason if the group's nodes have failed these pods too often for it to be asked again.
    pub fn reason_to_skip(
        &self,
        groups: &[Group],
        group: usize,
        pod_group: &PodEquivalenceGroup,
    ) -> Option<NoScaleUpReason> {
        let trial = self.trial(groups, group, pod_group.query)?;
        let template = groups[group].cloud.template.as_ref();
        let cloud_chooses = template.is_some_and(|template| template.zones.len() > 1 || template.machines.len() > 1);
        let is_skipped = if cloud_chooses {
            trial.tries >= MAX_TRIES_WHERE_CLOUD_CHOOSES && pod_group.unplaced().iter().any(|pod| trial.has_failed(pod))
        } else {
            trial.verdict == TrialVerdict::Missed
        };
        is_skipped.then_some(NoScaleUpReason::DeliveredNodesDidNotFit { tries: trial.tries })
    }

    /// Makes the orders open or renew a trial for each kind of pod that was placed on a new node.
    pub fn record(
        &self,
        placed: &[(&PlacedPod, &NewNode)],
        groups: &[Group],
        orders: &mut Orders,
        context: ScanContext,
    ) {
        let mut renewed = HashMap::default();
        for &(&PlacedPod { pod, query, .. }, new_node) in placed {
            let group_index = new_node.upcoming.group;
            let trials = orders.trials_of(group_index, &groups[group_index].trials);
            let key = (group_index, query);
            let position = *renewed
                .entry(key)
                .or_insert_with(|| open_or_renew(trials, self.positions.get(&key).copied(), pod, context.now));
            let trial = &mut trials[position];
            trial.added_for.insert(pod.uid);
            trial.is_speculative |= new_node.is_speculative;
            if let Some(template) = &context.templates[group_index]
                && template.zones.len() > 1
                && depends_on_zones(pod)
            {
                let zone = &template.zones[new_node.upcoming.zone];
                if !trial.zones.contains(zone) {
                    trial.zones.push(zone.clone());
                }
            }
        }
    }

    fn trial<'g>(&self, groups: &'g [Group], group: usize, query: Query) -> Option<&'g Trial> {
        groups[group].trials.get(*self.positions.get(&(group, query))?)
    }
}

/// Returns the position of the pod's trial among a group's `trials`. `position` is that of the one it already has.
fn open_or_renew(trials: &mut Vec<Trial>, position: Option<usize>, pod: &Pod, now: Time) -> usize {
    let fresh = Trial {
        pod: Arc::new(pod.clone()),
        added_for: HashSet::default(),
        since: now,
        tries: 1,
        zones: Vec::new(),
        is_speculative: false,
        overdue: false,
        verdict: TrialVerdict::Open,
    };
    let Some(position) = position else {
        trials.push(fresh);
        return trials.len() - 1;
    };
    let trial = &mut trials[position];
    if trial.verdict == TrialVerdict::Succeeded {
        *trial = fresh;
    } else if trial.has_failed(pod) {
        trial.tries += 1;
    }
    position
}

/// Whether the pod has a spread, an affinity or an anti-affinity over a domain that is wider than a host.
fn depends_on_zones(pod: &Pod) -> bool {
    let spread_terms = pod.needs.spread.iter().map(|spread| &spread.term);
    let mut terms = spread_terms.chain(&pod.needs.affinity).chain(&pod.needs.anti_affinity);
    terms.any(|term| term.topology_key != keys::HOSTNAME)
}

impl Trial {
    /// Whether the trial has failed a pod that needs a node now: it missed, or it has added a node for this very pod.
    fn has_failed(&self, pod: &Pod) -> bool {
        self.verdict == TrialVerdict::Missed
            || (self.verdict == TrialVerdict::Open && self.added_for.contains(&pod.uid))
    }

    /// Looks at the nodes that have come since, and returns whether the trial is still worth keeping.
    fn update_verdict(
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
            examined.into_iter().take(MAX_NODES_EXAMINED).find(|member| could_hold(sandbox, query, member.id))
        };
        // A node in one of the zones is no proof that the cloud will ever launch in another.
        // The result says for each zone whether the node that could hold the pod is still upcoming, and is `None` if a
        // zone has no such node.
        let upcoming: Option<Vec<bool>> = if self.zones.is_empty() {
            best_in(None).map(|member| vec![member.upcoming])
        } else {
            self.zones.iter().map(|zone| Some(best_in(Some(zone))?.upcoming)).collect()
        };
        // A gang is of no use in part, and one instance of a high weight may hold fewer of its members than the several
        // of a low weight that were ordered.
        let gang_still_waits =
            || cluster.pod(self.pod.uid).is_some_and(|pod| pod.node().is_none() && pod.gang().is_some());
        let is_unproven = !self.is_speculative && group.has_mixed_weights() && gang_still_waits();
        match upcoming {
            Some(upcoming) if upcoming.contains(&true) => self.verdict = TrialVerdict::Open,
            Some(_) if is_unproven => self.verdict = TrialVerdict::Missed,
            Some(_) => {
                self.verdict = TrialVerdict::Succeeded;
                self.added_for = HashSet::default();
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
