//! What is known of a cloud's instance types without asking it.

use std::fmt::Debug;

use crate::Machine;

/// What Spot is taken to cost, as a share of the on-demand price. Most pools are cheaper, so savings are understated.
pub const SPOT_ESTIMATE: f64 = 0.5;

/// The start of the key of every label that [`Catalog::traits`] returns.
pub const TRAIT_PREFIX: &str = "karpenter.k8s.aws/instance-";

/// The label names that can follow [`TRAIT_PREFIX`]. Karpenter's other labels, such as bandwidths, are not known.
pub const TRAITS: &[&str] = &[
    "category",
    "generation",
    "family",
    "size",
    "cpu",
    "memory",
    "cpu-manufacturer",
    "capability-flex",
    "tenancy",
    "local-nvme",
    "gpu-count",
    "gpu-manufacturer",
    "gpu-name",
    "accelerator-count",
    "accelerator-manufacturer",
    "accelerator-name",
];

/// A built-in table of instance types.
pub trait Catalog: Debug + Send + Sync {
    /// Returns the hourly on-demand price that stands in where the cloud cannot be asked.
    fn list_price(&self, instance_type: &str) -> Option<f64>;

    /// Returns the day on which those prices held, in Unix seconds.
    fn prices_dated(&self) -> i64;

    /// Returns how many GPUs and other accelerators the type has.
    fn accelerators(&self, instance_type: &str) -> Option<u32>;

    /// Returns the allocatable memory that a node of this prediction most often has. It lies between the machine's
    /// `allocatable` and its ceiling.
    fn likely_memory(&self, machine: &Machine) -> i64;

    /// Returns labels that describe the type. No node has them, but overlays can select by them.
    fn traits(&self, machine: &Machine) -> Vec<(String, String)>;
}

/// A table is the same as another if it is of the same day.
impl PartialEq for dyn Catalog {
    fn eq(&self, other: &Self) -> bool {
        self.prices_dated() == other.prices_dated()
    }
}
