//! Capacity that ProvisioningRequests check for or ask for.

use tideline_core::model::Kind;

use super::fixture::*;
use crate::network::{Crash, Faultless};

const ON: &str = "--enable-provisioning-requests";
const CHECK: &str = "check-capacity";
const ATOMIC: &str = "best-effort-atomic-scale-up";

fn request(name: &str, class: &str, count: u32) -> Object {
    let sets = format!("podSets: [{{podTemplateRef: {{name: big}}, count: {count}}}]");
    object(
        "ProvisioningRequest",
        name,
        &format!("spec: {{provisioningClassName: {class}.autoscaling.x-k8s.io, {sets}}}"),
    )
}

fn serving(setup: Setup) -> Setup {
    setup.flags(ON).with(pod_template("big", "3500m"))
}

/// The latest condition.
fn verdict(run: &Run<Faultless>, name: &str) -> String {
    run.conditions(Kind::ProvisioningRequest, name).pop().unwrap_or_default()
}

fn consumers(request: &str, count: u32) -> Object {
    big("job", count).annotated("autoscaling.x-k8s.io/consume-provisioning-request", request)
}

#[test]
fn an_atomic_request_is_scaled_up_for_in_one_step_and_is_provisioned_only_once_its_nodes_are_ready() {
    let mut run = serving(group("a", "")).with(request("train", ATOMIC, 4)).after("30s");
    assert_eq!(
        (run.raises(), verdict(&run, "train")),
        (vec!["a 0>4".into()], "Provisioned False CapacityIsNotProvisioned".into())
    );
    let conditions = run.wait("1m").conditions(Kind::ProvisioningRequest, "train");
    assert_eq!(conditions, ["Accepted True Accepted", "Provisioned True CapacityIsProvisioned"]);
    assert_eq!(run.apply(consumers("train", 4)).wait("1s").pending(), 0);
    assert_eq!(run.wait("1h").raises(), ["a 0>4"], "the consumers take the booked room, and no more");
}

#[test]
fn a_request_whose_pods_must_share_a_zone_is_met_in_one_that_holds_them_all() {
    let term = "labelSelector: {matchLabels: {app: job}}, topologyKey: topology.kubernetes.io/zone";
    let affinity = format!("podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}");
    let together = format!("template: {{metadata: {{labels: {{app: job}}}}, spec: {{affinity: {{{affinity}}}}}}}");
    let setup = group("a", "zones: [us-east-1a], min: 1, max: 2").group("b", "zones: [us-east-1b]").flags(ON);
    let run = setup.with(pod_template("big", "3500m").patch(&together)).with(request("train", ATOMIC, 4)).after("3m");
    assert_eq!(
        (run.raises(), verdict(&run, "train")),
        (vec!["b 0>4".into()], "Provisioned True CapacityIsProvisioned".into())
    );
}

#[test]
fn a_booking_holds_its_nodes_for_ten_minutes_and_late_consumers_still_get_nodes() {
    let eager = "--scale-down-unneeded-time=1m --scale-down-delay-after-add=0s";
    let mut run = serving(group("a", "")).flags(eager).with(request("train", ATOMIC, 2)).after("11m");
    assert_eq!(run.sizes(), [2]);
    assert_eq!(
        (run.wait("3m").sizes(), verdict(&run, "train")),
        (vec![0], "BookingExpired True CapacityReservationTimeExpired".into())
    );
    assert_eq!(run.apply(consumers("train", 2)).wait("2m").pending(), 0);
}

#[test]
fn consumers_that_have_finished_do_not_renew_the_booking() {
    let eager = "--scale-down-unneeded-time=1m --scale-down-delay-after-add=0s";
    let mut run = serving(group("a", "")).flags(eager).with(request("train", ATOMIC, 3)).after("2m");
    assert_eq!(run.apply(consumers("train", 2)).wait("1m").delete("job").wait("3m").sizes(), [1]);
}

#[test]
fn no_node_is_added_for_a_request_that_cannot_be_met_whole_and_it_is_tried_again_ever_more_slowly() {
    let mut run = serving(group("a", "max: 3")).with(request("train", ATOMIC, 4)).after("2m");
    assert_eq!((run.launched(), verdict(&run, "train")), (0, "Provisioned False CapacityIsNotFound".into()));
    let said = run.notices().last().unwrap().1.to_string();
    assert!(said.ends_with("room for 3 of its 4 pods: 1 max node group size reached"), "{said}");
    // It is tried at 0, 1, 3 and 7 minutes.
    run.wait("90s").cloud_group("a").spec.max = 4;
    assert_eq!([run.wait("3m").launched(), run.wait("1m").launched()], [0, 4]);
}

#[test]
fn a_request_expires_after_a_week_or_without_its_template() {
    let slow = "--scan-interval=10m";
    let mut run = serving(group("a", "max: 3")).flags(slow).with(request("train", ATOMIC, 4)).after("167h");
    assert_eq!(verdict(&run, "train"), "Provisioned False CapacityIsNotFound");
    assert_eq!(verdict(run.wait("2h"), "train"), "Failed True Expired");

    let mut run = group("a", "").flags(ON).with(request("train", ATOMIC, 1)).after("1m");
    assert_eq!(
        [verdict(&run, "train"), verdict(run.wait("2m"), "train")],
        ["Provisioned False CapacityIsNotProvisioned", "Failed True FailedToCreatePods"]
    );
    let run = serving(group("a", "")).with(request("train", ATOMIC, u32::MAX)).after("1s");
    assert_eq!(verdict(&run, "train"), "Failed True FailedToCreatePods");
}

#[test]
fn what_was_delivered_goes_at_once_if_the_rest_cannot_be_had_and_is_kept_if_it_can() {
    let halves = |fallback: &str| {
        let setup = serving(group("a", "max: 2").group("b", "max: 2, outages: [{}]").group("c", fallback));
        let setup = setup.flags("--expander=priority").with(priorities("2: [a, b], 1: [c]"));
        setup.with(request("train", ATOMIC, 4)).after("3m")
    };
    let run = halves("max: 0");
    assert_eq!(
        (run.launched(), run.sizes(), verdict(&run, "train")),
        (2, vec![0, 0, 0], "Provisioned False CapacityIsNotFound".into())
    );
    let run = halves("max: 2");
    assert_eq!((run.sizes(), verdict(&run, "train")), (vec![2, 0, 2], "Provisioned True CapacityIsProvisioned".into()));
}

#[test]
fn a_request_larger_than_one_step_is_scaled_up_for_in_several_and_a_successor_adds_no_node_twice() {
    let mut run =
        serving(group("a", "")).flags("--max-nodes-per-scaleup=2").with(request("train", ATOMIC, 5)).after("20s");
    assert_eq!(run.raises(), ["a 0>2", "a 2>4", "a 4>5"]);
    run.sim.crash(Crash { downtime: time("15s"), keeps_state: false });
    assert_eq!(
        (verdict(run.wait("2m"), "train"), run.launched()),
        ("Provisioned True CapacityIsProvisioned".into(), 5)
    );
}

#[test]
fn a_check_never_scales_and_two_requests_never_get_the_same_room() {
    let setup =
        serving(group("a", "size: 3, min: 3")).with(request("first", CHECK, 2)).with(request("second", CHECK, 2));
    let mut run = setup.with(request("third", CHECK, 2).patch("spec: {parameters: {noRetry: 'true'}}")).after("1m");
    assert_eq!(
        ["first", "second", "third"].map(|name| verdict(&run, name)),
        ["Provisioned True CapacityIsFound", "Provisioned False CapacityIsNotFound", "Failed True CapacityIsNotFound"]
    );
    assert_eq!((verdict(run.wait("15m"), "second"), run.sizes()), ("Provisioned True CapacityIsFound".into(), vec![3]));
}

#[test]
fn a_request_for_another_class_or_instance_is_left_alone() {
    let served = |flags: &str| {
        let addressed = request("named", CHECK, 1).patch("spec: {parameters: {processorInstance: blue-}}");
        let setup = serving(group("a", "size: 4")).flags(flags).with(request("plain", CHECK, 1)).with(addressed);
        let run =
            setup.with(request("prefixed", "blue-check-capacity", 1)).with(request("other", "queued", 1)).after("1m");
        ["plain", "named", "prefixed", "other"].map(|name| !verdict(&run, name).is_empty())
    };
    assert_eq!(served(""), [true, false, false, false]);
    assert_eq!(served("--check-capacity-processor-instance=blue-"), [false, true, true, false]);
    assert_eq!(served("--enable-provisioning-requests=false"), [false; 4]);
}
