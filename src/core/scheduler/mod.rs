//! kube-scheduler's filter plugins, and a sandbox in which the planner simulates scheduling with them.
//!
//! A [`Sandbox`] lays new nodes and pod moves over an unchanged [`Cluster`](crate::model::Cluster), and can revert any
//! of them. [`Sandbox::query`] is the PreFilter step: it turns a pod into a [`Query`], which all pods that the filters
//! cannot tell apart share. [`Sandbox::check`] is the Filter step, for one node. A [`Packer`] finds each pod a node. If
//! a pod can never fit a node, equivalent pods skip that node.
//!
//! | kube-scheduler plugin | Module |
//! |---|---|
//! | NodeUnschedulable, TaintToleration, NodeAffinity, NodeDeclaredFeatures | `sandbox::filters` |
//! | NodePorts | `node_ports` |
//! | NodeResourcesFit | `node_resources` |
//! | VolumeRestrictions | `volume_restrictions` |
//! | NodeVolumeLimits | `volume_limits` |
//! | VolumeBinding, VolumeZone | `volume_binding` |
//! | PodTopologySpread | `topology_spread` |
//! | InterPodAffinity | `inter_pod_affinity` |
//! | DynamicResources | `devices` |

mod budget;
mod devices;
mod filter_failure;
mod inter_pod_affinity;
mod move_index;
mod node_ports;
mod node_resources;
mod packer;
mod place_as_scheduler;
mod profiles;
mod sandbox;
mod score;
mod tally;
#[cfg(test)]
mod tests;
mod topology;
mod topology_spread;
mod volume_binding;
mod volume_limits;
mod volume_restrictions;

pub use filter_failure::{DeviceProblem, FilterFailure};
pub use packer::Packer;
pub use place_as_scheduler::place_as_scheduler;
pub use profiles::RuleCache;
pub use sandbox::{Mark, Query, Sandbox, TemplateNode};
pub use score::{DEFAULT_HOST_SKEW, DEFAULT_ZONE_SKEW, Siblings, crowding, has_default_spread, spread_score};
