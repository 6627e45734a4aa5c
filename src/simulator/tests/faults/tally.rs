//! Counts what happened in the runs, to show that they exercise every fault and every feature.

use std::collections::BTreeMap;
use std::fmt;
use tideline_input::settings::Provider;

/// Counts how often each fault and each kind of decision occurred.
#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn count(&mut self, what: &'static str) {
        self.add(what, 1);
    }

    pub fn add(&mut self, what: &'static str, times: u64) {
        *self.0.entry(what).or_default() += times;
    }

    pub fn merge(&mut self, other: Self) {
        for (what, times) in other.0 {
            self.add(what, times);
        }
    }

    /// Fails if something that the runs are meant to exercise never occurred.
    pub fn assert_complete(&self, provider: Provider) {
        let everywhere = [
            "calls lost",
            "crashes",
            "launch failures noticed",
            "nodes replaced",
            "raises by others",
            "raises for reservations",
            "raises for signals",
            "replies lost",
            "terminations",
            "writes that land after their timeout",
        ];
        let own: &[&str] = match provider {
            Provider::Aws => ON_AWS,
            Provider::ClusterApi => &["delete marks taken back", "instances without a node terminated", "upgrades"],
            Provider::ExternalGrpc => &["instances without a node terminated", "nodes consolidated", "stale reads"],
        };
        for what in everywhere.iter().chain(own) {
            assert!(self.0.get(what).is_some_and(|times| *times > 0), "there were no {what}");
        }
    }
}

const ON_AWS: &[&str] = &[
    "calls to protect instances",
    "cancellations of owed capacity",
    "changes of deletion costs",
    "changes of exit taints",
    "rollouts",
    "late replies",
    "launches in a zone",
    "may_have_a_node",
    "not_known_to_be_ours",
    "raises for buffers",
    "raises for gangs",
    "raises for the forecast",
    "raises for requests",
    "replies that lack a group",
    "replies that lack instances",
    "slow scans",
    "upgrades",
    "entries made malformed",
    "nodes drained on request",
    "pods surged",
    "removals called off",
    "retries asked for",
    "surges given up",
    "calls throttled",
    "evictions",
    "hand-overs",
    "launches just before a size is lowered",
    "nodes consolidated",
    "nodes drained and left to the cloud",
    "nodes fallen silent",
    "raises for headroom",
    "replacements dropped",
    "pods bound during a removal",
    "removals undone",
    "stale reads",
    "terminations by others",
    "watch events delayed",
];

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, times)| writeln!(f, "{times:>12} {what}"))
    }
}
