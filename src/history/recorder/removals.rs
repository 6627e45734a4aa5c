//! Follows each removal from its start to its end, as no single notice has all that its entry needs.

use tideline_core::model::{Name, Uid};
use tideline_core::planner::{AbortReason, Notice, RemovalInfo, RemovalReason};

use super::{Context, Recorder, one_of_each_workload_first, with_origin};
use crate::history::entry::{Entry, Facts, Kind, PodName};

/// The reason of a failed removal whose instance may have been terminated all the same.
pub(super) const TERMINATION_FAILED: &str = "terminationFailed";

/// What is known of a removal under way.
pub(super) struct Removal {
    /// The node as it was at the start. By the end, it and its price may be unknown.
    start: Entry,
    /// The pods that were on the node then, and have not been evicted.
    remaining: Vec<(Uid, PodName)>,
    evicted: Vec<PodName>,
}

impl Removal {
    fn begin(node: &Name, context: Context) -> Self {
        let remaining = context.workload_pods_on(node).map(|pod| (pod.uid, PodName::of(pod))).collect();
        Self { start: context.about_node(Kind::Removing, node), remaining, evicted: Vec::new() }
    }

    fn end(self, kind: Kind, context: Context) -> Entry {
        let pod_count = self.evicted.len() as u32;
        let pods = one_of_each_workload_first(self.evicted.into_iter());
        Entry { at: context.now, pod_count, pods, ..self.start }.with(|facts| Facts { kind, ..facts })
    }
}

impl Recorder {
    /// Takes note of a step of a removal, and returns an entry if that step is its start or its end.
    pub(super) fn follow_removal(&mut self, notice: &Notice, context: Context) -> Option<Entry> {
        match notice {
            Notice::RemovalStarted { removal: info, utilization, .. } => {
                let mut removal = Removal::begin(&info.node, context);
                if !info.empty {
                    removal.start.utilization = Some((utilization.value * 100.0).round() as u16);
                    removal.start = removal.start.with(|it| Facts { resource: utilization.resource.clone(), ..it });
                }
                let pods = one_of_each_workload_first(removal.remaining.iter().map(|(_, pod)| pod.clone()));
                let entry = Entry { pod_count: removal.remaining.len() as u32, pods, ..removal.start.clone() };
                self.removals.insert(info.node.clone(), removal);
                Some(with_reason(entry, info, context))
            }
            // The drain of an interrupted node has no notice of its start.
            Notice::NodeMarked { node } => {
                self.removals.entry(node.clone()).or_insert_with(|| Removal::begin(node, context));
                None
            }
            Notice::PodEvicted { node, pod, .. } => {
                let Removal { remaining, evicted, .. } = self.removals.get_mut(node)?;
                match remaining.iter().position(|(uid, _)| *uid == pod.uid) {
                    Some(index) => evicted.push(remaining.swap_remove(index).1),
                    None => {
                        evicted.extend(context.cluster.pod(pod.uid).filter(|it| !it.belongs_to_node()).map(PodName::of))
                    }
                }
                None
            }
            Notice::NodeRemoved { removal: info, .. } => {
                self.managed_nodes.expect_departure(&info.node);
                Some(with_reason(self.end_removal(Kind::Removed, &info.node, context), info, context))
            }
            Notice::NodeVacated { node } => {
                self.managed_nodes.expect_departure(node);
                let reason = RemovalReason::Interrupted;
                Some(self.end_removal(Kind::Vacated, node, context).with(|facts| Facts {
                    reason: reason.name().into(),
                    message: in_the_past(reason).unwrap_or_default().into(),
                    ..facts
                }))
            }
            Notice::RemovalFailed { removal: info, why } => {
                let entry = with_reason(self.end_removal(Kind::RemovalFailed, &info.node, context), info, context);
                Some(entry.with(|facts| Facts {
                    reason: code_of(why).into(),
                    message: why.to_string().into(),
                    ..facts
                }))
            }
            Notice::NodeRestored { node } | Notice::NodeRestoredInPart { node } => self.end_leftover(node, context),
            _ => None,
        }
    }

    fn end_removal(&mut self, kind: Kind, node: &Name, context: Context) -> Entry {
        self.removals.remove(node).unwrap_or_else(|| Removal::begin(node, context)).end(kind, context)
    }

    /// Closes the entry of a removal that an earlier leader began, now that its node has been put back.
    fn end_leftover(&self, node: &Name, context: Context) -> Option<Entry> {
        let history = self.history.lock();
        let begun = history.last_removal_of(&context.cluster.node(node)?.instance)?;
        if begun.kind() != Kind::Removing || self.removals.contains_key(node) {
            return None;
        }
        Some(Entry { at: context.now, ..begun.clone() }.with(|facts| Facts {
            kind: Kind::RemovalFailed,
            reason: Entry::LEADER_LOST.into(),
            message: "the leader that began it stopped without warning".into(),
            ..facts
        }))
    }
}

fn with_reason(entry: Entry, info: &RemovalInfo, context: Context) -> Entry {
    Entry { instance: info.instance.clone(), ..entry }.with(|facts| {
        let Facts { group, short_group, .. } = context.about_group(facts.kind, &info.group);
        let facts =
            Facts { group, short_group, reason: info.reason.name().into(), message: why_it_went(info).into(), ..facts };
        with_origin(facts, info.requested.as_ref().map(|drain| &drain.origin))
    })
}

fn why_it_went(info: &RemovalInfo) -> String {
    in_the_past(info.reason).map_or_else(|| info.why(), String::from)
}

/// The planner words a reason in the present tense, which would mislead about a node that has gone.
fn in_the_past(reason: RemovalReason) -> Option<&'static str> {
    Some(match reason {
        RemovalReason::Empty => "it was empty",
        RemovalReason::Underutilized => "it was underused",
        RemovalReason::Unready => "it was not ready",
        RemovalReason::Consolidated => "its pods could run for less",
        RemovalReason::Expired => "it was older than --max-node-age",
        RemovalReason::Drifted => "its launch template was no longer its group's",
        RemovalReason::Rebalance => "AWS had recommended a rebalance for it",
        RemovalReason::Maintenance => "AWS had scheduled it for maintenance",
        RemovalReason::Interrupted => "AWS was taking it away",
        RemovalReason::Requested => return None,
    })
}

fn code_of(why: &AbortReason) -> &'static str {
    match why {
        AbortReason::Paused(_) => "paused",
        AbortReason::DrainCancelled | AbortReason::Overruled => "cancelled",
        AbortReason::Stopping => "stopping",
        AbortReason::PodArrived(_)
        | AbortReason::PodBlocks(..)
        | AbortReason::EvictionRefused { .. }
        | AbortReason::PodLingers { .. } => "pod",
        AbortReason::CannotTerminate(_) => TERMINATION_FAILED,
        _ => "other",
    }
}
