//! Pieces that every kind's wire form shares. `null` reads as absent throughout, as it does for the API server.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tideline_cloudprovider::notation::Quantity;

use crate::model::{Key, Kind, Labels, Name, Object, OwnerRef, Resources, Revision, Time, Uid};

/// A resource's amount is capped at this. It is far above any machine, and low enough that the sum over hundreds of
/// pods does not overflow.
pub(super) const MAX_AMOUNT: i64 = 1 << 54;

/// The wire form of one kind.
pub(super) trait Document: DeserializeOwned {
    /// Returns the object's metadata and its model, which is `None` if no decision needs the object.
    fn reduce(self, kind: Kind) -> (Meta, Option<Object>);
}

/// An object with `metadata`, `spec` and `status`.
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

/// An object's `metadata`.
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
    /// This is not on the wire. A pod's `reduce` sets it, to pass it to [`super::Decoded`].
    #[serde(skip)]
    pub progress: super::Progress,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key::new(self.namespace.0.clone(), self.name.clone())
    }

    /// An object without a UID, such as a hand-written one, gets one from its key.
    pub fn uid(&self) -> Uid {
        self.uid.as_deref().map_or_else(|| Uid::new(&self.key().to_string()), Uid::new)
    }

    pub fn revision(&self) -> Revision {
        Revision { uid: self.uid(), generation: *self.generation }
    }

    /// Whether the object has been through an API server, unlike a template or a hand-written manifest.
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
        self.all_annotations().find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    /// The annotations that were kept, as keys and values.
    pub fn all_annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let Annotations(entries) = &*self.annotations;
        entries.iter().map(|(key, value)| (key.as_str(), value.as_str()))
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
        let group = if self.api_version.is_empty() { None } else { Some(group) };
        owner_ref(group, &self.kind, &self.name)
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

/// The annotations that a decision may read. The others can be large, and are skipped.
#[derive(Default)]
pub(super) struct Annotations(pub Vec<(Name, Name)>);

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AnnotationsVisitor).map(Self)
    }
}

pub(super) fn is_read_annotation(annotation: &str) -> bool {
    const KEY_FRAGMENTS: [&str; 10] = [
        "cluster-autoscaler",
        "pod-deletion-cost",
        "tideline.io/",
        "do-not-disrupt",
        "config.mirror",
        "pv.kubernetes.io/",
        "volume.",
        "/group-name",
        "/task-spec",
        "/consume-",
    ];
    KEY_FRAGMENTS.iter().any(|fragment| annotation.contains(fragment))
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

    /// Adds each of `other`'s entries. Where both have the resource, `merge` gets this amount and the other's, and
    /// decides.
    pub fn merge(&mut self, other: &Self, merge: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, theirs) in &other.0 {
            self.0.entry(name.clone()).and_modify(|ours| *ours = merge(*ours, *theirs)).or_insert(*theirs);
        }
    }

    /// Converts the amounts to the whole units that the scheduler compares.
    pub fn rounded(&self) -> Resources {
        self.0.iter().map(|(name, amount)| (name, amount.amount_of(name).clamp(0, MAX_AMOUNT))).collect()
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
