//! `paceline export`: writes every record of a paginated list, once.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use paceline::{Doubt, PageError};
use paceline_jobs::Control;
use paceline_jobs::export::{Ending, Export};

use crate::exit::{Exit, usage};
use crate::pacing::PacingArgs;
use crate::paging::PagingArgs;
use crate::progress::say;
use crate::{job, rerun};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The list's first page
    url: String,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// What to write, whatever the file is called [default: by the end of its name]
    #[arg(long)]
    format: Option<FormatName>,
    /// Add only what is new since the last run
    #[arg(long)]
    incremental: bool,
    /// Keep adding what is new, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// Replace this export's earlier output
    #[arg(long)]
    restart: bool,
    /// Carry on although the credential or a header has changed
    #[arg(long)]
    same_account: bool,
    #[command(flatten)]
    paging: PagingArgs,
    #[command(flatten)]
    pacing: PacingArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum FormatName {
    Jsonl,
    Csv,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let pacing = args.pacing.check()?;
    if args.output.as_os_str() == "-" || args.output.metadata().is_ok_and(|facts| !facts.is_file())
    {
        return Err(usage("the output must be a regular file, so that the export can carry on"));
    }
    let mut export = Export::new(args.url, &args.output, job::state_dir()?);
    export.csv = args.format.map_or_else(|| format_of(&args.output), Ok)? == FormatName::Csv;
    export.paging = args.paging.check()?;
    export.paging.headers = pacing.headers.clone();
    export.incremental = args.incremental;
    export.follow = args.follow;
    export.restart = args.restart;
    export.same_account = args.same_account;
    let (client, control) = (pacing.client_for(&export.url).await?, Control::default());
    let pacer = client.pacer();
    let summary =
        job::watch(export.run(&client, &control), (pacer, &control), ("records", 0.0)).await?;
    crate::pacing::wrap_up(pacer).await;
    say(&format!(
        "{} records in {}, {} of them new.",
        summary.records,
        summary.path.display(),
        summary.added
    ));
    if summary.masked > 0 {
        say(&format!(
            "{} of them held a credential, which was written as [secret].",
            summary.masked
        ));
    }
    Ok(match summary.ending {
        Ending::Complete(why) => {
            say(&format!("Complete: {}.", job::with_flags(&why)));
            Exit::Complete
        }
        Ending::Incomplete(error) => {
            let text = format!("Incomplete: {error}.{}", advice(&error));
            say(&pacer.secrets().mask(&text).replace(char::is_control, " "));
            if let PageError::DeadEnd(doubt) = &error {
                suggest(doubt);
            }
            Exit::Incomplete
        }
        Ending::Halted(halt) => {
            let exit = Exit::announce(&halt);
            say("To carry on, run the same command again (without --restart).");
            exit
        }
        _ => Exit::Incomplete,
    })
}

/// The format that a file's name promises.
fn format_of(output: &Path) -> Result<FormatName> {
    let extension = output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    // `users.2026-01` and `users.v2` name no format.
    let is_a_format = extension.len() <= 8
        && extension
            .trim_end_matches(char::is_numeric)
            .chars()
            .filter(char::is_ascii_alphabetic)
            .count()
            >= 2
        && extension.chars().all(|c| c.is_ascii_alphanumeric());
    match extension.as_str() {
        "csv" => Ok(FormatName::Csv),
        "jsonl" | "ndjson" | "jsonlines" | "txt" | "log" | "out" | "tmp" | "dat" => {
            Ok(FormatName::Jsonl)
        }
        _ if !is_a_format => Ok(FormatName::Jsonl),
        _ => Err(usage(format!(
            "export writes JSON Lines or CSV, and not .{extension}; end the name in .jsonl or .csv, or keep it and pass --format jsonl"
        ))),
    }
}

/// Prints the commands that would settle a doubt.
fn suggest(doubt: &Doubt) {
    let command = rerun::command(&["--paging", "--next", "--param"]).join(" ");
    let flags = match &doubt.cursor {
        Some(path) => format!("--next {} --param NAME", rerun::quote(path)),
        None => "--paging page|offset|last-id --param NAME".into(),
    };
    say(&format!("Find the parameter's name in the API's docs, and run:\n  {command} {flags}"));
    say(&format!("If this one page is the whole list, run:\n  {command} --paging none"));
}

fn advice(error: &PageError) -> &'static str {
    match error {
        PageError::ForeignLink(_) => " If that is the same API, pass --rebase.",
        PageError::Unreadable(_) => {
            " If the URL is right, say where the records are with --records."
        }
        PageError::Loop => {
            " Say how it is paged with --paging, --next and --param; --paging none takes one page as all."
        }
        PageError::Short { .. } => {
            " If the API caps a query, export narrower ones; or see --paging and --total."
        }
        _ => "",
    }
}
