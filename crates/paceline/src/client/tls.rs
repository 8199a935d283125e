//! Whom the client trusts, and the certificate that it shows.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;

use crate::{BoxError, Settings};

/// The platform's checks. As in OpenSSL, a server may also show one of the user's own roots, which
/// is what `openssl req -x509` makes.
#[derive(Debug)]
struct SelfSigned {
    platform: Verifier,
    roots: Vec<CertificateDer<'static>>,
}

pub(super) fn config(settings: &Settings) -> Result<ClientConfig, BoxError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = settings.ca_cert.as_deref().map(certificates).transpose()?;
    let roots = roots.unwrap_or_default();
    let platform = Verifier::new_with_extra_roots(roots.clone(), provider.clone())?;
    let verifier = SelfSigned { platform, roots };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(path) = &settings.client_cert else {
        return match settings.client_key {
            Some(_) => Err("a client key needs a client certificate".into()),
            None => Ok(config.with_no_client_auth()),
        };
    };
    let key_path = settings.client_key.as_ref().unwrap_or(path);
    // The parser's own errors quote the line, which may be part of the key.
    let key = PrivateKeyDer::from_pem_slice(&read(key_path)?)
        .map_err(|_| format!("{} holds no unencrypted PEM key", key_path.display()))?;
    let config = config.with_client_auth_cert(certificates(path)?, key);
    Ok(config
        .map_err(|cause| format!("the client's certificate and key cannot be used: {cause}"))?)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(&read(path)?).map_while(Result::ok).collect();
    match found.is_empty() {
        true => Err(format!("{} holds no PEM certificate", path.display()).into()),
        false => Ok(found),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

impl ServerCertVerifier for SelfSigned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.platform.verify_server_cert(shown, chain, name, ocsp, now) {
            // The dates are checked before this, and the name after.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                if !self.roots.contains(shown) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                rustls::client::verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.platform.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.platform.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.platform.supported_verify_schemes()
    }
}
