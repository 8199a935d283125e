//! What one page says about its records and about the page after it.

use http::{HeaderMap, header};
use serde_json::value::RawValue;

use super::RawJson;

/// Names are compared in lower case, without punctuation.
const RECORDS: [&str; 13] = [
    "data", "results", "items", "records", "value", "values", "entries", "elements", "content",
    "objects", "rows", "edges", "nodes",
];
const NOT_RECORDS: [&str; 8] =
    ["errors", "warnings", "links", "included", "includes", "facets", "columns", "sort"];
const MORE: [&str; 7] =
    ["hasmore", "hasnext", "hasnextpage", "more", "moreresults", "moreavailable", "istruncated"];
const NO_MORE: [&str; 5] = ["islast", "islastpage", "last", "done", "endofstream"];
const TOTALS: [&str; 12] = [
    "total",
    "totalcount",
    "totalresults",
    "totalitems",
    "totalrecords",
    "totalentries",
    "totalelements",
    "totalsize",
    "totalrows",
    "odatacount",
    "items",
    "count",
];
const LAST_PAGES: [&str; 5] = ["totalpages", "lastpage", "pagecount", "numpages", "pages"];
const LINKS: [&str; 9] = [
    "next",
    "nexturl",
    "nextlink",
    "odatanextlink",
    "nextpage",
    "nextpageurl",
    "nextpageuri",
    "nextrecordsurl",
    "nexthref",
];
const CURSORS: [&str; 17] = [
    "nextcursor",
    "nextpagetoken",
    "nexttoken",
    "nextpagecursor",
    "endcursor",
    "aftercursor",
    "continuationtoken",
    "continuation",
    "nextmarker",
    "scrollid",
    "continue",
    "bookmark",
    "after",
    "next",
    "nextpage",
    "cursor",
    "offset",
];

/// A member of the page that is not inside its records.
pub(super) struct Field<'a> {
    pub(super) path: String,
    pub(super) name: String,
    folded: String,
    pub(super) value: &'a RawValue,
}

pub(super) struct Clues<'a> {
    body: &'a RawValue,
    headers: &'a HeaderMap,
    /// Outermost first.
    fields: Vec<Field<'a>>,
}

impl<'a> Clues<'a> {
    pub(super) fn new(body: &'a RawValue, headers: &'a HeaderMap) -> Self {
        let mut fields: Vec<Field> = Vec::new();
        let mut level = vec![(String::new(), body)];
        for _ in 0..4 {
            let start = fields.len();
            for (prefix, object) in level {
                let members = object.members().into_iter().flatten().take(500 - fields.len());
                fields.extend(members.map(|(name, value)| {
                    Field {
                        path: format!("{prefix}{name}"),
                        folded: name
                            .chars()
                            .filter(char::is_ascii_alphanumeric)
                            .collect::<String>()
                            .to_lowercase(),
                        name,
                        value,
                    }
                }));
            }
            level = fields[start..].iter().map(|it| (format!("{}.", it.path), it.value)).collect();
        }
        Self { body, headers, fields }
    }

    fn named<'s>(&'s self, names: &'s [&str]) -> impl Iterator<Item = &'s Field<'a>> {
        names.iter().flat_map(|name| self.fields.iter().filter(move |field| field.folded == *name))
    }

    pub(super) fn at(&self, path: &str) -> Option<&'a RawValue> {
        let field = self.fields.iter().find(|field| field.path == path);
        field.map(|field| field.value).or_else(|| self.body.at(path))
    }

    pub(super) fn number(&self, names: &[&'static str]) -> Option<(String, u64)> {
        self.named(names)
            .find_map(|field| Some((field.name.clone(), field.value.text()?.parse().ok()?)))
    }

    /// The path of the records, or the paths that could be it. `resource` ends the URL's path.
    pub(super) fn records_path(&self, resource: &str) -> Result<String, Vec<String>> {
        if self.body.get().starts_with('[') {
            return Ok(String::new());
        }
        let is_wanted =
            |field: &&Field| field.name == resource || RECORDS.contains(&field.folded.as_str());
        let lists = self.fields.iter().filter(|field| field.value.get().starts_with('['));
        let lists: Vec<&Field> = lists
            .filter(|it| it.name == resource || !NOT_RECORDS.contains(&it.folded.as_str()))
            .collect();
        let holds_objects = |field: &&Field| field.value.get()[1..].trim_start().starts_with('{');
        let filled: Vec<&Field> = lists.iter().copied().filter(holds_objects).collect();
        let wanted = filled.iter().chain(&lists).copied().find(is_wanted);
        let null = self.fields.iter().filter(is_wanted).find(|field| field.value.get() == "null");
        match (wanted, filled.as_slice(), lists.as_slice()) {
            (Some(field), ..) | (None, &[field], _) | (None, [], &[field]) => {
                Ok(field.path.clone())
            }
            (None, _, []) if null.is_some() && self.at("errors").is_none() => {
                Ok(null.map(|it| it.path.clone()).unwrap_or_default())
            }
            _ => Err(lists.iter().map(|field| field.path.clone()).collect()),
        }
    }

    /// Whether the page says that there is more.
    pub(super) fn more(&self) -> Option<bool> {
        let flag =
            |names| self.named(names).find_map(|field| field.value.get().parse::<bool>().ok());
        flag(&MORE).or(flag(&NO_MORE).map(|is_last| !is_last))
    }

    /// Whether a first page shows in any other way that it is not the only one.
    pub(super) fn hints_at_more(&self) -> bool {
        let is_cursor = |name: &str| {
            ["continuation", "next-page", "next-cursor", "next-token", "x-cursor"]
                .iter()
                .any(|word| name.contains(word))
        };
        self.cursor_field().is_some()
            || self.last_page().is_some_and(|last| last > 1)
            || self
                .headers
                .iter()
                .any(|(name, value)| is_cursor(name.as_str()) && !value.is_empty())
    }

    /// What the page says went wrong, if it says that anything did.
    pub(super) fn complaint(&self) -> Option<String> {
        let is_set = |field: &&Field| {
            !matches!(field.value.compact().as_str(), "null" | "[]" | "{}" | "false" | "0" | "\"\"")
        };
        let mut complaints = self
            .named(&["error", "errors", "incompleteresults"])
            .filter(|field| field.path == field.name);
        let field = complaints.find(is_set)?;
        Some(format!(
            "the server says {}: {}",
            field.name,
            field.value.compact().chars().take(300).collect::<String>()
        ))
    }

    /// The length of the whole list. `count` may be only this page's, which can never exceed it.
    pub(super) fn total(&self, on_page: usize) -> Option<u64> {
        let is_inexact = self.named(&["totalcountcapped"]).any(|field| field.value.get() == "true");
        let in_header =
            ["x-total-count", "x-total", "total-count", "x-wp-total", "x-pagination-total-count"];
        let in_header =
            in_header.iter().find_map(|name| self.headers.get(*name)?.to_str().ok()?.parse().ok());
        let range = || {
            self.headers
                .get(header::CONTENT_RANGE)?
                .to_str()
                .ok()
                .filter(|it| !it.starts_with("bytes"))?
                .rsplit_once('/')?
                .1
                .parse()
                .ok()
        };
        // Further in, `total` is as likely to be a sum of money.
        let is_near = |field: &&Field| {
            let parent = field.path.strip_suffix(&field.name).unwrap_or_default().to_lowercase();
            parent.is_empty()
                || ["meta", "pag", "info", "data", "result"]
                    .iter()
                    .any(|word| parent.contains(word))
        };
        let in_body = self.named(&TOTALS).filter(is_near).find_map(|field| {
            let total: u64 = field.value.text()?.parse().ok()?;
            (!matches!(field.folded.as_str(), "count" | "items") || total > on_page as u64)
                .then_some(total)
        });
        in_header.or_else(range).or(in_body).filter(|_| !is_inexact)
    }

    pub(super) fn last_page(&self) -> Option<u64> {
        self.number(&LAST_PAGES).map(|(_, last)| last)
    }

    /// `Some(None)` is a `Link` header that has paging links but no next one.
    pub(super) fn link_header(&self) -> Option<Option<String>> {
        let lines = self.headers.get_all(header::LINK).iter().filter_map(|line| line.to_str().ok());
        let parsed = lines.filter_map(|line| nom_rfc8288::complete::link_lenient(line).ok());
        let mut found = None;
        for link in parsed.flatten().flatten() {
            let relations =
                link.params.iter().filter(|param| param.key.eq_ignore_ascii_case("rel"));
            for relation in
                relations.filter_map(|param| param.val.as_deref()).flat_map(str::split_whitespace)
            {
                match relation.to_ascii_lowercase().as_str() {
                    "next" => return Some(Some(link.url.into())),
                    "prev" | "previous" | "first" | "last" => found = Some(None),
                    _ => {}
                }
            }
        }
        found
    }

    /// The field that holds the next page's URL.
    pub(super) fn link_field(&self) -> Option<&Field<'a>> {
        let within_next = |field: &&Field| {
            ["next.href", "next.link", "next.url"].iter().any(|end| field.path.ends_with(end))
        };
        let mut fields = self.named(&LINKS).chain(self.fields.iter().filter(within_next));
        fields.find(|field| field.value.text().is_some_and(|text| is_url(&text)))
    }

    /// The field that holds a cursor. A bare `next` or `offset` that is a number is not one.
    pub(super) fn cursor_field(&self) -> Option<&Field<'a>> {
        self.named(&CURSORS).find(|field| {
            let may_count = matches!(field.folded.as_str(), "next" | "nextpage" | "offset");
            let text =
                field.value.text().filter(|text| !text.is_empty() && text.parse::<bool>().is_err());
            text.is_some_and(|text| !(may_count && text.parse::<u64>().is_ok()))
        })
    }

    /// Whether a place for the next link or cursor is there, and empty.
    pub(super) fn says_no_next(&self) -> bool {
        let mut places = self.named(&LINKS).chain(self.named(&CURSORS[..13]));
        places.any(|field| matches!(field.value.get(), "null" | "\"\"" | "false"))
            || self.link_header() == Some(None)
    }
}

fn is_url(text: &str) -> bool {
    let is_path = text.starts_with('/') && (text.contains('?') || !text.contains(['+', '=']));
    text.starts_with("http://") || text.starts_with("https://") || text.starts_with('?') || is_path
}

/// The path of the member that tells these records apart, if there is one.
pub(super) fn id_path(records: &[Box<RawValue>]) -> Option<String> {
    let tells_apart = |path: &&str| {
        let ids = records.iter().map(|record| record.at(path)?.text());
        let ids: Option<std::collections::HashSet<_>> = ids.collect();
        ids.is_some_and(|ids| !ids.is_empty() && ids.len() == records.len())
    };
    ["id", "_id", "uuid", "Id", "ID", "sid", "gid", "pk", "node.id"]
        .into_iter()
        .find(tells_apart)
        .map(Into::into)
}
