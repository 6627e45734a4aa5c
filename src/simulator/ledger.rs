//! Records what really happened in a run, whatever the planner believes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tideline_core::model::{Key, Name, Time};
use tideline_core::planner::{Halt, Notice};

/// The record of a run, from which the output is made and which tests assert on.
#[derive(Default)]
pub struct Ledger {
    pub entries: Vec<Entry>,
    /// How long each pod waited, from its creation until it got a node or was deleted. DaemonSet pods, and pods placed
    /// at the start, are left out.
    pub waits: Vec<Duration>,
    pub evictions: Vec<Eviction>,
    /// The core-hours requested by the pods that have ended.
    pub core_hours: f64,
    /// The part of those that went into jobs which were stopped before their end, and so had to start again.
    pub redone_core_hours: f64,
    /// What the pods that have ended requested on the groups' nodes.
    pub billed_usage: ResourceHours,
    /// How often the autoscaler has changed a node's exit taints.
    pub exit_taint_writes: usize,
    /// How often it has changed a pod's deletion cost.
    pub deletion_cost_writes: usize,
    /// The pods that were running, and had not been asked to stop, when their instance was terminated.
    pub losses: Vec<Loss>,
    /// The pods that were still within their grace period when their instance was terminated.
    pub cut_short: Vec<Loss>,
}

/// For each resource, the amount requested times the hours for which it was.
pub type ResourceHours = BTreeMap<Name, f64>;

/// An event and its time.
pub struct Entry {
    pub at: Time,
    pub event: Event,
    /// The counts once everything at that moment had happened.
    pub gauges: Gauges,
}

/// The counts of nodes and pending pods that the timeline shows beside each line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    /// The nodes that are ready and whose instance is running.
    pub nodes: usize,
    pub pending: usize,
}

/// Something that the timeline may show.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A step of the scenario's timeline, in words.
    Change(String),
    Notice(Notice),
    NodeReady {
        group: Name,
        node: Name,
    },
    /// The last of the unschedulable pods has got a node.
    AllPlaced {
        longest_wait: Duration,
    },
    /// A scan has newly found that no group can scale up for these pods.
    NoScaleUpInfo {
        pods: Vec<Key>,
        reason: String,
    },
    Unneeded(Name),
    Halted(Halt),
    Lost(Loss),
}

/// An eviction that the API server accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub at: Time,
    pub pod: Key,
    pub node: Name,
    pub grace: Duration,
    /// Whether the pod belongs to its node, as a DaemonSet pod does.
    pub daemon: bool,
}

/// A pod that died with its instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub pod: Key,
    pub node: Name,
    pub cause: TerminationCause,
}

/// Why an instance was terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum TerminationCause {
    /// A call to terminate it named the instance.
    Termination,
    /// The desired size dropped, and the cloud picked it.
    ScaleIn,
    /// AZRebalance evened out the group's zones.
    Rebalance,
    /// AWS, or somebody other than the autoscaler, took the instance away.
    Interruption,
}

impl Ledger {
    pub fn note(&mut self, at: Time, event: Event) {
        self.entries.push(Entry { at, event, gauges: Gauges::default() });
    }
}
