//! Reading the files that users name.

pub mod grpc_provider;
pub mod overlays;
pub mod scheduler_config;
pub mod source;
