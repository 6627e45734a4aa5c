//! Notices the managed nodes that leave the cluster without Tideline having removed them.
//!
//! By the time a Node is deleted, its group may no longer list the instance. So each node's group is remembered here.

use std::sync::Arc;

use tideline_core::model::{Name, Node, Readiness, Time, keys};
use tideline_core::planner::Report;

use super::removals::TERMINATION_FAILED;
use super::{Context, Recorder, one_of_each_workload_first};
use crate::history::History;
use crate::history::entry::{Entry, Facts, Kind, PodName};

/// The nodes as the last scan saw them.
#[derive(Default)]
pub(super) struct ManagedNodes {
    /// This is indexed like the cluster's table of nodes, so a scan compares one pointer for each node.
    by_id: Vec<Option<Seen>>,
    /// How many nodes the groups had. While that stays the same, a node without a group is not looked up again.
    in_groups: u32,
    /// Nodes that have gone while their removal had yet to end.
    gone: Vec<Seen>,
}

struct Seen {
    node: Arc<Node>,
    /// This is empty if no managed group has listed the node's instance.
    group: Name,
    /// Its departure has an entry already.
    is_expected_to_go: bool,
}

impl ManagedNodes {
    pub fn expect_departure(&mut self, node: &str) {
        for seen in self.by_id.iter_mut().flatten().chain(&mut self.gone).filter(|seen| seen.node.name == node) {
            seen.is_expected_to_go = true;
        }
    }

    /// Moves the managed nodes that the cluster no longer has to `gone`.
    fn update(&mut self, report: &Report, Context { cluster, planner, .. }: Context) {
        let in_groups = report.groups.iter().map(|group| group.nodes.registered()).sum();
        let mut has_changed = std::mem::replace(&mut self.in_groups, in_groups) != in_groups;
        self.by_id.resize_with(cluster.slots().len().max(self.by_id.len()), || None);
        for (id, known) in self.by_id.iter_mut().enumerate() {
            let node = cluster.slots().get(id).and_then(|slot| slot.node.as_ref());
            match (known.as_mut(), node) {
                (None, None) => {}
                (Some(seen), Some(node)) if Arc::ptr_eq(&seen.node, node) => {}
                (Some(seen), Some(node)) if is_same_machine(&seen.node, node) => seen.node = Arc::clone(node),
                _ => {
                    let unseen =
                        |node| Seen { node: Arc::clone(node), group: Name::default(), is_expected_to_go: false };
                    self.gone.extend(std::mem::replace(known, node.map(unseen)).filter(|it| !it.group.is_empty()));
                    has_changed = true;
                }
            }
        }
        for seen in self.by_id.iter_mut().flatten().filter(|seen| has_changed && seen.group.is_empty()) {
            seen.group = planner.membership(&seen.node.instance).map(|it| it.group.clone()).unwrap_or_default();
        }
        // A Node that was deleted and has registered again has not gone.
        self.gone.retain(|seen| cluster.node(&seen.node.name).is_none_or(|node| !is_same_machine(&seen.node, node)));
    }
}

fn is_same_machine(before: &Node, after: &Node) -> bool {
    before.name == after.name && before.instance == after.instance
}

impl Recorder {
    pub(super) fn record_departures(&mut self, report: &Report, context: Context) {
        self.managed_nodes.update(report, context);
        let removals = &self.removals;
        let is_settled = |seen: &mut Seen| report.removals_in_flight == 0 || !removals.contains_key(&seen.node.name);
        for seen in self.managed_nodes.gone.extract_if(.., is_settled).filter(|seen| !seen.is_expected_to_go) {
            let mut history = self.history.lock();
            let entry = match history.last_removal_of(&seen.node.instance) {
                Some(last) if last.kind().is_departure() && last.kind() != Kind::Vanished => continue,
                Some(last) if last.kind() == Kind::Removing => gone_after_a_crash(last, context.now),
                _ => vanished(&seen, &history, context),
            };
            history.add(entry);
        }
    }

    /// Closes the entries of the removals that an earlier leader began, and whose nodes went before this one's start.
    pub(super) fn record_missed_departures(&self, Context { cluster, now, .. }: Context) {
        let mut history = self.history.lock();
        let has_gone = |entry: &&Entry| cluster.node(&entry.node).is_none_or(|node| node.instance != entry.instance);
        let open = history.entries().iter().filter(|entry| entry.kind() == Kind::Removing).filter(has_gone);
        for entry in Vec::from_iter(open.map(|begun| gone_after_a_crash(begun, now))) {
            history.add(entry);
        }
    }
}

/// The leader most likely terminated the instance, but it crashed before it had recorded that.
fn gone_after_a_crash(begun: &Entry, now: Time) -> Entry {
    let message =
        format!("during a removal whose leader stopped without warning; that began as {}", begun.why_removed());
    let reason = Entry::LEADER_LOST.into();
    Entry { at: now, ..begun.clone() }.with(|facts| Facts {
        kind: Kind::Vanished,
        reason,
        message: message.into(),
        ..facts
    })
}

fn vanished(Seen { node, group, .. }: &Seen, history: &History, context: Context) -> Entry {
    let (reason, message) = last_signs(node, history);
    let entry = context.about_known_node(Kind::Vanished, node, group);
    let entry = entry.with(|facts| Facts { reason: reason.into(), message: message.into(), ..facts });
    // Pods stay bound to a deleted Node for a while, unless its name has passed to another.
    let pods = context.workload_pods_on(&node.name).filter(|_| context.cluster.node(&node.name).is_none());
    let pods = Vec::from_iter(pods.map(PodName::of));
    Entry { pod_count: pods.len() as u32, pods: one_of_each_workload_first(pods.into_iter()), ..entry }
}

/// What the node's last state says about who took it away. The text is written to follow "the node left the cluster".
fn last_signs(node: &Node, history: &History) -> (&'static str, String) {
    const NOT_OURS: &str = "without Tideline removing it";
    let is_marked = node.taint(keys::TO_BE_DELETED_TAINT).is_some();
    let is_its_warning = |entry: &Entry| entry.kind() == Kind::Interrupted && entry.instance == node.instance;
    if history.entries().iter().any(is_its_warning) {
        ("interrupted", format!("{NOT_OURS}; AWS had warned of that"))
    } else if history.last_removal_of(&node.instance).is_some_and(|last| last.facts.reason == TERMINATION_FAILED) {
        (
            "unconfirmed",
            "after the cloud had failed Tideline's call to terminate it, which may still have taken effect".into(),
        )
    } else if is_marked && node.removal_record.is_some() {
        ("unconfirmed", "while Tideline was removing it, and no termination was recorded".into())
    } else if is_marked {
        ("tainted", format!("{NOT_OURS}; it had Cluster Autoscaler's taint {}", keys::TO_BE_DELETED_TAINT))
    } else if let Some(taint) = node.taints.iter().find(|taint| taint.announces_disruption()) {
        ("tainted", format!("{NOT_OURS}; it had the taint {}", tideline_core::explain::taint(taint)))
    } else if node.unschedulable {
        ("cordoned", format!("{NOT_OURS}; it had been cordoned"))
    } else if node.readiness == Readiness::Ready {
        ("ready", format!("{NOT_OURS}; it was ready until then"))
    } else {
        ("unready", format!("{NOT_OURS}; it was not ready"))
    }
}
