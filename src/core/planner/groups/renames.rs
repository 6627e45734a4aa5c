//! Follows an instance whose id changes, as a Cluster API Machine's does when it gets its provider id.
//!
//! Without this it would seem to have left the group, and a stranger to have arrived.

use std::collections::BTreeMap;

use super::Group;

impl Group {
    /// Gives the instances of the last read their new ids. `former_ids` maps each new id to the earlier one. Returns
    /// whether any has changed.
    pub(super) fn follow_renames(&mut self, former_ids: &BTreeMap<String, String>) -> bool {
        let is_new = |(id, _): &(&String, &String)| self.position(id).is_none();
        let renames = former_ids.iter().filter(is_new).filter_map(|(id, former)| Some((self.position(former)?, id)));
        let renames = Vec::from_iter(renames);
        if renames.is_empty() {
            return false;
        }
        for (position, id) in renames {
            let former = std::mem::replace(&mut self.cloud.instances[position].id, id.clone());
            self.terminating.rename(&former, id);
        }
        let mut both = Vec::from_iter(self.cloud.instances.drain(..).zip(self.histories.drain(..)));
        both.sort_by(|(one, _), (other, _)| one.id.cmp(&other.id));
        (self.cloud.instances, self.histories) = both.into_iter().unzip();
        true
    }
}
