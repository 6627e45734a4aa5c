//! What the planner knows of the groups and their instances, for those who show or publish it.

use std::collections::BTreeMap;

use tideline_cloudprovider::{Blocker, CapacityType, GroupDetails, Instance, NodeGroup};

use crate::model::{Name, Time};
use crate::planner::Planner;
use crate::planner::groups::Group;
use crate::planner::types::{Resize, TypeOffer};

/// One group as it was last read, with the planner's own writes applied.
pub struct KnownGroup<'a> {
    /// The group without its instances, which are many and so are not copied.
    pub group: NodeGroup,
    pub instances: &'a [Instance],
    pub details: &'a GroupDetails,
    /// An instance refresh was running in it when the planner last asked.
    pub is_refreshing: bool,
}

/// One instance of a managed group.
#[derive(Clone, Copy)]
pub struct KnownInstance<'a> {
    pub group: &'a Name,
    pub instance: &'a Instance,
    /// This is `None` in a group that has both kinds, unless the cloud or a label of the node has said which it is.
    pub capacity_type: Option<CapacityType>,
    pub price_per_hour: Option<f64>,
}

impl Planner {
    /// When the last good listing of all groups was asked for.
    pub fn groups_listed_at(&self) -> Option<Time> {
        self.groups.last_listed()
    }

    /// The groups that exist and could not be read, by name.
    pub fn unreadable_groups(&self) -> &BTreeMap<String, Blocker> {
        &self.groups.unreadable
    }

    /// The groups in name order, in a form that another planner can take as a reply from the cloud.
    pub fn known_groups(&self) -> impl Iterator<Item = KnownGroup<'_>> {
        self.groups.all.iter().map(|group| KnownGroup {
            group: as_the_cloud_gave_it(group),
            instances: &group.cloud.instances,
            details: &group.details,
            is_refreshing: self.scale_down.refreshes.was_running(&group.name),
        })
    }

    pub fn known_instance(&self, id: &str) -> Option<KnownInstance<'_>> {
        let (group, position) = self.groups.all.iter().find_map(|group| Some((group, group.position(id)?)))?;
        Some(KnownInstance {
            group: &group.name,
            instance: &group.cloud.instances[position],
            capacity_type: group.capacity_type(position),
            price_per_hour: group.cost_of(position).map(|cost| cost.price),
        })
    }

    /// What an instance would cost an hour, after `--discount` and overlays. No group need have its type.
    pub fn price_of_type(&self, offer: TypeOffer) -> Option<f64> {
        self.pricing.price_of_type(offer)
    }

    /// What a type costs an hour before `--discount` and overlays, in the most expensive zone.
    pub fn list_price(&self, instance_type: &str, capacity_type: CapacityType) -> Option<f64> {
        self.pricing.list_price(instance_type, capacity_type)
    }

    /// What the capacity that a raise adds costs an hour.
    pub fn cost_of(&self, resize: &Resize) -> Option<f64> {
        let group = &self.groups.all[self.groups.position(&resize.group).ok()?];
        (resize.from..resize.to).map(|size| group.price_of_next_unit(size)).sum()
    }

    /// Why the provider cannot remove a chosen node of the group now.
    pub fn scale_down_blocker(&self, group: &str) -> Option<Box<Blocker>> {
        self.groups.all[self.groups.position(group).ok()?].scale_down_blocker()
    }

    /// Why raising the group would launch nothing. Another cluster's group is a concern of the report's instead.
    pub fn cannot_launch(&self, group: &str) -> Option<&str> {
        let group = &self.groups.all[self.groups.position(group).ok()?];
        group.cloud.cannot_launch.as_deref().filter(|_| !group.is_another_clusters())
    }
}

/// Takes out what the planner has added to a read, since another planner adds it again.
fn as_the_cloud_gave_it(Group { cloud, details, prices, .. }: &Group) -> NodeGroup {
    let is_overlaid = cloud.template == prices.overlaid_template;
    let has_rebalance_warning = cloud.rebalances_zones && !details.drains_its_nodes;
    let own_warnings = cloud.warnings.len().saturating_sub(usize::from(has_rebalance_warning));
    NodeGroup {
        name: cloud.name.clone(),
        instances: Vec::new(),
        template: if is_overlaid { &prices.listed_template } else { &cloud.template }.clone(),
        overrides: cloud.overrides.clone(),
        cannot_launch: cloud.cannot_launch.clone(),
        warnings: cloud.warnings[..own_warnings].into(),
        ..*cloud
    }
}
