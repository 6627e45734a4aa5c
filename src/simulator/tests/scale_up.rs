//! Which pods get a node, and how many nodes they get.

use super::fixture::*;

#[test]
fn a_burst_is_served_by_one_raise_and_nothing_is_bought_twice_while_it_boots() {
    let mut run = group("a", "size: 1, bootTime: 8m").with(small("web", 4)).after("1m");
    run.scale("web", 21).wait("2s");
    assert_eq!(run.raises(), ["a 1>6"]);
    run.wait("9m");
    assert_eq!((run.pending(), run.launched()), (0, 6));
}
