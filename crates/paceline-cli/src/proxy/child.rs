//! Runs the user's command, passing on signals and its exit code.

use std::ffi::OsString;
use std::io;

use anyhow::Result;
use tokio::process::{Child, Command};

use crate::progress::say;

pub(super) async fn supervise(words: &[OsString], variables: &[String], url: &str) -> Result<u8> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables.iter().map(|name| (name, url)));
    // A system proxy could not reach ours.
    let is_proxied = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    let exempt = ["no_proxy", "NO_PROXY"]
        .iter()
        .find_map(|name| std::env::var(name).ok())
        .filter(|hosts| !hosts.is_empty());
    if is_proxied && exempt.as_deref() != Some("*") {
        let hosts = exempt.map_or("127.0.0.1".into(), |hosts| format!("{hosts},127.0.0.1"));
        command.env("no_proxy", &hosts).env("NO_PROXY", &hosts);
    }
    wait(|| command.spawn()).await.or_else(|cause| {
        say(&format!("error: cannot run {}: {cause}", words[0].display()));
        // The codes that a shell gives.
        Ok(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    })
}

#[cfg(unix)]
async fn wait(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<u8> {
    use std::os::unix::process::ExitStatusExt;

    use futures_util::stream::{self, StreamExt};
    use rustix::process::{Pid, Signal, getpgrp, kill_process};
    use tokio::signal::unix::{SignalKind, signal};

    let listen = |kind: Signal| {
        let mut listener = signal(SignalKind::from_raw(kind.as_raw()))?;
        Ok(stream::poll_fn(move |cx| listener.poll_recv(cx)).map(move |()| kind))
    };
    let kinds = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];
    let mut signals =
        stream::select_all(kinds.into_iter().map(listen).collect::<io::Result<Vec<_>>>()?);
    let mut child = spawn()?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8);
            }
            Some(kind) = signals.next() => {
                // The terminal has already sent a key's signal to the whole foreground group.
                let in_foreground = rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == getpgrp());
                let is_typed = in_foreground && [Signal::INT, Signal::QUIT].contains(&kind);
                pid.filter(|_| !is_typed).map(|pid| kill_process(pid, kind));
            }
        }
    }
}

/// The console sends Ctrl-C to the command itself, so the proxy only has to outlive it.
#[cfg(windows)]
async fn wait(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<u8> {
    let _ignored = tokio::signal::windows::ctrl_c()?;
    Ok(spawn()?.wait().await?.code().map_or(1, |code| u8::try_from(code).unwrap_or(1)))
}
