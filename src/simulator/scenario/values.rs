//! Parses the small values of a scenario file: durations, counts, resource amounts and taints.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use tideline_cloudprovider::notation::{Quantity, parse_duration};
use tideline_cloudprovider::{ResourceList, Taint, TaintEffect};
use tideline_core::text::suggestion;

pub const MAX_DURATION: Duration = Duration::from_hours(366 * 24);
/// The limit on any count in a scenario. It is as many pods as Kubernetes supports.
pub const MAX_COUNT: u32 = 150_000;

/// A duration in Go's syntax, which may begin with days.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (days, rest) = text.split_once('d').unwrap_or(("0", &text));
        let days = if text.is_empty() || text.contains('-') { None } else { days.parse::<u16>().ok() };
        let rest = if rest.is_empty() { Some(Duration::ZERO) } else { parse_duration(rest).ok() };
        match days.zip(rest).map(|(days, rest)| Duration::from_hours(24 * u64::from(days)) + rest) {
            Some(span) if span <= MAX_DURATION => Ok(Self(span)),
            Some(_) => Err(format!("{text} is longer than a year, which is the most that is simulated")),
            None => Err(format!("{text:?} is not a duration; write it with units, as in 90s, 10m, 1h30m or 7d")),
        }
    }
}

/// A whole number up to [`MAX_COUNT`].
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Count(pub u32);

impl TryFrom<String> for Count {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let count = text.parse().ok().filter(|count| *count <= MAX_COUNT);
        count.map(Self).ok_or_else(|| format!("{text:?} is not a whole number from 0 to {MAX_COUNT}"))
    }
}

/// Resource amounts, written as Kubernetes quantities.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Amounts(pub ResourceList);

impl TryFrom<BTreeMap<String, String>> for Amounts {
    type Error = String;

    fn try_from(written: BTreeMap<String, String>) -> Result<Self, String> {
        const BASIC: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];
        let amount = |(name, text): (String, String)| {
            if !BASIC.contains(&name.as_str()) && !name.contains('/') && !name.starts_with("hugepages-") {
                return Err(format!("unknown resource {name:?}{}", suggestion(&name, BASIC.into_iter())));
            }
            let amount = text.parse::<Quantity>().ok().map(|quantity| quantity.amount_of(&name));
            match amount.filter(|amount| (0..1 << 54).contains(amount)) {
                Some(amount) => Ok((name, amount)),
                None => Err(format!("{text:?} is no amount of {name}; write a quantity such as 500m, 4 or 16Gi")),
            }
        };
        written.into_iter().map(amount).collect::<Result<_, _>>().map(Self)
    }
}

/// A taint, written as `kubectl taint` takes it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct WrittenTaint(pub Taint);

impl TryFrom<serde_json::Value> for WrittenTaint {
    type Error = String;

    fn try_from(written: serde_json::Value) -> Result<Self, String> {
        let (pair, effect) = written.as_str().and_then(|text| text.rsplit_once(':')).unwrap_or_default();
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let effect = match effect {
            "NoSchedule" => Some(TaintEffect::NoSchedule),
            "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
            "NoExecute" => Some(TaintEffect::NoExecute),
            _ => None,
        };
        match effect {
            Some(effect) if !key.is_empty() => Ok(Self(Taint { key: key.into(), value: value.into(), effect })),
            _ => Err(format!(
                "{written} is not a taint; write key=value:NoSchedule, or the same with PreferNoSchedule or NoExecute"
            )),
        }
    }
}

/// A name, or a list of them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name, or a list of names")]
pub enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::More(names) => names,
        }
    }
}

/// A list whose key may have nothing after it.
#[derive(Deserialize)]
#[serde(from = "Option<Vec<T>>")]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> From<Option<Vec<T>>> for List<T> {
    fn from(items: Option<Vec<T>>) -> Self {
        Self(items.unwrap_or_default())
    }
}

/// A map whose key may have nothing after it.
#[derive(Default, Deserialize)]
#[serde(from = "Option<BTreeMap<String, T>>")]
pub struct Entries<T>(pub BTreeMap<String, T>);

impl<T> From<Option<BTreeMap<String, T>>> for Entries<T> {
    fn from(entries: Option<BTreeMap<String, T>>) -> Self {
        Self(entries.unwrap_or_default())
    }
}
