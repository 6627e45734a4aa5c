//! The node groups: what the cloud last said of each, corrected by what we know that we did since.
//!
//! Neither of the cloud's two writes takes a precondition, and a read may lag behind either. So all writes to a group
//! pass through here, one at a time, each after a fresh read.

mod backoff;
mod group;
mod launches;
mod resize;
mod terminate;

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{CloudError, LaunchFailure, NodeGroup};

pub(super) use backoff::Backoff;
pub(super) use group::{Group, History};
pub(super) use resize::Order;
pub(super) use terminate::{Progress, Termination};

use super::action::GroupRead;
use super::memory::GroupMemory;
use super::{Action, Notice, Outbox};
use crate::model::{Cluster, Name, Time};
use crate::settings::HealthSettings;

/// The longest that a read is taken to lag behind a write, or a write that timed out to still be on its way.
const CLOUD_LAG: Duration = Duration::from_secs(20);
const LISTING_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_LISTING_INTERVAL: Duration = Duration::from_secs(10);

/// One kind of read, of which one is in flight at a time.
#[derive(Default)]
struct Reader {
    in_flight: bool,
    not_before: Time,
    failures: u32,
}

#[derive(Default)]
pub(super) struct Groups {
    /// In name order.
    pub all: Vec<Group>,
    /// From a predecessor, until the group is first seen.
    pub remembered: BTreeMap<Name, GroupMemory>,
    listing: Reader,
    by_name: Reader,
    serial: u64,
    last_listed: Option<Time>,
    error: Option<CloudError>,
}

impl Groups {
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Group> {
        self.position(name).ok().map(|at| &mut self.all[at])
    }

    pub fn position(&self, name: &str) -> Result<usize, usize> {
        self.all.binary_search_by(|group| group.name.as_str().cmp(name))
    }

    /// When the last good listing of all groups was asked for.
    pub fn last_listed(&self) -> Option<Time> {
        self.last_listed
    }

    pub fn read_error(&self) -> Option<&CloudError> {
        self.error.as_ref()
    }

    /// A node that no group lists may mean that one has changed.
    pub fn list_soon(&mut self) {
        if let Some(listed) = self.last_listed.filter(|_| self.listing.failures == 0) {
            self.listing.not_before = self.listing.not_before.min(listed + SHORTEST_LISTING_INTERVAL);
        }
    }

    pub fn advance(&mut self, cluster: &Cluster, health: &HealthSettings, out: &mut Outbox) {
        let mut groups = std::mem::take(&mut self.all);
        // An instance can be running pods before a lagging read lists it.
        let unlisted_since = |groups: &[Group], since: Time| {
            let mut recent = cluster.nodes().filter(|(_, node)| node.created + CLOUD_LAG >= since);
            recent.any(|(_, node)| !groups.iter().any(|group| group.instance(&node.instance).is_some()))
        };
        for at in 0..groups.len() {
            let may_cancel = groups[at].cancellable().is_some() && !unlisted_since(&groups, out.now - CLOUD_LAG);
            groups[at].watch_launches(health, out);
            groups[at].resize(may_cancel, health, out);
        }
        self.all = groups;
    }

    /// The part of [`Self::advance`] that writes nothing.
    pub fn watch_launches(&mut self, health: &HealthSettings, out: &mut Outbox) {
        self.all.iter_mut().for_each(|group| group.watch_launches(health, out));
    }

    pub fn read_if_due(&mut self, out: &mut Outbox) {
        let mut ask = |reader: &mut Reader, names, out: &mut Outbox| {
            reader.in_flight = true;
            self.serial += 1;
            out.act(Action::ReadGroups(GroupRead { names, asked: out.now, serial: self.serial }));
        };
        if !self.listing.in_flight && out.reached(self.listing.not_before) {
            ask(&mut self.listing, None, out);
        }
        if !self.by_name.in_flight && out.reached(self.by_name.not_before) {
            let due =
                self.all.iter().filter(|group| !group.is_writing() && group.read_due.is_some_and(|at| out.reached(at)));
            let names: Vec<String> = due.map(|group| group.name.to_string()).collect();
            if !names.is_empty() {
                ask(&mut self.by_name, Some(names), out);
            }
        }
    }

    pub fn on_read(&mut self, read: &GroupRead, result: Result<Vec<NodeGroup>, CloudError>, out: &mut Outbox) {
        let reader = if read.names.is_some() { &mut self.by_name } else { &mut self.listing };
        reader.in_flight = false;
        let found = match result {
            Ok(found) => found,
            Err(error) => {
                reader.failures += 1;
                reader.not_before = out.now + retry_delay(reader.failures);
                if self.error.as_ref().is_none_or(|known| known.kind != error.kind) {
                    out.note(Notice::CloudUnreadable(error.clone()));
                }
                self.error = Some(error);
                return;
            }
        };
        reader.failures = 0;
        if read.names.is_none() {
            reader.not_before = out.now + LISTING_INTERVAL;
            self.last_listed = Some(read.asked);
        }
        if self.error.take().is_some() {
            out.note(Notice::CloudReadable);
        }
        for cloud in found {
            match self.position(&cloud.name) {
                Ok(at) => self.all[at].observe(cloud, read, out),
                Err(at) => {
                    let memory = self.remembered.remove(cloud.name.as_str()).unwrap_or_default();
                    self.all.insert(at, Group::new(cloud, read, memory, out));
                }
            }
        }
        self.all.retain(|group| {
            let asked_for = read.names.as_ref().is_none_or(|names| names.iter().any(|name| *name == group.name));
            let lost = asked_for && group.read_serial < read.serial && !group.is_writing();
            if lost {
                out.note(Notice::GroupLost { group: group.name.clone() });
                out.rescan = true;
            }
            !lost
        });
        if read.names.is_none() {
            self.remembered.clear();
        }
    }

    pub fn on_launch_failure(
        &mut self,
        group: &str,
        result: Result<Option<LaunchFailure>, CloudError>,
        out: &mut Outbox,
    ) {
        if let Some(group) = self.get_mut(group) {
            group.on_launch_failure(result, out);
        }
    }

    pub fn on_desired_set(
        &mut self,
        group: &str,
        result: Result<(), CloudError>,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        if let Some(group) = self.written(group) {
            group.on_desired_set(result, health, out);
        }
    }

    pub fn on_terminated(&mut self, group: &str, result: Result<(), CloudError>, out: &mut Outbox) {
        if let Some(group) = self.written(group) {
            group.on_terminated(result, out.now);
        }
    }

    fn written(&mut self, name: &str) -> Option<&mut Group> {
        let serial = self.serial;
        let group = self.get_mut(name)?;
        group.written_serial = serial;
        Some(group)
    }
}

/// One second, doubling to eight.
pub(super) fn retry_delay(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(3))
}
