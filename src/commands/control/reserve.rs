//! `tideline reserve`, with `--cancel`.

use anyhow::{Result, bail, ensure};
use tideline_core::model::{Control, Request, Reservation, Room, Scalable, Time, workload_path};
use tideline_core::planner::{ControlReport, ControlState};
use tideline_core::text::is_plain_word;
use tideline_input::flags::{Period, PeriodEnd, Reserved};

use super::entries::{Entries, Entry};
use super::outcome::{Outcome, Verdict};
use super::session::{Session, quoted};
use super::targets;
use crate::client::RequestClass;
use crate::client::published::now;

pub async fn reserve(session: &mut Session<'_>, reserved: &Reserved, period: Period) -> Result<Outcome> {
    let mut room = room_of(session, reserved);
    check_subject(session, &mut room).await?;
    let until = match period.end {
        PeriodEnd::At(until) => until,
        PeriodEnd::After(length) => Time::from_seconds((period.from.unwrap_or_else(now) + length).seconds()),
    };
    if period.assumes_utc {
        session.notes.push("a time without a zone is taken as UTC; add one, as in +01:00 or [Europe/Berlin]".into());
    }
    ensure!(until > now(), "the reservation would end at {until}, which has passed; check the date and the zone");
    let cancel = session.suggest(&format!("reserve{} --cancel", room.subject_as_arguments(quoted)));
    let control = session.control(Request::Reserve(Reservation { room, from: period.from, until }));
    let mut outcome = session.add_or_correct(&[control], corrects).await?;
    if let Some(estimate) = outcome.controls[0].estimate.clone() {
        let verdict = if outcome.has(ControlState::Blocked) { "" } else { " The groups' maxima allow that." };
        outcome.advise(format!("As the cluster is now, {estimate}.{verdict}"));
    }
    if outcome.has(ControlState::Blocked) {
        outcome.fail(Verdict::Failed, "it stands, and gets as much room as the groups can give".into());
    }
    outcome.advise(format!("To end it sooner, run {cancel}."));
    Ok(outcome)
}

/// Ends every reservation of the workload, or of the totals of the same groups.
pub async fn cancel(session: &mut Session<'_>, reserved: &Reserved) -> Result<Outcome> {
    let mut room = room_of(session, reserved);
    let names = session.published.group_names();
    let with_full_name = |room: &mut Room| {
        if let Room::Totals { group: Some(group), .. } = room {
            *group = names.resolve(group).into();
        }
    };
    with_full_name(&mut room);
    let is_meant = |entry: &Entry| {
        reservation(&entry.control).cloned().is_some_and(|mut other| {
            with_full_name(&mut other.room);
            other.room.has_the_subject_of(&room)
        })
    };
    let user = session.user();
    let end_all = |entries: &mut Entries, reports: &[ControlReport]| {
        entries.open(reports).iter().filter(|entry| is_meant(entry)).map(|entry| entries.end(entry, &user)).collect()
    };
    session.edit(end_all).await?;
    let mut outcome = session.confirm().await;
    if outcome.controls.is_empty() {
        outcome.advise(format!("There is no such reservation to cancel; {} lists them.", session.suggest("status")));
    } else if outcome.result == Verdict::Ok {
        outcome.advise("Nodes that nothing else needs will go as any unneeded node does.".into());
    }
    Ok(outcome)
}

/// If its author reserves the same thing for an overlapping time, that corrects the earlier reservation.
fn corrects(control: &Control, earlier: &Control) -> bool {
    let Some((old, new)) = reservation(earlier).zip(reservation(control)) else { return false };
    let resources = |room: &Room| match room {
        Room::Totals { totals, .. } => Vec::from_iter(totals.iter().map(|total| total.resource)),
        Room::Replicas { .. } => Vec::new(),
    };
    let overlaps = old.from.is_none_or(|from| from < new.until) && new.from.is_none_or(|from| from < old.until);
    control.is_by_the_author_of(earlier)
        && old.room.has_the_subject_of(&new.room)
        && resources(&old.room) == resources(&new.room)
        && overlaps
}

fn reservation(control: &Control) -> Option<&Reservation> {
    if let Request::Reserve(reservation) = &control.request { Some(reservation) } else { None }
}

fn room_of(session: &Session<'_>, reserved: &Reserved) -> Room {
    match reserved {
        Reserved::Totals { group, totals } => {
            Room::Totals { group: group.as_deref().map(Into::into), totals: totals.clone() }
        }
        Reserved::Replicas { kind, name, namespace, replicas } => Room::Replicas {
            namespace: namespace.as_ref().unwrap_or(&session.context_namespace).into(),
            workload: Scalable { kind: kind.to_string().into(), name: name.into() },
            replicas: *replicas,
        },
    }
}

/// Refuses a mistyped name. A group gets the name that people know it by.
async fn check_subject(session: &mut Session<'_>, room: &mut Room) -> Result<()> {
    match room {
        Room::Totals { group: None, .. } => {}
        Room::Totals { group: Some(group), .. } => *group = targets::group(session, group)?,
        Room::Replicas { namespace, workload, .. } => {
            let missing = format!(
                "there is no {} {:?} in namespace {namespace:?}; check the name, and -n",
                workload.kind, workload.name
            );
            let is_plain = is_plain_word(namespace) && is_plain_word(&workload.name);
            let Some(path) = workload_path(namespace, workload).filter(|_| is_plain) else { bail!(missing) };
            match session.published.api.get_raw(RequestClass::Action, &path).await {
                Ok(_) => {}
                Err(error) if error.is(404) => bail!(missing),
                Err(error) => session.notes.push(format!("the workload's name was not checked: {error}")),
            }
        }
    }
    Ok(())
}
