//! `paceline webhooks`.

mod catch_up;
mod list;
mod serve;

use std::path::PathBuf;

use anyhow::Result;
use paceline::Profile;
use paceline_webhooks::{Inbox, Retention};

use crate::exit::{Exit, usage};
use crate::progress::say;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Verify, store and acknowledge webhooks, and hand them on
    Serve(Box<serve::Args>),
    /// Show every stored event, with its state
    List(list::Args),
    /// Send failed events again
    Replay(ReplayArgs),
    /// Fill an outage from the API's list of events
    CatchUp(Box<catch_up::Args>),
}

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    /// Send these events again, even if they were delivered [default: all that have failed]
    ids: Vec<String>,
    #[command(flatten)]
    inboxes: InboxArgs,
}

#[derive(clap::Args)]
struct InboxArgs {
    /// Only this inbox, which is usually named after its scheme [default: all]
    #[arg(long, alias = "scheme", value_name = "NAME", value_parser = inbox_name)]
    inbox: Option<String>,
}

#[derive(clap::Args)]
struct SchemeArgs {
    /// novavms, standard (as Norbelys uses), github, stripe, slack, shopify, zoom, meta, or a profile's TOML file
    #[arg(long, value_name = "NAME|FILE", value_parser = scheme)]
    scheme: Profile,
    /// The inbox, for more than one endpoint with a scheme [default: the scheme's name]
    #[arg(long, value_name = "NAME", value_parser = inbox_name)]
    inbox: Option<String>,
}

pub(crate) async fn run(command: Command) -> Result<Exit> {
    match command {
        Command::Serve(args) => serve::run(*args).await,
        Command::List(args) => list::run(args).await,
        Command::Replay(args) => replay(args).await,
        Command::CatchUp(args) => catch_up::run(*args).await,
    }
}

async fn replay(args: ReplayArgs) -> Result<Exit> {
    let mut count = 0;
    for (_, inbox) in args.inboxes.open()? {
        count += inbox.replay(args.ids.clone()).await?;
    }
    match count {
        0 if !args.ids.is_empty() => {
            return Err(usage("no stored event has that id; see paceline webhooks list"));
        }
        0 => say("No event has failed."),
        _ => say(&format!(
            "Events to send again: {count}. paceline webhooks serve sends them, now or when it next runs."
        )),
    }
    Ok(Exit::Complete)
}

fn directory() -> Result<PathBuf> {
    Ok(crate::job::state_dir()?.join("webhooks"))
}

impl InboxArgs {
    fn open(&self) -> Result<Vec<(String, Inbox)>> {
        let files = std::fs::read_dir(directory()?).into_iter().flatten().flatten();
        let name = |file: std::fs::DirEntry| {
            Some((file.file_name().to_str()?.strip_suffix(".sqlite")?.to_owned(), file.path()))
        };
        let mut found: Vec<_> = files.filter_map(name).collect();
        found.retain(|(name, _)| self.inbox.as_ref().is_none_or(|wanted| name == wanted));
        if let Some(wanted) = self.inbox.as_ref().filter(|_| found.is_empty()) {
            return Err(usage(format!("there is no inbox named {wanted}")));
        }
        found.sort();
        found
            .into_iter()
            .map(|(name, path)| Ok((name, Inbox::open(&path, Retention::default())?)))
            .collect()
    }
}

impl SchemeArgs {
    fn path(&self) -> Result<PathBuf> {
        let unnamed = |_| usage("the profile has no plain name, so name the inbox with --inbox");
        let name = self
            .inbox
            .clone()
            .map_or_else(|| inbox_name(self.scheme.name()).map_err(unnamed), Ok)?;
        Ok(directory()?.join(format!("{name}.sqlite")))
    }
}

fn scheme(name: &str) -> Result<Profile, String> {
    let name = if name.eq_ignore_ascii_case("norbelys") { "standard" } else { name };
    let is_file = std::path::Path::new(name).exists();
    let profile = if is_file {
        paceline::Settings::load_profile(name)?
    } else {
        Profile::named(name).unwrap_or_default()
    };
    paceline::webhook::scheme_of(&profile)
        .map_err(|error| error.to_string().replace("invalid request: ", ""))?;
    Ok(profile)
}

fn inbox_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (is_plain && !text.is_empty()).then(|| text.into()).ok_or("use letters, digits, - and _")
}
