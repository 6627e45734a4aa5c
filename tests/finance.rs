//! `cost` and `advise` on files, as a user runs them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

const GROUP: &str = "{name: general, instanceType: m5.xlarge, max: 20}";

fn run(arguments: &[&str], input: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    command.env_clear().args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may refuse before it has read everything.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

/// Runs a command on the objects, and returns what it prints.
#[track_caller]
fn printed(arguments: &[&str], objects: &[Value]) -> String {
    let input = String::from_iter(objects.iter().map(|object| format!("{object}\n")));
    let output = run(&[arguments, &["-f", "-"]].concat(), &input);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn answer(arguments: &[&str], objects: &[Value]) -> Value {
    serde_json::from_str(&printed(&[arguments, &["-o", "json"]].concat(), objects)).unwrap()
}

/// Returns a snapshot of these groups after they have run the workloads for an hour.
fn snapshot(groups: &str, workloads: &[Value]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("version: 1\ngroups: [{groups}]\nworkloads: {}", json!(workloads))).unwrap();
    let output = run(&["snapshot", "-f", file.path().to_str().unwrap()], "");
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn deployment(name: &str, replicas: u32, cpu: &str, memory: &str) -> Value {
    let containers = json!([{"name": "main", "resources": {"requests": {"cpu": cpu, "memory": memory}}}]);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}});
    json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}})
}

/// Sets one field of a workload's template.
fn with(mut workload: Value, part: &str, field: &str, value: Value) -> Value {
    workload["spec"]["template"][part][field] = value;
    workload
}

fn node(name: &str, instance_type: &str) -> Value {
    json!({"kind": "Node", "metadata": {"name": name, "labels": {"node.kubernetes.io/instance-type": instance_type}},
        "status": {"capacity": {"cpu": "4", "memory": "16Gi", "pods": "58"},
            "allocatable": {"cpu": "3900m", "memory": "15Gi", "pods": "58"},
            "conditions": [{"type": "Ready", "status": "True"}]}})
}

fn pod(namespace: &str, node: &str, requests: Value) -> Value {
    json!({"kind": "Pod", "metadata": {"name": "one", "namespace": namespace, "resourceVersion": "1"},
        "spec": {"nodeName": node, "containers": [{"name": "main", "resources": {"requests": requests}}]}})
}

fn vpa(workload: &str, mode: &str, cpu: &str, memory: &str) -> Value {
    let recommendations = json!([{"containerName": "main", "target": {"cpu": cpu, "memory": memory}}]);
    json!({"kind": "VerticalPodAutoscaler", "metadata": {"name": workload},
        "spec": {"targetRef": {"kind": "Deployment", "name": workload}, "updatePolicy": {"updateMode": mode}},
        "status": {"recommendation": {"containerRecommendations": recommendations}}})
}

/// The figure `perHour` of the element of the list whose `key` is `name`.
#[track_caller]
fn per_hour(list: &Value, key: &str, name: &str) -> f64 {
    let found = list.as_array().unwrap().iter().find(|element| element[key] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))["perHour"].as_f64().unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 2e-5 * expected.max(1.0), "{found} is not {expected}");
}

/// The one option that `advise` finds of this kind.
#[track_caller]
fn only_option(kind: &str, objects: &[Value]) -> Value {
    let mut advice = answer(&["advise", "--kinds", kind], objects);
    assert_eq!(advice["options"].as_array().unwrap().len(), 1, "{advice:#}");
    advice["options"][0].take()
}

fn saving(option: &Value) -> f64 {
    option["savingPerMonth"].as_f64().unwrap()
}

#[test]
fn a_node_is_split_at_opencosts_ratios_of_its_capacity() {
    let mut gpu_node = node("gpu", "g4dn.xlarge");
    gpu_node["status"]["capacity"]["nvidia.com/gpu"] = "1".into();
    let mut not_pulled = pod("not-pulled", "plain", json!({"cpu": "1"}));
    not_pulled["status"] = json!({"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]});
    let objects = [
        node("plain", "m5.xlarge"),
        gpu_node,
        pod("core", "plain", json!({"cpu": "1"})),
        pod("gibibyte", "plain", json!({"memory": "1Gi"})),
        pod("gpu", "gpu", json!({"nvidia.com/gpu": "1"})),
        not_pulled,
    ];
    let bill = answer(&["cost"], &objects);
    assert_near(per_hour(&bill["rows"], "name", "core"), 0.031_247);
    assert_near(per_hour(&bill["rows"], "name", "gibibyte"), 0.004_188);
    assert_near(per_hour(&bill["rows"], "name", "gpu"), 0.436_71);
    assert_eq!(bill["rows"].as_array().unwrap().len(), 4, "the pod without an image is not charged");
    assert_near(bill["perMonth"].as_f64().unwrap(), (0.192 + 0.526) * 730.0);
    assert_near(answer(&["cost", "--discount=25%"], &objects)["perHour"].as_f64().unwrap(), (0.192 + 0.526) * 0.75);
}

#[test]
fn the_rows_add_up_to_the_bill_and_the_causes_of_waste_to_the_idle_row() {
    let groups = "{name: held, instanceType: m5.xlarge, min: 2, max: 2, taints: ['a=b:NoSchedule']}, \
                  {name: general, instanceType: m5.xlarge, size: 3, max: 3}";
    let pinned = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    let mut daemon = with(deployment("logs", 1, "100m", "1Gi"), "spec", "tolerations", json!([{"operator": "Exists"}]));
    daemon["kind"] = "DaemonSet".into();
    let workloads = [
        deployment("big", 2, "3", "1Gi"),
        with(deployment("pinned", 1, "1", "1Gi"), "metadata", "annotations", pinned),
        daemon,
    ];
    let cluster = [snapshot(groups, &workloads)];
    for by in ["namespace", "controller", "group", "label:app"] {
        let bill = answer(&["cost", "--by", by], &cluster);
        assert_near(
            bill["rows"].as_array().unwrap().iter().map(|row| row["perHour"].as_f64().unwrap()).sum(),
            5.0 * 0.192,
        );
    }
    let bill = answer(&["cost", "--by=controller"], &cluster);
    let waste = |cause| per_hour(&bill["waste"], "cause", cause);
    let idle = ["reserved", "shape", "gaps", "minima", "kept"].map(waste);
    assert!(idle.iter().all(|cost| *cost > 0.0), "{}", bill["waste"]);
    assert_near(idle.iter().sum(), per_hour(&bill["rows"], "name", "__idle__"));
    assert_near(waste("daemons"), per_hour(&bill["rows"], "name", "default/daemonset/logs"));
    assert_eq!(bill["keptNodes"][0]["keptBy"], "the minimum size of group held");
    assert_eq!(bill["keptNodes"][1]["pods"], json!(["default/pinned-1"]));
}

#[test]
fn each_node_of_a_mixed_group_has_the_price_that_its_label_says() {
    let mut cluster = snapshot("{name: mixed, instanceType: m5.xlarge, min: 2, max: 2, spotPercent: 50}", &[]);
    let prices = |cluster: &Value| {
        let bill = answer(&["cost"], std::slice::from_ref(cluster));
        ([0, 1].map(|index| bill["nodes"][index]["perHour"].clone()), bill["notes"].to_string().contains("blend"))
    };
    assert_eq!(prices(&cluster), ([json!(0.144), json!(0.144)], true));
    let nodes = cluster["items"].as_array_mut().unwrap().iter_mut().filter(|item| item["kind"] == "Node");
    nodes
        .zip(["spot", "on-demand"])
        .for_each(|(node, kind)| node["metadata"]["labels"]["node-lifecycle"] = kind.into());
    assert_eq!(prices(&cluster), ([json!(0.096), json!(0.192)], false));
}

#[test]
fn a_node_without_a_price_is_listed_and_no_pod_is_moved_there_for_free() {
    let bill =
        answer(&["cost"], &[node("known", "m5.xlarge"), node("odd", "z9.huge"), pod("a", "odd", json!({"cpu": "1"}))]);
    assert_eq!((&bill["unpricedNodes"], &bill["perHour"]), (&json!(["odd"]), &json!(0.192)));
    assert_eq!(bill["rows"].as_array().unwrap().len(), 1, "its pod is not shown as free");

    let groups = format!("{GROUP}, {{name: odd, resources: {{cpu: '64', memory: 256Gi}}, max: 5}}");
    let advice = answer(&["advise", "--kinds=flags"], &[snapshot(&groups, &[deployment("web", 1, "3500m", "13Gi")])]);
    assert_eq!(advice["options"], json!([]));
    assert!(advice["notes"].to_string().contains("leaves out group odd"), "{}", advice["notes"]);
}

#[test]
fn names_stay_text_in_csv_and_on_the_page() {
    let mut pod = pod("a", "plain", json!({"cpu": "1"}));
    pod["metadata"]["labels"] = json!({"team": "=HYPERLINK(\"x\"),<script>"});
    let page = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let arguments = ["cost", "--by=label:team", "-o", "csv", "--report", page.path().to_str().unwrap()];
    let csv = printed(&arguments, &[node("plain", "m5.xlarge"), pod]);
    assert!(csv.lines().nth(1).unwrap().starts_with("\"'=HYPERLINK(\"\"x\"\"),<script>\",0.031247,"), "{csv}");
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
}

#[test]
fn another_type_saves_the_difference_in_whole_nodes_and_comes_with_snippets() {
    let group =
        "{name: general, instanceType: r5.xlarge, max: 20, labels: {team: a}, taints: ['soft=x:PreferNoSchedule']}";
    let option = only_option("instanceType", &[snapshot(group, &[deployment("web", 4, "3500m", "1Gi")])]);
    let added = &option["edits"]["addGroups"][0];
    assert!(added["instanceTypes"][0].as_str().unwrap().starts_with('c'), "{added}");
    assert_near(saving(&option), (4.0 * 0.252 - 4.0 * 0.153) * 730.0);

    let eksctl: Value = serde_saphyr::from_str(option["steps"][0]["text"].as_str().unwrap()).unwrap();
    let group = &eksctl["managedNodeGroups"][0];
    assert_eq!((&group["name"], &group["labels"]), (&added["name"], &json!({"team": "a"})));
    assert_eq!(group["taints"], json!([{"key": "soft", "value": "x", "effect": "PreferNoSchedule"}]));
    assert!(option["change"].as_str().unwrap().contains("effect = \"PREFER_NO_SCHEDULE\""));
}

#[test]
fn graviton_names_the_workloads_that_forbid_it_and_keeps_their_group() {
    let x86 =
        with(deployment("legacy", 1, "3500m", "13Gi"), "spec", "nodeSelector", json!({"kubernetes.io/arch": "amd64"}));
    let option = only_option("graviton", &[snapshot(GROUP, &[deployment("web", 6, "3500m", "13Gi"), x86])]);
    assert!(option["checks"].to_string().contains("so general stays: default/deployment/legacy."), "{option:#}");
    assert_eq!(option["edits"]["retireGroups"], json!([]));
    assert_near(saving(&option), 6.0 * (0.192 - 0.154) * 730.0);
}

#[test]
fn only_workloads_that_can_bear_an_interruption_go_to_spot() {
    let slow = with(deployment("slow", 2, "3500m", "13Gi"), "spec", "terminationGracePeriodSeconds", 600.into());
    let workloads = [deployment("web", 6, "3500m", "13Gi"), deployment("lone", 1, "3500m", "13Gi"), slow];
    let option = only_option("spot", &[snapshot(GROUP, &workloads)]);
    assert_eq!(option["edits"]["tolerateSpot"], json!([{"namespace": "default", "kind": "Deployment", "name": "web"}]));
    assert!(option["edits"]["addGroups"][0]["instanceTypes"].as_array().unwrap().len() >= 3);
    assert!((0.4..=0.5).contains(&(saving(&option) / (6.0 * 0.192 * 730.0))), "{option:#}");

    let on_spot =
        snapshot("{name: spot, instanceType: m5.xlarge, min: 3, max: 3, spotPercent: 100, zones: [a, b]}", &[]);
    let exposure = &answer(&["advise", "--kinds=spot"], &[on_spot])["spotExposure"];
    assert_eq!(
        (&exposure["pools"][0]["shareOfSpot"], &exposure["groupsWithFewTypes"]),
        (&json!(0.666667), &json!(["spot"]))
    );
}

#[test]
fn a_budget_and_a_minimum_each_cost_the_nodes_that_they_keep_and_the_combination_counts_none_twice() {
    let groups = "{name: held, instanceType: m5.large, min: 2, max: 2, taints: ['a=b:NoSchedule']}, \
                  {name: general, instanceType: m5.xlarge, size: 3, max: 3}";
    let budget = json!({"kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "web"}}}});
    let cluster = snapshot(groups, &[deployment("web", 3, "500m", "1Gi"), budget]);
    let advice = answer(&["advise", "--kinds=blocker"], &[cluster]);
    let [budget, minimum] = [0, 1].map(|index| &advice["options"][index]);
    assert!(budget["change"].as_str().unwrap().contains("kubectl -n default patch pdb/web"), "{advice:#}");
    assert_near(saving(budget), 2.0 * 0.192 * 730.0);
    assert_near(saving(minimum), 2.0 * 0.096 * 730.0);
    assert_near(saving(&advice["best"]), saving(budget) + saving(minimum));
    assert!(advice["assumptions"][0].as_str().unwrap().contains("holds one moment flat"));
}

#[test]
fn a_cost_mode_is_advised_for_nodes_that_are_above_the_threshold_and_could_be_merged() {
    let group = "{name: general, instanceType: m5.xlarge, size: 6, max: 6}";
    let advice = answer(&["advise", "--kinds=flags"], &[snapshot(group, &[deployment("web", 36, "480m", "1Gi")])]);
    let option = &advice["options"][0];
    assert!(option["change"].as_str().unwrap().starts_with("--cost-mode="), "{advice:#}");
    assert_near(saving(option), 0.192 * 730.0);
    assert_eq!(option["evictionsPerDay"], 6.0);
}

#[test]
fn among_short_jobs_the_advised_flags_save_what_was_predicted_to_within_a_fifth() {
    let job = |number: u32| {
        let mut job = deployment(&format!("job-{number}"), 0, "1", "1Gi");
        job["kind"] = "Job".into();
        job["spec"]["parallelism"] = if number.is_multiple_of(20) { 12 } else { 1 }.into();
        job["spec"].as_object_mut().unwrap().remove("replicas");
        let annotations = json!({"tideline.io/run-time": format!("{}m", 3 + number * number % 37),
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
        json!({"at": format!("{}m", 3 * number), "apply": [with(job, "metadata", "annotations", annotations)]})
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let timeline = Value::from_iter((0..240).map(job));
    std::fs::write(&file, format!("version: 1\nduration: 12h\ngroups: [{GROUP}]\ntimeline: {timeline}")).unwrap();
    let scenario = file.path().to_str().unwrap();
    let json = |arguments: &[&str]| -> Value {
        serde_json::from_slice(&run(&[arguments, &["-o", "json"]].concat(), "").stdout).unwrap()
    };

    let option = &json(&["advise", "--kinds=flags", "-f", scenario])["options"][0];
    let compared = json(&["simulate", scenario, &format!("--compare={}", option["change"].as_str().unwrap())]);
    let [before, after] = [0, 1].map(|run| compared["runs"][run]["summary"]["cost"].as_f64().unwrap());
    let saved = (before - after) / 12.0 * 730.0;
    assert!((saving(option) / saved - 1.0).abs() < 0.2, "{saved} were saved by {option:#}");
}

#[test]
fn a_vpas_recommendation_becomes_a_patch_unless_something_else_governs_the_request() {
    let names = ["plain", "scaled", "automatic", "young", "killed"];
    let mut cluster = snapshot(GROUP, &names.map(|name| deployment(name, 2, "3", "2Gi")));
    let killed =
        cluster["items"].as_array_mut().unwrap().iter_mut().find(|item| item["metadata"]["name"] == "killed-1");
    killed.unwrap()["status"]["containerStatuses"] =
        json!([{"name": "main", "lastState": {"terminated": {"reason": "OOMKilled"}}}]);
    let mut vpas = names.map(|name| vpa(name, if name == "automatic" { "Recreate" } else { "Off" }, "475m", "500Mi"));
    vpas[3]["status"]["conditions"] =
        json!([{"type": "RecommendationProvided", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"}]);
    let hpa = json!({"kind": "HorizontalPodAutoscaler", "metadata": {"name": "any"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "scaled"}}});

    // The autoscalers go through a snapshot, which must keep them.
    let saved = printed(&["snapshot"], &[&[cluster, hpa][..], &vpas].concat());
    let option = only_option("requests", &[serde_json::from_str(&saved).unwrap()]);
    let changes = option["edits"]["requests"].as_array().unwrap().iter();
    let changes = Vec::from_iter(changes.map(|it| json!([it["name"], it["cpu"]["to"], it["memory"]["to"]])));
    let expected = json!([["killed", "480m", "2560Mi"], ["plain", "480m", "512Mi"], ["scaled", null, "512Mi"]]);
    assert_eq!(json!(changes), expected);
    assert_near(saving(&option), 4.0 * 0.192 * 730.0);
}

#[test]
fn a_plan_honours_changed_requests() {
    let cluster = snapshot(GROUP, &[deployment("web", 4, "1800m", "1Gi")]);
    let plan = |cpu| answer(&["plan"], &[cluster.clone(), deployment("web", 4, cpu, "1024Mi")]);
    assert_eq!(plan("3")["add"][0]["nodes"], 2);
    assert_eq!(plan("500m")["remove"].as_array().unwrap().len(), 1);
    assert_eq!([&plan("1.8")["add"], &plan("1.8")["remove"], &plan("1.8")["notes"]], [&json!([]); 3]);
}

/// Returns the URL of a server that gives this answer to every request with the right token, or none if it is empty.
fn server(answer: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let headers = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let is_allowed =
                ["authorization: Bearer secret", "x-tenant: a"].iter().all(|it| headers.contains(&it.to_string()));
            let (status, body) = if is_allowed { answer.split_once(' ').unwrap_or_default() } else { ("403", "no") };
            if !status.is_empty() {
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
            // Closing it with the request unread would reset the connection.
            open.push(stream);
        }
    });
    url
}

#[test]
fn whatever_goes_wrong_with_prometheus_is_named_and_the_other_advice_still_comes() {
    const EMPTY: &str = r#"200 {"status":"success","data":{"result":[]}}"#;
    let cluster = [snapshot(GROUP, &[deployment("web", 2, "3", "1Gi")])];
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "\u{feff}secret\r\n").unwrap();
    for (answer_given, tenant, cause) in [
        (EMPTY, "X-Tenant: a", "has no series of container_memory_working_set_bytes"),
        (EMPTY, "X-Tenant: b", "denied access (403"),
        ("", "X-Tenant: a", "no answer within 1s"),
        (
            r#"200 {"status":"success","warnings":["a store is down"]}"#,
            "X-Tenant: a",
            "partial answer: a store is down",
        ),
        (r#"200 {"status":"success","data":{"res"#, "X-Tenant: a", "partial answer, which breaks off"),
        (
            r#"422 {"status":"error","error":"too many samples"}"#,
            "X-Tenant: a",
            "could not answer a query: too many samples",
        ),
        ("200 <html>", "X-Tenant: a", "did not answer as its API does"),
    ] {
        let url = server(answer_given);
        let options = ["--prometheus-url", &url, "--prometheus-token-file", token.path().to_str().unwrap()];
        let others = ["--prometheus-header", tenant, "--prometheus-timeout=1s", "--kinds=graviton,requests"];
        let advice = answer(&[&["advise"][..], &options, &others].concat(), &cluster);
        assert!(advice["notes"].to_string().contains(cause), "{cause}: {}", advice["notes"]);
        assert_eq!((&advice["options"][0]["kind"], &advice["demand"]), (&json!("graviton"), &json!("flat")));
    }
}

#[test]
fn a_mistake_on_the_command_line_names_its_fix_and_no_secret() {
    for (arguments, fix) in [
        (&["cost", "--by=team"][..], "label:KEY"),
        (&["advise", "--kinds=graviten"], "did you mean \"graviton\"?"),
        (&["cost", "--prometheus-url=user:secret@host:9090"], "such as http://localhost:9090"),
        (&["cost", "--prometheus-url=http://a", "--prometheus-header=secret"], "NAME:VALUE"),
        (&["cost", "--discount=0.2"], "such as 28%"),
        (&["plan", "-o", "csv"], "text and json"),
        (&["plan", "-f", "examples/shop/scenario.yaml"], "is a scenario"),
    ] {
        let output = run(arguments, "");
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(fix) && !message.contains("secret"), "{message}");
    }
}
