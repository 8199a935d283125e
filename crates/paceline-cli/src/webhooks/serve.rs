//! `paceline webhooks serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderValue, header};
use paceline::webhook::Verifier;
use paceline::{Connections, Pacer};
use paceline_proxy::{Server, Tls};
use paceline_storage::sqlite::OpenError;
use paceline_webhooks::{Delivery, Destination, Inbox, Receiver, Retention};

use super::SchemeArgs;
use crate::credentials::secret_from;
use crate::exit::{Exit, usage};
use crate::pacing::{address, duration, positive_duration};
use crate::progress::say;
use crate::signals::Interrupts;

/// On SIGTERM, requests and deliveries in flight get this long.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen; a port alone means loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8431", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    scheme: SchemeArgs,
    /// The variable that holds the signing secret; repeat it while you rotate secrets
    #[arg(long, value_name = "VAR", required = true)]
    secret_env: Vec<String>,
    /// The variable that holds the verify token, for a vendor that checks the endpoint with a GET
    #[arg(long, value_name = "VAR")]
    verify_token_env: Option<String>,
    /// POST each event here [default: print one JSON line for each]
    #[arg(long, value_name = "URL")]
    forward: Option<String>,
    /// Send this variable's value to the handler as a bearer token
    #[arg(long, value_name = "VAR", requires = "forward")]
    bearer_env: Option<String>,
    /// The most new events at the handler at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=1000))]
    concurrency: u16,
    /// The longest that the handler may take
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = positive_duration)]
    timeout: Duration,
    /// Stop retrying an event after this long, and keep it for a replay
    #[arg(long, value_name = "DURATION", default_value = "3d", value_parser = duration)]
    give_up_after: Duration,
    /// How long to keep delivered events
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = duration)]
    keep: Duration,
    /// Refuse new events while the inbox is this large
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = size)]
    max_size: u64,
    /// Refuse a larger body [default: the scheme's limit, usually 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_body: Option<u64>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub(super) async fn run(args: Args) -> Result<Exit> {
    let secrets: Vec<_> =
        args.secret_env.iter().map(|it| secret_from("--secret-env", it)).collect::<Result<_>>()?;
    let verifier = Verifier::new(&args.scheme.scheme, secrets).map_err(usage)?;
    let verify_token = args
        .verify_token_env
        .as_ref()
        .map(|it| secret_from("--verify-token-env", it))
        .transpose()?;
    let destination = args.destination()?;
    let tls = args.tls()?;
    let path = args.scheme.path()?;
    let _lock = paceline_storage::sqlite::lock(&path).map_err(|error| match error {
        OpenError::Busy => {
            anyhow::anyhow!("another process serves this inbox; name a second one with --inbox")
        }
        other => other.into(),
    })?;
    let inbox = Inbox::open(&path, Retention { keep: args.keep, max_bytes: args.max_size })?;

    let receiver = Receiver::new(verifier, inbox.clone(), args.max_body.map(|it| it as usize));
    let receiver = Arc::new(receiver.verify_token(verify_token));
    let (mut interrupts, mut server) = (Interrupts::listen()?, Server::default());
    let protocol = if tls.is_some() { "https" } else { "http" };
    let handle = move |request| {
        let receiver = receiver.clone();
        async move { receiver.handle(request).await }
    };
    let address = server
        .listen(args.listen, tls, handle)
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    say(&format!("Receiving {} webhooks at {protocol}://{address}", args.scheme.scheme.name()));

    let (concurrency, timeout, patience) =
        (args.concurrency.into(), args.timeout, args.give_up_after);
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let delivery = Delivery { inbox, destination, concurrency, timeout, patience };
    let mut delivery = std::pin::pin!(delivery.run(async { _ = stopped.await }));
    let failed = "standard output cannot be written; the events are kept for the next run";
    tokio::select! {
        ended = &mut delivery => return ended.context(failed).map(|()| Exit::Complete),
        _ = interrupts.next() => drop(stop),
    }
    // Whatever is cut short here is still in the inbox.
    let ending = async { tokio::join!(server.drain(DRAIN), tokio::time::timeout(DRAIN, delivery)) };
    tokio::select! {
        _ = ending => {}
        _ = interrupts.next() => {}
    }
    Ok(Exit::Complete)
}

impl Args {
    fn tls(&self) -> Result<Option<Tls>> {
        let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            return Ok(None);
        };
        let read = |path: &PathBuf| {
            crate::text::read_file(path, 1 << 20)
                .map_err(|cause| usage(format!("cannot read {}: {cause}", path.display())))
        };
        Tls::from_pem(&read(chain)?, &read(key)?).map(Some).map_err(usage)
    }

    fn destination(&self) -> Result<Destination> {
        let Some(url) = &self.forward else {
            return Ok(Destination::Stdout);
        };
        let is_plain = |url: &url::Url| {
            matches!(url.scheme(), "http" | "https") && !url.authority().contains('@')
        };
        let uri =
            url::Url::parse(url).ok().filter(is_plain).and_then(|url| url.as_str().parse().ok());
        let uri = uri.ok_or_else(|| {
            usage("--forward takes an http:// or https:// URL with no user or password")
        })?;
        let is_local = |it: &SocketAddr| {
            it.ip() == self.listen.ip()
                || it.ip().is_loopback() && self.listen.ip().is_unspecified()
        };
        let handlers = url::Url::parse(url)
            .ok()
            .and_then(|url| url.socket_addrs(|| None).ok())
            .unwrap_or_default();
        if handlers.iter().any(|it| it.port() == self.listen.port() && is_local(it)) {
            return Err(usage("--forward names this receiver itself; it must be your own handler"));
        }
        let mut headers = HeaderMap::new();
        if let Some(name) = &self.bearer_env {
            let value =
                HeaderValue::try_from(format!("Bearer {}", secret_from("--bearer-env", name)?));
            let mut value =
                value.map_err(|_| usage("the token has a character that a header cannot hold"))?;
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        let connections = Box::new(Connections::new(&Pacer::new())?);
        Ok(Destination::Url { uri, headers, connections })
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = ["", "k", "m", "g"]
        .iter()
        .position(|it| *it == unit.to_lowercase().trim_end_matches(['i', 'b']));
    let bytes = number
        .trim()
        .parse::<u64>()
        .ok()
        .zip(shift)
        .and_then(|(count, shift)| count.checked_mul(1 << (10 * shift)));
    bytes.filter(|bytes| *bytes > 0).ok_or("write a size such as 512KiB, 5MiB or 2GiB")
}
