//! Ranks the groups by how near each is to adding a node for a pod, and folds together those that fail alike.
//!
//! A group that fits the pod and is only held back is nearer than any that does not fit. Within each of those two
//! classes, the nearer group is the one whose obstacles take less effort to clear.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::obstacle::{Obstacle, ObstacleKind};

/// Why one group cannot add a node for the pod. It has no obstacles if it can.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupVerdict {
    pub group: String,
    /// The name to show, which is `group` unless the group has a shorter one.
    pub short_name: String,
    pub obstacles: Vec<Obstacle>,
}

/// Groups whose hardest obstacle is of the same kind.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct AlikeGroups {
    /// That obstacle in a few words.
    pub obstacle: String,
    /// Their short names, the nearest first.
    pub groups: Vec<String>,
}

impl GroupVerdict {
    /// Whether a node of the group would take the pod.
    pub fn fits(&self) -> bool {
        fits(&self.obstacles)
    }

    /// Whether the scan got as far as the rules that depend on other pods. A pause of all groups is among
    /// the obstacles `in_any_group`.
    pub(super) fn is_tested(&self, in_any_group: &[Obstacle]) -> bool {
        let is_paused = in_any_group.iter().any(|obstacle| obstacle.kind == ObstacleKind::Paused);
        !is_paused && self.obstacles.iter().all(|obstacle| obstacle.kind == ObstacleKind::OtherRule)
    }

    /// The hardest of its obstacles.
    pub fn main_obstacle(&self) -> Option<&Obstacle> {
        hardest(&self.obstacles)
    }
}

pub(super) fn fits(obstacles: &[Obstacle]) -> bool {
    !obstacles.iter().any(|obstacle| obstacle.kind.is_misfit())
}

pub(super) fn hardest(obstacles: &[Obstacle]) -> Option<&Obstacle> {
    obstacles.iter().rev().max_by_key(|obstacle| (obstacle.kind, obstacle.shortfall_percent))
}

/// A sort key that is lowest for the nearest group. Obstacles of one kind count once, since one change, such as a
/// larger instance type, tends to clear them all.
pub(super) fn distance(obstacles: &[Obstacle]) -> impl Ord + use<> {
    let kinds = BTreeSet::from_iter(obstacles.iter().map(|obstacle| obstacle.kind));
    let effort: u32 = kinds.into_iter().map(ObstacleKind::effort).sum();
    let shortfall = obstacles.iter().map(|obstacle| obstacle.shortfall_percent).max();
    (!fits(obstacles), effort, shortfall, obstacles.len())
}

/// Sorts the groups, the nearest first. Those that are equally near keep their order.
pub(super) fn nearest_first(groups: &[GroupVerdict]) -> Vec<&GroupVerdict> {
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|group| distance(&group.obstacles));
    groups
}

/// Folds groups by the kind of their hardest obstacle, the easiest kind first.
pub(super) fn fold(groups: &[&GroupVerdict]) -> Vec<AlikeGroups> {
    let mut by_kind = BTreeMap::<Option<ObstacleKind>, AlikeGroups>::new();
    for group in groups {
        let main = group.main_obstacle();
        let brief = main.map_or("nothing", |obstacle| &obstacle.brief);
        let kind = main.map(|obstacle| obstacle.kind);
        let alike = by_kind.entry(kind).or_insert_with(|| AlikeGroups { obstacle: brief.into(), groups: Vec::new() });
        if let Some(kind) = kind.filter(|_| alike.obstacle != brief) {
            alike.obstacle = kind.phrase().into();
        }
        alike.groups.push(group.short_name.clone());
    }
    by_kind.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::ObstacleKind::*;
    use super::*;
    use crate::explain::Cause;

    fn group(name: &str, kinds: &[ObstacleKind]) -> GroupVerdict {
        let obstacles = kinds.iter().map(|kind| Cause::Constraint.obstacle("", "").of_kind(*kind)).collect();
        GroupVerdict { group: format!("eks-{name}"), short_name: name.into(), obstacles }
    }

    fn too_small(name: &str, resource: &str, shortfall_percent: u8) -> GroupVerdict {
        let mut group = group(name, &[TooSmall]);
        group.obstacles[0].brief = format!("too little {resource}");
        group.obstacles[0].shortfall_percent = shortfall_percent;
        group
    }

    /// Checks that the groups are ranked as they are listed, and not because of that.
    #[track_caller]
    fn assert_ranked<const N: usize>(mut groups: [GroupVerdict; N]) {
        let expected = Vec::from_iter(groups.iter().map(|group| group.short_name.clone()));
        groups.reverse();
        assert_eq!(Vec::from_iter(nearest_first(&groups).into_iter().map(|it| it.short_name.clone())), expected);
    }

    #[test]
    fn a_group_that_fits_is_nearer_than_any_that_does_not() {
        assert_ranked([
            group("free", &[]),
            group("paused", &[Paused]),
            group("full", &[Maximum]),
            group("failing", &[Backoff]),
            group("everything-at-once", &[Paused, Maximum, Backoff, Unhealthy]),
            group("tainted", &[Taint]),
        ]);
    }

    #[test]
    fn the_group_that_the_pod_selects_is_nearer_than_one_that_it_would_have_to_be_sent_to() {
        assert_ranked([
            group("tainted", &[Taint]),
            group("short-of-two-resources", &[TooSmall, TooSmall]),
            group("small-and-full", &[TooSmall, Maximum]),
            group("not-selected", &[Label]),
            group("gpu", &[Reserved]),
            group("arm", &[Platform]),
        ]);
    }

    #[test]
    fn of_groups_that_are_too_small_the_largest_is_nearest() {
        assert_ranked([too_small("large", "memory", 5), too_small("small", "memory", 70)]);
    }

    #[test]
    fn groups_fold_by_the_kind_of_their_hardest_obstacle_whatever_its_figures() {
        let folded = |groups: &[GroupVerdict]| {
            let alike = fold(&nearest_first(groups)).into_iter();
            Vec::from_iter(alike.map(|alike| format!("{}: {}", alike.obstacle, alike.groups.join(" "))))
        };
        let mut groups = vec![
            group("arm", &[Platform, TooSmall]),
            group("windows", &[Maximum, Platform]),
            too_small("small", "memory", 70),
            too_small("large", "memory", 5),
            group("spot", &[Backoff]),
        ];
        assert_eq!(
            folded(&groups),
            ["in backoff: spot", "too little memory: large small", "wrong architecture or OS: windows arm"]
        );
        groups.push(too_small("slow", "cpu", 50));
        assert_eq!(folded(&groups)[1], "too small: large slow small");
    }
}
