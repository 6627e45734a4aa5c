//! Demand from objects other than pods, and what those objects are told of it.

use super::buffers::Buffers;
use super::replicas::Replicas;
use super::requests::Requests;
use super::scalables::Scalables;
use super::{Lot, Wishes};
use crate::model::{Cluster, Kind};
use crate::planner::groups::Group;
use crate::planner::settings::PlannerSettings;
use crate::planner::statuses::Statuses;
use crate::planner::types::{Outbox, Purpose, Report};

#[derive(Default)]
pub(in crate::planner) struct Prospects {
    replicas: Replicas,
    requests: Requests,
    buffers: Buffers,
}

impl Prospects {
    /// Buffers come last, as their room is there to be used.
    pub fn wishes(
        &mut self,
        cluster: &Cluster,
        settings: &PlannerSettings,
        report: &mut Report,
        out: &mut Outbox,
    ) -> Wishes {
        let mut wishes = Wishes::default();
        let pending = report.unschedulable_pods + report.unprocessed_pods;
        report.imagined_replicas = self.replicas.wish(cluster, (&settings.demand, pending), &mut wishes, out.now);
        if let Some(requests) = &settings.requests {
            self.requests.wish(cluster, requests, &mut wishes, out);
        }
        self.buffers.wish(cluster, settings.buffers, &mut wishes, out);
        wishes
    }

    /// There are no `lots` if scaling has halted.
    pub fn settle(
        &mut self,
        (wishes, lots): (&Wishes, &[Lot]),
        (cluster, groups): (&Cluster, &mut [Group]),
        settings: &PlannerSettings,
        statuses: &mut Statuses,
        out: &mut Outbox,
    ) {
        for (wish, lot) in wishes.all.iter().zip(lots) {
            match (wish.purpose, &settings.requests) {
                (Purpose::Request, Some(requests)) => {
                    self.requests.on_lot((wish, lot), cluster, groups, (requests, &settings.health), out.now);
                }
                (Purpose::Buffer, _) => self.buffers.on_lot(wish, lot),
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
