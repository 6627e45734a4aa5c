//! The fields that the provider reads of Cluster API's objects. One type serves all kinds, in v1beta1 and v1beta2.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

pub(crate) type Strings = BTreeMap<String, String>;

/// A MachineDeployment, a MachineSet, a MachinePool, a Machine or an infrastructure template.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Object {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
    /// Why the spec and the status could not be read. They are then empty.
    #[serde(skip)]
    pub malformed: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deletion_timestamp: Option<String>,
    pub labels: Strings,
    pub annotations: Strings,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Owner {
    pub kind: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub cluster_name: Option<String>,
    pub replicas: Option<i64>,
    pub paused: Option<bool>,
    pub selector: Selector,
    pub template: Option<Box<MachineTemplate>>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    #[serde(rename = "providerIDList")]
    pub provider_id_list: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Selector {
    pub match_labels: Strings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct MachineTemplate {
    pub metadata: TemplateMetadata,
    pub spec: MachineSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct TemplateMetadata {
    pub labels: Strings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MachineSpec {
    pub infrastructure_ref: Reference,
    pub version: String,
    pub taints: Vec<MachineTaint>,
}

/// A reference has an `apiVersion` in v1beta1, and only an `apiGroup` in v1beta2.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    pub api_version: String,
    pub api_group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct MachineTaint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub replicas: i64,
    pub observed_generation: Option<i64>,
    pub phase: String,
    pub node_ref: Option<NodeRef>,
    failure_reason: Option<String>,
    failure_message: Option<String>,
    /// v1beta2 has the failure here.
    deprecated: Deprecated,
    /// v1beta1 has the condition `Paused` here.
    v1beta2: Option<Box<Status>>,
    #[serde(rename = "conditions", deserialize_with = "has_paused_condition")]
    is_paused: bool,
    /// This and the next field are an infrastructure template's.
    pub capacity: BTreeMap<String, Value>,
    pub node_info: Option<Box<NodeInfo>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Deprecated {
    v1beta1: Option<Box<Status>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeRef {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeInfo {
    pub architecture: String,
    pub operating_system: String,
}

/// A Machine has a dozen conditions, so they are not kept.
fn has_paused_condition<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Condition {
        r#type: String,
        status: String,
    }
    let conditions = Vec::<Condition>::deserialize(deserializer)?;
    Ok(conditions.iter().any(|condition| condition.r#type == "Paused" && condition.status == "True"))
}

impl Object {
    /// Fails only if the metadata cannot be read, which the API server does not allow.
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct OnlyMetadata {
            metadata: Metadata,
        }
        serde_json::from_str(json).or_else(|error: serde_json::Error| {
            let OnlyMetadata { metadata } = serde_json::from_str(json)?;
            Ok(Self { metadata, spec: Spec::default(), status: Status::default(), malformed: Some(error.to_string()) })
        })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_owned_by(&self, owner: &Self) -> bool {
        self.metadata.owner_references.iter().any(|reference| reference.uid == owner.metadata.uid)
    }

    pub fn machine_spec(&self) -> Option<&MachineSpec> {
        Some(&self.spec.template.as_ref()?.spec)
    }
}

impl Status {
    /// Whether the controllers say that they leave the object alone, as they do when its Cluster is paused.
    pub fn is_paused(&self) -> bool {
        self.is_paused || self.v1beta2.as_ref().is_some_and(|status| status.is_paused)
    }

    /// The reason and the message of a failure that Cluster API will not recover from. Either may be empty.
    pub fn failure(&self) -> Option<(&str, &str)> {
        let status = self.deprecated.v1beta1.as_deref().unwrap_or(self);
        let [reason, message] =
            [&status.failure_reason, &status.failure_message].map(|text| text.as_deref().unwrap_or_default());
        (!reason.is_empty() || !message.is_empty() || self.phase == "Failed").then_some((reason, message))
    }
}

impl Reference {
    /// The API group, and the version if the reference has one.
    pub fn group_and_version(&self) -> (&str, Option<&str>) {
        self.api_version.split_once('/').map_or((&self.api_group, None), |(group, version)| (group, Some(version)))
    }
}
