//! What runs on a made-up cluster, and what waits to.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::fleet::{Fleet, Node, POOL, ZONES};
use super::{Style, objects};

const PODS_PER_NODE: usize = 30;
const DAEMONS: usize = 4;
const BUDGETS: usize = 2000;

pub struct Workloads<'a> {
    style: Style,
    fleet: &'a Fleet,
    take: &'a mut dyn FnMut(&str, &str),
    rng: ChaCha8Rng,
    workloads: usize,
    pods: usize,
}

struct Workload {
    kind: &'static str,
    millicores: i64,
    mebibytes: i64,
    pool: Option<usize>,
    rule: Rule,
}

#[derive(Clone, Copy)]
enum Rule {
    None,
    OnePerNode,
    OverZones,
}

impl<'a> Workloads<'a> {
    pub fn new(style: Style, fleet: &'a Fleet, take: &'a mut dyn FnMut(&str, &str)) -> Self {
        Self { style, fleet, take, rng: ChaCha8Rng::seed_from_u64(1), workloads: 0, pods: 0 }
    }

    pub fn fill_nodes(&mut self) {
        let (untidy, fleet) = (self.style == Style::Untidy, self.fleet);
        let mut nodes: Vec<_> = fleet.nodes().collect();
        let daemons = if untidy { DAEMONS } else { 0 };
        for _ in 0..daemons {
            let daemon = Workload { kind: "DaemonSet", millicores: 20, mebibytes: 64, pool: None, rule: Rule::None };
            self.add(&daemon, &nodes.iter().copied().map(Some).collect::<Vec<_>>());
        }
        for node in nodes.iter().filter(|_| untidy) {
            let drivers =
                json!([{"name": "ebs.csi.aws.com", "nodeID": node.instance_id(), "allocatable": {"count": 25}}]);
            (self.take)(
                "CSINode",
                &json!({"metadata": {"name": node.name()}, "spec": {"drivers": drivers}}).to_string(),
            );
        }
        let likeness = |node: &Node| (node.group.pool, node.group.instance_type.cores, node.is_underused());
        nodes.sort_by_key(|node| (likeness(node), node.number));
        for alike in nodes.chunk_by(|a, b| likeness(a) == likeness(b)) {
            let (pool, cores, underused) = likeness(&alike[0]);
            let slots: Vec<_> =
                alike.iter().copied().map(Some).cycle().take(alike.len() * (PODS_PER_NODE - daemons)).collect();
            let mut rest = &slots[..];
            while !rest.is_empty() {
                let replicas = self.replicas().min(alike.len()).min(rest.len());
                let workload = Workload {
                    kind: self.kind(),
                    millicores: cores * if underused { 10 } else { 31 }
                        + if untidy { self.rng.random_range(-20..10) } else { 0 },
                    mebibytes: if untidy { self.rng.random_range(4..16) * 16 } else { 128 },
                    pool: untidy.then_some(pool),
                    rule: match (self.style, self.workloads % 10) {
                        (Style::Tidy | Style::Untidy, 0) => Rule::OnePerNode,
                        (Style::Untidy, 1) => Rule::OverZones,
                        _ => Rule::None,
                    },
                };
                self.add(&workload, &rest[..replicas]);
                rest = &rest[replicas..];
            }
        }
    }

    /// A third has anti-affinity and a third a zone spread. In an untidy cluster, a fifth takes any pool.
    pub fn add_pending(&mut self, mut count: usize) {
        while count > 0 {
            let replicas = self.replicas().min(count);
            let rules = [Rule::None, Rule::OnePerNode, Rule::OverZones];
            let workload = Workload {
                kind: self.kind(),
                millicores: self.rng.random_range(2..6) * 250,
                mebibytes: self.rng.random_range(1..6) * 1024,
                pool: (self.style == Style::Untidy && self.rng.random_ratio(4, 5))
                    .then(|| self.rng.random_range(0..self.fleet.pools)),
                rule: if self.style == Style::Plain { Rule::None } else { rules[self.workloads % 3] },
            };
            self.add(&workload, &vec![None; replicas]);
            count -= replicas;
        }
    }

    fn replicas(&mut self) -> usize {
        if self.style == Style::Untidy { [2, 3, 3, 5, 10, 20, 60, 200][self.rng.random_range(0..8)] } else { 100 }
    }

    fn kind(&mut self) -> &'static str {
        match self.rng.random_range(0..10) {
            0 if self.style == Style::Untidy => "StatefulSet",
            1 if self.style == Style::Untidy => "Job",
            _ => "ReplicaSet",
        }
    }

    /// One pod for each of `hosts`, pending where that is `None`.
    fn add(&mut self, workload: &Workload, hosts: &[Option<Node>]) {
        self.workloads += 1;
        let (app, untidy) = (format!("service-{}", self.workloads), self.style == Style::Untidy);
        let namespace = if untidy { format!("team-{}", self.workloads % 200) } else { "default".into() };
        let selector = json!({"matchLabels": {"app.kubernetes.io/name": app}});
        let (labels, spec) = workload.pod(&app, &selector);
        let metadata = json!({"name": app, "namespace": namespace});
        let owner = json!({"replicas": hosts.len(), "selector": selector, "template": {"metadata": {"labels": labels}, "spec": spec}});
        (self.take)(workload.kind, &json!({"metadata": metadata, "spec": owner}).to_string());
        if untidy && (DAEMONS + 1..=DAEMONS + 2 * BUDGETS).contains(&self.workloads) && self.workloads.is_multiple_of(2)
        {
            let budget = json!({"metadata": metadata, "spec": {"selector": selector}, "status": {"disruptionsAllowed": hosts.len()}});
            (self.take)("PodDisruptionBudget", &budget.to_string());
        }
        let template = objects::pod(&namespace, &labels, (workload.kind, &app), spec, hosts[0].is_some());
        for (index, host) in hosts.iter().enumerate() {
            self.pods += 1;
            let name = format!("{app}-5d8f7c9b64-{index:05}");
            if workload.kind == "StatefulSet" {
                let zone = host.map_or(ZONES[index % ZONES.len()], |host| host.group.zone);
                for (kind, object) in objects::storage(&namespace, &format!("data-{name}"), self.pods, zone) {
                    (self.take)(kind, &object.to_string());
                }
            }
            let fill = |piece: &str| {
                let values = [
                    ("name", name.clone()),
                    ("uid", format!("{:08x}-0000-4000-8000-{:012x}", self.workloads, self.pods)),
                ];
                let more = [("index", index.to_string()), ("node", host.map(Node::name).unwrap_or_default())];
                values.into_iter().chain(more).find_map(|(mark, value)| Some(value + piece.strip_prefix(mark)?))
            };
            let pod: String = template.split('@').map(|piece| fill(piece).unwrap_or_else(|| piece.into())).collect();
            (self.take)("Pod", &pod);
        }
    }
}

impl Workload {
    /// Its pods' labels and spec.
    fn pod(&self, app: &str, selector: &Value) -> (Value, Value) {
        let mut labels = json!({"app.kubernetes.io/name": app, "app.kubernetes.io/managed-by": "Helm", "pod-template-hash": "5d8f7c9b64"});
        let mut spec = objects::pod_spec(app, self.millicores, self.mebibytes);
        let mut append = |list: &str, item: Value| spec[list].as_array_mut().unwrap().push(item);
        match self.kind {
            "DaemonSet" => append("tolerations", json!({"operator": "Exists"})),
            "Job" => labels["batch.kubernetes.io/job-completion-index"] = "@index".into(),
            "StatefulSet" => {
                labels["statefulset.kubernetes.io/pod-name"] = "@name".into();
                labels["apps.kubernetes.io/pod-index"] = "@index".into();
                append("volumes", json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-@name"}}));
            }
            _ => {}
        }
        if let Some(pool) = self.pool {
            append("tolerations", json!({"key": POOL, "value": pool.to_string()}));
            spec["nodeSelector"] = json!({POOL: pool.to_string()});
        }
        match self.rule {
            Rule::None => {}
            Rule::OnePerNode => {
                let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
                spec["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            }
            Rule::OverZones => {
                spec["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone",
                    "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
            }
        }
        (labels, spec)
    }
}
