//! The subcommands. Only those in `control` change anything, and each returns its output for `main` to print.

mod answer;
#[cfg(feature = "controller")]
mod control;
mod doctor;
mod explain;
mod finance;
#[cfg(feature = "controller")]
mod gone_node;
#[cfg(feature = "controller")]
mod history;
mod input;
mod inspect;
#[cfg(feature = "controller")]
mod live;
mod nodes;
mod plan;
mod report_file;
mod scenario;
mod simulate;
mod snapshot;
#[cfg(feature = "controller")]
mod status;

#[cfg(feature = "controller")]
pub use self::control::control;
#[cfg(feature = "controller")]
pub use self::history::history;
pub use self::inspect::inspect;
pub use self::simulate::simulate;
#[cfg(feature = "controller")]
pub use self::status::status;
