//! One line of input, as a request.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use paceline::{Client, Options, Secrets};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

const MOST_HEADERS: usize = 200;

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    is_json: bool,
    cost: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    method: Option<Value>,
    url: String,
    headers: Option<Value>,
    #[serde(default, borrow, deserialize_with = "present")]
    json: Option<&'a RawValue>,
    body: Option<Value>,
    cost: Option<f64>,
}

/// Keeps `"json": null` apart from no `json` at all.
fn present<'de, D: Deserializer<'de>>(source: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(source).map(Some)
}

impl Request {
    /// No message repeats a value from the line, since any of them may be a secret.
    pub(crate) fn parse(line: &str) -> Result<Self, String> {
        let url = |url: String| Fields { url, ..Fields::default() };
        let fields = match line.as_bytes().first() {
            Some(b'{') => serde_json::from_str(line).map_err(json_problem)?,
            Some(b'"') => url(serde_json::from_str(line).map_err(json_problem)?),
            Some(b'[') => {
                return Err("a JSON array; write one request on each line (jq -c '.[]')".into());
            }
            _ => url(line.into()),
        };
        let (body, is_json) = match (fields.json, fields.body) {
            (Some(_), Some(_)) => return Err("it has both json and body; keep one".into()),
            (Some(json), None) => (Some(json.get().to_owned()), true),
            (None, Some(Value::String(text))) => (Some(text), false),
            (None, Some(_)) => return Err("body must be a string; for JSON, name it json".into()),
            (None, None) => (None, false),
        };
        let method = match fields.method {
            Some(name) => {
                let name = name.as_str().map(|name| name.trim().to_uppercase());
                name.and_then(|name| name.parse().ok())
                    .ok_or("method is not a valid HTTP method")?
            }
            None if body.is_some() => Method::POST,
            None => Method::GET,
        };
        if fields.cost.is_some_and(|cost| cost < 0.0) {
            return Err("cost must not be negative".into());
        }
        Ok(Self {
            method,
            url: parse_url(fields.url.trim())?,
            headers: fields.headers.map_or(Ok(HeaderMap::new()), parse_headers)?,
            body: body.unwrap_or_default().into(),
            is_json,
            cost: fields.cost,
        })
    }

    pub(crate) fn add_secrets(&self, secrets: &mut Secrets) {
        secrets.add_headers(&self.headers);
        secrets.add_url(self.url.as_str());
    }

    /// The line's own headers replace those in `common`.
    pub(super) fn on(&self, client: &Client, common: &HeaderMap) -> paceline::Request {
        let mut headers = common.clone();
        headers.extend(self.headers.clone());
        if self.is_json {
            headers
                .entry(header::CONTENT_TYPE)
                .or_insert(HeaderValue::from_static("application/json"));
        }
        let options = self.cost.into_iter().fold(Options::new(), Options::cost);
        client
            .request(self.method.clone(), &self.url)
            .headers(headers)
            .body(self.body.clone())
            .options(options)
    }
}

fn parse_url(text: &str) -> Result<Url, String> {
    // The parser would drop these silently, and so join two columns or lines into one URL.
    if text.contains(char::is_control) {
        return Err("the URL holds a tab, a carriage return or another control character".into());
    }
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err("expected a URL that starts with http:// or https://, or a JSON object with one"
                .into())
        }
        Err(cause) => Err(format!("the URL is not valid: {cause}")),
    }
}

fn parse_headers(value: Value) -> Result<HeaderMap, String> {
    let members: BTreeMap<String, Value> =
        serde_json::from_value(value).map_err(|_| "headers must be an object")?;
    if members.len() > MOST_HEADERS {
        return Err(format!("it has over {MOST_HEADERS} headers"));
    }
    let header = |(name, value): (String, Value)| {
        let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
        let text = match value {
            Value::String(text) => Some(text),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        };
        let value = text.and_then(|text| HeaderValue::try_from(text).ok());
        let value = value.ok_or_else(|| format!("header {name} must be one line of text"))?;
        Ok((name, value))
    };
    members.into_iter().map(header).collect()
}

fn json_problem(error: serde_json::Error) -> String {
    let text = error.to_string();
    let cause = text.split(" at line ").next().unwrap_or_default();
    let cause =
        if cause.starts_with("invalid type") { "a value has the wrong type" } else { cause };
    format!("not a valid request: {cause} (column {})", error.column())
}
