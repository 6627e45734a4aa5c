//! Reads a trace, which is a CSV file of pods with their requests and their times, as steps of a timeline.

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

/// The `trace` key of a scenario file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    pub file: String,
    /// The part of the trace before this is skipped.
    #[serde(default)]
    pub from: Span,
}

/// The index of each column.
struct Columns {
    name: Option<usize>,
    cpu: AmountColumn,
    memory: AmountColumn,
    gpus: Option<usize>,
    created: usize,
    scheduled: Option<usize>,
    deleted: Option<usize>,
    duration: Option<usize>,
}

#[derive(Clone, Copy)]
struct AmountColumn {
    index: usize,
    /// The suffix that turns a cell into a Kubernetes quantity, such as `Mi` for the column `memory_mib`.
    suffix: &'static str,
}

/// The row that names the columns.
struct Header {
    separator: u8,
    rows_above: usize,
    headings: StringRecord,
}

/// Returns a step for each pod, and when the last would end if none had to wait.
pub fn read(source: &Source, from: Duration, warnings: &mut Vec<String>) -> Result<(Vec<Step>, Duration)> {
    let path = source.path.display();
    ensure!(!source.text.trim().is_empty(), "{path} is empty");
    let line_of = |record: &StringRecord| format!("{path}, line {}", record.position().map_or(0, csv::Position::line));
    let Header { separator, rows_above, headings } = find_headings(&source.text).with_context(|| {
        format!("{path}: there is no column creation_time; one of the first lines must name the columns")
    })?;
    let columns = Columns::find(&headings).with_context(|| line_of(&headings))?;
    let rows = || records(&source.text, separator).skip(rows_above + 1).filter(|row| !row.iter().all(str::is_empty));
    // Counting is quick, and a pod takes far more memory than its row.
    let count = rows().take(MAX_PODS + 1).count();
    ensure!(count <= MAX_PODS, "{path} has more than the limit of {MAX_PODS} pods");

    let mut steps = Vec::new();
    let mut end = Duration::ZERO;
    let mut sums = Sums::default();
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

/// Tries each separator until one of the first rows has the cell `creation_time`.
fn find_headings(text: &str) -> Option<Header> {
    SEPARATORS.into_iter().find_map(|separator| {
        let mut rows = records(text, separator).take(MAX_ROWS_ABOVE_HEADINGS + 1).enumerate();
        let is_headings = |row: &StringRecord| row.iter().any(|cell| is_heading_of(cell, "creation_time"));
        rows.find(|(_, row)| is_headings(row)).map(|(rows_above, headings)| Header { separator, rows_above, headings })
    })
}

fn is_heading_of(heading: &str, column: &str) -> bool {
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
            *sum += column.and_then(|index| row.plain_number(index)).unwrap_or(0.0);
        }
    }

    /// Whether the row has requests, and each number in it is the sum of its column.
    fn are_in(&self, row: &Row, columns: &Columns) -> bool {
        let mut cells = self.by_column.iter().zip(columns.numeric()).filter_map(|(sum, index)| Some((sum, index?)));
        let is_sum = |sum: f64, index| row.plain_number(index).is_some_and(|number| (number - sum).abs() <= sum * 1e-9);
        !row.cell(columns.cpu.index).is_empty()
            && cells.all(|(sum, index)| row.cell(index).is_empty() || is_sum(*sum, index))
    }
}

impl Columns {
    fn numeric(&self) -> [Option<usize>; 7] {
        [
            Some(self.cpu.index),
            Some(self.memory.index),
            self.gpus,
            Some(self.created),
            self.scheduled,
            self.deleted,
            self.duration,
        ]
    }

    fn find(headings: &StringRecord) -> Result<Self> {
        let find = |name: &str| headings.iter().position(|heading| is_heading_of(heading, name));
        let either = |scaled: &str, suffix: &'static str, plain: &str| match (find(scaled), find(plain)) {
            (Some(index), _) => Ok(AmountColumn { index, suffix }),
            (None, Some(index)) => Ok(AmountColumn { index, suffix: "" }),
            (None, None) => Err(anyhow!("there is no column {scaled} or {plain}")),
        };
        Ok(Self {
            name: find("name"),
            cpu: either("cpu_milli", "m", "cpu")?,
            memory: either("memory_mib", "Mi", "memory")?,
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
    /// Whether this is a spreadsheet's row of totals. A pod may be named `total` too, and a row of totals may be
    /// labelled in any language, so the numbers are checked as well.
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

    /// Returns the step that creates this row's pod, and when the pod would end. Returns `None` if it has ended by
    /// `from`.
    fn step(&self, columns: &Columns, number: usize, from: Duration) -> Result<Option<(Step, Duration)>> {
        let surplus = self.record.iter().skip(self.headings.len()).any(|cell| !cell.is_empty());
        ensure!(!surplus, "it has more cells than there are columns; put a cell that holds the separator in quotes");
        let created = self.time(Some(columns.created))?.with_context(|| self.cell_error(columns.created, "seconds"))?;
        let started = self.time(columns.scheduled)?.unwrap_or(created).max(created);
        let length = match (self.time(columns.duration)?, self.time(columns.deleted)?) {
            (None, Some(deleted)) if deleted < created => bail!("its deletion_time is before its creation_time"),
            (length, deleted) => length.or(deleted.map(|deleted| deleted.saturating_sub(started))),
        };
        let mut requests = json!({"cpu": self.amount(columns.cpu)?, "memory": self.amount(columns.memory)?});
        if let Some(index) = columns.gpus.filter(|index| !self.cell(*index).is_empty()) {
            requests[GPU] = self.amount(AmountColumn { index, suffix: "" })?.into();
        }
        if length.is_some_and(|length| created + length < from) {
            return Ok(None);
        }
        let starts_at = created.saturating_sub(from);
        let elapsed = from.saturating_sub(created);
        let run_time = length.map(|length| length.saturating_sub(elapsed).max(Duration::from_secs(1)));
        // Rows may share a name, and are pods of their own all the same.
        let name = columns.name.map(|index| self.cell(index)).filter(|name| !name.is_empty());
        let name = format!("{}-{}", name.unwrap_or("pod"), number + 1);
        let wants_gpus =
            requests[GPU].as_str().and_then(|text| text.parse::<Quantity>().ok()).is_some_and(|gpus| gpus.units() > 0);
        let tolerations = if wants_gpus { json!([{"key": GPU, "operator": "Exists"}]) } else { json!([]) };
        let spec =
            json!({"containers": [{"name": "main", "resources": {"requests": requests}}], "tolerations": tolerations});
        let manifest = Manifest {
            json: json!({"metadata": {"name": name, "namespace": "trace"}, "spec": spec}),
            id: ObjectId { kind: "Pod", key: Key::new("trace", name) },
            role: Role::Pod,
            timings: PodTimings { run_time, ..PodTimings::default() },
        };
        Ok(Some((
            Step { at: starts_at, every: None, changes: vec![Change::Apply(manifest)] },
            starts_at + run_time.unwrap_or_default(),
        )))
    }

    fn cell(&self, index: usize) -> &str {
        self.record.get(index).unwrap_or_default()
    }

    fn cell_error(&self, index: usize, expected: &str) -> anyhow::Error {
        anyhow!("{}: expected {expected}, not {:?}", &self.headings[index], self.cell(index))
    }

    /// Where semicolons separate the cells, a comma is a decimal mark.
    fn plain_number(&self, index: usize) -> Option<f64> {
        let number = match self.separator {
            b';' => self.cell(index).replace(',', ".").parse(),
            _ => self.cell(index).parse(),
        };
        number.ok().filter(|number| (0.0..1e15).contains(number))
    }

    /// Refuses a number such as `1.200` where a spreadsheet may have meant 1200: between semicolons, which go with that
    /// way of writing, and between tabs or bars in a column that is counted in whole units.
    fn number(&self, index: usize, is_whole: bool) -> Result<Option<f64>> {
        let may_be_grouped = self.separator == b';' || self.separator != b',' && is_whole;
        let looks_grouped =
            |(whole, rest): (&str, &str)| (1..=3).contains(&whole.len()) && whole != "0" && rest.len() == 3;
        let number = self.plain_number(index);
        if number.is_some() && may_be_grouped && self.cell(index).split_once(['.', ',']).is_some_and(looks_grouped) {
            bail!(
                "{}: {:?} may have a thousands separator or a decimal mark; remove the separator, or add a fourth decimal",
                &self.headings[index],
                self.cell(index)
            );
        }
        Ok(number)
    }

    fn time(&self, index: Option<usize>) -> Result<Option<Duration>> {
        let Some(index) = index.filter(|index| !self.cell(*index).is_empty()) else { return Ok(None) };
        let time = self.number(index, false)?.map(Duration::from_secs_f64).filter(|time| *time <= MAX_DURATION);
        time.map(Some).ok_or_else(|| self.cell_error(index, "seconds from the start of the trace, up to a year"))
    }

    fn amount(&self, column: AmountColumn) -> Result<String> {
        let AmountColumn { index, suffix } = column;
        let is_whole = !suffix.is_empty();
        let text = match self.number(index, is_whole)? {
            Some(number) => format!("{number}{suffix}"),
            None => format!("{}{suffix}", self.cell(index)),
        };
        let is_valid = text.starts_with(|c: char| c.is_ascii_digit()) && text.parse::<Quantity>().is_ok();
        if is_valid {
            Ok(text)
        } else {
            Err(self.cell_error(index, "a number without separators, or a quantity such as 500m"))
        }
    }
}
