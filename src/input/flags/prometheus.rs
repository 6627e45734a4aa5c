//! The flags that say how to reach Prometheus. They may hold secrets, so they are not settings, which get published.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};

use super::error::Error;
use super::formats;
use super::values::Values;

/// The flags that say how to ask Prometheus, and so do nothing without its URL.
const PROMETHEUS_OPTIONS: [&str; 5] =
    ["prometheus-token-file", "prometheus-header", "prometheus-ca-file", "prometheus-label", "prometheus-timeout"];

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

pub fn warnings(values: &Values) -> Vec<String> {
    let unused = PROMETHEUS_OPTIONS.iter().filter(|flag| values.is_given(flag) && !values.is_given("prometheus-url"));
    unused.map(|flag| format!("--{flag} has no effect without --prometheus-url")).collect()
}

pub fn settings(values: &Values) -> Result<Option<PrometheusSettings>, Error> {
    values.is_given("prometheus-url").then(|| read(values)).transpose()
}

/// The URL and the headers may hold secrets, so no error repeats them.
fn read(values: &Values) -> Result<PrometheusSettings, Error> {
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
