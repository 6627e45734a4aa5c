//! `tideline cost` and `tideline advise`: the bill of a captured cluster, and the changes that would lower it.
//!
//! This crate is internal to Tideline. Its API may change in any release.
//!
//! ```text
//! capture ─► inventory ─┬─► bill ─────────────────────────────────────┬─► show: text, CSV or a page
//!                       ├─► sizing ──┐                                │
//! Prometheus ───────────┴─► what_if ─┴─► options ─► advice (a search) ┘
//! ```
//!
//! `options` only proposes changes. What each saves is measured by `what_if`, which plays the cluster in the simulator.

mod advice;
mod bill;
mod inventory;
mod options;
mod prometheus;
mod show;
mod sizing;
mod what_if;

use anyhow::Result;
use tideline_input::capture::Capture;
use tideline_input::flags::{AdviceKind, Invocation, PrometheusSettings, Split};
use tideline_simulator::Scenario;

pub use self::advice::Advice;
pub use self::bill::Bill;
use self::inventory::Inventory;
use self::prometheus::Prometheus;

/// What both commands work from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub capture: &'a Capture,
    /// The command line, together with the autoscaler's flags.
    pub invocation: &'a Invocation,
    /// The scenario at whose end the capture was taken, if there is one. Its timeline is then the demand.
    pub scenario: Option<&'a Scenario>,
    pub prometheus: Option<&'a PrometheusSettings>,
    /// This is told what is being done, in words for a terminal.
    pub on_progress: &'a (dyn Fn(String) + Sync),
}

impl<'a> Sources<'a> {
    fn inventory(self) -> Result<Inventory<'a>> {
        let inventory = Inventory::of(self.capture, self.invocation, self.scenario.is_some())?;
        let is_unpriced = |machine: &inventory::Machine| machine.price_per_hour.is_none();
        anyhow::ensure!(
            inventory.is_on_ec2() || !inventory.machines.iter().all(is_unpriced),
            "no node has a price, as {} gives none; price the groups with --overlay-file, or with NodeOverlays",
            inventory.cluster().provider().words.cloud
        );
        Ok(inventory)
    }
}

/// Works out the bill. Whatever is missing from it is added to `notes`.
pub fn cost(sources: Sources, split: &Split, notes: &mut Vec<String>) -> Result<Bill> {
    let inventory = sources.inventory()?;
    let usage = sources.prometheus.map(Prometheus::new).transpose()?.and_then(|prometheus| {
        (sources.on_progress)("Reading usage from Prometheus".into());
        let usage = prometheus.present_usage();
        usage.map_err(|error| notes.push(format!("only requests are counted, and not usage: {error}"))).ok()
    });
    let bill = Bill::of(&inventory, split, usage.as_ref());
    notes.extend(bill.notes());
    Ok(bill)
}

/// Looks for changes of these kinds. Whatever could not be looked at is added to `notes`.
pub fn advise(sources: Sources, kinds: &[AdviceKind], notes: &mut Vec<String>) -> Result<Advice> {
    let inventory = sources.inventory()?;
    let prometheus = sources.prometheus.map(Prometheus::new).transpose()?;
    let bill = Bill::of(&inventory, &Split::Group, None);
    notes.extend(bill.notes());

    let mut kinds = kinds.to_vec();
    let needs_ec2 =
        |kind: &mut AdviceKind| matches!(kind, AdviceKind::InstanceType | AdviceKind::Graviton | AdviceKind::Spot);
    if !inventory.is_on_ec2() && kinds.extract_if(.., needs_ec2).count() > 0 {
        notes.push("other instance types, Graviton and Spot are considered only on AWS".into());
    }

    let history = prometheus.as_ref().filter(|_| sources.scenario.is_none()).and_then(|prometheus| {
        (sources.on_progress)("Reading the last week's demand from Prometheus".into());
        let history = prometheus.demand_history(inventory.cluster().pod_count());
        history.map_err(|error| notes.push(format!("the last week's demand is not replayed: {error}"))).ok()
    });
    let sizing = kinds.contains(&AdviceKind::Requests).then(|| {
        (sources.on_progress)("Comparing requests with usage".into());
        sizing::Sizing::of(&inventory, prometheus.as_ref(), notes)
    });
    let model = what_if::Model::of(&inventory, sources.scenario, history, notes)?;
    let context = options::Context { inventory: &inventory, bill: &bill, model: &model };
    Advice::of(context, &kinds, sizing.unwrap_or_default(), sources.on_progress)
}
