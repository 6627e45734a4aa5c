//! Where the time goes between a pod's creation and its being ready on a new node.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_core::decode::{Decoded, Progress};
use tideline_core::model::{Cluster, HashMap, Kind, Name, Object, Time, Uid};
use tideline_core::planner::{Notice, Planner};
use tideline_core::text::counted;

/// Each ends with the event that it is named for, and begins with the one before. The first begins at the creation.
pub const STAGES: [&str; 6] =
    ["unschedulable", "resize_requested", "instance_launched", "node_registered", "node_ready", "pod_ready"];
const TRACKING_TIMEOUT: Duration = Duration::from_mins(30);
/// Kubernetes dates things in whole seconds, and by other clocks than ours.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub type StageDurations = [Duration; STAGES.len()];

#[derive(Default)]
pub struct LatencyTracker {
    unschedulable_since: HashMap<Uid, Time>,
    /// The pods that a scale-up was for, each with its number, and when it was created and found unschedulable.
    watched: HashMap<Uid, (u64, [Time; 2])>,
    scale_ups: BTreeMap<u64, ScaleUp>,
    scale_up_id: u64,
}

struct ScaleUp {
    group: Name,
    requested: Time,
    awaited: usize,
    pods: usize,
    completed: Vec<StageDurations>,
}

impl LatencyTracker {
    /// Returns the journey of a pod that has become ready on a node that was bought for it.
    pub fn on_object(
        &mut self,
        object: &Decoded,
        cluster: &Cluster,
        planner: &Planner,
        now: Time,
    ) -> Option<StageDurations> {
        let pod = match &object.object {
            _ if object.kind != Kind::Pod => return None,
            Some(Object::Pod(pod)) => Some(pod),
            _ => None,
        };
        match object.progress {
            Progress::UnschedulableSince(since) if pod.is_some() => {
                let is_news = since == Time::default() || now < since + CLOCK_SLACK;
                self.unschedulable_since.entry(object.uid).or_insert(if is_news { now } else { since });
                return None;
            }
            _ => self.unschedulable_since.remove(&object.uid),
        };
        if pod.is_some() && object.progress != Progress::Ready {
            return None;
        }
        let (scale_up_id, [created, unschedulable]) = self.watched.remove(&object.uid)?;
        let scale_up = self.scale_ups.get_mut(&scale_up_id)?;
        scale_up.awaited -= 1;
        let node = cluster.node(pod?.node()?).filter(|node| node.created + CLOCK_SLACK >= scale_up.requested)?;
        let launched =
            planner.membership(&node.instance)?.launched.unwrap_or(scale_up.requested).min(node.created + CLOCK_SLACK);
        let mut reached = created;
        let durations =
            [unschedulable, scale_up.requested, launched, node.created, node.readiness_since, now].map(|event| {
                let event = event.min(now).max(reached);
                event - std::mem::replace(&mut reached, event)
            });
        scale_up.completed.push(durations);
        Some(durations)
    }

    pub fn on_notice(&mut self, notice: &Notice, cluster: &Cluster, now: Time) {
        let Notice::ScaledUp { resize, pods, .. } = notice else { return };
        self.scale_up_id += 1;
        let mut count = 0;
        for pod in pods.iter().filter_map(|pod| cluster.pod(pod.uid)).filter(|pod| pod.node().is_none()) {
            let times = [pod.created, self.unschedulable_since.get(&pod.uid).copied().unwrap_or(pod.created)];
            // After a failed launch, the time lost counts as waiting for the request that did serve it.
            let earlier = self.watched.insert(pod.uid, (self.scale_up_id, times));
            earlier
                .and_then(|(scale_up_id, _)| self.scale_ups.get_mut(&scale_up_id))
                .into_iter()
                .for_each(|it| it.awaited -= 1);
            count += 1;
        }
        let scale_up =
            ScaleUp { group: resize.group.clone(), requested: now, awaited: count, pods: count, completed: Vec::new() };
        self.scale_ups.insert(self.scale_up_id, scale_up);
    }

    /// Returns a line for each scale-up that has run its course.
    pub fn finish_scale_ups(&mut self, cluster: &Cluster, now: Time) -> Vec<String> {
        self.unschedulable_since.retain(|uid, _| cluster.pod(*uid).is_some());
        let ended = self.scale_ups.extract_if(.., |_, it| it.awaited == 0 || now >= it.requested + TRACKING_TIMEOUT);
        let lines = Vec::from_iter(ended.filter(|(_, it)| it.pods > 0).map(|(_, it)| it.summary()));
        self.watched.retain(|_, (scale_up_id, _)| self.scale_ups.contains_key(scale_up_id));
        self.watched.shrink_to(2 * self.watched.len());
        self.unschedulable_since.shrink_to(2 * self.unschedulable_since.len());
        lines
    }

    /// Of the pods that may ask for a node.
    pub fn longest_wait(&self, cluster: &Cluster, now: Time) -> Duration {
        let asks = |uid: &Uid| cluster.pod(*uid).is_some_and(|pod| cluster.needs_rescheduling(pod));
        self.unschedulable_since
            .iter()
            .filter(|(uid, _)| asks(uid))
            .map(|(_, since)| now - *since)
            .max()
            .unwrap_or_default()
    }
}

impl ScaleUp {
    fn summary(mut self) -> String {
        let (group, pods, served) = (&self.group, counted(self.pods, "pod"), self.completed.len());
        self.completed.sort_by_key(|durations| durations.iter().sum::<Duration>());
        let Some(median) = self.completed.get(served / 2) else {
            return format!("the scale-up of group {group} for {pods} has ended with none of them ready on a new node");
        };
        let stages = STAGES.iter().zip(median).map(|(stage, took)| format!("{stage} {:.1}s", took.as_secs_f64()));
        let (total, stages) = (median.iter().sum::<Duration>().as_secs_f64(), Vec::from_iter(stages).join(", "));
        format!(
            "the scale-up of group {group} has {served} of {pods} ready on new nodes; the median took {total:.1}s: {stages}"
        )
    }
}
