//! Establishes whether a list is oldest first or newest first, from the records themselves.

use paceline::RawJson;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// One step in a few records could be chance.
const FEWEST_STEPS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    OldestFirst,
    NewestFirst,
    Unknown,
}

/// How a member that grows with a record's age has moved over one whole scan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Trend {
    member: Option<String>,
    last: Option<String>,
    rises: u64,
    falls: u64,
    has_gaps: bool,
}

impl Trend {
    pub(super) fn watch(&mut self, record: &RawValue) {
        if self.member.is_none() && !self.has_gaps {
            self.member = birth_member(record);
        }
        let value = self.member.as_ref().and_then(|name| rank(record.at(name)?));
        self.has_gaps |= value.is_none();
        if let Some((last, value)) = self.last.as_ref().zip(value.as_ref()) {
            self.rises += u64::from(value > last);
            self.falls += u64::from(value < last);
        }
        self.last = value;
    }

    pub(super) fn order(&self) -> Order {
        match (self.has_gaps, self.rises, self.falls) {
            (false, FEWEST_STEPS.., 0) => Order::OldestFirst,
            (false, 0, FEWEST_STEPS..) => Order::NewestFirst,
            _ => Order::Unknown,
        }
    }
}

/// A time of creation, or else a counted id. A time of change would not do: edits move it.
fn birth_member(record: &RawValue) -> Option<String> {
    let members = record.members()?;
    let names = [
        "createdat",
        "created",
        "createdtime",
        "createdon",
        "datecreated",
        "insertedat",
        "triggeredat",
        "occurredat",
        "timestamp",
        "id",
    ];
    let fold = |name: &str| name.to_lowercase().replace('_', "");
    let named = |wanted: &&str| {
        members.iter().find(|(name, value)| fold(name) == *wanted && rank(value).is_some())
    };
    names.iter().find_map(named).map(|(name, _)| name.to_string())
}

/// A time or a whole number, as text that sorts as it does.
fn rank(value: &RawValue) -> Option<String> {
    let text = value.text()?;
    let time = || u128::try_from(text.parse::<jiff::Timestamp>().ok()?.as_nanosecond()).ok();
    Some(format!("{:040}", text.parse::<u128>().ok().or_else(time)?))
}
