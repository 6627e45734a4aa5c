//! Cluster Autoscaler's gauges, which show the cluster as of the last scan.

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tideline_core::model::{Cluster, Time, keys};
use tideline_core::planner::settings::TemplateSettings;
use tideline_core::planner::{GroupReport, Halt, Report, ScaleDownReport, UnremovableReason};
use tideline_input::settings::Settings;

use super::{Labels, labels};
use crate::controller::status::failure_code;

type Values = Family<Labels, Gauge>;

/// A gauge without labels: its name, its help, and how to read it off a report.
type GaugeSpec<T> = (&'static str, &'static str, fn(&T) -> i64);

const CLUSTER_GAUGES: [GaugeSpec<Report>; 6] = [
    ("cluster_safe_to_autoscale", "Whether enough nodes are ready", |report| {
        (report.halt != Some(Halt::TooManyUnready)).into()
    }),
    ("scale_down_in_cooldown", "Whether a delay holds removals back", |report| report.scale_down.in_cooldown.into()),
    ("cluster_cpu_current_cores", "CPU capacity, without nodes being removed", |report| report.cpu_capacity / 1000),
    ("cluster_memory_current_bytes", "Memory capacity, without nodes being removed", |report| report.memory_capacity),
    ("unneeded_nodes_count", "Nodes that could be removed", |report| report.scale_down.unneeded.len() as i64),
    ("pending_node_deletions", "Removals under way", |report| report.removals_in_flight as i64),
];

const GROUP_GAUGES: [GaugeSpec<GroupReport>; 4] = [
    ("node_group_min_count", "The group's minimum size", |group| group.min.into()),
    ("node_group_max_count", "The group's maximum size", |group| group.max.into()),
    ("node_group_target_count", "The group's desired size", |group| group.target.into()),
    ("node_group_healthiness", "Whether the group may grow", |group| group.healthy.into()),
];

/// The gauges, which each report sets.
pub(super) struct Gauges {
    cluster: [Values; 6],
    /// The [`GROUP_GAUGES`] and the backoff status, with `--emit-per-nodegroup-metrics`.
    per_group: Option<([Values; 4], Values)>,
    nodes: Values,
    groups: Values,
    unschedulable: Values,
    skipped: Values,
    max_nodes: Values,
    unremovable: Values,
    taints: Values,
    last_activity: Values,
    node_limit: Option<u32>,
    taint_settings: TemplateSettings,
    /// The costlier gauges are worked out only when this is new.
    scale_down: Arc<ScaleDownReport>,
}

fn set<const N: usize>(values: &Values, pairs: [(&'static str, &str); N], value: i64) {
    values.get_or_create(&labels(pairs)).set(value);
}

impl Gauges {
    pub fn new(registry: &mut Registry, settings: &Settings) -> Self {
        let mut values = |name: &str, help: &str| {
            let family = Values::default();
            registry.register(name, help, family.clone());
            family
        };
        let limits = &settings.planner.limits;
        let bounded = [("cpu_limits_cores", limits.cores, 1), ("memory_limits_bytes", limits.memory_gib, 1 << 30)];
        for (name, bounds, unit) in bounded {
            let family = values(name, "The cluster-wide limit");
            set(&family, [("direction", "minimum")], bounds.min.saturating_mul(unit));
            set(&family, [("direction", "maximum")], bounds.max.saturating_mul(unit));
        }
        Self {
            cluster: CLUSTER_GAUGES.map(|(name, help, _)| values(name, help)),
            per_group: settings.controller.per_group_metrics.then(|| {
                let plain = GROUP_GAUGES.map(|(name, help, _)| values(name, help));
                (plain, values("node_group_backoff_status", "Whether the group is in backoff after a failure"))
            }),
            nodes: values("nodes_count", "Nodes by state"),
            groups: values("node_groups_count", "Managed node groups"),
            unschedulable: values("unschedulable_pods_count", "Pods that wait for a node"),
            skipped: values("skipped_pods_count", "Pending pods whose placement was not simulated"),
            max_nodes: values("max_nodes_count", "The most nodes that the groups and limits allow"),
            unremovable: values(
                "unremovable_nodes_count",
                "Nodes that stay, by Cluster Autoscaler 1.36's reason number",
            ),
            taints: values("node_taints_count", "Taints on nodes, by kind"),
            last_activity: values("last_activity", "When each part of the loop last ran, in Unix seconds"),
            node_limit: limits.max_nodes,
            taint_settings: settings.planner.templates.clone(),
            scale_down: Arc::default(),
        }
    }

    pub fn record_activity(&self, activity: &str, now: Time) {
        set(&self.last_activity, [("activity", activity)], now.seconds());
    }

    pub fn on_report(&mut self, report: &Report, cluster: &Cluster) {
        for (values, (_, _, read)) in self.cluster.iter().zip(CLUSTER_GAUGES) {
            set(values, [], read(report));
        }
        let nodes = report.nodes;
        for (state, count) in [
            ("ready", nodes.ready),
            ("unready", nodes.unready),
            ("notStarted", nodes.not_started),
            ("suspended", nodes.suspended),
            ("unregistered", nodes.unregistered),
            ("longUnregistered", nodes.long_unregistered),
        ] {
            set(&self.nodes, [("state", state)], count.into());
        }
        set(&self.groups, [("node_group_type", "autoscaled")], report.groups.len() as i64);
        set(&self.groups, [("node_group_type", "autoprovisioned")], 0);
        set(&self.unschedulable, [("type", "unschedulable")], report.unschedulable_pods as i64);
        set(&self.unschedulable, [("type", "scheduler_unprocessed")], report.unprocessed_pods as i64);
        let skipped = report
            .no_scale_ups
            .iter()
            .filter(|no_scale_up| no_scale_up.skipped().is_some())
            .map(|no_scale_up| no_scale_up.pods.len() as i64);
        set(&self.skipped, [("requestor", "filter-out-pod-list-processor")], skipped.sum());
        if let Some((injected, skipped)) = report.injected_replicas {
            set(&self.unschedulable, [("type", "injected")], injected.into());
            set(&self.unschedulable, [("type", "skipped_injection")], skipped.into());
        }
        let room: i64 = report.groups.iter().map(|group| i64::from(group.max)).sum();
        set(&self.max_nodes, [], self.node_limit.map_or(room, |limit| room.min(limit.into())));
        self.set_groups(&report.groups);
        if !Arc::ptr_eq(&self.scale_down, &report.scale_down) {
            self.scale_down = Arc::clone(&report.scale_down);
            let reasons = report.scale_down.kept.iter().map(|(_, reason)| reason_number(reason));
            set_tally(&self.unremovable, "reason", reasons);
            let taints = cluster.nodes().flat_map(|(_, node)| &node.taints);
            set_tally(&self.taints, "type", taints.map(|taint| taint_kind(&taint.key, &self.taint_settings)));
        }
    }

    fn set_groups(&self, groups: &[GroupReport]) {
        let Some((plain, backoff)) = &self.per_group else { return };
        plain.iter().chain([backoff]).for_each(Values::clear);
        for group in groups {
            for (values, (_, _, read)) in plain.iter().zip(GROUP_GAUGES) {
                set(values, [("node_group", &group.name)], read(group));
            }
            let reason = group.backoff.as_ref().map_or("", |(failure, _)| failure_code(failure));
            set(backoff, [("node_group", &group.name), ("reason", reason)], group.backoff.is_some().into());
        }
    }
}

/// Counts the items by value. A value that no longer occurs is dropped, so that it cannot show a stale count.
fn set_tally<'a>(values: &Values, label: &'static str, items: impl Iterator<Item = &'a str>) {
    let mut counts = BTreeMap::<_, i64>::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    values.clear();
    for (item, count) in counts {
        set(values, [(label, item)], count);
    }
}

/// Maps a reason to its number in Cluster Autoscaler's `UnremovableReason`.
fn reason_number(unremovable: &UnremovableReason) -> &'static str {
    match unremovable {
        UnremovableReason::Annotated => "1",
        UnremovableReason::UnreadyRemovalDisabled => "2",
        UnremovableReason::NotManaged => "3",
        UnremovableReason::NotUnneededLongEnough { ready: true, .. } => "4",
        UnremovableReason::NotUnneededLongEnough { ready: false, .. } => "5",
        UnremovableReason::GroupAtMinimum => "6",
        UnremovableReason::ResourceMinimum(_) => "9",
        UnremovableReason::BeingDeleted => "10",
        UnremovableReason::Utilized { .. } => "11",
        UnremovableReason::RecentlyUnremovable { .. } => "13",
        UnremovableReason::NoRoomFor(_) => "14",
        UnremovableReason::Blocked(..) => "15",
        UnremovableReason::Unreadable | UnremovableReason::NoAllocatable(_) => "16",
        UnremovableReason::AwaitsCompletion(_) => "18",
        _ => "12",
    }
}

fn taint_kind<'a>(key: &'a str, settings: &TemplateSettings) -> &'a str {
    const IGNORED: &str = "ignore-taint.cluster-autoscaler.kubernetes.io/";
    match key {
        keys::TO_BE_DELETED_TAINT | keys::DELETION_CANDIDATE_TAINT => key,
        _ if keys::CONDITION_TAINTS.contains(&key) || keys::EXIT_TAINTS.contains(&key) => key,
        _ if key.starts_with(IGNORED) => IGNORED,
        _ if settings.is_startup_taint(key) => "startup-taint",
        _ if settings.is_status_taint(key) => "status-taint",
        _ => "other",
    }
}
