//! What the planner knows of one group beyond a scan's report, for `explain`.

use crate::model::{Cluster, HashSet, Name, Time};
use crate::planner::Planner;
use crate::planner::census::Census;
use crate::planner::supply::{Departures, Supply};
use crate::planner::templates::TemplateBuilder;
use crate::planner::types::{Failure, NoScaleUpReason, Outbox};
use crate::scheduler::Sandbox;

/// The answer of [`Planner::group_facts`].
pub struct GroupFacts {
    /// Why the group could not add a node for any pod, other than what its `GroupReport` and the pauses show.
    pub refusal: Option<NoScaleUpReason>,
    /// Its last failed scale-up and the time of that, unless the backoff has been reset since.
    pub last_failure: Option<(Failure, Time)>,
    /// The newest of the real nodes that have corrected the prediction of its next one.
    pub learned_from: Option<Name>,
    pub instance_types: Vec<String>,
    pub zones: Vec<String>,
    /// Whether the next node may be a Spot instance.
    pub next_is_spot: bool,
    pub price_of_next_node: Option<f64>,
    pub warnings: Vec<String>,
}

impl Planner {
    /// Whether real nodes have corrected the prediction of the group's next one.
    pub fn has_learned(&self, group: &str) -> bool {
        self.groups.position(group).is_ok_and(|index| self.groups.all[index].learned.is_some())
    }

    /// Returns `None` if no such group is managed. This takes a census of its own, so it is for commands only.
    pub fn group_facts(&self, cluster: &Cluster, name: &str, now: Time) -> Option<GroupFacts> {
        let index = self.groups.position(name).ok()?;
        let group = &self.groups.all[index];
        let template = group.cloud.template.as_deref();
        let machines = template.iter().flat_map(|template| &template.machines);
        let mut instance_types = Vec::from_iter(machines.map(|machine| machine.instance_type.clone()));
        if instance_types.is_empty() {
            instance_types.extend(group.learned.iter().flat_map(|learned| learned.sizes.keys()).map(Name::to_string));
        }
        let failed_at = group.last_failure(&self.settings.health, now);
        Some(GroupFacts {
            refusal: self.may_add_a_node(cluster, index, now).err(),
            last_failure: group.backoff.as_ref().map(|backoff| backoff.failure.clone()).zip(failed_at),
            learned_from: group.learned.as_ref().map(|learned| learned.newest_node.clone()),
            instance_types,
            zones: template
                .iter()
                .flat_map(|template| &template.zones)
                .map(|zone| zone.name.clone())
                .filter(|name| !name.is_empty())
                .collect(),
            next_is_spot: group.cloud.spot.at_the_margin(group.target() + 1) > 0.0,
            price_of_next_node: group.price_of_next_node(group.target()),
            warnings: group.cloud.warnings.clone(),
        })
    }

    /// A scan tests the cluster-wide limits only for a pod that needs a node, so this lays the nodes out again.
    fn may_add_a_node(&self, cluster: &Cluster, index: usize, now: Time) -> Result<(), NoScaleUpReason> {
        let mut groups = self.groups.all.clone();
        if let Some(why) = groups[index].cannot_launch() {
            return Err(NoScaleUpReason::CannotLaunch(why.clone()));
        }
        let census = Census::take(cluster, &mut groups, &self.settings, &mut Outbox { now, ..Outbox::default() });
        let builder = TemplateBuilder::new(cluster, &groups, &self.settings.templates, now);
        let templates = groups.iter().zip(&census.groups).map(|(group, members)| builder.template(group, members));
        let templates = Vec::from_iter(templates);
        let shape = templates[index].as_ref().ok_or(NoScaleUpReason::NoTemplate)?.certain();
        let daemon_set_pods = cluster.daemon_sets.values().map(|set| &set.pod);
        let mut sandbox = Sandbox::new(cluster, daemon_set_pods, std::iter::empty());
        let limits = &self.settings.limits;
        // Nodes that are leaving count towards the maxima until they are gone.
        let departures = Departures {
            draining: HashSet::default(),
            retiring: HashSet::default(),
            due_for_replacement: HashSet::default(),
            replaced: HashSet::default(),
        };
        let supply = Supply::lay_out(&mut sandbox, cluster, &groups, &census, &templates, departures, limits);
        supply.committed.may_add(shape, 1)
    }
}
