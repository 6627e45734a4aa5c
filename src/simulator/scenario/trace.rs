//! A CSV file of pods, each with its requests and its times, as steps of a timeline.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;
use serde::Deserialize;
use serde_json::json;
use tideline_cloudprovider::notation::Quantity;

use super::values::{LONGEST, Span};
use super::{Change, Habits, Manifest, ObjectId, Role, Step};
use crate::model::Key;
use crate::source::Source;

const MOST_PODS: usize = 1_000_000;
const GPU: &str = "nvidia.com/gpu";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    pub file: String,
    /// The part of the trace before this is skipped.
    #[serde(default)]
    pub from: Span,
}

/// Positions. Each amount comes with the suffix that makes a quantity of it.
struct Columns {
    name: Option<usize>,
    cpu: (usize, &'static str),
    memory: (usize, &'static str),
    gpus: Option<usize>,
    created: usize,
    scheduled: Option<usize>,
    deleted: Option<usize>,
    duration: Option<usize>,
}

/// Returns a step for each pod, and when the last would end if none had to wait.
pub fn read(source: &Source, from: Duration) -> Result<(Vec<Step>, Duration)> {
    let path = source.path.display();
    // A spreadsheet may name its separator in a first line.
    let preamble =
        source.text.split_inclusive('\n').take_while(|line| line.starts_with("sep=") || line.trim().is_empty());
    let (skipped, text) = (preamble.clone().count() as u64, &source.text[preamble.map(str::len).sum::<usize>()..]);
    let heading = text.lines().next().with_context(|| format!("{path} is empty"))?;
    let delimiter =
        [b',', b';', b'\t', b'|'].into_iter().max_by_key(|it| heading.bytes().filter(|byte| byte == it).count());
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter.unwrap_or(b','))
        .trim(csv::Trim::All)
        .flexible(true)
        .from_reader(text.as_bytes());
    let headings = reader.headers()?.clone();
    let columns = Columns::find(&headings).with_context(|| format!("{path}, line {}", skipped + 1))?;
    let (mut steps, mut end) = (Vec::new(), Duration::ZERO);
    for (number, record) in reader.records().enumerate() {
        let record = record.with_context(|| path.to_string())?;
        let place = || format!("{path}, line {}", skipped + record.position().map_or(0, csv::Position::line));
        if record.iter().all(str::is_empty) {
            continue;
        }
        let row = Row { record: &record, headings: &headings, points_may_group: delimiter != Some(b',') };
        ensure!(number < MOST_PODS, "{path} has more than the limit of {MOST_PODS} pods");
        if let Some((step, ends)) = row.step(&columns, number, from).with_context(place)? {
            end = end.max(ends);
            steps.push(step);
        }
    }
    ensure!(!steps.is_empty(), "{path} has no pod{}", if from.is_zero() { "" } else { " that is there after `from`" });
    Ok((steps, end))
}

impl Columns {
    fn find(headings: &StringRecord) -> Result<Self> {
        let find = |name: &str| headings.iter().position(|it| it.replace([' ', '-'], "_").eq_ignore_ascii_case(name));
        let either = |(scaled, suffix): (&str, &'static str), plain: &str| {
            let found = find(scaled).map(|at| (at, suffix)).or_else(|| Some((find(plain)?, "")));
            found.with_context(|| {
                format!("there is no column {scaled} or {plain}; the first line must name the columns")
            })
        };
        Ok(Self {
            name: find("name"),
            cpu: either(("cpu_milli", "m"), "cpu")?,
            memory: either(("memory_mib", "Mi"), "memory")?,
            gpus: find("num_gpu"),
            created: find("creation_time").context("there is no column creation_time")?,
            scheduled: find("scheduled_time"),
            deleted: find("deletion_time"),
            duration: find("duration"),
        })
    }
}

struct Row<'r> {
    record: &'r StringRecord,
    headings: &'r StringRecord,
    /// Where cells are not separated by commas, a spreadsheet may write 1200 as 1.200.
    points_may_group: bool,
}

impl Row<'_> {
    /// `None` for a pod that has ended by `from`.
    fn step(&self, columns: &Columns, number: usize, from: Duration) -> Result<Option<(Step, Duration)>> {
        let surplus = self.record.iter().skip(self.headings.len()).any(|cell| !cell.is_empty());
        ensure!(!surplus, "it has more cells than the first line; put a cell that holds the separator in quotes");
        let created = self.time(Some(columns.created))?.with_context(|| self.complain(columns.created, "seconds"))?;
        let started = self.time(columns.scheduled)?.unwrap_or(created).max(created);
        let length = match (self.time(columns.duration)?, self.time(columns.deleted)?) {
            (None, Some(deleted)) if deleted < created => bail!("its deletion_time is before its creation_time"),
            (length, deleted) => length.or(deleted.map(|deleted| deleted.saturating_sub(started))),
        };
        let mut requests = json!({"cpu": self.amount(columns.cpu)?, "memory": self.amount(columns.memory)?});
        if let Some(at) = columns.gpus.filter(|at| !self.cell(*at).is_empty()) {
            requests[GPU] = self.amount((at, ""))?.into();
        }
        if length.is_some_and(|length| created + length < from) {
            return Ok(None);
        }
        let (at, elapsed) = (created.saturating_sub(from), from.saturating_sub(created));
        let run_time = length.map(|length| length.saturating_sub(elapsed).max(Duration::from_secs(1)));
        // Rows may share a name, and are pods of their own all the same.
        let name = format!("{}-{}", columns.name.map_or("pod", |at| self.cell(at)), number + 1);
        let wants_gpus =
            requests[GPU].as_str().and_then(|it| it.parse::<Quantity>().ok()).is_some_and(|it| it.units() > 0);
        let tolerations = Vec::from_iter(wants_gpus.then(|| json!({"key": GPU, "operator": "Exists"})));
        let spec =
            json!({"containers": [{"name": "main", "resources": {"requests": requests}}], "tolerations": tolerations});
        let manifest = Manifest {
            json: json!({"metadata": {"name": name, "namespace": "trace"}, "spec": spec}),
            id: ObjectId { kind: "Pod", key: Key::new("trace", name) },
            role: Role::Pod,
            habits: Habits { run_time, ..Habits::default() },
        };
        Ok(Some((Step { at, every: None, changes: vec![Change::Apply(manifest)] }, at + run_time.unwrap_or_default())))
    }

    fn cell(&self, at: usize) -> &str {
        self.record.get(at).unwrap_or_default()
    }

    fn complain(&self, at: usize, expected: &str) -> anyhow::Error {
        anyhow!("{}: expected {expected}, not {:?}", &self.headings[at], self.cell(at))
    }

    fn number(&self, at: usize) -> Result<Option<f64>> {
        let is_grouped =
            |(whole, rest): (&str, &str)| (1..=3).contains(&whole.len()) && whole != "0" && rest.len() == 3;
        let number = self.cell(at).parse().ok().filter(|number| (0.0..1e15).contains(number));
        if number.is_some() && self.points_may_group && self.cell(at).split_once('.').is_some_and(is_grouped) {
            return Err(self.complain(at, "a number whose point cannot be a thousands separator"));
        }
        Ok(number)
    }

    fn time(&self, at: Option<usize>) -> Result<Option<Duration>> {
        let Some(at) = at.filter(|at| !self.cell(*at).is_empty()) else { return Ok(None) };
        let time = self.number(at)?.map(Duration::from_secs_f64).filter(|time| *time <= LONGEST);
        time.map(Some).ok_or_else(|| self.complain(at, "seconds from the start of the trace, up to a year"))
    }

    fn amount(&self, (at, suffix): (usize, &str)) -> Result<String> {
        let text = self.number(at)?.map_or_else(|| self.cell(at).to_owned(), |number| number.to_string()) + suffix;
        let is_valid = text.starts_with(|c: char| c.is_ascii_digit()) && text.parse::<Quantity>().is_ok();
        if is_valid {
            Ok(text)
        } else {
            Err(self.complain(at, "a number without separators, or a quantity such as 500m"))
        }
    }
}
