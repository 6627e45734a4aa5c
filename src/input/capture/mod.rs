//! Everything that one decision depends on, whether read from a cluster or from files.
//!
//! ```text
//! live ──────────────────────┐
//! input ─► files ─► gaps ────┴─► Capture ─► a snapshot, which `files` reads again
//! ```
//!
//! Objects are pruned on the way in, so a decision on a live cluster and one on its snapshot see the same.

mod autoscaler;
mod description;
mod files;
mod gaps;
mod omissions;
mod own_config;
mod review;
mod shallow;
mod snapshot;
mod stream;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;
use serde_json::value::RawValue;
use tideline_cloudprovider::NodeGroup;
use tideline_core::decode::{Decoded, decode, prune};
use tideline_core::model::{Cluster, Key, Kind, Outage, Resource, Time};
use tideline_core::planner::settings::PlannerSettings;

pub use self::autoscaler::{Autoscaler, Trust};
pub use self::description::{DescribedGroups, Description, DescriptionReader};
pub use self::files::read;
pub use self::review::Review;
pub use self::shallow::object_from_server;
pub use self::snapshot::{CloudFacts, FileKind, SnapshotWriter};
use crate::files::scheduler_config::SchedulerConfig;
use crate::flags::Invocation;

#[derive(Default)]
pub struct Capture {
    pub at: Time,
    pub objects: BTreeMap<(Kind, Key), Box<RawValue>>,
    pub groups: Vec<NodeGroup>,
    pub cloud: CloudFacts,
    /// What a running Tideline remembers.
    pub memory: Option<String>,
    pub scheduler: SchedulerConfig,
    /// The one that runs in the cluster.
    pub autoscaler: Option<Autoscaler>,
    /// What looks like an autoscaler, until one has been chosen.
    pub candidates: Vec<Autoscaler>,
    /// Groups that were seen and are not managed.
    pub other_groups: Vec<String>,
    /// The optional kinds that the API server failed to list.
    pub failed_kinds: Vec<Kind>,
    /// What was assumed, or left out.
    pub notes: Vec<String>,
}

/// One object, pruned and in one line.
pub struct Stored {
    json: Box<RawValue>,
    pub decoded: Decoded,
}

impl Stored {
    pub fn new(kind: Kind, object: &Value) -> Result<Self> {
        let (resource, mut pruned) = (Resource::of(kind), prune(kind, object));
        let name = pruned["metadata"]["name"].as_str().filter(|name| !name.is_empty());
        name.with_context(|| format!("a {} needs a `metadata.name`, as text", resource.name))?;
        (pruned["kind"], pruned["apiVersion"]) = (resource.name.into(), resource.api_version.into());
        match (resource.namespaced, pruned["metadata"].as_object_mut()) {
            (false, Some(metadata)) => drop(metadata.remove("namespace")),
            (true, Some(metadata)) if metadata.get("namespace").is_none_or(|it| it.is_null() || it == "") => {
                metadata.insert("namespace".into(), "default".into());
            }
            _ => {}
        }
        let json = serde_json::value::to_raw_value(&pruned)?;
        Ok(Self { decoded: decode(kind, json.get().as_bytes())?, json })
    }

    pub fn problem(&self) -> Option<String> {
        let Decoded { kind, key, problem, .. } = &self.decoded;
        let problem = tideline_core::decode::locate(problem.as_ref()?, self.json.get());
        Some(format!("{} {key}: {problem}", Resource::of(*kind).name))
    }
}

impl Capture {
    pub fn cluster(&self, settings: &PlannerSettings) -> Cluster {
        let mut cluster = Cluster::new(settings.demand.cluster_options());
        cluster.profile = self.scheduler.profile.clone();
        let watched = self.objects.iter().filter(|((kind, _), _)| settings.watches(*kind));
        for object in watched.filter_map(|((kind, _), json)| decode(*kind, json.get().as_bytes()).ok()) {
            object.apply(&mut cluster);
        }
        self.failed_kinds.iter().for_each(|kind| cluster.outages.set(*kind, Some(Outage::NeverListed)));
        cluster
    }

    /// A snapshot cannot say that a kind failed, and would pass for one of a cluster without such objects.
    pub fn require_every_kind(&self) -> Result<()> {
        let Some(kind) = self.failed_kinds.first() else { return Ok(()) };
        anyhow::bail!("the API server failed to list {}, so a snapshot would be wrong", Resource::of(*kind).plural)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &RawValue)> {
        let from_first = self.objects.range((kind, Key::default())..);
        from_first.take_while(move |((other, _), _)| *other == kind).map(|((_, key), json)| (key, &**json))
    }

    pub fn object(&self, kind: Kind, key: &Key) -> Value {
        self.objects
            .get(&(kind, key.clone()))
            .and_then(|json| serde_json::from_str(json.get()).ok())
            .unwrap_or_default()
    }

    /// Takes in the files that flags name, so that a snapshot has them. Overlays become objects.
    pub fn add_files(&mut self, invocation: Invocation) -> Result<Invocation> {
        if let Some(file) = &invocation.settings.planner.scheduler_config_file {
            self.scheduler = SchedulerConfig::read(Some(file))?;
            self.notes.extend(self.scheduler.warnings.iter().cloned());
        }
        let Some(file) = &invocation.settings.planner.pricing.overlay_file else { return Ok(invocation) };
        crate::files::overlays::read(file).context("--overlay-file")?;
        if !invocation.settings.planner.pricing.cluster_overlays {
            self.objects.retain(|(kind, _), _| *kind != Kind::NodeOverlay);
        }
        self.objects.extend(files::objects_in(file)?);
        Ok(invocation.with_more_flags(&["--enable-node-overlays", "--overlay-file="])?)
    }
}
