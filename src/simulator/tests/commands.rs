//! Compares `plan` and `explain` on a snapshot of a simulated moment with the controller that runs there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tideline_core::explain::{NodeExplanation, Plan};
use tideline_core::model::random::{Random, setting};
use tideline_core::model::{Kind, Time, keys};
use tideline_core::planner::{Action, Notice, Outcome, ScaleDownReport, UnremovableReason};
use tideline_input::capture::{self, Capture, Review, Stored};

use super::fixture::*;
use crate::network::Network;
use crate::scenario::Change;
use crate::tests::fixture::no_descriptions;
use crate::world::World;

const QUICK_SEEDS: u64 = 45;
const MOMENTS: usize = 30;
/// When a node's replacement has begun, the scan that scales up for its pods follows after this long.
const SECOND_SCAN: &str = "150ms";

/// Writes the moment as `tideline snapshot` would, and reads it as `-f` does.
fn snapshot(run: &mut Run<impl Network>) -> Capture {
    snapshot_with(run, &[])
}

fn snapshot_with(run: &mut Run<impl Network>, more_items: &[(Kind, Value)]) -> Capture {
    let now = run.sim.world.now();
    let state = run.sim.planner().unwrap().saved_state(now);
    let mut capture = Capture { saved_state: state, ..crate::capture::of(&run.sim.world).unwrap() };
    for (kind, item) in more_items {
        capture.put(Stored::new(*kind, item).unwrap());
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    capture.save(&tideline_input::flags::parse(["snapshot"]).unwrap(), &mut file).unwrap();
    capture::read(&[file.path().into()], &tideline_input::flags::parse(["plan"]).unwrap(), no_descriptions).unwrap().0
}

fn review(run: &mut Run<impl Network>, about: Option<&str>) -> Review {
    Review::of(&snapshot(run), &run.sim.settings, about).unwrap()
}

pub fn plan(run: &mut Run<impl Network>) -> Value {
    serde_json::to_value(Plan::of(&review(run, None).report)).unwrap()
}

pub fn explain(run: &mut Run<impl Network>, node: &str) -> NodeExplanation {
    let review = review(run, Some(node));
    let inquiry = review.planner.inquire(&review.cluster, review.report.at);
    review.explainer().explain_node(&inquiry, review.cluster.node_id(node).unwrap()).unwrap()
}

pub fn messages(explanation: &NodeExplanation) -> String {
    Vec::from_iter(explanation.reasons.iter().map(|reason| reason.message.as_str())).join("; ")
}

fn rows<'v>(plan: &'v Value, list: &str) -> &'v [Value] {
    plan[list].as_array().unwrap()
}

/// Each row of the list, as these of its fields.
fn table(plan: &Value, list: &str, fields: &[&str]) -> Value {
    rows(plan, list).iter().map(|row| Value::from_iter(fields.iter().map(|field| row[field].clone()))).collect()
}

fn costs(plan: &Value) -> [f64; 2] {
    ["before", "after"].map(|when| plan["costPerHour"][when].as_f64().unwrap())
}

/// Nothing is ever in flight, so the controller sees what a snapshot does.
struct Instant;

impl Network for Instant {
    fn may_crash(&self) -> bool {
        false
    }

    fn send(&mut self, _: &Action, _: Time) -> Duration {
        Duration::ZERO
    }

    fn serve(&mut self, action: Action, world: &mut World) -> (Outcome, Duration) {
        (world.perform(action), Duration::ZERO)
    }

    fn watch_lag(&mut self, _: Kind, _: Time) -> Duration {
        Duration::ZERO
    }
}

#[derive(Debug, Default, PartialEq)]
struct Decisions {
    /// By group, its new size.
    raises: BTreeMap<String, u64>,
    /// The removals and moves that begin, each with its reason.
    removals: BTreeMap<String, String>,
    blocked_pods: BTreeSet<String>,
    unneeded: BTreeMap<String, Time>,
    /// By node: why it stays, and what holds back its replacement.
    kept: BTreeMap<String, String>,
    overdue: BTreeMap<String, String>,
    cost_in_mills: i64,
}

impl Decisions {
    fn with_reasons(report: &ScaleDownReport) -> Self {
        let words = |keep: &UnremovableReason| match keep {
            // Of a node that could not be emptied, the saved state has only the time.
            UnremovableReason::Blocked(..)
            | UnremovableReason::NoRoomFor(_)
            | UnremovableReason::RecentlyUnremovable { .. } => "it cannot be emptied".into(),
            keep => keep.to_string(),
        };
        Self {
            unneeded: report.unneeded.iter().map(|(node, since)| (node.to_string(), *since)).collect(),
            kept: report.kept.iter().map(|(node, keep)| (node.to_string(), words(keep))).collect(),
            overdue: report.overdue.iter().map(|(node, _, keep)| (node.to_string(), keep.to_string())).collect(),
            ..Self::default()
        }
    }

    fn planned(review: &Review) -> Self {
        let plan = serde_json::to_value(Plan::of(&review.report)).unwrap();
        let now = |list| rows(&plan, list).iter().filter(|row| row["waitsFor"].is_null());
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        Self {
            raises: now("add").map(|row| (text(&row["group"]), row["to"].as_u64().unwrap())).collect(),
            removals: now("remove").map(|row| (text(&row["node"]), text(&row["reason"]))).collect(),
            blocked_pods: rows(&plan, "blocked").iter().flat_map(|row| rows(row, "pods")).map(text).collect(),
            cost_in_mills: (costs(&plan)[0] * 1000.0).round() as i64,
            ..Self::with_reasons(&review.report.scale_down)
        }
    }

    /// Lets the controller scan now, knowing of refreshes what a snapshot knows, and sees what it does.
    fn taken(run: &mut Run<Instant>) -> Self {
        let (now, seen) = (run.sim.world.now(), run.notices().count());
        for group in Vec::from_iter(run.sim.world.cloud.groups.keys().cloned()) {
            let answer = run.sim.world.perform(Action::ReadRefresh { group });
            run.sim.planner().unwrap().handle(answer, now);
        }
        run.sim.planner().unwrap().scan_again();
        assert!(run.sim.step(now));
        let (report, mut removals) = (run.sim.report.clone(), BTreeMap::new());
        for (_, notice) in run.notices().skip(seen) {
            let (nodes, reason) = match notice {
                Notice::RemovalStarted { removal, .. } => (vec![removal.node.clone()], removal.reason.name()),
                Notice::Recycling { node, reason } => (vec![node.clone()], reason.name()),
                Notice::Consolidating { nodes, .. } => (nodes.clone(), "consolidated"),
                _ => continue,
            };
            removals.extend(nodes.iter().map(|node| (node.to_string(), reason.to_owned())));
        }
        let recycles = run.notices().skip(seen).any(|(_, notice)| matches!(notice, Notice::Recycling { .. }));
        let raises =
            run.wait(if recycles { SECOND_SCAN } else { "0s" }).notices().skip(seen).filter_map(|(_, notice)| {
                match notice {
                    Notice::ScaledUp { resize, .. } => Some((resize.group.to_string(), resize.to.into())),
                    _ => None,
                }
            });
        let blocked = report.no_scale_ups.iter().flat_map(|no_scale_ups| &no_scale_ups.pods);
        Self {
            raises: raises.collect(),
            removals,
            blocked_pods: blocked.map(|pod| pod.key.to_string()).collect(),
            cost_in_mills: (report.spend.unwrap().by_group.iter().sum::<f64>() * 1000.0).round() as i64,
            ..Self::with_reasons(&report.scale_down)
        }
    }
}

/// Its groups differ in price and that ends every tie, since a command does not share the controller's random draws.
fn random_cluster(random: &Random) -> (Setup, Vec<String>) {
    let mut setup = Setup::default();
    for (number, instance_type) in random.subset(1..=3, &["m5.xlarge", "c5.2xlarge", "m6a.2xlarge"]).iter().enumerate()
    {
        let (min, spot) = (random.pick(&[0, 0, 1]), random.pick(&[0, 0, 100]));
        let (size, max) = (min + random.below(3), random.pick(&[3, 10, 10]));
        let zones = random.pick(&["us-east-1a", "us-east-1a", "us-east-1a, us-east-1b"]);
        let outage = random.maybe(15, || format!("{{from: {}m, until: 25m}}", random.below(15))).unwrap_or_default();
        let rest = format!(
            "instanceType: {instance_type}, min: {min}, size: {size}, max: {max}, spotPercent: {spot}, \
             zones: [{zones}], outages: [{outage}]"
        );
        setup = setup.group(&format!("g{number}"), &rest);
    }
    let workloads = random.several(1..=3, |number| format!("app{number}"));
    for name in &workloads {
        let pods = small(name, random.below(7) as u32).requests(random.pick(&["cpu: 500m", "cpu: 900m", "cpu: 3"]));
        setup = setup.with(match random.below(10) {
            0 => pods.annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            1 => pods.spec("tolerations: [{operator: Exists}]"),
            2 => pods.apart_by(keys::HOSTNAME),
            _ => pods,
        });
        if random.chance(30) {
            setup = setup.with(budget(name, "maxUnavailable: 1"));
        }
    }
    let optional = [
        (60, random.pick(&["--consolidate", "--consolidate --consolidate-after=1m"])),
        (30, "--max-node-age=70m"),
        (40, "--replace-drifted"),
        (15, "--headroom=20%"),
        (20, "--disruption-budget=1"),
        (20, "--max-evictions-per-hour=6"),
        (20, "--max-nodes-per-scaleup=1"),
        (20, "--max-nodes-total=6"),
        (30, "--max-drain-parallelism=3"),
        (30, "--scale-down-delay-after-delete=1m"),
        (30, "--scale-down-delay-type-local"),
    ];
    setup =
        optional.iter().filter(|(percent, _)| random.chance(*percent)).fold(setup, |setup, (_, it)| setup.flags(it));
    let flags = format!(
        "--expander={} --scale-down-unneeded-time={} --scale-down-delay-after-add={}",
        random.pick(&["price", "least-waste,price", "most-pods,price"]),
        random.pick(&["0s", "1m", "10m"]),
        random.pick(&["0s", "2m"]),
    );
    (setup.flags(&flags), workloads)
}

fn has_unlisted_instances(run: &mut Run<Instant>) -> bool {
    let servers = run.sim.world.cloud.groups.values().flat_map(|group| group.active());
    let instances = Vec::from_iter(servers.map(|server| server.instance.id.clone()));
    run.sim.planner().is_some_and(|planner| instances.iter().any(|id| planner.membership(id).is_none()))
}

type Tamper = fn(&mut Capture);

/// Plays one cluster, and compares at random moments. `tamper` may spoil each snapshot.
fn compare(seed: u64, tamper: Tamper, seen: &mut BTreeSet<String>) -> Result<(), String> {
    let random = Random::new(seed);
    let (setup, workloads) = random_cluster(&random);
    let mut run = setup.flags(if seed % 4 == 3 { "--cost-mode=full" } else { "" }).over(Instant);
    // These differ from the built-in prices, so a plan that ignored them would show it.
    let prices = "m5.xlarge: {onDemand: 0.23, spot: 0.11}, c5.2xlarge: {onDemand: 0.31, spot: 0.17}";
    run.sim.world.cloud.prices = serde_json::from_value(yaml(prices)).unwrap();
    for _ in 0..MOMENTS {
        let group = random.pick(&Vec::from_iter(run.sim.world.cloud.groups.keys().cloned()));
        let nodes = Vec::from_iter(run.sim.world.kube.nodes.keys().cloned());
        // The controller hears of a change at the cloud only with its next listing.
        match random.below(30) {
            0 => run.change(Change::Revise(group)).wait("61s"),
            1 => run.change(Change::Refresh(group, time("5m"))),
            _ => &mut run,
        };
        run.wait(random.pick(&["1013ms", "4027ms", "9031ms", "9031ms", "31051ms", "95071ms", "200s"]));
        // Few moments would otherwise fall between the end of a timer and the scan that acts on it.
        let ScaleDownReport { kept, overdue, .. } = &*run.sim.report.scale_down;
        let mut keeps = overdue.iter().map(|(.., keep)| keep).chain(kept.iter().map(|(_, keep)| keep));
        let timer = keeps.find_map(|keep| match keep {
            UnremovableReason::NotUnneededLongEnough { until, .. }
            | UnremovableReason::NotWorthwhileLongEnough { until } => Some(*until),
            _ => None,
        });
        timer.filter(|_| random.chance(30)).into_iter().for_each(|until| run.sim.run_until(until - time("1ms")));
        while has_unlisted_instances(&mut run) {
            run.wait("1s");
        }
        match random.below(12) {
            0..=2 => run.scale(&random.pick(&workloads), random.below(10) as u32),
            3 if run.has_node(nodes.last().map_or("", |node| node)) => run.patch_node(
                &nodes[nodes.len() - 1],
                &format!("metadata: {{annotations: {{{}: 'true'}}}}", keys::REPLACE),
            ),
            _ => &mut run,
        };
        let mut capture = snapshot(run.wait("1ms"));
        tamper(&mut capture);
        let mut planned = Decisions::planned(&Review::of(&capture, &run.sim.settings, None).unwrap());
        let taken = Decisions::taken(&mut run);
        // A plan also looks ahead to consolidating the nodes that are too young for the controller to look at.
        let settled = |node: &str| {
            let after = run.sim.settings.consolidation.map(|it| it.after).unwrap_or_default();
            !run.has_node(node) || run.node(node).created + after <= capture.at
        };
        planned.overdue.retain(|node, _| settled(node) || taken.overdue.contains_key(node));
        if planned != taken {
            return Err(format!("seed {seed} after {:?}\nplan: {planned:?}\ndone: {taken:?}", run.elapsed()));
        }
        seen.extend(taken.removals.into_values().chain(taken.raises.keys().map(|_| "raise".into())));
    }
    Ok(())
}

/// `TIDELINE_PLAN_SEEDS` sets how many clusters are played.
#[test]
fn at_any_moment_the_plan_is_what_the_controller_does_next() {
    let (seeds, mut seen) = (0..setting("TIDELINE_PLAN_SEEDS", QUICK_SEEDS), BTreeSet::new());
    let differences = Vec::from_iter(seeds.filter_map(|seed| compare(seed, |_| {}, &mut seen).err()));
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    for decision in ["raise", "empty", "underutilized", "consolidated", "expired", "drifted", "requested"] {
        assert!(seen.contains(decision), "no moment had the decision {decision}");
    }
}

#[test]
fn a_plan_that_lacks_part_of_the_snapshot_is_found_out() {
    fn without_state(capture: &mut Capture, key: &str) {
        let mut state: Value = serde_json::from_str(capture.saved_state.as_ref().unwrap()).unwrap();
        state.as_object_mut().unwrap().remove(key);
        capture.saved_state = Some(state.to_string());
    }
    let losses: [(&str, Tamper); 4] = [
        ("the moves", |capture| without_state(capture, "scaleDown")),
        ("the packing", |capture| without_state(capture, "promises")),
        ("the prices", |capture| capture.cloud.on_demand_prices.clear()),
        ("the refreshes", |capture| capture.cloud.refreshing_groups.clear()),
    ];
    for (lost, tamper) in losses {
        let differs = |seed| compare(seed, tamper, &mut BTreeSet::new()).is_err();
        assert!((0..QUICK_SEEDS).any(differs), "no difference shows without {lost}");
    }
}

#[test]
fn a_consolidation_is_planned_with_default_flags_and_with_what_it_waits_for() {
    let setup = group("cheap", "instanceType: m5.xlarge").group("dear", "instanceType: m5.2xlarge, size: 1");
    let mut run = setup.flags("--consolidate").with(small("web", 4)).after("2m");
    let early = plan(&mut run);
    assert_eq!(table(&early, "remove", &["node", "reason"]), json!([["dear-1", "consolidated"]]));
    assert_eq!(table(&early, "add", &["group", "from", "to"]), json!([["cheap", 0, 1]]));
    assert!(early["add"][0]["waitsFor"].as_str().unwrap().ends_with("worthwhile"), "{early}");
    assert_eq!(costs(&early), [0.384, 0.192]);
    assert_eq!(explain(&mut run, "dear-1").summary, "it waits to be replaced, as its pods can run for less");

    run.until(|run| run.sizes() == [1, 1]).wait("15s");
    let (moving, why) = (plan(&mut run), explain(&mut run, "dear-1"));
    assert_eq!((rows(&moving, "add").len(), costs(&moving)), (0, [0.576, 0.192]));
    assert_eq!((&*why.summary, &*why.reasons[0].message), ("it is being replaced", "its replacement is not ready"));
}

#[test]
fn nodes_that_are_too_young_to_consolidate_are_planned_for_later() {
    let setup = group("a", "instanceType: m5.2xlarge").group("b", "instanceType: m5.xlarge, max: 0");
    let mut run = setup.flags("--consolidate").with(big("web", 1)).after("2m");
    run.cloud_group("b").spec.max = 5;
    assert_eq!(table(&plan(&mut run), "remove", &["node", "reason"]), json!([["a-1", "consolidated"]]));
    assert_eq!(run.wait("20m").sizes(), [0, 1]);
}

#[test]
fn every_expired_node_is_planned_and_none_is_taken_for_a_saving() {
    let mut run = group("a", "instanceType: m5.xlarge, size: 3").with(big("web", 3)).after("1s");
    run.sim.settings.recycling.max_age = Some(time("1m"));
    let plan = plan(&mut run);
    let waiting = "later, as no more removals may be under way at once";
    assert_eq!(
        table(&plan, "remove", &["node", "reason", "waitsFor"]),
        json!([["a-1", "expired", null], ["a-2", "expired", waiting], ["a-3", "expired", waiting]])
    );
    assert_eq!((table(&plan, "add", &["group", "nodes"]), costs(&plan)), (json!([["a", 1]]), [0.576, 0.576]));
}

#[test]
fn the_last_hours_evictions_count_in_every_scan_of_a_dry_run() {
    let mut run = group("a", "size: 3").flags("--max-evictions-per-hour=1").with(small("web", 3)).after("15m");
    let Review { mut planner, cluster, report, .. } = review(&mut run, None);
    planner.scan_again();
    let second = planner.poll(&cluster, report.at, &mut |_| {}).report.unwrap();
    for dry_run in [report.dry_run, second.dry_run] {
        let waits = Vec::from_iter(dry_run.later_removals.into_iter().map(|removal| removal.waits_for));
        assert_eq!((dry_run.removals, waits), (vec![], vec![Some(UnremovableReason::EvictionCap { evictions: 1 })]));
    }
}

#[test]
fn a_budget_whose_disruption_is_set_aside_is_not_said_to_allow_none() {
    let setup = group("a", "size: 2").with(small("web", 2)).with(budget("web", "maxUnavailable: 1"));
    let why = messages(&explain(&mut setup.after("1m"), "a-2"));
    assert!(why.contains("default/web, whose disruptions are set aside") && !why.contains("allows no"), "{why}");
}

#[test]
fn a_pod_that_is_long_past_its_deletion_does_not_count_in_the_explanation() {
    let mut run = group("a", "size: 1, min: 1").with(small("web", 3).requests("cpu: 1")).after("1s");
    let (pod, deleted) = (run.pod("web-1"), run.sim.world.now().to_string());
    run.sim.world.kube.edit_pod(pod, |pod| pod.json["metadata"]["deletionTimestamp"] = deleted.into());
    assert_eq!(explain(run.wait("1s"), "a-1").utilization, 0.75);
    assert_eq!(explain(run.wait("5m"), "a-1").utilization, 0.5);
}

#[test]
fn a_node_with_only_part_of_its_devices_published_is_not_taken_for_unused() {
    let mut run = group("a", "size: 1").after("1s");
    let mut verdict = |slices_in_pool: u32| {
        let pool = json!({"name": "a-1", "generation": 1, "resourceSliceCount": slices_in_pool});
        let spec = json!({"driver": "gpu.example.com", "nodeName": "a-1", "pool": pool, "devices": [{"name": "gpu"}]});
        let slice = json!({"kind": "ResourceSlice", "metadata": {"name": "first"}, "spec": spec});
        let review =
            Review::of(&snapshot_with(&mut run, &[(Kind::ResourceSlice, slice)]), &run.sim.settings, None).unwrap();
        review.report.scale_down.kept[0].1.clone()
    };
    assert!(matches!(verdict(1), UnremovableReason::NotUnneededLongEnough { .. }));
    assert_eq!(verdict(2), UnremovableReason::DeviceUseUnknown);
}

#[test]
fn the_planners_warnings_become_notes() {
    let mut run = group("a", "size: 1").flags("--headroom=10%;group=nowhere").after("1s");
    let mut capture = snapshot(&mut run);
    capture.saved_state = Some("{".into());
    let notes = Review::of(&capture, &run.sim.settings, None).unwrap().notes;
    assert!(notes[0].starts_with("the saved state cannot be used"), "{notes:?}");
    assert_eq!(notes[1..], ["group nowhere: --headroom names it, but no managed group has that name"]);
}
