//! The arguments of `cost` and `advise`.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use serde::Serialize;
use tideline_core::text::suggestion;

use super::error::Error;
use super::formats;
use super::values::Values;

/// The flags that say how to ask Prometheus, and so do nothing without its URL.
const PROMETHEUS_OPTIONS: [&str; 5] =
    ["prometheus-token-file", "prometheus-header", "prometheus-ca-file", "prometheus-label", "prometheus-timeout"];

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

/// How to reach Prometheus.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrometheusSettings {
    /// What comes before `/api/v1`. It may hold a user and a password.
    pub url: Uri,
    pub token_file: Option<PathBuf>,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub ca_file: Option<PathBuf>,
    /// The labels that every series must have.
    pub labels: Vec<(String, String)>,
    pub timeout: Duration,
}

pub fn cost(values: &Values) -> Result<FinanceQuestion, Error> {
    question(Subject::Cost(values.read("by", split)?), values)
}

pub fn advice(values: &Values) -> Result<FinanceQuestion, Error> {
    let kinds = values.read_each("kinds", advice_kind)?;
    question(Subject::Advice(if kinds.is_empty() { AdviceKind::ALL.into() } else { kinds }), values)
}

pub fn warnings(values: &Values) -> Vec<String> {
    let unused = PROMETHEUS_OPTIONS.iter().filter(|flag| values.is_given(flag) && !values.is_given("prometheus-url"));
    unused.map(|flag| format!("--{flag} has no effect without --prometheus-url")).collect()
}

fn question(subject: Subject, values: &Values) -> Result<FinanceQuestion, Error> {
    let prometheus = values.is_given("prometheus-url").then(|| prometheus(values)).transpose()?;
    Ok(FinanceQuestion { subject, prometheus, report: values.optional("report") })
}

/// The URL and the headers may hold secrets, so no error repeats them.
fn prometheus(values: &Values) -> Result<PrometheusSettings, Error> {
    let expected = |flag: &str, what: &str| Error::Invalid(format!("--{flag}: expected {what}"));
    let is_a_base = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
    let url = values.text("prometheus-url").parse().ok().filter(is_a_base);
    let header = |text: &String| {
        let (name, value) = text.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let headers = values.list("prometheus-header").iter().map(header).collect::<Option<_>>();
    Ok(PrometheusSettings {
        url: url.ok_or_else(|| expected("prometheus-url", "a URL without a query, such as http://localhost:9090"))?,
        token_file: values.optional("prometheus-token-file"),
        headers: headers.ok_or_else(|| expected("prometheus-header", "NAME:VALUE, such as X-Scope-OrgID:prod"))?,
        ca_file: values.optional("prometheus-ca-file"),
        labels: values.read_each("prometheus-label", label)?,
        timeout: values.read("prometheus-timeout", formats::time_span)?,
    })
}

fn label(text: &str) -> Result<(String, String), String> {
    let is_a_name = |key: &str| {
        key.starts_with(|first: char| !first.is_ascii_digit())
            && key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    match text.split_once('=') {
        Some((key, value)) if is_a_name(key) => Ok((key.into(), value.into())),
        _ => Err("expected a label's name and its value, such as cluster=prod".into()),
    }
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
