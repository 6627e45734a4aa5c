//! One entry of the history.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideline_core::model::{Name, Pod, Time};

/// No name of a Kubernetes object or of an Auto Scaling group is longer.
const MAX_NAME_BYTES: usize = 255;
const MAX_TEXT_BYTES: usize = 400;

/// Something that Tideline did or saw. A name that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    /// The time, in whole seconds.
    pub at: Time,
    pub facts: Arc<Facts>,
    pub node: Name,
    pub instance: Name,
    /// The group's desired size, before and after.
    pub sizes: Option<(u32, u32)>,
    /// How many percent of [`Facts::resource`] were requested on the node.
    pub utilization: Option<u16>,
    /// How many pods a scale-up was for, or how many a removal evicts.
    pub pod_count: u32,
    /// Some or all of those pods. The first ones belong to different workloads, as far as there are any.
    pub pods: Box<[PodName]>,
}

/// The part of an entry that recurs. Entries share it, in memory and in the stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub kind: Kind,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub group: Name,
    /// The group's short name, if it has one. It is kept here because the group may be gone when someone asks.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub short_group: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub instance_type: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub zone: Name,
    /// A fixed word for the purpose or the cause, such as `underutilized` or `noCapacity`.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub reason: Name,
    /// The same in the planner's words, with any details.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub message: Name,
    /// The resource that [`Entry::utilization`] is about.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub resource: Name,
    /// How many nodes a scale-up added, or failed to add.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// What the added nodes cost an hour, or what the node that went did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_per_hour: Option<Dollars>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_seconds: Option<u64>,
    /// The control's key in the ConfigMap of controls.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub control: Name,
    /// Who asked.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub by: Name,
    /// Why they asked, in their own words.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub note: Name,
    /// Who took a control back.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub ended_by: Name,
}

/// What an entry records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    ScaledUp,
    ScaleUpFailed,
    /// The desired size was lowered by capacity that never launched.
    CapacityCancelled,
    /// A removal has begun. The entry that says how it ended takes this one's place.
    Removing,
    Removed,
    /// A removal failed, or was called off.
    RemovalFailed,
    /// The cloud has announced that it will take the node away.
    Interrupted,
    /// An interrupted node was drained, and its instance left to the cloud.
    Vacated,
    /// An instance without a node was terminated.
    UnregisteredRemoved,
    /// A managed node left the cluster, and Tideline did not terminate its instance.
    Vanished,
    /// A Deployment's only ready pod was replaced before it left its node.
    Surged,
    SurgeFailed,
    ControlBegan,
    ControlEnded,
    ControlMalformed,
    /// A process began to lead, or stopped.
    Leader,
    /// The stored history could not be read.
    HistoryUnreadable,
    /// A later release has recorded something that this one does not know.
    #[default]
    #[serde(other)]
    Other,
}

impl Kind {
    /// Whether the node or instance has gone, or is about to.
    pub fn is_departure(self) -> bool {
        matches!(self, Self::Removed | Self::Vacated | Self::UnregisteredRemoved | Self::Vanished)
    }

    /// Whether a [`Self::Removing`] entry of the same instance is out of date after this.
    pub(super) fn ends_a_removal(self) -> bool {
        self.is_departure() || matches!(self, Self::RemovalFailed | Self::Removing)
    }
}

/// An amount in millionths of a dollar, so that equal prices compare equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Dollars(u64);

impl From<f64> for Dollars {
    fn from(dollars: f64) -> Self {
        Self((dollars * 1e6).round() as u64)
    }
}

impl From<Dollars> for f64 {
    fn from(dollars: Dollars) -> Self {
        dollars.0 as f64 / 1e6
    }
}

/// A pod, as its controller and the rest of its name.
#[derive(Clone, Debug, PartialEq)]
pub struct PodName {
    pub owner: Arc<Owner>,
    /// What follows the owner's name, which starts with a hyphen, or else the whole name.
    pub rest: Name,
}

/// A pod's controller. For a pod without one, only the namespace is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
}

impl PodName {
    pub fn new(owner: Owner, name: &str) -> Self {
        let rest = name.strip_prefix(owner.name.as_str()).filter(|rest| rest.starts_with('-')).unwrap_or(name);
        let [namespace, kind, name] = [&owner.namespace, &owner.kind, &owner.name].map(|it| cut(it, MAX_NAME_BYTES));
        Self { owner: Arc::new(Owner { namespace, kind, name }), rest: cut(&rest.into(), MAX_NAME_BYTES) }
    }

    pub fn of(pod: &Pod) -> Self {
        let (kind, name) = pod.traits.owner.as_ref().map(|it| (it.kind.clone(), it.name.clone())).unwrap_or_default();
        Self::new(Owner { namespace: pod.namespace().clone(), kind, name }, &pod.name)
    }

    pub fn name(&self) -> String {
        if self.rest.starts_with('-') { format!("{}{}", self.owner.name, self.rest) } else { self.rest.to_string() }
    }

    /// The kind and name of the pod's controller, and of that controller's own, as far as its name reveals it.
    pub(super) fn workloads(&self) -> impl Iterator<Item = (&str, &str)> {
        let Owner { kind, name, .. } = &*self.owner;
        let parent = name.rsplit_once('-').and_then(|(parent, suffix)| match kind.as_str() {
            "ReplicaSet" => Some(("Deployment", parent)),
            "Job" if suffix.bytes().all(|byte| byte.is_ascii_digit()) => Some(("CronJob", parent)),
            _ => None,
        });
        (!name.is_empty()).then_some((kind.as_str(), name.as_str())).into_iter().chain(parent)
    }
}

impl Entry {
    pub fn new(at: Time, facts: Facts) -> Self {
        Self { at, facts: Arc::new(facts), ..Self::default() }
    }

    pub fn kind(&self) -> Kind {
        self.facts.kind
    }

    /// The group's short name, or its only one.
    pub fn short_group(&self) -> &Name {
        if self.facts.short_group.is_empty() { &self.facts.group } else { &self.facts.short_group }
    }

    /// Whether two entries record the same event. One of them may since have lost some of its pods.
    pub(super) fn is_same_event(&self, other: &Self) -> bool {
        (self.at, &self.node, &self.instance, self.sizes) == (other.at, &other.node, &other.instance, other.sizes)
            && self.facts == other.facts
    }

    /// Cuts names and messages of any length down to size, and the time to seconds.
    pub(super) fn bounded(mut self) -> Self {
        let Facts {
            group,
            short_group,
            instance_type,
            zone,
            reason,
            resource,
            control,
            by,
            ended_by,
            message,
            note,
            ..
        } = Arc::make_mut(&mut self.facts);
        let names = [group, short_group, instance_type, zone, reason, resource, control, by, ended_by];
        for name in names.into_iter().chain([&mut self.node, &mut self.instance]) {
            *name = cut(name, MAX_NAME_BYTES);
        }
        for text in [message, note] {
            *text = cut(text, MAX_TEXT_BYTES);
        }
        Self { at: Time::from_seconds(self.at.seconds()), ..self }
    }
}

fn cut(text: &Name, max_bytes: usize) -> Name {
    const ELLIPSIS: &str = "...";
    if text.len() <= max_bytes {
        return text.clone();
    }
    format!("{}{ELLIPSIS}", &text[..text.floor_char_boundary(max_bytes - ELLIPSIS.len())]).into()
}
