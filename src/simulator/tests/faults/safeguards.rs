//! With any one safeguard lifted, some random run must break the invariant that it is there for. Where that takes
//! too rare a coincidence, the test stages it.

use tideline_cloudprovider::CloudErrorKind;
use tideline_core::planner::Safeguard::{self, *};
use tideline_core::planner::{Action, NodeEdit, Outcome};

use super::fault_run::FaultRun;
use super::invariants::Invariant::{self, *};
use crate::START;
use crate::ledger::TerminationCause;
use crate::scenario::Change;
use crate::tests::fixture::{Run, big, group, time, workload};
use crate::tests::scripted::{Scripted, failure};

const MAX_SEEDS: u64 = 5000;

/// The search starts at a seed that is known to do it, and goes on from there if a change has made that one harmless.
fn assert_missed(safeguard: Safeguard, invariant: Invariant, first: u64) {
    let breaks = |seed: &u64| {
        let play = || FaultRun::new(*seed, false).play();
        // The last check is lifted with every safeguard, and must not be what is missed.
        safeguard.lifted(play).is_err_and(|breach| breach.invariant == invariant)
            && CheckEveryWrite.lifted(play).is_ok()
    };
    let seed =
        (first..first + MAX_SEEDS).find(breaks).unwrap_or_else(|| panic!("no run breaks {invariant:?} without it"));
    println!("without {safeguard:?}, seed {seed} breaks {invariant:?}");
}

/// Too few random runs have this: somebody else's raise is read, and the very next read is from before it.
#[test]
fn undercutting_a_recent_read() {
    let pods_lost = || {
        let (mut before, mut writes) = (Vec::new(), 0);
        let relapsing = Scripted::new(move |action, world| {
            // A second raise would fix the size before AWS has acted on the first.
            writes += u32::from(matches!(action, Action::SetDesired { .. }));
            if matches!(action, Action::SetDesired { .. }) && (2..4).contains(&writes) {
                return Some(failure(action.clone(), CloudErrorKind::Transient));
            }
            let Action::ReadGroups(read) = action else { return None };
            if before.is_empty() {
                before = world.cloud.read(None);
            }
            let is_stale = read.names.is_some() && world.now() < START + time("80s");
            is_stale.then(|| Outcome::GroupsRead(read.clone(), Ok(before.clone().into())))
        });
        let mut run = group("a", "size: 2").with(big("web", 2)).over(relapsing);
        run.wait("65s").sim.world.cloud.set_desired("a", 5, START + time("65s")).unwrap();
        run.wait("5500ms").scale("web", 6).sim.run_until(START + time("5m"));
        run.sim.world.kube.ledger.losses.len()
    };
    assert_costs_pods(NeverUndercutARecentRead, pods_lost);
}

fn assert_costs_pods(safeguard: Safeguard, pods_lost: impl Fn() -> usize) {
    assert_eq!(pods_lost(), 0);
    assert!(safeguard == CheckEveryWrite || CheckEveryWrite.lifted(&pods_lost) == 0);
    assert!(safeguard.lifted(&pods_lost) > 0);
}

fn pods_lost_by(run: &mut Run<Scripted>, end: &str) -> usize {
    run.sim.run_until(START + time(end));
    run.sim.world.kube.ledger.losses.len()
}

/// For minutes, the cloud describes a busy group as far smaller than it is.
#[test]
fn writing_unchecked() {
    assert_costs_pods(CheckEveryWrite, || {
        let shrinking = Scripted::new(|action, world| {
            let Action::ReadGroups(read) = action else { return None };
            let mut groups = world.cloud.read(None);
            groups[0].desired = 1;
            groups[0].instances.truncate(1);
            (world.now() > START + time("30s")).then(|| Outcome::GroupsRead(read.clone(), Ok(groups.into())))
        });
        let mut run = group("a", "size: 4").with(big("web", 4)).over(shrinking);
        pods_lost_by(run.wait("2m").scale("web", 5), "3m")
    });
}

/// For some seconds, or for longer than a read can lag, the replies lack the instances of a busy group whose launch
/// fails.
#[test]
fn believing_an_omission() {
    for until in ["75s", "150s"] {
        assert_costs_pods(DistrustOmissions, || {
            let omitting = Scripted::new(move |action, world| {
                let Action::ReadGroups(read) = action else { return None };
                let mut groups = world.cloud.read(None);
                groups[0].instances.clear();
                let omits = (START + time("61s")..START + time(until)).contains(&world.now());
                omits.then(|| Outcome::GroupsRead(read.clone(), Ok(groups.into())))
            });
            let mut run = group("a", "size: 3, outages: [{}]").with(big("web", 3)).over(omitting);
            pods_lost_by(run.wait("1m").scale("web", 4), "3m")
        });
    }
}

/// A pod binds just before the cordon, and the launch succeeds just before its cancellation.
#[test]
fn cancelling_before_the_cordon_holds() {
    assert_costs_pods(CordonBeforeCancelling, || {
        let mut crossing = Scripted::new(|action, world| {
            match action {
                Action::EditNode { edit: NodeEdit::Cordon, .. } => {
                    world.kube.apply(&workload("Pod", "late", "").spec("nodeName: a-1").manifest());
                }
                Action::SetDesired { desired: 1, .. } => world.cloud.deliver("a", world.kube.now),
                _ => {}
            }
            None
        });
        crossing.pod_watch_lag = time("20s");
        let mut run = group("a", "min: 1, outages: [{cause: quota}]").with(big("web", 3)).over(crossing);
        pods_lost_by(run.wait("1m").scale("web", 0), "4m")
    });
}

/// The drain of a Spot node ends so late that the cloud takes and replaces its instance just before our termination.
#[test]
fn racing_the_cloud_for_an_instance() {
    assert_costs_pods(LeaveInterruptedInstancesAlone, || {
        let crossing = Scripted::new(|action, world| {
            if let Action::Terminate { instance, .. } = action {
                world.cloud.terminate(instance, false, TerminationCause::Interruption, &mut world.kube).unwrap();
                world.cloud.deliver("a", world.kube.now);
            }
            None
        });
        let slow_to_stop =
            big("web", 3).spec("terminationGracePeriodSeconds: 100").annotated("tideline.io/stop-time", "100s");
        let setup = group("a", "size: 3, spotPercent: 100").flags("--interruption-queue=q");
        let mut run = setup.with(slow_to_stop).over(crossing);
        pods_lost_by(run.wait("1m").change(Change::Reclaim("a".into(), 1)), "6m")
    });
}

macro_rules! safeguard_tests {
    ($($name:ident: $safeguard:ident => $invariant:ident from $seed:literal,)*) => {
        $(
            #[test]
            fn $name() {
                assert_missed($safeguard, $invariant, $seed);
            }
        )*

        /// Stops compiling when a safeguard is added without a test.
        const _: fn(Safeguard) = |safeguard| match safeguard {
            $($safeguard)|* | NeverUndercutARecentRead | CheckEveryWrite | DistrustOmissions | CordonBeforeCancelling
                | LeaveInterruptedInstancesAlone | RespectTheProvidersLimits | NeverRepeatAnIncrease
                | AbandonUnfinishedTerminations => {}
        };
    };
}

safeguard_tests! {
    lowering_a_busy_group: LowerOnlyWithNothingToPick => NoPodIsLost from 40,
    raising_from_an_old_read: ReadBeforeRaising => NoPodIsLost from 511,
    believing_a_read_over_our_write: TrustOwnWrites => NoPodIsLost from 794,
    writing_past_a_doubted_resize: AwaitUnansweredResize => NoPodIsLost from 1846,
    repeating_a_termination: NeverRepeatATermination => NoPodIsLost from 31,
    decrementing_a_group_over_its_size: NoDecrementOverSize => NoPodIsLost from 245,
    draining_unconfirmed: ConfirmAfterTheTaint => NoGuardedPodIsEvicted from 3,
    terminating_unverified: VerifyBeforeTerminating => NoPodIsLost from 18,
    not_waiting_for_pods_to_end: AwaitGracePeriods => NoGracePeriodIsCutShort from 8,
    trusting_the_watch_about_unregistered_nodes: ListNodesBeforeTerminating => NoPodIsLost from 539,
    leaving_zones_uneven: KeepZonesEven => NoPodIsLost from 59,
    ignoring_bounds: RespectBounds => BoundsAreRespected from 2,
    leaving_orphans: UndoLeftoverRemovals => NoRemovalIsLeftHalfDone from 47,
    overlooking_coming_nodes: CountUpcomingNodes => NoDuplicateScaleUp from 22,
    counting_on_failed_launches: WriteOffFailedLaunches => EveryPodThatCanRunDoes from 345,
    removing_without_simulating_the_moves: SimulateMoves => SteadyDemandSettles from 1,
    ignoring_disruption_budgets: KeepWithinBudgets => DisruptionIsWithinBudget from 5,
    draining_before_the_replacement: ReplacementFirst => ReplacementsComeFirst from 59,
    touching_what_is_not_ours: TouchOnlyWhatIsOurs => NoPodIsLost from 4,
    aging_a_read_from_its_reply: AgeReadsFromTheRequest => NoPodIsLost from 298,
    ignoring_pauses: ObeyPauses => PausesAreObeyed from 4,
    evicting_before_the_surge_pod_is_ready: SurgeBeforeDraining => LoneReplicasStayUp from 29,
    leaving_surge_pods: ReleaseSurgePods => NoRemovalIsLeftHalfDone from 19,
    marking_pods_whatever_their_spread: KeepSpreadAtScaleIn => ScaleInKeepsSpread from 8,
}
