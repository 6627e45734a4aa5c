//! `tideline simulate`, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const FLASH_SALE: &str = "examples/flash-sale.yaml";
const GROUP: &str = "version: 1\ngroups: [{name: a, instanceType: m5.large, max: 5}]\n";
const WEB: &str = "kind: Deployment\nmetadata: {name: web}\nspec:\n  replicas: 2\n  template:\n    spec:\n      \
                   containers: [{name: web, resources: {requests: {cpu: 1}}}]\n";

/// What it printed: its output, or else its error message.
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
fn every_example_scenario_ends_with_all_its_pods_running() {
    let examples = fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path());
    for example in examples.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")) {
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

/// Plays a scenario beside a `pods.csv`, and returns its result and its warnings, or else its error message.
fn play(scenario: &str, trace: &str) -> Result<(Value, String), String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pods.csv"), trace).unwrap();
    fs::write(folder.path().join("s.yaml"), scenario).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    let output = command.current_dir(&folder).args(["simulate", "s.yaml", "-o", "json"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    if output.status.success() { Ok((serde_json::from_slice(&output.stdout).unwrap(), said)) } else { Err(said) }
}

fn play_trace(trace: &str) -> Result<(Value, String), String> {
    play(&format!("{GROUP}trace: {{file: pods.csv}}"), trace)
}

#[test]
fn a_decimal_time_is_read_unless_it_may_be_thousands() {
    let first_at = |trace: &str| {
        play_trace(trace).map(|(result, _)| {
            let mut timeline = result["timeline"].as_array().unwrap().iter();
            timeline.find(|line| line["kind"] == "scenario").unwrap()["atSeconds"].as_f64().unwrap()
        })
    };
    let trace = "Pods of May\n\ncreation_time,cpu_milli,memory_mib\n12.345,1500,512\n";
    for separator in [",", "\t", "|"] {
        assert_eq!(first_at(&trace.replace(',', separator)), Ok(12.345));
    }
    assert_eq!(first_at(&trace.replace(',', ";").replace("12.345", "12,5")), Ok(12.5));
    for ambiguous in [trace.replace(',', ";"), trace.replace(',', "\t").replace("1500", "1.500")] {
        assert!(first_at(&ambiguous).unwrap_err().contains("thousands separator"));
    }
}

#[test]
fn a_row_of_totals_is_left_out_with_a_warning_and_a_pod_named_total_is_not() {
    const TRACE: &str = "name,creation_time,cpu_milli,memory_mib,duration\na,10,500,100,600\nb,60,200,300,900\n";
    for (last_row, is_of_totals) in [
        ("Total,70,700,400,1500", true),
        ("Grand Total,60,700,400,", true),
        ("total,70,700,400,1500", true),
        ("Summe,70,700,400,1500", true),
        (",,700,400,", true),
        ("total,90,100,100,600", false),
        ("c,70,700,400,600", false),
    ] {
        let (result, warnings) = play_trace(&format!("{TRACE}{last_row}\n")).unwrap();
        assert_eq!(result["summary"]["podWait"]["pods"], if is_of_totals { 2 } else { 3 }, "{last_row}");
        assert_eq!(warnings.contains("pods.csv, line 4: this is a row of totals"), is_of_totals, "{last_row}");
    }
}

#[test]
fn a_scenario_that_is_too_large_as_a_whole_is_refused() {
    let group = |name: &str| format!("{{name: {name}, instanceType: m5.large, min: 100000, max: 100000}}");
    let workload = |name: &str, replicas: u32| {
        let spec = format!("{{replicas: {replicas}, template: {{spec: {{containers: [{{name: main}}]}}}}}}");
        format!("{{kind: Deployment, metadata: {{name: {name}}}, spec: {spec}}}")
    };
    let three = format!("{GROUP}workloads: [{}]\n", ["a", "b", "c"].map(|name| workload(name, 1)).join(", "));
    for (scenario, words) in [
        (format!("version: 1\ngroups: [{}, {}]", group("a"), group("b")), "200000 nodes in all"),
        (format!("{three}timeline: [{{at: 1m, scale: {{a: 150000, b: 150000}}}}]"), "300001 pods at once"),
        (format!("{three}duration: 100d\ntimeline: [{{at: 0s, every: 1s, scale: {{a: 1}}}}]"), "8640001 changes"),
    ] {
        let complaint = play(&scenario, "").unwrap_err();
        assert!(complaint.contains(words), "{complaint}");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(9 << 30).unwrap();
    let as_trace = play(&format!("{GROUP}trace: {{file: {}}}", huge.path().display()), "").unwrap_err();
    let as_overlays = simulate(FLASH_SALE, &["--overlay-file", huge.path().to_str().unwrap()]).unwrap_err();
    for complaint in [simulate(&huge, &[]).unwrap_err(), as_trace, as_overlays] {
        assert!(complaint.contains("limit of 256 MiB"), "{complaint}");
    }
}

#[test]
fn a_snapshot_is_played_wherever_its_kind_stands_and_a_scenario_may_mention_one() {
    let snapshot: Value = serde_json::from_slice(&fs::read("tests/data/snapshot-v1.json").unwrap()).unwrap();
    assert_eq!(play(&format!("{snapshot:#}"), "").unwrap().0["summary"], summary("tests/data/snapshot-v1.json", &[]));
    let (result, _) = play(&format!("# Not a TidelineSnapshot.\n{GROUP}"), "").unwrap();
    assert_eq!(result["summary"]["groups"][0]["name"], "a");
}

#[test]
fn a_managed_node_group_has_the_labels_of_eks_on_its_template_and_its_nodes() {
    let pending_with = |keys: &str, label: &str| {
        let spec = format!("{{containers: [{{name: main}}], nodeSelector: {{eks.amazonaws.com/{label}}}}}");
        let pod = format!("{{kind: Pod, metadata: {{name: web}}, spec: {spec}}}");
        let (result, _) =
            play(&format!("{}workloads: [{pod}]", GROUP.replace("max: 5", &format!("max: 5, {keys}"))), "")?;
        Ok::<_, String>(result["summary"]["podsPending"].as_array().unwrap().len())
    };
    assert_eq!(pending_with("min: 0", "nodegroup: web"), Ok(1));
    assert_eq!(pending_with("eksNodeGroup: web", "nodegroup: web"), Ok(0));
    assert_eq!(pending_with("eksNodeGroup: web, spotPercent: 100", "capacityType: SPOT"), Ok(0));
    let on_nodes_alone = "sourceLaunchTemplateVersion: '1'";
    assert_eq!(pending_with("eksNodeGroup: web", on_nodes_alone), Ok(1));
    assert_eq!(pending_with("eksNodeGroup: web, min: 1", on_nodes_alone), Ok(0));
    assert!(pending_with("eksNodeGroup: web, spotPercent: 50", "a: b").unwrap_err().contains("all Spot or all"));
}

#[test]
fn what_cannot_be_decoded_or_found_is_named_and_the_rest_of_a_snapshot_is_played() {
    let mut snapshot: Value = serde_json::from_slice(&fs::read("tests/data/snapshot-v1.json").unwrap()).unwrap();
    let usual = play(&snapshot.to_string(), "").unwrap().0;
    for kind in ["Node", "Namespace", "DaemonSet"] {
        let odd = json!({"kind": kind, "metadata": {"name": "odd", "labels": 5}, "spec": 5, "status": 5});
        snapshot["items"].as_array_mut().unwrap().push(odd);
    }
    let (result, warnings) = play(&snapshot.to_string(), "").unwrap();
    assert_eq!((&result, warnings.matches("cannot decode").count()), (&usual, 3));

    let (_, warnings) = play(&format!("{GROUP}flags: ['--nodes=0:3:lost']"), "").unwrap();
    assert!(warnings.contains("--nodes names group lost, which was not found"), "{warnings}");
}

#[test]
fn the_timeline_gives_prices_as_the_scenarios_and_keeps_each_entry_on_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, GROUP.replace("name: a", r#"name: "a\nforged\e[2J""#)).unwrap();
    let text = simulate(&file, &["--consolidate"]).unwrap();
    assert!(text.contains("the scenario's on-demand prices") && !text.contains("from AWS"), "{text}");
    assert!(text.contains(r"group a\nforged\u001b[2J"), "{text}");
}

#[test]
fn a_snapshot_with_a_retyped_group_is_compared_with_the_snapshot_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let [snapshot, retyped, report] =
        ["cluster.json", "on graviton.yaml", "out.html"].map(|name| folder.path().join(name));
    let scenario = folder.path().join("scenario.yaml");
    fs::write(&scenario, format!("{GROUP}workloads: [web.yaml]")).unwrap();
    fs::write(folder.path().join("web.yaml"), WEB).unwrap();
    let taken = Command::new(env!("CARGO_BIN_EXE_tideline")).args(["snapshot", "-f"]).arg(scenario).output();
    fs::write(&snapshot, taken.unwrap().stdout).unwrap();

    fs::write(&retyped, "version: 1\nsnapshot: cluster.json\nretype: {a: m6g.large}").unwrap();
    let flags = ["--compare", retyped.to_str().unwrap(), "--report", report.to_str().unwrap(), "-o", "json"];
    let runs = &serde_json::from_str::<Value>(&simulate(&snapshot, &flags).unwrap()).unwrap()["runs"];
    let [before, after] = [0, 1].map(|run| &runs[run]["summary"]);
    let price = after["cost"].as_f64().unwrap() / after["nodeHours"].as_f64().unwrap();
    assert!((price - 0.077).abs() < 0.001, "{after}");
    assert_eq!([&before["podsPending"], &after["podsPending"]], [&json!([]); 2]);
    let page = fs::read_to_string(report).unwrap();
    assert!(page.contains("B saves $") && page.contains("Group a is 0 to 5 of m6g.large"), "{page}");

    fs::write(&retyped, "version: 1\nsnapshot: cluster.json\nretype: {a: [m6g.larg]}").unwrap();
    assert!(simulate(&retyped, &[]).unwrap_err().contains("line 3: `retype`: unknown instance type"));
}
