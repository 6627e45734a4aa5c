//! Asks Prometheus for what containers have used, and for what workloads have requested.
//!
//! Every error is a sentence for the user that names the cause, since the commands go on without the answer.

mod demand;
mod usage;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use tideline_core::model::Name;
use tideline_input::flags::PrometheusSettings;
use tideline_prometheus::{Client, Failure, Limit};

pub use self::demand::{DemandHistory, Level};
pub use self::usage::{ContainerUsage, PodUsage, UsageHistory};

const DAY: i64 = 24 * 3600;
/// How far back the history goes. Each day is asked for by itself, to stay within Prometheus's limit on samples.
pub const DAYS: i64 = 7;
const LIMIT: Limit = Limit { bytes: 1 << 30, advice: "1 GiB; choose one cluster with --prometheus-label" };

pub struct Prometheus<'s> {
    settings: &'s PrometheusSettings,
    client: Client,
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
        Ok(Self {
            settings,
            client: Client::new(settings)?,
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

    fn name(&self) -> String {
        self.client.name()
    }

    fn ask(&self, endpoint: &str, form: &[(&str, &str)]) -> Result<Vec<Series>> {
        if let Some(failure) = self.lasting_failure.get() {
            bail!("{failure}");
        }
        self.client.ask(endpoint, form, LIMIT).map_err(|failure| match failure {
            Failure::OfTheServer(cause) => anyhow!("{}", self.lasting_failure.get_or_init(|| cause)),
            Failure::OfTheQuery(cause) => anyhow!(cause),
        })
    }
}
