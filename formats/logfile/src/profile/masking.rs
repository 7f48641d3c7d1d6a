//! Masking the secrets in a profile. Files whose names differ only in a secret become one.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem::take;

use secrets::Secrets;

use super::{combine_records, merge_records};
use crate::container::Block;
use crate::{
    Allocation, Allowance, Error, Job, Layout, Loads, Mount, Profile, Record, Row, Selections,
    Table, Trace, wire,
};

impl Job {
    /// Masks its command, its allocation and its mounts. `secrets` learns those of the command.
    pub fn mask(&mut self, secrets: &mut Secrets) {
        secrets.mask_arguments(&mut self.command.arguments);
        self.allocation.mask(secrets);
        if let Cow::Owned(masked) = self.with_mounts_masked(secrets) {
            *self = masked;
        }
    }

    pub(super) fn with_mounts_masked(&self, secrets: &Secrets) -> Cow<'_, Job> {
        if !self.mounts.iter().any(|mount| secrets.is_in_name(&mount.path, 0)) {
            return Cow::Borrowed(self);
        }
        let masked = |mut mount: Mount| {
            secrets.mask_name(&mut mount.path);
            mount
        };
        Cow::Owned(Job {
            mounts: self.mounts.iter().cloned().map(masked).collect(),
            ..self.clone()
        })
    }
}

impl Allocation {
    /// Masks its texts. A job that was given no name has its command for one.
    pub fn mask(&mut self, secrets: &mut Secrets) {
        for text in self.texts().into_iter().filter(|text| !text.is_empty()) {
            let mut words: Vec<Vec<u8>> = text.split(' ').map(Vec::from).collect();
            secrets.mask_arguments(&mut words);
            *text = String::from_utf8_lossy(&words.join(&b' ')).into();
        }
    }
}

impl Loads {
    pub(super) fn mask(&mut self, secrets: &Secrets) {
        if self.0.keys().any(|mount| secrets.is_in_name(&mount.path, 0)) {
            for (mut mount, load) in take(&mut self.0) {
                secrets.mask_name(&mut mount.path);
                self.0.entry(mount).or_default().merge(&load);
            }
        }
    }
}

impl Profile {
    /// Masks all that is in no table.
    pub fn mask_head(&mut self) {
        self.job.mask(&mut self.secrets);
        self.mask_paths();
        let programs = self.losses.killed.iter_mut().map(|process| &mut process.program);
        for name in programs.chain(self.losses.unfinished.iter_mut().map(|call| &mut call.file)) {
            self.secrets.mask_name(name);
        }
    }

    /// Masks its renames, and the mounts that it has calls on.
    pub fn mask_paths(&mut self) {
        self.loads.mask(&self.secrets);
        for (mut rename, at) in take(&mut self.renames).all {
            self.secrets.mask_name(&mut rename.from);
            self.secrets.mask_name(&mut rename.to);
            self.renames.add(rename, at);
        }
    }

    /// Masks the names in its tables. That decodes them all, so it is for a caller who has seen a
    /// secret in one.
    #[cold]
    pub fn mask_tables(&mut self) {
        let (secrets, world) = (&self.secrets, self.job.ranks);
        self.records = take(&mut self.records).reorder(
            |row| secrets.mask_name(&mut row.name) | secrets.mask_name(&mut row.renamed_from),
            |ours, theirs| combine_records(ours, theirs, world),
            |ours, theirs| merge_records(ours, theirs, world),
        );
        rename_rows(&mut self.layouts, |row| secrets.mask_name(&mut row.name), Layout::merge);
        rename_rows(
            &mut self.selections,
            |row| secrets.mask_name(&mut row.name),
            Selections::merge,
        );
        rename_rows(&mut self.traces, |row| secrets.mask_name(&mut row.name), Trace::merge);
    }

    /// Masks the names of its phases, and of the files that they and its lines name.
    pub fn mask_phases(&mut self) {
        if self.phases.is_empty() {
            return;
        }
        let masked = take(&mut self.phases).into_rows().map(|mut rank| {
            rank.mask(&self.secrets);
            rank
        });
        self.phases = masked.collect();
    }
}

/// Lets `rename` change the name of each row, and say whether it did.
pub(super) fn rename_rows<R: Row>(
    table: &mut Table<R>,
    rename: impl Fn(&mut R) -> bool,
    combine: fn(&mut R, &R),
) {
    let merge = |mut ours: Table<R>, theirs| {
        ours.merge(theirs, combine);
        ours
    };
    *table = take(table).reorder(rename, combine, merge);
}

/// A row that has the name of a file.
pub(super) trait Named: Row {
    fn name(&self) -> &[u8];

    fn former_name(&self) -> &[u8] {
        &[]
    }
}

impl Named for Record {
    fn name(&self) -> &[u8] {
        &self.name
    }

    fn former_name(&self) -> &[u8] {
        &self.renamed_from
    }
}

impl Named for Layout {
    fn name(&self) -> &[u8] {
        &self.name
    }
}

impl Named for Selections {
    fn name(&self) -> &[u8] {
        &self.name
    }
}

impl Named for Trace {
    fn name(&self) -> &[u8] {
        &self.name
    }
}

/// Looks for a secret in the names of tables, during the pass that checks them.
pub(super) struct Screen<'a> {
    /// Without them it looks for nothing.
    pub secrets: Option<&'a Secrets>,
    pub has_found: bool,
    pub allowance: Allowance,
}

impl Screen<'_> {
    /// As [`Table::from_blocks`].
    pub fn table<R: Named>(&mut self, blocks: Vec<Block>) -> Result<Table<R>, Error> {
        Table::from_blocks_with(blocks, &mut self.allowance, |row: &R, previous| {
            let Some(secrets) = self.secrets.filter(|_| !self.has_found) else { return };
            let follows = |name: &[u8], clean: &[u8]| {
                !name.is_empty()
                    && name != clean
                    && secrets.is_in_name(name, wire::shared_prefix(name, clean))
            };
            self.has_found = follows(row.name(), previous.map_or(&[], R::name))
                || follows(row.former_name(), row.name());
        })
    }
}
