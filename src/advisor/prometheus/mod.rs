//! Asks Prometheus for what containers have used, and for what workloads have requested.
//!
//! Every error is a sentence for the user that names the cause, since the commands go on without the answer.

mod demand;
mod tls;
mod usage;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io::BufReader;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use tideline_core::explain::span;
use tideline_core::model::Name;
use tideline_input::files::source::Source;
use tideline_input::flags::PrometheusSettings;
use ureq::http::{HeaderValue, Response, StatusCode};
use ureq::{Agent, Body};

pub use self::demand::{DemandHistory, Level};
pub use self::usage::{ContainerUsage, PodUsage, UsageHistory};

const DAY: i64 = 24 * 3600;
/// How far back the history goes. Each day is asked for by itself, to stay within Prometheus's limit on samples.
pub const DAYS: i64 = 7;
const MAX_ANSWER_BYTES: u64 = 1 << 30;

pub struct Prometheus<'s> {
    settings: &'s PrometheusSettings,
    agent: Agent,
    authorization: Option<HeaderValue>,
    /// The moment at which every query ends, in Unix seconds.
    now: i64,
    /// A failure that any further query would meet too, so that none is sent.
    lasting_failure: OnceCell<String>,
}

/// One series of an answer.
#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<Name, Name>,
    /// An instant query has this sample, and a range query has `values`.
    value: Option<(f64, Number)>,
    #[serde(default)]
    values: Vec<(f64, Number)>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Name")]
struct Number(f64);

#[derive(Deserialize)]
struct Answer {
    status: Name,
    data: Option<Data>,
    #[serde(default)]
    error: String,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

impl TryFrom<Name> for Number {
    type Error = std::num::ParseFloatError;

    fn try_from(text: Name) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl Number {
    /// Prometheus also has NaN and infinities, which are no amount of anything.
    fn amount(self) -> Option<f64> {
        Some(self.0).filter(|amount| (0.0..1e18).contains(amount))
    }
}

impl Series {
    fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", Name::as_str)
    }

    fn amount(&self) -> Option<f64> {
        self.value?.1.amount()
    }
}

impl<'s> Prometheus<'s> {
    /// Fails if a file that the flags name cannot be used. Nothing is sent yet.
    pub fn new(settings: &'s PrometheusSettings) -> Result<Self> {
        let config = Agent::config_builder()
            .timeout_global(Some(settings.timeout))
            .http_status_as_error(false)
            // A redirect mostly leads to a login page, and would take the headers to another host.
            .max_redirects(0)
            .user_agent(concat!("tideline/", env!("CARGO_PKG_VERSION")));
        let token = |file| {
            let token = Source::read(file)?.text;
            ensure!(!token.trim().is_empty(), "it is empty");
            format!("Bearer {}", token.trim()).parse().ok().context("it must hold the token alone, on one line")
        };
        Ok(Self {
            settings,
            agent: tls::configure(config, settings)?.build().into(),
            authorization: settings.token_file.as_deref().map(token).transpose().context("--prometheus-token-file")?,
            now: jiff::Timestamp::now().as_second(),
            lasting_failure: OnceCell::new(),
        })
    }

    /// Returns a selector for the metric, with `matchers` and those of `--prometheus-label`.
    fn select(&self, metric: &str, matchers: &str) -> String {
        // A JSON string is also a PromQL one.
        let own = self.settings.labels.iter().map(|(key, value)| format!("{key}={}", serde_json::json!(value)));
        let all = Vec::from_iter(own.chain((!matchers.is_empty()).then(|| matchers.into())));
        format!("{metric}{{{}}}", all.join(","))
    }

    fn query(&self, query: &str, at: i64) -> Result<Vec<Series>> {
        self.ask("query", &[("query", query), ("time", &at.to_string())])
    }

    fn query_range(&self, query: &str, [start, end, step]: [i64; 3]) -> Result<Vec<Series>> {
        let [start, end, step] = [start, end, step].map(|seconds| seconds.to_string());
        self.ask("query_range", &[("query", query), ("start", &start), ("end", &end), ("step", &step)])
    }

    /// The error for a metric of which there is no series.
    fn lacks(&self, metric: &str, exporter: &str) -> anyhow::Error {
        let filter = if self.settings.labels.is_empty() { "" } else { " with the labels of --prometheus-label" };
        anyhow!("{} has no series of {metric}{filter}; it must scrape {exporter}", self.name())
    }

    /// Leaves out the URL's user and password.
    fn name(&self) -> String {
        let address = self.settings.url.authority().map_or("", |authority| authority.as_str());
        format!("Prometheus at {}", address.rsplit('@').next().unwrap_or_default())
    }

    fn ask(&self, endpoint: &str, form: &[(&str, &str)]) -> Result<Vec<Series>> {
        if let Some(failure) = self.lasting_failure.get() {
            bail!("{failure}");
        }
        let lasting =
            |cause: String| anyhow!("{}", self.lasting_failure.get_or_init(|| format!("{} {cause}", self.name())));
        let answer = self.send(endpoint, form).and_then(|response| self.read(response)).map_err(lasting)?;
        ensure!(answer.status == "success", "{} could not answer a query: {:.300}", self.name(), answer.error);
        // Remarks on the query itself begin with "PromQL". Any other warning means that some data is missing.
        if let Some(warning) = answer.warnings.iter().find(|warning| !warning.starts_with("PromQL")) {
            bail!("{} gave only a partial answer: {warning:.300}", self.name());
        }
        Ok(answer.data.map(|data| data.result).unwrap_or_default())
    }

    fn send(&self, endpoint: &str, form: &[(&str, &str)]) -> Result<Response<Body>, String> {
        let base = self.settings.url.to_string();
        let mut request = self.agent.post(format!("{}/api/v1/{endpoint}", base.trim_end_matches('/')));
        for (name, value) in &self.settings.headers {
            request = request.header(name, value);
        }
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        request.send_form(form.iter().copied()).map_err(|error| self.describe(error))
    }

    fn read(&self, response: Response<Body>) -> Result<Answer, String> {
        let status = response.status();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(format!("denied access ({status}); check --prometheus-token-file or --prometheus-header"));
        }
        let body = response.into_body().into_with_config().limit(MAX_ANSWER_BYTES).reader();
        serde_json::from_reader(BufReader::new(body)).map_err(|error| {
            if error.is_io() {
                self.describe(std::io::Error::from(error).into())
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
            ureq::Error::BodyExceedsLimit(_) => {
                "gave an answer above the limit of 1 GiB; choose one cluster with --prometheus-label".into()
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
