//! The volumes in a pod's spec: local storage, claims and inline disks.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::wire::OrDefault;
use crate::model::{ClaimRef, InlineDisk, Name, keys};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Volume {
    pub name: Name,
    host_path: Option<IgnoredAny>,
    empty_dir: Option<EmptyDir>,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    aws_elastic_block_store: Option<Disk>,
    gce_persistent_disk: Option<Disk>,
    iscsi: Option<Disk>,
    rbd: Option<Disk>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: OrDefault<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Name,
}

/// An inline disk of any type. Each type has its own name for the id.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    #[serde(alias = "volumeID", alias = "pdName", alias = "iqn", alias = "image")]
    id: Name,
    pool: OrDefault<Name>,
    read_only: OrDefault<bool>,
}

impl Volume {
    /// Whether the volume's data is on the node's disk, and would be lost with the node.
    pub fn is_local(&self) -> bool {
        self.host_path.is_some() || self.empty_dir.as_ref().is_some_and(|dir| *dir.medium != "Memory")
    }

    pub fn claim(&self, pod: &Name) -> Option<ClaimRef> {
        if let Some(claim) = &self.persistent_volume_claim {
            Some(ClaimRef { name: claim.claim_name.clone(), ephemeral: false })
        } else if self.ephemeral.is_some() {
            // Kubernetes names the claim of an ephemeral volume after the pod and the volume.
            Some(ClaimRef { name: format!("{pod}-{}", self.name).into(), ephemeral: true })
        } else {
            None
        }
    }

    pub fn disk(&self) -> Option<InlineDisk> {
        if let Some(disk) = &self.aws_elastic_block_store {
            return Some(InlineDisk { driver: keys::EBS_DRIVER.into(), id: disk.id.clone(), shareable: false });
        }
        let kinds = [("gce-pd", &self.gce_persistent_disk), ("iscsi", &self.iscsi), ("rbd", &self.rbd)];
        let (driver, disk) = kinds.into_iter().find_map(|(kind, disk)| Some((kind.into(), disk.as_ref()?)))?;
        // Only Ceph's disks have a pool, and the API server fills in its default.
        let pool = if disk.pool.is_empty() { "rbd" } else { &disk.pool };
        Some(InlineDisk { driver, id: format!("{pool}/{}", disk.id).into(), shareable: *disk.read_only })
    }
}
