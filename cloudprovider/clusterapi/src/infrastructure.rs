//! Reads infrastructure templates, whose status may say how large a group's nodes are.
//!
//! Cluster Autoscaler's role may not read them, so a failure costs nothing but that knowledge.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::api::{Api, Filter};
use crate::objects::{Object, Status};

/// This keeps a role that lacks the permission from filling the audit log.
const DENIED_RETRY_DELAY: Duration = Duration::from_mins(10);

/// The templates of one kind in one namespace, which one list returns.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Collection {
    api_group: String,
    version: Option<String>,
    kind: String,
    namespace: String,
}

impl Collection {
    /// The collection that has the group's template, and the template's name.
    fn of(group: &Object) -> Option<(Self, &str)> {
        let reference = &group.machine_spec()?.infrastructure_ref;
        let (api_group, version) = reference.group_and_version();
        let collection = Self {
            api_group: api_group.into(),
            version: version.map(Into::into),
            kind: reference.kind.clone(),
            namespace: group.metadata.namespace.clone(),
        };
        (!api_group.is_empty()).then_some((collection, &reference.name))
    }

    async fn list(&self, api: &Api) -> Result<BTreeMap<String, Status>, CloudError> {
        let [resource] = api.discover(&self.api_group, self.version.as_deref(), [&self.kind]).await?;
        let not_served = || CloudError::new(CloudErrorKind::NotFound, format!("the kind {} is not served", self.kind));
        let filter = Filter { namespace: Some(&self.namespace), ..Filter::default() };
        let templates = api.list(&resource.ok_or_else(not_served)?, filter).await?;
        Ok(templates.into_iter().map(|template| (template.metadata.name, template.status)).collect())
    }
}

#[derive(Clone, Default)]
struct LastList {
    /// A failed list leaves these as they were.
    statuses: BTreeMap<String, Status>,
    error: Option<CloudError>,
    not_before: Option<Instant>,
}

/// The templates as they were last listed.
#[derive(Clone, Default)]
pub(crate) struct Templates(BTreeMap<Collection, Arc<LastList>>);

impl Templates {
    /// The status of the group's infrastructure template, or why it is not known.
    pub fn of(&self, group: &Object) -> Result<&Status, String> {
        let (collection, name) = Collection::of(group).ok_or("it names no infrastructure template")?;
        let last = self.0.get(&collection).ok_or("its infrastructure template has not been read")?;
        last.statuses.get(name).ok_or_else(|| match &last.error {
            Some(error) => error.message.clone(),
            None => format!("there is no {} {name}", collection.kind),
        })
    }
}

/// Keeps the templates between reads of the groups.
#[derive(Default)]
pub(crate) struct TemplateCache(Mutex<Templates>);

impl TemplateCache {
    /// Lists the templates of these groups again, and forgets all others.
    pub async fn refresh(&self, api: &Api, groups: &[&Object]) -> Templates {
        let collections = BTreeSet::from_iter(groups.iter().filter_map(|group| Some(Collection::of(group)?.0)));
        self.0.lock().await.0.retain(|collection, _| collections.contains(collection));
        self.list(api, collections).await
    }

    /// Lists only the kinds that have never been listed, so that the read before a write need not wait.
    pub async fn complete(&self, api: &Api, groups: &[&Object]) -> Templates {
        let mut collections = BTreeSet::from_iter(groups.iter().filter_map(|group| Some(Collection::of(group)?.0)));
        let known = self.0.lock().await.clone();
        collections.retain(|collection| !known.0.contains_key(collection));
        self.list(api, collections).await
    }

    async fn list(&self, api: &Api, collections: BTreeSet<Collection>) -> Templates {
        for collection in collections {
            let last = self.0.lock().await.0.get(&collection).cloned().unwrap_or_default();
            if last.not_before.is_some_and(|time| Instant::now() < time) {
                continue;
            }
            let latest = match collection.list(api).await {
                Ok(statuses) => LastList { statuses, ..LastList::default() },
                Err(error) => LastList {
                    statuses: last.statuses.clone(),
                    not_before: (error.kind == CloudErrorKind::Denied).then(|| Instant::now() + DENIED_RETRY_DELAY),
                    error: Some(error),
                },
            };
            self.0.lock().await.0.insert(collection, Arc::new(latest));
        }
        self.0.lock().await.clone()
    }
}
