//! A managed node group, as `aws eks describe-nodegroup` prints it.

use std::collections::HashMap;

use aws_sdk_eks::types as eks;
use serde::Deserialize;

use super::{Text, each, variant};
use crate::lookups::NodegroupRef;

/// The `nodegroup` object of that command's output.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Nodegroup {
    nodegroup_name: String,
    cluster_name: String,
    status: Option<String>,
    capacity_type: Option<String>,
    ami_type: Option<String>,
    instance_types: Option<Vec<String>>,
    disk_size: Option<i32>,
    labels: Option<HashMap<String, Text>>,
    taints: Option<Vec<Taint>>,
    tags: Option<HashMap<String, Text>>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
    value: Option<Text>,
    effect: String,
}

impl Nodegroup {
    pub fn reference(&self) -> NodegroupRef {
        NodegroupRef { cluster: self.cluster_name.clone(), name: self.nodegroup_name.clone() }
    }

    pub fn into_sdk(self) -> eks::Nodegroup {
        let texts = |map: HashMap<String, Text>| map.into_iter().map(|(key, value)| (key, value.0)).collect();
        let taint = |taint: Taint| {
            let value = taint.value.map(|value| value.0);
            eks::Taint::builder().key(taint.key).set_value(value).effect(variant(taint.effect)).build()
        };
        eks::Nodegroup::builder()
            .set_status(self.status.map(variant))
            .set_capacity_type(self.capacity_type.map(variant))
            .set_ami_type(self.ami_type.map(variant))
            .set_instance_types(self.instance_types)
            .set_disk_size(self.disk_size)
            .set_labels(self.labels.map(texts))
            .set_taints(each(self.taints, taint))
            .set_tags(self.tags.map(texts))
            .build()
    }
}
