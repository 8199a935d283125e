//! URLs with `{name}` in them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A URL with places to fill in.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    start: String,
    /// Each name, and the text after it.
    places: Vec<(String, String)>,
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut parts = text.split('{');
        let start = parts.next().unwrap_or_default().into();
        let place =
            |part: &str| part.split_once('}').map(|(name, rest)| (name.into(), rest.into()));
        let places = parts.map(place).collect::<Option<_>>().ok_or("the URL has a { with no }")?;
        Ok(Self { start, places })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.places.iter().map(|(name, _)| name.as_str())
    }

    /// The URL with each value filled in and escaped.
    pub(crate) fn fill(&self, value_of: impl Fn(&str) -> Option<String>) -> Result<String, String> {
        let mut url = self.start.clone();
        for (name, rest) in &self.places {
            let value = value_of(name).filter(|value| !value.is_empty());
            let value = value.ok_or_else(|| format!("{name} is blank, and the URL needs it"))?;
            // No escape keeps these from being read as a step up the path.
            if matches!(value.as_str(), "." | "..") && !url.contains('?') {
                return Err(format!("{name} is {value:?}, which cannot be part of a path"));
            }
            url.extend(utf8_percent_encode(&value, UNRESERVED));
            url.push_str(rest);
        }
        Ok(url)
    }
}
