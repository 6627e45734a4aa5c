//! Decodes NodeOverlays, with Karpenter's format and its validation rules.

use serde::Deserialize;
use serde_json::Value;
use tideline_cloudprovider::notation::Quantity;
use tideline_cloudprovider::{TRAIT_PREFIX, TRAITS};

use super::problem::quoting_advice;
use super::selectors::distinct;
use super::wire::{Amounts, Document, List, MAX_AMOUNT, Meta, OrDefault};
use crate::model::{self, Kind, Name, Object, OverlayRules, PriceChange, Requirement, Selector, Test, keys};

const MAX_REQUIREMENTS: usize = 100;
/// An overlay may not set these. Tideline predicts them for every instance type, or they come with hardware.
const RESERVED_RESOURCES: [&str; 9] = [
    "cpu",
    "memory",
    "ephemeral-storage",
    "pods",
    "vpc.amazonaws.com/pod-eni",
    "vpc.amazonaws.com/efa",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
    "habana.ai/gaudi",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Overlay {
    metadata: Meta,
    /// The spec is decoded separately, so that an invalid overlay still exists and can report its mistake.
    spec: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    requirements: Vec<WireRequirement>,
    price: Option<Scalar>,
    price_adjustment: Option<String>,
    #[serde(default)]
    capacity: OrDefault<Amounts>,
    weight: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WireRequirement {
    key: Name,
    operator: Name,
    #[serde(default)]
    values: List<Scalar>,
}

/// Text, which a hand-written file may leave unquoted where it looks like a number or a boolean.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Scalar(Name);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text.into())),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string().into())),
            _ => Err("expected a string"),
        }
    }
}

impl Document for Overlay {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let overlay = model::Overlay { revision: self.metadata.revision(), rules: read_rules(&self.spec) };
        (self.metadata, Some(Object::Overlay(overlay)))
    }
}

/// Validates an overlay's spec. The error is a message for the overlay's author.
pub fn read_rules(spec: &Value) -> Result<OverlayRules, String> {
    if spec.is_null() {
        return Err("it has no spec; give it spec.requirements, which may be an empty list".into());
    }
    let spec: Spec = serde_path_to_error::deserialize(spec)
        .map_err(|error| format!("spec: {error}{}", quoting_advice(error.inner())))?;
    if spec.requirements.len() > MAX_REQUIREMENTS {
        return Err(format!("it has more than {MAX_REQUIREMENTS} requirements"));
    }
    let price = spec.price_change()?;
    let Amounts(capacity) = &*spec.capacity;
    Ok(OverlayRules {
        requirements: Selector(spec.requirements.iter().map(WireRequirement::check).collect::<Result<_, _>>()?),
        price,
        capacity: capacity.iter().map(|(name, quantity)| checked_capacity(name, quantity)).collect::<Result<_, _>>()?,
        weight: match spec.weight {
            None => 0,
            Some(weight @ 1..=10_000) => weight as u32,
            Some(weight) => return Err(format!("weight {weight} is not from 1 to 10000")),
        },
    })
}

impl Spec {
    fn price_change(&self) -> Result<Option<PriceChange>, String> {
        match (&self.price, &self.price_adjustment) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err("it has both price and priceAdjustment; keep one".into()),
            (Some(Scalar(text)), None) => match parse_unsigned(text) {
                Some(price) => Ok(Some(PriceChange::Set(price))),
                None => Err(format!("price {text:?} is not a number without a sign, such as \"0.25\"")),
            },
            (None, Some(text)) => parse_adjustment(text).map(Some).ok_or_else(|| {
                format!("priceAdjustment {text:?} is not a signed amount or percentage, such as \"+0.5\" or \"-12.5%\"")
            }),
        }
    }
}

fn checked_capacity(name: &Name, quantity: &Quantity) -> Result<(Name, i64), String> {
    if RESERVED_RESOURCES.contains(&name.as_str()) {
        return Err(format!("capacity may not set {name}"));
    }
    let amount = quantity.amount_of(name);
    if amount < 0 {
        return Err(format!("the capacity of {name} is negative"));
    }
    Ok((name.clone(), amount.min(MAX_AMOUNT)))
}

fn parse_unsigned(text: &str) -> Option<f64> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Parses a signed amount such as `+0.5`, or a signed percentage no lower than `-100%`.
fn parse_adjustment(text: &str) -> Option<PriceChange> {
    let (sign, magnitude) = match text.strip_prefix('+') {
        Some(magnitude) => (1.0, magnitude),
        None => (-1.0, text.strip_prefix('-')?),
    };
    match magnitude.strip_suffix('%') {
        Some(percent) => {
            let factor = 1.0 + sign * parse_unsigned(percent)? / 100.0;
            (factor >= 0.0).then_some(PriceChange::Multiply(factor))
        }
        None => Some(PriceChange::Add(sign * parse_unsigned(magnitude)?)),
    }
}

impl WireRequirement {
    fn check(&self) -> Result<Requirement, String> {
        let Self { key, operator, .. } = self;
        let values: Vec<_> = self.values.iter().map(|Scalar(value)| value.clone()).collect();
        let bound = || match &values[..] {
            [only] => only.parse::<u32>().ok().map(i64::from),
            _ => None,
        };
        let (test, takes) = match operator.as_str() {
            "In" => ((!values.is_empty()).then(|| Test::In(distinct(&values))), "at least one value"),
            "NotIn" => ((!values.is_empty()).then(|| Test::NotIn(distinct(&values))), "at least one value"),
            "Exists" => (values.is_empty().then_some(Test::Exists), "no values"),
            "DoesNotExist" => (values.is_empty().then_some(Test::DoesNotExist), "no values"),
            "Gt" => (bound().map(Test::Greater), "one whole number"),
            "Gte" => (bound().map(|bound| Test::Greater(bound - 1)), "one whole number"),
            "Lt" => (bound().map(Test::Less), "one whole number"),
            "Lte" => (bound().map(|bound| Test::Less(bound + 1)), "one whole number"),
            _ => return Err(format!("{operator:?} is none of In, NotIn, Exists, DoesNotExist, Gt, Gte, Lt and Lte")),
        };
        check_key(key)?;
        let test = test.ok_or_else(|| format!("the requirement on {key} uses {operator}, which takes {takes}"))?;
        Ok(Requirement { key: key.clone(), test })
    }
}

/// Rejects a label that Tideline never sets, because the overlay would silently match nothing or everything.
fn check_key(key: &str) -> Result<(), String> {
    if key.is_empty() {
        return Err("a requirement has no key".into());
    }
    if [keys::HOSTNAME, keys::ZONE_ID].contains(&key) {
        return Err(format!("a requirement may not use {key}"));
    }
    let is_trait = key.strip_prefix(TRAIT_PREFIX).is_some_and(|name| TRAITS.contains(&name));
    match key.split_once('/').map_or("", |(domain, _)| domain) {
        "karpenter.sh" if ![keys::CAPACITY_TYPE, keys::NODE_POOL].contains(&key) => {
            Err(format!("{key} is not known; use {} or {}", keys::CAPACITY_TYPE, keys::NODE_POOL))
        }
        "karpenter.k8s.aws" if !is_trait => {
            Err(format!("{key} is not known; follow {TRAIT_PREFIX} with one of {}", TRAITS.join(", ")))
        }
        _ => Ok(()),
    }
}
