//! `paceline sandbox`: serves a rate-limited stand-in.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use paceline_sandbox::{Algorithm, Api, Config, Penalty, Sandbox, Tier, Token, Webhooks};

use crate::credentials::secret_from;
use crate::exit::{Exit, usage};
use crate::pacing::{duration, positive_duration};
use crate::progress::say;
use crate::signals::Interrupts;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The API to play
    #[arg(long)]
    api: ApiName,
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8429", value_parser = crate::pacing::address)]
    listen: SocketAddr,
    /// The free tier's limit
    #[arg(long, value_name = "COUNT/SPAN", default_value = "60/min")]
    limit: paceline::Limit,
    /// How the limit is counted [default: token-bucket for norbelys, fixed-window for novavms]
    #[arg(long)]
    algorithm: Option<AlgorithmName>,
    /// The token bucket's size [default: the limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1_000_000_000))]
    burst: Option<u64>,
    /// Send no quota headers
    #[arg(long)]
    hide_headers: bool,
    /// Send no Retry-After
    #[arg(long)]
    hide_retry_after: bool,
    /// Count refused requests against the limit
    #[arg(long, conflicts_with = "lock")]
    count_refusals: bool,
    /// Lock a token out for this long after a refusal
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    lock: Option<Duration>,
    /// Take this long over each answer
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    latency: Duration,
    /// Set the clock ahead, or behind with a minus sign, such as -90s
    #[arg(long, value_name = "DURATION", default_value = "0s", allow_hyphen_values = true, value_parser = signed_seconds)]
    skew: i64,
    /// Fail this share of requests, such as 5%: a 500, a 503, or the work done and the answer lost
    #[arg(long, value_name = "SHARE", default_value = "0%", value_parser = share)]
    faults: f64,
    /// Start each tenant with this many records [default: 0 people, 250 events]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=2_000_000))]
    records: Option<u32>,
    /// Accept only these tokens; may be repeated. Without it, any token is its own tenant, and one
    /// that ends in _pro or _enterprise gets 10 or 100 times the limit
    #[arg(long = "token", value_name = "TOKEN[:TIER[:TENANT]]", value_parser = token)]
    tokens: Vec<Token>,
    /// Send a signed webhook here for each person or event that is created
    #[arg(long, value_name = "URL", requires = "secret_env")]
    webhook: Option<http::Uri>,
    /// The variable that holds its signing secret
    #[arg(long, value_name = "VAR", requires = "webhook")]
    secret_env: Option<String>,
    /// Send this share of webhooks again although they were acknowledged
    #[arg(long, value_name = "SHARE", default_value = "10%", value_parser = share)]
    repeats: f64,
    /// Drives the faults and the ids
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum ApiName {
    Norbelys,
    Novavms,
}

#[derive(Clone, Copy, ValueEnum)]
enum AlgorithmName {
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    TokenBucket,
}

pub(crate) async fn run(args: Args) -> Result<Exit> {
    let (listen, example) = (args.listen, args.example_path());
    let mut interrupts = Interrupts::listen()?;
    let sandbox = Sandbox::start(listen, args.config()?).await;
    let sandbox = match sandbox {
        Err(cause) if cause.kind() == std::io::ErrorKind::InvalidInput => return Err(usage(cause)),
        other => other.with_context(|| format!("cannot listen on {listen}"))?,
    };
    println!("{}", sandbox.url());
    say(&format!("Try: curl -i -H 'Authorization: Bearer test' {}{example}", sandbox.url()));
    interrupts.next().await;
    let tally = sandbox.tally();
    say(&format!(
        "{} accepted, {} refused, {} records held",
        tally.accepted, tally.refused, tally.records
    ));
    Ok(Exit::Complete)
}

impl Args {
    fn example_path(&self) -> &'static str {
        match self.api {
            ApiName::Norbelys => "/v1/people",
            ApiName::Novavms => "/events",
        }
    }

    fn config(self) -> Result<Config> {
        let mut config = Config::new(match self.api {
            ApiName::Norbelys => Api::Norbelys,
            ApiName::Novavms => Api::NovaVms,
        });
        let policy = &mut config.policy;
        (policy.limit, policy.window) = (self.limit.count(), self.limit.span());
        policy.algorithm = self.algorithm.map_or(policy.algorithm, |name| match name {
            AlgorithmName::FixedWindow => Algorithm::FixedWindow,
            AlgorithmName::SlidingLog => Algorithm::SlidingLog,
            AlgorithmName::SlidingCounter => Algorithm::SlidingCounter,
            AlgorithmName::TokenBucket => Algorithm::TokenBucket,
        });
        if self.burst.is_some() && policy.algorithm != Algorithm::TokenBucket {
            return Err(usage("--burst needs --algorithm token-bucket"));
        }
        policy.burst = self.burst;
        let unlocked = if self.count_refusals { Penalty::Counts } else { Penalty::None };
        policy.penalty = self.lock.map_or(unlocked, Penalty::Locks);
        let secret = self.secret_env.map(|name| secret_from("--secret-env", &name)).transpose()?;
        Ok(Config {
            quota_headers: !self.hide_headers,
            retry_after: !self.hide_retry_after,
            latency: self.latency,
            skew_s: self.skew,
            faults: self.faults,
            seed: self.seed,
            records: self.records.map_or(config.records, |records| records as usize),
            tokens: self.tokens,
            webhooks: self.webhook.zip(secret).map(|(url, secret)| Webhooks {
                url,
                secret,
                repeats: self.repeats,
            }),
            ..config
        })
    }
}

fn signed_seconds(text: &str) -> Result<i64, &'static str> {
    let seconds = duration(text.trim_start_matches(['-', '+']))?.as_secs() as i64;
    Ok(if text.starts_with('-') { -seconds } else { seconds })
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.parse::<f64>().ok().map(|number| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("write a share such as 5% or 0.05")
}

fn token(text: &str) -> Result<Token, &'static str> {
    let mut parts = text.splitn(3, ':');
    let value = parts.next().unwrap_or_default().to_owned();
    let tier = match parts.next() {
        None | Some("free") => Tier::Free,
        Some("pro") => Tier::Pro,
        Some("enterprise") => Tier::Enterprise,
        Some(_) => return Err("the tier is free, pro or enterprise"),
    };
    let tenant = parts.next().unwrap_or(&value).to_owned();
    Ok(Token { value, tier, tenant })
}
