//! `tideline pause` and `tideline resume`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tideline_core::model::{Control, ControlEntry, GroupNames, Name, PauseScope, Request, Time};
use tideline_core::planner::{ControlReport, ControlState};

use super::entries::{Entries, Entry};
use super::outcome::{Outcome, Standing, Verdict};
use super::session::{Session, quoted};
use super::targets;
use crate::client::published::now;

pub async fn pause(
    session: &mut Session<'_>,
    scope: PauseScope,
    typed_groups: &[String],
    duration: Option<Duration>,
) -> Result<Outcome> {
    let groups: BTreeSet<Name> =
        typed_groups.iter().map(|typed| targets::group(session, typed)).collect::<Result<_>>()?;
    let covered = if groups.is_empty() { vec![None] } else { groups.iter().cloned().map(Some).collect() };
    let until = duration.map(|duration| Time::from_seconds((now() + duration).seconds() + 1));
    let controls =
        Vec::from_iter(covered.into_iter().map(|group| session.control(Request::Pause { scope, group, until })));
    let mut outcome = session.add_or_correct(&controls, corrects).await?;
    if outcome.has(ControlState::Blocked) {
        outcome.fail(Verdict::Failed, "check the name of the group".into());
    }
    let flags = String::from_iter(groups.iter().map(|group| format!(" --group {}", quoted(group))));
    let resume = session.suggest(&format!("resume {}{flags}", scope.name()));
    let resumption = Resumption::new(scope, &groups, session.published.group_names());
    outcome.other_pauses = other_pauses(session);
    let is_shared = outcome.other_pauses.iter().any(|other| resumption.ends(&other.control));
    let sooner = if until.is_some() { " sooner" } else { "" };
    let warning = if is_shared { ", which also ends the other pauses that it covers" } else { "" };
    outcome.advise(format!("To end it{sooner}, run {resume}{warning}."));
    Ok(outcome)
}

/// If its author repeats a pause, that changes its end. Anybody else's pause holds beside it.
fn corrects(control: &Control, earlier: &Control) -> bool {
    subject(earlier) == subject(control) && control.is_by_the_author_of(earlier)
}

pub async fn resume(session: &mut Session<'_>, scope: PauseScope, typed_groups: &[String]) -> Result<Outcome> {
    let mut groups = BTreeSet::new();
    for typed in typed_groups {
        // The pause of a group that no longer exists must still be possible to end.
        let open = session.store.entries.open(&session.reports);
        let is_paused = open.iter().filter_map(|entry| subject(&entry.control)?.1).any(|group| group == typed);
        groups.insert(if is_paused { typed.into() } else { targets::group(session, typed)? });
    }
    let resumption = Resumption::new(scope, &groups, session.published.group_names());
    let user = session.user();
    session.edit(|entries, reports| resumption.apply(entries, reports, &user)).await?;

    let mut outcome = session.confirm().await;
    outcome.other_pauses = other_pauses(session);
    let in_the_way = outcome.other_pauses.iter().find(|pause| resumption.is_held_back_by(&pause.control));
    if let Some(Standing { entry, state, .. }) = in_the_way {
        let problem = if *state == Some(ControlState::Malformed) {
            format!(
                "scale-down is still paused by the malformed entry {entry:?}; mend or delete it with {}",
                session.suggest_an_edit()
            )
        } else {
            let resume = session.suggest(&format!("resume {}", scope.name()));
            format!(
                "a pause of the whole cluster still holds, and makes no exception for a group; run {resume}, and pause \
                 the other groups with --group"
            )
        };
        outcome.fail(Verdict::Failed, problem);
    } else if outcome.controls.is_empty() {
        let which = if outcome.other_pauses.is_empty() { "" } else { " such" };
        outcome.advise(format!("There is no{which} pause to end."));
    } else if outcome.result == Verdict::Ok && outcome.other_pauses.is_empty() && !outcome.has(ControlState::InForce) {
        outcome.advise("No pause remains.".into());
    }
    Ok(outcome)
}

/// What the user wants to happen again.
struct Resumption {
    scope: PauseScope,
    /// These are full names. Without any, every pause is ended, even that of a single group.
    groups: BTreeSet<Name>,
    names: GroupNames,
}

impl Resumption {
    fn new(scope: PauseScope, groups: &BTreeSet<Name>, names: GroupNames) -> Self {
        Self { scope, groups: groups.iter().map(|group| names.resolve(group).into()).collect(), names }
    }

    /// Ends the pauses that it concerns. If one stopped more than is resumed, a new entry takes over the rest.
    fn apply(&self, entries: &mut Entries, reports: &[ControlReport], user: &str) -> Result<Vec<Entry>> {
        let mut written = Vec::new();
        for entry in entries.open(reports).into_iter().filter(|entry| self.ends(&entry.control)) {
            let Request::Pause { scope, group, until } = entry.control.request.clone() else { continue };
            written.push(entries.end(&entry, user)?);
            let mut directions = [PauseScope::ScaleDown, PauseScope::ScaleUp].into_iter();
            if let Some(rest) = directions.find(|direction| scope.covers(*direction) && !self.scope.covers(*direction))
            {
                written.push(
                    entries.add(Control { request: Request::Pause { scope: rest, group, until }, ..entry.control })?,
                );
            }
        }
        Ok(written)
    }

    /// A pause of the whole cluster makes no exceptions, so resuming a group does not end it.
    fn ends(&self, pause: &Control) -> bool {
        let is_for_a_group = subject(pause).is_some_and(|(_, group)| group.is_some());
        self.is_held_back_by(pause) && (self.groups.is_empty() || is_for_a_group)
    }

    fn is_held_back_by(&self, pause: &Control) -> bool {
        let covers = |group: Option<&Name>| self.groups.is_empty() || group.is_none_or(|group| self.has_group(group));
        subject(pause).is_some_and(|(scope, group)| self.overlaps(scope) && covers(group))
    }

    fn overlaps(&self, scope: PauseScope) -> bool {
        self.scope.covers(scope) || scope.covers(self.scope)
    }

    fn has_group(&self, group: &str) -> bool {
        self.groups.contains(self.names.resolve(group))
    }
}

/// What a pause stops and in which group. It is `None` for any other control.
fn subject(control: &Control) -> Option<(PauseScope, Option<&Name>)> {
    let Request::Pause { scope, group, .. } = &control.request else { return None };
    Some((*scope, group.as_ref()))
}

/// The pauses that the command has not written, including those that hold in place of a malformed entry.
fn other_pauses(session: &Session<'_>) -> Vec<Standing> {
    let Session { store, reports, .. } = session;
    let mut pauses = Vec::new();
    for entry in store.entries.open(reports).iter().filter(|entry| !session.own().contains(entry)) {
        let mut standing = Standing::unconfirmed(entry);
        if session.published.absence().is_none() {
            standing.update(entry, reports, false);
        }
        pauses.extend(subject(&entry.control).map(|_| standing));
    }
    for (key, entry) in store.entries.all() {
        let ControlEntry::Malformed { problem, likely_pause } = entry else { continue };
        // The controller also knows what the entry said before it was spoilt.
        let report = reports.iter().find(|report| report.entry == key && report.state == ControlState::Malformed);
        if let Some(control) = report.and_then(|report| report.control.clone()).or(likely_pause) {
            let state = Some(ControlState::Malformed);
            pauses.push(Standing { entry: key, control, state, detail: problem, pods_left: None, estimate: None });
        }
    }
    pauses
}

#[cfg(test)]
mod tests {
    use super::super::entries::tests::entries;
    use super::*;

    fn in_force(entries: &Entries) -> Vec<String> {
        let mut pauses = Vec::from_iter(entries.open(&[]).iter().map(|entry| entry.control.to_string()));
        pauses.sort();
        pauses.iter().map(|pause| pause.replace("the pause of ", "")).collect()
    }

    #[test]
    fn a_pause_changes_only_the_same_users_pause_for_the_same_reason() {
        let earlier = "scale-up (by alice: sale)";
        for (origin, expected) in [
            ("by: alice", &["scale-up until 2030-01-01T00:00:00Z (by alice: sale)"][..]),
            ("by: alice, reason: sale", &["scale-up until 2030-01-01T00:00:00Z (by alice: sale)"]),
            ("by: alice, reason: test", &[earlier, "scale-up until 2030-01-01T00:00:00Z (by alice: test)"]),
            ("by: bob", &[earlier, "scale-up until 2030-01-01T00:00:00Z (by bob)"]),
        ] {
            let mut entries = entries(&[("pause-scale-up", "{pause: scale-up, by: alice, reason: sale}")]);
            let text = format!("{{pause: scale-up, until: '2030-01-01T00:00:00Z', {origin}}}");
            entries.add_or_correct(&serde_saphyr::from_str(&text).unwrap(), &[], corrects).unwrap();
            assert_eq!(in_force(&entries), expected, "{origin}");
        }
    }

    #[test]
    fn a_resume_leaves_what_it_does_not_name() {
        use PauseScope::*;
        let (cluster, spot) = ("scale-down", "all scaling in group spot until 2030-01-01T00:00:00Z (by alice)");
        let narrowed = |scope| spot.replace("all scaling", scope);
        for (scope, group, expected, is_held_back) in [
            (All, None, vec![], false),
            (ScaleDown, None, vec![&*narrowed("scale-up")], false),
            (ScaleUp, Some("eks-spot-1"), vec![cluster, &narrowed("scale-down")], false),
            (All, Some("eks-spot-1"), vec![cluster], true),
            (ScaleUp, Some("other"), vec![spot, cluster], false),
        ] {
            let mut entries = entries(&[
                ("a", "pause: scale-down"),
                ("b", "{pause: all, group: spot, until: '2030-01-01T00:00:00Z', by: alice}"),
            ]);
            let names = GroupNames::new([("eks-spot-1", Some("spot"))].into_iter());
            let resumption = Resumption { scope, groups: group.into_iter().map(Name::new).collect(), names };
            resumption.apply(&mut entries, &[], "bob").unwrap();
            assert_eq!(in_force(&entries), expected, "{scope:?} {group:?}");
            assert_eq!(entries.open(&[]).iter().any(|entry| resumption.is_held_back_by(&entry.control)), is_held_back);
        }
    }
}
