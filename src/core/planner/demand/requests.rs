//! ProvisioningRequests: finding room for all of a request's pods or none, and then holding it until they come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::fake_pods::{MAX_OF_ONE_OBJECT, Origin, TOO_MANY};
use super::{BatchResult, FakePodSet, FakePodSets, Reach};
use crate::model::{Cluster, Key, Kind, Name, Placement, Pod, ProvisioningRequest, Revision, Time};
use crate::planner::groups::Group;
use crate::planner::settings::{PlannerSettings, RequestSettings};
use crate::planner::types::{Condition, Outbox, Purpose, Status};
use crate::text::counted;

const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

const BOOKING: Duration = Duration::from_mins(10);
const LIFETIME: Duration = Duration::from_hours(7 * 24);
/// A request and its templates arrive on different watches.
const WAIT_FOR_TEMPLATES: Duration = Duration::from_mins(2);

/// The requests that are ours and have not ended.
#[derive(Default)]
pub(super) struct Requests(BTreeMap<Key, Case>);

#[derive(Default)]
struct Case {
    revision: Revision,
    first_seen: Time,
    /// Ahead of the watch, which shows it only once it has been written.
    provisioned: Option<Time>,
    /// The `Provisioned` condition, and the one that ends the request.
    verdict: Option<Condition>,
    end: Option<Condition>,
    /// The next try, and the wait that led to it.
    retry: Option<(Time, Duration)>,
    /// The groups that have been raised for it, and when the first was.
    purchases: Option<(BTreeSet<Name>, Time)>,
    /// By pod set: the most consumers seen at once. One that has finished needs no room again.
    consumed: Vec<u32>,
}

/// `None` if the request is somebody else's.
fn reach_of(request: &ProvisioningRequest, settings: &RequestSettings) -> Option<Reach> {
    let (us, addressee) = (settings.processor_instance.as_str(), request.processor_instance.as_str());
    // An instance whose name ends in a hyphen may also be addressed by a prefix to the class.
    let is_prefixed =
        us.ends_with('-') && addressee.is_empty() && request.class.strip_prefix(us) == Some(CHECK_CAPACITY);
    match request.class.as_str() {
        CHECK_CAPACITY if addressee == us => Some(Reach::Ready),
        ATOMIC_SCALE_UP if us.is_empty() => Some(Reach::New),
        _ => is_prefixed.then_some(Reach::Ready),
    }
}

impl Requests {
    /// Bookings come first, then requests that nodes have been bought for, then the oldest.
    pub fn inject(
        &mut self,
        cluster: &Cluster,
        settings: &RequestSettings,
        fake_pod_sets: &mut FakePodSets,
        out: &mut Outbox,
    ) {
        let open = cluster.capacity.requests.iter().filter(|(_, request)| !request.ended);
        let mut ours = Vec::from_iter(open.filter_map(|(key, it)| Some((key, it, reach_of(it, settings)?))));
        let mut known = std::mem::take(&mut self.0);
        for (key, request, _) in &ours {
            let (revision, case) = (request.revision, known.remove(*key));
            let case = case.filter(|case| case.revision.uid == revision.uid);
            let case = case.unwrap_or(Case { first_seen: out.now, ..Case::default() });
            let provisioned = case.provisioned.or(request.provisioned);
            self.0.insert(Key::clone(key), Case { revision, provisioned, ..case });
        }
        ours.sort_by_key(|(key, it, _)| {
            (self.0[*key].provisioned.is_none(), self.0[*key].purchases.is_none(), it.created)
        });
        let consumers =
            if self.0.values().any(|it| it.provisioned.is_some()) { consumers(cluster) } else { BTreeMap::new() };
        for (key, request, reach) in ours {
            let Some(case) = self.0.get_mut(key).filter(|case| case.end.is_none()) else { continue };
            // A manifest that no API server has seen has no date.
            let created = if request.created == Time::default() { case.first_seen } else { request.created };
            let origin = Origin { key, uid: request.revision.uid, created, purpose: Purpose::Request };
            let sets = pod_sets(cluster, key, request);
            // A request fails for good, so it is not judged on what cannot be read.
            let is_unknowable = match &sets {
                Ok(sets) => sets.iter().any(|(pod, _)| cluster.kind_awaited_by(pod).is_some()),
                Err(_) => cluster.outages.affect(Kind::PodTemplate),
            };
            if is_unknowable && case.provisioned.is_none() {
                continue;
            }
            match (case.review(sets, created, out.now), case.provisioned) {
                (Err(end), _) => case.end = Some(end),
                (Ok(None), _) => {}
                (Ok(Some(sets)), None) => {
                    if fake_pod_sets.add(origin, &sets, reach, true) == 0 {
                        let message = format!("It waits, as {TOO_MANY}");
                        case.verdict = Some(Condition::new("Provisioned", false, "CapacityIsNotProvisioned", message));
                    }
                }
                (Ok(Some(sets)), Some(_)) => {
                    let unclaimed = case.unclaimed(sets, consumers.get(key).map_or(&[], Vec::as_slice));
                    fake_pod_sets.add(origin, &unclaimed, Reach::Upcoming, false);
                }
            }
        }
    }

    pub fn on_batch_result(
        &mut self,
        wish: &FakePodSet,
        result: &BatchResult,
        cluster: &Cluster,
        groups: &mut [Group],
        settings: &PlannerSettings,
        now: Time,
    ) {
        let PlannerSettings { requests: Some(settings), health, .. } = settings else { return };
        let Some(case) = self.0.get_mut(&wish.origin).filter(|case| case.provisioned.is_none()) else { return };
        let (pods, buys) = (counted(wish.pods.len(), "pod"), wish.reach == Reach::New);
        if let Some(fitting) = result.short_of_quorum {
            let why = result.no_scale_ups.first().map(|no_scale_up| format!(": {no_scale_up}")).unwrap_or_default();
            let message =
                format!("There {} room for {fitting} of its {pods}{why}", if buys { "would be" } else { "is" });
            if !buys && cluster.capacity.requests.get(&wish.origin).is_some_and(|request| request.no_retry) {
                case.end = Some(Condition::new("Failed", true, "CapacityIsNotFound", message));
                return;
            }
            let wait = case.retry.map_or(settings.initial_backoff, |(_, wait)| wait.saturating_mul(2));
            let wait = wait.min(settings.max_backoff);
            case.retry = Some((now + wait, wait));
            case.verdict = Some(Condition::new("Provisioned", false, "CapacityIsNotFound", message));
            if let Some((suppliers, since)) = case.purchases.take() {
                groups
                    .iter_mut()
                    .filter(|it| suppliers.contains(&it.name))
                    .for_each(|it| it.mark_launches_unwanted(since, health, now));
            }
        } else if result.ready == wish.pods.len() {
            let reason = if buys { "CapacityIsProvisioned" } else { "CapacityIsFound" };
            let message = format!("There is room for its {pods} on nodes that are ready");
            (case.verdict, case.provisioned) = (Some(Condition::new("Provisioned", true, reason, message)), Some(now));
        } else {
            let (suppliers, _) = case.purchases.get_or_insert_with(|| (BTreeSet::new(), now));
            suppliers.extend(result.raised_groups.iter().map(|at| groups[*at].name.clone()));
            let message = format!("Nodes are on their way for its {pods}");
            case.verdict = Some(Condition::new("Provisioned", false, "CapacityIsNotProvisioned", message));
        }
    }

    pub fn statuses(&self) -> impl Iterator<Item = (Key, Status)> {
        self.0.iter().map(|(key, case)| {
            let accepted = Condition::new("Accepted", true, "Accepted", "Tideline has taken it up");
            let conditions = [accepted].into_iter().chain(case.verdict.clone()).chain(case.end.clone()).collect();
            (key.clone(), Status { revision: case.revision, conditions, fields: Vec::new() })
        })
    }
}

type PodSets<'c> = Vec<(&'c Pod, u32)>;

impl Case {
    /// The pods to find room for now, or the condition that ends the request.
    fn review<'c>(
        &mut self,
        sets: Result<PodSets<'c>, &Name>,
        created: Time,
        now: Time,
    ) -> Result<Option<PodSets<'c>>, Condition> {
        let failed = |reason, message: String| Err(Condition::new("Failed", true, reason, message));
        match (self.provisioned, sets) {
            (Some(at), _) if now >= at + BOOKING => {
                let message = "Room is no longer held for it. Its pods ask for nodes as any others do";
                Err(Condition::new("BookingExpired", true, "CapacityReservationTimeExpired", message))
            }
            (Some(_), sets) => Ok(sets.ok()),
            _ if now >= created + LIFETIME => failed("Expired", "It could not be met within 7 days".into()),
            (_, Err(template)) if now < self.first_seen + WAIT_FOR_TEMPLATES => {
                let message = format!("It waits for PodTemplate {template}");
                self.verdict = Some(Condition::new("Provisioned", false, "CapacityIsNotProvisioned", message));
                Ok(None)
            }
            (_, Err(template)) => failed("FailedToCreatePods", format!("There is no PodTemplate {template}")),
            (_, Ok(sets))
                if sets.iter().map(|(_, count)| u64::from(*count)).sum::<u64>() > MAX_OF_ONE_OBJECT.into() =>
            {
                failed("FailedToCreatePods", format!("It asks for more than {MAX_OF_ONE_OBJECT} pods"))
            }
            (_, Ok(sets)) => Ok(self.retry.is_none_or(|(at, _)| now >= at).then_some(sets)),
        }
    }

    /// A consumer stands for a pod of the set that it resembles, or else of any.
    fn unclaimed<'c>(&mut self, sets: PodSets<'c>, consumers: &[&Pod]) -> PodSets<'c> {
        let mut present = vec![0; sets.len()];
        for consumer in consumers {
            let open = (0..sets.len()).filter(|at| present[*at] < sets[*at].1);
            if let Some(at) = open.min_by_key(|at| sets[*at].0.needs.requests != consumer.needs.requests) {
                present[at] += 1;
            }
        }
        self.consumed.resize(sets.len(), 0);
        self.consumed.iter_mut().zip(present).for_each(|(most, present)| *most = present.max(*most));
        sets.into_iter()
            .zip(&self.consumed)
            .map(|((pod, count), consumed)| (pod, count.saturating_sub(*consumed)))
            .collect()
    }
}

/// Fails with the name of a template that is missing.
fn pod_sets<'c>(cluster: &'c Cluster, key: &Key, request: &'c ProvisioningRequest) -> Result<PodSets<'c>, &'c Name> {
    let template = |name: &Name| cluster.capacity.pod_templates.get(&Key::new(key.namespace.clone(), name.clone()));
    request.pod_sets.iter().map(|(name, count)| Ok((&template(name).ok_or(name)?.pod, *count))).collect()
}

/// By request: the pods that take room, or ask for it, in their own right.
fn consumers(cluster: &Cluster) -> BTreeMap<Key, Vec<&Pod>> {
    let mut consumers = BTreeMap::<Key, Vec<&Pod>>::new();
    for pod in cluster.pods() {
        let Some(request) = pod.traits.affiliation.as_ref().and_then(|it| it.request.clone()) else { continue };
        if cluster.is_waiting(pod) || matches!(pod.placement, Placement::Bound(_) | Placement::Nominated(_)) {
            consumers.entry(Key::new(pod.namespace().clone(), request)).or_default().push(pod);
        }
    }
    consumers.values_mut().for_each(|pods| pods.sort_unstable_by_key(|pod| pod.uid));
    consumers
}
