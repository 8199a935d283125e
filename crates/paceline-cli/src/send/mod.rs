//! `paceline send`: one request for each line of input, and one JSON line for each outcome.

mod input;
mod job;
mod lines;
mod record;
mod remainder;
pub(crate) mod request;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use paceline::Client;
use paceline::judge::Judge;
use paceline_jobs::{Confirmer, Control};

use crate::exit::{Exit, usage};
use crate::pacing::PacingArgs;
use crate::progress::say;
use input::Input;
use job::Job;
use lines::Lines;
use record::{Outcome, Record};

const EXAMPLES: &str = r#"Each line is a URL, or a JSON object with url and any of method, headers, json, body and cost:
  https://api.example.com/items/1
  {"method":"POST","url":"https://api.example.com/items","json":{"name":"Ada"}}

Each gets one line of output, in the order of finishing: line, outcome (ok, rejected, failed,
unknown, unconfirmed or unsent), status, attempts, body and error."#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The requests [default: standard input]
    file: Option<PathBuf>,
    /// Send only these lines, such as 3,7-9,20-
    #[arg(long, value_name = "RANGES")]
    lines: Option<Lines>,
    /// Such as utf-16le or windows-1252 [default: worked out for a file, and UTF-8 for a pipe]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    #[command(flatten)]
    answers: crate::answers::AnswerArgs,
    #[command(flatten)]
    pacing: PacingArgs,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let pacing = args.pacing.check()?;
    let path = args.file.filter(|path| path.as_os_str() != "-");
    let chosen = args.lines.unwrap_or_else(Lines::all);
    let mut input = Input::open(path.as_deref(), args.encoding.as_deref(), &chosen)?;
    if path.is_none() && std::io::stdin().is_terminal() {
        say("Reading requests from the terminal, one on each line. Ctrl-D ends the input.");
    }
    let (output, writer) = record::start_writer();

    // The first request decides which origin gets the credentials, even if --lines leaves it out.
    let mut malformed = 0;
    let first = loop {
        let Some(line) = input.lines.recv().await else {
            drop(output);
            writer.await??;
            return match malformed {
                0 => Ok(Exit::Complete).inspect(|_| say("The input holds no requests.")),
                _ => Err(usage("no line holds a valid request, so nothing was sent")),
            };
        };
        let line = line.map_err(|cause| usage(format!("cannot read the input: {cause}")))?;
        match &line.request {
            Ok(request) => break (request.url.clone(), line),
            Err(why) if chosen.contains(line.number) => {
                malformed += 1;
                job::report_problem(line.number, why, malformed);
                let _ = output.send(Record::bare(line.number, Outcome::Rejected, why)).await;
            }
            Err(_) => {}
        }
    };

    let (url, line) = first;
    let (headers, concurrency) = (pacing.headers.clone(), pacing.concurrency);
    let bound = pacing.has_credentials().then(|| url.origin());
    let (client, control) =
        (Client::with_pacer(pacing.bound_to(url.as_str())?)?, Control::default());
    let setup = job::Setup {
        confirmer: Confirmer::new(&client, Judge::new(), &args.answers.into(), &control)
            .map_err(usage)?,
        control,
        headers,
        bound,
        concurrency,
        client,
        chosen,
        malformed,
    };
    let mut job = Job::new(setup, input, output);
    job.run(line).await?;
    Ok(job.finish(path.as_deref(), writer).await)
}
