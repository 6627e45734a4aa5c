//! One term as leader: taking up what a predecessor left, and leaving things in order for a successor.

mod main_loop;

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

use self::main_loop::{Clock, LoopState, MainLoop};
use super::actuator::Actuator;
use super::events::{self, EventType, Subject};
use super::grpc::GrpcExpander;
use super::health::Health;
use super::lease::LeaseHolder;
use super::metrics::Metrics;
use super::page;
use super::publisher::Publisher;
use super::status::{Document, StatusConfigMap, StatusContents};
use super::watch::{OverlayWatch, View, Watcher};
use crate::client::RequestClass;

/// Batches of decoded objects that may wait for the planner. Beyond that, the watches stop reading.
const MAX_QUEUED_UPDATES: usize = 16;
/// Together with the hand-over delay and the Lease's release, these fit in a pod's default 30 s of grace.
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const LAST_EVENTS_TIMEOUT: Duration = Duration::from_secs(1);

/// What flags name outside the cluster. It is checked at start, so that a standby fails too.
pub struct StartupResources {
    pub overlays: Option<OverlayWatch>,
    pub profile: SchedulerProfile,
    pub expander: Option<GrpcExpander>,
}

pub struct Leadership {
    main_loop: MainLoop,
    watchers: JoinSet<()>,
    status: Option<(StatusConfigMap, JoinHandle<()>)>,
    events: JoinHandle<()>,
    lease_holder: Option<LeaseHolder>,
}

impl Leadership {
    pub async fn begin(
        settings: &Settings,
        actuator: Actuator,
        (metrics, health, page_requests): (Arc<Metrics>, Health, mpsc::Receiver<page::Request>),
        (lease_holder, StartupResources { overlays, profile, expander }): (Option<LeaseHolder>, StartupResources),
        seed: u64,
    ) -> Self {
        let (controller, api, clock) = (&settings.controller, &actuator.api, Clock::start());
        metrics.begin_leading();
        health.begin_leading();
        let external_expander = expander.map(|expander| Box::new(expander) as Box<dyn ExternalExpander>);
        let mut planner = Planner::new(settings.planner.clone(), seed).with_external_expander(external_expander);

        let (contents, latest) =
            watch::channel(StatusContents { status: Document::initializing(clock.now()), saved_state: None });
        let (mut status, mut status_uid) = (None, watch::channel(None).1);
        if let Some(name) = &controller.status_config_map {
            let mut map = StatusConfigMap::new(api.clone(), actuator.lease_guard.clone(), &controller.namespace, name);
            let recalled = match map.read_saved_state().await {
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

        let (sender, updates) = mpsc::channel(MAX_QUEUED_UPDATES);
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
        let main_loop = MainLoop {
            planner,
            publisher: Publisher::new(metrics, recorder, contents),
            page_requests,
            view,
            updates,
            actuator,
            health,
            clock,
            scan_interval: settings.planner.scan_interval,
            state: LoopState::default(),
        };
        let mut leadership = Self { main_loop, watchers, status, events: tokio::spawn(events.run()), lease_holder };
        leadership.announce("became leader");
        leadership
    }

    pub async fn run_until(&mut self, mut stop: impl Future<Output = ()> + Unpin) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                () = &mut stop => return Ok(()),
                _ = self.watchers.join_next() => bail!("a watch has stopped"),
                stepped = self.main_loop.step() => stepped?,
            }
            if self.events.is_finished() || self.status.as_ref().is_some_and(|(_, writer)| writer.is_finished()) {
                bail!("the writer of events or of the status has stopped");
            }
        }
    }

    /// Puts back the nodes that are being drained, and returns once a successor can safely take over.
    pub async fn end(mut self) {
        self.announce("stopped leading");
        let main_loop = &mut self.main_loop;
        main_loop.wind_down();
        let _ =
            timeout(WIND_DOWN_TIMEOUT, async { while !main_loop.is_at_rest() && main_loop.step().await.is_ok() {} })
                .await;

        let mut handed_over = false;
        if let Some((mut map, writer)) = self.status {
            writer.abort();
            let contents = StatusContents {
                saved_state: main_loop.planner.memory(main_loop.clock.now()),
                ..main_loop.publisher.status.borrow().clone()
            };
            let has_memory = contents.saved_state.is_some();
            let saved =
                matches!(timeout(LAST_WRITE_TIMEOUT, map.write(contents, RequestClass::Status)).await, Ok(Ok(())));
            handed_over = saved && has_memory && main_loop.is_at_rest();
        }
        // A successor that does not know of our last write could be misled by a read that does not show it yet.
        let quiet_from = main_loop
            .state
            .last_cloud_write
            .filter(|_| !handed_over && self.lease_holder.is_some())
            .map(|at| at + HAND_OVER_DELAY);
        drop(self.main_loop);
        let _ = timeout(LAST_EVENTS_TIMEOUT, self.events).await;
        if let Some(at) = quiet_from {
            sleep_until(at).await;
        }
    }

    fn announce(&mut self, what: &str) {
        if let Some(LeaseHolder { identity, name, uid }) = self.lease_holder.clone() {
            let (message, now) = (format!("{identity} {what}"), self.main_loop.clock.now());
            self.main_loop.publisher.events.record(
                Subject::Lease { name, uid },
                EventType::Normal,
                "LeaderElection",
                &message,
                now,
            );
        }
    }
}
