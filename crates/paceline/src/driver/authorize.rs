//! Gets one call's credentials ready while it holds no permit, and attaches them once it has one.

use http::HeaderMap;
use tokio::time::Instant;

use super::{Call, Run, unless_cancelled, within};
use crate::auth::BoundAuth;
use crate::redact::Secrecy;
use crate::target::Target;
use crate::{AttemptHook, Error, ErrorKind, Outgoing, Pacer, Readiness, Secrets};

pub(super) struct Authorizer<'a> {
    pacer: &'a Pacer,
    bound: Option<&'a BoundAuth>,
    /// The headers that it set on the last attempt.
    sent: HeaderMap,
    unauthorized: u32,
}

/// Why a call has no credentials.
pub(super) struct Unprepared(ErrorKind, String);

impl<'a> Authorizer<'a> {
    pub(super) fn new(pacer: &'a Pacer, call: &Call) -> Self {
        let bound = pacer.0.config.auth_for(&call.target, &call.headers);
        Self { pacer, bound, sent: HeaderMap::new(), unauthorized: 0 }
    }

    pub(super) async fn prepare(
        &self,
        target: &Target<'_>,
        hook: Option<&dyn AttemptHook>,
        deadline: Option<Instant>,
    ) -> Result<(), Unprepared> {
        let Some(bound) = self.bound else { return Ok(()) };
        let preparing = unless_cancelled(hook, Box::pin(bound.prepare(self.pacer, target)));
        match within(deadline, Box::pin(preparing)).await {
            Some(Some(prepared)) => prepared.map_err(|why| Unprepared(ErrorKind::Auth, why)),
            Some(None) => Err(Unprepared(ErrorKind::Stopped, "it was not sent".into())),
            None => Err(Unprepared(ErrorKind::Deadline, "while getting a token".into())),
        }
    }

    /// After a 401: whether the next attempt may fare better.
    pub(super) fn on_unauthorized(&mut self) -> bool {
        self.unauthorized += 1;
        self.bound.is_some_and(|it| it.auth.on_unauthorized(&self.sent, self.unauthorized))
    }

    pub(super) fn add_secrets(&self, secrets: &mut Secrets) {
        let credentials =
            self.sent.iter().filter(|(name, _)| Secrets::is_secret_name(name.as_str()));
        credentials.for_each(|(_, value)| secrets.add_header(value, Secrecy::Certain));
    }
}

impl Unprepared {
    pub(super) fn into_error(self, pacer: &Pacer) -> Error {
        Error::new(self.0, pacer.secrets().mask(&self.1))
    }
}

impl Run<'_> {
    /// The headers for the next attempt, or `None` if its credentials ran out during the wait.
    pub(super) fn authorized_headers(&mut self) -> Result<Option<HeaderMap>, Error> {
        let (call, mut headers) = (&self.call, self.call.headers.clone());
        self.config.add_credentials(&call.target, &mut headers);
        let Some(bound) = self.authorizer.bound else { return Ok(Some(headers)) };
        let mut attempt = Outgoing::new(call.method, &call.target, &mut headers, call.body.whole());
        let readiness = bound.auth.authorize(&mut attempt).map_err(|cause| {
            self.unprepared(Unprepared(ErrorKind::Auth, crate::error::describe(&*cause)))
        })?;
        let set = |name: http::HeaderName| headers.get(&name).cloned().map(|value| (name, value));
        self.authorizer.sent = bound.auth.header_names().into_iter().filter_map(set).collect();
        Ok((readiness == Readiness::Ready).then_some(headers))
    }

    /// An earlier attempt's answer is not why this call failed, so the error does not show it.
    pub(super) fn unprepared(&mut self, why: Unprepared) -> Error {
        self.last = None;
        self.error(why.0, &why.1)
    }
}
