//! Lists and watches one kind of object, and says when what it has delivered can be trusted.
//!
//! This is not kube's watcher, which holds a page of full objects at a time, restarts its list over one object that
//! does not decode, and does not say when a broken watch is whole again.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tideline_core::decode::{Decoded, decode};
use tideline_core::model::{Cluster, HashSet, Key, Kind, Name, Overlay, Resource};
use tokio::sync::mpsc::Sender;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use crate::client::{Api, ApiError, RequestClass, next_chunk};

/// The server ends a watch after this long, which is also how a connection that has silently died is found out.
const WATCH_TIMEOUT: Duration = Duration::from_secs(30);
const WATCH_SLACK: Duration = Duration::from_secs(10);
/// A list arrives in chunks of an object or two, and waking the main thread for each chunk is costly.
const OBJECTS_PER_UPDATE: usize = 32;
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
const OPTIONAL_RETRY_DELAY: Duration = Duration::from_secs(60);

/// What the watchers send to the main thread.
pub enum Update {
    Objects(Vec<Decoded>),
    /// A listing has ended, and these are the digests of its objects.
    Listed(Kind, HashSet<u64>),
    WatchState(&'static Resource, WatchState),
    FileOverlays(BTreeMap<Key, Overlay>),
}

/// Whether a kind's objects are up to date.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchState {
    /// A listing is needed or under way.
    Listing,
    /// The watch is open.
    Current,
    /// The last request failed with this message.
    Broken(String),
    /// We may not read the kind, or the cluster does not have it.
    Refused(String),
}

/// The task that lists and watches one kind.
pub struct Watcher {
    api: Api,
    resource: &'static Resource,
    own_namespace: String,
    updates: Sender<Update>,
    /// The resource version to resume from, or `None` when a listing is needed.
    version: Option<Name>,
    /// How the next listing waits for the rate limit.
    listing_class: RequestClass,
    /// Failures in a row.
    failures: u32,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Bookmark {
    metadata: BookmarkMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BookmarkMeta {
    resource_version: Name,
}

impl Watcher {
    pub fn new(api: Api, resource: &'static Resource, own_namespace: &str, updates: Sender<Update>) -> Self {
        Self {
            api,
            resource,
            own_namespace: own_namespace.into(),
            updates,
            version: None,
            listing_class: RequestClass::Listing,
            failures: 0,
        }
    }

    /// Waits for the `start` signal, and then lists and watches until nobody receives the updates.
    pub async fn run(mut self, start: oneshot::Receiver<()>) {
        if start.await.is_err() {
            return;
        }
        while !self.updates.is_closed() {
            let started = Instant::now();
            let result = match self.version.clone() {
                None => self.list().await,
                Some(version) => self.watch(&version).await,
            };
            let Err(error) = result else { continue };
            self.failures += 1;
            // Any answer but these means that we cannot resume from where we were.
            if error.status.is_some_and(|status| status != 429 && status != 503) {
                self.version = None;
            }
            // A server that has just started refuses everyone until it has loaded its roles.
            let refused = (error.is(403) || error.is(404)) && self.failures > 1;
            let is_optional = self.resource.loss_if_denied.is_some();
            let pause = if refused && is_optional && self.failures > 4 {
                OPTIONAL_RETRY_DELAY
            } else {
                (Duration::from_millis(250) * self.failures.saturating_mul(self.failures)).min(MAX_RETRY_DELAY)
            };
            let state = if refused {
                WatchState::Refused(error.message)
            } else if error.is(410) || error.is(403) || error.is(404) {
                WatchState::Listing
            } else {
                WatchState::Broken(error.message)
            };
            self.report(state).await;
            sleep_until(started + pause).await;
        }
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let kind = self.resource.kind;
        let mut seen = HashSet::default();
        let mut decode_error = None;
        let class = std::mem::replace(&mut self.listing_class, RequestClass::Action);
        let mut listing =
            self.api.list_kind(self.resource, &self.own_namespace).only_for_decoding(kind).with_class(class);
        let mut objects = Vec::new();
        while let Some(items) = listing.next().await? {
            for json in items {
                match decode(kind, json) {
                    Ok(object) => {
                        seen.insert(Cluster::digest(kind, &object.key, object.uid));
                        objects.push(object);
                    }
                    Err(error) => decode_error = Some(error),
                }
            }
            if objects.len() >= OBJECTS_PER_UPDATE {
                let _ = self.updates.send(Update::Objects(std::mem::take(&mut objects))).await;
            }
        }
        let _ = self.updates.send(Update::Objects(objects)).await;
        if let Some(error) = decode_error {
            tracing::warn!("skipped an object among the {} whose name cannot be read: {error}", self.resource.plural);
        }
        self.version = Some(listing.resource_version());
        let _ = self.updates.send(Update::Listed(kind, seen)).await;
        Ok(())
    }

    /// Follows one watch request to its end. Its events arrive one to a line, and a chunk may end within a line.
    async fn watch(&mut self, from: &str) -> Result<(), ApiError> {
        let started = Instant::now();
        let (path, filter) = self.api.served(self.resource.kind).query(&self.own_namespace);
        let mut body = self.api.watch(&path, &filter, from, WATCH_TIMEOUT).await?;
        self.report(WatchState::Current).await;
        let mut buffer = Vec::new();
        while let Some(chunk) = next_chunk(&mut body, WATCH_TIMEOUT + WATCH_SLACK).await? {
            let unfinished = buffer.len();
            buffer.extend_from_slice(chunk.as_ref());
            let Some(last_break) = chunk.as_ref().iter().rposition(|byte| *byte == b'\n') else { continue };
            let mut objects = Vec::new();
            let mut events =
                serde_json::Deserializer::from_slice(&buffer[..unfinished + last_break]).into_iter::<Event>();
            let result = events.try_for_each(|event| self.handle_event(event.map_err(ApiError::other)?, &mut objects));
            let _ = self.updates.send(Update::Objects(objects)).await;
            result?;
            buffer.drain(..=unfinished + last_break);
            self.failures = 0;
        }
        if started.elapsed() < MAX_RETRY_DELAY {
            sleep(Duration::from_millis(250)).await;
        } else {
            self.failures = 0;
        }
        Ok(())
    }

    /// Adds the event's object to `objects`, and notes the version to resume from.
    fn handle_event(&mut self, event: Event, objects: &mut Vec<Decoded>) -> Result<(), ApiError> {
        let json = event.object.get().as_bytes();
        self.version = Some(match event.r#type {
            "ERROR" => return Err(ApiError::from_status(None, json)),
            "BOOKMARK" => serde_json::from_slice::<Bookmark>(json).map_err(ApiError::other)?.metadata.resource_version,
            change => {
                let Ok(object) = decode(self.resource.kind, json) else { return Ok(()) };
                let version = object.resource_version.clone();
                objects.push(if change == "DELETED" { object.deleted() } else { object });
                version
            }
        });
        Ok(())
    }

    async fn report(&self, state: WatchState) {
        let _ = self.updates.send(Update::WatchState(self.resource, state)).await;
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::http::Uri;

    use super::*;

    #[tokio::test]
    async fn a_watch_that_has_gone_silent_counts_as_broken_within_45_seconds() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("--kubernetes=http://{}", listener.local_addr().unwrap());
        let answer = |uri: Uri| async move {
            if uri.to_string().contains("watch=true") {
                Body::from_stream(futures::stream::pending::<std::io::Result<Vec<u8>>>())
            } else {
                Body::from(r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#)
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let api =
            Api::connect(&tideline_input::flags::settings_from(&[&server]).unwrap().controller.api).await.unwrap();
        let ((sender, mut updates), (start, started)) = (tokio::sync::mpsc::channel(16), oneshot::channel());
        tokio::spawn(Watcher::new(api, Resource::of(Kind::Pod), "", sender).run(started));
        start.send(()).unwrap();
        let mut next_state = async || loop {
            if let Update::WatchState(_, state) = updates.recv().await.unwrap() {
                return state;
            }
        };
        assert_eq!(next_state().await, WatchState::Current);

        // From here on the clock is simulated, and jumps to the next timer.
        tokio::time::pause();
        let silent_since = Instant::now();
        assert!(matches!(next_state().await, WatchState::Broken(_)));
        assert!((WATCH_TIMEOUT..Duration::from_secs(45)).contains(&silent_since.elapsed()));
    }
}
