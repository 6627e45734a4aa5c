//! The life of one control, from when its entry is first read until it is over.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Cluster, Control, ControlEntry, Name, Node, PauseScope, Request, Time};
use crate::planner::groups::Groups;
use crate::planner::types::{ControlState, Notice, Outbox};

/// The clock of whoever dates an entry may be this far behind that of the API server.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

/// One entry of the ConfigMap, and how far its control has come. This is part of the saved state.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::planner) struct Entry {
    /// For a malformed entry, this is the pause that holds in its place, if any.
    pub(super) control: Option<Arc<Control>>,
    pub(super) status: Status,
    /// What is wrong with the entry, if it is malformed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    /// The instance of the node that a drain began on. EKS gives a node's name to later nodes too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instance: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Status {
    /// The control has had no effect yet.
    New,
    InForce,
    /// The control has no further effect until its entry changes.
    Over(ControlState),
}

impl Entry {
    /// Takes in an entry that is new, or that differs from the `previous` one under its key.
    pub(super) fn new(key: &Name, written: &ControlEntry, previous: Option<Self>, out: &mut Outbox) -> Self {
        match written {
            ControlEntry::Valid(control) => {
                if let Some(previous) = previous {
                    previous.withdraw(key, control.ended_by.clone(), out);
                }
                let status =
                    if control.ended_by.is_some() { Status::Over(ControlState::Withdrawn) } else { Status::New };
                Self { control: Some(Arc::new(control.clone())), status, problem: None, instance: None }
            }
            ControlEntry::Malformed { problem, likely_pause } => {
                let pause = match previous.as_ref().and_then(Self::pause_in_force) {
                    Some(pause) => Some(without_end(pause, likely_pause.as_ref())),
                    None => {
                        previous.inspect(|previous| previous.withdraw(key, None, out));
                        likely_pause.clone()
                    }
                };
                out.note(Notice::ControlMalformed {
                    entry: key.clone(),
                    problem: problem.clone(),
                    pause: pause.clone(),
                });
                Self {
                    control: pause.map(Arc::new),
                    status: Status::InForce,
                    problem: Some(problem.clone()),
                    instance: None,
                }
            }
        }
    }

    /// Whether the ConfigMap still says what it did when this entry was read.
    pub(super) fn is_read_from(&self, written: &ControlEntry) -> bool {
        match written {
            ControlEntry::Valid(control) => self.problem.is_none() && self.control.as_deref() == Some(control),
            ControlEntry::Malformed { problem, .. } => self.problem.as_ref() == Some(problem),
        }
    }

    pub(super) fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    fn pause_in_force(&self) -> Option<&Control> {
        let is_pause = |control: &&Control| matches!(control.request, Request::Pause { .. });
        self.control.as_deref().filter(is_pause).filter(|_| self.status == Status::InForce)
    }

    /// Announces that the entry has been deleted, changed or ended, if its control was in force.
    pub(super) fn withdraw(&self, key: &Name, ended_by: Option<String>, out: &mut Outbox) {
        if let (Status::InForce, Some(control)) = (self.status, self.control.as_deref()) {
            let control = Control { ended_by, ..control.clone() };
            out.note(Notice::ControlEnded { entry: key.clone(), control, how: ControlState::Withdrawn });
        }
    }

    /// Begins or ends the control if that is due, and announces it. Returns the nodes that get a fresh start by that.
    pub(super) fn advance(
        &mut self,
        key: &Name,
        cluster: &Cluster,
        groups: &mut Groups,
        out: &mut Outbox,
    ) -> Vec<Name> {
        let (Some(control), Status::New | Status::InForce) = (self.control.clone(), self.status) else {
            return Vec::new();
        };
        let mut nodes_to_retry = Vec::new();
        let status = match &control.request {
            Request::Pause { until: Some(until), .. } if out.reached(*until) => Status::Over(ControlState::Expired),
            Request::Reserve(reservation) if out.reached(reservation.until) => Status::Over(ControlState::Expired),
            Request::Pause { .. } | Request::Reserve(_) => Status::InForce,
            Request::Drain { node, instance } => {
                let meant = instance.as_ref().or(self.instance.as_ref());
                match cluster.node(node).filter(|node| is_meant(node, meant, control.at)) {
                    Some(node) if self.status == Status::New => {
                        self.instance = Some(node.instance.clone()).filter(|instance| !instance.is_empty());
                        nodes_to_retry.push(node.name.clone());
                        Status::InForce
                    }
                    Some(_) => Status::InForce,
                    None => Status::Over(ControlState::Done),
                }
            }
            Request::Retry { group, relearn } => {
                let retried = groups.called(group);
                for index in &retried {
                    let group = &mut groups.all[*index];
                    group.retry(*relearn);
                    let members = cluster.nodes().filter(|(_, node)| group.instance(&node.instance).is_some());
                    nodes_to_retry.extend(members.map(|(_, node)| node.name.clone()));
                }
                if retried.is_empty() { Status::New } else { Status::Over(ControlState::Done) }
            }
        };
        let (entry, control) = (key.clone(), || Control::clone(&control));
        match (std::mem::replace(&mut self.status, status), status) {
            (Status::New, Status::InForce) => out.note(Notice::ControlBegan { entry, control: control() }),
            (Status::New, Status::Over(ControlState::Expired)) => {}
            (_, Status::Over(how)) => out.note(Notice::ControlEnded { entry, control: control(), how }),
            _ => {}
        }
        nodes_to_retry
    }
}

/// Whether this is the node that a drain was asked for, and not a later one of the same name.
fn is_meant(node: &Node, instance: Option<&Name>, asked: Option<Time>) -> bool {
    match instance {
        Some(instance) => node.instance == *instance,
        None => asked.is_none_or(|asked| node.created <= asked + MAX_CLOCK_SKEW),
    }
}

/// The pause that holds while its entry is malformed. The edit may have been meant to make it last longer, or to add
/// scale-down to it.
fn without_end(pause: &Control, likely_pause: Option<&Control>) -> Control {
    let mut pause = pause.clone();
    if let Request::Pause { scope, until, .. } = &mut pause.request {
        *until = None;
        if *scope == PauseScope::ScaleUp && likely_pause.is_some() {
            *scope = PauseScope::All;
        }
    }
    pause
}
