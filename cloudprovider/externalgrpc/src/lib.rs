//! Tideline's client for a server of Cluster Autoscaler's external gRPC provider protocol.
//!
//! ```text
//! connection ─► client (messages) ─┬─► reader (with template, options) ─► NodeGroup
//!                                  └─► writes
//! ```

mod checks;
mod client;
mod config;
mod connection;
mod messages;
mod options;
mod provider;
mod reader;
mod template;
mod writes;

pub use config::{ExternalGrpcConfig, TlsFiles};
pub use provider::ExternalGrpcProvider;
