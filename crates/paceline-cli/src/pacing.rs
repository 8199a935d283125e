//! The flags that every command which sends requests shares.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use paceline::traffic::{Recorder, Role};
use paceline::{Builder, Pacer, Preset, Secrets, Settings, Store};

use crate::exit::usage;

const INITIAL_CONCURRENCY: usize = 32;
const MAX_CONCURRENCY: usize = 100_000;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Pacing")]
pub(crate) struct PacingArgs {
    /// A header for every request, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    pub(crate) headers: Vec<String>,
    /// Send this environment variable's value as a bearer token
    #[arg(long, value_name = "VAR")]
    pub(crate) bearer_env: Option<String>,
    /// Mask this environment variable's value in all output, as for a token within a path
    #[arg(long, value_name = "VAR")]
    pub(crate) secret_env: Vec<String>,
    #[command(flatten)]
    pub(crate) settings: Settings,
}

/// The flags, checked.
pub(crate) struct Pacing {
    builder: Builder,
    /// Headers that hold no secret, for every request.
    pub(crate) headers: HeaderMap,
    credentials: Vec<(HeaderName, String)>,
    pub(crate) concurrency: usize,
}

impl PacingArgs {
    pub(crate) fn check(self) -> Result<Pacing> {
        self.recorded_by(Store::state_dir().map(|directory| Recorder::new(directory, Role::Client)))
    }

    pub(crate) fn recorded_by(self, recorder: Option<Recorder>) -> Result<Pacing> {
        let settings = self.settings;
        let concurrency = settings.concurrency.map_or(INITIAL_CONCURRENCY, NonZeroUsize::get);
        if concurrency > MAX_CONCURRENCY {
            return Err(usage(format!("the concurrency may be at most {MAX_CONCURRENCY}")));
        }
        let (profile, named) =
            (settings.profile.clone(), settings.store.clone().or_else(Store::name_in_env));
        let needs_store = named.is_some() || settings.require_store;
        let mut builder = Pacer::builder()
            .settings(settings)
            .preset(Preset::Background)
            .initial_concurrency(INITIAL_CONCURRENCY);
        builder = recorder.into_iter().fold(builder, Builder::record);
        match open_store(named.as_deref()) {
            Ok(store) => builder = builder.store(store),
            Err(error) if needs_store => return Err(error),
            Err(error) => tracing::warn!("{error}. This process counts alone"),
        }
        for name in &self.secret_env {
            builder = builder.secret(&secret_from("--secret-env", name)?);
        }

        let is_named_secret = |name: &str| profile.as_ref().is_some_and(|it| it.names_secret(name));
        let (mut headers, mut credentials) = (HeaderMap::new(), Vec::new());
        for (index, text) in self.headers.iter().enumerate() {
            // The text is not shown, since it may be a secret with its name left out.
            let invalid =
                || usage(format!("-H number {} is not of the form 'Name: value'", index + 1));
            let (name, value) = text.split_once(':').ok_or_else(invalid)?;
            let name = HeaderName::try_from(name.trim()).map_err(|_| invalid())?;
            let checked = HeaderValue::try_from(value.trim()).map_err(|_| invalid())?;
            if is_named_secret(name.as_str())
                || Secrets::is_secret_header(name.as_str(), checked.as_bytes())
            {
                credentials.push((name, value.trim().to_owned()));
            } else {
                headers.append(name, checked);
            }
        }
        if let Some(name) = &self.bearer_env {
            if credentials.iter().any(|(name, _)| name == header::AUTHORIZATION) {
                return Err(usage("--bearer-env and -H both set Authorization; use one of them"));
            }
            let token = secret_from("--bearer-env", name)?;
            credentials.push((header::AUTHORIZATION, format!("Bearer {token}")));
        }
        Ok(Pacing { builder, headers, credentials, concurrency })
    }
}

impl Pacing {
    pub(crate) fn adjusted(self, change: impl FnOnce(Builder) -> Builder) -> Self {
        Self { builder: change(self.builder), ..self }
    }

    /// A pacer that gives the credentials to the origin of `url` alone.
    pub(crate) fn bound_to(self, url: &str) -> Result<Pacer> {
        let bind = |builder: Builder, (name, value): (HeaderName, String)| {
            builder.origin_header(url, name, &value)
        };
        self.credentials.into_iter().fold(self.builder.secrets_in(url), bind).build().map_err(usage)
    }
}

pub(crate) fn open_store(named: Option<&str>) -> Result<Store> {
    named.map_or_else(Store::from_env, str::parse).map_err(usage)
}

pub(crate) fn secret_from(flag: &str, variable: &str) -> Result<String> {
    let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
    // People pass the secret itself by mistake, and it must not be repeated back.
    let is_name =
        variable.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_');
    let shown = if is_name { variable } else { "that variable" };
    let missing = || {
        usage(format!("{flag} takes the name of an environment variable, and {shown} is not set"))
    };
    Ok(value.ok_or_else(missing)?.trim().to_owned())
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    Settings::parse_duration(text)
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    Settings::parse_timeout(text)
}

/// `HOST:PORT`, or a port alone for loopback.
pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches(':').parse::<u16>().ok();
    let on_loopback = port.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let named = || text.to_socket_addrs().ok()?.min();
    on_loopback.or_else(named).ok_or("write an address such as 127.0.0.1:8080")
}

/// Says what was learned about the limits, and leaves the store.
pub(crate) async fn wrap_up(pacer: &Pacer) {
    pacer.close().await;
    for quota in
        pacer.status().iter().filter(|quota| quota.refusals > 0 || !quota.limits.is_empty()).take(5)
    {
        let limits: Vec<String> = quota.limits.iter().map(ToString::to_string).collect();
        let limits = if limits.is_empty() { "limit not known".into() } else { limits.join("; ") };
        let line = format!("{}: {limits}. Refusals: {}.", quota.name, quota.refusals);
        crate::progress::say(&pacer.secrets().mask(&line));
    }
    for limit in pacer.unused_limits().iter().filter(|_| !pacer.status().is_empty()) {
        crate::progress::say(&format!(
            "No request fitted the limit \"{limit}\". Check what follows \"per\" or \"for\"."
        ));
    }
    if let Some(skew) =
        pacer.status().iter().find_map(|quota| quota.skew_s.filter(|skew| skew.abs() >= 30.0))
    {
        crate::progress::say(&format!(
            "The API's clock is {skew:+.0} s from this one. Its times were read against its own."
        ));
    }
}
