//! The arguments of `cost` and `advise`.

use std::path::PathBuf;

use serde::Serialize;
use tideline_core::text::suggestion;

use super::error::Error;
use super::prometheus::{self, PrometheusSettings};
use super::values::Values;

/// What `cost` or `advise` is asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FinanceQuestion {
    pub subject: Subject,
    pub prometheus: Option<PrometheusSettings>,
    pub report: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Cost(Split),
    /// Advice of these kinds.
    Advice(Vec<AdviceKind>),
}

/// The values of `--by`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Split {
    Namespace,
    Controller,
    Group,
    Label(String),
}

/// The kinds of change that `advise` looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum AdviceKind {
    Flags,
    InstanceType,
    Graviton,
    Spot,
    Requests,
    Blocker,
}

impl AdviceKind {
    pub const ALL: [Self; 6] =
        [Self::Flags, Self::InstanceType, Self::Graviton, Self::Spot, Self::Requests, Self::Blocker];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flags => "flags",
            Self::InstanceType => "instanceType",
            Self::Graviton => "graviton",
            Self::Spot => "spot",
            Self::Requests => "requests",
            Self::Blocker => "blocker",
        }
    }
}

pub fn cost(values: &Values) -> Result<FinanceQuestion, Error> {
    question(Subject::Cost(values.read("by", split)?), values)
}

pub fn advice(values: &Values) -> Result<FinanceQuestion, Error> {
    let kinds = values.read_each("kinds", advice_kind)?;
    question(Subject::Advice(if kinds.is_empty() { AdviceKind::ALL.into() } else { kinds }), values)
}

fn question(subject: Subject, values: &Values) -> Result<FinanceQuestion, Error> {
    let prometheus = prometheus::settings(values)?;
    Ok(FinanceQuestion { subject, prometheus, report: values.optional("report") })
}

fn split(text: &str) -> Result<Split, &'static str> {
    match (text, text.strip_prefix("label:")) {
        ("namespace", _) => Ok(Split::Namespace),
        ("controller", _) => Ok(Split::Controller),
        ("group", _) => Ok(Split::Group),
        (_, Some(key)) if !key.is_empty() => Ok(Split::Label(key.into())),
        _ => Err("expected namespace, controller, group, or label:KEY as in label:team"),
    }
}

fn advice_kind(text: &str) -> Result<AdviceKind, String> {
    let names = AdviceKind::ALL.map(AdviceKind::name);
    let found = AdviceKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
    found.ok_or_else(|| format!("expected one of {}{}", names.join(", "), suggestion(text, names.into_iter())))
}
