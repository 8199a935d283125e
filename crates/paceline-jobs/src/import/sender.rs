//! Sends one request's worth of rows, and sees each of them to its end.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use paceline::judge::{Judgement, RowOutcome};
use paceline::{
    BoxError, Client, Error, ErrorKind, Options, Profile, RawJson, Response, Secrets, Witness,
};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use url::Url;

use super::journal::{Entry, Fate, Journal, Receipt, RowId};
use super::{Import, shape};
use crate::{Conclusion, Confirmer, Control, Halt, Sent, Watch};

/// One row's part of an answer.
#[derive(Clone)]
enum Item {
    Settled(Fate),
    /// It was refused for now, perhaps with a wait.
    Again(Option<Duration>),
}

/// Rows that a batch's answer refuses for now are sent again at most this often.
const MOST_ROUNDS: u32 = 12;

/// One request.
#[derive(Debug)]
pub(super) struct Unit {
    pub(super) key: String,
    pub(super) url: String,
    pub(super) body: String,
    /// When an earlier run sent it, in epoch seconds, if its outcome was never learned.
    pub(super) first_sent: Option<i64>,
    /// The place to poll and the first answer, if an earlier run got a 202.
    pub(super) accepted: Option<Receipt>,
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
    pub(super) confirmer: Confirmer,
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
                Some(receipt) => self.conclude(&unit, None, receipt).await,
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
        let lifetime =
            self.key_lifetime.filter(|_| !self.profile.is_idempotent(&self.import.method));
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
        request.options(Options::new().witness(scribe)).judge(self.confirmer.judge()).send().await
    }

    async fn on_success(&self, unit: &Unit, response: &Response) -> Option<Vec<Item>> {
        let judgement = response.judgement().cloned()?;
        let mut receipt =
            Receipt { status: response.status().as_u16(), location: None, body: String::new() };
        if matches!(judgement, Judgement::Running(_) | Judgement::Unreconciled(_)) {
            receipt.body = self.secrets.mask_data(&response.text()).into_owned();
            if let Judgement::Running(task) = &judgement {
                receipt.location =
                    task.status_url.as_ref().map(|url| self.secrets.mask_data(url).into());
            }
            let _ = self
                .journal
                .record(Entry::Accepted { key: unit.key.clone(), receipt: receipt.clone() })
                .await;
        }
        self.conclude(unit, Some(judgement), &receipt).await
    }

    /// With no judgement, the receipt is from an earlier run and is judged again.
    async fn conclude(
        &self,
        unit: &Unit,
        judgement: Option<Judgement>,
        receipt: &Receipt,
    ) -> Option<Vec<Item>> {
        let (url, method) = (Url::parse(&unit.url).ok()?, &self.import.method);
        let sent =
            Sent { method, url: &url, headers: &self.import.headers, body: unit.body.as_bytes() };
        let (status, body) = (StatusCode::from_u16(receipt.status).ok()?, receipt.body.as_bytes());
        let judgement = judgement.unwrap_or_else(|| {
            self.confirmer.judge_saved(sent, status, receipt.location.as_deref(), body)
        });
        let (conclusion, _) = self.confirmer.conclude(sent, judgement, body).await;
        if !matches!(conclusion, Conclusion::Unknown(_) | Conclusion::Failed(_)) {
            self.watch.lock().observe(method, None);
            self.suspects.lock().retain(|_| self.control.is_stopped());
        }
        let masked = |why: &str| self.secrets.mask(why).into_owned();
        let fate = match conclusion {
            Conclusion::Rows(outcomes) => {
                return Some(outcomes.into_iter().map(|it| self.item(it)).collect());
            }
            Conclusion::Done(id) => {
                return Some(vec![self.item(RowOutcome::Done(id)); unit.members.len()]);
            }
            Conclusion::Partial(why) => Fate::Rejected(masked(&why)),
            Conclusion::Unconfirmed(why) => Fate::Unconfirmed(masked(&why)),
            Conclusion::Unknown(why) => {
                if self.watch.lock().observe_unknown(method, &masked(&why)).must_stop {
                    self.stop();
                }
                Fate::Unknown(masked(&why))
            }
            Conclusion::Unreconciled(why) => {
                self.watch.lock().halt(Halt::Inconclusive(masked(&why)));
                self.stop();
                Fate::Unconfirmed(masked(&why))
            }
            Conclusion::Failed(error) => {
                self.observe(&error);
                return None;
            }
            Conclusion::Halted(halt) => {
                self.watch.lock().halt(halt);
                return None;
            }
        };
        Some(vec![Item::Settled(fate); unit.members.len()])
    }

    fn item(&self, outcome: RowOutcome) -> Item {
        let masked = |why: &str| self.secrets.mask(why).into_owned();
        Item::Settled(match outcome {
            RowOutcome::Again(wait) => return Item::Again(wait),
            RowOutcome::Done(id) => Fate::Done(id.map(|id| self.secrets.mask_data(&id).into())),
            RowOutcome::Rejected(why) => Fate::Rejected(masked(&why)),
            RowOutcome::Uncounted { share, reason } => Fate::Partial(share, reason),
            RowOutcome::Unknown(why) => Fate::Unknown(masked(&why)),
            _ => Fate::Unknown("the answer could not be judged".into()),
        })
    }

    fn stop(&self) {
        self.control.stop();
        self.client.pacer().stop();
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
        let is_content = !error.is_transient()
            && matches!(
                error.kind(),
                ErrorKind::Validation | ErrorKind::Conflict | ErrorKind::TooLarge
            );
        let is_too_large = error.kind() == ErrorKind::TooLarge
            || error.status() == Some(StatusCode::PAYLOAD_TOO_LARGE);
        let finding = self.observe(error);
        let fate = match error.kind() {
            ErrorKind::UnknownOutcome if error.is_repeatable() => return None,
            ErrorKind::UnknownOutcome => Fate::Unknown(why),
            // It may be the earlier attempt that deleted the record or caused the conflict.
            ErrorKind::NotFound | ErrorKind::Conflict
                if unit.first_sent.is_some() && !error.is_transient() =>
            {
                Fate::Unknown(format!("it was in flight when the job ended, and then: {why}"))
            }
            // Only an answer about its content shows what became of an earlier attempt.
            _ if unit.first_sent.is_some() && !is_content => return None,
            _ if count > 1 && (is_too_large || (is_content && self.import.all_or_nothing)) => {
                units.extend(
                    [count / 2..count, 0..count / 2]
                        .map(|half| unit.part(&self.import, half, unit.round)),
                );
                Fate::Pending
            }
            _ if finding.is_pending => Fate::Pending,
            ErrorKind::Server | ErrorKind::Transport => Fate::Failed(why),
            _ if error.is_transient() => Fate::Failed(why),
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
        let waited = self
            .confirmer
            .wait(wait, Duration::ZERO, "the API refused some rows of a batch for now")
            .await;
        waited.map_err(|halt| self.watch.lock().halt(halt)).ok()?;
        Some(unit.part(&self.import, again.into_iter(), unit.round + 1))
    }
}
