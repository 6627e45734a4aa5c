//! Reads a list from the API server page by page, and hands out its objects as they arrive.

use std::time::Instant;

use http::Method;
use kube::api::ListParams;
use kube::client::Body;
use serde::Deserialize;
use tideline_core::model::{Name, Resource};

use super::item_splitter::ItemSplitter;
use super::{Api, ApiError, REQUEST_TIMEOUT, RequestClass, next_chunk};

/// Pages are read as they stream in, so their size costs us nothing, and few pages fit a low request rate.
const PAGE_SIZE: u32 = 5000;

/// A consistent listing, read a few objects at a time.
pub struct Listing {
    api: Api,
    path: String,
    field_selector: String,
    /// For a whole kind, the versions that have not been ruled out and their paths. The last is the one in use.
    versions: Vec<(Resource, String)>,
    page: Option<Body>,
    items: ItemSplitter,
    /// The metadata of the last page that was read to its end.
    metadata: Option<Metadata>,
    first_sent: Option<Instant>,
}

#[derive(Deserialize)]
struct Envelope {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    resource_version: Name,
    r#continue: String,
}

impl Listing {
    pub(super) fn new(api: Api, path: &str, filter: &str) -> Self {
        Self {
            api,
            path: path.into(),
            field_selector: filter.into(),
            versions: Vec::new(),
            page: None,
            items: ItemSplitter::default(),
            metadata: None,
            first_sent: None,
        }
    }

    pub(super) fn of_kind(api: Api, resource: &Resource, own_namespace: &str) -> Self {
        let (path, field_selector) = resource.query(own_namespace);
        let mut versions = Vec::from_iter(resource.versions().map(|version| (version, version.query(own_namespace).0)));
        versions.reverse();
        Self { versions, ..Self::new(api, &path, &field_selector) }
    }

    /// Returns some more objects as raw JSON, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<&[u8]>>, ApiError> {
        loop {
            let page = match &mut self.page {
                Some(page) => page,
                None if self.metadata.as_ref().is_some_and(|metadata| metadata.r#continue.is_empty()) => {
                    return Ok(None);
                }
                None => {
                    let page = self.request_page().await?;
                    self.page.insert(page)
                }
            };
            if let Some(chunk) = next_chunk(page, REQUEST_TIMEOUT).await? {
                return Ok(Some(self.items.feed(chunk.as_ref())));
            }
            let envelope: Envelope = serde_json::from_slice(self.items.envelope()).map_err(ApiError::other)?;
            self.metadata = Some(envelope.metadata);
            self.page = None;
            self.items = ItemSplitter::default();
        }
    }

    /// Requests the next page. For the first, it tries older API versions until the cluster serves one.
    async fn request_page(&mut self) -> Result<Body, ApiError> {
        let token = self.metadata.as_ref().map(|metadata| metadata.r#continue.as_str());
        let mut params = ListParams::default().fields(&self.field_selector).limit(PAGE_SIZE);
        params.continue_token = token.map(Into::into);
        loop {
            let path = self.versions.last().map_or(&self.path, |(_, path)| path);
            let request = kube::core::Request::new(path).list(&params).map_err(ApiError::other)?;
            let permit = self.api.permit(RequestClass::Action).await;
            self.first_sent.get_or_insert_with(Instant::now);
            match permit.send(Method::GET, &request.uri().to_string(), Vec::new()).await {
                Err(error) if error.is(404) && token.is_none() && self.versions.len() > 1 => {
                    self.versions.pop();
                }
                Err(error) => return Err(error),
                Ok(page) => {
                    if let Some((version, _)) = self.versions.last() {
                        self.api.note_served(*version);
                    }
                    return Ok(page);
                }
            }
        }
    }

    /// When the first request was sent, after its wait for the rate limit. What it lists is no older than that.
    pub fn first_sent(&self) -> Option<Instant> {
        self.first_sent
    }

    /// The version to watch from. It is known once the listing has been read to its end.
    pub fn resource_version(self) -> Name {
        self.metadata.unwrap_or_default().resource_version
    }
}
