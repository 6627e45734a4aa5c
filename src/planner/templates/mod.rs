//! What a group's next node will be.
//!
//! The cloud predicts it, and real nodes correct the prediction. A group that can launch several types, or one whose
//! nodes we have never seen, has more than one possible [`Shape`]. The first is what every new node is sure to offer.
//! The others are gambles, taken only for pods that nothing certain can hold.

mod learned;
mod machines;

use std::sync::Arc;

pub(super) use learned::{Learned, learn};
pub(super) use machines::{awaited_devices, awaited_resources};

use self::machines::Offer;
use super::NextNode;
use super::census::{GroupCensus, Member};
use super::groups::Group;
use crate::fit::Blueprint;
use crate::model::{
    Cluster, Device, HashMap, Key, Labels, Name, Node, NodeId, Pod, Readiness, Resources, Taint, Time, keys,
};
use crate::settings::TemplateSettings;

pub(super) struct Template {
    pub zones: Vec<Name>,
    pub shapes: Vec<Shape>,
    /// What the cloud alone predicts, where real nodes have corrected it.
    pub predicted: Option<Blueprint>,
}

pub(super) struct Shape {
    /// Set if this is one particular type, at its expected size.
    pub instance_type: Option<Name>,
    pub weight: u32,
    /// One for each of the template's zones.
    pub blueprints: Vec<Blueprint>,
}

impl Template {
    pub fn certain(&self) -> &Shape {
        &self.shapes[0]
    }

    /// For an instance whose type and zone are known.
    pub fn blueprint(&self, instance_type: &str, zone: &str) -> &Blueprint {
        let shape = self.shapes.iter().find(|shape| shape.instance_type.as_deref() == Some(instance_type));
        &shape.unwrap_or(self.certain()).blueprints[self.zone_index(zone)]
    }

    /// The certain ones first.
    pub fn next_nodes(&self) -> impl Iterator<Item = NextNode> {
        let blueprints = self.shapes.iter().flat_map(|shape| &shape.blueprints);
        blueprints.map(|blueprint| NextNode { node: Arc::clone(&blueprint.node), free: blueprint.free() })
    }

    pub fn zone_index(&self, zone: &str) -> usize {
        self.zones.iter().position(|known| known == zone).unwrap_or(0)
    }
}

/// Builds templates for one scan.
pub(super) struct Workshop<'a> {
    cluster: &'a Cluster,
    settings: &'a TemplateSettings,
    now: Time,
    zone_ids: HashMap<&'a Name, &'a Name>,
    /// Assumed for the static pods of a group whose nodes we have never seen.
    usual_reserve: Resources,
}

/// The labels and taints of a group's nodes, apart from those that follow from the type and the zone.
struct Traits<'a> {
    declared: Labels,
    learned: Option<&'a Learned>,
    /// Its samples are old enough for a label's absence to mean something.
    conclusive: bool,
    taints: Vec<Taint>,
    unschedulable: bool,
    sample: Option<NodeId>,
}

impl<'a> Workshop<'a> {
    pub fn new(cluster: &'a Cluster, groups: &[Group], settings: &'a TemplateSettings, now: Time) -> Self {
        let zone_id = |node: &'a Node| Some((node.labels.get(keys::ZONE)?, node.labels.get(keys::ZONE_ID)?));
        let seen = groups.iter().filter_map(|group| Some(&group.learned.as_ref()?.reserved)).min_by_key(|r| r.cpu);
        let proxy_is_a_daemon = cluster.daemon_sets.keys().any(|key| key.name.starts_with("kube-proxy"));
        let static_proxy = [("cpu", 100), ("pods", 1)].into_iter().filter(|_| !proxy_is_a_daemon);
        Self {
            cluster,
            settings,
            now,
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

        let declared_taints: Vec<_> = cloud.iter().flat_map(|cloud| &cloud.taints).map(Taint::from).collect();
        let settled = samples.iter().find(|sample| learned::is_settled(sample, self.now));
        let mut traits = Traits {
            declared: cloud.iter().flat_map(|cloud| &cloud.labels).collect(),
            learned,
            conclusive: settled.is_some(),
            taints: learned.map_or(&declared_taints, |learned| &learned.taints).clone(),
            unschedulable: last_resort.is_some_and(|member| member.node.unschedulable)
                && !self.settings.scale_from_unschedulable,
            sample: settled.or(samples.first()).map(|sample| sample.id),
        };
        traits.taints.retain(|taint| self.settings.outlasts_startup(taint));

        let mut zones: Vec<(Name, Labels)> = cloud
            .iter()
            .flat_map(|cloud| &cloud.zones)
            .map(|zone| (Name::new(&zone.name), zone.labels.iter().collect()))
            .collect();
        if zones.is_empty() {
            zones.push((learned.map(|learned| learned.zone.clone()).unwrap_or_default(), Labels::default()));
        }
        let shape = |offer: &Offer| Shape {
            instance_type: offer.instance_type.clone(),
            weight: offer.weight,
            blueprints: zones.iter().map(|zone| self.blueprint(&group.name, &traits, offer, zone)).collect(),
        };
        let shapes: Vec<_> = machines::offers(cloud, learned).iter().map(shape).collect();
        let predicted = learned.and_then(|_| machines::offers(cloud, None).into_iter().next()).map(|offer| {
            let unlearned =
                Traits { declared: traits.declared.clone(), learned: None, taints: Vec::new(), sample: None, ..traits };
            self.blueprint(&group.name, &unlearned, &offer, &zones[0])
        });
        (!shapes.is_empty()).then(|| Template {
            zones: zones.into_iter().map(|(name, _)| name).collect(),
            shapes,
            predicted,
        })
    }

    /// What a node that is still starting will be, with the daemons that it does not run yet.
    pub fn foresee(&self, member: &Member, expected: &Blueprint) -> Blueprint {
        let mut node = Node::clone(&member.node);
        node.readiness = Readiness::Ready;
        node.labels = expected.node.labels.overlaid(&node.labels);
        node.taints.retain(|taint| self.settings.outlasts_startup(taint));
        fill_in(&mut node.allocatable, &expected.node.allocatable);
        fill_in(&mut node.capacity, &expected.node.capacity);
        let runs = |daemon: &Pod| self.running_copy(daemon, member.id).is_some();
        let limits = self.cluster.storage.limits.get(&Key::global(&node.name)).filter(|limits| !limits.is_empty());
        let has_published = |device: &Device| self.cluster.devices.slices.has_driver(&node.name, &device.id.driver);
        let has_static_pods = self.cluster.slots()[member.id].mirrors.pods > 0;
        Blueprint {
            daemons: expected.daemons.iter().filter(|daemon| !runs(daemon)).cloned().collect(),
            reserved: if has_static_pods { Resources::default() } else { expected.reserved.clone() },
            volume_limits: limits.map_or(&expected.volume_limits, |limits| limits).clone(),
            devices: expected.devices.iter().filter(|device| !has_published(device)).cloned().collect(),
            node: Arc::new(node),
        }
    }

    fn blueprint(
        &self,
        group: &Name,
        traits: &Traits,
        offer: &Offer,
        (zone, zone_labels): &(Name, Labels),
    ) -> Blueprint {
        let name = Name::from(format!("template-node-for-{group}"));
        let mut labels = offer.labels.overlaid(zone_labels).overlaid(&traits.declared);
        if let Some(learned) = traits.learned {
            let seen = moved_to_zone(&learned.labels, &learned.zone, zone);
            let seen = seen.filtered(|key, _| key != keys::ZONE_ID || learned.zone == *zone);
            let of_this_type =
                offer.labels.filtered(|key, _| seen.get(key).is_some() && offer.overrides_learned.contains(key));
            let seen = seen.filtered(|key, _| !offer.overrides_learned.contains(key)).overlaid(&of_this_type);
            labels = if traits.conclusive { seen } else { labels.overlaid(&seen) };
        }
        let zone_id = self.zone_ids.get(zone).map(|id| (keys::ZONE_ID, id.as_str()));
        let node = Node {
            labels: labels.overlaid(&zone_id.into_iter().chain([(keys::HOSTNAME, name.as_str())]).collect()),
            name,
            taints: traits.taints.clone(),
            unschedulable: traits.unschedulable,
            capacity: offer.capacity.clone(),
            allocatable: offer.allocatable.clone(),
            readiness: Readiness::Ready,
            ..Node::default()
        };
        let lands = |pod: &&Pod| {
            pod.needs.rules.selects(&node)
                && pod.needs.rules.untolerated(&node).is_none()
                && !self.cluster.is_expendable(pod)
        };
        let daemons = self.cluster.daemon_sets.values().map(|set| &set.pod).filter(lands);
        Blueprint {
            daemons: daemons.filter_map(|daemon| self.as_admitted(daemon, traits.sample)).collect(),
            reserved: match traits.learned {
                Some(learned) => learned.reserved.clone(),
                None if offer.best_case => Resources::default(),
                None => self.usual_reserve.clone(),
            },
            volume_limits: offer.volume_limits.clone(),
            devices: offer.devices.clone(),
            node: Arc::new(node),
        }
    }

    /// A running daemon pod shows what admission adds to its template: sidecars, defaults, a priority.
    fn as_admitted(&self, daemon: &Pod, sample: Option<NodeId>) -> Option<Pod> {
        let mut pod = Pod { claims: Box::default(), ..daemon.clone() };
        if let Some(running) = sample.and_then(|sample| self.running_copy(daemon, sample)) {
            if self.cluster.is_expendable(running) {
                return None;
            }
            if !pod.needs.requests.holds(&running.needs.requests) {
                pod.needs = Arc::clone(&running.needs);
            }
        }
        Some(pod)
    }

    fn running_copy(&self, daemon: &Pod, node: NodeId) -> Option<&'a Pod> {
        let mut daemons = self.cluster.pods_on(node).filter(|pod| pod.traits.daemon && pod.deleted.is_none());
        daemons.find(|pod| pod.traits.owner == daemon.traits.owner && pod.namespace() == daemon.namespace())
    }
}

/// Whichever key names the zone, it names the new one now.
fn moved_to_zone(labels: &Labels, from: &str, to: &str) -> Labels {
    if from == to {
        return labels.clone();
    }
    labels.overlaid(&labels.iter().filter(|(_, value)| *value == from).map(|(key, _)| (key, to)).collect())
}

fn fill_in(present: &mut Resources, expected: &Resources) {
    for (name, amount) in expected.iter() {
        if present.get(&name) == 0 {
            present.set(&name, amount);
        }
    }
}
