//! Prices and overlays: each group's [`GroupPrices`], worked out again only when something behind it has changed.

mod lists;
mod overlays;
mod prices;
mod spend;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) use prices::GroupPrices;
use tideline_cloudprovider::{CapacityType, CloudError, GroupTemplate, Price};

use self::lists::PriceLists;
use self::overlays::{Offering, Overlays};
use self::prices::PriceLookup;
use crate::model::{Cluster, Key, Kind, Name, Overlay};
use crate::planner::census::Census;
use crate::planner::groups::Group;
use crate::planner::settings::PricingSettings;
use crate::planner::statuses::Statuses;
use crate::planner::types::{Condition, Notice, Outbox, OverlayFault, Spend, Status};

#[derive(Default)]
pub(super) struct Pricing {
    lists: PriceLists,
    /// The cluster's, then the file's.
    written: Vec<(Name, Overlay)>,
    overlays: Overlays,
    faults: BTreeSet<(Name, OverlayFault)>,
    unpriced: BTreeSet<Name>,
    /// How many groups the tariffs are for, unless they are out of date.
    settled_for: Option<usize>,
}

impl Pricing {
    /// Brings every tariff up to date, and puts the overlays' resources into every template.
    pub fn apply(
        &mut self,
        cluster: &Cluster,
        groups: &mut [Group],
        settings: &PricingSettings,
        statuses: &mut Statuses,
        out: &mut Outbox,
    ) {
        let same = |a: &Option<Arc<GroupTemplate>>, b: &Option<Arc<GroupTemplate>>| {
            a.as_ref().map(Arc::as_ptr) == b.as_ref().map(Arc::as_ptr)
        };
        for Group { cloud, prices, .. } in groups.iter_mut() {
            if !same(&cloud.template, &prices.listed) && !same(&cloud.template, &prices.furnished) {
                (prices.listed, self.settled_for) = (cloud.template.clone(), None);
            }
        }
        let written = || cluster.overlays.iter().chain(&cluster.file_overlays).map(|(key, it)| (&key.name, it));
        if !written().eq(self.written.iter().map(|(name, overlay)| (name, overlay))) {
            self.written = written().map(|(name, overlay)| (name.clone(), overlay.clone())).collect();
            self.settled_for = None;
        }
        if self.settled_for.replace(groups.len()) != Some(groups.len()) {
            self.settle(groups, cluster.overlays.len(), statuses, out);
        }
        let lookup = PriceLookup { lists: &self.lists, overlays: &self.overlays };
        for Group { name, cloud, prices, .. } in groups.iter_mut() {
            cloud.template.clone_from(&prices.furnished);
            prices.cover(name, &cloud.instances, lookup);
        }
        if settings.asks_the_cloud {
            self.lists.read_if_due(CapacityType::OnDemand, out);
            if groups.iter().any(|group| group.cloud.spot.percent > 0) {
                self.lists.read_if_due(CapacityType::Spot, out);
            }
        }
        if settings.decides && !self.is_awaited() {
            self.warn_of_unpriced(groups, out);
        }
    }

    /// Whether better prices are about to arrive.
    pub fn is_awaited(&self) -> bool {
        self.lists.is_awaited()
    }

    pub fn spend(&self, cluster: &Cluster, groups: &[Group], census: &Census) -> Spend {
        spend::reckon(cluster, groups, census, CapacityType::ALL.map(|capacity_type| self.lists.source(capacity_type)))
    }

    pub fn on_read(&mut self, capacity_type: CapacityType, result: Result<Vec<Price>, CloudError>, out: &mut Outbox) {
        self.settled_for = self.settled_for.filter(|_| result.is_err());
        self.lists.on_read(capacity_type, result, out);
    }

    fn settle(&mut self, groups: &mut [Group], in_cluster: usize, statuses: &mut Statuses, out: &mut Outbox) {
        let templates = groups.iter().filter_map(|group| Some((group.name.as_str(), group.prices.listed.as_deref()?)));
        let offerings = templates.flat_map(|(group, template)| {
            template.machines.iter().map(move |machine| Offering { group, template, machine })
        });
        let offerings: Vec<_> = offerings.collect();
        let running = groups.iter().flat_map(|group| &group.cloud.instances).map(|instance| &instance.instance_type);
        let types = offerings.iter().map(|offering| &offering.machine.instance_type).chain(running);
        self.lists.want(&types.filter(|name| !name.is_empty()).map(Name::new).collect());

        let faults;
        (self.overlays, faults) = Overlays::settle(&self.written, &offerings);
        let judged = self.written.iter().zip(&faults).take(in_cluster);
        statuses
            .set(Kind::NodeOverlay, judged.map(|((name, it), fault)| (Key::global(name), status(it, fault.as_ref()))));
        let named = self.written.iter().zip(faults).filter_map(|((name, _), fault)| Some((name.clone(), fault?)));
        let known = std::mem::replace(&mut self.faults, named.collect());
        for (overlay, fault) in self.faults.difference(&known).cloned() {
            out.note(Notice::OverlayIgnored { overlay, fault });
        }

        let lookup = PriceLookup { lists: &self.lists, overlays: &self.overlays };
        for group in groups {
            group.prices = GroupPrices::new(&group.name, group.prices.listed.take(), lookup);
        }
    }

    fn warn_of_unpriced(&mut self, groups: &[Group], out: &mut Outbox) {
        let is_unpriced = |group: &&Group| group.prices.listed.is_some() && group.price_of_next_node().is_none();
        let unpriced = groups.iter().filter(is_unpriced).map(|group| group.name.clone()).collect();
        let known = std::mem::replace(&mut self.unpriced, unpriced);
        for group in self.unpriced.difference(&known).cloned() {
            let warning = "one of its instance types has no price, so the price expander puts it last and \
                consolidation buys none of its nodes; give the type a price with an overlay";
            out.note(Notice::GroupWarning { group, warning: warning.into() });
        }
    }
}

fn status(overlay: &Overlay, fault: Option<&OverlayFault>) -> Status {
    let condition = |kind| match fault {
        None => Condition::new(kind, true, kind, ""),
        Some(fault @ OverlayFault::Conflict(_)) => Condition::new(kind, false, "Conflict", fault.to_string()),
        Some(fault) => Condition::new(kind, false, "RuntimeValidation", fault.to_string()),
    };
    Status {
        revision: overlay.revision,
        conditions: ["ValidationSucceeded", "Ready"].map(condition).into(),
        fields: Vec::new(),
    }
}
