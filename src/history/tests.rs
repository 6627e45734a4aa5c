use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tideline_core::decode::decode;
use tideline_core::model::{self, Cluster, Control, Name, Origin, PauseScope, Request};
use tideline_core::planner::{
    AbortReason, ControlState, InterruptionKind, Notice, Planner, PodRef, RemovalInfo, RemovalReason, Report,
    Utilization,
};
use tideline_input::flags;

use super::entry::{Owner, PodName};
use super::*;
use crate::client::compressed::compress;

const NOW: Time = Time::from_seconds(1_800_000_000);
const SAMPLE: &[u8] = include_bytes!("../../tests/data/history-v1.bin");

fn ago(seconds: u64) -> Time {
    NOW - Duration::from_secs(seconds)
}

fn pod(namespace: &str, kind: &str, owner: &str, name: &str) -> PodName {
    PodName::new(Owner { namespace: namespace.into(), kind: kind.into(), name: owner.into() }, name)
}

fn about(kind: Kind, instance: &str, at: Time) -> Entry {
    Entry { instance: instance.into(), ..Entry::new(at, Facts { kind, ..Facts::default() }) }
}

fn summaries(history: &History) -> Vec<String> {
    history.entries().iter().map(|entry| format!("{}: {}", entry.kind().label(), entry.summary())).collect()
}

/// A week of a cluster with 12 managed node groups and 150 Deployments, with names as random as those of EKS.
fn busy_week(decisions: u64) -> History {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let words =
        ["api", "web", "cart", "search", "auth", "billing", "mail", "image", "queue", "report", "sync", "index"];
    let word = |rng: &mut ChaCha8Rng| *words.choose(rng).unwrap();
    let suffix = |rng: &mut ChaCha8Rng, length| {
        String::from_iter((0..length).map(|_| char::from(*b"bcdfghjklmnpqrstvwxz2456789".choose(rng).unwrap())))
    };
    let groups = words.map(|short| (short, format!("eks-{short}-{:032x}", rng.random::<u128>())));
    let owners =
        Vec::from_iter((0..150).map(|_| (word(rng), format!("{}-{}-{}", word(rng), word(rng), suffix(rng, 10)))));
    let mut history = History::new(ago(600_000));
    for index in 0..decisions {
        let at = ago((decisions - index) * 500 + rng.random_range(0..500));
        let (short, group) = groups.choose(rng).unwrap();
        let facts = Facts { group: group.into(), short_group: (*short).into(), ..Facts::default() };
        let is_scale_up = rng.random_bool(0.35);
        let pod_count = if is_scale_up || rng.random_bool(0.6) { rng.random_range(1..=20) } else { 0 };
        let first_owner = owners.choose(rng).unwrap();
        let pods = Box::from_iter((0..pod_count).map(|_| {
            let (namespace, owner) = if is_scale_up { first_owner } else { owners.choose(rng).unwrap() };
            pod(namespace, "ReplicaSet", owner, &format!("{owner}-{}", suffix(rng, 5)))
        }));
        let entry = if is_scale_up {
            let (from, nodes) = (rng.random_range(0..60), rng.random_range(1..=4));
            let cost_per_hour = Some((0.192 * f64::from(nodes)).into());
            let facts =
                Facts { kind: Kind::ScaledUp, reason: "pods".into(), nodes: Some(nodes), cost_per_hour, ..facts };
            Entry { sizes: Some((from, from + nodes)), ..Entry::new(at, facts) }
        } else {
            let (reason, message) =
                if pod_count > 0 { ("underutilized", "it was underused") } else { ("empty", "it was empty") };
            let facts = Facts {
                kind: Kind::Removed,
                instance_type: "m5.xlarge".into(),
                zone: (*["us-east-1a", "us-east-1b", "us-east-1c"].choose(rng).unwrap()).into(),
                reason: reason.into(),
                message: message.into(),
                resource: if pod_count > 0 { *["cpu", "memory"].choose(rng).unwrap() } else { "" }.into(),
                cost_per_hour: Some(0.192.into()),
                ..facts
            };
            Entry {
                node: format!("ip-10-0-{}-{}.ec2.internal", rng.random_range(0..128), rng.random::<u8>()).into(),
                instance: format!("i-0{:016x}", rng.random::<u64>()).into(),
                utilization: (pod_count > 0).then(|| rng.random_range(1..50)),
                ..Entry::new(at, facts)
            }
        };
        history.add(Entry { pod_count, pods, ..entry });
    }
    for index in (0..180).rev() {
        let (nodes, pending_pods) = (rng.random_range(300..400), rng.random_range(0..50));
        let cost_per_hour = (0.192 * f64::from(nodes)).into();
        history.sample(Point { at: ago(index * 120), nodes, pending_pods, cost_per_hour });
    }
    history
}

#[test]
fn a_thousand_realistic_decisions_fit_and_come_back_unchanged() {
    let mut history = busy_week(1100);
    history.encode();
    assert_eq!((history.entries().len(), history.series().len()), (MAX_ENTRIES, 180));
    assert!(history.encoded().len() <= MAX_STORED_BYTES && !history.has_changed());
    assert!(history.since() > ago(501_000) && history.since() <= history.entries()[0].at);
    assert!(history.entries().iter().all(|entry| entry.pods.len() >= FEW_PODS.min(entry.pod_count as usize)));
    assert!(!history.entries()[900..].iter().any(Entry::omits_pods), "the latest entries name all their pods");

    let read = History::decode(history.encoded()).unwrap();
    assert_eq!((read.entries(), read.series(), read.since()), (history.entries(), history.series(), history.since()));
}

#[test]
fn entries_last_a_week_and_points_six_hours_with_their_peaks() {
    let mut history = History::new(ago(800_000));
    history.add(about(Kind::Removed, "old", ago(604_801)));
    history.add(about(Kind::Removed, "kept", ago(604_700)));
    let sample = |at, pending_pods| Point { at, pending_pods, ..Point::default() };
    history.sample(sample(ago(22_000), 1));
    history.sample(sample(NOW, 7));
    assert_eq!(Vec::from_iter(history.entries().iter().map(|entry| entry.instance.as_str())), ["kept"]);
    assert_eq!(history.since(), ago(604_800));

    history.encode();
    history.sample(sample(NOW + Duration::from_secs(10), 90));
    history.sample(sample(NOW + Duration::from_secs(20), 0));
    assert_eq!(history.series(), [sample(NOW, 90)]);
    assert!(!history.has_changed(), "a quiet scan encodes nothing");
}

#[test]
fn long_names_and_messages_are_cut_and_the_oldest_entries_make_room() {
    let rng = &mut ChaCha8Rng::seed_from_u64(2);
    let mut noise = |length| String::from_iter((0..length).map(|_| rng.random_range('\0'..'\u{800}')));
    for compresses_well in [false, true] {
        let mut history = History::new(ago(1000));
        for index in 0..if compresses_well { 400 } else { 100 } {
            let mut text = || if compresses_well { format!("{index}{}", "\0".repeat(500)) } else { noise(500) };
            let facts = Facts { group: text().into(), message: text().into(), by: text().into(), ..Facts::default() };
            let pods = (0..4).map(|_| pod(&text(), &text(), &text(), &text())).collect();
            history.add(Entry { node: text().into(), pods, ..Entry::new(ago(400 - index), facts) });
        }
        let newest = history.entries().last().unwrap().clone();
        history.encode();
        assert!(history.encoded().len() <= MAX_STORED_BYTES);
        let read = History::decode(history.encoded()).unwrap();
        assert!(read.entries().len() < 100 && read.since() > ago(400));
        assert_eq!(read.entries().last(), Some(&newest));
        assert!(newest.facts.message.len() <= 400 && newest.node.len() <= 255 && newest.node.ends_with("..."));
    }
}

#[test]
fn merging_takes_each_event_once_and_keeps_only_the_end_of_a_removal() {
    let mut stored = History::new(ago(100));
    stored.add(about(Kind::Removed, "a", ago(90)));
    stored.add(about(Kind::Removing, "b", ago(80)));
    stored.add(about(Kind::Removing, "c", ago(70)));
    stored.encode();
    let mut ours = History::new(ago(50));
    ours.add(about(Kind::RemovalFailed, "b", ago(40)));
    for _ in 0..2 {
        ours.merge(History::decode(stored.encoded()).unwrap(), NOW);
        let entries = Vec::from_iter(ours.entries().iter().map(|entry| (entry.kind(), entry.instance.as_str())));
        assert_eq!(entries, [(Kind::Removed, "a"), (Kind::Removing, "c"), (Kind::RemovalFailed, "b")]);
        assert_eq!(ours.since(), ago(100));
    }
}

#[test]
fn a_history_of_format_1_still_opens() {
    let history = History::decode(SAMPLE).unwrap();
    assert_eq!(
        summaries(&history),
        [
            "leader: tideline-0 began to lead, with Tideline 0.1.0",
            "scale-up: group spot from 1 to 3, for 5 pods: data/db-0, data/debug and 3 more",
            "failed: group spot did not add 2 nodes, and went into backoff for 5m: no capacity: none is left",
            "cancelled: group spot from 3 to 1, as that capacity never launched",
            "removed: instance i-2 of group spot, as it had no node",
            "vanished: node m of group spot left the cluster without Tideline removing it; it had been cordoned",
            "control: the pause of scale-up (by alice: bad disk) was ended by bob",
            "removed: node n of group g, as it was underused, with 21% of its cpu requested; evicted 1 pod: \
             shop/web-1-a",
        ]
    );
    let scale_up = &history.entries()[1];
    assert_eq!((history.since(), scale_up.at, scale_up.cost_change()), (ago(3600), ago(3000), Some(0.384)));
    assert_eq!(history.series()[0], Point { at: ago(120), nodes: 3, pending_pods: 5, cost_per_hour: 0.576.into() });
}

#[test]
fn a_later_format_and_damage_are_refused() {
    let refusal = |stored: &[u8]| History::decode(stored).unwrap_err().to_string();
    assert_eq!(refusal(b"tideline-history 2\nanything"), "it has format version 2, and this release reads version 1");
    for length in 0..SAMPLE.len() {
        assert_eq!(refusal(&SAMPLE[..length]), "it is damaged");
    }
    let stored = |json: &Value| [b"tideline-history 1\n", &compress(json.to_string().as_bytes())[..]].concat();
    let one_entry = json!({
        "allFacts": [{"kind": "ofALaterRelease", "message": "something new", "more": 1}], "more": [],
        "seconds": [i64::MAX], "facts": [0], "nodes": [""], "instances": [""], "sizes": [null], "utilizations": [null],
        "podCounts": [0], "podsNamed": [0],
    });
    assert_eq!(summaries(&History::decode(&stored(&one_entry)).unwrap()), ["other: something new"]);
    for (field, value) in
        [("facts", json!([1])), ("nodes", json!([])), ("podsNamed", json!([u32::MAX])), ("seconds", json!([-1]))]
    {
        let mut damaged = one_entry.clone();
        damaged[field] = value;
        assert_eq!(refusal(&stored(&damaged)), "it is damaged", "{field}");
    }
}

#[test]
fn an_entry_is_found_by_every_name_that_a_user_may_have() {
    let facts = Facts { group: "eks-spot-1a2b".into(), short_group: "spot".into(), ..Facts::default() };
    let pods = [
        pod("shop", "ReplicaSet", "web-7d9f8", "web-7d9f8-x2x4z"),
        pod("job", "Job", "export-29000", "export-29000-b"),
        pod("data", "StatefulSet", "db", "db-0"),
        pod("data", "", "", "debug"),
    ];
    let node = "ip-10-0-1-7.ec2.internal".into();
    let entry = Entry { node, instance: "i-07".into(), pods: pods.into(), ..Entry::new(NOW, facts) };
    let found = "ip-10-0-1-7.ec2.internal ip-10-0-1-7 node/i-07 spot group/eks-spot-1a2b web shop/web deploy/web \
                 Deployment.apps/shop/web rs/web-7d9f8 pod/web-7d9f8-x2x4z cronjob/export job/export sts/db data/debug";
    for name in found.split(' ') {
        assert!(Subject::new(name).matches(&entry), "{name}");
    }
    for name in ["", "ip-10-0-1", "group/i-07", "node/spot", "data/web", "sts/web", "pod/web", "shop", "data/", "node/"]
    {
        assert!(!Subject::new(name).matches(&entry), "{name}");
    }
}

/// A leader that sees the node `n` with two pods of a Deployment and one of a DaemonSet.
struct Leader {
    recorder: Recorder,
    cluster: Cluster,
    planner: Planner,
}

impl Leader {
    fn of(history: &SharedHistory) -> Self {
        let mut cluster = Cluster::default();
        let labels = json!({model::keys::INSTANCE_TYPE: "m5.large"});
        let node = json!({"metadata": {"name": "n", "labels": labels}, "spec": {"providerID": "aws:///z/i-1"}});
        decode(model::Kind::Node, node.to_string().as_bytes()).unwrap().apply(&mut cluster);
        for (kind, owner, name) in
            [("ReplicaSet", "web-1", "web-1-a"), ("ReplicaSet", "web-1", "web-1-b"), ("DaemonSet", "log", "log-a")]
        {
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "controller": true});
            let metadata = json!({"name": name, "namespace": "shop", "uid": name, "ownerReferences": [owner]});
            let pod = json!({"metadata": metadata, "spec": {"nodeName": "n"}});
            decode(model::Kind::Pod, pod.to_string().as_bytes()).unwrap().apply(&mut cluster);
        }
        let settings = flags::parse(["--nodes=0:9:g"]).unwrap().settings.planner;
        Self { recorder: Recorder::new(history.clone()), cluster, planner: Planner::new(settings, 0) }
    }

    fn hears(&mut self, notices: impl IntoIterator<Item = Notice>) -> Vec<String> {
        for notice in notices {
            self.recorder.on_notice(&notice, &self.cluster, &self.planner, NOW);
        }
        self.recorder.on_report(&Report { at: NOW, ..Report::default() }, &self.cluster, &self.planner);
        summaries(&self.recorder.history())
    }
}

fn removal(reason: RemovalReason, requested: Option<Control>) -> RemovalInfo {
    let [node, group, instance] = ["n", "g", "i-1"].map(Name::new);
    RemovalInfo {
        node,
        group,
        instance,
        reason,
        empty: false,
        ready: true,
        gpu: None,
        requested: requested.map(Arc::new),
    }
}

fn started(removal: &RemovalInfo) -> Notice {
    let utilization = Utilization { resource: "cpu".into(), value: 0.214, ..Utilization::default() };
    Notice::RemovalStarted { removal: removal.clone(), utilization, pods: Vec::new() }
}

fn evicted(name: &str) -> Notice {
    let pod = PodRef { key: model::Key::new("shop", name), uid: model::Uid::new(name) };
    Notice::PodEvicted { node: "n".into(), pod, awaited: true }
}

fn by_alice(request: Request) -> Control {
    Control { origin: Origin { by: Some("alice".into()), reason: Some("bad disk".into()) }, ..Control::new(request) }
}

#[test]
fn a_removal_has_one_entry_with_the_pods_that_it_really_evicted() {
    let mut leader = Leader::of(&SharedHistory::new(NOW));
    let underused = removal(RemovalReason::Underutilized, None);
    assert_eq!(
        leader.hears([started(&underused)]),
        ["removing: node n of group g, as it was underused, with 21% of its cpu requested; to evict 2 pods: \
          shop/web-1-a, shop/web-1-b"]
    );
    let aborted =
        "aborted: the removal of node n of group g: its group is at its minimum size; evicted 1 pod: shop/web-1-b";
    let failed = Notice::RemovalFailed { removal: underused, why: AbortReason::GroupAtMinimum };
    assert_eq!(leader.hears([evicted("web-1-b"), failed, Notice::NodeRestored { node: "n".into() }]), [aborted]);

    let drain = removal(RemovalReason::Requested, Some(by_alice(Request::Drain { node: "n".into(), instance: None })));
    let removed = Notice::NodeRemoved { removal: drain.clone(), took: Duration::ZERO };
    assert_eq!(leader.hears([started(&drain), evicted("web-1-a"), evicted("log-a"), removed]).len(), 2);
    let json = json!(leader.recorder.history().entries()[1]);
    let fields = ["kind", "reason", "by", "note", "instanceType", "pods"].map(|field| &json[field]);
    assert_eq!(json!(fields), json!(["removed", "requested", "alice", "bad disk", "m5.large", ["shop/web-1-a"]]));
}

#[test]
fn an_interrupted_node_is_recorded_with_its_warning_and_its_drain() {
    let node = Name::new("n");
    let recorded = Leader::of(&SharedHistory::new(NOW)).hears([
        Notice::Interrupted { node: node.clone(), interruption: InterruptionKind::Reclaimed },
        Notice::NodeMarked { node: node.clone() },
        evicted("web-1-a"),
        Notice::NodeVacated { node },
    ]);
    assert_eq!(
        recorded,
        [
            "warned: AWS is taking Spot node n back, so it is drained now",
            "drained: node n, as AWS was taking it away; evicted 1 pod: shop/web-1-a"
        ]
    );
}

#[test]
fn a_successor_closes_what_a_crash_left_open_and_repeats_no_control() {
    let history = SharedHistory::new(NOW);
    let control = by_alice(Request::Pause { scope: PauseScope::ScaleUp, group: None, until: None });
    let began = || Notice::ControlBegan { entry: "p".into(), control: control.clone() };
    Leader::of(&history).hears([began(), started(&removal(RemovalReason::Underutilized, None))]);
    let mut successor = Leader::of(&history);
    assert_eq!(
        successor.hears([began(), Notice::NodeRestored { node: "n".into() }]),
        [
            "control: the pause of scale-up (by alice: bad disk) has begun",
            "aborted: the removal of node n of group g: the leader that began it stopped without warning; Tideline may \
             have evicted 2 pods: shop/web-1-a, shop/web-1-b"
        ]
    );
    successor.hears([Notice::ControlEnded {
        entry: "p".into(),
        control: control.clone(),
        how: ControlState::Withdrawn,
    }]);
    assert_eq!(Leader::of(&history).hears([began()]).len(), 4, "a pause that had ended begins anew");
}

#[test]
fn a_node_that_went_while_nobody_led_keeps_the_reason_for_which_its_removal_began() {
    let history = SharedHistory::new(NOW);
    Leader::of(&history).hears([started(&removal(RemovalReason::Expired, None))]);
    assert_eq!(
        Leader { cluster: Cluster::default(), ..Leader::of(&history) }.hears([]),
        ["vanished: node n of group g left the cluster during a removal whose leader stopped without warning; that \
          began as it was older than --max-node-age; Tideline may have evicted 2 pods: shop/web-1-a, shop/web-1-b"]
    );
}
