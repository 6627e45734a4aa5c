//! Leader election on Cluster Autoscaler's own Lease, so that the two never act together.
//!
//! The rules are those that every Kubernetes component follows: a rival may take over once the record has stood
//! unchanged for its duration by the rival's own clock, and every write is conditional on the version read.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use tideline_input::settings::LeaseSettings;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use super::health::Health;
use crate::client::{Api, ApiError, RequestClass};

/// Says whether this process may still write. It is asked just before each write, as the process may have been paused.
#[derive(Clone)]
pub struct LeaseGuard(Option<watch::Receiver<Instant>>);

impl LeaseGuard {
    /// A guard that always holds, for running without leader election.
    pub fn unlimited() -> Self {
        Self(None)
    }

    /// A guard that never holds, for a dry run.
    pub fn none() -> Self {
        Self(Some(watch::channel(Instant::now()).1))
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.borrow())
    }
}

/// Who holds which Lease. The `LeaderElection` events name both.
#[derive(Clone)]
pub struct LeaseHolder {
    pub identity: String,
    pub name: String,
    pub uid: Option<String>,
}

/// How far this process has come in the election. The status page shows it.
pub enum Election {
    NotBegun,
    Standby(Standby),
    /// This process leads, or runs without an election.
    Won,
}

/// What a standby has last seen of the Lease.
pub struct Standby {
    pub holder: Option<Holder>,
    /// Why the last attempt to read or take the Lease failed.
    pub problem: Option<String>,
}

/// The other process that holds the Lease. The times are by its clock.
pub struct Holder {
    pub identity: String,
    pub since: Option<jiff::Timestamp>,
    pub renewed_at: Option<jiff::Timestamp>,
}

impl Holder {
    /// The host name in an identity that [`Elector::new`] has made. A pod's host name is the pod's own name.
    pub fn host(&self) -> Option<&str> {
        let (host, nonce) = self.identity.rsplit_once('_')?;
        (nonce.len() == 8 && nonce.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(host)
    }
}

/// Acquires, renews and releases the Lease.
pub struct Elector {
    api: Api,
    settings: LeaseSettings,
    collection: String,
    identity: String,
    /// The Lease as last seen, and since when it has been unchanged.
    observed: Option<(Lease, Instant)>,
    /// Until when every `LeaseGuard` holds.
    valid_until: watch::Sender<Instant>,
}

impl Elector {
    pub fn new(api: Api, settings: LeaseSettings, namespace: &str, nonce: u64) -> Self {
        // A restarted container must not pass for its predecessor, whose last writes may still be landing.
        let identity = format!("{}_{:08x}", gethostname::gethostname().to_string_lossy(), nonce as u32);
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        Self { api, settings, collection, identity, observed: None, valid_until: watch::Sender::new(Instant::now()) }
    }

    /// Waits until this process holds the Lease. It logs why it waits whenever that changes.
    pub async fn acquire(&mut self, health: &Health, election: &watch::Sender<Election>) -> LeaseGuard {
        let mut last_message = String::new();
        loop {
            let attempt = timeout(self.settings.renew_deadline, self.try_hold()).await;
            let name = &self.settings.name;
            let is_standby = matches!(attempt, Ok(Ok(false)));
            let is_denied = matches!(&attempt, Ok(Err(error)) if error.is(403));
            let lost_a_race = matches!(&attempt, Ok(Err(error)) if error.is(409));
            let message = match attempt {
                Ok(Ok(true)) => break,
                Ok(Ok(false)) => format!("standing by: Lease {name} is held by {}", self.holder()),
                // Another replica wrote first, which is not worth a line in the log.
                Ok(Err(_)) if lost_a_race => last_message.clone(),
                Ok(Err(error)) if is_denied => {
                    format!("missing permission to get, create and update Lease {name}: {error}")
                }
                Ok(Err(error)) => format!("cannot reach Lease {name}, and will keep trying: {error}"),
                Err(_) => format!("cannot reach Lease {name} in time, and will keep trying"),
            };
            health.set_problem(is_denied.then(|| message.clone()));
            let problem = (!is_standby && !lost_a_race).then(|| message.clone());
            let holder = self.other_holder().filter(|_| !lost_a_race);
            election.send_replace(Election::Standby(Standby { holder, problem }));
            if message != last_message {
                if is_standby {
                    info!("{message}");
                } else {
                    warn!("{message}");
                }
                last_message = message;
            }
            sleep(self.settings.retry_period).await;
        }
        health.set_problem(None);
        info!("leading as {}", self.identity);
        LeaseGuard(Some(self.valid_until.subscribe()))
    }

    /// Renews the Lease until it is lost, and returns why.
    pub async fn hold(&mut self) -> String {
        let mut last_error = "no answer".to_owned();
        loop {
            let deadline = *self.valid_until.borrow();
            sleep_until(deadline.min(Instant::now() + self.settings.retry_period)).await;
            let expired = Instant::now() >= deadline;
            // `timeout_at` polls its future once even after the deadline, and no request may be sent then.
            let renewal = async { if expired { std::future::pending().await } else { self.try_hold().await } };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(true)) => {}
                Ok(Ok(false)) => {
                    self.valid_until.send_replace(Instant::now());
                    return format!("it is now held by {}", self.holder());
                }
                Ok(Err(error)) => last_error = error.message,
                Err(_) => return format!("it could not be renewed within --leader-elect-renew-deadline: {last_error}"),
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        self.valid_until.send_replace(Instant::now());
        let mut lease: Lease = self.api.get(RequestClass::Lease, &self.path()).await?;
        let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
        else {
            return Ok(());
        };
        spec.holder_identity = Some(String::new());
        spec.lease_duration_seconds = Some(1);
        self.api.write::<Lease>(RequestClass::Lease, Method::PUT, &self.path(), &lease).await.map(drop)
    }

    pub fn lease_holder(&self) -> LeaseHolder {
        let uid = self.lease().and_then(|lease| lease.metadata.uid.clone());
        LeaseHolder { identity: self.identity.clone(), name: self.settings.name.clone(), uid }
    }

    fn lease(&self) -> Option<&Lease> {
        self.observed.as_ref().map(|(lease, _)| lease)
    }

    /// Takes or renews the Lease. Returns false if another process holds it.
    async fn try_hold(&mut self) -> Result<bool, ApiError> {
        let started = Instant::now();
        let lease = match self.renew_as_last_seen().await? {
            Some(renewed) => renewed,
            None => {
                let Some(free) = self.read_if_free().await? else { return Ok(false) };
                self.claim(free).await?
            }
        };
        self.observed = Some((lease, Instant::now()));
        self.valid_until.send_replace(started + self.settings.renew_deadline);
        Ok(true)
    }

    /// Renews the Lease without reading it first. Returns `None` if it was not ours when last seen, or has changed
    /// since.
    async fn renew_as_last_seen(&self) -> Result<Option<Lease>, ApiError> {
        let Some(lease) = self.lease() else { return Ok(None) };
        if self.holder() != self.identity {
            return Ok(None);
        }
        match self.claim(lease.clone()).await {
            Err(error) if error.is(409) || error.is(404) => Ok(None),
            renewed => renewed.map(Some),
        }
    }

    /// Reads the Lease, and returns it if this process may claim it.
    async fn read_if_free(&mut self) -> Result<Option<Lease>, ApiError> {
        let lease: Lease = match self.api.get(RequestClass::Lease, &self.path()).await {
            Err(error) if error.is(404) => {
                let metadata = ObjectMeta { name: Some(self.settings.name.clone()), ..ObjectMeta::default() };
                // A holder whose Lease was deleted goes on acting until its next renewal.
                return Ok(self.is_free().then_some(Lease { metadata, spec: None }));
            }
            read => read?,
        };
        let unchanged_since = match &self.observed {
            Some((known, since)) if known.spec == lease.spec => *since,
            _ => Instant::now(),
        };
        self.observed = Some((lease.clone(), unchanged_since));
        Ok(self.is_free().then_some(lease))
    }

    fn is_free(&self) -> bool {
        let Some((lease, since)) = &self.observed else { return true };
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        self.holder().is_empty()
            || self.holder() == self.identity
            || since.elapsed() >= Duration::from_secs(seconds.max(0) as u64)
    }

    /// Writes the Lease with this process as its holder, and creates it if it does not exist.
    async fn claim(&self, mut lease: Lease) -> Result<Lease, ApiError> {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let before = lease.spec.take();
        let mut spec = before.clone().unwrap_or_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            let transitions = before.map_or(0, |before| before.lease_transitions.unwrap_or(0).saturating_add(1));
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(transitions);
        }
        let seconds = self.settings.duration.as_secs_f64().ceil() as i32;
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(seconds),
            renew_time: now,
            ..spec
        });
        match lease.metadata.resource_version {
            Some(_) => self.api.write(RequestClass::Lease, Method::PUT, &self.path(), &lease).await,
            None => self.api.write(RequestClass::Lease, Method::POST, &self.collection, &lease).await,
        }
    }

    fn holder(&self) -> &str {
        self.lease().and_then(|lease| lease.spec.as_ref()?.holder_identity.as_deref()).unwrap_or_default()
    }

    fn other_holder(&self) -> Option<Holder> {
        let spec = self.lease()?.spec.as_ref()?;
        let identity = spec.holder_identity.clone().filter(|holder| !holder.is_empty() && *holder != self.identity)?;
        let time = |time: &Option<MicroTime>| time.as_ref().map(|time| time.0);
        Some(Holder { identity, since: time(&spec.acquire_time), renewed_at: time(&spec.renew_time) })
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.settings.name)
    }
}
