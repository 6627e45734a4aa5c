//! What a group remembers of the nodes that were added for one kind of pod. Scale-up judges them.

use std::sync::Arc;

use crate::model::{HashSet, Name, Pod, Time, Uid};

/// Nodes bought from one group for one kind of pod, of which none has yet been seen to hold it.
#[derive(Clone)]
pub(in crate::planner) struct Trial {
    pub pod: Arc<Pod>,
    pub bought_for: HashSet<Uid>,
    pub since: Time,
    pub tries: u32,
    /// The zones that it needs, where the cloud picks the zone.
    pub zones: Vec<Name>,
    pub gamble: bool,
    pub overdue: bool,
    pub verdict: TrialVerdict,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::planner) enum TrialVerdict {
    Open,
    Missed,
    /// Kept only for gambles, as leave to stake more than one node on the next.
    Won,
}

impl Trial {
    /// A node that never came is no miss. One that comes late is still judged.
    pub fn on_launch_failed(&mut self) {
        self.bought_for.clear();
        if self.verdict == TrialVerdict::Missed {
            self.verdict = TrialVerdict::Open;
        }
        self.overdue = true;
    }
}
