//! The `paceline` command, as a function, so that the Python package can carry it.

mod answers;
mod choice;
mod credentials;
mod curl_output;
mod demo;
mod exit;
mod explain;
mod export;
#[cfg(test)]
mod fuzz;
mod import;
mod input;
mod job;
mod manual;
mod pacing;
mod paging;
mod progress;
mod proxy;
mod report;
mod rerun;
mod sandbox;
mod send;
mod signals;
mod status;
mod text;
mod webhooks;

use std::ffi::OsString;
use std::sync::OnceLock;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::prelude::*;

use exit::Exit;

/// The command line, which within another program is not the process's own.
static ARGS: OnceLock<Vec<OsString>> = OnceLock::new();

/// Sends work to a rate-limited HTTP API as fast as it allows, without being refused. It
/// loses nothing and repeats nothing.
#[derive(Parser)]
#[command(name = "paceline", version, max_term_width = 100, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log each retry; twice, each wait too
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// See what Paceline does: one job, sent by it and by two retry loops (12 s)
    Demo,
    /// Send a file of requests, one on each line
    Send(Box<send::Args>),
    /// Load a CSV, JSON or xlsx file into an API, row by row
    Import(Box<import::Args>),
    /// Save every record of a paginated list to a file
    Export(Box<export::Args>),
    /// Serve a paced base URL for an API, for any number of programs
    Proxy(Box<proxy::Args>),
    /// Run a program with its requests paced, and no change to it
    Run(Box<proxy::RunArgs>),
    /// Show each shared quota, clear a pause, or forget what was learned
    Status(status::Args),
    /// Receive webhooks into a durable inbox, in place of polling
    #[command(subcommand)]
    Webhooks(webhooks::Command),
    /// Check the recorded traffic for 429s, and name their causes
    Verify(report::VerifyArgs),
    /// Print the figures that a vendor's support asks for, or draw them as a page
    Report(report::ReportArgs),
    /// Say what a response means: curl -si URL | paceline explain
    Explain(explain::Args),
    /// Serve a rate-limited stand-in API to rehearse against
    Sandbox(Box<sandbox::Args>),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command into a directory
    Man { directory: Option<std::path::PathBuf> },
}

/// Runs the command with these arguments, the first of which is its name, and returns its exit
/// code. It takes over signals and logging, so a process calls it once.
pub fn main(args: Vec<OsString>) -> u8 {
    let args = ARGS.get_or_init(|| args);
    let cli = Cli::try_parse_from(args).unwrap_or_else(|error| refuse(&error, args));
    start_logging(cli.verbose);
    run(cli.command).unwrap_or_else(|error| {
        progress::say(&format!("error: {error:#}"));
        Exit::of(&error) as u8
    })
}

/// People pass a secret where a variable's name or nothing should be, and clap would repeat it.
fn refuse(error: &clap::Error, args: &[OsString]) -> ! {
    let mut secrets = paceline::Secrets::default();
    for (name, value) in std::env::vars_os() {
        if args.contains(&name) || paceline::Secrets::is_secret_name(&name.to_string_lossy()) {
            secrets.add(&value.to_string_lossy());
        }
    }
    args.iter().for_each(|arg| secrets.add_url(&arg.to_string_lossy()));
    let text = error.to_string();
    let masked = secrets.mask(&text);
    if masked == text || !error.use_stderr() {
        error.exit();
    }
    progress::say(masked.trim_end());
    std::process::exit(Exit::Usage as i32)
}

fn run(command: Command) -> anyhow::Result<u8> {
    // Each waiting caller and each request in flight holds a socket.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let mut runtime = match command {
        // One thread serves tens of thousands of requests a second, at less cost for each.
        Command::Proxy(_) | Command::Run(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(async {
        let exit = match command {
            Command::Demo => demo::run().await,
            Command::Send(args) => send::run(*args).await,
            Command::Import(args) => import::run(*args).await,
            Command::Export(args) => export::run(*args).await,
            Command::Proxy(args) => proxy::serve(*args).await,
            Command::Run(args) => return proxy::run(*args).await,
            Command::Status(args) => status::run(args).await,
            Command::Webhooks(command) => webhooks::run(command).await,
            Command::Verify(args) => report::verify(args).await,
            Command::Report(args) => report::report(args).await,
            Command::Completions { shell } => manual::completions(shell),
            Command::Man { directory } => manual::man(directory),
            Command::Explain(args) => explain::run(&args),
            Command::Sandbox(args) => sandbox::run(*args).await,
        };
        exit.map(|exit| exit as u8)
    });
    // A thread that is blocked on standard input is not waited for.
    runtime.shutdown_background();
    result
}

fn start_logging(verbose: u8) {
    let level = [Level::WARN, Level::INFO].get(usize::from(verbose)).unwrap_or(&Level::DEBUG);
    // Only our own events: other crates log whole URLs.
    let ours = tracing_subscriber::filter::Targets::new().with_target("paceline", *level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| progress::Log);
    tracing_subscriber::registry().with(lines).with(ours).init();
}
