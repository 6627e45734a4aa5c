//! The controls with which an operator steers a running autoscaler: pauses, drains and retries. Each is one entry of
//! the ConfigMap [`CONTROLS_CONFIG_MAP`](super::CONTROLS_CONFIG_MAP).

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::{Name, Time};

/// The key of the ConfigMap that holds the version of its format. Every other key is an entry.
pub const CONTROLS_VERSION_KEY: &str = "version";
pub const CONTROLS_VERSION: &str = "1";
/// Entries beyond this number are not read. What becomes of each is published, and must fit the status ConfigMap.
pub const MAX_CONTROLS: usize = 100;
/// Longer texts are cut to this many characters.
const MAX_REASON_CHARS: usize = 200;
const MAX_USER_CHARS: usize = 100;

/// The entries of the ConfigMap, by key.
pub type Controls = BTreeMap<Name, ControlEntry>;

/// One entry of the ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlEntry {
    Valid(Control),
    Malformed {
        problem: String,
        /// The pause of scale-down that the entry may have been meant to be. It holds until the entry is mended.
        likely_pause: Option<Control>,
    },
}

/// One request of an operator. It is serialised with the fields that an entry has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ControlFields", into = "ControlFields")]
pub struct Control {
    pub request: Request,
    pub origin: Origin,
    /// When it was asked for. This tells a repeated request from the one before.
    pub at: Option<Time>,
    /// Who has taken the request back, if somebody has.
    pub ended_by: Option<String>,
}

/// What a control asks for. A group may be given by its short name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Without a group, the pause covers all groups. Without an end, it lasts until it is taken back.
    Pause { scope: PauseScope, group: Option<Name>, until: Option<Time> },
    /// Cordon the node, make room for its pods, and remove it. `instance` tells it from a later node of the same name.
    Drain { node: Name, instance: Option<Name> },
    /// Forget the group's failures, and with `relearn` what its nodes have shown.
    Retry { group: Name, relearn: bool },
}

/// What a pause stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseScope {
    ScaleDown,
    ScaleUp,
    All,
}

/// Who asked for a control, and why. Both are as the entry states them, and nothing verifies them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub by: Option<String>,
    pub reason: Option<String>,
}

impl PauseScope {
    pub const ALL: [Self; 3] = [Self::ScaleDown, Self::ScaleUp, Self::All];

    pub fn name(self) -> &'static str {
        match self {
            Self::ScaleDown => "scale-down",
            Self::ScaleUp => "scale-up",
            Self::All => "all",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scope| scope.name() == name)
    }

    /// Whether this pause stops all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        self == other || self == Self::All
    }
}

impl Control {
    pub fn new(request: Request) -> Self {
        Self { request, origin: Origin::default(), at: None, ended_by: None }
    }
}

/// A noun phrase, such as `the pause of scale-down in group a until 2026-01-01T10:00:00Z`.
impl Display for Request {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pause { scope, group, until } => {
                let what = if *scope == PauseScope::All { "all scaling" } else { scope.name() };
                write!(f, "the pause of {what}")?;
                if let Some(group) = group {
                    write!(f, " in group {group}")?;
                }
                until.map_or(Ok(()), |until| write!(f, " until {until}"))
            }
            Self::Drain { node, .. } => write!(f, "the drain of node {node}"),
            Self::Retry { group, relearn: false } => write!(f, "the retry of group {group}"),
            Self::Retry { group, relearn: true } => write!(f, "the retry and relearning of group {group}"),
        }
    }
}

/// Text to append to a phrase, such as ` (by alice: load test)`. It is empty if the entry says neither who nor why.
impl Display for Origin {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.by, &self.reason) {
            (Some(by), Some(reason)) => write!(f, " (by {by}: {reason})"),
            (Some(by), None) => write!(f, " (by {by})"),
            (None, Some(reason)) => write!(f, " ({reason})"),
            (None, None) => Ok(()),
        }
    }
}

impl Display for Control {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.request, self.origin)
    }
}

/// A control as it is written, before its fields have been checked against each other.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ControlFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relearn: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<String>,
}

impl ControlFields {
    pub fn origin(&self) -> Origin {
        Origin { by: cut(&self.by, MAX_USER_CHARS), reason: cut(&self.reason, MAX_REASON_CHARS) }
    }

    fn request(&self) -> Result<Request, String> {
        let only_with = [
            ("group", self.group.is_some(), "pause", self.pause.is_some()),
            ("until", self.until.is_some(), "pause", self.pause.is_some()),
            ("instance", self.instance.is_some(), "drain", self.drain.is_some()),
            ("relearn", self.relearn.is_some(), "retry", self.retry.is_some()),
        ];
        let request = match (&self.pause, &self.drain, &self.retry) {
            (Some(scope), None, None) => Request::Pause {
                scope: PauseScope::from_name(scope)
                    .ok_or_else(|| format!("`pause` must be scale-down, scale-up or all, not {scope:?}"))?,
                group: self.group.clone(),
                until: time("until", &self.until)?,
            },
            (None, Some(node), None) => Request::Drain { node: node.clone(), instance: self.instance.clone() },
            (None, None, Some(group)) => Request::Retry { group: group.clone(), relearn: self.relearn == Some(true) },
            _ => return Err("it must have exactly one of the fields `pause`, `drain` and `retry`".into()),
        };
        match only_with.into_iter().find(|(_, is_given, _, is_allowed)| *is_given && !is_allowed) {
            Some((field, _, kind, _)) => Err(format!("`{field}` goes only with `{kind}`")),
            None => Ok(request),
        }
    }
}

impl TryFrom<ControlFields> for Control {
    type Error = String;

    fn try_from(fields: ControlFields) -> Result<Self, String> {
        Ok(Self {
            request: fields.request()?,
            origin: fields.origin(),
            at: time("at", &fields.at)?,
            ended_by: cut(&fields.ended_by, MAX_USER_CHARS),
        })
    }
}

impl From<Control> for ControlFields {
    fn from(Control { request, origin: Origin { by, reason }, at, ended_by }: Control) -> Self {
        let text = |time: Time| time.timestamp().to_string();
        let common = Self { by, reason, at: at.map(text), ended_by, ..Self::default() };
        match request {
            Request::Pause { scope, group, until } => {
                Self { pause: Some(scope.name().into()), group, until: until.map(text), ..common }
            }
            Request::Drain { node, instance } => Self { drain: Some(node), instance, ..common },
            Request::Retry { group, relearn } => {
                Self { retry: Some(group), relearn: relearn.then_some(true), ..common }
            }
        }
    }
}

fn time(field: &str, text: &Option<String>) -> Result<Option<Time>, String> {
    let Some(text) = text else { return Ok(None) };
    match text.parse::<jiff::Timestamp>() {
        Ok(timestamp) => Ok(Some(timestamp.into())),
        Err(_) => Err(format!("`{field}` must be a time with its zone, such as 2027-01-31T18:00:00Z, not {text:?}")),
    }
}

fn cut(text: &Option<String>, max_chars: usize) -> Option<String> {
    Some(text.as_ref()?.trim().chars().take(max_chars).collect::<String>().trim_end().to_owned())
}
