//! A blocking client of Prometheus's query API, for the advisor and for signals.
//!
//! This crate is internal to Tideline. Its API may change in any release.

mod signal;
mod tls;

use std::io::BufReader;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tideline_core::explain::span;
use tideline_input::files::source::Source;
use tideline_input::flags::PrometheusSettings;
use ureq::http::{HeaderValue, Response, StatusCode};
use ureq::{Agent, Body};

/// The way to one Prometheus.
pub struct Client {
    settings: PrometheusSettings,
    agent: Agent,
}

/// Why a query has no result, as a clause for the user that names the cause.
pub enum Failure {
    /// Any other query would fail in the same way.
    OfTheServer(String),
    OfTheQuery(String),
}

/// The most that is read of an answer.
#[derive(Clone, Copy)]
pub struct Limit {
    pub bytes: u64,
    /// The limit in words, and how to keep within it.
    pub advice: &'static str,
}

#[derive(Deserialize)]
struct Answer<T> {
    status: String,
    data: Option<Data<T>>,
    #[serde(default)]
    error: String,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data<T> {
    result: T,
}

impl Client {
    /// Fails if a file that the flags name cannot be used. Nothing is sent yet.
    pub fn new(settings: &PrometheusSettings) -> Result<Self> {
        let config = Agent::config_builder()
            .timeout_global(Some(settings.timeout))
            .http_status_as_error(false)
            // A redirect mostly leads to a login page, and would take the headers to another host.
            .max_redirects(0)
            .user_agent(concat!("tideline/", env!("CARGO_PKG_VERSION")));
        let client = Self { settings: settings.clone(), agent: tls::configure(config, settings)?.build().into() };
        client.authorization()?;
        Ok(client)
    }

    /// Leaves out the URL's user and password.
    pub fn name(&self) -> String {
        let address = self.settings.url.authority().map_or("", |authority| authority.as_str());
        format!("Prometheus at {}", address.rsplit('@').next().unwrap_or_default())
    }

    /// Posts the form to an endpoint below `/api/v1`, and returns the answer's `result`.
    pub fn ask<T: DeserializeOwned + Default>(
        &self,
        endpoint: &str,
        form: &[(&str, &str)],
        limit: Limit,
    ) -> Result<T, Failure> {
        let name = self.name();
        let answer = self.send(endpoint, form).and_then(|response| self.read::<T>(response, limit));
        let answer = answer.map_err(|cause| Failure::OfTheServer(format!("{name} {cause}")))?;
        if answer.status != "success" {
            return Err(Failure::OfTheQuery(format!("{name} could not answer a query: {:.300}", answer.error)));
        }
        // Remarks on the query itself begin with "PromQL". Any other warning means that some data is missing.
        if let Some(warning) = answer.warnings.iter().find(|warning| !warning.starts_with("PromQL")) {
            return Err(Failure::OfTheQuery(format!("{name} gave only a partial answer: {warning:.300}")));
        }
        Ok(answer.data.map(|data| data.result).unwrap_or_default())
    }

    /// The file is read for each query, as the kubelet replaces a ServiceAccount's token within the hour.
    fn authorization(&self) -> Result<Option<HeaderValue>> {
        let token = |file| {
            let token = Source::read(file)?.text;
            ensure!(!token.trim().is_empty(), "it is empty");
            format!("Bearer {}", token.trim()).parse().ok().context("it must hold the token alone, on one line")
        };
        self.settings.token_file.as_deref().map(token).transpose().context("--prometheus-token-file")
    }

    fn send(&self, endpoint: &str, form: &[(&str, &str)]) -> Result<Response<Body>, String> {
        let base = self.settings.url.to_string();
        let mut request = self.agent.post(format!("{}/api/v1/{endpoint}", base.trim_end_matches('/')));
        for (name, value) in &self.settings.headers {
            request = request.header(name, value);
        }
        if let Some(authorization) = self.authorization().map_err(|error| format!("cannot be asked: {error:#}"))? {
            request = request.header("Authorization", authorization);
        }
        request.send_form(form.iter().copied()).map_err(|error| self.describe(error))
    }

    fn read<T: DeserializeOwned>(&self, response: Response<Body>, limit: Limit) -> Result<Answer<T>, String> {
        let status = response.status();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(format!("denied access ({status}); check --prometheus-token-file or --prometheus-header"));
        }
        let body = response.into_body().into_with_config().limit(limit.bytes).reader();
        serde_json::from_reader(BufReader::new(body)).map_err(|error| {
            if error.is_io() {
                match std::io::Error::from(error).into() {
                    ureq::Error::BodyExceedsLimit(_) => format!("gave an answer above the limit of {}", limit.advice),
                    error => self.describe(error),
                }
            } else if error.is_eof() && status.is_success() {
                "gave only a partial answer, which breaks off".into()
            } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                format!("answered {status}; try again later")
            } else {
                format!("did not answer as its API does ({status}); --prometheus-url must be what comes before /api/v1")
            }
        })
    }

    fn describe(&self, error: ureq::Error) -> String {
        match error {
            ureq::Error::Timeout(_) => {
                format!("timed out, with no answer within {}; raise --prometheus-timeout", span(self.settings.timeout))
            }
            ureq::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                "gave only a partial answer, which breaks off".into()
            }
            error if error.to_string().contains("certificate") => {
                format!("is not trusted ({error}); give its authority with --prometheus-ca-file")
            }
            error => format!("cannot be reached ({error}); check --prometheus-url"),
        }
    }
}
