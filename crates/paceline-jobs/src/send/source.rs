//! Turns lines into requests for the runner, and repeats the results that the journal has already.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use paceline::Pacer;
use rusqlite::Row;
use url::Origin;

use super::input::{Line, Reader};
use super::results::Results;
use super::{Lines, Settings};
use crate::JobError;
use crate::digest::digest;
use crate::engine::item::{Batch, Item, ItemStatus, Request};
use crate::engine::ledger::{self, ID_AND_OUTCOME, Ledger};
use crate::engine::{Feed, Sink, answer};
use crate::error::Result;
use crate::identity::request_digest;

pub(super) struct Source {
    lines: Reader,
    pub(super) chosen: Lines,
    /// The origin that the pacer's credentials belong to.
    pub(super) bound: Option<Origin>,
    /// The last line that has been dealt with or handed on.
    pub(super) last_read: Arc<AtomicU64>,
}

/// What a first pass over a file found.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) chosen: u64,
    pub(super) has_writes: bool,
}

impl Source {
    pub(super) fn new(
        settings: &Settings,
        pacer: &Pacer,
        first: Option<&Request>,
        start: Vec<Line>,
        rest: Reader,
    ) -> Self {
        let has_credentials = |first: &&Request| {
            let url = first.url.as_str();
            !pacer.credentials_for(url).is_empty() || pacer.auth_for(url).is_some()
        };
        Self {
            lines: Box::new(start.into_iter().map(Ok).chain(rest)),
            chosen: settings.lines.clone().unwrap_or_else(Lines::all),
            bound: first.filter(has_credentials).map(|first| first.url.origin()),
            last_read: Arc::default(),
        }
    }

    /// Gives the ledger each request's digest. The lines are not copied, since they may hold secrets.
    pub(super) fn survey(
        &self,
        pacer: &Pacer,
        lines: Reader,
        ledger: Option<&Ledger>,
    ) -> Result<Survey> {
        let mut survey = Survey::default();
        for line in lines {
            let line = line?;
            survey.chosen += u64::from(self.chosen.contains(line.number));
            let Ok(Request { method, url, headers, body, label, .. }) = &line.request else {
                continue;
            };
            survey.has_writes |= !method.is_safe();
            if let Some(ledger) = ledger {
                // A file that is written again with other spacing or order holds the same requests.
                let json = serde_json::from_slice(body).map(|mut json: serde_json::Value| {
                    json.sort_all_objects();
                    json.to_string()
                });
                let plain = json.as_ref().map_or(&body[..], |text| text.as_bytes());
                let rest = [method.as_str().as_bytes(), plain, label.as_bytes()];
                let content = request_digest(pacer, url, headers, rest);
                ledger.add_input(line.number, content, digest([body]), &checksum(&line))?;
            }
        }
        ledger.map(Ledger::end_input).transpose()?;
        Ok(survey)
    }

    /// Reads until the input ends or nobody takes any more.
    pub(super) fn feed(
        mut self,
        feed: &Feed,
        results: &Results,
        ledger: Option<&Ledger>,
    ) -> Result<()> {
        let query = format!("SELECT {ID_AND_OUTCOME}, open, text FROM items ORDER BY seq");
        let mut query = ledger.map(|ledger| ledger.db.prepare(&query)).transpose()?;
        let mut rows = query.as_mut().map(|query| query.query([])).transpose()?;
        while let Some(line) = self.lines.next().transpose()? {
            let (mut known, number) = (None, line.number);
            if let Some(rows) = rows.as_mut().filter(|_| line.request.is_ok()) {
                let is_same =
                    |row: &&Row| row.get::<_, String>(9).is_ok_and(|it| it == checksum(&line));
                let changed = || JobError::Input("the file changed while it was being sent".into());
                known = ledger.zip(Some(rows.next()?.filter(is_same).ok_or_else(changed)?));
            }
            if self.chosen.contains(number) {
                match self.batch_of(line, known, results)? {
                    Some(batch) => {
                        if !feed.push(batch) {
                            break;
                        }
                    }
                    None => feed.block_on(results.room()),
                }
            }
            self.last_read.store(number, Ordering::SeqCst);
        }
        Ok(())
    }

    /// `None` if the line's result is known without a request. It has then been written.
    fn batch_of(
        &self,
        line: Line,
        known: Option<(&Ledger, &Row)>,
        results: &Results,
    ) -> Result<Option<Batch>> {
        let mut item = Item { line: line.number, text: line.text, ..Item::default() };
        let reject = |item: &Item, label: &str, why: &str| {
            let outcome = ItemStatus::Rejected.because(why);
            results.put(item, &outcome, &answer::bare(label, &outcome), false);
            Ok(None)
        };
        let request = match line.request {
            Ok(request) => request,
            Err(why) => return reject(&item, "", &why),
        };
        if self.bound.as_ref().is_some_and(|bound| *bound != request.url.origin()) {
            let why = "its origin is not the first line's, to which the credential is bound; send it in a run of its own";
            return reject(&item, &request.label, why);
        }
        let Some((ledger, row)) = known else {
            return Ok(Some(Batch::new(request, vec![item])));
        };
        item.id = ledger::item_id(row)?;
        let outcome = ledger::outcome(row)?;
        if let Some(key) = row.get::<_, Option<String>>(8)? {
            let (earlier, _) = ledger.open_request(&key)?;
            return Ok(Some(Batch::new(request, vec![item]).resuming(key, earlier)));
        }
        if matches!(outcome.status, ItemStatus::Done | ItemStatus::Rejected | ItemStatus::Unknown) {
            results.repeat(&item, &outcome, &answer::saved(ledger, &request.label, &outcome)?);
            return Ok(None);
        }
        Ok(Some(Batch::new(request, vec![item])))
    }
}

fn checksum(line: &Line) -> String {
    crc32fast::hash(line.text.as_bytes()).to_string()
}
