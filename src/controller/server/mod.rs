//! The HTTP server on `--address`: `/metrics`, `/health-check` and `/snapshotz`.

mod snapshots;

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;

pub use self::snapshots::Snapshots;
use super::health::Health;
use super::metrics::Metrics;

/// Listens on an address in Go's notation. `flag` is named in the error.
pub async fn bind(address: &str, flag: &str) -> anyhow::Result<TcpListener> {
    let bound = match address.strip_prefix(':') {
        // As in Go, no host means every interface, by IPv6 too where there is any.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    bound.with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// Serves until it fails. `snapshots` is filled in once the cloud is connected, and only if the flag asks for it.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>, health: Health, snapshots: Arc<OnceLock<Snapshots>>) {
    let render = async move || ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], metrics.render());
    let check = async move || match health.check() {
        Ok(()) => (StatusCode::OK, "OK".to_owned()),
        Err(why) => (StatusCode::INTERNAL_SERVER_ERROR, why),
    };
    let snapshot = async move || match snapshots.get() {
        Some(snapshots) => snapshots.clone().answer().await,
        None => (StatusCode::NOT_FOUND, "This needs --debugging-snapshot-enabled.\n").into_response(),
    };
    let routes = Router::new()
        .route("/metrics", get(render))
        .route("/health-check", get(check))
        .route("/snapshotz", get(snapshot));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the HTTP server failed: {error}");
    }
}
