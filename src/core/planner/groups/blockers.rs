//! What the provider, rather than the cluster, puts in the way of changing a group.

use std::time::Duration;

use tideline_cloudprovider::Blocker;

use super::{Group, Groups};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Concern, ConcernKind, GroupRead, Notice, Outbox};

/// A group that could not be read is asked for by name no sooner than this.
const REREAD_DELAY: Duration = Duration::from_secs(5);

impl Group {
    /// Why raising the group would launch nothing, or cannot be done.
    pub fn cannot_launch(&self) -> Option<&String> {
        self.unreadable.as_ref().map(|blocker| &blocker.cause).or(self.cloud.cannot_launch.as_ref())
    }

    /// Why the group's size may not be lowered, with or without a termination.
    pub(super) fn size_blocker(&self) -> Option<&Blocker> {
        self.unreadable.as_ref().or(self.details.scale_down_blocker.as_ref())
    }

    /// Why none of the group's instances may be terminated now.
    pub fn scale_down_blocker(&self) -> Option<Box<Blocker>> {
        if !Safeguard::RespectTheProvidersLimits.holds() {
            return None;
        }
        let words = self.provider.words;
        let blocker = if let Some(blocker) = self.size_blocker() {
            blocker.clone()
        } else if self.filled > self.cloud.desired && !self.provider.terminates_without_decrement {
            let cause = format!(
                "it has more instances than its desired size, so at a lower size {} would choose which go",
                words.cloud
            );
            Blocker::new(cause, "wait until the extra instances have gone, or raise the size to include them")
        } else if self.missing_units() > 0 && self.provider.terminates_only_when_full {
            let cause = "it has fewer instances than its desired size, so a lower size would remove none";
            Blocker::new(cause, format!("wait for the missing instances; if none comes, {}", words.fix_owed_capacity))
        } else {
            return None;
        };
        Some(Box::new(blocker))
    }
}

impl Groups {
    /// Takes note of the groups that a reply names as unreadable. What was last read of them stands, and they are not
    /// changed until they can be read again.
    pub(super) fn note_unreadable(
        &mut self,
        named: impl IntoIterator<Item = (String, Blocker)>,
        read: &GroupRead,
        out: &mut Outbox,
    ) {
        let before = self.unreadable.clone();
        self.unreadable.retain(|name, _| !read.asks_for(name));
        self.unreadable.extend(named.into_iter().filter(|(name, _)| read.asks_for(name)));
        for (name, blocker) in self.unreadable.iter().filter(|(name, _)| !before.contains_key(*name)) {
            let warning = format!("it is left as it is, as {}; {}", blocker.cause, blocker.fix);
            out.note(Notice::GroupWarning { group: name.into(), warning });
        }
        out.rescan |= !before.keys().eq(self.unreadable.keys());
        for group in self.all.iter_mut().filter(|group| read.asks_for(&group.name)) {
            group.unreadable = self.unreadable.get(group.name.as_str()).cloned();
            if group.unreadable.is_some() {
                group.read_serial = group.read_serial.max(read.serial);
                group.fresh_at = None;
                group.read_due = None;
                group.read_not_before = out.now + REREAD_DELAY;
            }
        }
    }

    /// One concern for each group that cannot be read, whether or not it ever could.
    pub fn unreadable_concerns(&self) -> impl Iterator<Item = Concern> {
        let concern = |(name, blocker): (&String, &Blocker)| Concern {
            group: name.into(),
            kind: ConcernKind::Unreadable(blocker.clone()),
        };
        self.unreadable.iter().map(concern)
    }
}
