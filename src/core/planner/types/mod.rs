//! The plain data that goes into the planner and comes out of it. Every other part of the planner may use these.

mod action;
mod concern;
mod dry_run;
mod notice;
mod notice_text;
mod outbox;
mod report;
mod status;
mod wording;
mod write_refusal;

pub use action::{Action, GroupRead, GroupsReply, NodeEdit, Outcome, PodRef, Reading};
pub use concern::{Concern, ConcernKind};
pub use dry_run::{DryRunDecisions, PlannedPlacement, PlannedRemoval, Raise};
pub use notice::{
    AbortReason, Failure, FailureKind, Gpu, InterruptionKind, Notice, OverlayFault, Purpose, RemovalInfo,
    RemovalReason, Resize,
};
pub(super) use outbox::Outbox;
pub use report::{
    Absence, BlockingPodReason, Daemon, Examined, GangShortfall, GroupReport, Halt, NextNode, NoScaleUpInfo,
    NoScaleUpReason, NodeCounts, Phase, PriceSource, Report, ScaleDownReport, Spend, UnremovableReason, Utilization,
};
pub use status::{Condition, Status};
pub use write_refusal::WriteRefusal;
