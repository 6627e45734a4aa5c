//! The scheduler's hard filters, and a place to try things out against them.
//!
//! A [`Sandbox`] lays imagined nodes and moves over an unchanged [`Cluster`](crate::model::Cluster), and can take any
//! of them back. A pod is first turned into a [`Query`], which all pods that the filters cannot tell apart share. A
//! [`Packer`] then finds each a node, never asking twice about one that has refused the same query for good.

mod budget;
mod devices;
mod filter_failure;
mod inter_pod_affinity;
mod move_index;
mod node_ports;
mod node_resources;
mod packer;
mod place_as_scheduler;
mod sandbox;
mod score;
mod tally;
#[cfg(test)]
mod tests;
mod topology;
mod topology_spread;
mod volume_binding;
mod volume_limits;

pub use filter_failure::{DeviceProblem, FilterFailure};
pub use packer::Packer;
pub use place_as_scheduler::place_as_scheduler;
pub use sandbox::{Mark, Query, Sandbox, TemplateNode};
pub use score::{crowding, crowding_score, is_kept_apart, resource_score};
