//! EC2 instance types, and the Kubernetes nodes that they become.
//!
//! It needs no AWS SDK, so the simulator predicts a node exactly as the AWS provider does.

mod catalog;
mod instance_type;
mod predict;
mod prices;
mod setup;
mod traits;

use std::collections::BTreeMap;

pub use catalog::aws_capabilities;
pub use instance_type::InstanceType;
pub use predict::{ARCH, likely_memory, predict};
pub use prices::{PRICES_DATED, list_price};
pub use setup::{Os, Setup, Volume};
use tideline_cloudprovider::Zone;
pub use traits::traits;

/// Returns a zone with its topology labels. The caller gives the region, because it is not simply the name without its
/// last letter in a Local Zone such as `us-west-2-lax-1a`.
pub fn zone(name: &str, region: &str) -> Zone {
    let labels = [
        ("topology.kubernetes.io/zone", name),
        ("topology.ebs.csi.aws.com/zone", name),
        ("failure-domain.beta.kubernetes.io/zone", name),
        ("topology.kubernetes.io/region", region),
        ("failure-domain.beta.kubernetes.io/region", region),
    ];
    Zone { name: name.to_owned(), labels: label_map(labels) }
}

fn label_map<const N: usize>(labels: [(&str, &str); N]) -> BTreeMap<String, String> {
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
