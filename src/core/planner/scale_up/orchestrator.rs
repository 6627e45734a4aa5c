//! The groups as sellers of nodes: which may grow, for which pods, and in what order they are asked.

use rand_chacha::ChaCha8Rng;
use tideline_expanders::{Candidate, Context, Remark};

use super::balance::Side;
use super::batches::Domain;
use super::binpacker::{Binpacker, GrowableGroup};
use super::options::{Estimate, Round, Stamp};
use super::strategies::Strategy;
use super::trials::Standings;
use super::{NewNode, Placements, PodEquivalenceGroup, balance};
use crate::model::{HashMap, HashSet, Time};
use crate::planner::context::ScanContext;
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::templates::{Certainty, Template};
use crate::planner::types::NoScaleUpReason;
use crate::scheduler::Sandbox;

pub(super) struct Orchestrator<'s, 'a> {
    pub groups: &'s [Group],
    pub standings: &'s Standings,
    pub context: ScanContext<'s, 'a>,
    /// By group.
    sellers: Vec<Result<GrowableGroup<'a>, NoScaleUpReason>>,
    pub strategy: Strategy,
    /// In order of rank.
    pub lines: Vec<ExpansionOption>,
    pub totals: Totals<'a>,
    pub nodes_left: usize,
    /// Otherwise a gamble is trusted, and a group that has failed is counted on.
    is_paced: bool,
    /// The groups that the adviser has turned down.
    pub declined: HashSet<usize>,
    /// No group that may launch in one of these is asked.
    pub avoided: Vec<Domain>,
    remarks: Vec<Remark>,
}

/// What a market has left to sell.
pub(super) struct Checkpoint<'a> {
    sellers: Vec<Result<GrowableGroup<'a>, NoScaleUpReason>>,
    totals: Totals<'a>,
    nodes_left: usize,
}

/// The expanders choose within the first rank that can help. A group that has failed while a pod was waiting comes
/// after every group that has not, and the one that failed longest ago comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub failed_at: Option<Time>,
    /// A gamble that will likely succeed is not: it competes with the larger nodes that are certain.
    pub is_a_long_shot: bool,
}

/// One shape of one group.
pub(super) struct ExpansionOption {
    pub rank: Rank,
    pub group: usize,
    pub shape: usize,
    /// The classes that such a node could ever hold and that still want one, largest first.
    pub classes: Vec<usize>,
    /// The last quote, and how those classes stood at the time.
    pub quote: Option<(Estimate, Stamp)>,
}

impl ExpansionOption {
    pub fn is_a_gamble(&self) -> bool {
        self.shape > 0
    }
}

impl<'s, 'a> Orchestrator<'s, 'a> {
    pub fn open(
        groups: &'s [Group],
        standings: &'s Standings,
        context: ScanContext<'s, 'a>,
        strategy: Strategy,
    ) -> Self {
        let ScanContext { supply, templates, settings, now, .. } = context;
        let sellers: Vec<_> =
            groups.iter().enumerate().map(|(at, group)| GrowableGroup::of(at, group, context)).collect();
        let mut lines = Vec::new();
        for (group, template) in
            sellers.iter().flatten().filter_map(|it| Some((it.group, templates[it.group].as_ref()?)))
        {
            let retry = groups[group].last_failure(&settings.health, now).map(Some);
            for failed_at in [None].into_iter().chain(retry) {
                lines.extend(template.shapes.iter().map(|shape| shape.certainty).enumerate().map(
                    |(shape, certainty)| ExpansionOption {
                        rank: Rank {
                            failed_at,
                            is_a_long_shot: !matches!(certainty, Certainty::Certain | Certainty::Likely),
                        },
                        group,
                        shape,
                        classes: Vec::new(),
                        quote: None,
                    },
                ));
            }
        }
        lines.sort_by_key(|line| line.rank);
        let nodes_left = settings.scale_up.max_nodes_per_scale_up.map_or(usize::MAX, |most| most as usize);
        Self {
            groups,
            standings,
            context,
            sellers,
            strategy,
            lines,
            totals: supply.committed.clone(),
            nodes_left,
            is_paced: true,
            declined: HashSet::default(),
            avoided: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// Adds nodes round by round, until no group can help any pod.
    pub fn add_nodes(&mut self, sandbox: &mut Sandbox<'a>, placements: &mut Placements<'a>, rng: &mut ChaCha8Rng) {
        self.declined.clear();
        self.list_lines(sandbox, &mut placements.classes);
        loop {
            let mut has_grown = self.grow_chosen_group(sandbox, placements, rng);
            // Deferred pods have their turn once nothing more can be done for the others.
            if !has_grown && self.admit_deferred(sandbox, &mut placements.classes) {
                has_grown = self.grow_chosen_group(sandbox, placements, rng);
            }
            if !has_grown {
                break;
            }
            placements.fill(sandbox);
        }
        self.lines.iter_mut().for_each(|line| line.classes.clear());
    }

    pub fn books(&self) -> Checkpoint<'a> {
        Checkpoint { sellers: self.sellers.clone(), totals: self.totals.clone(), nodes_left: self.nodes_left }
    }

    pub fn restore(&mut self, books: Checkpoint<'a>) {
        Checkpoint { sellers: self.sellers, totals: self.totals, nodes_left: self.nodes_left } = books;
        self.is_paced = true;
    }

    pub fn suspend_pacing(&mut self) {
        (self.is_paced, self.nodes_left) = (false, usize::MAX);
    }

    /// Returns whether the purchases made since could all have been made at once. If not, it must be restored.
    pub fn resume_pacing(&mut self, before: &Checkpoint, purchases: &[NewNode]) -> bool {
        (self.is_paced, self.nodes_left) = (true, before.nodes_left.saturating_sub(purchases.len()));
        purchases.len() <= before.nodes_left && !purchases.iter().any(|purchase| purchase.is_speculative)
    }

    /// One round: lets the expanders choose a group, and adds its nodes. Returns false if no group can help.
    fn grow_chosen_group(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        placements: &mut Placements<'a>,
        rng: &mut ChaCha8Rng,
    ) -> bool {
        let mut round = Round::new(sandbox, &placements.classes);
        let mut start = 0;
        while start < self.lines.len()
            && self.nodes_left > 0
            && placements.classes.iter().any(PodEquivalenceGroup::wants_nodes)
        {
            let end = start + self.lines[start..].partition_point(|line| line.rank == self.lines[start].rank);
            let quotes = (start..end).map(|line| (line, self.quote(sandbox, &placements.classes, &mut round, line)));
            let quotes = quotes.collect();
            let Some(line) = self.choose(quotes, &placements.classes, rng) else {
                start = end;
                continue;
            };
            let lines = self.with_similar(line, start..end, &placements.classes);
            let mut estimate = self.estimate(&lines, &placements.classes);
            if self.strategy == Strategy::FullestNodes {
                estimate = estimate.for_best_nodes(sandbox, &placements.classes, &self.lines[line].classes);
            }
            let (classes, among) = (&placements.classes[..], &self.lines[line].classes[..]);
            let present = placements.undecided_nodes(among);
            let estimate = estimate.for_the_scheduler(sandbox, classes, among, |it, sandbox| {
                it.pack_tightly(sandbox, classes, among, &present)
            });
            if !estimate.places.is_empty() {
                self.note_suppliers(&estimate, &lines, &mut placements.classes);
                estimate.purchases.iter().for_each(|purchase| placements.packer.offer(purchase.berth.node));
                self.commit(estimate, placements);
                placements.hold_back();
                self.reorder(sandbox, placements, line);
                return true;
            }
            // Its quote was out of date: a cluster-wide limit has been reached since.
            self.lines[line].classes.clear();
        }
        false
    }

    pub fn into_remarks(self) -> Vec<Remark> {
        self.remarks
    }

    /// The group's certain nodes, or why it sells none at all.
    pub fn open_source(&self, group: usize) -> Result<GrowableGroup<'a>, NoScaleUpReason> {
        self.sellers[group].as_ref().map_err(NoScaleUpReason::clone)?;
        let source = self.source(group, 0).filter(GrowableGroup::has_room).ok_or(NoScaleUpReason::AtMaximum)?;
        self.totals.may_add(source.shape, 1).map(|()| source)
    }

    pub fn source(&self, group: usize, shape: usize) -> Option<GrowableGroup<'a>> {
        let certain = self.sellers[group].as_ref().ok()?.clone();
        Some(GrowableGroup { shape: &self.template(group)?.shapes[shape], is_speculative: shape > 0, ..certain })
    }

    fn template(&self, group: usize) -> Option<&'a Template> {
        self.context.templates[group].as_ref()
    }

    /// For the first line's classes, on nodes of all the lines.
    pub fn estimate(&self, lines: &[usize], classes: &[PodEquivalenceGroup]) -> Binpacker<'a> {
        let first = &self.lines[lines[0]];
        let proven = |class: &usize| self.standings.has_won(self.groups, first.group, &classes[*class]);
        let is_a_trial = self.is_paced && first.is_a_gamble() && !first.classes.iter().all(proven);
        let most_nodes = if is_a_trial { 1 } else { self.nodes_left };
        let sources = lines.iter().filter_map(|line| self.source(self.lines[*line].group, self.lines[*line].shape));
        Binpacker::new(sources.collect(), self.totals.clone(), most_nodes)
    }

    fn note_suppliers(&self, estimate: &Binpacker, lines: &[usize], classes: &mut [PodEquivalenceGroup]) {
        let certain = estimate.purchases.iter().filter(|purchase| !purchase.is_speculative);
        let groups: HashMap<_, _> = certain.map(|purchase| (purchase.berth.node, purchase.berth.group)).collect();
        for (class, node) in &estimate.places {
            let class = &mut classes[*class];
            let line = lines.iter().find(|line| groups.get(node) == Some(&self.lines[**line].group));
            class.suppliers.extend(line.filter(|line| class.is_topological() && !class.suppliers.contains(line)));
        }
    }

    /// A spread lets each zone take only a pod or two at a time. Rather than ask the expanders for every node, it goes
    /// back to the lines that they have chosen for these pods, for as long as one of those can take the next.
    fn reorder(&mut self, sandbox: &mut Sandbox<'a>, placements: &mut Placements<'a>, chosen: usize) {
        for at in self.lines[chosen].classes.clone() {
            let class = &placements.classes[at];
            if class.wants_nodes() && class.suppliers.len() > 1 {
                let sources = class.suppliers.iter().filter_map(|line| self.source(self.lines[*line].group, 0));
                let estimate = Binpacker::new(sources.collect(), self.totals.clone(), self.nodes_left);
                let estimate = estimate.pack(sandbox, &mut placements.packer, &placements.classes, &[at]);
                self.commit(estimate, placements);
            }
        }
    }

    pub fn choose(
        &mut self,
        mut quotes: Vec<(usize, Estimate)>,
        classes: &[PodEquivalenceGroup<'a>],
        rng: &mut ChaCha8Rng,
    ) -> Option<usize> {
        quotes.retain(|(_, quote)| quote.pods > 0);
        let candidate = |(line, quote): &(usize, Estimate)| {
            let ExpansionOption { group, shape, .. } = self.lines[*line];
            let (shape, group, size) =
                (&self.template(group)?.shapes[shape], &self.groups[group], self.sellers[group].as_ref().ok()?.target);
            let node_capacity = shape.template_nodes[0].node.capacity.size();
            let node_price = group.price_of_next_unit(size).map(|price| price * f64::from(shape.weight));
            let Estimate { nodes, pods, requested } = *quote;
            Some(Candidate { group: &group.name, nodes, pods, node_capacity, requested, node_price })
        };
        let candidates = quotes.iter().map(candidate).collect::<Option<Vec<_>>>().filter(|found| !found.is_empty())?;
        let mut remarks = Vec::new();
        let mut context = Context { rng, priorities: self.context.cluster.priorities.as_ref(), remarks: &mut remarks };
        let mut ask = |shortlist: &[usize]| self.ask_external_expander(&quotes, shortlist, classes);
        let chosen = self.context.settings.scale_up.expanders.choose_with(&candidates, &mut context, &mut ask);
        self.declined.extend(quotes.iter().filter(|_| chosen.is_none()).map(|(line, _)| self.lines[*line].group));
        remarks.retain(|remark| !self.remarks.contains(remark));
        self.remarks.extend(remarks);
        chosen.map(|at| quotes[at].0)
    }

    /// The chosen line, then those of similar groups that accept all of its pods.
    pub fn with_similar(
        &self,
        chosen: usize,
        rank: impl Iterator<Item = usize>,
        classes: &[PodEquivalenceGroup],
    ) -> Vec<usize> {
        let side = |line: &ExpansionOption| {
            Some(Side { group: &self.groups[line.group].name, template: self.template(line.group)? })
        };
        let winner = &self.lines[chosen];
        let Some(balancing) = self.context.settings.balancing.as_ref().filter(|_| !winner.is_a_gamble()) else {
            return vec![chosen];
        };
        let joins = |at: &usize| {
            let line = &self.lines[*at];
            let accepts =
                |class: &usize| !classes[*class].wants_nodes() || line.classes.iter().any(|other| other == class);
            *at != chosen
                && !line.is_a_gamble()
                && side(winner).zip(side(line)).is_some_and(|(a, b)| balance::similar(a, b, balancing))
                && winner.classes.iter().all(accepts)
        };
        [chosen].into_iter().chain(rank.filter(joins)).collect()
    }

    pub fn commit(&mut self, estimate: Binpacker<'a>, placements: &mut Placements<'a>) {
        let gambled = self.is_paced && estimate.purchases.iter().any(|purchase| purchase.is_speculative);
        for (at, node) in &estimate.places {
            let class = &mut placements.classes[*at];
            placements.places.push((class.pods[class.served], class.query, *node));
            class.served += 1;
            // The rest wait to see what this one brings.
            class.may_scale_up &= !gambled;
        }
        for source in estimate.sources {
            if let Ok(seller) = &mut self.sellers[source.group] {
                (seller.target, seller.zone_loads) = (source.target, source.zone_loads);
            }
            self.lines.iter_mut().filter(|line| line.group == source.group).for_each(|line| line.quote = None);
        }
        self.nodes_left -= estimate.purchases.len();
        self.totals = estimate.totals;
        let expected = estimate.purchases.iter().filter(|_| self.is_paced);
        expected.for_each(|purchase| placements.expect(purchase.berth, self.groups, self.context));
        placements.purchases.extend(estimate.purchases);
    }
}
