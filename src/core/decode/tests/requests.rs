//! A pod's effective requests.

use serde_json::{Value, json};

use super::pod;
use crate::model::Resources;

fn requests(spec: Value) -> Resources {
    pod(json!({"spec": spec})).needs.requests.clone()
}

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(name: &str, cpu: &str) -> Value {
    json!({"name": name, "restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn a_pod_without_requests_still_takes_a_slot() {
    assert_eq!(requests(json!({"containers": [{"name": "a"}]})), Resources::from_iter([("pods", 1)]));
}

#[test]
fn an_init_container_runs_beside_only_the_sidecars_before_it() {
    let cpu = |init: &[Value]| {
        requests(json!({"initContainers": init, "containers": [container("app", "2")], "overhead": {"cpu": "250m"}}))
            .cpu
    };
    assert_eq!(cpu(&[container("a", "3"), sidecar("s", "1"), container("b", "2.5")]), 3750);
    assert_eq!(cpu(&[container("a", "3.25"), sidecar("s", "1")]), 3500);
    assert_eq!(cpu(&[container("a", "1"), sidecar("s", "1"), sidecar("t", "1")]), 4250);
}

#[test]
fn each_resource_takes_its_own_peak() {
    let found = requests(json!({
        "initContainers": [{"name": "i", "resources": {"requests": {"cpu": "3", "memory": "1Ki"}}}],
        "containers": [{"name": "a", "resources": {"requests": {"cpu": "1", "memory": "2Ki"}}}],
        "ephemeralContainers": [container("debug", "9")],
    }));
    assert_eq!((found.cpu, found.memory), (3000, 2048));
}

#[test]
fn amounts_are_summed_before_they_are_rounded_and_may_be_bare_numbers() {
    let part = json!({"name": "a", "resources": {"requests": {"memory": "400m", "cpu": 0.25, "ephemeral-storage": 7}}});
    let found = requests(json!({"containers": [part, part]}));
    assert_eq!((found.memory, found.cpu, found.storage), (1, 500, 14));
}

#[test]
fn a_limit_stands_in_only_for_a_missing_request() {
    let resources = json!({"requests": {"cpu": "0"}, "limits": {"cpu": "4", "memory": "1Ki", "nvidia.com/gpu": 1}});
    assert_eq!(
        requests(json!({"containers": [{"name": "a", "resources": resources}]})),
        Resources::from_iter([("pods", 1), ("memory", 1024), ("nvidia.com/gpu", 1)])
    );
}

#[test]
fn pod_level_requests_replace_only_what_they_name_and_overhead_comes_on_top() {
    let found = requests(json!({
        "resources": {"requests": {"cpu": "3", "hugepages-2Mi": "4Mi", "ephemeral-storage": "9"}},
        "containers": [{"name": "a", "resources": {"requests": {"cpu": "1", "memory": "5", "ephemeral-storage": "2"}}}],
        "overhead": {"cpu": "100m"},
    }));
    assert_eq!((found.cpu, found.memory, found.storage, found.get("hugepages-2Mi")), (3100, 5, 2, 4 << 20));
}

#[test]
fn a_pod_level_limit_stands_in_where_no_container_asks_and_always_for_huge_pages() {
    let found = requests(json!({
        "resources": {"limits": {"cpu": "3", "memory": "8", "hugepages-2Mi": "8Mi"}},
        "containers": [{"name": "a", "resources": {"limits": {"cpu": "1", "hugepages-2Mi": "2Mi"}}}],
    }));
    assert_eq!((found.cpu, found.memory, found.get("hugepages-2Mi")), (1000, 8, 8 << 20));
}

#[test]
fn a_resize_holds_the_most_of_wanted_allocated_and_applied_unless_it_is_infeasible() {
    let reserved = |wanted: &str, allocated: &str, applied: &str, mut status: Value| {
        let state = |name| json!([{"name": name, "allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": applied}}}]);
        (status["containerStatuses"], status["initContainerStatuses"]) = (state("a"), state("s"));
        let spec =
            json!({"nodeName": "n", "containers": [container("a", wanted)], "initContainers": [sidecar("s", wanted)]});
        pod(json!({"spec": spec, "status": status})).needs.requests.cpu / 2
    };
    let pending = |reason| json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]});
    assert_eq!(reserved("1", "1", "3", json!({})), 3000);
    assert_eq!(reserved("1", "2", "1", json!({})), 2000);
    assert_eq!(reserved("4", "1", "1", pending("Deferred")), 4000);
    assert_eq!(reserved("4", "1", "1", pending("Infeasible")), 1000);
    assert_eq!(reserved("4", "1", "1", json!({"resize": "Infeasible"})), 1000);
}

#[test]
fn a_pod_level_shrink_frees_nothing_until_it_is_applied() {
    let spec = json!({"nodeName": "n", "resources": {"requests": {"cpu": "1"}}});
    let status = json!({"resources": {"requests": {"cpu": "2"}}});
    assert_eq!(pod(json!({"spec": spec, "status": status})).needs.requests.cpu, 2000);
}

#[test]
fn an_absurd_request_can_be_charged_and_refunded_exactly() {
    let absurd = requests(json!({"containers": [container("a", "8Ei"), container("b", "8Ei")]}));
    let mut total = Resources::from_iter([("cpu", 7)]);
    (0..250).for_each(|_| total.add(&absurd));
    (0..250).for_each(|_| total.subtract(&absurd));
    assert_eq!(total.cpu, 7);
}
