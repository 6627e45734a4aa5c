//! Pieces that every kind's wire form shares. `null` reads as absent throughout, as it does for the API server.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tideline_cloudprovider::notation::Quantity;

use crate::model::{Key, Kind, Labels, Name, Object, OwnerRef, Resources, Revision, Time, Uid};

/// The wire form of one kind.
pub(super) trait Document: DeserializeOwned {
    fn reduce(self, kind: Kind) -> (Meta, Option<Object>);
}

/// An object with the usual three parts.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Standard<Spec: Default, Status: Default> {
    pub metadata: Meta,
    pub spec: OrDefault<Spec>,
    pub status: OrDefault<Status>,
}

/// A value that may be `null`, which reads as its default.
#[derive(Clone, Debug, Default)]
pub(super) struct OrDefault<T>(pub T);

pub(super) type List<T> = OrDefault<Vec<T>>;

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for OrDefault<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

impl<T> Deref for OrDefault<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Meta {
    pub name: Name,
    pub namespace: OrDefault<Name>,
    pub uid: Option<Name>,
    pub resource_version: OrDefault<Name>,
    pub generation: OrDefault<i64>,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub deletion_timestamp: Option<jiff::Timestamp>,
    pub labels: Labels,
    pub annotations: OrDefault<Annotations>,
    pub owner_references: List<OwnerReference>,
    #[serde(skip)]
    pub progress: super::Progress,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key::new(self.namespace.0.clone(), self.name.clone())
    }

    pub fn uid(&self) -> Uid {
        self.uid.as_deref().map_or_else(|| Uid::new(&self.key().to_string()), Uid::new)
    }

    pub fn revision(&self) -> Revision {
        Revision { uid: self.uid(), generation: *self.generation }
    }

    /// It has been through an API server, unlike a template or a hand-written manifest.
    pub fn is_stored(&self) -> bool {
        !self.resource_version.is_empty()
    }

    pub fn created(&self) -> Time {
        self.creation_timestamp.map(Time::from).unwrap_or_default()
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| *owner.controller)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.0.0.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OwnerReference {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
    pub controller: OrDefault<bool>,
}

impl OwnerReference {
    pub fn reduce(&self) -> OwnerRef {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        owner_ref(Some(group).filter(|_| !self.api_version.is_empty()), &self.kind, &self.name)
    }
}

/// A reference without an API group, as in a hand-written file, is taken to mean Kubernetes' own kind.
pub(super) fn owner_ref(group: Option<&str>, kind: &Name, name: &Name) -> OwnerRef {
    let built_in = match (group, kind.as_str()) {
        (None | Some("apps" | "extensions"), "ReplicaSet") => Some(Kind::ReplicaSet),
        (None | Some("apps" | "extensions"), "DaemonSet") => Some(Kind::DaemonSet),
        (None | Some("apps"), "StatefulSet") => Some(Kind::StatefulSet),
        (None | Some("batch"), "Job") => Some(Kind::Job),
        (None | Some(""), "ReplicationController") => Some(Kind::ReplicationController),
        _ => None,
    };
    OwnerRef { kind: kind.clone(), name: name.clone(), built_in }
}

/// The annotations in domains that we read. Others, which can be large, are skipped.
#[derive(Default)]
pub(super) struct Annotations(pub Vec<(Name, Name)>);

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AnnotationsVisitor).map(Self)
    }
}

fn is_read_annotation(annotation: &str) -> bool {
    const MARKS: [&str; 9] = [
        "cluster-autoscaler",
        "tideline.io/",
        "do-not-disrupt",
        "config.mirror",
        "pv.kubernetes.io/",
        "volume.",
        "/group-name",
        "/task-spec",
        "/consume-",
    ];
    MARKS.iter().any(|mark| annotation.contains(mark))
}

struct AnnotationsVisitor;

impl<'de> Visitor<'de> for AnnotationsVisitor {
    type Value = Vec<(Name, Name)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<Name>()? {
            if is_read_annotation(&key) {
                entries.push((key, map.next_value::<OrDefault<Name>>()?.0));
            } else {
                map.next_value::<de::IgnoredAny>()?;
            }
        }
        Ok(entries)
    }
}

/// A quantity, written as a string or as a bare number.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount(pub Quantity);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AmountVisitor;

        impl Visitor<'_> for AmountVisitor {
            type Value = Amount;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 500m, 2 or 1.5Gi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Amount, E> {
                text.trim().parse().map(Amount).map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Amount, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Amount, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(AmountVisitor)
    }
}

/// Exact amounts by resource name.
#[derive(Clone, Default)]
pub(super) struct Amounts(pub BTreeMap<Name, Quantity>);

impl Amounts {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.0.get(name).copied()
    }

    /// Brings in each of `other`'s amounts; `merge` settles those that both have.
    pub fn merge(&mut self, other: &Self, merge: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, theirs) in &other.0 {
            self.0.entry(name.clone()).and_modify(|ours| *ours = merge(*ours, *theirs)).or_insert(*theirs);
        }
    }

    pub fn rounded(&self) -> Resources {
        // Far above any machine, and low enough that the sum over hundreds of pods does not overflow.
        const CEILING: i64 = 1 << 54;
        self.0.iter().map(|(name, amount)| (name, amount.amount_of(name).clamp(0, CEILING))).collect()
    }
}

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AmountsVisitor;

        impl<'de> Visitor<'de> for AmountsVisitor {
            type Value = Amounts;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Amounts, A::Error> {
                let mut amounts = Amounts::default();
                while let Some((name, OrDefault(Amount(amount)))) = map.next_entry()? {
                    amounts.0.insert(name, amount);
                }
                Ok(amounts)
            }
        }

        deserializer.deserialize_map(AmountsVisitor)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    #[serde(rename = "type")]
    pub kind: Name,
    pub status: Name,
    pub reason: OrDefault<Name>,
    pub last_transition_time: Option<jiff::Timestamp>,
}
