//! What can keep a group from adding a node for a pod, and how hard each such obstacle is to clear.

use std::fmt;

use serde::Serialize;

/// One reason why a pod gets no node, and what would change that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Obstacle {
    pub cause: Cause,
    pub message: String,
    pub fix: String,
    /// The obstacle in a few words. For a group that fits, they are written to follow "the group is".
    #[serde(skip)]
    pub brief: String,
    #[serde(skip)]
    pub(super) kind: ObstacleKind,
    /// If the node is too small, the percentage of the request that does not fit.
    #[serde(skip)]
    pub(super) shortfall_percent: u8,
}

/// The category of an [`Obstacle`] that the output names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// The pod asks for more than a node has.
    Request,
    Constraint,
    Volume,
    Priority,
    /// The scale-up would exceed a limit that someone has set.
    Quota,
    /// The cloud does not deliver working nodes.
    Inventory,
    Permission,
}

/// The finer category by which groups are ranked and folded, from the easiest to clear to the hardest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ObstacleKind {
    // These hold a group back whatever the pod.
    Paused,
    Maximum,
    ClusterLimit,
    CannotLaunch,
    Backoff,
    Unhealthy,
    Declined,
    // These mean that the pod does not fit the group's nodes, or is not known to.
    Taint,
    TooSmall,
    /// Any other rule of the scheduler, such as a topology spread.
    OtherRule,
    UnknownNode,
    /// A selector shows where the pod's author wants it, so it weighs more than a taint or a size.
    Label,
    VolumeZone,
    /// A taint that keeps accelerators, or the nodes of system add-ons, from ordinary pods.
    Reserved,
    MissingResource,
    Platform,
}

impl ObstacleKind {
    /// Whether the pod or the group's nodes would have to change.
    pub fn is_misfit(self) -> bool {
        self >= Self::Taint
    }

    /// How hard the obstacle is to clear. Only the order of sums of these has a meaning.
    pub fn effort(self) -> u32 {
        self.effort_and_phrase().0
    }

    /// A few words that are true of every obstacle of this kind.
    pub fn phrase(self) -> &'static str {
        self.effort_and_phrase().1
    }

    fn effort_and_phrase(self) -> (u32, &'static str) {
        match self {
            Self::Paused => (1, "paused"),
            Self::Maximum => (2, "at its maximum size"),
            Self::ClusterLimit => (2, "at a cluster-wide limit"),
            Self::CannotLaunch => (3, "unable to launch"),
            Self::Backoff => (3, "in backoff"),
            Self::Unhealthy => (4, "unhealthy"),
            Self::Declined => (4, "declined by the gRPC expander"),
            Self::Taint => (4, "untolerated taint"),
            Self::TooSmall => (5, "too small"),
            Self::OtherRule => (5, "other scheduling rules"),
            Self::UnknownNode => (6, "next node in doubt"),
            Self::Label => (9, "labels do not match"),
            Self::VolumeZone => (10, "volume out of reach"),
            Self::Reserved => (11, "tainted for other work"),
            Self::MissingResource => (12, "missing resources"),
            Self::Platform => (13, "wrong architecture or OS"),
        }
    }
}

impl Cause {
    pub(super) fn obstacle(self, message: impl Into<String>, fix: impl Into<String>) -> Obstacle {
        let message = message.into();
        let kind = ObstacleKind::OtherRule;
        Obstacle { cause: self, brief: message.clone(), message, fix: fix.into(), kind, shortfall_percent: 0 }
    }
}

impl Obstacle {
    pub(super) fn of_kind(self, kind: ObstacleKind) -> Self {
        Self { kind, brief: kind.phrase().into(), ..self }
    }

    pub(super) fn briefly(self, brief: impl Into<String>) -> Self {
        Self { brief: brief.into(), ..self }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
