//! Lifting what keeps underused nodes: a budget, an annotation or a minimum size.

use serde_json::json;
use tideline_core::model::{Name, keys};
use tideline_core::text::{counted, some_of};
use tideline_input::flags::AdviceKind;

use super::commands::{drop_minimum, kubectl, patch_template, word};
use super::{Context, Proposal, Risk, Step};
use crate::bill::{Keeper, KeptNodes};
use crate::what_if::{Edits, Outcome};

/// Each blocker takes a simulation, so only the most expensive are tried: this many minima, and this many others.
const MAX_TRIED: usize = 4;
/// A group that is at its minimum for less of the time than this is hardly held by it.
const MIN_SHARE_AT_MINIMUM: f64 = 0.1;

/// Proposals for the pods, budgets and annotations that keep nodes now.
pub fn of_pods_and_nodes(context: Context) -> Vec<Proposal> {
    context.bill.kept_nodes.iter().filter_map(lift).take(MAX_TRIED).collect()
}

fn lift(KeptNodes { kept_by, nodes, .. }: &KeptNodes) -> Option<Proposal> {
    let mut edits = Edits::default();
    let (title, warning, command) = match kept_by {
        Keeper::Budget(budget) => {
            edits.relax_budgets.insert(budget.clone());
            let patch = r#"'{"spec":{"minAvailable":null,"maxUnavailable":1}}'"#;
            let object = word(&format!("pdb/{}", budget.name));
            (
                format!("Let PodDisruptionBudget {budget} allow one eviction"),
                "Its pods then go one at a time. A lone replica is down meanwhile, unless you give --surge-lone-replicas.",
                format!("{} patch {object} --type=merge -p {patch}", kubectl(&budget.namespace)),
            )
        }
        // A job's pod would start its work again, and ends by itself anyway.
        Keeper::Pods { controller, is_waivable: true, .. }
            if matches!(&*controller.kind, "Deployment" | "StatefulSet") =>
        {
            edits.allow_eviction.insert(controller.clone());
            let annotations = json!({keys::SAFE_TO_EVICT: "true", keys::DO_NOT_DISRUPT: null});
            (
                format!("Let the pods of {controller} be evicted"),
                "Ask its owners first. An evicted pod loses what it has in memory and in local volumes.",
                patch_template(controller, json!({"metadata": {"annotations": annotations}})),
            )
        }
        Keeper::NodeAnnotation => {
            edits.release_nodes.extend(nodes.iter().cloned());
            let names = Vec::from_iter(nodes.iter().map(|node| word(&format!("node/{node}")))).join(" ");
            (
                format!("Remove the annotation that keeps {}", counted(nodes.len(), "node")),
                "Ask whoever set the annotation first.",
                format!("kubectl annotate {names} {}- {}-", keys::SCALE_DOWN_DISABLED, keys::DO_NOT_DISRUPT),
            )
        }
        Keeper::Pods { .. } | Keeper::Minimum(_) => return None,
    };
    Some(blocker(title, vec![format!("It now keeps {}.", some_of(nodes.iter())), warning.into()], command, edits))
}

/// Proposals for the groups that the `baseline` run has held at their minimum size.
pub fn of_minima(context: Context, baseline: &Outcome) -> Vec<Proposal> {
    let groups = &context.model.scenario.groups;
    let min_of = |name: &Name| groups.iter().find(|group| group.name == *name).map_or(0, |group| group.min);
    let held = baseline.played.share_at_minimum.iter().filter(|(_, share)| **share >= MIN_SHARE_AT_MINIMUM);
    let mut held = Vec::from_iter(held.map(|(name, share)| (name, share * f64::from(min_of(name)))));
    held.sort_by(|one, other| other.1.total_cmp(&one.1));
    let proposal = |(group, _): (&Name, f64)| {
        let title =
            format!("Lower the minimum of group {} from {} to 0", context.inventory.short_name(group), min_of(group));
        let mut checks = vec!["The minimum may be there for availability, or to have room for sudden demand.".into()];
        if !context.inventory.invocation.settings.cloud.named_groups.is_empty() {
            checks.push("Lower it in --nodes too.".into());
        }
        blocker(
            title,
            checks,
            drop_minimum(group, context),
            Edits { drop_minima: [group.clone()].into(), ..Edits::default() },
        )
    };
    held.into_iter().take(MAX_TRIED).map(proposal).collect()
}

fn blocker(title: String, checks: Vec<String>, command: String, edits: Edits) -> Proposal {
    let steps = vec![Step::shell("Run", [command])];
    Proposal { kind: AdviceKind::Blocker, title, risk: Risk::Medium, checks, steps, edits, side_effects: Vec::new() }
}
