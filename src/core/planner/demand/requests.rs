//! ProvisioningRequests: finding room for all of a request's pods or none, and then holding it until they come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::fake_pods::{Fit, MAX_FAKE_PODS_PER_OBJECT, Origin, TOO_MANY_FAKE_PODS};
use super::{BatchResult, FakePodSet, FakePodSets, UsableNodes};
use crate::model::{Cluster, Key, Kind, Name, Placement, Pod, ProvisioningRequest, Revision, Time};
use crate::planner::groups::Group;
use crate::planner::settings::{PlannerSettings, RequestSettings};
use crate::planner::types::{Condition, Outbox, Purpose, Status};
use crate::text::counted;

const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

/// How long room is held for a request after it has been provisioned.
const BOOKING_TIMEOUT: Duration = Duration::from_mins(10);
/// A request fails if it has not been provisioned in this time.
const REQUEST_TIMEOUT: Duration = Duration::from_hours(7 * 24);
/// How long a request may lack a PodTemplate, since the two arrive on different watches.
const TEMPLATE_TIMEOUT: Duration = Duration::from_mins(2);

/// The requests that are addressed to this autoscaler and have not ended.
#[derive(Clone, Default)]
pub(super) struct Requests(BTreeMap<Key, RequestState>);

/// How far one request has got.
#[derive(Clone, Default)]
struct RequestState {
    revision: Revision,
    first_seen: Time,
    /// When it was provisioned. This is ahead of the watch, which shows the condition only once it has been written.
    provisioned: Option<Time>,
    provisioned_condition: Option<Condition>,
    /// The condition that ends the request.
    end: Option<Condition>,
    retry: Option<Retry>,
    /// The groups that have been raised for it, and when the first was.
    raised: Option<(BTreeSet<Name>, Time)>,
    /// For each pod set, the most consumers seen at once. A consumer that has finished needs no room again.
    consumed: Vec<u32>,
}

/// The next try for a request that found no room.
#[derive(Clone, Copy)]
struct Retry {
    due: Time,
    /// The wait that leads up to `due`. The next is twice as long.
    backoff: Duration,
}

/// Returns the nodes that the request's class may use, or `None` if the request is addressed to another processor.
fn usable_nodes_of(request: &ProvisioningRequest, settings: &RequestSettings) -> Option<UsableNodes> {
    let own_instance = settings.processor_instance.as_str();
    let addressee = request.processor_instance.as_str();
    // An instance whose name ends in a hyphen may also be addressed by a prefix to the class.
    let is_prefixed = own_instance.ends_with('-')
        && addressee.is_empty()
        && request.class.strip_prefix(own_instance) == Some(CHECK_CAPACITY);
    match request.class.as_str() {
        CHECK_CAPACITY if addressee == own_instance => Some(UsableNodes::Ready),
        ATOMIC_SCALE_UP if own_instance.is_empty() => Some(UsableNodes::New),
        _ => is_prefixed.then_some(UsableNodes::Ready),
    }
}

impl Requests {
    /// Adds the requests' fake pods: first for bookings, then for requests that nodes have been added for, then by age.
    pub fn inject(
        &mut self,
        cluster: &Cluster,
        settings: &RequestSettings,
        fake_pod_sets: &mut FakePodSets,
        out: &mut Outbox,
    ) {
        let open = cluster.capacity.requests.iter().filter(|(_, request)| !request.ended);
        let mut ours =
            Vec::from_iter(open.filter_map(|(key, request)| Some((key, request, usable_nodes_of(request, settings)?))));
        self.track(ours.iter().map(|(key, request, _)| (*key, *request)), out.now);
        ours.sort_by_key(|(key, request, _)| {
            let state = &self.0[*key];
            (state.provisioned.is_none(), state.raised.is_none(), request.created)
        });
        let has_bookings = self.0.values().any(|state| state.provisioned.is_some());
        let consumers = if has_bookings { consumers(cluster) } else { BTreeMap::new() };
        for (key, request, usable_nodes) in ours {
            let Some(state) = self.0.get_mut(key).filter(|state| state.end.is_none()) else { continue };
            // A manifest that no API server has seen has no date.
            let created = if request.created == Time::default() { state.first_seen } else { request.created };
            let origin = Origin { key, uid: request.revision.uid, created, purpose: Purpose::Request };
            let sets = pod_sets(cluster, key, request);
            // A request fails for good, so it is not judged on what cannot be read.
            let is_unknowable = match &sets {
                Ok(sets) => sets.iter().any(|(pod, _)| cluster.kind_awaited_by(pod).is_some()),
                Err(_) => cluster.outages.affect(Kind::PodTemplate),
            };
            if is_unknowable && state.provisioned.is_none() {
                continue;
            }
            let sets = match state.review(sets, created, out.now) {
                Ok(Some(sets)) => sets,
                Ok(None) => continue,
                Err(end) => {
                    state.end = Some(end);
                    continue;
                }
            };
            if state.provisioned.is_some() {
                let unclaimed = state.unclaimed(sets, consumers.get(key).map_or(&[], Vec::as_slice));
                fake_pod_sets.add(origin, &unclaimed, UsableNodes::Upcoming, Fit::AsManyAsPossible);
            } else if fake_pod_sets.add(origin, &sets, usable_nodes, Fit::AllOrNone) == 0 {
                state.mark_waiting(format!("It waits, as {TOO_MANY_FAKE_PODS}"));
            }
        }
    }

    /// Keeps a state for exactly these requests. One that was created anew under the same name starts afresh.
    fn track<'c>(&mut self, requests: impl Iterator<Item = (&'c Key, &'c ProvisioningRequest)>, now: Time) {
        let mut known = std::mem::take(&mut self.0);
        for (key, request) in requests {
            let state = known.remove(key).filter(|state| state.revision.uid == request.revision.uid);
            let state = state.unwrap_or(RequestState { first_seen: now, ..RequestState::default() });
            let provisioned = state.provisioned.or(request.provisioned);
            self.0.insert(key.clone(), RequestState { revision: request.revision, provisioned, ..state });
        }
    }

    /// Updates a request that is not yet provisioned: it has found no room, has all its room, or waits for new nodes.
    pub fn on_batch_result(
        &mut self,
        set: &FakePodSet,
        result: &BatchResult,
        cluster: &Cluster,
        groups: &mut [Group],
        settings: &PlannerSettings,
        now: Time,
    ) {
        let PlannerSettings { requests: Some(settings), health, .. } = settings else { return };
        let Some(state) = self.0.get_mut(&set.origin).filter(|state| state.provisioned.is_none()) else { return };
        let pods = counted(set.pods.len(), "pod");
        let may_scale_up = set.usable_nodes == UsableNodes::New;
        if let Some(fitting) = result.short_of_minimum {
            let why = result.no_scale_ups.first().map(|no_scale_up| format!(": {no_scale_up}")).unwrap_or_default();
            let message =
                format!("There {} room for {fitting} of its {pods}{why}", if may_scale_up { "would be" } else { "is" });
            if !may_scale_up && cluster.capacity.requests.get(&set.origin).is_some_and(|request| request.no_retry) {
                state.end = Some(Condition::new("Failed", true, "CapacityIsNotFound", message));
                return;
            }
            let backoff = state.retry.map_or(settings.initial_backoff, |retry| retry.backoff.saturating_mul(2));
            let backoff = backoff.min(settings.max_backoff);
            state.retry = Some(Retry { due: now + backoff, backoff });
            state.provisioned_condition = Some(Condition::new("Provisioned", false, "CapacityIsNotFound", message));
            if let Some((raised_groups, since)) = state.raised.take() {
                for group in groups.iter_mut().filter(|group| raised_groups.contains(&group.name)) {
                    group.mark_launches_unwanted(since, health, now);
                }
            }
        } else if result.ready == set.pods.len() {
            let reason = if may_scale_up { "CapacityIsProvisioned" } else { "CapacityIsFound" };
            let message = format!("There is room for its {pods} on nodes that are ready");
            state.provisioned_condition = Some(Condition::new("Provisioned", true, reason, message));
            state.provisioned = Some(now);
        } else {
            let (raised_groups, _) = state.raised.get_or_insert_with(|| (BTreeSet::new(), now));
            raised_groups.extend(result.raised_groups.iter().map(|index| groups[*index].name.clone()));
            state.mark_waiting(format!("Nodes are on their way for its {pods}"));
        }
    }

    pub fn statuses(&self) -> impl Iterator<Item = (Key, Status)> {
        self.0.iter().map(|(key, state)| {
            let accepted = Condition::new("Accepted", true, "Accepted", "Tideline has taken it up");
            let conditions =
                [accepted].into_iter().chain(state.provisioned_condition.clone()).chain(state.end.clone()).collect();
            (key.clone(), Status { revision: state.revision, conditions, fields: Vec::new() })
        })
    }
}

/// The pod of each of a request's templates, and how many copies of it the request asks for.
type PodSets<'c> = Vec<(&'c Pod, u32)>;

impl RequestState {
    fn mark_waiting(&mut self, message: String) {
        self.provisioned_condition = Some(Condition::new("Provisioned", false, "CapacityIsNotProvisioned", message));
    }

    /// Returns the pods to find room for in this scan, if any. The error is the condition that ends the request.
    fn review<'c>(
        &mut self,
        sets: Result<PodSets<'c>, &Name>,
        created: Time,
        now: Time,
    ) -> Result<Option<PodSets<'c>>, Condition> {
        if let Some(provisioned) = self.provisioned {
            if now >= provisioned + BOOKING_TIMEOUT {
                let message = "Room is no longer held for it. Its pods ask for nodes as any others do";
                return Err(Condition::new("BookingExpired", true, "CapacityReservationTimeExpired", message));
            }
            return Ok(sets.ok());
        }
        let failed = |reason, message: String| Err(Condition::new("Failed", true, reason, message));
        if now >= created + REQUEST_TIMEOUT {
            return failed("Expired", "It could not be met within 7 days".into());
        }
        let sets = match sets {
            Ok(sets) => sets,
            Err(template) if now < self.first_seen + TEMPLATE_TIMEOUT => {
                self.mark_waiting(format!("It waits for PodTemplate {template}"));
                return Ok(None);
            }
            Err(template) => return failed("FailedToCreatePods", format!("There is no PodTemplate {template}")),
        };
        let pods: u64 = sets.iter().map(|(_, count)| u64::from(*count)).sum();
        if pods > MAX_FAKE_PODS_PER_OBJECT.into() {
            return failed("FailedToCreatePods", format!("It asks for more than {MAX_FAKE_PODS_PER_OBJECT} pods"));
        }
        let is_due = self.retry.is_none_or(|retry| now >= retry.due);
        Ok(is_due.then_some(sets))
    }

    /// Returns the pods that no consumer has taken the place of. A consumer stands for a pod of the set that has the
    /// same requests, or else of any set.
    fn unclaimed<'c>(&mut self, sets: PodSets<'c>, consumers: &[&Pod]) -> PodSets<'c> {
        let mut present = vec![0; sets.len()];
        for consumer in consumers {
            let open = (0..sets.len()).filter(|index| present[*index] < sets[*index].1);
            if let Some(index) = open.min_by_key(|index| sets[*index].0.needs.requests != consumer.needs.requests) {
                present[index] += 1;
            }
        }
        self.consumed.resize(sets.len(), 0);
        for (consumed, present) in self.consumed.iter_mut().zip(present) {
            *consumed = present.max(*consumed);
        }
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

/// Returns, for each request, the pods that name it and that take room or ask for it in their own right.
fn consumers(cluster: &Cluster) -> BTreeMap<Key, Vec<&Pod>> {
    let mut consumers = BTreeMap::<Key, Vec<&Pod>>::new();
    for pod in cluster.pods() {
        let Some(request) = pod.traits.affiliation.as_ref().and_then(|affiliation| affiliation.request.clone()) else {
            continue;
        };
        if cluster.is_waiting(pod) || matches!(pod.placement, Placement::Bound(_) | Placement::Nominated(_)) {
            consumers.entry(Key::new(pod.namespace().clone(), request)).or_default().push(pod);
        }
    }
    for pods in consumers.values_mut() {
        pods.sort_unstable_by_key(|pod| pod.uid);
    }
    consumers
}
