//! The controller: it watches the cluster, wins the Lease, carries out the planner's actions, and reports on them.
//!
//! The planner runs on the main thread and everything that waits runs on others, so a long scan delays neither the
//! Lease nor the health check.

mod actuator;
mod analysis;
mod events;
mod grpc;
mod health;
mod leader;
mod lease;
mod metrics;
mod page;
mod provider;
mod publisher;
mod server;
mod standby;
mod status;
mod watch;

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, bail};
use tideline_input::files::scheduler_config::SchedulerConfig;
use tideline_input::flags::Invocation;
use tideline_output::logging;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tracing::{info, warn};

use self::actuator::Actuator;
use self::grpc::GrpcExpander;
use self::health::Health;
use self::leader::{Endpoints, Leadership};
use self::lease::{Election, Elector, LeaseGuard};
use self::metrics::Metrics;
use self::server::Snapshots;
use self::standby::Standby;
use self::watch::{OverlayWatch, Watches};
use crate::client::{Api, capture};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs until a signal, or until the Lease is lost.
pub fn run(invocation: &Invocation) -> anyhow::Result<()> {
    let invocation = &*with_borrowed_flags(invocation)?;
    logging::start(invocation);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(serve(invocation));
    runtime.shutdown_background();
    result
}

/// A dry run that names no groups takes the flags of the autoscaler that runs in the cluster.
fn with_borrowed_flags(invocation: &Invocation) -> anyhow::Result<Cow<'_, Invocation>> {
    if !invocation.settings.planner.dry_run || invocation.settings.cloud.names_groups() {
        return Ok(Cow::Borrowed(invocation));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut borrowed, notes) = runtime.block_on(capture::borrow_flags(invocation))?;
    borrowed.warnings.extend(notes);
    Ok(Cow::Owned(borrowed))
}

async fn serve(invocation: &Invocation) -> anyhow::Result<()> {
    let mut stop = Box::pin(stop_signal()?);
    let settings = &invocation.settings;
    let controller = &settings.controller;
    // The files that flags name are read first, so that a bad one ends the process before it has done anything.
    let overlays = settings.planner.pricing.overlay_file.clone().map(OverlayWatch::open).transpose()?;
    let scheduler = SchedulerConfig::read(settings.planner.scheduler_config_file.as_deref())?.with_warnings_logged();
    let expander = controller.grpc_expander.as_ref().map(GrpcExpander::new).transpose()?;
    let prometheus = invocation.prometheus.as_ref().map(tideline_prometheus::Client::new).transpose()?.map(Arc::new);
    let api = if settings.planner.dry_run {
        Api::connect_as_user(&controller.api).await?.0
    } else {
        Api::connect(&controller.api).await?
    };

    let metrics = Arc::new(Metrics::new(settings));
    let health = Health::new(controller.liveness);
    let listener = server::bind(&controller.address, "--address").await?;
    let election = tokio::sync::watch::Sender::new(Election::NotBegun);
    let page_requests = page::open(settings, election.subscribe()).await?;
    let snapshots = Arc::new(OnceLock::new());
    let server = tokio::spawn(server::serve(listener, Arc::clone(&metrics), health.clone(), Arc::clone(&snapshots)));

    let cloud = provider::connect(settings, &api, Arc::clone(&metrics)).await?;
    let mut invocation = invocation.clone();
    invocation.settings.planner.provider = tokio::select! {
        capabilities = provider::capabilities(&*cloud, settings) => capabilities.into(),
        () = &mut stop => return Ok(()),
    };
    let (invocation, settings) = (&invocation, &invocation.settings);
    if controller.serves_snapshots {
        snapshots.get_or_init(|| Snapshots::new(invocation.clone(), api.clone(), Arc::clone(&cloud)));
    }
    info!("tideline {} is serving on {}", crate::version::with_commit(), controller.address);

    let mut standby = Standby::new(Watches::start(settings, &api, scheduler.profile, overlays));
    let seed = std::hash::RandomState::new().hash_one(std::process::id());
    let mut elector =
        controller.lease.clone().map(|lease| Elector::new(api.clone(), lease, &controller.namespace, seed));
    let lease_guard = match &mut elector {
        Some(elector) => tokio::select! {
            lease_guard = elector.acquire(&health, &election) => lease_guard,
            Err(error) = standby.follow_the_cluster() => return Err(error),
            () = &mut stop => return Ok(()),
        },
        None if settings.planner.dry_run => {
            info!(
                "dry run: no Lease is taken, and nothing is written to the cluster or to {}",
                settings.planner.provider.words.cloud
            );
            LeaseGuard::none()
        }
        None => LeaseGuard::unlimited(),
    };
    election.send_replace(Election::Won);
    let lease_holder = elector.as_ref().map(Elector::lease_holder);
    let (resign, resigned) = oneshot::channel();
    let mut lease_task = tokio::spawn(keep_lease(elector, resigned));

    let lead = async {
        let actuator = Actuator {
            api,
            cloud: Arc::clone(&cloud),
            provider: Arc::clone(&settings.planner.provider),
            lease_guard,
            prometheus,
        };
        let endpoints = Endpoints { metrics, health, page_requests };
        let mut leadership =
            Leadership::begin(invocation, actuator, endpoints, standby, expander, lease_holder, seed).await;
        let stopped = leadership.run_until(&mut stop).await.inspect(|()| info!("stopping"));
        // A dry run that ends in an error has still gathered its evidence.
        stopped.and(leadership.publisher().print_verdict(invocation))?;
        leadership.end().await;
        if !settings.planner.dry_run {
            provider::close(&*cloud).await;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        lost = &mut lease_task => return lost?,
        _ = server => bail!("the HTTP server has stopped"),
        ended = lead => ended?,
    }
    let _ = resign.send(());
    lease_task.await?
}

/// Renews the Lease until told to resign. Fails if it is lost.
async fn keep_lease(elector: Option<Elector>, resigned: oneshot::Receiver<()>) -> anyhow::Result<()> {
    let Some(mut elector) = elector else { return Ok(resigned.await?) };
    tokio::select! {
        why = elector.hold() => bail!("lost the Lease: {why}"),
        resigned = resigned => resigned?,
    }
    match tokio::time::timeout(RELEASE_TIMEOUT, elector.release()).await {
        Ok(Ok(())) => info!("released the Lease"),
        Ok(Err(error)) => warn!("cannot release the Lease, so a successor waits for it to expire: {error}"),
        Err(_) => warn!("cannot release the Lease in time, so a successor waits for it to expire"),
    }
    Ok(())
}

/// Starts listening at once, and returns a future that ends at the first signal to stop.
fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut quit = listen(SignalKind::quit())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = quit.recv() => {}
        }
    })
}
