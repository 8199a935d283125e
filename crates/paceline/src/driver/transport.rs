//! What sends one attempt, and what its failures show about how far the request got.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, Response};

use crate::error::causes;
use crate::{Body, BoxError};

/// Sends one attempt.
pub(crate) trait Transport: Send {
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send;

    fn send(
        &mut self,
        headers: HeaderMap,
        body: Body,
    ) -> impl Future<Output = Result<Response<Self::Body>, Failure>> + Send;
}

/// An attempt that brought no whole response.
pub(crate) struct Failure {
    pub(crate) cause: BoxError,
    pub(crate) reach: Reach,
}

/// How far a failed attempt got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// No connection could be made.
    NeverLeft,
    /// One side turned down the other's certificate, and will again.
    Untrusted,
    /// The proxy to use cannot be read from the environment.
    #[cfg_attr(not(feature = "client"), expect(dead_code))]
    Misrouted,
    /// A connection ended before the request was written, or HTTP/2 says that it was not processed.
    Unprocessed,
    /// The server may have carried it out.
    Unknown,
}

impl Failure {
    pub(crate) fn of(cause: BoxError) -> Self {
        let reach = match causes(&*cause).find_map(certificate_advice) {
            Some(_) => Reach::Untrusted,
            None => causes(&*cause).find_map(reach_shown_by).unwrap_or(Reach::Unknown),
        };
        Self { cause, reach }
    }

    pub(crate) fn lost(cause: BoxError) -> Self {
        Self { cause, reach: Reach::Unknown }
    }

    /// What to do about a certificate that was turned down.
    pub(crate) fn advice(&self) -> &'static str {
        causes(&*self.cause).find_map(certificate_advice).unwrap_or_default()
    }

    pub(crate) fn is_timeout(&self) -> bool {
        causes(&*self.cause).any(|cause| io_kind(cause) == Some(io::ErrorKind::TimedOut))
    }
}

fn io_kind(error: &(dyn std::error::Error + 'static)) -> Option<io::ErrorKind> {
    error.downcast_ref::<io::Error>().map(io::Error::kind)
}

fn reach_shown_by(error: &(dyn std::error::Error + 'static)) -> Option<Reach> {
    #[cfg(feature = "client")]
    if causes(error).any(|cause| cause.is::<crate::client::UnreadableProxy>()) {
        return Some(Reach::Misrouted);
    }
    #[cfg(feature = "hyper-errors")]
    {
        use hyper_util::client::legacy::Error as ClientError;
        if error.downcast_ref::<ClientError>().is_some_and(ClientError::is_connect) {
            return Some(Reach::NeverLeft);
        }
        // RFC 9113, section 8.7. h2 gives a GOAWAY only to the streams above the last one processed.
        let is_turned_away = |error: &h2::Error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        let is_unwritten = error.downcast_ref().is_some_and(hyper::Error::is_canceled);
        if is_unwritten || error.downcast_ref().is_some_and(is_turned_away) {
            return Some(Reach::Unprocessed);
        }
    }
    (io_kind(error) == Some(io::ErrorKind::ConnectionRefused)).then_some(Reach::NeverLeft)
}

#[cfg(feature = "client")]
fn certificate_advice(error: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    use rustls::AlertDescription as Alert;
    use rustls::CertificateError::UnknownIssuer;
    // An I/O error does not give what it wraps as its source, and h2 hides even that.
    let wrapped = || error.downcast_ref::<h2::Error>()?.get_io();
    if let Some(io) = error.downcast_ref::<io::Error>().or_else(wrapped) {
        return certificate_advice(io.get_ref()?);
    }
    match error.downcast_ref()? {
        rustls::Error::InvalidCertificate(UnknownIssuer) => Some(
            "If a private authority signed the server's certificate, name it with --ca-cert, or in a library the setting ca_cert",
        ),
        rustls::Error::InvalidCertificate(_) => Some("Check the URL, and the server's certificate"),
        rustls::Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::UnknownCA
            | Alert::HandshakeFailure,
        ) => Some(
            "The server may want a certificate that it trusts; give one with --client-cert, or in a library the setting client_cert",
        ),
        _ => None,
    }
}

#[cfg(not(feature = "client"))]
fn certificate_advice(_: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    None
}
