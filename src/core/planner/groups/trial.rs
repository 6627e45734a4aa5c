//! What a group remembers of the nodes that were added for one kind of pod. Scale-up judges them.

use std::sync::Arc;

use crate::model::{HashSet, Name, Pod, Time, Uid};

/// Nodes that were added to one group for one kind of pod, of which none has yet been seen to hold such a pod.
#[derive(Clone)]
pub(in crate::planner) struct Trial {
    pub pod: Arc<Pod>,
    /// The pods that the nodes were added for.
    pub added_for: HashSet<Uid>,
    pub since: Time,
    pub tries: u32,
    /// The zones that the pod needs, where the cloud picks the zone.
    pub zones: Vec<Name>,
    /// The scale-up is speculative: the pod fits only some of the nodes that the group may launch.
    pub is_speculative: bool,
    /// The launch has failed or timed out, so the nodes may still come late.
    pub overdue: bool,
    pub verdict: TrialVerdict,
}

/// What the nodes of a [`Trial`] have shown so far.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::planner) enum TrialVerdict {
    Open,
    /// The nodes that came have not been shown to hold the pod.
    Missed,
    /// A node holds the pod. Only a speculative trial is kept then, so that the next may add more than one node.
    Succeeded,
}

impl Trial {
    /// Whether nodes have come that did not hold the pod.
    pub fn has_missed(&self) -> bool {
        self.verdict == TrialVerdict::Missed || self.tries > 1
    }

    /// A node that never came is no miss. One that comes late is still judged.
    pub fn on_launch_failed(&mut self) {
        self.added_for.clear();
        if self.verdict == TrialVerdict::Missed {
            self.verdict = TrialVerdict::Open;
        }
        self.overdue = true;
    }
}
