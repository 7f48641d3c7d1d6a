//! Darshan's names under small numbers, and their order in the model.

use std::collections::HashMap;

use logfile::compare_paths;

use crate::darshan::decode::Names;

/// Stands for a record's id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameId(u32);

/// The names of a log.
pub struct NameOrder {
    ids: HashMap<u64, NameId>,
    names: Vec<Box<[u8]>>,
}

impl NameOrder {
    pub fn new(names: Names) -> Self {
        let named = names.into_iter().filter(|(_, name)| !name.is_empty());
        let (ids, names) = named.zip(0..).map(|((id, name), at)| ((id, NameId(at)), name)).unzip();
        NameOrder { ids, names }
    }

    /// The number of a record's id. An id without a name gets one that tells it from the others.
    pub fn intern(&mut self, id: u64) -> NameId {
        *self.ids.entry(id).or_insert_with(|| {
            self.names.push(format!("<record {id}>").into_bytes().into());
            NameId(self.names.len() as u32 - 1)
        })
    }

    /// The name of a record's id, if it has one.
    pub fn find(&self, id: u64) -> Option<&[u8]> {
        self.ids.get(&id).map(|&name| self.get(name))
    }

    pub fn get(&self, name: NameId) -> &[u8] {
        &self.names[name.0 as usize]
    }

    /// The order of the names that there are now.
    pub fn places(&self) -> Places {
        let mut sorted: Vec<_> = self.names.iter().zip(0..).collect();
        sorted.sort_unstable_by(|a, b| compare_paths(a.0, b.0));
        let mut places = vec![0; sorted.len()];
        for (equals, place) in sorted.chunk_by(|a, b| a.0 == b.0).zip(0..) {
            equals.iter().for_each(|&(_, at): &(_, usize)| places[at] = place);
        }
        Places(places)
    }
}

/// Each name's place in the model's order. Two ids with the same name have the same.
pub struct Places(Vec<u32>);

impl Places {
    pub fn of(&self, name: NameId) -> u32 {
        self.0[name.0 as usize]
    }
}
