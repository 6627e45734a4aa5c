//! The nodes that pods can count on: those that are ready, and those on their way.

use crate::model::{Cluster, HashMap, HashSet, Node, NodeId};
use crate::planner::census::{Census, State};
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::LimitSettings;
use crate::planner::templates::{Template, TemplateBuilder};
use crate::scheduler::{Sandbox, TemplateNode};

/// Far more than any group can hold, so that an absurd desired size cannot exhaust our memory.
const MAX_AWAITED: u32 = 20_000;

/// The nodes that one scan may plan pods onto, and the totals that the cluster-wide limits apply to.
pub(super) struct Supply<'a> {
    /// The nodes that are ready, not cordoned and not being removed, in ascending order.
    pub schedulable: Vec<NodeId>,
    /// The nodes that would be schedulable, but take no planned pod because they are about to be replaced.
    pub due_for_replacement: Vec<NodeId>,
    pub upcoming: Vec<UpcomingNode>,
    /// The nodes that wait for their replacement. Their removal has not started.
    pub retiring: HashSet<NodeId>,
    /// The nodes whose pods are moved for some other reason than that they fit elsewhere.
    pub replaced: HashSet<NodeId>,
    /// Everything that exists or is coming, for the maxima.
    pub committed: Totals<'a>,
    /// What exists and is staying, for the minima.
    pub staying: Totals<'a>,
    /// By group and by its template's zones: capacity units, awaited ones included.
    pub zone_loads: Vec<Vec<u32>>,
}

/// The nodes that are on their way out.
pub(super) struct Departures {
    pub draining: HashSet<NodeId>,
    /// Their removal has not started, so they still count towards the minima.
    pub retiring: HashSet<NodeId>,
    /// See [`Supply::due_for_replacement`].
    pub due_for_replacement: HashSet<NodeId>,
    /// See [`Supply::replaced`].
    pub replaced: HashSet<NodeId>,
}

/// A node on its way. Its group and zone are positions.
#[derive(Clone, Copy)]
pub(super) struct UpcomingNode {
    pub node: NodeId,
    pub group: usize,
    pub zone: usize,
}

/// Nodes are tried in this order. Their ids depend on when each was first seen, so a command that went by those could
/// decide otherwise than the controller.
pub(super) fn in_name_order(cluster: &Cluster, mut nodes: Vec<NodeId>) -> Vec<NodeId> {
    nodes.sort_by_key(|id| cluster.slots()[*id].node.as_ref().map(|node| &node.name));
    nodes
}

/// What each node that is still starting will be.
pub(super) fn expected_of_starting(
    builder: &TemplateBuilder,
    groups: &[Group],
    census: &Census,
    templates: &[Option<Template>],
) -> Vec<(NodeId, TemplateNode)> {
    let mut foreseen = Vec::new();
    for ((group, members), template) in groups.iter().zip(&census.groups).zip(templates) {
        let Some(template) = template else { continue };
        for member in members.members.iter().filter(|member| member.upcoming) {
            let instance = &group.cloud.instances[member.instance];
            let expected = template.template_node(&instance.instance_type, &instance.zone);
            foreseen.push((member.id, builder.once_started(member, expected)));
        }
    }
    foreseen
}

/// A node that is not ready may not report its GPUs, which count against the limits all the same.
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
    /// Closes the nodes that are leaving, and adds those that are coming.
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
            if state == State::BeingDeleted && !node.disowned || node.is_marked_for_removal() || draining.contains(&id)
            {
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
        for (at, group) in groups.iter().enumerate() {
            let loads =
                templates[at].as_ref().map(|template| supply.add_upcoming(sandbox, at, group, census, template));
            supply.zone_loads.push(loads.unwrap_or_default());
        }
        if !Safeguard::CountComingNodes.holds() {
            supply.upcoming.clear();
        }
        supply
    }

    fn add_upcoming(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        at: usize,
        group: &Group,
        census: &Census,
        template: &'a Template,
    ) -> Vec<u32> {
        let (members, instances) = (&census.groups[at], &group.cloud.instances);
        for member in members.members.iter().filter(|member| member.upcoming && !member.node.unschedulable) {
            self.upcoming.push(UpcomingNode {
                node: member.id,
                group: at,
                zone: template.zone_index(&instances[member.instance].zone),
            });
        }
        let mut add = |template_node: &'a TemplateNode, zone: usize| {
            self.committed.add(&template_node.node);
            self.upcoming.push(UpcomingNode { node: sandbox.add_node(template_node), group: at, zone });
        };
        for instance in members.booting.iter().map(|position| &instances[*position]) {
            add(template.template_node(&instance.instance_type, &instance.zone), template.zone_index(&instance.zone));
        }
        let counts = group.zone_counts();
        let mut loads: Vec<u32> =
            template.zones.iter().map(|zone| counts.get(zone.as_str()).copied().unwrap_or(0)).collect();
        let (shape, mut expected_zones) = (template.certain(), group.awaited_zones());
        for _ in 0..group.awaited().div_ceil(shape.weight).min(MAX_AWAITED) {
            let emptiest = || (0..loads.len()).min_by_key(|zone| loads[*zone]).unwrap_or(0);
            let zone = expected_zones.next().map_or_else(emptiest, |zone| template.zone_index(zone));
            loads[zone] += shape.weight;
            add(&shape.template_nodes[zone], zone);
        }
        loads
    }
}
