//! Holds room for the rise in requests that `--forecast` expects.
//!
//! The room is held by fake pods like the cluster's own replicas, in proportion to what those request. So it is on
//! nodes that such pods can use, and gaps that are too small for a pod do not count as room.

mod series;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::series::{Series, slot_of};
use crate::model::{Cluster, HashMap, Key, Needs, Pod, Time, Uid, address};
use crate::planner::demand::{Demand, FakePodSets, Fit, Origin, UsableNodes};
use crate::planner::types::{ForecastReport, Purpose};

/// A node is ordered this much before it would be ready just in time, for the order to be read and carried out.
const LEAD_MARGIN: Duration = Duration::from_secs(20);
/// The fake pods are like the replicas of so many kinds, those that request the most.
const MAX_MODELS: usize = 8;
/// Choosing them takes a pass over all pods.
const MODEL_LIFETIME: Duration = Duration::from_mins(15);

/// What the forecast has learned. This is part of the saved state.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct SavedForecast {
    series: Series,
    boot_seconds: Option<u32>,
}

#[derive(Clone, Default)]
pub(in crate::planner) struct Forecast {
    series: Series,
    /// Each pod comes with its share of the rise.
    models: Vec<(Pod, f64)>,
    models_expire: Time,
    /// When the present rise was first expected.
    rising_since: Option<Time>,
    pub report: Option<ForecastReport>,
}

impl Forecast {
    /// Learns from what is requested now, and adds fake pods for the rise within `time_to_a_node`.
    pub fn inject(
        &mut self,
        cluster: &Cluster,
        demand: &Demand,
        time_to_a_node: Duration,
        sets: &mut FakePodSets,
        now: Time,
    ) {
        let requests = requested_cores(cluster, demand);
        self.series.record(requests, now);
        let lead = time_to_a_node + LEAD_MARGIN;
        let rise = self.series.expected_rise(requests, now + lead);
        self.report =
            Some(ForecastReport { score: self.series.score(), is_trusted: self.series.is_trusted(), rise, lead });
        if rise <= 0.0 {
            self.rising_since = None;
            return;
        }
        if now >= self.models_expire {
            (self.models, self.models_expire) = (choose_models(cluster), now + MODEL_LIFETIME);
        }
        let origin = Origin {
            key: &Key::default(),
            uid: Uid::new("forecast"),
            created: *self.rising_since.get_or_insert(now),
            purpose: Purpose::Forecast,
        };
        // Nodes are ordered only just before a slot. Other pods soon scatter over a new node, so ordering again
        // whenever the fake pods no longer fit would add one node after another.
        let usable = if slot_of(now + lead) > slot_of(now) { UsableNodes::New } else { UsableNodes::Upcoming };
        sets.add(origin, &self.copies_for(rise), usable, Fit::AsManyAsPossible);
    }

    /// What rounding leaves over of one model's share goes to the next.
    fn copies_for(&self, rise: f64) -> Vec<(&Pod, u32)> {
        let mut left_over = 0.0;
        let copies = self.models.iter().map(|(pod, share)| {
            let (wanted, size) = (rise * share + left_over, pod.needs.requests.size().work());
            let copies = (wanted / size).round().max(0.0);
            left_over = wanted - copies * size;
            (pod, copies as u32)
        });
        copies.collect()
    }

    pub fn save(&self, boot_time: Option<Duration>) -> SavedForecast {
        SavedForecast { series: self.series.clone(), boot_seconds: boot_time.map(|time| time.as_secs() as u32) }
    }

    /// Returns the boot time that was saved.
    pub fn restore(&mut self, saved: SavedForecast) -> Option<Duration> {
        self.series = saved.series;
        saved.boot_seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }
}

/// The CPU and memory that running and pending pods request, as cores. DaemonSet pods only follow the nodes.
fn requested_cores(cluster: &Cluster, demand: &Demand) -> f64 {
    let running = cluster
        .slots()
        .iter()
        .map(|slot| slot.requested.size().work() - slot.daemons.size().work() - slot.mirrors.size().work());
    let pending = demand.pending.iter().map(|pending| pending.pod).filter(|pod| pod.node().is_none());
    running.chain(pending.map(|pod| pod.needs.requests.size().work())).sum()
}

/// Picks the kinds of running replica that request the most in all, largest pod first. The forecast does not know which
/// workloads will grow, so it leaves out those for which a wrong guess would be dear.
fn choose_models(cluster: &Cluster) -> Vec<(Pod, f64)> {
    let is_ordinary = |pod: &&Pod| {
        pod.is_a_replica()
            && pod.node().is_some()
            && !cluster.is_expendable(pod)
            && !pod.needs.claims_devices
            && pod.needs.requests.extended().next().is_none()
    };
    let size = |pod: &Pod| pod.needs.requests.size().work();
    let mut kinds = HashMap::<usize, (&Pod, f64)>::default();
    for pod in cluster.pods().filter(is_ordinary).filter(|pod| size(pod) > 0.0) {
        let (first, requested) = kinds.entry(address(&pod.needs)).or_insert((pod, 0.0));
        *first = std::cmp::min_by_key(*first, pod, |pod| pod.uid);
        *requested += size(pod);
    }
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.uid.cmp(&other.0.uid)));
    kinds.truncate(MAX_MODELS);
    kinds.sort_by(|one, other| size(other.0).total_cmp(&size(one.0)));
    let all: f64 = kinds.iter().map(|(_, requested)| requested).sum();
    kinds.into_iter().map(|(pod, requested)| (as_model(pod), requested / all)).collect()
}

/// Keeps a pod's requests, selectors and tolerations. Its rules about other pods would force nodes on a guess.
fn as_model(pod: &Pod) -> Pod {
    let needs = Needs { requests: pod.needs.requests.clone(), rules: Arc::clone(&pod.needs.rules), ..Needs::default() };
    Pod { needs: Arc::new(needs), ..Pod::default() }
}
