//! The provider against an API server in memory. `tests/e2e/cluster_api.rs` has it meet a real one.

mod races;
mod reading;
mod server;
mod writing;
