//! `paceline status`.

use std::io::{IsTerminal, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use paceline::{LimitStatus, Overview, Store};
use serde_json::{Value, json};

use crate::choice::{QuotaChoice, no_match};
use crate::exit::{Exit, usage};
use crate::pacing::open_store;
use crate::progress::{clock_time, say, span};
use crate::signals::Interrupts;

/// As much of an id as is shown.
const SHORT_ID: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    choice: QuotaChoice,
    /// Where quotas are shared: a redis:// URL or a directory [default: PACELINE_STORE, or else the state directory]
    #[arg(long, value_name = "URL|DIR")]
    store: Option<String>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
    /// Print it again every second
    #[arg(long, conflicts_with_all = ["clear_pause", "forget"])]
    watch: bool,
    /// End the quota's pause for every process, as when a plan has been raised
    #[arg(long)]
    clear_pause: bool,
    /// The same, and drop what was learned about its limit
    #[arg(long)]
    forget: bool,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let store = open_store(args.store.as_deref())?;
    if store.is_none() {
        return Err(crate::exit::usage("the store is none, so no quota is kept"));
    }
    if args.clear_pause || args.forget {
        args.mend(&store).await?;
    }
    if !args.watch {
        let _ = writeln!(std::io::stdout(), "{}", args.page(&store).await?);
        return Ok(Exit::Complete);
    }
    let mut interrupts = Interrupts::listen()?;
    let redraws = std::io::stdout().is_terminal() && !args.json;
    loop {
        let clear = if redraws { "\x1b[H\x1b[2J" } else { "" };
        match args.page(&store).await {
            Ok(page) if writeln!(std::io::stdout(), "{clear}{page}").is_err() => break,
            Ok(_) => {}
            Err(error) => say(&format!("error: {error:#}")),
        }
        if tokio::time::timeout(Duration::from_secs(1), interrupts.next()).await.is_ok() {
            break;
        }
    }
    Ok(Exit::Complete)
}

impl Args {
    async fn chosen(&self, store: &Store) -> Result<Vec<(String, Overview)>> {
        let mut all = store.quotas().await?;
        if let Some(wanted) = &self.choice.wanted().filter(|_| !all.is_empty()) {
            let titles: Vec<_> = all.iter().map(|(id, quota)| title(id, quota)).collect();
            let is_exact = |(id, it): &(String, Overview)| {
                it.name == *wanted || wanted.len() >= SHORT_ID && id.starts_with(wanted)
            };
            let has_exact = all.iter().any(is_exact);
            all.retain(
                |quota| if has_exact { is_exact(quota) } else { quota.1.name.contains(wanted) },
            );
            if all.is_empty() {
                return Err(no_match(titles));
            }
        }
        Ok(all)
    }

    async fn mend(&self, store: &Store) -> Result<()> {
        let chosen = self.chosen(store).await?;
        let [(id, quota)] = &chosen[..] else {
            let names: Vec<_> =
                chosen.iter().take(20).map(|(id, it)| format!("\n  {}", title(id, it))).collect();
            return Err(usage(match names.is_empty() {
                true => format!("there are no quotas in {store}"),
                false => format!("name one of these quotas by its id:{}", names.concat()),
            }));
        };
        match self.forget {
            true => store.forget(id).await?,
            false => store.clear_pause(id).await?,
        }
        let done =
            if self.forget { "Forgot what was learned about" } else { "Cleared any pause on" };
        say(&format!("{done} {}.", quota.name.escape_debug()));
        Ok(())
    }

    async fn page(&self, store: &Store) -> Result<String> {
        let chosen = self.chosen(store).await?;
        let quotas = chosen.iter();
        Ok(match self.json {
            true => Value::from_iter(quotas.map(|(id, quota)| as_json(id, quota))).to_string(),
            false if chosen.is_empty() => format!("No quotas in {store}."),
            false => quotas.map(|(id, quota)| describe(id, quota)).collect::<Vec<_>>().join("\n\n"),
        })
    }
}

fn title(id: &str, quota: &Overview) -> String {
    format!("{}  {}", id.get(..SHORT_ID).unwrap_or(id), quota.name.escape_debug())
}

/// The last reading says nothing once the limit has had time to come back.
fn remaining(limit: &LimitStatus, quota: &Overview) -> Option<f64> {
    let is_stale = limit.reset.is_none_or(|left| left.is_zero()) && quota.processes == 0;
    limit.remaining.filter(|_| !is_stale)
}

fn describe(id: &str, quota: &Overview) -> String {
    let mut lines = vec![title(id, quota)];
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<11}{text}"));
    for limit in &quota.limits {
        let source = if limit.reported { "reported" } else { "learned from refusals" };
        row("limit", format!("{limit} ({source}; limiter: {})", limit.limiter));
        if let Some(remaining) = remaining(limit, quota) {
            let reset = limit.reset.filter(|left| !left.is_zero());
            let more = reset.map(|left| format!(", more in {}", span(left))).unwrap_or_default();
            row("remaining", format!("{remaining:.0}{more}"));
        }
    }
    quota.ceilings.iter().for_each(|ceiling| row("limit", format!("{ceiling} (stated)")));
    if quota.limits.is_empty() && quota.ceilings.is_empty() {
        row("limit", "not known".into());
    }
    row(
        "processes",
        match quota.processes {
            0 => format!("0; last used {} ago", span(quota.idle)),
            count => {
                format!("{count}, with {} in flight and {} waiting", quota.in_flight, quota.waiting)
            }
        },
    );
    row("refusals", quota.refusals.to_string());
    if let Some((reason, left)) = quota.pause {
        row(
            "paused",
            format!("for {}, until {}: {reason}", span(left), clock_time(SystemTime::now() + left)),
        );
    }
    lines.join("\n")
}

fn as_json(id: &str, quota: &Overview) -> Value {
    let limit = |limit: &LimitStatus| {
        json!({
            "name": limit.name,
            "scope": limit.scope,
            "unit": limit.unit,
            "limit": limit.limit,
            "per_second": limit.per_second,
            "limiter": limit.limiter.to_string(),
            "reported": limit.reported,
            "remaining": remaining(limit, quota),
            "reset_s": limit.reset.map(|left| left.as_secs_f64()),
        })
    };
    let pause = quota.pause.map(|(reason, left)| {
        json!({
            "reason": reason,
            "message": reason.to_string(),
            "left_s": left.as_secs_f64(),
            "until": clock_time(SystemTime::now() + left),
        })
    });
    json!({
        "id": id,
        "name": quota.name,
        "limits": Value::from_iter(quota.limits.iter().map(limit)),
        "ceilings": Value::from_iter(quota.ceilings.iter().map(ToString::to_string)),
        "processes": quota.processes,
        "in_flight": quota.in_flight,
        "waiting": quota.waiting,
        "refusals": quota.refusals,
        "idle_s": quota.idle.as_secs_f64(),
        "pause": pause,
    })
}
