//! The packaged chart as a Helm release on a real API server, and its `helm test`.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tideline_lab::{Autoscaler, ControlPlane, Group, Program, World, output_of, until, until_some};

use crate::support::*;

const NAMESPACE: &str = "autoscaling";
const TEST_POD: &str = "/api/v1/namespaces/autoscaling/pods/tideline-test";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/autoscaling/leases";

/// The release `tideline`, in a namespace of its own.
pub struct Release<'a> {
    control_plane: &'a ControlPlane,
    package: PathBuf,
}

impl<'a> Release<'a> {
    /// Packages the chart, and installs that archive.
    pub fn install(control_plane: &'a ControlPlane, values: &str) -> Self {
        let folder = control_plane.admin_kubeconfig().with_file_name("package");
        output_of(Program::Helm.command().arg("package").arg(shipped("chart")).arg("--destination").arg(&folder));
        let package = fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
        let release = Self { control_plane, package };
        release.upgrade(values);
        release
    }

    /// Returns the notes.
    fn upgrade(&self, values: &str) -> String {
        let values = self.control_plane.write_file("values.yaml", values);
        let mut helm = self.helm(&["upgrade", "--install", "--create-namespace"]);
        output_of(helm.arg(&self.package).arg("--values").arg(values))
    }

    fn helm(&self, command: &[&str]) -> Command {
        let kubeconfig = self.control_plane.admin_kubeconfig();
        let mut helm = Program::Helm.command();
        helm.env("KUBECACHEDIR", kubeconfig.with_file_name("cache"));
        helm.args(command).args(["tideline", "--namespace", NAMESPACE, "--kubeconfig"]).arg(kubeconfig);
        helm
    }

    /// Runs `helm test`, and returns whether it passed and the log of its pod.
    fn test(&self) -> (bool, String) {
        let api = self.control_plane.api();
        let mut helm = self.helm(&["test"]).stdout(Stdio::null()).spawn().unwrap();
        let pod = until_some("the test's pod runs", || {
            assert_eq!(helm.try_wait().unwrap(), None, "helm test has ended");
            api.find(TEST_POD).filter(|pod| pod["status"]["phase"] == "Running")
        });
        let output = self.container_of(&pod["spec"]).output().unwrap();
        let phase = if output.status.success() { "Succeeded" } else { "Failed" };
        api.patch(&format!("{TEST_POD}/status"), &json!({"status": {"phase": phase}}));
        let log = [output.stdout, output.stderr].concat();
        (helm.wait().unwrap().success(), String::from_utf8(log).unwrap())
    }

    /// The stand-in kubelets run no containers, so this gives a pod's command what a kubelet would.
    fn container_of(&self, pod: &Value) -> Command {
        let kubeconfig = self.control_plane.service_account_kubeconfig(NAMESPACE, text(&pod["serviceAccountName"]));
        let config: Value = serde_json::from_slice(&fs::read(&kubeconfig).unwrap()).unwrap();
        let cluster = &config["clusters"][0]["cluster"];
        let (host, port) = text(&cluster["server"]).trim_start_matches("https://").split_once(':').unwrap();
        self.control_plane.write_file("ca.crt", &fs::read_to_string(text(&cluster["certificate-authority"])).unwrap());
        let token = self.control_plane.write_file("token", text(&config["users"][0]["user"]["token"]));

        let container = &pod["containers"][0];
        let mut words = items(&container["command"]).iter().map(text);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).envs(items(&container["env"]).iter().map(|it| (text(&it["name"]), text(&it["value"]))));
        command.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", port);
        command.env("CREDENTIALS", token.parent().unwrap());
        command
    }
}

/// Makes the namespace admit only pods that meet the strictest Pod Security Standard.
pub fn restrict(world: &World, namespace: &str) {
    let metadata = json!({"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    world.api().apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
}

/// Runs the binary with the arguments and the account of a pod.
pub fn run_as(world: &World, namespace: &str, pod: &Value, more_flags: &[&str]) -> Autoscaler {
    let args: Vec<_> = items(&pod["containers"][0]["args"]).iter().map(text).collect();
    let mut invocation = world.invocation(&[&args, more_flags, SHORT_TIMERS, &["--ui-address="]].concat());
    invocation.kubeconfig = world.control_plane.service_account_kubeconfig(namespace, text(&pod["serviceAccountName"]));
    world.run(&invocation)
}

fn run_release(world: &World) -> Autoscaler {
    let deployment = world.api().get("/apis/apps/v1/namespaces/autoscaling/deployments/tideline");
    run_as(world, NAMESPACE, &deployment["spec"]["template"]["spec"], &[])
}

#[track_caller]
fn assert_fails_with((passed, log): (bool, String), words: &[&str]) {
    assert!(!passed && words.iter().all(|words| log.contains(words)), "{log}");
}

#[test]
fn helm_test_passes_only_when_tideline_adds_a_node_and_cleans_up_after_itself() {
    let world = world();
    // These nodes have room, so the pod is pending only because it refuses them.
    world.add_group(Group::new("system", "m5.large").size(2).undiscoverable());
    world.add_group(Group::new("workers", "m5.large").taint("team", "data"));
    restrict(&world, NAMESPACE);
    let values = |tests: &str| format!("{{autoDiscovery: {{clusterName: lab}}, tests: {tests}}}");
    let pending_pods = || {
        let mut pods = world.api().list("/api/v1/pods");
        pods.retain(|pod| text(&pod["metadata"]["name"]).ends_with("-pending"));
        pods.len()
    };

    let release = Release::install(&world.control_plane, &values("{timeoutSeconds: 1}"));
    let lease =
        json!({"metadata": {"name": "cluster-autoscaler"}, "spec": {"holderIdentity": "autoscaler-5d8f-x2x7k"}});
    world.api().create(LEASES, &lease);
    assert_fails_with(release.test(), &["is held by 'autoscaler-5d8f-x2x7k', which is not Tideline"]);

    world.api().delete(&format!("{LEASES}/cluster-autoscaler"));
    let tideline = run_release(&world);
    tideline.let_scan(1);
    assert_fails_with(release.test(), &["Tideline has ordered no node", "set tests.tolerations"]);
    assert_eq!((pending_pods(), world.aws.desired("workers")), (0, 0));

    release.upgrade(&values("{namespace: default, tolerations: [{key: team, operator: Exists}]}"));
    let (passed, log) = release.test();
    println!("{log}");
    assert!(passed && log.contains("refuses every existing node (2)") && log.contains("[{workers 0->1"), "{log}");
    assert_eq!((pending_pods(), sizes_asked(&world, "workers")), (0, vec![1]));
    assert_eq!(world.api().get(TEST_POD)["metadata"]["ownerReferences"][0]["kind"], "Deployment");
    for kind in ["roles", "rolebindings", "clusterroles", "clusterrolebindings"] {
        let objects = world.api().list(&format!("/apis/rbac.authorization.k8s.io/v1/{kind}"));
        assert!(objects.iter().all(|it| it["metadata"]["name"] != "tideline-test"), "one of the test's {kind} is left");
    }
    tideline.until("the node is removed again", || world.aws.desired("workers") == 0);
    tideline.signal("TERM");
    tideline.wait_for_exit();

    let notes = release.upgrade("{autoDiscovery: {clusterName: lab}, extraArgs: {dry-run: true}}");
    assert!(notes.contains("This is a dry run"), "{notes}");
    let dry_run = run_release(&world);
    dry_run.let_scan(2);
    assert_eq!(dry_run.metric("tideline_leader", &[("dry_run", "true")]), Some(0.0));
    assert_fails_with(release.test(), &["This release is a dry run"]);
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

#[test]
fn the_api_server_accepts_cluster_autoscalers_defaults_and_every_value() {
    let control_plane = ControlPlane::start();
    let api = control_plane.api();
    // These stand for the operators' definitions, and accept any content.
    for (group, kind) in [
        ("monitoring.coreos.com", "PrometheusRule"),
        ("monitoring.coreos.com", "ServiceMonitor"),
        ("autoscaling.k8s.io", "VerticalPodAutoscaler"),
    ] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let names = json!({"kind": kind, "plural": plural});
        let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": versions});
        let annotations = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
        let metadata = json!({"name": format!("{plural}.{group}"), "annotations": annotations});
        api.create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &json!({"metadata": metadata, "spec": spec}),
        );
        until("the definition is served", || api.find(&format!("/apis/{group}/v1/{plural}")).is_some());
    }

    let defaults = shipped_text("../tests/data/cluster-autoscaler-values.yaml");
    let release = Release::install(&control_plane, &defaults.replace("clusterName: null", "clusterName: lab"));
    let notes = output_of(&mut release.helm(&["get", "notes"]));
    assert!(notes.contains("\nWarning: image.repository, tag and digest are unused"), "{notes}");

    let notes = release.upgrade(
        "{autoDiscovery: {clusterName: lab}, customArgs: [--enable-node-overlays, --interruption-queue, spot]}",
    );
    assert!(notes.contains("Definition of NodeOverlay") && notes.contains("ReadInterruptions"), "{notes}");

    release.upgrade(&shipped_text("../tests/data/chart-values.yaml"));
    api.get("/apis/monitoring.coreos.com/v1/namespaces/default/prometheusrules/mark-fullname");
    api.get("/api/v1/namespaces/autoscaling/configmaps/mark-object-tideline");
    // Helm 3 only warns of an unknown field, and this refuses one.
    for object in serde_saphyr::from_multiple::<Value>(&output_of(&mut release.helm(&["get", "manifest"]))).unwrap() {
        api.apply(&object);
    }
    output_of(&mut release.helm(&["uninstall"]));
    assert_eq!(api.list("/apis/apps/v1/deployments").len(), 0);
}
