//! Reads and writes the ConfigMap of controls.

use anyhow::{Context, Result, anyhow, bail};
use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tideline_core::model::CONTROLS_CONFIG_MAP;

use super::entries::Entries;
use crate::client::{Api, ApiError, RequestClass};

/// An attempt fails only if somebody else's has succeeded, so this many commands can run at once.
const MAX_ATTEMPTS: u32 = 50;

/// The ConfigMap in one namespace.
pub struct Store {
    api: Api,
    namespace: String,
    /// The entries as they were last read or written.
    pub entries: Entries,
    /// The tool that seems to apply the ConfigMap from elsewhere, if any.
    pub manager: Option<&'static str>,
}

impl Store {
    pub fn new(api: Api, namespace: &str) -> Self {
        Self { api, namespace: namespace.into(), entries: Entries::default(), manager: None }
    }

    pub fn place(&self) -> String {
        format!("ConfigMap {}/{CONTROLS_CONFIG_MAP}", self.namespace)
    }

    /// The command with which a user edits the ConfigMap by hand, without the flags that choose the cluster.
    pub fn edit_command(&self) -> String {
        format!("kubectl -n {} edit configmap {CONTROLS_CONFIG_MAP}", self.namespace)
    }

    /// Reads the ConfigMap, or returns a new one if it does not exist.
    pub async fn read(&mut self) -> Result<ConfigMap> {
        let map = match self.api.get::<ConfigMap>(RequestClass::Action, &self.path()).await {
            Ok(map) => map,
            Err(error) if error.is(404) => {
                let metadata = ObjectMeta { name: Some(CONTROLS_CONFIG_MAP.into()), ..ObjectMeta::default() };
                ConfigMap { metadata, ..ConfigMap::default() }
            }
            Err(error) => return Err(self.failure("get", error)),
        };
        self.manager = manager(&map.metadata);
        let entries = Entries::new(map.data.clone().unwrap_or_default());
        self.entries = entries.with_context(|| format!("cannot change {}", self.place()))?;
        Ok(map)
    }

    /// Applies an edit to the latest entries, and writes them if it has changed any. The edit is repeated if somebody
    /// else has written meanwhile, so nothing of theirs is lost.
    pub async fn edit<T>(&mut self, edit: impl Fn(&mut Entries, &Self) -> Result<T>) -> Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            let mut map = self.read().await?;
            let mut edited = self.entries.clone();
            let result = edit(&mut edited, self)?;
            if edited == self.entries {
                return Ok(result);
            }
            map.data = Some(edited.clone().into_data());
            let exists = map.metadata.resource_version.is_some();
            let (verb, method, path) =
                if exists { ("update", Method::PUT, self.path()) } else { ("create", Method::POST, self.collection()) };
            match self.api.write::<ConfigMap>(RequestClass::Action, method, &path, &map).await {
                Ok(_) => {
                    self.entries = edited;
                    return Ok(result);
                }
                Err(error) if error.is(409) || (exists && error.is(404)) => {}
                Err(error) if error.status.is_none() => {
                    bail!("{} may or may not have been changed; `tideline status` shows: {error}", self.place())
                }
                Err(error) => return Err(self.failure(verb, error)),
            }
        }
        bail!("others kept changing {} during {MAX_ATTEMPTS} attempts, so nothing was written; try again", self.place())
    }

    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }

    fn path(&self) -> String {
        format!("{}/{CONTROLS_CONFIG_MAP}", self.collection())
    }

    fn failure(&self, verb: &str, error: ApiError) -> anyhow::Error {
        if error.is(403) {
            anyhow!("you may not {verb} {}; ask for the roles in Tideline's deploy/on-call.yaml: {error}", self.place())
        } else {
            anyhow!("cannot {verb} {}: {error}", self.place())
        }
    }
}

/// Recognises a tool by the labels, annotations or field managers that it leaves. Flux and Argo CD may use Helm.
fn manager(metadata: &ObjectMeta) -> Option<&'static str> {
    const SIGNS: [(&str, &[&str]); 3] = [
        ("Argo CD", &["argocd.argoproj.io/", "argocd-controller"]),
        ("Flux", &["kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/"]),
        ("Helm", &["meta.helm.sh/"]),
    ];
    let keys = metadata.labels.iter().chain(&metadata.annotations).flat_map(|map| map.keys());
    let marks = Vec::from_iter(keys.chain(metadata.managed_fields.iter().flatten().flat_map(|fields| &fields.manager)));
    let is_present = |sign: &&str| marks.iter().any(|mark| mark.starts_with(sign));
    SIGNS.into_iter().find(|(_, signs)| signs.iter().any(is_present)).map(|(tool, _)| tool)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tool_that_may_revert_the_config_map_is_recognised() {
        let helm = json!({"meta.helm.sh/release-name": "a"});
        for (metadata, tool) in [
            (json!({"annotations": {"argocd.argoproj.io/tracking-id": "a"}}), Some("Argo CD")),
            (json!({"managedFields": [{"manager": "tideline"}, {"manager": "argocd-controller"}]}), Some("Argo CD")),
            (json!({"labels": {"helm.toolkit.fluxcd.io/name": "a"}, "annotations": helm}), Some("Flux")),
            (json!({"annotations": helm}), Some("Helm")),
            (json!({"labels": {"team": "a"}, "managedFields": [{"manager": "kubectl-edit"}]}), None),
        ] {
            assert_eq!(manager(&serde_json::from_value(metadata).unwrap()), tool);
        }
    }
}
