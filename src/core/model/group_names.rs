//! The short names that people know groups by, such as `workers` for the Auto Scaling group of an EKS managed node
//! group.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Name;

/// Maps full names to short ones. Only a short name that cannot be mistaken for another group is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Name, Name>", into = "BTreeMap<Name, Name>")]
pub struct GroupNames(Arc<BTreeMap<Name, Name>>);

impl GroupNames {
    /// Takes the full name of every group, each with its short name if it has one.
    pub fn new<'g>(groups: impl Iterator<Item = (&'g str, Option<&'g str>)> + Clone) -> Self {
        if groups.clone().all(|(_, short)| short.is_none()) {
            return Self::default();
        }
        let mut uses = BTreeMap::<&str, u32>::new();
        for name in groups.clone().flat_map(|(full, short)| short.into_iter().chain([full])) {
            *uses.entry(name).or_default() += 1;
        }
        let unique = groups.filter_map(|(full, short)| Some((full, short.filter(|short| uses[short] == 1)?)));
        Self(Arc::new(unique.map(|(full, short)| (full.into(), short.into())).collect()))
    }

    /// The name to show for a group.
    pub fn short<'n>(&'n self, full: &'n str) -> &'n str {
        self.0.get(full).map_or(full, Name::as_str)
    }

    /// The full name for a name that somebody has typed. What is not a short name is returned as it is.
    pub fn resolve<'n>(&'n self, typed: &'n str) -> &'n str {
        self.0.iter().find(|(_, short)| *short == typed).map_or(typed, |(full, _)| full)
    }
}

impl From<BTreeMap<Name, Name>> for GroupNames {
    fn from(names: BTreeMap<Name, Name>) -> Self {
        Self(Arc::new(names))
    }
}

impl From<GroupNames> for BTreeMap<Name, Name> {
    fn from(names: GroupNames) -> Self {
        Arc::unwrap_or_clone(names.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_used_only_if_it_names_one_group() {
        let groups = [
            ("eks-a-1", Some("a")),
            ("eks-b-1", Some("b")),
            ("eks-b-2", Some("b")),
            ("eks-c-1", Some("c")),
            ("c", None),
        ];
        let names = GroupNames::new(groups.into_iter());
        assert_eq!(groups.map(|(full, _)| names.short(full)), ["a", "eks-b-1", "eks-b-2", "eks-c-1", "c"]);
        assert_eq!(["a", "eks-a-1", "b", "c"].map(|typed| names.resolve(typed)), ["eks-a-1", "eks-a-1", "b", "c"]);
    }
}
