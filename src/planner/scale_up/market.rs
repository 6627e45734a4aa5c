//! The groups as sellers of nodes: which may grow, for which pods, and in what order they are asked.

use rand_chacha::ChaCha8Rng;
use tideline_expanders::{Candidate, Context, Remark, Size};

use super::estimate::{Estimate, Source};
use super::trials::Standings;
use super::{Class, Seating, Situation, balance};
use crate::fit::{Misfit, Sandbox};
use crate::model::Time;
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::templates::Template;
use crate::planner::{PodRef, Refusal, Unhelped};

pub(super) struct Market<'s, 'a> {
    groups: &'s [Group],
    standings: &'s Standings,
    situation: Situation<'s, 'a>,
    /// By group.
    sellers: Vec<Result<Seller<'a>, Refusal>>,
    /// In order of rank.
    lines: Vec<Line>,
    totals: Totals<'a>,
    nodes_left: usize,
    remarks: Vec<Remark>,
}

struct Seller<'a> {
    template: &'a Template,
    target: u32,
    zone_loads: Vec<u32>,
}

/// The expanders choose within the first rank that can help. A group that has failed while a pod was waiting comes
/// after every group that has not, and the one that failed longest ago comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    failed_at: Option<Time>,
    gamble: bool,
}

/// One shape of one group.
struct Line {
    rank: Rank,
    group: usize,
    shape: usize,
    /// The classes that such a node could ever hold, largest first.
    classes: Option<Vec<usize>>,
    /// The last quote, and how many of those classes' pods had been served by then.
    quote: Option<(Quote, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Quote {
    nodes: u32,
    pods: u32,
    requested: Size,
}

impl<'s, 'a> Market<'s, 'a> {
    pub fn open(groups: &'s [Group], standings: &'s Standings, situation: Situation<'s, 'a>) -> Self {
        let Situation { census, supply, templates, settings, now, .. } = situation;
        let seller = |(at, group): (usize, &Group)| {
            if let Some(why) = &group.cloud.cannot_launch {
                return Err(Refusal::CannotLaunch(why.clone()));
            }
            let template = templates[at].as_ref().ok_or(Refusal::NoTemplate)?;
            match group.backed_off(now) {
                _ if !census.groups[at].counts.are_healthy(&settings.health) => Err(Refusal::Unhealthy),
                Some(backoff) => Err(Refusal::BackedOff(backoff.failure.clone())),
                None => Ok(Seller { template, target: group.target(), zone_loads: supply.zone_loads[at].clone() }),
            }
        };
        let sellers: Vec<_> = groups.iter().enumerate().map(seller).collect();
        let mut lines = Vec::new();
        for (group, seller) in sellers.iter().enumerate().filter_map(|(at, seller)| Some((at, seller.as_ref().ok()?))) {
            let retry = last_failure(&groups[group], situation).map(Some);
            for failed_at in [None].into_iter().chain(retry) {
                lines.extend((0..seller.template.shapes.len()).map(|shape| Line {
                    rank: Rank { failed_at, gamble: shape > 0 },
                    group,
                    shape,
                    classes: None,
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
            lines,
            totals: supply.committed.clone(),
            nodes_left,
            remarks: Vec::new(),
        }
    }

    /// Makes one choice and adds its nodes. Returns false when no group can help any pod.
    pub fn buy(&mut self, sandbox: &mut Sandbox<'a>, seating: &mut Seating<'a>, rng: &mut ChaCha8Rng) -> bool {
        let mut start = 0;
        while start < self.lines.len() && self.nodes_left > 0 && seating.classes.iter().any(Class::wants_nodes) {
            let end = start + self.lines[start..].partition_point(|line| line.rank == self.lines[start].rank);
            let quotes: Vec<_> = (start..end).map(|line| (line, self.quote(sandbox, &seating.classes, line))).collect();
            let Some(line) = self.choose(quotes, rng) else {
                start = end;
                continue;
            };
            let lines = self.with_similar(line, start..end, &seating.classes);
            let estimate = self.estimate(sandbox, &seating.classes, &lines);
            if !estimate.places.is_empty() {
                self.commit(estimate, seating);
                return true;
            }
            // Its quote was out of date: a cluster-wide limit has been reached since.
            self.lines[line].classes = Some(Vec::new());
            self.lines[line].quote = None;
        }
        false
    }

    /// Raises the groups that are under their minimum.
    pub fn top_up(&mut self, sandbox: &mut Sandbox<'a>, seating: &mut Seating<'a>) {
        for (at, group) in self.groups.iter().enumerate() {
            if let Some(source) = self.source(at, 0).filter(|source| source.target < group.cloud.min) {
                let estimate = Estimate::new(vec![source], self.totals.clone(), self.nodes_left);
                self.commit(estimate.grow_to(sandbox, group.cloud.min), seating);
            }
        }
    }

    /// Every group's reason, for each class that is left over.
    pub fn explain(&self, sandbox: &mut Sandbox<'a>, classes: &[Class<'a>]) -> Vec<Unhelped> {
        let waits = |class: &&Class| class.wants_nodes() && !self.standings.is_undecided(class) && self.nodes_left > 0;
        let explain = |class: &Class<'a>| {
            let mut refusals: Vec<(Refusal, Vec<u32>)> = Vec::new();
            for group in 0..self.groups.len() {
                let refusal = self.refusal(sandbox, group, class);
                match refusals.iter_mut().rfind(|(known, _)| *known == refusal) {
                    Some((_, groups)) => groups.push(group as u32),
                    None => refusals.push((refusal, vec![group as u32])),
                }
            }
            let unbound = class.unserved().iter().filter(|pod| pod.node().is_none());
            Unhelped { pods: unbound.map(|pod| PodRef::from(*pod)).collect(), refusals }
        };
        classes.iter().filter(waits).map(explain).filter(|unhelped| !unhelped.pods.is_empty()).collect()
    }

    pub fn into_remarks(self) -> Vec<Remark> {
        self.remarks
    }

    fn refusal(&self, sandbox: &mut Sandbox<'a>, group: usize, class: &Class) -> Refusal {
        let source = match (&self.sellers[group], self.source(group, 0)) {
            (Err(refusal), _) => return refusal.clone(),
            (_, Some(source)) if source.has_room() => source,
            _ => return Refusal::AtMaximum,
        };
        if let Err(refusal) = self.totals.may_add(&source.shape.blueprints[0].node, 1) {
            return refusal;
        }
        let mut verdicts = source.shape.blueprints.iter().map(|blueprint| sandbox.check_new(class.query, blueprint));
        match verdicts.next() {
            Some(Err(misfit)) if verdicts.all(|verdict| verdict.is_err()) => Refusal::Misfit(misfit),
            _ => self.standings.bar(self.groups, group, class).unwrap_or(Refusal::ZoneNotNext),
        }
    }

    fn source(&self, group: usize, shape: usize) -> Option<Source<'a>> {
        let Seller { template, target, zone_loads } = self.sellers[group].as_ref().ok()?;
        let (max, zone_loads) = (self.groups[group].cloud.max, zone_loads.clone());
        Some(Source { group, shape: &template.shapes[shape], gamble: shape > 0, target: *target, max, zone_loads })
    }

    fn quote(&mut self, sandbox: &mut Sandbox<'a>, classes: &[Class<'a>], at: usize) -> Quote {
        if self.lines[at].classes.is_none() {
            self.lines[at].classes = Some(self.eligible(sandbox, classes, &self.lines[at]));
        }
        let eligible = self.lines[at].classes.iter().flatten().map(|class| &classes[*class]);
        let served = eligible.clone().map(|class| class.served).sum();
        // What other pods' placement decides can change without any of these being served.
        let stable = !eligible.filter(|class| class.wants_nodes()).any(Class::is_topological);
        if let Some((quote, _)) = self.lines[at].quote.filter(|(_, then)| stable && *then == served) {
            return quote;
        }
        let mark = sandbox.mark();
        let estimate = self.estimate(sandbox, classes, &[at]);
        sandbox.revert(mark);
        let quote = Quote {
            nodes: estimate.purchases.len() as u32,
            pods: estimate.places.len() as u32,
            requested: estimate.requested,
        };
        self.lines[at].quote = Some((quote, served));
        quote
    }

    fn eligible(&self, sandbox: &mut Sandbox<'a>, classes: &[Class<'a>], line: &Line) -> Vec<usize> {
        let Some(source) = self.source(line.group, line.shape).filter(Source::has_room) else { return Vec::new() };
        let failed_at = last_failure(&self.groups[line.group], self.situation);
        let belongs_here = |class: &Class| {
            let failed_it =
                failed_at.is_some_and(|failed_at| class.unserved().iter().any(|pod| pod.created <= failed_at));
            failed_it == line.rank.failed_at.is_some()
                && !self.standings.is_undecided(class)
                && self.standings.bar(self.groups, line.group, class).is_none()
        };
        let mark = sandbox.mark();
        let nodes: Vec<_> = source.shape.blueprints.iter().map(|blueprint| sandbox.add_node(blueprint)).collect();
        let could_fit = |class: &Class| {
            let suits = |node: &usize| {
                sandbox.has_room(class.query, *node)
                    && !sandbox.check(class.query, *node).as_ref().is_err_and(Misfit::is_lasting)
            };
            nodes.iter().any(suits)
        };
        let wanted = |at: &usize| classes[*at].wants_nodes() && could_fit(&classes[*at]) && belongs_here(&classes[*at]);
        let mut eligible: Vec<_> = (0..classes.len()).filter(wanted).collect();
        sandbox.revert(mark);

        let allocatable = &source.shape.blueprints[0].node.allocatable;
        let size = |at: &usize| {
            let requests = &classes[*at].pods[0].needs.requests;
            requests.cpu as f64 / allocatable.cpu.max(1) as f64
                + requests.memory as f64 / allocatable.memory.max(1) as f64
        };
        eligible.sort_by(|a, b| size(b).total_cmp(&size(a)));
        eligible
    }

    /// Packs the first line's classes onto nodes of all the lines.
    fn estimate(&self, sandbox: &mut Sandbox<'a>, classes: &[Class<'a>], lines: &[usize]) -> Estimate<'a> {
        let first = &self.lines[lines[0]];
        let eligible = first.classes.as_deref().unwrap_or_default();
        let proven = || eligible.iter().all(|class| self.standings.has_won(self.groups, first.group, &classes[*class]));
        let most_nodes = if first.rank.gamble && !proven() { 1 } else { self.nodes_left };
        let sources = lines.iter().filter_map(|line| self.source(self.lines[*line].group, self.lines[*line].shape));
        Estimate::new(sources.collect(), self.totals.clone(), most_nodes).pack(sandbox, classes, eligible)
    }

    fn choose(&mut self, mut quotes: Vec<(usize, Quote)>, rng: &mut ChaCha8Rng) -> Option<usize> {
        quotes.retain(|(_, quote)| quote.pods > 0);
        let candidate = |(line, quote): &(usize, Quote)| {
            let Line { group, shape, .. } = self.lines[*line];
            let capacity = &self.sellers[group].as_ref().ok()?.template.shapes[shape].blueprints[0].node.capacity;
            let node_capacity = Size { cpu_millis: capacity.cpu, memory_bytes: capacity.memory };
            let Quote { nodes, pods, requested } = *quote;
            Some(Candidate { group: &self.groups[group].name, nodes, pods, node_capacity, requested })
        };
        let candidates = quotes.iter().map(candidate).collect::<Option<Vec<_>>>().filter(|found| !found.is_empty())?;
        let mut remarks = Vec::new();
        let mut context =
            Context { rng, priorities: self.situation.cluster.priorities.as_ref(), remarks: &mut remarks };
        let chosen = self.situation.settings.scale_up.expanders.choose(&candidates, &mut context);
        remarks.retain(|remark| !self.remarks.contains(remark));
        self.remarks.extend(remarks);
        chosen.map(|at| quotes[at].0)
    }

    /// The chosen line, then those of similar groups that accept all of its pods.
    fn with_similar(&self, chosen: usize, rank: std::ops::Range<usize>, classes: &[Class]) -> Vec<usize> {
        let template = |line: &Line| self.sellers[line.group].as_ref().ok().map(|seller| seller.template);
        let winner = &self.lines[chosen];
        let Some(balancing) = self.situation.settings.balancing.as_ref().filter(|_| !winner.rank.gamble) else {
            return vec![chosen];
        };
        let joins = |at: &usize| {
            let line = &self.lines[*at];
            let accepts = |class: &usize| {
                !classes[*class].wants_nodes() || line.classes.iter().flatten().any(|other| other == class)
            };
            *at != chosen
                && template(winner).zip(template(line)).is_some_and(|(a, b)| balance::similar(a, b, balancing))
                && winner.classes.iter().flatten().all(accepts)
        };
        [chosen].into_iter().chain(rank.filter(joins)).collect()
    }

    fn commit(&mut self, estimate: Estimate<'a>, seating: &mut Seating<'a>) {
        let gambled = estimate.purchases.iter().any(|purchase| purchase.gamble);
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
        estimate.purchases.iter().for_each(|purchase| seating.packer.offer(purchase.berth.node));
        self.nodes_left -= estimate.purchases.len();
        self.totals = estimate.totals;
        seating.purchases.extend(estimate.purchases);
    }
}

fn last_failure(group: &Group, situation: Situation) -> Option<Time> {
    let failed_at = group.backoff.as_ref()?.failed_at;
    (situation.now < failed_at + situation.settings.health.backoff_reset).then_some(failed_at)
}
