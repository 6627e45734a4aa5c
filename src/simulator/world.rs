//! The cluster and the cloud together, and what each of the planner's actions does to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{Capabilities, InterruptionCause};
use tideline_core::decode::apply_edit;
use tideline_core::model::Time;
use tideline_core::planner::{Action, GroupsReply, NodeEdit, Outcome};
use tideline_core::text::counted;

use crate::cloud::Cloud;
use crate::kube::Kube;
use crate::ledger::{Event, TerminationCause};
use crate::scenario::Change;

/// The ground truth of a run, which the planner sees only through the network.
pub struct World {
    pub kube: Kube,
    pub cloud: Cloud,
    /// What Prometheus answers to each query. Any other has no result.
    signals: BTreeMap<String, f64>,
}

impl World {
    pub fn new(provider: &Arc<Capabilities>) -> Self {
        Self {
            kube: Kube::new(Arc::clone(provider)),
            cloud: Cloud::new(Arc::clone(provider)),
            signals: BTreeMap::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.kube.now
    }

    pub fn next_due(&self) -> Option<Time> {
        self.kube.next_due().into_iter().chain(self.cloud.next_due()).min()
    }

    /// Does everything that is due by now, first in the cloud and then in the cluster.
    pub fn advance(&mut self) {
        self.cloud.advance(&mut self.kube);
        self.kube.advance();
    }

    /// Carries the action out at once, and answers truthfully.
    pub fn perform(&mut self, action: Action) -> Outcome {
        let Self { kube, cloud, signals } = self;
        match action {
            Action::ReadGroups(read) => {
                let groups = cloud.read(read.names.as_deref());
                let details = groups.iter().map(|group| (group.name.clone(), cloud.details(&group.name, kube.now)));
                Outcome::GroupsRead(
                    read,
                    Ok(GroupsReply { details: details.collect(), groups, ..GroupsReply::default() }),
                )
            }
            Action::ReadLaunchFailure { group } => {
                Outcome::LaunchFailureRead { result: Ok(cloud.launch_failure(&group, kube.now)), group }
            }
            Action::SetDesired { group, from, desired } => {
                Outcome::DesiredSet { result: cloud.resize(&group, from, desired, kube.now), group }
            }
            Action::Launch { group, zone, instances } => {
                Outcome::Launched { result: cloud.launch(&group, &zone, instances, kube.now), group }
            }
            Action::Terminate { group, instance, decrement, .. } => {
                Outcome::Terminated { result: cloud.terminate_on_request(&instance, decrement, kube), group }
            }
            Action::AbandonTerminations { group } => {
                let servers = cloud.groups.get_mut(&group).into_iter().flat_map(|group| &mut group.servers);
                servers.for_each(|server| server.has_delete_mark = false);
                Outcome::TerminationsAbandoned { group, result: Ok(()) }
            }
            Action::Protect { group, instances } => {
                Outcome::Protected { result: cloud.protect(&group, &instances), group }
            }
            Action::EditNode { node, edit } => {
                kube.edit_node(&node, |json| apply_edit(json, edit));
                kube.ledger.exit_taint_writes += usize::from(matches!(edit, NodeEdit::SetExitTaints(_)));
                Outcome::NodeEdited { node, edit, result: Ok(()) }
            }
            Action::ReadNode { node } => {
                Outcome::NodeRead { result: kube.read_node(&node), node, queued: Duration::ZERO }
            }
            Action::ListNodes => {
                let nodes = kube.nodes.keys().filter_map(|name| kube.model.node(name));
                Outcome::NodesListed(Ok(nodes.map(|node| node.instance.clone()).collect()))
            }
            Action::Evict { node, pod, grace } => {
                Outcome::Evicted { node, pod: pod.uid, result: kube.evict(pod.uid, grace) }
            }
            Action::CreateSurgePod { node, pod, replica_set, name } => Outcome::SurgePodCreated {
                node,
                pod: pod.uid,
                result: kube.create_surge_pod(&pod, &replica_set, &name),
            },
            Action::EditSurgePod { pod, edit } => {
                Outcome::SurgePodEdited { result: kube.edit_surge_pod(&pod, edit), pod, edit }
            }
            Action::SetDeletionCost { pod, cost } => {
                kube.set_deletion_cost(pod.uid, cost);
                Outcome::DeletionCostSet { pod, result: Ok(()) }
            }
            Action::ReadPrices { capacity_type, instance_types } => {
                Outcome::PricesRead { capacity_type, result: Ok(cloud.prices(capacity_type, instance_types)) }
            }
            Action::ReadRefresh { group } => {
                let running = cloud.groups.get(&group).is_some_and(|group| kube.now < group.refreshing_until);
                Outcome::RefreshRead { group, result: Ok(running) }
            }
            Action::ReadInterruptions => Outcome::InterruptionsRead(Ok(cloud.queue.receive(kube.now))),
            Action::Acknowledge { receipt } => {
                cloud.queue.delete(&receipt);
                Outcome::Acknowledged(Ok(()))
            }
            Action::CompleteLifecycle(action) => {
                cloud.complete_lifecycle_action(&action, kube.now);
                Outcome::LifecycleCompleted(Ok(()))
            }
            Action::WriteStatus { kind, key, status } => {
                kube.write_status(kind, key.clone(), &status);
                Outcome::StatusWritten { kind, key, result: Ok(()) }
            }
            Action::ReadTemplate { namespace, workload } => {
                Outcome::TemplateRead { result: Ok(kube.template_of(&namespace, &workload)), namespace, workload }
            }
            Action::ReadSignal { index, query } => {
                let result = signals.get(&query).copied().ok_or_else(|| "its query has no result".into());
                Outcome::SignalRead { index, result }
            }
            Action::ReadPlacementScore { group } => {
                let score = cloud.groups.get(&group).map(|group| group.placement_score(kube.now));
                Outcome::PlacementScoreRead { group, result: Ok(score) }
            }
        }
    }

    /// Makes one of the scenario's changes.
    pub fn change(&mut self, change: &Change) {
        let Self { kube, cloud, signals } = self;
        let description = match change {
            Change::Apply(manifest) => {
                kube.apply(manifest);
                format!("{} is applied", manifest.id)
            }
            Change::Delete(id) => {
                kube.delete(id);
                format!("{id} is deleted")
            }
            Change::Scale(id, to) => match kube.scale(id, *to) {
                Some(from) => format!("{id} goes from {from} to {}", counted(*to as usize, "replica")),
                None => format!("{id} cannot be scaled, as it has been deleted"),
            },
            Change::Restart(id) if kube.restart(id) => format!("{id} is restarted"),
            Change::Restart(id) => format!("{id} cannot be restarted, as it has been deleted"),
            Change::Reclaim(group, count) => {
                let warned = cloud.announce_interruptions(group, &InterruptionCause::SpotWarning, *count, kube.now);
                format!("AWS will take back {} of group {group} in 2m", counted(warned, "Spot instance"))
            }
            Change::Rebalance(group, count) => {
                let advised = cloud.recommend_rebalance(group, *count, kube.now);
                format!("AWS recommends a rebalance for {} of group {group}", counted(advised, "Spot instance"))
            }
            Change::Signal(query, Some(value)) => {
                signals.insert(query.clone(), *value);
                format!("the query {query} now gives {value}")
            }
            Change::Signal(query, None) => {
                signals.remove(query);
                format!("the query {query} now has no result")
            }
            Change::Maintain(group, count) => {
                let warned = cloud.announce_interruptions(group, &InterruptionCause::Maintenance, *count, kube.now);
                format!("AWS will retire {} of group {group} in a day", counted(warned, "instance"))
            }
            Change::Revise(group) => {
                cloud.revise_launch_template(group);
                format!("group {group} gets a new launch template")
            }
            Change::Refresh(name, length) => {
                if let Some(group) = cloud.groups.get_mut(name) {
                    group.refreshing_until = kube.now + *length;
                }
                format!("an instance refresh begins in group {name}")
            }
            Change::Interrupt(group, count) => {
                let active = cloud.groups.get(group).into_iter().flat_map(|group| group.active());
                let ids: Vec<_> = active.take(*count as usize).map(|server| server.instance.id.clone()).collect();
                let description = format!("AWS takes back {} of group {group}", counted(ids.len(), "instance"));
                // The timeline must show the change before the pods that die of it.
                kube.ledger.note(kube.now, Event::Change(description));
                for id in &ids {
                    let _ = cloud.terminate(id, false, TerminationCause::Interruption, kube);
                }
                return;
            }
        };
        kube.ledger.note(kube.now, Event::Change(description));
    }
}
