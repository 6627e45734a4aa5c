//! Limits the length of the lists in an object. The API server limits only an object's bytes, but the work of a scan
//! grows with its lists.
//!
//! An object past a limit is set aside: the long list is dropped as it is decoded, and what is left of the object errs
//! on the side of leaving nodes alone. Each limit is far above what workloads need.

use std::sync::Arc;

use crate::model::{
    Excess, HashSet, Name, Needs, NodeRules, Object, Pod, PodSelector, PodTerm, Selector, SubgroupPolicy,
};

struct Limit {
    /// What the list holds, in the plural.
    what: &'static str,
    max: usize,
}

const LABELS: Limit = Limit { what: "labels", max: 1000 };
const RESOURCES: Limit = Limit { what: "extended resources", max: 128 };
const TOLERATIONS: Limit = Limit { what: "tolerations", max: 1000 };
const AFFINITY_TERMS: Limit = Limit { what: "pod affinity terms", max: 128 };
const ANTI_AFFINITY_TERMS: Limit = Limit { what: "pod anti-affinity terms", max: 128 };
const SPREAD_CONSTRAINTS: Limit = Limit { what: "topology spread constraints", max: 32 };
const TOPOLOGY_KEYS: Limit = Limit { what: "topology keys", max: 32 };
const REQUIREMENTS: Limit = Limit { what: "selector requirements", max: 2000 };
const VALUES: Limit = Limit { what: "selector values", max: 20_000 };
const HOST_PORTS: Limit = Limit { what: "host ports", max: 4096 };
const INLINE_DISKS: Limit = Limit { what: "inline disks", max: 128 };
const VOLUME_CLAIMS: Limit = Limit { what: "volume claims", max: 512 };
const RESOURCE_CLAIMS: Limit = Limit { what: "resource claims", max: 128 };
const POD_SETS: Limit = Limit { what: "pod sets", max: 128 };
const SUBGROUP_POLICIES: Limit = Limit { what: "subgroup policies", max: 128 };

impl Limit {
    fn check(&self, count: usize) -> Result<(), Excess> {
        if count <= self.max { Ok(()) } else { Err(Excess { what: self.what, count, limit: self.max }) }
    }
}

/// Cuts down an object that is past a limit, or drops it, and returns the first such limit.
pub(super) fn enforce(object: &mut Option<Object>) -> Option<Excess> {
    match object.as_mut()? {
        Object::Pod(pod) => enforce_on_pod(pod),
        Object::DaemonSet(set) => enforce_on_pod(&mut set.pod),
        Object::PodTemplate(template) => enforce_on_pod(&mut template.pod),
        Object::Budget(budget) => {
            let excess = check_selectors(budget.pods.selectors()).err()?;
            // It may select any pod of its namespace, so none of those is evicted.
            (budget.pods.labels, budget.disruptions_allowed) = (Selector::default(), 0);
            Some(excess)
        }
        Object::Claim(claim) => {
            let excess = check_selectors([&claim.selector]).err()?;
            claim.selector = Selector::nothing();
            Some(excess)
        }
        Object::ProvisioningRequest(request) => drop_object_if(POD_SETS.check(request.pod_sets.len()), object),
        Object::Buffer(buffer) => drop_object_if(RESOURCES.check(buffer.limits.len()), object),
        Object::PodGroup(group) => drop_object_if(check_subgroups(&group.subgroups), object),
        _ => None,
    }
}

fn drop_object_if(checked: Result<(), Excess>, object: &mut Option<Object>) -> Option<Excess> {
    let excess = checked.err()?;
    *object = None;
    Some(excess)
}

/// Drops only the lists that are too long, so that a running pod still uses its resources and repels other pods.
pub(super) fn enforce_on_pod(pod: &mut Pod) -> Option<Excess> {
    let needs: &mut Needs = Arc::make_mut(&mut pod.needs);
    // These lists can keep other pods off a node, so dropping one hides conflicts from the scheduler simulation.
    let conflicts = [
        clear_if(check_terms(&ANTI_AFFINITY_TERMS, needs.anti_affinity.iter()), &mut needs.anti_affinity),
        clear_if(HOST_PORTS.check(needs.ports.len()), &mut needs.ports),
        clear_if(INLINE_DISKS.check(needs.disks.len()), &mut needs.disks),
        clear_if(VOLUME_CLAIMS.check(pod.claims.len()), &mut pod.claims),
    ];
    let resources = RESOURCES.check(needs.requests.extended().count());
    let rules = check_rules(&needs.rules);
    let others = [
        clear_if(check_terms(&AFFINITY_TERMS, needs.affinity.iter()), &mut needs.affinity),
        clear_if(check_terms(&SPREAD_CONSTRAINTS, needs.spread.iter().map(|spread| &spread.term)), &mut needs.spread),
        resources.err(),
        rules.err(),
        LABELS.check(pod.identity.labels.iter().count()).err(),
    ];
    if resources.is_err() || rules.is_err() {
        // The pod now matches no node, so a DaemonSet like this is not counted on any template node.
        needs.rules = Arc::new(NodeRules { selector: Selector::nothing(), ..NodeRules::default() });
    }
    if resources.is_err() && pod.node().is_none() {
        Arc::make_mut(&mut pod.needs).requests.clear_extended();
    }
    let traits = Arc::make_mut(&mut pod.traits);
    let claims = clear_if(RESOURCE_CLAIMS.check(traits.device_claims.len()), &mut traits.device_claims);
    let excess = conflicts.into_iter().chain(others).chain([claims]).flatten().next()?;
    traits.set_aside = Some(Box::new(excess));
    traits.hides_conflicts = conflicts.iter().any(Option::is_some);
    Some(excess)
}

/// Empties the list if its check failed, and returns the limit that it exceeded.
fn clear_if<T>(checked: Result<(), Excess>, list: &mut Box<[T]>) -> Option<Excess> {
    let excess = checked.err()?;
    *list = Box::default();
    Some(excess)
}

fn check_rules(rules: &NodeRules) -> Result<(), Excess> {
    TOLERATIONS.check(rules.tolerations.len())?;
    REQUIREMENTS.check(rules.requirements())?;
    check_selectors(rules.selectors())
}

fn check_terms<'t>(
    limit: &Limit,
    terms: impl ExactSizeIterator<Item = &'t Arc<PodTerm>> + Clone,
) -> Result<(), Excess> {
    limit.check(terms.len())?;
    if terms.len() > TOPOLOGY_KEYS.max {
        TOPOLOGY_KEYS.check(HashSet::<&Name>::from_iter(terms.clone().map(|term| &term.topology_key)).len())?;
    }
    VALUES.check(terms.clone().map(|term| term.pods.namespaces.len()).sum())?;
    check_selectors(terms.map(|term| &term.pods).flat_map(PodSelector::selectors))
}

fn check_subgroups(policies: &[SubgroupPolicy]) -> Result<(), Excess> {
    SUBGROUP_POLICIES.check(policies.len())?;
    REQUIREMENTS.check(policies.iter().map(|policy| policy.label_keys.len()).sum())?;
    check_selectors(policies.iter().map(|policy| &policy.members))
}

fn check_selectors<'s>(selectors: impl IntoIterator<Item = &'s Selector>) -> Result<(), Excess> {
    let mut requirements = 0;
    let mut values = 0;
    for selector in selectors {
        requirements += selector.0.len();
        values += selector.values();
    }
    REQUIREMENTS.check(requirements)?;
    VALUES.check(values)
}
