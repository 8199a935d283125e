//! The timeout for a server that says nothing.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

/// A timer that fires this late shows that the process itself was not running.
const MAX_TIMER_DELAY: Duration = Duration::from_millis(20);
/// Time for a process that has just woken to read what is waiting in its sockets.
const MIN_GRACE: Duration = Duration::from_secs(1);

/// Waits for the server, and fails after a silence of this length.
///
/// When a process wakes from Ctrl-Z or a paused machine, its timers fire before its sockets are
/// read. The answer may have been there all along, so that time does not count as silence.
pub(crate) async fn unless_silent<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> io::Result<T> {
    let (mut work, mut deadline) = (pin!(work), Instant::now() + limit);
    for _ in 0..2 {
        if let Ok(done) = timeout_at(deadline, &mut work).await {
            return Ok(done);
        }
        let delay = deadline.elapsed();
        if delay <= MAX_TIMER_DELAY {
            break;
        }
        deadline = Instant::now() + delay.min(limit).max(MIN_GRACE);
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {limit:?} of silence")))
}
