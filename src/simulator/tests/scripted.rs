//! A network through which a test can watch, delay or answer the planner's calls.

use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};
use tideline_core::model::{Kind, Time};
use tideline_core::planner::{Action, Outcome, PatchError, SurgeError};

use crate::network::Network;
use crate::world::World;

const ONE_WAY_DELAY: Duration = Duration::from_millis(20);

type Hook<T> = Box<dyn FnMut(&Action, &mut World) -> Option<T>>;

pub struct Scripted {
    hook: Hook<Outcome>,
    pub pod_watch_lag: Duration,
    pub scan_time: Duration,
    /// How long the answer to a call takes, if not the usual time.
    pub reply_time: Hook<Duration>,
    pub calls: Vec<Action>,
}

impl Scripted {
    /// `hook` sees each call as it arrives. If it gives an answer, the call is not carried out.
    pub fn new(hook: impl FnMut(&Action, &mut World) -> Option<Outcome> + 'static) -> Self {
        Self {
            hook: Box::new(hook),
            pod_watch_lag: ONE_WAY_DELAY,
            scan_time: Duration::ZERO,
            reply_time: Box::new(|_, _| None),
            calls: Vec::new(),
        }
    }

    pub fn observing() -> Self {
        Self::new(|_, _| None)
    }

    pub fn sizes_written(&self) -> Vec<u32> {
        let size = |call: &Action| if let Action::SetDesired { desired, .. } = call { Some(*desired) } else { None };
        self.calls.iter().filter_map(size).collect()
    }

    pub fn terminations(&self) -> usize {
        self.calls.iter().filter(|call| matches!(call, Action::Terminate { .. })).count()
    }
}

impl Network for Scripted {
    fn serve(&mut self, action: Action, world: &mut World) -> (Outcome, Duration) {
        self.calls.push(action.clone());
        let outcome = (self.hook)(&action, world).unwrap_or_else(|| world.perform(action.clone()));
        (outcome, (self.reply_time)(&action, world).unwrap_or(ONE_WAY_DELAY))
    }

    fn scan_time(&mut self, _: Time) -> Duration {
        self.scan_time
    }

    fn watch_lag(&mut self, kind: Kind, _: Time) -> Duration {
        if kind == Kind::Pod { self.pod_watch_lag } else { ONE_WAY_DELAY }
    }
}

/// The answer to a call that failed. `kind` applies to calls to the cloud.
pub fn failure(action: Action, kind: CloudErrorKind) -> Outcome {
    let (cloud, api) = (CloudError::new(kind, "injected fault"), String::from("injected fault"));
    match action {
        Action::ReadGroups(read) => Outcome::GroupsRead(read, Err(cloud)),
        Action::ReadLaunchFailure { group } => Outcome::LaunchFailureRead { group, result: Err(cloud) },
        Action::SetDesired { group, .. } => Outcome::DesiredSet { group, result: Err(cloud) },
        Action::Launch { group, .. } => Outcome::Launched { group, result: Err(cloud) },
        Action::ReadSignal { index, .. } => Outcome::SignalRead { index, result: Err(api) },
        Action::ReadPlacementScore { group } => Outcome::PlacementScoreRead { group, result: Err(cloud) },
        Action::Terminate { group, .. } => Outcome::Terminated { group, result: Err(cloud) },
        Action::AbandonTerminations { group } => Outcome::TerminationsAbandoned { group, result: Err(cloud) },
        Action::Protect { group, .. } => Outcome::Protected { group, result: Err(cloud) },
        Action::EditNode { node, edit } => Outcome::NodeEdited { node, edit, result: Err(api) },
        Action::ReadNode { node } => Outcome::NodeRead { node, result: Err(api), queued: Duration::ZERO },
        Action::ListNodes => Outcome::NodesListed(Err(api)),
        Action::Evict { node, pod, .. } => Outcome::Evicted { node, pod: pod.uid, result: Err(api) },
        Action::CreateSurgePod { node, pod, .. } => {
            Outcome::SurgePodCreated { node, pod: pod.uid, result: Err(SurgeError::Transient(api)) }
        }
        Action::EditSurgePod { pod, edit } => Outcome::SurgePodEdited { pod, edit, result: Err(api) },
        Action::SetDeletionCost { pod, .. } => Outcome::DeletionCostSet { pod, result: Err(PatchError::Transient) },
        Action::ReadPrices { capacity_type, .. } => Outcome::PricesRead { capacity_type, result: Err(cloud) },
        Action::ReadRefresh { group } => Outcome::RefreshRead { group, result: Err(cloud) },
        Action::ReadInterruptions => Outcome::InterruptionsRead(Err(cloud)),
        Action::Acknowledge { .. } => Outcome::Acknowledged(Err(cloud)),
        Action::CompleteLifecycle(_) => Outcome::LifecycleCompleted(Err(cloud)),
        Action::WriteStatus { kind, key, .. } => Outcome::StatusWritten { kind, key, result: Err(api) },
        Action::ReadTemplate { namespace, workload } => Outcome::TemplateRead { namespace, workload, result: Err(api) },
    }
}
