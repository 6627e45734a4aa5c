//! The controls with which an operator steers a running autoscaler: pauses, drains, retries and reservations. Each is
//! one entry of the ConfigMap [`CONTROLS_CONFIG_MAP`](super::CONTROLS_CONFIG_MAP).

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::{ControlFields, Name, Reservation, Time};

/// The key of the ConfigMap that holds the version of its format. Every other key is an entry.
pub const CONTROLS_VERSION_KEY: &str = "version";
pub const CONTROLS_VERSION: &str = "1";
/// Entries beyond this number are not read. What becomes of each is published, and must fit the status ConfigMap.
pub const MAX_CONTROLS: usize = 100;

/// The entries of the ConfigMap, by key.
pub type Controls = BTreeMap<Name, ControlEntry>;

/// One entry of the ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlEntry {
    Valid(Control),
    Malformed {
        problem: String,
        /// The pause of scale-down that the entry may have been meant to be. It holds until the entry is mended.
        likely_pause: Option<Control>,
    },
}

/// One request of an operator. It is serialised with the fields that an entry has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ControlFields", into = "ControlFields")]
pub struct Control {
    pub request: Request,
    pub origin: Origin,
    /// When it was asked for. This tells a repeated request from the one before.
    pub at: Option<Time>,
    /// Who has taken the request back, if somebody has.
    pub ended_by: Option<String>,
}

/// What a control asks for. A group may be given by its short name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Without a group, the pause covers all groups. Without an end, it lasts until it is taken back.
    Pause { scope: PauseScope, group: Option<Name>, until: Option<Time> },
    /// Cordon the node, make room for its pods, and remove it. `instance` tells it from a later node of the same name.
    Drain { node: Name, instance: Option<Name> },
    /// Forget the group's failures, and with `relearn` what its nodes have shown.
    Retry { group: Name, relearn: bool },
    /// Have this room, whether or not the pods for it exist.
    Reserve(Reservation),
}

/// What a pause stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseScope {
    ScaleDown,
    ScaleUp,
    All,
}

/// Who asked for a control, and why. Both are as the entry states them, and nothing verifies them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub by: Option<String>,
    pub reason: Option<String>,
}

impl PauseScope {
    pub const ALL: [Self; 3] = [Self::ScaleDown, Self::ScaleUp, Self::All];

    pub fn name(self) -> &'static str {
        match self {
            Self::ScaleDown => "scale-down",
            Self::ScaleUp => "scale-up",
            Self::All => "all",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scope| scope.name() == name)
    }

    /// Whether this pause stops all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        self == other || self == Self::All
    }
}

impl Control {
    /// Whether this may correct the earlier control. Another reason means another author, as several people may share a
    /// user name.
    pub fn is_by_the_author_of(&self, earlier: &Self) -> bool {
        self.origin.by.is_some()
            && earlier.origin.by == self.origin.by
            && (self.origin.reason.is_none() || earlier.origin.reason == self.origin.reason)
    }

    pub fn new(request: Request) -> Self {
        Self { request, origin: Origin::default(), at: None, ended_by: None }
    }
}

/// A noun phrase, such as `the pause of scale-down in group a until 2026-01-01T10:00:00Z`.
impl Display for Request {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pause { scope, group, until } => {
                let what = if *scope == PauseScope::All { "all scaling" } else { scope.name() };
                write!(f, "the pause of {what}")?;
                if let Some(group) = group {
                    write!(f, " in group {group}")?;
                }
                until.map_or(Ok(()), |until| write!(f, " until {until}"))
            }
            Self::Drain { node, .. } => write!(f, "the drain of node {node}"),
            Self::Retry { group, relearn: false } => write!(f, "the retry of group {group}"),
            Self::Retry { group, relearn: true } => write!(f, "the retry and relearning of group {group}"),
            Self::Reserve(reservation) => reservation.fmt(f),
        }
    }
}

/// Text to append to a phrase, such as ` (by alice: load test)`. It is empty if the entry says neither who nor why.
impl Display for Origin {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.by, &self.reason) {
            (Some(by), Some(reason)) => write!(f, " (by {by}: {reason})"),
            (Some(by), None) => write!(f, " (by {by})"),
            (None, Some(reason)) => write!(f, " ({reason})"),
            (None, None) => Ok(()),
        }
    }
}

impl Display for Control {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.request, self.origin)
    }
}
