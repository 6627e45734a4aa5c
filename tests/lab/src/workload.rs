//! Deployments and DaemonSets in a line or two.

use serde_json::{Value, json};

use crate::kubelets::FARGATE_SCHEDULER;

/// A workload in the default namespace, whose pods have the label `app=<name>`.
#[derive(Clone, Debug)]
pub struct Workload(pub(crate) Value);

impl Workload {
    /// `cpu` is what each pod requests.
    pub fn deployment(name: &str, replicas: u32, cpu: &str) -> Self {
        let mut workload = Self::new("Deployment", name, cpu);
        workload.0["spec"]["replicas"] = json!(replicas);
        workload
    }

    /// Its pods have the priority of EKS's own agents, so they get their room even on a node that others reach first.
    pub fn daemon_set(name: &str, cpu: &str) -> Self {
        let mut workload = Self::new("DaemonSet", name, cpu);
        workload.0["spec"]["template"]["spec"]["priorityClassName"] = json!("system-node-critical");
        workload
    }

    fn new(kind: &str, name: &str, cpu: &str) -> Self {
        let labels = json!({"app": name});
        let container =
            json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu, "memory": "128Mi"}}});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        Self(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}))
    }

    /// Keeps the pods to the nodes of one [`Group`](crate::Group).
    pub fn in_pool(self, group: &str) -> Self {
        self.selecting("pool", group)
    }

    pub fn selecting(mut self, label: &str, value: &str) -> Self {
        self.0["spec"]["template"]["spec"]["nodeSelector"][label] = json!(value);
        self
    }

    pub fn tolerating(mut self, taint: &str) -> Self {
        self.0["spec"]["template"]["spec"]["tolerations"] = json!([{"key": taint, "operator": "Exists"}]);
        self
    }

    /// Has each pod ask for one device of this kind.
    pub fn requesting(mut self, resource: &str) -> Self {
        self.0["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][resource] = json!("1");
        self
    }

    /// Leaves the pods to Fargate's scheduler, as EKS does with those that match a Fargate profile.
    pub fn on_fargate(mut self) -> Self {
        self.0["spec"]["template"]["spec"]["schedulerName"] = json!(FARGATE_SCHEDULER);
        self
    }

    /// Gives each pod a claim made from this ResourceClaimTemplate.
    pub fn claiming(mut self, template: &str) -> Self {
        let claims = json!([{"name": "device", "resourceClaimTemplateName": template}]);
        self.0["spec"]["template"]["spec"]["resourceClaims"] = claims;
        self
    }

    pub fn one_to_a_node(mut self) -> Self {
        let term = json!({"labelSelector": self.0["spec"]["selector"], "topologyKey": "kubernetes.io/hostname"});
        self.0["spec"]["template"]["spec"]["affinity"] =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        self
    }

    pub fn spread_over_zones(mut self, min_domains: u32) -> Self {
        self.0["spec"]["template"]["spec"]["topologySpreadConstraints"] = json!([{
            "labelSelector": self.0["spec"]["selector"],
            "topologyKey": "topology.kubernetes.io/zone",
            "maxSkew": 1,
            "minDomains": min_domains,
            "whenUnsatisfiable": "DoNotSchedule",
        }]);
        self
    }

    /// Sets the pods' `safe-to-evict` annotation.
    pub fn safe_to_evict(mut self, safe: bool) -> Self {
        let annotations = &mut self.0["spec"]["template"]["metadata"]["annotations"];
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = json!(safe.to_string());
        self
    }
}
