//! Learns from a group's real nodes what its next one will be, and unlearns what a new revision has changed.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::GroupTemplate;

use super::labels;
use crate::model::{Cluster, Device, Key, Name, Node, Resources, StorageCapacity, Taint, Time, keys};
use crate::planner::census::{GroupCensus, Member, State};
use crate::planner::groups::{Group, LabelChanges, Learned, LearnedSize, LearningInput};
use crate::planner::settings::TemplateSettings;

/// Several nodes are compared, so that one node's own label or taint is not taken for the group's.
const MAX_SAMPLES: usize = 5;
/// Until a node has been ready this long, agents may still be adding its labels and removing its taints.
const SETTLING_TIME: Duration = Duration::from_secs(60);
/// What no node has shown for this long may have been changed by something other than the group's template.
const STALE_AFTER: Duration = Duration::from_secs(6 * 60 * 60);
/// A previous leader's clock may have been this far ahead.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);
/// No machine has 10,000 cores, a million pods or a pebibyte of memory.
const MAX_NODE_RESOURCES: [(&str, i64); 3] = [("cpu", 10_000_000), ("pods", 1_000_000), ("memory", 1 << 50)];

/// Whether the node has been ready long enough for its labels, taints and static pods to be complete.
pub(super) fn is_settled(member: &Member, now: Time) -> bool {
    now >= member.node.readiness_since + SETTLING_TIME
}

/// The newest healthy nodes that were launched from the group's current template.
pub(super) fn samples<'c>(group: &Group, census: &'c GroupCensus, settings: &TemplateSettings) -> Vec<&'c Member> {
    let revised_at = group.learned.as_ref().map(|learned| learned.revised_at).unwrap_or_default();
    let usable = |member: &&Member| {
        let node = &member.node;
        let is_open = !node.is_marked_for_removal() && (!node.unschedulable || settings.scale_from_unschedulable);
        member.state == State::Ready && is_open && node.created >= revised_at && node.allocatable.cpu > 0
    };
    let mut samples: Vec<_> = census.members.iter().filter(usable).collect();
    let newest_first = |member: &&Member| std::cmp::Reverse((member.node.created, member.instance));
    if samples.len() > MAX_SAMPLES {
        samples.select_nth_unstable_by_key(MAX_SAMPLES, newest_first);
        samples.truncate(MAX_SAMPLES);
    }
    samples.sort_unstable_by_key(newest_first);
    samples
}

/// Updates what has been learned of a group. Every scan calls it before it builds the templates.
pub(in crate::planner) fn learn(
    group: &mut Group,
    census: &GroupCensus,
    cluster: &Cluster,
    settings: &TemplateSettings,
    now: Time,
) {
    group.learned = group.learned.take().and_then(|learned| learned.without_damage(now));
    let template = group.cloud.template.clone();
    if let Some(learned) = &mut group.learned
        && let Some(template) = &template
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
    let input = input_of(group, &samples, cluster, now);
    if input.is_some()
        && input == group.learned_from
        && let Some(learned) = &mut group.learned
    {
        learned.seen_at = now;
        return;
    }
    // Learning from scratch assumes more than an update does, so the next scan must not be skipped after it.
    group.learned_from = input.filter(|_| group.learned.is_some());
    let previous = group.learned.take();
    let mut learned = Learned::from_samples(group, &samples, previous, cluster, settings, now);
    if let Some(template) = template.filter(|template| template.revision != learned.revision) {
        learned.declare(&template);
    }
    group.learned = Some(learned);
}

/// Returns `None` while a sample is so new that time alone may change what it shows.
fn input_of(group: &Group, samples: &[&Member], cluster: &Cluster, now: Time) -> Option<LearningInput> {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    cluster.revision().hash(&mut hasher);
    for sample in samples {
        if !is_settled(sample, now) || is_being_set_up(group, sample, now) {
            return None;
        }
        let instance = &group.cloud.instances[sample.instance];
        (sample.id, &instance.zone, &instance.instance_type).hash(&mut hasher);
    }
    Some(LearningInput { template: group.cloud.template.clone(), samples: hasher.finish() })
}

impl Learned {
    /// Updates what was learned before, if anything, from `samples`, which are newest first.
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
        learned.features = Some(newest.node.features);
        learned.zone = Name::new(&group.cloud.instances[newest.instance].zone);
        learned.saw_launch |= group.histories[newest.instance].launch_was_seen;
        learned.learn_labels(group, samples, now);
        learned.learn_local_storage(&newest.node, cluster);

        // Nodes that were already running when the group was first seen are all that there is to go by.
        let is_presumed = is_first && (samples.len() > 1 || is_settled(newest, now));
        let is_the_groups = |taint: &&Taint| {
            settings.outlasts_startup(taint)
                && samples.iter().all(|sample| sample.node.taints.contains(taint))
                && (learned.taints.contains(taint)
                    || declares(group, taint)
                    || is_presumed
                    || started_with_taint(group, newest, taint, cluster, now))
        };
        learned.taints = newest.node.taints.iter().filter(is_the_groups).cloned().collect();

        // The newest sample of each type is taken last, and so prevails.
        for sample in samples.iter().rev() {
            learned.learn_size(group, sample, cluster);
        }

        // A static pod on one node is not the group's, and a node that has not settled may not show its own yet.
        let static_pods = |sample: &&Member| cluster.slots()[sample.id].mirrors.clone();
        let settled = samples.iter().filter(|sample| is_settled(sample, now));
        learned.reserved = settled.map(static_pods).reduce(|a, b| a.least(&b)).unwrap_or_else(|| static_pods(newest));
        learned
    }

    fn learn_size(&mut self, group: &Group, sample: &Member, cluster: &Cluster) {
        let instance_type = instance_type(group, sample);
        let known = self.sizes.remove(&instance_type).unwrap_or_default();
        let limits = cluster.storage.limits.get(&Key::global(&sample.node.name)).filter(|limits| !limits.is_empty());
        let template = group.cloud.template.as_ref();
        let size = LearnedSize {
            capacity: sample.node.capacity.clone(),
            allocatable: sample.node.allocatable.clone(),
            volume_limits: limits.map_or(known.volume_limits, |limits| (**limits).clone()),
            devices: devices_of(sample, known.devices, cluster),
            predicted: template.map(|template| predicted(template, &instance_type)).unwrap_or_default(),
        };
        self.sizes.insert(instance_type, size);
    }

    fn learn_labels(&mut self, group: &Group, samples: &[&Member], now: Time) {
        let shared = labels::shared_by(group, samples, now);
        let newest = samples[0];
        if is_being_set_up(group, newest, now) {
            self.label_changes = LabelChanges::default();
        } else if self.newest_node == newest.node.name {
            self.label_changes.record(&self.labels, &shared.labels);
        }
        self.labels = shared.labels;
        self.per_node_labels = shared.per_node;
        self.newest_node = newest.node.name.clone();
    }

    /// A class is kept even if the sample has no capacity for it, or one broken driver would close the group for good.
    fn learn_local_storage(&mut self, sample: &Node, cluster: &Cluster) {
        let is_per_node = |key: &Name| key == keys::HOSTNAME || self.per_node_labels.contains(key);
        let is_the_samples_own = |capacity: &&StorageCapacity| {
            capacity.nodes.0.iter().any(|requirement| is_per_node(&requirement.key))
                && capacity.nodes.matches(&sample.labels)
        };
        let published = cluster.storage.capacities.values().filter(is_the_samples_own);
        self.local_storage.extend(published.map(|capacity| capacity.class.clone()));
        self.local_storage.retain(|class| cluster.storage.classes.contains_key(&Key::global(class)));
        self.local_storage.sort_unstable();
        self.local_storage.dedup();
    }

    pub(super) fn is_stale(&self, now: Time) -> bool {
        now > self.seen_at + STALE_AFTER
    }

    /// Drops what cannot be true. The saved state may have been damaged, or written under a wrong clock.
    fn without_damage(mut self, now: Time) -> Option<Self> {
        self.sizes.retain(|_, size| {
            size.allocatable.cpu > 0 && is_possible(&size.allocatable) && is_possible(&size.capacity)
        });
        if !is_possible(&self.reserved) || !self.sizes.values().all(|size| size.allocatable.holds(&self.reserved)) {
            self.reserved = Resources::default();
        }
        (self.seen_at.max(self.revised_at) <= now + MAX_CLOCK_SKEW).then_some(self)
    }

    /// Until a node of the new revision is seen, the old ones are trusted in whatever the revision left alone.
    fn revise(&mut self, template: &GroupTemplate, now: Time) {
        let old_labels = self.declared_labels.clone();
        let old_taints = self.declared_taints.clone();
        // Without a revision it was learned while the cloud's template could not be read, and nothing has changed.
        let is_a_change = !self.revision.is_empty();
        self.declare(template);
        if is_a_change {
            self.revised_at = now;
            self.label_changes = LabelChanges::default();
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
    let slices = &cluster.devices.slices;
    let node = &sample.node.name;
    if slices.are_complete(node) {
        known.retain(|device| !slices.has_driver(node, &device.id.driver));
        known.extend(slices.devices_of(node).cloned());
    }
    known
}

fn is_possible(resources: &Resources) -> bool {
    resources.iter().all(|(_, amount)| amount > 0)
        && MAX_NODE_RESOURCES.iter().all(|(name, max)| resources.get(name) < *max)
}

/// Whether the node has had the taint from the start.
///
/// A taint that running nodes gain says nothing about the next one, however many of them gain it. One that comes before
/// a new node's first pod is as good as there from the start.
fn started_with_taint(group: &Group, member: &Member, taint: &Taint, cluster: &Cluster, now: Time) -> bool {
    let history = &group.histories[member.instance];
    let has_no_pod_yet = || cluster.pods_on(member.id).all(|pod| pod.belongs_to_node());
    (history.launch_was_seen && history.first_taints.contains(taint))
        || (is_being_set_up(group, member, now) && has_no_pod_yet())
}

/// Whether the node was launched while Tideline was watching, and agents may still be setting it up.
fn is_being_set_up(group: &Group, member: &Member, now: Time) -> bool {
    let history = &group.histories[member.instance];
    history.launch_was_seen && history.first_ready.is_some_and(|ready| now <= ready + SETTLING_TIME)
}

fn declares(group: &Group, taint: &Taint) -> bool {
    group.cloud.template.iter().flat_map(|template| &template.taints).any(|declared| Taint::from(declared) == *taint)
}

/// The allocatable resources that the cloud predicts for this type.
fn predicted(template: &GroupTemplate, instance_type: &str) -> Resources {
    let machine = template.machines.iter().find(|machine| machine.instance_type == instance_type);
    machine.map(|machine| Resources::from(&machine.allocatable)).unwrap_or_default()
}

/// The instance type that the cloud lists, or else the one in the node's label.
pub(super) fn instance_type(group: &Group, member: &Member) -> Name {
    let listed = Some(Name::new(&group.cloud.instances[member.instance].instance_type)).filter(|name| !name.is_empty());
    listed.or_else(|| member.node.labels.get(keys::INSTANCE_TYPE).cloned()).unwrap_or_default()
}
