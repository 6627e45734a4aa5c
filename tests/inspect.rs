//! `plan`, `explain`, `doctor` and `snapshot` on files, as a user runs them.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

/// As version 1 wrote it, from `examples/dump`. It must never be changed.
const SNAPSHOT: &str = "tests/data/snapshot-v1.json";
const CLUSTER: &str = "examples/dump/cluster.yaml";

fn run(arguments: &str, input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    command.env_clear().args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may refuse before it has read everything.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

#[track_caller]
fn answer(arguments: &str, input: &[u8]) -> Value {
    let output = run(&format!("{arguments} -o json"), input);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[track_caller]
fn error_of(arguments: &str, input: &str) -> String {
    let output = run(arguments, input.as_bytes());
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn column<'v>(list: &'v Value, field: &str) -> Vec<&'v str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap_or_default()).collect()
}

#[cfg(feature = "aws")]
fn decision(mut plan: Value) -> [Value; 4] {
    ["add", "remove", "blocked", "costPerHour"].map(|key| plan[key].take())
}

#[test]
fn a_plan_lists_what_comes_and_goes_with_the_cost() {
    let plan = answer(&format!("plan -f {SNAPSHOT}"), b"");
    assert_eq!((column(&plan["add"], "group"), &plan["add"][0]["pods"]), (vec!["compute"], &json!(["shop/search-1"])));
    assert_eq!(
        (column(&plan["remove"], "node"), column(&plan["remove"], "waitsFor")),
        (vec!["node-3"], vec!["after 10m unneeded"])
    );
    assert_eq!(plan["blocked"][0]["pods"], json!(["shop/db-0"]));
    assert_eq!([&plan["costPerHour"]["before"], &plan["costPerHour"]["after"]], [0.576, 0.724]);
    let hasty =
        answer(&format!("plan -f {SNAPSHOT} --scale-down-unneeded-time=0s --scale-down-delay-after-add=0s"), b"");
    assert_eq!(hasty["remove"][0]["waitsFor"], Value::Null);
}

#[test]
fn a_pod_is_told_every_obstacle_in_every_group() {
    let why = answer(&format!("explain pod/db-0 -n shop -f {SNAPSHOT}"), b"");
    let causes = Vec::from_iter(why["groups"].as_array().unwrap().iter().map(|it| column(&it["obstacles"], "cause")));
    assert_eq!(column(&why["groups"], "group"), ["compute", "general", "memory"]);
    assert_eq!(causes, [vec!["request"], vec!["request", "volume", "quota"], vec!["constraint"]]);
    let table = String::from_utf8(run(&format!("explain pod db-0 --all -f {SNAPSHOT}"), b"").stdout).unwrap();
    for words in
        ["48Gi of memory", "14.45Gi allocatable", "zone=us-east-1b", "max size of 3", "team=data:NoSchedule", "Fix: "]
    {
        assert!(table.contains(words), "{words}\n{table}");
    }
    let state = |pod: &str, flag: &str| answer(&format!("explain pod/shop/{pod} -f {SNAPSHOT} {flag}"), b"");
    assert_eq!([&state("search-1", "-v0")["state"], &state("web-1", "-v0")["state"]], ["scaleUp", "scheduled"]);
    assert_eq!(column(&state("search-1", "--new-pod-scale-up-delay=87600h")["obstacles"], "cause"), ["priority"]);
    assert!(error_of(&format!("explain pod/db-0 -n other -f {SNAPSHOT}"), "").contains("but in shop"));
    assert!(error_of(&format!("explain node/nod-1 -f {SNAPSHOT}"), "").contains("did you mean \"node-1\"?"));
}

#[test]
fn a_node_is_told_everything_that_keeps_it() {
    let reasons =
        |node: &str, flag: &str| answer(&format!("explain node/{node} -f {SNAPSHOT} {flag}"), b"")["reasons"].take();
    let kept = reasons("node-2", "--nodes=3:3:general");
    assert_eq!(column(&kept, "kind"), ["group", "pdb", "pod", "timer"]);
    assert_eq!(column(&kept, "pod"), ["", "shop/cache-1", "shop/export-1", ""]);
    assert!(column(&kept, "message")[1].contains("PodDisruptionBudget shop/cache"));
    assert_eq!(column(&reasons("node-3", "-v0"), "message"), ["it must stay unneeded for another 10m"]);

    let cordoned = "{kind: Node, metadata: {name: node-3}, spec: {unschedulable: true}}";
    let full = answer(&format!("explain node/node-1 -f {SNAPSHOT} -f -"), cordoned.as_bytes());
    assert_eq!(column(&full["reasons"], "kind"), ["utilization", "room", "timer"]);
}

#[test]
fn the_doctor_fails_on_a_problem_and_not_on_a_warning() {
    let diagnosis = answer(&format!("doctor -f {SNAPSHOT}"), b"");
    let with = |status: &str| {
        Vec::from_iter(
            diagnosis["checks"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["status"] == status)
                .map(|it| it["check"].as_str().unwrap()),
        )
    };
    assert_eq!((with("problem"), with("warning")), (vec!["pdbs"], vec!["capacity", "azrebalance"]));
    assert_eq!(run(&format!("doctor -f {SNAPSHOT}"), b"").status.code(), Some(1));
    let fixed = "{kind: PodDisruptionBudget, metadata: {name: cache, namespace: shop}, \
                  spec: {maxUnavailable: 1, selector: {matchLabels: {app: cache}}}}";
    assert!(run(&format!("doctor -f {SNAPSHOT} -f -"), fixed.as_bytes()).status.success());
}

/// What `doctor` finds wrong with the templates of the snapshot, once `edit` has changed it and the group `general`.
fn template_findings(edit: impl Fn(&mut Vec<Value>, &mut Value)) -> Vec<String> {
    let mut snapshot: Value = serde_json::from_str(&fs::read_to_string(SNAPSHOT).unwrap()).unwrap();
    let mut items = snapshot["items"].as_array().unwrap().clone();
    edit(&mut items, &mut snapshot["groups"][1]["template"]);
    snapshot["items"] = items.into();
    let diagnosis = answer("doctor -f -", snapshot.to_string().as_bytes());
    let findings = diagnosis["checks"].as_array().unwrap().iter();
    let wrong = findings.filter(|it| it["check"] == "templates" && it["status"] != "ok");
    wrong.map(|it| it["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_doctor_passes_sliced_gpus_and_the_tags_of_eks_and_still_finds_wrong_tags() {
    let findings = |offered: &str, declared: Value| {
        template_findings(|items, template| {
            for node in items.iter_mut().filter(|it| it["kind"] == "Node") {
                node["status"]["allocatable"][offered] = "7".into();
                node["metadata"]["labels"]["eks.amazonaws.com/nodegroup"] = "web".into();
            }
            template["labels"] =
                json!({"eks.amazonaws.com/nodegroup": "web", "nodegroup-name": "web", "cluster-name": "shop"});
            template["machines"][0]["allocatable"]["nvidia.com/gpu"] = 1.into();
            template["declaredResources"] = declared.clone();
        })
    };
    assert_eq!(findings("nvidia.com/mig-1g.10gb", json!({})), [""; 0]);
    for wrong in [findings("nvidia.com/gpu.shared", json!({"nvidia.com/gpu": 1})), findings("hugepages-2Mi", json!({}))]
    {
        assert!(matches!(&wrong[..], [only] if only.contains("1 of nvidia.com/gpu")), "{wrong:?}");
    }
}

#[test]
fn the_doctor_names_the_daemon_sets_for_which_no_room_is_kept() {
    let findings = template_findings(|items, _| {
        items.extend([("huge", "640"), ("refused", "10m")].map(|(name, cpu)| {
            let pod = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}});
            let metadata = json!({"namespace": "tenant", "name": name, "resourceVersion": "1"});
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": pod}})
        }));
    });
    assert_eq!(findings.len(), 2, "{findings:?}");
    assert!(findings[0].starts_with("DaemonSet tenant/huge does not fit a new node of groups compute, general,"));
    assert!(findings[1].starts_with("DaemonSet tenant/refused has no pod on the nodes of group general,"));
}

#[test]
fn manifests_add_the_replicas_that_are_lacking() {
    let web = |replicas: u32| {
        let pod =
            "metadata: {labels: {app: web}}, spec: {containers: [{name: main, resources: {requests: {cpu: 3500m}}}]}";
        let manifest = format!(
            "kind: Deployment\nmetadata: {{name: web, namespace: shop}}\nspec: {{replicas: {replicas}, template: {{{pod}}}}}"
        );
        let plan = answer(&format!("plan -f {SNAPSHOT} -f -"), manifest.as_bytes());
        (plan["add"][0]["nodes"].as_u64().unwrap(), column(&plan["remove"], "node").len())
    };
    assert_eq!([1, 2, 6].map(web), [(1, 1), (1, 0), (3, 0)]);
}

#[test]
fn a_snapshot_holds_no_secret_and_replaces_only_a_snapshot() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saved.json").display().to_string();
    let secret = "{kind: Secret, metadata: {name: a}, stringData: {a: not-a-real-password}}";
    for _ in 0..2 {
        assert_eq!(
            answer(&format!("snapshot {file} -f {SNAPSHOT} -f {CLUSTER} -f - --max-nodes-total=3"), secret.as_bytes())
                ["groups"],
            3
        );
    }
    assert!(
        fs::read_to_string(CLUSTER).unwrap().contains("password")
            && !fs::read_to_string(&file).unwrap().contains("password")
    );
    assert_eq!(answer(&format!("plan -f {file}"), b"")["add"], json!([]), "it keeps the flags");
    fs::write(&file, "precious").unwrap();
    assert!(error_of(&format!("snapshot {file} -f {SNAPSHOT}"), "").contains("left alone"));
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
}

#[test]
fn a_dump_reads_the_same_however_it_was_saved() {
    let yaml = fs::read_to_string(CLUSTER).unwrap();
    let list: Value = serde_saphyr::from_str(&yaml).unwrap();
    let items = list["items"].as_array().unwrap();
    let joined = |separator: &str| Vec::from_iter(items.iter().map(Value::to_string)).join(separator);
    let (pods, others): (Vec<_>, Vec<_>) = items.iter().cloned().partition(|it| it["kind"] == "Pod");
    let kindless = Vec::from_iter(
        pods.iter().map(|it| json!({"metadata": it["metadata"], "spec": it["spec"], "status": it["status"]})),
    );
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let forms = [
        format!("{list:#}").into_bytes(),
        joined("\n").into_bytes(),
        format!("---\n{}\n---\n---\nkind: Widget\nitems: [1]\nspec: {{}}\n", joined("\n---\n")).into_bytes(),
        format!("{} {}", json!({"items": kindless, "kind": "PodList"}), json!(others)).into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
    ];
    let explain = |input: &[u8]| answer("explain node/node-2 -f -", input);
    let clean = explain(yaml.as_bytes());
    assert_eq!(column(&clean["reasons"], "kind"), ["group", "pdb", "pod"]);
    forms.iter().for_each(|form| assert_eq!(explain(form), clean));
}

#[test]
fn a_mistake_names_the_file_the_object_and_the_field() {
    let yaml = fs::read_to_string(CLUSTER).unwrap();
    let laughs =
        (1..40).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    for (input, words) in [
        (yaml.replace("48Gi", "48 gigs"), "Pod shop/db-0: spec.containers[0].resources.requests.memory: "),
        (yaml.replace("{app: web}", "{app: 10}"), "Pod shop/web-1: metadata.labels.app: "),
        (
            "{kind: Job, metadata: {name: a}, spec: {parallelism: -1, template: {}}}".into(),
            "Job default/a: spec.parallelism",
        ),
        ("kind: Pod\nmetadata: {}".into(), "needs a `metadata.name`"),
        ("NAME   READY\nweb-1  1/1\n".into(), "kubectl get -o yaml"),
        ("{\"items\": [{\"kind\": ".into(), "line 1, column 20: it ends too soon"),
        (format!("{{\"kind\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000)), "nested deeper than the limit"),
        ("// a comment\n{\n\"kind\": \"Pod\"}".into(), "as JSON (line 1, column 1"),
        (laughs, "line"),
        (" \n".into(), "is empty"),
        (fs::read_to_string(SNAPSHOT).unwrap().replace("\"version\":1", "\"version\":2"), "format version 2"),
    ] {
        let complaint = error_of("plan -f -", &input);
        assert!(complaint.contains("standard input") && complaint.contains(words), "{words}\n{complaint}");
    }
    assert!(String::from_utf8_lossy(&run("plan -f -", b"# caf\xe9 au lait\nkind: Pod").stderr).contains("UTF-8"));
    assert!(has_note(&answer(&format!("plan -f {SNAPSHOT} --nodes=0:3:lost"), b""), "--nodes names group lost"));
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(9 << 30).unwrap();
    assert!(error_of(&format!("plan -f {}", huge.path().display()), "").contains("limit of 8 GiB"));
}

#[test]
#[cfg(feature = "aws")]
fn the_aws_command_lines_output_gives_the_groups() {
    assert_eq!(decision(answer("plan -f examples/dump", b"")), decision(answer(&format!("plan -f {SNAPSHOT}"), b"")));

    let group = json!({"AutoScalingGroups": [{
        "AutoScalingGroupName": "empty", "MinSize": 0, "MaxSize": 2, "DesiredCapacity": 0,
        "AvailabilityZones": ["us-east-1a"], "LaunchTemplate": {"LaunchTemplateName": "workers", "Version": "$Latest"},
    }]});
    let version = |number: u32, name: &str| json!({"LaunchTemplateName": "workers", "VersionNumber": number, "LaunchTemplateData": {"InstanceType": name}});
    let templates = json!({"LaunchTemplateVersions": [version(2, "m5.2xlarge"), version(1, "m5.large")]});
    let files = format!("-f {CLUSTER} -f -");
    assert!(
        answer(&format!("doctor {files}"), group.to_string().as_bytes())
            .to_string()
            .contains("describe-launch-template-versions")
    );
    assert_eq!(
        answer(&format!("plan {files}"), format!("{group}{templates}").as_bytes())["add"][0]["costPerHour"],
        0.384
    );
    let complaint = error_of(&format!("plan {files}"), &group.to_string().replace(":2,", ":\"two\","));
    assert!(complaint.contains("standard input: AutoScalingGroupName empty: MaxSize"), "{complaint}");

    let lying = fs::read_to_string("examples/dump/groups.json").unwrap().replacen(
        "\"Tags\": [",
        "\"Tags\": [{\"Key\": \"k8s.io/cluster-autoscaler/node-template/label/disk\", \"Value\": \"ssd\"},",
        1,
    );
    assert!(
        answer(&format!("doctor {files}"), lying.as_bytes())
            .to_string()
            .contains("promises the label disk=ssd, and its nodes lack it")
    );
}

#[test]
fn completions_know_the_commands_and_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = String::from_utf8(run(&format!("completions {shell}"), b"").stdout).unwrap();
        assert!(
            ["explain", "scale-down-unneeded-time", "filename"].iter().all(|word| script.contains(word)),
            "{shell}"
        );
    }
}

#[test]
fn requests_buffers_and_quotas_count_in_a_plan_and_come_through_a_snapshot() {
    let template = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": 3}}}]}});
    let sets = [json!({"podTemplateRef": {"name": "big"}, "count": 3})];
    let objects = [
        ("PodTemplate", json!({"template": template})),
        (
            "ProvisioningRequest",
            json!({"spec": {"provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io", "podSets": sets}}),
        ),
        ("CapacityBuffer", json!({"spec": {"podTemplateRef": {"name": "big"}, "limits": {"cpu": 12}}})),
        ("CapacityQuota", json!({"spec": {"selector": {}, "limits": {"resources": {"nodes": 0}}}})),
    ];
    let objects = Value::from_iter(objects.map(|(kind, mut object)| {
        (object["kind"], object["metadata"]) = (json!(kind), json!({"name": "big"}));
        object
    }));
    let snapshot = run(&format!("snapshot -f {SNAPSHOT} -f -"), objects.to_string().as_bytes()).stdout;
    let added = |flags: &str| {
        let plan = answer(&format!("plan -f - {flags}"), &snapshot);
        plan["add"].as_array().unwrap().iter().map(|raise| raise["nodes"].as_u64().unwrap()).sum::<u64>()
    };
    let (usual, buffers) =
        (added("--v=0"), "--capacity-buffer-controller-enabled --capacity-buffer-pod-injection-enabled");
    assert!(added("--enable-provisioning-requests") > usual && added(buffers) > usual && usual > 0);
    assert_eq!(added(&format!("{buffers} --enable-provisioning-requests --capacity-quotas-enabled")), 0);
}

/// As `kubectl get -o json` prints them.
fn dump(items: impl IntoIterator<Item = Value>) -> Vec<u8> {
    json!({"kind": "List", "items": Vec::from_iter(items)}).to_string().into_bytes()
}

fn stored(kind: &str, namespace: &str, name: &str, mut object: Value) -> Value {
    object["kind"] = kind.into();
    object["metadata"] = json!({"name": name, "namespace": namespace, "uid": format!("{namespace}/{name}")});
    object
}

fn pending_pod(name: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main"}]);
    json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn has_note(answer: &Value, words: &str) -> bool {
    answer["notes"].as_array().unwrap().iter().any(|note| note.as_str().unwrap().contains(words))
}

#[test]
fn flags_are_borrowed_only_from_where_no_tenant_can_run_a_pod() {
    let autoscaler = |namespace: &str, name: &str, phase: &str| {
        let arguments = [format!("--status-config-map-name={name}"), "--scheduler-config-file=/etc/a".into()];
        let spec = json!({"nodeName": "node-1", "containers": [{"image": "cluster-autoscaler:1", "args": arguments}]});
        stored("Pod", namespace, name, json!({"spec": spec, "status": {"phase": phase}}))
    };
    let borrowed = |input: &[u8], flag: &str| {
        let snapshot: Value = serde_json::from_slice(&run(&format!("snapshot -f - {flag}"), input).stdout).unwrap();
        snapshot["flags"][0].as_str()?.strip_prefix("--status-config-map-name=").map(str::to_owned)
    };
    let tenants = autoscaler("a-tenant", "impostor", "Running");
    let all = dump([
        tenants.clone(),
        autoscaler("kube-system", "evicted", "Failed"),
        autoscaler("kube-system", "real", "Running"),
    ]);
    assert_eq!(borrowed(&all, "-v0").as_deref(), Some("real"));
    assert!(has_note(&answer("plan -f -", &all), "kube-system/real also has --scheduler-config-file"));

    let alone = dump([tenants.clone()]);
    assert_eq!(borrowed(&alone, "-v0"), None);
    assert_eq!(borrowed(tenants.to_string().as_bytes(), "-v0"), None);
    assert_eq!(borrowed(&alone, "--namespace=a-tenant").as_deref(), Some("impostor"));
    let about_its_pod = answer("explain pod/impostor --namespace a-tenant -f -", &alone);
    assert!(has_note(&about_its_pod, "no flags are taken from a-tenant/impostor"), "{about_its_pod}");

    let mut manifest = autoscaler("scaling", "written", "Pending");
    manifest["metadata"]["uid"].take();
    assert_eq!(borrowed(manifest.to_string().as_bytes(), "-v0").as_deref(), Some("written"));
}

/// The test of the manual's `console` blocks cannot check this one, as it turns each backslash into a slash.
#[test]
fn the_manual_shows_the_commands_for_a_default_helm_install() {
    let printed =
        String::from_utf8(run("doctor --context prod -f examples/installed/deployment.yaml", b"").stdout).unwrap();
    let commands = &printed[printed.find("\nDeployment kube-system/").unwrap()..];
    assert!(fs::read_to_string("docs/commands.md").unwrap().contains(&format!("```text{commands}```")), "{commands}");
}

/// An object of the Deployment `scaler`, which is its ReplicaSet if `revision` is given.
fn scaler(namespace: &str, revision: Option<u32>, image: &str, program: Option<&str>) -> Value {
    let container = json!({"name": "main", "image": image, "command": program.as_slice()});
    let spec = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    let Some(revision) = revision else { return stored("Deployment", namespace, "scaler", spec) };
    let mut set = stored("ReplicaSet", namespace, &format!("scaler-{revision}"), spec);
    set["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": revision.to_string()});
    set["metadata"]["ownerReferences"] = json!([{"kind": "Deployment", "name": "scaler", "controller": true}]);
    set
}

/// The command of this name that `doctor` prints for these objects, on one line.
fn switch_command(objects: &[Value], flags: &str, name: &str) -> Option<String> {
    let diagnosis = answer(&format!("doctor -f - {flags}"), &dump(objects.to_vec()));
    let step = diagnosis["installation"]["commands"].as_array()?.iter().find(|step| step["name"] == name)?;
    Some(step["command"].as_str()?.replace("\\\n    ", ""))
}

#[test]
fn the_way_back_is_the_last_image_of_cluster_autoscaler_that_the_command_can_start() {
    let upstream = Some("./cluster-autoscaler");
    let revision = |number, image| scaler("kube-system", Some(number), image, upstream);
    let switched = scaler("kube-system", None, "example.com/cluster-autoscaler:tideline-2", upstream);
    let history = [
        switched.clone(),
        revision(9, "cluster-autoscaler:v9"),
        revision(10, "cluster-autoscaler:v10"),
        revision(11, "tideline:1"),
        scaler("a-tenant", Some(12), "cluster-autoscaler:planted", upstream),
    ];
    assert_eq!(
        switch_command(&history, "--context=a;b", "rollback").unwrap(),
        "kubectl --context='a;b' -n kube-system set image deployment/scaler main=cluster-autoscaler:v10"
    );
    assert_eq!(switch_command(&history, "-v0", "switch"), None);
    assert!(switch_command(&[switched], "-v0", "rollback").unwrap().contains("${OLD_TAG:?}"));

    let own_chart = [scaler("scaling", None, "tideline:1", None), scaler("scaling", Some(1), "a:1", upstream)];
    let command = |name| switch_command(&own_chart, "-n scaling", name);
    assert_eq!(command("rollback"), None);
    assert_eq!(command("stop").unwrap(), "kubectl -n scaling scale deployment/scaler --replicas=0");
    assert_eq!(
        command("doctor").unwrap(),
        "kubectl -n scaling exec deployment/scaler -c main -- /tideline doctor --namespace=scaling"
    );
}

#[test]
fn a_pod_alone_names_its_deployment_and_no_untrusted_or_odd_name_reaches_a_command() {
    let pod = |namespace: &str, image: &str| {
        let spec = json!({"nodeName": "node-1", "containers": [{"name": "main", "image": image}]});
        let mut pod = stored("Pod", namespace, "my-scaler-5d8f-x7k2p", json!({"spec": spec}));
        pod["metadata"]["labels"] = json!({"pod-template-hash": "5d8f"});
        pod["metadata"]["ownerReferences"] =
            json!([{"kind": "ReplicaSet", "name": "my-scaler-5d8f", "controller": true}]);
        [pod]
    };
    let trusted = pod("kube-system", "cluster-autoscaler:1");
    assert!(switch_command(&trusted, "-v0", "switch").unwrap().contains("deployment/my-scaler main="));
    assert_eq!(switch_command(&pod("a-tenant", "cluster-autoscaler:1"), "-v0", "switch"), None);
    assert_eq!(switch_command(&pod("kube-system", "cluster-autoscaler:1,a=$(id)"), "-v0", "switch"), None);
    assert!(has_note(
        &answer("plan -f - -n shop", &dump(trusted.clone())),
        "pods are always read from every namespace"
    ));

    let snapshot = String::from_utf8(run("snapshot -f -", &dump(trusted)).stdout).unwrap();
    assert_eq!(answer("doctor -f -", snapshot.as_bytes())["installation"]["deployment"], "my-scaler");
    let edited = snapshot.replace(r#""container":"main""#, r#""container":"--all""#);
    assert!(error_of("doctor -f -", &edited).contains("the snapshot's `installation`"));

    let elsewhere = dump([scaler("kube-system", None, "a:1", Some("/opt/cluster-autoscaler"))]);
    assert!(answer("doctor -f -", &elsewhere)["installation"]["advice"].to_string().contains("image lacks"));
}

#[test]
fn a_tenants_config_map_is_not_the_autoscalers() {
    let of = |namespace: &str| {
        let priorities = json!({"data": {"priorities": format!("1: [{namespace}]")}});
        [
            stored("ConfigMap", namespace, "cluster-autoscaler-priority-expander", priorities),
            stored("ConfigMap", namespace, "cluster-autoscaler-status", json!({"data": {"tideline-state": namespace}})),
        ]
    };
    let both = dump([of("kube-system"), of("tenant")].concat());
    for (flag, namespace) in [("-v0", "kube-system"), ("--namespace=tenant", "tenant")] {
        let snapshot: Value = serde_json::from_slice(&run(&format!("snapshot -f - {flag}"), &both).stdout).unwrap();
        let kept = Vec::from_iter(snapshot["items"].as_array().unwrap().iter().map(|it| &it["metadata"]["namespace"]));
        assert_eq!(kept, [namespace]);
        assert_eq!(snapshot["state"], namespace);
    }
}

#[test]
fn one_odd_object_in_a_dump_costs_only_itself() {
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    let claim = json!({"spec": {"devices": {"config": [{"opaque": {"parameters": "DEEP"}}]}}});
    let claim = stored("ResourceClaim", "tenant", "deep", claim);
    let garbled = stored("PodGroup", "tenant", "garbled", json!({"spec": {"minMember": "many"}}));
    let list = String::from_utf8(dump([claim.clone(), garbled.clone()])).unwrap();
    let usual = answer(&format!("plan -f {SNAPSHOT}"), b"");
    for form in [format!("# YAML\n{list}"), format!("{claim}\n{garbled}"), list] {
        let input = form.replace("\"DEEP\"", &deep);
        let saved = run(&format!("snapshot -f {SNAPSHOT} -f -"), input.as_bytes()).stdout;
        for plan in [answer(&format!("plan -f {SNAPSHOT} -f -"), input.as_bytes()), answer("plan -f -", &saved)] {
            assert_eq!(plan["add"], usual["add"]);
            assert!(has_note(&plan, "cannot decode PodGroup tenant/garbled: spec.minMember"), "{plan}");
        }
    }
}

#[test]
fn a_namespace_that_no_file_has_is_known_by_its_name_and_what_else_is_missing_is_noted() {
    let beside_web = |label: &str| {
        let term = json!({
            "topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}},
            "namespaceSelector": {"matchLabels": {label: "shop"}},
        });
        let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let pod = pending_pod("new", json!({"affinity": affinity}));
        answer(&format!("explain pod/new -f {CLUSTER} -f -"), pod.to_string().as_bytes())
    };
    let (by_name, by_team) = (beside_web("kubernetes.io/metadata.name"), beside_web("team"));
    assert_eq!((&by_name["state"], has_note(&by_name, "also dump namespaces")), (&json!("fitsNode"), false));
    assert_eq!((&by_team["state"], has_note(&by_team, "also dump namespaces")), (&json!("blocked"), true));

    let claimant = pending_pod("new", json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}));
    let plan = answer(&format!("plan -f {CLUSTER} -f - --expander=priority"), claimant.to_string().as_bytes());
    let kinds = ["resourceclaims", "resourceslices", "configmaps", "persistentvolumes", "podgroups"];
    assert_eq!(kinds.map(|kind| has_note(&plan, &format!("no file has {kind},"))), [true, true, true, false, false]);
}

#[test]
fn a_tenants_text_reaches_neither_a_shell_nor_the_terminal() {
    let claiming = |name: &str| {
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
        pending_pod("odd", json!({"volumes": [volume]})).to_string()
    };
    let explain = format!("explain pod/odd -f {SNAPSHOT} -f -");
    let fix = |name: &str| answer(&explain, claiming(name).as_bytes())["obstacles"][0]["fix"].to_string();
    assert!(fix("data-0").contains("`kubectl describe pvc data-0`"));
    assert!(["a; echo $(id)", "--server=example.com"].iter().all(|name| !fix(name).contains("kubectl")));

    let pod = claiming("a\nforged\u{1b}[2J\u{9b}\u{202e}");
    let plan = format!("plan -f {SNAPSHOT} -f -");
    let misspelt =
        pod.replace("\"odd\"", "\"forged\\n\\u001b\"").replace("\"data\"", "[]").replace("\"volumes\"", "\"priority\"");
    for (arguments, input) in [(&explain, &pod), (&plan, &pod), (&format!("{plan} -o json"), &pod), (&plan, &misspelt)]
    {
        let Output { stdout, stderr, .. } = run(arguments, input.as_bytes());
        let said = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(said.contains("forged") && !said.contains("\nforged"), "{said}");
        assert!(!said.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{said:?}");
    }
}

#[test]
fn a_snapshot_is_known_by_its_kind_wherever_that_stands() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let is_replaced = |text: &str| {
        fs::write(&file, text).unwrap();
        run(&format!("snapshot {} -f {SNAPSHOT}", file.path().display()), b"");
        fs::read_to_string(&file).unwrap() != text
    };
    let snapshot = fs::read_to_string(SNAPSHOT).unwrap();
    let with_sorted_keys = format!("{:#}", serde_json::from_str::<Value>(&snapshot).unwrap());
    assert!(is_replaced(&with_sorted_keys));
    assert!(!is_replaced("# Starts from a TidelineSnapshot.\nversion: 1\nsnapshot: cluster.json\n"));
    assert!(!is_replaced(&format!("{snapshot}{}", pending_pod("mine", json!({})))));
}

#[test]
#[cfg(feature = "aws")]
fn what_a_dumped_group_refers_to_is_read_from_other_files_or_named_in_a_note() {
    let tags =
        [("eks:cluster-name", "shop"), ("eks:nodegroup-name", "web")].map(|(k, v)| json!({"Key": k, "Value": v}));
    let groups = json!({"AutoScalingGroups": [{
        "AutoScalingGroupName": "web", "MinSize": 0, "MaxSize": 3, "DesiredCapacity": 0, "Tags": tags,
        "AvailabilityZones": ["us-east-1a"], "LaunchConfigurationName": "old",
    }]});
    let pod =
        json!({"kind": "Pod", "metadata": {"name": "a"}, "spec": {"nodeSelector": {"team": "a"}, "containers": []}});
    let bare = answer("plan -f -", json!([groups, pod]).to_string().as_bytes());
    assert!(has_note(&bare, "describe-launch-configurations") && has_note(&bare, "describe-nodegroup"), "{bare:#}");

    let configuration = json!({"LaunchConfigurationName": "old", "InstanceType": "m5.large", "ImageId": "ami-1"});
    let whole = json!([
        groups, pod, {"LaunchConfigurations": [configuration]}, {"Images": [{"ImageId": "ami-1"}]},
        {"nodegroup": {"clusterName": "shop", "nodegroupName": "web", "labels": {"team": "a"}}},
    ]);
    let plan = answer("plan -f -", whole.to_string().as_bytes());
    assert!(column(&plan["add"], "group") == ["web"] && !has_note(&plan, "the files lack"), "{plan:#}");
}

#[test]
#[cfg(feature = "aws")]
fn managed_node_groups_go_by_their_short_names_in_results_flags_and_overlays() {
    let mut dump: Value = serde_json::from_slice(&fs::read("examples/dump/groups.json").unwrap()).unwrap();
    let in_cluster = |group: &Value, cluster: &str| {
        let (mut group, name) = (group.clone(), group["AutoScalingGroupName"].as_str().unwrap());
        group["AutoScalingGroupName"] = format!("eks-{name}-{cluster}").into();
        let tags = [("eks:cluster-name", cluster), ("eks:nodegroup-name", name)];
        group["Tags"] = tags.map(|(key, value)| json!({"Key": key, "Value": value})).into();
        group
    };
    let groups = dump["AutoScalingGroups"].as_array_mut().unwrap();
    let neighbour = in_cluster(&groups[1], "bank");
    *groups = groups.iter().map(|group| in_cluster(group, "shop")).chain([neighbour]).collect();
    let dump = dump.to_string();
    let files = format!("-f {CLUSTER} -f - --nodes=0:3:general --nodes=0:9:compute");
    let snapshot = String::from_utf8(run(&format!("snapshot {files}"), dump.as_bytes()).stdout).unwrap();
    let older_snapshot = snapshot.replace("shortName", "unknownField");

    for (files, input) in [(&*files, &dump), ("-f -", &snapshot), ("-f -", &older_snapshot)] {
        let plan = answer(&format!("plan {files}"), input.as_bytes());
        let names =
            ["group", "shortName"].map(|field| [column(&plan["add"], field), column(&plan["remove"], field)].concat());
        assert_eq!(names, [["eks-compute-shop", "eks-general-shop"], ["compute", "general"]], "{plan:#}");
        assert!(!has_note(&plan, "--nodes"), "{plan:#}");
    }
    for command in ["plan", "doctor"] {
        let text = String::from_utf8(run(&format!("{command} -f -"), snapshot.as_bytes()).stdout).unwrap();
        assert!(text.contains("compute") && !text.contains("eks-"), "{text}");
    }
    let plan_with = |flag: &str| answer(&format!("plan -f - {flag}"), snapshot.as_bytes());
    assert_eq!(plan_with("--nodes=0:0:compute")["add"], json!([]));
    assert_eq!(plan_with("--headroom=80%;group=general")["remove"], json!([]));

    for (operator, price) in [("In", 5.0), ("NotIn", 0.34)] {
        let requirement = json!({"key": "karpenter.sh/nodepool", "operator": operator, "values": ["compute"]});
        let overlay = json!({
            "apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "dear"},
            "spec": {"requirements": [requirement], "price": "5"},
        });
        let plan = answer("plan -f - --enable-node-overlays", format!("{snapshot}{overlay}").as_bytes());
        assert_eq!(plan["add"][0]["costPerHour"], price, "{plan:#}");
    }

    // Without nodes, nothing shows whose `compute` is meant.
    let doctor = answer("doctor -f - --nodes=0:9:compute", dump.as_bytes());
    let refusal = doctor["checks"].as_array().unwrap().iter().find(|check| check["check"] == "discovery").unwrap();
    assert!(refusal["message"].as_str().unwrap().contains(r#""eks-compute-bank" of cluster "bank" or"#), "{doctor:#}");
    assert_eq!(refusal["fix"], "add --cluster-name, or give the Auto Scaling group's name");
    let chosen = answer("snapshot -f - --nodes=0:9:compute --cluster-name=bank", dump.as_bytes());
    assert_eq!(column(&chosen["groups"], "name"), ["eks-compute-bank"]);
}

#[test]
fn nodes_are_listed_with_what_keeps_each_and_those_that_are_held_first() {
    let list = answer(&format!("nodes -f {SNAPSHOT}"), b"");
    assert_eq!(column(&list["nodes"], "node"), ["node-2", "node-3", "node-1"]);
    assert_eq!(column(&list["nodes"], "state"), ["held", "unneeded", "inUse"]);
    assert_eq!(column(&list["nodes"], "brief"), ["pdb", "goes in 10m", "in use"]);
    let held = &list["nodes"][0];
    let facts =
        ["group", "instanceType", "capacityType", "zone", "pricePerHour", "memoryRequested"].map(|it| &held[it]);
    assert_eq!(json!(facts), json!(["general", "m5.xlarge", "on-demand", "us-east-1a", 0.192, 0.208]));
    assert!(held["reason"].as_str().unwrap().contains("PodDisruptionBudget shop/cache"), "{held}");
    assert_eq!((&list["version"], &list["costPerHour"]), (&json!(1), &json!(0.576)));

    let briefs =
        |flags: &str| column(&answer(&format!("nodes -f {SNAPSHOT} {flags}"), b"")["nodes"], "brief").join(",");
    assert!(briefs("--scale-down-unneeded-time=0s --scale-down-delay-after-add=0s").starts_with("goes now,"));
    assert_eq!(briefs("--scale-down-enabled=false"), "flag,flag,flag");
}

#[test]
fn the_list_of_nodes_fits_a_narrow_terminal_whatever_the_names() {
    let snapshot = fs::read_to_string(SNAPSHOT).unwrap().replace("general", "general-purpose-workers-on-demand");
    let snapshot = (1..=3).fold(snapshot, |text, number| {
        text.replace(&format!("node-{number}"), &format!("ip-10-100-200-10{number}.eu-west-1.compute.internal"))
    });
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(snapshot.as_bytes()).unwrap();
    let at_width = |columns: usize| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
        command.env_clear().env("COLUMNS", columns.to_string()).args(["nodes", "-f"]).arg(file.path());
        let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(columns == 0 || text.lines().all(|line| line.len() <= columns), "{text}");
        text
    };
    let narrow = at_width(80);
    for words in ["Group general-purpose-workers-on-demand:", "ip-10-100-200-102 ", "NAME.eu-west-1.compute.internal"] {
        assert!(narrow.contains(words), "{words}\n{narrow}");
    }
    assert!(at_width(120).contains("\nip-10-100-200-102  general-purpose-workers-on-demand  m5.xlarge"));
    let unwrapped = at_width(0);
    let row = unwrapped.lines().nth(1).unwrap();
    assert!(row.starts_with("ip-10-100-200-102.eu-west-1") && row.ends_with("allows no disruption"), "{unwrapped}");
}
