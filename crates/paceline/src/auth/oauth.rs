//! Tokens from an OAuth 2 server, by client credentials or a refresh token (RFC 6749).

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use url::form_urlencoded;

use super::saved::{Saved, SavedFile};
use super::{Bearer, Provider, Token};
use crate::{BoxError, Client, Error, ErrorKind, Options, Pacer, RawJson, Response, Settings};

/// How to get tokens from an OAuth 2 server.
///
/// ```
/// use paceline::{OAuth, Pacer};
///
/// let oauth = OAuth::new("https://id.example.com/token", "my-client").secret("s3cr3t-value").scope("read");
/// let pacer = Pacer::builder().auth("https://api.example.com", oauth.bearer()).build()?;
/// # Ok::<(), paceline::Error>(())
/// ```
#[must_use]
pub struct OAuth {
    url: String,
    client_id: String,
    secret: Option<SecretString>,
    scopes: Vec<String>,
    parameters: Vec<(String, String)>,
    refresh: Option<(SecretString, PathBuf)>,
}

/// A token server's answer.
pub(super) struct Grant {
    access_token: String,
    lifetime: Option<Duration>,
    refresh_token: Option<String>,
}

impl OAuth {
    /// `url` is the token endpoint. With no refresh token, the grant is `client_credentials`.
    pub fn new(url: impl Into<String>, client_id: impl Into<String>) -> Self {
        let (url, client_id) = (url.into(), client_id.into());
        Self { url, client_id, secret: None, scopes: vec![], parameters: vec![], refresh: None }
    }

    /// The client's secret.
    pub fn secret(self, secret: &str) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }

    /// Adds a scope to ask for.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scopes.push(scope.into());
        self
    }

    /// Adds a parameter to the request, such as `audience`.
    pub fn parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.push((name.into(), value.into()));
        self
    }

    /// Uses a refresh token. Those that replace it are saved in `folder` before they are used,
    /// encrypted under this one, so keep giving this one.
    pub fn refresh_token(self, token: &str, folder: impl Into<PathBuf>) -> Self {
        Self { refresh: Some((token.into(), folder.into())), ..self }
    }

    /// What to give to [`Builder::auth`](crate::Builder::auth).
    pub fn bearer(self) -> Bearer {
        let refresh = self.refresh.as_ref().map(|(token, _)| Sha256::digest(token.expose_secret()));
        let Self { url, client_id, parameters, .. } = &self;
        let user = hex::encode(refresh.unwrap_or_default());
        let account = format!("oauth {url} {client_id} {parameters:?} {user}");
        let oauth = Arc::new(self);
        let provider: Provider =
            Box::new(move |pacer, old| Box::pin(oauth.clone().fetch(pacer, old)));
        Bearer::new(provider, Some(account))
    }

    async fn fetch(
        self: Arc<Self>,
        pacer: Pacer,
        old: Option<HeaderValue>,
    ) -> Result<Token, BoxError> {
        self.secret.iter().for_each(|it| pacer.secrets().add_issued(it.expose_secret()));
        let Some((first, folder)) = &self.refresh else {
            return Ok(self.ask(&pacer, None).await?.token());
        };
        let first = first.expose_secret();
        pacer.secrets().add_issued(first);
        // The file stays locked, so that two processes never spend one refresh token.
        let file = SavedFile::lock(folder, first).await?;
        let saved = file.read()?;
        let is_old = |token: &Token| {
            old.as_ref()
                .is_some_and(|it| it.as_bytes().ends_with(token.value.expose_secret().as_bytes()))
        };
        // Some servers end the last access token when they issue the next, so processes share one.
        if let Some(token) = saved.as_ref().and_then(Saved::token).filter(|it| !is_old(it)) {
            return Ok(token);
        }
        let refresh = saved.as_ref().map_or(first, |saved| &saved.refresh_token);
        pacer.secrets().add_issued(refresh);
        let grant = self.ask(&pacer, Some(refresh)).await?;
        let next = grant.refresh_token.as_deref().unwrap_or(refresh);
        pacer.secrets().add_issued(next);
        file.write(&Saved::new(next, &grant.token()))?;
        Ok(grant.token())
    }

    async fn ask(&self, pacer: &Pacer, refresh: Option<&str>) -> Result<Grant, BoxError> {
        // The token server has limits of its own, so it gets a pacer of its own.
        let Settings { ca_cert, client_cert, client_key, .. } = pacer.0.config.settings.clone();
        let settings = Settings { ca_cert, client_cert, client_key, ..Settings::default() };
        let own = Pacer::builder().settings(settings).preset(pacer.0.config.preset);
        let client = Client::with_pacer(own.max_wait(pacer.max_wait()).build()?)?;
        let is_turned_down = |error: &Error| {
            let is_about_grant = error.api().code.as_deref() == Some("invalid_grant");
            matches!(error.kind(), ErrorKind::Auth | ErrorKind::Validation) && !is_about_grant
        };
        // Servers must take the secret as Basic authentication, but some take it only in the form.
        let mut answer = self.post(&client, refresh, self.secret.is_some()).await;
        if self.secret.is_some() && answer.as_ref().is_err_and(is_turned_down) {
            answer = self.post(&client, refresh, false).await;
        }
        let answer = answer.map_err(|error| format!("the token server: {error}"))?;
        Grant::parse(answer.bytes()).ok_or_else(|| {
            let json = answer.json::<&RawValue>().ok();
            let code = json.and_then(|it| it.at("error")?.text()).map(|it| format!(" ({it:.80})"));
            format!("the token server sent no access_token{}", code.unwrap_or_default()).into()
        })
    }

    async fn post(
        &self,
        client: &Client,
        refresh: Option<&str>,
        is_basic: bool,
    ) -> Result<Response, Error> {
        let (secret, scopes) =
            (self.secret.as_ref().map(|it| it.expose_secret()), self.scopes.join(" "));
        let fields = [
            ("grant_type", Some(refresh.map_or("client_credentials", |_| "refresh_token"))),
            ("refresh_token", refresh),
            ("scope", Some(&*scopes).filter(|it| !it.is_empty())),
            ("client_id", Some(&*self.client_id).filter(|_| !is_basic)),
            ("client_secret", secret.filter(|_| !is_basic)),
        ];
        let is_stated = |name: &str| self.parameters.iter().any(|(stated, _)| stated == name);
        let given = fields.into_iter().filter(|(name, _)| !is_stated(name));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given.filter_map(|(name, value)| Some((name, value?))))
            .extend_pairs(&self.parameters)
            .finish();
        let mut request = client
            .post(&self.url)
            .header("content-type", "application/x-www-form-urlencoded")
            .header("accept", "application/json")
            .options(Options { is_read: true, ..Options::new() })
            .body(form);
        if let Some(secret) = secret.filter(|_| is_basic) {
            let [id, secret]: [String; 2] = [&*self.client_id, secret]
                .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect());
            let pair = BASE64_STANDARD.encode(format!("{id}:{secret}"));
            request = request.header("authorization", &format!("Basic {pair}"));
        }
        request.send().await
    }
}

impl Grant {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let json = paceline_core::json::parse(bytes).ok()?;
        let text = |name| Some(json.at(name)?.text()?.into_owned()).filter(|it| !it.is_empty());
        let seconds = text("expires_in").and_then(|text| text.parse().ok());
        Some(Self {
            access_token: text("access_token")?,
            lifetime: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            refresh_token: text("refresh_token"),
        })
    }

    pub(super) fn token(&self) -> Token {
        Token::new(&*self.access_token, self.lifetime)
    }
}
