//! Snapshots, dumps, manifests and the cloud's descriptions, in any mix. Of two objects of one name, the later holds.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tideline_cloudprovider::NodeGroup;

use super::gaps::{Gaps, PodFacts};
use super::{Autoscaler, Capture, Stored, input, snapshot};
use crate::cli::Invocation;
use crate::cluster::{MEMORY_KEY, PRIORITIES_CONFIG_MAP, RESOURCES};
use crate::model::{Key, Kind};
use crate::provider::{self, Description};

/// Also returns the invocation with the flags that the files bring.
pub fn read(paths: &[PathBuf], invocation: &Invocation) -> Result<(Capture, Invocation)> {
    let mut reader = Reader::default();
    for path in paths {
        input::unfold(path)?.iter().try_for_each(|file| reader.read(file))?;
    }
    let Reader { mut capture, gaps, description, described_in, saved_flags } = reader;
    let invocation = match &saved_flags {
        Some(flags) => invocation.with_base_flags(flags).context("the snapshot's `flags`")?,
        None => {
            capture.at = jiff::Timestamp::now().into();
            capture.adopt_flags(invocation)?
        }
    };
    gaps.fill(&mut capture, saved_flags.is_some())?;
    for named in &invocation.settings.cloud.named_groups {
        for group in capture.groups.iter_mut().filter(|group| group.name == named.name) {
            (group.min, group.max) = (named.min.max(group.cloud_min), named.max.max(group.cloud_min));
        }
    }
    if !description.groups.is_empty() {
        let (groups, others) =
            provider::read(&description, &invocation.settings.cloud).context(described_in.join(", "))?;
        let by_name: BTreeMap<_, _> = capture.groups.drain(..).chain(groups).map(|it| (it.name.clone(), it)).collect();
        (capture.groups, capture.other_groups) = (by_name.into_values().collect(), others);
    } else if saved_flags.is_none() {
        capture
            .notes
            .push("no file has node groups; add the output of `aws autoscaling describe-auto-scaling-groups`".into());
    }
    capture.groups.iter().try_for_each(check_sizes)?;
    let invocation = capture.add_files(invocation)?;
    Ok((capture, invocation))
}

/// The planner lays out every node that is on its way.
fn check_sizes(group: &NodeGroup) -> Result<()> {
    const MOST_NODES: u32 = 100_000;
    const HEAVIEST: u32 = 1 << 26;
    let of_machines = group.template.iter().flat_map(|template| &template.machines).map(|machine| machine.weight);
    let weights = Vec::from_iter(of_machines.chain(group.instances.iter().map(|instance| instance.weight)));
    let (name, lightest) = (&group.name, weights.iter().copied().min().unwrap_or(1));
    let total: u64 = weights.iter().copied().map(u64::from).sum();
    ensure!(
        lightest > 0 && total <= HEAVIEST.into(),
        "group {name}: its weights must be from 1, and {HEAVIEST} at most in all"
    );
    ensure!(!name.is_empty(), "a group has no name");
    ensure!(group.min <= group.max, "group {name}: its minimum size is above its maximum");
    let size = group.desired.max(group.min);
    ensure!(
        size / lightest <= MOST_NODES && size <= HEAVIEST,
        "group {name}: its size is above the limit of {MOST_NODES} nodes"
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
}

enum Item {
    Object(Box<Known>),
    Invalid(anyhow::Error),
    /// Of no kind that a decision reads as it is.
    Other(Value),
    Ignored,
}

struct Known {
    id: (Kind, Key),
    json: Box<RawValue>,
    problem: Option<String>,
    pod: Option<PodFacts>,
    autoscaler: Option<Autoscaler>,
}

impl Item {
    fn of(value: Value) -> Self {
        let Some(name) = value["kind"].as_str() else { return Self::Other(value) };
        let api_group = value["apiVersion"].as_str().map(|it| it.split_once('/').map_or("", |(group, _)| group));
        let is_it = |it: &&crate::cluster::Resource| {
            it.name == name && api_group.is_none_or(|group| group == it.api_group() || group == "extensions")
        };
        match RESOURCES.iter().find(is_it).map(|resource| resource.kind) {
            _ if Gaps::wants(&value) || name == "Deployment" || name.ends_with("List") => Self::Other(value),
            Some(Kind::Priorities) if value["data"][MEMORY_KEY].is_string() => Self::Other(value),
            Some(Kind::Priorities) if value["metadata"]["name"] != PRIORITIES_CONFIG_MAP => Self::Ignored,
            Some(kind) => Known::new(kind, &value).map_or_else(Self::Invalid, |known| Self::Object(Box::new(known))),
            None => Self::Ignored,
        }
    }
}

impl Known {
    fn new(kind: Kind, value: &Value) -> Result<Self> {
        let stored = Stored::new(kind, value)?;
        let pod = PodFacts::of(&stored.decoded);
        let autoscaler = pod.as_ref().and_then(|_| Autoscaler::in_pod(&value["metadata"], &value["spec"]));
        Ok(Self { problem: stored.problem(), id: (kind, stored.decoded.key), json: stored.json, pod, autoscaler })
    }
}

impl Reader {
    fn read(&mut self, path: &Path) -> Result<()> {
        let name = input::name(path);
        let documents = input::documents::<Document>(path)?;
        ensure!(documents.iter().any(|it| it.items.is_some() || !it.rest.is_empty()), "{name} is empty");
        documents.into_iter().try_for_each(|document| self.take_document(document, &name)).context(name.clone())
    }

    fn take_document(&mut self, Document { items, mut rest }: Document, file: &str) -> Result<()> {
        let kind = rest.get("kind").and_then(Value::as_str).unwrap_or_default().to_owned();
        if kind == snapshot::KIND {
            ensure!(self.saved_flags.is_none(), "this is a second snapshot; give only one");
            self.saved_flags = Some(self.capture.restore(std::mem::take(&mut rest))?);
        }
        let Some(items) = items.filter(|_| kind.is_empty() || kind.ends_with("List") || kind == snapshot::KIND) else {
            return if rest.is_empty() { Ok(()) } else { self.take(Item::of(rest.into()), &kind, file) };
        };
        items.into_iter().try_for_each(|item| self.take(item, &kind, file))
    }

    fn take(&mut self, item: Item, list_kind: &str, file: &str) -> Result<()> {
        match item {
            Item::Ignored => {}
            Item::Invalid(error) => return Err(error),
            Item::Other(value) => return self.take_other(value, list_kind, file),
            Item::Object(known) => {
                let Known { id, json, problem, pod, autoscaler } = *known;
                match problem {
                    // It was so in the cluster too.
                    Some(problem) if list_kind == snapshot::KIND => {
                        self.capture.notes.push(format!("cannot decode {problem}"))
                    }
                    Some(problem) => bail!(problem),
                    None => {}
                }
                self.gaps.note(&id, pod);
                self.capture.autoscaler = self.capture.autoscaler.take().or(autoscaler);
                self.capture.objects.insert(id, json);
            }
        }
        Ok(())
    }

    fn take_other(&mut self, mut value: Value, list_kind: &str, file: &str) -> Result<()> {
        let Some(fields) = value.as_object_mut() else {
            bail!("expected an object with a `kind`, not {value:.40}", value = value.to_string())
        };
        let wrapper =
            ["AutoScalingGroups", "LaunchTemplateVersions", "items"].iter().find_map(|key| fields.remove(*key));
        if let Some(items) = wrapper {
            let Value::Array(items) = items else { bail!("expected a list, not {:.40}", items.to_string()) };
            return items.into_iter().try_for_each(|item| self.take(Item::of(item), "", file));
        }
        let described = match () {
            _ if fields.contains_key("AutoScalingGroupName") => &mut self.description.groups,
            _ if fields.contains_key("LaunchTemplateData") => &mut self.description.launch_templates,
            _ if fields.contains_key("kind") => return self.take_manifest(value),
            // The API server's own lists name their items' kind once.
            _ => {
                const KINDS: &str = "expected Kubernetes objects with a `kind`, a snapshot, or AWS's AutoScalingGroups";
                let kind = list_kind.strip_suffix("List").filter(|kind| !kind.is_empty()).context(KINDS)?;
                fields.insert("kind".into(), kind.into());
                return self.take(Item::of(value), "", file);
            }
        };
        described.push(value);
        self.described_in.extend((!self.described_in.iter().any(|it| it == file)).then(|| file.to_owned()));
        Ok(())
    }

    fn take_manifest(&mut self, value: Value) -> Result<()> {
        ensure!(value["kind"].is_string(), "`kind` must be text, not {:.40}", value["kind"].to_string());
        self.capture.memory = value["data"][MEMORY_KEY].as_str().map(Into::into).or(self.capture.memory.take());
        let autoscaler = Autoscaler::in_pod(&value["metadata"], &value["spec"]["template"]["spec"]);
        self.capture.autoscaler = self.capture.autoscaler.take().or(autoscaler);
        self.gaps.take(value)
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::of)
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
                _ => drop(self.rest.insert(key, fields.next_value()?)),
            }
        }
        Ok(self)
    }
}
