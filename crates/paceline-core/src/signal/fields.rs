//! Vendor quota headers, read by the words in their names rather than from a list.
//!
//! A name holds an anchor (`ratelimit`, `daylimit`, `quota`), perhaps a field (`remaining`,
//! `reset`) and any other words. Headers whose other words agree describe one quota.

use http::HeaderMap;

use super::QuotaReport;
use super::report::MOST_QUOTAS;
use super::values::{Clock, Moment, bounded_count, count, duration, number};
use crate::Profile;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    /// No field word: the value is the limit, or holds several figures.
    Bare,
    Limit,
    Remaining,
    Used,
    Reset,
    ResetAfter,
    Window,
    Name,
    Cost,
}

/// The headers that describe one quota, or one list of quotas.
#[derive(Default)]
struct Group<'a> {
    words: Vec<&'a str>,
    /// `X-RateLimit-*` and `RateLimit-*` may describe different quotas.
    is_prefixed: bool,
    /// The anchor says "rate limit", so even a lone limit is not a page size.
    certain: bool,
    values: [Option<&'a str>; 9],
    /// A reset or window is in milliseconds.
    millis: [bool; 9],
}

pub(super) fn read(
    headers: &HeaderMap,
    clock: Clock,
    profile: &Profile,
    quotas: &mut Vec<QuotaReport>,
) {
    let mut groups: Vec<Group> = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| may_be_quota(name.as_str())) {
        let (Some(header), Ok(value)) = (Header::parse(name.as_str()), value.to_str()) else {
            continue;
        };
        let same =
            |group: &Group| group.words == header.words && group.is_prefixed == header.is_prefixed;
        let index = match groups.iter().position(same) {
            Some(index) => index,
            None if groups.len() == MOST_QUOTAS => continue,
            None => {
                groups.push(Group {
                    words: header.words,
                    is_prefixed: header.is_prefixed,
                    certain: header.certain,
                    ..Group::default()
                });
                groups.len() - 1
            }
        };
        groups[index].values[header.field as usize].get_or_insert(value);
        groups[index].millis[header.field as usize] = header.millis;
    }
    for group in &groups {
        group.add_quotas(clock, profile, quotas);
    }
}

/// Runs on every header of every response, so it is kept cheap.
pub(super) fn may_be_quota(name: &str) -> bool {
    name.as_bytes().windows(5).any(|word| word == b"limit" || word == b"quota")
}

struct Header<'a> {
    words: Vec<&'a str>,
    is_prefixed: bool,
    field: Field,
    certain: bool,
    millis: bool,
}

impl<'a> Header<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        // The commonest names need no taking apart.
        let usual = name.strip_prefix("x-ratelimit-").and_then(|field| match field {
            "limit" => Some(Field::Limit),
            "remaining" => Some(Field::Remaining),
            "reset" => Some(Field::Reset),
            _ => None,
        });
        if let Some(field) = usual {
            return Some(Self {
                words: Vec::new(),
                is_prefixed: true,
                field,
                certain: true,
                millis: false,
            });
        }
        let mut header = Self {
            words: Vec::new(),
            is_prefixed: false,
            field: Field::Bare,
            certain: name.contains("ratelimit") || name.contains("rate-limit"),
            millis: false,
        };
        let mut anchored = false;
        for word in name.split(['-', '_']) {
            match word {
                "rate" => {}
                "x" => header.is_prefixed = true,
                "ratelimit" | "limit" | "quota" if !anchored => anchored = true,
                _ if !anchored && word.ends_with("limit") => {
                    anchored = true;
                    let stem = word.trim_end_matches("limit").trim_end_matches("rate");
                    header.words.push(stem);
                }
                "limit" | "max" | "total" | "allowed" => header.field = Field::Limit,
                "remaining" | "left" | "available" => header.field = Field::Remaining,
                "used" | "usage" | "observed" | "consumed" => header.field = Field::Used,
                "count" if header.certain => header.field = Field::Used,
                "reset" | "resets" | "expiry" => header.field = Field::Reset,
                "after" | "in" if header.field == Field::Reset => header.field = Field::ResetAfter,
                "at" | "seconds" | "epoch" if header.field != Field::Bare => {}
                "ms" | "milliseconds" if header.field != Field::Bare => header.millis = true,
                "interval" | "window" | "period" | "duration" => header.field = Field::Window,
                "resource" | "bucket" | "name" if anchored => header.field = Field::Name,
                "cost" if anchored && header.field == Field::Bare => header.field = Field::Cost,
                // Waits, and fields that `ietf` reads.
                "after" | "retry" | "delay" | "wait" | "policy" | "partition" => return None,
                _ => header.words.push(word),
            }
        }
        anchored.then_some(header)
    }
}

impl Group<'_> {
    fn value(&self, field: Field) -> Option<&str> {
        self.values[field as usize]
    }

    fn add_quotas(&self, clock: Clock, profile: &Profile, quotas: &mut Vec<QuotaReport>) {
        let blank = self.blank(profile);
        match self.value(Field::Bare) {
            Some(pairs) if pairs.contains('/') => add_used_pairs(pairs, &blank, quotas),
            Some(members) if members.contains("limit=") || members.contains("remaining=") => {
                quotas.push(from_members(members, blank.clone(), clock));
            }
            _ => {}
        }
        let whole = |field| self.value(field)?.parse::<u64>().ok().map(|n| bounded_count(n as f64));
        if let (Some(limit), Some(remaining)) = (whole(Field::Limit), whole(Field::Remaining)) {
            let mut quota = QuotaReport { limit: Some(limit), remaining: Some(remaining), ..blank };
            quota.set_reset(self.reset(0, clock));
            return quotas.push(quota);
        }
        let stated = [Field::Remaining, Field::Used].map(|field| self.value(field).is_some());
        if self.certain || stated.contains(&true) {
            self.add_lists(blank, clock, quotas);
        }
    }

    /// A report that has the name, unit and window which the header names imply.
    fn blank(&self, profile: &Profile) -> QuotaReport {
        let words = || self.words.iter().copied();
        let name = self.value(Field::Name);
        let mut quota = match name {
            Some(name) => QuotaReport::named(name),
            None => QuotaReport::named(&words().collect::<Vec<_>>().join("-")),
        };
        if words().any(|word| word == "tokens") {
            let side = words().find(|word| matches!(*word, "input" | "output"));
            quota.unit = side.map_or("tokens".into(), |side| format!("{side}-tokens").into());
        } else if let Some(unit) = words().chain(name).find_map(|word| profile.unit_of(word)) {
            quota.unit = unit.to_owned().into();
        }
        let stated = self.seconds(Field::Window);
        quota.set_window(stated.or_else(|| words().find_map(window_named)));
        quota.cost = self.value(Field::Cost).and_then(count);
        quota
    }

    fn seconds(&self, field: Field) -> Option<f64> {
        let value = self.value(field)?;
        let per_second = if self.millis[field as usize] { 1e3 } else { 1.0 };
        let seconds = number(value).map(|number| number / per_second);
        seconds.or_else(|| duration(value).or_else(|| window_named(value)))
    }

    /// Reads fields that hold one figure for each of several windows, joined by position.
    fn add_lists(&self, blank: QuotaReport, clock: Clock, quotas: &mut Vec<QuotaReport>) {
        let limits = self.value(Field::Limit).or(self.value(Field::Bare));
        let mut limits = entries(limits);
        let mut remainders = entries(self.value(Field::Remaining));
        let used: Vec<Entry> = entries(self.value(Field::Used)).flatten().collect();
        for index in 0..MOST_QUOTAS {
            let (limit, remaining) = match (limits.next(), remainders.next()) {
                (None, None) => break,
                (limit, remaining) => (limit.flatten(), remaining.flatten()),
            };
            let window = limit.or(remaining).and_then(|entry| entry.window);
            let same_window = used.iter().find(|u| window.is_some() && u.window == window);
            let unused = same_window.or(used.get(index)).zip(limit);
            let unused = unused.map(|(used, limit)| (limit.figure - used.figure).max(0.0));
            let mut quota = blank.clone();
            quota.limit = limit.map(|entry| entry.figure);
            quota.remaining = remaining.map(|entry| entry.figure).or(unused);
            if window.is_some() {
                quota.set_window(window);
            }
            quota.set_reset(self.reset(index, clock));
            quotas.push(quota);
        }
    }

    fn reset(&self, index: usize, clock: Clock) -> Option<Moment> {
        let read = |field: Field| {
            let value = self.value(field)?;
            // An HTTP date has a comma of its own, so the whole value is tried first.
            let whole = clock.moment(value);
            let mut moment = match whole {
                Some(moment) => (index == 0).then_some(moment)?,
                None => clock.moment(value.split(',').nth(index)?)?,
            };
            if self.millis[field as usize] && moment.epoch.is_none() {
                moment.after /= 1e3;
            }
            Some(moment)
        };
        read(Field::ResetAfter).or_else(|| read(Field::Reset))
    }
}

#[derive(Clone, Copy)]
struct Entry {
    figure: f64,
    window: Option<f64>,
}

/// The members of `100`, `200,2000`, `100;w=60` or `20:1,100:120`.
fn entries(list: Option<&str>) -> impl Iterator<Item = Option<Entry>> {
    let members = list.into_iter().flat_map(|list| list.split(','));
    members.take(MOST_QUOTAS).map(|member| {
        if let Some(figure) = count(member) {
            return Some(Entry { figure, window: None });
        }
        let mut parts = member.split([';', ':']).map(str::trim);
        let figure = count(parts.next()?)?;
        let window = parts.find_map(|part| {
            let seconds = part.strip_prefix("w=").or(part.strip_prefix("window="));
            number(seconds.unwrap_or(part))
        });
        Some(Entry { figure, window })
    })
}

/// Reads `32/40` and `api-usage=1200/15000; per-app=40/250(…)`: used, then the size.
fn add_used_pairs(pairs: &str, blank: &QuotaReport, quotas: &mut Vec<QuotaReport>) {
    for pair in pairs.split([';', ',']).take(MOST_QUOTAS) {
        let pair = pair.split('(').next().unwrap_or(pair);
        let (name, figures) = pair.split_once('=').unwrap_or((&blank.name, pair));
        let (used, size) = figures.split_once('/').unwrap_or_default();
        if let (Some(used), Some(size)) = (count(used), count(size)) {
            quotas.push(QuotaReport {
                limit: Some(size),
                remaining: Some((size - used).max(0.0)),
                unit: blank.unit.clone(),
                ..QuotaReport::named(name.trim())
            });
        }
    }
}

/// Reads `limit=100, remaining=41, reset=12` and its variants.
fn from_members(members: &str, mut quota: QuotaReport, clock: Clock) -> QuotaReport {
    for (key, value) in members.split([';', ',']).filter_map(|m| m.split_once('=')) {
        match key.trim() {
            "limit" | "total" => quota.limit = count(value),
            "remaining" => quota.remaining = count(value),
            "reset" | "resets" => quota.set_reset(clock.moment(value)),
            _ => {}
        }
    }
    quota
}

/// The length in seconds of a window called `minute`, `daily` or `24hour`.
pub(crate) fn window_named(word: &str) -> Option<f64> {
    match word.strip_prefix("app").unwrap_or(word) {
        "s" | "sec" | "second" | "secondly" => Some(1.0),
        "m" | "min" | "minute" | "minutely" => Some(60.0),
        "h" | "hr" | "hour" | "hourly" => Some(3600.0),
        "d" | "day" | "daily" => Some(86_400.0),
        "week" | "weekly" => Some(7.0 * 86_400.0),
        "month" | "monthly" => Some(31.0 * 86_400.0),
        other if other.starts_with(|c: char| c.is_ascii_digit()) => duration(other),
        _ => None,
    }
}
