//! Tideline's decisions, without I/O: nothing here opens a file or a socket, reads a clock or draws unseeded chance.
//!
//! This crate is internal to Tideline. Its API may change in any release.
//!
//! Each module uses only those to its right:
//!
//! ```text
//! decode, explain ─► planner ─► scheduler ─► model ─► text
//! ```

pub mod decode;
pub mod explain;
pub mod model;
pub mod planner;
pub mod scheduler;
pub mod text;
