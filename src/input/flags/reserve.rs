//! The command line of `reserve`.

use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use tideline_core::model::{MAX_RESERVED_REPLICAS, MainResource, Time, Total, time_zone};

use super::control::ControlRequest;
use super::error::Error;
use super::formats;
use super::operands::{ObjectKind, WorkloadKind, kind_and_name, namespace_and_name};
use super::subcommands::Subcommand;
use super::values::Values;

const TOTALS: [&str; 3] = ["cpu", "memory", "gpu"];

/// What a reservation is for, as the user named it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reserved {
    Replicas { kind: WorkloadKind, name: String, namespace: Option<String>, replicas: u32 },
    Totals { group: Option<String>, totals: Vec<Total> },
}

/// When a reservation holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub from: Option<Time>,
    pub end: PeriodEnd,
    /// Whether a time had no zone, and was taken for UTC.
    pub assumes_utc: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeriodEnd {
    At(Time),
    After(Duration),
}

pub fn read(
    subcommand: &Subcommand,
    operands: &[&str],
    groups: Vec<String>,
    values: &Values,
) -> Result<ControlRequest, Error> {
    let reserved = if operands.is_empty() { totals(groups, values)? } else { replicas(subcommand, operands, values)? };
    if values.bool("cancel") {
        refuse(&["replicas", "cpu", "memory", "gpu", "from", "until", "for", "reason"], "--cancel", values)?;
        return Ok(ControlRequest::CancelReservations(reserved));
    }
    match &reserved {
        Reserved::Replicas { replicas: 0, .. } => Err(invalid("give the number of replicas in all, with --replicas")),
        Reserved::Totals { totals, .. } if totals.is_empty() => {
            Err(invalid("name a workload, as in deployment/web --replicas 40, or give --cpu, --memory or --gpu"))
        }
        _ => Ok(ControlRequest::Reserve(reserved, period(values)?)),
    }
}

fn invalid(mistake: &str) -> Error {
    Error::Invalid(mistake.into())
}

fn refuse(flags: &[&str], beside: &str, values: &Values) -> Result<(), Error> {
    match flags.iter().find(|flag| values.is_given(flag)) {
        Some(flag) => Err(Error::Invalid(format!("--{flag} does not go with {beside}"))),
        None => Ok(()),
    }
}

fn replicas(subcommand: &Subcommand, operands: &[&str], values: &Values) -> Result<Reserved, Error> {
    let (kind, written) = match kind_and_name(operands) {
        Some((ObjectKind::Workload(kind), name, [])) => (kind, name),
        Some((ObjectKind::Workload(_), _, [extra, ..])) => return Err(subcommand.one_argument_too_many(extra)),
        _ => return Err(subcommand.usage_error(format!("{:?} names no deployment, statefulset or job", operands[0]))),
    };
    refuse(&["cpu", "memory", "gpu", "group"], "a workload, whose pods say what they need", values)?;
    let count = |text: &str| {
        let count = text.parse().ok().filter(|count| (1..=MAX_RESERVED_REPLICAS).contains(count));
        count.ok_or_else(|| format!("expected a number from 1 to {MAX_RESERVED_REPLICAS}"))
    };
    let (namespace, name) = namespace_and_name(written, values);
    Ok(Reserved::Replicas { kind, name, namespace, replicas: values.read_if_given("replicas", count)?.unwrap_or(0) })
}

fn totals(mut groups: Vec<String>, values: &Values) -> Result<Reserved, Error> {
    if values.is_given("replicas") {
        return Err(invalid("--replicas needs a workload, as in `tideline reserve deployment/web`"));
    }
    if groups.len() > 1 {
        return Err(invalid("a reservation is for one group, or for all; give --group once at most"));
    }
    let mut totals = Vec::new();
    for (flag, resource) in TOTALS.into_iter().zip(MainResource::ALL) {
        let total = |text: &str| Total::parse(resource, text).map_err(|expected| format!("expected {expected}"));
        totals.extend(values.read_if_given(flag, total)?);
    }
    Ok(Reserved::Totals { group: groups.pop(), totals })
}

fn period(values: &Values) -> Result<Period, Error> {
    let (from, until) = (values.read_if_given("from", moment)?, values.read_if_given("until", moment)?);
    let end = match (until, values.read_if_given("for", formats::time_span)?) {
        (Some(until), None) if from.is_some_and(|from| from.time >= until.time) => {
            return Err(invalid("--from must be before --until"));
        }
        (Some(until), None) => PeriodEnd::At(until.time),
        (None, Some(length)) => PeriodEnd::After(length),
        _ => return Err(invalid("a reservation must end; give either --until or --for")),
    };
    let assumes_utc = [from, until].into_iter().flatten().any(|moment| !moment.had_a_zone);
    Ok(Period { from: from.map(|from| from.time), end, assumes_utc })
}

#[derive(Clone, Copy)]
struct Moment {
    time: Time,
    had_a_zone: bool,
}

/// Parses a date and a time, with an offset, a zone's name in brackets, or neither.
fn moment(text: &str) -> Result<Moment, String> {
    let expected = "expected a date and a time, such as 2027-01-31T18:00+01:00 or 2027-01-31T18:00[Europe/Berlin]";
    let pieces = Pieces::parse(text.trim()).map_err(|_| expected)?;
    let named = text.trim().strip_suffix(']').and_then(|rest| rest.rsplit_once('[')).map(|(_, name)| name);
    let zone = match (pieces.to_numeric_offset(), named) {
        (Some(offset), _) => Some(TimeZone::fixed(offset)),
        (None, Some(name)) => Some(time_zone(name)?),
        (None, None) => None,
    };
    let had_a_zone = zone.is_some();
    let civil = pieces.date().to_datetime(pieces.time().ok_or(expected)?);
    let timestamp = zone.unwrap_or(TimeZone::UTC).to_timestamp(civil).map_err(|_| expected)?;
    Ok(Moment { time: timestamp.into(), had_a_zone })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::parse;

    #[test]
    fn a_time_has_its_own_zone_or_is_known_to_lack_one() {
        let read = |text| moment(text).map(|moment| (moment.time.to_string(), moment.had_a_zone));
        for text in ["2027-07-01T16:00Z", "2027-07-01 18:00:00+02:00", "2027-07-01T18:00[Europe/Berlin]"] {
            assert_eq!(read(text), Ok(("2027-07-01T16:00:00Z".into(), true)), "{text}");
        }
        assert_eq!(read("2027-07-01 16:00"), Ok(("2027-07-01T16:00:00Z".into(), false)));
        for wrong in ["18:00", "2027-07-01", "2027-07-01T18:00[Europe/Bonn]", "2027-07-01 18:00 CET"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_reservation_that_is_incomplete_or_says_two_things_is_refused() {
        for (line, mistake) in [
            ("deployment/web --for 1h", "with --replicas"),
            ("deployment/web --replicas 3", "must end"),
            ("deployment/web --replicas 3 --cpu 4 --for 1h", "--cpu does not go with a workload"),
            ("pod/web --replicas 3 --for 1h", "names no deployment"),
            ("--replicas 3 --for 1h", "needs a workload"),
            ("--memory 800 --for 1h", "with its unit"),
            ("--cpu 8 --from 2031-01-01T00:00Z --until 2030-01-01T00:00Z", "must be before"),
            ("--cancel --cpu 8", "does not go with --cancel"),
        ] {
            let error = parse(["reserve"].into_iter().chain(line.split(' '))).unwrap_err().to_string();
            assert!(error.contains(mistake), "{line}: {error}");
        }
    }
}
