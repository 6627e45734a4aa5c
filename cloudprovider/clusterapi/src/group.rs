//! One group with its Machines as one read has shown them, and what a lower size would do to it.
//!
//! Nobody can ask Cluster API to delete a Machine and lower the size in one step. A MachineSet with more Machines than
//! replicas deletes the surplus: first those that are being deleted anyway, then those with the *delete mark*, and then
//! any. So a lower size takes a chosen Machine only if that alone has the mark, and there is no surplus or shortfall.

use std::collections::BTreeSet;
use std::fmt;

use tideline_cloudprovider::{Blocker, NodeMatching};

use crate::annotations::{Bounds, MAX_REPLICAS, bounds};
use crate::config::ClusterApiConfig;
use crate::objects::Object;

/// The value of our marks begins with this.
pub(crate) const OWN_MARK: &str = "tideline-";
const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
/// These pools have Machines, but their controller lowers the cloud's size without regard to the mark.
const POOLS_THAT_IGNORE_MARKS: [&str; 1] = ["AWSMachinePool"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::enum_variant_names, reason = "these are Cluster API's names")]
pub(crate) enum Kind {
    MachineDeployment,
    MachineSet,
    MachinePool,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::MachineDeployment, Self::MachineSet, Self::MachinePool];

    pub fn name(self) -> &'static str {
        match self {
            Self::MachineDeployment => "MachineDeployment",
            Self::MachineSet => "MachineSet",
            Self::MachinePool => "MachinePool",
        }
    }
}

/// A group's name, which is `Kind/namespace/name` as in Cluster Autoscaler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GroupName<'a> {
    pub kind: Kind,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> GroupName<'a> {
    pub fn of(kind: Kind, object: &'a Object) -> Self {
        Self { kind, namespace: &object.metadata.namespace, name: &object.metadata.name }
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let [kind, namespace, name] = Vec::from_iter(text.split('/'))[..] else { return None };
        Some(Self { kind: Kind::ALL.into_iter().find(|known| known.name() == kind)?, namespace, name })
    }
}

impl fmt::Display for GroupName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind.name(), self.namespace, self.name)
    }
}

/// A managed MachineDeployment, MachineSet or MachinePool.
pub(crate) struct Group {
    pub kind: Kind,
    pub object: Object,
    pub bounds: Bounds,
    pub replicas: u32,
    pub is_paused: bool,
    /// A MachineDeployment's MachineSets. This and `machines` are empty until the reader adds them.
    pub sets: Vec<Object>,
    pub machines: Vec<Machine>,
}

/// One of a group's Machines.
pub(crate) struct Machine {
    pub object: Object,
    pub mark: Option<Mark>,
}

/// Who has set a Machine's delete mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mark {
    /// Tideline, or Cluster Autoscaler before it, which writes the time.
    Autoscaler,
    Operator,
}

impl Machine {
    pub fn new(object: Object, config: &ClusterApiConfig) -> Self {
        let begins_with_a_date = |value: &str| {
            value.len() > 10
                && value
                    .bytes()
                    .zip(*b"0000-00-00")
                    .all(|(byte, form)| byte == form || byte.is_ascii_digit() && form == b'0')
        };
        let author = |value: &str| {
            if value.starts_with(OWN_MARK) || begins_with_a_date(value) { Mark::Autoscaler } else { Mark::Operator }
        };
        Self { mark: object.annotation(&config.key("delete-machine")).map(author), object }
    }

    pub fn name(&self) -> &str {
        &self.object.metadata.name
    }

    /// The id under which it is listed until it has a provider id.
    pub fn early_id(&self) -> String {
        format!("{}/{}", self.object.metadata.namespace, self.name())
    }

    pub fn id(&self) -> String {
        let provider_id = self.object.spec.provider_id.as_deref().unwrap_or_default();
        let id = NodeMatching::ClusterApi.instance_id(provider_id);
        if id.is_empty() { self.early_id() } else { id.into() }
    }
}

impl Group {
    /// Returns `None` if the object is not a managed group.
    pub fn new(kind: Kind, object: Object, config: &ClusterApiConfig) -> Result<Option<Self>, Blocker> {
        let is_part_of_another = object.metadata.owner_references.iter().any(|owner| owner.kind == "MachineDeployment");
        if is_part_of_another || object.is_deleting() || !config.selects(&object) {
            return Ok(None);
        }
        let Some(bounds) = bounds(&object, config)? else { return Ok(None) };
        if let Some(error) = &object.malformed {
            return Err(Blocker::new(format!("it cannot be decoded ({error})"), "correct that field"));
        }
        let replicas = object.spec.replicas.and_then(|replicas| u32::try_from(replicas).ok());
        let Some(replicas) = replicas.filter(|replicas| *replicas <= MAX_REPLICAS) else {
            return Err(Blocker::new(format!("it has no spec.replicas from 0 to {MAX_REPLICAS}"), "set that field"));
        };
        let is_paused = object.annotation(&config.key("paused")).is_some()
            || object.spec.paused == Some(true)
            || object.status.is_paused();
        Ok(Some(Self { kind, object, bounds, replicas, is_paused, sets: Vec::new(), machines: Vec::new() }))
    }

    pub fn name(&self) -> String {
        GroupName::of(self.kind, &self.object).to_string()
    }

    pub fn owns(&self, machine: &Object) -> bool {
        machine.is_owned_by(&self.object) || self.sets.iter().any(|set| machine.is_owned_by(set))
    }

    /// Says which of its MachineSets and Machines could not be decoded, without which its state is not known.
    pub fn malformed_member(&self) -> Option<Blocker> {
        let mut members = self.sets.iter().chain(self.machines.iter().map(|machine| &machine.object));
        members.find_map(|member| {
            let cause =
                format!("its member {} cannot be decoded ({})", member.metadata.name, member.malformed.as_ref()?);
            Some(Blocker::new(cause, "correct that field"))
        })
    }

    /// The ids of a MachinePool's instances that have no Machine.
    pub fn ids_without_machine(&self) -> BTreeSet<String> {
        let listed = self.object.spec.provider_id_list.iter().map(|id| NodeMatching::ClusterApi.instance_id(id));
        let mut ids = BTreeSet::from_iter(listed.filter(|id| !id.is_empty()).map(String::from));
        if !ids.is_empty() {
            self.machines.iter().for_each(|machine| _ = ids.remove(&machine.id()));
        }
        ids
    }

    /// The Machines that have a delete mark and are not being deleted yet.
    pub fn marked(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.mark.is_some() && !machine.object.is_deleting())
    }

    /// How many instances are not being deleted.
    pub fn present(&self) -> usize {
        self.machines.iter().filter(|machine| !machine.object.is_deleting()).count() + self.ids_without_machine().len()
    }

    /// Whether the size is low enough already for Cluster API to delete every marked Machine.
    pub fn will_delete_the_marked(&self) -> bool {
        (1..=self.present().saturating_sub(self.replicas as usize)).contains(&self.marked().count())
    }

    /// Why a lower size might take another Machine than the chosen one, for longer than a moment.
    pub fn scale_down_blocker(&self) -> Option<Blocker> {
        if self.is_paused {
            return Some(Blocker::new("it is paused", "resume it, or its Cluster"));
        }
        if self.is_rolling_out() {
            let cause = "it is being rolled out, and a lower size could reach any of its MachineSets";
            return Some(Blocker::new(cause, "wait for the rollout to end"));
        }
        let infrastructure = self.object.machine_spec().map_or("", |spec| &spec.infrastructure_ref.kind);
        if !self.ids_without_machine().is_empty() || POOLS_THAT_IGNORE_MARKS.contains(&infrastructure) {
            let cause = "it is a MachinePool whose cloud would choose which instance goes, busy or not";
            return Some(Blocker::new(
                cause,
                "use a MachineDeployment, or drain nodes and lower its replicas yourself",
            ));
        }
        if let Some(machine) = self.marked().find(|machine| machine.mark == Some(Mark::Operator))
            && !self.will_delete_the_marked()
        {
            let cause =
                format!("somebody has annotated Machine {} delete-machine, so it would go first", machine.name());
            return Some(Blocker::new(cause, "remove that annotation, or delete that Machine"));
        }
        let mut ids = BTreeSet::new();
        let mut present = self.machines.iter().filter(|machine| !machine.object.is_deleting());
        let twin = present.find(|machine| !ids.insert(machine.id()))?;
        let cause = format!(
            "the providerID of Machine {} ends as another's does, so their nodes cannot be told apart",
            twin.name()
        );
        Some(Blocker::new(cause, "give each Machine a providerID whose last segment is its own"))
    }

    /// Whether any MachineSet but the newest has Machines, or is to have some.
    fn is_rolling_out(&self) -> bool {
        let revision = |set: &Object| set.annotation(REVISION).and_then(|number| number.parse::<u64>().ok());
        let newest = self.sets.iter().map(revision).max().flatten();
        let in_use = Vec::from_iter(self.sets.iter().filter(|set| {
            set.spec.replicas > Some(0)
                || set.status.replicas > 0
                || self.machines.iter().any(|machine| machine.object.is_owned_by(set))
        }));
        in_use.len() > 1 || in_use.iter().any(|set| revision(set) < newest)
    }
}
