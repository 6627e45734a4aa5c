//! Keeping a share of the nodes' CPU and memory unrequested.
//!
//! Scale-up buys until each share holds, and scale-down removes a node only if it still would. Both go by the same
//! sums, so neither undoes the other.

use tideline_expanders::Size;

use crate::model::{Node, Resources, Time};
use crate::planner::groups::Group;
use crate::planner::settings::HeadroomRule;
use crate::planner::types::{Notice, Outbox};
use crate::scheduler::TemplateNode;

/// CPU and memory.
type Pair = [f64; 2];

pub(super) fn warn_of_unknown_groups(rules: &[HeadroomRule], groups: &[Group], out: &mut Outbox) {
    let named = rules.iter().filter_map(|rule| rule.group.as_deref());
    for name in named.filter(|name| groups.iter().all(|group| group.name != *name)) {
        let warning = "--headroom names it, but no managed group has that name".into();
        out.note(Notice::GroupWarning { group: name.into(), warning });
    }
}

/// What one node adds to the sums.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    group: Option<usize>,
    /// Any pod may use it, and no GPU makes it dear.
    ordinary: bool,
    allocatable: Pair,
    requested: Pair,
}

impl Load {
    pub fn of(group: usize, node: &Node, requested: Size) -> Self {
        let pair = |size: Size| [size.cpu_millis as f64, size.memory_bytes as f64];
        let ordinary = !node.taints.iter().any(|taint| taint.blocks_scheduling()) && node.allocatable.gpus().is_none();
        Self { group: Some(group), ordinary, allocatable: pair(node.allocatable.size()), requested: pair(requested) }
    }

    pub fn with_free(group: usize, node: &Node, free: &Resources) -> Self {
        let mut requested = node.allocatable.clone();
        requested.subtract(free);
        Self::of(group, node, requested.size())
    }

    pub fn of_new(group: usize, template_node: &TemplateNode) -> Self {
        Self::with_free(group, &template_node.node, &template_node.free())
    }
}

/// The nodes that one share is of: a group's, or all ordinary ones.
#[derive(Clone)]
pub(super) struct Scope {
    pub group: Option<usize>,
    share: f64,
    allocatable: Pair,
    requested: Pair,
}

impl Scope {
    pub fn covers(&self, load: &Load) -> bool {
        if self.group.is_some() { self.group == load.group } else { load.ordinary }
    }

    /// The allocatable CPU and memory that it lacks.
    pub fn shortfall(&self) -> Pair {
        [0, 1].map(|at| (self.requested[at] / (1.0 - self.share) - self.allocatable[at]).max(0.0))
    }

    pub fn holds(&self) -> bool {
        self.shortfall().iter().all(|lacking| *lacking < 0.5)
    }

    /// How many such nodes would make it hold. `None` if their daemons leave too little of them free.
    pub fn nodes_needed(&self, load: &Load) -> Option<u32> {
        let needed = |at: usize| {
            let gain = load.allocatable[at] - load.requested[at] / (1.0 - self.share);
            (gain > 0.0).then(|| ((self.shortfall()[at] - 0.5) / gain).ceil() as u32)
        };
        Some(needed(0)?.max(needed(1)?))
    }

    fn count(&mut self, load: &Load, times: f64) {
        let times = if self.covers(load) { times } else { 0.0 };
        for at in 0..2 {
            self.allocatable[at] += load.allocatable[at] * times;
            self.requested[at] += load.requested[at] * times;
        }
    }
}

/// The shares in force now, the groups' first. It is empty without any.
#[derive(Clone, Default)]
pub(super) struct Headroom(pub Vec<Scope>);

impl Headroom {
    /// With nothing counted yet. Of several shares for the same nodes, the largest holds.
    pub fn in_force(rules: &[HeadroomRule], groups: &[Group], now: Time) -> Self {
        let open: Vec<_> = rules.iter().filter(|rule| rule.window.as_ref().is_none_or(|it| it.is_open(now))).collect();
        let scope = |group: Option<usize>| {
            let name = group.map(|at| groups[at].name.as_str());
            let flagged = open.iter().filter(|rule| rule.group.as_deref() == name).map(|rule| rule.share);
            let share = flagged.chain(group.and_then(|at| groups[at].cloud.overrides.headroom)).fold(0.0, f64::max);
            (share > 0.0).then_some(Scope { group, share, allocatable: [0.0; 2], requested: [0.0; 2] })
        };
        Self((0..groups.len()).map(Some).chain([None]).filter_map(scope).collect())
    }

    pub fn may_grow(&self, group: usize) -> bool {
        self.0.iter().any(|scope| scope.group.is_none_or(|own| own == group))
    }

    pub fn add(&mut self, load: &Load) {
        self.0.iter_mut().for_each(|scope| scope.count(load, 1.0));
    }

    /// `load` is the node with only what goes with it. Its other pods are taken to stay in the same scopes.
    pub fn remove(&mut self, load: &Load) {
        self.0.iter_mut().for_each(|scope| scope.count(load, -1.0));
    }

    pub fn holds_without(&self, loads: &[Load], added: &[Load]) -> bool {
        self.0.iter().filter(|scope| loads.iter().any(|load| scope.covers(load))).all(|scope| {
            let mut after = scope.clone();
            loads.iter().for_each(|load| after.count(load, -1.0));
            added.iter().for_each(|load| after.count(load, 1.0));
            after.holds()
        })
    }
}
