//! NodeOverlays: Karpenter's format and its rules of validity.

use serde::Deserialize;
use serde_json::Value;
use tideline_machines::{TRAIT_PREFIX, TRAITS};

use super::selectors::distinct;
use super::wire::{Amounts, Document, List, Meta, OrDefault};
use crate::model::{self, Kind, Name, Object, OverlayRules, PriceChange, Requirement, Selector, Test, keys};

const MAX_REQUIREMENTS: usize = 100;
/// What is predicted for every type, or comes with hardware that an overlay cannot add.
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
    /// Read apart, so that a mistake in it leaves an overlay that can say what it is.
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

pub fn read_rules(spec: &Value) -> Result<OverlayRules, String> {
    if spec.is_null() {
        return Err("it has no spec; give it spec.requirements, which may be an empty list".into());
    }
    let spec: Spec = serde_path_to_error::deserialize(spec).map_err(|error| {
        let needs_quotes = error.inner().to_string().ends_with("expected a string");
        format!("spec: {error}{}", if needs_quotes { "; put it in quotes" } else { "" })
    })?;
    if spec.requirements.len() > MAX_REQUIREMENTS {
        return Err(format!("it has more than {MAX_REQUIREMENTS} requirements"));
    }
    let price = match (&spec.price, &spec.price_adjustment) {
        (Some(_), Some(_)) => return Err("it has both price and priceAdjustment; keep one".into()),
        (Some(Scalar(text)), None) => Some(PriceChange::Set(
            unsigned(text).ok_or_else(|| format!("price {text:?} is not a number without a sign, such as \"0.25\""))?,
        )),
        (None, Some(text)) => Some(adjustment(text).ok_or_else(|| {
            format!("priceAdjustment {text:?} is not a signed amount or percentage, such as \"+0.5\" or \"-12.5%\"")
        })?),
        (None, None) => None,
    };
    let resource = |(name, amount): (&Name, &tideline_cloudprovider::notation::Quantity)| match amount.amount_of(name) {
        _ if RESERVED_RESOURCES.contains(&name.as_str()) => Err(format!("capacity may not set {name}")),
        ..0 => Err(format!("the capacity of {name} is negative")),
        amount => Ok((name.clone(), amount.min(1 << 54))),
    };
    Ok(OverlayRules {
        requirements: Selector(spec.requirements.iter().map(WireRequirement::check).collect::<Result<_, _>>()?),
        price,
        capacity: spec.capacity.0.0.iter().map(resource).collect::<Result<_, _>>()?,
        weight: match spec.weight {
            None => 0,
            Some(weight @ 1..=10_000) => weight as u32,
            Some(weight) => return Err(format!("weight {weight} is not from 1 to 10000")),
        },
    })
}

fn unsigned(text: &str) -> Option<f64> {
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|number: &f64| plain && number.is_finite())
}

fn adjustment(text: &str) -> Option<PriceChange> {
    let (sign, rest) =
        text.strip_prefix('+').map(|rest| (1.0, rest)).or(text.strip_prefix('-').map(|it| (-1.0, it)))?;
    match rest.strip_suffix('%') {
        Some(percent) => {
            Some(1.0 + sign * unsigned(percent)? / 100.0).filter(|it| *it >= 0.0).map(PriceChange::Multiply)
        }
        None => Some(PriceChange::Add(sign * unsigned(rest)?)),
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

/// A label that is never defined would make the overlay match nothing, or everything, in silence.
fn check_key(key: &str) -> Result<(), String> {
    let is_trait = key.strip_prefix(TRAIT_PREFIX).is_some_and(|name| TRAITS.contains(&name));
    match key.split_once('/').map_or("", |(domain, _)| domain) {
        _ if key.is_empty() => Err("a requirement has no key".into()),
        _ if [keys::HOSTNAME, keys::ZONE_ID].contains(&key) => Err(format!("a requirement may not use {key}")),
        "karpenter.sh" if ![keys::CAPACITY_TYPE, keys::NODE_POOL].contains(&key) => {
            Err(format!("{key} is not known; use {} or {}", keys::CAPACITY_TYPE, keys::NODE_POOL))
        }
        "karpenter.k8s.aws" if !is_trait => {
            Err(format!("{key} is not known; follow {TRAIT_PREFIX} with one of {}", TRAITS.join(", ")))
        }
        _ => Ok(()),
    }
}
