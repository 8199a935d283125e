//! Prints events on standard output. One counts as delivered once it has left the pipe.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use tokio::task::JoinHandle;

use crate::delivery::POLL;
use crate::{Delivery, State, Stored};

/// This many events share one write and one commit.
const BATCH: usize = 256;
/// How often the pipe is looked at while it holds events.
const PIPE_POLL: Duration = Duration::from_millis(10);

#[derive(Serialize)]
struct Line<'a> {
    id: &'a str,
    r#type: &'a Option<String>,
    source: &'a str,
    body: Box<RawValue>,
}

pub(crate) struct Printer<'a> {
    delivery: &'a Delivery,
    /// Events that are printed or being printed, each with the count of bytes up to its line's end.
    unread: VecDeque<(i64, u64)>,
    written: u64,
    /// The write under way, which blocks while the pipe is full.
    writing: Option<JoinHandle<io::Result<()>>>,
}

impl<'a> Printer<'a> {
    pub(crate) fn new(delivery: &'a Delivery) -> Self {
        Self { delivery, unread: VecDeque::new(), written: 0, writing: None }
    }

    /// Runs until `stop`, and then until the reader has taken what was printed.
    pub(crate) async fn run(mut self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let (mut stop, mut is_stopping) = (std::pin::pin!(stop), false);
        while !(is_stopping && self.unread.is_empty()) {
            if self.writing.is_none() {
                self.confirm().await?;
                if !is_stopping {
                    self.start_writing().await?;
                }
            }
            let pause = if self.unread.is_empty() { POLL } else { PIPE_POLL };
            let (arrived, writing) = (&self.delivery.inbox.arrived, self.writing.as_mut());
            let is_idle = writing.is_none();
            tokio::select! {
                () = &mut stop, if !is_stopping => is_stopping = true,
                Some(written) = async { Some(writing?.await) } => {
                    written??;
                    self.writing = None;
                }
                _ = tokio::time::timeout(pause, arrived.notified()), if is_idle => {}
            }
        }
        Ok(())
    }

    async fn start_writing(&mut self) -> io::Result<()> {
        let taken: Vec<i64> = self.unread.iter().map(|(seq, _)| *seq).collect();
        let mut events: Vec<Stored> = Vec::new();
        for state in [State::Pending, State::Retrying] {
            // A fault in the inbox is logged where an event is refused for it.
            events.extend(
                self.delivery.inbox.due(state, taken.clone(), BATCH).await.unwrap_or_default(),
            );
        }
        let mut lines = Vec::new();
        for event in &events {
            let line = Line {
                id: &event.id,
                r#type: &event.kind,
                source: event.source,
                body: event.json_body(),
            };
            serde_json::to_writer(&mut lines, &line)?;
            lines.push(b'\n');
            self.unread.push_back((event.seq, self.written + lines.len() as u64));
        }
        self.written += lines.len() as u64;
        if !lines.is_empty() {
            let write = move || io::stdout().write_all(&lines).and_then(|()| io::stdout().flush());
            self.writing = Some(tokio::task::spawn_blocking(write));
        }
        Ok(())
    }

    /// Marks the events that the reader has taken. Fails if it has gone and left some behind.
    async fn confirm(&mut self) -> io::Result<()> {
        if self.unread.is_empty() {
            return Ok(());
        }
        let pipe = Pipe::of_stdout();
        let read = self.written.saturating_sub(pipe.waiting);
        let count = self.unread.iter().take_while(|(_, end)| *end <= read).count();
        let seqs: Vec<i64> = self.unread.drain(..count).map(|(seq, _)| seq).collect();
        if !seqs.is_empty() {
            self.delivery.mark(&seqs, State::Delivered, Duration::ZERO, None).await;
        }
        if pipe.is_closed && !self.unread.is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }
}

/// The state of standard output. Anything but a pipe holds nothing back.
#[derive(Default)]
struct Pipe {
    /// Bytes that have been written and not read.
    waiting: u64,
    is_closed: bool,
}

impl Pipe {
    #[cfg(unix)]
    fn of_stdout() -> Self {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        use rustix::fs::{FileType, fstat};

        let stdout = io::stdout();
        if !fstat(&stdout)
            .is_ok_and(|facts| FileType::from_raw_mode(facts.st_mode) == FileType::Fifo)
        {
            return Self::default();
        }
        // Asked first, so that a reader which takes everything and then ends is not seen as failing.
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        let is_closed = poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0);
        Self { waiting: rustix::io::ioctl_fionread(&stdout).unwrap_or(0), is_closed }
    }

    #[cfg(not(unix))]
    fn of_stdout() -> Self {
        Self::default()
    }
}
