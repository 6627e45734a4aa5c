//! `tideline nodes`: every node with its type, price and requests, and what keeps it.

use std::fmt::{self, Formatter};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tideline_core::explain::{Explainer, NodeRow, NodeState, age, rounded};
use tideline_core::model::{HashMap, HashSet, Name, Time};
use tideline_core::planner::settings::PlannerSettings;
use tideline_core::text::counted;
use tideline_input::capture::{Capture, Review};
use tideline_output::table::Table;
use tideline_output::wrap;

use super::answer::Answer;

/// Scans every node afresh. The controller's saved state says which nodes it could not empty lately, but not why.
pub fn scan(capture: &Capture, settings: &PlannerSettings) -> Result<Review> {
    let mut settings = settings.clone();
    settings.scale_down.recheck_timeout = Duration::ZERO;
    Review::of(capture, &settings, None)
}

/// The nodes of one scan, with those that an operator is most likely to look for first.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeList {
    nodes: Vec<NodeRow>,
    /// The sum of the nodes' prices.
    cost_per_hour: f64,
    /// The number of nodes without a price, including those in no managed group.
    unpriced_nodes: usize,
    /// Where the prices come from.
    prices: String,
    #[serde(skip)]
    now: Time,
    /// Every node gets its reason as a sentence.
    #[serde(skip)]
    shows_all: bool,
}

impl NodeList {
    pub fn of(explainer: Explainer, shows_all: bool) -> Self {
        let nodes = Vec::from_iter(explainer.node_list().into_iter().map(|node| explainer.node_row(node)));
        Self {
            cost_per_hour: rounded(nodes.iter().filter_map(|node| node.price_per_hour).sum()),
            unpriced_nodes: nodes.iter().filter(|node| node.price_per_hour.is_none()).count(),
            prices: explainer.report.spend.clone().unwrap_or_default().sources[0].to_string(),
            now: explainer.report.at,
            shows_all,
            nodes,
        }
    }

    /// Returns the table's lines: one for the headings, and one for each row.
    fn lines(&self, layout: Layout, without: CommonParts) -> Vec<String> {
        let or_dash = |text: Option<&str>| text.unwrap_or("-").to_owned();
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        let mut table = Table::default();
        let mut add = |[node, group, kind, spot, zone, price, cpu, memory, age, why]: [String; 10]| match layout {
            Layout::ByGroup => table.row([&node, &kind, &spot, &zone, &price, &cpu, &memory, &age, &why]),
            _ => table.row([&node, &group, &kind, &spot, &zone, &price, &cpu, &memory, &age, &why]),
        };
        add(["NODE", "GROUP", "TYPE", "SPOT", "ZONE", "$/H", "CPU", "MEM", "AGE", "KEPT BY"].map(String::from));
        for row in &self.nodes {
            add([
                row.node.strip_suffix(without.domain).unwrap_or(&row.node).into(),
                or_dash(row.group_short_name.as_deref()),
                or_dash(row.instance_type.as_deref()),
                or_dash(row.capacity_type.map(|capacity_type| if capacity_type == "spot" { "yes" } else { "no" })),
                or_dash(row.zone.as_deref().map(|zone| zone.strip_prefix(without.region).unwrap_or(zone))),
                row.price_per_hour.map_or("-".into(), |price| format!("{price:.3}")),
                percent(row.cpu_requested),
                percent(row.memory_requested),
                row.created_at.map_or("-".into(), |created| age(self.now - Time::from(created))),
                if layout == Layout::Sentences { &row.reason } else { &row.brief }.clone(),
            ]);
        }
        table.unwrapped().lines().map(String::from).collect()
    }

    /// Returns the first layout whose lines fit the terminal, or else the narrowest.
    fn fit(&self) -> (Layout, CommonParts<'_>, Vec<String>) {
        let (nothing, common) = (CommonParts::default(), self.common_parts());
        let laid_out = |(layout, without)| (layout, without, self.lines(layout, without));
        let wider = [(Layout::Sentences, nothing), (Layout::Words, nothing), (Layout::Words, common)];
        let fits = |lines: &[String]| lines.iter().all(|line| line.chars().count() <= wrap::width());
        let fitting = wider.into_iter().map(laid_out).find(|(.., lines)| fits(lines));
        fitting.unwrap_or_else(|| laid_out((Layout::ByGroup, common)))
    }

    /// The domain of all nodes' names and the region of all zones, where they are the same throughout.
    fn common_parts(&self) -> CommonParts<'_> {
        fn common<'n>(mut parts: impl Iterator<Item = Option<&'n str>>) -> &'n str {
            let first = parts.next().flatten();
            first.filter(|_| parts.all(|part| part == first)).unwrap_or_default()
        }
        let names = self.nodes.iter().map(|row| &row.node);
        let zones = self.nodes.iter().filter_map(|row| row.zone.as_ref());
        CommonParts {
            domain: common(names.filter_map(|name| name.find('.').map(|dot| name.get(dot..)))),
            region: common(zones.map(|zone: &Name| zone.get(..=zone.rfind('-')?))),
        }
    }

    fn write_total(&self, f: &mut Formatter<'_>, left_out: CommonParts) -> fmt::Result {
        let spot = self.nodes.iter().filter(|row| row.capacity_type == Some("spot")).count();
        let mut total = counted(self.nodes.len(), "node");
        if spot > 0 {
            total += &format!(" ({spot} Spot)");
        }
        if self.unpriced_nodes > 0 && self.unpriced_nodes == self.nodes.len() {
            total += ", none of which has a price";
        } else {
            total += &format!(", ${:.3} an hour", self.cost_per_hour);
            if self.unpriced_nodes > 0 {
                total += &format!(", leaving out {} without a price", self.unpriced_nodes);
            }
        }
        writeln!(f, "\n{}", wrap::paragraph(&format!("{total}. Prices are {}.", self.prices)))?;
        let CommonParts { domain, region } = left_out;
        let parts = [(domain, "each node's name ends in"), (region, "each zone's name begins with")];
        let parts = parts.iter().filter(|(part, _)| !part.is_empty()).map(|(part, words)| format!("{words} {part:?}"));
        let parts = Vec::from_iter(parts).join(", and ");
        if !parts.is_empty() {
            writeln!(f, "{}", wrap::paragraph(&format!("Not shown: {parts}.")))?;
        }
        let next = format!("For all that keeps a node, run `tideline explain node/NAME{domain}`.");
        writeln!(f, "{}", wrap::paragraph(&next))
    }
}

/// How a row says what keeps its node, from the widest layout to the narrowest.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Sentences,
    /// The row has a word. The sentence follows on a line of its own if the node may need attention.
    Words,
    /// The same, with each group's name above its rows instead of in them.
    ByGroup,
}

/// What a narrow terminal does not repeat in each row.
#[derive(Clone, Copy, Default)]
struct CommonParts<'a> {
    /// The end of the nodes' names, as in `.ec2.internal`.
    domain: &'a str,
    /// The start of the zones' names, as in `us-east-`.
    region: &'a str,
}

impl Answer for NodeList {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.nodes.is_empty() {
            return writeln!(f, "The cluster has no nodes.");
        }
        let (layout, left_out, lines) = self.fit();
        let mut rows = Vec::from_iter(self.nodes.iter().zip(&lines[1..]));
        if layout == Layout::ByGroup {
            // A group stands where its first node did.
            let first_rows = HashMap::from_iter(self.nodes.iter().map(|row| &row.group).zip(0..self.nodes.len()).rev());
            rows.sort_by_key(|(row, _)| first_rows[&row.group]);
        }
        writeln!(f, "{}", lines[0])?;
        let mut last_group = None;
        let mut said = HashSet::default();
        for (row, line) in rows {
            if layout == Layout::ByGroup && last_group.replace(&row.group) != Some(&row.group) {
                let heading = row.group_short_name.as_ref().map_or("In no group:".into(), |it| format!("Group {it}:"));
                writeln!(f, "\n{}", wrap::paragraph(&heading))?;
            }
            writeln!(f, "{line}")?;
            // A pause or a minimum size may keep hundreds of nodes, and is said once.
            let is_news = row.state <= NodeState::Held && said.insert(&row.reason);
            if layout != Layout::Sentences && (self.shows_all || is_news) {
                writeln!(f, "{}", wrap::hanging("    ", &row.reason))?;
            }
        }
        self.write_total(f, left_out)
    }
}
