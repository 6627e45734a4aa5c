//! Builds the settings for signals, the forecast, Spot risk and launches in a zone.

use std::sync::Arc;

use tideline_core::model::{MainResource, Signal};
use tideline_core::planner::settings::AheadSettings;

use super::error::Error;
use super::values::Values;

/// Each signal is a query every 15 seconds, and a line in the status.
const MAX_SIGNALS: usize = 50;
const MAX_SIGNAL_BYTES: usize = 4096;

pub fn settings(values: &Values) -> Result<AheadSettings, Error> {
    let signals = values.read_each("signal", signal)?;
    if signals.len() > MAX_SIGNALS {
        return Err(Error::Invalid(format!("--signal may be given at most {MAX_SIGNALS} times")));
    }
    Ok(AheadSettings {
        signals: (1..).zip(signals).map(|(number, signal)| Arc::new(Signal { number, ..signal })).collect(),
        forecast: values.bool("forecast"),
        spot_risk: values.bool("spot-risk"),
        launches_in_zone: values.bool("launch-in-zone"),
    })
}

pub fn warnings(values: &Values) -> Option<String> {
    let sees_no_interruption = values.bool("spot-risk") && values.text("interruption-queue").is_empty();
    sees_no_interruption.then(|| "--spot-risk has only placement scores to go by without --interruption-queue".into())
}

/// Parses `RESOURCE=PROMQL[;group=NAME]`. PromQL has semicolons only in its strings.
fn signal(text: &str) -> Result<Signal, String> {
    if text.len() > MAX_SIGNAL_BYTES {
        return Err(format!("it is longer than {MAX_SIGNAL_BYTES} bytes; make the query a recording rule"));
    }
    let expected = "expected cpu, memory or gpu, an equals sign and a query, as in cpu=sum(queued_jobs)*2";
    let (name, rest) = text.split_once('=').ok_or(expected)?;
    let resource = MainResource::ALL.into_iter().find(|resource| resource.name() == name.trim()).ok_or(expected)?;
    let (query, group) = match rest.rsplit_once(';').filter(|(_, tail)| !tail.contains(['"', '\'', '`'])) {
        None => (rest, None),
        Some((query, tail)) => {
            let group = tail.trim().strip_prefix("group=").filter(|group| !group.is_empty());
            (query, Some(group.ok_or("only group=NAME may follow the semicolon")?.to_owned()))
        }
    };
    if query.trim().is_empty() {
        return Err(expected.into());
    }
    Ok(Signal { number: 0, resource, query: query.trim().into(), group })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_keeps_its_equals_signs_commas_and_semicolons() {
        let read = |text| signal(text).map(|signal| (signal.query, signal.group));
        let query = r#"sum(jobs{queue="a;group=b",state!='x'})"#;
        let (plain, in_group) = (format!("cpu={query}"), format!("gpu={query}; group=train"));
        assert_eq!(read(&plain), Ok((query.into(), None)));
        assert_eq!(read(&in_group), Ok((query.into(), Some("train".into()))));
        for wrong in ["sum(jobs)", "disk=up", "cpu=", "cpu=up;gruop=a", "cpu=up;group=", r#"up{job="a"}"#] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
