//! Decides whether a pod lets its node be drained, as Cluster Autoscaler's drainability rules do. The first rule with a
//! verdict decides.

mod futile_drains;
mod lone_replicas;

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

pub(super) use self::futile_drains::FutileDrains;
pub(super) use self::lone_replicas::FailedSurges;
use self::lone_replicas::{can_run_twice, is_last_ready_replica};
use crate::model::{
    Budget, Cluster, HashMap, Identity, Key, Kind, NodeId, Pod, SafeToEvict, SelectorIndex, Skip, Time, address, keys,
};
use crate::planner::settings::DrainabilitySettings;
use crate::planner::types::{BlockingPodReason, UnremovableReason};

/// What a drain of its node means for a pod.
#[derive(Debug, PartialEq)]
pub(in crate::planner) enum Verdict {
    /// The pod needs no room elsewhere: it goes with the node, is expendable, or is as good as gone.
    Stays,
    /// The pod is evicted, and needs room elsewhere.
    Moves,
    /// The pod needs no room elsewhere, but the node waits for it to end.
    Finishes,
    /// The pod prevents the drain.
    Blocks(BlockingPodReason),
}

/// The rules, and what is left of each PodDisruptionBudget as drains are planned.
pub(in crate::planner) struct Drainability<'a> {
    cluster: &'a Cluster,
    settings: &'a DrainabilitySettings,
    now: Time,
    budgets: Vec<(&'a Key, &'a Budget)>,
    /// In the order of `budgets`, how many more evictions each allows.
    disruptions_left: Vec<u32>,
    budget_selectors: OnceCell<SelectorIndex>,
    futile_drains: FutileDrains,
    failed_surges: FailedSurges,
    /// The budgets that select each pod identity, keyed by its address. Holding the identity keeps that address from
    /// being reused.
    match_cache: RefCell<HashMap<usize, (Arc<Identity>, MatchingBudgets)>>,
}

/// What the verdicts depend on, other than the cluster, the settings and the time.
#[derive(Clone, PartialEq)]
pub(in crate::planner) struct DrainabilityState {
    disruptions_left: Vec<u32>,
    futile_drains: FutileDrains,
    failed_surges: FailedSurges,
}

/// The PodDisruptionBudgets that select a pod.
#[derive(Clone, Copy, PartialEq)]
enum MatchingBudgets {
    None,
    /// This holds the budget's index.
    One(usize),
    Several,
}

impl<'a> Drainability<'a> {
    pub fn new(
        cluster: &'a Cluster,
        settings: &'a DrainabilitySettings,
        failed_surges: &FailedSurges,
        now: Time,
    ) -> Self {
        let budgets: Vec<_> = cluster.budgets.iter().collect();
        let disruptions_left = budgets.iter().map(|(_, budget)| budget.disruptions_allowed).collect();
        Self {
            cluster,
            settings,
            now,
            budgets,
            disruptions_left,
            budget_selectors: OnceCell::new(),
            futile_drains: FutileDrains::default(),
            failed_surges: failed_surges.clone(),
            match_cache: RefCell::default(),
        }
    }

    /// Also blocks on the pods that earlier drains have shown to come back to their node.
    pub fn with_futile_drains(self, futile_drains: &FutileDrains) -> Self {
        Self { futile_drains: futile_drains.clone(), ..self }
    }

    pub fn state(&self) -> DrainabilityState {
        DrainabilityState {
            disruptions_left: self.disruptions_left.clone(),
            futile_drains: self.futile_drains.clone(),
            failed_surges: self.failed_surges.clone(),
        }
    }

    pub fn judge(&self, pod: &Pod) -> Verdict {
        let traits = &pod.traits;
        let settings = self.settings;
        if traits.unreadable {
            return Verdict::Blocks(BlockingPodReason::Unreadable);
        }
        if traits.mirror || pod.is_long_terminating(self.now) {
            return Verdict::Stays;
        }
        if pod.replaces().is_some() && traits.owner.is_none() && pod.deleted.is_none() {
            return Verdict::Blocks(BlockingPodReason::Surging);
        }
        if self.futile_drains.would_return(pod) {
            return Verdict::Blocks(BlockingPodReason::ComesBack);
        }
        if self.cluster.is_expendable(pod) {
            if traits.daemon {
                return Verdict::Stays;
            }
            // An expendable pod needs no room, but it is still evicted, which its budget may refuse.
            return self.budget_reason(pod).map_or(Verdict::Stays, Verdict::Blocks);
        }
        if settings.skip_custom_controllers
            && let Some(reason) = self.owner_reason(pod)
        {
            return Verdict::Blocks(reason);
        }
        if traits.daemon {
            return Verdict::Stays;
        }
        if let Some(excess) = traits.set_aside.as_deref() {
            return Verdict::Blocks(BlockingPodReason::Skipped(Skip::TooLarge(*excess)));
        }
        if traits.do_not_disrupt_until.is_some_and(|until| self.now < until) {
            return Verdict::Blocks(BlockingPodReason::DoNotDisrupt);
        }
        match traits.safe_to_evict {
            Some(SafeToEvict::Yes) => Verdict::Moves,
            Some(SafeToEvict::OnCompletion) => Verdict::Finishes,
            _ => self.waivable_reasons(pod).next().map_or(Verdict::Moves, Verdict::Blocks),
        }
    }

    /// Returns the node's pods that need room elsewhere, and a pod that must finish first, if there is one. Of several
    /// pods that block the node, the first by name is given, whatever the order in which they were seen.
    pub fn pods_to_move(&self, node: NodeId) -> Result<(Vec<&'a Pod>, Option<Key>), UnremovableReason> {
        let mut to_move = Vec::new();
        let mut finishing = Vec::new();
        let mut blocking = Vec::new();
        for pod in self.cluster.pods_on(node) {
            match self.judge(pod) {
                Verdict::Stays => {}
                Verdict::Moves => to_move.push(pod),
                Verdict::Finishes => finishing.push(pod.key()),
                Verdict::Blocks(reason) => blocking.push((pod.key(), reason)),
            }
        }
        match blocking.into_iter().min_by(|one, other| one.0.cmp(&other.0)) {
            Some((pod, reason)) => Err(UnremovableReason::Blocked(pod, reason)),
            None => Ok((to_move, finishing.into_iter().min())),
        }
    }

    /// Whether a drain starts a replacement for the pod, and waits for it to be ready, before the pod goes.
    pub fn is_surged(&self, pod: &Pod) -> bool {
        self.settings.surge_timeout.is_some()
            && !self.cluster.is_expendable(pod)
            && is_last_ready_replica(pod, self.cluster)
            && can_run_twice(pod, self.cluster)
            && !self.failed_surges.include(pod, self.now)
    }

    /// Whether the pod's PodDisruptionBudget, if it has one, allows a disruption as the cluster is now.
    pub fn budget_allows(&self, pod: &Pod) -> bool {
        match self.matching_budgets(pod) {
            MatchingBudgets::None => true,
            MatchingBudgets::One(budget_index) => self.budgets[budget_index].1.disruptions_allowed > 0,
            MatchingBudgets::Several => false,
        }
    }

    /// Runs `trial`, and then gives back the disruptions that it spent.
    pub fn tentatively<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let disruptions_left = self.disruptions_left.clone();
        let result = trial(self);
        self.disruptions_left = disruptions_left;
        result
    }

    /// Counts the pod's eviction against its budget. Returns false if that overdraws it.
    pub fn spend(&mut self, pod: &Pod) -> bool {
        let MatchingBudgets::One(budget_index) = self.matching_budgets(pod) else { return true };
        let covered = self.disruptions_left[budget_index] > 0;
        self.disruptions_left[budget_index] = self.disruptions_left[budget_index].saturating_sub(1);
        covered
    }

    /// Why the pod's controller might not replace it.
    fn owner_reason(&self, pod: &Pod) -> Option<BlockingPodReason> {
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

    /// For a pod that blocks its node because of `first`, lists that and the reasons that would remain once it is
    /// fixed.
    pub fn all_blocking_reasons(&self, pod: &Pod, first: BlockingPodReason) -> Vec<BlockingPodReason> {
        let is_waived = pod.traits.safe_to_evict == Some(SafeToEvict::Yes) || self.cluster.is_expendable(pod);
        let others = self.waivable_reasons(pod).filter(|other| *other != first && !is_waived && !pod.traits.unreadable);
        [first.clone()].into_iter().chain(others).collect()
    }

    /// The reasons to block that the annotation `safe-to-evict=true` overrides, in the order of the rules.
    fn waivable_reasons(&self, pod: &Pod) -> impl Iterator<Item = BlockingPodReason> {
        let traits = &pod.traits;
        let settings = self.settings;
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
            && self.matching_budgets(pod) == MatchingBudgets::None;
        let local_volume = if settings.skip_local_storage { traits.local_volume.clone() } else { None };
        let all = [
            of_owner,
            is_young_system_pod.then_some(BlockingPodReason::YoungSystemPod),
            (traits.safe_to_evict == Some(SafeToEvict::No)).then_some(BlockingPodReason::NotSafeToEvict),
            local_volume.map(BlockingPodReason::LocalStorage),
            self.budget_reason(pod),
        ];
        all.into_iter().flatten()
    }

    fn budget_reason(&self, pod: &Pod) -> Option<BlockingPodReason> {
        match self.matching_budgets(pod) {
            MatchingBudgets::One(budget_index) if self.disruptions_left[budget_index] == 0 => {
                match self.budgets[budget_index] {
                    (_, Budget { keeps_only_a_lone_replica: true, .. }) if self.is_surged(pod) => None,
                    (key, Budget { disruptions_allowed: 0, .. }) => Some(BlockingPodReason::Budget(key.clone())),
                    (key, _) => Some(BlockingPodReason::BudgetSetAside(key.clone())),
                }
            }
            MatchingBudgets::Several => Some(BlockingPodReason::SeveralBudgets),
            _ => None,
        }
    }

    fn budget_selectors(&self) -> &SelectorIndex {
        self.budget_selectors.get_or_init(|| {
            let mut selectors = SelectorIndex::default();
            for (budget_index, (_, budget)) in self.budgets.iter().enumerate() {
                selectors.insert(&budget.pods, budget_index);
            }
            selectors
        })
    }

    fn matching_budgets(&self, pod: &Pod) -> MatchingBudgets {
        if self.budgets.is_empty() {
            return MatchingBudgets::None;
        }
        let mut match_cache = self.match_cache.borrow_mut();
        let (_, matching_budgets) = match_cache.entry(address(&pod.identity)).or_insert_with(|| {
            let mut found = self.budget_selectors().candidates(&pod.identity);
            found.retain(|budget_index| self.cluster.selects(&self.budgets[*budget_index].1.pods, &pod.identity));
            let matching_budgets = match found[..] {
                [] => MatchingBudgets::None,
                [only] => MatchingBudgets::One(only),
                _ => MatchingBudgets::Several,
            };
            (pod.identity.clone(), matching_budgets)
        });
        *matching_budgets
    }
}
