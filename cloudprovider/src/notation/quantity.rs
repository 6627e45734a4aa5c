//! Kubernetes resource quantities, such as `500m` and `1.5Gi`.

use std::ops::Add;
use std::str::FromStr;

use super::{Decimal, NotationError, power_of_ten, split_sign};

const NANOS: i128 = 1_000_000_000;
const MAX_NANOS: u128 = i64::MAX as u128 * NANOS as u128;

/// A Kubernetes quantity, exact to a billionth, so that a sum is rounded only once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

impl Quantity {
    /// Returns the amount in whole units, rounded up.
    pub fn units(self) -> i64 {
        self.rounded_up_to(NANOS)
    }

    /// Returns the amount in thousandths, rounded up.
    pub fn millis(self) -> i64 {
        self.rounded_up_to(NANOS / 1000)
    }

    /// Returns the amount as the scheduler counts this resource: `cpu` in millicores, everything else in whole units.
    pub fn amount_of(self, resource: &str) -> i64 {
        if resource == "cpu" { self.millis() } else { self.units() }
    }

    fn rounded_up_to(self, step: i128) -> i64 {
        (-(-self.0).div_euclid(step)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl FromStr for Quantity {
    type Err = NotationError;

    fn from_str(text: &str) -> Result<Self, NotationError> {
        let invalid = || NotationError::new(text, "a quantity such as 500m, 2 or 1.5Gi");
        let (negative, unsigned) = split_sign(text);
        let (number, suffix) = Decimal::split(unsigned).ok_or_else(invalid)?;
        let (bits, exponent) = multiplier(suffix).ok_or_else(invalid)?;
        let digits = (number.digits + u128::from(number.inexact)) << bits;
        let shift = i64::from(exponent) + 9 - number.scale;
        // At most one of the two powers is above 1, depending on the sign of `shift`.
        let nanos = digits.saturating_mul(power_of_ten(shift)).div_ceil(power_of_ten(-shift));
        let nanos = nanos.min(MAX_NANOS) as i128;
        Ok(Self(if negative { -nanos } else { nanos }))
    }
}

/// The powers of two and of ten that a suffix stands for.
fn multiplier(suffix: &str) -> Option<(u32, i32)> {
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        return Some((10 * step as u32, 0));
    }
    if let Some(step) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some((0, 3 * step as i32 - 9));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parsed(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn reads_every_suffix_and_rounds_up() {
        let cases = [
            ("1.1Gi", 1_181_116_007),
            ("400m", 1),
            (".5Ki", 512),
            ("5.", 5),
            ("1E", 10i64.pow(18)),
            ("1E3", 1000),
            ("12e-1", 2),
            ("+3k", 3000),
            ("-2", -2),
            ("1e-400", 1),
            ("0e400", 0),
            ("9Ei", i64::MAX),
            ("1.00000000000000000000000001", 2),
        ];
        for (text, units) in cases {
            assert_eq!(parsed(text).units(), units, "{text}");
        }
        assert_eq!(parsed("100u").amount_of("cpu"), 1);
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", "Mi", ".", "1K", "1ki", "1 Gi", "1e", "1.2.3", "--1", "1GiB", "1e1.5"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_sum_is_rounded_once() {
        assert_eq!((parsed("400m") + parsed("400m")).units(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn spellings_of_one_amount_agree(millis in 0i64..1 << 50) {
            let plain = parsed(&format!("{millis}m"));
            prop_assert_eq!(plain.millis(), millis);
            prop_assert_eq!(parsed(&format!("{}.{:03}", millis / 1000, millis % 1000)), plain);
            prop_assert_eq!(parsed(&format!("{millis}e-3")), plain);
        }

        #[test]
        fn the_sign_survives_any_size(text in "[1-9][0-9]{0,50}(\\.[0-9]{0,50})?(Ei|Ki|n|E|e-?[0-9]{1,9})?") {
            prop_assert!(parsed(&text).units() > 0);
            let negated = parsed(&format!("-{text}"));
            prop_assert!(negated < Quantity::default());
        }
    }
}
