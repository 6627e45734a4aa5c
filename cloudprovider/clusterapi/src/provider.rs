//! The provider trait for Cluster API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tideline_cloudprovider::{
    Blocker, Capabilities, Check, CloudError, CloudProvider, GroupDetails, LastReads, NodeGroup, ResizeRequest,
    TerminationRequest,
};

use crate::api::{Api, ManagementApi};
use crate::config::ClusterApiConfig;
use crate::describe::describe;
use crate::group::{GroupName, Kind};
use crate::infrastructure::{TemplateCache, Templates};
use crate::reader::{Found, Reader};
use crate::writes::Writer;

/// Scales MachineDeployments, MachineSets and MachinePools.
pub struct ClusterApiProvider {
    reader: Reader,
    templates: TemplateCache,
    last_reads: LastReads,
}

impl ClusterApiProvider {
    /// This makes no call.
    pub fn new(api: Arc<dyn ManagementApi>, config: ClusterApiConfig) -> Self {
        Self {
            reader: Reader::new(Api(api), config),
            templates: TemplateCache::default(),
            last_reads: LastReads::default(),
        }
    }

    /// `names` are those that were asked for, or `None` for all.
    fn report(&self, found: Found, names: Option<&[String]>, templates: &Templates) -> Vec<NodeGroup> {
        let described = found.groups.iter().map(|group| describe(group, templates, &self.reader.config));
        self.last_reads.record(names, described.collect(), found.unreadable)
    }
}

#[async_trait::async_trait]
impl CloudProvider for ClusterApiProvider {
    async fn capabilities(&self) -> Result<Capabilities, CloudError> {
        Ok(Capabilities::cluster_api())
    }

    async fn groups(&self) -> Result<Vec<NodeGroup>, CloudError> {
        let found = self.reader.all().await?;
        let objects = Vec::from_iter(found.groups.iter().map(|group| &group.object));
        let templates = self.templates.refresh(&self.reader.api, &objects).await;
        Ok(self.report(found, None, &templates))
    }

    async fn groups_named(&self, names: &[String]) -> Result<Vec<NodeGroup>, CloudError> {
        let parsed = Vec::from_iter(names.iter().filter_map(|name| GroupName::parse(name)));
        let mut found = self.reader.named(&parsed).await?;
        self.reader.add_members(&mut found).await?;
        let objects = Vec::from_iter(found.groups.iter().map(|group| &group.object));
        let templates = self.templates.complete(&self.reader.api, &objects).await;
        Ok(self.report(found, Some(names), &templates))
    }

    fn details(&self, group: &str) -> GroupDetails {
        self.last_reads.details(group)
    }

    fn unreadable_groups(&self) -> BTreeMap<String, Blocker> {
        self.last_reads.unreadable()
    }

    async fn resize(&self, request: &ResizeRequest) -> Result<(), CloudError> {
        Writer(&self.reader).resize(request).await
    }

    async fn terminate_instance(&self, request: &TerminationRequest) -> Result<(), CloudError> {
        Writer(&self.reader).terminate(request).await
    }

    async fn abandon_terminations(&self, group: &str) -> Result<(), CloudError> {
        Writer(&self.reader).remove_own_marks(group).await
    }

    async fn checks(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        if let Ok(served) = self.reader.served().await {
            let kinds = Vec::from_iter(Kind::ALL.into_iter().filter(|kind| served.of(*kind).is_some()).map(Kind::name));
            let version = &served.machines.api_version;
            checks.push(Check::passed(format!("the management cluster serves {version}, with {}", kinds.join(", "))));
        }
        if self.reader.pools_are_denied() {
            let fix = "grant `list` on machinepools in the management cluster";
            checks.push(Check::warning("MachinePools cannot be listed, so none is scaled", fix));
        }
        let clusters =
            BTreeSet::from_iter(self.last_reads.names().iter().flat_map(|group| self.details(group).clusters));
        if clusters.len() > 1 {
            checks.push(Check::warning(
                format!("the groups belong to {} clusters: {}", clusters.len(), Vec::from_iter(clusters).join(", ")),
                "give --node-group-auto-discovery=clusterapi:namespace=NAMESPACE,clusterName=NAME",
            ));
        }
        checks
    }
}
