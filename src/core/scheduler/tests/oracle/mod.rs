//! The real kube-scheduler as the judge of our filters.
//!
//! A case is one pod against the nodes of one random world. `TIDELINE_ORACLE_CASES` sets how many are tried, and
//! `TIDELINE_ORACLE_SEED` the seed of the first world; each further world has the next seed.

mod barrier;
mod coverage;
mod scheduler;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use self::coverage::Coverage;
use self::scheduler::{Answer, Scheduler};
use super::random::{Mix, World, pod_labels};
use crate::decode::fixtures::{cluster_of, pod_of};
use crate::model::random::{Random, setting};
use crate::model::{Cluster, Labels, Name, Needs, Pod, Selector};
use crate::scheduler::{FilterFailure, Sandbox};

const CASES_PER_WORLD: u64 = 50;
const QUICK_CASES: u64 = 400;

type Verdicts = BTreeMap<Name, Result<(), FilterFailure>>;

#[test]
fn a_pod_fits_exactly_the_nodes_that_the_real_scheduler_finds_feasible() {
    compare(json!({}), Mix::of, QUICK_CASES, coverage::USUAL);
}

#[test]
fn so_does_one_that_claims_devices() {
    compare(json!({}), |_| Mix::DEVICES, 200, coverage::OF_DEVICES);
}

#[test]
fn so_does_one_under_a_configured_scheduler() {
    let term = json!({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["silver"]}]});
    let added = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let profile = json!({
        "plugins": {
            "multiPoint": {"disabled": [{"name": "TaintToleration"}, {"name": "VolumeZone"}]},
            "filter": {"disabled": [{"name": "NodePorts"}, {"name": "NodeUnschedulable"}]},
        },
        "pluginConfig": [
            {"name": "NodeAffinity", "args": {"addedAffinity": added}},
            {"name": "NodeResourcesFit", "args": {"ignoredResourceGroups": ["nvidia.com"]}},
        ],
    });
    compare(profile, Mix::of, 150, coverage::OF_A_PROFILE);
}

/// Each of the `filters` must both pass and refuse some pod.
fn compare(profile: Value, mix: fn(u64) -> Mix, quick_cases: u64, filters: Range<usize>) {
    let (cases, first_seed) = (setting("TIDELINE_ORACLE_CASES", quick_cases), setting("TIDELINE_ORACLE_SEED", 0));
    assert!(cases > 0, "TIDELINE_ORACLE_CASES must be above 0");
    let (scheduler, mut coverage) = (Scheduler::start(profile), Coverage::default());
    let seeds = (0..cases.div_ceil(CASES_PER_WORLD)).map(|world| first_seed.wrapping_add(world));
    let disagreements: usize = seeds.map(|seed| try_world(&scheduler, seed, mix(seed), &mut coverage)).sum();
    println!("{coverage}{disagreements} disagreements");
    assert_eq!(disagreements, 0);
    // A shorter run is the replay of one world.
    if cases >= quick_cases {
        coverage.assert_complete(filters);
    }
}

/// Prints each disagreement, and returns how many there were.
fn try_world(scheduler: &Scheduler, seed: u64, mix: Mix, coverage: &mut Coverage) -> usize {
    let random = Random::new(seed);
    let world = World::new(&random, mix, CASES_PER_WORLD as usize);
    scheduler.install(&world);
    for pod in world.objects.iter().filter(|object| object["kind"] == "Pod" && random.chance(25)) {
        scheduler.patch(pod, &json!({"metadata": {"labels": pod_labels(&random)}}));
    }
    barrier::wait_for_caches(scheduler, seed);
    let answers = scheduler.release(&world.incoming);
    let stored = scheduler.objects();
    scheduler.assert_encodings_agree();
    scheduler.clear();

    let mut cluster = cluster_of(&stored);
    cluster.profile = scheduler.profile.clone();
    let mut disagreements = 0;
    for (written, answer) in world.incoming.iter().zip(&answers) {
        let mut pod = pod_of(&answer.pod);
        // As a template would be read, before the API server has filled in its defaults.
        let as_written = verdicts(&cluster, &Pod { uid: pod.uid, ..pod_of(written) });
        let as_stored = verdicts(&cluster, &pod);
        let mut ours = as_stored.clone();
        if agree(&ours, answer).is_err() && misread_namespace_selectors(&mut pod) {
            ours = verdicts(&cluster, &pod);
        }
        let complaint = match agree(&ours, answer) {
            Err(complaint) => Some((complaint, &as_stored)),
            Ok(()) if as_written != as_stored => Some(("it is judged differently as written", &as_written)),
            Ok(()) => None,
        };
        match complaint {
            None => {
                coverage.record(&cluster, &pod, &ours, answer);
                coverage.misread += usize::from(ours != as_stored);
            }
            Some((complaint, ours)) => {
                report(seed, complaint, written, ours, answer);
                disagreements += 1;
            }
        }
    }
    if disagreements > 0 {
        println!("The objects of seed {seed}:");
        stored.iter().for_each(|object| println!("  {object}"));
    }
    disagreements
}

fn verdicts(cluster: &Cluster, pod: &Pod) -> Verdicts {
    let mut sandbox = Sandbox::new(cluster, std::iter::empty(), std::iter::empty());
    let query = sandbox.query(pod);
    cluster.nodes().map(|(id, node)| (node.name.clone(), sandbox.check(query, id))).collect()
}

fn agree(ours: &Verdicts, answer: &Answer) -> Result<(), &'static str> {
    if !ours.iter().filter(|(_, verdict)| verdict.is_ok()).map(|(node, _)| node).eq(&answer.feasible) {
        return Err("the nodes differ");
    }
    let mut filter_failures = ours.values().filter_map(|verdict| verdict.as_ref().err());
    if filter_failures.all(|filter_failure| coverage::is_confirmed(filter_failure, &answer.message)) {
        Ok(())
    } else {
        Err("the reasons differ")
    }
}

/// Rewrites the pod as a scheduler with this regression reads it, and returns whether that changed anything:
/// <https://github.com/kubernetes/kubernetes/issues/141526>. Since 1.34, a negative namespace selector in an incoming
/// pod's own terms selects every namespace. We keep to the documented meaning, as earlier and fixed releases do.
fn misread_namespace_selectors(pod: &mut Pod) -> bool {
    let mut needs = Needs::clone(&pod.needs);
    for term in needs.affinity.iter_mut().chain(&mut needs.anti_affinity) {
        if term.pods.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&Labels::default())) {
            Arc::make_mut(term).pods.namespace_selector = Some(Selector::default());
        }
    }
    let changed = needs != *pod.needs;
    pod.needs = Arc::new(needs);
    changed
}

fn report(seed: u64, complaint: &str, pod: &Value, ours: &Verdicts, answer: &Answer) {
    println!("Disagreement on {}: {complaint}", pod["metadata"]["name"]);
    println!("  replay:    TIDELINE_ORACLE_SEED={seed} TIDELINE_ORACLE_CASES={CASES_PER_WORLD}");
    println!("  scheduler: {}\n  we:        {ours:?}\n  pod:       {pod}", answer.message);
}
