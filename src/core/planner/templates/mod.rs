//! What a group's next node will be.
//!
//! The cloud predicts it, and real nodes correct the prediction. A group that can launch several types, or one whose
//! nodes we have never seen, has more than one possible [`Shape`]. The first is what every new node is sure to offer.
//! The others are gambles, taken one node at a time for pods that the first cannot hold. Whatever was learned and may
//! no longer be true is left out of one of the gambles, so that a wrong lesson cannot keep a group empty for good.

mod daemons;
mod labels;
mod learned;
mod machines;
mod twins;

use std::cell::OnceCell;
use std::sync::Arc;

pub(super) use daemons::comes_with_its_node;
pub(super) use learned::{Learned, has_published_storage, learn};
pub(super) use machines::{awaited_devices, awaited_resources, awaited_storage};
use tideline_cloudprovider::GroupTemplate;

use self::daemons::{Daemons, Evidence, Examples};
use self::labels::moved_to_zone;
use self::machines::Offer;
use self::twins::Twins;
use crate::model::{
    Cluster, Device, Features, HashMap, Key, Labels, Name, Node, Pod, Readiness, Resources, Taint, Time, keys,
};
use crate::planner::census::{GroupCensus, Member};
use crate::planner::groups::Group;
use crate::planner::settings::TemplateSettings;
use crate::planner::types::{Daemon, NextNode};
use crate::scheduler::TemplateNode;

pub(super) struct Template {
    pub zones: Vec<Name>,
    pub shapes: Vec<Shape>,
    /// What the cloud alone predicts, in the first zone.
    pub predicted: Option<TemplateNode>,
    /// Whether the group's own nodes have corrected the prediction.
    pub is_learned: bool,
}

pub(super) struct Shape {
    /// Set if this is one particular type, at its expected size.
    pub instance_type: Option<Name>,
    pub odds: Odds,
    pub weight: u32,
    /// One for each of the template's zones.
    pub template_nodes: Vec<TemplateNode>,
    /// The daemons that select the first blueprint and are not charged to it.
    absent_daemons: Vec<Daemon>,
}

/// How far a shape can be counted on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Odds {
    Certain,
    /// It has the memory that nodes of its type usually have, where the prediction is cautious.
    Likely,
    /// It is one of the types among which the cloud chooses.
    OneType,
    /// Nothing that is only assumed counts against it.
    BestCase,
}

impl Template {
    pub fn certain(&self) -> &Shape {
        &self.shapes[0]
    }

    /// For an instance whose type and zone are known.
    pub fn template_node(&self, instance_type: &str, zone: &str) -> &TemplateNode {
        let shape = self.shapes.iter().find(|shape| shape.instance_type.as_deref() == Some(instance_type));
        &shape.unwrap_or(self.certain()).template_nodes[self.zone_index(zone)]
    }

    /// The certain ones first.
    pub fn next_nodes(&self) -> impl Iterator<Item = NextNode> {
        self.shapes.iter().flat_map(|shape| {
            let charged = shape.template_nodes[0].daemons.iter().map(|pod| Daemon::of(pod, None));
            let daemons: Arc<[Daemon]> = charged.chain(shape.absent_daemons.iter().cloned()).collect();
            shape.template_nodes.iter().map(move |template_node| NextNode {
                node: Arc::clone(&template_node.node),
                free: template_node.free(),
                daemons: Arc::clone(&daemons),
            })
        })
    }

    pub fn zone_index(&self, zone: &str) -> usize {
        self.zones.iter().position(|known| known == zone).unwrap_or(0)
    }
}

/// Builds templates for one scan.
pub(super) struct TemplateBuilder<'a> {
    cluster: &'a Cluster,
    groups: &'a [Group],
    settings: &'a TemplateSettings,
    now: Time,
    daemons: Daemons<'a>,
    /// These two are worked out when first needed, which in most scans is never.
    twins: OnceCell<Twins>,
    all_nodes: OnceCell<Evidence>,
    zone_ids: HashMap<&'a Name, &'a Name>,
    /// Assumed for the static pods of a group whose nodes we have never seen.
    usual_reserve: Resources,
}

/// What a group's nodes are like, apart from what follows from the type and the zone.
#[derive(Clone)]
struct Traits<'t> {
    group: &'t Name,
    /// Each with its labels.
    zones: &'t [(Name, Labels)],
    declared: &'t Labels,
    learned: Option<&'t Learned>,
    /// The labels that real nodes share, unless they are not to be relied on.
    seen_labels: Option<Labels>,
    /// Its samples are old enough for a label's absence to mean something.
    conclusive: bool,
    taints: Vec<Taint>,
    unschedulable: bool,
    /// Taken by static pods.
    reserved: Resources,
    daemons: Examples<'t>,
}

impl<'a> TemplateBuilder<'a> {
    pub fn new(cluster: &'a Cluster, groups: &'a [Group], settings: &'a TemplateSettings, now: Time) -> Self {
        let zone_id = |node: &'a Node| Some((node.labels.get(keys::ZONE)?, node.labels.get(keys::ZONE_ID)?));
        let seen = groups.iter().filter_map(|group| Some(&group.learned.as_ref()?.reserved)).min_by_key(|r| r.cpu);
        let proxy_is_a_daemon = cluster.daemon_sets.keys().any(|key| key.name.starts_with("kube-proxy"));
        let static_proxy = [("cpu", 100), ("pods", 1)].into_iter().filter(|_| !proxy_is_a_daemon);
        Self {
            cluster,
            groups,
            settings,
            now,
            daemons: Daemons::new(cluster, settings, now),
            twins: OnceCell::new(),
            all_nodes: OnceCell::new(),
            zone_ids: cluster.nodes().filter_map(|(_, node)| zone_id(node)).collect(),
            usual_reserve: seen.cloned().unwrap_or_else(|| static_proxy.collect()),
        }
    }

    /// `None` if neither the cloud nor any node says what the group launches.
    pub fn template(&self, group: &Group, census: &GroupCensus) -> Option<Template> {
        let cloud = group.cloud.template.as_deref();
        let samples = learned::samples(group, census, self.settings);
        let knows_nothing = group.learned.is_none() && cloud.is_none_or(|cloud| cloud.machines.is_empty());
        let last_resort = census.members.iter().find(|member| knows_nothing && member.node.allocatable.cpu > 0);
        let improvised = last_resort
            .map(|member| Learned::from_samples(group, &[member], None, self.cluster, self.settings, self.now));
        let learned = group.learned.as_ref().or(improvised.as_ref());

        let mut zones: Vec<(Name, Labels)> = cloud
            .iter()
            .flat_map(|cloud| &cloud.zones)
            .map(|zone| (Name::new(&zone.name), zone.labels.iter().collect()))
            .collect();
        if zones.is_empty() {
            zones.push((learned.map(|learned| learned.zone.clone()).unwrap_or_default(), Labels::default()));
        }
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
            reserved: self.usual_reserve.clone(),
            daemons: Examples::default(),
        };

        let settled = samples.iter().filter(|sample| learned::is_settled(sample, self.now));
        let settled = Vec::from_iter(settled.map(|sample| sample.id));
        let others = self.daemons.without_a_daemon_set(&settled);
        let evidence = self.daemons.evidence(census.members.iter().map(|member| (member.id, &member.node)));
        let sample = settled.first().copied().or(samples.first().map(|sample| sample.id));
        let mut expected = Traits {
            learned,
            conclusive: !settled.is_empty(),
            daemons: Examples { sample, evidence: Some(&evidence), others: &others },
            ..unlearned.clone()
        };
        if let Some(learned) = learned {
            expected.seen_labels = Some(learned.labels.clone());
            expected.taints = learned.taints.iter().filter(|it| self.settings.outlasts_startup(it)).cloned().collect();
            expected.reserved = learned.reserved.clone();
        }

        let shapes = self.shapes(cloud, &expected, &unlearned)?;
        let in_one_zone = Traits { zones: &zones[..1], ..unlearned };
        let predicted = predicted_offer(cloud).and_then(|offer| self.shape(&in_one_zone, &offer).template_nodes.pop());
        Some(Template {
            predicted,
            zones: zones.into_iter().map(|(name, _)| name).collect(),
            shapes,
            is_learned: learned.is_some(),
        })
    }

    fn shapes(&self, cloud: Option<&GroupTemplate>, expected: &Traits, predicted: &Traits) -> Option<Vec<Shape>> {
        let offers = machines::offers(cloud, expected.learned, self.twins.get_or_init(|| Twins::among(self.groups)));
        let certain = offers.first()?;
        let hopeful = self.without_doubtful_lessons(expected, predicted);
        let shape = |offer: &Offer| match (offer.odds, &hopeful) {
            (Odds::BestCase, Some(hopeful)) => self.shape(hopeful, offer),
            _ => self.shape(expected, offer),
        };
        let mut shapes = Vec::from_iter(offers.iter().map(shape));
        if let Some((hopeful, learned)) = hopeful.as_ref().zip(expected.learned) {
            let offer = learned.is_stale(self.now).then(|| predicted_offer(cloud)).flatten();
            let offer = Offer { instance_type: None, odds: Odds::BestCase, ..offer.unwrap_or_else(|| certain.clone()) };
            let retrial = self.shape(hopeful, &offer);
            let (old, new) = (&shapes[0].template_nodes[0], &retrial.template_nodes[0]);
            if old.node != new.node || old.free() != new.free() {
                shapes.push(retrial);
            }
        }
        Some(shapes)
    }

    /// What a new node may be at best, or `None` if live nodes confirm all that is expected of it.
    fn without_doubtful_lessons<'t>(&'t self, expected: &Traits<'t>, predicted: &Traits<'t>) -> Option<Traits<'t>> {
        let label_changes = expected.learned.map(|learned| &learned.label_changes).filter(|it| !it.is_empty());
        if expected.conclusive && label_changes.is_none() && expected.daemons.others.is_empty() {
            return None;
        }
        let mut hopeful = expected.clone();
        hopeful.daemons.others = &[];
        if let Some(changes) = label_changes {
            hopeful.seen_labels = hopeful.seen_labels.map(|labels| changes.undo(&labels));
        }
        if !expected.conclusive {
            hopeful.daemons.evidence = Some(self.all_nodes.get_or_init(|| self.daemons.evidence(self.cluster.nodes())));
        }
        let is_proven = expected.learned.is_some_and(|learned| learned.saw_launch && !learned.is_stale(self.now));
        if expected.daemons.sample.is_none() && !is_proven {
            hopeful.taints.retain(|taint| predicted.taints.contains(taint));
            hopeful.reserved = Resources::default();
            hopeful.seen_labels = None;
        }
        Some(hopeful)
    }

    /// What a node that is still starting will be, with the daemons that it does not run yet.
    pub fn foresee(&self, member: &Member, expected: &TemplateNode) -> TemplateNode {
        let mut node = Node::clone(&member.node);
        node.readiness = Readiness::Ready;
        node.labels = expected.node.labels.overlaid(&node.labels);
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

    fn shape(&self, traits: &Traits, offer: &Offer) -> Shape {
        let (mut template_nodes, mut absent_daemons) = (Vec::with_capacity(traits.zones.len()), None);
        for (zone, zone_labels) in traits.zones {
            let node = self.node(traits, offer, zone, zone_labels);
            let (daemons, absent) = self.daemons.of_new_node(&node, &traits.reserved, traits.daemons);
            absent_daemons.get_or_insert(absent);
            template_nodes.push(TemplateNode {
                daemons,
                reserved: traits.reserved.clone(),
                volume_limits: offer.volume_limits.clone(),
                devices: offer.devices.clone(),
                node: Arc::new(node),
            });
        }
        Shape {
            instance_type: offer.instance_type.clone(),
            odds: offer.odds,
            weight: offer.weight,
            template_nodes,
            absent_daemons: absent_daemons.unwrap_or_default(),
        }
    }

    fn node(&self, traits: &Traits, offer: &Offer, zone: &Name, zone_labels: &Labels) -> Node {
        let name = Name::from(format!("template-node-for-{}", traits.group));
        let mut labels = offer.labels.overlaid(zone_labels).overlaid(traits.declared);
        if let Some((seen, learned)) = traits.seen_labels.as_ref().zip(traits.learned) {
            let seen = moved_to_zone(seen, &learned.zone, zone);
            let seen = seen.filtered(|key, _| key != keys::ZONE_ID || learned.zone == *zone);
            let of_this_type =
                offer.labels.filtered(|key, _| seen.get(key).is_some() && offer.overrides_learned.contains(key));
            let seen = seen.filtered(|key, _| !offer.overrides_learned.contains(key)).overlaid(&of_this_type);
            labels = if traits.conclusive { seen } else { labels.overlaid(&seen) };
        }
        let zone_id = self.zone_ids.get(zone).map(|id| (keys::ZONE_ID, id.as_str()));
        let per_node = traits.learned.iter().flat_map(|learned| &learned.per_node_labels).map(Name::as_str);
        let per_node = per_node.chain([keys::HOSTNAME]).map(|key| (key, name.as_str()));
        Node {
            labels: labels.overlaid(&zone_id.into_iter().chain(per_node).collect()),
            name,
            taints: traits.taints.clone(),
            unschedulable: traits.unschedulable,
            capacity: offer.capacity.clone(),
            allocatable: offer.allocatable.clone(),
            features: match traits.learned {
                Some(learned) => learned.features.unwrap_or(Features::ALL),
                None if offer.odds == Odds::BestCase => Features::ALL,
                None => Features::default(),
            },
            readiness: Readiness::Ready,
            expected_storage: traits.learned.iter().flat_map(|learned| &learned.local_storage).cloned().collect(),
            ..Node::default()
        }
    }
}

/// What every node of the group is sure to offer, going by the cloud alone.
fn predicted_offer(cloud: Option<&GroupTemplate>) -> Option<Offer> {
    machines::offers(cloud, None, &Twins::default()).into_iter().next()
}

fn fill_in(present: &mut Resources, expected: &Resources) {
    for (name, amount) in expected.iter() {
        if present.get(&name) == 0 {
            present.set(&name, amount);
        }
    }
}
