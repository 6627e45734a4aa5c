//! Durations in Go's syntax, which Cluster Autoscaler's flags and tags use.

use std::time::Duration;

use super::{Decimal, NotationError, power_of_ten, split_sign};

const SECOND: u128 = 1_000_000_000;

/// Reads a duration in Go's syntax, such as `1h30m`. A negative one has always elapsed, so it reads as zero.
pub fn parse_duration(text: &str) -> Result<Duration, NotationError> {
    let invalid = || NotationError::new(text, "a duration such as 90s, 10m or 1h30m");
    let (negative, mut rest) = split_sign(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut nanos = 0u128;
    loop {
        let (number, tail) = Decimal::split(rest).ok_or_else(invalid)?;
        let unit_end = tail.find(|c: char| c.is_ascii_digit() || c == '.').unwrap_or(tail.len());
        let (unit, tail) = tail.split_at(unit_end);
        let part = number.digits * unit_nanos(unit).ok_or_else(invalid)?;
        nanos = nanos.saturating_add(part.saturating_mul(power_of_ten(-number.scale)) / power_of_ten(number.scale));
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    let nanos = i64::try_from(nanos).map_err(|_| invalid())?;
    Ok(if negative { Duration::ZERO } else { Duration::from_nanos(nanos as u64) })
}

fn unit_nanos(unit: &str) -> Option<u128> {
    Some(match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return None,
    })
}

/// Writes a duration as Go does: `10m0s`, `1.5s`, `250ms`.
pub fn format_duration(duration: Duration) -> String {
    let in_unit = |nanos: u128, places: usize, unit: &str| {
        let size = power_of_ten(places as i64);
        let number = format!("{}.{:0places$}", nanos / size, nanos % size);
        format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
    };
    let nanos = duration.as_nanos();
    let minutes = duration.as_secs() / 60;
    let seconds = in_unit(nanos % (60 * SECOND), 9, "s");
    match nanos {
        1..1_000 => format!("{nanos}ns"),
        1_000..1_000_000 => in_unit(nanos, 3, "µs"),
        1_000_000..SECOND => in_unit(nanos, 6, "ms"),
        _ if minutes == 0 => seconds,
        _ if minutes < 60 => format!("{minutes}m{seconds}"),
        _ => format!("{}h{}m{seconds}", minutes / 60, minutes % 60),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_and_writes_as_go_does() {
        let cases = [("1h30m", "1h30m0s"), ("1.5m", "1m30s"), ("0", "0s"), ("-5s", "0s"), (".25s", "250ms")];
        for (text, written) in cases {
            assert_eq!(format_duration(parse_duration(text).unwrap()), written);
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in ["", "10", "1d", "s", "1h 30m", "1m5", "3000000h", "+"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_written_reads_back(nanos in 0u64..i64::MAX as u64, shift in 0..63) {
            let duration = Duration::from_nanos(nanos >> shift);
            prop_assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
    }
}
