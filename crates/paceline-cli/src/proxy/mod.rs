//! `paceline proxy` and `paceline run`.

mod child;
mod config;
mod forward;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use paceline::traffic::{Recorder, Role};
use paceline::{Pacer, Preset, Store};
use paceline_proxy::{HostPattern, Metrics, Proxy, Server, Upstream};
use paceline_traffic::report::{Record, Report, TimeRange};

use crate::credentials::secret_from;
use crate::exit::{Exit, usage};
use crate::pacing::{PacingArgs, address, authenticate, duration};
use crate::progress::say;
use crate::signals::Interrupts;

const PROXY_EXAMPLE: &str = "\
Example:
  paceline proxy https://api.example.com/v1 --listen 8430
Then give your programs http://127.0.0.1:8430 as the base URL.";
const RUN_EXAMPLES: &str = "\
Examples:
  paceline run --host api.github.com -- python job.py
  paceline run https://api.openai.com/v1 --url-env OPENAI_BASE_URL -- python job.py";
const HEADERS: &str = "\
A request can carry these headers, which are not forwarded:
  Paceline-Priority: high|normal|low    Paceline-Cost: 2000    Paceline-Max-Wait: 5s";

#[derive(clap::Args)]
#[command(after_help = format!("{PROXY_EXAMPLE}\n\n{HEADERS}"))]
pub(crate) struct Args {
    /// The API's base URL
    #[arg(required_unless_present = "config")]
    upstream: Option<String>,
    /// Where to listen; a port alone means loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8430", value_parser = address)]
    listen: SocketAddr,
    /// Serve the upstreams that this TOML file describes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["upstream", "listen", "token_env", "any_user", "max_queue", "headers", "CredentialArgs", "secret_env", "Settings"])]
    config: Option<PathBuf>,
    /// Require callers to send this variable's value, as Paceline-Token or as their API key
    #[arg(long, value_name = "VAR")]
    token_env: Option<String>,
    /// On SIGTERM, keep serving the queue for this long
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = duration)]
    drain: Duration,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
#[command(after_help = format!("{RUN_EXAMPLES}\n\n{HEADERS}"))]
pub(crate) struct RunArgs {
    /// The host whose requests are paced: NAME, NAME:PORT, '*.NAME' or '*'; may be repeated
    #[arg(long, value_name = "HOST", required_unless_present = "upstream", conflicts_with_all = ["upstream", "url_env"])]
    host: Vec<HostPattern>,
    /// Instead of --host: the API's base URL
    #[arg(requires = "url_env")]
    upstream: Option<String>,
    /// The variable from which the command reads that base URL; may be repeated
    #[arg(long, value_name = "VAR")]
    url_env: Vec<String>,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
struct CommonArgs {
    /// The most requests that may wait [default: 20000]
    #[arg(long, value_name = "N")]
    max_queue: Option<usize>,
    /// Pass requests on with no pacing or retrying, and only record them for verify and report
    #[arg(long, conflicts_with_all = ["limits", "reserve", "slots", "max_wait", "max_queue", "store", "require_store"])]
    observe: bool,
    /// Let every user of this machine use the credential that the proxy holds
    #[arg(long)]
    any_user: bool,
    /// Serve /report, /metrics and /healthz here
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    pacing: PacingArgs,
}

/// One upstream, from the flags or from the file.
struct Spec {
    name: Option<String>,
    url: String,
    listen: SocketAddr,
    token_env: Option<String>,
    any_user: bool,
    max_queue: Option<usize>,
    pacing: PacingArgs,
}

/// What the proxies of one process share.
struct Listeners {
    server: Server,
    metrics: Metrics,
    state_dir: Option<PathBuf>,
    recorder: Option<Recorder>,
}

struct Running {
    server: Server,
    /// Each proxy's URL, its upstream's name and its pacer.
    proxies: Vec<(String, String, Pacer)>,
}

pub(crate) async fn serve(args: Args) -> Result<Exit> {
    let CommonArgs { max_queue, observe, any_user, admin, pacing } = args.common;
    let (specs, admin) = match &args.config {
        Some(path) => config::read(path).map(|(specs, stated)| (specs, admin.or(stated)))?,
        None => {
            let url = args.upstream.unwrap_or_default();
            (
                vec![Spec {
                    name: None,
                    url,
                    listen: args.listen,
                    token_env: args.token_env,
                    any_user,
                    max_queue,
                    pacing,
                }],
                admin,
            )
        }
    };
    let Running { server, proxies } = start(specs, admin, observe, false).await?;
    let mut interrupts = Interrupts::listen_with_hangup()?;
    for (url, name, _) in &proxies {
        println!("{url}");
        let doing = if observe { "Observing" } else { "Pacing" };
        say(&format!("{doing} {name} at {url}. Use that as the base URL."));
    }
    interrupts.next().await;
    say(
        "Draining: serving the requests that have come already. Press Ctrl-C again to stop at once.",
    );
    tokio::select! {
        () = server.drain(args.drain) => {}
        _ = interrupts.next() => {}
    }
    for (_, _, pacer) in &proxies {
        crate::pacing::wrap_up(pacer).await;
    }
    Ok(Exit::Complete)
}

/// Returns the command's exit code.
pub(crate) async fn run(args: RunArgs) -> Result<u8> {
    let Some(url) = args.upstream else {
        return forward::run(args.host, &args.command, args.common).await;
    };
    let CommonArgs { max_queue, observe, any_user, admin, pacing } = args.common;
    let listen = ([127, 0, 0, 1], 0).into();
    let Running { server, proxies } = start(
        vec![Spec { name: None, url, listen, token_env: None, any_user, max_queue, pacing }],
        admin,
        observe,
        true,
    )
    .await?;
    let (url, _, pacer) = &proxies[0];
    let code = child::supervise(&args.command, child::with_base_url(&args.url_env, url)).await;
    server.drain(Duration::ZERO).await;
    crate::pacing::wrap_up(pacer).await;
    code
}

async fn start(
    specs: Vec<Spec>,
    admin: Option<SocketAddr>,
    observe: bool,
    is_transparent: bool,
) -> Result<Running> {
    let (mut listeners, mut proxies) = (Listeners::new(observe)?, Vec::new());
    for spec in specs {
        let listen = spec.listen;
        let mut upstream = spec.check(listeners.recorder.clone())?;
        upstream.is_transparent = is_transparent;
        authenticate(&upstream.pacer, upstream.url.as_str()).await?;
        let (name, pacer) = (upstream.name.clone(), upstream.pacer.clone());
        let proxy = Proxy::new(upstream, &mut listeners.metrics).map_err(usage)?;
        let address = match listeners.server.serve(listen, proxy) {
            Err(cause) if cause.kind() == std::io::ErrorKind::InvalidInput => {
                return Err(usage(format!("cannot listen on {listen}: {cause}")));
            }
            other => other.with_context(|| format!("cannot listen on {listen}"))?,
        };
        proxies.push((format!("http://{address}"), name, pacer));
    }
    Ok(Running { server: listeners.finish(admin)?, proxies })
}

impl Listeners {
    fn new(observe: bool) -> Result<Self> {
        let state_dir = if observe { Some(crate::job::state_dir()?) } else { Store::state_dir() };
        let role = if observe { Role::Observer } else { Role::Proxy };
        let recorder = state_dir.as_ref().map(|directory| Recorder::new(directory, role));
        Ok(Self { server: Server::default(), metrics: Metrics::default(), state_dir, recorder })
    }

    /// Adds the admin pages, if they are wanted.
    fn finish(self, admin: Option<SocketAddr>) -> Result<Server> {
        let Self { mut server, metrics, state_dir, recorder } = self;
        let Some(admin) = admin else { return Ok(server) };
        let source = state_dir.zip(recorder.map(|recorder| recorder.file_prefix()));
        let page = move || {
            let record =
                source.as_ref().map(|(directory, prefix)| Record::read(directory, prefix, 0));
            Ok(Report::of(&record.transpose()?.unwrap_or_default(), TimeRange::default())
                .html(true))
        };
        let address = server
            .serve_admin(admin, metrics, page)
            .with_context(|| format!("cannot listen on {admin}"))?;
        say(&format!("The live report is at http://{address}/report, and metrics at /metrics"));
        Ok(server)
    }
}

impl Spec {
    fn check(mut self, recorder: Option<Recorder>) -> Result<Upstream> {
        let url = url::Url::parse(&self.url)
            .map_err(|_| usage("the upstream must be a URL such as https://api.example.com"))?;
        let settings = &mut self.pacing.settings;
        let max_wait = settings.max_wait;
        // A model's answer can take minutes, and a stream holds its place until it ends.
        settings.timeout.get_or_insert(Duration::from_secs(600));
        let pacing = self.pacing.recorded_by(recorder)?.adjusted(|builder| {
            builder
                .initial_concurrency(1024)
                .preset(Preset::Interactive)
                .max_queue(self.max_queue.unwrap_or(20_000))
        });
        let headers = pacing.headers.clone();
        let mut upstream = Upstream::new(url, pacing.bound_to(&self.url)?);
        upstream.name = self.name.unwrap_or(upstream.name);
        upstream.headers = headers;
        upstream.serves_any_user = self.any_user;
        upstream.token =
            self.token_env.map(|name| secret_from("--token-env", &name)).transpose()?;
        upstream.max_wait = max_wait;
        Ok(upstream)
    }
}
