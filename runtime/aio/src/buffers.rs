//! The memory that a request reads or writes.

use logfile::Direction;
use recorder::calls::request::Work;
use recorder::calls::transfer::{Position, is_aligned};
use sys::peek;

/// The most buffers that the kernel takes in one vector.
const MAX_VECTOR: usize = 1024;

/// The memory of a transfer.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub len: u64,
    aligned: bool,
}

impl Buffers {
    pub fn one(address: u64, len: u64) -> Buffers {
        Buffers { len, aligned: is_aligned(address as *const u8) }
    }

    /// Those of an array of `iovec`s, which the kernel has not vouched for yet.
    pub fn vector(address: u64, count: u64) -> Buffers {
        let vector = peek::Reader::default().array::<[u64; 2]>(address as usize);
        let each = vector.take(MAX_VECTOR.min(count as usize));
        each.fold(Buffers::one(0, 0), |all, [base, len]| Buffers {
            len: all.len.saturating_add(len),
            aligned: all.aligned && is_aligned(base as *const u8),
        })
    }

    /// Their transfer at `offset`, where -1 is the open file's position, with `RWF_` flags.
    pub fn transfer(self, direction: Direction, offset: i64, flags: u32) -> Work {
        let appends = direction == Direction::Write && flags & libc::RWF_APPEND as u32 != 0;
        let position = match (offset, appends) {
            (-1, false) => Position::Current,
            (-1, true) => Position::Moved,
            (_, false) => Position::At(offset),
            (_, true) => Position::End,
        };
        Work::Transfer { direction, position, aligned: self.aligned }
    }
}
