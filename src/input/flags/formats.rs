//! Parsers for the small notations inside flag values. An error says what was expected, and the caller adds the flag's
//! name.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::notation::parse_duration;
use tideline_core::planner::settings::{Bounds, DrainTier};

use crate::settings::NamedGroup;

/// Parses a Go integer literal: `0x1f`, `0b11`, `0o17` and `017` have their bases, and `_` may separate digits.
pub fn integer(text: &str) -> Result<i64, String> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned.as_str()),
        _ => (10, unsigned.as_str()),
    };
    let separators_are_inside = unsigned.split('_').all(|run| !run.is_empty());
    let digits = digits.replace('_', "");
    if !separators_are_inside || digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return Err("expected a whole number such as 10".into());
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    i64::from_str_radix(&format!("{sign}{digits}"), radix).map_err(|_| "the number is too large".into())
}

/// Parses a finite number. Go also accepts `NaN` and `Inf`, but they make no sense as thresholds.
pub fn number(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(|| "expected a number such as 0.5".into())
}

/// Parses a duration of a second or more. Unlike one in Go's syntax, it may start with whole days, as in `1d12h`.
pub fn time_span(text: &str) -> Result<Duration, String> {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let span = || {
        let Some((days, rest)) = text.split_once('d') else { return parse_duration(text).ok() };
        let rest = if rest.is_empty() { Duration::ZERO } else { parse_duration(rest).ok()? };
        Some(DAY * u32::from(days.parse::<u16>().ok()?) + rest)
    };
    span()
        .filter(|span| span.as_secs() > 0)
        .ok_or_else(|| "expected a duration of 1s or more, such as 30m, 2h or 7d".into())
}

/// pflag reads these lists as CSV, so an item may be in double quotes.
pub fn comma_separated(text: &str) -> Vec<String> {
    text.split(',').map(|item| item.trim_matches('"')).filter(|item| !item.is_empty()).map(String::from).collect()
}

/// Parses `MIN:MAX`.
pub fn bounds(text: &str) -> Result<Bounds, String> {
    let (min, max) = text.split_once(':').ok_or("expected MIN:MAX, such as 0:100")?;
    checked_bounds(min, max)
}

fn checked_bounds(min: &str, max: &str) -> Result<Bounds, String> {
    let bound = |name: &str, text: &str| {
        let bound = text.parse().ok().filter(|bound| *bound >= 0);
        bound.ok_or_else(|| format!("the {name} must be a whole number of 0 or more, not {text:?}"))
    };
    let min = bound("minimum", min)?;
    let max = bound("maximum", max)?;
    if max < min {
        return Err(format!("the maximum, {max}, is below the minimum, {min}"));
    }
    Ok(Bounds { min, max })
}

/// Parses `TYPE:MIN:MAX`.
pub fn gpu_limit(text: &str) -> Result<(String, Bounds), String> {
    let [gpu, min, max] = text.split(':').collect::<Vec<_>>()[..] else {
        return Err("expected TYPE:MIN:MAX, such as nvidia-tesla-t4:0:16, and the flag once for each type".into());
    };
    Ok((gpu.to_owned(), checked_bounds(min, max)?))
}

/// Parses `MIN:MAX:NAME`, where the name may itself have colons.
pub fn named_group(text: &str) -> Result<NamedGroup, String> {
    match text.splitn(3, ':').collect::<Vec<_>>()[..] {
        [min, max, name] if !name.is_empty() => {
            let Bounds { min, max } = checked_bounds(min, max)?;
            let size = |bound: i64| u32::try_from(bound).unwrap_or(u32::MAX);
            Ok(NamedGroup { name: name.to_owned(), min: size(min), max: size(max) })
        }
        _ => Err("expected MIN:MAX:NAME, such as 1:10:workers".into()),
    }
}

/// Parses `asg:tag=KEY[=VALUE],...`. A key without a value matches any value.
pub fn discovery_tags(text: &str) -> Result<Vec<(String, Option<String>)>, String> {
    if text.starts_with("clusterapi:") {
        return Err("this form needs --cloud-provider=clusterapi".into());
    }
    let tags = text
        .strip_prefix("asg:tag=")
        .ok_or("expected asg:tag=KEY[=VALUE],..., such as asg:tag=k8s.io/cluster-autoscaler/enabled")?;
    let tag = |tag: &str| match tag.split_once('=').unwrap_or((tag, "")) {
        // Skipping it would widen the search to groups of other clusters, say when a variable was left unset.
        ("", _) => Err("one of the tags has no key; look for a stray comma or an empty variable".to_owned()),
        (key, "") => Ok((key.to_owned(), None)),
        (key, value) => Ok((key.to_owned(), Some(value.to_owned()))),
    };
    tags.split(',').map(tag).collect()
}

/// Parses `PRIORITY:SECONDS,...`, and returns the lowest priority first. If a priority is repeated, the last one wins.
pub fn drain_tiers(text: &str) -> Result<Vec<DrainTier>, String> {
    let tier = |tier: &str| {
        let (priority, seconds) = tier.split_once(':')?;
        let seconds = seconds.parse::<i64>().ok()?.clamp(0, u32::MAX.into());
        Some((priority.parse().ok()?, Duration::from_secs(seconds as u64)))
    };
    let tiers: BTreeMap<i32, Duration> = text
        .split(',')
        .map(tier)
        .collect::<Option<_>>()
        .ok_or("expected PRIORITY:SECONDS,..., such as 1000:120,0:60")?;
    Ok(tiers.into_iter().map(|(priority, max_grace)| DrainTier { priority, max_grace }).collect())
}

/// Checks that the text is `[HOST]:PORT`.
pub fn listen_address(text: &str) -> Result<String, String> {
    match text.rsplit_once(':') {
        Some((_, port)) if port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        _ => Err("expected [HOST]:PORT, such as :8085 or 127.0.0.1:8085".into()),
    }
}

/// Splits one value into several arguments, with a shell's quoting rules.
pub fn words(text: &str) -> Result<Vec<String>, String> {
    shlex::split(text).ok_or_else(|| "a quotation mark is not closed".into())
}

/// Checks the name of a Kubernetes object, because it ends up in request paths and field selectors.
pub fn object_name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && label.trim_matches('-') == label && label.bytes().all(allowed)
    };
    if text.len() > 253 || !text.split('.').all(is_label) {
        return Err("expected a Kubernetes name: lower-case letters and digits, with - or . between them".into());
    }
    Ok(text.to_owned())
}
