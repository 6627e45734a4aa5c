//! The status ConfigMap: Cluster Autoscaler's report under one key, and Tideline's own data under others.

mod document;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use document::{Document, StatusTracker, codes};
use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use tideline_core::model::SAVED_STATE_KEY;
use tokio::sync::watch;
use tracing::warn;

pub use self::document::failure_code;
use super::lease::LeaseGuard;
use crate::client::{Api, ApiError, RequestClass};

const STATUS_KEY: &str = "status";
const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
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
    /// The ConfigMap's UID. Events must name it for `kubectl describe` to find them.
    pub uid: watch::Sender<Option<String>>,
}

impl StatusConfigMap {
    pub fn new(api: Api, lease_guard: LeaseGuard, namespace: &str, name: &str) -> Self {
        let collection = format!("/api/v1/namespaces/{namespace}/configmaps");
        Self { api, lease_guard, collection, name: name.to_owned(), known: None, uid: watch::Sender::new(None) }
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
        let status = contents.status.to_yaml().map_err(ApiError::other)?;
        let mut may_retry = true;
        let lease_guard = self.lease_guard.clone();
        let holds_lease = move || lease_guard.holds();
        loop {
            let mut map = match self.known.take() {
                Some(map) => map,
                None => self.read(class).await?,
            };
            map.metadata.annotations.get_or_insert_default().insert(LAST_UPDATED.into(), contents.status.time.clone());
            let data = map.data.get_or_insert_default();
            data.insert(STATUS_KEY.into(), status.clone());
            data.extend(contents.saved_state.clone().map(|saved_state| (SAVED_STATE_KEY.into(), saved_state)));
            data.extend(contents.texts.iter().map(|(key, text)| (key.to_string(), text.to_string())));
            for (key, bytes) in &contents.binaries {
                map.binary_data.get_or_insert_default().insert(key.to_string(), ByteString(bytes.to_vec()));
            }
            let permit = self.api.permit(class).await.only_while(&holds_lease);
            let written: Result<ConfigMap, _> = match map.metadata.resource_version {
                Some(_) => permit.write(Method::PUT, &format!("{}/{}", self.collection, self.name), &map).await,
                None => permit.write(Method::POST, &self.collection, &map).await,
            };
            match written {
                Err(error) if (error.is(409) || error.is(404)) && std::mem::take(&mut may_retry) => {}
                written => {
                    self.uid.send_replace(self.known.insert(written?).metadata.uid.clone());
                    return Ok(());
                }
            }
        }
    }

    /// Reads the ConfigMap, or returns an empty one if it does not exist.
    async fn read(&self, class: RequestClass) -> Result<ConfigMap, ApiError> {
        match self.api.get(class, &format!("{}/{}", self.collection, self.name)).await {
            Err(error) if error.is(404) => {
                let mut map = ConfigMap::default();
                map.metadata.name = Some(self.name.clone());
                Ok(map)
            }
            read => read,
        }
    }
}
