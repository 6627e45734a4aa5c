//! The provider's settings.

use std::path::PathBuf;
use std::time::Duration;

use tideline_cloudprovider::GroupOverrides;

/// How to reach the server, and what to tell it.
#[derive(Clone, Debug)]
pub struct ExternalGrpcConfig {
    /// The server's `host:port`, or `unix:` and the path of its socket.
    pub address: String,
    /// Without these, the connection is plaintext.
    pub tls: Option<TlsFiles>,
    /// The limit for each call.
    pub timeout: Duration,
    /// The flags' values, which the server starts from when it is asked for a group's options.
    pub default_options: GroupOverrides,
    /// The GPU types in `--gpu-total`, which `doctor` compares with the server's.
    pub limited_gpu_types: Vec<String>,
}

/// The PEM files for mutual TLS. They are read again whenever they change.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Only these authorities are trusted.
    pub authorities: PathBuf,
}
