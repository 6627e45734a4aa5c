//! Builds the [`Settings`] from the flags' values, with the checks that involve more than a value's type.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::notation::format_duration;
use tideline_core::decode::protobuf;
use tideline_core::planner::settings::{
    BalancingSettings, DemandSettings, DrainabilitySettings, HealthSettings, LimitSettings, PlannerSettings,
    RemovalSettings, ScaleDownSettings, ScaleUpSettings, TemplateSettings,
};

use super::error::Error;
use super::values::{Value, Values};
use super::{ahead, cost, cost_mode, extensions, formats, provider};
use crate::settings::{
    ApiSettings, ControllerSettings, LeaseSettings, LivenessSettings, LogSettings, PageSettings, Settings,
};

/// Builds the settings. It also writes derived values back to `values`, so that `--print-config` shows what is in
/// force.
pub fn build(values: &mut Values) -> Result<Settings, Error> {
    cost_mode::apply(values)?;
    provider::reset_other_providers_flags(values)?;
    derive_values(values);
    Ok(Settings {
        cloud: provider::settings(values)?,
        planner: planner(values)?,
        controller: controller(values)?,
        logging: LogSettings {
            verbosity: values.int("v"),
            json: values.one_of("logging-format", &["text", "json"])? == "json",
        },
    })
}

/// Sets the values that follow from other flags.
fn derive_values(values: &mut Values) {
    // If the old flag were ignored, Tideline would take another Lease and act beside the autoscaler that it replaces.
    if values.is_given("lease-resource-name") && !values.is_given("leader-elect-resource-name") {
        values.set("leader-elect-resource-name", values.get("lease-resource-name").clone());
    }
    let limits = ["max-startup-time", "max-inactivity", "max-failing-time"].map(|name| values.duration(name));
    values.set("max-startup-time", Value::Duration(limits.into_iter().fold(Duration::ZERO, Duration::max)));
    // A longer Lease is always safe, so the default duration grows with the renew deadline, in the defaults' ratio.
    let deadline = values.duration("leader-elect-renew-deadline");
    if !values.is_given("leader-elect-lease-duration") && values.duration("leader-elect-lease-duration") <= deadline {
        values.set("leader-elect-lease-duration", Value::Duration(Duration::from_secs(deadline.as_secs() * 3 / 2)));
    }
    // In client-go, zero stands for the default.
    for name in ["kube-client-qps", "kube-client-burst"] {
        if [Value::Float(0.0), Value::Int(0)].contains(values.get(name)) {
            values.reset(name);
        }
    }
}

fn last_of_each_key<T>(pairs: Vec<(String, T)>) -> Vec<(String, T)> {
    BTreeMap::from_iter(pairs).into_iter().collect()
}

fn planner(values: &Values) -> Result<PlannerSettings, Error> {
    if values.duration("scan-interval").is_zero() {
        return Err(values.invalid("scan-interval", "it must be above zero"));
    }
    let scale_up = scale_up(values)?;
    let provider = provider::chosen(values)?.capabilities();
    Ok(PlannerSettings {
        pricing: cost::pricing(values, &scale_up.expanders, provider.prices)?,
        provider: provider.into(),
        consolidation: cost::consolidation(values)?,
        exit_order: cost::exit_order(values)?,
        recycling: cost::recycling(values),
        budgets: cost::budgets(values)?,
        headroom: values.read_each("headroom", cost::headroom_rule)?,
        ahead: ahead::settings(values)?,
        requests: extensions::requests(values),
        buffers: extensions::buffers(values),
        capacity_quotas: values.bool("capacity-quotas-enabled"),
        device_claims: values.bool("enable-dynamic-resource-allocation"),
        scheduler_config_file: values.optional("scheduler-config-file"),
        reads_interruptions: !values.text("interruption-queue").is_empty() && !values.bool("dry-run"),
        lifecycle_hooks: values.read_each("lifecycle-hook", |name| Ok(name.to_owned()))?,
        protects_instances: values.bool("protect-instances"),
        dry_run: values.bool("dry-run"),
        scan_interval: values.duration("scan-interval"),
        frequent_loops: values.bool("frequent-loops-enabled"),
        demand: demand(values)?,
        templates: templates(values),
        scale_up,
        balancing: values.bool("balance-similar-node-groups").then(|| balancing(values)),
        limits: limits(values)?,
        health: health(values),
        scale_down: scale_down(values),
        drainability: drainability(values),
        removal: removal(values)?,
    })
}

fn demand(values: &Values) -> Result<DemandSettings, Error> {
    let bypassed = values.list("bypassed-scheduler-names");
    let allowed = values.list("allowed-scheduler-names");
    if let Some(name) = bypassed.iter().find(|name| !allowed.is_empty() && !allowed.contains(name)) {
        return Err(Error::bad_value("bypassed-scheduler-names", name, "add it to --allowed-scheduler-names too"));
    }
    Ok(DemandSettings {
        new_pod_delay: values.duration("new-pod-scale-up-delay"),
        expendable_priority_cutoff: values.int("expendable-pods-priority-cutoff"),
        bypassed_schedulers: bypassed,
        allowed_schedulers: allowed,
        pod_injection_limit: values.bool("enable-proactive-scaleup").then(|| values.count("pod-injection-limit")),
    })
}

fn templates(values: &Values) -> TemplateSettings {
    TemplateSettings {
        scale_from_unschedulable: values.bool("scale-from-unschedulable"),
        force_daemon_sets: values.bool("force-ds"),
        cache_expiry: values.duration("node-info-cache-expire-time"),
        startup_taints: [values.list("startup-taint"), values.list("ignore-taint")].concat(),
        startup_taint_prefixes: values.list("startup-taint-prefix"),
        status_taints: values.list("status-taint"),
    }
}

fn scale_up(values: &Values) -> Result<ScaleUpSettings, Error> {
    values.one_of("estimator", &["binpacking"])?;
    if values.int("max-nodes-per-scaleup") < 0 {
        return Err(values.invalid("max-nodes-per-scaleup", "no node could ever be added; use 0 for no limit"));
    }
    Ok(ScaleUpSettings {
        expanders: values.read("expander", str::parse)?,
        max_nodes_per_scale_up: limit(values, "max-nodes-per-scaleup"),
        enforce_min_size: values.bool("enforce-node-group-min-size"),
        from_zero: values.bool("scale-up-from-zero"),
    })
}

/// Reads a count for which zero means no limit.
fn limit(values: &Values, name: &str) -> Option<u32> {
    Some(values.count(name)).filter(|limit| *limit > 0)
}

fn balancing(values: &Values) -> BalancingSettings {
    BalancingSettings {
        ignored_labels: values.list("balancing-ignore-label"),
        only_labels: values.list("balancing-label"),
        memory_ratio: values.float("memory-difference-ratio"),
        allocatable_ratio: values.float("max-allocatable-difference-ratio"),
        free_ratio: values.float("max-free-difference-ratio"),
    }
}

fn limits(values: &Values) -> Result<LimitSettings, Error> {
    Ok(LimitSettings {
        max_nodes: limit(values, "max-nodes-total"),
        cores: values.read("cores-total", formats::bounds)?,
        memory_gib: values.read("memory-total", formats::bounds)?,
        gpus: last_of_each_key(values.read_each("gpu-total", formats::gpu_limit)?),
    })
}

fn health(values: &Values) -> HealthSettings {
    HealthSettings {
        max_node_provision_time: values.duration("max-node-provision-time"),
        max_node_startup_time: values.duration("max-node-startup-time"),
        max_unready_percentage: values.float("max-total-unready-percentage"),
        ok_unready_count: values.count("ok-total-unready-count"),
        initial_backoff: values.duration("initial-node-group-backoff-duration"),
        max_backoff: values.duration("max-node-group-backoff-duration"),
        backoff_reset: values.duration("node-group-backoff-reset-timeout"),
        force_delete_unregistered: values.bool("force-delete-unregistered-nodes"),
    }
}

fn scale_down(values: &Values) -> ScaleDownSettings {
    ScaleDownSettings {
        enabled: values.bool("scale-down-enabled"),
        unready_enabled: values.bool("scale-down-unready-enabled"),
        utilization_threshold: values.float("scale-down-utilization-threshold"),
        gpu_utilization_threshold: values.float("scale-down-gpu-utilization-threshold"),
        ignore_daemonsets_utilization: values.bool("ignore-daemonsets-utilization"),
        ignore_mirror_pods_utilization: values.bool("ignore-mirror-pods-utilization"),
        unneeded_time: values.duration("scale-down-unneeded-time"),
        unready_time: values.duration("scale-down-unready-time"),
        delay_after_add: values.duration("scale-down-delay-after-add"),
        delay_after_delete: values.duration("scale-down-delay-after-delete"),
        delay_after_failure: values.duration("scale-down-delay-after-failure"),
        delays_are_local: values.bool("scale-down-delay-type-local"),
        recheck_timeout: values.duration("unremovable-node-recheck-timeout"),
        max_parallelism: values.count("max-scale-down-parallelism"),
        max_drain_parallelism: values.count("max-drain-parallelism"),
        max_soft_taint_changes: values.count("max-bulk-soft-taint-count"),
        candidate_ttl: values.duration("node-deletion-candidate-ttl"),
    }
}

fn drainability(values: &Values) -> DrainabilitySettings {
    DrainabilitySettings {
        skip_system_pods: values.bool("skip-nodes-with-system-pods"),
        system_pod_timeout: values.duration("blocking-system-pod-distruption-timeout"),
        skip_local_storage: values.bool("skip-nodes-with-local-storage"),
        skip_custom_controllers: values.bool("skip-nodes-with-custom-controller-pods"),
        min_replica_count: values.count("min-replica-count"),
        surge_timeout: values.bool("surge-lone-replicas").then(|| values.duration("surge-timeout")),
    }
}

fn removal(values: &Values) -> Result<RemovalSettings, Error> {
    let tiered = values.is_given("drain-priority-config");
    if tiered && values.is_given("max-graceful-termination-sec") {
        return Err(Error::Invalid(
            "--drain-priority-config and --max-graceful-termination-sec both limit grace periods; give only one".into(),
        ));
    }
    Ok(RemovalSettings {
        cordon: values.bool("cordon-node-before-terminating"),
        delay_after_taint: values.duration("node-delete-delay-after-taint"),
        max_grace: limit(values, "max-graceful-termination-sec").map(|seconds| Duration::from_secs(seconds.into())),
        drain_tiers: if tiered { values.read("drain-priority-config", formats::drain_tiers)? } else { Vec::new() },
        max_eviction_time: values.duration("max-pod-eviction-time"),
        evict_daemons_from_empty_nodes: values.bool("daemonset-eviction-for-empty-nodes"),
        evict_daemons_from_occupied_nodes: values.bool("daemonset-eviction-for-occupied-nodes"),
        deletion_delay_timeout: values.duration("node-deletion-delay-timeout"),
        batch_interval: values.duration("node-deletion-batcher-interval"),
        load_balancer_drain_time: values.duration("load-balancer-drain-time"),
    })
}

fn controller(values: &Values) -> Result<ControllerSettings, Error> {
    Ok(ControllerSettings {
        address: values.read("address", formats::listen_address)?,
        page: page(values)?,
        api: api(values)?,
        namespace: values.read("namespace", formats::object_name)?,
        status_config_map: status_config_map(values)?,
        record_duplicated_events: values.bool("record-duplicated-events"),
        per_group_metrics: values.bool("emit-per-nodegroup-metrics"),
        removal_latency_metric: values.bool("node-removal-latency-tracking-enabled"),
        serves_snapshots: values.bool("debugging-snapshot-enabled"),
        grpc_expander: extensions::grpc_expander(values)?,
        liveness: LivenessSettings {
            max_inactivity: values.duration("max-inactivity"),
            max_failing_time: values.duration("max-failing-time"),
            max_startup_time: values.duration("max-startup-time"),
        },
        lease: leader_election(values)?,
    })
}

fn status_config_map(values: &Values) -> Result<Option<String>, Error> {
    if !values.bool("write-status-configmap") {
        return Ok(None);
    }
    values.read("status-config-map-name", formats::object_name).map(Some)
}

fn leader_election(values: &Values) -> Result<Option<LeaseSettings>, Error> {
    if !values.bool("leader-elect") {
        return Ok(None);
    }
    // A dry run takes no Lease, but its Lease flags are still checked.
    let lease = lease(values)?;
    Ok(if values.bool("dry-run") { None } else { Some(lease) })
}

fn page(values: &Values) -> Result<Option<PageSettings>, Error> {
    if values.text("ui-address").is_empty() {
        return Ok(None);
    }
    let address = values.read("ui-address", formats::listen_address)?;
    Ok(Some(PageSettings { address, is_required: values.is_given("ui-address") }))
}

fn api(values: &Values) -> Result<ApiSettings, Error> {
    let qps = Some(values.float("kube-client-qps")).filter(|qps| *qps > 0.0);
    if qps.is_some() && values.int("kube-client-burst") < 0 {
        return Err(
            values.invalid("kube-client-burst", "no request could be sent; for no limit use --kube-client-qps=-1")
        );
    }
    Ok(ApiSettings {
        server: values.optional("kubernetes"),
        kubeconfig: values.optional("kubeconfig"),
        context: values.optional("context"),
        qps,
        burst: values.count("kube-client-burst"),
        lists_as_protobuf: values.optional::<String>("kube-api-content-type").as_deref() == Some(protobuf::MEDIA_TYPE),
    })
}

/// Checks client-go's rules: a leader must stop before another may take over, and must have time for a delayed retry
/// before that.
fn lease(values: &Values) -> Result<LeaseSettings, Error> {
    values.one_of("leader-elect-resource-lock", &["leases"])?;
    let lease = LeaseSettings {
        name: values.read("leader-elect-resource-name", formats::object_name)?,
        duration: values.duration("leader-elect-lease-duration"),
        renew_deadline: values.duration("leader-elect-renew-deadline"),
        retry_period: values.duration("leader-elect-retry-period"),
    };
    if lease.duration <= lease.renew_deadline {
        let deadline = format_duration(lease.renew_deadline);
        let cause = format!("it must be longer than --leader-elect-renew-deadline, which is {deadline}");
        return Err(values.invalid("leader-elect-lease-duration", cause));
    }
    if lease.renew_deadline <= lease.retry_period * 6 / 5 {
        let period = format_duration(lease.retry_period);
        let cause = format!("it must be longer than 1.2 times --leader-elect-retry-period, which is {period}");
        return Err(values.invalid("leader-elect-renew-deadline", cause));
    }
    if lease.retry_period.is_zero() {
        return Err(values.invalid("leader-elect-retry-period", "it must be above zero"));
    }
    Ok(lease)
}
