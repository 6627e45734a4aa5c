//! Which filters the cases have exercised, going by what the scheduler itself said.

use std::fmt;
use std::ops::Range;

use super::Verdicts;
use super::barrier::NODE_PREFIX;
use super::scheduler::Answer;
use crate::model::{Claim, Cluster, Key, Node, Pod, Volume};
use crate::scheduler::volume_restrictions::exclusive_claims;
use crate::scheduler::{DeviceProblem, FilterFailure};

struct Case<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    node: &'a Node,
}

impl Case<'_> {
    fn requests(&self, resource: &str) -> bool {
        self.pod.needs.requests.get(resource) > 0
    }

    fn claims(&self) -> impl Iterator<Item = &Claim> {
        let keys = self.pod.claims.iter().map(|claim| Key::new(self.pod.namespace().clone(), claim.name.clone()));
        keys.filter_map(|key| self.cluster.storage.claims.get(&key))
    }

    fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.claims().filter_map(|claim| Some(&**self.cluster.storage.volumes.get(&Key::global(&claim.volume))?))
    }

    fn has_limited_volume(&self) -> bool {
        let limits = &self.cluster.storage.limits[&Key::global(&self.node.name)];
        self.volumes().filter_map(|volume| volume.handle.as_ref()).any(|(driver, _)| limits.contains_key(driver))
    }

    fn is_shunned_somewhere(&self) -> bool {
        let mut terms = self.cluster.anti_affinity_terms();
        terms.any(|term| {
            self.cluster.selects(&term.pods, &self.pod.identity) && self.cluster.pods_carrying(term).next().is_some()
        })
    }
}

/// Words of the scheduler's refusal, and whether the filter has anything to decide in a case.
type Filter = (&'static str, fn(&Case) -> bool);

const FILTERS: [Filter; 26] = [
    ("were unschedulable", |case| case.node.unschedulable),
    ("untolerated taint", |case| case.node.taints.iter().any(|taint| taint.blocks_scheduling())),
    ("node affinity/selector", |case| case.pod.needs.rules.affinity.is_some()),
    ("free ports", |case| !case.pod.needs.ports.is_empty()),
    ("Too many pods", |case| case.node.allocatable.pods <= 5),
    ("Insufficient cpu", |case| case.requests("cpu")),
    ("Insufficient memory", |case| case.requests("memory")),
    ("Insufficient ephemeral-storage", |case| case.requests("ephemeral-storage")),
    ("Insufficient hugepages-2Mi", |case| case.requests("hugepages-2Mi")),
    ("Insufficient nvidia.com/gpu", |case| case.requests("nvidia.com/gpu")),
    ("no available disk", |case| !case.pod.needs.disks.is_empty()),
    ("ReadWriteOncePod", |case| exclusive_claims(case.pod, &case.cluster.storage).next().is_some()),
    ("max volume count", |case| case.has_limited_volume()),
    ("unbound immediate", |case| case.claims().any(|claim| claim.volume.is_empty())),
    (VOLUME_AFFINITY, |case| case.volumes().any(|volume| volume.affinity.is_some())),
    (NO_VOLUME, |case| case.claims().any(|claim| claim.volume.is_empty() && claim.class == "static")),
    (NO_STORAGE, |case| case.claims().any(|claim| claim.volume.is_empty() && claim.class == "local")),
    ("volume zone", |case| case.volumes().any(|volume| !volume.zones.is_empty())),
    ("missing required label", |case| !case.pod.needs.spread.is_empty()),
    ("topology spread constraints", |case| !case.pod.needs.spread.is_empty()),
    ("pod affinity rules", |case| !case.pod.needs.affinity.is_empty()),
    ("match pod anti-affinity rules", |case| !case.pod.needs.anti_affinity.is_empty()),
    ("existing pods anti-affinity rules", |case| case.is_shunned_somewhere()),
    ("cannot allocate all claims", |case| case.pod.needs.claims_devices),
    ("resourceclaim not available", |case| case.pod.needs.claims_devices),
    ("scheduler-enforced node affinity", |case| case.cluster.profile.added_affinity.is_some()),
];
/// Those that an unconfigured scheduler runs in a cluster without devices, and the others.
pub const USUAL: Range<usize> = 0..23;
pub const OF_DEVICES: Range<usize> = 23..25;
pub const OF_A_PROFILE: Range<usize> = 25..26;
const VOLUME_AFFINITY: &str = "PersistentVolume's node affinity";
const NO_VOLUME: &str = "persistent volumes to bind";
const NO_STORAGE: &str = "enough free storage";

#[derive(Default)]
pub struct Coverage {
    /// Cases that agree only once a known fault of the scheduler is allowed for.
    pub misread: usize,
    cases: usize,
    placeable: usize,
    verdicts: usize,
    fits: usize,
    passed: [usize; FILTERS.len()],
    refused: [usize; FILTERS.len()],
}

impl Coverage {
    /// For verdicts that agree with the answer.
    pub fn record(&mut self, cluster: &Cluster, pod: &Pod, ours: &Verdicts, answer: &Answer) {
        let fits_before = self.fits;
        for (name, verdict) in ours.iter().filter(|(name, _)| !name.starts_with(NODE_PREFIX)) {
            self.verdicts += 1;
            if let Err(filter_failure) = verdict {
                filters_behind(filter_failure)
                    .for_each(|at| self.refused[at] += usize::from(answer.message.contains(FILTERS[at].0)));
            } else {
                let case = Case { cluster, pod, node: cluster.node(name).unwrap() };
                FILTERS
                    .iter()
                    .zip(&mut self.passed)
                    .for_each(|((_, applies), passed)| *passed += usize::from(applies(&case)));
                self.fits += 1;
            }
        }
        self.cases += 1;
        self.placeable += usize::from(self.fits > fits_before);
    }

    pub fn assert_complete(&self, filters: Range<usize>) {
        for (at, words) in filters.map(|at| (at, FILTERS[at].0)) {
            assert!(self.passed[at] > 0 && self.refused[at] > 0, "\"{words}\" must both pass and refuse a pod");
        }
    }
}

/// Positions in [`FILTERS`].
fn filters_behind(filter_failure: &FilterFailure) -> impl Iterator<Item = usize> {
    let reasons = if *filter_failure == FilterFailure::VolumeAffinity {
        vec![VOLUME_AFFINITY.into()]
    } else {
        filter_failure.reasons()
    };
    reasons.into_iter().filter_map(|reason| FILTERS.iter().position(|(words, _)| reason.contains(words)))
}

/// Whether the scheduler's message has our reason too.
pub fn is_confirmed(filter_failure: &FilterFailure, message: &str) -> bool {
    filters_behind(filter_failure).all(|at| message.contains(FILTERS[at].0)) || may_differ(filter_failure, message)
}

/// The scheduler skips nodes that a pod's terms rule out by name, and looks at several claims in another order.
fn may_differ(filter_failure: &FilterFailure, message: &str) -> bool {
    let by_name = message.contains("plugin(s) [NodeAffinity]") || message.contains("terms conflict");
    by_name
        || match filter_failure {
            FilterFailure::Claim(..) => message.to_lowercase().contains("persistentvolume"),
            FilterFailure::NoStorageCapacity(_) => message.contains(NO_VOLUME),
            FilterFailure::Devices(DeviceProblem::AllocatedElsewhere) => message.contains("cannot allocate all claims"),
            FilterFailure::NoVolumeToBind(_) => message.contains(NO_STORAGE),
            _ => false,
        }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<36}{:>8}{:>9}", "filter", "passed", "refused")?;
        for (at, (words, _)) in FILTERS.iter().enumerate() {
            writeln!(f, "{words:<36}{:>8}{:>9}", self.passed[at], self.refused[at])?;
        }
        let Self { misread, cases, placeable, verdicts, fits, .. } = self;
        writeln!(f, "{} cases agree outright", cases - misread)?;
        writeln!(
            f,
            "{misread} agree only after allowing for the scheduler's misreading of negative namespace selectors"
        )?;
        writeln!(f, "{placeable} have a feasible node; {fits} of {verdicts} pairs of pod and node fit")
    }
}
