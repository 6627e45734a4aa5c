//! Reads groups and their Machines from the management cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tideline_cloudprovider::{Blocker, CloudError, CloudErrorKind};

use crate::api::{Api, Filter, Resource};
use crate::config::ClusterApiConfig;
use crate::group::{Group, GroupName, Kind, Machine};
use crate::objects::{Object, Strings};

/// Where the management cluster serves Cluster API's kinds.
pub(crate) struct Served {
    pub machines: Resource,
    sets: Resource,
    deployments: Option<Resource>,
    pools: Option<Resource>,
}

impl Served {
    pub fn of(&self, kind: Kind) -> Option<&Resource> {
        match kind {
            Kind::MachineDeployment => self.deployments.as_ref(),
            Kind::MachineSet => Some(&self.sets),
            Kind::MachinePool => self.pools.as_ref(),
        }
    }
}

/// The groups that one read has found.
#[derive(Default)]
pub(crate) struct Found {
    pub groups: Vec<Group>,
    pub unreadable: BTreeMap<String, Blocker>,
}

impl Found {
    fn add(&mut self, kind: Kind, object: Object, config: &ClusterApiConfig) {
        let name = GroupName::of(kind, &object).to_string();
        match Group::new(kind, object, config) {
            Ok(group) => self.groups.extend(group),
            Err(blocker) => _ = self.unreadable.insert(name, blocker),
        }
    }
}

pub(crate) struct Reader {
    pub api: Api,
    pub config: ClusterApiConfig,
    served: Mutex<Option<Arc<Served>>>,
    pools_are_denied: AtomicBool,
}

impl Reader {
    pub fn new(api: Api, config: ClusterApiConfig) -> Self {
        Self { api, config, served: Mutex::default(), pools_are_denied: AtomicBool::new(false) }
    }

    /// Whether the last listing had to leave the MachinePools out.
    pub fn pools_are_denied(&self) -> bool {
        self.pools_are_denied.load(Ordering::Relaxed)
    }

    /// The kinds as they were last discovered.
    pub async fn served(&self) -> Result<Arc<Served>, CloudError> {
        let known = self.served.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match known {
            Some(served) => Ok(served),
            None => self.discover().await,
        }
    }

    /// Each listing discovers the kinds anew, as an upgrade of Cluster API may stop serving a version.
    async fn discover(&self) -> Result<Arc<Served>, CloudError> {
        let ClusterApiConfig { api_group, api_version, .. } = &self.config;
        let kinds = ["Machine", "MachineSet", "MachineDeployment", "MachinePool"];
        match self.api.discover(api_group, api_version.as_deref(), kinds).await {
            Ok([Some(machines), Some(sets), deployments, pools]) => {
                let served = Arc::new(Served { machines, sets, deployments, pools });
                *self.served.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::clone(&served));
                Ok(served)
            }
            Err(error) if error.kind != CloudErrorKind::NotFound => Err(error),
            _ => {
                let version = api_version.as_ref().map(|version| format!("/{version}, which CAPI_VERSION asks for"));
                let message = format!(
                    "the management cluster does not serve the Machines and MachineSets of {api_group}{}; if Cluster \
                     API runs in another cluster, give that cluster's kubeconfig as --cloud-config",
                    version.unwrap_or_default()
                );
                Err(CloudError::new(CloudErrorKind::Rejected, message))
            }
        }
    }

    /// Reads every managed group.
    pub async fn all(&self) -> Result<Found, CloudError> {
        let served = self.discover().await?;
        let filter = Filter { namespace: self.config.namespace(), ..Filter::default() };
        let mut found = Found::default();
        for kind in Kind::ALL {
            let Some(resource) = served.of(kind) else { continue };
            let listed = self.api.list(resource, filter).await;
            for object in if kind == Kind::MachinePool { self.unless_denied(listed)? } else { listed? } {
                found.add(kind, object, &self.config);
            }
        }
        self.add_members(&mut found).await?;
        Ok(found)
    }

    /// Older roles have no rule for MachinePools.
    fn unless_denied(&self, pools: Result<Vec<Object>, CloudError>) -> Result<Vec<Object>, CloudError> {
        let denial = pools.as_ref().err().filter(|error| error.kind == CloudErrorKind::Denied);
        let was_denied = self.pools_are_denied.swap(denial.is_some(), Ordering::Relaxed);
        let Some(denial) = denial else { return pools };
        if !was_denied {
            tracing::warn!("no MachinePool is scaled: {denial}");
        }
        Ok(Vec::new())
    }

    /// Reads these groups, without their Machines.
    pub async fn named(&self, names: &[GroupName<'_>]) -> Result<Found, CloudError> {
        let served = self.served().await?;
        let mut wanted = BTreeMap::<_, BTreeSet<&str>>::new();
        for GroupName { kind, namespace, name } in names {
            wanted.entry((*kind, *namespace)).or_default().insert(name);
        }
        let mut found = Found::default();
        for ((kind, namespace), names) in wanted {
            let Some(resource) = served.of(kind) else { continue };
            // Unlike a request for one object, a list tells a group that is gone from a version that is not served.
            let name = names.first().copied().filter(|_| names.len() == 1);
            for object in self.api.list(resource, Filter { namespace: Some(namespace), name, labels: "" }).await? {
                if names.contains(object.metadata.name.as_str()) {
                    found.add(kind, object, &self.config);
                }
            }
        }
        Ok(found)
    }

    /// Adds the groups' MachineSets and Machines. They are read after the groups, so a group's `resourceVersion` is
    /// older than all that is known of its members.
    pub async fn add_members(&self, found: &mut Found) -> Result<(), CloudError> {
        let served = self.served().await?;
        found.groups.sort_by(|one, other| one.object.metadata.namespace.cmp(&other.object.metadata.namespace));
        let are_neighbours =
            |one: &Group, other: &Group| one.object.metadata.namespace == other.object.metadata.namespace;
        for groups in found.groups.chunk_by_mut(are_neighbours) {
            let namespace = groups[0].object.metadata.namespace.clone();
            let in_namespace = Filter { namespace: Some(&namespace), ..Filter::default() };
            if groups.iter().any(|group| group.kind == Kind::MachineDeployment) {
                for set in self.api.list(&served.sets, in_namespace).await? {
                    if let Some(group) = groups.iter_mut().find(|group| set.is_owned_by(&group.object)) {
                        group.sets.push(set);
                    }
                }
            }
            let labels = &self.labels_of_all_machines(groups);
            for machine in self.api.list(&served.machines, Filter { labels, ..in_namespace }).await? {
                if let Some(group) = groups.iter_mut().find(|group| group.owns(&machine)) {
                    group.machines.push(Machine::new(machine, &self.config));
                }
            }
        }
        found.groups.retain(|group| {
            let Some(blocker) = group.malformed_member() else { return true };
            found.unreadable.insert(group.name(), blocker);
            false
        });
        Ok(())
    }

    /// A selector that every Machine of these groups matches. It keeps other clusters' Machines out of the list.
    fn labels_of_all_machines(&self, groups: &[Group]) -> String {
        let labels_of = |group: &Group| match (group.kind, self.config.cluster_of(&group.object)) {
            (Kind::MachinePool, Some(cluster)) => Strings::from([(self.config.key("cluster-name"), cluster.into())]),
            _ => group.object.spec.selector.match_labels.clone(),
        };
        let in_both = |mut common: Strings, more: Strings| {
            common.retain(|key, value| more.get(key) == Some(value));
            common
        };
        // What is not a valid label would fail the list for all the groups.
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
        let common = groups.iter().map(labels_of).reduce(in_both).unwrap_or_default();
        let plain = common.iter().filter(|(key, value)| is_plain(key) && is_plain(value));
        Vec::from_iter(plain.map(|(key, value)| format!("{key}={value}"))).join(",")
    }
}
