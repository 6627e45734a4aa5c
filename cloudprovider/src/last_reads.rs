//! What a provider remembers of its reads, for the methods that must not call the cloud.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Blocker, GroupDetails, GroupTemplate, NodeGroup};

/// The last read of each group. A provider records each reply here, and answers [`crate::CloudProvider::details`] and
/// [`crate::CloudProvider::unreadable_groups`] from it.
#[derive(Default)]
pub struct LastReads(Mutex<BTreeMap<String, Result<Read, Blocker>>>);

struct Read {
    template: Option<Arc<GroupTemplate>>,
    details: GroupDetails,
}

impl LastReads {
    /// Records a reply about the groups that were `asked` for, or about all, and returns its groups.
    ///
    /// A template that has not changed is replaced by its earlier copy, by which the planner sees that at a glance.
    pub fn record(
        &self,
        asked: Option<&[String]>,
        groups: Vec<(NodeGroup, GroupDetails)>,
        unreadable: BTreeMap<String, Blocker>,
    ) -> Vec<NodeGroup> {
        let mut reads = self.lock();
        let is_asked = |name: &String, _: &mut _| asked.is_none_or(|names| names.contains(name));
        let earlier = BTreeMap::from_iter(reads.extract_if(.., is_asked));
        reads.extend(unreadable.into_iter().map(|(name, blocker)| (name, Err(blocker))));
        let record = |(mut group, details): (NodeGroup, GroupDetails)| {
            if let Some(Ok(Read { template, .. })) = earlier.get(&group.name)
                && *template == group.template
            {
                group.template.clone_from(template);
            }
            reads.insert(group.name.clone(), Ok(Read { template: group.template.clone(), details }));
            group
        };
        groups.into_iter().map(record).collect()
    }

    pub fn details(&self, group: &str) -> GroupDetails {
        let reads = self.lock();
        reads.get(group).and_then(|read| read.as_ref().ok()).map(|read| read.details.clone()).unwrap_or_default()
    }

    /// The names of the groups that could be read.
    pub fn names(&self) -> Vec<String> {
        self.lock().iter().filter(|(_, read)| read.is_ok()).map(|(name, _)| name.clone()).collect()
    }

    pub fn unreadable(&self) -> BTreeMap<String, Blocker> {
        self.lock().iter().filter_map(|(name, read)| Some((name.clone(), read.as_ref().err()?.clone()))).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Result<Read, Blocker>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
