//! The channel to the server, which is made anew when the certificates change.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use tideline_tls::{CertificateVerifier, read_pem};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Identity};

use crate::config::{ExternalGrpcConfig, TlsFiles};

/// Without pings, a connection that has silently died would be used for a quarter of an hour. A Go server hangs up on a
/// client that pings more often than this.
const PING_INTERVAL: Duration = Duration::from_mins(5);

pub(crate) struct Connection {
    config: ExternalGrpcConfig,
    current: Mutex<Current>,
}

struct Current {
    channel: Channel,
    /// What the files held when the channel was made.
    credentials: Option<Credentials>,
    /// Why the files that are there now cannot be used.
    problem: Option<String>,
}

#[derive(PartialEq)]
struct Credentials {
    certificate: Vec<u8>,
    key: Vec<u8>,
    authorities: Vec<u8>,
}

impl Credentials {
    fn read(TlsFiles { certificate, key, authorities }: &TlsFiles) -> Result<Self> {
        let read = |field: &str, path: &std::path::Path| {
            read_pem(path).with_context(|| format!("`{field}` is {}", path.display()))
        };
        Ok(Self {
            certificate: read("cert", certificate)?,
            key: read("key", key)?,
            authorities: read("cacert", authorities)?,
        })
    }
}

impl Connection {
    /// Reads the certificates. The connection is made at the first call.
    pub fn open(config: &ExternalGrpcConfig) -> Result<Self> {
        // Fails only if a provider is installed already, which is as good.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let credentials = config.tls.as_ref().map(Credentials::read).transpose()?;
        let current = Current { channel: channel(config, credentials.as_ref())?, credentials, problem: None };
        Ok(Self { config: config.clone(), current: Mutex::new(current) })
    }

    /// Returns a channel with the newest certificates that can be used. While they are being replaced, the certificate
    /// and the key may not match, so the last good ones stay in use.
    pub fn channel(&self) -> Channel {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(files) = &self.config.tls {
            let problem = self.take_up_new_credentials(files, &mut current).err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != current.problem) {
                tracing::warn!(
                    "the certificates for the provider's server have changed, and the earlier ones stay in use: {problem}"
                );
            }
            current.problem = problem;
        }
        current.channel.clone()
    }

    /// Drops a connection on which a call has had no answer, as it may have silently died.
    pub fn reconnect(&self) {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(channel) = channel(&self.config, current.credentials.as_ref()) {
            current.channel = channel;
        }
    }

    fn take_up_new_credentials(&self, files: &TlsFiles, current: &mut Current) -> Result<()> {
        let credentials = Some(Credentials::read(files)?);
        if credentials != current.credentials {
            *current = Current { channel: channel(&self.config, credentials.as_ref())?, credentials, problem: None };
            tracing::info!("the new certificates for the provider's server are in use");
        }
        Ok(())
    }
}

fn channel(config: &ExternalGrpcConfig, credentials: Option<&Credentials>) -> Result<Channel> {
    let address = &config.address;
    let url = match credentials {
        Some(_) => format!("https://{address}"),
        None if address.starts_with("unix:") => address.clone(),
        None => format!("http://{address}"),
    };
    let mut endpoint =
        Endpoint::from_shared(url).with_context(|| format!("`address` is {address:?}, and not HOST:PORT"))?;
    if let Some(Credentials { certificate, key, authorities }) = credentials {
        let verifier = CertificateVerifier::from_pem(authorities).context("`cacert`")?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = ClientTlsConfig::new().domain_name(host).identity(Identity::from_pem(certificate, key));
        endpoint = endpoint
            .tls_config_with_verifier(tls.timeout(config.timeout), Arc::new(verifier))
            .context("`cert` and `key` must be a certificate and its private key, as PEM")?;
    }
    Ok(endpoint.connect_timeout(config.timeout).http2_keep_alive_interval(PING_INTERVAL).connect_lazy())
}
