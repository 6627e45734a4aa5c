use kube::client::Body;
use serde::Deserialize;

use super::items::Items;
use super::{Api, ApiError, DEADLINE, Lane, next_chunk};
use crate::model::Name;

/// Pages are read as they stream in, so their size costs us nothing, and few pages fit a low request rate.
const PAGE: usize = 5000;

/// A consistent listing, read a few objects at a time.
pub struct Listing {
    api: Api,
    query: String,
    page: Option<Body>,
    items: Items,
    /// Of the last page that was read to its end.
    metadata: Option<Metadata>,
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
            query: format!("{path}?limit={PAGE}&fieldSelector={filter}"),
            page: None,
            items: Items::default(),
            metadata: None,
        }
    }

    /// Some more objects as raw JSON, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<&[u8]>>, ApiError> {
        loop {
            let page = match (&mut self.page, self.metadata.as_ref().map(|metadata| metadata.r#continue.as_str())) {
                (Some(page), _) => page,
                (None, Some("")) => return Ok(None),
                (page @ None, token) => {
                    let query = format!("{}&continue={}", self.query, token.unwrap_or_default());
                    page.insert(self.api.get_raw(Lane::Action, &query).await?)
                }
            };
            if let Some(chunk) = next_chunk(page, DEADLINE).await? {
                return Ok(Some(self.items.feed(chunk.as_ref())));
            }
            let envelope: Envelope = serde_json::from_slice(self.items.envelope()).map_err(ApiError::other)?;
            (self.page, self.items, self.metadata) = (None, Items::default(), Some(envelope.metadata));
        }
    }

    /// Known once it has been read to its end.
    pub fn resource_version(self) -> Name {
        self.metadata.unwrap_or_default().resource_version
    }
}
