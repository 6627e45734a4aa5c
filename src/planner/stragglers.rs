//! Removing instances that never joined the cluster.
//!
//! There is no node to drain, so the one thing to be sure of is that there really is none: the list of nodes is read
//! afresh just before, and nothing is done while a node that does not name its instance could be the straggler's.

use std::collections::BTreeSet;
use std::time::Duration;

use super::census::Census;
use super::groups::{Groups, Progress, Termination};
use super::{Action, Notice, Outbox, Safeguard};
use crate::model::{Cluster, Name, Time};
use crate::settings::HealthSettings;

/// The oldest list of nodes that a termination may be based on.
const FRESH: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Stragglers {
    /// Group, instance and zone.
    wanted: BTreeSet<(Name, Name, Name)>,
    sent: BTreeSet<(Name, Name, Name)>,
    /// Nodes without an instance that were too old to be a straggler's.
    anonymous_nodes: usize,
    listing: bool,
    listed_at: Option<Time>,
    not_before: Time,
}

impl Stragglers {
    pub fn review(&mut self, cluster: &Cluster, census: &Census, groups: &Groups, health: &HealthSettings) {
        let known = std::mem::take(&mut self.wanted);
        if census.groups.iter().all(|members| members.overdue.is_empty()) {
            return;
        }
        let anonymous = || cluster.nodes().filter(|(_, node)| node.instance.is_empty() && !node.is_virtual());
        let works = |id| cluster.pods_on(id).any(|pod| !pod.belongs_to_node());
        let newest_working = anonymous().filter(|(id, _)| works(*id)).map(|(_, node)| node.created).max();
        self.anonymous_nodes = cluster.nodes().filter(|(_, node)| node.instance.is_empty()).count();
        for (group, members) in groups.all.iter().zip(&census.groups) {
            let mut spare = group.filled.saturating_sub(group.cloud.min);
            for at in &members.overdue {
                let (instance, history) = (&group.cloud.instances[*at], &group.histories[*at]);
                // We first see an instance up to a listing after its launch, by when its node may exist.
                let launched_after = |created: Time| history.witnessed && created + 4 * RETRY < history.first_seen;
                if newest_working.is_none_or(launched_after)
                    && !group.would_be_uneven_without(instance)
                    && (instance.weight <= spare || health.force_delete_unregistered)
                {
                    spare = spare.saturating_sub(instance.weight);
                    self.wanted.insert((group.name.clone(), Name::new(&instance.id), Name::new(&instance.zone)));
                }
            }
        }
        if !self.wanted.is_subset(&known) {
            self.listed_at = None;
        }
    }

    pub fn on_listed(&mut self, result: Result<Vec<Name>, String>, now: Time) {
        self.listing = false;
        match result {
            Ok(instances) if instances.iter().filter(|id| id.is_empty()).count() <= self.anonymous_nodes => {
                let before = self.wanted.len();
                self.wanted.retain(|(_, id, _)| !instances.contains(id));
                self.listed_at = Some(now);
                if self.wanted.len() < before {
                    self.not_before = now + RETRY;
                }
            }
            _ => self.not_before = now + RETRY,
        }
    }

    pub fn advance(&mut self, groups: &mut Groups, health: &HealthSettings, out: &mut Outbox) {
        for straggler in self.wanted.union(&self.sent).cloned().collect::<Vec<_>>() {
            let (name, instance, zone) = straggler.clone();
            let progress = groups.get_mut(&name).map(|group| (group.termination_progress(&instance, out), group));
            match progress {
                Some((Progress::Pending, _)) => continue,
                Some((Progress::Idle, group)) if self.wanted.contains(&straggler) => {
                    if !out.reached(self.not_before) || !group.is_fresh(out.now) || !self.is_confirmed(out) {
                        continue;
                    }
                    let min = if health.force_delete_unregistered { 0 } else { group.cloud.min };
                    match group.terminate(&instance, min, out) {
                        Termination::Sent => drop(self.sent.insert(straggler)),
                        Termination::NotYet => {}
                        Termination::AtMinimum | Termination::Uneven | Termination::NotInService => {
                            self.wanted.remove(&straggler);
                            self.not_before = out.now + RETRY;
                        }
                    }
                    continue;
                }
                Some((Progress::Done, _)) if self.sent.contains(&straggler) => {
                    out.note(Notice::UnregisteredRemoved { group: name, instance, zone });
                    out.rescan = true;
                }
                Some((Progress::Failed(error), _)) => {
                    out.note(Notice::UnregisteredRemovalFailed { group: name, instance, zone, error });
                    self.not_before = out.now + RETRY;
                }
                _ => {}
            }
            self.wanted.remove(&straggler);
            self.sent.remove(&straggler);
        }
    }

    fn is_confirmed(&mut self, out: &mut Outbox) -> bool {
        let fresh =
            self.listed_at.is_some_and(|at| out.now - at <= FRESH) || !Safeguard::ListNodesBeforeStragglers.holds();
        if !fresh && !std::mem::replace(&mut self.listing, true) {
            out.act(Action::ListNodes);
        }
        fresh
    }
}
