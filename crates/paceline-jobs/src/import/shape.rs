//! Turns a row into a request's URL and JSON.

use std::str::FromStr;

use indexmap::IndexMap;
use paceline::RawJson;
use serde_json::value::RawValue;

use crate::sources::{Cells, cell, same_name};
use crate::template::{JsonTemplate, Template, quoted};

/// How rows become JSON objects. By default each cell is a member, under its column's name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Shape {
    /// A column, and its name in the JSON. Dots in that name nest it.
    pub renames: Vec<(String, String)>,
    /// A column, and what its text stands for.
    pub types: Vec<(String, Type)>,
    /// Columns that are left out.
    pub omitted: Vec<String>,
    /// Whether dots in columns' own names nest them too.
    pub nest: bool,
    /// The text that stands for null.
    pub null: Option<String>,
}

/// What a cell's text stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    /// Text, even where a JSON input has a number.
    String,
    /// A number, with its digits kept.
    Number,
    /// True or false, yes or no, 1 or 0.
    Bool,
    /// A list of strings, separated by commas or semicolons.
    List,
    /// Any JSON.
    Json,
}

enum Node {
    Leaf(String),
    Object(IndexMap<String, Node>),
}

fn setting<'a, T>(settings: &'a [(String, T)], column: &str) -> Option<&'a T> {
    settings.iter().find(|(name, _)| same_name(name, column)).map(|(_, setting)| setting)
}

impl Shape {
    /// Every column that a setting names.
    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        let renamed = self.renames.iter().map(|(column, _)| column);
        renamed
            .chain(self.types.iter().map(|(column, _)| column))
            .chain(&self.omitted)
            .map(String::as_str)
    }

    fn json_of(&self, column: &str, value: &RawValue) -> Result<String, String> {
        match setting(&self.types, column) {
            _ if self.null.is_some() && value.text().as_deref() == self.null.as_deref() => {
                Ok("null".into())
            }
            Some(kind) => kind.convert(value).map_err(|why| format!("{column} {why}")),
            None => Ok(value.get().into()),
        }
    }

    /// The template, filled in from a row.
    pub(super) fn fill(&self, template: &JsonTemplate, cells: &Cells) -> Result<String, String> {
        let json_of = |name: &str| cell(cells, name).map(|value| self.json_of(name, value));
        template.names().into_iter().filter_map(json_of).try_for_each(|json| json.map(drop))?;
        Ok(template.fill(&|name| json_of(name)?.ok()))
    }

    /// The row's JSON, and how many of its members are null.
    pub(super) fn body(&self, cells: &Cells) -> Result<(String, u64), String> {
        let (mut root, mut nulls) = (IndexMap::new(), 0);
        for (column, value) in
            cells.iter().filter(|(column, _)| !self.omitted.iter().any(|it| same_name(it, column)))
        {
            let json = self.json_of(column, value)?;
            nulls += u64::from(json == "null");
            let placed = match setting(&self.renames, column) {
                Some(name) => place(&mut root, name.split('.'), json),
                None if self.nest => {
                    place(&mut root, column.splitn(32, '.').collect::<Vec<_>>().into_iter(), json)
                }
                None => place(&mut root, [column.as_str()].into_iter(), json),
            };
            placed.ok_or_else(|| {
                format!("{column} would take the place of another column in the JSON")
            })?;
        }
        let mut body = String::new();
        Node::Object(root).write(&mut body);
        Ok((body, nulls))
    }
}

fn place<'a>(
    mut object: &mut IndexMap<String, Node>,
    mut path: impl DoubleEndedIterator<Item = &'a str>,
    json: String,
) -> Option<()> {
    let last = path.next_back()?;
    for name in path {
        match object.entry(name.into()).or_insert(Node::Object(IndexMap::new())) {
            Node::Object(inner) => object = inner,
            Node::Leaf(_) => return None,
        }
    }
    object.insert(last.into(), Node::Leaf(json)).is_none().then_some(())
}

impl Node {
    fn write(&self, out: &mut String) {
        match self {
            Self::Leaf(json) => out.push_str(json),
            Self::Object(members) => {
                out.push('{');
                for (index, (name, node)) in members.iter().enumerate() {
                    out.extend([if index > 0 { "," } else { "" }, &quoted(name), ":"]);
                    node.write(out);
                }
                out.push('}');
            }
        }
    }
}

impl Type {
    fn convert(self, value: &RawValue) -> Result<String, String> {
        let Some(whole) = value.text() else {
            return Ok(value.get().into());
        };
        let text = whole.trim();
        let shown: String = text.chars().take(40).collect();
        let json = |text| serde_json::from_str::<&RawValue>(text).ok();
        match self {
            Self::String => Ok(quoted(&whole)),
            Self::Number => json(text.strip_prefix('+').unwrap_or(text))
                .filter(|json| json.get().starts_with(|c: char| c == '-' || c.is_ascii_digit()))
                .map(|json| json.get().into())
                .ok_or(format!("is {shown:?}, not a plain number such as -1234.5")),
            Self::Bool => match text.to_lowercase().as_str() {
                "true" | "yes" | "y" | "1" => Ok("true".into()),
                "false" | "no" | "n" | "0" => Ok("false".into()),
                _ => Err(format!("is {shown:?}, not true or false")),
            },
            Self::List => {
                let items = text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty());
                Ok(format!("[{}]", items.map(quoted).collect::<Vec<_>>().join(",")))
            }
            Self::Json => json(text).map(RawJson::compact).ok_or(format!("is {shown:?}, not JSON")),
        }
    }
}

impl FromStr for Type {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, &'static str> {
        Ok(match name {
            "string" => Self::String,
            "number" => Self::Number,
            "bool" | "boolean" => Self::Bool,
            "list" => Self::List,
            "json" => Self::Json,
            _ => return Err("the type is string, number, bool, list or json"),
        })
    }
}

/// The URL with each `{column}` filled in and escaped.
pub(super) fn fill_url(template: &Template, cells: &Cells) -> Result<String, String> {
    template.fill(|column| Some(cell(cells, column)?.text()?.into()))
}
