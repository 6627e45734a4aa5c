//! The plain data that goes into the planner and comes out of it. Every other part of the planner may use these.
//!
//! A poll returns [`Action`]s for the caller to carry out, [`Notice`]s of what has happened and, after a scan, a
//! [`Report`]. The caller answers each action with an [`Outcome`]. The other types are parts of those four.

mod action;
mod ahead;
mod concern;
mod control;
mod cost_mode;
mod dry_run;
mod next_node;
mod no_scale_up;
mod notice;
mod notice_text;
mod outbox;
mod pod_or_holder;
mod prices;
mod removal;
mod report;
mod scale_up;
mod spot_risk;
mod status;
mod unremovable;
mod wording;
mod write_refusal;

pub use action::{
    Action, GroupRead, GroupsReply, NodeEdit, Outcome, PatchError, PodRef, Reading, SurgeEdit, SurgeError,
};
pub use ahead::{ForecastReport, ReservationEstimate, SignalReport};
pub use concern::{Concern, ConcernKind};
pub use control::{ControlReport, ControlState, PublishedControls};
pub use cost_mode::{Appraisal, ExitOrder, ExitPlace};
pub use dry_run::{DryRunDecisions, PlannedPlacement, PlannedRemoval, Raise};
pub use next_node::{Absence, Daemon, NextNode};
pub use no_scale_up::{GangShortfall, NoScaleUpInfo, NoScaleUpReason};
pub use notice::Notice;
pub(super) use outbox::Outbox;
pub use pod_or_holder::PodOrHolder;
pub use prices::{OverlayFault, PriceSource, Spend, TypeOffer};
pub use removal::{AbortReason, InterruptionKind, RemovalInfo, RemovalReason};
pub use report::{Examined, GroupReport, Halt, NodeCounts, Phase, Report, ScaleDownReport, Utilization};
pub use scale_up::{Failure, FailureKind, Gpu, Purpose, Resize};
pub use spot_risk::{Avoidance, SpotRisk};
pub use status::{Condition, Status};
pub use unremovable::{BlockingPodReason, UnremovableReason};
pub use write_refusal::WriteRefusal;
