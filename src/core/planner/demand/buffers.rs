//! CapacityBuffers: spare room in the shape of a pod.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fake_pods::{Fit, MAX_FAKE_PODS_PER_OBJECT, Origin, TOO_MANY_FAKE_PODS};
use super::scalables::{Scalables, Workload};
use super::{BatchResult, FakePodSet, FakePodSets, UsableNodes};
use crate::model::{Buffer, Cluster, Key, Kind, Name, Pod, Resources, keys};
use crate::planner::settings::BufferSettings;
use crate::planner::types::{Condition, Outbox, Purpose, Status};
use crate::text::counted;

const READY: &str = "ReadyForProvisioning";
const PROVISIONING: &str = "Provisioning";

/// Sizes the buffers, injects their fake pods, and collects their statuses.
#[derive(Clone, Default)]
pub(super) struct Buffers {
    pub scalables: Scalables,
    statuses: BTreeMap<Key, Status>,
}

/// A buffer's pod, and how many copies of it the buffer holds room for.
struct BufferSize<'c> {
    pod: &'c Pod,
    replicas: u32,
    /// The PodTemplate's name and generation.
    template: Option<(&'c Name, i64)>,
}

/// Why a buffer has no size, in the form of a condition.
struct SizingError {
    reason: &'static str,
    message: String,
}

impl Buffers {
    /// The oldest buffer has the first claim on its namespace's quota.
    pub fn inject(
        &mut self,
        cluster: &Cluster,
        settings: BufferSettings,
        fake_pod_sets: &mut FakePodSets,
        out: &mut Outbox,
    ) {
        let mut buffers = Vec::from_iter(
            cluster.capacity.buffers.iter().filter(|(_, buffer)| buffer.strategy == keys::ACTIVE_CAPACITY),
        );
        buffers.sort_by_key(|(_, buffer)| buffer.created);
        // Workloads are looked up only if Tideline sizes the buffers itself.
        let to_size = if settings.sized { &buffers[..] } else { &[] };
        let references = to_size.iter().filter_map(|(key, buffer)| Some((&key.namespace, buffer.scalable.as_ref()?)));
        let workloads = self.scalables.find(cluster, references, out);
        let mut granted = BTreeMap::<&Name, Resources>::new();
        self.statuses.clear();
        // No buffer can be sized without these kinds. Scale-down waits for them too.
        if [Kind::PodTemplate, Kind::ResourceQuota].iter().any(|kind| cluster.outages.never_listed(*kind)) {
            return;
        }
        for (key, buffer) in buffers {
            let mut status = Status { revision: buffer.revision, conditions: Vec::new(), fields: Vec::new() };
            let size = if settings.sized {
                let wanted = match &buffer.scalable {
                    None => size_from_template(cluster, key, buffer),
                    Some(scalable) => match workloads.get(&(&key.namespace, scalable)) {
                        Some(workload) => size_from_workload(buffer, workload),
                        None => continue,
                    },
                };
                let size = wanted
                    .map(|size| size.within_quotas(cluster, granted.entry(&key.namespace).or_default(), &mut status));
                match &size {
                    Ok(size) => size.report(buffer, &mut status),
                    Err(error) => error.report(&mut status),
                }
                size
            } else {
                size_from_status(cluster, key, buffer)
            };
            if settings.held {
                status.conditions.push(hold_room(key, buffer, size, fake_pod_sets));
            }
            self.statuses.insert(key.clone(), status);
        }
    }

    /// Says in the buffer's `Provisioning` condition why some of its pods have no room, if so.
    pub fn on_batch_result(&mut self, set: &FakePodSet, result: &BatchResult) {
        let holding = self.statuses.get_mut(&set.origin).and_then(|status| status.conditions.last_mut());
        if let Some((condition, no_scale_up)) = holding.zip(result.no_scale_ups.first()) {
            condition.message =
                format!("Room is held for {} of its {}: {no_scale_up}", result.placed, counted(set.pods.len(), "pod"));
        }
    }

    /// Takes the statuses that this scan has collected.
    pub fn statuses(&mut self) -> impl Iterator<Item = (Key, Status)> + use<> {
        std::mem::take(&mut self.statuses).into_iter()
    }
}

/// Injects the buffer's fake pods, and returns its `Provisioning` condition.
fn hold_room(
    key: &Key,
    buffer: &Buffer,
    size: Result<BufferSize, SizingError>,
    fake_pod_sets: &mut FakePodSets,
) -> Condition {
    match size {
        Err(SizingError { reason, message }) => Condition::new(PROVISIONING, false, reason, message),
        Ok(BufferSize { replicas: 0, .. }) => {
            Condition::new(PROVISIONING, false, "BufferIsEmpty", "Its size comes to zero")
        }
        Ok(BufferSize { pod, replicas, .. }) => {
            let origin = Origin { key, uid: buffer.revision.uid, created: buffer.created, purpose: Purpose::Buffer };
            let held = fake_pod_sets.add(origin, &[(pod, replicas)], UsableNodes::New, Fit::AsManyAsPossible);
            let pods = counted(replicas as usize, "pod");
            let message = if held < replicas as usize {
                format!("Room is held for {held} of its {pods}: {TOO_MANY_FAKE_PODS}")
            } else {
                format!("Room is held for {pods}")
            };
            Condition::new(PROVISIONING, true, "FakePodsInjected", message)
        }
    }
}

fn not_ready(message: impl Into<String>) -> SizingError {
    SizingError { reason: "NotReadyForProvisioning", message: message.into() }
}

fn copies_of_template<'c>(
    cluster: &'c Cluster,
    key: &Key,
    name: &'c Name,
    replicas: u32,
) -> Result<BufferSize<'c>, SizingError> {
    let template = cluster.capacity.pod_templates.get(&Key::new(key.namespace.clone(), name.clone()));
    let Some(template) = template else {
        return Err(SizingError {
            reason: "FailedToGetPodTemplate",
            message: format!("There is no PodTemplate {name}"),
        });
    };
    Ok(BufferSize { pod: &template.pod, replicas, template: Some((name, template.generation)) })
}

/// Returns the size that another controller has written to the buffer's status.
fn size_from_status<'c>(cluster: &'c Cluster, key: &Key, buffer: &'c Buffer) -> Result<BufferSize<'c>, SizingError> {
    let unsized_yet = || not_ready("No controller has sized it; see --capacity-buffer-controller-enabled");
    let (name, replicas) = buffer.resolved.as_ref().ok_or_else(unsized_yet)?;
    copies_of_template(cluster, key, name, MAX_FAKE_PODS_PER_OBJECT.min(*replicas))
}

fn size_from_template<'c>(cluster: &'c Cluster, key: &Key, buffer: &'c Buffer) -> Result<BufferSize<'c>, SizingError> {
    let name =
        buffer.pod_template.as_ref().ok_or_else(|| not_ready("It has neither a podTemplateRef nor a scalableRef"))?;
    let size = copies_of_template(cluster, key, name, 0)?;
    Ok(BufferSize { replicas: replicas(buffer, size.pod, None)?, ..size })
}

fn size_from_workload<'c>(
    buffer: &Buffer,
    workload: &Result<Workload<'c>, String>,
) -> Result<BufferSize<'c>, SizingError> {
    let workload = workload.as_ref().map_err(not_ready)?;
    Ok(BufferSize {
        pod: workload.pod,
        replicas: replicas(buffer, workload.pod, Some(workload.replicas))?,
        template: None,
    })
}

/// Returns the larger of the buffer's `replicas` and `percentage`, rounded up, and no more than fit in its `limits`.
fn replicas(buffer: &Buffer, pod: &Pod, workload_replicas: Option<u32>) -> Result<u32, SizingError> {
    let share = buffer
        .percentage
        .zip(workload_replicas)
        .map(|(percent, whole)| (u64::from(percent) * u64::from(whole)).div_ceil(100));
    let asked = share.max(buffer.replicas.map(u64::from));
    let allowed = buffer.limits.iter().filter_map(|(resource, limit)| how_many_fit(pod, resource, *limit)).min();
    let replicas = asked.into_iter().chain(allowed).min();
    let replicas = replicas
        .ok_or_else(|| not_ready("It needs replicas, a percentage, or a limit on something that its pod requests"))?;
    Ok(replicas.min(MAX_FAKE_PODS_PER_OBJECT.into()) as u32)
}

/// Returns `None` if the pod requests none of the resource.
fn how_many_fit(pod: &Pod, resource: &str, amount: i64) -> Option<u64> {
    (amount.max(0) as u64).checked_div(pod.needs.requests.get(resource).max(0) as u64)
}

impl SizingError {
    /// Marks the buffer as not ready, and clears its size.
    fn report(&self, status: &mut Status) {
        status.conditions.push(Condition::new(READY, false, "error", self.message.clone()));
        status.fields =
            ["podTemplateRef", "podTemplateGeneration", "replicas"].map(|field| (field, Value::Null)).into();
    }
}

impl BufferSize<'_> {
    /// Cuts the size to what the namespace's ResourceQuotas leave, and sets the `LimitedByQuotas` condition. `granted`
    /// is what the namespace's earlier buffers hold, and this one is added to it.
    fn within_quotas(self, cluster: &Cluster, granted: &mut Resources, status: &mut Status) -> Self {
        let namespace = self.pod.namespace();
        let quotas = cluster.capacity.namespace_quotas.range(Key::new(namespace.clone(), "")..);
        let ceilings = quotas.take_while(|(key, _)| key.namespace == *namespace).flat_map(|(key, quota)| {
            let fitting = |(resource, left): &(Name, i64)| {
                how_many_fit(self.pod, resource, left.saturating_sub(granted.get(resource)))
            };
            quota.0.iter().filter_map(fitting).map(move |replicas| (replicas, &key.name))
        });
        let tightest = ceilings.min().filter(|(replicas, _)| *replicas < self.replicas.into());
        let message = tightest.map_or("No ResourceQuota limits it".into(), |(replicas, quota)| {
            format!(
                "ResourceQuota {quota} leaves room for {replicas} of its {}",
                counted(self.replicas as usize, "pod")
            )
        });
        status.conditions.push(Condition::new(
            "LimitedByQuotas",
            tightest.is_some(),
            "ResourceQuotasAllocated",
            message,
        ));
        let replicas = tightest.map_or(self.replicas, |(replicas, _)| replicas as u32);
        let held =
            self.pod.needs.requests.iter().map(|(resource, amount)| (resource, amount.saturating_mul(replicas.into())));
        granted.add(&held.collect());
        Self { replicas, ..self }
    }

    /// Marks the buffer as ready, and writes its size to the status.
    fn report(&self, buffer: &Buffer, status: &mut Status) {
        let message = format!("Its size is {}", counted(self.replicas as usize, "pod"));
        status.conditions.push(Condition::new(READY, true, "AttributesSetSuccessfully", message));
        status.fields = vec![
            ("podTemplateRef", json!(self.template.map(|(name, _)| json!({"name": name})))),
            ("podTemplateGeneration", json!(self.template.map(|(_, generation)| generation))),
            ("replicas", self.replicas.into()),
            ("provisioningStrategy", buffer.strategy.as_str().into()),
        ];
    }
}
