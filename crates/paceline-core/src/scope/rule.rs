//! How a user or a profile says what a limit is counted by, and which requests it covers.

use std::num::NonZeroUsize;
use std::str::FromStr;

use http::{HeaderName, Method};
use serde::Deserialize;

use super::Dimension;
use crate::InvalidSetting;

/// A dimension that has limits of its own, and perhaps where a request's value for it is found.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum ScopeRule {
    /// Wherever requests usually have it.
    Usual(Dimension),
    Header(HeaderName),
    BodyField(String),
    /// Counted from 1.
    PathSegment(NonZeroUsize),
}

/// Which requests a limit covers. An empty list covers all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    methods: Vec<Method>,
    /// `*` stands for any text.
    paths: Vec<String>,
}

impl ScopeRule {
    pub(crate) fn dimension(&self) -> Dimension {
        match self {
            Self::Usual(dimension) => *dimension,
            Self::Header(_) => Dimension::Tenant,
            Self::BodyField(_) | Self::PathSegment(_) => Dimension::Resource,
        }
    }
}

impl FromStr for ScopeRule {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let (kind, name) = text.trim().split_once(':').unwrap_or((text.trim(), ""));
        let rule = match (kind.to_ascii_lowercase().as_str(), name) {
            ("tenant", "") => Some(Self::Usual(Dimension::Tenant)),
            ("model", "") => Some(Self::Usual(Dimension::Model)),
            ("method", "") => Some(Self::Usual(Dimension::Method)),
            ("endpoint", "") => Some(Self::Usual(Dimension::Endpoint)),
            ("resource" | "channel", "") => Some(Self::Usual(Dimension::Resource)),
            ("header", name) => name.parse().ok().map(Self::Header),
            ("body", name) if !name.is_empty() => Some(Self::BodyField(name.into())),
            ("path", number) => number.parse().ok().map(Self::PathSegment),
            _ => None,
        };
        rule.ok_or(InvalidSetting(
            "a scope is model, tenant, method, endpoint, resource, header:NAME, body:FIELD or path:NUMBER",
        ))
    }
}

impl TryFrom<String> for ScopeRule {
    type Error = InvalidSetting;

    fn try_from(text: String) -> Result<Self, InvalidSetting> {
        text.parse()
    }
}

impl Filter {
    pub(crate) fn covers(&self, method: &Method, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.contains(method))
            && (self.paths.is_empty() || self.paths.iter().any(|pattern| matches(pattern, path)))
    }
}

impl FromStr for Filter {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let invalid = InvalidSetting(
            "after \"for\", write methods, paths or both, such as POST,PUT /v1/*/search",
        );
        let (methods, path) = text.split_at(text.find(['/', '*']).unwrap_or(text.len()));
        let known = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];
        let method =
            |name: &str| known.iter().find(|it| it.eq_ignore_ascii_case(name))?.parse().ok();
        let methods =
            methods.split([',', ' ']).filter(|name| !name.is_empty()).map(method).collect();
        let paths: Vec<String> =
            path.split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect();
        match methods {
            Some(methods) if paths.iter().all(|it| it.starts_with(['/', '*'])) => {
                Ok(Self { methods, paths })
            }
            _ => Err(invalid),
        }
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = path.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
