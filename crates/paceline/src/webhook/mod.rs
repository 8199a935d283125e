//! Checks that a webhook comes from its vendor, and says which event it is.

mod challenge;
mod identity;
mod scheme;

use std::fmt;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use serde_json::Value;
use sha2::Sha256;

use crate::{Error, Profile};
pub use challenge::ChallengeAnswer;
pub use identity::{Event, Key};
pub use scheme::{Challenge, Encoding, Scheme};

/// No vendor signs with more secrets at once than this.
const MAX_SIGNATURES: usize = 16;

/// Verifies webhooks under one vendor's scheme.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use paceline::Profile;
/// use paceline::webhook::{Rejection, Verifier};
///
/// let standard = Profile::named("standard").unwrap();
/// let verifier = Verifier::new(&standard, ["whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="])?;
///
/// let mut headers = http::HeaderMap::new();
/// headers.insert("webhook-id", "whd_00000000000070008000000000000001".parse()?);
/// headers.insert("webhook-timestamp", "1767225600".parse()?);
/// headers.insert("webhook-signature", "v1,CpLtR2n1m4d/8St0d+n0rVkh0FfFdj08oOb37zb0mR8=".parse()?);
/// let body = br#"{"type":"endpoint.test","timestamp":"2026-01-01T00:00:00Z","data":{}}"#;
/// let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1767225660);
///
/// assert_eq!(verifier.verify(&headers, body, now)?.kind.unwrap(), "endpoint.test");
/// assert_eq!(verifier.verify(&headers, b"{}", now).unwrap_err(), Rejection::WrongSignature);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Verifier {
    scheme: Scheme,
    keys: Vec<Hmac<Sha256>>,
}

/// Why a webhook is not to be believed. It holds nothing that the sender wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// The scheme needs this, and it is missing or cannot be read.
    Missing(String),
    /// No signature matches any secret.
    WrongSignature,
    /// A challenge does not show the token that the user gave the vendor.
    WrongToken,
    /// It is signed, but its timestamp is this old, which the scheme does not allow.
    TooOld(Duration),
    /// It is signed, but its timestamp is this far ahead.
    FromTheFuture(Duration),
}

impl Verifier {
    /// For the scheme in a profile: a built-in one such as `standard` or `github`, or your own. A
    /// signature made with any of the secrets is accepted.
    pub fn new(
        profile: &Profile,
        secrets: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, Error> {
        let scheme = scheme_of(profile)?;
        let key = |secret: &str| {
            let bytes = match &scheme.base64_secret_prefix {
                Some(prefix) => {
                    let text = secret.strip_prefix(prefix).unwrap_or(secret);
                    STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?
                }
                None => secret.into(),
            };
            Hmac::new_from_slice(&bytes).ok().filter(|_| !bytes.is_empty())
        };
        let keys: Option<Vec<_>> = secrets.into_iter().map(|it| key(it.as_ref().trim())).collect();
        let shape = scheme
            .base64_secret_prefix
            .as_ref()
            .map(|prefix| format!(", as {prefix} and then base64"));
        let keys = keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
            Error::invalid(format!(
                "the {} scheme needs a secret{}",
                profile.name(),
                shape.unwrap_or_default()
            ))
        })?;
        Ok(Self { scheme, keys })
    }

    /// `body` must be the bytes as they came, before any parsing.
    pub fn verify(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: SystemTime,
    ) -> Result<Event, Rejection> {
        let scheme = &self.scheme;
        let lines = scheme.signature_headers.iter().flat_map(|name| headers.get_all(name));
        let items: Vec<&str> = lines
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(scheme.separator))
            .collect();
        let with = |prefix| items.iter().filter_map(move |item| item.trim().strip_prefix(prefix));
        let signatures: Vec<_> = with(&scheme.signature_prefix)
            .take(MAX_SIGNATURES)
            .filter_map(|it| decode(it, scheme.encoding))
            .collect();
        if signatures.is_empty() {
            return Err(Rejection::Missing(format!(
                "signature in {}",
                scheme.signature_headers[0]
            )));
        }
        let id = first_header(headers, &scheme.id_headers);
        let stamp = first_header(headers, &scheme.timestamp_headers)
            .or_else(|| with(scheme.timestamp_prefix.as_ref()?).next());
        let mut before = String::new();
        for part in scheme.signed_before_body.split_inclusive('}') {
            let (text, value) = match part.rsplit_once('{') {
                Some((text, "id}")) => (text, id.ok_or(Rejection::Missing("id".into()))?),
                Some((text, "timestamp}")) => {
                    (text, stamp.ok_or(Rejection::Missing("timestamp".into()))?)
                }
                _ => (part, ""),
            };
            before.extend([text, value]);
        }
        let is_signed = |key: &Hmac<Sha256>| {
            let mac = key.clone().chain_update(&before).chain_update(body);
            signatures.iter().any(|signature| mac.clone().verify_slice(signature).is_ok())
        };
        if !self.keys.iter().any(is_signed) {
            return Err(Rejection::WrongSignature);
        }

        let json = identity::fields(body);
        let in_body =
            scheme.timestamp_field.as_ref().and_then(|path| time_of(&identity::at(json, path)?));
        let in_header =
            stamp.map(|text| time_of(&text.into()).ok_or(Rejection::Missing("timestamp".into())));
        if let Some((signed, tolerance)) = in_header.transpose()?.or(in_body).zip(scheme.tolerance)
        {
            match now.duration_since(signed) {
                Ok(age) if age > tolerance => return Err(Rejection::TooOld(age)),
                Err(ahead) if ahead.duration() > tolerance => {
                    return Err(Rejection::FromTheFuture(ahead.duration()));
                }
                _ => {}
            }
        }
        let kind = scheme.type_headers().find_map(|name| headers.get(name)?.to_str().ok());
        Ok(Event::of(scheme, (id, kind), json, body))
    }

    /// The scheme that it verifies.
    pub fn scheme(&self) -> &Scheme {
        &self.scheme
    }
}

/// The webhook scheme in a profile.
pub fn scheme_of(profile: &Profile) -> Result<Scheme, Error> {
    let Some(scheme) = profile.webhook::<Scheme>() else {
        let with_one = Profile::built_in().iter().filter(|it| it.webhook::<Scheme>().is_some());
        let names = with_one.map(Profile::name).collect::<Vec<_>>().join(", ");
        return Err(Error::invalid(format!(
            "that profile has no webhook scheme; these have: {names}"
        )));
    };
    let checked =
        scheme.and_then(|scheme| scheme.flaw().map_or(Ok(scheme), |flaw| Err(flaw.into())));
    checked.map_err(|flaw| {
        Error::invalid(format!("the profile's [webhook] table is not valid: {flaw}"))
    })
}

/// A time in RFC 3339, or in seconds or milliseconds since 1970.
pub fn time_of(value: &Value) -> Option<SystemTime> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let seconds = match number {
        Some(number) if number > 1e11 => number / 1000.0,
        Some(number) => number,
        None => value.as_str()?.parse::<jiff::Timestamp>().ok()?.as_duration().as_secs_f64(),
    };
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}

fn first_header<'a>(headers: &'a HeaderMap, names: &[String]) -> Option<&'a str> {
    names.iter().find_map(|name| headers.get(name)?.to_str().ok()).filter(|text| !text.is_empty())
}

fn decode(text: &str, encoding: Encoding) -> Option<Vec<u8>> {
    match encoding {
        Encoding::Base64 => STANDARD.decode(text).ok(),
        Encoding::Hex => hex::decode(text).ok(),
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(what) => {
                write!(f, "it has no readable {what}; is the scheme the sender's?")
            }
            Self::WrongSignature => f.write_str(
                "wrong signature: the body was altered, or the secret is not the sender's",
            ),
            Self::WrongToken => {
                f.write_str("a challenge's verify token is not this receiver's, or it has none")
            }
            Self::TooOld(age) => {
                write!(f, "timestamp too old: it was signed {} s ago", age.as_secs())
            }
            Self::FromTheFuture(ahead) => write!(
                f,
                "timestamp {} s in the future: check this machine's clock",
                ahead.as_secs()
            ),
        }
    }
}

impl std::error::Error for Rejection {}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}
