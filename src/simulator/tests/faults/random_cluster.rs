//! Draws the groups, workloads and flags of one run from its seed.
//!
//! The order of the draws decides what cluster a seed gives, and some tests start from known seeds.

use std::time::Duration;
use tideline_input::settings::Provider;

use tideline_core::model::keys;
use tideline_core::model::random::Random;

use crate::cloud::Membership;
use crate::network::Network;
use crate::tests::fixture::{
    Object, Run, Setup, budget, daemon_set, object, pod_template, priorities, small, workload,
};

/// How long demand changes and faults occur in each run.
pub const FAULT_PHASE: Duration = Duration::from_mins(15);
/// The value of `--node-group-backoff-reset-timeout` in every run.
pub const BACKOFF_RESET_TIMEOUT: Duration = Duration::from_mins(45);
/// Pods whose name starts like this may never be evicted.
pub const GUARDED: &str = "guarded";
/// Pods whose name starts like this tolerate every taint.
pub const TOLERANT: &str = "tolerant";
/// Pods whose name starts like this belong to a tenant whose objects no node can serve.
pub const ODD: &str = "odd";
/// The name of the Volcano gang and of its workload.
pub const GANG: &str = "gang";
/// The PodTemplate of every request and buffer.
pub const TEMPLATE: &str = "batch";
/// A Deployment that always has one replica.
const LONE: &str = "lone";
/// The query of the signal.
pub const SIGNAL: &str = "wanted";
const ZONAL: &str = "zonal";
const SPREAD: &str = "spread";
const CLUSTER: &str = "shop";
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const PROVISION_SECONDS: usize = 150;

/// What a run starts from.
#[derive(Default)]
pub struct RandomCluster {
    setup: Setup,
    /// The names of the workloads that the run scales.
    pub workloads: Vec<String>,
    /// The manifests, groups and flags, for whoever replays the run.
    pub description: String,
    pub features: Features,
    memberships: Vec<GroupMembership>,
    unready_hybrid_nodes: usize,
}

/// Which cluster a group's instances join, and which its tags name.
struct GroupMembership {
    group: String,
    membership: Membership,
    cluster: Option<&'static str>,
}

/// The opt-in features that a run has, as far as the run and the invariants must know.
#[derive(Clone, Copy, Default)]
pub struct Features {
    pub provider: Provider,
    /// Whether any cost feature is on. Half of the runs have none.
    pub any_cost_feature: bool,
    /// Whether `--interruption-queue` is set.
    pub queue: bool,
    /// The value of `--headroom`, in per cent.
    pub headroom: Option<u32>,
    /// The value of `--disruption-budget`, in nodes.
    pub budget: Option<usize>,
    pub evictions_per_hour: Option<usize>,
    /// Whether the run creates ProvisioningRequests.
    pub requests: bool,
    /// The replicas of the CapacityBuffer, or 0 if there is none.
    pub buffer_pods: usize,
    pub protects_instances: bool,
    /// Whether an operator pauses, drains and retries.
    pub has_operator: bool,
    /// Whether `--surge-lone-replicas` is set.
    pub surges: bool,
    /// Whether `--cost-mode` is set. Such a run also has rollouts.
    pub has_cost_mode: bool,
    /// Whether the run has reservations, a signal, the forecast, Spot risk and launches in a zone.
    pub looks_ahead: bool,
}

impl RandomCluster {
    pub fn new(provider: Provider, random: &Random) -> Self {
        let mut cluster = Self::default();
        cluster.features.provider = provider;
        cluster.add_flags(&format!("--cloud-provider={}", provider.name()));
        if random.chance(50) {
            cluster.add_cost_features(random);
        }
        let groups = random.several(1..=3, |number| format!("g{number}"));
        groups.iter().for_each(|name| cluster.add_group(random, name));
        for number in 0..=random.below(3) {
            cluster.add_workload(random, number, &groups);
        }
        cluster.add_foreign_groups_and_nodes(random);
        cluster.add_batch_work(random);
        if random.chance(15) {
            cluster.add_odd_tenant(random);
        }
        if random.chance(15) && cluster.is_on_aws() {
            cluster.features.protects_instances = true;
            cluster.add_flags("--protect-instances");
        }
        if random.chance(25) {
            cluster.add(daemon_set("agent", random.pick(&["100m", "400m"])));
        }
        if random.chance(20) {
            cluster.add(object("Service", "front", "spec: {type: LoadBalancer}"));
        }
        cluster.add_scaling_flags(random);
        cluster
    }

    fn is_on_aws(&self) -> bool {
        self.features.provider == Provider::Aws
    }

    /// Adds an operator, and mostly surges too.
    pub fn add_operator(&mut self, random: &Random) {
        self.features.has_operator = true;
        self.features.surges = random.chance(70);
        if self.features.surges {
            self.add_flags(&format!("--surge-lone-replicas --surge-timeout={}s", random.pick(&[30, 120, 120])));
            self.add(
                small(LONE, 1).requests("cpu: 300m").annotated("tideline.io/start-time", random.pick(&["5s", "40s"])),
            );
            if random.chance(50) {
                self.add(budget(LONE, "minAvailable: 1"));
            }
        }
    }

    /// Adds `--cost-mode`, and a Deployment of small pods that is spread over zones.
    pub fn add_cost_mode(&mut self, random: &Random) {
        self.features.has_cost_mode = true;
        self.add_flags(&format!("--cost-mode={}", random.pick(&["gentle", "full"])));
        self.add(small(SPREAD, 6).requests("cpu: 300m").spread_over_zones(1));
        self.workloads.push(SPREAD.into());
    }

    /// Turns on all that has room before the pods arrive, and adds a workload that needs a certain zone.
    pub fn look_ahead(&mut self, random: &Random) {
        self.features.looks_ahead = true;
        self.add_flags(&format!("--signal=cpu={SIGNAL} --forecast"));
        if self.is_on_aws() {
            self.add_flags("--spot-risk --launch-in-zone");
            let selector = format!("nodeSelector: {{{}: {}}}", keys::ZONE, random.pick(&ZONES));
            self.add(small(ZONAL, 0).spec(&selector));
            self.workloads.push(ZONAL.into());
        }
    }

    /// Picks an expander, and sets timers short enough for a run to meet them all.
    fn add_scaling_flags(&mut self, random: &Random) {
        let expander = random.pick(&["least-waste", "random", "most-pods", "least-nodes", "priority"]);
        let expander = if self.features.any_cost_feature && random.chance(40) { "price" } else { expander };
        if expander == "priority" {
            self.add(priorities("3: [g0], 2: [g1], 1: [g2]"));
        }
        self.add_flags(&format!(
            "--expander={expander} --balance-similar-node-groups={} --cordon-node-before-terminating={} \
             --scale-down-unneeded-time={}s --scale-down-delay-after-add={}s --scale-down-delay-after-failure=30s \
             --scale-down-unready-time=2m --unremovable-node-recheck-timeout=1m --max-pod-eviction-time=1m \
             --node-delete-delay-after-taint={}s --max-drain-parallelism={} --scale-down-utilization-threshold={} \
             --max-node-provision-time={PROVISION_SECONDS}s --max-node-startup-time=3m \
             --initial-node-group-backoff-duration=1m --max-node-group-backoff-duration=3m \
             --node-group-backoff-reset-timeout={}s",
            random.chance(30),
            random.chance(50),
            random.pick(&[10, 30, 60]),
            random.pick(&[0, 20, 60]),
            random.pick(&[0, 5]),
            random.pick(&[1, 1, 4]),
            random.pick(&[0.5, 0.7, 0.9]),
            BACKOFF_RESET_TIMEOUT.as_secs(),
        ));
    }

    /// Starts a simulation of this cluster over the network.
    pub fn over<N: Network>(&self, network: N) -> Run<N> {
        let mut run = self.setup.clone().over(network);
        for GroupMembership { group, membership, cluster } in &self.memberships {
            run.set_membership(group, *membership).cloud_group(group).cluster_tag = cluster.map(String::from);
        }
        for number in 0..self.unready_hybrid_nodes {
            run.add_outside_node(
                &format!("hybrid-{number}"),
                &format!("eks-hybrid:///{CLUSTER}/mi-{number}"),
                "Unknown",
            );
        }
        run
    }

    fn add_cost_features(&mut self, random: &Random) {
        self.features = Features {
            any_cost_feature: true,
            budget: random.maybe_pick(40, &[1, 2]),
            evictions_per_hour: random.maybe_pick(20, &[4, 12]),
            queue: random.chance(50) && self.is_on_aws(),
            headroom: random.maybe_pick(25, &[10, 30]),
            ..self.features
        };
        self.add_flags(&format!(
            "--consolidate={} --consolidate-after={}s",
            random.chance(75),
            random.pick(&[0, 20, 60])
        ));
        self.add_flags(&format!("--consolidate-min-saving={}%", random.pick(&[0, 15])));
        if self.is_on_aws() {
            self.add_flags("--replace-drifted");
        }
        if self.features.queue {
            self.add_flags("--interruption-queue=queue");
        }
        if let Some(percent) = self.features.headroom {
            self.add_flags(&format!("--headroom={percent}%"));
        }
        if let Some(nodes) = self.features.budget {
            self.add_flags(&format!("--disruption-budget={nodes}"));
        }
        if let Some(limit) = self.features.evictions_per_hour {
            self.add_flags(&format!("--max-evictions-per-hour={limit}"));
        }
    }

    fn add_group(&mut self, random: &Random, name: &str) {
        // Only AWS says in which zone a group's next node will be.
        let zones = random.subset(1..=random.pick(if self.is_on_aws() { &[1, 1, 3] } else { &[1] }), &ZONES);
        let weighted = random.chance(20) && self.is_on_aws();
        // AWS evens out such a group after a zone's outage whatever we do, so those two are not combined.
        let rebalances = zones.len() > 1 && !weighted && random.chance(50);
        let min = random.pick(&[0, 0, 0, 1, 2]);
        let max = random.pick(&[4, 8, 30, 30]);
        let size = min + random.below(3);
        let mut entries = vec![
            format!("zones: {zones:?}, azRebalance: {rebalances}, protected: {}", !rebalances && random.chance(15)),
            format!("size: {size}, bootTime: {}s", random.pick(&[30, 45, 60, 90, PROVISION_SECONDS + 5])),
            if weighted {
                "instanceTypes: [m5.2xlarge, m5.xlarge], weights: {m5.2xlarge: 2}".into()
            } else if self.features.any_cost_feature {
                format!("instanceType: {}", random.pick(&["m5.large", "m5.xlarge", "m6a.xlarge", "c5.2xlarge"]))
            } else {
                format!("resources: {{cpu: {}, memory: 16Gi}}", random.pick(&[2, 4, 4, 8]))
            },
        ];
        let spot_percent = if self.features.any_cost_feature { random.pick(&[0, 0, 50, 100]) } else { 0 };
        entries.push(format!("spotPercent: {spot_percent}"));
        let is_managed_by_eks = !weighted && spot_percent != 50 && random.chance(70);
        if is_managed_by_eks {
            entries.push(format!("eksNodeGroup: {name}"));
        }
        if self.features.queue && random.chance(30) {
            entries.push("lifecycleHook: 3m".into());
        }
        if random.chance(30) && self.is_on_aws() {
            entries.push(format!("max: {}", max + 5));
            self.add_flags(&format!("--nodes={min}:{max}:{name}"));
        } else {
            entries.push(format!("min: {min}, max: {max}"));
        }
        entries.extend(random.maybe_pick(
            25,
            &[
                "real: {allocatable: {cpu: 1800m}}".into(),
                "real: {taints: ['undeclared:NoSchedule']}".into(),
                "real: {startupTaints: ['node.cilium.io/agent-not-ready:NoSchedule'], startupTaintDelay: 20s}".into(),
            ],
        ));
        let outage = |_| {
            let cause = random.pick(&["noCapacity", "noCapacity", "quota", "neverJoins"]);
            let from = random.below(FAULT_PHASE.as_secs() as usize / 2);
            let mut outage = format!("cause: {cause}, from: {from}s");
            if cause == "neverJoins" || random.chance(85) {
                outage += &format!(", until: {}s", from + random.pick(&[10, 70, 200, 400]));
                if weighted && random.chance(70) {
                    outage += ", instanceTypes: [m5.2xlarge]";
                } else if (cause == "neverJoins" || !rebalances) && random.chance(30) {
                    outage += &format!(", zones: [{}]", zones[0]);
                }
            }
            format!("{{{outage}}}")
        };
        entries.push(format!("labels: {{pool: {name}}}, outages: [{}]", random.several(0..=2, outage).join(", ")));
        let cluster = (is_managed_by_eks || random.chance(30)).then_some(CLUSTER);
        self.add_group_as(name, &entries.join(", "), Membership::ThisCluster, cluster);
    }

    fn add_group_as(&mut self, name: &str, entries: &str, membership: Membership, cluster: Option<&'static str>) {
        self.description += &format!("group {name} ({membership:?}, tagged {cluster:?}): {entries}\n");
        self.setup = std::mem::take(&mut self.setup).group(name, entries);
        self.memberships.push(GroupMembership { group: name.into(), membership, cluster });
    }

    /// Perhaps adds a group whose instances have no node that names them, or nodes that are in no group.
    fn add_foreign_groups_and_nodes(&mut self, random: &Random) {
        let entries = format!("size: {}, max: 4", 1 + random.below(2));
        match random.below(20) {
            0 | 1 => {
                self.add_group_as("theirs", &entries, Membership::OtherCluster, random.chance(50).then_some("bank"))
            }
            2 | 3 => {
                self.add_group_as("rke", &entries, Membership::ForeignProviderIds, random.chance(50).then_some(CLUSTER))
            }
            4 => self.unready_hybrid_nodes = 5,
            _ => {}
        }
    }

    fn add_batch_work(&mut self, random: &Random) {
        if random.chance(15) {
            let members = small(GANG, random.below(5) as u32).requests(&format!("cpu: {}m", random.pick(&[700, 1500])));
            self.add(members.spec("schedulerName: volcano").annotated("scheduling.k8s.io/group-name", GANG));
            self.add(object("PodGroup", GANG, &format!("spec: {{minMember: {}}}", 2 + random.below(3))));
            self.workloads.push(GANG.into());
        }
        self.features.requests = random.chance(15);
        self.features.buffer_pods = random.maybe_pick(10, &[1, 3]).unwrap_or(0);
        if self.features.requests || self.features.buffer_pods > 0 {
            self.add(pod_template(TEMPLATE, random.pick(&["700m", "1500m"])));
        }
        if self.features.requests {
            self.add_flags("--enable-provisioning-requests");
        }
        if self.features.buffer_pods > 0 {
            self.add_flags("--capacity-buffer-controller-enabled --capacity-buffer-pod-injection-enabled");
            let spec =
                format!("spec: {{podTemplateRef: {{name: {TEMPLATE}}}, replicas: {}}}", self.features.buffer_pods);
            self.add(object("CapacityBuffer", "spare", &spec));
        }
    }

    fn add_odd_tenant(&mut self, random: &Random) {
        let term = |number| format!("{{topologyKey: k, labelSelector: {{matchLabels: {{a: x{number}}}}}}}");
        let terms = || Vec::from_iter((0..150).map(term)).join(", ");
        self.add(match random.below(4) {
            0 => daemon_set(ODD, "64"),
            1 => small(ODD, 2).requests("cpu: '1e14', memory: 8Ei"),
            2 => small(ODD, 2).spec("schedulerName: fargate-scheduler"),
            _ => small(ODD, 1).spec(&format!(
                "affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{}]}}}}",
                terms()
            )),
        });
    }

    fn add_workload(&mut self, random: &Random, number: usize, groups: &[String]) {
        let name =
            format!("{}{number}", random.maybe_pick(20, &[GUARDED, GUARDED, GUARDED, TOLERANT]).unwrap_or("app"));
        let is_tolerant = name.starts_with(TOLERANT);
        let kind = if !is_tolerant && random.chance(25) { "StatefulSet" } else { "Deployment" };
        let policy = if kind == "StatefulSet" { ", podManagementPolicy: Parallel" } else { "" };
        let mut pods = workload(kind, &name, &format!("spec: {{replicas: {}{policy}}}", random.below(5)))
            .requests(&format!("cpu: {}m", random.pick(&[300, 300, 700, 700, 900, 1500, 1900, 3500])))
            .annotated("tideline.io/stop-time", random.pick(&["1s", "5s", "25s"]))
            .annotated("tideline.io/start-time", random.pick(&["1s", "5s", "40s"]));
        if name.starts_with(GUARDED) {
            pods = pods.annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
        }
        if is_tolerant {
            pods = pods.spec("tolerations: [{operator: Exists}]");
        }
        pods = match random.below(10) {
            0 | 1 => pods.apart_by(keys::HOSTNAME),
            2 => pods.apart_by(keys::ZONE),
            3 => pods.spread_over_zones(random.pick(&[1, 1, 2])),
            4 => pods.spec(&format!("nodeSelector: {{pool: {}}}", random.pick(groups))),
            5 => pods.spec(&format!("nodeSelector: {{{}: {}}}", keys::ZONE, random.pick(&ZONES))),
            _ => pods,
        };
        self.add(pods);
        if !is_tolerant && random.chance(40) {
            self.add(budget(&name, random.pick(&["maxUnavailable: 1", "minAvailable: 50%", "minAvailable: 2"])));
        }
        self.workloads.push(name);
    }

    fn add(&mut self, object: Object) {
        self.description += &format!("{object}\n");
        self.setup = std::mem::take(&mut self.setup).with(object);
    }

    fn add_flags(&mut self, flags: &str) {
        self.description += &format!("{flags}\n");
        self.setup = std::mem::take(&mut self.setup).flags(flags);
    }
}
