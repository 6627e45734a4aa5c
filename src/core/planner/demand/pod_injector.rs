//! Demand from objects other than pods, and what those objects are told of it.

use super::buffers::Buffers;
use super::replicas::Replicas;
use super::requests::Requests;
use super::scalables::Scalables;
use super::{BatchResult, FakePodSets};
use crate::model::{Cluster, Kind};
use crate::planner::groups::Group;
use crate::planner::settings::PlannerSettings;
use crate::planner::statuses::Statuses;
use crate::planner::types::{Outbox, Purpose, Report};

#[derive(Default)]
pub(in crate::planner) struct PodInjector {
    replicas: Replicas,
    requests: Requests,
    buffers: Buffers,
}

impl PodInjector {
    /// Buffers come last, as their room is there to be used.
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
            self.replicas.wish(cluster, (&settings.demand, pending), &mut fake_pod_sets, out.now);
        if let Some(requests) = &settings.requests {
            self.requests.wish(cluster, requests, &mut fake_pod_sets, out);
        }
        self.buffers.wish(cluster, settings.buffers, &mut fake_pod_sets, out);
        fake_pod_sets
    }

    /// There are no `batch_results` if scaling has halted.
    pub fn settle(
        &mut self,
        (fake_pod_sets, batch_results): (&FakePodSets, &[BatchResult]),
        (cluster, groups): (&Cluster, &mut [Group]),
        settings: &PlannerSettings,
        statuses: &mut Statuses,
        out: &mut Outbox,
    ) {
        for (wish, result) in fake_pod_sets.all.iter().zip(batch_results) {
            match (wish.purpose, &settings.requests) {
                (Purpose::Request, Some(requests)) => {
                    self.requests.on_lot((wish, result), cluster, groups, (requests, &settings.health), out.now);
                }
                (Purpose::Buffer, _) => self.buffers.on_lot(wish, result),
                _ => {}
            }
        }
        let mut news = statuses.set(Kind::ProvisioningRequest, self.requests.statuses());
        news.extend(statuses.set(Kind::CapacityBuffer, self.buffers.statuses()));
        out.notices.extend(news.into_iter().filter(|_| !settings.dry_run));
    }

    pub fn scalables(&mut self) -> &mut Scalables {
        &mut self.buffers.scalables
    }
}
