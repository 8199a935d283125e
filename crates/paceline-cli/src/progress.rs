//! Progress on standard error: one live line on a terminal, and plain lines anywhere else.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use indicatif::{ProgressBar, ProgressStyle};
use paceline::{LimitStatus, Pacer, QuotaStatus, Reason};
pub(crate) use paceline_traffic::report::words::span;

/// How often [`Progress::show`] should be called.
pub(crate) const TICK: Duration = Duration::from_millis(200);
const PLAIN_EVERY: Duration = Duration::from_secs(5);
/// Shorter waits are ordinary pacing, and get no line of their own.
const NOTABLE_WAIT: Duration = Duration::from_secs(2);

static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Prints a line above the live one. A closed standard error is no reason to stop a job.
pub(crate) fn say(line: &str) {
    let _ = writeln!(Log, "{line}");
}

/// Standard error, for the logger.
pub(crate) struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BAR.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(text.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How far a job has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) done: u64,
    pub(crate) total: Option<u64>,
    /// Requests for each thing counted, for the ETA.
    pub(crate) requests_each: f64,
}

pub(crate) struct Progress {
    pacer: Pacer,
    noun: &'static str,
    is_live: bool,
    started: Instant,
    printed: Instant,
    /// When the wait that was last announced ends, and how much was done then.
    announced: Option<(Instant, u64)>,
}

impl Progress {
    pub(crate) fn new(pacer: &Pacer, noun: &'static str) -> Self {
        let is_live = io::stderr().is_terminal();
        if is_live {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}");
            BAR.set_style(style.expect("the template is valid"));
            BAR.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        let now = Instant::now();
        Self { pacer: pacer.clone(), noun, is_live, started: now, printed: now, announced: None }
    }

    pub(crate) fn show(&mut self, count: Count) {
        let quotas = self.pacer.status();
        let busiest = quotas.iter().max_by_key(|quota| quota.waiting + quota.in_flight);
        // An answer that is on its way may end a wait for the quota much sooner.
        let is_firm = |quota: &&QuotaStatus| {
            quota.in_flight == 0
                || !matches!(quota.wait, Some((Reason::Spent | Reason::Exploring, _)))
        };
        let wait = busiest.filter(is_firm).and_then(|quota| quota.wait);
        let wait =
            wait.and_then(|(reason, left)| Some((reason, left.filter(|left| *left >= TICK)?)));
        let now = Instant::now();
        let is_new_wait = wait.is_some_and(|(_, left)| {
            left >= NOTABLE_WAIT
                && self.announced.is_none_or(|(end, _)| now + left > end + NOTABLE_WAIT / 2)
        });
        let is_silent_wait =
            self.announced.is_some_and(|(end, done)| now < end && done == count.done);
        let every = if is_silent_wait { 12 * PLAIN_EVERY } else { PLAIN_EVERY };
        if self.is_live {
            BAR.set_message(self.line(count, busiest, wait));
            BAR.tick();
        } else if is_new_wait || now - self.printed >= every {
            say(&self.line(count, busiest, wait));
            self.printed = now;
            self.announced = wait.map(|(_, left)| (now + left, count.done));
        }
    }

    fn line(
        &self,
        count: Count,
        quota: Option<&QuotaStatus>,
        wait: Option<(Reason, Duration)>,
    ) -> String {
        let Count { done, total, .. } = count;
        let rate = done as f64 / self.started.elapsed().as_secs_f64();
        let of = total.map(|total| format!("/{total}")).unwrap_or_default();
        let mut parts = vec![format!("{done}{of} {}, {rate:.1}/s", self.noun)];
        parts.extend(eta(count, rate, quota).map(|eta| format!("ETA {}", span(eta))));
        if let Some((reason, left)) = wait {
            let until = clock_time(SystemTime::now() + left);
            parts.push(format!("waiting {}, until {until}: {reason}", span(left)));
        } else if let Some(quota) = quota {
            parts.extend(match quota.wait {
                Some((Reason::Concurrency, _)) => Some(format!(
                    "waiting for {} answers, the most that --concurrency or the API allows at once",
                    quota.in_flight
                )),
                Some((reason, _)) => Some(format!("waiting: {reason}")),
                None if quota.in_flight > 0 => {
                    Some(format!("waiting for answers: {}", quota.in_flight))
                }
                None => None,
            });
        }
        let mut limits: Vec<_> = quota.iter().flat_map(|quota| &quota.limits).collect();
        let share_left = |limit: &LimitStatus| limit.remaining.unwrap_or(0.0) / limit.limit;
        limits.sort_by(|a, b| share_left(a).total_cmp(&share_left(b)));
        parts.extend(limits.into_iter().take(3).map(|limit| format!("limit {limit}")));
        self.pacer.secrets().mask(&parts.join(" | ")).into_owned()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}

/// By the tightest limit where one is known, since the first burst flatters the rate so far.
fn eta(count: Count, rate: f64, quota: Option<&QuotaStatus>) -> Option<Duration> {
    let left = count.total?.saturating_sub(count.done) as f64;
    let limits =
        quota.iter().flat_map(|quota| &quota.limits).filter(|limit| limit.unit == "requests");
    // Where each scope has a limit of its own, none of them has all the rest to serve.
    let limits =
        limits.clone().filter(|limit| limit.scope.is_empty() || limits.clone().count() == 1);
    let by_limit = limits.filter_map(|limit| {
        Some((left * count.requests_each - limit.remaining.unwrap_or(0.0)) / limit.per_second?)
    });
    let by_rate = (rate > 0.0).then(|| left / rate);
    Duration::try_from_secs_f64(by_limit.chain(by_rate).reduce(f64::max)?).ok()
}

/// RFC 3339 in UTC, rounded up to the second.
pub(crate) fn clock_time(time: SystemTime) -> String {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    paceline_traffic::report::words::moment(since.as_secs_f64().ceil() as u64)
}
