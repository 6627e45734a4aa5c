//! The nodes that pods can count on: those that are ready, and those on their way.

use crate::model::{Cluster, HashMap, HashSet, Node, NodeId};
use crate::planner::census::{Census, State};
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::LimitSettings;
use crate::planner::templates::{Template, TemplateBuilder};
use crate::scheduler::{Sandbox, TemplateNode};

/// This is far more than any group can hold. It keeps an absurd desired size from exhausting memory.
const MAX_AWAITED_NODES: u32 = 20_000;

/// The nodes that one scan may plan pods onto, and the totals that the cluster-wide limits apply to.
pub(super) struct Supply<'a> {
    /// The nodes that are ready, not cordoned and not being removed, in ascending order.
    pub schedulable: Vec<NodeId>,
    /// The nodes that would be schedulable, but take no planned pod because they are about to be replaced.
    pub due_for_replacement: Vec<NodeId>,
    /// The nodes that are starting, have an instance but have not registered, or have only been ordered.
    pub upcoming: Vec<UpcomingNode>,
    /// The nodes that wait for their replacement. Their removal has not started.
    pub retiring: HashSet<NodeId>,
    /// The nodes whose pods are moved for some other reason than that they fit elsewhere.
    pub replaced: HashSet<NodeId>,
    /// The totals of every node that exists or is upcoming. The maxima apply to these.
    pub committed: Totals<'a>,
    /// The totals of the nodes that exist and are not being removed. The minima apply to these.
    pub staying: Totals<'a>,
    /// The capacity units of each group in each of its template's zones, awaited ones included.
    pub zone_loads: Vec<Vec<u32>>,
}

/// The nodes that are on their way out.
pub(super) struct Departures {
    /// The nodes whose removal has started.
    pub draining: HashSet<NodeId>,
    /// The nodes that wait for their replacement. Their removal has not started, so they still count towards the
    /// minima.
    pub retiring: HashSet<NodeId>,
    /// See [`Supply::due_for_replacement`].
    pub due_for_replacement: HashSet<NodeId>,
    /// See [`Supply::replaced`].
    pub replaced: HashSet<NodeId>,
}

/// A node that is on its way. `group` is an index into the groups, and `zone` into the zones of its template.
#[derive(Clone, Copy)]
pub(super) struct UpcomingNode {
    pub node: NodeId,
    pub group: usize,
    pub zone: usize,
}

/// Sorts nodes into the order in which they are tried. Their ids depend on when each was first seen, so a command that
/// went by those could decide otherwise than the controller.
pub(super) fn in_name_order(cluster: &Cluster, nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    let mut is_included = vec![false; cluster.slots().len()];
    nodes.for_each(|id| is_included[id] = true);
    cluster.nodes_by_name().iter().copied().filter(|id| is_included[*id]).collect()
}

/// What each node that is still starting is expected to look like once it is ready.
pub(super) fn expected_of_starting(
    builder: &TemplateBuilder,
    groups: &[Group],
    census: &Census,
    templates: &[Option<Template>],
) -> Vec<(NodeId, TemplateNode)> {
    let mut starting = Vec::new();
    for ((group, members), template) in groups.iter().zip(&census.groups).zip(templates) {
        let Some(template) = template else { continue };
        for member in members.members.iter().filter(|member| member.upcoming) {
            let instance = &group.cloud.instances[member.instance];
            let expected = template.template_node(&instance.instance_type, &instance.zone);
            starting.push((member.id, builder.once_started(member, expected)));
        }
    }
    starting
}

/// The template node of each node that is not ready. Such a node may not report its GPUs, which count against the
/// limits all the same.
fn expected_of_unready<'t>(
    groups: &[Group],
    census: &Census,
    templates: &'t [Option<Template>],
) -> HashMap<NodeId, &'t Node> {
    let mut expected = HashMap::default();
    for ((group, members), template) in groups.iter().zip(&census.groups).zip(templates) {
        let Some(template) = template else { continue };
        for member in members.members.iter().filter(|member| member.state != State::Ready) {
            let instance = &group.cloud.instances[member.instance];
            expected.insert(member.id, &*template.template_node(&instance.instance_type, &instance.zone).node);
        }
    }
    expected
}

impl<'a> Supply<'a> {
    /// Closes the sandbox's departing nodes to new pods, adds the upcoming nodes to it, and counts both.
    pub fn lay_out(
        sandbox: &mut Sandbox<'a>,
        cluster: &'a Cluster,
        groups: &[Group],
        census: &Census,
        templates: &'a [Option<Template>],
        departures: Departures,
        limits: &'a LimitSettings,
    ) -> Self {
        let Departures { draining, retiring, due_for_replacement, replaced } = departures;
        let mut supply = Self {
            schedulable: Vec::new(),
            due_for_replacement: Vec::new(),
            upcoming: Vec::new(),
            retiring,
            replaced,
            committed: Totals::new(limits, cluster),
            staying: Totals::new(limits, cluster),
            zone_loads: Vec::new(),
        };
        let expected = expected_of_unready(groups, census, templates);
        for (id, node) in cluster.nodes() {
            let Some((state, _)) = census.nodes[id].filter(|(state, _)| *state != State::Parked) else { continue };
            supply.committed.add(expected.get(&id).copied().unwrap_or(node));
            let is_being_deleted = state == State::BeingDeleted && !node.disowned;
            if is_being_deleted || node.is_marked_for_removal() || draining.contains(&id) {
                sandbox.close(id);
                continue;
            }
            supply.staying.add(node);
            if supply.retiring.contains(&id) {
                sandbox.close(id);
            } else if state == State::Ready && !node.unschedulable {
                if due_for_replacement.contains(&id) {
                    supply.due_for_replacement.push(id);
                } else {
                    supply.schedulable.push(id);
                }
            }
        }
        for (group_index, group) in groups.iter().enumerate() {
            let loads = templates[group_index]
                .as_ref()
                .map(|template| supply.add_upcoming(sandbox, group_index, group, census, template));
            supply.zone_loads.push(loads.unwrap_or_default());
        }
        if !Safeguard::CountUpcomingNodes.holds() {
            supply.upcoming.clear();
        }
        supply
    }

    /// Adds one group's upcoming nodes, and returns its entry for [`Self::zone_loads`].
    fn add_upcoming(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        group_index: usize,
        group: &Group,
        census: &Census,
        template: &'a Template,
    ) -> Vec<u32> {
        let members = &census.groups[group_index];
        let instances = &group.cloud.instances;
        for member in members.members.iter().filter(|member| member.upcoming && !member.node.unschedulable) {
            self.upcoming.push(UpcomingNode {
                node: member.id,
                group: group_index,
                zone: template.zone_index(&instances[member.instance].zone),
            });
        }
        let mut add = |template_node: &'a TemplateNode, zone: usize| {
            self.committed.add(&template_node.node);
            self.upcoming.push(UpcomingNode { node: sandbox.add_node(template_node), group: group_index, zone });
        };
        for instance in members.booting.iter().map(|position| &instances[*position]) {
            add(template.template_node(&instance.instance_type, &instance.zone), template.zone_index(&instance.zone));
        }
        let counts = group.zone_counts();
        let mut loads: Vec<u32> =
            template.zones.iter().map(|zone| counts.get(zone.as_str()).copied().unwrap_or(0)).collect();
        let shape = template.certain();
        let mut expected_zones = group.awaited_zones();
        for _ in 0..group.awaited().div_ceil(shape.weight).min(MAX_AWAITED_NODES) {
            let emptiest = || (0..loads.len()).min_by_key(|zone| loads[*zone]).unwrap_or(0);
            let zone = expected_zones.next().map_or_else(emptiest, |zone| template.zone_index(zone));
            loads[zone] += shape.weight;
            add(&shape.template_nodes[zone], zone);
        }
        loads
    }
}
