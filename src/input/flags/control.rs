//! The command lines of `pause`, `resume`, `drain`, `retry` and `reserve`, which steer the running autoscaler.

use std::time::Duration;

use tideline_core::model::PauseScope;
use tideline_core::text::suggestion;

use super::error::Error;
use super::formats;
use super::operands::{ObjectKind, kind_and_name};
use super::reserve::{self, Period, Reserved};
use super::subcommands::Subcommand;
use super::table::{self, Effect};
use super::values::Values;

/// A request to the running autoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlCommand {
    pub request: ControlRequest,
    pub reason: Option<String>,
    /// How long to wait for the autoscaler, if the user has said.
    pub timeout: Option<Duration>,
}

/// What is asked for. Groups are named as the user typed them, and no group stands for the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControlRequest {
    Pause {
        scope: PauseScope,
        groups: Vec<String>,
        duration: Option<Duration>,
    },
    Resume {
        scope: PauseScope,
        groups: Vec<String>,
    },
    Drain {
        node: String,
        waits: bool,
    },
    CancelDrain {
        node: String,
    },
    Retry {
        group: String,
        relearns: bool,
    },
    Reserve(Reserved, Period),
    /// The amounts are not given, and do not count.
    CancelReservations(Reserved),
}

/// The settings with which a control finds the autoscaler, or logs its calls.
const SETTINGS_IN_USE: [&str; 10] = [
    "kube-client-burst",
    "kube-client-qps",
    "kubeconfig",
    "kubernetes",
    "leader-elect-resource-name",
    "lease-resource-name",
    "logging-format",
    "namespace",
    "status-config-map-name",
    "v",
];

/// A reason is repeated in events and in the status, so it must be short.
const MAX_REASON_CHARACTERS: usize = 200;

pub fn read(subcommand: &Subcommand, operands: &[&str], values: &Values) -> Result<ControlCommand, Error> {
    // Someone who adds `--dry-run` expects no change, so that flag above all must not be ignored.
    let mut settings = table::with_effect(Effect::Setting).map(|flag| flag.name);
    if let Some(flag) = settings.find(|flag| values.is_given(flag) && !SETTINGS_IN_USE.contains(flag)) {
        let name = subcommand.name;
        return Err(Error::Invalid(format!(
            "--{flag} is a flag of the autoscaler, and `tideline {name}` does not take it"
        )));
    }
    let groups = values.read_each("group", group_name)?;
    let request = match (subcommand.name, operands) {
        ("resume", []) => ControlRequest::Resume { scope: PauseScope::All, groups },
        ("reserve", _) => reserve::read(subcommand, operands, groups, values)?,
        (_, []) => return Err(subcommand.operand_is_missing()),
        ("resume", _) => ControlRequest::Resume { scope: scope(subcommand, operands)?, groups },
        ("pause", _) => {
            let duration = values.read_if_given("for", formats::time_span)?;
            ControlRequest::Pause { scope: scope(subcommand, operands)?, groups, duration }
        }
        ("drain", _) => drain(object_name(subcommand, ObjectKind::Node, operands)?, values)?,
        _ => {
            let group = object_name(subcommand, ObjectKind::Group, operands)?;
            ControlRequest::Retry { group, relearns: values.bool("relearn") }
        }
    };
    let reason = values.read("reason", reason)?;
    Ok(ControlCommand { request, reason, timeout: values.read_if_given("timeout", formats::time_span)? })
}

fn scope(subcommand: &Subcommand, operands: &[&str]) -> Result<PauseScope, Error> {
    if let [_, extra, ..] = operands {
        return Err(subcommand.usage_error(format!("{extra:?} is one argument too many; name a group with --group")));
    }
    let word = operands.concat();
    PauseScope::from_name(&word).ok_or_else(|| {
        let advice = suggestion(&word, PauseScope::ALL.map(PauseScope::name).into_iter());
        Error::Invalid(format!("cannot {} {word:?}{advice}", subcommand.name))
    })
}

fn drain(node: String, values: &Values) -> Result<ControlRequest, Error> {
    if !values.bool("cancel") {
        return Ok(ControlRequest::Drain { node, waits: values.bool("wait") });
    }
    match ["wait", "reason"].into_iter().find(|flag| values.is_given(flag)) {
        Some(flag) => Err(Error::Invalid(format!("--cancel takes a drain back, and does not go with --{flag}"))),
        None => Ok(ControlRequest::CancelDrain { node }),
    }
}

/// Reads `KIND/NAME`, `KIND NAME` or, as `kubectl drain` does, the name alone.
fn object_name(subcommand: &Subcommand, kind: ObjectKind, operands: &[&str]) -> Result<String, Error> {
    let (name, rest) = match (kind_and_name(operands), operands) {
        (Some((named_kind, name, rest)), _) if named_kind == kind => (name, rest),
        (None, [name, rest @ ..]) if !name.contains('/') => (*name, rest),
        _ => return Err(subcommand.usage_error(format!("cannot {} {:?}", subcommand.name, operands.join(" ")))),
    };
    match rest {
        [] => Ok(name.to_owned()),
        [extra, ..] => Err(subcommand.one_argument_too_many(extra)),
    }
}

/// An empty name must not count as no group, or an unset variable would pause or resume the whole cluster.
fn group_name(text: &str) -> Result<String, String> {
    match text.strip_prefix("group/").unwrap_or(text) {
        "" => Err("the name is empty; to mean the whole cluster, leave the flag out".into()),
        name => Ok(name.to_owned()),
    }
}

fn reason(text: &str) -> Result<Option<String>, String> {
    if text.chars().count() > MAX_REASON_CHARACTERS {
        return Err(format!("it may have at most {MAX_REASON_CHARACTERS} characters"));
    }
    Ok(Some(text.trim().to_owned()).filter(|reason| !reason.is_empty()))
}
