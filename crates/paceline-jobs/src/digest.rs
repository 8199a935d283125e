//! Hashes that stand for rows, files and secrets in stored formats.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The first half of a SHA-256 hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Digest(pub(crate) [u8; 16]);

/// Hashes parts so that no two different lists of them run together.
pub(crate) fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Digest {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    let whole = hash.finalize();
    Digest(std::array::from_fn(|index| whole[index]))
}

/// The name of the fact which says that a job wrote a file with these contents.
pub(crate) fn authorship(path: &Path) -> Option<String> {
    let mut file = File::open(path).ok()?;
    let (mut running, mut chunk) = (Digest::default(), Vec::new());
    while (&mut file).take(1 << 20).read_to_end(&mut chunk).ok()? > 0 {
        running = digest([&running.0[..], &chunk]);
        chunk.clear();
    }
    Some(format!("wrote {running}"))
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = [0; 32];
        hex::encode_to_slice(self.0, &mut text).expect("it has two digits for each byte");
        serializer.serialize_str(str::from_utf8(&text).expect("digits are text"))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let number = u128::from_str_radix(<&str>::deserialize(source)?, 16);
        number.map(|number| Self(number.to_be_bytes())).map_err(serde::de::Error::custom)
    }
}

impl ToSql for Digest {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(place)
    }
}

impl FromSql for Digest {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        FromSql::column_result(value).map(Self)
    }
}
