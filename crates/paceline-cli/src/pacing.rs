//! The flags that every command which sends requests shares.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::Result;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use paceline::traffic::{Recorder, Role};
use paceline::{Builder, Limit, Pacer, Preset, Priority, Profile, Reserve, Secrets, Store};

use crate::exit::usage;

pub(crate) const STORE_HELP: &str = "Where quotas are shared: a redis:// URL or a directory [default: PACELINE_STORE, or else the state directory]";

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Pacing")]
pub(crate) struct PacingArgs {
    /// The most requests that this process has in flight on one quota [default: 32; 1024 in a proxy]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(crate) concurrency: Option<u32>,
    /// The longest silence within one attempt [default: 60s for a read; 10m for a write, or in a proxy]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub(crate) timeout: Option<Duration>,
    /// A header for every request, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    pub(crate) headers: Vec<String>,
    /// Send this environment variable's value as a bearer token
    #[arg(long, value_name = "VAR")]
    pub(crate) bearer_env: Option<String>,
    /// Mask this environment variable's value in all output, as for a token within a path
    #[arg(long, value_name = "VAR")]
    pub(crate) secret_env: Vec<String>,
    /// A built-in profile's name, or a TOML file [default: chosen by host]
    #[arg(long, value_name = "NAME|FILE", value_parser = profile)]
    pub(crate) profile: Option<Profile>,
    /// A ceiling such as 600/min or 20/5s; may be repeated
    #[arg(long = "limit", value_name = "COUNT/SPAN")]
    pub(crate) limits: Vec<Limit>,
    /// Leave this much of each reported quota for others, such as 50 or 30%
    #[arg(long, value_name = "N|N%")]
    pub(crate) reserve: Option<Reserve>,
    /// Pause or refuse rather than sit through a longer wait [default: 65m; 90s in a proxy]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) max_wait: Option<Duration>,
    /// The API honours Idempotency-Key, so send a write again if its answer is lost
    #[arg(long)]
    pub(crate) idempotent: bool,
    /// Put all requests on one named quota, instead of one for each origin and credential
    #[arg(long, value_name = "NAME")]
    pub(crate) quota: Option<String>,
    /// Who goes first when processes share a quota: high, normal or low [default: normal]
    #[arg(long)]
    pub(crate) priority: Option<Priority>,
    /// The most requests in flight on one quota, over all processes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) slots: Option<u32>,
    #[arg(long, value_name = "URL|DIR|none", help = STORE_HELP)]
    pub(crate) store: Option<String>,
    /// Stop when the store fails, instead of going on at this process's share
    #[arg(long)]
    pub(crate) require_store: bool,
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
        let concurrency = self.concurrency.unwrap_or(32) as usize;
        let mut builder = Pacer::builder()
            .preset(Preset::Background)
            .concurrency(concurrency)
            .idempotent(self.idempotent)
            .reserve(self.reserve.unwrap_or_default());
        builder = self.limits.into_iter().fold(builder, Builder::limit);
        builder = self.timeout.into_iter().fold(builder, Builder::timeout);
        builder = self.max_wait.into_iter().fold(builder, Builder::max_wait);
        builder = self.profile.iter().cloned().fold(builder, Builder::profile);
        builder = self.quota.into_iter().fold(builder, Builder::quota);
        builder = recorder.into_iter().fold(builder, Builder::record);
        builder = self.priority.into_iter().fold(builder, Builder::priority);
        builder = self.slots.iter().fold(builder, |it, slots| it.slots(*slots as usize));
        let named =
            self.store.or_else(|| std::env::var("PACELINE_STORE").ok().filter(|it| !it.is_empty()));
        if !named.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("none")) {
            match open_store(named.as_deref()) {
                Ok(store) => builder = builder.store(store).require_store(self.require_store),
                Err(error) if named.is_some() || self.require_store => return Err(error),
                Err(error) => tracing::warn!("{error}. This process counts alone"),
            }
        }
        for name in &self.secret_env {
            builder = builder.secret(&secret_from("--secret-env", name)?);
        }

        let is_named_secret =
            |name: &str| self.profile.as_ref().is_some_and(|it| it.names_secret(name));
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
    pub(crate) fn credential_names(&self) -> Vec<HeaderName> {
        self.credentials.iter().map(|(name, _)| name.clone()).collect()
    }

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
    if named
        .map(String::from)
        .or(std::env::var("PACELINE_STORE").ok())
        .is_some_and(|it| it == "none")
    {
        return Err(usage("the store is none, so no quota is kept"));
    }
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
    paceline_core::parse_duration(text).ok_or("write a duration such as 500ms, 30s, 5m or 1h")
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or("it must be above zero")
}

pub(crate) fn profile(name: &str) -> Result<Profile, String> {
    if let Some(built_in) = Profile::named(name) {
        return Ok(built_in);
    }
    let text = crate::text::read_file(name.as_ref(), 1 << 20).map_err(|cause| {
        let names: Vec<_> = Profile::built_in().iter().map(Profile::name).collect();
        format!("not a file that can be read ({cause}), nor one of {}", names.join(", "))
    })?;
    text.parse().map_err(|error| format!("{error}"))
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
    if let Some(skew) =
        pacer.status().iter().find_map(|quota| quota.skew_s.filter(|skew| skew.abs() >= 30.0))
    {
        crate::progress::say(&format!(
            "The API's clock is {skew:+.0} s from this one. Its times were read against its own."
        ));
    }
}
