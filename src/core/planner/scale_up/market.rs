//! The groups as sellers of nodes: which may grow, for which pods, and in what order they are asked.

use rand_chacha::ChaCha8Rng;
use tideline_expanders::{Candidate, Context, Remark};

use super::balance::Side;
use super::estimate::{Estimate, Source};
use super::parties::Domain;
use super::portion::Portion;
use super::quotes::{Quote, Round, Stamp};
use super::trials::Standings;
use super::{Class, Purchase, Seating, balance};
use crate::model::{HashMap, HashSet, Time};
use crate::planner::context::Situation;
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::templates::{Odds, Template};
use crate::planner::types::Refusal;
use crate::scheduler::Sandbox;

pub(super) struct Market<'s, 'a> {
    pub groups: &'s [Group],
    pub standings: &'s Standings,
    pub situation: Situation<'s, 'a>,
    /// By group.
    sellers: Vec<Result<Source<'a>, Refusal>>,
    pub portion: Portion,
    /// In order of rank.
    pub lines: Vec<Line>,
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
pub(super) struct Books<'a> {
    sellers: Vec<Result<Source<'a>, Refusal>>,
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
pub(super) struct Line {
    pub rank: Rank,
    pub group: usize,
    pub shape: usize,
    /// The classes that such a node could ever hold and that still want one, largest first.
    pub classes: Vec<usize>,
    /// The last quote, and how those classes stood at the time.
    pub quote: Option<(Quote, Stamp)>,
}

impl Line {
    pub fn is_a_gamble(&self) -> bool {
        self.shape > 0
    }
}

impl<'s, 'a> Market<'s, 'a> {
    pub fn open(groups: &'s [Group], standings: &'s Standings, situation: Situation<'s, 'a>, portion: Portion) -> Self {
        let Situation { supply, templates, settings, now, .. } = situation;
        let sellers: Vec<_> = groups.iter().enumerate().map(|(at, group)| Source::of(at, group, situation)).collect();
        let mut lines = Vec::new();
        for (group, template) in
            sellers.iter().flatten().filter_map(|it| Some((it.group, templates[it.group].as_ref()?)))
        {
            let retry = groups[group].last_failure(&settings.health, now).map(Some);
            for failed_at in [None].into_iter().chain(retry) {
                lines.extend(template.shapes.iter().map(|shape| shape.odds).enumerate().map(|(shape, odds)| Line {
                    rank: Rank { failed_at, is_a_long_shot: !matches!(odds, Odds::Certain | Odds::Likely) },
                    group,
                    shape,
                    classes: Vec::new(),
                    quote: None,
                }));
            }
        }
        lines.sort_by_key(|line| line.rank);
        let nodes_left = settings.scale_up.max_nodes_per_scale_up.map_or(usize::MAX, |most| most as usize);
        Self {
            groups,
            standings,
            situation,
            sellers,
            portion,
            lines,
            totals: supply.committed.clone(),
            nodes_left,
            is_paced: true,
            declined: HashSet::default(),
            avoided: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// Buys until no group can help any pod.
    pub fn serve(&mut self, sandbox: &mut Sandbox<'a>, seating: &mut Seating<'a>, rng: &mut ChaCha8Rng) {
        self.declined.clear();
        self.list_lines(sandbox, &mut seating.classes);
        while self.buy_once(sandbox, seating, rng)
            || self.admit_deferred(sandbox, &mut seating.classes) && self.buy_once(sandbox, seating, rng)
        {
            seating.fill(sandbox);
        }
        self.lines.iter_mut().for_each(|line| line.classes.clear());
    }

    pub fn books(&self) -> Books<'a> {
        Books { sellers: self.sellers.clone(), totals: self.totals.clone(), nodes_left: self.nodes_left }
    }

    pub fn restore(&mut self, books: Books<'a>) {
        Books { sellers: self.sellers, totals: self.totals, nodes_left: self.nodes_left } = books;
        self.is_paced = true;
    }

    pub fn suspend_pacing(&mut self) {
        (self.is_paced, self.nodes_left) = (false, usize::MAX);
    }

    /// Returns whether the purchases made since could all have been made at once. If not, it must be restored.
    pub fn resume_pacing(&mut self, before: &Books, purchases: &[Purchase]) -> bool {
        (self.is_paced, self.nodes_left) = (true, before.nodes_left.saturating_sub(purchases.len()));
        purchases.len() <= before.nodes_left && !purchases.iter().any(|purchase| purchase.gamble)
    }

    /// Makes one choice and adds its nodes.
    fn buy_once(&mut self, sandbox: &mut Sandbox<'a>, seating: &mut Seating<'a>, rng: &mut ChaCha8Rng) -> bool {
        let mut round = Round::new(sandbox, &seating.classes);
        let mut start = 0;
        while start < self.lines.len() && self.nodes_left > 0 && seating.classes.iter().any(Class::wants_nodes) {
            let end = start + self.lines[start..].partition_point(|line| line.rank == self.lines[start].rank);
            let quotes = (start..end).map(|line| (line, self.quote(sandbox, &seating.classes, &mut round, line)));
            let quotes = quotes.collect();
            let Some(line) = self.choose(quotes, &seating.classes, rng) else {
                start = end;
                continue;
            };
            let lines = self.with_similar(line, start..end, &seating.classes);
            let mut estimate = self.estimate(&lines, &seating.classes);
            if self.portion == Portion::BestNodes {
                estimate = estimate.for_best_nodes(sandbox, &seating.classes, &self.lines[line].classes);
            }
            let (classes, among) = (&seating.classes[..], &self.lines[line].classes[..]);
            let present = seating.undecided_nodes(among);
            let estimate = estimate.for_the_scheduler(sandbox, (classes, among), |it, sandbox| {
                it.pack_tightly(sandbox, classes, among, &present)
            });
            if !estimate.places.is_empty() {
                self.note_suppliers(&estimate, &lines, &mut seating.classes);
                estimate.purchases.iter().for_each(|purchase| seating.packer.offer(purchase.berth.node));
                self.commit(estimate, seating);
                seating.hold_back();
                self.reorder(sandbox, seating, line);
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
    pub fn open_source(&self, group: usize) -> Result<Source<'a>, Refusal> {
        self.sellers[group].as_ref().map_err(Refusal::clone)?;
        let source = self.source(group, 0).filter(Source::has_room).ok_or(Refusal::AtMaximum)?;
        self.totals.may_add(source.shape, 1).map(|()| source)
    }

    pub fn source(&self, group: usize, shape: usize) -> Option<Source<'a>> {
        let certain = self.sellers[group].as_ref().ok()?.clone();
        Some(Source { shape: &self.template(group)?.shapes[shape], gamble: shape > 0, ..certain })
    }

    fn template(&self, group: usize) -> Option<&'a Template> {
        self.situation.templates[group].as_ref()
    }

    /// For the first line's classes, on nodes of all the lines.
    pub fn estimate(&self, lines: &[usize], classes: &[Class]) -> Estimate<'a> {
        let first = &self.lines[lines[0]];
        let proven = |class: &usize| self.standings.has_won(self.groups, first.group, &classes[*class]);
        let is_a_trial = self.is_paced && first.is_a_gamble() && !first.classes.iter().all(proven);
        let most_nodes = if is_a_trial { 1 } else { self.nodes_left };
        let sources = lines.iter().filter_map(|line| self.source(self.lines[*line].group, self.lines[*line].shape));
        Estimate::new(sources.collect(), self.totals.clone(), most_nodes)
    }

    fn note_suppliers(&self, estimate: &Estimate, lines: &[usize], classes: &mut [Class]) {
        let certain = estimate.purchases.iter().filter(|purchase| !purchase.gamble);
        let groups: HashMap<_, _> = certain.map(|purchase| (purchase.berth.node, purchase.berth.group)).collect();
        for (class, node) in &estimate.places {
            let class = &mut classes[*class];
            let line = lines.iter().find(|line| groups.get(node) == Some(&self.lines[**line].group));
            class.suppliers.extend(line.filter(|line| class.is_topological() && !class.suppliers.contains(line)));
        }
    }

    /// A spread lets each zone take only a pod or two at a time. Rather than ask the expanders for every node, it goes
    /// back to the lines that they have chosen for these pods, for as long as one of those can take the next.
    fn reorder(&mut self, sandbox: &mut Sandbox<'a>, seating: &mut Seating<'a>, chosen: usize) {
        for at in self.lines[chosen].classes.clone() {
            let class = &seating.classes[at];
            if class.wants_nodes() && class.suppliers.len() > 1 {
                let sources = class.suppliers.iter().filter_map(|line| self.source(self.lines[*line].group, 0));
                let estimate = Estimate::new(sources.collect(), self.totals.clone(), self.nodes_left);
                let estimate = estimate.pack(sandbox, &mut seating.packer, &seating.classes, &[at]);
                self.commit(estimate, seating);
            }
        }
    }

    pub fn choose(
        &mut self,
        mut quotes: Vec<(usize, Quote)>,
        classes: &[Class<'a>],
        rng: &mut ChaCha8Rng,
    ) -> Option<usize> {
        quotes.retain(|(_, quote)| quote.pods > 0);
        let candidate = |(line, quote): &(usize, Quote)| {
            let Line { group, shape, .. } = self.lines[*line];
            let (shape, group, size) =
                (&self.template(group)?.shapes[shape], &self.groups[group], self.sellers[group].as_ref().ok()?.target);
            let node_capacity = shape.blueprints[0].node.capacity.size();
            let node_price = group.price_of_next_unit(size).map(|price| price * f64::from(shape.weight));
            let Quote { nodes, pods, requested } = *quote;
            Some(Candidate { group: &group.name, nodes, pods, node_capacity, requested, node_price })
        };
        let candidates = quotes.iter().map(candidate).collect::<Option<Vec<_>>>().filter(|found| !found.is_empty())?;
        let mut remarks = Vec::new();
        let mut context =
            Context { rng, priorities: self.situation.cluster.priorities.as_ref(), remarks: &mut remarks };
        let mut ask = |shortlist: &[usize]| self.ask_adviser(&quotes, shortlist, classes);
        let chosen = self.situation.settings.scale_up.expanders.choose_with(&candidates, &mut context, &mut ask);
        self.declined.extend(quotes.iter().filter(|_| chosen.is_none()).map(|(line, _)| self.lines[*line].group));
        remarks.retain(|remark| !self.remarks.contains(remark));
        self.remarks.extend(remarks);
        chosen.map(|at| quotes[at].0)
    }

    /// The chosen line, then those of similar groups that accept all of its pods.
    pub fn with_similar(&self, chosen: usize, rank: impl Iterator<Item = usize>, classes: &[Class]) -> Vec<usize> {
        let side =
            |line: &Line| Some(Side { group: &self.groups[line.group].name, template: self.template(line.group)? });
        let winner = &self.lines[chosen];
        let Some(balancing) = self.situation.settings.balancing.as_ref().filter(|_| !winner.is_a_gamble()) else {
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

    pub fn commit(&mut self, estimate: Estimate<'a>, seating: &mut Seating<'a>) {
        let gambled = self.is_paced && estimate.purchases.iter().any(|purchase| purchase.gamble);
        for (at, node) in &estimate.places {
            let class = &mut seating.classes[*at];
            seating.places.push((class.pods[class.served], class.query, *node));
            class.served += 1;
            // The rest wait to see what this one brings.
            class.may_buy &= !gambled;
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
        expected.for_each(|purchase| seating.expect(purchase.berth, self.groups, self.situation));
        seating.purchases.extend(estimate.purchases);
    }
}
