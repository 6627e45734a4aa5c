use tideline_core::model::Time;
use tideline_core::planner::{GroupReport, NodeCounts, Report};

use super::stored_history::{UNREADABLE_KEY, put, take_in};
use super::*;
use crate::history::{Entry, Facts, History};

const NOW: Time = Time::from_seconds(1_800_000_000);

fn history_saying(message: &str) -> SharedHistory {
    let history = SharedHistory::new(NOW);
    history.lock().add(Entry::new(NOW, Facts { message: message.into(), ..Facts::default() }));
    history.lock().encode();
    history
}

fn map_with(binaries: &[(&str, &[u8])]) -> ConfigMap {
    let binaries = binaries.iter().map(|(key, bytes)| (key.to_string(), ByteString(bytes.to_vec())));
    ConfigMap { binary_data: Some(binaries.collect()), ..ConfigMap::default() }
}

/// Reads and writes as the controller does. Returns what the stored history then says, and the key that was set aside.
fn rewritten(mut map: ConfigMap, history: &SharedHistory) -> (Vec<String>, Option<Vec<u8>>) {
    take_in(&mut map, history, NOW);
    put(&mut map, history);
    let mut binaries = map.binary_data.unwrap();
    let stored = History::decode(&binaries[HISTORY_KEY].0).unwrap();
    (stored.entries().iter().map(Entry::summary).collect(), binaries.remove(UNREADABLE_KEY).map(|bytes| bytes.0))
}

#[test]
fn a_history_that_is_first_read_late_is_continued_and_one_that_was_set_aside_is_taken_back() {
    let stored = history_saying("stored").lock().encoded().to_vec();
    for key in [HISTORY_KEY, UNREADABLE_KEY] {
        let (entries, set_aside) = rewritten(map_with(&[(key, &stored)]), &history_saying("ours"));
        assert_eq!((entries, set_aside), (vec!["stored".to_owned(), "ours".to_owned()], None));
    }
}

#[test]
fn a_history_that_cannot_be_read_is_set_aside_and_that_is_recorded_once() {
    let later: &[u8] = b"tideline-history 2\n...";
    let history = history_saying("ours");
    for _ in 0..2 {
        let (entries, set_aside) = rewritten(map_with(&[(HISTORY_KEY, later)]), &history);
        assert_eq!(set_aside.as_deref(), Some(later));
        assert_eq!(
            entries[1..],
            ["the stored history cannot be read, as it has format version 2, and this release reads version 1; it \
                 has been moved to the key tideline-history-unreadable"]
        );
    }
    let (entries, set_aside) = rewritten(map_with(&[(HISTORY_KEY, &[0; 200_000])]), &history);
    assert!(entries[2].ends_with("it is damaged; it is too large to keep") && set_aside.is_none());
}

#[test]
fn the_report_shrinks_and_then_other_keys_go_so_that_the_config_map_never_overflows() {
    let group = |index| GroupReport {
        name: format!("group-{index}").into(),
        min: 0,
        max: 9,
        target: 1,
        nodes: NodeCounts::default(),
        healthy: true,
        scaling_up: false,
        backoff: None,
        unneeded: 0,
        spot_risk: None,
    };
    let report = Report { groups: (0..700).map(group).collect(), ..Report::default() };
    let mut contents = StatusContents::new(StatusTracker::default().document(&report));
    contents.saved_state = Some("s".repeat(384 << 10));
    contents.texts.insert("text", "t".repeat(200 << 10).into());
    contents.binaries.insert("binary", vec![0; 96 << 10].into());
    let all_go = vec!["binary", "text", HISTORY_KEY];
    for (foreign_kib, expected) in [(0, vec![]), (300, vec!["binary"]), (600, all_go)] {
        let mut map = map_with(&[(HISTORY_KEY, &[0; 48 << 10]), ("foreign", &vec![0; foreign_kib << 10])]);
        assert_eq!(contents.put_into(&mut map).unwrap(), expected);
        let data = map.data.as_ref().unwrap();
        assert!(room::room_in(&map) > 0 && data.contains_key(SAVED_STATE_KEY));
        assert!(data[STATUS_KEY].contains("group-0") && data[STATUS_KEY].contains("left out"));
    }
}
