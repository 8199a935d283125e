//! The ways in which lists are paged, and how to guess which one is in use.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

use super::clues::Clues;

const PAGE_PARAMS: [&str; 7] =
    ["page", "_page", "page_number", "pageNumber", "page[number]", "pagenum", "page_no"];
const OFFSET_PARAMS: [&str; 7] =
    ["offset", "skip", "start", "_start", "startAt", "$skip", "page[offset]"];
const AFTER_PARAMS: [&str; 5] = ["starting_after", "after", "cursor", "after_id", "since_id"];
const CURSOR_PARAMS: [&str; 9] = [
    "cursor",
    "after",
    "page_token",
    "pageToken",
    "pagination_token",
    "start_cursor",
    "starting_after",
    "page[after]",
    "page",
];

/// How to get from one page to the next. A parameter goes in the query, or in the body of a POST.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// The `Link` header's `next`.
    Link,
    /// A URL at this path in the body.
    NextUrl(String),
    /// A cursor in the body.
    Cursor {
        /// Where it is.
        path: String,
        /// The parameter that takes it.
        param: String,
    },
    /// This parameter takes the last record's id.
    LastId(String),
    /// Numbered pages.
    Page {
        /// The parameter that takes the number.
        param: String,
        /// The first page's number.
        first: u64,
    },
    /// This parameter takes the number of records to pass over.
    Offset(String),
    /// Everything is on one page.
    Single,
}

/// The styles that the first page suggests, likeliest first. The second page shows which is right.
pub(super) fn guesses(clues: &Clues, url: &Url, has_ids: bool) -> Vec<Style> {
    if clues.link_header().flatten().is_some() {
        return vec![Style::Link];
    }
    if let Some(field) = clues.link_field() {
        return vec![Style::NextUrl(field.path.clone())];
    }
    if let Some(field) = clues.cursor_field() {
        let stem = field.name.strip_prefix("next").map(|rest| rest.trim_start_matches('_'));
        let stem = stem
            .filter(|stem| stem.len() > 5)
            .map(|stem| format!("{}{}", stem[..1].to_lowercase(), &stem[1..]));
        let own =
            [stem.filter(|stem| stem.is_ascii()), Some(field.name.clone())].into_iter().flatten();
        let mut params: Vec<String> = Vec::new();
        for param in own.chain(CURSOR_PARAMS.map(Into::into)) {
            params.extend((!params.contains(&param)).then_some(param));
        }
        return params
            .into_iter()
            .map(|param| Style::Cursor { path: field.path.clone(), param })
            .collect();
    }

    let in_url =
        |names: &[&str]| url.query_pairs().find(|(name, _)| names.contains(&name.as_ref()));
    let pages = |param: &str, first| Style::Page { param: param.into(), first };
    let mut styles = Vec::new();
    styles.extend(
        in_url(&PAGE_PARAMS).map(|(param, first)| pages(&param, first.parse().unwrap_or(1))),
    );
    styles.extend(in_url(&OFFSET_PARAMS).map(|(param, _)| Style::Offset(param.into())));
    styles
        .extend(clues.number(&["offset", "skip", "startat"]).map(|(name, _)| Style::Offset(name)));
    styles.extend(
        clues
            .number(&["page", "currentpage", "pagenumber", "number"])
            .map(|(_, first)| pages("page", first)),
    );
    let by_id = AFTER_PARAMS.iter().filter(|_| has_ids).map(|param| Style::LastId((*param).into()));
    // Counting from 0 is tried first: taken for counting from 1, it would skip a page.
    let offsets = ["offset", if clues.at("value").is_some() { "$skip" } else { "skip" }, "startAt"];
    let counted = [pages("page", 0), pages("page", 1)]
        .into_iter()
        .chain(offsets.map(|param| Style::Offset(param.into())));
    match clues.more() {
        Some(_) => styles.extend(by_id.chain(counted)),
        None => styles.extend(counted.chain(by_id)),
    }
    styles
}

impl Style {
    /// Whether pages are found by position, so that a deletion shifts records past the reader.
    pub fn is_positional(&self) -> bool {
        matches!(self, Self::Page { .. } | Self::Offset(_) | Self::Link | Self::NextUrl(_))
    }

    pub(super) fn param(&self) -> Option<&str> {
        match self {
            Self::Cursor { param, .. }
            | Self::Page { param, .. }
            | Self::LastId(param)
            | Self::Offset(param) => Some(param),
            Self::Link | Self::NextUrl(_) | Self::Single => None,
        }
    }

    /// Whether the server names each next page, rather than the client working it out.
    pub(super) fn is_led(&self) -> bool {
        matches!(self, Self::Link | Self::NextUrl(_) | Self::Cursor { .. })
    }
}

impl fmt::Display for Style {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link => write!(f, "the Link header"),
            Self::NextUrl(path) => write!(f, "the URL in {path}"),
            Self::Cursor { path, param } => write!(f, "the cursor in {path}, sent as {param}"),
            Self::LastId(param) => write!(f, "the last id seen, sent as {param}"),
            Self::Page { param, first } => write!(f, "page numbers from {first}, sent as {param}"),
            Self::Offset(param) => write!(f, "offsets, sent as {param}"),
            Self::Single => write!(f, "one page only"),
        }
    }
}
