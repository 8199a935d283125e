//! A certificate to serve HTTPS with.

use std::io;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A certificate chain and its key.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Tls {
    /// Reads both from PEM text.
    pub fn from_pem(chain: &str, key: &str) -> io::Result<Self> {
        Self::preferring(["h2", "http/1.1"], chain, key)
    }

    pub(crate) fn preferring(protocols: [&str; 2], chain: &str, key: &str) -> io::Result<Self> {
        // The parser's own errors quote the line, which may be part of the key.
        let lacks = |what| io::Error::other(format!("the {what} file holds no PEM {what}"));
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(chain.as_bytes()).map_while(Result::ok).collect();
        if certificates.is_empty() {
            return Err(lacks("certificate"));
        }
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| lacks("key"))?;
        let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(certificates, key);
        let mut config = config.map_err(|cause| {
            io::Error::other(format!("the certificate and key cannot be used together: {cause}"))
        })?;
        config.alpn_protocols = protocols.map(Vec::from).into();
        Ok(Self(Arc::new(config).into()))
    }
}
