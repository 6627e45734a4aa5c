//! Builds a capture from any mix of snapshots, dumps, manifests and the cloud's descriptions of node groups.
//!
//! If two objects have the same kind and name, the later one wins.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tideline_cloudprovider::NodeGroup;
use tideline_core::model::Kind;

use super::autoscaler::Autoscaler;
use super::contents::Capture;
use super::description::{DescribedGroups, DescriptionReader};
use super::reader::Reader;
use super::{omissions, stream};
use crate::files::overlays;
use crate::files::scheduler_config::SchedulerConfig;
use crate::flags::Invocation;
use crate::settings::Provider;

const MAX_NODES_IN_GROUP: u32 = 100_000;
const MAX_TOTAL_WEIGHT: u32 = 1 << 26;

/// Reads the files and folders. Also returns the invocation with the flags of the snapshot, or of the autoscaler that
/// was found in the files.
pub fn read(
    paths: &[PathBuf],
    invocation: &Invocation,
    read_description: DescriptionReader,
) -> Result<(Capture, Invocation)> {
    let mut reader = Reader::default();
    for path in paths {
        for file in stream::files_in(path)? {
            reader.read(&file)?;
        }
    }
    let Reader {
        mut capture,
        gaps,
        own_config,
        needed_kinds,
        partial_installations,
        mut description,
        description_files,
        snapshot_flags,
    } = reader;
    // A Deployment in another file replaces the one that a snapshot records.
    if let Some(Autoscaler { partial_installation: Some(partial), .. }) =
        Autoscaler::choose(&capture.candidates, invocation)
    {
        capture.installation = Some(partial.complete(&partial_installations));
    }
    let has_snapshot = snapshot_flags.is_some();
    let invocation = match snapshot_flags {
        Some(flags) => invocation.with_base_flags(&flags).context("the snapshot's `flags`")?,
        None => {
            capture.at = jiff::Timestamp::now().into();
            capture.adopt_flags(invocation)
        }
    };
    let settings = &invocation.settings;

    own_config.add_to(&mut capture, &settings.controller.namespace)?;
    gaps.fill(&mut capture, has_snapshot)?;

    capture.apply_named_bounds(&settings.cloud.named_groups);
    let has_described_groups = !description.groups.is_empty();
    if has_described_groups {
        description.own_instances = capture.instances_of_nodes();
        let described = read_description(&description, &settings.cloud).context(description_files.join(", "))?;
        add_described_groups(&mut capture, described);
    }
    capture.groups.iter().try_for_each(check_sizes)?;

    if !has_snapshot {
        let note_on_groups = if has_described_groups {
            "the description of the groups has no prices, failed launches or instance refreshes; \
             `tideline snapshot` saves those too"
        } else if settings.cloud.provider != Provider::Aws {
            "no file has node groups; `tideline snapshot` saves them with the cluster"
        } else {
            "no file has node groups; add the output of `aws autoscaling describe-auto-scaling-groups`"
        };
        capture.notes.push(note_on_groups.into());
        let notes_on_kinds = omissions::notes(&capture, &needed_kinds, &settings.planner);
        capture.notes.extend(notes_on_kinds);
    }
    let invocation = capture.add_files(invocation)?;
    Ok((capture, invocation))
}

/// A described group replaces a snapshot's group of the same name.
fn add_described_groups(capture: &mut Capture, described: DescribedGroups) {
    let DescribedGroups { groups, other_groups, refused_names, details, refreshing_groups, notes } = described;
    let by_name: BTreeMap<_, _> =
        capture.groups.drain(..).chain(groups).map(|group| (group.name.clone(), group)).collect();
    capture.groups = by_name.into_values().collect();
    capture.other_groups = other_groups;
    capture.refused_names.extend(refused_names);
    capture.cloud.details.extend(details);
    capture.cloud.refreshing_groups.extend(refreshing_groups);
    capture.notes.extend(notes);
}

/// Rejects a group that is invalid or absurdly large, because the planner simulates every upcoming node.
fn check_sizes(group: &NodeGroup) -> Result<()> {
    let name = &group.name;
    let machines = group.template.iter().flat_map(|template| &template.machines);
    let instance_weights = group.instances.iter().map(|instance| instance.weight);
    let weights: Vec<u32> = machines.map(|machine| machine.weight).chain(instance_weights).collect();
    let min_weight = weights.iter().copied().min().unwrap_or(1);
    let total_weight: u64 = weights.iter().copied().map(u64::from).sum();
    ensure!(
        min_weight > 0 && total_weight <= MAX_TOTAL_WEIGHT.into(),
        "group {name}: its weights must be from 1, and {MAX_TOTAL_WEIGHT} at most in all"
    );
    ensure!(!name.is_empty(), "a group has no name; see AutoScalingGroupName, or `groups` in a snapshot");
    ensure!(group.min <= group.max, "group {name}: its minimum size is above its maximum");
    let size = group.desired.max(group.min);
    ensure!(
        size / min_weight <= MAX_NODES_IN_GROUP && size <= MAX_TOTAL_WEIGHT,
        "group {name}: its size is above the limit of {MAX_NODES_IN_GROUP} nodes"
    );
    Ok(())
}

impl Capture {
    /// Reads `--scheduler-config-file` and `--overlay-file` into the capture, so that a snapshot includes them.
    ///
    /// The overlays become NodeOverlay objects, so the returned invocation reads those objects instead of the file.
    pub fn add_files(&mut self, invocation: Invocation) -> Result<Invocation> {
        let settings = &invocation.settings.planner;
        if let Some(file) = &settings.scheduler_config_file {
            self.scheduler = SchedulerConfig::read(Some(file))?;
            self.notes.extend(self.scheduler.warnings.iter().cloned());
        }
        let Some(file) = &settings.pricing.overlay_file else { return Ok(invocation) };
        // The controller's own reader is stricter, so it checks the file first.
        overlays::read(file).context("--overlay-file")?;
        if !settings.pricing.cluster_overlays {
            self.objects.retain(|(kind, _), _| *kind != Kind::NodeOverlay);
        }
        let mut reader = Reader::default();
        reader.read(file)?;
        self.objects.extend(reader.capture.objects);
        Ok(invocation.with_more_flags(&["--enable-node-overlays", "--overlay-file="])?)
    }
}
