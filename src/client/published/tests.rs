//! The formats of the published keys, on the example cluster and on samples that must never be edited.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use serde_json::json;
use tideline_cloudprovider::Instance;
use tideline_core::explain::{Severity, Summary, SummaryEntry};
use tideline_core::planner::ControlReport;
use tideline_input::capture::{self, Capture, CloudFacts, Review};
use tideline_input::flags::{self, Invocation};

use super::groups::{self, PublishedGroups};
use super::summary::{self, Header, PublishedSummary};
use crate::client::compressed::compress;

const SUMMARY_SAMPLE: &str = include_str!("../../../tests/data/summary-v1.json");
/// The key holds this compressed.
const GROUPS_SAMPLE: &str = include_str!("../../../tests/data/groups-v1.json");

fn example_with(more_files: &[PathBuf]) -> (Capture, Invocation) {
    let files = [&["examples/snapshot.json".into()], more_files].concat();
    capture::read(&files, &flags::parse(["plan"]).unwrap(), crate::cloud::read).unwrap()
}

fn published_groups(capture: &Capture, invocation: &Invocation) -> PublishedGroups {
    let review = Review::of(capture, &invocation.settings.planner, None).unwrap();
    PublishedGroups::of(&review.planner, &CloudFacts::default(), &[])
}

#[test]
fn groups_come_back_as_the_cloud_gave_them() {
    let (capture, invocation) = example_with(&[]);
    assert!(capture.groups.iter().any(|group| group.rebalances_zones), "the planner adds a warning to such a group");
    let bytes = published_groups(&capture, &invocation).encode();
    assert_eq!(PublishedGroups::decode(&bytes).unwrap().unpack().0, capture.groups);
}

#[test]
fn an_instance_takes_about_ten_bytes_and_past_the_limit_only_names_are_kept() {
    let (mut capture, invocation) = example_with(&[]);
    let first = capture.groups[1].instances[0].clone();
    let instance = |number: u32| {
        let mut random = DefaultHasher::new();
        number.hash(&mut random);
        let zone = format!("us-east-1{}", ['a', 'b', 'c'][number as usize % 3]);
        Instance { id: format!("i-0{:016x}", random.finish()), zone, ..first.clone() }
    };
    for (instances, max_bytes, has_names_only) in [(1000, 13_000, false), (5000, 55_000, false), (12_000, 300, true)] {
        capture.groups[1].instances = (0..instances).map(instance).collect();
        let bytes = published_groups(&capture, &invocation).encode();
        println!("{instances} instances take {} bytes", bytes.len());
        assert!(bytes.len() <= max_bytes.min(groups::MAX_BYTES), "{instances} instances take {} bytes", bytes.len());
        let read = PublishedGroups::decode(&bytes).unwrap();
        assert_eq!((read.has_names_only, read.details().len()), (has_names_only, 3));
        assert!(has_names_only || read.unpack().0[1].instances.len() == instances as usize);
    }
}

#[test]
fn version_1_of_both_keys_is_read_and_a_later_one_is_refused() {
    let PublishedSummary { header, summary } = PublishedSummary::decode(SUMMARY_SAMPLE).unwrap();
    assert_eq!(header.lease.as_deref(), Some("cluster-autoscaler"));
    assert_eq!(summary.verdict(), "Needs attention: 3 stuck pods, 1 group in trouble.");
    assert_eq!(summary.groups.items[0].command.as_deref(), Some("tideline retry group/gpu"));

    let groups = PublishedGroups::decode(&compress(GROUPS_SAMPLE.as_bytes())).unwrap();
    let gpu = groups.names().resolve("gpu").to_owned();
    let (groups, _) = groups.unpack();
    assert!(gpu.starts_with("eks-gpu-") && groups.iter().any(|group| group.name == gpu), "{gpu}");
    assert_eq!(groups.iter().map(|group| group.instances.len()).sum::<usize>(), 3);

    let later = |sample: &str| sample.replacen("\"version\":1", "\"version\":2", 1);
    let errors = [
        PublishedSummary::decode(&later(SUMMARY_SAMPLE)).err(),
        PublishedGroups::decode(&compress(later(GROUPS_SAMPLE).as_bytes())).err(),
    ];
    assert!(errors.iter().all(|error| error.as_ref().unwrap().to_string().contains("use a newer")), "{errors:?}");
    assert!(PublishedSummary::decode("[").is_err() && PublishedGroups::decode(b"not zlib").is_err());
}

#[test]
fn a_summary_counts_every_stuck_pod_and_explains_the_largest_sets() {
    let mut manifests = tempfile::NamedTempFile::new().unwrap();
    let sets = (0..500).map(|number| (format!("set-{number}"), 2, 1000 + number)).chain([("many".into(), 5000, 999)]);
    for (name, replicas, gibibytes) in sets {
        let container = json!({"name": "main", "resources": {"requests": {"memory": format!("{gibibytes}Gi")}}});
        let spec = json!({"replicas": replicas, "template": {"spec": {"containers": [container]}}});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
        writeln!(manifests, "{deployment}").unwrap();
    }
    let (capture, invocation) = example_with(&[manifests.path().into()]);
    let review = Review::of(&capture, &invocation.settings.planner, None).unwrap();
    let summary = review.explainer().summary();
    // The example has one pod that is stuck, and one that gets a node.
    assert_eq!((summary.counts.stuck_pods, summary.counts.pending_pods), (6001, 6002));
    let [largest, unexplained, ..] = &summary.pending.items[..] else { panic!("{summary:#?}") };
    assert!(largest.pods >= Some(5000) && largest.command.as_ref().unwrap().contains("pod/many"), "{largest:?}");
    assert!(unexplained.message.contains("no group can grow for these either"), "{summary:#?}");
}

#[test]
fn a_summary_says_who_asked_for_each_control_and_puts_those_in_trouble_first() {
    let (capture, invocation) = example_with(&[]);
    let mut review = Review::of(&capture, &invocation.settings.planner, None).unwrap();
    let until = (capture.at + std::time::Duration::from_hours(3)).to_string();
    let controls = json!([
        {"entry": "a", "state": "inForce", "control": {"drain": "node-1"}, "podsLeft": 2, "detail": "making room"},
        {"entry": "b", "state": "blocked", "control": {"drain": "node-2", "by": "bo"}, "detail": "a budget"},
        {"entry": "c", "state": "malformed", "detail": "no such field"},
        {"entry": "d", "state": "expired", "control": {"pause": "all"}},
        {"entry": "e", "state": "inForce", "control": {"pause": "scale-down", "until": until, "by": "al", "reason": "sale"}},
        {"entry": "f", "state": "inForce", "control": {"pause": "all", "group": "$(id)"}},
    ]);
    review.report.controls = serde_json::from_value::<Vec<ControlReport>>(controls).unwrap();
    let summary = review.explainer().summary();
    assert_eq!(summary.verdict(), "Needs attention: 1 stuck pod, scale-down is paused, 2 blocked controls.");
    let entries = summary.controls.items.iter().map(|entry| (entry.message.as_str(), entry.command.as_deref()));
    assert_eq!(
        Vec::from_iter(entries),
        [
            ("the drain of node-2 (by bo) is blocked: a budget", Some("tideline explain node/node-2")),
            ("the entry c is malformed: no such field", None),
            ("scale-down is paused for another 3h (by al: sale)", Some("tideline resume scale-down")),
            ("all scaling is paused in group $(id) until it is resumed", Some("tideline resume all --group NAME")),
            ("the drain of node-1 is under way, with 2 pods left: making room", None),
        ]
    );
}

#[test]
fn a_summary_fits_its_key_whatever_its_messages_hold() {
    let hostile = "\u{1}".repeat(10_000);
    let entry = SummaryEntry::new(Severity::Trouble, &hostile).with_fix(&hostile);
    let mut summary = Summary::default();
    for section in [&mut summary.health, &mut summary.controls, &mut summary.groups, &mut summary.pending] {
        section.add(vec![entry.clone(); 100]);
    }
    let text = PublishedSummary { header: Header::default(), summary }.encode();
    let read = PublishedSummary::decode(&text).unwrap().summary;
    assert!(text.len() <= summary::MAX_BYTES, "{}", text.len());
    assert_eq!((read.health.total, read.health.items.len()), (100, 1));
}
