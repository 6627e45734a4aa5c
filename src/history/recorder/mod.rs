//! Makes the history's entries from the planner's notices, and its series from the planner's reports.

mod departures;
mod removals;

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};

use serde::Serialize;
use tideline_core::model::{Cluster, Control, Name, Node, Origin, Pod, Request, Time, keys};
use tideline_core::planner::{ControlState, KnownInstance, Notice, Planner, PodRef, Report};

use self::departures::ManagedNodes;
use self::removals::Removal;
use super::entry::{Dollars, Entry, Facts, Kind, Owner, PodName};
use super::series::Point;
use super::{History, MAX_PODS_OF_AN_ENTRY, SharedHistory};

/// Adds to the history while this process leads.
pub struct Recorder {
    history: SharedHistory,
    /// The removals under way, by node.
    removals: BTreeMap<Name, Removal>,
    managed_nodes: ManagedNodes,
    /// This is from the last scan that worked it out.
    cost_per_hour: Dollars,
    has_scanned: bool,
}

/// What is known at the moment of a notice.
#[derive(Clone, Copy)]
struct Context<'a> {
    cluster: &'a Cluster,
    planner: &'a Planner,
    now: Time,
}

impl Recorder {
    pub fn new(history: SharedHistory) -> Self {
        Self {
            history,
            removals: BTreeMap::new(),
            managed_nodes: ManagedNodes::default(),
            cost_per_hour: Dollars::default(),
            has_scanned: false,
        }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// Records that this process, which is called `identity`, has begun to lead or has stopped.
    pub fn on_leadership(&mut self, identity: &str, has_begun: bool, now: Time) {
        let (reason, message) = match has_begun {
            true => ("began", format!("{identity} began to lead, with Tideline {}", crate::version::with_commit())),
            false => ("ended", format!("{identity} stopped leading")),
        };
        let facts = Facts { kind: Kind::Leader, reason: reason.into(), message: message.into(), ..Facts::default() };
        self.history.lock().add(Entry::new(now, facts));
    }

    /// A dry run decides nothing, so it has no entries.
    pub fn on_notice(&mut self, notice: &Notice, cluster: &Cluster, planner: &Planner, now: Time) {
        if planner.settings().dry_run {
            return;
        }
        let context = Context { cluster, planner, now };
        let entry = self.follow_removal(notice, context).or_else(|| context.entry_for(notice));
        if let Some(entry) = entry.filter(|entry| !self.repeats_a_control(entry)) {
            self.history.lock().add(entry);
        }
    }

    pub fn on_report(&mut self, report: &Report, cluster: &Cluster, planner: &Planner) {
        let is_first_scan = !std::mem::replace(&mut self.has_scanned, true);
        if let Some(spend) = &report.spend {
            self.cost_per_hour = spend.by_group.iter().sum::<f64>().into();
        }
        self.history.lock().sample(Point {
            at: report.at,
            nodes: report.nodes.registered(),
            pending_pods: (report.unschedulable_pods + report.unprocessed_pods) as u32,
            cost_per_hour: self.cost_per_hour,
        });
        if planner.settings().dry_run {
            return;
        }
        let context = Context { cluster, planner, now: report.at };
        if is_first_scan {
            self.record_missed_departures(context);
        }
        self.record_departures(report, context);
    }

    /// A new leader announces the controls that it finds, and the last one may have recorded them already.
    fn repeats_a_control(&self, entry: &Entry) -> bool {
        if self.has_scanned || entry.facts.control.is_empty() {
            return false;
        }
        let history = self.history.lock();
        let of_this_control = history.entries().iter().rev().filter(|it| it.facts.control == entry.facts.control);
        // A malformed entry and the pause that holds in its place may both be announced.
        let mut in_force = of_this_control.take_while(|it| it.kind() != Kind::ControlEnded);
        in_force.any(|it| it.kind() == entry.kind() && it.facts.message == entry.facts.message)
    }
}

impl Context<'_> {
    /// The entry for a notice that stands by itself.
    fn entry_for(self, notice: &Notice) -> Option<Entry> {
        let in_its_own_words = |facts| Facts { message: notice.to_string().into(), ..facts };
        Some(match notice {
            Notice::ScaledUp { resize, pods, purpose, .. } => {
                let facts = Facts {
                    reason: format!("{purpose:?}").to_lowercase().into(),
                    message: if pods.is_empty() { purpose.to_string().into() } else { Name::default() },
                    nodes: Some(resize.nodes),
                    cost_per_hour: self.planner.cost_of(resize).map(Dollars::from),
                    ..self.about_group(Kind::ScaledUp, &resize.group)
                };
                let sizes = Some((resize.from, resize.to));
                Entry { sizes, pod_count: pods.len() as u32, pods: self.names_of(pods), ..Entry::new(self.now, facts) }
            }
            Notice::ScaleUpFailed { group, nodes, failure, backoff_duration, .. } => {
                let facts = Facts {
                    reason: serialized_name(failure.kind),
                    message: failure.to_string().into(),
                    nodes: Some(*nodes),
                    backoff_seconds: Some(backoff_duration.as_secs()),
                    ..self.about_group(Kind::ScaleUpFailed, group)
                };
                Entry::new(self.now, facts)
            }
            Notice::CapacityCancelled { group, from, to } => {
                let entry = Entry::new(self.now, self.about_group(Kind::CapacityCancelled, group));
                Entry { sizes: Some((*from, *to)), ..entry }
            }
            Notice::UnregisteredRemoved { group, instance, zone, .. } => {
                let facts = self.about_instance(Kind::UnregisteredRemoved, instance, group);
                Entry { instance: instance.clone(), ..Entry::new(self.now, Facts { zone: zone.clone(), ..facts }) }
            }
            Notice::UnregisteredRemovalFailed { group, instance, error, .. } => {
                let facts = self.about_instance(Kind::RemovalFailed, instance, group);
                let facts = Facts { reason: "unregistered".into(), message: error.into(), ..facts };
                Entry { instance: instance.clone(), ..Entry::new(self.now, facts) }
            }
            Notice::Interrupted { node, interruption } => self
                .about_node(Kind::Interrupted, node)
                .with(|facts| in_its_own_words(Facts { reason: serialized_name(interruption), ..facts })),
            Notice::PodSurged { node, pod, .. } | Notice::SurgeFailed { node, pod, .. } => {
                let kind = if matches!(notice, Notice::PodSurged { .. }) { Kind::Surged } else { Kind::SurgeFailed };
                let entry = self.about_node(kind, node).with(in_its_own_words);
                Entry { pod_count: 1, pods: self.names_of(std::slice::from_ref(pod)), ..entry }
            }
            Notice::ControlBegan { entry, control } => {
                self.about_control(Kind::ControlBegan, entry, Some(control)).with(in_its_own_words)
            }
            Notice::ControlEnded { entry, control, how } => {
                self.about_control(Kind::ControlEnded, entry, Some(control)).with(|facts| {
                    let ended_by = control.ended_by.as_ref().filter(|_| *how == ControlState::Withdrawn);
                    let ended_by = ended_by.map(Name::from).unwrap_or_default();
                    in_its_own_words(Facts { reason: serialized_name(how), ended_by, ..facts })
                })
            }
            Notice::ControlMalformed { entry, pause, .. } => {
                self.about_control(Kind::ControlMalformed, entry, pause.as_ref()).with(in_its_own_words)
            }
            _ => return None,
        })
    }

    fn about_group(self, kind: Kind, group: &str) -> Facts {
        let names = self.planner.group_names();
        let group = names.resolve(group);
        let short_group = Some(names.short(group)).filter(|short| *short != group).unwrap_or_default();
        Facts { kind, group: group.into(), short_group: short_group.into(), ..Facts::default() }
    }

    /// `last_group` is used if the cloud no longer lists the instance.
    fn about_instance(self, kind: Kind, id: &str, last_group: &str) -> Facts {
        let Some(KnownInstance { group, instance, price_per_hour, .. }) = self.planner.known_instance(id) else {
            return self.about_group(kind, last_group);
        };
        Facts {
            instance_type: Name::new(&instance.instance_type),
            zone: Name::new(&instance.zone),
            cost_per_hour: price_per_hour.map(Dollars::from),
            ..self.about_group(kind, group)
        }
    }

    fn about_node(self, kind: Kind, name: &Name) -> Entry {
        match self.cluster.node(name) {
            Some(node) => self.about_known_node(kind, node, ""),
            None => Entry { node: name.clone(), ..Entry::new(self.now, Facts { kind, ..Facts::default() }) },
        }
    }

    fn about_known_node(self, kind: Kind, node: &Node, last_group: &str) -> Entry {
        let mut facts = self.about_instance(kind, &node.instance, last_group);
        for (field, label) in [(&mut facts.instance_type, keys::INSTANCE_TYPE), (&mut facts.zone, keys::ZONE)] {
            if field.is_empty() {
                *field = node.labels.get(label).cloned().unwrap_or_default();
            }
        }
        Entry { node: node.name.clone(), instance: node.instance.clone(), ..Entry::new(self.now, facts) }
    }

    fn about_control(self, kind: Kind, key: &Name, control: Option<&Control>) -> Entry {
        let entry = match control.map(|control| &control.request) {
            Some(Request::Drain { node, instance }) => {
                let entry = self.about_node(kind, node).with(|facts| Facts { cost_per_hour: None, ..facts });
                Entry { instance: instance.clone().unwrap_or(entry.instance), ..entry }
            }
            Some(Request::Pause { group: Some(group), .. } | Request::Retry { group, .. }) => {
                Entry::new(self.now, self.about_group(kind, group))
            }
            _ => Entry::new(self.now, Facts { kind, ..Facts::default() }),
        };
        entry.with(|facts| Facts { control: key.clone(), ..with_origin(facts, control.map(|it| &it.origin)) })
    }

    fn names_of(self, pods: &[PodRef]) -> Box<[PodName]> {
        let name_of = |pod: &PodRef| match self.cluster.pod(pod.uid) {
            Some(pod) => PodName::of(pod),
            None => PodName::new(Owner { namespace: pod.key.namespace.clone(), ..Owner::default() }, &pod.key.name),
        };
        one_of_each_workload_first(pods.iter().map(name_of))
    }

    /// The pods that are bound to a node, other than those that belong to it and those that are ending anyway.
    fn workload_pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> {
        let pods = self.cluster.node_id(node).into_iter().flat_map(|id| self.cluster.pods_on(id));
        pods.filter(|pod| !pod.belongs_to_node() && pod.deleted.is_none())
    }
}

impl Entry {
    fn with(mut self, change: impl FnOnce(Facts) -> Facts) -> Self {
        self.facts = change(Arc::unwrap_or_clone(self.facts)).into();
        self
    }
}

fn with_origin(facts: Facts, origin: Option<&Origin>) -> Facts {
    let Origin { by, reason } = origin.cloned().unwrap_or_default();
    Facts { by: by.unwrap_or_default().into(), note: reason.unwrap_or_default().into(), ..facts }
}

/// Chooses the pods to name, so that as many workloads as possible can be found by them.
fn one_of_each_workload_first(pods: impl Iterator<Item = PodName>) -> Box<[PodName]> {
    let mut pods = Vec::from_iter(pods);
    pods.sort_by(|a, b| (&a.owner, &a.rest).cmp(&(&b.owner, &b.rest)));
    let workloads = pods.chunk_by(|a, b| a.owner == b.owner);
    let mut ranked = Vec::from_iter(workloads.flat_map(|pods| pods.iter().take(MAX_PODS_OF_AN_ENTRY).enumerate()));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(MAX_PODS_OF_AN_ENTRY).map(|(_, pod)| pod.clone()).collect()
}

/// The word that stands for an enum's variant in JSON.
fn serialized_name(variant: impl Serialize) -> Name {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(Name::new)).unwrap_or_default()
}
