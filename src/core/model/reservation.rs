//! Room that an operator wants to have for some time, and the totals that reservations and signals ask for.

use std::fmt::{self, Display, Formatter};

use tideline_cloudprovider::notation::Quantity;

use super::{Name, Resources, Scalable, Time};
use crate::text::counted;

/// No more fake pods are made for one object.
pub const MAX_RESERVED_REPLICAS: u32 = 50_000;

/// Room to have from `from`, or else at once, until `until`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub room: Room,
    pub from: Option<Time>,
    pub until: Time,
}

/// What is reserved. Each figure includes what is there already.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Room {
    Replicas {
        namespace: Name,
        workload: Scalable,
        replicas: u32,
    },
    /// Without a group, the totals are of all groups.
    Totals {
        group: Option<Name>,
        totals: Vec<Total>,
    },
}

/// How much of a resource some nodes are to have allocatable, in millicores, bytes or GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Total {
    pub resource: MainResource,
    pub amount: i64,
}

/// The resources of which a total can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MainResource {
    Cpu,
    Memory,
    /// GPUs of any make count alike.
    Gpu,
}

impl MainResource {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Gpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Gpu => "gpu",
        }
    }

    pub fn amount_in(self, resources: &Resources) -> i64 {
        match self {
            Self::Cpu => resources.cpu,
            Self::Memory => resources.memory,
            Self::Gpu => resources.gpus().map_or(0, |(_, count)| count),
        }
    }

    /// How much of a [`Total`]'s amount makes one core, byte or GPU, which are the units of metrics.
    pub fn amount_of_a_unit(self) -> f64 {
        if self == Self::Cpu { 1000.0 } else { 1.0 }
    }
}

impl Total {
    /// Reads a Kubernetes quantity. The error says what is expected.
    pub fn parse(resource: MainResource, text: &str) -> Result<Self, &'static str> {
        // Less memory than this is surely a number whose unit was forgotten.
        let (least, expected) = match resource {
            MainResource::Cpu => (1, "a number of cores above 0, such as 200"),
            MainResource::Memory => (1 << 20, "a quantity with its unit, such as 800Gi"),
            MainResource::Gpu => (1, "a number above 0, such as 8"),
        };
        let amount = text.trim().parse::<Quantity>().ok().map(|quantity| quantity.amount_of(resource.name()));
        amount.filter(|amount| *amount >= least).map(|amount| Self { resource, amount }).ok_or(expected)
    }

    /// The exact amount as a Kubernetes quantity.
    pub fn quantity(self) -> String {
        match (self.resource, self.amount) {
            (MainResource::Cpu, millis) if millis % 1000 != 0 => format!("{millis}m"),
            (MainResource::Cpu, millis) => (millis / 1000).to_string(),
            (MainResource::Memory, bytes) if bytes % (1 << 30) == 0 => format!("{}Gi", bytes >> 30),
            (_, amount) => amount.to_string(),
        }
    }
}

/// Such as `200 CPUs` or `14.5 GiB of memory`.
impl Display for Total {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let in_units_of = |unit: i64| (self.amount as f64 / unit as f64 * 10.0).round() / 10.0;
        match self.resource {
            MainResource::Cpu if self.amount == 1000 => f.write_str("1 CPU"),
            MainResource::Cpu => write!(f, "{} CPUs", in_units_of(1000)),
            MainResource::Memory => write!(f, "{} GiB of memory", in_units_of(1 << 30)),
            MainResource::Gpu => f.write_str(&counted(self.amount.max(0) as usize, "GPU")),
        }
    }
}

impl Room {
    /// Whether both are about the same workload, or both are totals of the same groups.
    pub fn has_the_subject_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Replicas { namespace, workload, .. }, Self::Replicas { namespace: other, workload: same, .. }) => {
                namespace == other && workload == same
            }
            (Self::Totals { group, .. }, Self::Totals { group: other, .. }) => group == other,
            _ => false,
        }
    }

    /// The arguments of `tideline reserve` that name the subject, each after a space. `word` makes a name safe to paste
    /// into a shell.
    pub fn subject_as_arguments(&self, word: impl Fn(&str) -> String) -> String {
        match self {
            Self::Replicas { namespace, workload, .. } => {
                format!(" {}/{} -n {}", workload.kind.to_lowercase(), word(&workload.name), word(namespace))
            }
            Self::Totals { group, .. } => group.iter().map(|group| format!(" --group {}", word(group))).collect(),
        }
    }
}

/// Such as `40 replicas of Deployment shop/web`.
impl Display for Room {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replicas { namespace, workload: Scalable { kind, name }, replicas } => {
                write!(f, "{} of {kind} {namespace}/{name}", counted(*replicas as usize, "replica"))
            }
            Self::Totals { group, totals } => {
                f.write_str(&Vec::from_iter(totals.iter().map(Total::to_string)).join(" and "))?;
                group.as_ref().map_or(Ok(()), |group| write!(f, " in group {group}"))
            }
        }
    }
}

impl Display for Reservation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let from = self.from.map(|from| format!(" from {from}")).unwrap_or_default();
        write!(f, "the reservation of {}{from} until {}", self.room, self.until)
    }
}
