//! A CSV file of pods, each with its requests and its times, as steps of a timeline.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;
use serde::Deserialize;
use serde_json::json;
use tideline_cloudprovider::notation::Quantity;
use tideline_core::model::Key;
use tideline_input::files::source::Source;

use super::values::{MAX_DURATION, Span};
use super::{Change, Manifest, ObjectId, PodTimings, Role, Step};

const MAX_PODS: usize = 1_000_000;
/// Titles and notes may stand above the line that names the columns.
const MAX_ROWS_ABOVE_HEADINGS: usize = 20;
const SEPARATORS: [u8; 4] = *b",;\t|";
const NAMES_OF_TOTALS: [&str; 5] = ["total", "totals", "grand total", "subtotal", "sum"];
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
pub fn read(source: &Source, from: Duration, warnings: &mut Vec<String>) -> Result<(Vec<Step>, Duration)> {
    let path = source.path.display();
    ensure!(!source.text.trim().is_empty(), "{path} is empty");
    let line_of = |record: &StringRecord| format!("{path}, line {}", record.position().map_or(0, csv::Position::line));
    let (separator, rows_above, headings) = find_headings(&source.text).with_context(|| {
        format!("{path}: there is no column creation_time; one of the first lines must name the columns")
    })?;
    let columns = Columns::find(&headings).with_context(|| line_of(&headings))?;
    let rows = || records(&source.text, separator).skip(rows_above + 1).filter(|row| !row.iter().all(str::is_empty));
    // Counting is quick, and a pod takes far more memory than its row.
    let count = rows().take(MAX_PODS + 1).count();
    ensure!(count <= MAX_PODS, "{path} has more than the limit of {MAX_PODS} pods");

    let (mut steps, mut end, mut sums) = (Vec::new(), Duration::ZERO, Sums::default());
    for (number, record) in rows().enumerate() {
        let row = Row { record: &record, headings: &headings, separator };
        if row.is_of_totals(&columns, &sums, number + 1 == count) {
            warnings.push(format!("{}: this is a row of totals, and is not played as a pod", line_of(&record)));
            continue;
        }
        sums.add(&row, &columns);
        if let Some((step, ends)) = row.step(&columns, number, from).with_context(|| line_of(&record))? {
            end = end.max(ends);
            steps.push(step);
        }
    }
    ensure!(!steps.is_empty(), "{path} has no pod{}", if from.is_zero() { "" } else { " that is there after `from`" });
    Ok((steps, end))
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).trim(csv::Trim::All).flexible(true);
    // With text in memory and rows of any length, the reader has no way to fail.
    reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok)
}

/// The separator under which a row has the cell `creation_time`, the number of rows above that one, and the row.
fn find_headings(text: &str) -> Option<(u8, usize, StringRecord)> {
    SEPARATORS.into_iter().find_map(|separator| {
        let mut rows = records(text, separator).take(MAX_ROWS_ABOVE_HEADINGS + 1).enumerate();
        let is_headings = |row: &StringRecord| row.iter().any(|cell| names(cell, "creation_time"));
        rows.find(|(_, row)| is_headings(row)).map(|(above, row)| (separator, above, row))
    })
}

fn names(heading: &str, column: &str) -> bool {
    heading.replace([' ', '-'], "_").eq_ignore_ascii_case(column)
}

/// What the rows so far add up to, in the order of [`Columns::numeric`].
#[derive(Default)]
struct Sums {
    rows: usize,
    by_column: [f64; 7],
}

impl Sums {
    fn add(&mut self, row: &Row, columns: &Columns) {
        self.rows += 1;
        for (sum, column) in self.by_column.iter_mut().zip(columns.numeric()) {
            *sum += column.and_then(|at| row.plain_number(at)).unwrap_or(0.0);
        }
    }

    /// Whether the row has requests, and each number in it is the sum of its column.
    fn are_in(&self, row: &Row, columns: &Columns) -> bool {
        let mut cells = self.by_column.iter().zip(columns.numeric()).filter_map(|(sum, at)| Some((sum, at?)));
        let is_sum = |sum: f64, at| row.plain_number(at).is_some_and(|number| (number - sum).abs() <= sum * 1e-9);
        !row.cell(columns.cpu.0).is_empty() && cells.all(|(sum, at)| row.cell(at).is_empty() || is_sum(*sum, at))
    }
}

impl Columns {
    fn numeric(&self) -> [Option<usize>; 7] {
        [
            Some(self.cpu.0),
            Some(self.memory.0),
            self.gpus,
            Some(self.created),
            self.scheduled,
            self.deleted,
            self.duration,
        ]
    }

    fn find(headings: &StringRecord) -> Result<Self> {
        let find = |name: &str| headings.iter().position(|heading| names(heading, name));
        let either = |(scaled, suffix): (&str, &'static str), plain: &str| {
            let found = find(scaled).map(|at| (at, suffix)).or_else(|| Some((find(plain)?, "")));
            found.with_context(|| format!("there is no column {scaled} or {plain}"))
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
    separator: u8,
}

impl Row<'_> {
    /// A pod may be named `total` too, and a row of totals may be labelled in any language, so the numbers count.
    fn is_of_totals(&self, columns: &Columns, sums: &Sums, is_last: bool) -> bool {
        let labels = [self.cell(columns.name.unwrap_or(0)), self.cell(0)];
        let is_total = |label: &&str| NAMES_OF_TOTALS.contains(&label.trim_end_matches(':').to_lowercase().as_str());
        let created = self.plain_number(columns.created);
        match labels.into_iter().find(is_total) {
            Some(label) => {
                let could_name_a_pod = label.bytes().all(|byte| byte.is_ascii_lowercase());
                !could_name_a_pod || created.is_none() || sums.are_in(self, columns)
            }
            // Pods that all start at zero would add up by chance too easily.
            None => is_last && sums.rows >= 2 && created != Some(0.0) && sums.are_in(self, columns),
        }
    }

    /// `None` for a pod that has ended by `from`.
    fn step(&self, columns: &Columns, number: usize, from: Duration) -> Result<Option<(Step, Duration)>> {
        let surplus = self.record.iter().skip(self.headings.len()).any(|cell| !cell.is_empty());
        ensure!(!surplus, "it has more cells than there are columns; put a cell that holds the separator in quotes");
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
        let name = columns.name.map(|at| self.cell(at)).filter(|name| !name.is_empty());
        let name = format!("{}-{}", name.unwrap_or("pod"), number + 1);
        let wants_gpus =
            requests[GPU].as_str().and_then(|it| it.parse::<Quantity>().ok()).is_some_and(|it| it.units() > 0);
        let tolerations = Vec::from_iter(wants_gpus.then(|| json!({"key": GPU, "operator": "Exists"})));
        let spec =
            json!({"containers": [{"name": "main", "resources": {"requests": requests}}], "tolerations": tolerations});
        let manifest = Manifest {
            json: json!({"metadata": {"name": name, "namespace": "trace"}, "spec": spec}),
            id: ObjectId { kind: "Pod", key: Key::new("trace", name) },
            role: Role::Pod,
            timings: PodTimings { run_time, ..PodTimings::default() },
        };
        Ok(Some((Step { at, every: None, changes: vec![Change::Apply(manifest)] }, at + run_time.unwrap_or_default())))
    }

    fn cell(&self, at: usize) -> &str {
        self.record.get(at).unwrap_or_default()
    }

    fn complain(&self, at: usize, expected: &str) -> anyhow::Error {
        anyhow!("{}: expected {expected}, not {:?}", &self.headings[at], self.cell(at))
    }

    /// Where semicolons separate the cells, a comma is a decimal mark.
    fn plain_number(&self, at: usize) -> Option<f64> {
        let number = match self.separator {
            b';' => self.cell(at).replace(',', ".").parse(),
            _ => self.cell(at).parse(),
        };
        number.ok().filter(|number| (0.0..1e15).contains(number))
    }

    /// Refuses a number such as `1.200` where a spreadsheet may have meant 1200: between semicolons, which go with that
    /// way of writing, and between tabs or bars in a column that is counted in whole units.
    fn number(&self, at: usize, is_whole: bool) -> Result<Option<f64>> {
        let may_be_grouped = self.separator == b';' || self.separator != b',' && is_whole;
        let looks_grouped =
            |(whole, rest): (&str, &str)| (1..=3).contains(&whole.len()) && whole != "0" && rest.len() == 3;
        let number = self.plain_number(at);
        if number.is_some() && may_be_grouped && self.cell(at).split_once(['.', ',']).is_some_and(looks_grouped) {
            bail!(
                "{}: {:?} may have a thousands separator or a decimal mark; remove the separator, or add a fourth decimal",
                &self.headings[at],
                self.cell(at)
            );
        }
        Ok(number)
    }

    fn time(&self, at: Option<usize>) -> Result<Option<Duration>> {
        let Some(at) = at.filter(|at| !self.cell(*at).is_empty()) else { return Ok(None) };
        let time = self.number(at, false)?.map(Duration::from_secs_f64).filter(|time| *time <= MAX_DURATION);
        time.map(Some).ok_or_else(|| self.complain(at, "seconds from the start of the trace, up to a year"))
    }

    fn amount(&self, (at, suffix): (usize, &str)) -> Result<String> {
        let text =
            self.number(at, !suffix.is_empty())?.map_or_else(|| self.cell(at).to_owned(), |number| number.to_string())
                + suffix;
        let is_valid = text.starts_with(|c: char| c.is_ascii_digit()) && text.parse::<Quantity>().is_ok();
        if is_valid {
            Ok(text)
        } else {
            Err(self.complain(at, "a number without separators, or a quantity such as 500m"))
        }
    }
}
