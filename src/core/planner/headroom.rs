//! Keeping a share of the nodes' CPU and memory unrequested, as `--headroom` asks, and keeping the totals that
//! reservations and signals ask for.
//!
//! Scale-up adds nodes until each of these holds, and scale-down removes a node only if it still would. Both use the
//! same sums, so neither undoes the other.

use std::sync::Arc;

use tideline_expanders::Size;

use crate::model::{Control, GroupNames, MainResource, Name, Node, Resources, Signal, Time, Total};
use crate::planner::groups::Groups;
use crate::planner::settings::HeadroomRule;
use crate::planner::types::{Notice, Outbox, Purpose, UnremovableReason};
use crate::scheduler::TemplateNode;

/// Millicores, bytes and GPUs, in the order of [`MainResource`].
type Amounts = [f64; 3];

/// A shortfall of less than half a millicore, byte or GPU is a rounding error.
const TOLERANCE: f64 = 0.5;

pub(super) fn warn_of_unknown_groups(rules: &[HeadroomRule], groups: &Groups, out: &mut Outbox) {
    let names = groups.names();
    let named = rules.iter().filter_map(|rule| rule.group.as_deref());
    for name in named.filter(|name| groups.all.iter().all(|group| group.name != names.resolve(name))) {
        let warning = if groups.all.iter().any(|group| group.details.short_name.as_deref() == Some(name)) {
            "--headroom names it, but several groups have that short name; give the Auto Scaling group's name"
        } else {
            "--headroom names it, but no managed group has that name"
        };
        out.note(Notice::GroupWarning { group: name.into(), warning: warning.into() });
    }
}

/// What one node adds to the sums.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    group: Option<usize>,
    /// The node has no taint that repels pods and no GPU, so it counts towards the cluster-wide headroom.
    is_general_purpose: bool,
    allocatable: Amounts,
    requested: Amounts,
}

impl Load {
    pub fn of(group: usize, node: &Node, requested: Size) -> Self {
        let amounts = |size: Size| [size.cpu_millis as f64, size.memory_bytes as f64, 0.0];
        let is_general_purpose =
            !node.taints.iter().any(|taint| taint.blocks_scheduling()) && node.allocatable.gpus().is_none();
        Self {
            group: Some(group),
            is_general_purpose,
            allocatable: MainResource::ALL.map(|resource| resource.amount_in(&node.allocatable) as f64),
            requested: amounts(requested),
        }
    }

    /// The load of a node that has `free` left.
    pub fn with_free(group: usize, node: &Node, free: &Resources) -> Self {
        let mut requested = node.allocatable.clone();
        requested.subtract(free);
        Self::of(group, node, requested.size())
    }

    /// The load of a new node, which runs only its DaemonSet pods.
    pub fn of_new(group: usize, template_node: &TemplateNode) -> Self {
        Self::with_free(group, &template_node.node, &template_node.free())
    }
}

/// The sums for one share or total, over the nodes of one group or of the cluster.
#[derive(Clone)]
pub(super) struct Scope {
    /// The group's index, or `None` for the whole cluster.
    pub group: Option<usize>,
    goal: Goal,
    allocatable: Amounts,
    requested: Amounts,
}

#[derive(Clone)]
enum Goal {
    FreeShare(f64),
    Total(Total, Asker, TotalResult),
}

/// Who asks for a total.
#[derive(Clone)]
pub(super) enum Asker {
    Reservation { entry: Name, control: Arc<Control> },
    Signal(Arc<Signal>),
}

/// What scale-up has done for a total.
#[derive(Clone, Default)]
pub(super) struct TotalResult {
    /// The ready nodes alone provide it.
    pub is_ready: bool,
    /// The index of each new node's group.
    pub raised_groups: Vec<usize>,
    /// Why the groups cannot provide it.
    pub shortfall: Option<String>,
}

impl Scope {
    fn new(group: Option<usize>, goal: Goal) -> Self {
        Self { group, goal, allocatable: Amounts::default(), requested: Amounts::default() }
    }

    pub fn purpose(&self) -> Purpose {
        match self.goal {
            Goal::FreeShare(_) => Purpose::Headroom,
            Goal::Total(_, Asker::Reservation { .. }, _) => Purpose::Reservation,
            Goal::Total(_, Asker::Signal(_), _) => Purpose::Signal,
        }
    }

    /// Whether the node counts. In the whole cluster, a share is of the general-purpose nodes, and a total of all.
    fn covers(&self, load: &Load) -> bool {
        let is_in_scope = self.group.is_none() || self.group == load.group;
        match self.goal {
            Goal::FreeShare(_) => is_in_scope && (self.group.is_some() || load.is_general_purpose),
            Goal::Total(total, ..) => is_in_scope && load.allocatable[total.resource as usize] > 0.0,
        }
    }

    /// Whether such a node may be added. CPU and memory for the whole cluster are not bought on dedicated nodes.
    pub fn may_add(&self, load: &Load) -> bool {
        let is_for_gpus = matches!(self.goal, Goal::Total(Total { resource: MainResource::Gpu, .. }, ..));
        self.covers(load) && (self.group.is_some() || load.is_general_purpose || is_for_gpus)
    }

    /// What it takes for the goal to be met on nodes that have so much requested.
    fn needed(&self, requested: Amounts) -> Amounts {
        match self.goal {
            Goal::FreeShare(share) => requested.map(|amount| amount / (1.0 - share)),
            Goal::Total(total, ..) => {
                MainResource::ALL.map(|resource| if resource == total.resource { total.amount as f64 } else { 0.0 })
            }
        }
    }

    /// How much more it would take to have allocatable.
    pub fn shortfall(&self) -> Amounts {
        let needed = self.needed(self.requested);
        [0, 1, 2].map(|resource| (needed[resource] - self.allocatable[resource]).max(0.0))
    }

    pub fn holds(&self) -> bool {
        self.shortfall().iter().all(|lacking| *lacking < TOLERANCE)
    }

    /// How many such nodes would meet the goal. `None` if their DaemonSet pods leave too little of them free.
    pub fn nodes_needed(&self, load: &Load) -> Option<u32> {
        let needed = |resource: usize, own_need: f64| {
            let gain = load.allocatable[resource] - own_need;
            (gain > 0.0).then(|| ((self.shortfall()[resource] - TOLERANCE) / gain).ceil() as u32)
        };
        match self.goal {
            Goal::FreeShare(_) => {
                let [cpu, memory, _] = self.needed(load.requested);
                Some(needed(0, cpu)?.max(needed(1, memory)?))
            }
            Goal::Total(total, ..) => needed(total.resource as usize, 0.0),
        }
    }

    /// Takes note of a node that is added for this scope's sake.
    pub fn on_new_node(&mut self, group: usize) {
        if let Goal::Total(.., result) = &mut self.goal {
            result.raised_groups.push(group);
        }
    }

    /// Records why a total is not met, once no group can add to it. `refusals` gives the groups' reasons.
    pub fn give_up(&mut self, refusals: impl FnOnce() -> String) {
        let holds = self.holds();
        if let (false, Goal::Total(total, _, result)) = (holds, &mut self.goal) {
            let possible = Total { amount: self.allocatable[total.resource as usize] as i64, ..*total };
            result.shortfall = Some(format!("the groups can have only {possible}: {}", refusals()));
        }
    }

    fn reason_to_keep_a_node(&self) -> UnremovableReason {
        match &self.goal {
            Goal::FreeShare(_) => UnremovableReason::Headroom,
            Goal::Total(_, Asker::Reservation { control, .. }, _) => UnremovableReason::Reserved(Arc::clone(control)),
            Goal::Total(total, Asker::Signal(signal), _) => UnremovableReason::Signalled(Arc::clone(signal), *total),
        }
    }

    /// Adds the load to the sums if the scope covers it. A `times` of -1 takes it out again.
    fn count(&mut self, load: &Load, times: f64) {
        let times = if self.covers(load) { times } else { 0.0 };
        for resource in 0..self.allocatable.len() {
            self.allocatable[resource] += load.allocatable[resource] * times;
            self.requested[resource] += load.requested[resource] * times;
        }
    }
}

/// The scopes that are in force now. Those of the whole cluster come last, as the groups' nodes count towards them.
#[derive(Clone, Default)]
pub(super) struct Headroom(pub Vec<Scope>);

impl Headroom {
    /// Returns the scopes with no node counted yet. Of several shares for the same nodes, the largest applies.
    pub fn in_force(rules: &[HeadroomRule], groups: &Groups, now: Time) -> Self {
        let is_open = |rule: &&HeadroomRule| rule.window.as_ref().is_none_or(|window| window.is_open(now));
        let names = if rules.iter().any(|rule| rule.group.is_some()) { groups.names() } else { GroupNames::default() };
        let open_rules = rules.iter().filter(is_open);
        let shares =
            Vec::from_iter(open_rules.map(|rule| (rule.group.as_deref().map(|name| names.resolve(name)), rule.share)));
        let groups = &groups.all;
        let scope = |group: Option<usize>| {
            let name = group.map(|index| groups[index].name.as_str());
            let from_flags = shares.iter().filter(|(named, _)| *named == name).map(|(_, share)| *share);
            let from_group = group.and_then(|index| groups[index].cloud.overrides.headroom);
            let share = from_flags.chain(from_group).fold(0.0, f64::max);
            (share > 0.0).then(|| Scope::new(group, Goal::FreeShare(share)))
        };
        Self((0..groups.len()).map(Some).chain([None]).filter_map(scope).collect())
    }

    /// Adds a scope for a total of one group, or of all.
    pub fn add_total(&mut self, group: Option<usize>, total: Total, asker: Asker) {
        let position = self.0.partition_point(|scope| scope.group.is_some());
        self.0.insert(position, Scope::new(group, Goal::Total(total, asker, TotalResult::default())));
    }

    pub fn totals(&self) -> impl Iterator<Item = (&Asker, &TotalResult)> {
        self.0.iter().filter_map(|scope| match &scope.goal {
            Goal::FreeShare(_) => None,
            Goal::Total(_, asker, result) => Some((asker, result)),
        })
    }

    /// Records which totals hold with the nodes that have been added so far, which must be the ready ones.
    pub fn note_ready_totals(&mut self) {
        for scope in &mut self.0 {
            let holds = scope.holds();
            if let Goal::Total(.., result) = &mut scope.goal {
                result.is_ready = holds;
            }
        }
    }

    /// Whether some scope could call for nodes from this group.
    pub fn may_grow(&self, group: usize) -> bool {
        self.0.iter().any(|scope| scope.group.is_none_or(|own| own == group))
    }

    pub fn add(&mut self, load: &Load) {
        for scope in &mut self.0 {
            scope.count(load, 1.0);
        }
    }

    /// Takes a node out of the sums. `load` has only the pods that go with the node, as the others are taken to stay in
    /// the same scopes.
    pub fn remove(&mut self, load: &Load) {
        for scope in &mut self.0 {
            scope.count(load, -1.0);
        }
    }

    /// Checks that every scope that covers a `removed` node would still hold with the `added` nodes in their place.
    pub fn check_without(&self, removed: &[Load], added: &[Load]) -> Result<(), UnremovableReason> {
        for scope in self.0.iter().filter(|scope| removed.iter().any(|load| scope.covers(load))) {
            let mut after = scope.clone();
            removed.iter().for_each(|load| after.count(load, -1.0));
            added.iter().for_each(|load| after.count(load, 1.0));
            if !after.holds() {
                return Err(scope.reason_to_keep_a_node());
            }
        }
        Ok(())
    }
}
