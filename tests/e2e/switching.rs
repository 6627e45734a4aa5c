//! The commands that `doctor` prints for the switch and the rollback, run by the real kubectl and Helm.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;
use tideline_lab::{Group, Program, World, until};

use crate::support::*;

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/kube-system/deployments/scaler-aws-cluster-autoscaler";
const OLD_IMAGE: &str = "registry.example:5000/autoscaling/cluster-autoscaler:v1.35.0\
                         @sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const NEW_IMAGE: &str = concat!("registry.example/tideline:", env!("CARGO_PKG_VERSION"));
const SIDECAR_IMAGE: &str = "registry.example/proxy:1";
const CONTEXT: &str = "the lab's $context";
const UPSTREAM_REPOSITORY: &str = "--repo https://kubernetes.github.io/autoscaler";

/// A user's shell, with kubectl, Helm and the plugin on its `PATH`. Only [`CONTEXT`] may use the cluster.
struct Shell<'w> {
    world: &'w World,
    home: TempDir,
}

impl<'w> Shell<'w> {
    fn new(world: &'w World) -> Self {
        let home = TempDir::new().unwrap();
        symlink(Program::Kubectl.command().get_program(), home.path().join("kubectl")).unwrap();
        symlink(Program::Helm.command().get_program(), home.path().join("helm")).unwrap();
        symlink(env!("CARGO_BIN_EXE_tideline"), home.path().join("kubectl-tideline")).unwrap();
        let mut config: Value =
            serde_json::from_slice(&fs::read(world.control_plane.admin_kubeconfig()).unwrap()).unwrap();
        config["users"].as_array_mut().unwrap().push(json!({"name": "nobody", "user": {"token": "refused"}}));
        config["contexts"] = json!([
            {"name": text(&config["current-context"]), "context": {"cluster": "lab", "user": "nobody"}},
            {"name": CONTEXT, "context": {"cluster": "lab", "user": "admin"}},
        ]);
        fs::write(home.path().join("config"), config.to_string()).unwrap();
        Self { world, home }
    }

    fn try_run(&self, script: &str) -> Output {
        // The chart is a folder here, so that Helm downloads nothing.
        let script = script.replace(UPSTREAM_REPOSITORY, "");
        assert!(!script.contains("--repo"), "{script}");
        let home = self.home.path();
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().envs(self.world.invocation(&[]).env).current_dir(home);
        shell.env("PATH", format!("{}:{}", home.display(), std::env::var("PATH").unwrap()));
        shell.env("HOME", home).env("KUBECONFIG", home.join("config")).env("CONTEXT", CONTEXT);
        shell.env("REGISTRY", "registry.example").args(["-c", &script]).output().unwrap()
    }

    #[track_caller]
    fn run(&self, script: &str) {
        let output = self.try_run(script);
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    }

    /// What the plugin's `doctor` says of the Deployment.
    #[track_caller]
    fn doctor(&self, flags: &str) -> Value {
        let output = self.try_run(&format!("kubectl tideline doctor -o json {flags}"));
        let mut diagnosis: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        diagnosis["installation"].take()
    }

    /// Writes a chart whose Deployment has the names, labels and command that Cluster Autoscaler's chart gives it.
    fn write_chart(&self, chart_name: &str) {
        let labels = json!({
            "app.kubernetes.io/instance": "{{ .Release.Name }}", "app.kubernetes.io/name": "aws-cluster-autoscaler",
        });
        let mut own_labels = labels.clone();
        own_labels["helm.sh/chart"] = "cluster-autoscaler-9.59.0".into();
        let containers = json!([
            {"name": "proxy", "image": SIDECAR_IMAGE},
            {
                "name": "aws-cluster-autoscaler", "image": "{{ .Values.image.repository }}:{{ .Values.image.tag }}",
                "command": ["./cluster-autoscaler", "--namespace={{ .Release.Namespace }}", Group::DISCOVERY_FLAG],
            },
        ]);
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": "{{ .Release.Name }}-aws-cluster-autoscaler", "labels": own_labels},
            "spec": {
                "replicas": 1, "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
            },
        });
        let (repository, tag) = OLD_IMAGE.split_at(OLD_IMAGE.find(":v1").unwrap());
        let chart = self.home.path().join(chart_name);
        fs::create_dir_all(chart.join("templates")).unwrap();
        for (file, content) in [
            ("Chart.yaml", json!({"apiVersion": "v2", "name": chart_name, "version": "9.59.0"})),
            ("values.yaml", json!({"image": {"repository": repository, "tag": &tag[1..]}})),
            ("templates/deployment.yaml", deployment),
        ] {
            fs::write(chart.join(file), serde_saphyr::to_string(&content).unwrap()).unwrap();
        }
    }
}

#[track_caller]
fn command<'i>(installation: &'i Value, name: &str) -> &'i str {
    let step = items(&installation["commands"]).iter().find(|step| step["name"] == name);
    text(&step.unwrap_or_else(|| panic!("there is no {name} in {installation:#}"))["command"])
}

/// Checks that the Deployment has this image beside its untouched sidecar, and waits until only that image runs.
#[track_caller]
fn expect_image(world: &World, image: &str) {
    let images = |pod: &Value| Value::from_iter(items(&pod["spec"]["containers"]).iter().map(|it| it["image"].clone()));
    let expected = json!([SIDECAR_IMAGE, image]);
    assert_eq!(images(&world.api().get(DEPLOYMENT)["spec"]["template"]), expected);
    until("the rollout has finished", || {
        let pods = world.api().list("/api/v1/namespaces/kube-system/pods");
        matches!(&pods[..], [pod] if images(pod) == expected && pod["status"]["phase"] == "Running")
    });
}

#[test]
fn the_printed_commands_switch_a_helm_install_and_roll_it_back() {
    let world = world();
    world.add_group(Group::new("system", "m5.large").size(1));
    let shell = Shell::new(&world);
    let helm = r#"helm --kube-context "$CONTEXT" -n kube-system"#;
    let as_admin = r#"--context "$CONTEXT" -n kube-system"#;
    shell.write_chart("cluster-autoscaler");
    shell.run(&format!("{helm} install scaler ./cluster-autoscaler"));
    expect_image(&world, OLD_IMAGE);

    let before = shell.doctor(as_admin);
    assert!(command(&before, "helmSwitch").contains("--version 9.59.0"), "{before:#}");
    assert!(!shell.try_run(&format!("unset REGISTRY; {}", command(&before, "switch"))).status.success());
    expect_image(&world, OLD_IMAGE);
    shell.run(command(&before, "helmSwitch"));
    expect_image(&world, NEW_IMAGE);
    let after = shell.doctor(as_admin);
    assert_eq!((&before["runsTideline"], &after["runsTideline"]), (&json!(false), &json!(true)));
    assert_eq!(command(&after, "rollback"), command(&before, "rollback"));
    shell.run(command(&after, "helmRollback"));
    expect_image(&world, OLD_IMAGE);

    // A release of a chart that only includes Cluster Autoscaler's has the same labels, and must be left alone.
    shell.write_chart("platform");
    shell.run(&format!("{helm} upgrade scaler ./platform"));
    assert!(!shell.try_run(command(&before, "helmSwitch")).status.success());
    expect_image(&world, OLD_IMAGE);

    shell.run(command(&before, "switch"));
    expect_image(&world, NEW_IMAGE);
    // Cluster Autoscaler's own role may not read Deployments, and a snapshot needs no access at all.
    let restricted = format!("--kubeconfig {}", world.control_plane.chart_kubeconfig("reader", &[]).display());
    shell.run(&format!("kubectl tideline snapshot saved.json {restricted}"));
    let from_snapshot = shell.doctor(r#"-f saved.json --context "$CONTEXT""#);
    assert_eq!(from_snapshot["helm"], json!({"name": "scaler", "namespace": "kube-system", "chart": null}));
    assert_eq!(command(&from_snapshot, "doctor"), command(&after, "doctor"));
    shell.run(command(&from_snapshot, "rollback"));
    expect_image(&world, OLD_IMAGE);
}
