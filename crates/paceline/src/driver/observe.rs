//! Passes a request on as it came, once and with no wait, and only records what happens.

use paceline_core::Outcome;

use super::{Delivery, Reach, Run, Transport};
use crate::coding::decode_start;
use crate::{Attempt, Error, ErrorKind, Verdict};

impl Run<'_> {
    pub(super) async fn observe<T: Transport>(
        mut self,
        mut transport: T,
    ) -> Result<Delivery<T::Body>, Error> {
        let headers = loop {
            if let Some(headers) = self.authorized_headers()? {
                break headers;
            }
            let prepared = self.authorizer.prepare(&self.call.target, None, None).await;
            prepared.map_err(|why| self.unprepared(why))?;
        };
        // The quota still hears of each answer, since the record shows the limits that it learns.
        let mut permit =
            self.queue.force(&self.waiter.request).map_err(|cause| self.not_acquired(cause))?;
        let sent = permit.granted;
        permit.depart();
        if let Some(log) = &mut self.log {
            let key = self.call.headers.get(self.profile.key_header());
            log.depart_observed(self.call.body.fingerprint(), key.map(|key| key.as_bytes()));
        }
        let mut response = match self.exchange(&mut transport, headers).await {
            Ok(response) => response,
            Err(failure) => {
                let outcome = if failure.reach == Reach::Unknown {
                    Outcome::Lost
                } else {
                    Outcome::Unreachable
                };
                permit.report(outcome, false);
                self.attempts.after(sent, outcome, false);
                let cause =
                    self.secrets().mask(&crate::error::describe(&*failure.cause)).into_owned();
                self.record_failure(sent, cause.clone(), failure.is_timeout());
                return Err(self.error(ErrorKind::Transport, &cause));
            }
        };
        let plain = decode_start(response.headers(), &response.body().start);
        let (signal, _) = self.interpret(&response, &plain);
        let slot = permit.report(Outcome::Answered(&signal), !response.body().is_whole()).slot;
        self.end_attempt(Some((&signal, response.headers(), &plain)));
        if signal.verdict != Verdict::Accepted {
            self.attempts.after(sent, Outcome::Answered(&signal), false);
            if signal.effective_status == http::StatusCode::UNAUTHORIZED {
                // It is not sent again, but the next request gets a new token.
                self.authorizer.on_unauthorized();
            }
            if self.call.strict {
                let (started, status) =
                    (sent.saturating_sub(self.started), Some(response.status()));
                self.history.push(Attempt { started, status, failure: None, timed_out: false });
                self.remember(&response, &plain, &signal);
                return Err(self.final_answer(&signal, None));
            }
        }
        response.body_mut().slot = slot;
        let report = self.report(signal, 1, self.attempts.is_in_doubt());
        Ok((response, report))
    }
}
