//! Builds the request for a page, and keeps secrets out of the links that are saved.

use serde_json::value::{RawValue, to_raw_value};
use url::Url;

use super::{PageError, Pager, RawJson, Style};
use crate::{Response, Secrets};

/// A page that does not parse is fetched this many times in all.
const TRIES: usize = 3;

impl Pager {
    /// Fetches the page at `step`, or the first one.
    pub(super) async fn fetch(
        &self,
        style: &Style,
        step: Option<&str>,
        size: Option<u64>,
    ) -> Result<Response, PageError> {
        let (mut url, mut body) = (self.url.clone(), self.paging.body.clone());
        let size = size.map(|size| (self.size_param(), size.to_string(), true));
        let is_number = matches!(style, Style::Page { .. } | Style::Offset(_));
        let place =
            style.param().zip(step).map(|(param, step)| (param, step.to_owned(), is_number));
        match step {
            Some(link) if place.is_none() => url = self.restore(link)?,
            _ => {
                for (param, value, is_number) in size.into_iter().chain(place) {
                    match &body {
                        Some(json) => body = Some(with_member(json, param, &value, is_number)?),
                        None => set_parameter(&mut url, param, &value),
                    }
                }
            }
        }
        let mut problem = String::new();
        for _ in 0..TRIES {
            let request = match &body {
                // A search only reads, so it is safe to send again.
                Some(json) => {
                    self.client.post(&url).json(json).options(crate::Options::new().idempotent())
                }
                None => self.client.get(&url),
            };
            let response = request
                .header("accept", "application/json")
                .headers(self.paging.headers.clone())
                .send()
                .await?;
            match response.json::<&RawValue>() {
                Ok(_) => return Ok(response),
                Err(cause) => {
                    problem = format!(
                        "HTTP {} did not bring whole JSON: {cause}",
                        response.status().as_u16()
                    )
                }
            }
        }
        Err(PageError::Unreadable(problem))
    }

    pub(super) fn size_param(&self) -> &str {
        self.paging.size_param.as_deref().unwrap_or("limit")
    }

    /// A next link as it may be saved: on our own origin, and without the URL's secrets.
    pub(super) fn portable(&self, link: &str, from: &Url) -> Result<String, PageError> {
        let mut url = from
            .join(link)
            .map_err(|_| PageError::Unreadable("the next link is not a URL".into()))?;
        if url.origin() != self.url.origin() && !self.paging.rebase {
            return Err(PageError::ForeignLink(url.origin().ascii_serialization()));
        }
        let is_ours = |pair: &&str| {
            let name = pair.split('=').next().unwrap_or_default();
            Secrets::is_secret_name(name)
                && self.own_secrets().any(|own| own.split('=').next() == Some(name))
        };
        let mut kept: Vec<&str> =
            url.query().unwrap_or_default().split('&').filter(|pair| !is_ours(pair)).collect();
        // Some frameworks link to `?page=2` alone, which would drop the user's filters.
        if url.path() == self.url.path() && matches!(kept[..], [only] if only.starts_with("page="))
        {
            let own = self.url.query().unwrap_or_default().split('&');
            kept.extend(
                own.filter(|pair| !pair.is_empty() && !pair.starts_with("page=") && !is_ours(pair)),
            );
        }
        let query = kept.join("&");
        url.set_query(None);
        let path = if url.path() == self.url.path() { "" } else { url.path() };
        Ok(format!("{path}?{query}"))
    }

    fn own_secrets(&self) -> impl Iterator<Item = &str> {
        let pairs = self.url.query().unwrap_or_default().split('&');
        pairs.filter(|pair| {
            pair.split_once('=').is_some_and(|(name, _)| Secrets::is_secret_name(name))
        })
    }

    fn restore(&self, link: &str) -> Result<Url, PageError> {
        let (path, query) = link
            .split_once('?')
            .ok_or(PageError::Unreadable("the saved link is damaged".into()))?;
        let mut url = self.url.clone();
        if !path.is_empty() {
            url.set_path(path);
        }
        let pairs: Vec<&str> = [query]
            .into_iter()
            .filter(|query| !query.is_empty())
            .chain(self.own_secrets())
            .collect();
        url.set_query((!pairs.is_empty()).then(|| pairs.join("&")).as_deref());
        Ok(url)
    }
}

/// Leaves the other parameters exactly as the user wrote them.
fn set_parameter(url: &mut Url, name: &str, value: &str) {
    let is_other =
        |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(other, _)| other != name);
    let others: Vec<&str> = url.query().unwrap_or_default().split('&').filter(is_other).collect();
    url.set_query(Some(&others.join("&")));
    url.query_pairs_mut().append_pair(name, value);
}

/// `json` with a value put at a dotted path.
fn with_member(
    json: &RawValue,
    path: &str,
    value: &str,
    is_number: bool,
) -> Result<Box<RawValue>, PageError> {
    let invalid = |_| PageError::Unreadable(format!("{path} cannot be set in the request's body"));
    let mut members = json.members().unwrap_or_default();
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let inner = match rest {
        Some(rest) => with_member(
            members.get(name).copied().unwrap_or(RawValue::NULL),
            rest,
            value,
            is_number,
        )?,
        None if is_number => RawValue::from_string(value.into()).map_err(invalid)?,
        None => to_raw_value(value).map_err(invalid)?,
    };
    members.insert(name.into(), &inner);
    to_raw_value(&members).map_err(invalid)
}
