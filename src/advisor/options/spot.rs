//! Moving to Spot the workloads that can bear an interruption, and how exposed the present Spot nodes are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use tideline_cloudprovider::CapacityType;
use tideline_core::explain::rounded;
use tideline_core::model::{Name, Node, SafeToEvict, keys};
use tideline_core::text::{counted, some_of};
use tideline_input::flags::AdviceKind;
use tideline_simulator::new_node_of;

use super::commands::word;
use super::groups::{Pool, group_steps};
use super::{Context, Proposal, Risk, Step, flags};
use crate::inventory::Controller;
use crate::what_if::{Edits, NewGroup, Outcome, Workload, spot_toleration};

/// AWS gives this much warning.
const NOTICE: Duration = Duration::from_mins(2);
/// With fewer instance types, a shortage of one is likely to leave a Spot group without any.
pub const MIN_TYPES: usize = 3;
const MAX_TYPES: usize = 4;

/// The Spot nodes of one type in one zone, which AWS tends to take back together.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpotPool {
    pub instance_type: Name,
    pub zone: Name,
    pub nodes: usize,
    pub groups: BTreeSet<Name>,
    /// Its share of the CPU of all Spot nodes, and of all nodes.
    pub share_of_spot: f64,
    pub share_of_cluster: f64,
}

/// How much of the cluster one shortage of Spot capacity could take.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exposure {
    /// The largest comes first.
    pub pools: Vec<SpotPool>,
    /// The Spot groups with fewer than [`MIN_TYPES`] instance types.
    pub groups_with_few_types: Vec<Name>,
}

/// Returns `None` if the cluster has neither a Spot node nor a Spot group.
pub fn exposure(Context { inventory, .. }: Context) -> Option<Exposure> {
    let cpu_of = |id: Option<usize>| Some(inventory.cluster().slots()[id?].node.as_ref()?.allocatable.cpu as f64);
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for machine in inventory.machines.iter().filter(|machine| machine.capacity_type == Some(CapacityType::Spot)) {
        by_pool.entry((&machine.instance_type, &machine.zone)).or_default().push(machine);
    }
    let all_cpu: f64 = inventory.machines.iter().filter_map(|machine| cpu_of(machine.node)).sum();
    let spot_cpu: f64 = by_pool.values().flatten().filter_map(|machine| cpu_of(machine.node)).sum();
    let mut pools = Vec::from_iter(by_pool.into_iter().map(|((instance_type, zone), machines)| {
        let cpu: f64 = machines.iter().filter_map(|machine| cpu_of(machine.node)).sum();
        let groups = machines.iter().filter_map(|machine| Some(inventory.short_name(machine.group.as_ref()?).into()));
        SpotPool {
            instance_type: instance_type.clone(),
            zone: zone.clone(),
            nodes: machines.len(),
            groups: groups.collect(),
            share_of_spot: rounded(cpu / spot_cpu.max(1.0)),
            share_of_cluster: rounded(cpu / all_cpu.max(1.0)),
        }
    }));
    pools.sort_by(|one, other| other.share_of_spot.total_cmp(&one.share_of_spot));

    let spot_groups = Vec::from_iter(inventory.capture.groups.iter().filter(|group| group.spot.percent > 0));
    let with_few_types =
        spot_groups.iter().filter(|it| it.template.as_ref().is_some_and(|it| it.machines.len() < MIN_TYPES));
    let groups_with_few_types = with_few_types.map(|group| inventory.short_name(&group.name).into()).collect();
    (!pools.is_empty() || !spot_groups.is_empty()).then_some(Exposure { pools, groups_with_few_types })
}

/// Adds a tainted Spot group beside each pool, which only the safe workloads tolerate. They can still run on demand.
pub fn proposal(context: Context, baseline: &Outcome) -> Option<Proposal> {
    let workloads = &context.model.workloads;
    let has_a_cost_mode = context.inventory.invocation.settings.planner.consolidation.is_some();
    // Without consolidation, pods that went to on-demand nodes in a shortage would stay there.
    let flags = if has_a_cost_mode { flags::by_price(context) } else { flags::cost_mode("gentle", context) };
    let only_flags = Edits { flags, ..Edits::default() };
    let mut edits = only_flags.clone();
    let mut moved = BTreeSet::new();
    let mut staying = BTreeMap::<&str, BTreeSet<&Controller>>::new();
    for pool in Pool::all(context, baseline) {
        let Some(types) = pool.interchangeable_types(MIN_TYPES..=MAX_TYPES) else { continue };
        let groups = pool.spot_groups(&types, &edits.add_groups);
        let Some(spot_node) = groups.first().and_then(|group| untainted_node(group, context)) else { continue };
        let mut safe = BTreeSet::new();
        for workload in pool.workloads() {
            if let Some(reason) = reason_to_stay(workload, &spot_node, context) {
                staying.entry(reason).or_default().insert(&workload.controller);
            } else {
                safe.insert(workload.controller.clone());
            }
        }
        if safe.is_empty() {
            continue;
        }
        moved.extend(safe);
        let daemons = workloads.all.iter().filter(|it| it.is_a_daemon_set() && it.may_run_on(&spot_node));
        let tolerates_all = |daemon: &&Workload| daemon.pod.needs.rules.tolerations.iter().any(|it| it.key.is_empty());
        edits.tolerate_spot.extend(daemons.filter(|daemon| !tolerates_all(daemon)).map(|it| it.controller.clone()));
        edits.repack_groups.extend(pool.group_names());
        edits.add_groups.extend(groups);
    }
    // A workload with several templates moves only if all of them can.
    moved.retain(|controller| !staying.values().any(|controllers| controllers.contains(controller)));
    if moved.is_empty() {
        return None;
    }
    edits.tolerate_spot.extend(moved.iter().cloned());

    let mut checks = vec![
        "AWS takes Spot nodes back at two minutes' notice, and those evictions are not counted here. Set up \
         --interruption-queue first."
            .to_owned(),
        "When there is no Spot capacity, the pods go to on-demand nodes, and return later.".into(),
    ];
    checks.extend(
        staying
            .iter()
            .map(|(reason, staying)| format!("Stays on demand, as it {reason}: {}.", some_of(staying.iter()))),
    );
    let only_repacked = Edits { repack_groups: edits.repack_groups.clone(), ..Edits::default() };
    let mut steps = group_steps(&edits.add_groups, context);
    steps.push(toleration_step(&edits.tolerate_spot));
    steps.extend(Step::flags(&edits.flags));
    Some(Proposal {
        kind: AdviceKind::Spot,
        title: format!("Let {} run on Spot", counted(moved.len(), "Deployment")),
        risk: Risk::High,
        checks,
        steps,
        edits,
        side_effects: vec![only_flags, only_repacked],
    })
}

/// A node of the Spot group, as a pod that tolerates its taint sees it.
fn untainted_node(new: &NewGroup, context: Context) -> Option<Node> {
    let group = context.model.group_for(&NewGroup { spot: false, ..new.clone() })?;
    let taints = new_node_of(&group, &group.template.machines[0]).taints;
    let group = context.model.group_for(new)?;
    Some(Node { taints, ..new_node_of(&group, &group.template.machines[0]) })
}

/// Returns why the workload cannot bear an interruption, in words that follow "it".
fn reason_to_stay(workload: &Workload, spot_node: &Node, context: Context) -> Option<&'static str> {
    let (pod, traits) = (&workload.pod, &workload.pod.traits);
    let mut budgets = context.model.workloads.budgets.values();
    let reasons = [
        (workload.controller.kind != "Deployment", "is no Deployment"),
        (pod.namespace() == keys::SYSTEM_NAMESPACE, "is a part of the cluster itself"),
        (workload.fewest < 2, "has only one replica at times"),
        (!pod.claims.is_empty() || traits.local_volume.is_some(), "has volumes"),
        (traits.safe_to_evict == Some(SafeToEvict::No) || traits.do_not_disrupt_until.is_some(), "must not be evicted"),
        (traits.grace > NOTICE, "takes over two minutes to stop"),
        (
            budgets.any(|(allowed, selected)| *allowed == 0 && selected.contains(&workload.id)),
            "has a budget that allows no eviction",
        ),
        (!workload.may_run_on(spot_node), "selects other nodes"),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

/// A patch would replace the tolerations that a workload has, so the new one is appended with jq.
fn toleration_step(workloads: &BTreeSet<Controller>) -> Step {
    let function = format!(
        "tolerate() {{ kubectl -n \"$1\" get \"$2\" -o json | jq '.spec.template.spec.tolerations += [{}]' | kubectl replace -f -; }}",
        spot_toleration()
    );
    let calls = workloads.iter().map(|it| format!("tolerate {} {}", word(&it.namespace), word(&it.for_kubectl())));
    Step::shell("Let these workloads tolerate the taint", std::iter::once(function).chain(calls))
}
