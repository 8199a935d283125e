//! What a pager is told, and what it tells.

use std::fmt;

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Style;
use crate::Error;

/// What is known about a list beforehand. Whatever is left out is worked out from its pages.
#[derive(Clone, Debug, Default)]
pub struct Paging {
    /// The dotted path of the records in a page.
    pub records: Option<String>,
    /// The dotted path of a record's id.
    pub id: Option<String>,
    /// How to get the next page.
    pub style: Option<Style>,
    /// The dotted path of the list's length.
    pub total: Option<String>,
    /// The dotted path of a flag that is false on the last page.
    pub more: Option<String>,
    /// How many records to ask for.
    pub size: Option<u64>,
    /// The parameter that takes that number. The default is `limit`.
    pub size_param: Option<String>,
    /// A JSON object to POST. Paging parameters then go into it, by dotted path.
    pub body: Option<Box<RawValue>>,
    /// Headers for every request.
    pub headers: HeaderMap,
    /// Follows a next link to another origin by sending it to the list's own origin instead.
    pub rebase: bool,
}

/// What was found out about a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The path of the records in a page.
    pub records: String,
    /// The path of a record's id, if it has one.
    pub id: Option<String>,
    /// How it is paged.
    pub style: Style,
    /// The page size that is asked for.
    pub size: Option<u64>,
}

/// A place in a list, to be saved and carried on from. It holds none of the URL's secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub(super) plan: Option<Plan>,
    /// The cursor, number or link of the page to fetch. The first page has none.
    pub(super) step: Option<String>,
    /// Records before this place.
    pub(super) passed: u64,
    /// A digest of the page before it.
    pub(super) previous: String,
    pub(super) end: Option<End>,
}

/// One page of records.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page {
    /// The records, byte for byte.
    pub records: Vec<Box<RawValue>>,
    /// The length of the whole list, if the server says.
    pub total: Option<u64>,
    /// Where this page was.
    pub from: Position,
    /// Where the next is.
    pub next: Position,
}

/// Why paging stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum End {
    /// The server said that there is no more.
    Told,
    /// It gave no next cursor or link.
    NoNext,
    /// A page was empty, missing or the same as the last.
    Exhausted,
    /// The last page or the total was reached.
    Counted,
    /// No usual paging parameter brought further records.
    Unpaged,
}

/// Why the next page cannot be had.
#[derive(Debug)]
#[non_exhaustive]
pub enum PageError {
    /// The request failed.
    Request(Error),
    /// The server no longer accepts the place that was reached.
    Expired(Error),
    /// A page cannot be understood.
    Unreadable(String),
    /// The server led back to a page that was already read.
    Loop,
    /// The next link goes to this other origin.
    ForeignLink(String),
    /// There seems to be more, and no way to it was found.
    DeadEnd,
    /// The list ended short of the server's own total.
    Short {
        /// Records read.
        read: u64,
        /// The total.
        total: u64,
    },
}

impl Position {
    /// What has been found out so far.
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    /// Why paging stopped, if it has.
    pub fn end(&self) -> Option<End> {
        self.end
    }

    /// The start of the same list.
    pub fn rewound(&self) -> Self {
        // A list that had one page may have grown since.
        let plan = self.plan.clone().filter(|plan| plan.style != Style::Single);
        Self { plan, ..Self::default() }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.records.is_empty() { "the top level" } else { &self.records };
        write!(f, "records at {place}; paging by {}", self.style)?;
        self.id.iter().try_for_each(|id| write!(f, "; known by {id}"))?;
        self.size.iter().try_for_each(|size| write!(f, "; {size} a page"))
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Told => "the server said that there is no more",
            Self::NoNext => "the last page named no next one",
            Self::Exhausted => "a page brought no further records",
            Self::Counted => "the server's own count was reached",
            Self::Unpaged => "no usual paging parameter brought further records",
        })
    }
}

impl fmt::Display for PageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(error) => error.fmt(f),
            Self::Expired(error) => write!(f, "the cursor is no longer accepted ({error})"),
            Self::Unreadable(why) => f.write_str(why),
            Self::Loop => f.write_str("the cursors go round in a loop"),
            Self::ForeignLink(origin) => {
                write!(f, "the next link leads to another origin, {origin}")
            }
            Self::DeadEnd => {
                f.write_str("it looks as if there is more, but no way to the next page was found")
            }
            Self::Short { read, total } => {
                write!(f, "the list ended after {read} records, and the server counts {total}")
            }
        }
    }
}

impl std::error::Error for PageError {}

impl From<Error> for PageError {
    fn from(error: Error) -> Self {
        Self::Request(error)
    }
}
