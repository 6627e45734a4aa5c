//! Sorts the on-demand groups into pools: groups that the same workloads may run on, so that any can stand for another.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tideline_core::model::{HashSet, Name, Needs, Node, keys};
use tideline_machines::InstanceType;
use tideline_simulator::{Group, new_node_of};

use super::catalogue::{self, Offer};
use super::packing;
use crate::options::Context;
use crate::what_if::{Demand, NewGroup, Outcome, Workload};

/// EKS allows no longer name for a managed node group.
const MAX_NAME_LENGTH: usize = 63;

pub struct Pool<'m> {
    pub(super) context: Context<'m>,
    /// Each group with the node that it launches first. The group that ran the most pods comes first.
    pub(super) groups: Vec<(&'m Group, Offer)>,
    /// The pods that ran on its nodes, at each of several moments.
    pub(super) pods: Vec<Vec<Arc<Needs>>>,
}

impl<'m> Pool<'m> {
    /// Returns the pools that ran any pod in the `baseline`. Spot and Windows groups are in none, as the prices of other
    /// types are not known for them.
    pub fn all(context: Context<'m>, baseline: &Outcome) -> Vec<Self> {
        let mut seen = HashSet::default();
        let all_rules = context.model.workloads.applications().map(|workload| &workload.pod.needs.rules);
        let all_rules = Vec::from_iter(all_rules.filter(|rules| seen.insert(*rules)));

        let mut by_likeness = BTreeMap::<_, Vec<_>>::new();
        for group in &context.model.scenario.groups {
            let node = new_node_of(group, &group.template.machines[0]);
            let label = |key| node.labels.get(key).cloned();
            let is_replaceable = group.managed && group.max > 0 && group.spot.percent == 0;
            if !is_replaceable || label(keys::OS).is_some_and(|os| os != "linux") {
                continue;
            }
            let allowed = all_rules.iter().map(|rules| rules.selects(&node) && rules.untolerated(&node).is_none());
            let likeness = (
                label(keys::ARCH),
                catalogue::device_of(&group.template.machines[0].instance_type),
                Vec::from_iter(allowed),
            );
            if let Some(offer) = Offer::of(group, &node, context) {
                by_likeness.entry(likeness).or_default().push((group, offer));
            }
        }
        // Under flat demand, every moment is the same.
        let moments =
            &baseline.played.pods[..if context.model.demand == Demand::Flat { 1 } else { baseline.played.pods.len() }];
        let pool = |mut groups: Vec<(&'m Group, Offer)>| {
            let pods_of = |group: &Group| {
                moments.iter().filter_map(|moment| moment.get(&group.name)).map(Vec::len).sum::<usize>()
            };
            groups.sort_by_cached_key(|(group, _)| std::cmp::Reverse(pods_of(group)));
            let at_moment = |moment: &tideline_simulator::PodsByGroup| {
                groups.iter().filter_map(|(group, _)| moment.get(&group.name)).flatten().cloned().collect()
            };
            let pods: Vec<Vec<_>> = moments.iter().map(at_moment).collect();
            pods.iter().any(|pods| !pods.is_empty()).then_some(Self { context, groups, pods })
        };
        by_likeness.into_values().filter_map(pool).collect()
    }

    /// A node that stands for all of the pool's, as far as selectors and taints go.
    pub(super) fn node(&self) -> &Node {
        &self.groups[0].1.node
    }

    pub(super) fn is_arm(&self) -> bool {
        self.node().labels.get(keys::ARCH).is_some_and(|arch| arch == "arm64")
    }

    pub fn group_names(&self) -> impl Iterator<Item = Name> {
        self.groups.iter().map(|(group, _)| group.name.clone())
    }

    /// The workloads that one of the pool's groups can run.
    pub fn workloads(&self) -> impl Iterator<Item = &'m Workload> {
        let applications = self.context.model.workloads.applications();
        applications.filter(|workload| self.groups.iter().any(|(_, offer)| offer.takes(&workload.pod.needs)))
    }

    pub(super) fn zones(&self) -> usize {
        let zones = self.groups.iter().flat_map(|(group, _)| &group.template.zones);
        BTreeSet::from_iter(zones.map(|zone| &zone.name)).len()
    }

    /// The sum of the groups' minimum sizes, in the part of the cluster that is played.
    pub(super) fn played_minimum(&self) -> f64 {
        self.groups.iter().map(|(group, _)| f64::from(group.min)).sum::<f64>() * self.context.model.sampled_share()
    }

    /// Returns groups of one type, in all zones, that can run such a pod. It prefers those that are `staying` anyway.
    pub(super) fn groups_needed_for(&self, needs: &Needs, staying: &BTreeSet<Name>) -> Vec<Name> {
        let able = || self.groups.iter().filter(|(_, offer)| offer.takes(needs));
        let chosen = able().find(|(group, _)| staying.contains(&group.name)).or_else(|| able().next());
        let of_its_type =
            able().filter(|(_, offer)| chosen.is_some_and(|(_, it)| it.instance_type == offer.instance_type));
        of_its_type.map(|(group, _)| group.name.clone()).collect()
    }

    /// Returns one group for each type, in each set of zones that the pool has. The cheapest type takes over the minimum.
    pub(super) fn replacement_groups(&self, offers: &[Offer], earlier: &[NewGroup]) -> Vec<NewGroup> {
        let cheapest = offers.iter().min_by(|one, other| one.price.total_cmp(&other.price));
        let mut groups = Vec::new();
        for offer in offers {
            let Some(instance_type) = catalogue::known_name(&offer.instance_type) else { continue };
            let takes_the_minimum = cheapest.is_some_and(|cheapest| cheapest.instance_type == offer.instance_type);
            for mut group in self.new_groups(instance_type, vec![instance_type], &[earlier, &groups].concat()) {
                group.min = if takes_the_minimum { group.min } else { 0 };
                groups.push(group);
            }
        }
        groups
    }

    pub fn spot_groups(&self, instance_types: &[&'static str], earlier: &[NewGroup]) -> Vec<NewGroup> {
        let groups = self.new_groups("spot", instance_types.into(), earlier);
        groups.into_iter().map(|group| NewGroup { min: 0, spot: true, ..group }).collect()
    }

    /// Returns the cheapest types of the size that suits the pool best, with the most expensive of them first, so that
    /// the simulator launches that one. It is `None` if there are too few.
    pub fn interchangeable_types(&self, wanted: RangeInclusive<usize>) -> Option<Vec<&'static str>> {
        let best = packing::best_types(self, &catalogue::offers(self, self.is_arm()), 1).concat();
        let mut offers = catalogue::of_the_size_of(best.first().unwrap_or(&self.groups[0].1), self);
        offers.sort_by(|one, other| one.price.total_cmp(&other.price));
        offers.truncate(*wanted.end());
        let names = Vec::from_iter(offers.iter().rev().filter_map(|offer| catalogue::known_name(&offer.instance_type)));
        wanted.contains(&names.len()).then_some(names)
    }

    /// Each new group may have as many vCPUs as the old ones of its zones together, and has the sum of their minima.
    fn new_groups(&self, suffix: &str, instance_types: Vec<&'static str>, earlier: &[NewGroup]) -> Vec<NewGroup> {
        let mut by_zones = BTreeMap::<Vec<&str>, Vec<&(&Group, Offer)>>::new();
        for member in &self.groups {
            let zones = member.0.template.zones.iter().map(|zone| zone.name.as_str());
            by_zones.entry(zones.collect()).or_default().push(member);
        }
        let millicores = InstanceType::built_in(instance_types[0]).map_or(1.0, |it| f64::from(it.vcpus) * 1000.0);
        let mut groups = Vec::new();
        for (zones, members) in &by_zones {
            let in_instances = |group: &Group, units: u32| units.div_ceil(group.template.machines[0].weight.max(1));
            let min = members.iter().map(|(group, _)| in_instances(group, group.min)).fold(0, u32::saturating_add);
            let most_cpu = members
                .iter()
                .map(|(group, it)| f64::from(in_instances(group, group.max)) * it.node.allocatable.cpu as f64);
            let zone = if by_zones.len() > 1 { zones[0].rsplit('-').next() } else { None };
            groups.push(NewGroup {
                name: self.unused_name(&[Some(suffix), zone], &[earlier, &groups].concat()),
                like: members[0].0.name.clone(),
                instance_types: instance_types.clone(),
                min,
                max: ((most_cpu.sum::<f64>() / millicores).ceil() as u32).max(min).max(1),
                spot: false,
            });
        }
        groups
    }

    /// Begins with the words that the old names share, so that the priority expander's patterns go on matching.
    fn unused_name(&self, last_words: &[Option<&str>], taken: &[NewGroup]) -> Name {
        let words = |text: &str| {
            let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            Vec::from_iter(words.map(str::to_owned))
        };
        let old_names = self.groups.iter().map(|(group, _)| words(self.context.inventory.short_name(&group.name)));
        let shared = old_names
            .reduce(|one, other| one.into_iter().zip(other).take_while(|(a, b)| a == b).map(|(a, _)| a).collect());
        let mut start = shared.unwrap_or_default();
        let old_type = words(&self.groups[0].1.instance_type);
        start.retain(|word| !old_type.contains(word));
        let end = Vec::from_iter(last_words.iter().flatten().flat_map(|text| words(text))).join("-");
        let mut start = start.join("-");
        start.truncate(MAX_NAME_LENGTH.saturating_sub(end.len() + 4));
        let name = format!("{start}-{end}").trim_start_matches('-').to_owned();

        let is_taken = |name: &str| {
            taken.iter().any(|group| group.name == name) || self.context.model.scenario.group(name).is_some()
        };
        let numbered = (2..).map(|number| format!("{name}-{number}"));
        std::iter::once(name.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default().into()
    }
}
