//! Works out which rows are to be sent, and puts them into requests.

use http::{HeaderMap, HeaderValue, Method, header};
use paceline::Pacer;
use rusqlite::params;
use url::Url;

use super::shape::fill_url;
use super::{Import, Settle};
use crate::JobError;
use crate::engine::conflict::{ANSWER, Update};
use crate::engine::item::{Batch, Envelope, Item, Request};
use crate::engine::journal::Journal;
use crate::engine::ledger::{self, Ledger, from_json};
use crate::error::{Result, damaged};
use crate::sources::Cells;
use crate::template::{JsonTemplate, Template};

/// A batch is closed early once its rows come to this many bytes.
const MAX_BATCH_BYTES: usize = 900_000;

pub(super) struct Plan {
    pub(super) import: Import,
    pub(super) url: Template,
    pub(super) has_row_urls: bool,
    pub(super) template: Option<JsonTemplate>,
    pub(super) lookup: Option<Template>,
    pub(super) on_conflict: Option<(Method, Template)>,
    /// Each row changes a record that its URL or its key names.
    pub(super) is_update: bool,
    pub(super) envelope: Envelope,
    /// How many rows this run is to send.
    pub(super) rows: u64,
    /// Only the rows in the ledger's table `again` are due, since the others have had their turn.
    pub(super) is_later_round: bool,
    /// A request with no rows in it yet.
    blank: Request,
}

impl Plan {
    pub(super) fn new(import: Import, pacer: &Pacer, base: &Url) -> Result<Self> {
        let url = Template::parse(&import.url).map_err(JobError::Input)?;
        let (method, has_row_urls) = (import.method.clone(), url.names().next().is_some());
        let profile = pacer.profile(base.host_str().unwrap_or_default());
        let changes_a_record =
            method == Method::PATCH || (method == Method::PUT && profile.is_idempotent(&method));
        let mut headers = HeaderMap::new();
        if has_body(&import) {
            let kind =
                if import.form { "application/x-www-form-urlencoded" } else { "application/json" };
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        }
        headers.extend(import.headers.clone());
        let (body, label) = Default::default();
        let mistake =
            |setting: &'static str| move |why| JobError::Input(format!("`{setting}`: {why}"));
        let template = import.template.as_deref().map(JsonTemplate::parse);
        let lookup =
            import.lookup.as_ref().map(|it| beside(base, &it.url).map_err(mistake("lookup")));
        let on_conflict = import.on_conflict.as_ref().map(|(method, url)| {
            beside(base, url)
                .map(|url| (method.clone(), url.keeping(ANSWER)))
                .map_err(mistake("on_conflict"))
        });
        let on_conflict = on_conflict.transpose()?;
        let names_records = |url: &Template| url.names().next().is_some() || !import.key.is_empty();
        let is_upsert = on_conflict.as_ref().is_some_and(|(_, url)| names_records(url));
        Ok(Self {
            is_update: is_upsert || (changes_a_record && (has_row_urls || !import.key.is_empty())),
            envelope: Envelope {
                is_array: import.batch.is_some(),
                path: import.wrap.clone(),
                is_form: import.form,
            },
            blank: Request {
                method,
                url: base.clone(),
                headers,
                body,
                cost: None,
                label,
                on_conflict: None,
            },
            template: template.transpose().map_err(mistake("template"))?,
            lookup: lookup.transpose()?,
            on_conflict,
            is_later_round: false,
            import,
            url,
            has_row_urls,
            rows: 0,
        })
    }

    /// Where a row may be sent. The first that has places names the record that it changes.
    pub(super) fn write_urls(&self) -> impl Iterator<Item = &Template> {
        self.on_conflict.iter().map(|(_, url)| url).chain([&self.url])
    }

    /// Every URL that a row fills in.
    pub(super) fn urls(&self) -> impl Iterator<Item = &Template> {
        self.write_urls().chain(&self.lookup)
    }

    /// A row's JSON, and how many of its members are null.
    pub(super) fn body(&self, cells: &Cells) -> Result<(String, u64), String> {
        match &self.template {
            Some(template) => Ok((self.import.shape.fill(template, cells)?, 0)),
            None => self.import.shape.body(cells),
        }
    }

    /// The condition, on the ledger's `items`, for a row that is to be sent afresh.
    fn is_due(&self) -> String {
        if self.is_later_round {
            return "open IS NULL AND status = 'pending' AND seq IN (SELECT seq FROM again)".into();
        }
        let (retries, is_update) = (self.import.retries_rejects(), self.is_update);
        format!(
            "open IS NULL AND (status IN ('pending', 'failed', 'unconfirmed')
                OR status = 'rejected' AND ({retries} OR is_edited) OR {is_update} AND is_edited)"
        )
    }

    /// Settles what earlier runs left open, and counts what is to be sent.
    pub(super) fn decide(&mut self, pacer: &Pacer, journal: &mut Journal) -> Result<()> {
        let Import { unknown, first, .. } = &self.import;
        self.take_up_open_requests(pacer, journal)?;
        if let Some(settle) = unknown {
            let update =
                "UPDATE outcomes SET status = ?1, reason = NULL, shortfall = NULL, answer = NULL
                WHERE status = 'unknown' OR status = 'partial' AND ?1 = 'done'";
            journal.revise(update, [if *settle == Settle::Resend { "pending" } else { "done" }])?;
        }
        if self.is_update && !self.import.is_rejects_file() {
            self.keep_updates_in_order(journal)?;
        } else if self.on_conflict.is_some() && !self.import.is_rejects_file() {
            // A row that has left the file may have been overwritten, so it is sent if it comes back.
            let forget = "UPDATE outcomes SET status = 'pending'
                WHERE status = 'done' AND content NOT IN (SELECT content FROM input)";
            journal.revise(forget, [])?;
        }
        let due =
            journal.ledger.count(&format!("SELECT count(*) FROM items WHERE {}", self.is_due()))?;
        let open = journal.ledger.count("SELECT count(open) FROM input")?;
        self.rows = open + due.min(first.unwrap_or(u64::MAX));
        Ok(())
    }

    /// Keeps the open requests that can be made again. The others' rows become unknown.
    pub(super) fn take_up_open_requests(&self, pacer: &Pacer, journal: &mut Journal) -> Result<()> {
        let (host, method) = (self.blank.url.host_str().unwrap_or_default(), &self.blank.method);
        journal.match_open_requests()?;
        journal.keep_open_requests(|earlier, is_unconfirmed| {
            !(is_unconfirmed && self.import.unknown.is_some())
                && earlier.is_safe_to_resume(pacer, host, method)
        })
    }

    /// A record must end as the last of its rows leaves it. So that row goes again if the file
    /// used to have a later one, and a row goes again if one before it does.
    fn keep_updates_in_order(&self, journal: &mut Journal) -> Result<()> {
        let send_again = "UPDATE outcomes SET status = 'pending', reason = NULL FROM";
        let has_lost_rows = "(SELECT content AS record, max(nth) AS last FROM input GROUP BY content)
            WHERE content = record AND nth >= last AND EXISTS (
                SELECT 1 FROM outcomes AS later WHERE later.content = record AND later.nth > last AND later.status != 'pending')";
        journal.revise(&format!("{send_again} {has_lost_rows}"), [])?;
        let follows_one = format!(
            "(SELECT content AS record, min(nth) AS first FROM items WHERE open IS NOT NULL OR {} GROUP BY content)
            WHERE content = record AND nth > first AND status != 'pending'",
            self.is_due()
        );
        journal.revise(&format!("{send_again} {follows_one}"), []).map(drop)
    }

    /// Gives out the requests that an earlier run left open, then the new ones, until `take` says no.
    pub(super) fn for_each_batch(
        &self,
        ledger: &Ledger,
        mut take: impl FnMut(Batch) -> bool,
    ) -> Result<()> {
        let mut open = ledger.db.prepare(
            "SELECT open FROM input WHERE open IS NOT NULL GROUP BY open ORDER BY min(rowid)",
        )?;
        for key in open.query_map([], |row| row.get(0))? {
            if !take(self.resumed(ledger, key?)?) {
                return Ok(());
            }
        }
        let query = format!(
            "SELECT content, nth, request, line, text FROM items WHERE {} ORDER BY seq LIMIT ?",
            self.is_due()
        );
        let mut query = ledger.db.prepare(&query)?;
        let mut rows = query.query([self
            .import
            .first
            .filter(|_| !self.is_later_round)
            .map_or(-1, |first| first as i64)])?;
        let (mut items, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()? {
            let (item, own) = self.item_of(row)?;
            if !items.is_empty() && bytes + item.text.len() >= MAX_BATCH_BYTES {
                bytes = 0;
                if !take(self.batch_of(std::mem::take(&mut items), None)) {
                    return Ok(());
                }
            }
            bytes += item.text.len();
            items.push(item);
            if items.len() >= self.import.batch.unwrap_or(1) {
                bytes = 0;
                if !take(self.batch_of(std::mem::take(&mut items), own)) {
                    return Ok(());
                }
            }
        }
        if !items.is_empty() {
            take(self.batch_of(items, None));
        }
        Ok(())
    }

    fn resumed(&self, ledger: &Ledger, key: String) -> Result<Batch> {
        let (earlier, ids) = ledger.open_request(&key)?;
        let query =
            "SELECT content, nth, request, line, text FROM input WHERE content = ? AND nth = ?";
        let (mut query, mut items, mut own) = (ledger.db.prepare_cached(query)?, Vec::new(), None);
        for id in ids {
            for found in
                query.query_and_then(params![id.content, id.nth], |row| self.item_of(row))?
            {
                let item;
                (item, own) = found?;
                items.push(item);
            }
        }
        Ok(self.batch_of(items, own).resuming(key, earlier))
    }

    /// A row as JSON, and its own request if that differs from the others'.
    fn item_of(&self, row: &rusqlite::Row) -> Result<(Item, Option<Request>)> {
        let cells: Cells = from_json(row, 4)?;
        let text = self.body(&cells).map_err(damaged)?.0;
        let item = Item { id: ledger::item_id(row)?, line: row.get::<_, i64>(3)? as u64, text };
        if !self.has_row_urls && self.on_conflict.is_none() {
            return Ok((item, None));
        }
        let mut request = self.blank.clone();
        request.url =
            Url::parse(&fill_url(&self.url, &cells).map_err(damaged)?).map_err(damaged)?;
        if let Some((method, url)) = &self.on_conflict {
            let url = fill_url(url, &cells).map_err(damaged)?;
            request.on_conflict = Some(Box::new(Update { method: method.clone(), url }));
        }
        Ok((item, Some(request)))
    }

    fn batch_of(&self, items: Vec<Item>, own: Option<Request>) -> Batch {
        let mut request = own.unwrap_or_else(|| self.blank.clone());
        if has_body(&self.import) {
            request.body = self.envelope.body(&items);
        }
        Batch::new(request, items)
    }
}

fn has_body(import: &Import) -> bool {
    import.batch.is_some() || !matches!(import.method, Method::GET | Method::HEAD | Method::DELETE)
}

/// A second URL of the import's. It may be a path, and must have the same origin, since only that
/// gets the credentials.
fn beside(base: &Url, text: &str) -> Result<Template, String> {
    let origin = base.origin().ascii_serialization();
    let text = if text.starts_with('/') { format!("{origin}{text}") } else { text.into() };
    let template = Template::of_url(&text)?;
    match Url::parse(&text).is_ok_and(|url| url.origin() == base.origin()) {
        true => Ok(template),
        false => Err(format!("it must be at {origin}, as the import is")),
    }
}
