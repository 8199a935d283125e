//! When records changed, and from when a later run must ask.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use paceline::RawJson;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::Url;

use crate::Message;
use crate::message::message;

/// Microseconds in a second. Times are ranked in microseconds since 1970.
const SECOND: i64 = 1_000_000;
/// A time with no zone may be a day ahead of ours. One that is further ahead is a mistake.
const MAX_AHEAD: i64 = 26 * 3600 * SECOND;
/// A number is a time if, in some unit, it lies between 1990 and this far ahead.
const EPOCHS: std::ops::Range<f64> = 6.3e8..4.2e9;
/// A counter is asked for from this far back, as a time is from the overlap.
const COUNTER_OVERLAP: i64 = 100;

/// How to find the records that have changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Changes {
    /// The path of a record's time of change, or of a number that grows with each change.
    pub field: String,
    /// The parameter that asks for records from such a time on: a name, or `NAME=TEXT` where the
    /// text has `{since}`, `{since_epoch}` or `{since:FORMAT}` in it. With none, every record is read.
    pub since_param: Option<String>,
    /// How much earlier than the last change to ask from, for changes that were committed late.
    pub overlap: Duration,
}

/// A record's time of change, or its counter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub(super) rank: i64,
    text: String,
    is_number: bool,
    /// The rank of one unit, where it is a time written as a number.
    unit: Option<f64>,
    is_time: bool,
}

/// What one scan has seen of its records' stamps.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stamps {
    /// What it asked from.
    pub(super) since: Option<Stamp>,
    /// When it began.
    started: i64,
    latest: Option<Stamp>,
    earliest: Option<i64>,
    /// The latest on the first page.
    first: Option<i64>,
    has_fallen: bool,
    /// Records with no stamp, and those from well before `since`.
    pub(super) missing: u64,
    pub(super) too_old: u64,
    /// Those with no stamp that are not marks of a deletion.
    pub(super) unstamped: u64,
}

/// How far a list's changes have been read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Watermark {
    field: String,
    latest: Stamp,
    /// Every change before this has been read, unless it was committed late.
    base: i64,
    /// When `latest` was first seen.
    seen_at: i64,
    /// It was read again once the overlap had passed, so nothing before it is still to come.
    is_settled: bool,
}

impl Changes {
    /// Changes by this field, with an overlap of a minute.
    pub fn new(field: impl Into<String>) -> Self {
        Self { field: field.into(), since_param: None, overlap: Duration::from_secs(60) }
    }

    /// Checks the parameter against the list's own request.
    pub(super) fn check(&self, url: &Url, body: Option<&RawValue>) -> Result<(), Message> {
        let Some((name, text)) = self.parameter() else { return Ok(()) };
        let example = Stamp::parse(serde_json::from_str("1600000000").expect("it is JSON"));
        let filled = example.and_then(|example| example.fill_in(text));
        if name.is_empty() || filled.is_none_or(|filled| filled == text) {
            return Err("`since_param` is a name, or NAME=TEXT with {since}, {since_epoch} or {since:FORMAT} in the text".into());
        }
        let in_query = url.query_pairs().find(|(it, _)| it == name).map(|(_, value)| value);
        let given = in_query.or_else(|| body?.at(name)?.text()).unwrap_or_default();
        let is_time = |word: &str| word.bytes().filter(u8::is_ascii_digit).count() >= 4;
        let is_lost = |word: &&str| !text.contains(word) && !is_time(word);
        match given.split_whitespace().find(is_lost).filter(|_| !text.starts_with("{since")) {
            Some(word) => Err(message![
                "`since_param` replaces the request's own ",
                format!("{name}, and would drop {word:?} from it; repeat that in its text"),
            ]),
            None => Ok(()),
        }
    }

    fn parameter(&self) -> Option<(&str, &str)> {
        let param = self.since_param.as_deref()?;
        Some(param.split_once('=').unwrap_or((param, "{since}")))
    }

    /// The parameter's name and value, and whether that is a number.
    pub(super) fn ask_from(&self, since: &Stamp) -> Option<(&str, String, bool)> {
        let (name, text) = self.parameter()?;
        let value = since.fill_in(text)?;
        Some((name, value, text == "{since_epoch}" || (text == "{since}" && since.is_number)))
    }

    /// A record's stamp, if it has one, or the text that cannot be one.
    pub(super) fn stamp_of(&self, record: &RawValue) -> Result<Option<Stamp>, String> {
        let Some(value) = record.at(&self.field).filter(|value| !value.is_blank()) else {
            return Ok(None);
        };
        Stamp::parse(value).map(Some).ok_or_else(|| paceline_json::excerpt(value))
    }

    fn overlap(&self) -> i64 {
        i64::try_from(self.overlap.as_micros()).unwrap_or(i64::MAX)
    }
}

impl Stamp {
    fn parse(value: &RawValue) -> Option<Self> {
        let (text, is_number) = (value.text()?.trim().to_owned(), !value.get().starts_with('"'));
        if let Some(number) = text.parse::<f64>().ok().filter(|it| it.is_finite()) {
            let is_fit = |unit: &f64| EPOCHS.contains(&(number * unit / SECOND as f64));
            let unit = [1e6, 1e3, 1.0, 1e-3].into_iter().find(is_fit);
            let counter = || text.parse().unwrap_or(number as i64);
            let rank = unit.map_or_else(counter, |unit| (number * unit) as i64);
            return Some(Self { rank, text, is_number, unit, is_time: unit.is_some() });
        }
        let with_no_zone = || format!("{}Z", text.parse::<DateTime>().ok()?).parse().ok();
        let (time, text) = match text.parse::<Timestamp>().ok().or_else(with_no_zone) {
            Some(time) => (time, text),
            // APIs that write a time as mail or .NET does take it in ISO 8601.
            None => {
                let as_in_mail = jiff::fmt::rfc2822::parse(&text).ok().map(|it| it.timestamp());
                let time = as_in_mail.or_else(|| dotnet_time(&text))?;
                (time, time.to_string())
            }
        };
        Some(Self { rank: time.as_microsecond(), text, is_number, unit: None, is_time: true })
    }

    /// The text with its places filled in, unless a format in it is not valid.
    fn fill_in(&self, text: &str) -> Option<String> {
        let seconds = self.rank.div_euclid(SECOND);
        let mut text =
            text.replace("{since}", &self.text).replace("{since_epoch}", &seconds.to_string());
        while let Some((before, rest)) = text.split_once("{since:") {
            let (format, after) = rest.split_once('}')?;
            // An API reads a time with no zone in the zone that it writes.
            let as_written = self.text.get(..19).filter(|_| self.unit.is_none());
            let in_utc = || Some(Offset::UTC.to_datetime(Timestamp::from_second(seconds).ok()?));
            let time = as_written.and_then(|it| it.parse().ok()).or_else(in_utc)?;
            text = format!("{before}{}{after}", strtime::format(format, time).ok()?);
        }
        Some(text)
    }

    /// An earlier stamp, spelt as this one is, and no later than `rank`.
    fn moved_to(&self, rank: i64) -> Option<Self> {
        let text = match self.unit {
            Some(unit) => format!("{:.0}", (rank as f64 / unit).floor()),
            None if self.is_time => self.respelt(rank)?,
            None => rank.max(0).to_string(),
        };
        Some(Self { rank, text, ..self.clone() })
    }

    /// Keeps the zone, the separator and the number of digits, since some servers compare text.
    fn respelt(&self, rank: i64) -> Option<String> {
        let length =
            self.text.bytes().take(19).take_while(|it| b"0123456789-:Tt ".contains(it)).count();
        let (civil, rest) = self.text.split_at([19, 16, 10].into_iter().find(|it| *it <= length)?);
        let fraction = rest.strip_prefix('.').unwrap_or_default();
        let digits = fraction.bytes().take_while(u8::is_ascii_digit).count();
        let back =
            SignedDuration::from_secs(self.rank.div_euclid(SECOND) - rank.div_euclid(SECOND));
        let moved = civil.parse::<DateTime>().ok()?.checked_sub(back).ok()?;
        let mut text = moved.strftime("%Y-%m-%dT%H:%M:%S").to_string();
        text.truncate(civil.len());
        if civil.contains(' ') {
            text = text.replace('T', " ");
        }
        Some(match digits {
            0 => text + rest,
            _ => format!("{text}.{}{}", "0".repeat(digits), &fraction[digits..]),
        })
    }

    /// The step back that makes sure of this stamp's own records, whether the API means > or ≥.
    fn tick(&self) -> i64 {
        match self.unit {
            Some(unit) => (unit as i64).max(1000),
            None if self.is_time => SECOND,
            None => 1,
        }
    }
}

impl Stamps {
    pub(super) fn begin(since: Option<Stamp>) -> Self {
        Self { since, started: now(), ..Self::default() }
    }

    pub(super) fn watch(&mut self, stamp: Option<&Stamp>) {
        let Some(stamp) = stamp else {
            self.missing += 1;
            return;
        };
        self.earliest = Some(self.earliest.map_or(stamp.rank, |it| it.min(stamp.rank)));
        let slack = if stamp.is_time { MAX_AHEAD } else { 0 };
        let is_old = |since: &Stamp| stamp.rank < since.rank.saturating_sub(slack);
        self.too_old += u64::from(self.since.as_ref().is_some_and(is_old));
        match &self.latest {
            _ if stamp.is_time && stamp.rank > now() + MAX_AHEAD => {}
            Some(latest) if stamp.rank <= latest.rank => {
                self.has_fallen |= stamp.rank < latest.rank
            }
            _ => self.latest = Some(stamp.clone()),
        }
    }

    pub(super) fn end_page(&mut self) {
        self.first = self.first.or(self.latest.as_ref().map(|it| it.rank));
    }

    /// The overlap holds at least one known record, so an answer with none is not believed.
    pub(super) fn has_missed_the_overlap(&self) -> bool {
        self.since.as_ref().is_some_and(|since| !self.has_reached(since))
    }

    /// Whether every change that came is later than the last known one. Then nothing shows that
    /// the API did not read the time in a zone to the west, and leave some hours out.
    pub(super) fn start_after(&self, mark: &Watermark) -> bool {
        let Some((since, earliest)) = self.since.as_ref().zip(self.earliest) else { return false };
        since.is_time && earliest > mark.latest.rank.max(since.rank + since.tick())
    }

    /// The same request again.
    pub(super) fn repeated(&self) -> Self {
        Self { since: self.since.clone(), started: self.started, ..Self::default() }
    }

    /// A request from so much earlier that no zone can matter.
    pub(super) fn widened(&self) -> Option<Self> {
        let since = self.since.as_ref()?;
        Some(Self { since: Some(since.moved_to(since.rank - MAX_AHEAD)?), ..self.repeated() })
    }

    pub(super) fn has_reached(&self, stamp: &Stamp) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.rank > stamp.rank)
    }

    /// Where to go on from, if the list is in order of change and was cut off.
    pub(super) fn continued(&self) -> Option<Self> {
        let latest = self.latest.as_ref().filter(|_| !self.has_fallen && self.missing == 0)?;
        let since = latest.moved_to(latest.rank.saturating_sub(latest.tick()))?;
        let has_moved = self.since.as_ref().is_none_or(|old| since.rank > old.rank);
        has_moved.then(|| Self { since: Some(since), started: self.started, ..Self::default() })
    }

    /// The watermark after a scan that has ended.
    pub(super) fn conclude(self, changes: &Changes, old: Option<Watermark>) -> Option<Watermark> {
        // A filter by time may leave out new records that have none.
        if self.unstamped > 0 {
            return None;
        }
        let (old, latest) = (old.filter(|old| old.field == changes.field), self.latest?);
        let old = old.filter(|old| self.since.is_some() || old.latest.rank <= latest.rank);
        // A record may have changed after its page was read. Its stamp is then later than the
        // scan's start, and that is no earlier than the latest stamp less the scan's length.
        let (start, cap) = match latest.is_time {
            true => (latest.rank - (now() - self.started).max(0), self.started),
            false => (self.first.filter(|_| self.has_fallen).unwrap_or(latest.rank), i64::MAX),
        };
        let base = old.as_ref().map_or(start, |old| old.latest.rank.max(start)).min(cap);
        Some(match old.filter(|old| old.latest.rank >= latest.rank) {
            Some(old) => {
                let has_waited = self.started - old.seen_at >= changes.overlap();
                Watermark { base, is_settled: has_waited && base == old.latest.rank, ..old }
            }
            None => Watermark {
                field: changes.field.clone(),
                latest,
                base,
                seen_at: now(),
                is_settled: false,
            },
        })
    }
}

impl Watermark {
    /// What the next run asks from.
    pub(super) fn since(&self, changes: &Changes) -> Option<Stamp> {
        changes.since_param.as_ref().filter(|_| self.field == changes.field)?;
        let overlap = match self.latest.is_time {
            _ if self.is_settled || changes.overlap.is_zero() => 0,
            true => changes.overlap(),
            false => COUNTER_OVERLAP,
        };
        self.latest.moved_to(self.base.checked_sub(overlap.max(self.latest.tick()))?)
    }
}

/// Takes a record through one scan, to the parameter of the next.
#[cfg(feature = "fuzzing")]
pub fn fuzz(changes: &Changes, record: &RawValue) -> Option<String> {
    changes.check(&"http://api/?q=open".parse().ok()?, None).ok()?;
    let mut stamps = Stamps::begin(None);
    stamps.watch(changes.stamp_of(record).ok()?.as_ref());
    stamps.end_page();
    let since = stamps.conclude(changes, None)?.since(changes)?;
    Some(changes.ask_from(&since)?.1)
}

/// Reads `/Date(1700000000000+0100)/`. The count is in UTC, whatever zone follows it.
fn dotnet_time(text: &str) -> Option<Timestamp> {
    let inner = text.strip_prefix("/Date(")?.strip_suffix(")/")?;
    let zone = inner.rfind(['+', '-']).filter(|at| *at > 0).unwrap_or(inner.len());
    Timestamp::from_millisecond(inner[..zone].parse().ok()?).ok()
}

fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(json: &str) -> Stamp {
        Stamp::parse(serde_json::from_str(json).unwrap()).unwrap()
    }

    fn scanned(seconds: i64, stamps: &[&str], old: Option<Watermark>) -> Watermark {
        let mut scan = Stamps { started: now() - seconds * SECOND, ..Stamps::default() };
        for json in stamps {
            scan.watch(Some(&stamp(json)));
            scan.end_page();
        }
        scan.conclude(&changes(), old).unwrap()
    }

    fn changes() -> Changes {
        Changes { since_param: Some("since".into()), ..Changes::new("updated") }
    }

    #[test]
    fn an_earlier_time_is_spelt_as_the_api_spells_it() {
        for (given, expected) in [
            (r#""2020-03-01T00:00:30Z""#, "2020-02-29T23:59:30Z"),
            (r#""2020-03-01T10:00:30.123456+05:30""#, "2020-03-01T09:59:30.000000+05:30"),
            (r#""2020-03-01T10:00:30.120-0800""#, "2020-03-01T09:59:30.000-0800"),
            (r#""2020-03-01 10:00:30""#, "2020-03-01 09:59:30"),
            (r#""2020-03-01""#, "2020-02-29"),
            (r#""Sun, 01 Mar 2020 10:00:30 +0000""#, "2020-03-01T09:59:30Z"),
            (r#""\/Date(1600000060000+0200)\/""#, "2020-09-13T12:26:40Z"),
            (r#""/Date(-60000)/""#, "1969-12-31T23:58:00Z"),
            ("1600000060", "1600000000"),
            (r#""1600000060.000200""#, "1600000000"),
            ("1600000060123", "1600000000123"),
        ] {
            let given = stamp(given);
            assert_eq!(given.moved_to(given.rank - 60 * SECOND).unwrap().text, expected);
        }
    }

    #[test]
    fn a_format_keeps_the_zone_that_the_api_writes() {
        let text = "updated >= '{since:%Y-%m-%d %H:%M}'";
        let filled = |json| stamp(json).fill_in(text).unwrap();
        assert_eq!(filled(r#""2020-03-01T10:07:30.120-0800""#), "updated >= '2020-03-01 10:07'");
        assert_eq!(filled("1600000060"), "updated >= '2020-09-13 12:27'");
    }

    #[test]
    fn a_later_run_asks_from_before_the_scan_began() {
        let mark = scanned(600, &["1600000000", "1600001000"], None);
        let since: i64 = mark.since(&changes()).unwrap().text.parse().unwrap();
        assert!((1600000330..=1600000340).contains(&since), "{since}");
    }

    #[test]
    fn the_overlap_ends_once_it_has_been_read_again_after_its_length() {
        let first = scanned(0, &["1600001000"], None);
        let soon = scanned(0, &["1600001000"], Some(first.clone()));
        assert_eq!(soon.since(&changes()).unwrap().text, "1600000940");
        let later =
            scanned(0, &["1600001000"], Some(Watermark { seen_at: now() - 61 * SECOND, ..first }));
        assert_eq!(later.since(&changes()).unwrap().text, "1600000999");
    }

    #[test]
    fn a_record_from_the_future_does_not_move_the_watermark() {
        let mark = scanned(0, &[r#""2020-03-01T10:00:00Z""#, r#""2999-01-01T00:00:00Z""#], None);
        assert!(mark.since(&changes()).unwrap().text.starts_with("2020-03-01T09:5"));
    }

    #[test]
    fn counters_in_no_order_are_trusted_only_as_far_as_the_first_page() {
        assert_eq!(scanned(0, &["700", "900", "800"], None).since(&changes()).unwrap().text, "600");
        assert_eq!(scanned(0, &["700", "800", "900"], None).since(&changes()).unwrap().text, "800");
    }
}
