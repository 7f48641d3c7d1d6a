//! The file records of all modules, kept without their zeros, since the model wants them in two
//! orders: by name for its records, and by rank for its totals.

use std::collections::BTreeMap;
use std::iter;

use anyhow::Result;
use logfile::{Job, Layer, Rank, Record, Table, TableBuilder};

use super::names::{NameId, NameOrder, Places};
use crate::decode::Archive;
use crate::layout::FILE_MODULES;
use crate::records::Codec;
use crate::units::known;

/// The words that have a bit for each field of any module.
const WORDS: usize = {
    let (mut most, mut at) = (0, 0);
    while at < FILE_MODULES.len() {
        let fields = FILE_MODULES[at].integers.len() + FILE_MODULES[at].floats.len();
        most = if fields > most { fields } else { most };
        at += 1;
    }
    most.div_ceil(64)
};

struct Row {
    name: NameId,
    rank: Option<Rank>,
    /// Its index among the codecs.
    codec: u8,
    /// A bit for each field that is not zero.
    present: [u64; WORDS],
    /// Where those fields' values begin.
    at: usize,
}

#[derive(Default)]
pub struct Files {
    codecs: Vec<Codec>,
    rows: Vec<Row>,
    values: Vec<u64>,
    bytes: BTreeMap<Layer, u64>,
    has_shared: bool,
    /// How many records were left out for mixing streams into POSIX.
    pub mixed: u64,
}

impl Files {
    pub fn read(archive: &Archive, names: &mut NameOrder) -> Result<Files> {
        let mut files = Files::default();
        for module in FILE_MODULES.iter().filter(|of| archive.section(of.module).is_some()) {
            let codec = files.codecs.len() as u8;
            files.codecs.push(Codec::new(module, module.module.version));
            let moved = ["BYTES_READ", "BYTES_WRITTEN"].map(|field| module.place(field));
            let bytes = files.bytes.entry(module.layer).or_default();
            for entry in archive.file_records(module) {
                let entry = entry?;
                if entry.body.is_mixed {
                    files.mixed += 1;
                    continue;
                }
                let (values, at, mut present) = (entry.body.values, files.values.len(), [0; WORDS]);
                for (place, &value) in values.iter().enumerate().filter(|(_, value)| **value != 0) {
                    present[place / 64] |= 1 << (place % 64);
                    files.values.push(value);
                }
                for &place in moved.iter().flatten() {
                    *bytes = bytes.saturating_add(known(values[place]));
                }
                files.has_shared |= entry.rank.is_none();
                let rank = entry.rank.or((archive.job.ranks == 1).then_some(Rank(0)));
                files.rows.push(Row { name: names.intern(entry.id)?, rank, codec, present, at });
            }
        }
        Ok(files)
    }

    /// Whether any record is of all ranks, as only those of an MPI job are.
    pub fn has_shared(&self) -> bool {
        self.has_shared
    }

    /// The bytes that each layer read and wrote.
    pub fn bytes_by_layer(&self) -> &BTreeMap<Layer, u64> {
        &self.bytes
    }

    fn decode(&self, row: &Row, job: &Job) -> (Record, u64) {
        let places = row.present.into_iter().enumerate().flat_map(|(word, mut bits)| {
            iter::from_fn(move || {
                let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
                bits &= bits - 1;
                Some(word * 64 + bit)
            })
        });
        let values = places.zip(self.values[row.at..].iter().copied());
        self.codecs[usize::from(row.codec)].decode(row.rank, values, job)
    }

    /// The model's records. `visit` sees each of Darshan's, before those of one name are joined.
    pub fn table(
        &self,
        names: &mut NameOrder,
        places: &Places,
        job: &Job,
        mut visit: impl FnMut(&Record),
    ) -> Result<Table<Record>> {
        let layer = |row: &Row| self.codecs[usize::from(row.codec)].module.layer;
        let key = |row: &Row| (places.of(row.name), layer(row), row.rank);
        let mut sorted: Vec<_> = self.rows.iter().map(|row| (key(row), row)).collect();
        sorted.sort_by_key(|&(key, _)| key);
        let mut table = TableBuilder::default();
        for equals in sorted.chunk_by(|a, b| a.0 == b.0) {
            let mut joined: Option<Record> = None;
            for &(_, row) in equals {
                let (mut record, former) = self.decode(row, job);
                record.name = names.get(row.name).to_vec();
                if former != 0 {
                    record.renamed_from = names.former(former)?;
                }
                visit(&record);
                match &mut joined {
                    Some(all) => all.add_counts(&record),
                    None => joined = Some(record),
                }
            }
            joined.iter().for_each(|record| table.push(record));
        }
        Ok(table.finish())
    }

    /// The records of single ranks, by rank and without names.
    pub fn by_rank(&self, job: &Job) -> impl Iterator<Item = Record> {
        let mut sorted: Vec<_> = self.rows.iter().filter(|row| row.rank.is_some()).collect();
        sorted.sort_by_key(|row| row.rank);
        sorted.into_iter().map(move |row| self.decode(row, job).0)
    }
}
