//! What the user may say about a quota. None of it is needed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Preset;
use crate::signal::fields::window_named;
use crate::signal::values::{number, to_duration};

/// What the user says about a quota.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Ceilings on top of whatever the server allows.
    pub limits: Vec<Limit>,
    /// How much of each reported quota to leave for others.
    pub reserve: Reserve,
    /// How patient to be.
    pub preset: Preset,
    /// The most requests in flight, over all who share the quota.
    pub slots: Option<usize>,
}

/// A limit or reserve could not be understood.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSetting(pub(crate) &'static str);

/// A ceiling: no span of time this long holds more than this many requests.
///
/// Written `600/min` or `20/5s`. With `units` after the count, as in `6000 units/min`, it counts
/// the cost stated for each request.
///
/// ```
/// # use std::time::Duration;
/// use paceline_core::Limit;
/// assert_eq!("20/5s".parse::<Limit>()?, Limit::new(20, Duration::from_secs(5))?);
/// # Ok::<(), paceline_core::InvalidSetting>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Limit {
    pub(crate) count: f64,
    pub(crate) span: f64,
    pub(crate) counts_cost: bool,
}

impl Limit {
    /// The most that one span may hold.
    pub fn count(&self) -> u64 {
        self.count as u64
    }

    /// The span's length.
    pub fn span(&self) -> Duration {
        to_duration(self.span)
    }

    /// At most `count` requests in any `span`. Neither may be zero.
    pub fn new(count: u64, span: Duration) -> Result<Self, InvalidSetting> {
        if count == 0 || span.is_zero() {
            return Err(InvalidSetting("a limit's count and span must be above zero"));
        }
        Ok(Self { count: count as f64, span: span.as_secs_f64(), counts_cost: false })
    }
}

impl FromStr for Limit {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let invalid = || InvalidSetting("write a limit as COUNT/SPAN, such as 600/min or 20/5s");
        let text = text.to_ascii_lowercase();
        let (count, span) = text.split_once('/').ok_or_else(invalid)?;
        let units = count.trim().strip_suffix("units");
        let count = units.unwrap_or(count).trim().parse().map_err(|_| invalid())?;
        let span = window_named(span.trim()).ok_or_else(invalid)?;
        Ok(Self { counts_cost: units.is_some(), ..Self::new(count, to_duration(span))? })
    }
}

impl TryFrom<String> for Limit {
    type Error = InvalidSetting;

    fn try_from(text: String) -> Result<Self, InvalidSetting> {
        text.parse()
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = if self.counts_cost { "units" } else { "" };
        write!(f, "{}{units}/{}s", self.count, self.span)
    }
}

/// How much of each reported quota is never spent. Written `50` or `30%`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reserve {
    /// The last permit, wherever that costs at most 5% of the quota.
    #[default]
    LastPermit,
    /// This many.
    Count(u64),
    /// This share, from 0 to below 1.
    Share(f64),
}

impl Reserve {
    /// The amount kept of a quota of this size. One permit always stays usable.
    pub(crate) fn of(self, size: f64) -> f64 {
        let wanted = match self {
            Self::LastPermit => f64::from(size >= 20.0),
            Self::Count(count) => count as f64,
            Self::Share(share) => (share * size - 1e-9).ceil(),
        };
        wanted.min(size - 1.0).max(0.0)
    }
}

impl FromStr for Reserve {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let reserve = match text.trim().strip_suffix('%') {
            Some(percent) => number(percent)
                .filter(|percent| *percent < 100.0)
                .map(|percent| Self::Share(percent / 100.0)),
            None => text.trim().parse().ok().map(Self::Count),
        };
        reserve.ok_or(InvalidSetting(
            "write a reserve as a count or a share below 100%, such as 50 or 30%",
        ))
    }
}
