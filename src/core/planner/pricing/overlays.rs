//! Which overlays are in force, and what they say about one instance type of one group.

use std::cmp::Reverse;
use std::sync::LazyLock;

use tideline_cloudprovider::{CapacityType, Catalog, GroupTemplate, Machine};

use crate::model::{GroupNames, Labels, Name, Overlay, OverlayRules, Test, keys};
use crate::planner::groups::PriceFacts;
use crate::planner::types::OverlayFault;

/// Stands in for the type of a group whose template names none, so that an overlay can still price the group.
static UNNAMED_TYPE: LazyLock<[Machine; 1]> = LazyLock::new(Default::default);

/// A group, with all that its prices depend on.
#[derive(Clone, Copy)]
pub(super) struct PricedGroup<'a> {
    pub name: &'a str,
    pub template: Option<&'a GroupTemplate>,
    pub facts: &'a PriceFacts,
    pub catalog: Option<&'static dyn Catalog>,
}

impl<'a> PricedGroup<'a> {
    pub fn offerings(self) -> impl Iterator<Item = Offering<'a>> {
        self.template.into_iter().flat_map(move |template| {
            let machines = if template.machines.is_empty() { &UNNAMED_TYPE[..] } else { &template.machines };
            machines.iter().map(move |machine| Offering { group: self, template, machine })
        })
    }
}

/// One instance type of one group.
#[derive(Clone, Copy)]
pub(super) struct Offering<'a> {
    group: PricedGroup<'a>,
    pub template: &'a GroupTemplate,
    pub machine: &'a Machine,
}

impl Offering<'_> {
    /// The labels that an overlay's requirements are matched against. Pods never see these.
    fn labels(self, zone: &str, capacity_type: CapacityType) -> Labels {
        let zone = self.template.zones.iter().filter(|known| known.name == zone).flat_map(|known| &known.labels);
        // Of two values for one key, the first holds.
        let own = self.template.labels.iter().chain(zone).chain(&self.machine.labels);
        let karpenters = [(keys::CAPACITY_TYPE, capacity_type.name()), (keys::NODE_POOL, self.group.name)];
        let karpenters = karpenters.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
        let own = own.map(|(key, value)| (key.clone(), value.clone()));
        let seen = self.group.facts.seen_labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let traits = self.group.catalog.into_iter().flat_map(|catalog| catalog.traits(self.machine));
        karpenters.chain(own).chain(seen).chain(traits).collect()
    }

    /// The labels for each zone and capacity type.
    fn label_sets(self) -> Vec<Labels> {
        let zones = self.template.zones.iter();
        zones.flat_map(|zone| CapacityType::ALL.map(|capacity_type| self.labels(&zone.name, capacity_type))).collect()
    }
}

/// The overlays in force, in order of precedence: the highest weight first, and among equals the last by name.
#[derive(Clone, Default)]
pub(super) struct Overlays(Vec<OverlayRules>);

struct ValidOverlay<'a> {
    /// The overlay's index among all that were written.
    index: usize,
    name: &'a Name,
    rules: OverlayRules,
}

impl Overlays {
    /// Picks the overlays that are in force. Also returns what is wrong with each of `written`, in their order.
    pub fn resolve(
        written: &[(Name, Overlay)],
        offerings: &[Offering],
        names: &GroupNames,
    ) -> (Self, Vec<Option<OverlayFault>>) {
        let mut faults = vec![None; written.len()];
        let mut valid = Vec::new();
        for (index, (name, overlay)) in written.iter().enumerate() {
            match &overlay.rules {
                Ok(rules) => valid.push(ValidOverlay { index, name, rules: with_full_names(rules, names) }),
                Err(error) => faults[index] = Some(OverlayFault::Invalid(error.clone())),
            }
        }
        valid.sort_by_key(|overlay| Reverse((overlay.rules.weight, overlay.name)));

        let mut in_force: Vec<ValidOverlay> = Vec::new();
        for overlay in valid {
            match in_force.iter().find(|other| conflict(&overlay.rules, &other.rules, offerings)) {
                Some(other) => faults[overlay.index] = Some(OverlayFault::Conflict(other.name.clone())),
                None => in_force.push(overlay),
            }
        }
        (Self(in_force.into_iter().map(|overlay| overlay.rules).collect()), faults)
    }

    /// Returns the `listed` price as the first overlay that matches and has a price changes it.
    pub fn price(
        &self,
        offering: Offering,
        zone: &str,
        capacity_type: CapacityType,
        listed: Option<f64>,
    ) -> Option<f64> {
        let mut pricing = self.0.iter().filter_map(|rules| Some((&rules.requirements, rules.price?))).peekable();
        if pricing.peek().is_none() {
            return listed;
        }
        let labels = offering.labels(zone, capacity_type);
        pricing.find(|(requirements, _)| requirements.matches(&labels)).map_or(listed, |(_, price)| price.apply(listed))
    }

    /// Returns the template with the overlays' resources, if they give it any.
    pub fn add_resources(&self, group: PricedGroup) -> Option<GroupTemplate> {
        let template = group.template?;
        let with_resources: Vec<_> = self.0.iter().filter(|rules| !rules.capacity.is_empty()).collect();
        if with_resources.is_empty() {
            return None;
        }
        let mut overlaid = None::<GroupTemplate>;
        for (index, machine) in template.machines.iter().enumerate() {
            let label_sets = Offering { group, template, machine }.label_sets();
            let matching = with_resources
                .iter()
                .filter(|rules| label_sets.iter().any(|labels| rules.requirements.matches(labels)));
            // The overlay that takes precedence is written last.
            for (resource, amount) in matching.rev().flat_map(|rules| &rules.capacity) {
                let overlaid = overlaid.get_or_insert_with(|| template.clone());
                set_resource(&mut overlaid.machines[index], resource, *amount);
            }
        }
        overlaid
    }
}

/// An overlay may select a group by its short name, and an offering's labels have the full one.
fn with_full_names(rules: &OverlayRules, names: &GroupNames) -> OverlayRules {
    let mut rules = rules.clone();
    for requirement in rules.requirements.0.iter_mut().filter(|requirement| requirement.key == keys::NODE_POOL) {
        if let Test::In(groups) | Test::NotIn(groups) = &mut requirement.test {
            *groups = groups.iter().map(|group| names.resolve(group).into()).collect();
            groups.sort_unstable();
        }
    }
    rules
}

/// Huge pages come off the machine's allocatable memory.
fn set_resource(machine: &mut Machine, resource: &str, amount: i64) {
    let before = machine.capacity.insert(resource.into(), amount).unwrap_or(0);
    for offered in [&mut machine.allocatable, &mut machine.allocatable_ceiling] {
        offered.insert(resource.into(), amount);
        if resource.starts_with("hugepages-")
            && let Some(memory) = offered.get_mut("memory")
        {
            *memory = (*memory + before - amount).max(0);
        }
    }
}

/// Whether two overlays of equal weight both price one offering, or both set one resource of one type.
fn conflict(one: &OverlayRules, other: &OverlayRules, offerings: &[Offering]) -> bool {
    let both_price = one.price.is_some() && other.price.is_some();
    let both_provide = one.capacity.iter().any(|(name, _)| other.capacity.iter().any(|(same, _)| same == name));
    let overlap_on = |offering: &Offering| {
        let label_sets = offering.label_sets();
        let selects =
            |rules: &OverlayRules| Vec::from_iter(label_sets.iter().map(|labels| rules.requirements.matches(labels)));
        let by_one = selects(one);
        let by_other = selects(other);
        let select_one_label_set = by_one.iter().zip(&by_other).any(|(one, other)| *one && *other);
        let select_one_type = by_one.contains(&true) && by_other.contains(&true);
        (both_price && select_one_label_set) || (both_provide && select_one_type)
    };
    one.weight == other.weight && (both_price || both_provide) && offerings.iter().any(overlap_on)
}
