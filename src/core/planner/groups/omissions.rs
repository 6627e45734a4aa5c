//! What a reply from the cloud leaves out. "Not in this reply" does not mean "gone".
//!
//! A reply that lacks a group, or an instance whose node is alive, is set aside and the group is read again. Only an
//! absence that lasts for longer than a read can lag is believed.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{InstanceState, NodeGroup};

use super::group::position_in;
use super::{Group, History};
use crate::model::{Cluster, Name, Readiness, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{GroupRead, Notice, Outbox};

const MIN_REREAD_DELAY: Duration = Duration::from_secs(1);
/// For this long, an omitted instance whose node lives on still counts against lowering its group's size.
const OMISSION_RETENTION: Duration = Duration::from_mins(5);

/// What recent replies have left out of one group.
#[derive(Clone, Default)]
pub(super) struct Omissions {
    /// When the first of the replies that lack the whole group was asked for.
    group_missing_since: Option<Time>,
    instances: BTreeMap<Name, OmittedInstance>,
}

#[derive(Clone)]
struct OmittedInstance {
    weight: u32,
    since: Time,
    history: History,
}

impl Omissions {
    pub fn weight_of(&self, instance: &str) -> Option<u32> {
        self.instances.get(instance).map(|omitted| omitted.weight)
    }

    pub fn were_all_ordered_by_us(&self) -> bool {
        self.instances.values().all(|omitted| omitted.history.ordered_by_us)
    }

    /// An instance that replies have left out and that may well still be in the group, because that began only just now
    /// or because its node still reports.
    pub fn possibly_present(&self, cluster: &Cluster, read_lag: Duration, now: Time) -> Option<&Name> {
        if !Safeguard::DistrustOmissions.holds() {
            return None;
        }
        let has_live_node = |id: &Name| {
            cluster.nodes().any(|(_, node)| node.instance == *id && node.readiness != Readiness::Unreachable)
        };
        let found = self.instances.iter().find(|(id, omitted)| now < omitted.since + read_lag || has_live_node(id));
        found.map(|(id, _)| id)
    }

    /// Forgets that the instance was omitted, and returns what was known of it before.
    pub fn take_history(&mut self, instance: &str) -> Option<History> {
        self.instances.remove(instance).map(|omitted| omitted.history)
    }
}

impl Group {
    /// Takes note of a reply that lacks this group. Returns whether the group is now taken to be gone.
    pub(super) fn on_missing(&mut self, read: &GroupRead, out: &mut Outbox) -> bool {
        if self.omissions.group_missing_since.is_none() {
            out.note(Notice::ReplyIncomplete { group: self.name.clone(), instance: None });
        }
        let since = *self.omissions.group_missing_since.get_or_insert(read.asked);
        self.read_again((read.asked - since) / 2, out.now);
        read.asked > since + self.provider.read_lag || !Safeguard::DistrustOmissions.holds()
    }

    /// Takes note of the instances that a reply lacks. Returns whether the cluster contradicts the reply.
    /// The reply's instances must be in id order.
    pub(super) fn is_contradicted(&mut self, reply: &NodeGroup, read: &GroupRead, out: &mut Outbox) -> bool {
        self.omissions.group_missing_since = None;
        self.omissions.instances.retain(|_, omitted| read.asked < omitted.since + OMISSION_RETENTION);
        let mut is_contradicted = false;
        for (instance, history) in self.cloud.instances.iter().zip(&self.histories) {
            let id = instance.id.as_str();
            let is_listed = position_in(reply, id).is_some();
            if is_listed || instance.state != InstanceState::Active || self.is_known_to_be_leaving(id) {
                continue;
            }
            if history.node_is_alive && !is_contradicted && !self.omissions.instances.contains_key(id) {
                out.note(Notice::ReplyIncomplete { group: self.name.clone(), instance: Some(Name::new(id)) });
            }
            let first_omission =
                OmittedInstance { weight: instance.weight, since: read.asked, history: history.clone() };
            let omitted = self.omissions.instances.entry(Name::new(id)).or_insert(first_omission);
            is_contradicted |= history.node_is_alive && read.asked <= omitted.since + self.provider.read_lag;
        }
        if is_contradicted {
            self.read_again(Duration::ZERO, out.now);
        }
        is_contradicted && Safeguard::DistrustOmissions.holds()
    }

    fn read_again(&mut self, delay: Duration, now: Time) {
        self.fresh_at = None;
        self.read_not_before = now + delay.max(MIN_REREAD_DELAY);
        self.read_soon(now);
    }
}
