//! Checks Kubernetes manifests as an API server would, and normalises them.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::{apps, batch, core, policy, scheduling, storage};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::Spanned;
use tideline_core::decode::quoting_advice;
use tideline_core::decode::{decode, locate_problem};
use tideline_core::model::{CONTROLS_CONFIG_MAP, Key, Kind, Name, PRIORITIES_CONFIG_MAP, Resource};
use tideline_core::text::nearest;
use tideline_input::files::source::Source;

use super::values::{MAX_COUNT, Span};

pub(super) const CLAIMS_NOT_SIMULATED: &str =
    "has resource claims, which are not simulated: no node is added or drained for it";

type Normalize = fn(&Value) -> Result<Value>;

/// The kinds that are simulated, each with its role and the function that normalises it.
static KINDS: [(&str, Role, Normalize); 20] = [
    ("Deployment", Role::Workload(Kind::ReplicaSet), normalize::<apps::v1::Deployment>),
    ("ReplicaSet", Role::Workload(Kind::ReplicaSet), normalize::<apps::v1::ReplicaSet>),
    ("StatefulSet", Role::Workload(Kind::StatefulSet), normalize::<apps::v1::StatefulSet>),
    ("DaemonSet", Role::Workload(Kind::DaemonSet), normalize::<apps::v1::DaemonSet>),
    ("Job", Role::Workload(Kind::Job), normalize::<batch::v1::Job>),
    ("Pod", Role::Pod, normalize::<core::v1::Pod>),
    ("PriorityClass", Role::PriorityClass, normalize::<scheduling::v1::PriorityClass>),
    ("PodDisruptionBudget", Role::Plain(Kind::PodDisruptionBudget), normalize::<policy::v1::PodDisruptionBudget>),
    ("PersistentVolume", Role::Plain(Kind::PersistentVolume), normalize::<core::v1::PersistentVolume>),
    ("PersistentVolumeClaim", Role::Plain(Kind::PersistentVolumeClaim), normalize::<core::v1::PersistentVolumeClaim>),
    ("StorageClass", Role::Plain(Kind::StorageClass), normalize::<storage::v1::StorageClass>),
    ("Service", Role::Plain(Kind::Service), normalize::<core::v1::Service>),
    ("Namespace", Role::Plain(Kind::Namespace), normalize::<core::v1::Namespace>),
    ("ConfigMap", Role::Plain(Kind::Priorities), normalize::<core::v1::ConfigMap>),
    ("PodTemplate", Role::Plain(Kind::PodTemplate), normalize::<core::v1::PodTemplate>),
    ("NodeOverlay", Role::Plain(Kind::NodeOverlay), as_written),
    ("ProvisioningRequest", Role::Plain(Kind::ProvisioningRequest), as_written),
    ("CapacityBuffer", Role::Plain(Kind::CapacityBuffer), as_written),
    ("CapacityQuota", Role::Plain(Kind::CapacityQuota), as_written),
    ("PodGroup", Role::Plain(Kind::PodGroup), as_written),
];

/// A checked object that the simulated cluster can apply.
#[derive(Clone)]
pub struct Manifest {
    pub id: ObjectId,
    pub role: Role,
    /// Every field has the type that its schema gives it.
    pub json: Value,
    pub timings: PodTimings,
}

/// Identifies an object by its kind as the manifest spells it, its namespace and its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    pub kind: &'static str,
    pub key: Key,
}

/// What the simulated cluster does with a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The object makes pods, whose controller is of this kind.
    Workload(Kind),
    Pod,
    PriorityClass,
    /// The object is stored for the planner to read.
    Plain(Kind),
}

/// How long a pod takes to start, to stop and to finish. A manifest says so in `tideline.io/` annotations.
#[derive(Clone, Copy)]
pub struct PodTimings {
    pub start_time: Duration,
    pub stop_time: Duration,
    /// This is `None` for a pod that never finishes.
    pub run_time: Option<Duration>,
}

impl Role {
    pub fn of(kind: &str) -> Option<Self> {
        KINDS.iter().find(|(name, ..)| *name == kind).map(|(_, role, _)| *role)
    }

    pub fn has_replicas(self) -> bool {
        matches!(self, Self::Workload(kind) if kind != Kind::DaemonSet)
    }

    fn is_namespaced(self) -> bool {
        match self {
            Self::Plain(kind) => Resource::of(kind).namespaced,
            role => role != Self::PriorityClass,
        }
    }
}

impl ObjectId {
    /// Whether `name` is `[namespace/][kind/]name` for it.
    pub fn answers_to(&self, name: &str) -> bool {
        let is_kind = |word: &str| word.eq_ignore_ascii_case(self.kind);
        let is_namespace = |word| word == self.key.namespace;
        match name.split('/').collect::<Vec<_>>()[..] {
            [name] => name == self.key.name,
            [either, name] => name == self.key.name && (is_kind(either) || is_namespace(either)),
            [namespace, kind, name] => name == self.key.name && is_kind(kind) && is_namespace(namespace),
            _ => false,
        }
    }

    pub fn full_name(&self) -> String {
        let name = format!("{}/{}/{}", self.key.namespace, self.kind.to_lowercase(), self.key.name);
        name.trim_start_matches('/').into()
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// Reads a list whose items are manifests or names of files. Returns each object with its position in the source, for
/// error messages.
pub fn gather(
    items: Vec<Spanned<Value>>,
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<Vec<(Manifest, String)>> {
    let mut documents = Vec::new();
    for item in items {
        match (source.place(&item), item.value) {
            (place, Value::String(name)) => {
                let file = source.neighbour(&name).context(place)?;
                documents.extend(file.documents()?.into_iter().map(|document| (file.place(&document), document.value)));
            }
            inline => documents.push(inline),
        }
    }
    let mut manifests = Vec::new();
    for (place, document) in &documents {
        let list = if document["kind"] == "List" { document["items"].as_array() } else { None };
        for json in list.map_or(std::slice::from_ref(document), Vec::as_slice) {
            let mut warn = |warning| warnings.push(format!("{place}: {warning}"));
            if let Some(manifest) = Manifest::new(json, &mut warn).context(place.clone())? {
                manifests.push((manifest, place.clone()));
            }
        }
    }
    Ok(manifests)
}

impl Manifest {
    /// Checks a manifest. Returns `None` for an object that has no bearing on scaling.
    pub fn new(written: &Value, warn: &mut dyn FnMut(String)) -> Result<Option<Self>> {
        let kind =
            written["kind"].as_str().context("this is neither a manifest with a `kind` nor the name of a file")?;
        let name = written["metadata"]["name"].as_str().filter(|name| !name.is_empty());
        let name = name.with_context(|| format!("this {kind} needs a `metadata.name`"))?;
        let Some(&(kind, mut role, normalize)) = KINDS.iter().find(|(known, ..)| *known == kind) else {
            if let Some(meant) = nearest(kind, KINDS.iter().map(|(known, ..)| *known)) {
                bail!("unknown kind {kind:?}; did you mean {meant:?}?");
            }
            warn(format!("{kind} {name} is left out, as that kind is not simulated"));
            return Ok(None);
        };
        if kind == "ConfigMap" {
            let Some(kind) = Resource::kind_of_config_map(name) else {
                warn(format!(
                    "ConfigMap {name} is left out, as only {PRIORITIES_CONFIG_MAP} and {CONTROLS_CONFIG_MAP} are read"
                ));
                return Ok(None);
            };
            role = Role::Plain(kind);
        }
        let namespace = written["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty());
        let namespace = if role.is_namespaced() { namespace.unwrap_or("default") } else { "" };
        let id = ObjectId { kind, key: Key::new(namespace, Name::new(name)) };

        let mut json = normalize(written).context(id.to_string())?;
        for field in unknown_fields(written, &json) {
            warn(format!("{id} has an unknown field, which is ignored: {field}"));
        }
        json["status"].take();
        json["metadata"]["deletionTimestamp"].take();
        json["metadata"]["creationTimestamp"].take();
        json["metadata"]["namespace"] = namespace.into();
        let pod = if role == Role::Pod { &json } else { &json["spec"]["template"] };
        if pod["spec"]["resourceClaims"].is_array() {
            warn(format!("{id} {CLAIMS_NOT_SIMULATED}"));
        }
        let manifest = Self { timings: PodTimings::of(pod).context(id.to_string())?, id, role, json };
        manifest.check().context(manifest.id.to_string())?;
        Ok(Some(manifest))
    }

    /// Returns the number of replicas, or a Job's parallelism.
    pub fn replicas(&self) -> u32 {
        self.stated_replicas().as_u64().map_or(1, |replicas| replicas as u32)
    }

    /// Sets the number of replicas, or a Job's parallelism. A Job's completions change in proportion.
    pub fn set_replicas(&mut self, replicas: u32) {
        let before = self.replicas().max(1);
        if let Some(completions) = self.json["spec"]["completions"].as_u64() {
            self.json["spec"]["completions"] = (completions * u64::from(replicas)).div_ceil(before.into()).into();
        }
        let field = self.replicas_field();
        self.json["spec"][field] = replicas.into();
    }

    /// Returns the pod, or the workload's template of one. It is `None` for any other kind.
    pub fn pod(&self) -> Option<&Value> {
        match self.role {
            Role::Workload(_) => self.json["spec"].get("template"),
            Role::Pod => Some(&self.json),
            Role::PriorityClass | Role::Plain(_) => None,
        }
    }

    pub fn pod_mut(&mut self) -> Option<&mut Value> {
        match self.role {
            Role::Workload(_) => self.json["spec"].get_mut("template"),
            Role::Pod => Some(&mut self.json),
            Role::PriorityClass | Role::Plain(_) => None,
        }
    }

    fn stated_replicas(&self) -> &Value {
        &self.json["spec"][self.replicas_field()]
    }

    fn replicas_field(&self) -> &'static str {
        if self.role == Role::Workload(Kind::Job) { "parallelism" } else { "replicas" }
    }

    fn check(&self) -> Result<()> {
        let spec = &self.json["spec"];
        let replicas = self.stated_replicas();
        let in_range = replicas.as_i64().is_none_or(|replicas| (0..=MAX_COUNT.into()).contains(&replicas));
        ensure!(in_range, "{replicas} replicas is not from 0 to {MAX_COUNT}");
        let (kind, mut json) = match self.role {
            Role::Workload(_) => (Kind::Pod, spec["template"].clone()),
            Role::Pod => (Kind::Pod, self.json.clone()),
            Role::Plain(kind) => (kind, self.json.clone()),
            Role::PriorityClass => return Ok(()),
        };
        if kind == Kind::Pod {
            let has_containers = json["spec"]["containers"].as_array().is_some_and(|containers| !containers.is_empty());
            let path = if self.role == Role::Pod { "spec" } else { "spec.template.spec" };
            ensure!(has_containers, "it needs `{path}.containers`");
            json["metadata"]["name"] = "pod".into();
        }
        if kind == Kind::PodDisruptionBudget {
            let amounts: Vec<_> = ["minAvailable", "maxUnavailable"].iter().filter_map(|key| spec.get(key)).collect();
            let percent = |amount: &Value| amount.as_str()?.strip_suffix('%')?.parse::<u8>().ok();
            let valid =
                matches!(amounts[..], [amount] if amount.is_u64() || percent(amount).is_some_and(|share| share <= 100));
            ensure!(valid, "give either `minAvailable` or `maxUnavailable`, as a number or a percentage such as 25%");
        }
        let json = json.to_string();
        decode(kind, json.as_bytes())?;
        match locate_problem(kind, &json) {
            Some(problem) => bail!("{problem}"),
            None => Ok(()),
        }
    }
}

impl Default for PodTimings {
    fn default() -> Self {
        Self { start_time: Duration::from_secs(5), stop_time: Duration::from_secs(5), run_time: None }
    }
}

impl PodTimings {
    fn of(pod: &Value) -> Result<Self> {
        let time = |name: &str| {
            let text = pod["metadata"]["annotations"][name].as_str().map(str::to_owned);
            let span = text.map(Span::try_from).transpose().map_err(|error| anyhow!("annotation {name}: {error}"))?;
            anyhow::Ok(span.map(|span| span.0))
        };
        Ok(Self {
            start_time: time("tideline.io/start-time")?.unwrap_or(Self::default().start_time),
            stop_time: time("tideline.io/stop-time")?.unwrap_or(Self::default().stop_time),
            run_time: time("tideline.io/run-time")?.map(|time| time.max(Duration::from_secs(1))),
        })
    }
}

fn as_written(written: &Value) -> Result<Value> {
    Ok(written.clone())
}

/// Passes the manifest through its typed form, which checks the types of its fields and drops unknown ones.
fn normalize<T: DeserializeOwned + Serialize>(written: &Value) -> Result<Value> {
    let typed: T = serde_path_to_error::deserialize(written)
        .map_err(|error| anyhow!("{error}{}", quoting_advice(error.inner())))?;
    Ok(serde_json::to_value(typed)?)
}

/// The paths of the fields that `normalize` dropped.
fn unknown_fields(written: &Value, kept: &Value) -> Vec<String> {
    let below = |step: String, written, kept| {
        unknown_fields(written, kept).into_iter().map(move |rest| format!("{step}.{rest}"))
    };
    match (written, kept) {
        (Value::Object(written), Value::Object(kept)) => {
            let fields = written.iter().filter(|(_, value)| !value.is_null());
            let paths = fields.map(|(key, value)| match kept.get(key) {
                Some(kept) => below(key.clone(), value, kept).collect(),
                None => vec![key.clone()],
            });
            paths.flatten().collect()
        }
        (Value::Array(written), Value::Array(kept)) => written
            .iter()
            .zip(kept)
            .enumerate()
            .flat_map(|(index, (written, kept))| below(index.to_string(), written, kept))
            .collect(),
        _ => Vec::new(),
    }
}
