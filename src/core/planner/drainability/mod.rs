//! Whether a pod lets its node go. The first rule with a verdict decides.

mod futile_drains;

use std::cell::RefCell;

pub(super) use self::futile_drains::FutileDrains;
use crate::model::{
    Budget, Cluster, HashMap, Identity, Key, Kind, NodeId, Pod, SafeToEvict, SelectorIndex, Skip, Time, address, keys,
};
use crate::planner::settings::DrainabilitySettings;
use crate::planner::types::{BlockingPodReason, UnremovableReason};

#[derive(Debug, PartialEq)]
pub(in crate::planner) enum Verdict {
    /// It goes with the node, or is as good as gone.
    Stays,
    /// It is evicted, and needs room elsewhere.
    Moves,
    /// It needs no room elsewhere, but the node waits for it to end.
    Finishes,
    Blocks(BlockingPodReason),
}

/// The rules, and what is left of each PodDisruptionBudget as drains are planned.
pub(in crate::planner) struct Drainability<'a> {
    cluster: &'a Cluster,
    settings: &'a DrainabilitySettings,
    now: Time,
    budgets: Vec<(&'a Key, &'a Budget)>,
    left: Vec<u32>,
    index: SelectorIndex,
    futile_drains: FutileDrains,
    /// Holding the identity keeps its address from being reused.
    guards: RefCell<HashMap<usize, (std::sync::Arc<Identity>, Guard)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    None,
    One(usize),
    Several,
}

impl<'a> Drainability<'a> {
    pub fn new(cluster: &'a Cluster, settings: &'a DrainabilitySettings, now: Time) -> Self {
        let budgets: Vec<_> = cluster.budgets.iter().collect();
        let mut index = SelectorIndex::default();
        budgets.iter().enumerate().for_each(|(at, (_, budget))| index.insert(&budget.pods, at));
        let left = budgets.iter().map(|(_, budget)| budget.disruptions_allowed).collect();
        Self {
            cluster,
            settings,
            now,
            budgets,
            left,
            index,
            futile_drains: FutileDrains::default(),
            guards: RefCell::default(),
        }
    }

    pub fn knowing(self, futile_drains: &FutileDrains) -> Self {
        Self { futile_drains: futile_drains.clone(), ..self }
    }

    pub fn judge(&self, pod: &Pod) -> Verdict {
        let (traits, settings) = (&pod.traits, self.settings);
        if traits.unreadable {
            return Verdict::Blocks(BlockingPodReason::Unreadable);
        }
        if traits.mirror || pod.is_long_terminating(self.now) {
            return Verdict::Stays;
        }
        if self.futile_drains.would_return(pod) {
            return Verdict::Blocks(BlockingPodReason::ComesBack);
        }
        if self.cluster.is_expendable(pod) {
            // It is still evicted, which its budget would refuse.
            return self.budget_blocker(pod).filter(|_| !traits.daemon).map_or(Verdict::Stays, Verdict::Blocks);
        }
        if let Some(blocker) = self.owner_blocker(pod).filter(|_| settings.skip_custom_controllers) {
            return Verdict::Blocks(blocker);
        }
        if let Some(excess) = traits.set_aside.as_deref().filter(|_| !traits.daemon) {
            return Verdict::Blocks(BlockingPodReason::Skipped(Skip::TooLarge(*excess)));
        }
        match traits.safe_to_evict {
            _ if traits.daemon => Verdict::Stays,
            _ if traits.do_not_disrupt_until.is_some_and(|until| self.now < until) => {
                Verdict::Blocks(BlockingPodReason::DoNotDisrupt)
            }
            Some(SafeToEvict::Yes) => Verdict::Moves,
            Some(SafeToEvict::OnCompletion) => Verdict::Finishes,
            _ => self.blockers(pod).next().map_or(Verdict::Moves, Verdict::Blocks),
        }
    }

    /// The node's pods that need a new home, and one that must finish first. Of several pods that keep it, the first by
    /// name is given, whatever the order in which they were seen.
    pub fn movers(&self, node: NodeId) -> Result<(Vec<&'a Pod>, Option<Key>), UnremovableReason> {
        let (mut movers, mut finishing, mut blocking) = (Vec::new(), Vec::new(), Vec::new());
        for pod in self.cluster.pods_on(node) {
            match self.judge(pod) {
                Verdict::Stays => {}
                Verdict::Moves => movers.push(pod),
                Verdict::Finishes => finishing.push(pod.key()),
                Verdict::Blocks(blocker) => blocking.push((pod.key(), blocker)),
            }
        }
        match blocking.into_iter().min_by(|one, other| one.0.cmp(&other.0)) {
            Some((pod, blocker)) => Err(UnremovableReason::Blocked(pod, blocker)),
            None => Ok((movers, finishing.into_iter().min())),
        }
    }

    /// What `trial` spends is given back.
    pub fn tentatively<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let left = self.left.clone();
        let result = trial(self);
        self.left = left;
        result
    }

    /// Counts the pod's eviction against its budget. Returns false if that overdraws it.
    pub fn spend(&mut self, pod: &Pod) -> bool {
        let Guard::One(at) = self.guard(pod) else { return true };
        let covered = self.left[at] > 0;
        self.left[at] = self.left[at].saturating_sub(1);
        covered
    }

    fn owner_blocker(&self, pod: &Pod) -> Option<BlockingPodReason> {
        let reference = pod.traits.owner.as_ref()?;
        if reference.is_foreign() && !pod.traits.daemon {
            return Some(BlockingPodReason::ForeignController(reference.kind.clone()));
        }
        let kind = reference.built_in?;
        if self.cluster.outages.affect(kind) {
            return Some(BlockingPodReason::Skipped(Skip::KindUnavailable(kind)));
        }
        let Some(owner) = self.cluster.owner_of(pod) else { return Some(BlockingPodReason::OwnerMissing) };
        let replicated = matches!(kind, Kind::ReplicaSet | Kind::ReplicationController);
        (replicated && owner.replicas < self.settings.min_replica_count).then_some(BlockingPodReason::TooFewReplicas)
    }

    /// For a pod whose verdict is `first`: also those that would hold once that is mended.
    pub fn every_blocker(&self, pod: &Pod, first: BlockingPodReason) -> Vec<BlockingPodReason> {
        let is_waived = pod.traits.safe_to_evict == Some(SafeToEvict::Yes) || self.cluster.is_expendable(pod);
        let others = self.blockers(pod).filter(|other| *other != first && !is_waived && !pod.traits.unreadable);
        [first.clone()].into_iter().chain(others).collect()
    }

    fn blockers(&self, pod: &Pod) -> impl Iterator<Item = BlockingPodReason> {
        let (traits, settings) = (&pod.traits, self.settings);
        let of_owner = match &traits.owner {
            None => Some(BlockingPodReason::NoController),
            Some(owner) => {
                let is_known =
                    matches!(owner.kind.as_str(), "ReplicaSet" | "ReplicationController" | "Job" | "StatefulSet");
                (settings.skip_custom_controllers && !is_known)
                    .then(|| BlockingPodReason::CustomController(owner.kind.clone()))
            }
        };
        let is_young_system_pod = settings.skip_system_pods
            && pod.namespace() == keys::SYSTEM_NAMESPACE
            && self.now <= pod.created + settings.system_pod_timeout
            && self.guard(pod) == Guard::None;
        let all = [
            of_owner,
            is_young_system_pod.then_some(BlockingPodReason::YoungSystemPod),
            (traits.safe_to_evict == Some(SafeToEvict::No)).then_some(BlockingPodReason::NotSafeToEvict),
            traits.local_volume.clone().filter(|_| settings.skip_local_storage).map(BlockingPodReason::LocalStorage),
            self.budget_blocker(pod),
        ];
        all.into_iter().flatten()
    }

    fn budget_blocker(&self, pod: &Pod) -> Option<BlockingPodReason> {
        match self.guard(pod) {
            Guard::One(at) if self.left[at] == 0 => match self.budgets[at] {
                (key, Budget { disruptions_allowed: 0, .. }) => Some(BlockingPodReason::Budget(key.clone())),
                (key, _) => Some(BlockingPodReason::BudgetSetAside(key.clone())),
            },
            Guard::Several => Some(BlockingPodReason::SeveralBudgets),
            _ => None,
        }
    }

    fn guard(&self, pod: &Pod) -> Guard {
        if self.budgets.is_empty() {
            return Guard::None;
        }
        let mut guards = self.guards.borrow_mut();
        let (_, guard) = guards.entry(address(&pod.identity)).or_insert_with(|| {
            let mut found = self.index.candidates(&pod.identity);
            found.retain(|at| self.cluster.selects(&self.budgets[*at].1.pods, &pod.identity));
            let guard = match found[..] {
                [] => Guard::None,
                [only] => Guard::One(only),
                _ => Guard::Several,
            };
            (pod.identity.clone(), guard)
        });
        *guard
    }
}
