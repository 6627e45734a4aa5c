//! The status ConfigMap: Cluster Autoscaler's report under one key, and Tideline's own data under others.

mod document;
mod room;
mod stored_history;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use document::{Document, StatusTracker, codes};
use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tideline_core::model::SAVED_STATE_KEY;
use tokio::sync::watch;
use tracing::warn;

pub use self::document::failure_code;
use super::lease::LeaseGuard;
use crate::client::published::LAST_UPDATED;
use crate::client::{Api, ApiError, RequestClass};
use crate::history::{HISTORY_KEY, SharedHistory};

const STATUS_KEY: &str = "status";
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const READ_ATTEMPTS: u32 = 5;

/// What is written to the ConfigMap.
#[derive(Clone)]
pub struct StatusContents {
    pub status: Document,
    /// With `None`, the state that is in the ConfigMap stays.
    pub saved_state: Option<String>,
    /// Further keys of `data`. A key that is not here stays as it is in the ConfigMap.
    pub texts: BTreeMap<&'static str, Arc<str>>,
    /// The same for `binaryData`.
    pub binaries: BTreeMap<&'static str, Arc<[u8]>>,
}

impl StatusContents {
    pub fn new(status: Document) -> Self {
        Self { status, saved_state: None, texts: BTreeMap::new(), binaries: BTreeMap::new() }
    }

    /// Returns the keys for which there is no room. The saved state is never among them, as safety depends on it.
    fn put_into(&self, map: &mut ConfigMap) -> Result<Vec<&'static str>, ApiError> {
        map.metadata.annotations.get_or_insert_default().insert(LAST_UPDATED.into(), self.status.time.clone());
        let data = map.data.get_or_insert_default();
        data.remove(STATUS_KEY);
        data.extend(self.saved_state.clone().map(|saved_state| (SAVED_STATE_KEY.into(), saved_state)));
        data.extend(self.texts.iter().map(|(key, text)| (key.to_string(), text.to_string())));
        for (key, bytes) in &self.binaries {
            map.binary_data.get_or_insert_default().insert(key.to_string(), ByteString(bytes.to_vec()));
        }
        // What can be published again goes before what cannot.
        let published = self.binaries.keys().chain(self.texts.keys()).copied();
        let dropped_keys = room::make_room(map, published.chain([stored_history::UNREADABLE_KEY, HISTORY_KEY]));
        let status = self.status.to_yaml(room::room_in(map)).map_err(ApiError::other)?;
        map.data.get_or_insert_default().insert(STATUS_KEY.into(), status);
        Ok(dropped_keys)
    }
}

/// The answer to a write. The data in it is what was sent, so it is not decoded.
#[derive(Deserialize)]
struct Written {
    metadata: ObjectMeta,
}

/// Reads and writes the ConfigMap.
#[derive(Clone)]
pub struct StatusConfigMap {
    api: Api,
    lease_guard: LeaseGuard,
    collection: String,
    name: String,
    /// The ConfigMap as last read or written, which saves a read before each update.
    known: Option<ConfigMap>,
    /// A dry run has none, as it must leave the stored history alone.
    history: Option<SharedHistory>,
    /// The keys that the last write had no room for.
    dropped_keys: Vec<&'static str>,
    /// The ConfigMap's UID. Events must name it for `kubectl describe` to find them.
    pub uid: watch::Sender<Option<String>>,
}

impl StatusConfigMap {
    pub fn new(api: Api, lease_guard: LeaseGuard, namespace: &str, name: &str, history: Option<SharedHistory>) -> Self {
        let collection = format!("/api/v1/namespaces/{namespace}/configmaps");
        Self {
            api,
            lease_guard,
            collection,
            name: name.to_owned(),
            known: None,
            history,
            dropped_keys: Vec::new(),
            uid: watch::Sender::new(None),
        }
    }

    /// Returns another writer, which reads the ConfigMap afresh before its first write.
    pub fn another_writer(&self) -> Self {
        Self { known: None, ..self.clone() }
    }

    /// Reads the state that the last leader saved.
    pub async fn read_saved_state(&mut self) -> Result<Option<String>, ApiError> {
        let mut attempts = 1;
        loop {
            match self.read(RequestClass::Action).await {
                Err(error) if !error.is(403) && attempts < READ_ATTEMPTS => attempts += 1,
                result => {
                    return Ok(self
                        .known
                        .insert(result?)
                        .data
                        .as_ref()
                        .and_then(|data| data.get(SAVED_STATE_KEY).cloned()));
                }
            }
            tokio::time::sleep(MIN_INTERVAL).await;
        }
    }

    /// Writes the latest contents whenever there are new ones.
    pub async fn run(mut self, mut latest: watch::Receiver<StatusContents>) {
        let mut failing = false;
        loop {
            let contents = latest.borrow_and_update().clone();
            let result = self.write(contents, RequestClass::Status).await;
            if !failing && let Err(error) = &result {
                warn!("cannot write ConfigMap {}: {error}", self.name);
            }
            failing = result.is_err();
            tokio::time::sleep(MIN_INTERVAL).await;
            if latest.changed().await.is_err() {
                return;
            }
        }
    }

    /// Creates or updates the ConfigMap, and tries once more if somebody else has changed or deleted it.
    pub async fn write(&mut self, contents: StatusContents, class: RequestClass) -> Result<(), ApiError> {
        let mut may_retry = true;
        let lease_guard = self.lease_guard.clone();
        let holds_lease = move || lease_guard.holds();
        loop {
            let mut map = match self.known.take() {
                Some(map) => map,
                None => self.read(class).await?,
            };
            self.fill(&mut map, &contents)?;
            let permit = self.api.permit(class).await.only_while(&holds_lease);
            let written: Result<Written, _> = match map.metadata.resource_version {
                Some(_) => permit.write(Method::PUT, &format!("{}/{}", self.collection, self.name), &map).await,
                None => permit.write(Method::POST, &self.collection, &map).await,
            };
            match written {
                Err(error) if (error.is(409) || error.is(404)) && std::mem::take(&mut may_retry) => {}
                written => {
                    map.metadata = written?.metadata;
                    self.uid.send_replace(self.known.insert(map).metadata.uid.clone());
                    return Ok(());
                }
            }
        }
    }

    /// Puts the contents and the history into the ConfigMap, and warns when keys begin to be left out.
    fn fill(&mut self, map: &mut ConfigMap, contents: &StatusContents) -> Result<(), ApiError> {
        if let Some(history) = &self.history {
            stored_history::put(map, history);
        }
        let dropped_keys = contents.put_into(map)?;
        if dropped_keys.iter().any(|key| !self.dropped_keys.contains(key)) {
            warn!(
                "ConfigMap {} has no room for {}; delete the keys in it that are not the autoscaler's",
                self.name,
                dropped_keys.join(", ")
            );
        }
        self.dropped_keys = dropped_keys;
        Ok(())
    }

    /// Reads the ConfigMap, and continues the history in it. Returns an empty one if it does not exist.
    async fn read(&self, class: RequestClass) -> Result<ConfigMap, ApiError> {
        let mut map = match self.api.get(class, &format!("{}/{}", self.collection, self.name)).await {
            Err(error) if error.is(404) => {
                let mut map = ConfigMap::default();
                map.metadata.name = Some(self.name.clone());
                map
            }
            read => read?,
        };
        if let Some(history) = &self.history {
            stored_history::take_in(&mut map, history, jiff::Timestamp::now().into());
        }
        Ok(map)
    }
}
