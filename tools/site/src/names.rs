//! The names of users, programs and mounts. A million rows hold only their hashes.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use views::export::Group;
use xxhash_rust::xxh3::xxh3_64;

/// What stands for a name that a log lacks.
pub const NONE: &str = "(none)";

/// The hash of a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub u64);

/// The hashes of a column of text.
pub fn hashes(group: &Group<'_>, column: &str) -> Result<Vec<Name>> {
    Ok(group.texts(column)?.iter().map(|text| Name(xxh3_64(text.as_ref()))).collect())
}

/// The text of each name.
#[derive(Default)]
pub struct Names(Mutex<FxHashMap<Name, String>>);

impl Names {
    /// The name of a text, which is kept.
    pub fn add(&self, text: &[u8]) -> Name {
        let name = Name(xxh3_64(text));
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(name).or_insert_with(|| String::from_utf8_lossy(text).into());
        name
    }

    /// The names in a column of text.
    pub fn column(&self, group: &Group<'_>, column: &str) -> Result<Vec<Name>> {
        let mut seen = FxHashSet::default();
        let name = |text: &[u8]| match Name(xxh3_64(text)) {
            name if seen.insert(name) => self.add(text),
            name => name,
        };
        Ok(group.texts(column)?.iter().map(AsRef::as_ref).map(name).collect())
    }

    pub fn text(&self, name: Name) -> String {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(&name).map(String::as_str).filter(|it| !it.is_empty()).unwrap_or(NONE).into()
    }
}
