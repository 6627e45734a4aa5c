//! The `grpc` expander.

use super::{Shortlist, Strategy};
use crate::Context;

/// Marks where in the chain an external expander is asked. The caller makes the call: see
/// [`crate::Chain::choose_with`].
pub(super) struct Grpc;

impl Strategy for Grpc {
    fn name(&self) -> &'static str {
        "grpc"
    }

    fn narrow(&self, _: &mut Shortlist, _: &mut Context) {}

    fn is_external(&self) -> bool {
        true
    }
}
