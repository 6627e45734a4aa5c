//! `tideline simulate`, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const FLASH_SALE: &str = "examples/flash-sale.yaml";
const GROUP: &str = "version: 1\ngroups: [{name: a, instanceType: m5.large, max: 5}]\n";
const WEB: &str = "kind: Deployment\nmetadata: {name: web}\nspec:\n  replicas: 2\n  template:\n    spec:\n      \
                   containers: [{name: web, resources: {requests: {cpu: 1}}}]\n";

/// What it printed: its output, or else its complaint.
fn simulate(scenario: impl AsRef<Path>, flags: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    let output = command.arg("simulate").arg(scenario.as_ref()).args(flags).output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

fn summary(scenario: impl AsRef<Path>, flags: &[&str]) -> Value {
    let text = simulate(scenario, &[flags, &["-o", "json"]].concat()).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["summary"].take()
}

#[test]
fn the_flash_sale_falls_back_to_on_demand_and_repeats_exactly() {
    let text = simulate(FLASH_SALE, &[]).unwrap();
    assert!(text.contains("raised group on-demand") && text.contains("Node-hours"), "{text}");
    assert_eq!(simulate(FLASH_SALE, &[]).unwrap(), text);
}

#[test]
fn every_example_ends_with_all_its_pods_running() {
    for example in fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        assert_eq!(summary(&example, &[])["podsPending"], Value::Array(Vec::new()), "{}", example.display());
    }
}

#[test]
fn the_command_line_overrides_the_scenarios_flags() {
    let hours = |flags| summary(FLASH_SALE, flags)["nodeHours"].as_f64().unwrap();
    assert!(hours(&["--scale-down-unneeded-time=1m"]) < hours(&[]));
    assert_eq!(summary(FLASH_SALE, &["--scale-down-enabled=false"])["evictions"], 0);
}

#[test]
fn manifests_may_come_from_a_file_as_windows_saves_it() {
    let folder = tempfile::tempdir().unwrap();
    let (scenario, manifests) = (folder.path().join("scenario.yaml"), folder.path().join("web.yaml"));
    fs::write(&scenario, format!("\u{feff}{GROUP}workloads: [web.yaml]\n").replace('\n', "\r\n")).unwrap();
    let text = format!("\u{feff}---\n{WEB}---\nkind: Ingress\nmetadata: {{name: web}}\n");
    fs::write(manifests, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_eq!(summary(scenario, &[])["finalNodes"], 2);
}

#[test]
fn a_mistake_is_refused_with_its_place_and_the_fix() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scenario.yaml");
    fs::write(folder.path().join("web.yaml"), WEB).unwrap();
    let with_web = |rest: &str| format!("{GROUP}workloads: [web.yaml]\n{rest}");
    for (text, words) in [
        (String::new(), "is empty"),
        (WEB.into(), "is a Kubernetes manifest, not a scenario"),
        (GROUP.replace("version: 1", "version: 2"), "this release reads `version: 1`"),
        (GROUP.replace("max", "mx"), "unknown key \"mx\""),
        (GROUP.replace("m5.large", "m5.larg"), "did you mean \"m5.large\"?"),
        (GROUP.replace("max: 5", "max: 5, min: 6"), "line 2: group a: its `min` of 6 is above its `max` of 5"),
        (format!("{GROUP}duration: 10"), "write it with units"),
        (format!("{GROUP}flags: [--expandr=random]"), "--expander"),
        (format!("{GROUP}workloads: [lost.yaml]"), "cannot read"),
        (with_web("timeline: [{at: 1m, scale: {wab: 3}}]"), "did you mean \"web\"?"),
        (with_web("timeline: [{at: 1m, scale: {web: -3}}]"), "not a whole number"),
        (with_web("duration: 1m\ntimeline: [{at: 2m, delete: [web]}]"), "line 5: this step comes after the end"),
    ] {
        fs::write(&path, &text).unwrap();
        let complaint = simulate(&path, &[]).unwrap_err();
        assert!(complaint.contains(words) && complaint.contains("scenario.yaml"), "{text}\n{complaint}");
    }
}
