//! Reads `--cloud-config` for `--cloud-provider=externalgrpc`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tideline_cloudprovider::notation::parse_duration;
use tideline_core::text::suggestion;

use crate::files::source::Source;

const KEYS: [&str; 5] = ["address", "cert", "key", "cacert", "grpc_timeout"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to reach an external provider's server.
#[derive(Debug, PartialEq)]
pub struct GrpcProviderConfig {
    /// This is `host:port`, or `unix:` and a path.
    pub address: String,
    /// The files of `cert`, `key` and `cacert`. Without them, the connection is plaintext.
    pub tls: Option<[PathBuf; 3]>,
    pub timeout: Duration,
    /// These name the keys that have no effect.
    pub warnings: Vec<String>,
}

impl GrpcProviderConfig {
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let path = path
            .context("--cloud-provider=externalgrpc needs --cloud-config, a YAML file with the server's `address`")?;
        let fields = Source::read(path).and_then(|source| source.parse()).context("--cloud-config")?;
        Self::of(fields).with_context(|| format!("--cloud-config {}", path.display()))
    }

    fn of(fields: BTreeMap<String, Value>) -> Result<Self> {
        // Cluster Autoscaler's decoder ignores the case of a key, and keys that it does not know.
        let fields = BTreeMap::from_iter(fields.into_iter().map(|(key, value)| (key.to_lowercase(), value)));
        let unknown = fields.keys().filter(|key| !KEYS.contains(&key.as_str()));
        let mut warnings =
            Vec::from_iter(unknown.map(|key| {
                format!("--cloud-config: the key {key:?} has no effect{}", suggestion(key, KEYS.into_iter()))
            }));
        let text = |key: &str| match fields.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
            Some(number @ Value::Number(_)) if key == "grpc_timeout" => bail!("`{key}` needs a unit, as in {number}s"),
            Some(other) => bail!("`{key}` must be text, and not {other}"),
        };
        let tls = match [text("cert")?, text("key")?, text("cacert")?] {
            [Some(cert), Some(key), Some(cacert)] => Some([cert, key, cacert].map(PathBuf::from)),
            [Some(_), ..] => bail!("`cert` needs `key` and `cacert` too"),
            [None, None, None] => None,
            [None, ..] => {
                warnings.push(
                    "--cloud-config: `key` and `cacert` have no effect without `cert`, so the connection is plaintext"
                        .into(),
                );
                None
            }
        };
        let timeout = text("grpc_timeout")?.map(parse_duration).transpose().context("`grpc_timeout`")?;
        ensure!(timeout != Some(Duration::ZERO), "`grpc_timeout` must be above zero");
        let address = text("address")?.context("it has no `address`; give the server's HOST:PORT")?;
        Ok(Self {
            address: checked_address(address, tls.is_some())?,
            tls,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            warnings,
        })
    }
}

/// Go's client also takes `dns:///` in front of a host, and reads a missing host as this machine.
fn checked_address(address: &str, has_tls: bool) -> Result<String> {
    if address.starts_with("unix:") {
        ensure!(
            !has_tls,
            "`cert` needs an `address` with a host name, which the server's certificate is checked against"
        );
        return Ok(address.into());
    }
    match address.trim_start_matches("dns:///").rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && !host.contains('/') => {
            Ok(format!("{}:{port}", if host.is_empty() { "localhost" } else { host }))
        }
        _ => bail!("`address` is {address:?}; give HOST:PORT, without a scheme"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<GrpcProviderConfig, String> {
        let fields = Source::new("config".into(), yaml.into()).parse();
        fields.and_then(GrpcProviderConfig::of).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_file_is_read_as_cluster_autoscaler_reads_it_and_what_has_no_effect_is_named() {
        let whole = read("Address: dns:///provider:8086\ncert: c\nkey: k\ncacert: a\ngrpc_timeout: 1m").unwrap();
        let tls = Some(["c", "k", "a"].map(PathBuf::from));
        assert_eq!(
            whole,
            GrpcProviderConfig {
                address: "provider:8086".into(),
                tls,
                timeout: Duration::from_mins(1),
                warnings: vec![]
            }
        );

        let mistyped = read("address: ':8086'\ncrt: c\nkey: k\ncacert: a").unwrap();
        assert_eq!(
            (mistyped.address.as_str(), mistyped.tls, mistyped.timeout),
            ("localhost:8086", None, DEFAULT_TIMEOUT)
        );
        assert!(mistyped.warnings[0].contains(r#""crt" has no effect"#) && mistyped.warnings[1].contains("plaintext"));
    }

    #[test]
    fn each_mistake_is_named_with_its_fix() {
        for (yaml, expected) in [
            ("cert: ''", "it has no `address`"),
            ("address: https://provider:8086", "without a scheme"),
            ("address: provider", "give HOST:PORT"),
            ("address: [a]", "`address` must be text"),
            ("{address: 'a:1', cert: c}", "`cert` needs `key` and `cacert` too"),
            ("{address: 'a:1', grpc_timeout: 5}", "needs a unit, as in 5s"),
            ("{address: 'a:1', grpc_timeout: 0s}", "must be above zero"),
            ("{address: 'unix:///s', cert: c, key: k, cacert: a}", "with a host name"),
        ] {
            let error = read(yaml).unwrap_err();
            assert!(error.contains(expected), "{yaml}: {error}");
        }
    }
}
