//! The time for which this process leads: it restores the last leader's state, runs the main loop, and hands over to
//! the next leader.

mod clock;
mod main_loop;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tideline_core::explain::Summary;
use tideline_core::planner::{ExternalExpander, HAND_OVER_DELAY, Planner};
use tideline_input::flags::Invocation;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep_until, timeout};
use tracing::warn;

use self::clock::Clock;
use self::main_loop::{LoopState, MainLoop};
use super::actuator::Actuator;
use super::events::{self, EventType, Subject};
use super::grpc::GrpcExpander;
use super::health::Health;
use super::lease::LeaseHolder;
use super::metrics::Metrics;
use super::page;
use super::publisher::{CommandKeys, Publisher};
use super::standby::Standby;
use super::status::{Document, StatusConfigMap, StatusContents};
use crate::client::RequestClass;
use crate::history::SharedHistory;

/// Together with the hand-over delay and the Lease's release, these fit in a pod's default 30 s of grace.
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const LAST_EVENTS_TIMEOUT: Duration = Duration::from_secs(1);

/// The leader's side of the HTTP endpoints, which a standby serves too.
pub struct Endpoints {
    pub metrics: Arc<Metrics>,
    pub health: Health,
    pub page_requests: mpsc::Receiver<page::Request>,
}

/// The main loop and the tasks that run only while this process leads.
pub struct Leadership {
    main_loop: MainLoop,
    /// The status ConfigMap and the task that writes it. A dry run has neither.
    status: Option<(StatusConfigMap, JoinHandle<()>)>,
    events: JoinHandle<()>,
    /// This is `None` without leader election.
    lease_holder: Option<LeaseHolder>,
}

impl Leadership {
    /// Restores the saved state, and starts the writers of the status and of events.
    pub async fn begin(
        invocation: &Invocation,
        actuator: Actuator,
        endpoints: Endpoints,
        standby: Standby,
        expander: Option<GrpcExpander>,
        lease_holder: Option<LeaseHolder>,
        seed: u64,
    ) -> Self {
        let Endpoints { metrics, health, page_requests } = endpoints;
        let Standby { mut watches, latency } = standby;
        let settings = &invocation.settings;
        let controller = &settings.controller;
        let api = &actuator.api;
        let clock = Clock::start();
        metrics.begin_leading();
        health.begin_leading();
        watches.view.begin_leading(clock.now());
        let external_expander = expander.map(|expander| Box::new(expander) as Box<dyn ExternalExpander>);
        let mut planner = Planner::new(settings.planner.clone(), seed).with_external_expander(external_expander);

        let mut initializing = StatusContents::new(Document::initializing(clock.now()));
        let mut command_keys = CommandKeys::new(invocation, lease_holder.as_ref());
        command_keys.watch_problems = watches.view.problems();
        command_keys.update(&mut initializing, Summary::default(), &planner, clock.now());
        let (status_sender, status_receiver) = watch::channel(initializing);
        let history = SharedHistory::new(clock.now());
        let mut status = None;
        let mut status_uid = watch::channel(None).1;
        if let Some(name) = &controller.status_config_map {
            let stored = (!settings.planner.dry_run).then(|| history.clone());
            let mut map =
                StatusConfigMap::new(api.clone(), actuator.lease_guard.clone(), &controller.namespace, name, stored);
            if let Err(error) = restore_state(&mut planner, &mut map, clock).await {
                if lease_holder.is_some() {
                    planner.wait_for_unknown_writes(clock.now());
                }
                warn!(
                    "cannot use the state in ConfigMap {name}, so timers restart and node shapes are learned again: {error}"
                );
            }
            status_uid = map.uid.subscribe();
            if !settings.planner.dry_run {
                status = Some((map.another_writer(), tokio::spawn(map.run(status_receiver))));
            }
        }

        let (recorder, events) = events::channel(api.clone(), controller, status_uid);
        let main_loop = MainLoop {
            planner,
            publisher: Publisher::new(metrics, recorder, status_sender, history, command_keys, latency),
            page_requests,
            watches,
            actuator,
            health,
            clock,
            scan_interval: settings.planner.scan_interval,
            state: LoopState::default(),
        };
        let mut leadership = Self { main_loop, status, events: tokio::spawn(events.run()), lease_holder };
        leadership.announce("became leader");
        leadership.record_leadership(true);
        leadership
    }

    /// Runs the main loop until `stop` ends. Fails if one of the leader's tasks does.
    pub async fn run_until(&mut self, mut stop: impl Future<Output = ()> + Unpin) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                () = &mut stop => return Ok(()),
                stepped = self.main_loop.step() => stepped?,
            }
            if self.events.is_finished() || self.status.as_ref().is_some_and(|(_, writer)| writer.is_finished()) {
                bail!("the writer of events or of the status has stopped");
            }
        }
    }

    pub fn publisher(&self) -> &Publisher {
        &self.main_loop.publisher
    }

    /// Puts back the nodes that are being drained, and returns once a successor can safely take over.
    pub async fn end(mut self) {
        self.announce("stopped leading");
        let main_loop = &mut self.main_loop;
        main_loop.wind_down();
        let _ =
            timeout(WIND_DOWN_TIMEOUT, async { while !main_loop.is_at_rest() && main_loop.step().await.is_ok() {} })
                .await;
        self.record_leadership(false);

        let main_loop = &mut self.main_loop;
        main_loop.publisher.command_keys.stop();
        main_loop.publisher.update_summary_if_due(
            &main_loop.watches.view.cluster,
            &main_loop.planner,
            main_loop.clock.now(),
        );

        let mut handed_over = false;
        if let Some((mut map, writer)) = self.status {
            writer.abort();
            main_loop.publisher.recorder.history().encode();
            let contents = StatusContents {
                saved_state: main_loop.planner.saved_state(main_loop.clock.now()),
                ..main_loop.publisher.status.borrow().clone()
            };
            let has_state = contents.saved_state.is_some();
            let saved =
                matches!(timeout(LAST_WRITE_TIMEOUT, map.write(contents, RequestClass::Status)).await, Ok(Ok(())));
            handed_over = saved && has_state && main_loop.is_at_rest();
        }
        // A successor that does not know of our last write could be misled by a read that does not show it yet.
        let must_wait = !handed_over && self.lease_holder.is_some();
        let last_cloud_write = main_loop.state.last_cloud_write;
        drop(self.main_loop);
        let _ = timeout(LAST_EVENTS_TIMEOUT, self.events).await;
        if must_wait && let Some(written_at) = last_cloud_write {
            sleep_until(written_at + HAND_OVER_DELAY).await;
        }
    }

    /// Adds a change of leader to the history.
    fn record_leadership(&mut self, has_begun: bool) {
        let MainLoop { planner, publisher, clock, .. } = &mut self.main_loop;
        if !planner.settings().dry_run {
            let host = || gethostname::gethostname().to_string_lossy().into_owned();
            let identity = self.lease_holder.as_ref().map_or_else(host, |holder| holder.identity.clone());
            publisher.recorder.on_leadership(&identity, has_begun, clock.now());
        }
    }

    /// Records a `LeaderElection` event on the Lease.
    fn announce(&mut self, what: &str) {
        if let Some(LeaseHolder { identity, name, uid }) = self.lease_holder.clone() {
            let message = format!("{identity} {what}");
            let now = self.main_loop.clock.now();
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

/// Gives the planner the state that the last leader saved, if there is any.
async fn restore_state(planner: &mut Planner, map: &mut StatusConfigMap, clock: Clock) -> Result<(), String> {
    match map.read_saved_state().await.map_err(|error| error.message)? {
        Some(text) => planner.restore(&text, clock.now()).map_err(|error| error.to_string()),
        None => Ok(()),
    }
}
