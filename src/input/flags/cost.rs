//! Builds the settings for cost and disruption. Some of their flags take an amount followed by `;KEY=VALUE` pairs.

use std::collections::BTreeMap;
use tideline_cloudprovider::PriceBasis;

use tideline_cloudprovider::notation::{parse_duration, parse_headroom};
use tideline_core::model::Window;
use tideline_core::planner::RemovalReason;
use tideline_core::planner::settings::{
    Amount, BudgetRule, BudgetSettings, ConsolidationSettings, EvictionPrice, ExitOrderSettings, HeadroomRule,
    PricingSettings, RecyclingSettings,
};
use tideline_core::text::suggestion;
use tideline_expanders::Chain;

use super::error::Error;
use super::values::Values;

const WINDOW_KEYS: [&str; 3] = ["schedule", "duration", "timezone"];

pub fn pricing(values: &Values, expanders: &Chain, basis: PriceBasis) -> Result<PricingSettings, Error> {
    let decides = expanders.uses_prices() || values.bool("consolidate") || values.bool("exit-order");
    let source = values.one_of("price-source", &["auto", "aws", "built-in"])?;
    Ok(PricingSettings {
        decides,
        asks_the_cloud: basis == PriceBasis::InstanceType && (source == "aws" || (source == "auto" && decides)),
        overlay_file: values.optional("overlay-file"),
        cluster_overlays: values.bool("enable-node-overlays"),
        discount: values.read("discount", discount)?,
    })
}

fn discount(text: &str) -> Result<f64, &'static str> {
    match amount(text) {
        Some(Amount::Percent(percent)) if percent < 100.0 => Ok(percent / 100.0),
        _ => Err("expected a percentage below 100%, such as 28%"),
    }
}

pub fn consolidation(values: &Values) -> Result<Option<ConsolidationSettings>, Error> {
    let saving = |text: &str| amount(text).ok_or("expected a percentage such as 15%, or a price an hour such as 0.05");
    let settings = ConsolidationSettings {
        min_saving: values.read("consolidate-min-saving", saving)?,
        after: values.duration("consolidate-after"),
        empty_after: values.duration("consolidate-empty-after"),
        eviction_price: values.read("eviction-price", eviction_price)?,
    };
    Ok(values.bool("consolidate").then_some(settings))
}

/// Parses `--eviction-price`. Zero means that evictions are not priced.
fn eviction_price(text: &str) -> Result<Option<EvictionPrice>, &'static str> {
    match (amount(text), parse_duration(text)) {
        (Some(Amount::Absolute(price)), _) => Ok((price > 0.0).then_some(EvictionPrice::Fixed(price))),
        (_, Ok(time)) => Ok((!time.is_zero()).then_some(EvictionPrice::RunningTime(time))),
        _ => Err("expected a pod's running time such as 4h, or a price for each pod such as 0.10"),
    }
}

pub fn exit_order(values: &Values) -> Result<ExitOrderSettings, Error> {
    const RATE: &str = "max-deletion-cost-writes-per-minute";
    if values.int(RATE) <= 0 {
        return Err(values.invalid(RATE, "it must be above zero; to write no costs, give --pod-deletion-cost=false"));
    }
    let enabled = values.bool("exit-order") && values.bool("scale-down-enabled");
    Ok(ExitOrderSettings {
        enabled,
        sets_deletion_costs: enabled && values.bool("pod-deletion-cost"),
        deletion_cost_writes_per_minute: values.count(RATE),
    })
}

pub fn recycling(values: &Values) -> RecyclingSettings {
    let max_age = Some(values.duration("max-node-age")).filter(|age| !age.is_zero());
    RecyclingSettings { max_age, drifted: values.bool("replace-drifted") }
}

pub fn budgets(values: &Values) -> Result<BudgetSettings, Error> {
    Ok(BudgetSettings {
        rules: values.read_each("disruption-budget", budget_rule)?,
        evictions_per_hour: Some(values.count("max-evictions-per-hour")).filter(|limit| *limit > 0),
    })
}

/// Parses one `--headroom`.
pub fn headroom_rule(text: &str) -> Result<HeadroomRule, String> {
    let (share, keys) = split_amount_and_keys(text, "group")?;
    let share = parse_headroom(share).map_err(|error| error.to_string())?;
    Ok(HeadroomRule { share, group: keys.get("group").map(|name| (*name).to_owned()), window: window(&keys)? })
}

/// Parses one `--disruption-budget`.
fn budget_rule(text: &str) -> Result<BudgetRule, String> {
    let (nodes, keys) = split_amount_and_keys(text, "reasons")?;
    let nodes = amount(nodes.strip_prefix("nodes=").unwrap_or(nodes))
        .filter(|nodes| !matches!(nodes, Amount::Absolute(count) if count.fract() > 0.0))
        .ok_or("expected a whole number of nodes or a percentage, as in 10%;reasons=underutilized")?;
    let reason = |word: &str| {
        let known = RemovalReason::BUDGETED.into_iter().find(|reason| reason.name().eq_ignore_ascii_case(word.trim()));
        known.ok_or_else(|| {
            format!("{word:?} is not one of {}", RemovalReason::BUDGETED.map(RemovalReason::name).join(", "))
        })
    };
    let reasons = keys.get("reasons").into_iter().flat_map(|list| list.split(',')).map(reason);
    Ok(BudgetRule { nodes, reasons: reasons.collect::<Result<_, _>>()?, window: window(&keys)? })
}

/// Parses a percentage up to 100%, or a number that is not negative.
fn amount(text: &str) -> Option<Amount> {
    let number = |text: &str, max: f64| text.parse().ok().filter(|number| (0.0..=max).contains(number));
    match text.strip_suffix('%') {
        Some(percent) => number(percent, 100.0).map(Amount::Percent),
        None => number(text, f64::MAX).map(Amount::Absolute),
    }
}

/// Splits `AMOUNT;KEY=VALUE;...`, where the keys are `own_key` and those of a time window. The separator is a semicolon
/// because a cron expression has commas and spaces.
fn split_amount_and_keys<'t>(text: &'t str, own_key: &str) -> Result<(&'t str, BTreeMap<&'t str, &'t str>), String> {
    let mut parts = text.split(';').map(str::trim);
    let amount = parts.next().unwrap_or_default();
    let mut keys = BTreeMap::new();
    let known = || std::iter::once(own_key).chain(WINDOW_KEYS);
    for part in parts.filter(|part| !part.is_empty()) {
        let (key, value) = part.split_once('=').ok_or_else(|| format!("{part:?} is not KEY=VALUE"))?;
        if !known().any(|known| known == key.trim()) {
            return Err(format!("unknown key {key:?}{}", suggestion(key, known())));
        }
        if keys.insert(key.trim(), value.trim()).is_some() {
            return Err(format!("{key} is given twice"));
        }
    }
    Ok((amount, keys))
}

fn window(keys: &BTreeMap<&str, &str>) -> Result<Option<Window>, String> {
    match WINDOW_KEYS.map(|key| keys.get(key).copied()) {
        [None, None, None] => Ok(None),
        [Some(schedule), Some(length), zone] => {
            let length = parse_duration(length).map_err(|error| error.to_string())?;
            Window::new(schedule, length, zone.unwrap_or("UTC")).map(Some)
        }
        _ => Err("schedule and duration go together, as in schedule=0 9 * * mon-fri;duration=8h".into()),
    }
}
