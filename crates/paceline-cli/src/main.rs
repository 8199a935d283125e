//! The `paceline` command.

mod demo;
mod exit;
mod explain;
mod pacing;
mod progress;
mod rerun;
mod sandbox;
mod send;
mod signals;
mod text;

use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::prelude::*;

use exit::Exit;

/// Sends work to a rate-limited HTTP API as fast as it allows, without being refused, losing
/// nothing and repeating nothing.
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
    /// Run a job against the built-in sandbox, beside a plain retry loop
    Demo,
    /// Send one request for each line, and print one JSON line for each
    Send(send::Args),
    /// Say what a response means: curl -i URL | paceline explain
    Explain(explain::Args),
    /// Serve a rate-limited stand-in for an API
    Sandbox(sandbox::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(cli.verbose);
    let result = match cli.command {
        Command::Demo => demo::run().await,
        Command::Send(args) => send::run(args).await,
        Command::Explain(args) => explain::run(&args),
        Command::Sandbox(args) => sandbox::run(args).await,
    };
    let exit = result.unwrap_or_else(|error| {
        progress::say(&format!("error: {error:#}"));
        Exit::of(&error)
    });
    // A thread that is blocked on standard input would keep the runtime from shutting down.
    std::process::exit(exit as i32)
}

fn start_logging(verbose: u8) {
    let level = [Level::WARN, Level::INFO].get(usize::from(verbose)).unwrap_or(&Level::DEBUG);
    // Only our own events: other crates log whole URLs.
    let ours = tracing_subscriber::filter::Targets::new().with_target("paceline", *level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| progress::Log);
    tracing_subscriber::registry().with(lines).with(ours).init();
}
