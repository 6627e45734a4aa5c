//! Reads files one after another, and sorts what they hold: Kubernetes objects, a snapshot's header, workloads that
//! have not been applied, and the cloud's descriptions of node groups.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tideline_core::model::Kind;

use super::autoscaler::{Autoscaler, Trust};
use super::contents::Capture;
use super::description::Description;
use super::document::Document;
use super::gaps::{Gaps, was_applied};
use super::installation::PartialInstallation;
use super::item::{Item, KnownObject};
use super::own_config::OwnConfig;
use super::pod_autoscalers::PodAutoscalers;
use super::shallow::MAX_DEPTH;
use super::{snapshot, stream};

/// The fields under which the AWS CLI and Kubernetes put a list.
const LIST_FIELDS: [&str; 5] =
    ["AutoScalingGroups", "LaunchTemplateVersions", "LaunchConfigurations", "Images", "items"];

/// What the files that have been read so far hold. [`super::files`] completes the capture from it.
#[derive(Default)]
pub(super) struct Reader {
    pub capture: Capture,
    pub gaps: Gaps,
    pub own_config: OwnConfig,
    /// The kinds that the objects depend on.
    pub needed_kinds: BTreeSet<Kind>,
    /// What the objects show of autoscalers' Deployments.
    pub partial_installations: Vec<PartialInstallation>,
    pub description: Description,
    /// The files that `description` came from, for error messages.
    pub description_files: Vec<String>,
    /// This is `Some` once a snapshot has been read.
    pub snapshot_flags: Option<Vec<String>>,
}

/// The error for a file that turns out to be a scenario. A command that can play one looks for this error.
#[derive(Debug, thiserror::Error)]
#[error("{} is a scenario; play it with `tideline simulate`, or give its own name to `cost`, `advise` or `snapshot`", .0.display())]
pub struct IsAScenario(pub PathBuf);

/// Where an object was found.
#[derive(Clone, Copy)]
struct Origin<'a> {
    file: &'a str,
    /// The `kind` of the list around the object, or empty.
    list_kind: &'a str,
    /// The object is a document of its own and has never been in a cluster, so the user wrote it and no tenant did.
    is_own_manifest: bool,
}

impl Origin<'_> {
    fn is_snapshot(self) -> bool {
        self.list_kind == snapshot::KIND
    }
}

impl Reader {
    pub fn read(&mut self, path: &Path) -> Result<()> {
        let file = stream::name(path);
        let documents = Document::all_in(path)?;
        ensure!(!documents.iter().all(Document::is_empty), "{file} is empty");
        let is_a_scenario = |Document { rest, .. }: &Document| {
            let has = |key| rest.contains_key(key);
            !has("kind") && has("version") && (has("groups") || has("snapshot"))
        };
        ensure!(!documents.iter().any(is_a_scenario), IsAScenario(path.into()));
        for document in documents {
            self.add_document(document, &file).with_context(|| file.clone())?;
        }
        Ok(())
    }

    fn add_document(&mut self, Document { items, mut rest, is_cut }: Document, file: &str) -> Result<()> {
        let kind = rest.get("kind").and_then(Value::as_str).unwrap_or_default().to_owned();
        let is_from_a_cluster = rest.get("metadata").is_some_and(was_applied);
        ensure!(!is_cut || is_from_a_cluster, "it is nested deeper than the limit of {MAX_DEPTH} levels");
        if kind == snapshot::KIND {
            ensure!(self.snapshot_flags.is_none(), "this is a second snapshot; give only one");
            self.snapshot_flags = Some(self.capture.read_snapshot_header(std::mem::take(&mut rest))?);
        }
        // A Deployment that comes by itself after a snapshot was saved from the cluster in order to be edited.
        if kind == "Deployment"
            && self.snapshot_flags.is_some()
            && let Some(Value::Object(metadata)) = rest.get_mut("metadata")
        {
            metadata.retain(|field, _| field != "uid" && field != "resourceVersion");
        }
        let origin = Origin { file, list_kind: &kind, is_own_manifest: false };
        let may_be_list = kind.is_empty() || kind.ends_with("List") || kind == snapshot::KIND;
        match items {
            Some(items) if may_be_list => items.into_iter().try_for_each(|item| self.add_item(item, origin)),
            _ if rest.is_empty() => Ok(()),
            _ => self.add_item(Item::of(rest.into()), Origin { is_own_manifest: !is_from_a_cluster, ..origin }),
        }
    }

    fn add_item(&mut self, item: Item, origin: Origin) -> Result<()> {
        match item {
            Item::Ignored => Ok(()),
            Item::Invalid(error) => Err(error),
            Item::Other(value) => self.add_other(value, origin),
            Item::Object(object) => self.add_object(*object, origin),
        }
    }

    fn add_object(&mut self, object: KnownObject, origin: Origin) -> Result<()> {
        let KnownObject { kind, key, json, problem, has_uid, needed_kinds, pod, autoscaler, revision } = object;
        if let Some(problem) = problem {
            // The user can correct a manifest, but not an object that is like this in the cluster.
            let is_from_a_cluster = has_uid || origin.is_snapshot();
            if !is_from_a_cluster {
                bail!(problem);
            }
            self.capture.notes.push(format!("cannot decode {problem}"));
        }
        if kind == Kind::Pod {
            self.gaps.set_pod(&key, pod);
        }
        self.needed_kinds.extend(needed_kinds);
        self.add_candidate(autoscaler, origin);
        self.partial_installations.extend(revision);
        self.capture.objects.insert((kind, key), json);
        Ok(())
    }

    /// Tells by its fields what a value is. The AWS CLI's output has no `kind`.
    fn add_other(&mut self, mut value: Value, origin: Origin) -> Result<()> {
        let Some(fields) = value.as_object_mut() else {
            bail!("expected an object with a `kind`, not {value:.40}", value = value.to_string())
        };
        if let Some(items) = LIST_FIELDS.iter().find_map(|field| fields.remove(*field)) {
            let Value::Array(items) = items else { bail!("expected a list, not {:.40}", items.to_string()) };
            let origin = Origin { list_kind: "", is_own_manifest: false, ..origin };
            return items.into_iter().try_for_each(|item| self.add_item(Item::of(item), origin));
        }
        if let Some(nodegroup) = fields.get("nodegroup")
            && nodegroup["nodegroupName"].is_string()
        {
            return self.add_other(nodegroup.clone(), origin);
        }
        let descriptions = if fields.contains_key("AutoScalingGroupName") {
            &mut self.description.groups
        } else if fields.contains_key("LaunchTemplateData") {
            &mut self.description.launch_templates
        } else if fields.contains_key("kind") {
            return self.add_manifest(value, origin);
        } else if fields.contains_key("LaunchConfigurationName") {
            &mut self.description.launch_configurations
        } else if fields.contains_key("ImageId") {
            &mut self.description.images
        } else if fields.contains_key("nodegroupName") {
            &mut self.description.nodegroups
        } else {
            // In the API server's own lists, such as a PodList, only the list has a `kind`.
            let kind = origin.list_kind.strip_suffix("List").filter(|kind| !kind.is_empty());
            let kind =
                kind.context("expected Kubernetes objects with a `kind`, a snapshot, or AWS's AutoScalingGroups")?;
            fields.insert("kind".into(), kind.into());
            return self.add_item(Item::of(value), Origin { list_kind: "", ..origin });
        };
        descriptions.push(value);
        if !self.description_files.iter().any(|file| file == origin.file) {
            self.description_files.push(origin.file.into());
        }
        Ok(())
    }

    fn add_manifest(&mut self, value: Value, origin: Origin) -> Result<()> {
        ensure!(value["kind"].is_string(), "`kind` must be text, not {:.40}", value["kind"].to_string());
        if value["kind"] == "ConfigMap" {
            let is_trusted = origin.is_own_manifest || origin.is_snapshot();
            return self.own_config.add(value, is_trusted);
        }
        if let Some(kind) = PodAutoscalers::kind_of(&value) {
            self.capture.pod_autoscalers.add(kind, &value);
            return Ok(());
        }
        self.add_candidate(Autoscaler::candidate_in(&value), origin);
        self.gaps.add_manifest(value)
    }

    fn add_candidate(&mut self, candidate: Option<Autoscaler>, origin: Origin) {
        if let Some(mut candidate) = candidate {
            candidate.other_trust = origin.is_own_manifest.then_some(Trust::OwnManifest);
            self.partial_installations.extend(candidate.partial_installation.clone());
            self.capture.candidates.push(candidate);
        }
    }
}
