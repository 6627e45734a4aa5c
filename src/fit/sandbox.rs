use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use super::affinity::{AffinityQuery, Repellers};
use super::devices::{DeviceQuery, Holdings};
use super::spread::SpreadQuery;
use super::tally::{Obstacle, Scene, Tallies};
use super::volume_binding::{BindingQuery, Offers};
use super::volume_limits::{Attached, LimitQuery, exclusive_claims};
use super::{Misfit, ports, resources};
use crate::model::{
    Cluster, Device, Filter, HashMap, Key, Name, Needs, Node, NodeId, Pod, Resources, Taint, Uid, VolumeLimits,
    address, keys,
};

/// A node that does not exist yet.
#[derive(Clone, Debug)]
pub struct Blueprint {
    pub node: Arc<Node>,
    pub daemons: Vec<Pod>,
    /// Taken by static pods.
    pub reserved: Resources,
    pub volume_limits: VolumeLimits,
    pub devices: Vec<Arc<Device>>,
}

impl Blueprint {
    /// What is left for other pods.
    pub fn free(&self) -> Resources {
        let mut free = self.node.allocatable.clone();
        free.subtract(&self.reserved);
        self.daemons.iter().for_each(|daemon| free.subtract(&daemon.needs.requests));
        free
    }
}

/// Stands for all the pods that the filters cannot tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Query(usize);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Question<'a> {
    needs: &'a Needs,
    /// Those that the scheduler heeds.
    requests: Cow<'a, Resources>,
    never_preempts: bool,
    spread: Vec<SpreadQuery>,
    affinity: AffinityQuery,
    claims: Result<(BindingQuery<'a>, DeviceQuery<'a>), Misfit>,
    limits: LimitQuery<'a>,
}

/// One node, real or imagined, and how it differs from what the cluster says.
#[derive(Default)]
pub(super) struct Seat<'a> {
    pub node: Option<Arc<Node>>,
    /// The same for nodes whose taints and labels are, apart from the labels that name one node.
    pub likeness: usize,
    pub imagined: bool,
    /// It only marks out its zone, rack or other domains.
    pub landmark: bool,
    /// As if tainted for removal.
    pub closed: bool,
    free: Resources,
    limits: Option<&'a VolumeLimits>,
    /// Those that it is expected to have, besides any that it has published.
    pub devices: &'a [Arc<Device>],
    pub guests: Vec<&'a Pod>,
    pub lifted: Vec<Uid>,
}

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Added,
    /// With whether it has been closed, or opened again.
    Closed(NodeId, bool),
    Placed(&'a Pod, NodeId),
    /// With its position among the guests, unless it really is there.
    Lifted(&'a Pod, NodeId, Option<usize>),
}

impl<'a> Step<'a> {
    pub fn pod_change(&self) -> Option<(&'a Pod, NodeId, i32)> {
        match *self {
            Self::Placed(pod, node) => Some((pod, node, 1)),
            Self::Lifted(pod, node, _) => Some((pod, node, -1)),
            Self::Added | Self::Closed(..) => None,
        }
    }
}

/// A point to go back to.
#[derive(Clone, Copy)]
pub struct Mark(usize);

pub struct Sandbox<'a> {
    cluster: &'a Cluster,
    seats: Vec<Seat<'a>>,
    journal: Vec<Step<'a>>,
    tallies: Tallies<'a>,
    repellers: Repellers<'a>,
    offers: Offers<'a>,
    attached: Attached<'a>,
    holdings: Holdings<'a>,
    exclusive_claim_users: HashMap<Key, i32>,
    questions: Vec<Rc<Question<'a>>>,
    queries: HashMap<Rc<Question<'a>>, Query>,
    /// For pods without claims, by identity, needs and preemption.
    known_shapes: HashMap<(usize, usize, bool), Query>,
}

impl<'a> Sandbox<'a> {
    /// `outsiders` are pods that may be placed although the cluster does not hold them. `foreseen` puts what a node
    /// will soon be in place of what it is.
    pub fn new(
        cluster: &'a Cluster,
        outsiders: impl Iterator<Item = &'a Pod>,
        foreseen: impl Iterator<Item = (NodeId, &'a Blueprint)>,
    ) -> Self {
        let real = |id: NodeId, node: Option<&Arc<Node>>| {
            let Some(node) = node else { return Seat::default() };
            let mut free = node.allocatable.clone();
            free.subtract(&cluster.slots()[id].requested);
            let limits = cluster.storage.limits.get(&Key::global(&node.name)).map(|limits| &**limits);
            let likeness = cluster.slots()[id].profile.as_ref().map_or(0, address);
            Seat { node: Some(Arc::clone(node)), likeness, free, limits, ..Seat::default() }
        };
        let terms = cluster.anti_affinity_terms().chain(outsiders.flat_map(|pod| &pod.needs.anti_affinity));
        let mut sandbox = Self {
            cluster,
            seats: cluster.slots().iter().enumerate().map(|(id, slot)| real(id, slot.node.as_ref())).collect(),
            repellers: Repellers::new(terms),
            journal: Vec::new(),
            tallies: Tallies::default(),
            offers: Offers::default(),
            attached: Attached::default(),
            holdings: Holdings::new(&cluster.devices),
            exclusive_claim_users: HashMap::default(),
            questions: Vec::new(),
            queries: HashMap::default(),
            known_shapes: HashMap::default(),
        };
        for (id, blueprint) in foreseen {
            sandbox.seats[id] = Seat { likeness: address(&blueprint.node), ..real(id, Some(&blueprint.node)) };
            sandbox.furnish(id, blueprint);
        }
        sandbox
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.len())
    }

    pub fn revert(&mut self, mark: Mark) {
        while self.journal.len() > mark.0 {
            match self.journal.pop() {
                Some(Step::Added) => {
                    self.seats.pop();
                    self.tallies.pop_seat();
                }
                Some(Step::Closed(node, closed)) => self.set_closed(node, !closed),
                Some(Step::Placed(pod, node)) => {
                    self.dismiss_guest(pod, node);
                    self.account(pod, node, -1);
                }
                Some(Step::Lifted(pod, node, position)) => {
                    if let Some(position) = position {
                        self.admit_guest(pod, node, position);
                    } else {
                        self.seats[node].lifted.pop();
                    }
                    self.account(pod, node, 1);
                }
                None => {}
            }
        }
        self.tallies.moves.rewind(mark.0);
    }

    pub fn add_node(&mut self, blueprint: &'a Blueprint) -> NodeId {
        let free = blueprint.node.allocatable.clone();
        let id =
            self.add_seat(Seat { node: Some(Arc::clone(&blueprint.node)), imagined: true, free, ..Seat::default() });
        self.furnish(id, blueprint);
        id
    }

    /// Makes the domains that such a node would open count already, without adding a host.
    pub fn add_domains_of(&mut self, blueprint: &'a Blueprint) {
        self.add_seat(Seat {
            node: Some(Arc::clone(&blueprint.node)),
            imagined: true,
            landmark: true,
            ..Seat::default()
        });
    }

    /// How many topology domains, other than hosts, the queries so far can see.
    pub fn wide_domains(&self) -> usize {
        self.tallies.wide_domains()
    }

    /// Takes the node out of use. It stays a topology domain, as it does while it is drained.
    pub fn close(&mut self, node: NodeId) {
        self.turn(node, true);
    }

    pub fn reopen(&mut self, node: NodeId) {
        self.turn(node, false);
    }

    /// Puts the pod there without asking the filters.
    pub fn place(&mut self, pod: &'a Pod, node: NodeId) {
        self.admit_guest(pod, node, self.seats[node].guests.len());
        self.account(pod, node, 1);
        self.journal.push(Step::Placed(pod, node));
    }

    /// Takes one of the node's [`Self::residents`] off it, unless that has been done.
    pub fn lift(&mut self, pod: &'a Pod, node: NodeId) {
        let position = self.dismiss_guest(pod, node);
        if position.is_none() {
            if self.seats[node].lifted.contains(&pod.uid) {
                return;
            }
            self.seats[node].lifted.push(pod.uid);
        }
        self.account(pod, node, -1);
        self.journal.push(Step::Lifted(pod, node, position));
    }

    /// The pods that take room there, really or by our placing.
    pub fn residents(&self, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let (cluster, seat) = (self.cluster, &self.seats[node]);
        let real =
            cluster.pods_on(node).filter(move |pod| !cluster.is_expendable(pod) && !seat.lifted.contains(&pod.uid));
        real.chain(seat.guests.iter().copied())
    }

    pub fn guests(&self, node: NodeId) -> &[&'a Pod] {
        &self.seats[node].guests
    }

    pub fn query(&mut self, pod: &'a Pod) -> Query {
        let shape = (address(&pod.identity), address(&pod.needs), pod.traits.never_preempts);
        let has_claims = !pod.claims.is_empty() || pod.needs.claims_devices;
        if let Some(query) = self.known_shapes.get(&shape).filter(|_| !has_claims) {
            return *query;
        }
        let (cluster, profile, tallies) = (self.cluster, &self.cluster.profile, &mut self.tallies);
        let scene = Scene { cluster, seats: &self.seats, journal: &self.journal };
        let devices = profile.asks(Filter::DynamicResources, || Some(DeviceQuery::new(pod, &cluster.devices)));
        let binding = BindingQuery::new(pod, &cluster.storage, &self.offers).map(|query| query.under(profile));
        let question = Question {
            needs: &pod.needs,
            requests: profile.checked(&pod.needs.requests),
            never_preempts: pod.traits.never_preempts,
            spread: profile.asks(Filter::PodTopologySpread, || SpreadQuery::all_of(pod, scene, tallies)),
            affinity: profile
                .asks(Filter::InterPodAffinity, || AffinityQuery::new(pod, scene, tallies, &self.repellers)),
            claims: binding.and_then(|binding| Ok((binding, devices.transpose()?.unwrap_or_default()))),
            limits: LimitQuery::new(pod, cluster),
        };
        let query = self.register(question);
        if !has_claims {
            self.known_shapes.insert(shape, query);
        }
        query
    }

    /// The same pods without their spreads over zones and the like, and the most domains that any of those spans.
    pub fn without_wide_spread(&mut self, query: Query) -> (Query, usize) {
        let mut question = Question::clone(&self.questions[query.0]);
        let widths = question.spread.extract_if(.., |spread| spread.wide_domains(&self.tallies).is_some());
        let domains = widths.filter_map(|spread| spread.wide_domains(&self.tallies)).fold(1, usize::max);
        (self.register(question), domains)
    }

    /// A reason that holds for every node.
    pub fn hopeless(&self, query: Query) -> Option<&Misfit> {
        self.questions[query.0].claims.as_ref().err()
    }

    /// A quick first test. A node that fails it fails [`Self::check`] for good.
    #[inline]
    pub fn has_room(&self, query: Query, node: NodeId) -> bool {
        let seat = &self.seats[node];
        !seat.closed && seat.free.holds(&self.questions[query.0].requests)
    }

    /// Runs the filters in the scheduler's order.
    pub fn check(&self, query: Query, id: NodeId) -> Result<(), Misfit> {
        self.hopeless(query).map_or(Ok(()), |misfit| Err(misfit.clone()))?;
        if self.seats[id].closed {
            return Err(Misfit::Cordoned);
        }
        self.check_rules(query, id)?;
        self.check_beyond_rules(query, id)
    }

    /// The filters that the node's labels and taints settle. The verdict is the same for the same [`Self::rules_of`].
    pub fn check_rules(&self, query: Query, id: NodeId) -> Result<(), Misfit> {
        let (rules, profile) = (&self.questions[query.0].needs.rules, &self.cluster.profile);
        let node = self.seats[id].node.as_deref().ok_or(Misfit::Cordoned)?;
        let is_cordoned = node.unschedulable && !rules.tolerates(&Taint::no_schedule(keys::UNSCHEDULABLE_TAINT));
        if is_cordoned && profile.runs(Filter::NodeUnschedulable) {
            return Err(Misfit::Cordoned);
        }
        if let Some(taint) = rules.untolerated(node).filter(|_| profile.runs(Filter::TaintToleration)) {
            return Err(Misfit::Taint(taint.clone()));
        }
        match &profile.added_affinity {
            _ if !profile.runs(Filter::NodeAffinity) => Ok(()),
            Some(added) if !added.matches(node) => Err(Misfit::AddedAffinity),
            _ if rules.selects(node) => Ok(()),
            _ => Err(Misfit::NodeAffinity),
        }
    }

    pub fn rules_of(&self, query: Query) -> usize {
        address(&self.questions[query.0].needs.rules)
    }

    /// Grows whenever a placement or a new node may change what the query's spread or affinity allows.
    pub fn topology_stamp(&self, query: Query) -> i64 {
        let question = &self.questions[query.0];
        let tallies = question.spread.iter().map(SpreadQuery::tally).chain(question.affinity.tallies());
        tallies.map(|tally| self.tallies.stamp(tally)).sum()
    }

    /// The same for nodes on which [`Self::check_rules`] is sure to agree.
    pub(super) fn likeness(&self, node: NodeId) -> usize {
        self.seats[node].likeness
    }

    pub(super) fn singles_out_nodes(&self, query: Query) -> bool {
        self.questions[query.0].needs.rules.singles_out_nodes() || self.cluster.profile.added_affinity.is_some()
    }

    pub(super) fn requests(&self, query: Query) -> &Resources {
        &self.questions[query.0].requests
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.seats[id].node.as_deref()
    }

    pub fn free(&self, node: NodeId) -> &Resources {
        &self.seats[node].free
    }

    /// For each driver that has devices there, the share of them that is in use.
    pub fn device_usage(&self, id: NodeId) -> Vec<(Name, f64)> {
        self.node(id).map(|node| self.holdings.usage(&self.seats[id], node)).unwrap_or_default()
    }

    /// Why other pods' places keep the query off this node for now, if that is a reason that many nodes share.
    pub(super) fn obstacle(&self, query: Query, id: NodeId) -> Option<Obstacle> {
        let question = &self.questions[query.0];
        let spread = question.spread.iter().find_map(|spread| spread.obstacle(&self.tallies, id));
        spread.or_else(|| question.affinity.obstacle(&self.tallies, id))
    }

    pub(super) fn check_beyond_rules(&self, query: Query, id: NodeId) -> Result<(), Misfit> {
        let (question, seat, storage) = (&*self.questions[query.0], &self.seats[id], &self.cluster.storage);
        let (binding, devices) = question.claims.as_ref().map_err(Misfit::clone)?;
        let (needs, profile) = (question.needs, &self.cluster.profile);
        let node = seat.node.as_deref().ok_or(Misfit::Cordoned)?;
        if profile.runs(Filter::NodePorts) {
            ports::check_ports(needs, self.residents(id))?;
        }
        resources::check(&question.requests, &seat.free)?;
        if let Some(slot) = self.cluster.slots().get(id).filter(|_| question.never_preempts) {
            let mut free = seat.free.clone();
            free.subtract(&slot.expendable);
            resources::check(&question.requests, &free)?;
        }
        if profile.runs(Filter::VolumeRestrictions) {
            ports::check_disks(needs, self.residents(id))?;
            if let Some(claim) = question.limits.contested.iter().find(|claim| self.is_in_use(claim)) {
                return Err(Misfit::ExclusiveClaimInUse(claim.name.clone()));
            }
        }
        if let Some(limits) =
            seat.limits.filter(|_| !question.limits.is_empty() && profile.runs(Filter::NodeVolumeLimits))
        {
            question.limits.check(storage, limits, self.residents(id), self.attached.on(storage, &node.name))?;
        }
        binding.check(storage, node)?;
        question.spread.iter().try_for_each(|spread| spread.check(&self.tallies, id))?;
        question.affinity.check(&self.tallies, id)?;
        if devices.is_empty() { Ok(()) } else { self.holdings.check(devices, id, seat, node) }
    }

    /// Whether the pod would fit a new node, leaving the sandbox as it was.
    pub fn check_new(&mut self, query: Query, blueprint: &'a Blueprint) -> Result<(), Misfit> {
        let mark = self.mark();
        let node = self.add_node(blueprint);
        let verdict = self.check(query, node);
        self.revert(mark);
        verdict
    }

    fn register(&mut self, question: Question<'a>) -> Query {
        *self.queries.entry(Rc::new(question)).or_insert_with_key(|question| {
            self.questions.push(Rc::clone(question));
            Query(self.questions.len() - 1)
        })
    }

    fn add_seat(&mut self, mut seat: Seat<'a>) -> NodeId {
        seat.likeness = seat.node.as_ref().map_or(0, address);
        self.tallies.push_seat(&seat);
        self.seats.push(seat);
        self.journal.push(Step::Added);
        self.seats.len() - 1
    }

    fn furnish(&mut self, id: NodeId, blueprint: &'a Blueprint) {
        self.seats[id].free.subtract(&blueprint.reserved);
        self.seats[id].devices = &blueprint.devices;
        self.seats[id].limits = Some(&blueprint.volume_limits);
        blueprint.daemons.iter().for_each(|daemon| self.place(daemon, id));
    }

    fn is_in_use(&self, claim: &Key) -> bool {
        let cluster = self.cluster;
        let on_a_node = |pod: &&Pod| pod.node().is_some_and(|node| cluster.node(node).is_some());
        let really = cluster.pods_using(claim).filter(on_a_node).filter(|pod| !cluster.is_expendable(pod)).count();
        really as i32 + self.exclusive_claim_users.get(claim).unwrap_or(&0) > 0
    }

    fn admit_guest(&mut self, pod: &'a Pod, node: NodeId, position: usize) {
        self.seats[node].guests.insert(position, pod);
        self.holdings.on_guest(pod, node, true);
    }

    fn dismiss_guest(&mut self, pod: &Pod, node: NodeId) -> Option<usize> {
        let guests = &mut self.seats[node].guests;
        let position = guests.iter().rposition(|guest| std::ptr::eq(*guest, pod))?;
        guests.remove(position);
        self.holdings.on_guest(pod, node, false);
        Some(position)
    }

    fn account(&mut self, pod: &'a Pod, node: NodeId, change: i32) {
        let free = &mut self.seats[node].free;
        if change > 0 {
            free.subtract(&pod.needs.requests)
        } else {
            free.add(&pod.needs.requests)
        }
        self.tallies.count_pod(self.cluster, pod, node, change);
        for claim in exclusive_claims(pod, &self.cluster.storage) {
            *self.exclusive_claim_users.entry(claim).or_default() += change;
        }
    }

    fn turn(&mut self, node: NodeId, closed: bool) {
        if self.seats[node].closed != closed {
            self.set_closed(node, closed);
            self.journal.push(Step::Closed(node, closed));
        }
    }

    fn set_closed(&mut self, node: NodeId, closed: bool) {
        self.seats[node].closed = closed;
        if self.tallies.heed_taints() {
            let residents: Vec<_> = self.residents(node).collect();
            residents.iter().for_each(|pod| self.tallies.count_pod(self.cluster, pod, node, -1));
            self.tallies.relocate(node, &self.seats[node]);
            residents.iter().for_each(|pod| self.tallies.count_pod(self.cluster, pod, node, 1));
        }
    }
}
