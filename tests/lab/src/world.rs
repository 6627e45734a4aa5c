//! A whole cluster with its cloud, and the helpers that end-to-end tests use.

use std::cell::Cell;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::autoscaler::{Autoscaler, Invocation};
use crate::aws::{Aws, Group, Outcome};
use crate::container::Pod;
use crate::kubelets::{FARGATE_NODE_PREFIX, Kubelets};
use crate::kubernetes::{Api, ControlPlane};
use crate::wait::until;
use crate::workload::Workload;

pub struct World {
    pub kubelets: Kubelets,
    pub aws: Aws,
    pub control_plane: ControlPlane,
    binary: PathBuf,
    started: Cell<u32>,
}

impl World {
    /// An empty cluster and an empty account, for the autoscaler at `binary`.
    pub fn start(binary: impl Into<PathBuf>) -> Self {
        let control_plane = ControlPlane::start().with_scheduler(&[]).with_controllers();
        let aws = Aws::start(&control_plane.folder);
        let kubelets = Kubelets::start(control_plane.api().clone(), &aws);
        Self { kubelets, aws, control_plane, binary: binary.into(), started: Cell::new(0) }
    }

    pub fn api(&self) -> &Api {
        self.control_plane.api()
    }

    pub fn invocation(&self, flags: &[&str]) -> Invocation {
        Invocation::new(flags, self.aws.url(), &self.control_plane)
    }

    pub fn run(&self, invocation: &Invocation) -> Autoscaler {
        Autoscaler::spawn(&self.next_name(), &self.binary, invocation, self.control_plane.folder.clone())
    }

    /// Runs an image in place of the binary. The host names are `tideline-1`, `tideline-2` and so on.
    pub fn run_pod(&self, pod: &Pod) -> Autoscaler {
        Autoscaler::spawn_in_pod(&self.next_name(), pod, self.control_plane.folder.clone())
    }

    fn next_name(&self) -> String {
        self.started.set(self.started.get() + 1);
        format!("tideline-{}", self.started.get())
    }

    /// Creates a group, waits for its first nodes, and returns their names.
    pub fn add_group(&self, group: Group) -> Vec<String> {
        let name = group.name.clone();
        self.aws.create(group);
        let nodes: Vec<_> = self.aws.instances(&name).iter().map(|instance| Kubelets::node_name(instance)).collect();
        self.wait_for_nodes(&nodes);
        nodes
    }

    #[track_caller]
    pub fn wait_for_nodes(&self, nodes: &[impl AsRef<str>]) {
        for node in nodes.iter().map(AsRef::as_ref) {
            until(&format!("node {node} has joined"), || self.node(node).is_some());
        }
    }

    pub fn node(&self, name: &str) -> Option<Value> {
        self.api().find(&format!("/api/v1/nodes/{name}"))
    }

    pub fn cordon(&self, node: &str, cordoned: bool) {
        self.api().patch(&format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": cordoned}}));
    }

    pub fn deploy(&self, workload: Workload) {
        self.api().apply(&workload.0);
    }

    /// Starts a Deployment's pods on one node, without tying them to it.
    pub fn deploy_on(&self, node: &str, workload: Workload) {
        let app = workload.0["metadata"]["name"].as_str().expect("a workload has a name").to_owned();
        let replicas = workload.0["spec"]["replicas"].as_u64().expect("a Deployment has replicas") as usize;
        let open = self.api().list("/api/v1/nodes?fieldSelector=spec.unschedulable%3Dfalse");
        let names = open.iter().filter_map(|other| other["metadata"]["name"].as_str());
        let others: Vec<_> = names.filter(|&name| name != node).collect();
        others.iter().for_each(|other| self.cordon(other, true));
        self.deploy(workload);
        until(&format!("{app} runs on {node}"), || self.hosts(&app) == vec![node; replicas]);
        others.iter().for_each(|other| self.cordon(other, false));
    }

    pub fn scale(&self, deployment: &str, replicas: u32) {
        let path = format!("/apis/apps/v1/namespaces/default/deployments/{deployment}");
        self.api().patch(&path, &json!({"spec": {"replicas": replicas}}));
    }

    pub fn pods(&self, app: &str) -> Vec<Value> {
        self.api().list(&format!("/api/v1/pods?labelSelector=app%3D{app}"))
    }

    /// The node of each of a workload's pods that is running and not being deleted.
    pub fn hosts(&self, app: &str) -> Vec<String> {
        let pods = self.pods(app);
        let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running");
        let staying = running.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying.filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned())).collect()
    }

    pub fn running(&self, app: &str) -> usize {
        self.hosts(app).len()
    }

    /// What must hold at the end of any test: no pod died with its instance, and every AWS call was one that
    /// Cluster Autoscaler's IAM policy allows and AWS would accept.
    #[track_caller]
    pub fn assert_no_harm(&self) {
        until("the Nodes of terminated instances are gone", || {
            let alive = self.kubelets.fleet();
            let nodes = self.api().list("/api/v1/nodes");
            let mut names = nodes.iter().filter_map(|node| node["metadata"]["name"].as_str());
            names.all(|name| name.starts_with(FARGATE_NODE_PREFIX) || alive.contains_key(name))
        });
        let killed = self.kubelets.killed_pods();
        assert!(killed.is_empty(), "these pods died with their instance: {killed:?}");
        let mut refused = self.aws.calls("");
        refused.retain(|call| matches!(call.outcome, Outcome::OutsidePolicy | Outcome::Invalid));
        assert!(refused.is_empty(), "AWS would refuse these calls: {refused:?}");
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn a_pod_on_a_terminated_instance_counts_as_harm_and_a_deleted_one_does_not() {
        let mut world = World::start("no autoscaler is run");
        let nodes = world.add_group(Group::new("workers", "m5.large").size(2));
        world.deploy(Workload::daemon_set("agent", "100m"));
        world.deploy_on(&nodes[0], Workload::deployment("leaves", 1, "100m"));
        world.deploy_on(&nodes[1], Workload::deployment("stays", 1, "100m"));
        until("the agents run", || world.running("agent") == 2);
        world.scale("leaves", 0);
        until("the deleted pod is gone", || world.pods("leaves").is_empty());

        world.aws.resize("workers", 1);
        world.assert_no_harm();

        world.control_plane.restart_api_server(|| world.aws.resize("workers", 0));
        assert!(catch_unwind(AssertUnwindSafe(|| world.assert_no_harm())).is_err());
        let killed = world.kubelets.killed_pods();
        assert!(!killed.is_empty() && killed.iter().all(|pod| pod.starts_with("stays-")), "{killed:?}");
    }

    #[test]
    fn the_charts_account_may_update_nodes_but_not_patch_them() {
        let control_plane = ControlPlane::start();
        assert!(control_plane.chart_kubeconfig("subject", &["poddisruptionbudgets"]).is_file());
        let may = |verb: &str, group: &str, resource: &str| {
            let attributes = json!({"verb": verb, "group": group, "resource": resource});
            let spec = json!({"user": "system:serviceaccount:kube-system:subject", "resourceAttributes": attributes});
            let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            control_plane.api().create(reviews, &json!({"spec": spec}))["status"]["allowed"] == true
        };
        until("the role is in force", || may("update", "", "nodes"));
        assert!(!may("patch", "", "nodes"));
        assert!(!may("list", "policy", "poddisruptionbudgets"));
    }
}
