//! With any one safeguard lifted, some storm must break the invariant that it is there for.

use tideline_cloudprovider::CloudErrorKind;

use super::invariants::Invariant::{self, *};
use super::storm::Storm;
use crate::planner::Safeguard::{self, *};
use crate::planner::{Action, Outcome};
use crate::simulator::START;
use crate::simulator::tests::fixture::{big, group, time};
use crate::simulator::tests::scripted::{Scripted, failure};

const MOST_SEEDS: u64 = 5000;

/// The search starts at a seed that is known to do it, and goes on from there if a change has made that one harmless.
fn assert_missed(safeguard: Safeguard, invariant: Invariant, first: u64) {
    let breaks = |seed: &u64| {
        safeguard.lifted(|| Storm::new(*seed, false).play()).is_err_and(|breach| breach.invariant == invariant)
    };
    let seed =
        (first..first + MOST_SEEDS).find(breaks).unwrap_or_else(|| panic!("no storm breaks {invariant:?} without it"));
    assert_eq!(Storm::new(seed, false).play(), Ok(()), "seed {seed} fails with the safeguard too");
    println!("without {safeguard:?}, seed {seed} breaks {invariant:?}");
}

/// Too few storms line this up: somebody else's raise is read, and the very next read is from before it.
#[test]
fn undercutting_a_recent_read() {
    let pods_lost = || {
        let (mut before, mut writes) = (Vec::new(), 0);
        let relapsing = Scripted::new(move |action, world| {
            // A second raise would mend the size before AWS has acted on the first.
            writes += u32::from(matches!(action, Action::SetDesired { .. }));
            if matches!(action, Action::SetDesired { .. }) && (2..4).contains(&writes) {
                return Some(failure(action.clone(), CloudErrorKind::Transient));
            }
            let Action::ReadGroups(read) = action else { return None };
            if before.is_empty() {
                before = world.cloud.read(None);
            }
            let is_stale = read.names.is_some() && world.now() < START + time("70s");
            is_stale.then(|| Outcome::GroupsRead(read.clone(), Ok(before.clone().into())))
        });
        let mut run = group("a", "size: 2").with(big("web", 2)).over(relapsing);
        run.wait("55s").sim.world.cloud.set_desired("a", 5, START + time("55s")).unwrap();
        run.wait("5500ms").scale("web", 6).sim.run_until(START + time("5m"));
        run.sim.world.kube.ledger.losses.len()
    };
    assert_eq!(pods_lost(), 0);
    assert!(NeverUndercutARecentRead.lifted(pods_lost) > 0);
}

macro_rules! teeth {
    ($($name:ident: $safeguard:ident => $invariant:ident from $seed:literal,)*) => {
        $(
            #[test]
            fn $name() {
                assert_missed($safeguard, $invariant, $seed);
            }
        )*

        /// Stops compiling when a safeguard is added without a test.
        const _: fn(Safeguard) = |safeguard| match safeguard {
            $($safeguard)|* | NeverUndercutARecentRead => {}
        };
    };
}

teeth! {
    lowering_a_busy_group: LowerOnlyWithNothingToPick => NoPodIsLost from 27,
    raising_from_an_old_read: ReadBeforeRaising => NoPodIsLost from 399,
    believing_a_read_over_our_write: TrustOwnWrites => NoPodIsLost from 495,
    writing_past_a_doubted_resize: AwaitDoubtedResize => NoPodIsLost from 572,
    repeating_a_termination: NeverRepeatATermination => NoPodIsLost from 17,
    decrementing_a_group_over_its_size: NoDecrementOverSize => NoPodIsLost from 145,
    draining_unconfirmed: ConfirmAfterTheTaint => NoGuardedPodIsEvicted from 0,
    terminating_unverified: VerifyBeforeTerminating => NoPodIsLost from 3,
    not_waiting_for_pods_to_end: AwaitGracePeriods => NoGracePeriodIsCutShort from 3,
    trusting_the_watch_about_stragglers: ListNodesBeforeStragglers => NoPodIsLost from 234,
    leaving_zones_uneven: KeepZonesEven => NoPodIsLost from 3,
    ignoring_bounds: RespectBounds => BoundsAreRespected from 0,
    leaving_orphans: AdoptOrphans => NoRemovalIsLeftHalfDone from 46,
    overlooking_coming_nodes: CountComingNodes => NothingIsBoughtTwice from 22,
    counting_on_failed_launches: WriteOffFailedLaunches => EveryPodThatCanRunDoes from 200,
    removing_without_a_rehearsal: RehearseMoves => SteadyDemandSettles from 1,
    ignoring_disruption_budgets: KeepWithinBudgets => DisruptionIsWithinBudget from 5,
    draining_before_the_replacement: ReplacementFirst => ReplacementsComeFirst from 3,
    racing_the_cloud_for_an_instance: LeaveDoomedInstancesAlone => NoPodIsLost from 1437,
    writing_unchecked: CheckEveryWrite => NoPodIsLost from 0,
    believing_an_omission: DistrustOmissions => NoPodIsLost from 0,
    aging_a_read_from_its_reply: AgeReadsFromTheQuestion => NoPodIsLost from 0,
    cancelling_before_the_cordon_holds: CordonBeforeCancelling => NoPodIsLost from 0,
}
