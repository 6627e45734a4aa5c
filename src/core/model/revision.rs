//! Tells whether a cluster has changed, so that a scan can keep what the one before it worked out.

use std::sync::atomic::{AtomicU64, Ordering};

/// Stands for the objects of one [`Cluster`](super::Cluster) between two changes. It is never used again, not even
/// by another cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClusterRevision(u64);

impl Default for ClusterRevision {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}
