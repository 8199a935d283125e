//! `paceline verify` and `paceline report`.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use paceline_traffic::report::{Outcome, Record, Report, TimeRange};

use crate::choice::{QuotaChoice, no_match};
use crate::exit::{Exit, usage};
use crate::pacing::duration;
use crate::progress::{say, span};

/// A recorder writes what it has within this long.
const WRITE_DELAY: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
struct StretchArgs {
    #[command(flatten)]
    choice: QuotaChoice,
    /// The length of the time range, which ends at the last recorded request
    #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = length)]
    length: Duration,
    /// With fewer requests, a time range with no breach is inconclusive
    #[arg(long, value_name = "N", default_value_t = TimeRange::default().least_requests)]
    min_requests: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 pass, 1 fail, 4 inconclusive")]
pub(crate) struct VerifyArgs {
    #[command(flatten)]
    range: StretchArgs,
    /// Judge the coming time range instead; a breach ends it at once
    #[arg(long)]
    watch: bool,
}

#[derive(clap::Args)]
pub(crate) struct ReportArgs {
    #[command(flatten)]
    range: StretchArgs,
    /// Write one self-contained page to this file, or with no file to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", conflicts_with = "json")]
    html: Option<PathBuf>,
}

pub(crate) async fn verify(args: VerifyArgs) -> Result<Exit> {
    let report = match args.watch {
        true => args.range.watch().await?,
        false => args.range.latest().await?,
    };
    args.range.print(&report, Report::verdict_text)?;
    Ok(match report.verdict.outcome {
        Outcome::Pass => Exit::Complete,
        Outcome::Fail => Exit::Failed,
        Outcome::Inconclusive => Exit::Incomplete,
    })
}

pub(crate) async fn report(args: ReportArgs) -> Result<Exit> {
    let report = args.range.latest().await?;
    match &args.html {
        Some(path) if path.as_os_str() != "-" => {
            let is_page = path.extension().is_some_and(|it| {
                it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm")
            });
            if path.is_file() && !is_page && path.metadata().is_ok_and(|it| it.len() > 0) {
                return Err(usage(format!(
                    "{} exists and is not an .html file, so it is left alone",
                    path.display()
                )));
            }
            std::fs::write(path, report.html(false))
                .with_context(|| format!("cannot write {}", path.display()))?;
            say(&format!("Wrote {}.", path.display()));
        }
        Some(_) => args.range.print(&report, |report| report.html(false))?,
        None => args.range.print(&report, Report::text)?,
    }
    Ok(if report.quotas.is_empty() { Exit::Incomplete } else { Exit::Complete })
}

impl StretchArgs {
    fn judge(&self, start: Option<u64>) -> Result<Report> {
        let state_dir = crate::job::state_dir()?;
        let record = Record::read(&state_dir, "", start.unwrap_or(0));
        let mut record = record
            .with_context(|| format!("the record in {} cannot be read", state_dir.display()))?;
        if let Some(wanted) = self.choice.wanted() {
            let names = record.names();
            record.narrow(&wanted);
            if start.is_none() && !names.is_empty() && record.names().is_empty() {
                return Err(no_match(names));
            }
        }
        Ok(Report::of(
            &record,
            TimeRange { length: self.length, start, least_requests: self.min_requests },
        ))
    }

    async fn latest(&self) -> Result<Report> {
        // A 429 that a running process saw just now must count.
        tokio::time::sleep(WRITE_DELAY).await;
        self.judge(None)
    }

    async fn watch(&self) -> Result<Report> {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start = now().as_secs() + 1;
        let end = Duration::from_secs(start + self.length.as_secs()) + WRITE_DELAY;
        say(&format!("Watching the next {} of traffic.", span(self.length)));
        loop {
            tokio::time::sleep(end.saturating_sub(now()).min(Duration::from_secs(2))).await;
            let is_over = now() >= end;
            let report = self.judge(Some(start))?;
            if is_over || report.verdict.outcome == Outcome::Fail {
                return Ok(report);
            }
        }
    }

    fn print(&self, report: &Report, text: impl Fn(&Report) -> String) -> Result<()> {
        let output = if self.json { serde_json::to_string(report)? } else { text(report) };
        let _ = writeln!(std::io::stdout(), "{output}");
        if report.quotas.is_empty() {
            say(
                "send, import, export and proxy record their traffic. For another client, use paceline proxy --observe.",
            );
        }
        Ok(())
    }
}

fn length(text: &str) -> Result<Duration, &'static str> {
    let seconds = duration(text)?.as_secs_f64().ceil() as u64;
    (1..=7 * 86_400)
        .contains(&seconds)
        .then(|| Duration::from_secs(seconds))
        .ok_or("it must be from 1s to 7d")
}
