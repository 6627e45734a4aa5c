//! What users hand to Tideline: flags, and the files that flags name.
//!
//! This crate is internal to Tideline. Its API may change in any release.

pub mod capture;
pub mod files;
pub mod flags;
pub mod settings;
