//! Follows the operator's controls, and says which pauses, drains and reservations are in force. The parts of the
//! planner that add and remove nodes obey them.
//!
//! Controls are taken in at every poll, and not only in scans, so that a pause stops a write that is about to be sent.
//! What is in force is saved, and holds after a restart until the ConfigMap has been read again.

mod entry;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use self::entry::Entry;
use self::entry::Status;
use crate::model::{Cluster, Control, MAX_CONTROLS, Name, PauseScope, Request};
use crate::planner::groups::{Groups, Pauses};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{ControlReport, ControlState, Outbox, ReservationEstimate};

/// The entries of the ConfigMap as they were last read, by key.
#[derive(Clone, Default)]
pub(super) struct Controls {
    entries: BTreeMap<Name, Entry>,
    pub drains: RequestedDrains,
}

/// The drains that are in force, by node.
pub(super) type RequestedDrains = BTreeMap<Name, Arc<Control>>;

/// What one update has changed.
#[derive(Default)]
pub(super) struct Changes {
    /// Whether any control has begun or ended, or any entry has changed.
    pub any: bool,
    /// The nodes that get a fresh start, because their drain has just been asked for or their group is retried.
    pub nodes_to_retry: Vec<Name>,
    /// The nodes whose drain is no longer asked for.
    pub released_nodes: Vec<Name>,
}

/// What a drain is doing, for its report.
pub(super) struct DrainProgress {
    pub is_blocked: bool,
    pub detail: String,
}

/// How a reservation fares, for its report.
#[derive(Default)]
pub(super) struct ReservationProgress {
    pub is_blocked: bool,
    pub detail: String,
    pub estimate: Option<ReservationEstimate>,
}

impl Controls {
    /// Takes in the ConfigMap and the time, carries out new retries, and gives each group its pauses.
    pub fn update(&mut self, cluster: &Cluster, groups: &mut Groups, out: &mut Outbox) -> Changes {
        let mut changes = Changes { any: self.read_entries(cluster, out), ..Changes::default() };
        if self.entries.is_empty() && !changes.any {
            return changes;
        }
        for (key, entry) in &mut self.entries {
            let before = entry.status;
            changes.nodes_to_retry.extend(entry.advance(key, cluster, groups, out));
            changes.any |= entry.status != before;
        }
        self.assign_pauses(groups);
        let drains = RequestedDrains::from_iter(self.in_force().filter_map(|(_, control)| match &control.request {
            Request::Drain { node, .. } => Some((node.clone(), Arc::clone(control))),
            _ => None,
        }));
        let before = std::mem::replace(&mut self.drains, drains);
        changes.released_nodes.extend(before.into_keys().filter(|node| !self.drains.contains_key(node)));
        changes
    }

    /// Brings the entries in line with the ConfigMap, if that has been read. Returns whether any has changed.
    fn read_entries(&mut self, cluster: &Cluster, out: &mut Outbox) -> bool {
        let Some(written) = &cluster.controls else { return false };
        let mut has_changed = false;
        for (key, entry) in self.entries.extract_if(.., |key, _| !written.contains_key(key)) {
            entry.withdraw(&key, None, out);
            has_changed = true;
        }
        for (key, written) in written {
            if !self.entries.get(key).is_some_and(|entry| entry.is_read_from(written)) {
                let entry = Entry::new(key, written, self.entries.remove(key), out);
                self.entries.insert(key.clone(), entry);
                has_changed = true;
            }
        }
        has_changed
    }

    /// The controls that are in force, each with the key of its entry.
    pub fn in_force(&self) -> impl Iterator<Item = (&Name, &Arc<Control>)> {
        let in_force = self.entries.iter().filter(|(_, entry)| entry.status == Status::InForce);
        in_force.filter_map(|(key, entry)| Some((key, entry.control.as_ref()?)))
    }

    /// Where several pauses cover a group, it gets the one that ends last.
    fn assign_pauses(&self, groups: &mut Groups) {
        for group in &mut groups.all {
            group.pauses = Pauses::default();
        }
        let pauses = self.in_force().filter_map(|(_, control)| match &control.request {
            Request::Pause { scope, group, until } if Safeguard::ObeyPauses.holds() => {
                Some((control, *scope, group, *until))
            }
            _ => None,
        });
        let mut pauses = Vec::from_iter(pauses);
        pauses.sort_by_key(|(.., until)| (until.is_none(), *until));
        for (control, scope, name, _) in pauses {
            let covered = name.as_ref().map_or_else(|| (0..groups.all.len()).collect(), |name| groups.called(name));
            for index in covered {
                let pauses = &mut groups.all[index].pauses;
                if scope.covers(PauseScope::ScaleDown) {
                    pauses.scale_down = Some(Arc::clone(control));
                }
                if scope.covers(PauseScope::ScaleUp) {
                    pauses.scale_up = Some(Arc::clone(control));
                }
            }
        }
    }

    /// Says what has become of each entry. `progress_of` is asked about the node of each drain that is in force, and
    /// `reservation` about the key of each reservation.
    pub fn report(
        &self,
        cluster: &Cluster,
        groups: &Groups,
        progress_of: impl Fn(&Name) -> DrainProgress,
        reservation: impl Fn(&Name) -> ReservationProgress,
    ) -> Vec<ControlReport> {
        let report = |(key, entry): (&Name, &Entry)| {
            let (mut pods_left, mut estimate) = (None, None);
            let request = entry.control.as_ref().map(|control| &control.request);
            let (state, detail) = match (entry.problem(), entry.status, request) {
                (Some(problem), ..) => (ControlState::Malformed, problem.to_owned()),
                (_, Status::Over(ControlState::Done), Some(Request::Drain { .. })) => {
                    (ControlState::Done, "the node is gone".into())
                }
                (_, Status::Over(state), _) => (state, String::new()),
                (.., Some(Request::Drain { node, .. })) => {
                    let pods = cluster.node_id(node).into_iter().flat_map(|id| cluster.pods_on(id));
                    pods_left = Some(pods.filter(|pod| !pod.belongs_to_node()).count() as u32);
                    let DrainProgress { is_blocked, detail } = progress_of(node);
                    (if is_blocked { ControlState::Blocked } else { ControlState::InForce }, detail)
                }
                (.., Some(Request::Reserve(_))) => {
                    let progress = reservation(key);
                    estimate = progress.estimate;
                    (if progress.is_blocked { ControlState::Blocked } else { ControlState::InForce }, progress.detail)
                }
                (.., Some(Request::Pause { group: Some(name), .. } | Request::Retry { group: name, .. }))
                    if groups.called(name).is_empty() =>
                {
                    (ControlState::Blocked, format!("no managed group is named {name:?}"))
                }
                _ => (ControlState::InForce, String::new()),
            };
            ControlReport {
                entry: key.clone(),
                state,
                control: entry.control.as_deref().cloned(),
                detail,
                pods_left,
                estimate,
            }
        };
        self.entries.iter().map(report).collect()
    }

    pub fn save(&self) -> BTreeMap<Name, Entry> {
        self.entries.clone()
    }

    pub fn restore(&mut self, saved: BTreeMap<Name, Entry>) {
        self.entries = saved.into_iter().take(MAX_CONTROLS + 1).collect();
    }
}
