//! Verifies a gRPC server's certificate as Cluster Autoscaler does, for the expander and for the external provider.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Reads a PEM file, without the byte order mark that some editors put in front.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let pem = std::fs::read(path).context("cannot read it")?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).into())
}

/// Accepts the certificates in a file, and those that they have issued.
#[derive(Debug)]
pub struct CertificateVerifier {
    listed: Vec<CertificateDer<'static>>,
    issued: Arc<WebPkiServerVerifier>,
}

impl CertificateVerifier {
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_pem(&read_pem(path)?)
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        let listed: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().context("it is not PEM")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        ensure!(!roots.is_empty(), "it holds no certificate; give the server's, or its issuer's, as PEM");
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        Ok(Self { listed, issued: WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()? })
    }
}

impl ServerCertVerifier for CertificateVerifier {
    /// As in Go, the server's own certificate will do, though it has another issuer or calls itself an authority, as
    /// one from `openssl req -x509` does. Those two faults are found only after its dates have been checked.
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.issued.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if self.listed.iter().any(|listed| listed == certificate) =>
            {
                verify_server_name(&certificate.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issued.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issued.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.issued.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};

    use super::*;

    fn params(is_authority: bool) -> CertificateParams {
        let mut params = CertificateParams::new(["expander".to_owned()]).unwrap();
        params.is_ca = if is_authority { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        params.distinguished_name.push(rcgen::DnType::CommonName, is_authority.to_string());
        params
    }

    fn accepts(file: &rcgen::Certificate, server: &rcgen::Certificate, name: &'static str) -> bool {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, file.pem()).unwrap();
        let verifier = CertificateVerifier::read(path.path()).unwrap();
        verifier.verify_server_cert(server.der(), &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn a_server_must_have_the_listed_certificate_or_one_issued_by_it_for_its_name_and_in_date() {
        let key = || KeyPair::generate().unwrap();
        let authority_key = key();
        let authority = params(true).self_signed(&authority_key).unwrap();
        let issued = params(false).signed_by(&key(), &Issuer::new(params(true), authority_key)).unwrap();
        for (file, server) in [(&authority, &authority), (&authority, &issued), (&issued, &issued)] {
            assert!(accepts(file, server, "expander") && !accepts(file, server, "other"));
        }
        for is_authority in [true, false] {
            assert!(!accepts(&authority, &params(is_authority).self_signed(&key()).unwrap(), "expander"));
            let mut expired = params(is_authority);
            expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
            let expired = expired.self_signed(&key()).unwrap();
            assert!(!accepts(&expired, &expired, "expander"));
        }
    }
}
