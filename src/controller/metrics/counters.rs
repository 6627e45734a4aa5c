//! Cluster Autoscaler's counters of scale-ups, scale-downs, evictions and errors.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tideline_core::planner::{Gpu, Notice};

use super::{Labels, labels};
use crate::controller::status::{codes, failure_code};

type Counts = Family<Labels, Counter>;

const LISTED_GPUS: [&str; 8] = [
    "nvidia-tesla-k80",
    "nvidia-tesla-p100",
    "nvidia-tesla-v100",
    "nvidia-tesla-t4",
    "nvidia-tesla-a100",
    "nvidia-a10g",
    "nvidia-l4",
    "nvidia-l40s",
];

/// The counters, which the planner's notices increase.
pub(super) struct Counters {
    errors: Counts,
    scaled_up: ByGpu,
    scaled_down: ByGpu,
    failed_scale_ups: ByGpu,
    failed_creations: Counts,
    evictions: Counts,
}

/// A counter with GPU labels, and its older twin that counts GPU nodes alone.
struct ByGpu {
    all: Counts,
    gpus_only: Counts,
}

impl ByGpu {
    fn add(&self, reason: Option<&str>, gpu: Option<&Gpu>, count: u32) {
        let name = gpu.map_or("", |gpu| match gpu.model.as_deref() {
            None => "generic",
            Some(_) if gpu.resource.is_empty() => "missing-gpu",
            Some(model) if LISTED_GPUS.contains(&model) => model,
            Some(_) => "not-listed",
        });
        let mut set = labels([("gpu_name", name), ("gpu_resource_name", gpu.map_or("", |gpu| &gpu.resource))]);
        set.extend(reason.map(|reason| ("reason", reason.to_owned())));
        if gpu.is_some() {
            self.gpus_only.get_or_create(&set).inc_by(count.into());
        }
        set.insert(0, ("dra_drivers", String::new()));
        self.all.get_or_create(&set).inc_by(count.into());
    }
}

impl Counters {
    pub fn new(registry: &mut Registry) -> Self {
        let mut counts = |name: &str, help: &str| {
            let family = Counts::default();
            registry.register(name, help, family.clone());
            family
        };
        let errors = counts("errors", "Loops that could not run");
        let evictions = counts("evicted_pods", "Evictions");
        let failed_creations = counts("failed_node_creations", "Nodes that were asked for and never came");
        let mut by_gpu = |all, gpus_only, help| ByGpu { all: counts(all, help), gpus_only: counts(gpus_only, help) };
        let counters = Self {
            scaled_up: by_gpu("scaled_up_nodes", "scaled_up_gpu_nodes", "Nodes asked for"),
            scaled_down: by_gpu("scaled_down_nodes", "scaled_down_gpu_nodes", "Nodes removed"),
            failed_scale_ups: by_gpu("failed_scale_ups", "failed_gpu_scale_ups", "Scale-ups that failed"),
            errors,
            failed_creations,
            evictions,
        };
        counters.start_at_zero();
        counters
    }

    /// An increase can only be seen in a series that was there before.
    fn start_at_zero(&self) {
        const ERRORS: [&str; 7] = [
            "cloudProviderError",
            "apiCallError",
            "internalError",
            "transientError",
            "configurationError",
            "nodeGroupDoesNotExistError",
            "unexpectedScaleDownStateError",
        ];
        for kind in ERRORS {
            self.errors.get_or_create(&labels([("type", kind)])).inc_by(0);
        }
        for result in ["succeeded", "failed"] {
            self.evictions.get_or_create(&labels([("eviction_result", result)])).inc_by(0);
        }
        self.scaled_up.add(None, None, 0);
        for reason in ["empty", "underutilized", "unready"] {
            self.scaled_down.add(Some(reason), None, 0);
        }
        for reason in [codes::RESIZE, "apiCallError", codes::TIMEOUT, codes::LAUNCH] {
            self.failed_scale_ups.add(Some(reason), None, 0);
            self.failed_creations.get_or_create(&labels([("reason", reason)])).inc_by(0);
        }
    }

    pub fn record_error(&self, kind: &str) {
        self.errors.get_or_create(&labels([("type", kind)])).inc();
    }

    pub fn on_notice(&self, notice: &Notice) {
        let evicted = |result| {
            self.evictions.get_or_create(&labels([("eviction_result", result)])).inc();
        };
        match notice {
            Notice::ScaledUp { resize, gpu, .. } => self.scaled_up.add(None, gpu.as_ref(), resize.nodes),
            Notice::ScaleUpFailed { nodes, failure, gpu, .. } => {
                self.failed_scale_ups.add(Some(failure_code(failure)), gpu.as_ref(), 1);
                self.failed_creations
                    .get_or_create(&labels([("reason", failure_code(failure))]))
                    .inc_by((*nodes).into());
            }
            Notice::NodeRemoved { removal, .. } => {
                self.scaled_down.add(Some(removal.reason.name()), removal.gpu.as_ref(), 1)
            }
            Notice::PodEvicted { awaited: true, .. } => evicted("succeeded"),
            Notice::EvictionFailed { .. } => evicted("failed"),
            _ => {}
        }
    }
}
