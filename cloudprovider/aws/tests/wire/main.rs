//! The provider against a scripted AWS on loopback, through the real SDK and wire protocols.

mod activities;
mod ahead;
mod connecting;
mod described;
mod eks;
mod fake;
mod groups;
mod lookups;
mod partial_replies;
mod prediction;
mod requirements;
mod short_names;
mod spot_and_drift;
mod templates;
mod writes;
