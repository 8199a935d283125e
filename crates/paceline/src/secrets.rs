//! Finds the secrets in a request, and masks them in text.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Profile;
use crate::target::Target;

const MASK: &str = "[secret]";
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A shorter value is no credential, and masking it would garble ordinary text.
const SHORTEST: usize = 6;

/// Values that must not be shown.
///
/// ```
/// let mut secrets = paceline::Secrets::default();
/// secrets.add_url("https://api.example.com/?api_key=s3cr3t%2Fkey&page=2");
/// assert_eq!(secrets.mask("bad key s3cr3t/key"), "bad key [secret]");
/// ```
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Whether a header or query parameter with this name holds a credential.
    pub fn is_secret_name(name: &str) -> bool {
        const SECRET: [&str; 9] = [
            "key",
            "token",
            "secret",
            "auth",
            "cookie",
            "password",
            "passwd",
            "signature",
            "credential",
        ];
        // Paging tokens and the like are data, which must come through whole.
        const PLAIN: [&str; 13] = [
            "idempoten",
            "page",
            "next",
            "cursor",
            "continu",
            "sync",
            "sort",
            "keyword",
            "tokens",
            "partition",
            "websocket",
            "startkey",
            "start_key",
        ];
        if matches!(
            name,
            "host"
                | "accept"
                | "accept-encoding"
                | "content-type"
                | "content-length"
                | "user-agent"
        ) {
            return false;
        }
        let name = match name.bytes().any(|b| b.is_ascii_uppercase()) {
            true => Cow::Owned(name.to_ascii_lowercase()),
            false => Cow::Borrowed(name),
        };
        let is_author = name.contains("author") && !name.contains("authoriz");
        (name == "sig" || SECRET.iter().any(|word| name.contains(word)))
            && !is_author
            && !PLAIN.iter().any(|word| name.contains(word))
    }

    /// Whether there is nothing to mask.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a value, in each spelling that an echo of it may take.
    pub fn add(&mut self, value: &str) {
        let value = value.trim();
        if value.len() < SHORTEST {
            return;
        }
        for plain in [value, &percent_decode_str(value).decode_utf8_lossy()] {
            let json = serde_json::Value::from(plain).to_string();
            let json = &json[1..json.len() - 1];
            let escaped = utf8_percent_encode(plain, UNRESERVED).to_string();
            for spelling in [plain, json, &json.replace('/', "\\/"), &escaped] {
                if spelling.len() >= SHORTEST && !self.0.iter().any(|known| known == spelling) {
                    self.0.push(spelling.to_owned());
                }
            }
        }
        // Longest first, so that no tail of a longer one is left showing.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Adds the values of credential headers, and of any marked sensitive.
    pub fn add_headers(&mut self, headers: &HeaderMap) {
        for (name, value) in headers {
            if value.is_sensitive() || Self::is_secret_name(name.as_str()) {
                self.add_header(value);
            }
        }
    }

    /// Adds a URL's password and credential parameters.
    pub fn add_url(&mut self, url: &str) {
        if let Ok(url) = url::Url::parse(url) {
            self.add(url.password().unwrap_or(url.username()));
            let target = Target::of_url(&url);
            self.add_target(&target, &Profile::for_host(target.host));
        }
    }

    pub(crate) fn add_header(&mut self, value: &HeaderValue) {
        let value = String::from_utf8_lossy(value.as_bytes());
        match value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.bytes().all(|b| b.is_ascii_alphabetic()))
        {
            Some((scheme, token)) => {
                self.add(token);
                let pair = BASE64_STANDARD
                    .decode(token)
                    .ok()
                    .filter(|_| scheme.eq_ignore_ascii_case("basic"));
                let pair =
                    String::from_utf8_lossy(pair.as_deref().unwrap_or_default()).into_owned();
                // Some APIs take the key as the user name, with no password.
                let (user, password) = pair.split_once(':').unwrap_or_default();
                self.add(if password.len() < SHORTEST { user } else { password });
            }
            None => self.add(&value),
        }
        for (_, cookie) in value.split(';').filter_map(|pair| pair.split_once('=')) {
            self.add(cookie);
        }
    }

    pub(crate) fn add_target(&mut self, target: &Target, profile: &Profile) {
        // A short number is some record's key, and masking it would break the JSON around it.
        let is_number =
            |value: &&str| value.len() < 16 && value.bytes().all(|b| b.is_ascii_digit());
        secret_parameters(target.query)
            .filter(|value| !is_number(value))
            .for_each(|value| self.add(value));
        for segment in target.path.split('/') {
            let prefixes = profile.secret_path_prefixes().iter();
            prefixes
                .filter_map(|prefix| segment.strip_prefix(prefix))
                .for_each(|token| self.add(token));
        }
    }

    /// Adds path segments that look like tokens. They may be mere ids, so only errors lose them.
    pub(crate) fn add_likely_tokens(&mut self, path: &str) {
        let is_uuid = |segment: &str| segment.len() == 36 && uuid::Uuid::try_parse(segment).is_ok();
        let is_token =
            |segment: &&str| segment.len() >= 16 && segment.bytes().any(|b| b.is_ascii_digit());
        path.split('/').filter(is_token).filter(|s| !is_uuid(s)).for_each(|token| self.add(token));
    }

    /// Replaces each secret in `text` by `[secret]`.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.iter().fold(Cow::Borrowed(text), |text, secret| match text.contains(secret) {
            true => Cow::Owned(text.replace(secret, MASK)),
            false => text,
        })
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

fn secret_parameters(query: &str) -> impl Iterator<Item = &str> {
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.filter(|(name, _)| Secrets::is_secret_name(name)).map(|(_, value)| value)
}

/// The part of a request that says whose quota it spends.
pub(crate) fn identity<'a>(headers: &'a HeaderMap, query: &'a str) -> &'a [u8] {
    if let Some(value) = headers.get(http::header::AUTHORIZATION) {
        // A signed request differs every time, apart from the name of its key.
        let text = value.to_str().ok().filter(|text| text.contains(','));
        let signer = ["Credential=", "oauth_token=", "oauth_consumer_key="]
            .iter()
            .find_map(|name| text?.split_once(name)?.1.split(['/', ',']).next());
        return signer.map_or(value.as_bytes(), str::as_bytes);
    }
    let is_steady =
        |name: &str| !["sig", "csrf", "xsrf", "cookie"].iter().any(|word| name.contains(word));
    let named = headers
        .iter()
        .filter(|(name, _)| Secrets::is_secret_name(name.as_str()) && is_steady(name.as_str()));
    let header = named.min_by_key(|(name, _)| name.as_str()).map(|(_, value)| value.as_bytes());
    // A parameter called just `key` or `token` may as well be a record's, so it must look like one.
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let mut parameters = pairs.filter(|(name, value)| {
        let is_plain = ["key", "token"].contains(name);
        (value.len() >= 20 || !is_plain) && is_account_parameter(name)
    });
    let parameter = || Some(parameters.next()?.1.as_bytes());
    let cookie = || Some(headers.get(http::header::COOKIE)?.as_bytes());
    header.or_else(parameter).or_else(cookie).unwrap_or_default()
}

fn is_account_parameter(name: &str) -> bool {
    const NAMES: [&str; 9] = [
        "key",
        "token",
        "apikey",
        "api_key",
        "api-key",
        "api_token",
        "access_token",
        "auth_token",
        "access_key",
    ];
    NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
}
