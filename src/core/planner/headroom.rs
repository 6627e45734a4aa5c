//! Keeping a share of the nodes' CPU and memory unrequested, as `--headroom` asks.
//!
//! Scale-up adds nodes until each share is free, and scale-down removes a node only if it still would be. Both use the
//! same sums, so neither undoes the other.

use tideline_expanders::Size;

use crate::model::{GroupNames, Node, Resources, Time};
use crate::planner::groups::Groups;
use crate::planner::settings::HeadroomRule;
use crate::planner::types::{Notice, Outbox};
use crate::scheduler::TemplateNode;

/// Millicores and bytes.
type CpuAndMemory = [f64; 2];

/// A shortfall of less than half a millicore or half a byte is a rounding error.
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
    allocatable: CpuAndMemory,
    requested: CpuAndMemory,
}

impl Load {
    pub fn of(group: usize, node: &Node, requested: Size) -> Self {
        let pair = |size: Size| [size.cpu_millis as f64, size.memory_bytes as f64];
        let is_general_purpose =
            !node.taints.iter().any(|taint| taint.blocks_scheduling()) && node.allocatable.gpus().is_none();
        Self {
            group: Some(group),
            is_general_purpose,
            allocatable: pair(node.allocatable.size()),
            requested: pair(requested),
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

/// The sums for one share, over the nodes of one group or over all general-purpose nodes.
#[derive(Clone)]
pub(super) struct Scope {
    /// The group's index, or `None` for the whole cluster.
    pub group: Option<usize>,
    share: f64,
    allocatable: CpuAndMemory,
    requested: CpuAndMemory,
}

impl Scope {
    pub fn covers(&self, load: &Load) -> bool {
        if self.group.is_some() { self.group == load.group } else { load.is_general_purpose }
    }

    /// How much more allocatable CPU and memory it would take for the share to be free.
    pub fn shortfall(&self) -> CpuAndMemory {
        [0, 1].map(|resource| (self.requested[resource] / (1.0 - self.share) - self.allocatable[resource]).max(0.0))
    }

    /// Whether the share is free.
    pub fn holds(&self) -> bool {
        self.shortfall().iter().all(|lacking| *lacking < TOLERANCE)
    }

    /// How many such nodes would make the share free. `None` if their DaemonSet pods leave too little of them free.
    pub fn nodes_needed(&self, load: &Load) -> Option<u32> {
        let needed = |resource: usize| {
            let gain = load.allocatable[resource] - load.requested[resource] / (1.0 - self.share);
            (gain > 0.0).then(|| ((self.shortfall()[resource] - TOLERANCE) / gain).ceil() as u32)
        };
        Some(needed(0)?.max(needed(1)?))
    }

    /// Adds the load to the sums if the scope covers it. A `times` of -1 takes it out again.
    fn count(&mut self, load: &Load, times: f64) {
        let times = if self.covers(load) { times } else { 0.0 };
        for resource in 0..2 {
            self.allocatable[resource] += load.allocatable[resource] * times;
            self.requested[resource] += load.requested[resource] * times;
        }
    }
}

/// The scopes of the shares that are in force now, with the cluster-wide one last.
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
            (share > 0.0).then_some(Scope { group, share, allocatable: [0.0; 2], requested: [0.0; 2] })
        };
        Self((0..groups.len()).map(Some).chain([None]).filter_map(scope).collect())
    }

    /// Whether some share could call for nodes from this group.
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

    /// Whether every share that covers a `removed` node would still be free with the `added` nodes in their place.
    pub fn holds_without(&self, removed: &[Load], added: &[Load]) -> bool {
        self.0.iter().filter(|scope| removed.iter().any(|load| scope.covers(load))).all(|scope| {
            let mut after = scope.clone();
            for load in removed {
                after.count(load, -1.0);
            }
            for load in added {
                after.count(load, 1.0);
            }
            after.holds()
        })
    }
}
