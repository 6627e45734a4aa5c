//! Why a filter rejects a pod, as data and in kube-scheduler's own words.

use std::fmt;

use crate::model::{Name, Skip, Taint, keys};

/// Why a pod cannot go on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FilterFailure {
    Cordoned,
    Taint(Taint),
    NodeAffinity,
    /// The node does not match the `addedAffinity` of the scheduler's profile.
    AddedAffinity,
    HostPort(u16),
    Insufficient(Vec<Shortage>),
    DiskInUse,
    /// Another pod uses this `ReadWriteOncePod` claim.
    ExclusiveClaimInUse(Name),
    /// The node can attach no more volumes of this driver.
    VolumeLimit(Name),
    VolumeAffinity,
    /// This variant and the next name the storage class.
    NoVolumeToBind(Name),
    NoStorageCapacity(Name),
    VolumeZone,
    /// This variant and the next four name the topology key.
    SpreadLabelMissing(Name),
    Spread(Name),
    PodAffinity(Name),
    AntiAffinity(Name),
    OthersAntiAffinity(Name),
    /// The node's devices cannot serve the pod's claims.
    Devices(DeviceProblem),
    /// The node does not declare this feature.
    UndeclaredFeature(&'static str),
    /// This variant and the next two hold for every node.
    Skipped(Skip),
    Claim(Name, ClaimProblem),
    DeviceClaim(DeviceProblem),
}

/// Why a pod's ResourceClaims cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceProblem {
    /// Too few devices of this class are free.
    TooFew(Name),
    /// Each request could be served alone, but no choice of devices serves them all within their constraints.
    NoCombination,
    AllocatedElsewhere,
    /// The object of this kind and name does not exist.
    Missing(&'static str, Name),
    /// A CEL selector cannot be evaluated, for this reason.
    SelectorFails(Name),
    /// The claims involve this feature, which is not simulated. No node is added and no pod evicted on a guess.
    Unmodelled(Name),
}

/// A resource of which a node has too little.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shortage {
    pub resource: Name,
    pub requested: i64,
    pub free: i64,
}

/// Why a PersistentVolumeClaim keeps its pod off every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClaimProblem {
    Missing,
    Deleting,
    VolumeMissing,
    WronglyOwned,
    UnboundImmediate,
}

impl FilterFailure {
    /// Whether the failure will stand, whatever is placed on or removed from other nodes.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Spread(_) | Self::PodAffinity(_) | Self::ExclusiveClaimInUse(_) => false,
            Self::AntiAffinity(key) | Self::OthersAntiAffinity(key) => key == keys::HOSTNAME,
            _ => true,
        }
    }

    /// The reasons in the scheduler's own words, which is what operators search for.
    pub fn reasons(&self) -> Vec<String> {
        vec![match self {
            Self::Insufficient(shortages) => return shortages.iter().map(Shortage::reason).collect(),
            Self::Cordoned => "node(s) were unschedulable".into(),
            Self::Taint(taint) => format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value),
            Self::NodeAffinity => "node(s) didn't match Pod's node affinity/selector".into(),
            Self::AddedAffinity => "node(s) didn't match scheduler-enforced node affinity".into(),
            Self::HostPort(_) => "node(s) didn't have free ports for the requested pod ports".into(),
            Self::DiskInUse => "node(s) had no available disk".into(),
            Self::ExclusiveClaimInUse(claim) => format!("ReadWriteOncePod claim \"{claim}\" is in use by another pod"),
            Self::VolumeLimit(_) => "node(s) exceed max volume count".into(),
            Self::VolumeAffinity => "node(s) had volume node affinity conflict".into(),
            Self::NoVolumeToBind(_) => "node(s) didn't find available persistent volumes to bind".into(),
            Self::NoStorageCapacity(_) => "node(s) did not have enough free storage".into(),
            Self::VolumeZone => "node(s) had no available volume zone".into(),
            Self::SpreadLabelMissing(_) => {
                "node(s) didn't match pod topology spread constraints (missing required label)".into()
            }
            Self::Spread(_) => "node(s) didn't match pod topology spread constraints".into(),
            Self::PodAffinity(_) => "node(s) didn't match pod affinity rules".into(),
            Self::AntiAffinity(_) => "node(s) didn't match pod anti-affinity rules".into(),
            Self::OthersAntiAffinity(_) => "node(s) didn't satisfy existing pods anti-affinity rules".into(),
            Self::UndeclaredFeature(_) => "node(s) didn't match Pod's required features".into(),
            Self::Skipped(skip) => format!("pod {skip}"),
            Self::Claim(claim, problem) => problem.reason(claim),
            Self::Devices(problem) | Self::DeviceClaim(problem) => problem.reason(),
        }]
    }
}

impl fmt::Display for FilterFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reasons().join(", "))
    }
}

impl Shortage {
    fn reason(&self) -> String {
        if self.resource == "pods" { "Too many pods".into() } else { format!("Insufficient {}", self.resource) }
    }
}

impl DeviceProblem {
    fn reason(&self) -> String {
        match self {
            Self::TooFew(_) | Self::NoCombination => "cannot allocate all claims".into(),
            Self::AllocatedElsewhere => "resourceclaim not available on the node".into(),
            Self::Missing(kind, name) => format!("{kind} \"{name}\" not found"),
            Self::SelectorFails(why) => format!("a device selector cannot be evaluated: {why}"),
            Self::Unmodelled(what) => format!("pod's resource claims involve {what}, which is not simulated"),
        }
    }
}

impl ClaimProblem {
    fn reason(self, claim: &str) -> String {
        let state = match self {
            Self::UnboundImmediate => return "pod has unbound immediate PersistentVolumeClaims".into(),
            Self::Missing => "not found",
            Self::Deleting => "is being deleted",
            Self::VolumeMissing => "bound to non-existent persistentvolume",
            Self::WronglyOwned => "was not created for this pod",
        };
        format!("persistentvolumeclaim \"{claim}\" {state}")
    }
}
