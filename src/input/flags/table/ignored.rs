//! Cluster Autoscaler's flags that change nothing here. They are accepted so that its command lines run unedited.

use super::Kind::{Bool, Commas, Duration, Float, Int, Text};
use super::{Effect, NoEffectReason, Topic, flag};

const EFFORT: &str = "Limits on the time and work that Cluster Autoscaler spends on a scan";
const CLOUDS: &str = "Other clouds";
const LOGS: &str = "Go's logging libraries";
const GO: &str = "Other Go libraries";
const NEW_GROUPS: &str = "Creating node groups";

/// A flag without effect has its subject in place of help, and the docs list such flags by subject.
#[rustfmt::skip]
pub const TOPICS: &[Topic] = &[
    Topic { title: "Always on", effect: Effect::AlwaysOn, flags: &[
        flag("enable-csi-node-aware-scheduling", Bool, "false", "Tideline always counts a new node's volume limits"),
        flag("salvo-scale-up", Bool, "false", "Tideline always scales up for all pending pods in one scan"),
        flag("parallel-scale-up", Bool, "false", "Tideline always resizes each group, even if resizing another fails"),
        flag("check-capacity-batch-processing", Bool, "false",
            "Tideline always answers every ProvisioningRequest in one scan"),
        flag("scaleup-simulation-for-skipped-node-groups-enabled", Bool, "false",
            "Tideline always reports whether a pod would fit a group that cannot grow"),
    ]},
    Topic { title: "Not applicable", effect: Effect::None(NoEffectReason::NotApplicable), flags: &[
        flag("max-binpacking-time", Duration, "5m", EFFORT),
        flag("max-nodegroup-binpacking-duration", Duration, "10s", EFFORT),
        flag("fastpath-binpacking-enabled", Bool, "false", EFFORT),
        flag("salvo-scale-up-budget", Duration, "1m", EFFORT),
        flag("scale-down-simulation-timeout", Duration, "30s", EFFORT),
        flag("scale-down-non-empty-candidates-count", Int, "30", EFFORT),
        flag("scale-down-candidates-pool-ratio", Float, "0.1", EFFORT),
        flag("scale-down-candidates-pool-min-count", Int, "50", EFFORT),
        flag("max-bulk-soft-taint-time", Duration, "3s", EFFORT),
        flag("predicate-parallelism", Int, "4", EFFORT),
        flag("cluster-snapshot-parallelism", Int, "16", EFFORT),
        flag("check-capacity-provisioning-request-max-batch-size", Int, "10", EFFORT),
        flag("check-capacity-provisioning-request-batch-timebox", Duration, "10s", EFFORT),
        flag("provisioning-request-max-backoff-cache-size", Int, "1000", EFFORT),
        flag("enable-graceful-degradation", Bool, "false", EFFORT),
        flag("pending-pods-batching-timeout", Duration, "4m", EFFORT),
        flag("enable-inter-pod-affinity-hostname-fast-path", Bool, "false", EFFORT),
        flag("max-node-skip-eval-time-tracker-enabled", Bool, "false",
            "A gauge of the nodes that a scan had no time for. Tideline looks at every node in every scan"),
        flag("dynamic-node-delete-delay-after-taint-enabled", Bool, "false",
            "Estimating how far the watches lag. Tideline instead reads a node's pods again after it taints the node"),
        flag("capacity-buffer-pod-dry-run-enabled", Bool, "true",
            "Passing a buffer's template through admission, which needs permission to create pods in every namespace. \
             For a `scalableRef`, Tideline copies a pod that has been admitted"),
        flag("user-agent", Text("TEXT"), "cluster-autoscaler", CLOUDS),
        flag("regional", Bool, "false", CLOUDS),
        flag("gce-concurrent-refreshes", Int, "1", CLOUDS),
        flag("gce-mig-instances-min-refresh-wait-time", Duration, "5s", CLOUDS),
        flag("bulk-mig-instances-listing-enabled", Bool, "false", CLOUDS),
        flag("cloud-provider-gce-lb-src-cidrs", Text("CIDR,..."), "", CLOUDS),
        flag("cloud-provider-gce-l7lb-src-cidrs", Text("CIDR,..."), "", CLOUDS),
        flag("async-node-groups", Bool, "false", CLOUDS),
        flag("force-delete-failed-nodes", Bool, "false", CLOUDS),
        flag("leader-elect-resource-namespace", Text("NAME"), "", "The Lease's namespace, which is `--namespace`"),
        flag("profiling", Bool, "false", GO),
        flag("feature-gates", Commas("NAME=BOOL,..."), "", GO),
        flag("logtostderr", Bool, "true", LOGS),
        flag("alsologtostderr", Bool, "false", LOGS),
        flag("alsologtostderrthreshold", Text("SEVERITY"), "INFO", LOGS),
        flag("stderrthreshold", Text("SEVERITY"), "INFO", LOGS),
        flag("legacy-stderr-threshold-behavior", Bool, "false", LOGS),
        flag("log-dir", Text("DIRECTORY"), "", LOGS),
        flag("log-file", Text("FILE"), "", LOGS),
        flag("log-file-max-size", Int, "1800", LOGS),
        flag("log-backtrace-at", Text("FILE:LINE"), ":0", LOGS),
        flag("add-dir-header", Bool, "false", LOGS),
        flag("skip-headers", Bool, "false", LOGS),
        flag("skip-log-headers", Bool, "false", LOGS),
        flag("one-output", Bool, "false", LOGS),
        flag("vmodule", Text("FILE=LEVEL,..."), "", LOGS),
        flag("scheduler-verbosity", Int, "0", LOGS),
        flag("log-flush-frequency", Duration, "5s", LOGS),
        flag("log-text-split-stream", Bool, "false", LOGS),
        flag("log-text-info-buffer-size", Text("QUANTITY"), "0", LOGS),
        flag("log-json-split-stream", Bool, "false", LOGS),
        flag("log-json-info-buffer-size", Text("QUANTITY"), "0", LOGS),
    ]},
    Topic { title: "Removed from Cluster Autoscaler", effect: Effect::None(NoEffectReason::Removed), flags: &[
        flag("max-empty-bulk-delete", Int, "10", "Removing empty nodes; use `--max-scale-down-parallelism`"),
        flag("parallel-drain", Bool, "true", "Draining nodes in parallel; use `--max-drain-parallelism`"),
        flag("node-autoprovisioning-enabled", Bool, "false", NEW_GROUPS),
        flag("max-autoprovisioned-node-group-count", Int, "15", NEW_GROUPS),
        flag("gce-expander-ephemeral-storage-support", Bool, "true", CLOUDS),
    ]},
];
