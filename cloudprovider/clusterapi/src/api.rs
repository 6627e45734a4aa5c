//! Calls to the management cluster's API server: discovery, paged lists and updates.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tideline_cloudprovider::{CloudError, CloudErrorKind};

use crate::objects::Object;

/// A page is held whole while it is decoded. This many Machines take about 1.5 MB.
const PAGE_SIZE: &str = "250";
/// The server gives a write up after this long, which is well within the provider's `write_lag`.
const WRITE_TIMEOUT: &str = "10s";

/// An authenticated connection to the management cluster. Each call must have a timeout, and be sent only once unless
/// the server has said that it did nothing.
#[async_trait::async_trait]
pub trait ManagementApi: Send + Sync {
    async fn get(&self, path: &str) -> Result<Vec<u8>, ManagementError>;

    async fn put(&self, path: &str, object: &Value) -> Result<(), ManagementError>;
}

/// A failed call.
#[derive(Clone, Debug)]
pub struct ManagementError {
    /// The HTTP status, or `None` if there was no answer.
    pub status: Option<u16>,
    pub message: String,
}

/// Where one kind is served.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resource {
    /// The API group and the version, as in an object's `apiVersion`.
    pub api_version: String,
    pub plural: String,
}

impl Resource {
    fn collection(&self, namespace: Option<&str>) -> String {
        let within = namespace.map(|namespace| format!("/namespaces/{}", encode(namespace))).unwrap_or_default();
        format!("/apis/{}{within}/{}", self.api_version, self.plural)
    }

    pub fn path_of(&self, object: &Object) -> String {
        format!("{}/{}", self.collection(Some(&object.metadata.namespace)), encode(&object.metadata.name))
    }
}

/// Which objects a list is limited to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Filter<'a> {
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
    /// A label selector, which may be empty.
    pub labels: &'a str,
}

/// What has become of an update.
#[derive(Debug, PartialEq)]
pub(crate) enum Update {
    Done,
    /// The object has changed since it was read, and nothing was written.
    Conflict,
}

/// The provider's view of the connection. Its errors say what the provider was doing.
#[derive(Clone)]
pub(crate) struct Api(pub Arc<dyn ManagementApi>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApiGroup {
    versions: Vec<Version>,
    preferred_version: Option<Version>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<ListedResource>,
}

#[derive(Deserialize)]
struct ListedResource {
    name: String,
    kind: String,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default)]
    r#continue: String,
}

impl Api {
    /// Finds each of the kinds in `version`, or else in the most preferred version that has it.
    pub async fn discover<const N: usize>(
        &self,
        api_group: &str,
        version: Option<&str>,
        kinds: [&str; N],
    ) -> Result<[Option<Resource>; N], CloudError> {
        let doing = format!("find the API group {api_group}");
        let versions = match version {
            Some(version) => vec![version.to_owned()],
            None => {
                let ApiGroup { versions, preferred_version } =
                    self.get(&format!("/apis/{}", encode(api_group)), &doing).await?;
                preferred_version.into_iter().chain(versions).map(|listed| listed.version).collect()
            }
        };
        let mut found = kinds.map(|_| None);
        for (index, version) in versions.iter().enumerate() {
            if found.iter().all(Option::is_some) || versions[..index].contains(version) {
                continue;
            }
            let api_version = format!("{}/{}", encode(api_group), encode(version));
            let ResourceList { resources } =
                self.get(&format!("/apis/{api_version}"), &format!("find the API version {api_version}")).await?;
            // A subresource has a slash in its name.
            for ListedResource { name, kind } in resources.into_iter().filter(|listed| !listed.name.contains('/')) {
                if let Some(position) = kinds.iter().position(|wanted| *wanted == kind) {
                    found[position].get_or_insert(Resource { api_version: api_version.clone(), plural: name });
                }
            }
        }
        Ok(found)
    }

    pub async fn list(&self, resource: &Resource, filter: Filter<'_>) -> Result<Vec<Object>, CloudError> {
        let doing = format!("list {}", resource.plural);
        let field_selector = filter.name.map(|name| format!("metadata.name={name}")).unwrap_or_default();
        let mut objects = Vec::new();
        let mut token = String::new();
        loop {
            let parameters = [
                ("limit", PAGE_SIZE),
                ("fieldSelector", &field_selector),
                ("labelSelector", filter.labels),
                ("continue", &token),
            ];
            let given = parameters.into_iter().filter(|(_, value)| !value.is_empty());
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
            let page: Page = self.get(&format!("{}?{query}", resource.collection(filter.namespace)), &doing).await?;
            for json in page.items {
                objects.push(Object::decode(json.get()).map_err(|error| unexpected_answer(&doing, &error))?);
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(objects);
            }
            if page.metadata.r#continue == token {
                return Err(unexpected_answer(&doing, &"it sends the same page again"));
            }
            token = page.metadata.r#continue;
        }
    }

    /// `doing` follows "cannot" in an error.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, doing: &str) -> Result<T, CloudError> {
        let body = self.0.get(path).await.map_err(|error| failure(doing, error, CloudErrorKind::Transient))?;
        serde_json::from_slice(&body).map_err(|error| unexpected_answer(doing, &error))
    }

    /// Replaces an object, provided that it still has the `resourceVersion` in `object`.
    pub async fn update(&self, path: &str, object: &Value, doing: &str) -> Result<Update, CloudError> {
        match self.0.put(&format!("{path}?timeout={WRITE_TIMEOUT}"), object).await {
            Ok(()) => Ok(Update::Done),
            Err(error) if error.status == Some(409) => Ok(Update::Conflict),
            Err(error) => Err(failure(doing, error, CloudErrorKind::Uncertain)),
        }
    }
}

/// `without_verdict` is the kind for a call that had no answer, or only a server error.
fn failure(doing: &str, error: ManagementError, without_verdict: CloudErrorKind) -> CloudError {
    let kind = match error.status {
        Some(401 | 403) => CloudErrorKind::Denied,
        Some(404) => CloudErrorKind::NotFound,
        Some(410 | 429) => CloudErrorKind::Transient,
        Some(400 | 405 | 422) => CloudErrorKind::Rejected,
        _ => without_verdict,
    };
    CloudError::new(kind, format!("cannot {doing} in the management cluster: {}", error.message))
}

fn unexpected_answer(doing: &str, error: &dyn std::fmt::Display) -> CloudError {
    let message = format!("cannot {doing}, as the management cluster does not answer as an API server does: {error}");
    CloudError::new(CloudErrorKind::Transient, message)
}

fn encode(segment: &str) -> String {
    form_urlencoded::byte_serialize(segment.as_bytes()).collect()
}
