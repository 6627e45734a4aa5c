//! The result of `tideline advise`.

mod runs;
mod search;

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tideline_core::explain::{age, rounded};
use tideline_core::model::Name;
use tideline_core::text::counted;
use tideline_input::flags::AdviceKind;

use self::search::{Found, Search};
use crate::options::spot::{self, Exposure};
use crate::options::{Context, Format, Proposal, Risk, Step};
use crate::sizing::{LeftAlone, Sizing};
use crate::what_if::{Demand, Edits};

/// The changes that would lower the bill, and what was assumed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    /// The bill as it is at this moment.
    pub(crate) bill_per_month: f64,
    /// What the managed groups cost in the simulation without any change. Every saving is measured against it.
    pub(crate) baseline_per_month: f64,
    pub(crate) baseline_evictions_per_day: f64,
    /// The one that saves the most comes first.
    pub(crate) options: Vec<RankedOption>,
    pub(crate) best: Option<Combination>,
    pub(crate) best_without_spot: Option<Combination>,
    pub(crate) spot_exposure: Option<Exposure>,
    pub(crate) requests_left_alone: Vec<LeftAlone>,
    pub(crate) unpriced_nodes: Vec<Name>,
    pub(crate) demand: Demand,
    pub(crate) prices: String,
    pub(crate) assumptions: Vec<String>,
    pub(crate) at: jiff::Timestamp,
    /// For how long the demand was played, and the hourly cost over that time without any change.
    #[serde(skip)]
    pub(crate) baseline_costs: (Duration, Vec<f64>),
}

/// What a change, or several together, would come to.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    pub saving_per_month: f64,
    /// The saving as a share of the baseline.
    pub saving_share: f64,
    /// How many nodes the groups would have, on average.
    pub nodes: f64,
    /// All of the autoscaler's evictions once the change is made.
    pub evictions_per_day: f64,
}

#[derive(Serialize)]
pub struct RankedOption {
    /// Its place in the list, from 1.
    pub number: usize,
    #[serde(flatten)]
    pub effect: Effect,
    /// All steps as one text.
    pub change: String,
    #[serde(flatten)]
    pub proposal: Proposal,
}

/// Some of the options, played together.
#[derive(Clone, Serialize)]
pub struct Combination {
    /// The options' numbers.
    pub options: Vec<usize>,
    #[serde(flatten)]
    pub effect: Effect,
    pub risk: Risk,
    pub edits: Edits,
    #[serde(skip)]
    pub costs: Vec<f64>,
}

impl Advice {
    pub(crate) fn of(
        context: Context,
        kinds: &[AdviceKind],
        sizing: Sizing,
        on_progress: &(dyn Fn(String) + Sync),
    ) -> Result<Self> {
        let Found { baseline, options, best, best_without_spot } =
            Search::new(context, on_progress).run(kinds, &sizing)?;
        Ok(Self {
            bill_per_month: rounded(context.bill.total.per_month()),
            baseline_per_month: rounded(baseline.per_month),
            baseline_evictions_per_day: rounded(baseline.evictions_per_day),
            options,
            best,
            best_without_spot,
            spot_exposure: spot::exposure(context).filter(|_| kinds.contains(&AdviceKind::Spot)),
            requests_left_alone: sizing.left_alone,
            unpriced_nodes: context.bill.unpriced_nodes.clone(),
            demand: context.model.demand,
            prices: context.bill.prices.clone(),
            assumptions: assumptions(context),
            at: context.bill.at,
            baseline_costs: (context.model.scenario.duration, baseline.costs),
        })
    }
}

/// Joins the steps, each under its title as a comment.
fn as_one_text(steps: &[Step]) -> String {
    match steps {
        [only] if only.format == Format::Flags => only.text.clone(),
        _ => Vec::from_iter(steps.iter().map(|step| format!("# {}\n{}", step.title, step.text))).join("\n\n"),
    }
}

fn assumptions(Context { model, .. }: Context) -> Vec<String> {
    let mut assumptions = vec![match model.demand {
        Demand::Flat => "This holds one moment flat: no pod comes or goes, and evictions are those of the first day. \
                         With --prometheus-url, it replays the last week instead."
            .into(),
        Demand::Prometheus => format!(
            "This replays {} of replicas and requests from the last week in Prometheus, starting from the nodes as \
             they are now.",
            counted((model.scenario.duration.as_secs() / 86_400) as usize, "day")
        ),
        Demand::Scenario => format!("This plays the scenario's {} of demand.", age(model.scenario.duration)),
    }];
    if model.sampled_share() < 1.0 {
        assumptions.push(format!(
            "The cluster is large, so {:.0}% of its nodes and pods were simulated, and the figures are scaled up.",
            100.0 * model.sampled_share()
        ));
    }
    assumptions.push(
        "Each saving is that of its change alone, so they do not add up. A combination is simulated as a whole.".into(),
    );
    assumptions
}
