//! The status page. Its data is built only when someone asks, so it costs nothing otherwise.

mod absence;
mod data;
mod markup;
mod query;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Form, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST};
use http::{HeaderMap, StatusCode, Uri};
use tideline_core::explain::Summary;
use tideline_input::settings::{PageSettings, Settings};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{info, warn};

use self::absence::{Absence, Site};
pub use self::data::{Decisions, PageData, Sources};
pub use self::query::Query;
use super::lease::Election;
use super::server;

/// Requests that may wait for the leader's loop. More are turned away, so that readers cannot delay scaling.
const MAX_QUEUED_REQUESTS: usize = 4;
const RESPONSE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// A request for the page's data, which the leader's loop answers.
pub struct Request {
    pub query: Query,
    pub reply: oneshot::Sender<Reply>,
}

/// The leader's answer to a [`Request`].
pub enum Reply {
    Scanned(Box<PageData>),
    /// The summary says what the first scan is waiting for.
    NotScanned(Box<Summary>),
}

/// The state that the page's routes share.
struct Handler {
    leader: mpsc::Sender<Request>,
    election: watch::Receiver<Election>,
    site: Site,
    /// `--cluster-name` was given, so it is shown whatever the groups' tags say.
    is_cluster_name_given: bool,
    is_on_loopback: bool,
}

/// Starts serving, and returns the requests for the leader to answer.
pub async fn open(settings: &Settings, election: watch::Receiver<Election>) -> anyhow::Result<mpsc::Receiver<Request>> {
    let (leader, requests) = mpsc::channel(MAX_QUEUED_REQUESTS);
    let Some(PageSettings { address, is_required }) = &settings.controller.page else { return Ok(requests) };
    let listener = match server::bind(address, "--ui-address").await {
        Ok(listener) => listener,
        Err(error) if *is_required => return Err(error),
        Err(error) => {
            warn!("there is no status page: {error:#}");
            return Ok(requests);
        }
    };
    let address = listener.local_addr()?;
    info!("the status page is at http://{address}/");
    let site = Site {
        cluster: settings.cloud.named_cluster().map(Into::into),
        is_dry_run: settings.planner.dry_run,
        namespace: settings.controller.namespace.clone(),
        port: address.port(),
    };
    let is_cluster_name_given = settings.cloud.cluster_name.is_some();
    let handler = Handler { leader, election, site, is_cluster_name_given, is_on_loopback: address.ip().is_loopback() };
    tokio::spawn(serve(listener, handler));
    Ok(requests)
}

async fn serve(listener: TcpListener, handler: Handler) {
    let routes = Router::new().route("/", get(answer)).route("/status.json", get(answer));
    if let Err(error) = axum::serve(listener, routes.with_state(Arc::new(handler))).await {
        warn!("the status page has stopped: {error}");
    }
}

async fn answer(
    State(handler): State<Arc<Handler>>,
    uri: Uri,
    headers: HeaderMap,
    Form(query): Form<Query>,
) -> Response {
    if handler.is_on_loopback && !is_for_this_machine(&headers) {
        return (StatusCode::FORBIDDEN, "Open this page as localhost, or by its IP address.\n").into_response();
    }
    let query = Query { is_json: uri.path() != "/", ..query };
    let headers = [(CACHE_CONTROL, "no-store"), (CONTENT_SECURITY_POLICY, tideline_output::html::POLICY)];
    let unavailable = StatusCode::SERVICE_UNAVAILABLE;
    match handler.page_data(&query).await {
        Ok(data) if query.is_json => (headers, Json(data)).into_response(),
        Ok(data) => (headers, Html(markup::page(&data, &query))).into_response(),
        Err(absence) if query.is_json => (unavailable, headers, Json(absence)).into_response(),
        Err(absence) => (unavailable, headers, Html(markup::absence(&absence, &query))).into_response(),
    }
}

impl Handler {
    async fn page_data(&self, query: &Query) -> Result<Box<PageData>, Absence> {
        match &*self.election.borrow() {
            Election::NotBegun => return Err(self.site.starting()),
            Election::Standby(standby) => return Err(self.site.standing_by(standby)),
            Election::Won => {}
        }
        let (reply, answer) = oneshot::channel();
        self.leader.try_send(Request { query: query.clone(), reply }).map_err(|_| self.site.busy())?;
        match tokio::time::timeout(RESPONSE_TIMEOUT, answer).await {
            Ok(Ok(Reply::Scanned(mut data))) => {
                if self.is_cluster_name_given || data.cluster.is_none() {
                    data.cluster.clone_from(&self.site.cluster);
                }
                Ok(data)
            }
            Ok(Ok(Reply::NotScanned(summary))) => Err(self.site.before_the_first_scan(*summary)),
            _ => Err(self.site.busy()),
        }
    }
}

/// Guards against DNS rebinding: any site could otherwise read a forwarded port, by pointing its own name at loopback.
fn is_for_this_machine(headers: &HeaderMap) -> bool {
    let authority = headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    authority.is_none_or(|authority| {
        authority.host() == "localhost" || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
