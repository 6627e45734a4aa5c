//! Settings of the autoscaler that may lower the bill.

use tideline_input::flags::AdviceKind;

use super::{Context, Proposal, Risk, Step};
use crate::what_if::Edits;

const FULLER_THRESHOLD: f64 = 0.7;
const MORE_WAITS: &str = "Nodes are fuller, so more new pods wait for one to boot. --headroom limits that.";
const MORE_RIGHTS: &str = "It works best with the permissions that the manual lists under Cost mode.";

pub fn proposals(context: Context) -> Vec<Proposal> {
    let settings = &context.inventory.invocation.settings.planner;
    let mut proposals = Vec::new();
    let mut propose = |title: &str, risk, flags: Vec<String>, checks: &[&str]| {
        let edits = Edits { flags, ..Edits::default() };
        let changed = context.inventory.invocation.with_more_flags(&edits.flags);
        if changed.is_ok_and(|changed| changed.settings.planner != *settings) {
            proposals.push(Proposal {
                kind: AdviceKind::Flags,
                title: title.into(),
                risk,
                checks: checks.iter().map(ToString::to_string).collect(),
                steps: Vec::from_iter(Step::flags(&edits.flags)),
                edits,
                side_effects: Vec::new(),
            });
        }
    };
    propose("Turn on the gentle cost mode", Risk::Low, cost_mode("gentle", context), &[MORE_WAITS, MORE_RIGHTS]);
    let evicts_more = "It evicts pods sooner than the gentle mode does, within their PodDisruptionBudgets.";
    propose(
        "Turn on the full cost mode",
        Risk::Medium,
        cost_mode("full", context),
        &[evicts_more, MORE_WAITS, MORE_RIGHTS],
    );
    if context.model.scenario.groups.len() > 1 {
        propose("Scale up the cheapest group", Risk::Low, by_price(context), &[]);
    }
    if settings.scale_down.utilization_threshold < FULLER_THRESHOLD {
        let flags = vec![format!("--scale-down-utilization-threshold={FULLER_THRESHOLD}")];
        propose("Remove nodes that are up to 70% requested", Risk::Low, with_scale_down(flags, context), &[MORE_WAITS]);
    }
    propose("Turn on scale-down", Risk::Medium, with_scale_down(Vec::new(), context), &[]);
    proposals
}

/// The flags that turn a cost mode on. An `--expander` that is given would prevail over the mode's.
pub fn cost_mode(mode: &str, context: Context) -> Vec<String> {
    let mut flags = vec![format!("--cost-mode={mode}")];
    if context.inventory.invocation.is_given("expander") {
        flags.extend(by_price(context));
    }
    with_scale_down(flags, context)
}

/// The flag that makes the expanders go by price, if they do not. Priorities and a gRPC expander keep their say.
pub fn by_price(context: Context) -> Vec<String> {
    let invocation = context.inventory.invocation;
    if invocation.settings.planner.scale_up.expanders.uses_prices() {
        return Vec::new();
    }
    let given = invocation.flags().iter().rev().find_map(|flag| flag.strip_prefix("--expander="));
    let kept = given.unwrap_or_default().split(',').map(str::trim).filter(|name| ["priority", "grpc"].contains(name));
    vec![format!("--expander={}", Vec::from_iter(kept.chain(["price"])).join(","))]
}

fn with_scale_down(mut flags: Vec<String>, context: Context) -> Vec<String> {
    if !context.inventory.invocation.settings.planner.scale_down.enabled {
        flags.push("--scale-down-enabled=true".into());
    }
    flags
}
