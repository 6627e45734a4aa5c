//! Telling each NodeOverlay in the cluster whether it is in force.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Name, Overlay, Time};
use crate::planner::{Action, Notice, Outbox, OverlayFault};

const RETRY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Statuses {
    by_name: BTreeMap<Name, Status>,
    failing: bool,
}

struct Status {
    generation: i64,
    fault: Option<OverlayFault>,
    /// `None` once it has been sent.
    due: Option<Time>,
}

impl Statuses {
    pub fn update<'o>(&mut self, overlays: impl Iterator<Item = (&'o (Name, Overlay), &'o Option<OverlayFault>)>) {
        let mut known = std::mem::take(&mut self.by_name);
        for ((name, overlay), fault) in overlays {
            let same = known.remove(name).filter(|it| it.generation == overlay.generation && it.fault == *fault);
            let new = || Status { generation: overlay.generation, fault: fault.clone(), due: Some(Time::default()) };
            self.by_name.insert(name.clone(), same.unwrap_or_else(new));
        }
    }

    pub fn write_if_due(&mut self, out: &mut Outbox) {
        for (name, Status { generation, fault, due }) in &mut self.by_name {
            if due.take_if(|at| out.reached(*at)).is_some() {
                out.act(Action::ReportOnOverlay { name: name.clone(), generation: *generation, fault: fault.clone() });
            }
        }
    }

    pub fn on_written(&mut self, name: &str, result: Result<(), String>, out: &mut Outbox) {
        let was_failing = std::mem::replace(&mut self.failing, result.is_err());
        let (Err(error), Some(status)) = (result, self.by_name.get_mut(name)) else { return };
        status.due = Some(out.now + RETRY);
        if !was_failing {
            out.note(Notice::OverlayStatusFailed { error });
        }
    }
}
