//! Scores the feasible nodes as kube-scheduler's default plugins do: by free resources, taints and spread.

use std::cmp::Reverse;

use tideline_core::model::{Cluster, Effect, HashMap, NodeId, Pod, keys};
use tideline_core::scheduler::{Query, Sandbox, Siblings, crowding, has_default_spread, spread_score};

const TAINT_WEIGHT: i64 = 3;

/// The cluster's nodes in name order, with what scoring reads of them. It holds until a node changes.
pub(super) struct NodeList {
    pub nodes: Vec<ListedNode>,
    zone_count: usize,
    /// Every node's id is below this.
    id_bound: usize,
}

pub(super) struct ListedNode {
    pub id: NodeId,
    /// The nodes without a zone share one number too.
    zone: usize,
    has_soft_taints: bool,
}

impl NodeList {
    pub fn of(cluster: &Cluster) -> Self {
        let mut nodes = Vec::from_iter(
            cluster.nodes_by_name().iter().filter_map(|id| Some((*id, cluster.slots()[*id].node.as_ref()?))),
        );
        nodes.sort_by_key(|(_, node)| node.name.len());
        let mut zones = HashMap::default();
        let nodes = Vec::from_iter(nodes.into_iter().map(|(id, node)| {
            let next_zone = zones.len();
            let zone = *zones.entry(node.labels.get(keys::ZONE)).or_insert(next_zone);
            ListedNode {
                id,
                zone,
                has_soft_taints: node.taints.iter().any(|taint| taint.effect == Effect::PreferNoSchedule),
            }
        }));
        Self { nodes, zone_count: zones.len(), id_bound: cluster.slots().len() }
    }
}

/// The feasible nodes for one pod. It also serves the replicas that follow, if it is told where each has gone.
pub(super) struct Ranking<'a> {
    pod: &'a Pod,
    query: Query,
    feasible: Vec<FeasibleNode>,
    /// The pod's siblings in each zone, on the nodes that it selects. They are not counted without a default spread.
    siblings_by_zone: Vec<u32>,
}

struct FeasibleNode {
    id: NodeId,
    zone: usize,
    untolerated_taints: i64,
    siblings: u32,
    resource_score: i64,
    free_pod_slots: i64,
}

impl<'a> Ranking<'a> {
    /// `siblings` returns the node of each other pod that the default spread counts. It is called only if some node
    /// is feasible.
    pub fn new(
        sandbox: &Sandbox,
        list: &NodeList,
        pod: &'a Pod,
        query: Query,
        siblings: impl FnOnce() -> Vec<NodeId>,
    ) -> Self {
        let mut rule_cache = sandbox.rule_cache(query);
        let fits = |node: &&ListedNode| {
            sandbox.has_room(query, node.id)
                && sandbox.passes_rules(query, node.id, &mut rule_cache)
                && sandbox.check_beyond_rules(query, node.id).is_ok()
        };
        let feasible = list.nodes.iter().filter(fits).map(|&ListedNode { id, zone, has_soft_taints }| {
            let untolerated_taints = if has_soft_taints { untolerated_taints(sandbox, pod, id) } else { 0 };
            let (resource_score, free_pod_slots) = measure(sandbox, pod, id);
            FeasibleNode { id, zone, untolerated_taints, siblings: 0, resource_score, free_pod_slots }
        });
        let mut ranking = Self { pod, query, feasible: feasible.collect(), siblings_by_zone: vec![0; list.zone_count] };
        if !ranking.feasible.is_empty() {
            ranking.count_siblings(sandbox, list, &siblings());
        }
        ranking
    }

    fn count_siblings(&mut self, sandbox: &Sandbox, list: &NodeList, siblings: &[NodeId]) {
        let mut by_node = vec![0; list.id_bound];
        for id in siblings.iter().filter(|id| sandbox.node(**id).is_some_and(|node| self.pod.needs.rules.selects(node)))
        {
            by_node[*id] += 1;
        }
        for node in &list.nodes {
            self.siblings_by_zone[node.zone] += by_node[node.id];
        }
        for node in &mut self.feasible {
            node.siblings = by_node[node.id];
        }
    }

    /// Whether it holds for this pod too. It does not if a placement can change what other nodes allow.
    pub fn serves(&self, pod: &Pod, query: Query, sandbox: &Sandbox) -> bool {
        let is_a_sibling = pod.traits.owner == self.pod.traits.owner && pod.namespace() == self.pod.namespace();
        query == self.query && is_a_sibling && !sandbox.depends_on_other_nodes(query)
    }

    pub fn best_node(&self) -> Option<NodeId> {
        let max_untolerated = self.feasible.iter().map(|node| node.untolerated_taints).max()?.max(1);
        let crowding = self.crowding_of_each();
        let least = crowding.iter().copied().min()?;
        let most = crowding.iter().copied().max()?;
        let spread_scores = Vec::from_iter((least..=most).map(|crowding| spread_score(crowding, least, most)));
        let taint_scores =
            Vec::from_iter((0..=max_untolerated).map(|taints| TAINT_WEIGHT * (100 - 100 * taints / max_untolerated)));
        // kube-scheduler breaks a tie at random, which spreads pods. Preferring the node with the most free pod slots
        // does the same, and repeats exactly.
        let best = (0..self.feasible.len()).min_by_key(|position| {
            let node = &self.feasible[*position];
            let for_spread = spread_scores[(crowding[*position] - least) as usize];
            Reverse((
                node.resource_score + taint_scores[node.untolerated_taints as usize] + for_spread,
                node.free_pod_slots,
            ))
        });
        Some(self.feasible[best?].id)
    }

    /// Takes in that its pod, or one that it serves, has been placed on the node.
    pub fn on_placed(&mut self, id: NodeId, sandbox: &Sandbox) {
        let Some(position) = self.feasible.iter().position(|node| node.id == id) else { return };
        let node = &mut self.feasible[position];
        if has_default_spread(self.pod) {
            node.siblings += 1;
            self.siblings_by_zone[node.zone] += 1;
        }
        (node.resource_score, node.free_pod_slots) = measure(sandbox, self.pod, node.id);
        if !sandbox.has_room(self.query, node.id) || sandbox.check(self.query, node.id).is_err() {
            self.feasible.remove(position);
        }
    }

    /// Measures, for each feasible node, how many pods of the same controller are on it and in its zone.
    fn crowding_of_each(&self) -> Vec<i64> {
        if !has_default_spread(self.pod) || self.feasible.len() < 2 {
            return vec![0; self.feasible.len()];
        }
        // Few nodes differ in zone and siblings, so each result is worked out once.
        let mut known: Vec<Vec<Option<i64>>> = vec![Vec::new(); self.siblings_by_zone.len()];
        for node in &self.feasible {
            let of_zone = &mut known[node.zone];
            if of_zone.len() <= node.siblings as usize {
                of_zone.resize(node.siblings as usize + 1, None);
            }
        }
        let zones = known.iter().filter(|of_zone| !of_zone.is_empty()).count();
        let crowding_of = |node: &FeasibleNode| {
            *known[node.zone][node.siblings as usize].get_or_insert_with(|| {
                let on_host = Siblings { count: node.siblings, domains: self.feasible.len() };
                crowding(on_host, Siblings { count: self.siblings_by_zone[node.zone], domains: zones })
            })
        };
        self.feasible.iter().map(crowding_of).collect()
    }
}

/// Returns the node's score for its resources, and its free pod slots.
fn measure(sandbox: &Sandbox, pod: &Pod, id: NodeId) -> (i64, i64) {
    (sandbox.resource_score(id, &pod.needs.requests), sandbox.free(id).pods)
}

fn untolerated_taints(sandbox: &Sandbox, pod: &Pod, id: NodeId) -> i64 {
    let is_tolerated = |taint| pod.needs.rules.tolerations.iter().any(|toleration| toleration.tolerates(taint));
    let taints = sandbox.node(id).into_iter().flat_map(|node| &node.taints);
    taints.filter(|taint| taint.effect == Effect::PreferNoSchedule && !is_tolerated(taint)).count() as i64
}
