//! What a reader will spend on a log. A few bytes can stand for very many rows, long names or bins,
//! so all that is decoded is charged against an amount that grows with the file's size.

use crate::container::Block;
use crate::{Error, Job, Loads, wire};

/// What any log may cost, and what each of its bytes adds. A real row has times in it, which do not
/// compress, and so costs under a tenth of what it adds.
const BASE: u64 = 32 << 20;
const PER_BYTE: u64 = 1024;
/// What a reader may keep for a row, besides its name.
const ROW: u64 = 128;
/// The largest section of rows. A writer closes one at 256 KiB, after the row that passes that.
const ROWS: u64 = 2 << 20;
const TRACE_ROWS: u64 = 8 << 20;
/// The largest section of one value: this, and so many times its size in the file.
const VALUE: u64 = 8 << 20;
const VALUE_PER_BYTE: u64 = 16;
/// What each byte of the calls on file systems may come to in memory.
const LOAD_PER_BYTE: u64 = 32;
/// The longest name: a path of as many components as are recorded, each as long as can be.
const NAME: usize = 1 << 20;
/// The most bytes of a job's command, and of its other texts, which tables repeat in each row.
const COMMAND: usize = 256 << 10;
const WORD: usize = 4 << 10;

/// What is left to spend, roughly in bytes of memory.
#[derive(Debug)]
pub struct Allowance(Option<u64>);

impl Allowance {
    /// For data that its reader wrote itself, and must not lose.
    pub const UNLIMITED: Allowance = Allowance(None);

    /// For a file of `length` bytes, which anyone may have made.
    pub fn for_file(length: usize) -> Allowance {
        Allowance(Some(PER_BYTE.saturating_mul(length as u64).saturating_add(BASE)))
    }

    /// What a name costs. A reader may copy each of the folders above it.
    #[inline]
    pub fn of_name(name: &[u8]) -> u64 {
        match name.len() {
            len @ ..=256 => len as u64,
            len @ ..=NAME => {
                let depth = name.iter().filter(|&&byte| byte == b'/').count() as u64;
                len as u64 * (1 + depth / 64)
            }
            _ => u64::MAX,
        }
    }

    /// Pays for a row that costs `weight` more than any does.
    #[inline]
    pub fn charge_row(&mut self, weight: u64) -> Result<(), Error> {
        self.charge(weight.saturating_add(ROW))
    }

    #[inline]
    fn charge(&mut self, cost: u64) -> Result<(), Error> {
        if let Some(left) = &mut self.0 {
            *left = left.checked_sub(cost).ok_or(Error::Excessive)?;
        }
        Ok(())
    }

    fn require(&self, holds: bool) -> Result<(), Error> {
        if holds || self.0.is_none() { Ok(()) } else { Err(Error::Excessive) }
    }

    /// Pays for a section of rows before it is unpacked, at `weight` for each byte.
    pub(crate) fn charge_rows(&mut self, block: &Block, weight: u64) -> Result<(), Error> {
        self.require(block.size() <= if weight == 0 { TRACE_ROWS } else { ROWS })?;
        self.charge(weight * block.size())
    }

    /// Pays for a section that holds one value, and decodes it.
    pub(crate) fn value<T: serde::de::DeserializeOwned>(
        &mut self,
        block: &Block,
    ) -> Result<T, Error> {
        self.require(block.size() <= VALUE + VALUE_PER_BYTE * block.packed_size())?;
        self.charge(block.size()).and_then(|()| block.value())
    }

    /// The same for the calls on file systems. A series of a few bytes takes a node of a tree.
    pub(crate) fn loads(&mut self, block: &Block) -> Result<Loads, Error> {
        self.charge(block.size() * LOAD_PER_BYTE)?;
        let loads: Loads = self.value(block)?;
        self.require(loads.0.keys().all(|it| it.path.len().max(it.fs_type.len()) <= 2 * WORD))?;
        if loads.is_sound() { Ok(loads) } else { Err(wire::MALFORMED) }
    }

    /// The same for a job.
    pub(crate) fn job(&mut self, block: &Block) -> Result<Job, Error> {
        let mut job: Job = self.value(block)?;
        self.require(job.allocation.texts().iter().all(|text| text.len() <= WORD))?;
        let scheduler =
            job.identity.scheduler.iter().flat_map(|it| [&it.name, &it.cluster, &it.job_id]);
        let mut words =
            scheduler.chain([&job.identity.user]).chain(job.mounts.iter().map(|it| &it.fs_type));
        let command: usize = job.command.arguments.iter().map(|word| word.len()).sum();
        self.require(command <= COMMAND && words.all(|word| word.len() <= WORD))?;
        drop(words);
        Ok(job)
    }
}
