//! The provider against a scripted AWS on loopback, through the real SDK and wire protocols.

mod activities;
mod connecting;
mod fake;
mod groups;
mod lookups;
mod prediction;
mod templates;
mod terms;
mod writes;
