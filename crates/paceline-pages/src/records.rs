//! Finds a page's records, and what tells them apart.

use std::collections::HashSet;

use paceline_json::RawJson;
use paceline_json::{Concept, Phrase};
use serde_json::value::RawValue;

use crate::types::id_at;
use crate::view::{Field, View};

/// Where a page's records are.
pub(crate) enum Place {
    At(String),
    /// The page has no list.
    Nowhere,
    /// Any of these could be it.
    Ambiguous(Vec<String>),
}

/// `resource` is the last name in the URL's path.
pub(crate) fn find_records(view: &View, resource: &Phrase) -> Place {
    if view.body.is_array() && !view.fields.iter().any(|field| field.path == "[1]") {
        return Place::At(String::new());
    }
    let is_named = |field: &Field| field.words == *resource && !field.is_links();
    let is_akin = |field: &Field| shares_stem(&field.words, resource);
    let is_usual = |field: &Field| field.words.ends_in(Concept::Records);
    let mut lists: Vec<&Field> =
        view.fields.iter().filter(|field| field.value.is_array()).collect();
    lists.retain(|field| {
        is_named(field) || !(field.words.ends_in(Concept::OtherList) || field.is_links())
    });
    if let Some(list) = lists.iter().find(|field| is_named(field) && field.value.is_blank())
        && !lists
            .iter()
            .any(|field| !field.value.is_blank() && (is_named(field) || is_usual(field)))
    {
        return Place::At(list.path.clone());
    }
    lists
        .retain(|field| is_named(field) || is_usual(field) || !is_among_keyed_records(view, field));
    // Some APIs list each record's id beside the records themselves.
    let has_objects = lists.iter().any(|field| field.holds_objects());
    let is_filled = |field: &&Field| match has_objects {
        true => field.holds_objects() || (field.words.is(Concept::Records) && field.holds_arrays()),
        false => !field.value.is_blank(),
    };
    let (filled, empty): (Vec<&Field>, Vec<&Field>) = lists.into_iter().partition(is_filled);
    let has_ids = |field: &Field| {
        field.value.items().is_some_and(|items| find_id(&items, resource, &[]).is_some())
    };
    let is_relay = |field: &Field| matches!(field.name.as_str(), "edges" | "nodes");

    // An empty list with the expected name beats a stray one, but it may not beat other records.
    let expected_empty = empty.iter().find(|it| {
        it.value.is_blank() && (is_named(it) || it.words.is(Concept::Records) || is_akin(it))
    });
    // A setting such as the order comes as a list of one, or lies further in than the records.
    let is_stray = |field: &Field, records: &Field| {
        let is_one = field.value.items().is_some_and(|items| items.len() == 1);
        !has_ids(field) && (is_one || depth(field) > depth(records))
    };
    let stands_alone =
        |list: &Field| filled.iter().all(|it| it.path == list.path || is_stray(it, list));
    let tests: [&dyn Fn(&Field) -> bool; 5] =
        [&is_named, &|it| it.words.is(Concept::Records), &is_akin, &is_usual, &|it| {
            has_ids(it) && stands_alone(it)
        }];
    for (rank, test) in tests.into_iter().enumerate() {
        match filled.iter().copied().filter(|field| test(field)).collect::<Vec<_>>()[..] {
            [] => {}
            _ if rank >= 2 && expected_empty.is_some() => break,
            [only] => return Place::At(only.path.clone()),
            [first, second]
                if is_relay(first) && is_relay(second) && first.parent == second.parent =>
            {
                return Place::At(first.path.clone());
            }
            [first, second, ..] if rank < 2 && depth(first) < depth(second) => {
                return Place::At(first.path.clone());
            }
            _ => {}
        }
    }
    match (&filled[..], expected_empty, &empty[..]) {
        ([], Some(list), _) | ([], None, [list]) | ([list], None, _) => {
            Place::At(list.path.clone())
        }
        (_, Some(list), _) if !has_objects || stands_alone(list) => Place::At(list.path.clone()),
        (_, Some(list), _)
            if is_akin(list) && !filled.iter().any(|it| is_akin(it) || is_usual(it)) =>
        {
            Place::At(list.path.clone())
        }
        ([], None, _) => Place::Nowhere,
        _ => Place::Ambiguous(
            filled.iter().chain(expected_empty).map(|field| field.path.clone()).collect(),
        ),
    }
}

/// Whether a name starts or ends with the noun of another, in the singular or the plural.
fn shares_stem(name: &Phrase, other: &Phrase) -> bool {
    let stem = |word: &str| word.trim_end_matches(['s', 'e', 'i', 'y']).to_owned();
    let noun = stem(other.last());
    noun.len() > 2 && (stem(name.first()) == noun || stem(name.last()) == noun)
}

/// Whether a list is part of records that are keyed by id: a field of one, or an index of them.
fn is_among_keyed_records(view: &View, list: &Field) -> bool {
    let names = |object: &RawValue| -> Vec<String> {
        object.members().into_iter().flatten().map(|(name, _)| name.into()).collect()
    };
    let ends = [0].into_iter().chain(list.path.match_indices('.').map(|(at, _)| at));
    ends.filter_map(|end| view.body.at(&list.path[..end])?.members()).any(|members| {
        let objects: Vec<_> = members.iter().filter(|(_, value)| value.is_object()).collect();
        let [(_, first), others @ ..] = &objects[..] else { return false };
        let is_shared = |name: &String| others.iter().all(|(_, it)| names(it).contains(name));
        !others.is_empty()
            && objects.len() + 1 >= members.len()
            && names(first).iter().any(is_shared)
    })
}

/// The object that holds the records under their ids, if the list at `path` has only stubs of them.
pub(crate) fn indexed_by(view: &View, path: &str) -> Option<String> {
    let stub = view.body.at(path)?.at("[0]")?;
    let (id, length) = (stub.at("id")?.text()?, stub.members()?.len());
    let is_fuller = |record: &RawValue| record.members().is_some_and(|it| it.len() >= length);
    let holds_record = |object: &RawValue| {
        object.members().into_iter().flatten().any(|(key, it)| key == id && is_fuller(it))
    };
    let mut members = view.body.members().filter(|_| length <= 2)?.into_iter();
    members.find(|(_, object)| holds_record(object)).map(|(name, _)| name.into())
}

/// Whether an object holds nothing, apart from what describes the answer itself.
pub(crate) fn is_bare_envelope(body: &RawValue) -> bool {
    body.members().is_some_and(|members| {
        members
            .iter()
            .all(|(name, it)| it.is_blank() || Phrase::of(name).ends_in(Concept::AboutAnswer))
    })
}

fn depth(field: &Field) -> usize {
    field.path.len() - field.name.len()
}

/// The names of the cells, if the records are arrays and the page has a list of as many names.
pub(crate) fn find_columns(view: &View, records: &[&RawValue]) -> Vec<String> {
    let Some(width) = records.first().and_then(|record| record.items()).map(|cells| cells.len())
    else {
        return Vec::new();
    };
    let names = |field: &Field| {
        let name =
            |column: &RawValue| Some(column.at("name").unwrap_or(column).text()?.into_owned());
        field.value.items()?.into_iter().map(name).collect::<Option<Vec<_>>>()
    };
    let lists = view.fields.iter().filter(|field| field.words.is(Concept::Columns));
    lists.filter_map(names).find(|names| names.len() == width).unwrap_or_default()
}

/// The path of what tells these records apart, if anything does, and whether that is a guess.
pub(crate) fn find_id(
    records: &[&RawValue],
    resource: &Phrase,
    columns: &[String],
) -> Option<(String, bool)> {
    let first = records.first()?;
    let mut members: Vec<(String, Phrase)> = columns
        .iter()
        .enumerate()
        .map(|(at, name)| (format!("[{at}]"), Phrase::of(name)))
        .collect();
    let own = first.members().unwrap_or_default();
    members.extend(own.iter().map(|(name, _)| (name.to_string(), Phrase::of(name))));
    // Relay's `node` and FHIR's `resource` wrap the record, beside at most a cursor or a URL.
    if let Some((wrapper, inner)) =
        own.iter().find(|(_, value)| value.is_object()).filter(|_| own.len() <= 3)
    {
        let is_wrapper = own.len() == 1 || matches!(&**wrapper, "node" | "resource" | "data");
        let inner = inner.members().filter(|_| is_wrapper).unwrap_or_default();
        members
            .extend(inner.iter().map(|(name, _)| (format!("{wrapper}.{name}"), Phrase::of(name))));
    }
    let is_unique = |path: &str| {
        let ids: Option<HashSet<_>> = records.iter().map(|record| id_at(path, record)).collect();
        !path.contains(',') && ids.is_some_and(|ids| ids.len() == records.len())
    };
    let mut ids =
        members.iter().filter(|(_, words)| words.ends_in(Concept::Id)).collect::<Vec<_>>();
    let is_own = |words: &Phrase| is_own_id(words, resource);
    // `id` before `uuid`, and both before `order_id` in a list of orders.
    ids.sort_by_key(|(_, words)| (words.count(), words.as_str() != "id"));
    if let Some((path, _)) = ids.iter().find(|(path, words)| is_own(words) && is_unique(path)) {
        return Some((path.clone(), false));
    }
    // One level down, only the list's own name shows whose id it is, as `info.run_id` does in `runs`.
    let is_named_for_list = |words: Phrase| {
        words.count() == 2 && words.ends_in(Concept::Id) && !words.has("object") && is_own(&words)
    };
    for (outer, value) in &own {
        for (name, _) in value.members().unwrap_or_default() {
            let path = format!("{outer}.{name}");
            if is_named_for_list(Phrase::of(&name)) && is_unique(&path) {
                return Some((path, true));
            }
        }
    }
    // Any other, such as `user_id`, may be unique on this page by chance. A time makes it safer.
    let (path, _) = ids.iter().find(|(path, _)| is_unique(path))?;
    let created = members.iter().find(|(path, words)| {
        words.mentions(Concept::Created)
            && !words.has("by")
            && records.iter().all(|record| id_at(path, record).is_some())
    });
    Some((created.map_or_else(|| path.clone(), |(created, _)| format!("{path},{created}")), true))
}

/// Whether a name that ends like an id's is the record's own, and not that of one that it refers to.
fn is_own_id(words: &Phrase, resource: &Phrase) -> bool {
    words.iter().rev().nth(1).is_none_or(|kind| {
        kind == "object"
            || (words.count() == 2 && resource.last().starts_with(kind.trim_end_matches('y')))
    })
}

/// The name of a record's own id, if it has one.
pub(crate) fn find_own_id(record: &RawValue, resource: &Phrase) -> Option<String> {
    let is_id = |name: &str| {
        let words = Phrase::of(name);
        words.ends_in(Concept::Id) && is_own_id(&words, resource)
    };
    let mut members = record.members()?.into_iter();
    members.find(|(name, value)| is_id(name) && value.text().is_some()).map(|(name, _)| name.into())
}

/// The members that differ between two reads of the same records, if the others still tell them apart.
pub(crate) fn find_volatile(before: &[Box<RawValue>], after: &[Box<RawValue>]) -> Vec<String> {
    let names: Vec<String> = before
        .first()
        .and_then(|it| it.members())
        .into_iter()
        .flatten()
        .map(|(name, _)| name.into())
        .collect();
    let column = |records: &[Box<RawValue>], name: &str| -> Vec<Option<String>> {
        records.iter().map(|record| record.at(name).map(RawJson::compact)).collect()
    };
    let (steady, volatile): (Vec<String>, Vec<String>) =
        names.into_iter().partition(|name| column(before, name) == column(after, name));
    let rows: HashSet<Vec<_>> = before
        .iter()
        .map(|record| steady.iter().map(|name| record.at(name).map(RawValue::get)).collect())
        .collect();
    let are_same_records =
        before.len() == after.len() && !steady.is_empty() && 2 * rows.len() > before.len();
    if are_same_records { volatile } else { Vec::new() }
}
