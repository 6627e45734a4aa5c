//! With any one safeguard lifted, some storm must break the invariant that it is there for.

use super::invariants::Invariant::{self, *};
use super::storm::Storm;
use crate::planner::Safeguard::{self, *};

const MOST_SEEDS: u64 = 5000;

fn assert_missed(safeguard: Safeguard, invariant: Invariant) {
    let breaks = |seed: &u64| {
        safeguard.lifted(|| Storm::new(*seed, false).play()).is_err_and(|breach| breach.invariant == invariant)
    };
    let seed = (0..MOST_SEEDS).find(breaks).unwrap_or_else(|| panic!("no storm breaks {invariant:?} without it"));
    assert_eq!(Storm::new(seed, false).play(), Ok(()), "seed {seed} fails with the safeguard too");
    println!("without {safeguard:?}, seed {seed} is the first to break {invariant:?}");
}

macro_rules! teeth {
    ($($name:ident: $safeguard:ident => $invariant:ident,)*) => {
        $(
            #[test]
            fn $name() {
                assert_missed($safeguard, $invariant);
            }
        )*

        /// Stops compiling when a safeguard is added without a test.
        const _: fn(Safeguard) = |safeguard| match safeguard {
            $($safeguard)|* => {}
        };
    };
}

teeth! {
    lowering_a_busy_group: LowerOnlyWithNothingToPick => NoPodIsLost,
    raising_from_an_old_read: ReadBeforeRaising => NoPodIsLost,
    believing_a_read_over_our_write: TrustOwnWrites => NoPodIsLost,
    undercutting_a_recent_read: NeverUndercutARecentRead => NoPodIsLost,
    writing_past_a_doubted_resize: AwaitDoubtedResize => NoPodIsLost,
    repeating_a_termination: NeverRepeatATermination => NoPodIsLost,
    decrementing_a_group_over_its_size: NoDecrementOverSize => NoPodIsLost,
    draining_unconfirmed: ConfirmAfterTheTaint => NoGuardedPodIsEvicted,
    terminating_unverified: VerifyBeforeTerminating => NoPodIsLost,
    not_waiting_for_pods_to_end: AwaitGracePeriods => NoGracePeriodIsCutShort,
    trusting_the_watch_about_stragglers: ListNodesBeforeStragglers => NoPodIsLost,
    leaving_zones_uneven: KeepZonesEven => NoPodIsLost,
    ignoring_bounds: RespectBounds => BoundsAreRespected,
    leaving_orphans: AdoptOrphans => NoRemovalIsLeftHalfDone,
    overlooking_coming_nodes: CountComingNodes => NothingIsBoughtTwice,
    counting_on_failed_launches: WriteOffFailedLaunches => EveryPodThatCanRunDoes,
    removing_without_a_rehearsal: RehearseMoves => SteadyDemandSettles,
}
