//! `paceline run --host`.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use paceline_proxy::{ForwardProxy, HostPattern, Usage, gather_roots};

use super::{CommonArgs, Listeners, Spec, child};
use crate::exit::usage;
use crate::pacing::{authenticate, wrap_up};
use crate::progress::say;

/// Stands for the origin where the hosts are several, and so none may get a credential.
const NO_ORIGIN: &str = "https://several.invalid";

/// Returns the command's exit code.
pub(super) async fn run(
    hosts: Vec<HostPattern>,
    words: &[OsString],
    args: CommonArgs,
) -> Result<u8> {
    let CommonArgs { max_queue, observe, any_user, admin, mut pacing } = args;
    let folder = child::ScratchFolder::new().context("cannot make a temporary folder")?;
    let ca_cert = &mut pacing.settings.ca_cert;
    *ca_cert = gather_roots(ca_cert.as_deref(), folder.path()).map_err(usage)?;

    let origin = hosts.first().filter(|_| hosts.len() == 1).and_then(HostPattern::origin);
    let names = hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let (url, listen) = (origin.clone().unwrap_or(NO_ORIGIN.into()), ([127, 0, 0, 1], 0).into());
    let spec = Spec {
        name: Some(names.clone()),
        url,
        listen,
        token_env: None,
        any_user,
        max_queue,
        pacing,
    };
    let mut listeners = Listeners::new(observe)?;
    let mut upstream = spec.check(listeners.recorder.clone())?;
    upstream.is_transparent = true;
    if origin.is_none() && !upstream.supplied.is_empty() {
        return Err(usage(
            "a credential goes to one host, so it needs a single --host with no wildcard",
        ));
    }
    authenticate(&upstream.pacer, upstream.url.as_str()).await?;

    let pacer = upstream.pacer.clone();
    let proxy =
        Arc::new(ForwardProxy::new(hosts, upstream, &mut listeners.metrics).map_err(usage)?);
    let address = listeners.server.serve_forward(proxy.clone()).context("cannot listen")?;
    let server = listeners.finish(admin)?;
    let variables = proxy.environment(address, folder.path()).context("cannot write the roots")?;
    let code = child::supervise(words, variables).await;
    server.drain(Duration::ZERO).await;
    wrap_up(&pacer).await;
    let could_not_start = matches!(code, Ok(126 | 127));
    if !could_not_start {
        summarize(&proxy.usage(), &names);
    }
    code
}

fn summarize(usage: &Usage, names: &str) {
    usage
        .last_refusal
        .iter()
        .for_each(|why| say(&format!("The proxy answered a request itself: {why}")));
    if usage.paced > 0 {
        return say(&format!("Requests paced for {names}: {}.", usage.paced));
    }
    let others = usage.others.iter().cloned().collect::<Vec<_>>().join(", ");
    // git asks without the password first, so a call to another host is the better clue.
    let advice = if usage.handshakes > 0 {
        "It connected and left, so it may not trust the proxy's certificate. Have it trust the file that SSL_CERT_FILE names".into()
    } else if !others.is_empty() {
        format!("It called {others}. If that is the API, name it with --host")
    } else if usage.unauthorized > 0 {
        "It did not send the password that is in HTTPS_PROXY. Change its base URL instead: paceline run URL --url-env VAR".into()
    } else {
        "If it made requests, it ignores HTTPS_PROXY. Turn on its use of that variable, or change its base URL instead: paceline run URL --url-env VAR".into()
    };
    say(&format!(
        "Nothing was paced: the command sent no request for {names} through the proxy. {advice}."
    ));
}
