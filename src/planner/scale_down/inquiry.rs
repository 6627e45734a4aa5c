//! Everything that keeps a node. A scan stops at the first reason, since one is enough to decide.

use std::time::Duration;

use super::drainability::{Drainability, Verdict};
use super::eligibility::measure;
use crate::fit::{Packer, Sandbox};
use crate::model::{Cluster, Name, NodeId, Readiness, Time};
use crate::planner::{Keep, Planner, Utilization};

pub struct Inquiry<'a> {
    planner: &'a Planner,
    cluster: &'a Cluster,
    rules: Drainability<'a>,
    sandbox: Sandbox<'a>,
    open: Vec<NodeId>,
}

pub struct Findings {
    pub utilization: Utilization,
    /// How long it must be unneeded before it goes.
    pub wait: Duration,
    pub keeps: Vec<Keep>,
}

/// What the planner knows of a node's instance.
pub struct Membership<'a> {
    pub group: &'a Name,
    pub cost_per_hour: Option<f64>,
    /// When the instance was first listed, if it was launched under our eyes.
    pub launched: Option<Time>,
}

impl Planner {
    pub fn inquire<'a>(&'a self, cluster: &'a Cluster, now: Time) -> Inquiry<'a> {
        let open = cluster.nodes().filter(|(_, node)| node.readiness == Readiness::Ready).map(|(id, _)| id);
        Inquiry {
            planner: self,
            cluster,
            rules: Drainability::new(cluster, &self.settings.drainability, now),
            sandbox: Sandbox::new(cluster, std::iter::empty(), std::iter::empty()),
            open: open.collect(),
        }
    }

    /// `None` if it is in no managed group.
    pub fn membership(&self, instance: &str) -> Option<Membership<'_>> {
        self.groups.all.iter().find_map(|group| {
            let at = group.position(instance)?;
            let (cost_per_hour, history) = (group.saving_without(&group.cloud.instances[at]), &group.histories[at]);
            Some(Membership {
                group: &group.name,
                cost_per_hour,
                launched: history.witnessed.then_some(history.first_seen),
            })
        })
    }
}

impl Inquiry<'_> {
    /// Judges the node as if it were the only one to go. `first` is what the last scan said of it.
    pub fn about(&mut self, id: NodeId, first: Option<&Keep>) -> Option<Findings> {
        let (slot, settings) = (self.cluster.slots().get(id)?, &self.planner.settings.scale_down);
        let node = slot.node.as_ref()?;
        let member = self.planner.groups.all.iter().find_map(|group| Some((group, group.instance(&node.instance)?)));
        let overrides = member.map(|(group, _)| group.cloud.overrides.clone()).unwrap_or_default();
        let (utilization, threshold) =
            measure((node, slot), (&slot.requested, self.sandbox.device_usage(id)), (&overrides, settings));

        let mut keeps = Vec::from_iter(node.scale_down_disabled.then_some(Keep::Annotated));
        if member.is_some_and(|(group, instance)| group.filled < group.cloud.min + instance.weight) {
            keeps.push(Keep::GroupAtMinimum);
        }
        if utilization.value > threshold && self.cluster.evictions_to_empty(id) > 0 {
            keeps.push(Keep::Utilized { utilization: utilization.clone(), threshold });
        }
        keeps.extend(self.held_by_pods(id));
        let is_alike = |known: &Keep, first: &Keep| match (known, first) {
            (Keep::Utilized { .. }, Keep::Utilized { .. }) | (Keep::NoRoomFor(_), Keep::NoRoomFor(_)) => true,
            _ => known == first,
        };
        if let Some(first) = first.filter(|first| !keeps.iter().any(|known| is_alike(known, first))) {
            keeps.insert(0, first.clone());
        }
        let wait = match node.readiness {
            Readiness::Ready => overrides.unneeded_time.unwrap_or(settings.unneeded_time),
            _ => overrides.unready_time.unwrap_or(settings.unready_time),
        };
        Some(Findings { utilization, wait, keeps })
    }

    fn held_by_pods(&mut self, id: NodeId) -> Vec<Keep> {
        let (mut pods, mut keeps, mut movers) = (Vec::from_iter(self.cluster.pods_on(id)), Vec::new(), Vec::new());
        pods.sort_by_cached_key(|pod| pod.key());
        for pod in pods {
            match self.rules.judge(pod) {
                Verdict::Stays => continue,
                Verdict::Finishes => keeps.push(Keep::AwaitsCompletion(pod.key())),
                Verdict::Moves => movers.push(pod),
                Verdict::Blocks(first) => {
                    keeps.extend(
                        self.rules.every_blocker(pod, first).into_iter().map(|it| Keep::Blocked(pod.key(), it)),
                    );
                    movers.extend(self.cluster.needs_a_new_home(pod).then_some(pod));
                }
            }
        }
        let (start, mut packer) = (self.sandbox.mark(), Packer::over(self.open.clone()));
        movers.sort_by_key(|pod| std::cmp::Reverse((pod.needs.requests.cpu, pod.needs.requests.memory)));
        movers.iter().for_each(|pod| self.sandbox.lift(pod, id));
        self.sandbox.close(id);
        // One pod's move can open the way for another that wants to be near it.
        let mut before = usize::MAX;
        while movers.len() < std::mem::replace(&mut before, movers.len()) {
            movers.retain(|pod| {
                let query = self.sandbox.query(pod);
                packer.place(&mut self.sandbox, pod, query).is_none()
            });
        }
        self.sandbox.revert(start);
        keeps.extend(movers.iter().map(|pod| Keep::NoRoomFor(pod.key())));
        keeps
    }
}
