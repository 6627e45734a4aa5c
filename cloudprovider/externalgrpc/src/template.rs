//! Turns the server's template node into a prediction of the group's next node.

use std::collections::BTreeMap;

use prost::Message;
use tideline_cloudprovider::notation::Quantity;
use tideline_cloudprovider::{GroupTemplate, Machine, ResourceList, Taint, TaintEffect, Zone};

use crate::messages::{TemplateNode, kubernetes};

const HOSTNAME: &str = "kubernetes.io/hostname";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const DEFAULT_MAX_PODS: i64 = 110;

/// The template of a group whose nodes are known only once one has been seen.
pub(crate) fn unknown() -> GroupTemplate {
    let mut template = GroupTemplate { zones: vec![Zone::default()], ..GroupTemplate::default() };
    template.revision = template.digest(&[]);
    template
}

/// Returns the Node in the reply, if there is one.
pub(crate) fn decode(reply: &TemplateNode) -> Result<Option<kubernetes::Node>, String> {
    let bytes = [&reply.node, &reply.old_node].into_iter().find(|bytes| !bytes.is_empty());
    let decode = |bytes: &Vec<u8>| kubernetes::Node::decode(&bytes[..]);
    bytes.map(decode).transpose().map_err(|error| format!("it is not a Node in bare protobuf ({error})"))
}

pub(crate) fn predict(group: &str, node: &kubernetes::Node) -> Result<GroupTemplate, String> {
    let mut capacity = amounts(&node.status.capacity)?;
    let mut allocatable = amounts(&node.status.allocatable)?;
    for (resource, amount) in &capacity {
        allocatable.entry(resource.clone()).or_insert(*amount);
    }
    if let Some(missing) = ["cpu", "memory"].into_iter().find(|resource| !allocatable.contains_key(*resource)) {
        return Err(format!("it has no {missing}"));
    }
    allocatable.entry("pods".into()).or_insert(DEFAULT_MAX_PODS);
    for (resource, amount) in &allocatable {
        capacity.entry(resource.clone()).or_insert(*amount);
    }

    // Servers make up a new name for each template node, and some pick one of the group's zones at random. Such labels
    // stay out of the revision, or nothing that is learned from real nodes would last.
    let name = &node.metadata.name;
    let mut labels = node.metadata.labels.clone();
    labels.retain(|key, value| key != HOSTNAME && (name.is_empty() || name == group || value != name));
    let of_zone = labels.extract_if(.., |key, _| key.ends_with("/zone")).collect();
    let taints = node.spec.taints.iter().filter_map(|taint| {
        Some(Taint { key: taint.key.clone(), value: taint.value.clone(), effect: TaintEffect::named(&taint.effect)? })
    });
    let instance_type = labels.get(INSTANCE_TYPE).filter(|name| !name.is_empty()).map_or(group, String::as_str);
    let mut template = GroupTemplate {
        declared_resources: allocatable.clone(),
        machines: vec![Machine::new(instance_type, capacity, allocatable)],
        zones: vec![Zone { name: String::new(), labels: of_zone }],
        taints: taints.collect(),
        labels,
        revision: String::new(),
    };
    template.revision = template.digest(&[]);
    Ok(template)
}

fn amounts(quantities: &BTreeMap<String, kubernetes::Quantity>) -> Result<ResourceList, String> {
    let mut amounts = ResourceList::new();
    for (resource, quantity) in quantities {
        let quantity: Quantity = quantity.text.parse().map_err(|error| format!("its {resource} {error}"))?;
        amounts.insert(resource.clone(), quantity.amount_of(resource));
    }
    amounts.retain(|_, amount| *amount > 0);
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, zone: &str, cpu: &str) -> kubernetes::Node {
        let mut node = kubernetes::Node::default();
        let labels =
            [(HOSTNAME, name), ("example.com/host", name), ("topology.kubernetes.io/zone", zone), ("pool", "a")];
        node.metadata.name = name.into();
        node.metadata.labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        let capacity = [("cpu", cpu), ("memory", "16Gi"), ("nvidia.com/gpu", "0")];
        node.status.capacity =
            capacity.map(|(name, text)| (name.into(), kubernetes::Quantity { text: text.into() })).into();
        node
    }

    #[test]
    fn the_revision_follows_the_size_and_not_a_made_up_name_or_zone() {
        let revision = |name, zone, cpu| predict("a", &node(name, zone, cpu)).unwrap().revision;
        assert_eq!(revision("a-81", "west-1", "4"), revision("a-27", "west-2", "4"));
        assert_ne!(revision("a-81", "west-1", "4"), revision("a-81", "west-1", "8"));
    }

    #[test]
    fn what_the_node_leaves_out_is_filled_in_and_what_is_wrong_is_named() {
        let template = predict("a", &node("a-81", "west-1", "4")).unwrap();
        let expected = [("cpu", 4000), ("memory", 16 << 30), ("pods", 110)].map(|(name, amount)| (name.into(), amount));
        assert_eq!(template.machines[0].allocatable, ResourceList::from(expected));
        assert_eq!(Vec::from_iter(template.labels.keys()), ["pool"]);
        assert_eq!(predict("a", &node("a-81", "west-1", "0")).unwrap_err(), "it has no cpu");
        assert!(predict("a", &node("a-81", "west-1", "four")).unwrap_err().starts_with(r#"its cpu "four" is not"#));
        assert!(decode(&TemplateNode { node: b"{\"kind\": \"Node\"}".into(), old_node: Vec::new() }).is_err());
    }
}
