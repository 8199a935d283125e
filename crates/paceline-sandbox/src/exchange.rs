//! A request and a reply, as the two APIs see them.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use jiff::Timestamp;
use serde_json::Value;

pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) time: Timestamp,
}

impl Call {
    /// The path's segments, without the prefix that the NovaVMS guide leaves out.
    pub(crate) fn segments(&self) -> Vec<&str> {
        let path = self.uri.path();
        let path = path.strip_prefix("/api/v1").unwrap_or(path);
        path.split('/').filter(|part| !part.is_empty()).collect()
    }

    pub(crate) fn query(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.uri.query()?.as_bytes());
        Some(pairs.find(|(key, _)| key == name)?.1.into_owned())
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The page size asked for, or `None` if it is not from 1 to `most`.
    pub(crate) fn page_size(&self, default: usize, most: usize) -> Option<usize> {
        let size = self.query("limit").map_or(Some(default), |text| text.parse().ok());
        size.filter(|size| (1..=most).contains(size))
    }
}

#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
}

impl Reply {
    pub(crate) fn new(status: u16, body: Value) -> Self {
        Self {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            headers: HeaderMap::new(),
            body,
        }
    }

    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        HeaderValue::try_from(value).ok().map(|value| self.headers.insert(name, value));
        self
    }
}
