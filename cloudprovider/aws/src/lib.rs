//! Tideline's provider for AWS Auto Scaling Groups.
//!
//! Groups are read afresh on every call. Everything that they refer to changes seldom, so it is fetched in the
//! background and remembered; a read waits only briefly for what it has never seen.
//!
//! ```text
//! api ─► Auto Scaling groups ─► group, tags ─────────────────────────────┬─► NodeGroup
//!  └───► lookups (launch templates, images, types, ...) ─► template ─────┘
//! ```

mod activities;
mod api;
mod cache;
mod cloud_config;
mod config;
mod described;
mod details;
mod events;
mod group;
mod instance_types;
mod launch;
mod lookups;
mod provider;
mod selection;
mod short_names;
mod tags;
mod template;

pub use config::{AwsConfig, CallObserver, NamedGroup, NodeSampler, OwnCluster};
pub use described::{DescribedAccount, Descriptions, read_description, read_descriptions};
pub use provider::AwsProvider;

/// Locks a mutex and ignores poisoning, because the data behind this crate's locks stays consistent through a panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Reads one of AWS's signed and optional counts, where zero stands for none or unknown. A group's sizes have passed
/// [`group::missing_field`] before they get here.
fn count(number: Option<i32>) -> u32 {
    number.and_then(|number| u32::try_from(number).ok()).unwrap_or(0)
}

/// Treats empty text as missing. AWS may leave a field out or send it empty, and means the same by both.
fn present(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
