//! Which topology domain each node is in, for one key and one set of nodes that count.

use super::sandbox::NodeInfo;
use crate::model::{HashMap, Name, Node, NodeId, NodeRules, Taint, keys};

pub(super) type Domain = u32;

/// Imagined nodes share their blueprint's labels, so each gets a hostname domain from here up.
const IMAGINED_HOSTS: Domain = 1 << 30;

/// Which nodes form domains, and by which key.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Scope<'a> {
    pub key: Name,
    pub required_keys: Vec<&'a Name>,
    pub selected_by: Option<&'a NodeRules>,
    pub tolerated_by: Option<&'a NodeRules>,
}

/// A scope, worked out for every seat.
pub(super) struct Topology<'a> {
    pub scope: Scope<'a>,
    pub by_host: bool,
    pub nodes_per_domain: Counts,
    ids: HashMap<Name, Domain>,
    node_domains: Vec<NodeDomain>,
    /// By [`NodeInfo::profile_id`], unless the scope can tell like nodes apart. They come in runs, so the last is at hand.
    known: Option<HashMap<usize, NodeDomain>>,
    last_known: (usize, NodeDomain),
}

/// A seat's domain if it has the key, and whether it is in scope. Packed, since every layout has one for every seat.
#[derive(Clone, Copy)]
struct NodeDomain(u32);

impl NodeDomain {
    const NOWHERE: Self = Self(u32::MAX);
    const OUT_OF_SCOPE: u32 = 1 << 31;

    fn new(domain: Domain, in_scope: bool) -> Self {
        Self(if in_scope { domain } else { domain | Self::OUT_OF_SCOPE })
    }

    fn domain(self) -> Option<Domain> {
        (self.0 != Self::NOWHERE.0).then_some(self.0 & !Self::OUT_OF_SCOPE)
    }

    fn counted_domain(self) -> Option<Domain> {
        (self.0 & Self::OUT_OF_SCOPE == 0).then_some(self.0)
    }
}

/// Without zeros.
#[derive(Default)]
pub(super) struct Counts(pub HashMap<Domain, i32>);

impl Counts {
    pub fn add(&mut self, domain: Domain, change: i32) {
        let count = self.0.entry(domain).or_default();
        *count += change;
        if *count == 0 {
            self.0.remove(&domain);
        }
    }
}

impl<'a> Topology<'a> {
    pub fn new(scope: Scope<'a>, node_infos: &[NodeInfo]) -> Self {
        let is_personal = |key: &&Name| keys::OF_ONE_NODE.contains(&key.as_str());
        let singles_out = scope.selected_by.is_some_and(NodeRules::singles_out_nodes)
            || scope.required_keys.iter().chain([&&scope.key]).any(is_personal);
        let mut topology = Self {
            by_host: scope.key == keys::HOSTNAME,
            scope,
            nodes_per_domain: Counts::default(),
            ids: HashMap::default(),
            node_domains: Vec::with_capacity(node_infos.len()),
            known: (!singles_out).then(HashMap::default),
            last_known: (0, NodeDomain::NOWHERE),
        };
        node_infos.iter().for_each(|node_info| topology.push(node_info));
        topology
    }

    /// `None` if the node lacks the key, or the scope's rules do not select it.
    pub fn domain(&self, id: NodeId) -> Option<Domain> {
        self.node_domains[id].domain()
    }

    pub fn counted_domain(&self, id: NodeId) -> Option<Domain> {
        self.node_domains[id].counted_domain()
    }

    pub fn push(&mut self, node_info: &NodeInfo) {
        let node_domain = self.locate(self.node_domains.len(), node_info);
        self.node_domains.push(node_domain);
        self.count_node(node_domain, 1);
    }

    pub fn pop(&mut self) {
        self.node_domains.pop().into_iter().for_each(|node_domain| self.count_node(node_domain, -1));
    }

    pub fn relocate(&mut self, id: NodeId, node_info: &NodeInfo) {
        self.count_node(self.node_domains[id], -1);
        self.node_domains[id] = self.locate(id, node_info);
        self.count_node(self.node_domains[id], 1);
    }

    fn count_node(&mut self, node_domain: NodeDomain, change: i32) {
        if let Some(domain) = node_domain.counted_domain() {
            self.nodes_per_domain.add(domain, change);
        }
    }

    fn locate(&mut self, id: NodeId, node_info: &NodeInfo) -> NodeDomain {
        let Some(node) = &node_info.node else { return NodeDomain::NOWHERE };
        let node_domain = if node_info.closed || self.known.is_none() && !node_info.is_new {
            self.look_up(node, node_info.closed)
        } else {
            if self.last_known.0 != node_info.profile_id {
                let known = self.known.as_ref().and_then(|known| known.get(&node_info.profile_id).copied());
                self.last_known = (node_info.profile_id, known.unwrap_or_else(|| self.look_up(node, false)));
                self.known.iter_mut().for_each(|known| known.extend([self.last_known]));
            }
            self.last_known.1
        };
        // A blueprint gives its own name to every label whose value differs from node to node.
        let is_per_node = || self.by_host || node.labels.get(&self.scope.key) == Some(&node.name);
        match node_domain {
            _ if !node_info.is_new || !is_per_node() => node_domain,
            _ if node_info.domains_only || node_domain.domain().is_none() => NodeDomain::NOWHERE,
            _ => NodeDomain::new(IMAGINED_HOSTS + id as Domain, node_domain.counted_domain().is_some()),
        }
    }

    fn look_up(&mut self, node: &Node, closed: bool) -> NodeDomain {
        if self.scope.selected_by.is_some_and(|rules| !rules.selects(node)) {
            return NodeDomain::NOWHERE;
        }
        let Some(value) = node.labels.get(&self.scope.key) else { return NodeDomain::NOWHERE };
        let next = self.ids.len() as Domain;
        let domain = self.ids.get(value).copied().unwrap_or_else(|| *self.ids.entry(value.clone()).or_insert(next));
        let tolerated = |rules: &NodeRules| {
            rules.untolerated(node).is_none() && (!closed || rules.tolerates(&Taint::no_schedule(keys::HARD_TAINT)))
        };
        let in_scope = self.scope.required_keys.iter().all(|key| node.labels.get(key).is_some())
            && self.scope.tolerated_by.is_none_or(tolerated);
        NodeDomain::new(domain, in_scope)
    }
}
