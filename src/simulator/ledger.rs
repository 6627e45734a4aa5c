//! What really happened, whatever the planner believes.

use std::time::Duration;

use serde::Serialize;
use tideline_core::model::{Key, Name, Time};
use tideline_core::planner::{Halt, Notice};

#[derive(Default)]
pub struct Ledger {
    pub entries: Vec<Entry>,
    /// From creation until a node was found or the pod was deleted. Daemons, and pods placed at the start, are left out.
    pub waits: Vec<Duration>,
    pub evictions: Vec<Eviction>,
    /// Requested by the pods that have ended.
    pub core_hours: f64,
    /// Every pod that was at work, and had not been asked to stop, when its instance was terminated.
    pub losses: Vec<Loss>,
    /// Pods that had been asked to stop, and were still within their grace period.
    pub cut_short: Vec<Loss>,
}

pub struct Entry {
    pub at: Time,
    pub event: Event,
    /// How things stood once everything at that moment had happened.
    pub gauges: Gauges,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    /// Ready, and with a running instance.
    pub nodes: usize,
    pub pending: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A step of the scenario's timeline, in words.
    Change(String),
    Notice(Notice),
    NodeReady {
        group: Name,
        node: Name,
    },
    /// The last of the pods that found no room has a node.
    AllPlaced {
        longest_wait: Duration,
    },
    NoScaleUpInfo {
        pods: Vec<Key>,
        reason: String,
    },
    Unneeded(Name),
    Halted(Halt),
    Lost(Loss),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub at: Time,
    pub pod: Key,
    pub node: Name,
    pub grace: Duration,
    pub daemon: bool,
}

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
    /// A call named it.
    Termination,
    /// The desired size dropped, and the cloud picked it.
    ScaleIn,
    Rebalance,
    Interruption,
}

impl Ledger {
    pub fn note(&mut self, at: Time, event: Event) {
        self.entries.push(Entry { at, event, gauges: Gauges::default() });
    }
}
