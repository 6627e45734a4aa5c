//! `tideline explain node/NAME` for a node that has gone. The answer comes from the history, and needs no call to AWS.

use std::fmt::{self, Formatter};
use tideline_input::settings::Provider;

use anyhow::Result;
use serde::Serialize;
use serde_json::value::RawValue;
use tideline_core::decode::decode;
use tideline_core::explain::age;
use tideline_core::model::{self, Name, Object, Time};
use tideline_core::text::is_plain_word;
use tideline_input::flags::Invocation;
use tideline_output::table::Table;
use tideline_output::{Printout, print_notes, wrap};

use super::answer::{Answer, render};
use super::history;
use super::live::block_on;
use crate::client::published::{Published, now};
use crate::client::{Api, RequestClass};
use crate::history::{Entry, FEW_PODS, History, Kind};

const MAX_EARLIER_HOLDERS: usize = 3;

/// What the history knows of a name.
enum Lookup {
    /// The node has gone, and this is the answer.
    Gone(Printout),
    /// The cluster may have such a node. The note is about one that had the name before.
    Present(Option<String>),
    /// No node has this name, though it may be an instance's id. The note says how far the history was searched.
    Unknown(String),
}

/// The fields before `gone` are those that a node in the cluster has too.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GoneNode<'a> {
    node: &'a str,
    verdict: String,
    group: &'a str,
    group_short_name: &'a str,
    utilization: f64,
    summary: String,
    reasons: [(); 0],
    gone: &'a Entry,
    /// The other entries about the same instance.
    history: Vec<&'a Entry>,
    #[serde(skip)]
    provider: Provider,
}

/// Answers from the history if `name` is that of a node or an instance that has gone, and else with `explain_present`.
pub fn explain(
    name: &str,
    invocation: &Invocation,
    explain_present: impl FnOnce(&Invocation) -> Result<Printout>,
) -> Result<Printout> {
    match block_on(look_up(name, invocation))? {
        Lookup::Gone(answer) => Ok(answer),
        Lookup::Present(note) => {
            let mut invocation = invocation.clone();
            invocation.warnings.extend(note);
            explain_present(&invocation)
        }
        Lookup::Unknown(note) => explain_present(invocation).inspect_err(|_| print_notes(&[note])),
    }
}

async fn look_up(name: &str, invocation: &Invocation) -> Result<Lookup> {
    // A node that is present can be explained without any autoscaler.
    let Ok(published) = Published::find(invocation).await else { return Ok(Lookup::Present(None)) };
    let provider = published.provider(invocation);
    let history = history::stored_in(&published);
    let entries = history.as_ref().map_or(&[][..], History::entries);
    let mut departures = entries.iter().rev().filter(|it| it.kind().is_departure() && it.is_about_node(name));
    let Some(last) = departures.next() else {
        return Ok(match (instance_of(name, &published.api, provider).await, &history) {
            (Ok(None), Ok(history)) => {
                Lookup::Unknown(format!("the history goes back to {}, and has no such node", history.since()))
            }
            (Ok(None), Err(error)) => Lookup::Unknown(format!("nodes that have gone are unknown, as {error:#}")),
            _ => Lookup::Present(None),
        });
    };
    let mut notes = [&invocation.warnings[..], &published.notes].concat();
    match instance_of(&last.node, &published.api, provider).await {
        Ok(None) => {}
        // A Node that was only deleted may register again.
        Ok(Some(instance)) if instance == last.instance && last.kind() == Kind::Vanished => {
            return Ok(Lookup::Present(Some(format!("this node left the cluster at {}, and has come back", last.at))));
        }
        // AWS may stop an instance and start it again.
        Ok(Some(instance)) if instance == last.instance && last.kind() == Kind::Vacated => {
            let note = format!("Tideline drained this node at {}, as {}", last.at, last.why_removed());
            return Ok(Lookup::Present(Some(note)));
        }
        Ok(Some(instance)) if instance == last.instance => notes.push("its Node has not been deleted yet".into()),
        Ok(Some(instance)) if last.instance == name => {
            notes.push(format!("its name has passed to the node of instance {instance}"));
        }
        Ok(Some(_)) => return Ok(Lookup::Present(Some(earlier_holder(last)))),
        Err(error) => notes.push(format!("cannot check whether another node has its name now: {error:#}")),
    }
    notes.extend(departures.filter(|it| it.instance != last.instance).take(MAX_EARLIER_HOLDERS).map(earlier_holder));
    render(&GoneNode::of(last, entries, provider, now()), notes, invocation.output).map(Lookup::Gone)
}

/// The instance of the node that has this name now, if there is one.
async fn instance_of(node: &str, api: &Api, provider: Provider) -> Result<Option<Name>> {
    // The name goes into a path, and no node has a name of another form.
    if !is_plain_word(node) {
        return Ok(None);
    }
    let json: Box<RawValue> = match api.get(RequestClass::Action, &format!("/api/v1/nodes/{node}")).await {
        Err(error) if error.is(404) => return Ok(None),
        read => read?,
    };
    Ok(match decode(model::Kind::Node, json.get().as_bytes())?.object {
        Some(Object::Node(node)) => Some(node.instance_by(provider.capabilities().matching)),
        _ => None,
    })
}

/// On EKS a node is named after its address, which a later node may get.
fn earlier_holder(Entry { instance, at, .. }: &Entry) -> String {
    let command = if is_plain_word(instance) { format!("; see `tideline explain node/{instance}`") } else { "".into() };
    format!("an earlier node with this name went at {at}{command}")
}

impl<'a> GoneNode<'a> {
    fn of(gone: &'a Entry, entries: &'a [Entry], provider: Provider, now: Time) -> Self {
        let ago = age(now - gone.at);
        let summary = match gone.kind() {
            Kind::Vanished => format!("it left the cluster {ago} ago {}", gone.facts.message),
            Kind::Vacated => format!("Tideline drained it {ago} ago, as {}", gone.why_removed()),
            _ => format!("Tideline removed it {ago} ago, as {}", gone.why_removed()),
        };
        let subject =
            if gone.node.is_empty() { format!("Instance {}", gone.instance) } else { format!("Node {}", gone.node) };
        let others = entries.iter().filter(|it| it.instance == gone.instance && !std::ptr::eq(*it, gone));
        Self {
            node: &gone.node,
            verdict: format!("{subject} has gone: {summary}."),
            group: &gone.facts.group,
            group_short_name: gone.short_group(),
            utilization: f64::from(gone.utilization.unwrap_or_default()) / 100.0,
            summary,
            reasons: [],
            gone,
            history: others.collect(),
            provider,
        }
    }

    fn details(&self) -> Table {
        let Entry { at, instance, facts, pod_count, .. } = self.gone;
        let joined = |parts: &[&str]| Vec::from_iter(parts.iter().copied().filter(|it| !it.is_empty())).join(", ");
        let price = facts.cost_per_hour.map(|cost| format!("${:.3} an hour", f64::from(cost)));
        let pods = format!("{} {}", self.gone.fate_of_pods(), self.gone.list_pods(usize::MAX, None));
        let rows = [
            ("When", at.to_string()),
            ("Asked by", facts.by.to_string()),
            ("Group", self.group_short_name.into()),
            ("Instance", joined(&[instance, &facts.instance_type, &facts.zone])),
            ("Price", price.unwrap_or_default()),
            ("Pods", if *pod_count > 0 || facts.kind != Kind::Vanished { pods } else { String::new() }),
        ];
        let mut table = Table::default();
        for (label, value) in rows.iter().filter(|(_, value)| !value.is_empty()) {
            table.row([label, value]);
        }
        table
    }
}

impl Answer for GoneNode<'_> {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", wrap::paragraph(&self.verdict), self.details())?;
        if !self.history.is_empty() {
            write!(f, "\n{}", history::table(&self.history, FEW_PODS, None))?;
        }
        if self.gone.kind() == Kind::Vanished
            && let Ok(group) = shlex::try_quote(self.group)
        {
            let cause = match self.provider {
                Provider::Aws => {
                    format!(
                        "AWS has the cause: `aws autoscaling describe-scaling-activities --auto-scaling-group-name={group}`"
                    )
                }
                Provider::ClusterApi => "the events in the management cluster have the cause.".into(),
                Provider::ExternalGrpc => "the provider's server or its cloud has the cause.".into(),
            };
            let advice = format!(
                "If only its Node was deleted, the API server's audit log says who did that. If its instance was \
                 terminated, {cause}"
            );
            writeln!(f, "\n{}", wrap::paragraph(&advice))?;
        }
        Ok(())
    }
}
