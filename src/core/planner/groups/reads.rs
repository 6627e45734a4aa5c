//! When the groups are read from the cloud, and how a reply adds, updates and drops them.
//!
//! There are two kinds of read: a periodic *listing* of all groups, and a read *by name* of those that asked for one.

use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::CloudError;

use super::{Group, Groups, retry_delay};
use crate::model::Time;
use crate::planner::types::{Action, GroupRead, GroupsReply, Notice, Outbox};

const LISTING_INTERVAL: Duration = Duration::from_secs(60);
const MIN_LISTING_INTERVAL: Duration = Duration::from_secs(10);
/// What was learned of a group is kept for this long after it has gone, since its tags may only have been rewritten.
const MISSING_GROUP_RETENTION: Duration = Duration::from_hours(24);

/// The state of one kind of read, of which one is in flight at a time.
#[derive(Clone, Default)]
pub(super) struct Reader {
    in_flight: bool,
    not_before: Time,
    failures: u32,
}

impl Groups {
    /// When the last good listing of all groups was asked for.
    pub fn last_listed(&self) -> Option<Time> {
        self.last_listed
    }

    pub fn read_error(&self) -> Option<&CloudError> {
        self.error.as_ref()
    }

    /// Brings the next listing forward. A node that no group lists, for example, may mean that a group has changed.
    pub fn list_soon(&mut self) {
        if let Some(listed) = self.last_listed
            && self.listing.failures == 0
        {
            self.listing.not_before = self.listing.not_before.min(listed + MIN_LISTING_INTERVAL);
        }
    }

    /// Puts off the first listing, and with it every decision.
    pub fn list_no_sooner_than(&mut self, time: Time) {
        self.listing.not_before = time;
    }

    pub fn read_if_due(&mut self, out: &mut Outbox) {
        if !self.listing.in_flight && out.reached(self.listing.not_before) {
            self.listing.in_flight = true;
            self.send_read(None, out);
        }
        if !self.by_name.in_flight && out.reached(self.by_name.not_before) {
            let due = self.all.iter().filter(|group| {
                !group.is_writing() && group.read_due.is_some_and(|due| out.reached(due.max(group.read_not_before)))
            });
            let names: Vec<String> = due.map(|group| group.name.to_string()).collect();
            if !names.is_empty() {
                self.by_name.in_flight = true;
                self.send_read(Some(names), out);
            }
        }
    }

    fn send_read(&mut self, names: Option<Vec<String>>, out: &mut Outbox) {
        self.serial += 1;
        out.act(Action::ReadGroups(GroupRead { names, asked: out.now, serial: self.serial }));
    }

    pub fn on_read(&mut self, read: &GroupRead, result: Result<GroupsReply, CloudError>, out: &mut Outbox) {
        let is_listing = read.names.is_none();
        let reader = if is_listing { &mut self.listing } else { &mut self.by_name };
        reader.in_flight = false;
        let mut reply = match result {
            Ok(reply) => reply,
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
        if is_listing {
            // Nothing would show that the first listing has left a group out, so a second follows soon.
            let interval = if self.last_listed.is_some() { LISTING_INTERVAL } else { MIN_LISTING_INTERVAL };
            reader.not_before = out.now + interval;
            self.last_listed = Some(read.asked);
        }
        if self.error.take().is_some() {
            out.note(Notice::CloudReadable);
        }
        let unreadable = std::mem::take(&mut reply.unreadable);
        self.add_or_update_groups(reply, read, out);
        self.note_unreadable(unreadable, read, out);
        self.forget_missing_groups(read, out);
    }

    fn add_or_update_groups(&mut self, mut reply: GroupsReply, read: &GroupRead, out: &mut Outbox) {
        for cloud in reply.groups {
            let details = reply.details.remove(&cloud.name).unwrap_or_default();
            match self.position(&cloud.name) {
                Ok(index) => self.all[index].observe(cloud, details, read, out),
                Err(index) => {
                    let saved = self.remembered.remove(cloud.name.as_str()).unwrap_or_default();
                    self.all
                        .insert(index, Group::restore(saved, Arc::clone(&self.provider), cloud, details, read, out));
                }
            }
        }
    }

    fn forget_missing_groups(&mut self, read: &GroupRead, out: &mut Outbox) {
        self.all.retain_mut(|group| {
            let is_missing = read.asks_for(&group.name) && group.read_serial < read.serial && !group.is_writing();
            let is_lost = is_missing && group.on_missing(read, out);
            if is_lost {
                self.remembered.insert(group.name.clone(), group.save());
                out.note(Notice::GroupLost { group: group.name.clone() });
                out.rescan = true;
            }
            !is_lost
        });
        self.remembered.retain(|_, saved| {
            let missing_since = *saved.missing_since.get_or_insert(out.now);
            out.now < missing_since + MISSING_GROUP_RETENTION
        });
    }
}
