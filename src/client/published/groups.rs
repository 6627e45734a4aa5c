//! The key `tideline-groups` of the status ConfigMap: the node groups as the controller last read them, for commands
//! whose user cannot read the cloud.
//!
//! It is compressed JSON, with the fields that a snapshot has. So it holds no user data and no other secret. The key
//! goes with every write of the status, so the instances that differ only in their ids are written once.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tideline_cloudprovider::{GroupDetails, Instance, NodeGroup};
use tideline_core::model::GroupNames;
use tideline_core::planner::Planner;
use tideline_input::capture::CloudFacts;

use crate::client::compressed::{compress, decompress};

pub const GROUPS_KEY: &str = "tideline-groups";
pub const MAX_BYTES: usize = 96 * 1024;
const VERSION: u32 = 1;
const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;

/// The whole value of the key.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PublishedGroups {
    version: u32,
    /// The groups were too large for the key, so it has only their names.
    pub has_names_only: bool,
    /// The controller's flags, without those that name its own addresses and files.
    pub flags: Vec<String>,
    groups: Vec<PackedGroup>,
    cloud: CloudFacts,
}

#[derive(Serialize, Deserialize)]
struct PackedGroup {
    /// This has no instances.
    group: NodeGroup,
    /// In each of these, `id` holds the ids of all instances that are otherwise the same, separated by spaces.
    instances: Vec<Instance>,
}

impl PublishedGroups {
    /// `prices` are the cloud's last answers about prices. The planner has the other facts.
    pub fn of(planner: &Planner, prices: &CloudFacts, flags: &[String]) -> Self {
        let mut published = Self { version: VERSION, flags: flags.into(), cloud: prices.clone(), ..Self::default() };
        published.cloud.unreadable_groups.clone_from(planner.unreadable_groups());
        published.cloud.gpu_label = Some(planner.settings().provider.gpu_label.clone());
        for known in planner.known_groups() {
            let name = &known.group.name;
            published.cloud.details.insert(name.clone(), known.details.clone());
            published.cloud.refreshing_groups.extend(known.is_refreshing.then(|| name.clone()));
            published.groups.push(PackedGroup { group: known.group, instances: pack(known.instances) });
        }
        published
    }

    /// Returns at most [`MAX_BYTES`]. If the groups would take more, only their names are kept.
    pub fn encode(&mut self) -> Vec<u8> {
        let encode = |groups: &Self| compress(&serde_json::to_vec(groups).unwrap_or_default());
        let mut bytes = encode(self);
        if bytes.len() > MAX_BYTES {
            let cloud = CloudFacts { details: std::mem::take(&mut self.cloud.details), ..CloudFacts::default() };
            let flags = self.flags.extract_if(.., |flag| flag.starts_with("--cloud-provider=")).collect();
            *self = Self { version: VERSION, has_names_only: true, flags, cloud, ..Self::default() };
            bytes = encode(self);
        }
        if bytes.len() > MAX_BYTES {
            self.cloud.details.clear();
            bytes = encode(self);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let unreadable = || format!("the key {GROUPS_KEY} cannot be read");
        let json = decompress(bytes, MAX_DECOMPRESSED_BYTES).with_context(unreadable)?;
        let Versioned { version } = serde_json::from_slice(&json).with_context(unreadable)?;
        ensure!(
            version == VERSION,
            "the key {GROUPS_KEY} has format version {version}, and this release reads version {VERSION}; use a newer \
             `tideline` command"
        );
        serde_json::from_slice(&json).with_context(unreadable)
    }

    /// The full name of every group, with what else the cloud says of it.
    pub fn details(&self) -> &BTreeMap<String, GroupDetails> {
        &self.cloud.details
    }

    pub fn names(&self) -> GroupNames {
        GroupNames::new(self.details().iter().map(|(name, details)| (name.as_str(), details.short_name.as_deref())))
    }

    /// Returns the groups and the other facts as a capture holds them.
    pub fn unpack(self) -> (Vec<NodeGroup>, CloudFacts) {
        let unpack = |PackedGroup { group, instances }| NodeGroup { instances: unpack(&instances), ..group };
        (self.groups.into_iter().map(unpack).collect(), self.cloud)
    }
}

fn pack(instances: &[Instance]) -> Vec<Instance> {
    let mut packed = Vec::<Instance>::new();
    for instance in instances {
        let Instance { id, zone, instance_type, weight, state, protected, drifted } = instance;
        let is_alike = |other: &&mut Instance| {
            (&other.zone, &other.instance_type, other.weight, other.state, other.protected, other.drifted)
                == (zone, instance_type, *weight, *state, *protected, *drifted)
        };
        match packed.iter_mut().find(is_alike) {
            Some(alike) => alike.id.extend([" ", id]),
            None => packed.push(instance.clone()),
        }
    }
    packed
}

fn unpack(packed: &[Instance]) -> Vec<Instance> {
    let mut instances = Vec::new();
    for alike in packed {
        let without_id = Instance { id: String::new(), ..alike.clone() };
        instances.extend(alike.id.split(' ').map(|id| Instance { id: id.into(), ..without_id.clone() }));
    }
    instances.sort_unstable_by(|one, other| one.id.cmp(&other.id));
    instances
}
