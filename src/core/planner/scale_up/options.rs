//! What each group could do for the pods that still wait, worked out no more often than it changes.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use tideline_expanders::Size;

use super::PodEquivalenceGroup;
use super::binpacker::GrowableGroup;
use super::orchestrator::{ExpansionOption, Orchestrator};
use crate::model::{HashMap, address, keys};
use crate::planner::templates::Certainty;
use crate::scheduler::{FilterFailure, Packer, Sandbox};

/// Pods that more groups than this would take wait until those with less choice are served. They fill the gaps that
/// the others leave, and what is left of them looks the same to all groups of one size.
const WIDE_CHOICE: usize = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub nodes: u32,
    pub pods: u32,
    pub requested: Size,
}

/// How some classes stand. A quote for them holds for as long as this does.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Stamp {
    waiting: usize,
    /// See [`Sandbox::topology_stamp`].
    topology: i64,
}

/// What the quotes of one round share.
pub(super) struct Round {
    /// By class, for those that still want nodes.
    stamps: Vec<Option<Stamp>>,
    /// By a digest of the classes and of the nodes on offer.
    quotes: HashMap<u64, Estimate>,
}

impl Round {
    pub fn new(sandbox: &Sandbox, classes: &[PodEquivalenceGroup]) -> Self {
        let stamp = |class: &PodEquivalenceGroup| Stamp {
            waiting: class.unserved().len(),
            topology: sandbox.topology_stamp(class.query),
        };
        let stamps = classes.iter().map(|class| class.wants_nodes().then(|| stamp(class))).collect();
        Self { stamps, quotes: HashMap::default() }
    }

    /// Groups that differ only in what none of these pods cares about get the same.
    fn digest(&self, line: &ExpansionOption, source: &GrowableGroup, waiting: usize) -> u64 {
        let (shape, emptiest) = (source.shape, source.zone_loads.iter().min().unwrap_or(&0));
        let nodes = shape.template_nodes.iter().zip(&source.zone_loads).map(|(template_node, load)| {
            let devices = template_node.devices.first().map(address);
            (
                template_node.node.labels.get(keys::ZONE),
                load - emptiest,
                template_node.free(),
                &template_node.volume_limits,
                devices,
            )
        });
        let room = waiting.min((source.max.saturating_sub(source.target) / shape.weight) as usize);
        self.quotes.hasher().hash_one((&line.classes, Vec::from_iter(nodes), room))
    }
}

impl<'a> Orchestrator<'_, 'a> {
    /// Finds each line's classes, and defers those with a wide choice.
    pub fn list_lines(&mut self, sandbox: &mut Sandbox<'a>, classes: &mut [PodEquivalenceGroup<'a>]) {
        self.find_classes(sandbox, classes);
        let mut choice = vec![0; classes.len()];
        let certain = self.lines.iter().filter(|line| !line.is_a_gamble());
        certain.flat_map(|line| &line.classes).for_each(|class| choice[*class] += 1);
        if choice.iter().any(|lines| (1..=WIDE_CHOICE).contains(lines)) {
            classes.iter_mut().zip(choice).for_each(|(class, lines)| class.deferred = lines > WIDE_CHOICE);
        }
    }

    /// Returns whether there were any.
    pub fn admit_deferred(&mut self, sandbox: &mut Sandbox<'a>, classes: &mut [PodEquivalenceGroup<'a>]) -> bool {
        let any = classes.iter().any(|class| class.deferred);
        if any {
            classes.iter_mut().for_each(|class| class.deferred = false);
            self.find_classes(sandbox, classes);
        }
        any
    }

    pub fn quote(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        classes: &[PodEquivalenceGroup<'a>],
        round: &mut Round,
        at: usize,
    ) -> Estimate {
        let mut stamp = Stamp::default();
        self.lines[at].classes.retain(|class| {
            let Some(own) = round.stamps[*class] else { return false };
            stamp = Stamp { waiting: stamp.waiting + own.waiting, topology: stamp.topology + own.topology };
            true
        });
        let line = &self.lines[at];
        if let Some((quote, _)) = line.quote.filter(|(_, then)| *then == stamp) {
            return quote;
        }
        let Some(source) = self.source(line.group, line.shape).filter(|_| stamp.waiting > 0) else {
            return Estimate::default();
        };
        let digest = Some(round.digest(line, &source, stamp.waiting)).filter(|_| !line.is_a_gamble());
        // A quota may select by any label.
        let digest = digest.filter(|_| self.context.cluster.capacity.quotas.is_empty());
        let shared = digest.and_then(|digest| round.quotes.get(&digest).copied());
        let quote = shared.unwrap_or_else(|| {
            let (mark, estimate) = (sandbox.mark(), self.estimate(&[at], classes).with_foresight());
            let estimate = estimate.for_the_scheduler(sandbox, classes, &line.classes, |estimate, sandbox| {
                estimate.pack(sandbox, &mut Packer::default(), classes, &line.classes)
            });
            sandbox.revert(mark);
            estimate.quote(self.strategy, classes)
        });
        // A refusal may rest on a label that the digest leaves out. An offer is checked when it is taken up.
        round.quotes.extend(digest.filter(|_| quote.pods > 0).map(|digest| (digest, quote)));
        self.lines[at].quote = Some((quote, stamp));
        quote
    }

    fn find_classes(&mut self, sandbox: &mut Sandbox<'a>, classes: &[PodEquivalenceGroup<'a>]) {
        let mut gathered = HashMap::<usize, Vec<usize>>::default();
        for (at, class) in classes.iter().enumerate().filter(|(_, class)| class.wants_nodes()) {
            gathered.entry(sandbox.rules_of(class.query)).or_default().push(at);
        }
        let by_rules: Vec<_> = gathered.into_values().collect();
        for at in (0..self.lines.len()).filter(|_| !by_rules.is_empty()) {
            let eligible = self.eligible(sandbox, classes, &by_rules, &self.lines[at]);
            (self.lines[at].classes, self.lines[at].quote) = (eligible, None);
        }
    }

    /// `by_rules` are the classes, gathered by their selectors and tolerations.
    fn eligible(
        &self,
        sandbox: &mut Sandbox<'a>,
        classes: &[PodEquivalenceGroup<'a>],
        by_rules: &[Vec<usize>],
        line: &ExpansionOption,
    ) -> Vec<usize> {
        let Some(source) = self.source(line.group, line.shape).filter(GrowableGroup::has_room) else {
            return Vec::new();
        };
        if source.shape.template_nodes.iter().any(|it| self.avoided.iter().any(|domain| domain.contains(&it.node))) {
            return Vec::new();
        }
        // The likely shape shares a rank with the certain one, and is only for pods that need its extra memory.
        let certain = self.source(line.group, 0).filter(|_| source.shape.certainty == Certainty::Likely);
        let certain_memory = certain.map(|certain| certain.shape.template_nodes[0].free().memory.max(0));
        let needs_it =
            |class: &PodEquivalenceGroup| certain_memory.is_none_or(|free| class.pods[0].needs.requests.memory > free);
        if !classes.iter().any(needs_it) {
            return Vec::new();
        }
        let failed_at = self.groups[line.group].last_failure(&self.context.settings.health, self.context.now);
        let belongs_here = |class: &PodEquivalenceGroup| {
            let failed_it =
                failed_at.is_some_and(|failed_at| class.unserved().iter().any(|pod| pod.created <= failed_at));
            failed_it == line.rank.failed_at.is_some()
                && !self.standings.is_undecided(class)
                && self.standings.bar(self.groups, line.group, class).is_none()
        };
        let mark = sandbox.mark();
        let nodes: Vec<_> =
            source.shape.template_nodes.iter().map(|template_node| sandbox.add_node(template_node)).collect();
        let could_fit = |class: &PodEquivalenceGroup| {
            let suits = |node: &usize| {
                sandbox.has_room(class.query, *node)
                    && !sandbox.check(class.query, *node).as_ref().is_err_and(FilterFailure::is_lasting)
            };
            nodes.iter().any(suits)
        };
        let wanted = |at: &usize| {
            let class = &classes[*at];
            class.wants_nodes() && needs_it(class) && could_fit(class) && belongs_here(class)
        };
        let admitted =
            |alike: &&Vec<usize>| nodes.iter().any(|node| sandbox.check_rules(classes[alike[0]].query, *node).is_ok());
        let mut eligible: Vec<_> = by_rules.iter().filter(admitted).flatten().copied().filter(wanted).collect();
        sandbox.revert(mark);

        let allocatable = &source.shape.template_nodes[0].node.allocatable;
        let size = |at: &usize| {
            let requests = &classes[*at].pods[0].needs.requests;
            requests.cpu as f64 / allocatable.cpu.max(1) as f64
                + requests.memory as f64 / allocatable.memory.max(1) as f64
        };
        // The bits of a number that is not negative are in the same order as it is.
        eligible.sort_by_cached_key(|at| (Reverse((classes[*at].nodes_of_its_own(), size(at).to_bits())), *at));
        eligible
    }
}
