//! What users give to Tideline: flags, and the files that flags name.
//!
//! The modules depend on each other in one direction: [`capture`] uses [`flags`] and [`files`], and `flags` fills in
//! the [`settings`].
//!
//! This crate is internal to Tideline. Its API may change in any release.

pub mod capture;
pub mod files;
pub mod flags;
pub mod settings;
