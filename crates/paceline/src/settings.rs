//! The settings that the builder, the command line and the proxy's file have in common.

use std::fmt::Display;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Limit, Priority, Profile, Reserve};

const MAX_PROFILE_BYTES: u64 = 1 << 20;

/// How to pace. It can be read from a file with serde, or with the `clap` feature from flags.
///
/// ```
/// let settings = serde_json::from_str(r#"{"limits": ["600/min"], "max_wait": "5m"}"#)?;
/// let pacer = paceline::Pacer::builder().settings(settings).build()?;
/// assert_eq!(pacer.max_wait().as_secs(), 300);
/// # Ok::<(), paceline::BoxError>(())
/// ```
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The most requests to have in flight at once (by default a job starts at 32 and may grow; a proxy has 1024)
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub concurrency: Option<NonZeroUsize>,
    /// How long the server may stay silent (by default 60s for a read; 10m for a write, or in a proxy)
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", value_parser = Settings::parse_timeout))]
    #[serde(deserialize_with = "timeout")]
    pub timeout: Option<Duration>,
    /// A vendor's rules: a built-in name, or a TOML file (by default chosen by host)
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME|FILE", value_parser = Settings::load_profile))]
    #[serde(deserialize_with = "profile")]
    pub profile: Option<Profile>,
    /// Never send more than this, such as 600/min, '5/s per model' or '80/min for POST'; may be repeated
    #[cfg_attr(feature = "clap", arg(long = "limit", value_name = "COUNT/SPAN"))]
    #[serde(deserialize_with = "limits")]
    pub limits: Vec<Limit>,
    /// Leave this much of each reported quota for others, such as 50 or 30%
    #[cfg_attr(feature = "clap", arg(long, value_name = "N|N%"))]
    #[serde(deserialize_with = "reserve")]
    pub reserve: Option<Reserve>,
    /// The longest wait to sit through. Beyond it a job pauses and a proxy answers 429 (by default 65m, and a single stop of 90s)
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", value_parser = Settings::parse_duration))]
    #[serde(deserialize_with = "duration")]
    pub max_wait: Option<Duration>,
    /// The API honours Idempotency-Key, so send a write again if its answer is lost
    #[cfg_attr(feature = "clap", arg(long))]
    pub idempotent: bool,
    /// Put all requests on one named quota, instead of one for each origin and credential
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME"))]
    pub quota: Option<String>,
    /// Who goes first when processes share a quota: high, normal (the default) or low
    #[cfg_attr(feature = "clap", arg(long))]
    #[serde(deserialize_with = "from_text")]
    pub priority: Option<Priority>,
    /// The most requests in flight on one quota, over all processes
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub slots: Option<NonZeroUsize>,
    /// Where processes share quotas: a redis:// URL or a directory (by default PACELINE_STORE, or the state directory)
    #[cfg_attr(feature = "clap", arg(long, value_name = "URL|DIR|none"))]
    pub store: Option<String>,
    /// Stop when the store fails, instead of going on more slowly without it
    #[cfg_attr(feature = "clap", arg(long))]
    pub require_store: bool,
    /// Also trust the certificate authorities in this PEM file
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", help_heading = "Credentials"))]
    pub ca_cert: Option<PathBuf>,
    /// Show the server the certificate in this PEM file
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", help_heading = "Credentials"))]
    pub client_cert: Option<PathBuf>,
    /// That certificate's key, unless it is in the same file
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", help_heading = "Credentials"))]
    pub client_key: Option<PathBuf>,
}

impl Settings {
    /// Reads a JSON object, for the Python and Node packages. A mistake comes with its key.
    #[doc(hidden)]
    pub fn from_json(text: &str) -> Result<Self, serde_path_to_error::Error<serde_json::Error>> {
        // Read as a value first, so that an error has no place in a text that the user never saw.
        serde_path_to_error::deserialize(
            serde_json::from_str::<serde_json::Value>(text).unwrap_or_default(),
        )
    }

    /// A duration as flags and files write it, such as `30s`.
    pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
        paceline_core::parse_duration(text).ok_or("write a duration such as 500ms, 30s, 5m or 1h")
    }

    /// The same, for one that must be above zero.
    pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
        let time = Self::parse_duration(text)?;
        Some(time).filter(|time| !time.is_zero()).ok_or("it must be above zero")
    }

    /// The built-in profile of this name, or else the one in this file.
    pub fn load_profile(name: &str) -> Result<Profile, String> {
        if let Some(built_in) = Profile::named(name) {
            return Ok(built_in);
        }
        let mut bytes = Vec::new();
        let read = std::fs::File::open(name)
            .and_then(|it| it.take(MAX_PROFILE_BYTES + 1).read_to_end(&mut bytes));
        let length = read.map_err(|cause| {
            let names: Vec<_> = Profile::built_in().iter().map(Profile::name).collect();
            format!("not a file that can be read ({cause}), nor one of {}", names.join(", "))
        })?;
        match encoding_rs::UTF_8.decode(&bytes) {
            _ if length as u64 > MAX_PROFILE_BYTES => Err("the file is over 1 MiB".into()),
            (text, _, false) => text.parse().map_err(|error| format!("{error}")),
            _ => Err("the file is not UTF-8 text".into()),
        }
    }
}

/// A file writes each value as its flag would. A number stands for its digits.
fn parsed<'de, D: Deserializer<'de>, T, E: Display>(
    source: D,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, D::Error> {
    let text = match Value::deserialize(source)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    parse(&text).map(Some).map_err(D::Error::custom)
}

/// One limit, or a list of them.
fn limits<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<Limit>, D::Error> {
    let values = match Value::deserialize(source)? {
        Value::Array(values) => values,
        one => vec![one],
    };
    values.into_iter().map(|it| Limit::deserialize(it).map_err(D::Error::custom)).collect()
}

/// A number below one is a share.
fn reserve<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Reserve>, D::Error> {
    parsed(source, |text| match text.parse() {
        Ok(share) if 0.0 < share && share < 1.0 => Ok(Reserve::Share(share)),
        _ => text.parse(),
    })
}

fn from_text<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: Display>>(
    source: D,
) -> Result<Option<T>, D::Error> {
    parsed(source, T::from_str)
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Duration>, D::Error> {
    parsed(source, Settings::parse_duration)
}

fn timeout<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Duration>, D::Error> {
    parsed(source, Settings::parse_timeout)
}

fn profile<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Profile>, D::Error> {
    parsed(source, Settings::load_profile)
}
