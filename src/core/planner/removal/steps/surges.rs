//! The step of a removal in which the node's lone replicas get their replacements, before any pod is evicted.

use super::{Context, Removal};
use crate::model::Pod;
use crate::planner::removal::surge::Surge;
use crate::planner::types::Outbox;

impl Removal {
    /// Begins a surge for each of the node's pods that needs one and has had none. Returns whether there is any.
    pub(super) fn begin_surges(&mut self, pods: &[Pod], context: &Context, out: &mut Outbox) -> bool {
        let rules = context.drainability(out.now);
        let before = self.surges.len();
        for pod in pods.iter().filter(|pod| rules.is_surged(pod)) {
            if !self.has_surged(pod) {
                self.surges.push(Surge::begin(&self.info.node, pod.clone(), out));
            }
        }
        self.surges.len() > before
    }

    pub(super) fn has_surged(&self, pod: &Pod) -> bool {
        self.surges.iter().any(|surge| surge.old.uid == pod.uid)
    }

    /// Returns whether all surges are over. From then on, the usual rules apply to the pod of one that has failed.
    pub(super) fn advance_surges(&mut self, context: &mut Context, out: &mut Outbox) -> bool {
        let timeout = context.settings.drainability.surge_timeout.unwrap_or_default();
        let now = out.now;
        for surge in &mut self.surges {
            let budget_allows = |pod: &Pod| context.drainability(now).budget_allows(pod);
            surge.advance(&self.info.node, context.cluster, timeout, budget_allows, out);
            if surge.has_failed() {
                context.failed_surges.record(&surge.old, now);
            }
        }
        self.surges.iter().all(Surge::is_over)
    }
}
