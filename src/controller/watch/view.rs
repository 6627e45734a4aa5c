//! The cluster as the watches have delivered it, and whether that is complete and current enough to act on.
//!
//! Nothing is decided without the required kinds. An optional kind is waited for briefly, as a relist is routine. After
//! that it counts as an outage in the cluster, and holds up only the decisions that need it.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_core::explain::{Severity, SummaryEntry};
use tideline_core::model::{Cluster, HashSet, Kind, Outage, Resource, ScanTrigger, Time};
use tideline_core::text::counted;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::watcher::{MAX_RETRY_DELAY, Update, WatchState};

/// A watch that has just resumed has yet to deliver what it missed, or to say that it cannot.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);
/// How long everything waits for an optional kind at start, and when its watch breaks.
const WAIT_AT_START: Duration = Duration::from_secs(10);
const WAIT_FOR_RELIST: Duration = Duration::from_secs(2);
/// A watch that breaks again within this time is not waited for, or one that flaps would hold everything up for good.
const FLAPPING_WINDOW: Duration = Duration::from_secs(60);

/// What the view knows of one kind's watcher.
struct Watch {
    resource: &'static Resource,
    state: WatchState,
    has_been_listed: bool,
    /// For an optional kind, until when everything waits for it.
    awaited_until: Time,
    last_broke: Option<Time>,
    /// The log has said that this optional kind fails.
    failure_reported: bool,
}

impl Watch {
    fn is_required(&self) -> bool {
        self.resource.loss_if_denied.is_none()
    }

    fn is_behind(&self) -> bool {
        matches!(self.state, WatchState::Listing | WatchState::Broken(_))
    }

    fn problem(&self) -> Option<SummaryEntry> {
        let Resource { plural, loss_if_denied, .. } = self.resource;
        let grant = format!("let the autoscaler's role list and watch {plural}");
        Some(match (&self.state, loss_if_denied) {
            (WatchState::Listing | WatchState::Current, _) => return None,
            (WatchState::Refused(_), None) => {
                SummaryEntry::new(Severity::Halt, format!("Tideline may not read {plural}"))
                    .with_fix(grant)
                    .with_command("doctor")
            }
            // An optional kind that the cluster does not have is nobody's mistake.
            (WatchState::Refused(error), Some(_)) if !error.contains("forbidden") => return None,
            (WatchState::Refused(_), Some(loss)) => {
                SummaryEntry::new(Severity::Note, format!("Tideline may not read {plural}, so {loss}")).with_fix(grant)
            }
            (WatchState::Broken(error), None) => {
                SummaryEntry::new(Severity::Halt, format!("the watch on {plural} is down: {error}"))
            }
            (WatchState::Broken(error), Some(_)) => SummaryEntry::new(
                Severity::Trouble,
                format!("{plural} cannot be read, so the decisions that need them wait: {error}"),
            ),
        })
    }

    fn outage(&self) -> Option<Outage> {
        let outage = if self.has_been_listed { Outage::Stale } else { Outage::NeverListed };
        (self.is_behind() && !self.is_required()).then_some(outage)
    }
}

/// The cluster that the planner reads, and the state of the watches that feed it.
pub struct View {
    pub cluster: Cluster,
    watches: BTreeMap<Kind, Watch>,
    /// The watchers that have not been needed yet, each with the signal that starts it.
    unstarted: Vec<(&'static Resource, oneshot::Sender<()>)>,
    caught_up_at: Time,
    /// The log has said that the watch of a required kind is down.
    outage_reported: bool,
    /// The objects that the log has named as undecodable.
    undecodable: HashSet<u64>,
}

impl View {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            watches: BTreeMap::new(),
            unstarted: Vec::new(),
            caught_up_at: Time::default(),
            outage_reported: false,
            undecodable: HashSet::default(),
        }
    }

    /// Registers a kind, and returns the signal for its watcher to start. A kind that is read on demand may never get
    /// it, and the controls get it from [`Self::begin_leading`].
    pub fn expect(&mut self, resource: &'static Resource) -> oneshot::Receiver<()> {
        let (start, started) = oneshot::channel();
        self.unstarted.push((resource, start));
        self.start_watches(|resource| !resource.on_demand && resource.kind != Kind::Controls, Time::default());
        started
    }

    /// Starts to read the controls. A standby's watch could lag, and so lack a pause that the last leader confirmed.
    pub fn begin_leading(&mut self, now: Time) {
        self.start_watches(|resource| resource.kind == Kind::Controls, now + WAIT_AT_START);
    }

    /// Applies an update, and calls `on_trigger` for each change that should bring a scan forward.
    pub fn apply(&mut self, update: Update, now: Time, mut on_trigger: impl FnMut(ScanTrigger)) {
        match update {
            Update::Objects(objects) => {
                for object in objects {
                    if let Some(problem) = &object.problem
                        && self.undecodable.insert(object.key.digest())
                    {
                        warn!(
                            "cannot decode {:?} {}, so it is treated with caution: {problem}",
                            object.kind, object.key
                        );
                    }
                    self.start_watches(|resource| object.calls_for(resource.kind), now + WAIT_FOR_RELIST);
                    if let Some(trigger) = object.apply(&mut self.cluster) {
                        on_trigger(trigger);
                    }
                }
            }
            Update::FileOverlays(overlays) => {
                self.cluster.file_overlays = overlays;
                on_trigger(ScanTrigger::Supply);
            }
            Update::Listed(kind, seen) => {
                self.cluster.sweep(kind, &seen);
                if let Some(watch) = self.watches.get_mut(&kind) {
                    watch.has_been_listed = true;
                    self.cluster.outages.set(kind, watch.outage());
                }
            }
            Update::WatchState(resource, state) => {
                let was_out = self.cluster.outages.affect(resource.kind);
                self.on_watch_state(resource, state, now);
                if was_out && !self.cluster.outages.affect(resource.kind) {
                    on_trigger(ScanTrigger::Supply);
                }
            }
        }
    }

    /// Returns the time from which the view may be acted on, or `None` while the watch of a required kind is down.
    pub fn trusted_from(&self) -> Option<Time> {
        let is_complete = self.required().all(|watch| watch.state == WatchState::Current);
        let awaited = self.watches.values().filter(|watch| watch.is_behind()).map(|watch| watch.awaited_until);
        is_complete.then(|| awaited.fold(self.caught_up_at, Time::max))
    }

    /// Whether an error keeps the view from being trusted. A listing that is only slow is no error.
    pub fn is_failing(&self) -> bool {
        self.required().any(|watch| matches!(watch.state, WatchState::Broken(_) | WatchState::Refused(_)))
    }

    /// The required resources that we may not read.
    pub fn missing_permissions(&self) -> Option<String> {
        let refused = self.required().filter(|watch| matches!(watch.state, WatchState::Refused(_)));
        let names: Vec<_> = refused.map(|watch| watch.resource.plural).collect();
        (!names.is_empty()).then(|| format!("missing permission to list and watch {}", names.join(", ")))
    }

    /// Describes the watches that are refused or broken, for the summary. An outage of the API server breaks them all
    /// alike, so one entry stands for all that have the same error.
    pub fn problems(&self) -> Vec<SummaryEntry> {
        let mut watches = Vec::from_iter(self.watches.values());
        watches.sort_by_key(|watch| !watch.is_required());
        let mut problems = Vec::new();
        while !watches.is_empty() {
            let watch = watches.remove(0);
            let Some(mut problem) = watch.problem() else { continue };
            let is_alike =
                |other: &mut &Watch| matches!(other.state, WatchState::Broken(_)) && other.state == watch.state;
            let others = watches.extract_if(.., is_alike).count();
            if others > 0 {
                problem.message += &format!("; the same holds for {}", counted(others, "other kind"));
            }
            problems.push(problem);
        }
        problems
    }

    fn required(&self) -> impl Iterator<Item = &Watch> {
        self.watches.values().filter(|watch| watch.is_required())
    }

    fn start_watches(&mut self, is_called_for: impl Fn(&Resource) -> bool, awaited_until: Time) {
        for (resource, start) in self.unstarted.extract_if(.., |(resource, _)| is_called_for(resource)) {
            let watch = Watch {
                resource,
                state: WatchState::Listing,
                has_been_listed: false,
                awaited_until,
                last_broke: None,
                failure_reported: false,
            };
            self.cluster.outages.set(resource.kind, watch.outage());
            self.watches.insert(resource.kind, watch);
            let _ = start.send(());
        }
    }

    fn on_watch_state(&mut self, resource: &'static Resource, state: WatchState, now: Time) {
        let was_complete = self.trusted_from().is_some();
        let Some(watch) = self.watches.get_mut(&resource.kind) else { return };
        let before = std::mem::replace(&mut watch.state, state);
        if before == WatchState::Current && watch.is_behind() {
            let is_flapping = watch.last_broke.replace(now).is_some_and(|broke| now < broke + FLAPPING_WINDOW);
            watch.awaited_until = if is_flapping { now } else { now + WAIT_FOR_RELIST };
        }
        self.cluster.outages.set(resource.kind, watch.outage());
        let plural = resource.plural;
        match (&before, &watch.state, resource.loss_if_denied) {
            (WatchState::Refused(_), WatchState::Refused(_), _) => {}
            (_, WatchState::Refused(error), Some(loss)) => warn!("cannot read {plural}, so {loss}: {error}"),
            (_, WatchState::Refused(error), None) => {
                tracing::error!("nothing is scaled until the role grants list and watch on {plural}: {error}");
            }
            (_, WatchState::Broken(error), None) if !std::mem::replace(&mut self.outage_reported, true) => {
                warn!("lost the watch on {plural}; nothing is scaled until it is back: {error}");
            }
            // A first failure may be that of the whole API server, which the required kinds report.
            (WatchState::Broken(_), WatchState::Broken(error), Some(_))
                if was_complete && !std::mem::replace(&mut watch.failure_reported, true) =>
            {
                warn!("cannot read {plural}, so the decisions that need them wait: {error}");
            }
            (_, WatchState::Current, Some(_)) if std::mem::take(&mut watch.failure_reported) => {
                info!("the watch on {plural} is back");
            }
            (WatchState::Broken(_), WatchState::Current, None) => self.caught_up_at = now + CATCH_UP_TIME,
            _ => {}
        }
        if !was_complete && self.trusted_from().is_some() {
            self.on_complete_again(now);
        }
    }

    /// The optional kinds were probably down for the same reason as the required ones, and get a moment to follow.
    fn on_complete_again(&mut self, now: Time) {
        for watch in self.watches.values_mut().filter(|watch| !watch.failure_reported) {
            let is_starting = !watch.has_been_listed && watch.state == WatchState::Listing;
            watch.awaited_until = now + if is_starting { WAIT_AT_START } else { MAX_RETRY_DELAY };
        }
        if std::mem::take(&mut self.outage_reported) {
            info!("all watches are back");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(view: &mut View, kind: Kind, state: WatchState, second: i64) {
        let now = Time::from_seconds(second);
        if state == WatchState::Current {
            view.apply(Update::Listed(kind, HashSet::default()), now, |_| {});
        }
        view.apply(Update::WatchState(Resource::of(kind), state), now, |_| {});
    }

    fn broken() -> WatchState {
        WatchState::Broken("500".into())
    }

    /// Pods are required and Jobs are optional. The pods have been listed at second 100.
    fn view() -> View {
        let mut view = View::new(Cluster::default());
        let _starts = [Kind::Pod, Kind::Job].map(|kind| view.expect(Resource::of(kind)));
        assert_eq!(view.trusted_from(), None);
        report(&mut view, Kind::Pod, WatchState::Current, 100);
        view
    }

    #[test]
    fn an_optional_kind_that_hangs_or_fails_from_the_start_is_waited_for_briefly() {
        let mut view = view();
        assert_eq!(view.trusted_from(), Some(Time::from_seconds(110)));
        (130..140).for_each(|second| report(&mut view, Kind::Job, broken(), second));
        assert_eq!((view.trusted_from(), view.is_failing()), (Some(Time::from_seconds(110)), false));
        assert!(view.cluster.outages.never_listed(Kind::Job));
        report(&mut view, Kind::Job, WatchState::Current, 150);
        assert!(!view.cluster.outages.affect(Kind::Job));
    }

    #[test]
    fn the_controls_are_listed_when_the_process_begins_to_lead_and_are_waited_for() {
        let mut view = view();
        report(&mut view, Kind::Job, WatchState::Current, 100);
        let mut start = view.expect(Resource::of(Kind::Controls));
        assert!(start.try_recv().is_err());
        view.begin_leading(Time::from_seconds(500));
        assert_eq!((start.try_recv(), view.trusted_from()), (Ok(()), Some(Time::from_seconds(510))));
        report(&mut view, Kind::Controls, WatchState::Current, 501);
        assert_eq!(view.trusted_from(), Some(Time::default()));
    }

    #[test]
    fn watches_that_are_broken_alike_make_one_entry_of_the_summary() {
        let mut view = view();
        report(&mut view, Kind::Job, broken(), 101);
        report(&mut view, Kind::Pod, broken(), 101);
        let [problem] = &view.problems()[..] else { panic!("{:?}", view.problems()) };
        assert_eq!(problem.message, "the watch on pods is down: 500; the same holds for 1 other kind");
    }

    #[test]
    fn an_optional_kind_that_flaps_is_waited_for_once() {
        let mut view = view();
        let waits = [200, 203, 206].map(|second| {
            report(&mut view, Kind::Job, WatchState::Current, second);
            report(&mut view, Kind::Job, broken(), second);
            view.trusted_from().unwrap().seconds() - second
        });
        assert_eq!(waits, [2, 0, 0]);
        assert!(view.cluster.outages.affect(Kind::Job) && !view.cluster.outages.never_listed(Kind::Job));
    }

    #[test]
    fn a_forbidden_optional_kind_is_no_outage_and_a_broken_required_one_stops_everything() {
        let mut view = view();
        report(&mut view, Kind::Job, WatchState::Refused("403".into()), 101);
        assert_eq!((view.trusted_from(), view.cluster.outages.affect(Kind::Job)), (Some(Time::default()), false));
        report(&mut view, Kind::Pod, broken(), 102);
        assert_eq!((view.trusted_from(), view.is_failing()), (None, true));
    }
}
