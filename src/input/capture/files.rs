//! Snapshots, dumps, manifests and the cloud's descriptions, in any mix. Of two objects of one name, the later holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tideline_cloudprovider::NodeGroup;
use tideline_core::model::{Key, Kind, RESOURCES};

use super::autoscaler::Trust;
use super::gaps::{Gaps, PodFacts, was_applied};
use super::own_config::OwnConfig;
use super::shallow::{MAX_DEPTH, Shallow};
use super::{
    Autoscaler, Capture, DescribedGroups, Description, DescriptionReader, Stored, omissions, snapshot, stream,
};
use crate::flags::Invocation;

/// Also returns the invocation with the flags that the files bring.
pub fn read(
    paths: &[PathBuf],
    invocation: &Invocation,
    read_description: DescriptionReader,
) -> Result<(Capture, Invocation)> {
    let mut reader = Reader::default();
    for path in paths {
        stream::files_in(path)?.iter().try_for_each(|file| reader.read(file))?;
    }
    let Reader { mut capture, gaps, own_config, needed_kinds, description, described_in, saved_flags } = reader;
    let invocation = match &saved_flags {
        Some(flags) => invocation.with_base_flags(flags).context("the snapshot's `flags`")?,
        None => {
            capture.at = jiff::Timestamp::now().into();
            capture.adopt_flags(invocation)
        }
    };
    own_config.add_to(&mut capture, &invocation.settings.controller.namespace)?;
    gaps.fill(&mut capture, saved_flags.is_some())?;
    for named in &invocation.settings.cloud.named_groups {
        for group in capture.groups.iter_mut().filter(|group| group.name == named.name) {
            (group.min, group.max) = (named.min.max(group.cloud_min), named.max.max(group.cloud_min));
        }
    }
    if !description.groups.is_empty() {
        let DescribedGroups { groups, other_groups, details, refreshing_groups, notes } =
            read_description(&description, &invocation.settings.cloud).context(described_in.join(", "))?;
        let by_name: BTreeMap<_, _> = capture.groups.drain(..).chain(groups).map(|it| (it.name.clone(), it)).collect();
        (capture.groups, capture.other_groups) = (by_name.into_values().collect(), other_groups);
        capture.cloud.details.extend(details);
        capture.cloud.refreshing_groups.extend(refreshing_groups);
        capture.notes.extend(notes);
        if saved_flags.is_none() {
            capture.notes.push(
                "the description of the groups has no prices, failed launches or instance refreshes; \
                 `tideline snapshot` saves those too"
                    .into(),
            );
        }
    } else if saved_flags.is_none() {
        capture
            .notes
            .push("no file has node groups; add the output of `aws autoscaling describe-auto-scaling-groups`".into());
    }
    capture.groups.iter().try_for_each(check_sizes)?;
    if saved_flags.is_none() {
        let notes = omissions::notes(&capture, &needed_kinds, &invocation.settings.planner);
        capture.notes.extend(notes);
    }
    let invocation = capture.add_files(invocation)?;
    Ok((capture, invocation))
}

/// The planner lays out every node that is on its way.
fn check_sizes(group: &NodeGroup) -> Result<()> {
    const MAX_NODES: u32 = 100_000;
    const MAX_TOTAL_WEIGHT: u32 = 1 << 26;
    let of_machines = group.template.iter().flat_map(|template| &template.machines).map(|machine| machine.weight);
    let weights = Vec::from_iter(of_machines.chain(group.instances.iter().map(|instance| instance.weight)));
    let (name, lightest) = (&group.name, weights.iter().copied().min().unwrap_or(1));
    let total: u64 = weights.iter().copied().map(u64::from).sum();
    ensure!(
        lightest > 0 && total <= MAX_TOTAL_WEIGHT.into(),
        "group {name}: its weights must be from 1, and {MAX_TOTAL_WEIGHT} at most in all"
    );
    ensure!(!name.is_empty(), "a group has no name; see AutoScalingGroupName, or `groups` in a snapshot");
    ensure!(group.min <= group.max, "group {name}: its minimum size is above its maximum");
    let size = group.desired.max(group.min);
    ensure!(
        size / lightest <= MAX_NODES && size <= MAX_TOTAL_WEIGHT,
        "group {name}: its size is above the limit of {MAX_NODES} nodes"
    );
    Ok(())
}

pub(super) fn objects_in(path: &Path) -> Result<BTreeMap<(Kind, Key), Box<RawValue>>> {
    let mut reader = Reader::default();
    reader.read(path)?;
    Ok(reader.capture.objects)
}

#[derive(Default)]
struct Reader {
    capture: Capture,
    gaps: Gaps,
    own_config: OwnConfig,
    /// The kinds that the objects so far depend on.
    needed_kinds: BTreeSet<Kind>,
    description: Description,
    described_in: Vec<String>,
    /// Present once a snapshot has been read.
    saved_flags: Option<Vec<String>>,
}

/// A list's items are reduced as they stream in.
#[derive(Default)]
struct Document {
    items: Option<Vec<Item>>,
    rest: Map<String, Value>,
    /// Something in `rest` was nested too deep to be read.
    is_cut: bool,
}

/// Where an object was found.
#[derive(Clone, Copy)]
struct Origin<'a> {
    file: &'a str,
    /// The `kind` of the list around it, or empty.
    list_kind: &'a str,
    /// It stands alone and has never been in a cluster, so the user wrote it and no tenant did.
    is_own_manifest: bool,
}

enum Item {
    Object(Box<KnownObject>),
    Invalid(anyhow::Error),
    /// Of no kind that a decision reads as it is.
    Other(Value),
    Ignored,
}

struct KnownObject {
    id: (Kind, Key),
    json: Box<RawValue>,
    problem: Option<String>,
    /// Only the API server gives an object a `uid`, so it has accepted this one.
    has_uid: bool,
    needed_kinds: Vec<Kind>,
    pod: Option<PodFacts>,
    autoscaler: Option<Autoscaler>,
}

impl Item {
    fn of(value: Value) -> Self {
        let Some(name) = value["kind"].as_str() else { return Self::Other(value) };
        let api_group = value["apiVersion"].as_str().map(|it| it.split_once('/').map_or("", |(group, _)| group));
        let is_it = |it: &&tideline_core::model::Resource| {
            it.name == name && api_group.is_none_or(|group| group == it.api_group() || group == "extensions")
        };
        match RESOURCES.iter().find(is_it).map(|resource| resource.kind) {
            _ if Gaps::wants(&value) || name == "Deployment" || name.ends_with("List") => Self::Other(value),
            Some(Kind::Priorities) if OwnConfig::wants(&value) => Self::Other(value),
            Some(Kind::Priorities) => Self::Ignored,
            Some(kind) => {
                KnownObject::new(kind, &value).map_or_else(Self::Invalid, |known| Self::Object(Box::new(known)))
            }
            None => Self::Ignored,
        }
    }
}

impl KnownObject {
    fn new(kind: Kind, value: &Value) -> Result<Self> {
        let stored = Stored::new(kind, value)?;
        Ok(Self {
            problem: stored.problem(),
            has_uid: value["metadata"]["uid"].is_string(),
            needed_kinds: omissions::kinds_needed_by(&stored.decoded),
            pod: PodFacts::of(&stored.decoded),
            autoscaler: if kind == Kind::Pod { Autoscaler::candidate_in(value) } else { None },
            id: (kind, stored.decoded.key),
            json: stored.json,
        })
    }
}

impl Reader {
    fn read(&mut self, path: &Path) -> Result<()> {
        let name = stream::name(path);
        let documents = stream::documents::<Document>(path)?;
        ensure!(documents.iter().any(|it| it.items.is_some() || !it.rest.is_empty()), "{name} is empty");
        documents.into_iter().try_for_each(|document| self.take_document(document, &name)).context(name.clone())
    }

    fn take_document(&mut self, Document { items, mut rest, is_cut }: Document, file: &str) -> Result<()> {
        let kind = rest.get("kind").and_then(Value::as_str).unwrap_or_default().to_owned();
        let is_from_a_cluster = rest.get("metadata").is_some_and(was_applied);
        ensure!(!is_cut || is_from_a_cluster, "it is nested deeper than the limit of {MAX_DEPTH} levels");
        if kind == snapshot::KIND {
            ensure!(self.saved_flags.is_none(), "this is a second snapshot; give only one");
            self.saved_flags = Some(self.capture.restore(std::mem::take(&mut rest))?);
        }
        let origin = Origin { file, list_kind: &kind, is_own_manifest: false };
        match items.filter(|_| kind.is_empty() || kind.ends_with("List") || kind == snapshot::KIND) {
            Some(items) => items.into_iter().try_for_each(|item| self.take(item, origin)),
            None if rest.is_empty() => Ok(()),
            None => self.take(Item::of(rest.into()), Origin { is_own_manifest: !is_from_a_cluster, ..origin }),
        }
    }

    fn take(&mut self, item: Item, origin: Origin) -> Result<()> {
        match item {
            Item::Ignored => {}
            Item::Invalid(error) => return Err(error),
            Item::Other(value) => return self.take_other(value, origin),
            Item::Object(known) => {
                let KnownObject { id, json, problem, has_uid, needed_kinds, pod, autoscaler } = *known;
                match problem {
                    // It was so in the cluster too, and the user cannot be asked to mend it.
                    Some(problem) if has_uid || origin.list_kind == snapshot::KIND => {
                        self.capture.notes.push(format!("cannot decode {problem}"))
                    }
                    Some(problem) => bail!(problem),
                    None => {}
                }
                self.gaps.note(&id, pod);
                self.needed_kinds.extend(needed_kinds);
                self.take_candidate(autoscaler, origin);
                self.capture.objects.insert(id, json);
            }
        }
        Ok(())
    }

    fn take_other(&mut self, mut value: Value, origin: Origin) -> Result<()> {
        let Some(fields) = value.as_object_mut() else {
            bail!("expected an object with a `kind`, not {value:.40}", value = value.to_string())
        };
        let wrapper = ["AutoScalingGroups", "LaunchTemplateVersions", "LaunchConfigurations", "Images", "items"]
            .iter()
            .find_map(|key| fields.remove(*key));
        if let Some(items) = wrapper {
            let Value::Array(items) = items else { bail!("expected a list, not {:.40}", items.to_string()) };
            let origin = Origin { list_kind: "", is_own_manifest: false, ..origin };
            return items.into_iter().try_for_each(|item| self.take(Item::of(item), origin));
        }
        if let Some(nodegroup) = fields.get("nodegroup").filter(|it| it["nodegroupName"].is_string()).cloned() {
            return self.take_other(nodegroup, origin);
        }
        let described = match () {
            _ if fields.contains_key("AutoScalingGroupName") => &mut self.description.groups,
            _ if fields.contains_key("LaunchTemplateData") => &mut self.description.launch_templates,
            _ if fields.contains_key("kind") => return self.take_manifest(value, origin),
            _ if fields.contains_key("LaunchConfigurationName") => &mut self.description.launch_configurations,
            _ if fields.contains_key("ImageId") => &mut self.description.images,
            _ if fields.contains_key("nodegroupName") => &mut self.description.nodegroups,
            // The API server's own lists name their items' kind once.
            _ => {
                const KINDS: &str = "expected Kubernetes objects with a `kind`, a snapshot, or AWS's AutoScalingGroups";
                let kind = origin.list_kind.strip_suffix("List").filter(|kind| !kind.is_empty()).context(KINDS)?;
                fields.insert("kind".into(), kind.into());
                return self.take(Item::of(value), Origin { list_kind: "", ..origin });
            }
        };
        described.push(value);
        self.described_in.extend((!self.described_in.iter().any(|it| it == origin.file)).then(|| origin.file.into()));
        Ok(())
    }

    fn take_manifest(&mut self, value: Value, origin: Origin) -> Result<()> {
        ensure!(value["kind"].is_string(), "`kind` must be text, not {:.40}", value["kind"].to_string());
        if value["kind"] == "ConfigMap" {
            return self.own_config.take(value, origin.is_own_manifest || origin.list_kind == snapshot::KIND);
        }
        self.take_candidate(Autoscaler::candidate_in(&value), origin);
        self.gaps.take(value)
    }

    fn take_candidate(&mut self, candidate: Option<Autoscaler>, origin: Origin) {
        if let Some(mut candidate) = candidate {
            candidate.vouched = origin.is_own_manifest.then_some(Trust::OwnManifest);
            self.capture.candidates.push(candidate);
        }
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Shallow::deserialize(deserializer).map(|item| Self::of(item.value))
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("objects; save them with `kubectl get -o yaml` or `-o json`")
    }

    /// The default would quote the whole file.
    fn visit_str<E: serde::de::Error>(self, _: &str) -> Result<Self, E> {
        Err(E::invalid_type(serde::de::Unexpected::Other("plain text"), &self))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?;
        Ok(Self { items: Some(items), ..self })
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "items" => self.items = Some(fields.next_value::<Option<_>>()?.unwrap_or_default()),
                _ => {
                    let Shallow { value, is_cut } = fields.next_value()?;
                    self.is_cut |= is_cut;
                    self.rest.insert(key, value);
                }
            }
        }
        Ok(self)
    }
}
