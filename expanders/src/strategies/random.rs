//! The `random` expander, which also breaks the ties that any chain leaves.

use rand::RngExt;

use super::{Shortlist, Strategy};
use crate::Context;

/// Keeps one candidate, each with the same chance.
pub(crate) struct Random;

impl Strategy for Random {
    fn name(&self) -> &'static str {
        "random"
    }

    fn narrow(&self, shortlist: &mut Shortlist, context: &mut Context) {
        let drawn = shortlist[context.rng.random_range(0..shortlist.len())];
        *shortlist = vec![drawn];
    }
}
