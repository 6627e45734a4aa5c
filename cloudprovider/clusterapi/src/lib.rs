//! Tideline's provider for Cluster API.
//!
//! ```text
//! api ─► objects ─► reader ─► group ─┬─► describe (with annotations, template, infrastructure) ─► NodeGroup
//!                                    └─► writes
//! ```
//!
//! Nothing is watched. Each read lists the objects afresh and keeps only a few fields of each, so a read cannot lag
//! behind a write, and no Machine stays in memory between reads.

mod annotations;
mod api;
mod config;
mod describe;
mod group;
mod infrastructure;
mod objects;
mod provider;
mod reader;
mod template;
#[cfg(test)]
mod tests;
mod writes;

pub use api::{ManagementApi, ManagementError};
pub use config::{ClusterApiConfig, GroupSelector};
pub use provider::ClusterApiProvider;
