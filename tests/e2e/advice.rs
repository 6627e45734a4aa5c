//! `cost` and `advise` on a live cluster, with a real Prometheus.

use std::process::Command;

use serde_json::{Value, json};
use tideline_lab::{Group, Program, Prometheus, Samples, Workload, output_of, until};

use crate::inspecting::{answer, install_an_autoscaler};
use crate::support::*;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const MIB: f64 = 1024.0 * 1024.0;

/// The past of one pod, as cAdvisor and kube-state-metrics would have reported it.
struct PastPod<'a> {
    name: &'a str,
    replica_set: &'a str,
    /// It ran from so many hours ago until so many.
    hours_ago: (i64, i64),
    cores: f64,
    mebibytes: f64,
    /// What it used for one minute, in the middle of its life.
    spike: f64,
}

impl PastPod<'_> {
    fn add_to(&self, samples: &mut Samples, now: i64) {
        let (first, last) = (now - self.hours_ago.0 * HOUR, now - self.hours_ago.1 * HOUR);
        let times = || (first..=last).step_by(MINUTE as usize);
        let pod = format!(r#"cluster="lab",namespace="default",pod="{}""#, self.name);
        let container = format!(r#"{pod},container="main""#);
        // Steps of five minutes from now do not meet it.
        let spike_at = (first + last) / 2 + 2 * MINUTE;
        let memory = |at| (at, MIB * if at == spike_at { self.spike } else { self.mebibytes });
        for job in ["kubelet", "scraped-twice"] {
            let labels = format!(r#"{container},job="{job}""#);
            samples.add(
                "container_cpu_usage_seconds_total",
                &labels,
                times().map(|at| (at, self.cores * (at - first) as f64)),
            );
            samples.add("container_memory_working_set_bytes", &labels, times().map(memory));
        }
        let mut constant = |metric, labels: String, value| samples.add(metric, &labels, times().map(|at| (at, value)));
        constant("container_memory_working_set_bytes", format!(r#"{pod},container="""#), 9000.0 * MIB);
        constant("container_memory_working_set_bytes", container.replace("lab", "another"), 9000.0 * MIB);
        constant("kube_pod_owner", format!(r#"{pod},owner_kind="ReplicaSet",owner_name="{}""#, self.replica_set), 1.0);
        constant("kube_pod_container_resource_requests", format!(r#"{container},resource="cpu""#), 1.5);
    }
}

#[test]
#[ignore = "needs promtool and prometheus"]
fn promtool_fills_a_prometheus_from_which_requests_are_right_sized_and_the_patches_apply() {
    let world = world();
    let nodes = world.add_group(Group::new("workers", "m5.large").size(4));
    install_an_autoscaler(&world);
    let names = ["web", "scaled", "killed", "young"];
    for (node, name) in nodes.iter().zip(names) {
        world.deploy_on(node, Workload::deployment(name, 1, "1500m"));
    }
    let hpa = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "scaled", "namespace": "default"},
        "spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}, "maxReplicas": 1}});
    world.api().create("/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers", &hpa);

    let now = jiff::Timestamp::now().as_second();
    let mut samples = Samples::default();
    for name in names {
        let pod = &world.pods(name)[0]["metadata"];
        let hours = match name {
            "young" => 3,
            "web" => 10,
            _ => 50,
        };
        let replica_set = text(&pod["ownerReferences"][0]["name"]);
        let past = PastPod {
            name: text(&pod["name"]),
            replica_set,
            hours_ago: (hours, 0),
            cores: 0.1,
            mebibytes: 200.0,
            spike: 200.0,
        };
        past.add_to(&mut samples, now);
    }
    // Most of the history of `web`, and its peaks, are those of a pod and a ReplicaSet that are gone.
    let gone = PastPod {
        name: "web-7c9d-x",
        replica_set: "web-7c9d",
        hours_ago: (50, 10),
        cores: 0.3,
        mebibytes: 200.0,
        spike: 800.0,
    };
    gone.add_to(&mut samples, now);
    let killed = format!(
        r#"cluster="lab",namespace="default",pod="{}",container="main""#,
        text(&world.pods("killed")[0]["metadata"]["name"])
    );
    let then = now - 30 * HOUR;
    samples.add(
        "kube_pod_container_status_last_terminated_reason",
        &format!(r#"{killed},reason="OOMKilled""#),
        [(then, 1.0)],
    );
    samples.add(
        "kube_pod_container_resource_limits",
        &format!(r#"{killed},resource="memory""#),
        [(then, 1024.0 * MIB)],
    );
    let prometheus = Prometheus::start(samples);

    let mut invocation = world.invocation(&[]);
    invocation.kubeconfig = world.control_plane.admin_kubeconfig();
    let url = ["--prometheus-url", &prometheus.url, "--prometheus-label=cluster=lab"];
    let trusted = [&url[..], &["--prometheus-ca-file", prometheus.authority.to_str().unwrap()]].concat();
    let untrusted = answer(&invocation, &[&["cost"], &url[..]].concat());
    assert!(untrusted["notes"].to_string().contains("--prometheus-ca-file"), "{}", untrusted["notes"]);

    let bill = answer(&invocation, &[&["cost"], &trusted[..]].concat());
    let unused = items(&bill["waste"]).iter().find(|waste| waste["cause"] == "unused").unwrap();
    let share = unused["perHour"].as_f64().unwrap() / bill["rows"][0]["cpuPerHour"].as_f64().unwrap();
    assert!((0.93..1.05).contains(&share), "0.1 of each pod's 1.5 cores is used: {bill:#}");

    let advice = answer(&invocation, &[&["advise", "--kinds=requests"], &trusted[..]].concat());
    assert!(text(&advice["assumptions"][0]).contains("replays 2 days"), "{advice:#}");
    let option = &advice["options"][0];
    let changes =
        items(&option["edits"]["requests"]).iter().map(|it| json!([it["name"], it["cpu"]["to"], it["memory"]["to"]]));
    let expected = json!([["killed", "120m", "1280Mi"], ["scaled", null, "240Mi"], ["web", "350m", "928Mi"]]);
    assert_eq!(Value::from_iter(changes), expected, "{advice:#}");
    let young = items(&advice["requestsLeftAlone"]).iter().find(|it| it["name"] == "young").unwrap();
    assert!(text(&young["reason"]).contains("too little data"));
    assert!(option["savingPerMonth"].as_f64().unwrap() > 0.9 * 0.096 * 730.0, "a node goes: {option:#}");

    let kubectl = Program::Kubectl.command();
    let script = format!("set -e; kubectl() {{ \"$0\" \"$@\"; }}\n{}", text(&option["change"]));
    output_of(
        Command::new("sh").arg("-c").arg(script).arg(kubectl.get_program()).env("KUBECONFIG", &invocation.kubeconfig),
    );
    let requests = |pod: &Value| pod["spec"]["containers"][0]["resources"]["requests"].clone();
    until("web has a pod with the new requests", || {
        world.pods("web").iter().any(|pod| requests(pod) == json!({"cpu": "350m", "memory": "928Mi"}))
    });
}
