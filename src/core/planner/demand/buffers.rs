//! CapacityBuffers: spare room in the shape of a pod.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fake_pods::{MAX_OF_ONE_OBJECT, Origin, TOO_MANY};
use super::scalables::{Scalables, Workload};
use super::{BatchResult, FakePodSet, FakePodSets, Reach};
use crate::model::{Buffer, Cluster, Key, Kind, Name, Pod, Resources, keys};
use crate::planner::settings::BufferSettings;
use crate::planner::types::{Condition, Outbox, Purpose, Status};
use crate::text::counted;

const READY: &str = "ReadyForProvisioning";
const PROVISIONING: &str = "Provisioning";

#[derive(Default)]
pub(super) struct Buffers {
    pub scalables: Scalables,
    statuses: BTreeMap<Key, Status>,
}

/// A buffer's pod, and how many of it.
struct Size<'c> {
    pod: &'c Pod,
    replicas: u32,
    /// The PodTemplate's name and generation.
    template: Option<(&'c Name, i64)>,
}

/// A condition's reason and message.
type Fault = (&'static str, String);

impl Buffers {
    /// The oldest has the first claim on its namespace's quota.
    pub fn inject(
        &mut self,
        cluster: &Cluster,
        settings: BufferSettings,
        fake_pod_sets: &mut FakePodSets,
        out: &mut Outbox,
    ) {
        let mut buffers =
            Vec::from_iter(cluster.capacity.buffers.iter().filter(|(_, it)| it.strategy == keys::ACTIVE_CAPACITY));
        buffers.sort_by_key(|(_, buffer)| buffer.created);
        let named = buffers.iter().filter_map(|(key, buffer)| Some((&key.namespace, buffer.scalable.as_ref()?)));
        let workloads = self.scalables.find(cluster, named.filter(|_| settings.sized), out);
        let mut granted = BTreeMap::<&Name, Resources>::new();
        self.statuses.clear();
        // No buffer can be sized without these kinds. Scale-down waits for them too.
        if [Kind::PodTemplate, Kind::ResourceQuota].iter().any(|kind| cluster.outages.never_listed(*kind)) {
            return;
        }
        for (key, buffer) in buffers {
            let mut status = Status { revision: buffer.revision, conditions: Vec::new(), fields: Vec::new() };
            let size = match (settings.sized, &buffer.scalable) {
                (false, _) => as_resolved(cluster, key, buffer),
                (true, None) => by_template(cluster, key, buffer),
                (true, Some(scalable)) => match workloads.get(&(&key.namespace, scalable)) {
                    Some(workload) => by_workload(buffer, workload),
                    None => continue,
                },
            };
            let size = match size {
                Ok(size) if settings.sized => {
                    let granted = granted.entry(&key.namespace).or_default();
                    Ok(size.within_quotas(cluster, granted, &mut status).reported(buffer, &mut status))
                }
                Err((reason, message)) if settings.sized => {
                    status.conditions.push(Condition::new(READY, false, "error", message.clone()));
                    status.fields =
                        ["podTemplateRef", "podTemplateGeneration", "replicas"].map(|it| (it, Value::Null)).into();
                    Err((reason, message))
                }
                size => size,
            };
            status.conditions.extend(settings.held.then(|| hold(key, buffer, size, fake_pod_sets)));
            self.statuses.insert(key.clone(), status);
        }
    }

    pub fn on_batch_result(&mut self, wish: &FakePodSet, result: &BatchResult) {
        let holding = self.statuses.get_mut(&wish.origin).and_then(|status| status.conditions.last_mut());
        if let Some((condition, no_scale_up)) = holding.zip(result.no_scale_ups.first()) {
            condition.message =
                format!("Room is held for {} of its {}: {no_scale_up}", result.placed, counted(wish.pods.len(), "pod"));
        }
    }

    pub fn statuses(&mut self) -> impl Iterator<Item = (Key, Status)> + use<> {
        std::mem::take(&mut self.statuses).into_iter()
    }
}

fn hold(key: &Key, buffer: &Buffer, size: Result<Size, Fault>, fake_pod_sets: &mut FakePodSets) -> Condition {
    match size {
        Err((reason, message)) => Condition::new(PROVISIONING, false, reason, message),
        Ok(Size { replicas: 0, .. }) => Condition::new(PROVISIONING, false, "BufferIsEmpty", "Its size comes to zero"),
        Ok(Size { pod, replicas, .. }) => {
            let origin = Origin { key, uid: buffer.revision.uid, created: buffer.created, purpose: Purpose::Buffer };
            let held = fake_pod_sets.add(origin, &[(pod, replicas)], Reach::New, false);
            let pods = counted(replicas as usize, "pod");
            let message = match held < replicas as usize {
                true => format!("Room is held for {held} of its {pods}: {TOO_MANY}"),
                false => format!("Room is held for {pods}"),
            };
            Condition::new(PROVISIONING, true, "FakePodsInjected", message)
        }
    }
}

fn not_ready(message: impl Into<String>) -> Fault {
    ("NotReadyForProvisioning", message.into())
}

fn of_template<'c>(cluster: &'c Cluster, key: &Key, name: &'c Name, replicas: u32) -> Result<Size<'c>, Fault> {
    let template = cluster.capacity.pod_templates.get(&Key::new(key.namespace.clone(), name.clone()));
    let template = template.ok_or_else(|| ("FailedToGetPodTemplate", format!("There is no PodTemplate {name}")))?;
    Ok(Size { pod: &template.pod, replicas, template: Some((name, template.generation)) })
}

fn as_resolved<'c>(cluster: &'c Cluster, key: &Key, buffer: &'c Buffer) -> Result<Size<'c>, Fault> {
    let unsized_yet = || not_ready("No controller has sized it; see --capacity-buffer-controller-enabled");
    let (name, replicas) = buffer.resolved.as_ref().ok_or_else(unsized_yet)?;
    of_template(cluster, key, name, MAX_OF_ONE_OBJECT.min(*replicas))
}

fn by_template<'c>(cluster: &'c Cluster, key: &Key, buffer: &'c Buffer) -> Result<Size<'c>, Fault> {
    let name =
        buffer.pod_template.as_ref().ok_or_else(|| not_ready("It has neither a podTemplateRef nor a scalableRef"))?;
    let size = of_template(cluster, key, name, 0)?;
    Ok(Size { replicas: replicas(buffer, size.pod, None)?, ..size })
}

fn by_workload<'c>(buffer: &Buffer, workload: &Result<Workload<'c>, String>) -> Result<Size<'c>, Fault> {
    let workload = workload.as_ref().map_err(not_ready)?;
    Ok(Size { pod: workload.pod, replicas: replicas(buffer, workload.pod, Some(workload.replicas))?, template: None })
}

/// The larger of `replicas` and `percentage`, rounded up, and no more than fit in `limits`.
fn replicas(buffer: &Buffer, pod: &Pod, of_workload: Option<u32>) -> Result<u32, Fault> {
    let share = buffer
        .percentage
        .zip(of_workload)
        .map(|(percent, whole)| (u64::from(percent) * u64::from(whole)).div_ceil(100));
    let asked = share.max(buffer.replicas.map(u64::from));
    let allowed = buffer.limits.iter().filter_map(|(resource, limit)| how_many_fit(pod, resource, *limit)).min();
    let replicas = asked.into_iter().chain(allowed).min();
    let replicas = replicas
        .ok_or_else(|| not_ready("It needs replicas, a percentage, or a limit on something that its pod requests"))?;
    Ok(replicas.min(MAX_OF_ONE_OBJECT.into()) as u32)
}

/// `None` if the pod requests none of it.
fn how_many_fit(pod: &Pod, resource: &str, amount: i64) -> Option<u64> {
    (amount.max(0) as u64).checked_div(pod.needs.requests.get(resource).max(0) as u64)
}

impl Size<'_> {
    /// `granted` is what the namespace's earlier buffers hold.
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

    fn reported(self, buffer: &Buffer, status: &mut Status) -> Self {
        let message = format!("Its size is {}", counted(self.replicas as usize, "pod"));
        status.conditions.push(Condition::new(READY, true, "AttributesSetSuccessfully", message));
        status.fields = vec![
            ("podTemplateRef", json!(self.template.map(|(name, _)| json!({"name": name})))),
            ("podTemplateGeneration", json!(self.template.map(|(_, generation)| generation))),
            ("replicas", self.replicas.into()),
            ("provisioningStrategy", buffer.strategy.as_str().into()),
        ];
        self
    }
}
