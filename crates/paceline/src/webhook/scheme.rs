//! How a vendor signs its webhooks, as data.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

/// The `[webhook]` table of a profile. The signature is always HMAC-SHA256.
///
/// A field is a [path](crate::RawJson) in the JSON body. In a list of fields, `{id}` is the
/// id header, and `path=text` holds only where the field has that text.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Scheme {
    /// The headers that may carry signatures.
    pub signature_headers: Vec<String>,
    /// What parts the items in such a header.
    #[serde(default = "space")]
    pub separator: char,
    /// What stands before a signature.
    #[serde(default)]
    pub signature_prefix: String,
    /// How a signature is written.
    pub encoding: Encoding,
    /// What is signed before the body, with `{id}` and `{timestamp}` filled in.
    #[serde(default)]
    pub signed_before_body: String,
    /// The secret is this prefix and then the key in base64. Otherwise its text is the key.
    pub base64_secret_prefix: Option<String>,
    /// The headers that may carry the id.
    #[serde(default)]
    pub id_headers: Vec<String>,
    /// The field that holds the id, which comes before any header.
    pub id_field: Option<String>,
    /// The headers that may carry a signed timestamp.
    #[serde(default)]
    pub timestamp_headers: Vec<String>,
    /// What stands before a timestamp that is among the signatures.
    pub timestamp_prefix: Option<String>,
    /// The field that holds the timestamp, where no header has a signed one.
    pub timestamp_field: Option<String>,
    /// How far the timestamp may be from now.
    #[serde(default, deserialize_with = "crate::settings::duration")]
    pub tolerance: Option<Duration>,
    /// The field that holds the event's type.
    pub type_field: Option<String>,
    /// The header that does. It may also come with no `x-` before its name.
    pub type_header: Option<String>,
    /// Further headers to pass on to the handler.
    #[serde(default)]
    pub other_headers: Vec<String>,
    /// Deliveries that agree in every field of any one list are the same event. If no list
    /// applies, those with the same body, id and type are.
    #[serde(default)]
    pub identity: Vec<Vec<String>>,
    /// The last field of any list that applies is the event's id in the API's own list.
    #[serde(default)]
    pub listed_as: Vec<Vec<String>>,
    /// Makes a record from that list look like a webhook, with `{record}` filled in.
    pub envelope: Option<String>,
    /// The largest body, in bytes.
    #[serde(default = "usual_largest_body")]
    pub largest_body: usize,
    /// How to answer the request by which the vendor checks a new endpoint.
    pub challenge: Option<Challenge>,
}

/// The `[webhook.challenge]` table of a profile.
///
/// A challenge is a signed POST, whose fields are in its body. With `token` it is an unsigned
/// GET instead, whose fields are its query parameters.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Challenge {
    /// What marks the request as a challenge, as `field=text`.
    pub when: String,
    /// The query parameter that must hold the token which the user gave the vendor.
    pub token: Option<String>,
    /// The field whose value is the whole answer, as plain text.
    pub echo: Option<String>,
    /// Otherwise the answer is a JSON object, and these are its members. Each takes the value of
    /// a field, or with `hmac:field` the signature of that value.
    #[serde(default)]
    pub reply: BTreeMap<String, String>,
}

/// How a signature is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Encoding {
    /// In either case.
    Hex,
    /// With the standard alphabet and padding.
    Base64,
}

impl Scheme {
    /// The names under which the type's header may come. Vendors are dropping `X-` (RFC 6648).
    pub fn type_headers(&self) -> impl Iterator<Item = &str> {
        let name = self.type_header.as_deref();
        name.into_iter().chain(name.and_then(|name| name.strip_prefix("x-")))
    }

    /// What makes it unusable or unsafe, if anything.
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        let signs = |part| self.signed_before_body.contains(part);
        let has_stamp = !self.timestamp_headers.is_empty() || self.timestamp_prefix.is_some();
        match () {
            () if self.signature_headers.is_empty() => Some("signature_headers is empty"),
            () if has_stamp != signs("{timestamp}") => {
                Some("a timestamp from a header and {timestamp} in signed_before_body go together")
            }
            () if self.identity.iter().any(Vec::is_empty) => Some("a list in identity is empty"),
            () if self.identity.iter().flatten().any(|it| it == "{id}") && !signs("{id}") => {
                Some("identity may use {id} only if signed_before_body has it")
            }
            () => self.challenge.as_ref()?.flaw(),
        }
    }
}

impl Challenge {
    fn flaw(&self) -> Option<&'static str> {
        let signs = self.reply.values().any(|field| field.starts_with("hmac:"));
        if !self.when.contains('=') {
            Some("a challenge's `when` is written field=text")
        } else if self.echo.is_some() != self.reply.is_empty() {
            Some("a challenge needs either `echo` or `reply`")
        } else if signs && self.token.is_some() {
            Some(
                "an unsigned challenge cannot be answered with a signature, which could be used to forge an event",
            )
        } else {
            None
        }
    }
}

fn space() -> char {
    ' '
}

fn usual_largest_body() -> usize {
    1 << 20
}
