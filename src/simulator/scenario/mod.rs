//! Reads a scenario file, checks it, and resolves every name in it, so that playing it cannot fail.

mod group;
mod limits;
mod manifest;
mod prices;
mod retype;
mod snapshot;
mod trace;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;
use tideline_core::model::{GroupNames, Name};
use tideline_core::text::suggestion;
use tideline_input::capture::{DescriptionReader, FileKind};
use tideline_input::files::scheduler_config::SchedulerConfig;
use tideline_input::files::source::Source;

pub use self::group::{Group, Outage, OutageCause, RunningInstance};
pub use self::manifest::{Manifest, ObjectId, PodTimings, Role};
pub use self::prices::Prices;
use self::values::{Count, Entries, List, OneOrMore, Span};

const VERSION: u32 = 1;
/// How long a scenario without a `duration` goes on after its last step.
const TIME_AFTER_LAST_STEP: Duration = Duration::from_secs(60 * 60);

/// A checked scenario: the cluster and the groups at the start, and the timeline of changes.
#[derive(Clone, Default)]
pub struct Scenario {
    pub duration: Duration,
    pub seed: u64,
    pub flags: Vec<String>,
    pub groups: Vec<Group>,
    pub prices: Prices,
    pub workloads: Vec<Manifest>,
    /// The nodes of a snapshot that are in no group.
    pub other_nodes: Vec<Value>,
    /// The node on which each pod of a snapshot's workloads ran, or `None` for one that was pending.
    pub initial_placements: BTreeMap<ObjectId, Vec<Option<Name>>>,
    pub scheduler: SchedulerConfig,
    pub timeline: Vec<Step>,
    /// What was left out of the manifests.
    pub warnings: Vec<String>,
}

/// Changes that are made at a time since the start, and repeated if `every` is set.
#[derive(Clone)]
pub struct Step {
    pub at: Duration,
    pub every: Option<Duration>,
    pub changes: Vec<Change>,
}

/// One change of a step. Each variant is named after its key in the scenario file.
#[derive(Clone)]
pub enum Change {
    Apply(Manifest),
    Delete(ObjectId),
    Scale(ObjectId, u32),
    /// Replaces the pods of a Deployment or a StatefulSet in a rollout.
    Restart(ObjectId),
    /// Terminates so many of the group's oldest instances, without a warning.
    Interrupt(Name, u32),
    /// Terminates so many Spot instances after a Spot interruption warning.
    Reclaim(Name, u32),
    /// Recommends a rebalance for so many Spot instances.
    Rebalance(Name, u32),
    /// Sets what Prometheus answers to a query. With `None`, the query has no result.
    Signal(String, Option<f64>),
    /// Terminates so many instances after a maintenance notice.
    Maintain(Name, u32),
    /// Gives the group a new version of its launch template.
    Revise(Name),
    /// Reports an instance refresh in the group for so long.
    Refresh(Name, Duration),
}

/// A scenario as it is written. Types named `Written` here and in the submodules are its parts, before they are
/// checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    duration: Option<Span>,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    flags: List<String>,
    snapshot: Option<Spanned<String>>,
    trace: Option<Spanned<trace::Written>>,
    groups: Option<Vec<Spanned<group::Written>>>,
    #[serde(default)]
    retype: Option<BTreeMap<String, Spanned<OneOrMore>>>,
    #[serde(default)]
    prices: Prices,
    #[serde(default)]
    workloads: List<Spanned<Value>>,
    #[serde(default)]
    timeline: List<Spanned<WrittenStep>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    at: Span,
    every: Option<Span>,
    #[serde(default)]
    apply: List<Spanned<Value>>,
    #[serde(default)]
    scale: Entries<Count>,
    #[serde(default)]
    restart: List<String>,
    #[serde(default)]
    delete: List<String>,
    #[serde(default)]
    interrupt: Entries<Count>,
    #[serde(default)]
    reclaim: Entries<Count>,
    #[serde(default)]
    rebalance: Entries<Count>,
    #[serde(default)]
    signal: Entries<Option<f64>>,
    #[serde(default)]
    maintain: Entries<Count>,
    #[serde(default)]
    revise: List<String>,
    #[serde(default)]
    refresh: Entries<Span>,
}

impl Scenario {
    /// Reads a scenario file, or a snapshot to play as it is.
    pub fn read(path: &Path, read_description: DescriptionReader) -> Result<Self> {
        if FileKind::of(path) == FileKind::Other {
            return Self::from_source(&Source::read(path)?, read_description);
        }
        let mut scenario = Self { duration: TIME_AFTER_LAST_STEP, ..Self::default() };
        scenario.start_from(path, read_description)?;
        limits::check(&scenario).with_context(|| path.display().to_string())?;
        Ok(scenario)
    }

    pub fn group_names(&self) -> GroupNames {
        GroupNames::new(self.groups.iter().map(|group| (group.name.as_str(), group.short_name())))
    }

    /// Finds a group by its full or its short name.
    pub fn group(&self, name: &str) -> Option<&Group> {
        let names = self.group_names();
        self.groups.iter().find(|group| group.name == names.resolve(name))
    }

    fn known_group(&self, name: &str) -> Result<&Group> {
        let names = || self.groups.iter().map(|group| group.name.as_str());
        self.group(name).with_context(|| format!("there is no group {name:?}{}", suggestion(name, names())))
    }

    pub(crate) fn from_source(source: &Source, read_description: DescriptionReader) -> Result<Self> {
        check_version(source)?;
        let file: File = source.parse()?;
        let mut scenario = Self { seed: file.seed, flags: file.flags.0, prices: file.prices, ..Self::default() };
        match &file.snapshot {
            Some(name) => scenario
                .start_from(&source.beside(&name.value), read_description)
                .with_context(|| source.place(name))?,
            None => ensure!(
                file.groups.is_some(),
                "{} needs `groups`, or a `snapshot` to start from",
                source.path.display()
            ),
        }
        for written in file.groups.into_iter().flatten() {
            let place = source.place(&written);
            scenario.add_group(written.value).context(place)?;
        }
        for (name, types) in file.retype.into_iter().flatten() {
            scenario
                .retype(&name, types.value.as_slice())
                .with_context(|| format!("{}: `retype`", source.place(&types)))?;
        }

        scenario.prices.check(&scenario.groups).with_context(|| format!("{}: `prices`", source.path.display()))?;

        let mut known = scenario.add_workloads(file.workloads.0, source)?;

        let mut steps = file.timeline.0;
        steps.sort_by_key(|step| step.value.at.0);
        let mut last = steps.last().map(|step| step.value.at.0).unwrap_or_default();
        if let Some(written) = &file.trace {
            let trace = source.neighbour(&written.value.file).with_context(|| source.place(written))?;
            let (trace_steps, end) = trace::read(&trace, written.value.from.0, &mut scenario.warnings)?;
            scenario.timeline = trace_steps;
            last = last.max(end);
        }
        scenario.duration = file.duration.map_or(last + TIME_AFTER_LAST_STEP, |duration| duration.0);
        for step in steps {
            let place = source.place(&step);
            let mut written = step.value;
            let applied = manifest::gather(std::mem::take(&mut written.apply.0), source, &mut scenario.warnings)?;
            known.extend(applied.iter().map(|(manifest, _)| manifest.id.clone()));
            let applied = applied.into_iter().map(|(manifest, _)| Change::Apply(manifest)).collect();
            scenario.add_step(written, applied, &known).context(place)?;
        }
        limits::check(&scenario).with_context(|| source.path.display().to_string())?;
        Ok(scenario)
    }

    /// Adds the listed manifests, which replace a snapshot's objects of the same name. Returns the ids of all objects.
    fn add_workloads(&mut self, written: Vec<Spanned<Value>>, source: &Source) -> Result<BTreeSet<ObjectId>> {
        let mut known = BTreeSet::new();
        let mut listed = Vec::new();
        for (manifest, place) in manifest::gather(written, source, &mut self.warnings)? {
            ensure!(known.insert(manifest.id.clone()), "{place}: {} is listed twice; keep one", manifest.id);
            listed.push(manifest);
        }
        self.workloads.retain(|saved| !known.contains(&saved.id));
        self.workloads.extend(listed);
        known.extend(self.workloads.iter().map(|manifest| manifest.id.clone()));
        // PriorityClasses go first, because they are looked up as pods are created.
        self.workloads.sort_by_key(|manifest| manifest.role != Role::PriorityClass);
        Ok(known)
    }

    fn add_group(&mut self, written: group::Written) -> Result<()> {
        ensure!(
            self.groups.len() < limits::MAX_GROUPS,
            "there are more groups than the limit of {}",
            limits::MAX_GROUPS
        );
        let name = written.name.clone();
        ensure!(self.groups.iter().all(|group| group.name != name), "there are two groups named {name}; rename one");
        self.groups.push(written.check().with_context(|| format!("group {name}"))?);
        Ok(())
    }

    fn add_step(&mut self, step: WrittenStep, mut changes: Vec<Change>, known: &BTreeSet<ObjectId>) -> Result<()> {
        let at = step.at.0;
        let every = step.every.map(|every| every.0);
        ensure!(at <= self.duration, "this step comes after the end; lengthen `duration`, or move the step");
        ensure!(every.is_none_or(|every| every >= Duration::from_secs(1)), "`every` must be at least 1s");
        for (name, replicas) in step.scale.0 {
            let scalable = known.iter().filter(|id| Role::of(id.kind).is_some_and(Role::has_replicas));
            changes.push(Change::Scale(resolve(&name, scalable, "workload with replicas")?, replicas.0));
        }
        for name in step.restart.0 {
            let restartable = known.iter().filter(|id| matches!(id.kind, "Deployment" | "StatefulSet"));
            changes.push(Change::Restart(resolve(&name, restartable, "Deployment or StatefulSet")?));
        }
        for name in step.delete.0 {
            changes.push(Change::Delete(resolve(&name, known.iter(), "object")?));
        }
        let group = |name: &str| self.known_group(name);
        for (name, count) in step.interrupt.0 {
            changes.push(Change::Interrupt(group(&name)?.name.clone(), count.0));
        }
        let spot_group = |name: &str, verb: &str| {
            let group = group(name)?;
            ensure!(group.spot.percent > 0, "group {name} has no Spot instances to {verb}; give it `spotPercent`");
            Ok(group.name.clone())
        };
        for (name, count) in step.reclaim.0 {
            changes.push(Change::Reclaim(spot_group(&name, "reclaim")?, count.0));
        }
        for (name, count) in step.rebalance.0 {
            changes.push(Change::Rebalance(spot_group(&name, "rebalance")?, count.0));
        }
        changes.extend(step.signal.0.into_iter().map(|(query, value)| Change::Signal(query, value)));
        for (name, count) in step.maintain.0 {
            changes.push(Change::Maintain(group(&name)?.name.clone(), count.0));
        }
        for name in step.revise.0 {
            changes.push(Change::Revise(group(&name)?.name.clone()));
        }
        for (name, length) in step.refresh.0 {
            changes.push(Change::Refresh(group(&name)?.name.clone(), length.0));
        }
        ensure!(!changes.is_empty(), "this step does nothing; give it a change such as `scale`, `apply` or `delete`");
        self.timeline.push(Step { at, every, changes });
        Ok(())
    }
}

/// Checks the version before anything else is parsed, since another version may have other keys.
fn check_version(source: &Source) -> Result<()> {
    let path = source.path.display();
    let documents = source.documents()?;
    let document = match &documents[..] {
        [] => bail!("{path} is empty; a scenario starts with `version: {VERSION}` and lists `groups`"),
        [first, ..] if first.value.get("kind").is_some() => {
            bail!("{path} is a Kubernetes manifest, not a scenario; name it under `workloads` in one")
        }
        [only] => &only.value,
        [_, second, ..] => {
            bail!("{}: a scenario is one YAML document; put manifests under `workloads`", source.place(second))
        }
    };
    match document.get("version") {
        None => bail!("{path} has no version; start it with `version: {VERSION}`"),
        Some(version) if version == VERSION => Ok(()),
        Some(version) if !version.is_u64() => {
            bail!("{path} has version {version}; write the number, as in `version: {VERSION}`")
        }
        Some(version) => bail!("{path} has version {version}, and this release reads `version: {VERSION}`"),
    }
}

/// Finds the one object that a step means by `name`. `what` says in an error what kind of object was sought.
fn resolve<'a>(name: &str, known: impl Iterator<Item = &'a ObjectId> + Clone, what: &str) -> Result<ObjectId> {
    let matching: Vec<_> = known.clone().filter(|id| id.answers_to(name)).collect();
    match matching[..] {
        [only] => Ok(only.clone()),
        [] => {
            bail!("by then there is no {what} named {name:?}{}", suggestion(name, known.map(|id| id.key.name.as_str())))
        }
        _ => {
            let names: Vec<_> = matching.iter().map(|id| id.full_name()).collect();
            bail!("{name:?} is ambiguous; write {}", names.join(" or "))
        }
    }
}
