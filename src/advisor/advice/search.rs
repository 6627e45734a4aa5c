//! Plays every proposal alone, keeps those that pay, and then plays the most promising ones together.

use anyhow::Result;
use tideline_core::explain::rounded;
use tideline_input::flags::AdviceKind;

use super::runs::Runs;
use super::{Combination, Effect, RankedOption, as_one_text};
use crate::options::{Context, Proposal, Risk, blockers, flags, groups, requests, spot};
use crate::sizing::Sizing;
use crate::what_if::{Demand, Edits, Model, Outcome};

/// Two runs of changing demand differ by about this share from chance alone, so a smaller saving is not one.
const NOISE_OF_A_REPLAY: f64 = 0.02;
/// A saving must at least be that of some part of a node.
const LEAST_SAVING_PER_MONTH: f64 = 1.0;
/// A change may leave this many more pods without a group that could take them, on average. Passing states add as much.
const UNPLACEABLE_PODS_TOLERATED: f64 = 0.1;

const LEAVES_PODS_PENDING: &str = "In the simulation, some pods found no node once they were restarted. Look for pods \
    that are tied to their node, or that are larger than any group's nodes.";

pub(super) struct Search<'m> {
    context: Context<'m>,
    runs: Runs<'m>,
    /// What keeps a node now is measured on the whole cluster as it is now, where one node stands out from the noise.
    runs_of_the_present: Runs<'m>,
}

pub(super) struct Found {
    pub baseline: Outcome,
    pub options: Vec<RankedOption>,
    pub best: Option<Combination>,
    pub best_without_spot: Option<Combination>,
}

impl<'m> Search<'m> {
    pub fn new(context: Context<'m>, on_progress: &'m (dyn Fn(String) + Sync)) -> Self {
        Self {
            context,
            runs: Runs::new(context.model, Model::run, on_progress),
            runs_of_the_present: Runs::new(context.model, Model::run_the_present, on_progress),
        }
    }

    pub fn run(mut self, kinds: &[AdviceKind], sizing: &Sizing) -> Result<Found> {
        let options = self.rank(kinds, sizing)?;
        let (spot, others): (Vec<_>, Vec<_>) = options.iter().partition(|it| it.proposal.kind == AdviceKind::Spot);
        let combined = combination(&others);
        // The flags of a later option prevail, and those of Spot are only the least that it needs.
        let with_spot = [&spot[..], &combined].concat();
        self.runs.play_all("combinations", &[together(&combined), together(&with_spot)])?;

        let mut sets = Vec::from_iter(others.iter().map(|option| vec![*option]).chain([combined]));
        let best_without_spot = self.best_of(&sets);
        sets.extend([spot, with_spot]);
        let best = self.best_of(&sets);
        Ok(Found { baseline: self.baseline().clone(), options, best, best_without_spot })
    }

    fn baseline(&self) -> &Outcome {
        self.runs.outcome(&Edits::default())
    }

    fn rank(&mut self, kinds: &[AdviceKind], sizing: &Sizing) -> Result<Vec<RankedOption>> {
        let context = self.context;
        let wanted =
            |proposals: Vec<Proposal>| Vec::from_iter(proposals.into_iter().filter(|it| kinds.contains(&it.kind)));
        let unchanged = Edits::default();
        let mut proposals = wanted(flags::proposals(context).into_iter().chain(requests::proposal(sizing)).collect());
        self.runs.play_all("flags and requests", edits_of(&proposals).chain([&unchanged]))?;

        // These depend on where the pods ran, and on how long each group was at its minimum.
        let baseline = self.baseline().clone();
        for kind in [AdviceKind::InstanceType, AdviceKind::Graviton].into_iter().filter(|kind| kinds.contains(kind)) {
            proposals.extend(groups::proposals(kind, context, &baseline));
        }
        let others = spot::proposal(context, &baseline).into_iter().chain(blockers::of_minima(context, &baseline));
        proposals.splice(..0, wanted(others.collect()));
        self.runs.play_all("other groups", edits_of(&proposals))?;
        let noise = if context.model.demand == Demand::Flat { 0.0 } else { NOISE_OF_A_REPLAY * baseline.per_month };
        let mut measured = self.measure(proposals, &self.runs, noise);

        let proposals = wanted(blockers::of_pods_and_nodes(context));
        if !proposals.is_empty() {
            self.runs_of_the_present.play_all("what keeps nodes", edits_of(&proposals).chain([&unchanged]))?;
            measured.extend(self.measure(proposals, &self.runs_of_the_present, 0.0));
        }

        measured.sort_by(|one, other| {
            let by_saving = other.1.saving_per_month.total_cmp(&one.1.saving_per_month);
            by_saving.then(one.0.risk.cmp(&other.0.risk))
        });
        let mut options = Vec::<RankedOption>::new();
        for (proposal, effect) in measured {
            if !options.iter().any(|better| makes_pointless(better, &proposal, effect)) {
                options.push(RankedOption {
                    number: options.len() + 1,
                    effect,
                    change: as_one_text(&proposal.steps),
                    proposal,
                });
            }
        }
        Ok(options)
    }

    /// Returns the proposals that serve the pods as well as now and save more than `noise`, each with its effect.
    fn measure(&self, proposals: Vec<Proposal>, runs: &Runs, noise: f64) -> Vec<(Proposal, Effect)> {
        let unchanged = runs.outcome(&Edits::default());
        let measure = |mut proposal: Proposal| {
            let outcome = runs.outcome(&proposal.edits);
            let side_effects = || proposal.side_effects.iter().map(|edits| runs.outcome(edits));
            let to_beat = side_effects().map(|outcome| outcome.per_month).fold(unchanged.per_month, f64::min);
            let effect = self.effect(to_beat - outcome.per_month, outcome, unchanged);
            let pays = effect.saving_per_month > noise.max(LEAST_SAVING_PER_MONTH)
                && serves_as_well(outcome, side_effects().chain([unchanged]));
            if !serves_as_well(outcome, [unchanged]) {
                proposal.checks.push(LEAVES_PODS_PENDING.into());
            }
            // Requests that are wrong are worth correcting even if no node goes.
            (pays || proposal.kind == AdviceKind::Requests).then_some((proposal, effect))
        };
        proposals.into_iter().filter_map(measure).collect()
    }

    /// `outcome` and `unchanged` were played alike. If that was not as the baseline was, their difference is added to it.
    fn effect(&self, saving: f64, outcome: &Outcome, unchanged: &Outcome) -> Effect {
        let baseline = self.baseline();
        let evictions = baseline.evictions_per_day + outcome.evictions_per_day - unchanged.evictions_per_day;
        Effect {
            saving_per_month: (saving * 100.0).round() / 100.0 + 0.0,
            saving_share: rounded(saving / baseline.per_month.max(LEAST_SAVING_PER_MONTH)),
            nodes: rounded(baseline.nodes + outcome.nodes - unchanged.nodes),
            evictions_per_day: rounded(evictions.max(0.0)),
        }
    }

    /// Returns the set of options that saves the most, and of equal ones the first. Each must have been played.
    fn best_of(&self, sets: &[Vec<&RankedOption>]) -> Option<Combination> {
        let baseline = self.baseline();
        let mut best = None::<Combination>;
        for set in sets.iter().filter(|set| !set.is_empty()) {
            let edits = together(set);
            // What keeps a node may have been measured on the present moment alone.
            let is_one_blocker = matches!(set[..], [only] if only.proposal.kind == AdviceKind::Blocker);
            let outcome = if is_one_blocker { baseline } else { self.runs.outcome(&edits) };
            let effect = match set[..] {
                [only] if only.proposal.kind != AdviceKind::Spot => only.effect,
                _ => self.effect(baseline.per_month - outcome.per_month, outcome, baseline),
            };
            let to_beat = best.as_ref().map_or(0.0, |best| best.effect.saving_per_month) + LEAST_SAVING_PER_MONTH;
            let migrations = set.iter().filter(|option| !option.proposal.edits.add_groups.is_empty());
            let accepted = migrations.map(|option| self.runs.outcome(&option.proposal.edits)).chain([baseline]);
            if effect.saving_per_month > to_beat && serves_as_well(outcome, accepted) {
                let mut options = Vec::from_iter(set.iter().map(|option| option.number));
                options.sort_unstable();
                let risk = set.iter().map(|option| option.proposal.risk).max().unwrap_or(Risk::Low);
                let costs = if is_one_blocker { Vec::new() } else { outcome.costs.clone() };
                best = Some(Combination { options, effect, risk, edits, costs });
            }
        }
        best
    }
}

fn together(options: &[&RankedOption]) -> Edits {
    options.iter().fold(Edits::default(), |all, option| all.and(&option.proposal.edits))
}

fn edits_of(proposals: &[Proposal]) -> impl Iterator<Item = &Edits> {
    proposals.iter().flat_map(|proposal| std::iter::once(&proposal.edits).chain(&proposal.side_effects))
}

/// A run that leaves more pods pending than any of the `others` is cheap for the wrong reason.
fn serves_as_well<'o>(outcome: &Outcome, others: impl IntoIterator<Item = &'o Outcome>) -> bool {
    let unplaceable = outcome.played.unplaceable_pods;
    others.into_iter().any(|other| unplaceable <= other.played.unplaceable_pods + UNPLACEABLE_PODS_TOLERATED)
}

/// Whether an option that saves at least as much leaves no reason to list the proposal.
fn makes_pointless(better: &RankedOption, proposal: &Proposal, effect: Effect) -> bool {
    let evicts_no_more = better.effect.evictions_per_day <= effect.evictions_per_day;
    better.proposal.kind == proposal.kind
        && match proposal.kind {
            AdviceKind::InstanceType | AdviceKind::Graviton => true,
            AdviceKind::Flags => better.proposal.risk <= proposal.risk && evicts_no_more,
            AdviceKind::Spot | AdviceKind::Requests | AdviceKind::Blocker => false,
        }
}

/// Returns all that pays and can go together: the best groups, the best flags, the requests and the blockers.
fn combination<'o>(ranked: &[&'o RankedOption]) -> Vec<&'o RankedOption> {
    let of_kinds = |kinds: &'static [AdviceKind]| {
        ranked.iter().copied().filter(|it| kinds.contains(&it.proposal.kind) && it.effect.saving_per_month > 0.0)
    };
    let groups = of_kinds(&[AdviceKind::InstanceType, AdviceKind::Graviton]).next();
    // The minimum of a group that is replaced goes to the new one.
    let still_applies = |option: &&RankedOption| {
        groups.is_none_or(|groups| option.proposal.edits.drop_minima.is_disjoint(&groups.proposal.edits.repack_groups))
    };
    let others = of_kinds(&[AdviceKind::Requests, AdviceKind::Blocker]).filter(still_applies);
    groups.into_iter().chain(others).chain(of_kinds(&[AdviceKind::Flags]).next()).collect()
}
