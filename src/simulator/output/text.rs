//! Writes a run's timeline and summary as text for a terminal.

use std::fmt::{self, Display, Formatter};

use tideline_core::text::{counted, printable, some_of};

use super::summary::{Summary, Waits};
use super::timeline::Topic;
use super::{RunOutput, Seconds};

const DAY: u64 = 24 * 60 * 60;

impl Display for RunOutput {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let with_days = self.duration_seconds.0.as_secs() > DAY;
        let width = clock(self.duration_seconds, with_days).len();
        writeln!(f, "{:>width$}  NODES  PENDING", "TIME")?;
        let mut previous = None;
        for line in &self.timeline {
            // A blank line goes before each step of the scenario.
            let starts_a_step = line.kind == Topic::Scenario && previous != Some((line.kind, line.at_seconds));
            if starts_a_step && previous.is_some() {
                writeln!(f)?;
            }
            previous = Some((line.kind, line.at_seconds));
            let mark = match line.kind {
                Topic::Scenario => '>',
                Topic::Cluster => ' ',
                Topic::ScaleUp => '+',
                Topic::ScaleDown => '-',
                Topic::Problem => '!',
            };
            let time = clock(line.at_seconds, with_days);
            writeln!(
                f,
                "{time:>width$}  {:>5}  {:>7}  {mark} {}",
                line.nodes,
                line.pending_pods,
                printable(&line.message)
            )?;
        }
        write!(f, "\nAfter {}\n{}", self.duration_seconds, self.summary)
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, text: String| writeln!(f, "  {label:<13} {}", printable(&text));
        let shares: Vec<_> =
            self.groups.iter().map(|group| format!("{} {:.1}", group.name, group.node_hours)).collect();
        let shares = if shares.len() > 1 { format!(" ({})", shares.join(", ")) } else { String::new() };
        row("Node-hours", format!("{:.1}{shares}", self.node_hours))?;
        if let Some(cost) = self.cost {
            let rate =
                self.cost_per_requested_core_hour.map(|rate| format!(", or ${rate:.4} for a requested core-hour"));
            row("Cost", format!("${cost:.2}{}", rate.unwrap_or_default()))?;
        }
        if let Some((cost, bound)) = self.cost.zip(self.lower_bound).filter(|(_, bound)| *bound > 0.0) {
            row("Lower bound", format!("${bound:.2}; the cost is {:.2} times that", cost / bound))?;
        }
        row("Nodes", format!("{} at the peak, {} at the end", self.peak_nodes, self.final_nodes))?;
        let wait = &self.pod_wait;
        let Waits { p50_seconds: p50, p95_seconds: p95, max_seconds: max, .. } = wait;
        let pods = counted(wait.pods, "new pod");
        row("Pod wait", if wait.pods == 0 { pods } else { format!("p50 {p50}, p95 {p95}, max {max} ({pods})") })?;
        if wait.pods > 0 {
            row("Pods waited", percent(wait.waited_share))?;
        }
        row("Evictions", self.evictions.to_string())?;
        if self.redone_core_hours > 0.0 {
            row("Work redone", format!("{:.1} core-hours of jobs that had to start again", self.redone_core_hours))?;
        }
        row("Pods lost", self.pods_lost.len().to_string())?;
        row("Pods pending", self.pods_pending.iter().map(|pending| pending.pods.len()).sum::<usize>().to_string())?;
        let mut pending = self.pods_pending.iter();
        pending.try_for_each(|pending| row("", format!("{} ({})", some_of(pending.pods.iter()), pending.reason)))
    }
}

impl Summary {
    /// Returns the label and the value of each figure by which two runs are compared.
    pub fn figures(&self) -> [(&'static str, String); 12] {
        let dollars =
            |amount: Option<f64>, decimals| amount.map_or("unknown".into(), |amount| format!("${amount:.decimals$}"));
        [
            ("Cost", dollars(self.cost, 2)),
            ("Lower bound", dollars(self.lower_bound, 2)),
            ("Per core-hour", dollars(self.cost_per_requested_core_hour, 4)),
            ("Node-hours", format!("{:.1}", self.node_hours)),
            ("Peak nodes", self.peak_nodes.to_string()),
            ("Pod wait, p95", self.pod_wait.p95_seconds.to_string()),
            ("Pods waited", percent(self.pod_wait.waited_share)),
            ("Evictions", self.evictions.to_string()),
            ("Core-hours redone", format!("{:.1}", self.redone_core_hours)),
            ("Mostly on one node", percent(self.concentrated_share)),
            ("Pods lost", self.pods_lost.len().to_string()),
            ("Pods pending", self.pods_pending.iter().map(|pending| pending.pods.len()).sum::<usize>().to_string()),
        ]
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Rounds to the nearest second, and leaves out units that are zero, as in `1h5s`.
impl Display for Seconds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs_f64().round() as u64;
        let parts = [(seconds / DAY, 'd'), (seconds % DAY / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
        let mut shown = parts.into_iter().filter(|(count, unit)| *count > 0 || seconds == 0 && *unit == 's');
        shown.try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

fn clock(at: Seconds, with_days: bool) -> String {
    let seconds = at.0.as_secs();
    let rest = format!("{:02}:{:02}", seconds / 60 % 60, seconds % 60);
    if with_days {
        format!("{}d {:02}:{rest}", seconds / DAY, seconds % DAY / 3600)
    } else {
        format!("{}:{rest}", seconds / 3600)
    }
}
