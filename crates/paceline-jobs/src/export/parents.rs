//! The records of a file, each of which fills in the request for one list.

use std::path::PathBuf;

use indexmap::IndexMap;
use paceline::Paging;
use rusqlite::{Connection, params};
use serde_json::value::RawValue;
use url::Url;

use super::Export;
use super::record::Parent;
use crate::InputOptions;
use crate::digest::{Digest, digest};
use crate::error::{Result, at_line, bad_input, damaged};
use crate::sources::{self, Cells, cell};
use crate::template::{JsonTemplate, Template};

/// Exports one list, or one object, for each record of a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ForEach {
    /// The parents, in any format that an import reads.
    pub file: PathBuf,
    /// How to read it.
    pub input: InputOptions,
    /// A later run reads only the parents whose records are new or have changed.
    pub changed_only: bool,
}

/// The file's parents, in a temporary database, so that memory stays flat however many there are.
pub(super) struct Parents {
    db: Connection,
    url: Template,
    body: Option<JsonTemplate>,
    /// The columns that the request needs.
    names: Vec<String>,
    pub(super) count: u64,
    /// How many records lack a value that the request needs, and what the first lacks.
    keyless: u64,
    first_keyless: Option<(u64, String)>,
}

/// A parent, with its line in the file and a digest of its whole record.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) number: i64,
    pub(super) line: i64,
    pub(super) parent: Parent,
    pub(super) content: Digest,
}

impl ForEach {
    /// Every record of this file.
    pub fn new(file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), input: InputOptions::default(), changed_only: false }
    }
}

impl Parents {
    /// Reads and checks the whole file. A parent that comes twice counts once, as it was last.
    pub(super) fn read(export: &Export, for_each: &ForEach) -> Result<Self> {
        let url = Template::of_url(&export.url).map_err(bad_input)?;
        let body = export.paging.body.as_deref().map(JsonTemplate::of_whole_strings);
        let mut names: Vec<String> = Vec::new();
        for name in url.names().chain(body.iter().flat_map(JsonTemplate::names)) {
            if !names.iter().any(|known| known == name) {
                names.push(name.into());
            }
        }
        if names.is_empty() {
            return Err(bad_input(
                "with `for_each`, the URL needs a column in braces, such as {id}",
            ));
        }
        // An empty path is SQLite's name for a temporary file.
        let db = Connection::open("")?;
        db.execute_batch(
            "PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE parents (key BLOB UNIQUE, line INTEGER, json TEXT, content BLOB)",
        )?;
        let mut parents = Self { db, url, body, names, count: 0, keyless: 0, first_keyless: None };
        let spool = sources::spool_if_piped(&for_each.file)?;
        let file = spool.as_ref().map_or(&*for_each.file, |spool| spool.path());
        let layout =
            sources::read(file, &for_each.input, &mut |line, cells| match cells.is_empty() {
                true => Ok(()),
                false => parents.add(line, &cells),
            })?;
        let is_used =
            |column: &str| parents.names.iter().any(|name| sources::same_name(name, column));
        if let Some(rounded) = layout.rounded.iter().find(|it| is_used(&it.column)) {
            return Err(rounded.refusal(""));
        }
        parents.count =
            parents.db.query_row("SELECT count(*) FROM parents", [], |it| it.get::<_, i64>(0))?
                as u64;
        match &parents.first_keyless {
            Some((line, why)) if parents.count == 0 => Err(at_line(*line, why.clone())),
            _ => Ok(parents),
        }
    }

    /// Says which records have no list to ask for, if any.
    pub(super) fn describe_keyless(&self) -> Option<String> {
        let (line, why) = self.first_keyless.as_ref()?;
        let count = paceline_json::counted(self.keyless, "parent");
        Some(format!("Passing over {count} with no key. The first is on line {line}: {why}."))
    }

    fn add(&mut self, line: u64, cells: &Cells) -> Result<()> {
        let mut values = IndexMap::new();
        for name in &self.names {
            let is_usable = |value: &&RawValue| {
                paceline::RawJson::text(*value).is_some_and(|it| !it.is_empty())
            };
            let Some(value) = cell(cells, name).filter(is_usable) else {
                let known: Vec<_> = cells.keys().take(30).collect();
                let why = format!(
                    "{name} is blank or missing, and the request needs it; the record has {known:?}"
                );
                self.keyless += 1;
                self.first_keyless.get_or_insert((line, why));
                return Ok(());
            };
            values.insert(name, value);
        }
        let json = match values.len() {
            1 => values[0].to_owned(),
            _ => serde_json::value::to_raw_value(&values).map_err(damaged)?,
        };
        let parent = Parent::new(&json);
        self.url_for(&parent).map_err(|why| at_line(line, why))?;
        let content = digest(cells.iter().flat_map(|(name, value)| [name, value.get()]));
        let insert = "INSERT INTO parents VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET content = excluded.content";
        self.db.prepare_cached(insert)?.execute(params![
            parent.key,
            line as i64,
            json.get(),
            content
        ])?;
        Ok(())
    }

    /// The parent after the one with this number. The first comes after 0.
    pub(super) fn after(&self, number: i64) -> Result<Option<Row>> {
        let query =
            "SELECT rowid, line, json, content FROM parents WHERE rowid > ? ORDER BY rowid LIMIT 1";
        let mut query = self.db.prepare_cached(query)?;
        let mut rows = query.query([number])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let json = RawValue::from_string(row.get(2)?).map_err(damaged)?;
        Ok(Some(Row {
            number: row.get(0)?,
            line: row.get(1)?,
            parent: Parent::new(&json),
            content: row.get(3)?,
        }))
    }

    fn url_for(&self, parent: &Parent) -> Result<Url, String> {
        let texts = parent.texts();
        let value_of =
            |name: &str| texts.get(self.names.iter().position(|it| it == name)?).cloned();
        Url::parse(&self.url.fill(value_of)?).map_err(|cause| cause.to_string())
    }

    /// The URL of a parent's list, and the export's paging with its body filled in.
    pub(super) fn request_for(&self, parent: &Parent, paging: &Paging) -> Result<(Url, Paging)> {
        let value_of = |name: &str| match self.names.len() {
            1 => Some(parent.json.get().to_owned()),
            _ => paceline::RawJson::at(&*parent.json, name).map(|it| it.get().to_owned()),
        };
        let body = self.body.as_ref().map(|body| RawValue::from_string(body.fill(&value_of)));
        let paging = Paging { body: body.transpose().map_err(damaged)?, ..paging.clone() };
        Ok((self.url_for(parent).map_err(damaged)?, paging))
    }
}
