//! What the controls share: who asks, the edit of the ConfigMap, and the wait for the controller's confirmation.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};
use tideline_cloudprovider::NodeMatching;
use tideline_core::explain::span;
use tideline_core::model::{CONTROLS_REPORT_KEY, Control, Origin, Request, Time};
use tideline_core::planner::{ControlReport, ControlState, PublishedControls};
use tideline_input::flags::{ControlCommand, Invocation};
use tideline_output::print_notes;
use tokio::time::{Instant, sleep};

use super::entries::{Entries, Entry};
use super::outcome::{Outcome, Standing, Verdict};
use super::store::Store;
use crate::client::published::{Published, now};
use crate::client::{Api, RequestClass};

const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(10);
const CONFIRMATION_POLL: Duration = Duration::from_millis(200);
/// An autoscaler that has written its status within this time is taken to be running.
const RECENT: Duration = Duration::from_mins(5);

/// One command's connection to the running autoscaler.
pub struct Session<'a> {
    pub command: &'a ControlCommand,
    invocation: &'a Invocation,
    /// The namespace of the kubeconfig's context.
    pub context_namespace: String,
    pub published: Published,
    pub store: Store,
    /// What the controller last said of each entry.
    pub reports: Vec<ControlReport>,
    /// The user's name, if the API server tells it.
    user: Option<String>,
    pub notes: Vec<String>,
    /// The entries that this command has written or follows.
    own: Vec<Entry>,
}

impl<'a> Session<'a> {
    pub async fn open(command: &'a ControlCommand, invocation: &'a Invocation) -> Result<Self> {
        let (api, context_namespace) = Api::connect_for_a_command(invocation).await?;
        let mut published = Published::find_through(&api, invocation).await?;
        let api = api.for_controls();
        let mut notes = std::mem::take(&mut published.notes);
        let user = user_name(&api).await;
        let user = user.map_err(|error| notes.push(format!("the record will not say who asked: {error:#}"))).ok();
        let mut store = Store::new(api, &published.namespace);
        store.read().await?;
        let reports = read_reports(&published)?;
        Ok(Self { command, invocation, context_namespace, published, store, reports, user, notes, own: Vec::new() })
    }

    /// How the controller matches nodes to instances.
    pub fn matching(&self) -> NodeMatching {
        self.published.provider(self.invocation).capabilities().matching
    }

    /// Makes a request the user's.
    pub fn control(&self, request: Request) -> Control {
        let origin = Origin { by: self.user.clone(), reason: self.command.reason.clone() };
        Control { origin, at: Some(now()), ..Control::new(request) }
    }

    /// The name under which the user ends a control. An entry needs one to count as ended.
    pub fn user(&self) -> String {
        self.user.clone().unwrap_or_else(|| "an unknown user".into())
    }

    /// Edits the entries, and deletes those that are over. The edit returns the entries that the command is about.
    pub async fn edit(&mut self, edit: impl Fn(&mut Entries, &[ControlReport]) -> Result<Vec<Entry>>) -> Result<()> {
        let reports = &self.reports;
        let edit = |entries: &mut Entries, store: &Store| {
            // A tool would put its entries back, and a retry would then be made again.
            if store.manager.is_none() {
                entries.delete(|entry| entry.is_over(reports));
            }
            edit(entries, reports)
        };
        self.own = self.store.edit(edit).await?;
        if let Some(tool) = self.store.manager.filter(|_| !self.own.is_empty()) {
            let place = self.store.place();
            self.notes
                .push(format!("{tool} seems to manage {place}, and may undo this; make the change in its source too"));
        }
        Ok(())
    }

    /// Reads what the controller now says.
    pub async fn refresh(&mut self) -> Result<()> {
        self.published.reread().await?;
        self.reports = read_reports(&self.published)?;
        Ok(())
    }

    /// Waits until the controller has reported on each entry of the edit.
    pub async fn confirm(&mut self) -> Outcome {
        let timeout = self.command.timeout.unwrap_or(CONFIRMATION_TIMEOUT);
        let (began, last_write) = (Instant::now(), self.published.written_at());
        let reported_before = Vec::from_iter(self.reports.iter().map(|report| report.entry.clone()));
        let mut standings = Vec::from_iter(self.own.iter().map(Standing::unconfirmed));
        let (mut failure, mut has_warned) = (None, false);
        loop {
            // A controller that has stopped leaves its last reports behind.
            if self.published.absence().is_none() {
                for (entry, standing) in self.own.iter().zip(&mut standings) {
                    standing.update(entry, &self.reports, reported_before.contains(&entry.key));
                }
            }
            if standings.iter().all(Standing::is_confirmed) {
                return Outcome::new(&self.published.namespace, standings);
            }
            if began.elapsed() >= timeout {
                break;
            }
            if began.elapsed() >= CONFIRMATION_TIMEOUT && !std::mem::replace(&mut has_warned, true) {
                print_notes(&[format!("still waiting for a confirmation: {}", self.likely_cause(last_write))]);
            }
            sleep(CONFIRMATION_POLL).await;
            failure = self.refresh().await.err().map(|error| format!("{error:#}"));
        }
        let cause = failure.unwrap_or_else(|| self.likely_cause(last_write));
        let mut outcome = Outcome::new(&self.published.namespace, standings);
        outcome
            .fail(Verdict::Unconfirmed, format!("no controller has confirmed this within {}: {cause}", span(timeout)));
        outcome
            .advise(format!("The change stays in {}, and takes effect once a Tideline reads it.", self.store.place()));
        outcome
    }

    /// Writes pauses or reservations, and waits for their confirmation. A control replaces the open entry that it
    /// `corrects`, if there is one.
    pub async fn add_or_correct(
        &mut self,
        controls: &[Control],
        corrects: fn(&Control, &Control) -> bool,
    ) -> Result<Outcome> {
        let before = self.store.entries.open(&self.reports);
        self.edit(|entries, reports| {
            controls.iter().map(|control| entries.add_or_correct(control, reports, corrects)).collect()
        })
        .await?;
        let mut outcome = self.confirm().await;
        for earlier in before.iter().filter(|earlier| self.own.iter().any(|own| own.key == earlier.key)) {
            outcome.advise(format!("This replaces {}.", earlier.control));
        }
        if outcome.has(ControlState::Expired) {
            outcome.fail(Verdict::Failed, "its end has passed by the autoscaler's clock; check this machine's".into());
        }
        Ok(outcome)
    }

    /// Says why a controller has not confirmed an edit. `last_write` is that of the status before the edit.
    fn likely_cause(&self, last_write: Option<Time>) -> String {
        let place = self.published.place();
        let is_recent = self.published.written_at().is_some_and(|written_at| now() - written_at < RECENT);
        if is_recent && self.published.last_writer().is_none() {
            return format!(
                "Cluster Autoscaler, or a Tideline from before the controls, was the last to write {place}, so it \
                 seems to lead; {} prints the commands for the switch",
                self.suggest("doctor")
            );
        }
        self.published.absence().unwrap_or_else(|| {
            let role = format!("its role may not let it list and watch {}", self.store.place());
            let doctor = self.suggest("doctor");
            if self.published.written_at() != last_write {
                format!("Tideline is running, so {role}; {doctor} checks that")
            } else {
                format!("Tideline may be restarting, or {role}; check its pods, and run {doctor}")
            }
        })
    }

    /// A command for the user to run next, in backticks. It has the flags that choose the same cluster and autoscaler.
    pub fn suggest(&self, arguments: &str) -> String {
        let flags = self.given(&["kubeconfig", "kubernetes", "context", "namespace", "status-config-map-name"]);
        format!("`tideline {arguments}{flags}`")
    }

    /// The same for an edit of the ConfigMap by hand.
    pub fn suggest_an_edit(&self) -> String {
        format!("`{}{}`", self.store.edit_command(), self.given(&["kubeconfig", "context"]))
    }

    /// Those of the named flags that the user gave, each after a space.
    fn given(&self, names: &[&str]) -> String {
        let flags = self.invocation.flags().iter().filter_map(|flag| flag.strip_prefix("--")?.split_once('='));
        let named = flags.filter(|(name, _)| names.contains(name));
        named.map(|(name, value)| format!(" --{name}={}", quoted(value))).collect()
    }

    /// Deletes the command's own entries if they are over, and returns the notes.
    pub async fn close(mut self) -> Vec<String> {
        let over = Vec::from_iter(self.own.iter().filter(|entry| entry.is_over(&self.reports)));
        let delete = |entries: &mut Entries, _: &Store| {
            entries.delete(|entry| over.contains(&entry));
            Ok(())
        };
        if !over.is_empty()
            && let Err(error) = self.store.edit(delete).await
        {
            self.notes.push(format!("an entry that is over stays in place, where it has no effect: {error:#}"));
        }
        self.notes
    }

    pub fn own(&self) -> &[Entry] {
        &self.own
    }
}

/// Quotes a word for a POSIX shell, if it needs that.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), String::from)
}

async fn user_name(api: &Api) -> Result<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let answer: Value = api.write(RequestClass::Action, Method::POST, path, &review).await?;
    let name = answer["status"]["userInfo"]["username"].as_str().filter(|name| !name.trim().is_empty());
    name.map(String::from).context("the API server gives no user name")
}

fn read_reports(published: &Published) -> Result<Vec<ControlReport>> {
    let Some(text) = published.text(CONTROLS_REPORT_KEY) else { return Ok(Vec::new()) };
    // A running controller rewrites a damaged key, and that must not keep anybody from pausing it.
    let value: Value = serde_json::from_str(text).unwrap_or_default();
    let version = value["version"].as_u64().unwrap_or_default();
    ensure!(
        version <= PublishedControls::VERSION.into(),
        "the autoscaler reports on controls in format version {version}, and this release reads version {}; use a \
         newer `tideline` command",
        PublishedControls::VERSION
    );
    Ok(serde_json::from_value(value).map_or(Vec::new(), |published: PublishedControls| published.controls))
}
