//! Prices and overlays: works out each group's prices again whenever something behind them has changed.

mod lists;
mod lookup;
mod overlays;
mod spend;

use std::collections::BTreeSet;
use std::sync::Arc;

use tideline_cloudprovider::{Capabilities, CapacityType, CloudError, GroupTemplate, Price};

use self::lists::PriceLists;
use self::lookup::PriceLookup;
use self::overlays::Overlays;
use crate::model::{Cluster, Key, Kind, Name, Overlay};
use crate::planner::census::Census;
use crate::planner::groups::{Group, PriceFacts, names_of};
use crate::planner::settings::PricingSettings;
use crate::planner::statuses::Statuses;
use crate::planner::types::{Condition, Notice, Outbox, OverlayFault, Spend, Status, TypeOffer};

/// The price lists and the overlays, from which it keeps every group's prices up to date.
#[derive(Clone, Default)]
pub(super) struct Pricing {
    lists: PriceLists,
    /// The overlays as they were last seen, valid or not: the cluster's, and then the file's.
    written: Vec<(Name, Overlay)>,
    overlays: Overlays,
    discount: f64,
    /// The faulty overlays that have been announced.
    faults: BTreeSet<(Name, OverlayFault)>,
    /// The groups that have been announced as lacking a price.
    unpriced: BTreeSet<Name>,
    /// How many groups the prices were worked out for. It is `None` if they are out of date.
    priced_groups: Option<usize>,
}

impl Pricing {
    pub fn new(provider: Arc<Capabilities>) -> Self {
        Self { lists: PriceLists::new(provider), ..Self::default() }
    }

    /// Brings every group's prices up to date, and puts the overlays' resources into every template.
    pub fn apply(
        &mut self,
        cluster: &Cluster,
        groups: &mut [Group],
        settings: &PricingSettings,
        statuses: &mut Statuses,
        out: &mut Outbox,
    ) {
        self.discount = settings.discount;
        self.note_new_templates(groups);
        self.note_new_facts(groups);
        self.note_changed_overlays(cluster);
        if self.priced_groups != Some(groups.len()) {
            self.priced_groups = Some(groups.len());
            self.reprice(groups, cluster, statuses, out);
        }
        let lookup = self.lookup();
        for group in groups.iter_mut() {
            group.cloud.template.clone_from(&group.prices.overlaid_template);
            lookup.price_running_instances(group);
        }
        if settings.asks_the_cloud {
            self.lists.read_if_due(CapacityType::OnDemand, out);
            if groups.iter().any(|group| group.cloud.spot.percent > 0) {
                self.lists.read_if_due(CapacityType::Spot, out);
            }
        }
    }

    /// Prices the groups again if this scan has learned labels that overlays select by. Then warns of missing prices.
    pub fn follow_learning(
        &mut self,
        cluster: &Cluster,
        groups: &mut [Group],
        settings: &PricingSettings,
        statuses: &mut Statuses,
        out: &mut Outbox,
    ) {
        self.note_new_facts(groups);
        if self.priced_groups.is_none() {
            self.apply(cluster, groups, settings, statuses, out);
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
        spend::total(cluster, groups, census, CapacityType::ALL.map(|capacity_type| self.lists.source(capacity_type)))
    }

    pub fn on_read(&mut self, capacity_type: CapacityType, result: Result<Vec<Price>, CloudError>, out: &mut Outbox) {
        if result.is_ok() {
            self.priced_groups = None;
        }
        self.lists.on_read(capacity_type, result, out);
    }

    /// What an instance of a type would cost in a group with this template, which need not exist.
    pub fn price_of_type(&self, offer: TypeOffer) -> Option<f64> {
        let (lookup, facts) = (self.lookup(), PriceFacts::default());
        let rate = lookup.rate(lookup.priced(offer.group, offer.template, &facts), offer.instance_type, offer.zone);
        if offer.capacity_type == CapacityType::Spot { rate.spot } else { rate.on_demand }
    }

    /// The price before `--discount` and overlays, in the most expensive zone.
    pub fn list_price(&self, instance_type: &str, capacity_type: CapacityType) -> Option<f64> {
        self.lists.price(capacity_type, instance_type, "")
    }

    fn lookup(&self) -> PriceLookup<'_> {
        PriceLookup { lists: &self.lists, overlays: &self.overlays, discount: self.discount }
    }

    /// A template that is neither the one last listed nor our overlaid copy of it has come from a new read.
    fn note_new_templates(&mut self, groups: &mut [Group]) {
        let is_same = |a: &Option<Arc<GroupTemplate>>, b: &Option<Arc<GroupTemplate>>| {
            a.as_ref().map(Arc::as_ptr) == b.as_ref().map(Arc::as_ptr)
        };
        for Group { cloud, prices, .. } in groups {
            if !is_same(&cloud.template, &prices.listed_template)
                && !is_same(&cloud.template, &prices.overlaid_template)
            {
                prices.listed_template.clone_from(&cloud.template);
                self.priced_groups = None;
            }
        }
    }

    fn note_new_facts(&mut self, groups: &mut [Group]) {
        for group in groups {
            let facts = group.price_facts();
            if facts != group.prices.facts {
                group.prices.facts = facts;
                self.priced_groups = None;
            }
        }
    }

    fn note_changed_overlays(&mut self, cluster: &Cluster) {
        let written =
            || cluster.overlays.iter().chain(&cluster.file_overlays).map(|(key, overlay)| (&key.name, overlay));
        if !written().eq(self.written.iter().map(|(name, overlay)| (name, overlay))) {
            self.written = written().map(|(name, overlay)| (name.clone(), overlay.clone())).collect();
            self.priced_groups = None;
        }
    }

    fn reprice(&mut self, groups: &mut [Group], cluster: &Cluster, statuses: &mut Statuses, out: &mut Outbox) {
        let mut offerings = Vec::new();
        for Group { name, prices, .. } in groups.iter() {
            offerings.extend(self.lookup().priced(name, prices.listed_template.as_deref(), &prices.facts).offerings());
        }
        let running = groups.iter().flat_map(|group| &group.cloud.instances).map(|instance| &instance.instance_type);
        let types = offerings.iter().map(|offering| &offering.machine.instance_type).chain(running);
        self.lists.want(&types.filter(|name| !name.is_empty()).map(Name::new).collect());

        let (overlays, faults) = Overlays::resolve(&self.written, &offerings, &names_of(groups));
        self.overlays = overlays;
        // Only the cluster's overlays have a status.
        let in_cluster = self.written.iter().zip(&faults).take(cluster.overlays.len());
        let by_key = in_cluster.map(|((name, overlay), fault)| (Key::global(name), status(overlay, fault.as_ref())));
        statuses.set(Kind::NodeOverlay, by_key);
        self.announce_new_faults(faults, out);

        let lookup = self.lookup();
        for group in groups {
            group.prices = lookup.group_prices(&group.name, std::mem::take(&mut group.prices));
        }
    }

    /// `faults` is in the order of `written`.
    fn announce_new_faults(&mut self, faults: Vec<Option<OverlayFault>>, out: &mut Outbox) {
        let named = self.written.iter().zip(faults).filter_map(|((name, _), fault)| Some((name.clone(), fault?)));
        let known = std::mem::replace(&mut self.faults, named.collect());
        for (overlay, fault) in self.faults.difference(&known).cloned() {
            out.note(Notice::OverlayIgnored { overlay, fault });
        }
    }

    fn warn_of_unpriced(&mut self, groups: &[Group], out: &mut Outbox) {
        let is_unpriced = |group: &&Group| {
            group.prices.listed_template.is_some() && group.price_of_next_node(group.target()).is_none()
        };
        let unpriced = groups.iter().filter(is_unpriced).map(|group| group.name.clone()).collect();
        let known = std::mem::replace(&mut self.unpriced, unpriced);
        for group in self.unpriced.difference(&known).cloned() {
            let warning = "one of its instance types has no price, so the price expander puts it last and \
                consolidation adds none of its nodes; give the type a price with an overlay";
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
