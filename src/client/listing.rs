//! Reads a list from the API server page by page, and hands out its objects as they arrive.

use std::time::Instant;

use http::Method;
use kube::api::ListParams;
use kube::client::Body;
use serde::Deserialize;
use tideline_core::decode::protobuf::{self, ListReader};
use tideline_core::model::{Kind, Name, Resource};

use super::item_splitter::ItemSplitter;
use super::{Api, ApiError, JSON, Permit, REQUEST_TIMEOUT, RequestClass, next_chunk};

/// Pages are read as they stream in, so their size costs us nothing, and few pages fit a low request rate.
const PAGE_SIZE: u32 = 5000;
/// A proxy in front of the API server may have only JSON.
const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf, application/json";

/// A consistent listing, read a few objects at a time.
pub struct Listing {
    api: Api,
    path: String,
    field_selector: String,
    /// For a whole kind, the versions that have not been ruled out and their paths. The last is the one in use.
    versions: Vec<(Resource, String)>,
    /// The kind, if it is asked for as protobuf.
    protobuf_kind: Option<Kind>,
    /// How the request for the first page waits for the rate limit.
    class: RequestClass,
    page: Option<Body>,
    /// This is `None` until the page's first byte shows its encoding.
    reader: Option<PageReader>,
    /// The metadata of the last page that was read to its end.
    metadata: Option<Metadata>,
    first_sent: Option<Instant>,
}

/// Turns the chunks of one page into objects as JSON.
enum PageReader {
    Json(ItemSplitter),
    Protobuf(ListReader),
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
            protobuf_kind: None,
            class: RequestClass::Action,
            page: None,
            reader: None,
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

    /// Asks for protobuf where that is supported. The objects then have only the fields that the decoder reads.
    pub fn only_for_decoding(self, kind: Kind) -> Self {
        Self { protobuf_kind: (self.api.lists_as_protobuf && protobuf::can_read(kind)).then_some(kind), ..self }
    }

    /// Sets how the request for the first page waits for the rate limit.
    pub fn with_class(self, class: RequestClass) -> Self {
        Self { class, ..self }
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
                let Some(first_byte) = chunk.as_ref().first() else { continue };
                let reader = self.reader.get_or_insert_with(|| PageReader::new(self.protobuf_kind, *first_byte));
                return reader.feed(chunk.as_ref()).map(Some);
            }
            let reader = self.reader.take().ok_or_else(|| ApiError::local("the API server's answer is empty"))?;
            self.metadata = Some(reader.metadata()?);
            self.page = None;
        }
    }

    /// Requests the next page. For the first, it tries older API versions until the cluster serves one.
    async fn request_page(&mut self) -> Result<Body, ApiError> {
        let token = self.metadata.as_ref().map(|metadata| metadata.r#continue.as_str());
        let mut params = ListParams::default().fields(&self.field_selector).limit(PAGE_SIZE);
        params.continue_token = token.map(Into::into);
        let class = if token.is_some() { RequestClass::Listing } else { self.class };
        let accept = if self.protobuf_kind.is_some() { PROTOBUF_OR_JSON } else { JSON };
        loop {
            let path = self.versions.last().map_or(&self.path, |(_, path)| path);
            let request = kube::core::Request::new(path).list(&params).map_err(ApiError::other)?;
            let permit = Permit { accept, ..self.api.permit(class).await };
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

impl PageReader {
    fn new(protobuf_kind: Option<Kind>, first_byte: u8) -> Self {
        let reader = protobuf_kind.filter(|_| protobuf::begins_response(first_byte)).and_then(ListReader::new);
        reader.map_or_else(|| Self::Json(ItemSplitter::default()), Self::Protobuf)
    }

    fn feed(&mut self, chunk: &[u8]) -> Result<Vec<&[u8]>, ApiError> {
        match self {
            Self::Json(splitter) => Ok(splitter.feed(chunk)),
            Self::Protobuf(reader) => reader.feed(chunk).map_err(ApiError::other),
        }
    }

    /// Fails unless the whole page has been read.
    fn metadata(&self) -> Result<Metadata, ApiError> {
        let metadata = match self {
            Self::Json(splitter) => serde_json::from_slice(splitter.envelope()).map(|Envelope { metadata }| metadata),
            Self::Protobuf(reader) => serde_json::from_slice(reader.metadata().map_err(ApiError::other)?),
        };
        metadata.map_err(ApiError::other)
    }
}
