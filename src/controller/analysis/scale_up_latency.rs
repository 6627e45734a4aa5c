//! Measures where the time goes between a pod's creation and its being ready on a new node.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_core::decode::{Decoded, Progress};
use tideline_core::model::{Cluster, HashMap, Kind, Name, Object, Time, Uid};
use tideline_core::planner::{Notice, Planner};
use tideline_core::text::counted;

/// Each stage ends with the event that it is named for, and begins with the one before. The first begins at the pod's
/// creation.
pub const STAGES: [&str; 6] =
    ["unschedulable", "resize_requested", "instance_launched", "node_registered", "node_ready", "pod_ready"];
/// A scale-up is summed up after this long, even if some of its pods are still not ready.
const TRACKING_TIMEOUT: Duration = Duration::from_mins(30);
/// Kubernetes dates things in whole seconds, and by other clocks than ours.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// How long each of the [`STAGES`] took for one pod.
pub type StageDurations = [Duration; STAGES.len()];

/// Follows the pods of each scale-up until they are ready.
#[derive(Default)]
pub struct LatencyTracker {
    unschedulable_since: HashMap<Uid, Time>,
    /// The pods that a scale-up was for, and that are not ready yet.
    tracked: HashMap<Uid, TrackedPod>,
    scale_ups: BTreeMap<u64, ScaleUp>,
    last_scale_up_id: u64,
}

struct TrackedPod {
    scale_up_id: u64,
    created: Time,
    unschedulable: Time,
}

struct ScaleUp {
    group: Name,
    requested: Time,
    /// How many of its pods are still tracked.
    awaited: usize,
    pods: usize,
    completed: Vec<StageDurations>,
}

impl LatencyTracker {
    /// Keeps the time since which a pod has been unschedulable, which the model does not hold.
    pub fn note_if_unschedulable(&mut self, object: &Decoded, now: Time) {
        match object.progress {
            Progress::UnschedulableSince(since) if object.object.is_some() => {
                // Our own clock is the more exact for a condition that has only just been set.
                let is_fresh = since == Time::default() || now < since + CLOCK_SLACK;
                self.unschedulable_since.entry(object.uid).or_insert(if is_fresh { now } else { since });
            }
            _ => drop(self.unschedulable_since.remove(&object.uid)),
        }
    }

    /// Follows a pod. Returns its durations if it has just become ready on a node that was added for it.
    pub fn on_object(
        &mut self,
        object: &Decoded,
        cluster: &Cluster,
        planner: &Planner,
        now: Time,
    ) -> Option<StageDurations> {
        self.note_if_unschedulable(object, now);
        if object.kind != Kind::Pod {
            return None;
        }
        // There is no pod if it has finished or been deleted.
        let pod = match &object.object {
            Some(Object::Pod(pod)) => Some(pod),
            _ => None,
        };
        if pod.is_some() && object.progress != Progress::Ready {
            return None;
        }
        let TrackedPod { scale_up_id, created, unschedulable } = self.tracked.remove(&object.uid)?;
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
        self.last_scale_up_id += 1;
        let mut count = 0;
        for pod in pods.iter().filter_map(|pod| cluster.pod(pod.uid)).filter(|pod| pod.node().is_none()) {
            let unschedulable = self.unschedulable_since.get(&pod.uid).copied().unwrap_or(pod.created);
            let tracked = TrackedPod { scale_up_id: self.last_scale_up_id, created: pod.created, unschedulable };
            // After a failed launch, the time lost counts as waiting for the request that did serve the pod.
            if let Some(earlier) = self.tracked.insert(pod.uid, tracked)
                && let Some(earlier_scale_up) = self.scale_ups.get_mut(&earlier.scale_up_id)
            {
                earlier_scale_up.awaited -= 1;
            }
            count += 1;
        }
        let scale_up =
            ScaleUp { group: resize.group.clone(), requested: now, awaited: count, pods: count, completed: Vec::new() };
        self.scale_ups.insert(self.last_scale_up_id, scale_up);
    }

    /// Stops tracking the scale-ups that have ended or timed out, and returns a line for the log about each.
    pub fn finish_scale_ups(&mut self, cluster: &Cluster, now: Time) -> Vec<String> {
        self.unschedulable_since.retain(|uid, _| cluster.pod(*uid).is_some());
        let ended = self
            .scale_ups
            .extract_if(.., |_, scale_up| scale_up.awaited == 0 || now >= scale_up.requested + TRACKING_TIMEOUT);
        let lines =
            Vec::from_iter(ended.filter(|(_, scale_up)| scale_up.pods > 0).map(|(_, scale_up)| scale_up.summary()));
        self.tracked.retain(|_, pod| self.scale_ups.contains_key(&pod.scale_up_id));
        self.tracked.shrink_to(2 * self.tracked.len());
        self.unschedulable_since.shrink_to(2 * self.unschedulable_since.len());
        lines
    }

    /// The longest time for which a pod that may trigger a scale-up has been unschedulable.
    pub fn longest_wait(&self, cluster: &Cluster, now: Time) -> Duration {
        let may_trigger_scale_up = |uid: &Uid| cluster.pod(*uid).is_some_and(|pod| cluster.needs_rescheduling(pod));
        self.unschedulable_since
            .iter()
            .filter(|(uid, _)| may_trigger_scale_up(uid))
            .map(|(_, since)| now - *since)
            .max()
            .unwrap_or_default()
    }
}

impl ScaleUp {
    fn summary(mut self) -> String {
        let group = &self.group;
        let pods = counted(self.pods, "pod");
        let served = self.completed.len();
        self.completed.sort_by_key(|durations| durations.iter().sum::<Duration>());
        let Some(median) = self.completed.get(served / 2) else {
            return format!("the scale-up of group {group} for {pods} has ended with none of them ready on a new node");
        };
        let stages = STAGES.iter().zip(median).map(|(stage, took)| format!("{stage} {:.1}s", took.as_secs_f64()));
        let stages = Vec::from_iter(stages).join(", ");
        let total = median.iter().sum::<Duration>().as_secs_f64();
        format!(
            "the scale-up of group {group} has {served} of {pods} ready on new nodes; the median took {total:.1}s: {stages}"
        )
    }
}
