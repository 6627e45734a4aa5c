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

#[test]
fn two_sets_of_flags_are_compared_and_drawn() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("out.html");
    let flags = ["--compare", "--scale-down-unneeded-time=1m", "--report", report.to_str().unwrap(), "-o", "json"];
    let runs = serde_json::from_str::<Value>(&simulate(FLASH_SALE, &flags).unwrap()).unwrap()["runs"].take();
    assert_eq!(
        [&runs[0]["summary"], &runs[1]["summary"]],
        [&summary(FLASH_SALE, &[]), &summary(FLASH_SALE, &flags[1..2])]
    );
    let page = fs::read_to_string(&report).unwrap();
    assert!(page.matches("<svg").count() == 12 && !page.contains("NaN") && !page.contains("://"), "{page}");
    assert!(simulate(FLASH_SALE, &["--report", FLASH_SALE]).unwrap_err().contains("no page"));
}

#[test]
fn a_scenario_starts_where_a_snapshot_left_off() {
    let snapshot = fs::canonicalize("tests/data/snapshot-v1.json").unwrap();
    let instances = |summary: &Value| {
        Vec::from_iter(summary["groups"].as_array().unwrap().iter().map(|it| it["finalInstances"].as_u64().unwrap()))
    };
    let alone = summary(&snapshot, &[]);
    assert_eq!((instances(&alone), &alone["evictions"]), (vec![1, 2, 0], &Value::from(0)));
    assert_eq!(alone["podsPending"][0]["pods"][0], "shop/db-0");

    let folder = tempfile::tempdir().unwrap();
    let scenario = folder.path().join("scenario.yaml");
    fs::write(
        &scenario,
        format!("version: 1\nsnapshot: {}\ntimeline: [{{at: 1m, scale: {{search: 4}}}}]", snapshot.display()),
    )
    .unwrap();
    assert_eq!(instances(&summary(scenario, &[])), [4, 2, 0]);
}

#[test]
fn a_trace_is_replayed_however_a_spreadsheet_saved_it() {
    const TRACE: &str = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time,scheduled_time\n\
                         a,1500,1024,0,600,4800,1200\nb,1000,512,,7200,9000,\n";
    let folder = tempfile::tempdir().unwrap();
    let replay = |trace: &str, from: &str| {
        fs::write(folder.path().join("pods.csv"), trace).unwrap();
        fs::write(folder.path().join("s.yaml"), format!("{GROUP}trace: {{file: pods.csv, from: {from}}}")).unwrap();
        let output = simulate(folder.path().join("s.yaml"), &["-o", "json"])?;
        let hours = serde_json::from_str::<Value>(&output).unwrap()["summary"]["requestedCoreHours"].as_f64().unwrap();
        Ok::<_, String>((hours * 10.0).round() / 10.0)
    };
    let spreadsheet = format!("\u{feff}sep=;\n{};;;\n", TRACE.replace(',', ";").replace("cpu_milli", "CPU Milli"))
        .replace('\n', "\r\n");
    let plain = "cpu,memory,creation_time,duration\n1.5,1Gi,600,3600\n1,512Mi,7200,1800";
    assert_eq!([TRACE, &spreadsheet, plain].map(|trace| replay(trace, "0s")), [Ok(2.0), Ok(2.0), Ok(2.0)]);
    assert_eq!([replay(TRACE, "2h"), replay(&TRACE.replace("1500", "1.5E+03"), "0s")], [Ok(0.5), Ok(2.0)]);
    assert!(replay(&spreadsheet.replace("7200", "7.200"), "0s").unwrap_err().contains("thousands separator"));
    assert!(
        replay(&TRACE.replace("1500", "lots"), "0s").unwrap_err().contains("pods.csv, line 2: cpu_milli: expected")
    );
    assert!(replay(&TRACE.replace("memory_mib", "ram"), "0s").unwrap_err().contains("no column memory_mib or memory"));
}
