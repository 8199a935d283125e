//! Looks into JSON without rewriting it, so that numbers keep their digits and members their order.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::value::RawValue;

/// Reads a [`RawValue`] in place.
///
/// ```
/// use paceline::RawJson;
/// use serde_json::value::RawValue;
///
/// let json: &RawValue = serde_json::from_str(r#"{"user": {"id": 1234567890123456789012}}"#)?;
/// assert_eq!(json.at("user.id").and_then(RawJson::text).unwrap(), "1234567890123456789012");
/// # Ok::<(), serde_json::Error>(())
/// ```
pub trait RawJson {
    /// An object's members, in order.
    fn members(&self) -> Option<IndexMap<String, &RawValue>>;
    /// An array's items.
    fn items(&self) -> Option<Vec<&RawValue>>;
    /// The value at a path of names joined by dots. An empty path is the value itself.
    fn at(&self, path: &str) -> Option<&RawValue>;
    /// A string's text, or a number or boolean as it was written.
    fn text(&self) -> Option<Cow<'_, str>>;
    /// The JSON on one line, with no spacing.
    fn compact(&self) -> String;
}

impl RawJson for RawValue {
    fn members(&self) -> Option<IndexMap<String, &RawValue>> {
        self.get().starts_with('{').then(|| serde_json::from_str(self.get()).ok())?
    }

    fn items(&self) -> Option<Vec<&RawValue>> {
        self.get().starts_with('[').then(|| serde_json::from_str(self.get()).ok())?
    }

    fn at(&self, path: &str) -> Option<&RawValue> {
        if path.is_empty() {
            return Some(self);
        }
        // A name may hold a dot itself, as `@odata.nextLink` does.
        self.members()?.into_iter().find_map(|(name, value)| match path.strip_prefix(&name)? {
            "" => Some(value),
            rest => value.at(rest.strip_prefix('.')?),
        })
    }

    fn text(&self) -> Option<Cow<'_, str>> {
        match self.get().as_bytes().first()? {
            b'"' => serde_json::from_str::<String>(self.get()).ok().map(Cow::Owned),
            b'{' | b'[' | b'n' => None,
            _ => Some(self.get().into()),
        }
    }

    fn compact(&self) -> String {
        let (mut in_string, mut is_escaped) = (false, false);
        let mut text = self.get().to_owned();
        text.retain(|c| {
            in_string ^= c == '"' && !is_escaped;
            is_escaped = in_string && c == '\\' && !is_escaped;
            in_string || !c.is_ascii_whitespace()
        });
        text
    }
}
