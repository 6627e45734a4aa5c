//! Trusts the certificate authorities in `AWS_CA_BUNDLE`, as other AWS tools do and the Rust SDK does not.

use aws_sdk_autoscaling::config::SharedHttpClient;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Returns the SDK's usual client, changed to also trust the authorities in this PEM file.
pub(super) fn client_trusting(path: &str) -> Result<SharedHttpClient, String> {
    let tls = tls_context(path).map_err(|problem| {
        format!(
            "cannot use {path:?}, which AWS_CA_BUNDLE or ca_bundle names: {problem}; name a PEM file of certificates"
        )
    })?;
    // The plainer `build_https` would ignore HTTPS_PROXY.
    Ok(Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(tls.clone())
            .proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.build()
    }))
}

fn tls_context(path: &str) -> Result<TlsContext, Box<dyn std::error::Error>> {
    let pem = std::fs::read(path)?;
    // The SDK would panic at its first call on a certificate that it cannot parse.
    let mut authorities = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        authorities.add(certificate?)?;
    }
    if authorities.is_empty() {
        return Err("it has no certificate".into());
    }
    Ok(TlsContext::builder().with_trust_store(TrustStore::default().with_pem_certificate(pem)).build()?)
}
