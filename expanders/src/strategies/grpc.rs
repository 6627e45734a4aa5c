use super::{Shortlist, Strategy};
use crate::Context;

/// A place in the chain for a server's say. The call is the caller's to make: see [`crate::Chain::choose_with`].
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
