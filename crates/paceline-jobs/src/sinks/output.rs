//! Writes lines on a thread of its own, so that a slow reader stalls neither requests nor signals.

use std::io::{self, BufWriter, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::watch;

use crate::Control;

/// No further request leaves while this much is waiting to be written.
const MAX_BACKLOG: usize = 16 << 20;
/// After a stop, a reader that takes nothing for this long is given up.
const PATIENCE: Duration = Duration::from_secs(2);
/// Large lines are written in pieces, so that a slow reader shows its progress.
const PIECE: usize = 64 << 10;

#[derive(Default)]
struct State {
    backlog: usize,
    /// Why nothing more is written.
    failure: Option<String>,
}

pub(crate) struct Output {
    lines: mpsc::Sender<String>,
    state: Arc<watch::Sender<State>>,
    control: Control,
    /// The journal has every result, so none is lost if the reader is given up.
    is_saved: bool,
}

impl Output {
    /// A failure to write stops the job.
    pub(crate) fn start(out: Box<dyn Write + Send>, control: &Control, is_saved: bool) -> Self {
        let ((lines, queue), state) = (mpsc::channel(), Arc::<watch::Sender<State>>::default());
        let output = Self { lines, state: state.clone(), control: control.clone(), is_saved };
        let control = control.clone();
        std::thread::spawn(move || {
            if let Err(cause) = write_all(&queue, out, &state) {
                state.send_modify(|state| state.failure = Some(cause.to_string()));
                control.stop();
            }
        });
        output
    }

    pub(crate) fn write(&self, line: String) {
        let mut is_open = false;
        self.state.send_if_modified(|state| {
            is_open = state.failure.is_none();
            state.backlog += line.len();
            false
        });
        if is_open {
            let _ = self.lines.send(line);
        }
    }

    pub(crate) async fn room(&self) {
        self.drain_to(MAX_BACKLOG).await;
    }

    /// Waits until everything is written, or says why it was not.
    pub(crate) async fn finish(&self) -> Result<(), String> {
        self.drain_to(0).await;
        self.state.borrow().failure.clone().map_or(Ok(()), Err)
    }

    async fn drain_to(&self, backlog: usize) {
        let is_drained = |state: &State| state.backlog <= backlog || state.failure.is_some();
        if is_drained(&self.state.borrow()) {
            return;
        }
        let mut state = self.state.subscribe();
        while !is_drained(&state.borrow_and_update()) {
            tokio::select! {
                _ = state.changed() => {}
                () = self.out_of_patience() => {
                    self.state.send_modify(|it| it.failure = Some("nothing is reading it".into()));
                }
            }
        }
    }

    async fn out_of_patience(&self) {
        match self.is_saved {
            true => self.control.stopped().await,
            false => self.control.abandoned().await,
        }
        tokio::time::sleep(PATIENCE).await;
    }
}

fn write_all(
    queue: &mpsc::Receiver<String>,
    out: impl Write,
    state: &watch::Sender<State>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(PIECE, out);
    for group in paceline_storage::commit_groups(queue) {
        let mut written = 0;
        for line in group {
            for piece in line.as_bytes().chunks(PIECE) {
                if written >= PIECE {
                    state.send_modify(|state| state.backlog -= std::mem::take(&mut written));
                }
                out.write_all(piece)?;
                written += piece.len();
            }
        }
        out.flush()?;
        state.send_modify(|state| state.backlog -= written);
    }
    Ok(())
}
