//! The notations that flags, tags and Kubernetes objects share: quantities, and Go's durations and booleans.

mod duration;
mod quantity;

pub use duration::{format_duration, parse_duration};
pub use quantity::Quantity;

/// Text that is not in the expected notation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct NotationError {
    text: String,
    expected: &'static str,
}

impl NotationError {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// Reads a boolean as Go's `strconv.ParseBool` does.
pub fn parse_bool(text: &str) -> Result<bool, NotationError> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(NotationError::new(text, "true or false")),
    }
}

/// Reads a headroom such as `30%` as a share, such as 0.3.
///
/// It rejects more than 90%: all of a node can never be free, so a mistake here would add nodes without end.
pub fn parse_headroom(text: &str) -> Result<f64, NotationError> {
    let percent = match text {
        "0" => Some(0.0),
        _ => text.strip_suffix('%').and_then(|number| number.parse::<f64>().ok()),
    };
    match percent {
        Some(percent) if (0.0..=90.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err(NotationError::new(text, "a percentage from 0% to 90%")),
    }
}

/// A decimal number without sign or exponent: `digits` × 10^-`scale`.
struct Decimal {
    digits: u128,
    scale: i64,
    /// Non-zero digits were dropped beyond the precision of `digits`.
    inexact: bool,
}

impl Decimal {
    /// Splits a number such as `1.5`, `.5` or `5.` off the front of `text`.
    fn split(text: &str) -> Option<(Self, &str)> {
        const PRECISION: u128 = 10u128.pow(19);
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return None;
        }
        let mut decimal = Self { digits: 0, scale: fraction.len() as i64, inexact: false };
        for digit in whole.bytes().chain(fraction.bytes()) {
            if decimal.digits < PRECISION {
                decimal.digits = decimal.digits * 10 + u128::from(digit - b'0');
            } else {
                decimal.scale -= 1;
                decimal.inexact |= digit != b'0';
            }
        }
        Some((decimal, rest))
    }
}

/// Returns whether `text` is negative, and the text after its sign.
fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Returns 10^`exponent`, saturating. A negative exponent gives 1.
fn power_of_ten(exponent: i64) -> u128 {
    10u128.saturating_pow(exponent.clamp(0, 64) as u32)
}
