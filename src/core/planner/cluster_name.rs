//! Which cluster the planner serves, as far as its groups' tags say.

use std::collections::BTreeSet;

use crate::planner::Planner;

impl Planner {
    /// The cluster that the groups' tags name, if that is just one. Groups known to be another cluster's do not count.
    pub fn cluster_name(&self) -> Option<&str> {
        let own = self.groups.all.iter().filter(|group| !group.is_another_clusters());
        let names = BTreeSet::from_iter(own.flat_map(|group| &group.details.clusters));
        names.first().filter(|_| names.len() == 1).map(|name| name.as_str())
    }
}
