//! Tainting and cordoning a node, and undoing exactly that.

use serde_json::{Value, json};

use crate::decode::apply_edit;
use crate::decode::fixtures::{cluster_of, manifest};
use crate::model::{RemovalRecord, Time, keys};
use crate::planner::NodeEdit;

const MARK: NodeEdit = NodeEdit::Mark { at: Time::from_seconds(99), cordon: true };
const UNMARK: NodeEdit = NodeEdit::Unmark { uncordon_unrecorded: true };
const SOFTEN: NodeEdit = NodeEdit::AddSoftTaint { since: Time::from_seconds(42) };

fn node() -> Value {
    let taints = json!([{"key": "dedicated", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z", "new": 1}]);
    let metadata = json!({"resourceVersion": "7", "labels": {"a": "b"}, "annotations": {"c": "d"}});
    manifest("Node", "n", json!({"metadata": metadata, "spec": {"taints": taints, "notYetInvented": [1, {"x": null}]}}))
}

fn edited(mut node: Value, edits: &[NodeEdit]) -> Value {
    for edit in edits {
        let before = node.clone();
        assert_eq!(apply_edit(&mut node, *edit), node != before, "{edit:?} misreports a change to {before}");
    }
    node
}

#[test]
fn marking_taints_cordons_leaves_load_balancers_and_records_it() {
    let cluster = cluster_of([&edited(node(), &[MARK])]);
    let node = cluster.node("n").unwrap();
    let taint = node.taint(keys::TO_BE_DELETED_TAINT).unwrap();
    assert!(taint.blocks_scheduling() && taint.value == "99" && node.unschedulable);
    assert!(node.labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS).is_some());
    let record = RemovalRecord { version: 1, cordoned: true, excluded_from_load_balancers: true };
    assert_eq!(node.removal_record, Some(record));
}

#[test]
fn undoing_an_edit_restores_the_node_exactly_unknown_fields_included() {
    let without_cordon = NodeEdit::Mark { at: Time::from_seconds(1), cordon: false };
    assert!(edited(node(), &[without_cordon])["spec"]["unschedulable"].is_null());
    let exit_taints = [3, 1, 1, 2, 0].map(NodeEdit::SetExitTaints);
    for edits in
        [&[MARK, UNMARK][..], &[without_cordon, MARK, MARK, UNMARK], &[SOFTEN, NodeEdit::RemoveSoftTaint], &exit_taints]
    {
        assert_ne!(edited(node(), &edits[..1]), node());
        assert_eq!(edited(node(), edits), node());
    }
}

#[test]
fn an_operators_cordon_and_label_are_left_alone() {
    let mut guarded = node();
    guarded["spec"]["unschedulable"] = json!(true);
    guarded["metadata"]["labels"][keys::EXCLUDE_FROM_LOAD_BALANCERS] = json!("mine");
    assert_eq!(edited(guarded.clone(), &[MARK, MARK, UNMARK, UNMARK]), guarded);
}

#[test]
fn every_edit_is_idempotent_even_on_a_bare_node() {
    for start in [node(), edited(node(), &[SOFTEN, MARK]), json!({"metadata": {"name": "n", "labels": null}})] {
        for edit in [MARK, UNMARK, SOFTEN, NodeEdit::RemoveSoftTaint] {
            assert_eq!(edited(start.clone(), &[edit, edit]), edited(start.clone(), &[edit]));
        }
    }
}

#[test]
fn a_taint_keeps_the_time_at_which_it_was_first_added() {
    let later = Time::from_seconds(500);
    let again = [NodeEdit::AddSoftTaint { since: later }, NodeEdit::Mark { at: later, cordon: true }];
    let marked = edited(node(), &[SOFTEN, MARK]);
    assert_eq!(edited(marked.clone(), &again), marked);
}

#[test]
fn cluster_autoscalers_cordon_is_lifted_only_when_asked() {
    let spec = json!({"unschedulable": true, "taints": [{"key": keys::TO_BE_DELETED_TAINT, "effect": "NoSchedule"}]});
    let unmarked = |uncordon_unrecorded| edited(json!({"spec": spec}), &[NodeEdit::Unmark { uncordon_unrecorded }]);
    assert_eq!(unmarked(true)["spec"], json!({"taints": []}));
    assert_eq!(unmarked(false)["spec"], json!({"taints": [], "unschedulable": true}));
}

#[test]
fn a_damaged_record_undoes_only_the_taint() {
    let mut marked = edited(node(), &[MARK]);
    marked["metadata"]["annotations"][keys::REMOVAL_RECORD] = json!("{oops");
    let cluster = cluster_of([&edited(marked, &[UNMARK])]);
    let node = cluster.node("n").unwrap();
    assert!(node.unschedulable && !node.is_marked_for_removal() && node.removal_record.is_none());
}
