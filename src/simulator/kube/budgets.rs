//! The disruption controller, and the Eviction API.

use std::time::Duration;

use serde_json::{Value, json};
use tideline_core::decode::healthy_pods_needed;
use tideline_core::model::{Key, Kind, Pod, Uid};

use super::budget_counts::PodCounts;
use super::{Kube, Phase};
use crate::ledger::Eviction;

/// The status of one PodDisruptionBudget, in pods.
#[derive(Clone, Copy, Debug)]
pub struct BudgetStatus {
    pub healthy: u32,
    pub needed: u32,
    pub allowed: u32,
}

impl Kube {
    /// Answers an eviction as the API server does. Evicting a pod that is gone or terminating succeeds.
    pub fn evict(&mut self, uid: Uid, grace: Duration) -> Result<(), String> {
        let (Some(pod), Some(live)) = (self.model.pod(uid), self.pods.get(&uid)) else { return Ok(()) };
        if live.phase == Phase::Terminating {
            return Ok(());
        }
        if live.phase == Phase::Running {
            self.check_budgets(pod)?;
        }
        let node = pod.node().cloned().unwrap_or_default();
        let daemon = pod.belongs_to_node();
        self.ledger.evictions.push(Eviction { at: self.now, pod: pod.key(), node, grace, daemon });
        self.delete_pod(uid, Some(grace));
        Ok(())
    }

    /// Fails if the PodDisruptionBudgets forbid evicting this running pod.
    fn check_budgets(&self, pod: &Pod) -> Result<(), String> {
        let budgets = self.budget_counts.selecting(pod, &self.model);
        let key = match &budgets[..] {
            [] => return Ok(()),
            [only] => only,
            _ => return Err("the pod has more than one PodDisruptionBudget".into()),
        };
        let BudgetStatus { healthy, needed, allowed } = self.budget_status(key);
        let always_allows_unhealthy = self.budget_spec(key)["unhealthyPodEvictionPolicy"] == "AlwaysAllow";
        let budget_is_met = needed > 0 && healthy >= needed;
        let is_exempt = !self.is_ready(pod.uid) && (always_allows_unhealthy || budget_is_met);
        if allowed == 0 && !is_exempt {
            return Err(format!("PodDisruptionBudget {key} needs {needed} healthy pods and has {healthy}"));
        }
        Ok(())
    }

    /// Writes `disruptionsAllowed` to each budget in which it has changed.
    pub(super) fn update_budgets(&mut self) {
        for key in std::mem::take(&mut self.budget_counts.outdated) {
            let allowed = self.budget_status(&key).allowed;
            if self.model.budgets.get(&key).is_some_and(|budget| budget.disruptions_allowed != allowed)
                && let Some(mut json) = self.object(Kind::PodDisruptionBudget, &key).cloned()
            {
                json["status"] = json!({"disruptionsAllowed": allowed});
                self.put(Kind::PodDisruptionBudget, key, json);
            }
        }
    }

    pub fn budget_status(&self, key: &Key) -> BudgetStatus {
        let none = PodCounts::default();
        let &PodCounts { selected, healthy, ref by_owner } = self.budget_counts.of(key).unwrap_or(&none);

        // Percentages and `maxUnavailable` count from the replicas that the controllers want. A controller without a
        // scale makes the budget allow nothing.
        let scale: Option<u32> = by_owner.keys().map(|owner| self.workloads.get(owner)?.scale()).sum();
        let spec = self.budget_spec(key);
        let counts_pods = spec["minAvailable"].is_number() && spec["maxUnavailable"].is_null();
        let expected = if counts_pods { selected } else { scale.unwrap_or(0) };
        let (expected, needed) = healthy_pods_needed(spec, expected).map_or((0, 0), |needed| (expected, needed));
        BudgetStatus { healthy, needed, allowed: if expected == 0 { 0 } else { healthy.saturating_sub(needed) } }
    }

    fn budget_spec(&self, key: &Key) -> &Value {
        self.object(Kind::PodDisruptionBudget, key).map_or(&Value::Null, |json| &json["spec"])
    }
}
