//! Bearer tokens that run out, and the one renewal that serves all who wait for the next.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::{HeaderMap, HeaderValue, header};
use paceline_core::words::{Vocabulary, Words};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{Auth, Outgoing, Readiness};
use crate::config::FOREVER;
use crate::{BoxError, Pacer};

/// A token is replaced with this share of its life left, so that it does not expire on the way.
const EARLY_SHARE: u32 = 5;
const MAX_EARLY: Duration = Duration::from_secs(60);
/// A token is used for at least this long, whatever life it is said to have.
const MIN_USE: Duration = Duration::from_millis(500);
/// A failure to renew is the answer for this long, so that a queue does not repeat it.
const FAILURE_LIFE: Duration = Duration::from_secs(2);
/// A token that is turned down sooner than this after it came has not merely expired.
const TOO_YOUNG_TO_EXPIRE: Duration = Duration::from_secs(1);
/// One call gets no more new tokens than this.
const MAX_RENEWALS: u32 = 4;

/// Claims with these words say whose a token is. The others may differ from one token to the next.
static OWNER_CLAIMS: Vocabulary =
    Vocabulary::new("iss sub tid tenant org organization organisation workspace shop");

/// A bearer token from a provider.
#[derive(Clone, Debug)]
pub struct Token {
    pub(super) value: SecretString,
    pub(super) lifetime: Option<Duration>,
}

impl Token {
    /// A token that lasts for `lifetime`, or until the API rejects it.
    pub fn new(value: impl Into<String>, lifetime: Option<Duration>) -> Self {
        let value = SecretString::from(value.into());
        Self { value, lifetime }
    }

    /// The life that it is said to have, or that a JSON Web Token states.
    fn life(&self) -> Option<Duration> {
        let stated = || {
            let claims = crate::account::claims_of(self.value.expose_secret())?;
            let time = |name: &str| claims.get(name)?.as_f64();
            let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs_f64();
            Duration::try_from_secs_f64(time("exp")? - now).ok()
        };
        self.lifetime.or_else(stated).filter(|life| !life.is_zero()).map(|life| life.min(FOREVER))
    }
}

/// Fetches a token. It is given the header of the one before, if there was one.
pub(crate) type Provider = Box<
    dyn Fn(Pacer, Option<HeaderValue>) -> BoxFuture<'static, Result<Token, BoxError>> + Send + Sync,
>;

type Renewal = Shared<BoxFuture<'static, Result<(), String>>>;

/// An [`Auth`] that sends bearer tokens, and renews them ahead of their expiry or after a 401. One
/// renewal serves all who wait.
pub struct Bearer {
    provider: Provider,
    /// What names the account where its tokens do not.
    account: Option<String>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    current: Option<Current>,
    /// The renewal that is under way, or one that failed, and until when its failure stands.
    renewal: Option<(Renewal, Option<Instant>)>,
}

struct Current {
    header: HeaderValue,
    came: Instant,
    renew_at: Option<Instant>,
    expires: Option<Instant>,
}

impl Bearer {
    pub(crate) fn new(provider: Provider, account: Option<String>) -> Self {
        Self { provider, account, state: Arc::default() }
    }

    /// The renewal to wait for, if one is due.
    fn renewal(&self, pacer: &Pacer) -> Option<Renewal> {
        let mut state = self.state.lock();
        if state.usable().is_some() {
            return None;
        }
        state.renewal.take_if(|(_, until)| until.is_some_and(|until| until <= Instant::now()));
        if state.renewal.is_none() {
            let (old, asked) = (state.current.as_ref().map(|it| it.header.clone()), Instant::now());
            let (fetch, shared) = ((self.provider)(pacer.clone(), old), self.state.clone());
            let pacer = pacer.clone();
            // As a task it ends even if all who wait give up, and so a rotated token is never lost.
            let task = tokio::spawn(async move {
                let token = fetch.await.and_then(|token| Current::of(&token, asked, &pacer));
                shared.lock().on_fetched(token)
            });
            let renewal = task.map(|ended| ended.unwrap_or(Err("its provider panicked".into())));
            state.renewal = Some((renewal.boxed().shared(), None));
        }
        state.renewal.as_ref().map(|(renewal, _)| renewal.clone())
    }
}

impl State {
    fn usable(&self) -> Option<&Current> {
        self.current.as_ref().filter(|it| it.renew_at.is_none_or(|at| Instant::now() < at))
    }

    fn on_fetched(&mut self, token: Result<Current, BoxError>) -> Result<(), String> {
        let again = Instant::now() + FAILURE_LIFE;
        let alive = self.current.as_mut().filter(|it| it.expires.is_some_and(|end| again < end));
        match (token, alive) {
            (Ok(token), _) => self.current = Some(token),
            // An early renewal may fail without harm while the old token lasts.
            (Err(_), Some(old)) => old.renew_at = Some(again),
            (Err(cause), None) => {
                self.renewal.iter_mut().for_each(|(_, until)| *until = Some(again));
                return Err(crate::error::describe(&*cause));
            }
        }
        self.renewal = None;
        Ok(())
    }
}

impl Current {
    fn of(token: &Token, asked: Instant, pacer: &Pacer) -> Result<Self, BoxError> {
        let value = token.value.expose_secret();
        pacer.secrets().add_issued(value);
        let header = HeaderValue::try_from(format!("Bearer {value}"));
        let mut header = header.map_err(|_| "it has a character that a header cannot hold")?;
        header.set_sensitive(true);
        let (came, life) = (Instant::now(), token.life());
        let usable = |life: Duration| life - (life / EARLY_SHARE).min(MAX_EARLY);
        let renew_at = life.map(|life| (asked + usable(life)).max(came + MIN_USE));
        Ok(Self { header, came, renew_at, expires: life.map(|life| asked + life) })
    }
}

impl Auth for Bearer {
    fn authorize(&self, attempt: &mut Outgoing) -> Result<Readiness, BoxError> {
        let Some(header) = self.state.lock().usable().map(|it| it.header.clone()) else {
            return Ok(Readiness::Expired);
        };
        attempt.headers.insert(header::AUTHORIZATION, header);
        Ok(Readiness::Ready)
    }

    fn prepare<'a>(&'a self, pacer: &'a Pacer) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            let Some(renewal) = self.renewal(pacer) else { return Ok(()) };
            Ok(renewal.await?)
        })
    }

    fn on_unauthorized(&self, sent: &HeaderMap, count: u32) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let is_sent = |it: &&mut Current| sent.get(header::AUTHORIZATION) == Some(&it.header);
        if let Some(current) = state.current.as_mut().filter(is_sent) {
            if count > 1 && now < current.came + TOO_YOUNG_TO_EXPIRE {
                return false;
            }
            (current.renew_at, current.expires) = (Some(now), Some(now));
        }
        count <= MAX_RENEWALS
    }

    /// One command may give tokens for several accounts, so any owner that a token names counts too.
    fn account(&self) -> Option<String> {
        let (stated, state) = (self.account.as_ref()?, self.state.lock());
        let token = state.current.as_ref().and_then(|it| it.header.to_str().ok()?.split_once(' '));
        let mut claims = token.and_then(|it| crate::account::claims_of(it.1)).unwrap_or_default();
        claims.retain(|name, _| Words::of(name).mention(&OWNER_CLAIMS));
        Some(format!("{stated} {}", serde_json::Value::from_iter(claims)))
    }
}
