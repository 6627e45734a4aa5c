//! Right-sizing, as one patch for each workload.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use tideline_core::text::{counted, some_of};
use tideline_input::flags::AdviceKind;

use super::commands::patch_template;
use super::{Proposal, Risk, Step};
use crate::sizing::{Resize, Sizing};
use crate::what_if::Edits;

pub fn proposal(sizing: &Sizing) -> Option<Proposal> {
    let resizes = Some(&sizing.resizes).filter(|resizes| !resizes.is_empty())?;
    let by_workload = Vec::from_iter(resizes.chunk_by(|one, other| one.workload == other.workload));
    let workloads_where = |holds: fn(&Resize) -> bool| {
        BTreeSet::from_iter(resizes.iter().filter(|resize| holds(resize)).map(|resize| &resize.workload))
    };

    let mut checks = vec![
        "Each patch restarts its workload's pods. A pod whose request falls below its limit is no longer Guaranteed."
            .to_owned(),
    ];
    let killed = workloads_where(|resize| resize.was_oom_killed);
    if !killed.is_empty() {
        checks.push(format!("Memory is not lowered, and may rise, after the OOM kills in {}.", some_of(killed.iter())));
    }
    let raised = workloads_where(|it| [it.cpu, it.memory].iter().flatten().any(|change| change.to > change.from));
    if !raised.is_empty() {
        checks.push(format!("Some requests rise, as they are too low now, in {}.", some_of(raised.iter())));
    }
    if sizing.has_short_history {
        checks.push("Some containers have less than six days of usage, so their busiest day may be missing.".into());
    }
    if !sizing.has_seen_hpas {
        checks.push(
            "No HorizontalPodAutoscaler was seen. If there are any, add them to the input: under a utilization \
             target, a lower request only adds replicas."
                .into(),
        );
    }
    Some(Proposal {
        kind: AdviceKind::Requests,
        title: format!(
            "Right-size {} in {}",
            counted(resizes.len(), "container"),
            counted(by_workload.len(), "workload")
        ),
        risk: Risk::Medium,
        checks,
        steps: vec![Step::shell("Patch the workloads", by_workload.into_iter().map(patch))],
        edits: Edits { requests: resizes.clone(), ..Edits::default() },
        side_effects: Vec::new(),
    })
}

/// `resizes` are those of one workload.
fn patch(resizes: &[Resize]) -> String {
    let mut spec = Map::new();
    for of_list in resizes.chunk_by(|one, other| one.list == other.list) {
        spec.insert(of_list[0].list.into(), of_list.iter().map(container).collect());
    }
    patch_template(&resizes[0].workload, json!({"spec": spec}))
}

fn container(resize: &Resize) -> Value {
    let mut resources = json!({});
    for adjustment in [resize.cpu, resize.memory].into_iter().flatten() {
        resources["requests"][adjustment.resource] = adjustment.quantity().into();
        if adjustment.raises_limit {
            resources["limits"][adjustment.resource] = adjustment.quantity().into();
        }
    }
    json!({"name": resize.container, "resources": resources})
}
