//! `tideline drain`, with `--wait` and `--cancel`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tideline_core::explain::span;
use tideline_core::model::Request;
use tideline_core::planner::ControlState;
use tideline_core::text::some_of;
use tideline_output::print_to_stderr;
use tideline_output::wrap::{hanging, paragraph};
use tokio::time::{Instant, sleep};

use super::entries::Entry;
use super::outcome::{Outcome, Standing, Verdict, sentence};
use super::session::{Session, quoted};
use super::targets::Node;

/// The controller writes its status at most this often.
const PROGRESS_POLL: Duration = Duration::from_secs(1);

pub async fn drain(session: &mut Session<'_>, typed: &str, waits: bool) -> Result<Outcome> {
    let began = Instant::now();
    let node = Node::find(&session.published.api, typed, session.matching()).await?;
    ensure_is_managed(session, &node)?;
    let control = session.control(Request::Drain { node: node.name.clone(), instance: Some(node.instance.clone()) });
    let is_for_node = |entry: &Entry| {
        drained(entry)
            .is_some_and(|it| it.name == node.name && (it.instance.is_empty() || it.instance == node.instance))
    };
    session
        .edit(|entries, reports| match entries.open(reports).into_iter().find(is_for_node) {
            Some(earlier) => Ok(vec![earlier]),
            None => Ok(vec![entries.add(control.clone())?]),
        })
        .await?;
    let entry = session.own()[0].clone();
    if entry.control.at != control.at && control.origin.reason.is_some() {
        session.notes.push("this drain had been asked for already, and keeps its first reason".into());
    }

    let mut outcome = session.confirm().await;
    let this_drain = format!("drain node/{}", quoted(&node.name));
    let cancel = session.suggest(&format!("{this_drain} --cancel"));
    if waits && outcome.result == Verdict::Ok {
        show(&paragraph(&format!(
            "Waiting for {}. Ctrl-C ends only the waiting, and {cancel} the drain.",
            entry.control
        )));
        follow(session, &entry, &node, &mut outcome, began).await;
    }
    if outcome.has(ControlState::Withdrawn) {
        outcome.fail(Verdict::Failed, "the node stays".into());
    } else if !outcome.has(ControlState::Done) {
        let wait = session.suggest(&format!("{this_drain} --wait"));
        outcome.advise(format!("To follow it, run {wait}."));
        outcome.advise(format!("To take it back, run {cancel}."));
    }
    Ok(outcome)
}

/// A drain ends with the instance's termination, which Tideline does only in its own groups.
fn ensure_is_managed(session: &Session<'_>, node: &Node) -> Result<()> {
    let advice = "so Tideline cannot remove it; `kubectl drain` empties such a node";
    ensure!(!node.instance.is_empty(), "node {} has no instance in its providerID, {advice}", node.name);
    let Ok(published) = session.published.groups() else { return Ok(()) };
    if published.has_names_only || session.published.absence().is_some() {
        return Ok(());
    }
    let (groups, _) = published.unpack();
    let is_managed = groups.iter().flat_map(|group| &group.instances).any(|instance| instance.id == node.instance);
    ensure!(
        is_managed,
        "node {} is in no group that Tideline manages, or has only just joined one, {advice}",
        node.name
    );
    Ok(())
}

/// Prints each change until the drain is over or the time is up. It outlasts restarts of the controller and outages.
async fn follow(session: &mut Session<'_>, entry: &Entry, node: &Node, outcome: &mut Outcome, began: Instant) {
    let mut last_line = String::new();
    let mut trouble = None;
    while !outcome.controls[0].state.is_some_and(ControlState::is_over) {
        let standing = &mut outcome.controls[0];
        let line = match (trouble.or_else(|| session.published.absence()), standing.state) {
            (Some(trouble), _) => format!("no news: {trouble}"),
            (None, Some(ControlState::Blocked)) => format!("blocked: {}", standing.progress()),
            (None, _) => standing.progress(),
        };
        if line != last_line {
            let elapsed = span(Duration::from_secs(began.elapsed().as_secs()));
            show(&hanging(&format!("{elapsed:>7}  "), &sentence(&line)));
            last_line = line;
        }
        if let Some(timeout) = session.command.timeout.filter(|timeout| began.elapsed() >= *timeout) {
            return outcome.fail(
                Verdict::TimedOut,
                format!("the node is still there after {}, and the drain goes on", span(timeout)),
            );
        }
        sleep(PROGRESS_POLL).await;
        trouble = look_again(session, entry, node, standing).await.err().map(|error| format!("{error:#}"));
    }
}

async fn look_again(session: &mut Session<'_>, entry: &Entry, node: &Node, standing: &mut Standing) -> Result<()> {
    session.refresh().await?;
    if entry.report(&session.reports).is_some() {
        standing.update(entry, &session.reports, true);
        return Ok(());
    }
    // A controller that is starting has no reports yet, so only the ConfigMap shows whether the drain still stands.
    session.store.read().await?;
    if !session.store.entries.open(&[]).contains(entry) {
        let is_gone = Node::read(&session.published.api, &node.name, session.matching()).await?.as_ref() != Some(node);
        let (state, detail) =
            if is_gone { (ControlState::Done, "the node is gone") } else { (ControlState::Withdrawn, "") };
        *standing = Standing { state: Some(state), detail: detail.into(), ..Standing::unconfirmed(entry) };
    }
    Ok(())
}

/// Progress goes to standard error, so that standard output has only the result.
fn show(lines: &str) {
    lines.lines().for_each(print_to_stderr);
}

pub async fn cancel(session: &mut Session<'_>, typed: &str) -> Result<Outcome> {
    let user = session.user();
    session
        .edit(|entries, reports| {
            let open = entries.open(reports);
            let drains = Vec::from_iter(open.iter().filter_map(|entry| Some((entry, drained(entry)?))));
            let named = Vec::from_iter(drains.iter().filter(|(_, node)| node.is_called(typed)));
            match (&named[..], &drains[..]) {
                ([], []) => bail!("no drain of node {typed:?} is under way, nor of any other"),
                ([], _) => bail!(
                    "no drain of node {typed:?} is under way, only of {}",
                    some_of(drains.iter().map(|(_, node)| &node.name))
                ),
                _ => named.iter().map(|(entry, _)| entries.end(entry, &user)).collect(),
            }
        })
        .await?;
    let mut outcome = session.confirm().await;
    if outcome.has(ControlState::Done) {
        outcome.fail(Verdict::Failed, "it is too late to take it back".into());
    }
    Ok(outcome)
}

/// The node that an entry drains, if it is a drain.
fn drained(entry: &Entry) -> Option<Node> {
    let Request::Drain { node, instance } = &entry.control.request else { return None };
    Some(Node { name: node.clone(), instance: instance.clone().unwrap_or_default() })
}
