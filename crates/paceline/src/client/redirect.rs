//! Follows redirects without leaking a credential or dropping a write.

use http::response::Parts;
use http::{Method, header};

use super::request::Draft;
use crate::{Error, Secrets};

const MAX_HOPS: usize = 10;

impl Draft {
    /// Points the request at where the response redirects it. Returns whether it did.
    pub(super) fn follow(
        &mut self,
        response: &Parts,
        hops: usize,
        given: &Secrets,
    ) -> Result<bool, Error> {
        let status = response.status.as_u16();
        let is_read = matches!(self.method, Method::GET | Method::HEAD);
        let refuse = |why: &str| Err(Error::invalid(format!("HTTP {status} redirects {why}")));
        match status {
            // The write was carried out, and this is its result.
            303 if !is_read => return Ok(false),
            // Browsers turn these into a GET, which would drop the write and report success.
            301 | 302 if !is_read => return refuse("this write; send it to the new URL instead"),
            301..=303 | 307 | 308 => {}
            _ => return Ok(false),
        }
        let location = response.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        let next = location.and_then(|location| self.url.join(location).ok());
        let Some(mut next) = next.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return refuse("to no usable URL");
        };
        if hops == MAX_HOPS {
            return refuse("more than 10 times");
        }
        if next.origin() != self.url.origin() {
            let mut secrets = given.clone();
            secrets.add_headers(&self.headers);
            secrets.add_url(self.url.as_str());
            if !is_read || secrets.mask(next.as_str()) != next.as_str() {
                return refuse(
                    "to another origin, which would be given the request's data or secret",
                );
            }
            let is_bound = |name: &http::HeaderName, value: &http::HeaderValue| {
                let text = String::from_utf8_lossy(value.as_bytes());
                secrets.mask(&text) != text
                    || value.is_sensitive()
                    || name == header::HOST
                    || Secrets::is_secret_header(name.as_str(), value.as_bytes())
            };
            let kept = self.headers.iter().filter(|(name, value)| !is_bound(name, value));
            self.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
            let _ = (next.set_username(""), next.set_password(None));
        }
        self.url = next;
        Ok(true)
    }
}
