//! Pairs the items of a batch's answer with the rows that were sent.

use std::collections::HashMap;

use paceline::RawJson;
use serde_json::value::RawValue;

/// Text this long is not an id or a count that matches a row's value by chance.
const DISTINCTIVE: usize = 6;

/// Each result's row: by a value that it echoes, by a stated place, or else by order.
pub(super) fn pair<'a>(
    rows: &[&RawValue],
    results: &[&'a RawValue],
    by_order: bool,
) -> Option<Vec<(usize, &'a RawValue)>> {
    let (echoes, in_range) = (Echoes::of(rows), |index: &usize| *index < rows.len());
    let places: Vec<Option<usize>> = results
        .iter()
        .map(|it| echoes.row_of(it).or_else(|| stated_place(it)).filter(in_range))
        .collect();
    let is_in_order = results.len() == rows.len()
        && places.iter().enumerate().all(|(index, place)| place.is_none_or(|place| place == index));
    let places: Vec<usize> = match by_order && is_in_order {
        true => (0..rows.len()).collect(),
        false => places.into_iter().collect::<Option<_>>()?,
    };
    Some(places.into_iter().zip(results.iter().copied()).collect())
}

fn stated_place(result: &RawValue) -> Option<usize> {
    let number = |name| result.at(name)?.get().parse::<usize>().ok();
    let pointer =
        || result.at("source.pointer")?.text()?.split('/').find_map(|step| step.parse().ok());
    number("index").or_else(|| number("row")?.checked_sub(1)).or_else(pointer)
}

/// The row that each value belongs to, under its member's name, and under no name if it is
/// distinctive. A value that two rows share belongs to neither.
struct Echoes(HashMap<(String, String), Option<usize>>);

impl Echoes {
    fn of(rows: &[&RawValue]) -> Self {
        let mut owners = HashMap::new();
        for (index, row) in rows.iter().enumerate() {
            for key in keys(row) {
                let owner = owners.entry(key).or_insert(Some(index));
                owner.take_if(|owner| *owner != index);
            }
        }
        Self(owners)
    }

    /// The one row whose values the result repeats. Distinctive values are asked first.
    fn row_of(&self, result: &RawValue) -> Option<usize> {
        let keys = keys(result);
        let sole_owner = |is_named: bool| {
            // A result's own `status` or `type` is no echo, whatever a row says.
            let usable = keys.iter().filter(|(name, _)| {
                name.is_empty() != is_named && !["status", "type", "index"].contains(&name.as_str())
            });
            let mut owners = usable.filter_map(|key| *self.0.get(key)?);
            let first = owners.next()?;
            owners.all(|owner| owner == first).then_some(first)
        };
        sole_owner(false).or_else(|| sole_owner(true))
    }
}

fn keys(json: &RawValue) -> Vec<(String, String)> {
    fn collect(name: &str, json: &RawValue, depth: u32, keys: &mut Vec<(String, String)>) {
        if let Some(text) = json.text().filter(|text| text.len() <= 256) {
            let is_distinctive = text.len() >= DISTINCTIVE
                && text.contains(['@', '-', '_', ' ', '.'])
                && text.parse::<f64>().is_err();
            keys.extend(
                (is_distinctive && name != "status").then(|| (String::new(), text.to_lowercase())),
            );
            keys.push((name.into(), text.into()));
        } else if depth < 4 {
            json.items()
                .into_iter()
                .flatten()
                .for_each(|item| collect(name, item, depth + 1, keys));
            json.members()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| collect(&name, value, depth + 1, keys));
        }
    }
    let mut keys = Vec::new();
    collect("value", json, 0, &mut keys);
    keys
}
