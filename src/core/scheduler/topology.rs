//! Which topology domain each node is in, for the spread and affinity filters.
//!
//! A domain is one value of a topology key, such as one zone. A domain that is not a single host is called wide.

use super::profiles::ByProfile;
use super::sandbox::NodeInfo;
use crate::model::{HashMap, Name, Node, NodeId, NodeRules, Taint, keys};

/// A domain's number within one [`Topology`].
pub(super) type Domain = u32;

/// New nodes share their template's labels, so each gets a hostname domain of its own, numbered from here.
const FIRST_NEW_HOST_DOMAIN: Domain = 1 << 30;

/// A topology key, and which nodes count towards its domains.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Scope<'a> {
    pub key: Name,
    /// A node counts only if it also has these labels, which are the keys of the pod's other spread constraints.
    pub required_keys: Vec<&'a Name>,
    /// A node counts only if these rules select it, as with `nodeAffinityPolicy: Honor`.
    pub selected_by: Option<&'a NodeRules>,
    /// A node counts only if these rules tolerate its taints, as with `nodeTaintsPolicy: Honor`.
    pub tolerated_by: Option<&'a NodeRules>,
}

impl Scope<'_> {
    /// Whether it may tell apart two nodes with the same [`NodeInfo::profile_id`].
    fn singles_out_nodes(&self) -> bool {
        let is_per_node = |key: &Name| keys::PER_NODE_LABELS.contains(&key.as_str());
        self.selected_by.is_some_and(NodeRules::singles_out_nodes)
            || self.required_keys.iter().any(|key| is_per_node(key))
            || is_per_node(&self.key)
    }
}

/// The domain of every node of a sandbox, under one [`Scope`].
pub(super) struct Topology<'a> {
    pub scope: Scope<'a>,
    /// The key is the hostname.
    pub by_host: bool,
    pub nodes_per_domain: Counts,
    domains_by_value: HashMap<Name, Domain>,
    /// This is indexed by [`NodeId`].
    node_domains: Vec<NodeDomain>,
    singles_out_nodes: bool,
    by_profile: ByProfile<FromLabels>,
}

/// What a node's labels and taints say about its domain.
#[derive(Clone, Copy)]
struct FromLabels {
    domain: NodeDomain,
    /// The node is new, and each node of its template will be a domain of its own.
    is_own_domain: bool,
}

/// A node's domain if it has one, and whether the node counts. It is packed, as every topology has one for every node.
#[derive(Clone, Copy)]
struct NodeDomain(u32);

impl NodeDomain {
    const NONE: Self = Self(u32::MAX);
    const UNCOUNTED_BIT: u32 = 1 << 31;

    fn counted(domain: Domain) -> Self {
        Self(domain)
    }

    fn uncounted(domain: Domain) -> Self {
        Self(domain | Self::UNCOUNTED_BIT)
    }

    fn domain(self) -> Option<Domain> {
        (self.0 != Self::NONE.0).then_some(self.0 & !Self::UNCOUNTED_BIT)
    }

    fn counted_domain(self) -> Option<Domain> {
        (self.0 & Self::UNCOUNTED_BIT == 0).then_some(self.0)
    }
}

/// A count for each domain. A domain whose count is zero has no entry.
#[derive(Default)]
pub(super) struct Counts(pub HashMap<Domain, i32>);

impl Counts {
    pub fn add(&mut self, domain: Domain, delta: i32) {
        let count = self.0.entry(domain).or_default();
        *count += delta;
        if *count == 0 {
            self.0.remove(&domain);
        }
    }
}

impl<'a> Topology<'a> {
    pub fn new(scope: Scope<'a>, node_infos: &[NodeInfo]) -> Self {
        let mut topology = Self {
            by_host: scope.key == keys::HOSTNAME,
            singles_out_nodes: scope.singles_out_nodes(),
            by_profile: ByProfile::default(),
            scope,
            nodes_per_domain: Counts::default(),
            domains_by_value: HashMap::default(),
            node_domains: Vec::with_capacity(node_infos.len()),
        };
        for node_info in node_infos {
            topology.push_node(node_info);
        }
        topology
    }

    /// Returns `None` if the node lacks the key, or the scope's rules do not select it.
    pub fn domain(&self, id: NodeId) -> Option<Domain> {
        self.node_domains[id].domain()
    }

    /// The node's domain, if the node and its pods count towards it.
    pub fn counted_domain(&self, id: NodeId) -> Option<Domain> {
        self.node_domains[id].counted_domain()
    }

    pub fn push_node(&mut self, node_info: &NodeInfo) {
        let node_domain = self.locate(self.node_domains.len(), node_info);
        self.node_domains.push(node_domain);
        self.count_node(node_domain, 1);
    }

    pub fn pop_node(&mut self) {
        if let Some(node_domain) = self.node_domains.pop() {
            self.count_node(node_domain, -1);
        }
    }

    /// Works out the node's domain again, after it has been closed or reopened.
    pub fn update_node(&mut self, id: NodeId, node_info: &NodeInfo) {
        self.count_node(self.node_domains[id], -1);
        self.node_domains[id] = self.locate(id, node_info);
        self.count_node(self.node_domains[id], 1);
    }

    fn count_node(&mut self, node_domain: NodeDomain, delta: i32) {
        if let Some(domain) = node_domain.counted_domain() {
            self.nodes_per_domain.add(domain, delta);
        }
    }

    #[inline]
    fn locate(&mut self, id: NodeId, node_info: &NodeInfo) -> NodeDomain {
        let Some(node) = node_info.node else { return NodeDomain::NONE };
        // The new nodes of one template have the very same labels, so no scope can tell them apart.
        let profile_decides = !node_info.closed && (!self.singles_out_nodes || node_info.is_new);
        let from_labels = match self.by_profile.get(node_info.profile_id) {
            Some(known) if profile_decides => known,
            _ => self.read_labels(node, node_info),
        };
        if profile_decides {
            self.by_profile.insert(node_info.profile_id, from_labels);
        }
        if !from_labels.is_own_domain {
            return from_labels.domain;
        }
        if node_info.domains_only || from_labels.domain.domain().is_none() {
            return NodeDomain::NONE;
        }
        let own = FIRST_NEW_HOST_DOMAIN + id as Domain;
        if from_labels.domain.counted_domain().is_some() {
            NodeDomain::counted(own)
        } else {
            NodeDomain::uncounted(own)
        }
    }

    fn read_labels(&mut self, node: &Node, node_info: &NodeInfo) -> FromLabels {
        // A template gives its own name to every label whose value differs from node to node.
        let is_own_domain = node_info.is_new && (self.by_host || node.labels.get(&self.scope.key) == Some(&node.name));
        FromLabels { domain: self.look_up(node, node_info), is_own_domain }
    }

    fn look_up(&mut self, node: &Node, node_info: &NodeInfo) -> NodeDomain {
        if self.scope.selected_by.is_some_and(|rules| !rules.selects(node)) {
            return NodeDomain::NONE;
        }
        let Some(value) = node.labels.get(&self.scope.key) else { return NodeDomain::NONE };
        let domain = self.domain_of_value(value);
        let tolerates_node = |rules: &NodeRules| {
            rules.untolerated(node).is_none()
                && (!node_info.closed || rules.tolerates(&Taint::no_schedule(keys::TO_BE_DELETED_TAINT)))
        };
        let counts = self.scope.required_keys.iter().all(|key| node.labels.get(key).is_some())
            && self.scope.tolerated_by.is_none_or(tolerates_node);
        if counts { NodeDomain::counted(domain) } else { NodeDomain::uncounted(domain) }
    }

    fn domain_of_value(&mut self, value: &Name) -> Domain {
        if let Some(domain) = self.domains_by_value.get(value) {
            return *domain;
        }
        let domain = self.domains_by_value.len() as Domain;
        self.domains_by_value.insert(value.clone(), domain);
        domain
    }
}
