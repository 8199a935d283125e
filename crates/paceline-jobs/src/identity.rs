//! Where a job's work goes: the URL, and the account there. Secrets enter it hashed.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderMap;
use paceline::{Auth, Pacer, Secrets};
use paceline_core::words::{Vocabulary, Words};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

use crate::JobError;
use crate::digest::{Digest, digest};

/// Headers with these words describe the request or its sender, and cannot choose an account.
static INCIDENTAL: Vocabulary = Vocabulary::new(
    "user_agent accept content_type content_encoding content_language cache_control connection \
     prefer referer date version beta request_id req_id run_id correlation trace traceparent \
     tracestate traceid span spanid b_3 baggage idempotency timestamp nonce",
);
/// Claims with these words say whose a token is. The others may differ from one token to the next.
static OWNER_CLAIMS: Vocabulary = Vocabulary::new(
    "iss sub aud tid tenant org organization organisation account workspace project realm team \
     company shop",
);

/// Whose data a job reads or writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    credential: Digest,
    /// The owner that the credential names, if it is a JSON Web Token.
    subject: Option<Digest>,
    /// The headers that could name a tenant.
    tenant: Digest,
    /// The last run stopped on a 401, and asked for another credential.
    pub(crate) needs_credential: bool,
}

/// What differs from an earlier run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Credential,
    Tenant,
}

impl Account {
    pub(crate) fn of(pacer: &Pacer, url: &Url, headers: &HeaderMap) -> Self {
        let mut all = pacer.credentials_for(url.as_str());
        all.extend(headers.clone());
        let mut named: Vec<_> =
            all.iter().map(|(name, it)| (name.as_str(), it.as_bytes())).collect();
        named.sort_unstable();
        let (credentials, mut others): (Vec<_>, Vec<_>) =
            named.into_iter().partition(|(name, it)| {
                Secrets::is_credential_header(name) || is_likely_credential(name, it)
            });
        others.retain(|(name, _)| !is_incidental(name));
        let values = credentials.iter().map(|(_, value)| *value);
        // The rest of the URL is the job's own, so only a credential in it can have changed.
        let in_url = (destination(pacer, url) != url.as_str()).then_some(url.as_str().as_bytes());
        let named = pacer.auth_for(url.as_str()).and_then(Auth::account);
        Self {
            credential: digest(
                values.clone().chain(in_url).chain(named.as_deref().map(str::as_bytes)),
            ),
            subject: values.filter_map(subject_of).reduce(|a, b| digest([a.0, b.0])),
            tenant: digest(others.iter().flat_map(|(name, value)| [name.as_bytes(), value])),
            needs_credential: false,
        }
    }

    /// What has changed, unless there is evidence that this is still the earlier account.
    pub(crate) fn change_since(&self, earlier: &Self) -> Option<Change> {
        let is_same_owner = match (self.subject, earlier.subject) {
            (Some(now), Some(before)) => now == before,
            _ => earlier.needs_credential,
        };
        if self.tenant != earlier.tenant {
            Some(Change::Tenant)
        } else if self.credential != earlier.credential && !is_same_owner {
            Some(Change::Credential)
        } else {
            None
        }
    }
}

impl Change {
    /// `otherwise` says what to do if it is another account.
    pub(crate) fn refusal(self, otherwise: &str) -> JobError {
        let what = match self {
            Self::Credential => "the credential is not the one that this job last ran with",
            Self::Tenant => "a header that may name an account has changed since this job last ran",
        };
        JobError::Input(format!(
            "{what}. If it is the same account, carry on with `same_account`. If it is another, {otherwise}"
        ))
    }
}

/// The URL without whatever may be a credential, since a new key does not make a new job.
pub(crate) fn destination(pacer: &Pacer, url: &Url) -> String {
    without_parameters(pacer, url, |name, value| {
        Secrets::is_credential_parameter(name) || is_likely_credential(name, value.as_bytes())
    })
}

/// A request as it is known from one run to the next: without credentials and incidental headers.
pub(crate) fn request_digest(
    pacer: &Pacer,
    url: &Url,
    headers: &HeaderMap,
    rest: [&[u8]; 3],
) -> Digest {
    let url = without_parameters(pacer, url, |name, _| Secrets::is_credential_parameter(name));
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let telling = headers.filter(|(name, value)| {
        !(Secrets::is_credential_header(name)
            || is_likely_credential(name, value)
            || is_incidental(name))
    });
    let telling = telling.flat_map(|(name, value)| [name.as_bytes(), value]);
    digest([url.as_bytes()].into_iter().chain(rest).chain(telling))
}

fn without_parameters(pacer: &Pacer, url: &Url, is_secret: impl Fn(&str, &str) -> bool) -> String {
    let mut plain = url.clone();
    let _ = (plain.set_username(""), plain.set_password(None));
    if url.query_pairs().any(|(name, value)| is_secret(&name, &value)) {
        let kept = url.query_pairs().filter(|(name, value)| !is_secret(name, value));
        plain.query_pairs_mut().clear().extend_pairs(kept);
    }
    // A token within the path is known only because the user named it.
    pacer.secrets().mask_data(plain.as_str()).into_owned()
}

/// `key=AIzaSy…` is a credential, and `key=STAGING` is not.
fn is_likely_credential(name: &str, value: &[u8]) -> bool {
    Secrets::is_secret_name(name) && Secrets::looks_like_token(value)
}

fn is_incidental(header: &str) -> bool {
    Words::of(header).mention(&INCIDENTAL)
}

fn subject_of(credential: &[u8]) -> Option<Digest> {
    let payload = credential.split(|byte| *byte == b'.').nth(1)?;
    let payload =
        BASE64_URL_SAFE_NO_PAD.decode(str::from_utf8(payload).ok()?.trim_end_matches('='));
    let mut claims: Map<String, Value> = serde_json::from_slice(&payload.ok()?).ok()?;
    claims.get("sub")?;
    claims.retain(|name, _| Words::of(name).mention(&OWNER_CLAIMS));
    claims.sort_keys();
    Some(digest([Value::from(claims).to_string()]))
}
