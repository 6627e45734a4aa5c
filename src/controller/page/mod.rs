//! The status page. Its data is built only when someone asks, so it costs nothing otherwise.

mod data;
mod markup;

use std::net::IpAddr;

use axum::extract::{Form, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST};
use http::{HeaderMap, StatusCode, Uri};
use tideline_input::settings::PageSettings;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};

pub use self::data::{Decisions, PageData, Query};
use super::server;

/// Requests that may wait for the leader's loop. More are turned away, so that readers cannot delay scaling.
const MAX_QUEUED_REQUESTS: usize = 4;
const RESPONSE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// A request for the page's data, which the leader's loop answers.
pub struct Request {
    pub query: Query,
    /// The reply is `None` before the first scan.
    pub reply: oneshot::Sender<Option<PageData>>,
}

/// The state that the page's routes share.
#[derive(Clone)]
struct Handler {
    leader: mpsc::Sender<Request>,
    is_on_loopback: bool,
}

/// Starts serving, and returns the requests for the leader to answer.
pub async fn open(settings: Option<&PageSettings>) -> anyhow::Result<mpsc::Receiver<Request>> {
    let (leader, requests) = mpsc::channel(MAX_QUEUED_REQUESTS);
    let Some(PageSettings { address, is_required }) = settings else { return Ok(requests) };
    match server::bind(address, "--ui-address").await {
        Ok(listener) => drop(tokio::spawn(serve(listener, leader))),
        Err(error) if *is_required => return Err(error),
        Err(error) => warn!("there is no status page: {error:#}"),
    }
    Ok(requests)
}

async fn serve(listener: TcpListener, leader: mpsc::Sender<Request>) {
    let Ok(address) = listener.local_addr() else { return };
    info!("the status page is at http://{address}/");
    let handler = Handler { leader, is_on_loopback: address.ip().is_loopback() };
    let routes = Router::new().route("/", get(answer)).route("/status.json", get(answer)).with_state(handler);
    if let Err(error) = axum::serve(listener, routes).await {
        warn!("the status page has stopped: {error}");
    }
}

async fn answer(State(handler): State<Handler>, uri: Uri, headers: HeaderMap, Form(query): Form<Query>) -> Response {
    if handler.is_on_loopback && !is_for_this_machine(&headers) {
        return (StatusCode::FORBIDDEN, "Open this page as localhost, or by its IP address.\n").into_response();
    }
    let (reply, page_data) = oneshot::channel();
    let page_data = match handler.leader.try_send(Request { query: query.clone(), reply }) {
        Ok(()) => tokio::time::timeout(RESPONSE_TIMEOUT, page_data).await.ok().and_then(Result::ok).flatten(),
        Err(_) => None,
    };
    let Some(page_data) = page_data else {
        let why = "Nothing to show yet: this replica is starting, is busy, or is not the leader.\n";
        return (StatusCode::SERVICE_UNAVAILABLE, why).into_response();
    };
    let headers = [(CACHE_CONTROL, "no-store"), (CONTENT_SECURITY_POLICY, crate::output::html::POLICY)];
    match uri.path() {
        "/" => (headers, Html(markup::page(&page_data, &query))).into_response(),
        _ => (headers, Json(page_data)).into_response(),
    }
}

/// Guards against DNS rebinding: any site could otherwise read a forwarded port, by pointing its own name at loopback.
fn is_for_this_machine(headers: &HeaderMap) -> bool {
    let authority = headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    authority.is_none_or(|authority| {
        authority.host() == "localhost" || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
