//! Adds up a dry run's comparisons, and draws the verdict from them. Its size does not grow with the run's length.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde::Serialize;
use tideline_core::explain::span;
use tideline_core::model::Time;
use tideline_core::text::counted;
use tideline_output::table::Table;

pub const SCALE_UP: &str = "scale_up";
pub const SCALE_DOWN: &str = "scale_down";

/// This many differences of each kind are kept, so that a frequent kind does not displace a rare one.
const MAX_EXAMPLES: usize = 3;

/// What came of one decision of either autoscaler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Agreed,
    /// Both did the same, and Tideline would have been first by at least this long.
    Sooner(Duration),
    Later,
    /// The other autoscaler chose another group or size.
    OtherChoice,
    OnlyTideline,
    OnlyOther,
    /// The other autoscaler still has time to do what Tideline would have.
    Undecided,
}

/// The findings so far.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub scale_ups: Counts,
    pub removals: Counts,
    /// The latest few of each kind, the latest first.
    pub differences: Vec<Difference>,
}

/// The findings about scale-ups, or those about removals. Each decision is in exactly one count.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub agreed: usize,
    pub sooner: usize,
    pub later: usize,
    pub other_choice: usize,
    pub only_tideline: usize,
    pub only_other: usize,
    pub undecided: usize,
    pub total_lead_seconds: u64,
    pub longest_lead_seconds: u64,
}

/// One decision in which the two autoscalers differed.
#[derive(Clone, Serialize)]
pub struct Difference {
    pub at: String,
    action: &'static str,
    #[serde(skip)]
    finding: Finding,
    pub message: String,
}

/// The tally with its verdict, for the status page and for the end of the run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// The time from the first scan to the last.
    seconds: u64,
    pub verdict: Verdict,
    pub summary: String,
    pub next_step: &'static str,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// The other autoscaler has not been seen to act.
    NoEvidence,
    /// Nothing differed, but only scale-ups or only removals have been compared.
    Incomplete,
    Agreed,
    Differed,
}

impl Tally {
    /// `action` is [`SCALE_UP`] or [`SCALE_DOWN`].
    pub fn add(&mut self, action: &'static str, finding: Finding, message: &str, at: Time) {
        let counts = if action == SCALE_UP { &mut self.scale_ups } else { &mut self.removals };
        counts.add(finding);
        if matches!(finding, Finding::Agreed | Finding::Sooner(_) | Finding::Undecided) {
            return;
        }
        let at = at.to_string();
        // Times in this format sort as text.
        let place = self.differences.partition_point(|known| known.at > at);
        self.differences.insert(place, Difference { at, action, finding, message: message.into() });
        let mut of_this_kind = 0;
        self.differences.retain(|known| {
            let is_this_kind = (known.action, known.finding) == (action, finding);
            of_this_kind += usize::from(is_this_kind);
            !is_this_kind || of_this_kind <= MAX_EXAMPLES
        });
    }

    /// Draws the verdict of a run that has lasted this long.
    pub fn into_trial(self, length: Duration) -> Trial {
        let seconds = length.as_secs();
        let (verdict, reason, next_step) = self.judge();
        let summary = format!("{} after {}: {reason}", verdict.heading(), span(Duration::from_secs(seconds)));
        Trial { seconds, verdict, summary, next_step, tally: self }
    }

    /// Returns the verdict, the reason for it, and what to do next.
    fn judge(&self) -> (Verdict, String, &'static str) {
        let Self { scale_ups, removals, .. } = self;
        let total = |count: fn(&Counts) -> usize| count(scale_ups) + count(removals);
        let matched_scale_ups = counted(scale_ups.matched(), "scale-up");
        let matched_removals = counted(removals.matched(), "removal");
        if total(Counts::of_other) == 0 {
            match total(|counts| counts.only_tideline + counts.undecided) {
                0 => (
                    Verdict::NoEvidence,
                    "neither autoscaler had anything to do.".into(),
                    "Let it run while the load rises and falls, or deploy pods that need a new node and delete them.",
                ),
                own => (
                    Verdict::NoEvidence,
                    format!("Tideline made {}, and no other autoscaler was seen to act.", counted(own, "decision")),
                    "Check that the other autoscaler runs and manages the same groups, and let the dry run go on.",
                ),
            }
        } else if total(Counts::differed) > 0 {
            let compared = counted(total(Counts::matched) + total(Counts::differed), "decision");
            let mut reason = format!("the two differed in {} of {compared}.", total(Counts::differed));
            // These two kinds would have left the pods less room, so they are named.
            if let nodes @ 1.. = removals.only_tideline {
                reason += &format!(" Tideline would have removed {} that the other kept.", counted(nodes, "node"));
            }
            if let missed @ 1.. = scale_ups.only_other {
                reason += &format!(" The other made {} that Tideline would not have.", counted(missed, "scale-up"));
            }
            let next_step = "Read the differences; the log has them all. If you accept them, `tideline doctor` prints \
                             the commands for the switch.";
            (Verdict::Differed, reason, next_step)
        } else if scale_ups.matched() == 0 || removals.matched() == 0 {
            let reason =
                format!("nothing differed, but only {matched_scale_ups} and {matched_removals} were compared.");
            (Verdict::Incomplete, reason, "Let it run until the cluster has both grown and shrunk.")
        } else {
            let reason = format!("Tideline would have made the same {matched_scale_ups} and {matched_removals}.");
            let next_step = "If this time had your usual load, `tideline doctor` prints the commands for the switch.";
            (Verdict::Agreed, reason, next_step)
        }
    }

    /// The counts as people read them: a label, and then the cells for scale-ups and for removals.
    pub fn rows(&self) -> [(&'static str, [String; 2]); 7] {
        let cells = |count: fn(&Counts) -> usize| [&self.scale_ups, &self.removals].map(|it| count(it).to_string());
        [
            ("The same", cells(|counts| counts.agreed)),
            ("The same, Tideline sooner", [&self.scale_ups, &self.removals].map(Counts::describe_sooner)),
            ("Tideline later", cells(|counts| counts.later)),
            ("Another group or size", cells(|counts| counts.other_choice)),
            ("Only Tideline", cells(|counts| counts.only_tideline)),
            ("Only the other autoscaler", cells(|counts| counts.only_other)),
            ("Too early to tell", cells(|counts| counts.undecided)),
        ]
    }
}

impl Counts {
    fn add(&mut self, finding: Finding) {
        match finding {
            Finding::Agreed => self.agreed += 1,
            Finding::Sooner(lead) => {
                self.sooner += 1;
                self.total_lead_seconds += lead.as_secs();
                self.longest_lead_seconds = self.longest_lead_seconds.max(lead.as_secs());
            }
            Finding::Later => self.later += 1,
            Finding::OtherChoice => self.other_choice += 1,
            Finding::OnlyTideline => self.only_tideline += 1,
            Finding::OnlyOther => self.only_other += 1,
            Finding::Undecided => self.undecided += 1,
        }
    }

    fn matched(&self) -> usize {
        self.agreed + self.sooner
    }

    fn differed(&self) -> usize {
        self.later + self.other_choice + self.only_tideline + self.only_other
    }

    /// How often the other autoscaler was seen to act.
    fn of_other(&self) -> usize {
        self.matched() + self.differed() - self.only_tideline
    }

    fn describe_sooner(&self) -> String {
        let Some(mean) = self.total_lead_seconds.checked_div(self.sooner as u64) else { return "0".into() };
        let [mean, longest] = [mean, self.longest_lead_seconds].map(|seconds| span(Duration::from_secs(seconds)));
        format!("{} (mean {mean}, longest {longest})", self.sooner)
    }
}

impl Verdict {
    fn heading(self) -> &'static str {
        match self {
            Self::NoEvidence => "No evidence",
            Self::Incomplete => "Incomplete",
            Self::Agreed => "Agreed",
            Self::Differed => "Differed",
        }
    }
}

/// The form for a terminal.
impl Display for Trial {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut counts = Table::new(["DECISIONS", "SCALE-UPS", "REMOVALS"]);
        for (label, [scale_ups, removals]) in &self.tally.rows() {
            counts.row([label, scale_ups, removals]);
        }
        writeln!(f, "{}\n\n{counts}", self.summary)?;
        if !self.tally.differences.is_empty() {
            let mut differences = Table::new(["WHEN", "LATEST DIFFERENCES"]);
            for Difference { at, message, .. } in &self.tally.differences {
                differences.row([at, message]);
            }
            writeln!(f, "{differences}")?;
        }
        writeln!(f, "{}", self.next_step)
    }
}

#[cfg(test)]
mod tests {
    use super::Finding::{Agreed, Later, OnlyOther, OnlyTideline, OtherChoice, Sooner, Undecided};
    use super::*;

    fn trial(scale_ups: &[Finding], removals: &[Finding]) -> Trial {
        let mut tally = Tally::default();
        for (action, findings) in [(SCALE_UP, scale_ups), (SCALE_DOWN, removals)] {
            for (second, finding) in (0..).zip(findings) {
                tally.add(action, *finding, &format!("{action} {second}"), Time::from_seconds(second));
            }
        }
        tally.into_trial(Duration::from_hours(24))
    }

    fn sooner(seconds: u64) -> Finding {
        Sooner(Duration::from_secs(seconds))
    }

    #[test]
    fn agreement_takes_a_match_of_both_kinds_and_no_difference() {
        let verdict = |scale_ups: &[Finding], removals: &[Finding]| trial(scale_ups, removals).verdict;
        assert_eq!(verdict(&[], &[]), Verdict::NoEvidence);
        assert_eq!(verdict(&[OnlyTideline, Undecided], &[OnlyTideline]), Verdict::NoEvidence);
        assert_eq!(verdict(&[Agreed; 9], &[Undecided]), Verdict::Incomplete);
        assert_eq!(verdict(&[], &[Agreed]), Verdict::Incomplete);
        assert_eq!(verdict(&[sooner(5), Undecided], &[Agreed]), Verdict::Agreed);
        for difference in [Later, OtherChoice, OnlyTideline, OnlyOther] {
            assert_eq!(verdict(&[Agreed, difference], &[Agreed]), Verdict::Differed, "{difference:?}");
            assert_eq!(verdict(&[Agreed], &[Agreed, difference]), Verdict::Differed, "{difference:?}");
        }
    }

    #[test]
    fn only_the_latest_differences_of_each_kind_are_kept_and_all_are_counted() {
        let Trial { tally, summary, .. } = trial(&[&[OnlyOther][..], &[OtherChoice; 1000]].concat(), &[]);
        assert!(summary.ends_with("The other made 1 scale-up that Tideline would not have."), "{summary}");
        let kept = Vec::from_iter(tally.differences.iter().map(|difference| difference.message.as_str()));
        assert_eq!(kept, ["scale_up 1000", "scale_up 999", "scale_up 998", "scale_up 0"]);
        assert_eq!((tally.scale_ups.other_choice, tally.scale_ups.only_other), (1000, 1));
    }

    #[test]
    fn the_text_gives_the_verdict_the_counts_the_leads_and_the_next_step() {
        let text = trial(&[Agreed, sooner(20), sooner(100), OtherChoice], &[OnlyTideline, Undecided]).to_string();
        let expected = "\
Differed after 24h: the two differed in 2 of 5 decisions. Tideline would have removed 1 node that the other kept.

DECISIONS                  SCALE-UPS                   REMOVALS
The same                   1                           0
The same, Tideline sooner  2 (mean 1m, longest 1m40s)  0
Tideline later             0                           0
Another group or size      1                           0
Only Tideline              0                           1
Only the other autoscaler  0                           0
Too early to tell          0                           1

WHEN                  LATEST DIFFERENCES
1970-01-01T00:00:03Z  scale_up 3
1970-01-01T00:00:00Z  scale_down 0

Read the differences; the log has them all. If you accept them, `tideline doctor` prints the commands for the switch.
";
        assert_eq!(text, expected);
    }
}
