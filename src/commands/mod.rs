//! The subcommands. None of them changes a cluster or a cloud, and each returns its output for `main` to print.

mod answer;
mod doctor;
mod explain;
mod input;
mod inspect;
#[cfg(feature = "controller")]
mod live;
mod plan;
mod simulate;
mod snapshot;

pub use self::inspect::inspect;
pub use self::simulate::simulate;
