//! The plain data that goes into the planner and comes out of it. Every other part of the planner may use these.

mod action;
mod concern;
mod intent;
mod notice;
mod notice_text;
mod outbox;
mod report;
mod status;
mod wording;
mod write_refusal;

pub use action::{Action, GroupRead, GroupsReply, NodeEdit, Outcome, PodRef, Reading};
pub use concern::{Concern, ConcernKind};
pub use intent::{Intent, PlannedRemoval, Raise, Seat};
pub use notice::{Abort, Failure, FailureKind, Fate, Gpu, Notice, OverlayFault, Purpose, Reason, RemovalInfo, Resize};
pub(super) use outbox::Outbox;
pub use report::{
    Absence, Blocker, Daemon, Examined, GangShortfall, GroupReport, Halt, Keep, NextNode, NodeCounts, Phase,
    PriceSource, Refusal, Report, ScaleDownReport, Spend, Unhelped, Utilization,
};
pub use status::{Condition, Status};
pub use write_refusal::WriteRefusal;
