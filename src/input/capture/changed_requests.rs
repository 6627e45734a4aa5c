//! Gives running pods the requests of a manifest that has not been applied, as they would be after its rollout.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use tideline_cloudprovider::notation::Quantity;
use tideline_core::decode::{decode, quantity_in};
use tideline_core::model::{Key, Kind, Name, Object, Pod, Resources};
use tideline_core::text::{counted, some_of};

use super::contents::Capture;
use super::stored::Stored;

/// Resizes each pod to the template that comes with it. A pod stays on its node if it still fits, and is pending if not.
pub(super) fn apply<'t>(capture: &mut Capture, pods: impl Iterator<Item = (Key, &'t Value)>) -> Result<()> {
    let mut resized = Vec::new();
    for (key, template) in pods {
        let mut pod = capture.object(Kind::Pod, &key);
        if adopt_requests(&mut pod, template) {
            resized.push((key, pod));
        }
    }
    if resized.is_empty() {
        return Ok(());
    }
    for (key, _) in &resized {
        capture.objects.remove(&(Kind::Pod, key.clone()));
    }
    let mut free = free_room(capture);
    let mut displaced = 0;
    for (_, json) in &mut resized {
        let mut stored = Stored::new(Kind::Pod, json)?;
        if let Some(Object::Pod(pod)) = &stored.decoded.object
            && !take_room(pod, &mut free)
        {
            displaced += 1;
            json["spec"]["nodeName"].take();
            json["status"] = unschedulable();
            stored = Stored::new(Kind::Pod, json)?;
        }
        capture.put(stored);
    }
    let names = some_of(resized.iter().map(|(key, _)| key));
    let mut note = format!("the manifests change the requests of {}: {names}", counted(resized.len(), "pod"));
    if displaced > 0 {
        note += &format!("; taken to be pending, for lack of room on their nodes: {displaced}");
    }
    capture.notes.push(note);
    Ok(())
}

/// The status of a pod for which the scheduler has found no node.
pub(super) fn unschedulable() -> Value {
    json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]})
}

/// Returns whether anything changed. What the template does not state stays, as admission may have added it.
fn adopt_requests(pod: &mut Value, template: &Value) -> bool {
    let mut has_changed = false;
    for list in ["containers", "initContainers"] {
        let Some(containers) = pod["spec"].get_mut(list).and_then(Value::as_array_mut) else { continue };
        for wanted in template["spec"][list].as_array().into_iter().flatten() {
            let Some(container) = containers.iter_mut().find(|container| container["name"] == wanted["name"]) else {
                has_changed |= !requests_of(wanted).is_empty();
                containers.push(wanted.clone());
                continue;
            };
            let present = requests_of(container);
            let mut requests = present.clone();
            requests.extend(requests_of(wanted));
            let amounts = |requests: &BTreeMap<String, Value>| Vec::from_iter(requests.values().map(millis));
            if amounts(&requests) != amounts(&present) {
                container["resources"] = json!({"requests": requests});
                has_changed = true;
            }
        }
    }
    // The status has what the kubelet has allocated so far, which would still count.
    if let Some(status) = pod["status"].as_object_mut() {
        status.retain(|field, _| field != "containerStatuses" && field != "initContainerStatuses");
    }
    has_changed
}

/// A limit stands in for a missing request.
fn requests_of(container: &Value) -> BTreeMap<String, Value> {
    let stated = ["limits", "requests"].into_iter().filter_map(|field| container["resources"][field].as_object());
    stated.flatten().map(|(name, amount)| (name.clone(), amount.clone())).collect()
}

fn millis(amount: &Value) -> Option<i64> {
    quantity_in(amount).map(Quantity::millis)
}

fn free_room(capture: &Capture) -> BTreeMap<Name, Resources> {
    let decoded =
        |kind| capture.all(kind).filter_map(move |(_, json)| decode(kind, json.get().as_bytes()).ok()?.object);
    let mut free = BTreeMap::new();
    for object in decoded(Kind::Node).chain(decoded(Kind::Pod)) {
        match object {
            Object::Node(node) => drop(free.insert(node.name, node.allocatable)),
            Object::Pod(pod) => {
                if let Some(room) = pod.node().and_then(|node| free.get_mut(node)) {
                    room.subtract(&pod.needs.requests);
                }
            }
            _ => {}
        }
    }
    free
}

/// Returns false if the pod has a node, and no longer fits it.
fn take_room(pod: &Pod, free: &mut BTreeMap<Name, Resources>) -> bool {
    let Some(room) = pod.node().and_then(|node| free.get_mut(node)) else { return true };
    let fits = room.holds(&pod.needs.requests);
    if fits {
        room.subtract(&pod.needs.requests);
    }
    fits
}
