//! Sends one request's worth of rows, and sees each of them to its end.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use http::{StatusCode, header};
use paceline::{
    BoxError, Client, Error, ErrorKind, Options, Profile, RawJson, Response, Secrets, Witness,
};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use url::Url;

use super::answer::{self, Item};
use super::journal::{Entry, Fate, Journal, RowId};
use super::{Import, shape};
use crate::{Control, Halt, Watch};

/// Rows that a batch's answer refuses for now are sent again at most this often.
const MOST_ROUNDS: u32 = 12;
/// A wait or a server's job that takes longer than this pauses the import.
const PATIENCE: Duration = Duration::from_secs(65 * 60);

/// One request.
#[derive(Debug)]
pub(super) struct Unit {
    pub(super) key: String,
    pub(super) url: String,
    pub(super) body: String,
    /// When an earlier run sent it, in epoch seconds, if its outcome was never learned.
    pub(super) first_sent: Option<i64>,
    /// The place to poll and the first answer, if an earlier run got a 202.
    pub(super) accepted: Option<(String, String)>,
    pub(super) members: Vec<RowId>,
    pub(super) round: u32,
}

pub(super) struct Sender {
    pub(super) import: Import,
    pub(super) client: Client,
    pub(super) journal: Journal,
    pub(super) control: Control,
    pub(super) profile: Profile,
    pub(super) secrets: Secrets,
    pub(super) key_lifetime: Option<Duration>,
    pub(super) watch: Mutex<Watch>,
    pub(super) has_noted_202: std::sync::Once,
    /// Rows that were turned down in the current run of suspect outcomes.
    pub(super) suspects: Mutex<Vec<RowId>>,
}

#[derive(Debug)]
struct Scribe {
    journal: Journal,
    unit: Arc<Unit>,
    /// When the key of a request that is in doubt runs out.
    expires: Option<i64>,
}

pub(super) fn epoch_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}

impl Unit {
    pub(super) fn new(
        import: &Import,
        url: String,
        rows: Vec<(RowId, String)>,
        round: u32,
    ) -> Self {
        let (members, bodies): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let joined = bodies.join(",");
        let inner = if import.batch.is_some() { format!("[{joined}]") } else { joined };
        let path = import.wrap.iter().flat_map(|path| path.rsplit('.'));
        let body = path.fold(inner, |inner, name| format!("{{{}:{inner}}}", shape::quoted(name)));
        Self {
            key: uuid::Uuid::new_v4().to_string(),
            url,
            body,
            first_sent: None,
            accepted: None,
            members,
            round,
        }
    }

    fn rows(&self, import: &Import) -> Vec<&RawValue> {
        let json = serde_json::from_str::<&RawValue>(&self.body).ok();
        let inner = json.and_then(|json| json.at(import.wrap.as_deref().unwrap_or_default()));
        inner.map(|inner| inner.items().unwrap_or(vec![inner])).unwrap_or_default()
    }

    /// A new request for some of these rows.
    fn part(&self, import: &Import, indexes: impl Iterator<Item = usize>, round: u32) -> Self {
        let rows = self.rows(import);
        let rows = indexes.map(|index| (self.members[index], rows[index].get().to_owned()));
        Self::new(import, self.url.clone(), rows.collect(), round)
    }
}

impl Witness for Scribe {
    fn departing(&self) -> Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send + '_>> {
        Box::pin(async {
            let (unit, at) = (&self.unit, epoch_seconds());
            if self.expires.is_some_and(|expires| at >= expires) {
                return Err("its idempotency key expired during the wait".into());
            }
            let entry = Entry::Departing {
                key: unit.key.clone(),
                members: unit.members.clone(),
                body: unit.body.clone(),
                at,
            };
            Ok(self.journal.record(entry).await?)
        })
    }

    fn turned_back(&self) {
        if self.unit.first_sent.is_none() {
            self.journal.queue(Entry::Settled { key: self.unit.key.clone(), fates: Vec::new() });
        }
    }
}

impl Sender {
    /// Sends a unit, and then any parts of it that must go again.
    pub(super) async fn see_through(&self, unit: Unit) {
        let mut units = vec![unit];
        while let Some(unit) = units.pop().map(Arc::new) {
            let items = match &unit.accepted {
                Some((location, receipt)) => self.poll(&unit, location, receipt).await,
                None => match self.send(&unit).await {
                    Ok(response) => self.on_success(&unit, &response).await,
                    Err(error) => self.on_error(&unit, &error, &mut units),
                },
            };
            // With no outcome the request stays in the journal, for the next run.
            if let Some(items) = items {
                units.extend(self.settle(&unit, items).await);
            }
        }
    }

    async fn send(&self, unit: &Arc<Unit>) -> Result<Response, Error> {
        let lifetime = self.key_lifetime.filter(|_| !self.import.method.is_idempotent());
        let expires =
            unit.first_sent.zip(lifetime).map(|(sent, lifetime)| sent + lifetime.as_secs() as i64);
        let scribe =
            Arc::new(Scribe { journal: self.journal.clone(), unit: unit.clone(), expires });
        let mut request = self.client.request(self.import.method.clone(), &unit.url);
        if self.import.has_body() {
            request = request.header("content-type", "application/json").body(unit.body.clone());
        }
        let request = request
            .headers(self.import.headers.clone())
            .header(self.profile.key_header().as_str(), &unit.key);
        request.options(Options::new().witness(scribe)).send().await
    }

    async fn on_success(&self, unit: &Unit, response: &Response) -> Option<Vec<Item>> {
        if let Some(fate) = self.web_page(response) {
            return Some(unit.members.iter().map(|_| Item::Settled(fate.clone())).collect());
        }
        self.watch.lock().observe(&self.import.method, None);
        self.suspects.lock().retain(|_| self.control.is_stopped());
        let text = self.secrets.mask(&response.text()).into_owned();
        let places = ["location", "operation-location"]
            .map(|name| response.headers().get(name)?.to_str().ok());
        let location = places.into_iter().flatten().next();
        if response.status() == StatusCode::ACCEPTED && location.is_none() {
            let note = "The API answers 202 with no Location, so its acceptance counts as done, unchecked.";
            self.has_noted_202.call_once(|| self.control.note(note));
        }
        if let Some(location) = location.filter(|_| response.status() == StatusCode::ACCEPTED) {
            if self.secrets.mask(location) == location {
                let (key, location, receipt) = (unit.key.clone(), location.into(), text.clone());
                let _ = self.journal.record(Entry::Accepted { key, location, receipt }).await;
            }
            return self.poll(unit, location, &text).await;
        }
        let (json, rows) = (json_of(&text), unit.rows(&self.import));
        Some(match (self.import.batch, rows.as_slice()) {
            (None, [row]) => match answer::of_single(row, json, &self.profile) {
                Item::Settled(Fate::Done(None)) => {
                    let id = location
                        .and_then(|location| location.trim_end_matches('/').rsplit('/').next());
                    vec![Item::Settled(Fate::Done(id.map(|id| self.secrets.mask(id).into())))]
                }
                item => vec![item],
            },
            _ => answer::of_batch(&rows, &[json], &self.profile),
        })
    }

    /// Stops the job if a website answered rather than an API, as it does for a wrong URL or key.
    fn web_page(&self, response: &Response) -> Option<Fate> {
        let start = String::from_utf8_lossy(&response.bytes()[..response.bytes().len().min(64)])
            .trim()
            .to_lowercase();
        let location =
            response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let location =
            location.and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase();
        let (why, fate) = if ["login", "signin", "sign_in", "sign-in", "/sso"]
            .iter()
            .any(|word| location.contains(word))
        {
            ("the API redirects to a sign-in page; check the credential", Fate::Pending)
        } else if response.status() == StatusCode::OK
            && (start.starts_with("<!doctype html") || start.starts_with("<html"))
        {
            let why =
                "a web page came back instead of an API's answer; check the URL and the credential";
            (why, Fate::Unknown(why.into()))
        } else {
            return None;
        };
        self.watch.lock().halt(Halt::Failed(why.into()));
        self.stop();
        Some(fate)
    }

    fn stop(&self) {
        self.control.stop();
        self.client.pacer().stop();
    }

    /// Follows a 202 to its end.
    async fn poll(&self, unit: &Unit, location: &str, receipt: &str) -> Option<Vec<Item>> {
        let all = |why: String| {
            Some(unit.members.iter().map(|_| Item::Settled(Fate::Unknown(why.clone()))).collect())
        };
        let base = Url::parse(&unit.url).ok()?;
        let Some(url) = base.join(location).ok().filter(|url| url.origin() == base.origin()) else {
            return all("the API took it with a 202, and its status is at another origin".into());
        };
        let (started, mut wait) = (Instant::now(), Duration::from_millis(100));
        loop {
            let response =
                match self.client.get(&url).headers(self.import.headers.clone()).send().await {
                    Ok(response) => response,
                    Err(error)
                        if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Validation) =>
                    {
                        return all(format!(
                            "the API took it with a 202, and its status cannot be read: {error}"
                        ));
                    }
                    Err(error) => {
                        self.observe(&error);
                        return None;
                    }
                };
            let text = self.secrets.mask(&response.text()).into_owned();
            if response.status() != StatusCode::ACCEPTED && !answer::is_running(json_of(&text)) {
                return Some(answer::of_batch(
                    &unit.rows(&self.import),
                    &[json_of(&text), json_of(receipt)],
                    &self.profile,
                ));
            }
            let asked = response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|it| paceline_core::parse_duration(it.to_str().ok()?));
            wait = (2 * wait).min(Duration::from_secs(10));
            self.wait(
                asked.unwrap_or_default().max(wait),
                started.elapsed(),
                "the API is still processing a batch",
            )
            .await?;
        }
    }

    /// Sleeps, unless that would outlast our patience or the job is stopped.
    async fn wait(&self, time: Duration, already: Duration, why: &str) -> Option<()> {
        if already + time > PATIENCE {
            self.watch
                .lock()
                .halt(Halt::Paused { why: why.into(), until: SystemTime::now() + time });
            return None;
        }
        if time >= Duration::from_secs(5) {
            self.control.note(format!("Waiting {} s: {why}.", time.as_secs()));
        }
        self.control.sleep(time).await.then_some(())
    }

    fn observe(&self, error: &Error) -> crate::Finding {
        let finding = self.watch.lock().observe(&self.import.method, Some(error));
        // Every row goes to one endpoint, so what holds up this one holds up them all.
        if finding.must_stop || finding.is_pending {
            self.stop();
        }
        finding
    }

    fn on_error(&self, unit: &Unit, error: &Error, units: &mut Vec<Unit>) -> Option<Vec<Item>> {
        let (why, count) = (error.to_string(), unit.members.len());
        let is_content = matches!(
            error.kind(),
            ErrorKind::Validation | ErrorKind::Conflict | ErrorKind::TooLarge
        );
        let is_too_large = error.kind() == ErrorKind::TooLarge
            || error.status() == Some(StatusCode::PAYLOAD_TOO_LARGE);
        let finding = self.observe(error);
        let fate = match error.kind() {
            ErrorKind::UnknownOutcome if error.is_repeatable() => return None,
            ErrorKind::UnknownOutcome => Fate::Unknown(why),
            // Only an answer about its content shows what became of an earlier attempt.
            _ if unit.first_sent.is_some()
                && !is_content
                && error.kind() != ErrorKind::NotFound =>
            {
                return None;
            }
            _ if count > 1 && (is_too_large || (is_content && self.import.all_or_nothing)) => {
                units.extend(
                    [count / 2..count, 0..count / 2]
                        .map(|half| unit.part(&self.import, half, unit.round)),
                );
                Fate::Pending
            }
            _ if finding.is_pending => Fate::Pending,
            ErrorKind::Server | ErrorKind::Transport => Fate::Failed(why),
            _ => Fate::Rejected(why),
        };
        if finding.is_suspect && matches!(fate, Fate::Rejected(_) | Fate::Failed(_)) {
            self.suspects.lock().extend(&unit.members);
        }
        Some(unit.members.iter().map(|_| Item::Settled(fate.clone())).collect())
    }

    /// Records each row's fate. Returns the rows to send again, after the longest wait asked for.
    async fn settle(&self, unit: &Unit, items: Vec<Item>) -> Option<Unit> {
        let (mut again, mut wait) = (Vec::new(), Duration::from_millis(500 << unit.round.min(6)));
        let fate = |(index, item): (usize, Item)| match item {
            Item::Settled(fate) => fate,
            Item::Again(_) if unit.round >= MOST_ROUNDS => {
                Fate::Failed("the API kept refusing it".into())
            }
            Item::Again(hint) => {
                wait = wait.max(hint.unwrap_or_default());
                again.push(index);
                Fate::Pending
            }
        };
        let fates: Vec<_> =
            unit.members.iter().copied().zip(items.into_iter().enumerate().map(fate)).collect();
        self.control.add_done(fates.iter().filter(|(_, fate)| *fate != Fate::Pending).count());
        self.journal.queue(Entry::Settled { key: unit.key.clone(), fates });
        again.first()?;
        self.wait(wait, Duration::ZERO, "the API refused some rows of a batch for now").await?;
        Some(unit.part(&self.import, again.into_iter(), unit.round + 1))
    }
}

fn json_of(text: &str) -> &RawValue {
    serde_json::from_str(text).unwrap_or(RawValue::NULL)
}
