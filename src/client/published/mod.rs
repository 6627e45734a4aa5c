//! What the running controller publishes in its status ConfigMap, as a command reads it with the user's kubeconfig.
//!
//! [`locate`] finds the ConfigMap. The other files here are the formats of its keys, which the controller writes.

pub mod groups;
mod locate;
pub mod summary;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use tideline_core::explain::age;
use tideline_core::model::{GroupNames, SAVED_STATE_KEY, Time};
use tideline_input::flags::Invocation;
use tideline_input::settings::{ControllerSettings, Provider};

use self::groups::{GROUPS_KEY, PublishedGroups};
use self::summary::{Header, SUMMARY_KEY};
use super::{Api, ApiError, RequestClass};

/// The annotation in which both autoscalers give the time of their last scan.
pub const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
/// A controller at work writes at least every two scan intervals and 10 s. The rest allows for clocks that differ.
const STALENESS_MARGIN: Duration = Duration::from_secs(30);

/// The status ConfigMap of the cluster's autoscaler, as it was last read.
pub struct Published {
    /// This connection refuses to write.
    pub api: Api,
    /// The namespace of the autoscaler's ConfigMaps and Lease.
    pub namespace: String,
    /// These tell the user what was assumed.
    pub notes: Vec<String>,
    /// This is `None` if the autoscaler runs with `--write-status-configmap=false`.
    name: Option<String>,
    lease_name: Option<String>,
    /// This is `None` if the ConfigMap does not exist.
    map: Option<ConfigMap>,
}

/// The holder of the autoscaler's Lease.
pub struct Leader {
    /// The name of its host, which in a cluster is that of its pod, and a random suffix.
    pub identity: String,
    pub since: Option<Time>,
}

impl Published {
    /// Finds the cluster's autoscaler, and reads its status ConfigMap.
    ///
    /// This fails if it cannot tell which namespace is the autoscaler's. It succeeds even if no Tideline is at work
    /// there, which [`Self::absence`] tells.
    pub async fn find(invocation: &Invocation) -> Result<Self> {
        let (api, _) = Api::connect_for_a_command(invocation).await?;
        Self::find_through(&api, invocation).await
    }

    /// The same, with a connection that is open already.
    pub async fn find_through(api: &Api, invocation: &Invocation) -> Result<Self> {
        locate::locate(api, invocation).await
    }

    /// The provider that the controller has published, or else that of the command line.
    pub fn provider(&self, invocation: &Invocation) -> Provider {
        let flags = self.groups().map(|groups| groups.flags).unwrap_or_default();
        let published = flags.iter().rev().find_map(|flag| flag.strip_prefix("--cloud-provider="));
        let provider = Provider::ALL.into_iter().find(|provider| Some(provider.name()) == published);
        provider.unwrap_or(invocation.settings.cloud.provider)
    }

    /// Reads the ConfigMap of a controller with these settings.
    pub async fn read(api: &Api, settings: &ControllerSettings) -> Result<Self> {
        let mut published = Self {
            api: api.clone(),
            namespace: settings.namespace.clone(),
            notes: Vec::new(),
            name: settings.status_config_map.clone(),
            lease_name: settings.lease.as_ref().map(|lease| lease.name.clone()),
            map: None,
        };
        published.reread().await?;
        Ok(published)
    }

    pub async fn reread(&mut self) -> Result<()> {
        let Some(name) = &self.name else { return Ok(()) };
        self.map = self.get("/api/v1", "ConfigMap", name).await?;
        Ok(())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.map.as_ref()?.data.as_ref()?.get(key).map(String::as_str)
    }

    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.map.as_ref()?.binary_data.as_ref()?.get(key).map(|bytes| &bytes.0[..])
    }

    /// When an autoscaler last wrote the ConfigMap, by its own clock.
    pub fn written_at(&self) -> Option<Time> {
        self.last_updated().max(self.header().map(|header| header.written_at.into()))
    }

    /// Says why no Tideline is keeping the ConfigMap up to date, or returns `None` if one is.
    pub fn absence(&self) -> Option<String> {
        let place = self.place();
        if self.name.is_none() {
            return Some(format!(
                "the autoscaler in {place} runs with --write-status-configmap=false, so it publishes nothing; remove \
                 that flag from it"
            ));
        }
        if self.map.is_none() {
            return Some(format!(
                "there is no {place}, so no autoscaler has led there; check its pod and its log, or give \
                 --namespace if it runs elsewhere"
            ));
        }
        let silence = self.written_at().map(|written_at| now() - written_at);
        let ago = silence.map_or("at an unknown time".into(), |silence| format!("{} ago", age(silence)));
        let Some(header) = self.last_writer() else {
            let had_tideline = self.text(SAVED_STATE_KEY).is_some();
            let writer = if had_tideline { "Cluster Autoscaler or an older Tideline" } else { "Cluster Autoscaler" };
            return Some(format!(
                "{place} was last written {ago} by {writer}, which does not publish what this command needs; \
                 `tideline doctor` prints the commands for the switch"
            ));
        };
        let max_silence = Duration::from_secs(header.scan_interval_seconds.saturating_mul(2));
        if header.has_stopped {
            Some(format!("Tideline stopped {ago}, and no other replica has taken over; check its pods"))
        } else if silence > Some(max_silence.saturating_add(STALENESS_MARGIN)) {
            Some(format!("Tideline last wrote {place} {ago}, so it seems not to be running; check its pods and log"))
        } else {
            None
        }
    }

    /// The header of Tideline's summary, unless another autoscaler has written since. That one keeps Tideline's keys
    /// as they were.
    pub fn last_writer(&self) -> Option<Header> {
        let last_scan = self.last_updated().map(Time::seconds);
        self.header().filter(|header| last_scan <= Some(header.written_at.as_second()))
    }

    /// Reads who holds the Lease. Returns `None` if nobody does, if it has expired, or if there is no election.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let name = self.last_writer().map_or(self.lease_name.clone(), |header| header.lease);
        let Some(name) = name else { return Ok(None) };
        let lease: Option<Lease> = self.get("/apis/coordination.k8s.io/v1", "Lease", &name).await?;
        let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).max(0) as u64);
        let has_expired =
            spec.renew_time.is_none_or(|renewed| now() - Time::from(renewed.0) > duration + STALENESS_MARGIN);
        let identity = spec.holder_identity.filter(|identity| !identity.is_empty() && !has_expired);
        Ok(identity.map(|identity| Leader { identity, since: spec.acquire_time.map(|acquired| acquired.0.into()) }))
    }

    /// The groups as the controller last read them.
    pub fn groups(&self) -> Result<PublishedGroups> {
        PublishedGroups::decode(self.bytes(GROUPS_KEY).context("the controller has not published its groups")?)
    }

    /// The short names of the controller's groups. There are none if it has not published its groups.
    pub fn group_names(&self) -> GroupNames {
        self.groups().map(|groups| groups.names()).unwrap_or_default()
    }

    /// Names the ConfigMap, or the namespace if there is none to name.
    pub fn place(&self) -> String {
        match &self.name {
            Some(name) => format!("ConfigMap {}/{name}", self.namespace),
            None => format!("namespace {}", self.namespace),
        }
    }

    fn header(&self) -> Option<Header> {
        serde_json::from_str(self.text(SUMMARY_KEY)?).ok()
    }

    fn last_updated(&self) -> Option<Time> {
        // Go writes a time as `2026-01-02 03:04:05.678 +0000 UTC`, and may add a reading of its monotonic clock.
        let mut parts = self.map.as_ref()?.metadata.annotations.as_ref()?.get(LAST_UPDATED)?.split(' ');
        let rfc_3339 = format!("{}T{}{}", parts.next()?, parts.next()?, parts.next()?);
        rfc_3339.parse::<jiff::Timestamp>().ok().map(Into::into)
    }

    /// Reads an object of the autoscaler's namespace, or returns `None` if it does not exist.
    async fn get<T: serde::de::DeserializeOwned>(&self, api_path: &str, kind: &str, name: &str) -> Result<Option<T>> {
        let namespace = &self.namespace;
        let path = format!("{api_path}/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
        match self.api.get(RequestClass::Action, &path).await {
            Ok(object) => Ok(Some(object)),
            Err(error) if error.is(404) => Ok(None),
            Err(error) if error.is(403) => bail!(
                "you may not read {kind} {namespace}/{name}; ask for `get` on it, or give --namespace if the \
                 autoscaler runs elsewhere: {error}"
            ),
            Err(error) => Err::<_, ApiError>(error).context(format!("cannot read {kind} {namespace}/{name}")),
        }
    }
}

/// The time by this machine's clock.
pub fn now() -> Time {
    jiff::Timestamp::now().into()
}
