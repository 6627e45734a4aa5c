//! One term as leader: taking up what a predecessor left, and leaving things in order for a successor.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tideline_core::model::{Cluster, RESOURCES, SchedulerProfile};
use tideline_core::planner::{ExternalExpander, HAND_OVER_DELAY, Planner};
use tideline_input::settings::Settings;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep_until, timeout};
use tracing::warn;

use super::actuator::Actuator;
use super::events::{self, EventType, Subject};
use super::grpc::GrpcExpander;
use super::health::Health;
use super::leader::{Clock, Leader, Pace};
use super::lease::LeaseHolder;
use super::metrics::Metrics;
use super::overlay_watch::OverlayWatch;
use super::page;
use super::publisher::Publisher;
use super::status::{Contents, Document, StatusMap};
use super::view::View;
use super::watch::Watcher;
use crate::client::Lane;

/// Batches of decoded objects that may wait for the planner. Beyond that, the watches stop reading.
const BACKLOG: usize = 16;
/// Together with the hand-over delay and the Lease's release, these fit in a pod's default 30 s of grace.
const WIND_DOWN: Duration = Duration::from_secs(10);
const LAST_WRITE: Duration = Duration::from_secs(3);
const LAST_EVENTS: Duration = Duration::from_secs(1);

/// What flags name outside the cluster. It is checked at start, so that a standby fails too.
pub struct Equipment {
    pub overlays: Option<OverlayWatch>,
    pub profile: SchedulerProfile,
    pub expander: Option<GrpcExpander>,
}

pub struct Term {
    leader: Leader,
    watchers: JoinSet<()>,
    status: Option<(StatusMap, JoinHandle<()>)>,
    events: JoinHandle<()>,
    lease_holder: Option<LeaseHolder>,
}

impl Term {
    pub async fn begin(
        settings: &Settings,
        actuator: Actuator,
        (metrics, health, page_requests): (Arc<Metrics>, Health, mpsc::Receiver<page::Request>),
        (lease_holder, Equipment { overlays, profile, expander }): (Option<LeaseHolder>, Equipment),
        seed: u64,
    ) -> Self {
        let (controller, api, clock) = (&settings.controller, &actuator.api, Clock::start());
        metrics.begin_leading();
        health.begin_leading();
        let external_expander = expander.map(|expander| Box::new(expander) as Box<dyn ExternalExpander>);
        let mut planner = Planner::new(settings.planner.clone(), seed).with_external_expander(external_expander);

        let (contents, latest) = watch::channel(Contents { status: Document::initializing(clock.now()), memory: None });
        let (mut status, mut status_uid) = (None, watch::channel(None).1);
        if let Some(name) = &controller.status_config_map {
            let mut map = StatusMap::new(api.clone(), actuator.lease_guard.clone(), &controller.namespace, name);
            let recalled = match map.read_memory().await {
                Ok(memory) => {
                    memory.map_or(Ok(()), |text| planner.recall(&text, clock.now()).map_err(|error| error.to_string()))
                }
                Err(error) => Err(error.message),
            };
            if let Err(error) = recalled {
                if lease_holder.is_some() {
                    planner.wait_for_unknown_writes(clock.now());
                }
                warn!(
                    "cannot use the state in ConfigMap {name}, so timers restart and node shapes are learned again: {error}"
                );
            }
            status_uid = map.uid.subscribe();
            status = (!settings.planner.dry_run).then(|| (map.clone(), tokio::spawn(map.run(latest))));
        }

        let (sender, updates) = mpsc::channel(BACKLOG);
        let (mut view, mut watchers) =
            (View::new(Cluster::new(settings.planner.demand.cluster_options())), JoinSet::new());
        view.cluster.profile = profile;
        for resource in RESOURCES.iter().filter(|resource| settings.planner.watches(resource.kind)) {
            let watcher = Watcher::new(api.clone(), resource, &controller.namespace, sender.clone());
            watchers.spawn(watcher.run(view.expect(resource)));
        }
        if let Some(file) = overlays {
            view.cluster.file_overlays = file.overlays.clone();
            watchers.spawn(file.run(sender.clone()));
        }

        let (recorder, events) = events::channel(api.clone(), controller, status_uid);
        let leader = Leader {
            planner,
            publisher: Publisher::new(metrics, recorder, contents),
            page_requests,
            view,
            updates,
            actuator,
            health,
            clock,
            scan_interval: settings.planner.scan_interval,
            pace: Pace::default(),
        };
        let mut term = Self { leader, watchers, status, events: tokio::spawn(events.run()), lease_holder };
        term.announce("became leader");
        term
    }

    pub async fn run_until(&mut self, mut stop: impl Future<Output = ()> + Unpin) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                () = &mut stop => return Ok(()),
                _ = self.watchers.join_next() => bail!("a watch has stopped"),
                stepped = self.leader.step() => stepped?,
            }
            if self.events.is_finished() || self.status.as_ref().is_some_and(|(_, writer)| writer.is_finished()) {
                bail!("the writer of events or of the status has stopped");
            }
        }
    }

    /// Puts back the nodes that are being drained, and returns once a successor can safely take over.
    pub async fn end(mut self) {
        self.announce("stopped leading");
        let leader = &mut self.leader;
        leader.wind_down();
        let _ = timeout(WIND_DOWN, async { while !leader.is_at_rest() && leader.step().await.is_ok() {} }).await;

        let mut handed_over = false;
        if let Some((mut map, writer)) = self.status {
            writer.abort();
            let contents = Contents {
                memory: leader.planner.memory(leader.clock.now()),
                ..leader.publisher.status.borrow().clone()
            };
            let has_memory = contents.memory.is_some();
            let saved = matches!(timeout(LAST_WRITE, map.write(contents, Lane::Status)).await, Ok(Ok(())));
            handed_over = saved && has_memory && leader.is_at_rest();
        }
        // A successor that does not know of our last write could be misled by a read that does not show it yet.
        let quiet_from = leader
            .pace
            .last_cloud_write
            .filter(|_| !handed_over && self.lease_holder.is_some())
            .map(|at| at + HAND_OVER_DELAY);
        drop(self.leader);
        let _ = timeout(LAST_EVENTS, self.events).await;
        if let Some(at) = quiet_from {
            sleep_until(at).await;
        }
    }

    fn announce(&mut self, what: &str) {
        if let Some(LeaseHolder { identity, name, uid }) = self.lease_holder.clone() {
            let (message, now) = (format!("{identity} {what}"), self.leader.clock.now());
            self.leader.publisher.events.record(
                Subject::Lease { name, uid },
                EventType::Normal,
                "LeaderElection",
                &message,
                now,
            );
        }
    }
}
