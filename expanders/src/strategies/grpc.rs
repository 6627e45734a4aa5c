use super::{Shortlist, Strategy};
use crate::Context;

/// Cluster Autoscaler's external expander. No service is called: every candidate stays, as it does upstream when the
/// service cannot be reached, so a command line that names it still starts.
pub(super) struct Grpc;

impl Strategy for Grpc {
    fn name(&self) -> &'static str {
        "grpc"
    }

    fn narrow(&self, _: &mut Shortlist, _: &mut Context) {}

    fn is_built(&self) -> bool {
        false
    }
}
