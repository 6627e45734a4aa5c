//! The summary's entries on health, controls and groups.

use tideline_cloudprovider::{CloudError, CloudErrorKind, Vocabulary};

use super::{Severity, SummaryEntry};
use crate::explain::words::age;
use crate::explain::{Explainer, ahead};
use crate::model::{CONTROLS_CONFIG_MAP, Control, Name, PauseScope, Request};
use crate::planner::{ControlReport, ControlState, GroupReport, Halt};
use crate::text::{counted, operand};

impl SummaryEntry {
    /// Says that the cloud cannot be read. That stops everything only if the groups have never been read.
    pub fn of_cloud_error(error: &CloudError, severity: Severity, words: &Vocabulary) -> Self {
        let fix = if error.kind == CloudErrorKind::Denied { words.fix_denied_read } else { words.fix_failed_read };
        Self::new(severity, format!("the node groups cannot be read from {}: {error}", words.cloud)).with_fix(fix)
    }

    fn about_group(self, group: &Name) -> Self {
        Self { group: Some(group.clone()), ..self }
    }
}

impl Explainer<'_> {
    pub(super) fn health(self) -> Vec<SummaryEntry> {
        let report = self.report;
        let mut entries = Vec::from_iter(report.halt.map(|halt| self.describe_halt(halt)));
        entries.extend(
            self.planner
                .cloud_error()
                .map(|error| SummaryEntry::of_cloud_error(error, Severity::Trouble, self.vocabulary())),
        );
        if report.groups.is_empty() {
            let entry = SummaryEntry::new(Severity::Trouble, "no node group is managed");
            entries.push(entry.with_fix(self.vocabulary().fix_no_groups).with_command("doctor"));
        }
        if report.nodes.long_unregistered > 0 {
            let instances = counted(report.nodes.long_unregistered as usize, "instance");
            let entry = SummaryEntry::new(Severity::Trouble, format!("{instances} did not join the cluster in time"));
            entries.push(entry.with_fix("find out why from an instance's kubelet log").with_command("doctor"));
        }
        let failing_signals = report.signals.iter().filter(|signal| signal.is_in_trouble());
        entries.extend(failing_signals.map(|signal| SummaryEntry::new(Severity::Trouble, signal.to_string())));
        for concern in &report.concerns {
            let message = concern.with_short_name(&report.group_names).to_string();
            let entry = SummaryEntry::new(Severity::Trouble, message).with_fix(concern.fix());
            entries.push(entry.with_command("doctor").about_group(&concern.group));
        }
        entries
    }

    fn describe_halt(self, halt: Halt) -> SummaryEntry {
        let nodes = self.report.nodes;
        let (message, fix) = match halt {
            Halt::TooManyUnready => (
                format!("{} of {} nodes are not ready", nodes.unready, nodes.registered()),
                "repair those nodes, or raise --max-total-unready-percentage",
            ),
            Halt::NoNodes | Halt::NoReadyNodes => {
                ("the cluster has no ready node".into(), "add a node, or turn on --scale-up-from-zero")
            }
        };
        SummaryEntry::new(Severity::Halt, message).with_fix(fix).with_command("nodes")
    }

    pub(super) fn groups_that_cannot_grow(self) -> Vec<SummaryEntry> {
        let describe = |group: &GroupReport| Some(self.describe_group(group)?.about_group(&group.name));
        self.report.groups.iter().filter_map(describe).collect()
    }

    fn describe_group(self, group: &GroupReport) -> Option<SummaryEntry> {
        let name = self.report.group_names.short(&group.name);
        let trouble = |message: String| SummaryEntry::new(Severity::Trouble, message);
        let explain = format!("explain group/{}", operand(name));
        if let Some((failure, until)) = &group.backoff {
            let entry =
                trouble(format!("{name} is in backoff for another {}: {failure}", age(*until - self.report.at)));
            let fix = self.backoff_obstacle(failure, *until).fix;
            return Some(entry.with_fix(fix).with_command(format!("retry group/{}", operand(name))));
        }
        if !group.healthy {
            let (unready, all) = (group.nodes.unready, group.nodes.registered());
            let entry = trouble(format!("{name} is not scaled up, as {unready} of its {all} nodes are not ready"));
            return Some(entry.with_fix("repair or terminate those nodes").with_command(explain));
        }
        if let Some(why) = self.planner.cannot_launch(&group.name) {
            return Some(trouble(format!("{name} cannot launch, as {why}")).with_command(explain));
        }
        // That is a trouble only for the pods that wait for the group, which have an entry of their own.
        (group.target >= group.max && group.min < group.max)
            .then(|| SummaryEntry::new(Severity::Note, format!("{name} is at its maximum size of {}", group.max)))
    }

    pub(super) fn controls(self) -> Vec<SummaryEntry> {
        let mut controls = Vec::from_iter(self.report.controls.iter().filter(|control| !control.state.is_over()));
        // A pause is easily forgotten, so many drains must not push it out of the list.
        controls.sort_by_key(|control| pause_in_force(control).is_none());
        let signals = self.report.signals.iter().filter(|signal| !signal.is_in_trouble()).map(ToString::to_string);
        let notes = signals.chain(self.report.forecast.as_ref().map(ToString::to_string));
        let controls = controls.into_iter().filter_map(|control| self.describe_control(control));
        controls.chain(notes.map(|note| SummaryEntry::new(Severity::Note, note))).collect()
    }

    fn describe_control(self, report: &ControlReport) -> Option<SummaryEntry> {
        let ControlReport { entry, state, control, detail, pods_left, .. } = report;
        if *state == ControlState::Malformed {
            let effect = if control.is_some() { ", and pauses scale-down" } else { "" };
            let message = format!("the entry {entry} is malformed{effect}: {detail}");
            let fix = format!("correct or delete it in ConfigMap {CONTROLS_CONFIG_MAP}");
            return Some(SummaryEntry::new(Severity::Trouble, message).with_fix(fix));
        }
        let Control { request, origin, .. } = control.as_ref()?;
        let is_blocked = *state == ControlState::Blocked;
        let severity = if is_blocked { Severity::Trouble } else { Severity::Note };
        let detail = if detail.is_empty() { String::new() } else { format!(": {detail}") };
        Some(match request {
            Request::Pause { scope, group, until } if !is_blocked => {
                let group = group.as_ref().map(|group| self.report.group_names.short(group));
                let place = group.map(|group| format!(" in group {group}")).unwrap_or_default();
                let end = until.map_or("until it is resumed".into(), |until| {
                    format!("for another {}", age(until - self.report.at))
                });
                let flag = group.map(|group| format!(" --group {}", operand(group))).unwrap_or_default();
                SummaryEntry::new(severity, format!("{} is paused{place} {end}{origin}", paused_work(*scope)))
                    .with_command(format!("resume {}{flag}", scope.name()))
            }
            Request::Drain { node, .. } => {
                let progress = if is_blocked { "is blocked" } else { "is under way" };
                let left = pods_left.map(|pods| format!(", with {} left", counted(pods as usize, "pod")));
                let message = format!("the drain of {node}{origin} {progress}{}{detail}", left.unwrap_or_default());
                let entry = SummaryEntry::new(severity, message);
                if is_blocked { entry.with_command(format!("explain node/{}", operand(node))) } else { entry }
            }
            Request::Reserve(_) => SummaryEntry::new(severity, ahead::reservation(report)?),
            Request::Pause { .. } | Request::Retry { .. } => {
                SummaryEntry::new(severity, format!("{request}{origin} has no effect yet{detail}"))
                    .with_fix(format!("correct or delete the entry {entry} in ConfigMap {CONTROLS_CONFIG_MAP}"))
            }
        })
    }

    /// Says what the pauses stop together. Those of the whole cluster take precedence over those of single groups.
    pub(super) fn what_is_paused(self) -> Option<String> {
        let pauses = || self.report.controls.iter().filter_map(pause_in_force);
        let together = |one: PauseScope, other: PauseScope| if one == other { one } else { PauseScope::All };
        let everywhere = pauses().filter(|(_, is_local)| !is_local).map(|(scope, _)| scope).reduce(together);
        match everywhere {
            Some(scope) => Some(format!("{} is paused", paused_work(scope))),
            None => pauses().next().map(|_| "a group is paused".into()),
        }
    }
}

/// What the entry pauses now, and whether it does so in one group only.
fn pause_in_force(report: &ControlReport) -> Option<(PauseScope, bool)> {
    let holds = matches!(report.state, ControlState::InForce | ControlState::Malformed);
    match &report.control.as_ref()?.request {
        Request::Pause { scope, group, .. } if holds => Some((*scope, group.is_some())),
        _ => None,
    }
}

fn paused_work(scope: PauseScope) -> &'static str {
    if scope == PauseScope::All { "all scaling" } else { scope.name() }
}
