//! What this replica is: its build, and whether it is the one that acts. A standby exports these too.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, labels};
use crate::version::{COMMIT, VERSION};

/// These metrics are Tideline's own, and carry its prefix.
pub(super) struct Replica {
    pub registry: Registry,
    leader: Gauge,
    dry_run: bool,
}

impl Replica {
    pub fn new(dry_run: bool) -> Self {
        let mut registry = Registry::with_prefix("tideline");
        let mut gauge = |name: &str, help: &str, labels: Labels| {
            let family = Family::<Labels, Gauge>::default();
            registry.register(name, help, family.clone());
            family.get_or_create_owned(&labels)
        };
        let build = labels([("version", VERSION), ("commit", COMMIT.unwrap_or("unknown"))]);
        gauge("build_info", "Always 1; the labels name the build", build).set(1);
        let mode = labels([("dry_run", &dry_run.to_string())]);
        let leader = gauge("leader", "1 on the replica that acts, and 0 on a standby or a dry run", mode);
        Self { registry, leader, dry_run }
    }

    /// A dry run scans as a leader does, but a sum over a cluster must count only the replica that acts.
    pub fn begin_leading(&self) {
        self.leader.set((!self.dry_run).into());
    }
}
