//! Makes `Link` and `Location` lead back through the proxy, so that the next page is paced too.

use http::{HeaderMap, HeaderValue, header};
use url::{Position, Url};

pub(crate) struct Links {
    base: Url,
}

impl Links {
    pub(crate) fn new(base: &Url) -> Self {
        Self { base: base.clone() }
    }

    /// `host` is the name by which the caller knows the proxy.
    pub(crate) fn rewrite(&self, headers: &mut HeaderMap, host: Option<&HeaderValue>) {
        let names = [header::LINK, header::LOCATION, header::CONTENT_LOCATION];
        if !headers.keys().any(|name| names.contains(name)) {
            return;
        }
        let root = host
            .and_then(|host| host.to_str().ok())
            .map(|host| format!("http://{host}"))
            .unwrap_or_default();
        for (name, value) in headers.iter_mut().filter(|(name, _)| names.contains(name)) {
            let Ok(text) = value.to_str() else { continue };
            let changed = match name == header::LINK {
                true => text
                    .split_inclusive('<')
                    .enumerate()
                    .map(|(index, part)| match part.split_once('>').filter(|_| index > 0) {
                        Some((target, rest)) => format!("{}>{rest}", self.lead_back(target, &root)),
                        None => part.into(),
                    })
                    .collect(),
                false => self.lead_back(text, &root),
            };
            if let Ok(changed) = HeaderValue::try_from(changed) {
                *value = changed;
            }
        }
    }

    /// Leaves alone a target that is relative to the page, or that lies outside the base URL.
    fn lead_back(&self, target: &str, root: &str) -> String {
        let is_rooted = target.starts_with('/') && !target.starts_with("//");
        let is_absolute = target.starts_with("//") || Url::parse(target).is_ok();
        let url = self
            .base
            .join(target)
            .ok()
            .filter(|url| (is_rooted || is_absolute) && url.origin() == self.base.origin());
        let rest = url.as_ref().and_then(|url| {
            url[Position::BeforePath..].strip_prefix(self.base.path().trim_end_matches('/'))
        });
        match rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#'])) {
            Some(rest) => {
                let slash = if rest.starts_with('/') { "" } else { "/" };
                // Two slashes with no root before them would name another host.
                let root = if is_rooted && !rest.starts_with("//") { "" } else { root };
                format!("{root}{slash}{rest}")
            }
            None => target.into(),
        }
    }
}
