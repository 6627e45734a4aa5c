//! What a group's real nodes teach about its next one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::GroupTemplate;

use crate::model::{Cluster, Device, Key, Labels, Name, Resources, Taint, Time, VolumeLimits, keys};
use crate::planner::census::{GroupCensus, Member, State};
use crate::planner::groups::Group;
use crate::settings::TemplateSettings;

/// Several nodes are compared, so that one node's own label or taint is not taken for the group's.
const SAMPLES: usize = 5;
/// Until a node has been ready this long, agents may still be adding its labels and lifting its taints.
const SETTLING: Duration = Duration::from_secs(60);

/// This is stored in the cluster: see `memory`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct Learned {
    /// The revision of the cloud's template that this holds for, and what that revision declared.
    revision: String,
    declared_labels: Labels,
    declared_taints: Vec<Taint>,
    /// Nodes older than this were launched from an earlier revision.
    revised_at: Time,
    seen_at: Time,
    /// The zone of the node whose label values these are.
    pub(super) zone: Name,
    pub(super) labels: Labels,
    pub(super) taints: Vec<Taint>,
    /// By instance type.
    pub(super) sizes: BTreeMap<Name, Size>,
    /// Taken by static pods, and by daemons that no DaemonSet accounts for.
    pub(super) reserved: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Size {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub volume_limits: VolumeLimits,
    /// Those of Dynamic Resource Allocation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Arc<Device>>,
    /// What the cloud predicted for it. If that changes, so has the node.
    pub predicted: Resources,
}

pub(super) fn is_settled(member: &Member, now: Time) -> bool {
    now >= member.node.readiness_since + SETTLING
}

/// The newest healthy nodes that were launched from the group's current template.
pub(super) fn samples<'c>(group: &Group, census: &'c GroupCensus, settings: &TemplateSettings) -> Vec<&'c Member> {
    let revised_at = group.learned.as_ref().map(|learned| learned.revised_at).unwrap_or_default();
    let usable = |member: &&Member| {
        let node = &member.node;
        let open = !node.is_marked_for_removal() && (!node.unschedulable || settings.scale_from_unschedulable);
        member.state == State::Ready && open && node.created >= revised_at && node.allocatable.cpu > 0
    };
    let mut samples: Vec<_> = census.members.iter().filter(usable).collect();
    let newest_first = |member: &&Member| std::cmp::Reverse((member.node.created, member.instance));
    if samples.len() > SAMPLES {
        samples.select_nth_unstable_by_key(SAMPLES, newest_first);
        samples.truncate(SAMPLES);
    }
    samples.sort_unstable_by_key(newest_first);
    samples
}

pub(in crate::planner) fn learn(
    group: &mut Group,
    census: &GroupCensus,
    cluster: &Cluster,
    settings: &TemplateSettings,
    now: Time,
) {
    let template = group.cloud.template.clone();
    if let (Some(learned), Some(template)) = (&mut group.learned, &template)
        && learned.revision != template.revision
    {
        if census.members.is_empty() { group.learned = None } else { learned.revise(template, now) }
    }
    let samples = samples(group, census, settings);
    if samples.is_empty() {
        let expired =
            |learned: &mut Learned| census.members.is_empty() && now > learned.seen_at + settings.cache_expiry;
        group.learned.take_if(expired);
        return;
    }
    let previous = group.learned.take();
    let mut learned = Learned::from_samples(group, &samples, previous, cluster, settings, now);
    if let Some(template) = template.filter(|template| template.revision != learned.revision) {
        learned.declare(&template);
    }
    group.learned = Some(learned);
}

impl Learned {
    pub(super) fn from_samples(
        group: &Group,
        samples: &[&Member],
        previous: Option<Self>,
        cluster: &Cluster,
        settings: &TemplateSettings,
        now: Time,
    ) -> Self {
        let is_first = previous.is_none();
        let mut learned = previous.unwrap_or_default();
        let Some(newest) = samples.first() else { return learned };
        learned.seen_at = now;
        learned.zone = Name::new(&group.cloud.instances[newest.instance].zone);

        let is_personal = |key: &str| keys::OF_ONE_NODE.contains(&key) || key == keys::EXCLUDE_FROM_LOAD_BALANCERS;
        let settled: Vec<_> = samples.iter().filter(|sample| is_settled(sample, now)).collect();
        let on_all = |key: &Name| settled.iter().all(|sample| sample.node.labels.get(key).is_some());
        let witnessed_values =
            settled.first().map_or_else(|| newest.node.labels.clone(), |s| s.node.labels.overlaid(&newest.node.labels));
        learned.labels = witnessed_values.filtered(|key, _| on_all(key) && !is_personal(key));
        if let Some(other) = settled.first().map(|sample| &group.cloud.instances[sample.instance].zone) {
            learned.labels = super::moved_to_zone(&learned.labels, other, &learned.zone);
        }

        // A taint that an operator adds to the last node must not close the group for good.
        let born_with = |sample: &&Member, taint: &Taint| {
            let history = &group.histories[sample.instance];
            history.first_taints.contains(taint) && (history.witnessed || is_first && is_settled(sample, now))
        };
        let is_the_groups = |taint: &&Taint| {
            let vouched_for = learned.taints.contains(taint) || declares(group, taint);
            settings.outlasts_startup(taint)
                && samples.iter().all(|sample| sample.node.taints.contains(taint))
                && (vouched_for || samples.len() > 1 || born_with(newest, taint))
        };
        learned.taints = newest.node.taints.iter().filter(is_the_groups).cloned().collect();

        for sample in samples.iter().rev() {
            let instance_type = instance_type(group, sample);
            let known = learned.sizes.remove(&instance_type).unwrap_or_default();
            let limits =
                cluster.storage.limits.get(&Key::global(&sample.node.name)).filter(|limits| !limits.is_empty());
            let size = Size {
                capacity: sample.node.capacity.clone(),
                allocatable: sample.node.allocatable.clone(),
                volume_limits: limits.map_or(known.volume_limits, |limits| (**limits).clone()),
                devices: devices_of(sample, known.devices, cluster),
                predicted: group.cloud.template.as_ref().map(|t| predicted(t, &instance_type)).unwrap_or_default(),
            };
            learned.sizes.insert(instance_type, size);
        }

        learned.reserved = Resources::default();
        let unaccounted = cluster.pods_on(settled.first().unwrap_or(&newest).id).filter(|pod| {
            let from_daemon_set =
                pod.traits.owner.as_ref().is_some_and(|owner| owner.built_in == Some(crate::model::Kind::DaemonSet));
            pod.belongs_to_node() && !from_daemon_set && pod.deleted.is_none()
        });
        unaccounted.for_each(|pod| learned.reserved.add(&pod.needs.requests));
        learned
    }

    /// Until a node of the new revision is seen, the old ones are trusted in whatever the revision left alone.
    fn revise(&mut self, template: &GroupTemplate, now: Time) {
        let (old_labels, old_taints) = (self.declared_labels.clone(), self.declared_taints.clone());
        // Without a revision it was learned while the cloud's template could not be read, and nothing has changed.
        let is_a_change = !self.revision.is_empty();
        self.declare(template);
        if is_a_change {
            self.revised_at = now;
            self.labels = self.labels.filtered(|key, _| old_labels.get(key).is_none()).overlaid(&self.declared_labels);
            self.taints.retain(|taint| !old_taints.contains(taint) && !self.declared_taints.contains(taint));
            self.taints.extend(self.declared_taints.iter().cloned());
            self.sizes.retain(|instance_type, size| size.predicted == predicted(template, instance_type));
        }
    }

    fn declare(&mut self, template: &GroupTemplate) {
        self.revision.clone_from(&template.revision);
        self.declared_labels = template.labels.iter().collect();
        self.declared_taints = template.taints.iter().map(Taint::from).collect();
    }
}

/// A driver's devices are kept even if the sample lacks them, or one broken driver would close the group for good.
fn devices_of(sample: &Member, mut known: Vec<Arc<Device>>, cluster: &Cluster) -> Vec<Arc<Device>> {
    let (slices, node) = (&cluster.devices.slices, &sample.node.name);
    if slices.are_complete(node) {
        known.retain(|device| !slices.has_driver(node, &device.id.driver));
        known.extend(slices.devices_of(node).cloned());
    }
    known
}

fn declares(group: &Group, taint: &Taint) -> bool {
    group.cloud.template.iter().flat_map(|template| &template.taints).any(|declared| Taint::from(declared) == *taint)
}

fn predicted(template: &GroupTemplate, instance_type: &str) -> Resources {
    let machine = template.machines.iter().find(|machine| machine.instance_type == instance_type);
    machine.map(|machine| Resources::from(&machine.allocatable)).unwrap_or_default()
}

fn instance_type(group: &Group, member: &Member) -> Name {
    let listed = Some(Name::new(&group.cloud.instances[member.instance].instance_type)).filter(|name| !name.is_empty());
    listed.or_else(|| member.node.labels.get(keys::INSTANCE_TYPE).cloned()).unwrap_or_default()
}
