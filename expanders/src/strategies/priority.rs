//! The `priority` expander.

use std::cmp::Reverse;

use super::{Shortlist, Strategy, keep_lowest};
use crate::{Context, Remark};

/// Prefers the groups that the priority ConfigMap ranks highest. If it ranks none of them, every candidate stays,
/// because a mistake in the ConfigMap must not leave pods pending.
pub(super) struct Priority;

impl Strategy for Priority {
    fn name(&self) -> &'static str {
        "priority"
    }

    fn narrow(&self, shortlist: &mut Shortlist, context: &mut Context) {
        let priorities = match context.priorities {
            None => return,
            Some(Err(error)) => return context.remarks.push(Remark::PrioritiesInvalid(error.clone())),
            Some(Ok(priorities)) => priorities,
        };
        let groups = shortlist.iter().map(|(_, candidate)| candidate.group);
        let unranked: Vec<&str> = groups.filter(|group| priorities.of(group).is_none()).collect();
        if unranked.len() == shortlist.len() {
            return context.remarks.push(Remark::NoGroupMatched);
        }
        context.remarks.extend(unranked.into_iter().map(|group| Remark::GroupNotMatched(group.to_owned())));
        // `None` sorts below every priority, however negative.
        keep_lowest(shortlist, |candidate| Reverse(priorities.of(candidate.group)));
    }

    fn uses_priorities(&self) -> bool {
        true
    }
}
