//! Credentials, which are attached after the wait and only for their own origin.

use std::pin::Pin;
use std::sync::OnceLock;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::BoxError;
use crate::target::{Origin, Target};

/// A bearer token from a provider.
#[derive(Debug)]
pub struct Token {
    value: SecretString,
    lifetime: Option<Duration>,
}

impl Token {
    /// A token that lasts for `lifetime`, or until the API rejects it.
    pub fn new(value: impl Into<String>, lifetime: Option<Duration>) -> Self {
        let value = SecretString::from(value.into());
        Self { value, lifetime }
    }
}

pub(crate) struct Credential {
    pub(crate) origin: Origin,
    pub(crate) name: HeaderName,
    pub(crate) source: Source,
}

type Fetch = Pin<Box<dyn Future<Output = Result<Token, BoxError>> + Send>>;

pub(crate) enum Source {
    Fixed(HeaderValue),
    Provided {
        fetch: Box<dyn Fn() -> Fetch + Send + Sync>,
        current: Mutex<Option<(HeaderValue, Option<Instant>)>>,
        /// Whose the first token was.
        account: OnceLock<Vec<u8>>,
    },
}

/// Attaches the credentials to one call's attempts.
#[derive(Default)]
pub(crate) struct Authorizer {
    /// Tokens that a provider gave, to be masked.
    pub(crate) tokens: Vec<HeaderValue>,
    /// A provider's token that drew a 401.
    rejected: Option<HeaderValue>,
}

impl Authorizer {
    /// A header that the request has already is left as it is.
    pub(crate) async fn attach(
        &mut self,
        credentials: &[Credential],
        target: &Target<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), BoxError> {
        for credential in credentials.iter().filter(|it| target.is_at(&it.origin)) {
            if headers.contains_key(&credential.name) {
                continue;
            }
            let value = credential.source.value(self.rejected.as_ref()).await?;
            if matches!(credential.source, Source::Provided { .. }) {
                self.tokens.push(value.clone());
            }
            headers.insert(credential.name.clone(), value);
        }
        Ok(())
    }

    /// After a 401: whether the next attempt would have a new token. That is so only once.
    pub(crate) fn renew(&mut self) -> bool {
        if self.rejected.is_some() {
            return false;
        }
        self.rejected = self.tokens.last().cloned();
        self.rejected.is_some()
    }
}

impl Source {
    pub(crate) fn provided<F, T>(provider: F) -> Self
    where
        F: Fn() -> T + Send + Sync + 'static,
        T: Future<Output = Result<Token, BoxError>> + Send + 'static,
    {
        Self::Provided {
            fetch: Box::new(move || Box::pin(provider())),
            current: Mutex::new(None),
            account: OnceLock::new(),
        }
    }

    /// The value to send now. A provider's token is replaced if it equals `rejected`.
    pub(crate) async fn value(
        &self,
        rejected: Option<&HeaderValue>,
    ) -> Result<HeaderValue, BoxError> {
        let (fetch, current, account) = match self {
            Self::Fixed(value) => return Ok(value.clone()),
            Self::Provided { fetch, current, account } => (fetch, current, account),
        };
        // Held across the fetch, so that one refresh serves everyone.
        let mut current = current.lock().await;
        let asked = Instant::now();
        if let Some((value, expiry)) = &*current
            && Some(value) != rejected
            && expiry.is_none_or(|expiry| asked < expiry)
        {
            return Ok(value.clone());
        }
        let token = fetch().await?;
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.value.expose_secret()))?;
        value.set_sensitive(true);
        account.get_or_init(|| crate::account::of_authorization(value.as_bytes()).into_owned());
        // Replaced a little early, so that it does not expire on the way.
        let usable = |lifetime: Duration| lifetime - (lifetime / 10).min(Duration::from_secs(30));
        let expiry = token.lifetime.and_then(|lifetime| asked.checked_add(usable(lifetime)));
        *current = Some((value.clone(), expiry));
        Ok(value)
    }
}
