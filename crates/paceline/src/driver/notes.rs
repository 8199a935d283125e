//! Tells the recorder, if there is one, of each attempt.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use paceline_core::Signal;

use super::Run;
use crate::Verdict;
use crate::traffic::{Ending, Exchange, Habit, Sending};

/// An attempt that has left and is not yet in the record.
pub(super) struct Departure {
    waited: Duration,
    observed: Option<Box<Sending>>,
}

impl Run<'_> {
    pub(super) fn note_departure(&mut self, granted: Duration) {
        let Some(recorder) = &self.config.recorder else { return };
        let observed = recorder.is_observer().then(|| {
            let key = self.call.headers.get(self.profile.key_header());
            let request = (self.gate.id.as_str(), self.call.method, &self.call.target);
            let (body, key) = (self.call.body.likeness(), key.map(|key| key.as_bytes()));
            Box::new(recorder.book().habits.on_send(request, body, key))
        });
        self.departure =
            Some(Departure { waited: granted.saturating_sub(self.idle_since), observed });
    }

    pub(super) fn note_answer(
        &mut self,
        signal: &Signal,
        response: (StatusCode, &HeaderMap, &[u8]),
    ) {
        self.note(
            Ending::Answered(signal),
            Some(response).filter(|_| signal.verdict == Verdict::Accepted),
        );
    }

    pub(super) fn note_silence(&mut self) {
        self.note(Ending::Silence, None);
    }

    fn note(&mut self, ending: Ending, success: Option<(StatusCode, &HeaderMap, &[u8])>) {
        let (Some(recorder), Some(departure)) = (&self.config.recorder, self.departure.take())
        else {
            return;
        };
        let mut book = recorder.book();
        let mut habit = match &departure.observed {
            Some(sending) => {
                book.habits.on_end(sending, ending);
                sending.habit
            }
            None => Habit::of_own(self.was_refused),
        };
        let (method, target) = (self.call.method, &self.call.target);
        if let Some(response) = success.filter(|_| method == Method::GET) {
            habit.is_unchanged = book.habits.compare((&self.gate.id, target), response);
        }
        let exchange =
            Exchange { method, path: target.path, waited: departure.waited, ending, habit };
        book.add(&self.gate, &exchange, |path| self.secrets().mask(path).into_owned());
        drop(book);
        self.was_refused = Some(matches!(ending, Ending::Answered(signal) if signal.throttled()));
        self.idle_since = self.gate.now();
    }

    pub(super) fn note_turned_away(&self) {
        self.config.recorder.iter().for_each(|recorder| recorder.book().turn_away(&self.gate));
    }
}

impl Drop for Run<'_> {
    /// A caller that gave up, or ran out of time, has had no answer.
    fn drop(&mut self) {
        self.note_silence();
    }
}
