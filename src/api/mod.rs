//! Calls to the Kubernetes API server, each with a deadline and within `--kube-client-qps`.

mod items;
mod listing;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use listing::Listing;
pub use throttle::Lane;

use self::throttle::Throttle;
use crate::settings::ApiSettings;

/// For a whole call, or for each piece of a long answer.
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    throttle: Arc<Throttle>,
    read_only: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// `None` if there was no answer.
    pub status: Option<u16>,
    pub message: String,
}

impl ApiError {
    pub fn is(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    pub fn other(error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        Self { status: None, message: error.root_cause().to_string() }
    }

    /// From the `Status` object that the server answers a failure with.
    pub fn from_status(status: Option<u16>, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Status {
            code: Option<u16>,
            message: String,
        }
        match serde_json::from_slice::<Status>(body) {
            Ok(answer) => Self { status: status.or(answer.code), message: answer.message },
            Err(_) => {
                let text: String = String::from_utf8_lossy(body).chars().take(200).collect();
                Self { status, message: format!("the API server answered {}: {}", status.unwrap_or(0), text.trim()) }
            }
        }
    }
}

/// Leave to make one call, for a caller that must check something between waiting and sending.
pub struct Turn<'a>(&'a Api);

impl Api {
    /// As Cluster Autoscaler does: to the cluster that it runs in, unless a flag says otherwise.
    pub async fn connect(settings: &ApiSettings) -> anyhow::Result<Self> {
        Self::over(Self::configure(settings).await?, settings)
    }

    /// As kubectl does, and sending nothing that could change the cluster. Also returns the context's namespace.
    pub async fn connect_as_user(settings: &ApiSettings) -> anyhow::Result<(Self, String)> {
        let advice = |error| anyhow::anyhow!("cannot use the current kubeconfig, so give --kubeconfig: {error}");
        let config = match (&settings.kubeconfig, &settings.server) {
            (None, None) => match kube::Config::from_kubeconfig(&options(settings)).await {
                Ok(config) => config,
                Err(error) if settings.context.is_some() => return Err(advice(error)),
                Err(error) => kube::Config::incluster().map_err(|_| advice(error))?,
            },
            _ => Self::configure(settings).await?,
        };
        let namespace = config.default_namespace.clone();
        Ok((Self { read_only: true, ..Self::over(config, settings)? }, namespace))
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
            (None, None) => {
                kube::Config::incluster().context("not running in a pod; outside a cluster, give --kubeconfig")?
            }
        })
    }

    fn over(mut config: kube::Config, settings: &ApiSettings) -> anyhow::Result<Self> {
        // Fails only if a provider is installed already, which is as good.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        // The library would repeat a refused eviction for minutes.
        config.default_retry = false;
        config.headers.push((http::header::USER_AGENT, concat!("tideline/", env!("CARGO_PKG_VERSION")).parse()?));
        let client = kube::Client::try_from(config).context("cannot set up the Kubernetes client")?;
        Ok(Self { client, throttle: Arc::new(Throttle::new(settings.qps, settings.burst)), read_only: false })
    }

    pub async fn turn(&self, lane: Lane) -> Turn<'_> {
        self.throttle.admit(lane).await;
        Turn(self)
    }

    pub async fn get<T: DeserializeOwned>(&self, lane: Lane, path: &str) -> Result<T, ApiError> {
        parse(self.get_raw(lane, path).await?).await
    }

    pub async fn get_raw(&self, lane: Lane, path: &str) -> Result<Body, ApiError> {
        self.throttle.admit(lane).await;
        self.send(Method::GET, path, Vec::new()).await
    }

    pub async fn write<T: DeserializeOwned>(
        &self,
        lane: Lane,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        self.turn(lane).await.write(method, path, body).await
    }

    pub fn list(&self, path: &str, filter: &str) -> Listing {
        Listing::new(self.clone(), path, filter)
    }

    /// A watch is one long request, and like client-go we do not count it against the rate.
    pub async fn watch(&self, path: &str, filter: &str, from: &str, lasting: Duration) -> Result<Body, ApiError> {
        let query =
            format!("watch=true&allowWatchBookmarks=true&resourceVersion={from}&timeoutSeconds={}", lasting.as_secs());
        self.send(Method::GET, &format!("{path}?{query}&fieldSelector={filter}"), Vec::new()).await
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Body, ApiError> {
        // An access review is a question, though it is posted.
        if self.read_only && method != Method::GET && !path.starts_with("/apis/authorization.k8s.io/") {
            return Err(ApiError { status: None, message: "this run is read-only".into() });
        }
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("Accept", "application/json");
        let request = request.header("Content-Type", content_type).body(Body::from(body)).map_err(ApiError::other)?;
        let response: Response<Body> = in_time(DEADLINE, self.client.send(request)).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        Err(ApiError::from_status(Some(status.as_u16()), whole(response.into_body()).await?.as_ref()))
    }
}

impl Turn<'_> {
    pub async fn write<T: DeserializeOwned>(
        self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        parse(self.0.send(method, path, serde_json::to_vec(body).map_err(ApiError::other)?).await?).await
    }
}

fn options(settings: &ApiSettings) -> KubeConfigOptions {
    KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() }
}

pub async fn whole(body: Body) -> Result<impl AsRef<[u8]>, ApiError> {
    in_time(DEADLINE, body.collect_bytes()).await
}

/// `None` at the end.
pub async fn next_chunk(body: &mut Body, deadline: Duration) -> Result<Option<impl AsRef<[u8]> + use<>>, ApiError> {
    let frame = in_time(deadline, async { body.frame().await.transpose() }).await?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn parse<T: DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    serde_json::from_slice(whole(body).await?.as_ref()).map_err(ApiError::other)
}

async fn in_time<T>(deadline: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let late = |_| ApiError {
        status: None,
        message: format!("the API server did not answer within {} s", deadline.as_secs()),
    };
    tokio::time::timeout(deadline, call).await.map_err(late)?.map_err(ApiError::other)
}
