//! A [`Capture`] holds everything that one decision depends on, whether it was read from a cluster or from files.
//!
//! ```text
//! a live cluster (the caller reads it) ───────────────┐
//! stream ─► document ─► reader ─► files (with gaps) ──┴─► Capture ─┬─► review: one dry scan
//!                                                                  └─► snapshot, which `files` reads again
//! ```
//!
//! Objects are pruned as they are read, so a decision on a live cluster and one on its snapshot see the same fields.

mod adopt_flags;
mod autoscaler;
mod changed_requests;
mod container;
mod contents;
mod description;
mod document;
mod files;
mod gaps;
mod installation;
mod item;
mod list_reading;
mod named_groups;
mod omissions;
mod own_config;
mod parallel;
pub mod pod_autoscalers;
mod pods_by_label;
mod reader;
mod review;
mod shallow;
mod snapshot;
mod stored;
mod stream;
mod yaml_pieces;

pub use self::autoscaler::{Autoscaler, Trust};
pub use self::contents::{Capture, CloudFacts};
pub use self::description::{DescribedGroups, Description, DescriptionReader};
pub use self::files::read;
pub use self::installation::{HelmRelease, Installation, PartialInstallation};
pub use self::reader::IsAScenario;
pub use self::review::Review;
pub use self::shallow::object_from_server;
pub use self::snapshot::{FileKind, SnapshotWriter};
pub use self::stored::Stored;
