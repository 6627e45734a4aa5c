//! Sets up HTTPS to Prometheus, in a build that has it.

use anyhow::Result;
use tideline_input::flags::PrometheusSettings;

type Builder = ureq::config::ConfigBuilder<ureq::typestate::AgentScope>;

#[cfg(feature = "tls")]
pub(super) fn configure(builder: Builder, settings: &PrometheusSettings) -> Result<Builder> {
    use anyhow::{Context, ensure};
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use ureq::tls::{Certificate, TlsConfig};

    let read = |file| {
        let pem = tideline_input::files::source::Source::read(file)?.text;
        let authorities = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
        ensure!(!authorities.is_empty(), "{} holds no certificate in PEM form", file.display());
        Ok(authorities)
    };
    let authorities = match settings.ca_file.as_deref() {
        Some(file) => read(file).context("--prometheus-ca-file")?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let roots = authorities.iter().map(|authority| Certificate::from_der(authority).to_owned());
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls = TlsConfig::builder().root_certs(roots.into()).unversioned_rustls_crypto_provider(provider);
    Ok(builder.tls_config(tls.build()))
}

#[cfg(not(feature = "tls"))]
pub(super) fn configure(builder: Builder, settings: &PrometheusSettings) -> Result<Builder> {
    anyhow::ensure!(
        settings.url.scheme_str() == Some("http") && settings.ca_file.is_none(),
        "this build cannot reach Prometheus over HTTPS; build it with the default `aws` feature"
    );
    Ok(builder)
}
