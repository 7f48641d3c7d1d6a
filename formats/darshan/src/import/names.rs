//! Darshan's names under small numbers, and their order in the model.

use std::collections::HashMap;

use anyhow::Result;
use logfile::{Allowance, compare_paths};

use crate::decode::Names;

/// Stands for a record's id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameId(u32);

/// The names of a log.
pub struct NameOrder {
    ids: HashMap<u64, NameId>,
    names: Vec<Box<[u8]>>,
    /// What is left for the rows that will repeat them.
    allowance: Allowance,
}

impl NameOrder {
    pub fn new(names: Names, allowance: Allowance) -> Self {
        let named = names.into_iter().filter(|(_, name)| !name.is_empty());
        let (ids, names) = named.zip(0..).map(|((id, name), at)| ((id, NameId(at)), name)).unzip();
        NameOrder { ids, names, allowance }
    }

    /// The number of a record's id. An id without a name gets one that tells it from the others.
    pub fn intern(&mut self, id: u64) -> Result<NameId> {
        let name = *self.ids.entry(id).or_insert_with(|| {
            self.names.push(format!("<record {id}>").into_bytes().into());
            NameId(self.names.len() as u32 - 1)
        });
        self.charge(name).map(|()| name)
    }

    /// Pays for one more row that has this name.
    pub fn charge(&mut self, name: NameId) -> Result<()> {
        Ok(self.allowance.charge_row(Allowance::of_name(&self.names[name.0 as usize]))?)
    }

    /// A copy of the name that a file had before, which is paid for.
    pub fn former(&mut self, id: u64) -> Result<Vec<u8>> {
        let Some(&name) = self.ids.get(&id) else { return Ok(Vec::new()) };
        self.charge(name).map(|()| self.get(name).to_vec())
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
