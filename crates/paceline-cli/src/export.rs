//! `paceline export`: writes every record of a paginated list, once.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use paceline::{PageError, Style};
use paceline_jobs::Control;
use paceline_jobs::export::{Changes, Ending, Export, ForEach, ParentTally, Summary};
use paceline_json::counted;

use crate::exit::{Exit, announce, usage};
use crate::input::InputArgs;
use crate::pacing::{PacingArgs, duration};
use crate::paging::PagingArgs;
use crate::progress::say;
use crate::{job, rerun};

const EXAMPLES: &str = "\
Examples:
  paceline export https://api.example.com/orders -o orders.jsonl --bearer-env TOKEN
  paceline export https://api.example.com/orders -o shop.sqlite --bearer-env TOKEN

After a crash or a pause, the same command carries on. Later, it adds what is new.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The list's first page; with --for-each, {column} is filled in from each parent
    url: String,
    /// The file to write: .jsonl, .csv or .sqlite, or - for a pipe
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// What to write, whatever the file is called [default: by the end of its name]
    #[arg(long)]
    format: Option<FormatName>,
    /// The table in a SQLite file, with one row for each id [default: from the URL]
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Export a list or one object for each record of this file
    #[arg(long, value_name = "FILE")]
    for_each: Option<PathBuf>,
    #[command(flatten)]
    later: LaterArgs,
    #[command(flatten)]
    paging: PagingArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    pacing: PacingArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Later runs")]
struct LaterArgs {
    /// To a pipe, write only what is new since the last run, as for any other output
    #[arg(long)]
    incremental: bool,
    /// Keep adding what is new, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// Pick up changed records too, by the time of change at this path
    #[arg(long, value_name = "PATH")]
    changed_field: Option<String>,
    /// Ask only for changes, through this parameter; or NAME='updated > {since}'
    #[arg(long, value_name = "NAME", requires = "changed_field")]
    since_param: Option<String>,
    /// Ask from this much before the last change, for late commits [default: 1m]
    #[arg(long, value_name = "DURATION", requires = "since_param", value_parser = duration)]
    overlap: Option<Duration>,
    /// Read again only the parents whose records are new or have changed
    #[arg(long, requires = "for_each")]
    changed_parents: bool,
    /// Replace this export's earlier output, once the new one is whole
    #[arg(long)]
    restart: bool,
    /// Carry on although the credential or a header has changed
    #[arg(long)]
    same_account: bool,
    /// Name an export to a pipe, so that it carries on from any folder
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum FormatName {
    Jsonl,
    Csv,
    Sqlite,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let pacing = args.pacing.check()?;
    let is_piped = args.output.as_os_str() == "-";
    if !is_piped && args.output.metadata().is_ok_and(|facts| !facts.is_file()) {
        return Err(usage(
            "the output must be a regular file, so that the export can carry on; write -o - for a pipe",
        ));
    }
    let mut export = Export::new(args.url, &args.output, job::state_dir()?);
    let format = args.format.map_or_else(|| format_of(&args.output), Ok)?;
    export.csv = format == FormatName::Csv;
    export.table = match (format, args.table) {
        (FormatName::Sqlite, name) => Some(name.unwrap_or_else(|| table_for(&export.url))),
        (_, None) => None,
        (_, Some(_)) => {
            return Err(usage(
                "--table needs an output whose name ends in .sqlite, or --format sqlite",
            ));
        }
    };
    export.paging = args.paging.check()?;
    export.paging.headers = pacing.headers.clone();
    export.for_each = args.for_each.map(ForEach::new);
    export.for_each.iter_mut().for_each(|it| it.input = args.input.clone().into());
    args.later.apply_to(&mut export);
    let noun = if export.for_each.is_some() { "parents" } else { "records" };
    let (client, control) = (pacing.client_for(&export.url).await?, Control::default());
    let pacer = client.pacer();
    let summary = job::watch(export.run(&client, &control), (pacer, &control), (noun, 0.0)).await?;
    crate::pacing::wrap_up(pacer).await;
    if let Some(ParentTally { total, read, gone, off_limits, failed, .. }) = summary.parents {
        let total = counted(total, "parent");
        let barred =
            if off_limits > 0 { format!("{off_limits} off limits, ") } else { String::new() };
        say(&format!("{total}: {read} read in this run, {gone} gone, {barred}{failed} failed."));
    }
    let Summary { records, added, updated, path, .. } = &summary;
    let updated = if *updated > 0 { format!(" and {updated} updated") } else { String::new() };
    say(&match is_piped {
        true => format!("{} written.", counted(*added, "record")),
        false if summary.keeps_earlier => format!(
            "{} read so far. {} stays as it was until the export is complete.",
            counted(*records, "record"),
            args.output.display()
        ),
        false => format!(
            "{} in {}, {added} of them new{updated}.",
            counted(*records, "record"),
            path.display()
        ),
    });
    if summary.masked > 0 {
        say(&format!(
            "{} of them held a credential, which was written as [secret].",
            summary.masked
        ));
    }
    match &summary.ending {
        Ending::Complete(why) => say(&format!("Complete: {why}.")),
        Ending::Incomplete(error) => {
            let text = format!("Incomplete: {error}.{}", advice(error));
            say(&pacer.secrets().mask(&text).replace(char::is_control, " "));
            suggest(error);
        }
        Ending::Halted(halt) => {
            announce(halt);
            say(&rerun::advice_to_carry_on());
        }
        _ => {}
    }
    Ok(summary.status().into())
}

impl LaterArgs {
    fn apply_to(self, export: &mut Export) {
        export.incremental = self.incremental;
        export.follow = self.follow;
        export.restart = self.restart;
        export.job = self.job;
        export.same_account = self.same_account;
        export.for_each.iter_mut().for_each(|it| it.changed_only = self.changed_parents);
        export.changes = self.changed_field.map(|field| {
            let mut changes = Changes::new(field);
            changes.since_param = self.since_param;
            changes.overlap = self.overlap.unwrap_or(changes.overlap);
            changes
        });
    }
}

/// The last name in a URL's path.
fn table_for(url: &str) -> String {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    let names = path.split('/').skip(3).filter_map(|segment| segment.split('.').next());
    let is_name = |name: &&str| name.starts_with(char::is_alphabetic) && !name.contains('{');
    names.filter(is_name).last().unwrap_or("records").into()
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
        "sqlite" | "sqlite3" | "db" => Ok(FormatName::Sqlite),
        "jsonl" | "ndjson" | "jsonlines" | "txt" | "log" | "out" | "tmp" | "dat" => {
            Ok(FormatName::Jsonl)
        }
        _ if !is_a_format => Ok(FormatName::Jsonl),
        _ => Err(usage(format!(
            "export writes JSON Lines, CSV or SQLite, and not .{extension}; end the name in .jsonl, .csv or .sqlite, or keep it and pass --format jsonl"
        ))),
    }
}

/// Prints the commands that are likeliest to get further.
fn suggest(error: &PageError) {
    let run_with = |replaced: &[&str], flags: &str| {
        say(&format!("  {} {flags}", rerun::command(replaced).join(" ")));
    };
    match error {
        PageError::DeadEnd(doubt) => {
            let replaced = ["--paging", "--next", "--param"];
            if !doubt.suggestions.is_empty() {
                say(
                    "See in the API's docs how the list is paged, put its own name after --param, and run:",
                );
            }
            doubt
                .suggestions
                .iter()
                .filter_map(flags_for)
                .for_each(|flags| run_with(&replaced, &flags));
            say("If this one page is the whole list, run:");
            run_with(&replaced, "--paging none");
        }
        PageError::Ambiguous(paths) => {
            say("Say which they are:");
            for path in paths.iter().take(5) {
                run_with(&["--records"], &format!("--records {}", rerun::quote(path)));
            }
        }
        PageError::Short { .. } => {
            say("If the server's count ignores the filter, set it aside:");
            run_with(&["--total"], "--total none");
        }
        PageError::TooHeavy(_) => {
            say("Ask for smaller pages, with the API's own name after --size-param:");
            run_with(&["--page-size", "--size-param"], "--page-size 10 --size-param limit");
        }
        _ => {}
    }
}

fn flags_for(style: &Style) -> Option<String> {
    let (way, param) = match style {
        Style::Cursor { path, param } => (format!("--next {}", rerun::quote(path)), param),
        Style::Page { param, .. } => ("--paging page".into(), param),
        Style::Offset(param) => ("--paging offset".into(), param),
        Style::LastId(param) => ("--paging last-id".into(), param),
        _ => return None,
    };
    Some(format!("{way} --param {}", rerun::quote(param)))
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
        PageError::Short { .. } => " If the API caps a query, export narrower ones.",
        _ => "",
    }
}
