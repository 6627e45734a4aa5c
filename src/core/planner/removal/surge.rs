//! Moves a Deployment's only ready replica off a node without a moment in which it has none.
//!
//! 1. Tideline creates a *surge pod* from the ReplicaSet's template, but without the label that the ReplicaSet selects
//!    its pods by. Services and PodDisruptionBudgets select it as they do any replica.
//! 2. Once it is ready, Tideline adds that label. The ReplicaSet adopts it, finds that it has one pod too many, and
//!    deletes the old one, because the surge pod has the highest deletion cost.
//! 3. Tideline takes its annotations off the new pod.
//!
//! Only the surge pod is ever written, so there is nothing for an HPA or a GitOps controller to undo. A surge pod that
//! no surge claims, as after a crash, is *released*: it is deleted, unless it has joined its ReplicaSet.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Cluster, Name, Pod, Time, Uid};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Action, Notice, Outbox, PodRef, SurgeEdit, SurgeError};
use tideline_cloudprovider::notation::format_duration;

const RETRY_DELAY: Duration = Duration::from_secs(3);
/// How long the ReplicaSet is given to delete the old pod. It may delete another that is not ready instead.
const SCALE_IN_TIMEOUT: Duration = Duration::from_secs(30);
const RELEASE_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A pod's name may be its host name, which has at most 63 characters. This leaves room for a dash and a suffix.
const MAX_PREFIX_BYTES: usize = 57;
const SUFFIX_LETTERS: &[u8; 20] = b"bcdfghjklmnpqrstvwxz";

/// The replacement of one pod.
#[derive(Clone)]
pub(super) struct Surge {
    pub old: Pod,
    /// The name of the surge pod. Choosing it here makes a repeated call to create the pod harmless.
    name: Name,
    stage: Stage,
    began: Time,
    awaits_reply: bool,
    not_before: Time,
    last_error: Option<String>,
}

#[derive(Clone, PartialEq)]
enum Stage {
    Creating,
    /// The surge pod exists. It joins the ReplicaSet once it has been ready for the Deployment's `minReadySeconds`.
    Starting {
        min_ready: Duration,
        was_seen: bool,
        ready_since: Option<Time>,
    },
    /// The ReplicaSet has been given the surge pod, and is to delete the old one.
    Joined {
        at: Time,
    },
    /// Nothing is left to do: the old pod is going, or can be evicted.
    Ended,
    Failed,
}

impl Surge {
    pub fn begin(node: &Name, old: Pod, out: &mut Outbox) -> Self {
        out.note(Notice::SurgeStarted { node: node.clone(), pod: (&old).into() });
        let (name, began) = (surge_pod_name(&old, out.now), out.now);
        Self { old, name, stage: Stage::Creating, began, awaits_reply: false, not_before: began, last_error: None }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Ended | Stage::Failed)
    }

    pub fn has_failed(&self) -> bool {
        self.stage == Stage::Failed
    }

    /// Whether the pod is this surge's, and is still needed.
    pub fn claims(&self, pod: &Pod) -> bool {
        !self.is_over() && pod.name == self.name && pod.namespace() == self.old.namespace()
    }

    /// Takes the surge one step on. `budget_allows` says whether the old pod's PodDisruptionBudget lets it go.
    pub fn advance(
        &mut self,
        node: &Name,
        cluster: &Cluster,
        timeout: Duration,
        budget_allows: impl Fn(&Pod) -> bool,
        out: &mut Outbox,
    ) {
        if self.is_over() || self.awaits_reply {
            return;
        }
        if cluster.pod(self.old.uid).is_none_or(|old| old.deleted.is_some()) {
            self.stage = Stage::Ended;
            return;
        }
        let surge_pod = cluster.surge_pods().find(|pod| self.claims(pod) && pod.deleted.is_none());
        match (&mut self.stage, surge_pod) {
            (Stage::Starting { was_seen: true, .. } | Stage::Joined { .. }, None) => {
                self.fail(node, "its replacement was deleted, or has stopped".into(), out);
            }
            (Stage::Joined { at }, Some(_)) => {
                if out.reached(*at + SCALE_IN_TIMEOUT) {
                    self.stage = Stage::Ended;
                }
            }
            _ if out.reached(self.began + timeout) => {
                let why = self.last_error.take().unwrap_or_else(|| {
                    let awaited = match surge_pod {
                        Some(pod) if cluster.is_ready(pod) => "its PodDisruptionBudget did not let it go",
                        Some(pod) if pod.node().is_none() => "its replacement got no node",
                        _ => "its replacement was not ready",
                    };
                    format!("{awaited} within {}", format_duration(timeout))
                });
                self.fail(node, why, out);
            }
            (Stage::Creating, _) => {
                let replica_set = self.old.traits.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default();
                let (pod, name) = (PodRef::from(&self.old), self.name.clone());
                self.send(Action::CreateSurgePod { node: node.clone(), pod, replica_set, name }, out);
            }
            (Stage::Starting { min_ready, was_seen, ready_since }, Some(pod)) => {
                *was_seen = true;
                *ready_since = cluster.is_ready(pod).then(|| ready_since.unwrap_or(out.now));
                let is_available = ready_since.is_some_and(|since| out.reached(since + *min_ready));
                if !Safeguard::SurgeBeforeDraining.holds() {
                    self.stage = Stage::Ended;
                } else if is_available && budget_allows(&self.old) {
                    self.send(Action::EditSurgePod { pod: pod.into(), edit: SurgeEdit::Join }, out);
                }
            }
            (Stage::Starting { .. } | Stage::Ended | Stage::Failed, _) => {}
        }
    }

    pub fn on_created(&mut self, node: &Name, result: Result<Duration, SurgeError>, out: &mut Outbox) {
        if self.stage != Stage::Creating {
            return;
        }
        match result {
            Ok(min_ready) => {
                self.on_reply(None, out);
                self.stage = Stage::Starting { min_ready, was_seen: false, ready_since: None };
            }
            Err(SurgeError::Transient(error)) => self.on_reply(Some(error), out),
            Err(SurgeError::Refused(why)) => self.fail(node, why, out),
        }
    }

    /// Whether the surge waits for the answer to a call that joins the pod of this name to its ReplicaSet.
    pub fn is_joining(&self, pod: &PodRef) -> bool {
        self.awaits_reply && pod.key.name == self.name && pod.key.namespace == *self.old.namespace()
    }

    pub fn on_joined(&mut self, node: &Name, result: Result<(), String>, out: &mut Outbox) {
        if result.is_ok() {
            self.stage = Stage::Joined { at: out.now };
            out.note(Notice::PodSurged { node: node.clone(), pod: (&self.old).into(), replacement: self.name.clone() });
        }
        self.on_reply(result.err(), out);
    }

    fn send(&mut self, action: Action, out: &mut Outbox) {
        if out.reached(self.not_before) {
            self.awaits_reply = true;
            out.act(action);
        }
    }

    fn on_reply(&mut self, error: Option<String>, out: &Outbox) {
        self.awaits_reply = false;
        self.not_before = if error.is_some() { out.now + RETRY_DELAY } else { out.now };
        self.last_error = error;
    }

    fn fail(&mut self, node: &Name, why: String, out: &mut Outbox) {
        self.stage = Stage::Failed;
        out.note(Notice::SurgeFailed { node: node.clone(), pod: (&self.old).into(), why });
    }
}

/// A name like those that the ReplicaSet gives its pods. Each attempt gets another.
fn surge_pod_name(old: &Pod, now: Time) -> Name {
    let replica_set = old.traits.owner.as_ref().map_or("", |owner| &owner.name);
    let prefix = replica_set[..replica_set.floor_char_boundary(MAX_PREFIX_BYTES)].trim_end_matches(['-', '.']);
    let base = SUFFIX_LETTERS.len() as u64;
    let number = old.uid.low_bits().wrapping_add(now.seconds() as u64);
    let suffix = (0..5).map(|place| char::from(SUFFIX_LETTERS[(number / base.pow(place) % base) as usize]));
    format!("{prefix}-{}", String::from_iter(suffix)).into()
}

/// When each surge pod that no surge claims may next be released.
#[derive(Clone, Default)]
pub(super) struct Releases(BTreeMap<Uid, Time>);

impl Releases {
    pub fn advance(&mut self, cluster: &Cluster, is_claimed: impl Fn(&Pod) -> bool, out: &mut Outbox) {
        let before = std::mem::take(&mut self.0);
        for pod in cluster.surge_pods().filter(|pod| pod.deleted.is_none() && !is_claimed(pod)) {
            let mut not_before = before.get(&pod.uid).copied().unwrap_or_default();
            if out.reached(not_before) && Safeguard::ReleaseSurgePods.holds() {
                not_before = out.now + RELEASE_RETRY_DELAY;
                out.act(Action::EditSurgePod { pod: pod.into(), edit: SurgeEdit::Release });
            }
            self.0.insert(pod.uid, not_before);
        }
    }
}
