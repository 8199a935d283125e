//! Runs the user's command, passing on signals and its exit code.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use anyhow::Result;
use tokio::process::{Child, Command};

use crate::progress::say;

/// A watchdog's input ends only if this process has been killed. This one is first given the
/// command's process id, and then kills the command and its descendants.
#[cfg(unix)]
const END_COMMAND: &str = r#"
end() { kill -STOP "$1"; for child in $(pgrep -P "$1"); do end "$child"; done; kill -KILL "$1"; }
read -r command && { read -r _; end "$command"; }
"#;
#[cfg(unix)]
const REMOVE_FOLDER: &str = r#"read -r _; rm -rf -- "$1""#;

/// A folder that only this user can change, and that goes however this process ends. The command
/// may read it under another user's id.
pub(super) struct ScratchFolder {
    folder: tempfile::TempDir,
    #[cfg(unix)]
    _watchdog: io::Result<Watchdog>,
}

impl ScratchFolder {
    pub(super) fn new() -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755));
        let folder = builder.prefix("paceline-run-").tempdir()?;
        Ok(Self {
            #[cfg(unix)]
            _watchdog: Watchdog::start(REMOVE_FOLDER, Some(folder.path())),
            folder,
        })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// The variables for a command that reads its base URL from those named.
pub(super) fn with_base_url<'a>(names: &'a [String], url: &str) -> Vec<(&'a str, OsString)> {
    let mut variables: Vec<_> = names.iter().map(|name| (name.as_str(), url.into())).collect();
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
        variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, hosts.clone().into())));
    }
    variables
}

pub(super) async fn supervise(words: &[OsString], variables: Vec<(&str, OsString)>) -> Result<u8> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables);
    wait(|| command.spawn()).await.or_else(|cause| {
        say(&format!("error: cannot run {}: {cause}", words[0].display()));
        // The codes that a shell gives.
        Ok(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    })
}

/// Kills its process when it is dropped, before that can see the end of its input.
#[cfg(unix)]
struct Watchdog(std::process::Child);

#[cfg(unix)]
impl Watchdog {
    fn start(script: &str, folder: Option<&Path>) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", script, "paceline-watchdog"]).args(folder).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    fn watch(&mut self, command: u32) -> io::Result<()> {
        use std::io::Write;

        self.0.stdin.iter_mut().try_for_each(|input| writeln!(input, "{command}"))
    }
}

#[cfg(unix)]
impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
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
    crate::signals::take_over();
    let mut watchdog = Watchdog::start(END_COMMAND, None);
    let mut child = spawn()?;
    let watching = watchdog.as_mut().map(|it| child.id().map(|id| it.watch(id)));
    if !matches!(watching, Ok(Some(Ok(())))) {
        tracing::warn!("/bin/sh cannot be run, so the command would outlive a killed proxy");
    }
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
    crate::signals::take_over();
    Ok(spawn()?.wait().await?.code().map_or(1, |code| u8::try_from(code).unwrap_or(1)))
}
