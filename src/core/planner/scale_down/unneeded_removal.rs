//! Decides which of the unneeded nodes are removed in this scan, and what the others wait for.

use std::time::Duration;

use super::ScaleDown;
use super::eligibility::{Candidate, unneeded_time};
use super::removal_simulator::Unneeded;
use super::scan_state::ScanState;
use crate::planner::census::State;
use crate::planner::context::ScanContext;
use crate::planner::types::{RemovalReason, UnremovableReason};

impl ScaleDown {
    /// Decides to remove the unneeded nodes that may go now, and returns those that must wait.
    pub(super) fn remove_unneeded<'p>(
        &mut self,
        scan: &mut ScanState<'p, '_>,
        mut unneeded: Vec<Unneeded<'p, '_>>,
    ) -> Vec<Candidate<'p>> {
        let mut waiting = Vec::new();
        unneeded.sort_by_key(|node| (!node.pods_to_move.is_empty(), node.exceeds_pod_budget));
        for node in unneeded {
            let member = node.candidate.member;
            let reason = match member.state {
                State::Ready if node.pods_to_move.is_empty() => RemovalReason::Empty,
                State::Ready => RemovalReason::Underutilized,
                _ => RemovalReason::Unready,
            };
            if let Err(why) = self.check_may_go_now(scan, &node, reason) {
                scan.preview_removal(node.candidate.group, member, reason, Some(&why));
                scan.report.kept.push((member.node.name.clone(), why));
                waiting.push(node.candidate);
                continue;
            }
            for pod in node.pods_to_move.iter().chain(&node.fake_pods) {
                self.drain_penalties.on_pod_moved(pod, scan.context.now);
            }
            scan.decide_removal(&node.candidate, reason, &node.pods_to_move);
        }
        waiting
    }

    /// Returns why the node must wait. If it waits for a search of consolidation, that search is brought forward.
    fn check_may_go_now(
        &mut self,
        scan: &ScanState,
        node: &Unneeded,
        reason: RemovalReason,
    ) -> Result<(), UnremovableReason> {
        let ScanContext { settings, now, .. } = scan.context;
        let overrides = &scan.groups[node.candidate.group].cloud.overrides;
        let ready = reason != RemovalReason::Unready;
        let name = &node.candidate.member.node.name;
        let since = scan.nodes.unneeded_since(name).unwrap_or(now);
        let has_no_use = || is_unwanted(scan, &node.candidate) || self.consolidation.has_no_use_for(name, since);
        let possible_wait = self.short_wait(scan, &node.candidate);
        let short_wait = if possible_wait.is_some() && has_no_use() { possible_wait } else { None };
        let mut until = since + short_wait.unwrap_or(unneeded_time(ready, overrides, &settings.scale_down));
        if now < until {
            // The short wait will apply once a search has seen the node, unless that finds a use for it. So that search
            // must come in time.
            if let Some(wait) = possible_wait
                && !self.consolidation.nodes_to_reuse.contains(name)
            {
                let next_scan = now + settings.scan_interval;
                until = until.min((since + wait).max(next_scan));
                if short_wait.is_none() {
                    self.consolidation.search_by(since + wait - settings.scan_interval);
                }
            }
            return Err(UnremovableReason::NotUnneededLongEnough { until, ready });
        }
        if let Some(pod) = &node.awaited_pod {
            return Err(UnremovableReason::AwaitsCompletion(pod.clone()));
        }
        scan.check_start(&node.candidate, reason, &node.pods_to_move)?;
        if scan.report.in_cooldown && short_wait.is_none() { Err(UnremovableReason::Cooldown) } else { Ok(()) }
    }

    /// Returns the wait that may replace the unneeded time of an empty, ready node, whose removal evicts nothing.
    ///
    /// An unwanted node goes at once. With `--consolidate` any other goes sooner, unless its group sets an unneeded
    /// time of its own. The delay after a failure holds for both.
    pub(super) fn short_wait(&self, scan: &ScanState, candidate: &Candidate) -> Option<Duration> {
        let ScanContext { settings, now, .. } = scan.context;
        let failed_recently =
            self.last_failed.values().any(|time| now < *time + settings.scale_down.delay_after_failure);
        if !candidate.usage.is_empty || candidate.member.state != State::Ready || failed_recently {
            return None;
        }
        if is_unwanted(scan, candidate) {
            return Some(Duration::ZERO);
        }
        let wait = settings.consolidation?.empty_after;
        let has_own_time = scan.groups[candidate.group].cloud.overrides.unneeded_time.is_some();
        (!has_own_time && wait < settings.scale_down.unneeded_time).then_some(wait)
    }
}

/// Whether the demand that the node was added for has been given up, or has been met by other nodes.
fn is_unwanted(scan: &ScanState, candidate: &Candidate) -> bool {
    let ScanContext { settings, now, .. } = scan.context;
    let group = &scan.groups[candidate.group];
    // Consolidation may have a use for a late arrival, and removes it soon if it has none.
    let is_late = settings.consolidation.is_none() && group.is_late_arrival(candidate.member.instance, now);
    is_late || group.is_unwanted_launch(candidate.member.instance, now)
}
