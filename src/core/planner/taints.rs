//! Which taints say something about a group, and which only about one node's present state.

use crate::model::{Node, Taint, keys};
use crate::planner::settings::TemplateSettings;

const STARTUP_PREFIXES: [&str; 2] =
    ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
const STATUS_PREFIX: &str = "status-taint.cluster-autoscaler.kubernetes.io/";

/// Whether an agent removes the taint once it runs. Cilium, Istio and the EBS, EFS, FSx and S3 drivers do so.
fn is_removed_by_an_agent(key: &str) -> bool {
    key.ends_with("/agent-not-ready") || key == "cni.istio.io/not-ready"
}

impl TemplateSettings {
    pub fn is_startup_taint(&self, key: &str) -> bool {
        let mut prefixes = STARTUP_PREFIXES.into_iter().chain(self.startup_taint_prefixes.iter().map(String::as_str));
        self.startup_taints.iter().any(|known| known == key) || prefixes.any(|prefix| key.starts_with(prefix))
    }

    pub fn is_status_taint(&self, key: &str) -> bool {
        self.status_taints.iter().any(|known| known == key) || key.starts_with(STATUS_PREFIX)
    }

    /// Whether a new node of the same group would carry the taint for good.
    pub fn outlasts_startup(&self, taint: &Taint) -> bool {
        let key = taint.key.as_str();
        let is_temporary =
            key == keys::TO_BE_DELETED_TAINT || keys::CONDITION_TAINTS.contains(&key) || is_removed_by_an_agent(key);
        taint.blocks_scheduling()
            && !is_temporary
            && !taint.announces_disruption()
            && !self.is_startup_taint(key)
            && !self.is_status_taint(key)
    }

    /// Whether a taint marks the node as unready, whatever its Ready condition says.
    pub(super) fn is_tainted_unready(&self, node: &Node) -> bool {
        const UNREADY: [&str; 3] = [keys::NOT_READY_TAINT, keys::DISK_PRESSURE_TAINT, keys::NETWORK_UNAVAILABLE_TAINT];
        node.taints.iter().any(|taint| UNREADY.contains(&taint.key.as_str()) || self.is_startup_taint(&taint.key))
    }

    /// Whether the node has a well-known startup taint, even one that nobody declared. Such a taint holds a young node
    /// back, but does not make an old one unready.
    pub(super) fn awaits_an_agent(&self, node: &Node) -> bool {
        let awaited =
            |key: &str| (key == keys::UNINITIALIZED_TAINT || is_removed_by_an_agent(key)) && !self.is_status_taint(key);
        node.taints.iter().any(|taint| taint.blocks_scheduling() && awaited(&taint.key))
    }
}
