//! Builds each group's [`Template`] from the cloud's prediction, what has been learned, and the cluster's DaemonSets.

use std::cell::OnceCell;
use std::sync::Arc;

use tideline_cloudprovider::GroupTemplate;

use super::daemons::{DaemonEvidence, DaemonExamples, Daemons};
use super::labels::moved_to_zone;
use super::machines::{NodeSize, possible_sizes};
use super::twins::Twins;
use super::{Certainty, Shape, Template, learning};
use crate::model::{
    Cluster, Device, Features, HashMap, Key, Labels, Name, Node, Pod, Readiness, Resources, Taint, Time, keys,
};
use crate::planner::census::{GroupCensus, Member, has_published_storage};
use crate::planner::groups::{Group, Learned, fill_in};
use crate::planner::settings::TemplateSettings;
use crate::scheduler::TemplateNode;

/// Builds templates for one scan.
pub(in crate::planner) struct TemplateBuilder<'a> {
    cluster: &'a Cluster,
    groups: &'a [Group],
    settings: &'a TemplateSettings,
    now: Time,
    daemons: Daemons<'a>,
    /// This and the next two fields are worked out when first needed, which in most scans is never.
    twins: OnceCell<Twins>,
    evidence_of_all_nodes: OnceCell<DaemonEvidence>,
    /// The id of each zone that has a node, by the zone's name.
    zone_ids: OnceCell<HashMap<&'a Name, &'a Name>>,
    /// What static pods are assumed to take in a group whose nodes we have never seen.
    usual_reserved: Resources,
}

/// What a group's nodes are like, apart from what follows from the type and the zone.
#[derive(Clone)]
struct Traits<'t> {
    group: &'t Name,
    zones: &'t [Zone],
    /// The labels that the cloud's template declares.
    declared: &'t Labels,
    learned: Option<&'t Learned>,
    /// The labels that real nodes share, unless they are not to be relied on.
    seen_labels: Option<Labels>,
    /// The group's samples are old enough for a label's absence to mean something.
    conclusive: bool,
    taints: Vec<Taint>,
    unschedulable: bool,
    /// The resources that static pods take.
    reserved: Resources,
    daemons: DaemonExamples<'t>,
}

struct Zone {
    name: Name,
    labels: Labels,
}

impl<'a> TemplateBuilder<'a> {
    pub fn new(cluster: &'a Cluster, groups: &'a [Group], settings: &'a TemplateSettings, now: Time) -> Self {
        Self {
            cluster,
            groups,
            settings,
            now,
            daemons: Daemons::new(cluster, settings, now),
            twins: OnceCell::new(),
            evidence_of_all_nodes: OnceCell::new(),
            zone_ids: OnceCell::new(),
            usual_reserved: usual_reserved(cluster, groups),
        }
    }

    /// Returns `None` if neither the cloud nor any node says what the group launches.
    pub fn template(&self, group: &Group, census: &GroupCensus) -> Option<Template> {
        let cloud = group.cloud.template.as_deref();
        let samples = learning::samples(group, census, self.settings);
        // With nothing else to go by, even a node that is unfit to be a sample serves for this scan.
        let knows_nothing = group.learned.is_none() && cloud.is_none_or(|cloud| cloud.machines.is_empty());
        let last_resort = census.members.iter().find(|member| knows_nothing && member.node.allocatable.cpu > 0);
        let improvised = last_resort
            .map(|member| Learned::from_samples(group, &[member], None, self.cluster, self.settings, self.now));
        let learned = group.learned.as_ref().or(improvised.as_ref());

        let zones = zones_of(cloud, learned);
        let declared = cloud.iter().flat_map(|cloud| &cloud.labels).collect();
        let declared_taints = cloud.iter().flat_map(|cloud| &cloud.taints).map(Taint::from);
        let unlearned = Traits {
            group: &group.name,
            zones: &zones,
            declared: &declared,
            learned: None,
            seen_labels: None,
            conclusive: false,
            taints: declared_taints.filter(|taint| self.settings.outlasts_startup(taint)).collect(),
            unschedulable: last_resort.is_some_and(|member| member.node.unschedulable)
                && !self.settings.scale_from_unschedulable,
            reserved: self.usual_reserved.clone(),
            daemons: DaemonExamples::default(),
        };

        let settled = samples.iter().filter(|sample| learning::is_settled(sample, self.now));
        let settled = Vec::from_iter(settled.map(|sample| sample.id));
        let others = self.daemons.without_a_daemon_set(&settled);
        let evidence = self.daemons.evidence(census.members.iter().map(|member| (member.id, &member.node)));
        let sample = settled.first().copied().or(samples.first().map(|sample| sample.id));
        let mut expected = Traits {
            learned,
            conclusive: !settled.is_empty(),
            daemons: DaemonExamples { sample, evidence: Some(&evidence), others: &others },
            ..unlearned.clone()
        };
        if let Some(learned) = learned {
            expected.seen_labels = Some(learned.labels.clone());
            expected.taints =
                learned.taints.iter().filter(|taint| self.settings.outlasts_startup(taint)).cloned().collect();
            expected.reserved = learned.reserved.clone();
        }

        let shapes = self.shapes(group, &expected, &unlearned)?;
        let in_one_zone = Traits { zones: &zones[..1], ..unlearned };
        let predicted = predicted_size(group).and_then(|size| self.shape(&in_one_zone, &size).template_nodes.pop());
        Some(Template {
            predicted,
            zones: zones.into_iter().map(|zone| zone.name).collect(),
            shapes,
            is_learned: learned.is_some(),
        })
    }

    /// Returns `None` if no size is known. `predicted` is what the traits would be had nothing been learned.
    fn shapes(&self, group: &Group, expected: &Traits, predicted: &Traits) -> Option<Vec<Shape>> {
        let sizes = possible_sizes(group, expected.learned, self.twins.get_or_init(|| Twins::among(self.groups)));
        let certain = sizes.first()?;
        let optimistic = self.optimistic_traits(expected, predicted);
        let shape = |size: &NodeSize| match (size.certainty, &optimistic) {
            (Certainty::BestCase, Some(optimistic)) => self.shape(optimistic, size),
            _ => self.shape(expected, size),
        };
        let mut shapes = Vec::from_iter(sizes.iter().map(shape));

        // One more shape leaves out what was learned and may no longer be true, if that makes a difference.
        if let Some(optimistic) = &optimistic
            && let Some(learned) = expected.learned
        {
            let size = if learned.is_stale(self.now) { predicted_size(group) } else { None };
            let size = NodeSize {
                instance_type: None,
                certainty: Certainty::BestCase,
                ..size.unwrap_or_else(|| certain.clone())
            };
            let best_case = self.shape(optimistic, &size);
            let certain_node = &shapes[0].template_nodes[0];
            let best_node = &best_case.template_nodes[0];
            if certain_node.node != best_node.node || certain_node.free() != best_node.free() {
                shapes.push(best_case);
            }
        }
        Some(shapes)
    }

    /// What a new node may be at best, or `None` if live nodes confirm all that is expected of it.
    fn optimistic_traits<'t>(&'t self, expected: &Traits<'t>, predicted: &Traits<'t>) -> Option<Traits<'t>> {
        let label_changes =
            expected.learned.map(|learned| &learned.label_changes).filter(|changes| !changes.is_empty());
        if expected.conclusive && label_changes.is_none() && expected.daemons.others.is_empty() {
            return None;
        }
        let mut optimistic = expected.clone();
        optimistic.daemons.others = &[];
        if let Some(changes) = label_changes {
            optimistic.seen_labels = optimistic.seen_labels.map(|labels| changes.undo(&labels));
        }
        if !expected.conclusive {
            optimistic.daemons.evidence =
                Some(self.evidence_of_all_nodes.get_or_init(|| self.daemons.evidence(self.cluster.nodes())));
        }
        let is_proven = expected.learned.is_some_and(|learned| learned.saw_launch && !learned.is_stale(self.now));
        if expected.daemons.sample.is_none() && !is_proven {
            optimistic.taints.retain(|taint| predicted.taints.contains(taint));
            optimistic.reserved = Resources::default();
            optimistic.seen_labels = None;
        }
        Some(optimistic)
    }

    /// What a node that is still starting will be, with the daemons that it does not run yet.
    pub fn once_started(&self, member: &Member, expected: &TemplateNode) -> TemplateNode {
        let mut node = Node::clone(&member.node);
        node.readiness = Readiness::Ready;
        node.labels = expected.node.labels.overlaid(&node.labels);
        node.identify(self.cluster.provider());
        node.taints.retain(|taint| self.settings.outlasts_startup(taint));
        fill_in(&mut node.allocatable, &expected.node.allocatable);
        fill_in(&mut node.capacity, &expected.node.capacity);
        let unpublished = |class: &&Name| !has_published_storage(self.cluster, &member.node, class);
        node.expected_storage = expected.node.expected_storage.iter().filter(unpublished).cloned().collect();
        let runs = |daemon: &Pod| self.daemons.running_copy(daemon, member.id).is_some();
        let limits = self.cluster.storage.limits.get(&Key::global(&node.name)).filter(|limits| !limits.is_empty());
        let has_published = |device: &Device| self.cluster.devices.slices.has_driver(&node.name, &device.id.driver);
        let has_static_pods = self.cluster.slots()[member.id].mirrors.pods > 0;
        TemplateNode {
            daemons: expected.daemons.iter().filter(|daemon| !runs(daemon)).cloned().collect(),
            reserved: if has_static_pods { Resources::default() } else { expected.reserved.clone() },
            volume_limits: limits.map_or(&expected.volume_limits, |limits| limits).clone(),
            devices: expected.devices.iter().filter(|device| !has_published(device)).cloned().collect(),
            node: Arc::new(node),
        }
    }

    fn shape(&self, traits: &Traits, size: &NodeSize) -> Shape {
        let mut template_nodes = Vec::with_capacity(traits.zones.len());
        let mut absent_daemons = None;
        for zone in traits.zones {
            let node = self.node(traits, size, zone);
            let (daemons, absent) = self.daemons.of_new_node(&node, &traits.reserved, traits.daemons);
            absent_daemons.get_or_insert(absent);
            template_nodes.push(TemplateNode {
                daemons,
                reserved: traits.reserved.clone(),
                volume_limits: size.volume_limits.clone(),
                devices: size.devices.clone(),
                node: Arc::new(node),
            });
        }
        Shape {
            instance_type: size.instance_type.clone(),
            certainty: size.certainty,
            weight: size.weight,
            template_nodes,
            absent_daemons: absent_daemons.unwrap_or_default(),
        }
    }

    /// The labels of a new node called `name`, of this size and in this zone.
    fn labels(&self, traits: &Traits, size: &NodeSize, zone: &Zone, name: &Name) -> Labels {
        let mut labels = size.labels.overlaid(&zone.labels).overlaid(traits.declared);
        if let Some(seen) = &traits.seen_labels
            && let Some(learned) = traits.learned
        {
            let seen = moved_to_zone(seen, &learned.zone, &zone.name);
            let seen = seen.filtered(|key, _| key != keys::ZONE_ID || learned.zone == zone.name);
            let of_this_type =
                size.labels.filtered(|key, _| seen.get(key).is_some() && size.overrides_learned.contains(key));
            let seen = seen.filtered(|key, _| !size.overrides_learned.contains(key)).overlaid(&of_this_type);
            labels = if traits.conclusive { seen } else { labels.overlaid(&seen) };
        }
        let zone_id = self.zone_id(&zone.name).map(|id| (keys::ZONE_ID, id.as_str()));
        let per_node = traits.learned.iter().flat_map(|learned| &learned.per_node_labels).map(Name::as_str);
        let per_node = per_node.chain([keys::HOSTNAME]).map(|key| (key, name.as_str()));
        labels.overlaid(&zone_id.into_iter().chain(per_node).collect())
    }

    fn zone_id(&self, zone: &Name) -> Option<&'a Name> {
        let of_node = |node: &'a Node| Some((node.labels.get(keys::ZONE)?, node.labels.get(keys::ZONE_ID)?));
        let ids = self.zone_ids.get_or_init(|| self.cluster.nodes().filter_map(|(_, node)| of_node(node)).collect());
        ids.get(zone).copied()
    }

    fn node(&self, traits: &Traits, size: &NodeSize, zone: &Zone) -> Node {
        let name = Name::from(format!("template-node-for-{}", traits.group));
        let mut node = Node {
            labels: self.labels(traits, size, zone, &name),
            name,
            taints: traits.taints.clone(),
            unschedulable: traits.unschedulable,
            capacity: size.capacity.clone(),
            allocatable: size.allocatable.clone(),
            features: match traits.learned {
                Some(learned) => learned.features.unwrap_or(Features::ALL),
                None if size.certainty == Certainty::BestCase => Features::ALL,
                None => Features::default(),
            },
            readiness: Readiness::Ready,
            expected_storage: traits.learned.iter().flat_map(|learned| &learned.local_storage).cloned().collect(),
            ..Node::default()
        };
        node.identify(self.cluster.provider());
        node
    }
}

/// The least that static pods take in any group. If no group has shown that, kube-proxy is assumed to be a static pod,
/// unless it is a DaemonSet.
fn usual_reserved(cluster: &Cluster, groups: &[Group]) -> Resources {
    let seen = groups.iter().filter_map(|group| Some(&group.learned.as_ref()?.reserved));
    if let Some(least) = seen.min_by_key(|reserved| reserved.cpu) {
        least.clone()
    } else if cluster.daemon_sets.keys().any(|key| key.name.starts_with("kube-proxy")) {
        Resources::default()
    } else {
        [("cpu", 100), ("pods", 1)].into_iter().collect()
    }
}

/// The zones that the cloud names, or else the zone of the group's newest sample. The result is never empty.
fn zones_of(cloud: Option<&GroupTemplate>, learned: Option<&Learned>) -> Vec<Zone> {
    let named = cloud.iter().flat_map(|cloud| &cloud.zones);
    let mut zones =
        Vec::from_iter(named.map(|zone| Zone { name: Name::new(&zone.name), labels: zone.labels.iter().collect() }));
    if zones.is_empty() {
        let name = learned.map(|learned| learned.zone.clone()).unwrap_or_default();
        zones.push(Zone { name, labels: Labels::default() });
    }
    zones
}

/// What every node of the group is sure to offer, going by the cloud alone.
fn predicted_size(group: &Group) -> Option<NodeSize> {
    possible_sizes(group, None, &Twins::default()).into_iter().next()
}
