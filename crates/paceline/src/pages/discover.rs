//! Finds out, from a list's first pages, where its records are and how it is paged.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::clues::{Clues, id_path};
use super::{End, Page, PageError, Pager, Plan, Position, Style, style};
use crate::{Error, ErrorKind, Response};

impl Pager {
    /// Returns the first page, and keeps the second if that was fetched to check a guess.
    pub(super) async fn discover(&mut self) -> Result<Page, PageError> {
        let mut first = self.fetch(&Style::Single, None, self.paging.size).await?;
        let (mut plan, mut guesses) = self.survey(&first, self.paging.size)?;
        if let Some(larger) = self.with_larger_pages(&first, &plan, &guesses).await? {
            (plan, guesses) = self.survey(&larger.0, Some(larger.1))?;
            first = larger.0;
        }
        let start =
            |style| Position { plan: Some(Plan { style, ..plan.clone() }), ..Position::default() };
        let is_sure = guesses.len() == 1;
        for style in guesses {
            let page = self.read(&first, &start(style.clone()))?;
            if is_sure || page.next.end.is_some() {
                return Ok(page);
            }
            let second = match self.fetch(&style, page.next.step.as_deref(), plan.size).await {
                Ok(second) => self.read(&second, &page.next),
                // The first page was allowed, so it is the guess that is forbidden.
                Err(PageError::Request(error))
                    if is_rejection(&error)
                        || error.status() == Some(http::StatusCode::FORBIDDEN) =>
                {
                    continue;
                }
                Err(other) => return Err(other),
            };
            if let Some(second) = second.ok().filter(|second| moves_on(&page, second, &style)) {
                self.ahead = Some(second);
                return Ok(page);
            }
        }
        let mut page = self.read(&first, &start(Style::Single))?;
        let body = first.json().unwrap_or(RawValue::NULL);
        let clues = Clues::new(body, first.headers());
        let asked = self
            .url
            .query_pairs()
            .find(|(name, _)| is_size(name))
            .and_then(|(_, size)| size.parse().ok());
        let is_full = asked.or(plan.size) == Some(page.records.len() as u64)
            && page.total.is_none()
            && !clues.says_no_next();
        if self.more(&clues).unwrap_or(clues.hints_at_more() || is_full) {
            page.next.end = None;
        } else if page.next.end == Some(End::Unpaged) && clues.says_no_next() {
            page.next.end = Some(End::NoNext);
        }
        Ok(page)
    }

    fn survey(&self, first: &Response, size: Option<u64>) -> Result<(Plan, Vec<Style>), PageError> {
        let clues = Clues::new(first.json().unwrap_or(RawValue::NULL), first.headers());
        let resource =
            self.url.path().trim_end_matches(".json").rsplit('/').find(|part| !part.is_empty());
        let found = self
            .paging
            .records
            .clone()
            .map_or_else(|| clues.records_path(resource.unwrap_or_default()), Ok);
        let path = found.map_err(|lists| match lists.as_slice() {
            [] => PageError::Unreadable(
                clues.complaint().unwrap_or("the response holds no list of records".into()),
            ),
            _ => PageError::Unreadable(format!(
                "the records could be at any of {}",
                lists.join(", ")
            )),
        })?;
        let records = super::records_at(&clues, &path, true)?;
        let id = self.paging.id.clone().or_else(|| id_path(&records));
        let is_all = clues.total(records.len()).is_some_and(|total| total <= records.len() as u64);
        let mut guesses = style::guesses(&clues, &self.url, id.is_some());
        let is_led = guesses.first().is_some_and(Style::is_led);
        if !is_led
            && self.more(&clues) != Some(true)
            && (is_all || records.is_empty() || clues.says_no_next())
        {
            guesses.clear();
        }
        let guesses = self.paging.style.clone().map_or(guesses, |style| vec![style]);
        Ok((Plan { records: path, id, style: Style::Single, size }, guesses))
    }

    /// The first page again, at a larger size if one is accepted. Changing the size further on
    /// could skip records, since a cursor may be a page's number.
    async fn with_larger_pages(
        &self,
        first: &Response,
        plan: &Plan,
        guesses: &[Style],
    ) -> Result<Option<(Response, u64)>, PageError> {
        let is_chosen = plan.size.is_some()
            || self.paging.body.is_some()
            || self.url.query_pairs().any(|(name, _)| is_size(&name));
        let Some(style @ Style::Cursor { .. }) = guesses.first().filter(|_| !is_chosen) else {
            return Ok(None);
        };
        let start = Position {
            plan: Some(Plan { style: style.clone(), ..plan.clone() }),
            ..Position::default()
        };
        let page = self.read(first, &start)?;
        let profile = self.client.pacer().profile(self.url.host_str().unwrap_or_default());
        // The extra request is worth it only if it saves several.
        let count = page.records.len() as u64;
        let is_long =
            page.next.end.is_none() && page.total.map_or(count >= 20, |total| total > 5 * count);
        for size in profile.page_sizes().iter().filter(|size| is_long && **size >= 2 * count) {
            match self.fetch(style, None, Some(*size)).await {
                Ok(larger) => {
                    let has_grown = self
                        .read(&larger, &start)
                        .is_ok_and(|page| page.records.len() as u64 > count);
                    return Ok(has_grown.then_some((larger, *size)));
                }
                Err(PageError::Request(error)) if is_rejection(&error) => {}
                Err(other) => return Err(other),
            }
        }
        Ok(None)
    }
}

fn is_size(parameter: &str) -> bool {
    let name = parameter.to_lowercase();
    ["limit", "size", "per_page", "perpage", "maxresults", "max_results"]
        .iter()
        .any(|word| name.contains(word))
        || ["count", "$top", "take"].contains(&name.as_str())
}

pub(super) fn is_rejection(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Validation | ErrorKind::NotFound | ErrorKind::Conflict)
}

/// Whether `second` follows `first`, rather than being the same page from a server that ignored
/// the parameter. A few records may show twice if the list grew between the two.
fn moves_on(first: &Page, second: &Page, style: &Style) -> bool {
    let id = first.next.plan.as_ref().and_then(|plan| plan.id.as_deref()).unwrap_or_default();
    let key = |record: &'_ RawValue| super::RawJson::at(record, id).map(|id| id.get().to_owned());
    let known: HashSet<_> = first.records.iter().map(|record| key(record)).collect();
    let repeats = second.records.iter().filter(|record| known.contains(&key(record))).count();
    match second.records.len() {
        0 => {
            style.is_led()
                && second.next.step != first.next.step
                && second.next.end != Some(End::Exhausted)
        }
        count => 2 * repeats < count,
    }
}
