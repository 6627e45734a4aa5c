//! Tests of the decoders.

mod limits;
mod node_edits;
mod objects;
mod pods;
mod profiles;
pub(crate) mod protobuf;
mod requests;

use serde_json::Value;

use super::fixtures::{manifest, pod_of};
use crate::model::Pod;

fn pod(fields: Value) -> Pod {
    pod_of(&manifest("Pod", "web", fields))
}
