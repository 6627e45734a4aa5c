//! The pending pods of one scan, and the places that they have been given.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Hints;
use super::hints::Homes;
use super::large_orders::LARGE_ORDER;
use super::packing_order::{Sequence, better_of_both, by_seniority, queue};
use crate::model::{HashMap, HashSet, NodeId, Pod, PodTerm, Time, keys};
use crate::planner::context::ScanContext;
use crate::planner::demand::Pending;
use crate::planner::groups::Group;
use crate::planner::supply::{Supply, UpcomingNode, in_name_order};
use crate::planner::types::Purpose;
use crate::scheduler::{Packer, Query, Sandbox, TemplateNode, place_as_scheduler};

/// 4 GiB to a core, as in general-purpose machines.
const BYTES_PER_MILLICORE: i64 = (4 << 30) / 1000;

/// Pending pods that the filters cannot tell apart.
pub(super) struct PodEquivalenceGroup<'a> {
    pub query: Query,
    pub pods: Vec<&'a Pod>,
    /// The first so many have a place.
    pub served: usize,
    pub may_scale_up: bool,
    /// It waits its turn behind pods that have less choice.
    pub deferred: bool,
    /// The market's lines that have been chosen for some of them.
    pub suppliers: Vec<usize>,
}

impl<'a> PodEquivalenceGroup<'a> {
    pub fn unserved(&self) -> &[&'a Pod] {
        &self.pods[self.served..]
    }

    pub fn wants_nodes(&self) -> bool {
        self.may_scale_up && !self.deferred && self.served < self.pods.len()
    }

    /// How many nodes it needs if no two of its pods can share one, and otherwise none. Such pods are placed first, so
    /// that others fill the nodes that they need anyway.
    pub fn nodes_of_its_own(&self) -> usize {
        let needs = &self.pods[0].needs;
        let shuns_itself = |term: &Arc<PodTerm>| {
            term.topology_key == keys::HOSTNAME && term.pods.labels.matches(&self.pods[0].identity.labels)
        };
        if needs.anti_affinity.iter().any(shuns_itself) || !needs.ports.is_empty() { self.unserved().len() } else { 0 }
    }

    /// One pod's requests as one number.
    fn size(&self) -> i64 {
        let requests = &self.pods[0].needs.requests;
        requests.cpu.saturating_add(requests.memory / BYTES_PER_MILLICORE)
    }

    /// Whether its fit depends on where other pods are.
    pub fn is_topological(&self) -> bool {
        let needs = &self.pods[0].needs;
        !(needs.spread.is_empty() && needs.affinity.is_empty() && needs.anti_affinity.is_empty())
    }
}

/// One node to be bought.
#[derive(Clone, Copy)]
pub(super) struct NewNode<'a> {
    pub berth: UpcomingNode,
    pub template_node: &'a TemplateNode,
    pub weight: u32,
    pub is_speculative: bool,
    pub purpose: Purpose,
}

/// Where the pods went.
#[derive(Default)]
pub(super) struct Placements<'a> {
    pub classes: Vec<PodEquivalenceGroup<'a>>,
    pub packer: Packer,
    /// In the order made.
    pub places: Vec<(&'a Pod, Query, NodeId)>,
    pub purchases: Vec<NewNode<'a>>,
    pub homes: Homes,
    /// Nodes expected of groups that have delivered none since they failed, each with the time of that failure.
    pub doubtful: HashMap<NodeId, Time>,
}

impl<'a> Placements<'a> {
    /// Places all that can be placed without buying.
    pub fn new(
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        hints: &Hints,
        groups: &[Group],
        context: ScanContext,
    ) -> Self {
        let Supply { schedulable, upcoming, .. } = context.supply;
        let seat = |sandbox: &mut Sandbox<'a>, sequence| {
            let mut placements =
                Self { packer: Packer::over(in_name_order(context.cluster, schedulable.clone())), ..Self::default() };
            upcoming.iter().for_each(|berth| placements.expect(*berth, groups, context));
            placements.admit(sandbox, pending, hints, groups, context);
            if sequence == Sequence::AsQueued {
                placements.fill(sandbox);
            }
            upcoming.iter().for_each(|berth| placements.packer.offer(berth.node));
            if sequence == Sequence::AsQueued {
                for (class, _) in queue(&placements.classes, 0..placements.classes.len()) {
                    placements.place_next(sandbox, class);
                }
            }
            placements.fill(sandbox);
            placements
        };
        if !hints.is_empty() || upcoming.is_empty() {
            return seat(sandbox, Sequence::LargestFirst);
        }
        // A successor has no promises, and must find the packing that the coming nodes were bought for.
        let start = sandbox.mark();
        let pack =
            |sandbox: &mut Sandbox<'a>| better_of_both(sandbox, seat, |one, other| one.left_over() < other.left_over());
        let packed = pack(sandbox);
        let left_over = packed.left_over();
        if left_over == 0 || upcoming.len() < LARGE_ORDER {
            return packed;
        }
        let scheduled = packed.into_scheduled(sandbox, pending, 0, groups, context);
        if scheduled.left_over() < left_over {
            return scheduled;
        }
        sandbox.revert(start);
        pack(sandbox)
    }

    /// The same pods on the same nodes, less some `spare` ones, where the scheduler would put them if all came at once.
    pub fn into_scheduled(
        self,
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        spare: usize,
        groups: &[Group],
        context: ScanContext,
    ) -> Self {
        self.places.iter().rev().for_each(|(pod, _, node)| sandbox.remove_pod(pod, *node));
        let new = context.supply.upcoming.iter().chain(self.purchases.iter().map(|purchase| &purchase.berth));
        let nodes =
            Vec::from_iter(context.supply.schedulable.iter().copied().chain(new.skip(spare).map(|berth| berth.node)));
        let mut placements = Self { classes: Vec::new(), places: Vec::new(), ..self };
        placements.admit(sandbox, pending, &Hints::default(), groups, context);
        for at in by_seniority(&placements.classes, 0..placements.classes.len()) {
            let class = &mut placements.classes[at];
            let homes = place_as_scheduler(sandbox, class.query, &class.pods, &nodes);
            class.served = homes.len();
            placements.places.extend(class.pods.iter().zip(homes).map(|(pod, node)| (*pod, class.query, node)));
        }
        placements.packer = Packer::over(nodes);
        placements.fill(sandbox);
        placements
    }

    /// Keeps the promises, and sorts the other pods into classes, largest first.
    pub fn admit(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        hints: &Hints,
        groups: &[Group],
        context: ScanContext,
    ) {
        let kept = hints.keep(sandbox, pending, context, groups, self);
        let mut positions = HashMap::default();
        for (Pending { pod, may_scale_up }, query) in
            pending.iter().filter(|(pending, _)| !kept.contains(&pending.pod.uid))
        {
            let at = *positions.entry((*query, *may_scale_up)).or_insert_with(|| {
                let (pods, served, deferred, suppliers) = Default::default();
                self.classes.push(PodEquivalenceGroup {
                    query: *query,
                    pods,
                    served,
                    may_scale_up: *may_scale_up,
                    deferred,
                    suppliers,
                });
                self.classes.len() - 1
            });
            self.classes[at].pods.push(pod);
        }
        self.classes
            .sort_by_key(|class| Reverse((class.pods[0].traits.priority, class.nodes_of_its_own(), class.size())));
    }

    /// The nodes that may yet take pods of these classes, once others have been placed on new nodes.
    pub fn undecided_nodes(&self, among: &[usize]) -> Vec<NodeId> {
        let spreading = among.iter().map(|at| &self.classes[*at]).filter(|it| !it.pods[0].needs.spread.is_empty());
        let mut nodes = Vec::from_iter(spreading.flat_map(|class| self.packer.undecided(class.query)));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    fn left_over(&self) -> i128 {
        self.classes.iter().map(|class| class.unserved().len() as i128 * i128::from(class.size())).sum()
    }

    pub fn expect(&mut self, berth: UpcomingNode, groups: &[Group], context: ScanContext) {
        let failed_at = groups[berth.group].unresolved_failure(&context.settings.health, context.now);
        self.doubtful.extend(failed_at.map(|at| (berth.node, at)));
    }

    /// A spread that counts on a group that has already failed it buys no more until that node has come, since nodes
    /// in the other zones would be of no use without it.
    pub fn hold_back(&mut self) {
        if self.doubtful.is_empty() {
            return;
        }
        let at_risk = |(pod, _, node): &&(&Pod, Query, NodeId)| {
            pod.needs.spread.iter().any(|spread| spread.term.topology_key != keys::HOSTNAME)
                && self.doubtful.get(node).is_some_and(|failed_at| pod.created <= *failed_at)
        };
        let held: HashSet<_> = self.places.iter().filter(at_risk).map(|(_, query, _)| *query).collect();
        self.classes.iter_mut().for_each(|class| class.may_scale_up &= !held.contains(&class.query));
    }

    /// Places all that the nodes so far have room for.
    pub fn fill(&mut self, sandbox: &mut Sandbox<'a>) {
        loop {
            let before = self.places.len();
            for class in 0..self.classes.len() {
                while self.place_next(sandbox, class) {}
            }
            if self.places.len() == before {
                return self.hold_back();
            }
        }
    }

    fn place_next(&mut self, sandbox: &mut Sandbox<'a>, class: usize) -> bool {
        let class = &mut self.classes[class];
        let Some(pod) = class.unserved().first().copied() else { return false };
        let Some(node) = self.packer.place(sandbox, pod, class.query) else { return false };
        self.places.push((pod, class.query, node));
        class.served += 1;
        true
    }
}
