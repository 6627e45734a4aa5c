//! Keeps a node cordoned for as long as an operator asks for its drain, so that no pod lands on it while room is made
//! for those that it has.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Cluster, Name, Time};
use crate::planner::controls::RequestedDrains;
use crate::planner::groups::Groups;
use crate::planner::types::{Action, NodeEdit, Outbox};

/// A node that the watch does not show cordoned by then is cordoned again.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// The last attempt to cordon each node whose drain is asked for.
#[derive(Clone, Default)]
pub(super) struct DrainCordons(BTreeMap<Name, Attempt>);

#[derive(Clone, Default)]
struct Attempt {
    awaits_reply: bool,
    not_before: Time,
    error: Option<String>,
}

impl DrainCordons {
    /// Cordons the nodes that take pods. A node outside the managed groups is left alone, as it cannot be removed.
    pub fn advance(&mut self, drains: &RequestedDrains, cluster: &Cluster, groups: &Groups, out: &mut Outbox) {
        self.0.retain(|node, _| drains.contains_key(node));
        let nodes = drains.keys().filter_map(|node| cluster.node(node));
        for node in nodes.filter(|node| !node.unschedulable && groups.of_instance(&node.instance).is_some()) {
            let attempt = self.0.entry(node.name.clone()).or_default();
            if !attempt.awaits_reply && out.reached(attempt.not_before) {
                attempt.awaits_reply = true;
                out.act(Action::EditNode { node: node.name.clone(), edit: NodeEdit::Cordon });
            }
        }
    }

    pub fn on_cordoned(&mut self, node: &str, result: &Result<(), String>, now: Time) {
        if let Some(attempt) = self.0.get_mut(node) {
            *attempt = Attempt { awaits_reply: false, not_before: now + RETRY_DELAY, error: result.clone().err() };
        }
    }

    /// Why the last attempt to cordon the node failed, if it did.
    pub fn error(&self, node: &str) -> Option<&str> {
        self.0.get(node)?.error.as_deref()
    }
}
