//! `pause`, `resume`, `drain` and `retry`. The controller has the RBAC of Cluster Autoscaler's chart, and the user has
//! the roles in deploy/on-call.yaml and cannot reach AWS.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tideline_lab::{Autoscaler, Group, Workload, World, until};

use crate::inspecting::answer;
use crate::support::*;

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const CONTROLS: &str = "/api/v1/namespaces/kube-system/configmaps/tideline-controls";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const ON_CALL: &str = "on-call";
const UNCONFIRMED: i32 = 3;

/// Somebody who has only a kubeconfig.
pub struct User(pub PathBuf);

impl User {
    pub fn on_call(world: &World) -> Self {
        for object in serde_saphyr::from_multiple::<Value>(&shipped_text("on-call.yaml")).unwrap() {
            world.api().apply(&object);
            let kind = text(&object["kind"]);
            if kind.ends_with("Role") {
                let metadata = &object["metadata"];
                world.api().apply(&json!({
                    "apiVersion": object["apiVersion"], "kind": format!("{kind}Binding"), "metadata": metadata,
                    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": metadata["name"]},
                    "subjects": [{"kind": "User", "name": ON_CALL}],
                }));
            }
        }
        let mut kubeconfig: Value =
            serde_json::from_slice(&fs::read(world.control_plane.admin_kubeconfig()).unwrap()).unwrap();
        kubeconfig["users"][0]["user"]["as"] = ON_CALL.into();
        Self(world.control_plane.write_file("on-call.kubeconfig", &kubeconfig.to_string()))
    }

    /// A `--timeout` in `line` overrides the long one, which keeps a slow machine from failing the test.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
        command.env_clear().env("KUBECONFIG", &self.0);
        command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_ENDPOINT_URL", "http://127.0.0.1:1")]);
        command.envs([("AWS_ACCESS_KEY_ID", "none"), ("AWS_SECRET_ACCESS_KEY", "none")]);
        let only_reads = ["status", "history"].contains(&line);
        command.args((!only_reads).then_some("--timeout=150s")).args(shlex::split(line).unwrap());
        command
    }

    /// Runs a command, checks its exit code and its words, and returns its standard output.
    #[track_caller]
    pub fn expect(&self, line: &str, code: i32, words: &[&str]) -> String {
        let began = Instant::now();
        let output = self.command(line).output().unwrap();
        let said = String::from_utf8([&output.stdout[..], &output.stderr].concat()).unwrap();
        println!("$ tideline {line}    # {:.2?}\n{said}", began.elapsed());
        let said = Vec::from_iter(said.split_whitespace()).join(" ");
        assert!(
            output.status.code() == Some(code) && words.iter().all(|words| said.contains(words)),
            "{}",
            output.status
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

fn entries(world: &World) -> Value {
    world.api().get(CONTROLS)["data"].take()
}

fn edit_by_hand(world: &World, entries: Value) {
    world.api().patch(CONTROLS, &json!({"data": entries}));
}

fn is_cordoned(world: &World, node: &str) -> bool {
    world.node(node).unwrap()["spec"]["unschedulable"] == true
}

/// Kills the controller, and starts another that need not wait for the Lease to expire.
fn crash_and_restart(world: &World, tideline: Autoscaler, flags: &[&str]) -> Autoscaler {
    tideline.kill();
    world.api().delete(LEASE);
    let successor = start(world, flags);
    successor.let_scan(1);
    successor.until("its scan is published", || status(world)["autoscalerStatus"] == "Running");
    successor
}

/// Leaves no pause in force: it ends one that no controller has seen.
fn without_a_controller_the_commands_say_so(world: &World) {
    let admin = User(world.control_plane.admin_kubeconfig());
    admin.expect("pause all", 1, &["no autoscaler was found in kube-system"]);
    assert_eq!(world.api().find(CONTROLS), None);
    admin.expect("pause all -n kube-system --timeout 1s", UNCONFIRMED, &["not confirmed", "no autoscaler has led"]);

    let now = jiff::Timestamp::now().strftime("%F %T%.f +0000 UTC").to_string();
    let annotations = json!({"cluster-autoscaler.kubernetes.io/last-updated": now});
    let metadata = json!({"name": "cluster-autoscaler-status", "annotations": annotations});
    world.api().create(CONFIG_MAPS, &json!({"metadata": metadata, "data": {"status": "autoscalerStatus: Running"}}));
    admin.expect("resume --timeout 1s", UNCONFIRMED, &["marked as ended", "Cluster Autoscaler", "seems to lead"]);

    edit_by_hand(world, json!({"version": "2"}));
    let before = entries(world);
    admin.expect("pause all", 1, &["format version \"2\""]);
    assert_eq!(entries(world), before);
    edit_by_hand(world, json!({"version": "1"}));
}

#[test]
fn a_pause_holds_until_it_is_resumed_or_expires_and_a_retry_ends_a_backoff() {
    let world = world();
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(2));
    let [spare, unneeded] = &nodes[..] else { unreachable!() };
    world.add_group(Group::new("batch", "m5.xlarge"));
    disable_scale_down(&world, spare);
    world.deploy_on(unneeded, Workload::deployment("web", 1, "200m"));
    let web = world.pods("web");
    without_a_controller_the_commands_say_so(&world);
    let user = User::on_call(&world);

    // The delay holds the removal before its first eviction.
    let tideline = start(&world, &["--node-delete-delay-after-taint=10m"]);
    tideline.until("the removal begins", || has_taint(&world, unneeded, HARD_TAINT));
    user.expect(
        "pause scale-down --reason 'database failover'",
        0,
        &[&format!("(by {ON_CALL}: database failover) is in force")],
    );
    tideline.until("it is called off", || !has_taint(&world, unneeded, HARD_TAINT) && !is_cordoned(&world, unneeded));
    expect_event(&world, "ControlBegan", "ConfigMap", "tideline-controls", "database failover");
    assert_eq!(entries(&world)["pause-all"], Value::Null, "the entry that was over has been deleted");

    // The pause outlives the process, and covers a node that joins later.
    world.aws.resize("workers", 3);
    let tideline = crash_and_restart(&world, tideline, &["--initial-node-group-backoff-duration=20m"]);
    assert_eq!(tideline.metric("tideline_paused", &[("scope", "scale-down")]), Some(1.0));
    user.expect("status", 0, &["database failover"]);
    user.expect("history", 0, &["database failover"]);
    user.expect("resume scale-down --group workers", 1, &["A pause of the whole cluster still holds"]);
    user.expect("pause scale-up --group bacth", 1, &["did you mean \"batch\"?"]);

    // Meanwhile a pause of scale-up keeps a pod pending, and a partial resume ends only that half.
    user.expect(
        "pause all --group batch --for 2h --reason 'AMI is broken'",
        0,
        &["Other pauses:", "database failover"],
    );
    world.deploy(Workload::deployment("job", 1, "3").in_pool("batch"));
    expect_event(&world, "ScaleUpBlocked", "Pod", "job", "AMI is broken");
    assert_eq!(sizes_asked(&world, "batch"), [0; 0]);
    world.aws.run_out_of_capacity("batch", "We currently do not have sufficient m5.xlarge capacity.");
    user.expect("resume scale-up --group batch", 0, &["has ended", "scale-down in group batch until"]);
    expect_event(&world, "ControlEnded", "ConfigMap", "tideline-controls", &format!("was ended by {ON_CALL}"));

    // A mistake in the pause's entry is named, and does not lift it.
    let spoilt = "# by hand\npuase: scale-down\n";
    edit_by_hand(&world, json!({"pause-scale-down": spoilt}));
    expect_event(&world, "ControlMalformed", "ConfigMap", "tideline-controls", "entry \"pause-scale-down\"");
    let uid = world.api().get(CONTROLS)["metadata"]["uid"].take();
    let described =
        format!("/api/v1/events?fieldSelector=reason%3DControlMalformed,involvedObject.uid%3D{}", text(&uid));
    assert_eq!(world.api().list(&described).len(), 1, "`kubectl describe` finds an event by its object's UID");
    user.expect("resume", 1, &["still paused by the malformed entry \"pause-scale-down\""]);
    assert_eq!(entries(&world), json!({"version": "1", "pause-scale-down": spoilt}));
    let diagnosis = answer(&invocation(&world, &[]), &["doctor", Group::DISCOVERY_FLAG]);
    let finding = items(&diagnosis["checks"]).iter().find(|finding| finding["check"] == "controls").unwrap();
    assert!(finding["status"] == "problem" && text(&finding["message"]).contains("puase"), "{finding}");

    // An entry from Git takes the place of the malformed one, and expires by itself.
    assert_eq!((world.aws.calls(TERMINATE).len(), world.pods("web")), (0, web));
    let end = jiff::Timestamp::now() + Duration::from_secs(3);
    let from_git = format!("# Until the sale is over.\npause: scale-down\nuntil: {end}\nreason: sale\n");
    world.api().patch(CONTROLS, &json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "platform"}}}));
    edit_by_hand(&world, json!({"pause-scale-down": null, "sale": from_git}));
    expect_event(&world, "ControlEnded", "ConfigMap", "tideline-controls", "(sale) has expired");
    tideline.until("the unneeded nodes are removed", || world.aws.desired("workers") == 1);

    let is_in_backoff = || group_status(&world, "batch")["scaleUp"]["status"] == "Backoff";
    tideline.until("the group is in backoff", || is_in_backoff() && world.aws.desired("batch") == 0);
    world.aws.restore_capacity("batch");
    tideline.let_scan(2);
    assert_eq!(world.aws.desired("batch"), 0);
    let retried: Value =
        serde_json::from_str(&user.expect("retry group/batch --relearn -o json", 0, &["Flux seems to manage"]))
            .unwrap();
    let summary = [&retried["version"], &retried["result"], &retried["controls"][0]["state"]];
    assert_eq!(json!(summary), json!([1, "ok", "done"]));
    tideline.until("the pod runs", || world.running("job") == 1);
    assert_eq!(entries(&world), json!({"version": "1", "sale": from_git}));
    world.assert_no_harm();
}

/// Leaves a pause that nobody has confirmed, and returns the controller that cannot read it.
fn a_role_without_the_controls_is_named(world: &World, user: &User) -> Autoscaler {
    let manifest = shipped_text("tideline.yaml").replace(", tideline-controls]", "]");
    let mut objects = serde_saphyr::from_multiple::<Value>(&manifest).unwrap();
    objects.retain(|object| object["kind"] != "Deployment");
    objects.iter().for_each(|object| drop(world.api().apply(object)));
    let mut invocation = invocation(world, &[KEEP_NODES]);
    invocation.kubeconfig = world.control_plane.service_account_kubeconfig("kube-system", "tideline");
    let tideline = world.run(&invocation);
    tideline.until("its groups are published", || group_status(world, "workers").is_object());

    user.expect("pause all --timeout 1s", UNCONFIRMED, &["its role may not let it list and watch"]);
    let checks = answer(&invocation, &["doctor", Group::DISCOVERY_FLAG])["checks"].to_string();
    assert!(checks.contains("may not list or watch configmaps tideline-controls"), "{checks}");
    tideline
}

#[test]
fn a_drain_makes_room_first_shows_what_blocks_it_and_outlives_a_restart() {
    let world = world();
    let node = &world.add_group(Group::new("workers", "m5.xlarge").size(1))[0];
    let instance = &world.aws.instances("workers")[0];
    world.deploy_on(node, Workload::deployment("web", 1, "2"));
    world.deploy_on(node, Workload::deployment("ledger", 1, "200m"));
    let web = world.pods("web");
    let stranger = &world.add_group(Group::new("system", "m5.large").size(1).taint("team", "data").undiscoverable())[0];
    let user = User::on_call(&world);
    let tideline = crash_and_restart(
        &world,
        a_role_without_the_controls_is_named(&world, &user),
        &[KEEP_NODES, "--scan-interval=10s"],
    );

    // Commands that run at once lose none of each other's entries.
    std::thread::scope(|scope| {
        for number in 0..4 {
            let user = &user;
            scope.spawn(move || user.expect(&format!("pause all --reason 'test {number}'"), 0, &["is in force"]));
        }
    });
    assert_eq!(user.expect("resume", 0, &["No pause remains"]).matches("has ended").count(), 5);
    user.expect(&format!("drain node/{node}x"), 1, &[&format!("did you mean {node:?}?")]);
    user.expect(&format!("drain node/{stranger}"), 1, &["in no group that Tideline manages"]);

    // While the room that was ordered has not come, the node is closed and nothing is evicted.
    world.kubelets.hold_boots(true);
    user.expect(&format!("drain {instance} --reason 'failing disk'"), 0, &[&format!("The drain of node {node}")]);
    assert!(text(&entries(&world)[format!("drain.{node}")]).contains(&format!("instance: {instance}")));
    tideline.until("the node is cordoned", || is_cordoned(&world, node));
    tideline.until("room is ordered", || world.aws.desired("workers") == 2);
    expect_event(&world, "ControlBegan", "Node", node, "failing disk");
    user.expect(&format!("drain node/{node} --wait --timeout 2s"), UNCONFIRMED, &["the drain goes on"]);
    assert_eq!(world.pods("web"), web);

    user.expect(&format!("drain node/{node} --cancel"), 0, &["is cancelled"]);
    tideline.until("the node is open again", || !is_cordoned(&world, node));
    assert_eq!(entries(&world), json!({"version": "1"}));
    user.expect(&format!("drain node/{node} --cancel"), 1, &["no drain of node"]);

    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "ledger"}}});
    world.api().create(BUDGETS, &json!({"metadata": {"name": "ledger"}, "spec": spec}));
    world.kubelets.hold_boots(false);
    let log = world.control_plane.write_file("drain.log", "");
    let progress = || fs::read_to_string(&log).unwrap();
    let mut waiting = user.command(&format!("drain node/{node} --wait"));
    let waiting = waiting.stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
    until("the command shows the budget", || progress().contains("Blocked: ") && progress().contains("default/ledger"));
    assert_eq!(tideline.metric("tideline_blocked_requested_drains", &[]), Some(1.0));

    let tideline = crash_and_restart(&world, tideline, &[KEEP_NODES]);
    assert!(is_cordoned(&world, node) && world.hosts("ledger") == [node.as_str()]);
    world.api().delete(&format!("{BUDGETS}/ledger"));
    let output = waiting.wait_with_output().unwrap();
    let result = String::from_utf8(output.stdout).unwrap();
    println!("{}{result}", progress());
    assert!(output.status.success() && result.contains("is done"));
    assert!(progress().lines().all(|line| !line.contains("Blocked") || line.contains("ledger")), "a false blocker");
    assert!(!world.aws.instances("workers").contains(instance));
    tideline.until("the pods run on the new node", || world.running("web") + world.running("ledger") == 2);
    assert_eq!((sizes_asked(&world, "workers"), entries(&world)), (vec![2], json!({"version": "1"})));
    world.assert_no_harm();
}
