//! Demand from objects other than pods: it makes their fake pods, and tells the objects what room those have found.

use super::buffers::Buffers;
use super::replicas::Replicas;
use super::requests::Requests;
use super::scalables::Scalables;
use super::{BatchResult, FakePodSets};
use crate::model::{Cluster, Kind, Time};
use crate::planner::groups::Group;
use crate::planner::settings::PlannerSettings;
use crate::planner::statuses::Statuses;
use crate::planner::types::{Outbox, Purpose, Report};

/// The planner's state for the three sources of fake pods.
#[derive(Clone, Default)]
pub(in crate::planner) struct PodInjector {
    replicas: Replicas,
    requests: Requests,
    buffers: Buffers,
}

impl PodInjector {
    /// Makes this scan's fake pods. Buffers come last, as their room is there to be used.
    pub fn fake_pod_sets(
        &mut self,
        cluster: &Cluster,
        settings: &PlannerSettings,
        report: &mut Report,
        out: &mut Outbox,
    ) -> FakePodSets {
        let mut fake_pod_sets = FakePodSets::default();
        let pending = report.unschedulable_pods + report.unprocessed_pods;
        report.injected_replicas =
            self.replicas.inject(cluster, &settings.demand, pending, &mut fake_pod_sets, out.now);
        if let Some(requests) = &settings.requests {
            self.requests.inject(cluster, requests, &mut fake_pod_sets, out);
        }
        self.buffers.inject(cluster, settings.buffers, &mut fake_pod_sets, out);
        fake_pod_sets
    }

    /// Notes how each set of fake pods fared. There are no `batch_results` if scaling has halted.
    pub fn record_results(
        &mut self,
        fake_pod_sets: &FakePodSets,
        batch_results: &[BatchResult],
        cluster: &Cluster,
        groups: &mut [Group],
        settings: &PlannerSettings,
        now: Time,
    ) {
        for (set, result) in fake_pod_sets.all.iter().zip(batch_results) {
            match set.purpose {
                Purpose::Request => self.requests.on_batch_result(set, result, cluster, groups, settings, now),
                Purpose::Buffer => self.buffers.on_batch_result(set, result),
                _ => {}
            }
        }
    }

    /// Sets the statuses of the ProvisioningRequests and CapacityBuffers, and announces those that have changed.
    pub fn publish_statuses(&mut self, settings: &PlannerSettings, statuses: &mut Statuses, out: &mut Outbox) {
        let mut changes = statuses.set(Kind::ProvisioningRequest, self.requests.statuses());
        changes.extend(statuses.set(Kind::CapacityBuffer, self.buffers.statuses()));
        if !settings.dry_run {
            out.notices.extend(changes);
        }
    }

    pub fn scalables(&mut self) -> &mut Scalables {
        &mut self.buffers.scalables
    }
}
