//! Calls to the Kubernetes API server, each with a timeout and within `--kube-client-qps`.

pub mod capture;
pub mod compressed;
mod connection;
mod controllers_groups;
mod for_providers;
mod item_splitter;
mod listing;
#[cfg(feature = "clusterapi")]
mod management;
mod pod_templates;
pub mod published;
#[cfg(test)]
mod tests;
mod throttle;
mod trust;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::StatusDetails;
use kube::api::WatchParams;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
pub use listing::Listing;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use throttle::RequestClass;
use tideline_core::decode::protobuf;
use tideline_core::model::{Kind, Resource};
use tideline_input::flags::Invocation;
use tideline_input::settings::ApiSettings;

use self::connection::Connection;
use self::throttle::Throttle;

/// The limit for a whole call, or for each chunk of a long response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// As in client-go, a call that is answered with 429 and `Retry-After` is repeated this often at most.
const MAX_RETRIES: u32 = 10;
const JSON: &str = "application/json";

/// A connection to the API server. Its clones share one rate limit.
#[derive(Clone)]
pub struct Api {
    connection: Arc<Connection>,
    /// The API server's host and port, for messages.
    server: Arc<str>,
    /// For each kind that has been listed, the version that the cluster serves.
    served: Arc<Mutex<BTreeMap<Kind, Resource>>>,
    throttle: Arc<Throttle>,
    read_only: bool,
    lists_as_protobuf: bool,
}

/// A failed call to the API server.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, or `None` if there was no response.
    pub status: Option<u16>,
    pub message: String,
    /// The codes of the causes that the server listed, such as `NamespaceTerminating`.
    causes: Vec<String>,
}

impl ApiError {
    /// An error that did not come from the server.
    pub fn local(message: impl Into<String>) -> Self {
        Self { status: None, message: message.into(), causes: Vec::new() }
    }

    pub fn has_cause(&self, cause: &str) -> bool {
        self.causes.iter().any(|listed| listed == cause)
    }

    pub fn is(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    /// Whether a missing permission, a quota or an admission rule has refused the call, and so will refuse the next too.
    pub fn is_a_refusal(&self) -> bool {
        [400, 403, 422].into_iter().any(|status| self.is(status))
    }

    /// An error without an HTTP status, which keeps only the root cause.
    pub fn other(error: impl Into<anyhow::Error>) -> Self {
        Self::local(error.into().root_cause().to_string())
    }

    /// Reads the `Status` object that the server answers a failure with.
    pub fn from_status(status: Option<u16>, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Status {
            code: Option<u16>,
            message: String,
            details: Option<StatusDetails>,
        }
        let json = protobuf::status_as_json(body);
        match serde_json::from_slice::<Status>(json.as_deref().unwrap_or(body)) {
            Ok(Status { code, message, details }) => {
                let causes = details.and_then(|details| details.causes).unwrap_or_default();
                let causes = causes.into_iter().filter_map(|cause| cause.reason).collect();
                Self { status: status.or(code), message, causes }
            }
            Err(_) => {
                let text: String = String::from_utf8_lossy(body).chars().take(200).collect();
                let message = format!("the API server answered {}: {}", status.unwrap_or(0), text.trim());
                Self { status, ..Self::local(message) }
            }
        }
    }
}

/// The rate limiter's permission for one call, for a caller that must do something between waiting and sending.
pub struct Permit<'a> {
    api: &'a Api,
    class: RequestClass,
    /// The `Accept` header of the call.
    accept: &'static str,
    may_send: &'a (dyn Fn() -> bool + Sync),
}

impl Api {
    /// Connects as Cluster Autoscaler does: to the cluster that it runs in, unless a flag says otherwise.
    pub async fn connect(settings: &ApiSettings) -> anyhow::Result<Self> {
        Self::from_config(Self::configure(settings).await?, settings)
    }

    /// Connects as kubectl does, and refuses every call that could change the cluster. Also returns the context's
    /// namespace.
    pub async fn connect_as_user(settings: &ApiSettings) -> anyhow::Result<(Self, String)> {
        let unusable_kubeconfig =
            |error| anyhow::anyhow!("cannot use the current kubeconfig, so give --kubeconfig: {error}");
        let config = match (&settings.kubeconfig, &settings.server) {
            (None, None) => match kube::Config::from_kubeconfig(&options(settings)).await {
                Ok(config) => config,
                Err(error) if settings.context.is_some() => return Err(unusable_kubeconfig(error)),
                Err(error) => kube::Config::incluster().map_err(|_| unusable_kubeconfig(error))?,
            },
            _ => Self::configure(settings).await?,
        };
        let namespace = config.default_namespace.clone();
        Ok((Self { read_only: true, ..Self::from_config(config, settings)? }, namespace))
    }

    /// Connects as the user, and without a limit on the rate unless the user has given one. The controller's default
    /// would make twenty lists take seconds.
    pub async fn connect_for_a_command(invocation: &Invocation) -> anyhow::Result<(Self, String)> {
        let mut settings = invocation.settings.controller.api.clone();
        if !invocation.is_given("kube-client-qps") {
            settings.qps = None;
        }
        Self::connect_as_user(&settings).await
    }

    /// The same connection, for the commands that change the ConfigMap of controls. No other command may write.
    pub fn for_controls(&self) -> Self {
        Self { read_only: false, ..self.clone() }
    }

    async fn configure(settings: &ApiSettings) -> anyhow::Result<kube::Config> {
        Ok(match (&settings.kubeconfig, &settings.server) {
            (Some(path), _) => {
                let unusable = || format!("cannot use --kubeconfig {}", path.display());
                let file = Kubeconfig::read_from(path).with_context(unusable)?;
                kube::Config::from_custom_kubeconfig(file, &options(settings)).await.with_context(unusable)?
            }
            (None, Some(url)) => {
                kube::Config::new(url.parse().with_context(|| format!("--kubernetes {url} is not a URL"))?)
            }
            (None, None) => kube::Config::incluster().map_err(|error| match error {
                kube::config::InClusterError::ReadEnvironmentVariable(_) => anyhow::anyhow!(
                    "not running in a pod; give --kubeconfig to run the autoscaler from here, \
                     or see what it would do with `tideline doctor` and `tideline plan`"
                ),
                error => {
                    anyhow::anyhow!("cannot use the pod's ServiceAccount; check that its token is mounted: {error}")
                }
            })?,
        })
    }

    fn from_config(mut config: kube::Config, settings: &ApiSettings) -> anyhow::Result<Self> {
        // Fails only if a provider is installed already, which is as good.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        // The library would repeat a refused eviction for minutes.
        config.default_retry = false;
        config.headers.retain(|(name, _)| name != http::header::USER_AGENT);
        config.headers.push((http::header::USER_AGENT, concat!("tideline/", env!("CARGO_PKG_VERSION")).parse()?));
        let address = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let server = address.rsplit('@').next().unwrap_or_default().into();
        let connection = Arc::new(Connection::new(config).context("cannot set up the Kubernetes client")?);
        let throttle = Arc::new(Throttle::new(settings.qps, settings.burst));
        let lists_as_protobuf = settings.lists_as_protobuf;
        Ok(Self { connection, server, served: Arc::default(), throttle, read_only: false, lists_as_protobuf })
    }

    /// Waits until the rate limit allows a call of this class.
    pub async fn permit(&self, class: RequestClass) -> Permit<'_> {
        self.throttle.admit(class).await;
        Permit { api: self, class, accept: JSON, may_send: &|| true }
    }

    pub async fn get<T: DeserializeOwned>(&self, class: RequestClass, path: &str) -> Result<T, ApiError> {
        parse(self.get_raw(class, path).await?).await
    }

    pub async fn get_raw(&self, class: RequestClass, path: &str) -> Result<Body, ApiError> {
        self.permit(class).await.send(Method::GET, path, Vec::new()).await
    }

    /// Returns the object's JSON, or `None` if there is no such object.
    pub async fn get_if_exists(
        &self,
        class: RequestClass,
        path: &str,
    ) -> Result<Option<impl AsRef<[u8]> + use<>>, ApiError> {
        match self.get_raw(class, path).await {
            Err(error) if error.is(404) => Ok(None),
            body => read_body(body?).await.map(Some),
        }
    }

    pub async fn write<T: DeserializeOwned>(
        &self,
        class: RequestClass,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.permit(class).await.write(method, path, body).await
    }

    /// Lists the objects at `path`. `filter` is a field selector.
    pub fn list(&self, path: &str, filter: &str) -> Listing {
        Listing::new(self.clone(), path, filter)
    }

    /// Lists what we need of a kind, in the newest of its versions that the cluster serves.
    pub fn list_kind(&self, resource: &Resource, own_namespace: &str) -> Listing {
        Listing::of_kind(self.clone(), resource, own_namespace)
    }

    /// The kind in the version in which it was last listed.
    pub fn served(&self, kind: Kind) -> Resource {
        *self.served.lock().unwrap_or_else(PoisonError::into_inner).get(&kind).unwrap_or(Resource::of(kind))
    }

    fn note_served(&self, resource: Resource) {
        self.served.lock().unwrap_or_else(PoisonError::into_inner).insert(resource.kind, resource);
    }

    /// A watch is one long request, and like client-go we do not count it against the rate. It is not repeated
    /// here, as the caller must know that it is not watching.
    pub async fn watch(&self, path: &str, filter: &str, from: &str, timeout: Duration) -> Result<Body, ApiError> {
        let params = WatchParams::default().fields(filter).timeout(timeout.as_secs() as u32);
        let request = kube::core::Request::new(path).watch(&params, from).map_err(ApiError::other)?;
        body_of(self.send_once(Method::GET, &request.uri().to_string(), JSON, Vec::new()).await?).await
    }

    async fn send_once(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Vec<u8>,
    ) -> Result<Response<Body>, ApiError> {
        // An access review is a POST, but changes nothing.
        if self.read_only && method != Method::GET && !path.starts_with("/apis/authorization.k8s.io/") {
            return Err(ApiError::local("this run is read-only"));
        }
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request = Request::builder().method(method).uri(path).header("Accept", accept);
        let request = request.header("Content-Type", content_type).body(Body::from(body)).map_err(ApiError::other)?;
        let unreachable =
            |cause: &str| ApiError::local(format!("cannot reach the API server at {}: {cause}", self.server));
        match tokio::time::timeout(REQUEST_TIMEOUT, self.connection.send(request)).await {
            Ok(response) => response.map_err(|error| unreachable(&ApiError::other(error).message)),
            Err(_) => Err(unreachable(&format!("no answer within {} s", REQUEST_TIMEOUT.as_secs()))),
        }
    }
}

impl<'a> Permit<'a> {
    /// Makes the call check `holds_the_lease` before it is sent, and before each retry.
    pub fn only_while(self, holds_the_lease: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { may_send: holds_the_lease, ..self }
    }

    pub async fn write<T: DeserializeOwned>(
        self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        parse(self.send(method, path, serde_json::to_vec(body).map_err(ApiError::other)?).await?).await
    }

    /// A server that answers 429 has not acted on the call, so even a write is safe to repeat.
    async fn send(self, method: Method, path: &str, body: Vec<u8>) -> Result<Body, ApiError> {
        // To an eviction, 429 means that a disruption budget refuses it. The Lease is renewed on a schedule of its own.
        let mut retries_left =
            if matches!(self.class, RequestClass::Eviction | RequestClass::Lease) { 0 } else { MAX_RETRIES };
        let mut time_left = REQUEST_TIMEOUT;
        loop {
            if !(self.may_send)() {
                return Err(ApiError::local("the Lease may have expired"));
            }
            let response = self.api.send_once(method.clone(), path, self.accept, body.clone()).await?;
            let pause = match retry_after(&response) {
                Some(pause) if retries_left > 0 && pause <= time_left => pause,
                _ => return body_of(response).await,
            };
            drop(response);
            retries_left -= 1;
            time_left -= pause;
            tokio::time::sleep(pause).await;
            self.api.throttle.admit(self.class).await;
        }
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    if response.status() != 429 {
        return None;
    }
    let header = response.headers().get(http::header::RETRY_AFTER)?;
    header.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

/// Returns the body of a successful response, or else the server's error.
async fn body_of(response: Response<Body>) -> Result<Body, ApiError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response.into_body());
    }
    Err(ApiError::from_status(Some(status.as_u16()), read_body(response.into_body()).await?.as_ref()))
}

fn options(settings: &ApiSettings) -> KubeConfigOptions {
    KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() }
}

/// Reads a body to its end.
pub async fn read_body(body: Body) -> Result<impl AsRef<[u8]>, ApiError> {
    with_timeout(REQUEST_TIMEOUT, body.collect_bytes()).await
}

/// Reads the next chunk of a body, or returns `None` at its end.
pub async fn next_chunk(body: &mut Body, timeout: Duration) -> Result<Option<impl AsRef<[u8]> + use<>>, ApiError> {
    let frame = with_timeout(timeout, async { body.frame().await.transpose() }).await?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn parse<T: DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    serde_json::from_slice(read_body(body).await?.as_ref()).map_err(ApiError::other)
}

async fn with_timeout<T>(timeout: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let late = |_| ApiError::local(format!("the API server did not answer within {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, call).await.map_err(late)?.map_err(ApiError::other)
}
