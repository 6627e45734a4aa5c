//! How reasons name a pod. Users cannot look a fake pod up, so it is named by what it holds room for.

use std::fmt::{self, Display, Formatter};

use super::Purpose;
use crate::model::{Key, Name, Pod};

/// The start of a fake pod's name, by its purpose. The name of its origin follows.
const PREFIXES: [(Purpose, &str); 5] = [
    (Purpose::Replicas, "next-replica"),
    (Purpose::Request, "provisioning-request"),
    (Purpose::Buffer, "capacity-buffer"),
    (Purpose::Reservation, "reservation"),
    (Purpose::Forecast, "forecast"),
];

/// A real pod, or the object that a fake pod holds room for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodOrHolder {
    /// This is [`Purpose::Pods`] for a real pod.
    pub purpose: Purpose,
    /// For a reservation, the name is that of its entry in the ConfigMap of controls. For the forecast, it is empty.
    pub key: Key,
}

impl Purpose {
    pub(in crate::planner) fn fake_pod_prefix(self) -> &'static str {
        PREFIXES.iter().find(|(purpose, _)| *purpose == self).map_or("fake", |(_, prefix)| prefix)
    }
}

impl From<&Pod> for PodOrHolder {
    fn from(pod: &Pod) -> Self {
        let holder = |(purpose, prefix): &(Purpose, &str)| {
            let rest = pod.name.strip_prefix(prefix).filter(|_| pod.is_fake())?;
            let name = Name::new(rest.strip_prefix('-').unwrap_or(rest));
            Some(Self { purpose: *purpose, key: Key::new(pod.namespace().clone(), name) })
        };
        PREFIXES.iter().find_map(holder).unwrap_or_else(|| Self { purpose: Purpose::Pods, key: pod.key() })
    }
}

/// The text is written to follow "room for".
impl Display for PodOrHolder {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match self.purpose {
            Purpose::Replicas => write!(f, "the replicas that {key} has yet to create"),
            Purpose::Request => write!(f, "ProvisioningRequest {key}"),
            Purpose::Buffer => write!(f, "CapacityBuffer {key}"),
            Purpose::Reservation => write!(f, "the replicas that are reserved in namespace {}", key.namespace),
            Purpose::Forecast => f.write_str("the rise that --forecast expects"),
            _ => write!(f, "pod {key}"),
        }
    }
}
