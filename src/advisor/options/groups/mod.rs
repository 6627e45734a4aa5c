//! Replacing on-demand groups with groups of instance types that suit their pods, on x86 or on Graviton.
//!
//! For each [`Pool`], every type of the `catalogue` is tried in a quick `packing` of the pods that ran there. The best
//! become a proposal, which the planner then has to bear out.

mod catalogue;
mod packing;
mod pool;
mod snippets;

use std::collections::BTreeSet;

use tideline_core::model::{Name, keys};
use tideline_core::text::{counted, first_of, some_of};
use tideline_input::flags::AdviceKind;

use self::catalogue::Offer;
pub use self::pool::Pool;
pub use self::snippets::group_steps;
use super::commands::{drop_minimum, word};
use super::{Context, Proposal, Risk, Step, flags};
use crate::inventory::Controller;
use crate::what_if::{Edits, Outcome};

/// A pool gets at most this many types, each in groups of its own.
const MAX_TYPES: usize = 3;
/// EKS's default quota of nodes in one managed node group.
const EKS_MAX_NODES_IN_A_GROUP: u32 = 450;
/// Labels that name a group. A new group cannot have the old one's value.
const GROUP_NAME_LABELS: [&str; 2] = [keys::EKS_NODE_GROUP, "alpha.eksctl.io/nodegroup-name"];

/// What a proposal has found out about the workloads, over all pools.
#[derive(Default)]
struct Findings<'m> {
    /// The groups that stay, for the workloads that no new group can run.
    staying_groups: BTreeSet<Name>,
    /// Their node selector or affinity rules out the new nodes.
    forbidding: BTreeSet<&'m Controller>,
    /// No new node is large enough for them.
    too_large: BTreeSet<&'m Controller>,
    /// DaemonSets that run on the old nodes, and would not on the new ones.
    absent_daemons: BTreeSet<&'m Controller>,
    selecting_a_group: BTreeSet<&'m Controller>,
    has_several_types_in_a_pool: bool,
}

/// Returns proposals that exclude each other. `kind` is `InstanceType`, which keeps the architecture, or `Graviton`.
pub fn proposals(kind: AdviceKind, context: Context, baseline: &Outcome) -> Vec<Proposal> {
    let mut pools = Pool::all(context, baseline);
    pools.retain(|pool| kind != AdviceKind::Graviton || !pool.is_arm());
    // Each pool gets the same size for less, the best single type, or the best few types.
    let mut variants: [Vec<(&Pool, Vec<Offer>)>; 3] = Default::default();
    for pool in &pools {
        let offers = catalogue::offers(pool, kind == AdviceKind::Graviton || pool.is_arm());
        let sets = packing::best_types(pool, &offers, MAX_TYPES);
        let same_size = catalogue::cheaper_of_the_same_size(pool, &offers).map(|offer| vec![offer.clone()]);
        let choices = [
            same_size.as_ref().or(sets.first()),
            sets.first().or(same_size.as_ref()),
            sets.last().or(same_size.as_ref()),
        ];
        for (variant, choice) in variants.iter_mut().zip(choices) {
            variant.extend(choice.map(|offers| (pool, offers.clone())));
        }
    }
    let mut proposals = Vec::from_iter(variants.iter().filter_map(|chosen| proposal(kind, chosen, context)));
    proposals.dedup_by(|one, other| one.edits == other.edits);
    proposals
}

fn proposal<'m>(kind: AdviceKind, chosen: &[(&Pool<'m>, Vec<Offer>)], context: Context<'m>) -> Option<Proposal> {
    let mut edits = Edits::default();
    let mut findings = Findings::default();
    for (pool, offers) in chosen {
        findings.add(pool, offers, context);
        edits.add_groups.extend(pool.replacement_groups(offers, &edits.add_groups));
        edits.repack_groups.extend(pool.group_names());
    }
    if edits.add_groups.is_empty() {
        return None;
    }
    let only_repacked = Edits { repack_groups: edits.repack_groups.clone(), ..Edits::default() };
    edits.retire_groups = &edits.repack_groups - &findings.staying_groups;
    edits.drop_minima.clone_from(&findings.staying_groups);
    let mut side_effects = vec![only_repacked];
    if findings.has_several_types_in_a_pool || !findings.staying_groups.is_empty() {
        edits.flags = flags::by_price(context);
        side_effects.push(Edits { flags: edits.flags.clone(), ..Edits::default() });
    }

    let types = BTreeSet::from_iter(edits.add_groups.iter().flat_map(|group| &group.instance_types));
    let old_groups = match Vec::from_iter(&edits.repack_groups)[..] {
        [only] => format!("group {}", context.inventory.short_name(only)),
        ref several => counted(several.len(), "group"),
    };
    let mut steps = group_steps(&edits.add_groups, context);
    steps.extend(Step::flags(&edits.flags));
    steps.push(migration_step(&edits, context));
    let mut checks = findings.checks(kind, context);
    if edits.add_groups.iter().any(|group| group.max > EKS_MAX_NODES_IN_A_GROUP) {
        checks.push(format!(
            "The maxima allow as much capacity as the old groups' did. Lower those over {EKS_MAX_NODES_IN_A_GROUP}, or \
             raise EKS's quota of nodes in a managed node group."
        ));
    }
    Some(Proposal {
        kind,
        title: format!("Move {old_groups} to {}", some_of(types.iter())),
        risk: if kind == AdviceKind::Graviton { Risk::High } else { Risk::Medium },
        checks,
        steps,
        edits,
        side_effects,
    })
}

impl<'m> Findings<'m> {
    fn add(&mut self, pool: &Pool<'m>, offers: &[Offer], context: Context<'m>) {
        self.has_several_types_in_a_pool |= offers.len() > 1;
        for workload in pool.workloads() {
            let needs = &workload.pod.needs;
            let mut requirements = needs.rules.selectors().flat_map(|selector| &selector.0);
            if requirements.any(|requirement| GROUP_NAME_LABELS.contains(&requirement.key.as_str())) {
                self.selecting_a_group.insert(&workload.controller);
            }
            if offers.iter().any(|offer| offer.takes(needs)) {
                continue;
            }
            let is_allowed = offers.iter().any(|offer| workload.may_run_on(&offer.node));
            if is_allowed { &mut self.too_large } else { &mut self.forbidding }.insert(&workload.controller);
            let needed = pool.groups_needed_for(needs, &self.staying_groups);
            self.staying_groups.extend(needed);
        }
        for daemon in context.model.workloads.all.iter().filter(|workload| workload.is_a_daemon_set()) {
            if daemon.may_run_on(pool.node()) && !offers.iter().all(|offer| daemon.may_run_on(&offer.node)) {
                self.absent_daemons.insert(&daemon.controller);
            }
        }
    }

    fn checks(&self, kind: AdviceKind, context: Context) -> Vec<String> {
        let mut checks = Vec::new();
        if kind == AdviceKind::Graviton {
            checks.push(
                "Every image needs a linux/arm64 build, those of DaemonSets, init containers and injected sidecars too. \
                 Check each with `docker manifest inspect IMAGE`. Give a workload that lacks one the node selector \
                 kubernetes.io/arch=amd64, and ask again."
                    .into(),
            );
        }
        let stay =
            format!("so {} stays", some_of(self.staying_groups.iter().map(|it| context.inventory.short_name(it))));
        let forbids = if kind == AdviceKind::Graviton { "forbid arm64" } else { "rule out the new types" };
        for (workloads, text) in [
            (&self.forbidding, format!("These workloads {forbids} by their node selector or affinity, {stay}")),
            (&self.too_large, format!("These workloads fit none of the new types, {stay}")),
            (&self.absent_daemons, format!("These DaemonSets {forbids}, and would be missing from the new nodes")),
            (&self.selecting_a_group, "These workloads select a group by its name, and must name the new one".into()),
        ] {
            if !workloads.is_empty() {
                checks.push(format!("{text}: {}.", first_of(workloads.iter(), 50)));
            }
        }
        checks.push(
            "Every pod of the old groups restarts once. A new vCPU is taken to do the work of an old one, so test under load."
                .into(),
        );
        checks.push(
            "Check that your zones offer the types, and that no reservation or Savings Plan covers only the old ones."
                .into(),
        );
        if !context.inventory.invocation.settings.cloud.named_groups.is_empty() {
            checks.push("Add the new groups to --nodes.".into());
        }
        checks
    }
}

fn migration_step(edits: &Edits, context: Context) -> Step {
    let mut lines = vec![
        r#"drain() { tideline nodes -o json | jq -r --arg group "$1" '.nodes[] | select(.group == $group) | "node/" + .node' | xargs -r -n1 tideline drain --wait; }"#.to_owned(),
    ];
    let old_groups = || context.model.scenario.groups.iter().filter(|group| edits.repack_groups.contains(&group.name));
    lines.extend(old_groups().filter(|group| group.min > 0).map(|group| drop_minimum(&group.name, context)));
    let retired = edits.retire_groups.iter().map(|group| format!(" --group={}", word(group)));
    if !edits.retire_groups.is_empty() {
        lines.push(format!("tideline pause scale-up{}", String::from_iter(retired)));
    }
    lines.extend(old_groups().map(|group| format!("drain {}", word(&group.name))));
    let title = if edits.retire_groups.is_empty() {
        "Move the pods"
    } else {
        "Move the pods, and then delete the paused groups"
    };
    Step::shell(title, lines)
}
