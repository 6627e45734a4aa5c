//! Keeps the keys of the status ConfigMap that the commands read up to date: the summary, and the groups.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::time::Duration;

use tideline_cloudprovider::CapacityType;
use tideline_core::explain::{Explainer, Severity, Summary, SummaryEntry};
use tideline_core::model::{Cluster, Time};
use tideline_core::planner::{Outcome, Planner, Report};
use tideline_input::capture::CloudFacts;
use tideline_input::flags::{Invocation, portable_flags};
use tracing::warn;

use crate::client::published::groups::{self, GROUPS_KEY, PublishedGroups};
use crate::client::published::summary::{self, Header, PublishedSummary, SUMMARY_KEY};
use crate::controller::lease::LeaseHolder;
use crate::controller::status::StatusContents;

/// What the two keys are made from, besides the planner and its last report.
pub struct CommandKeys {
    /// The header as it was last published.
    header: Header,
    flags: Vec<String>,
    /// The cloud's last answers about prices.
    prices: CloudFacts,
    /// The watches that are refused or broken.
    pub watch_problems: Vec<SummaryEntry>,
    /// The last summary said that a required watch or the cloud fails.
    was_failing: bool,
    /// The cloud has answered a call since the groups were last compared with their digest.
    groups_may_have_changed: bool,
    groups_digest: Option<u64>,
    groups_were_too_large: bool,
}

impl CommandKeys {
    pub fn new(invocation: &Invocation, lease_holder: Option<&LeaseHolder>) -> Self {
        let header = Header {
            version: summary::VERSION,
            release: crate::version::with_commit().to_string(),
            identity: lease_holder.map(|holder| holder.identity.clone()),
            lease: lease_holder.map(|holder| holder.name.clone()),
            scan_interval_seconds: invocation.settings.planner.scan_interval.as_secs(),
            ..Header::default()
        };
        Self {
            header,
            flags: portable_flags(invocation.flags()).unwrap_or_default(),
            prices: CloudFacts::default(),
            watch_problems: Vec::new(),
            was_failing: false,
            groups_may_have_changed: false,
            groups_digest: None,
            groups_were_too_large: false,
        }
    }

    pub fn on_outcome(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::PricesRead { capacity_type, result: Ok(prices) } => {
                let CloudFacts { spot_prices, on_demand_prices, .. } = &mut self.prices;
                (if *capacity_type == CapacityType::Spot { spot_prices } else { on_demand_prices }).clone_from(prices);
            }
            Outcome::GroupsRead(_, Ok(_))
            | Outcome::DesiredSet { .. }
            | Outcome::Launched { .. }
            | Outcome::Terminated { .. }
            | Outcome::RefreshRead { .. } => {}
            _ => return,
        }
        self.groups_may_have_changed = true;
    }

    /// Whether the summary must be written without a scan: because a failure has begun or ended, because the leader
    /// stops, or because no scan has written it for longer than `heartbeat` and a scan interval.
    pub fn is_due(&self, planner: &Planner, heartbeat: Duration, now: Time) -> bool {
        self.is_failing(planner) != self.was_failing
            || self.header.has_stopped
            || now - Time::from(self.header.written_at) > heartbeat + planner.settings().scan_interval
    }

    /// Marks the next summary as this leader's last.
    pub fn stop(&mut self) {
        self.header.has_stopped = true;
    }

    /// `report` is that of the last scan, if there has been one.
    pub fn summary(&self, report: Option<&Report>, cluster: &Cluster, planner: &Planner) -> Summary {
        let mut summary = report.map(|report| Explainer { cluster, planner, report }.summary()).unwrap_or_default();
        if report.is_none() {
            let error = planner
                .cloud_error()
                .map(|error| SummaryEntry::of_cloud_error(error, Severity::Halt, cluster.provider().words));
            summary.health.add(Vec::from_iter(error));
        }
        summary.health.add(self.watch_problems.clone());
        summary
    }

    /// Puts the summary into the contents, and the groups too if they have changed.
    pub fn update(&mut self, contents: &mut StatusContents, summary: Summary, planner: &Planner, now: Time) {
        let in_whole_seconds = |time: Time| Time::from_seconds(time.seconds()).timestamp();
        self.was_failing = self.is_failing(planner);
        self.header.written_at = in_whole_seconds(now);
        self.header.groups_read_at = planner.groups_listed_at().map(in_whole_seconds);
        contents.texts.insert(SUMMARY_KEY, PublishedSummary { header: self.header.clone(), summary }.encode().into());
        if std::mem::take(&mut self.groups_may_have_changed) {
            self.update_groups(contents, planner);
        }
    }

    fn update_groups(&mut self, contents: &mut StatusContents, planner: &Planner) {
        let mut groups = PublishedGroups::of(planner, &self.prices, &self.flags);
        let mut digest = Digest::default();
        let _ = serde_json::to_writer(&mut digest, &groups);
        let digest = Some(digest.0.finish());
        if std::mem::replace(&mut self.groups_digest, digest) == digest {
            return;
        }
        contents.binaries.insert(GROUPS_KEY, groups.encode().into());
        if !std::mem::replace(&mut self.groups_were_too_large, groups.has_names_only) && groups.has_names_only {
            warn!(
                "the node groups take more than {} KiB in the status ConfigMap, so only their names are published, and \
                 `tideline nodes`, `explain` and `plan` must read the cloud themselves",
                groups::MAX_BYTES / 1024
            );
        }
    }

    fn is_failing(&self, planner: &Planner) -> bool {
        planner.cloud_error().is_some() || self.watch_problems.iter().any(|it| it.severity == Severity::Halt)
    }
}

/// Hashes what is written to it, so that comparing the groups takes no copy of their JSON.
#[derive(Default)]
struct Digest(DefaultHasher);

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
