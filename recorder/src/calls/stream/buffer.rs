//! What is known of the stream on a descriptor: its position, and where its buffer's pointers stood
//! after the last hook.
//!
//! The inlined `getc` and `putc` move those pointers without any call. So each hook first looks how
//! far they have moved since the last one, and counts that too. This holds only while one thread
//! has the stream to itself, since otherwise it may be another thread's hooked call that moved them.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use logfile::Direction;

use super::file::File;
use crate::sys::thread;

/// No thread has used the stream yet.
const NOBODY: usize = 0;
/// Threads use it at once.
const SEVERAL: usize = 1;

/// How a call shares its stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It takes the stream's lock, so other threads may be calling too.
    Locking,
    /// The caller has seen to it that no other thread is using the stream.
    Exclusive,
}

/// A stream's state. All zeros is that of a new one.
#[derive(Default)]
pub struct Buffer {
    /// The thread whose marks these are.
    owner: AtomicUsize,
    marks: [AtomicUsize; 2],
    /// One more than the position; zero while that is not known.
    position: AtomicU64,
    /// Bytes that were pushed back, and must not count again when they are read again.
    pushed_back: AtomicU64,
    /// The position up to which bytes were counted by comparing positions.
    claimed: AtomicU64,
    /// Set between `flockfile` and `funlockfile`.
    held: AtomicBool,
    /// Set once two threads have made locking calls.
    contended: AtomicBool,
    in_use: AtomicBool,
}

impl Buffer {
    /// For a new stream.
    #[inline]
    pub fn reset(&self) {
        if self.in_use.load(Relaxed) {
            [&self.owner, &self.marks[0], &self.marks[1]]
                .iter()
                .for_each(|word| word.store(0, Relaxed));
            [&self.position, &self.pushed_back, &self.claimed]
                .iter()
                .for_each(|word| word.store(0, Relaxed));
            [&self.held, &self.contended, &self.in_use]
                .iter()
                .for_each(|flag| flag.store(false, Relaxed));
        }
    }

    /// Whether a stream has used the descriptor.
    pub fn is_in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    /// Whether this thread's last call left the stream as it is now.
    #[inline(always)]
    pub fn is_as_left(&self, file: &File) -> bool {
        self.is_mine() && !self.has_moved(file)
    }

    /// Whether the pointers have moved since the last hook.
    #[inline(always)]
    pub fn has_moved(&self, file: &File) -> bool {
        let [read, write] = file.pointers();
        read != self.marks[0].load(Relaxed) || write != self.marks[1].load(Relaxed)
    }

    /// Whether threads use it at once, so that there is nothing to catch up with.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.owner.load(Relaxed) == SEVERAL
    }

    /// Whether the marks are this thread's.
    #[inline(always)]
    pub fn is_mine(&self) -> bool {
        self.owner.load(Relaxed) == thread::current().address()
    }

    /// Takes the stream for this thread if that is sound, and returns the bytes that were read and
    /// written inline since the last hook.
    pub fn catch_up(&self, file: &File, access: Access) -> [u64; 2] {
        let me = thread::current().address();
        self.in_use.store(true, Relaxed);
        let pointers = file.pointers();
        // Another thread gives up the owner's marks before its call moves the pointers. So if they
        // were seen to move, that is seen too.
        fence(Acquire);
        let marked = match (self.owner.load(Relaxed), access) {
            (owner, _) if owner == me => true,
            (owner, Access::Exclusive) => {
                self.owner.store(me, Relaxed);
                owner > SEVERAL
            }
            (NOBODY, _) if self.owner.compare_exchange(NOBODY, me, SeqCst, Relaxed).is_ok() => {
                false
            }
            _ => {
                self.contended.store(true, SeqCst);
                if !self.held.load(SeqCst) {
                    self.owner.store(SEVERAL, SeqCst);
                }
                return [0, 0];
            }
        };
        let moved = |direction: Direction| {
            let (mark, now) = (
                self.marks[direction as usize].swap(pointers[direction as usize], Relaxed),
                pointers[direction as usize],
            );
            let in_buffer = marked && mark != 0 && (file.base(direction)..=now).contains(&mark);
            if in_buffer && !file.is_wide() { (now - mark) as u64 } else { 0 }
        };
        Direction::BOTH.map(moved)
    }

    /// Notes where a call has left the pointers.
    #[inline(always)]
    pub fn mark(&self, file: &File) {
        if self.is_mine() {
            let [read, write] = file.pointers();
            self.marks[0].store(read, Relaxed);
            self.marks[1].store(write, Relaxed);
        }
    }

    /// Notes that this thread has taken the stream's lock, or is about to give it back.
    pub fn hold(&self, held: bool) {
        self.held.store(held, SeqCst);
        if !held && self.contended.load(SeqCst) {
            self.owner.store(SEVERAL, SeqCst);
        }
    }

    /// Moves the position on, and returns where it then is, if that is known.
    #[inline(always)]
    pub fn advance(&self, bytes: u64) -> Option<u64> {
        let before = self.position.load(Relaxed).checked_sub(1)?;
        if !self.is_mine() {
            return Some(
                self.position.fetch_add(bytes, Relaxed).wrapping_add(bytes).wrapping_sub(1),
            );
        }
        self.position.store(before.wrapping_add(bytes).wrapping_add(1), Relaxed);
        Some(before.wrapping_add(bytes))
    }

    /// Says where the stream is, or that this is not known.
    pub fn place_at(&self, position: Option<u64>) {
        self.position.store(position.map_or(0, |position| position.saturating_add(1)), Relaxed);
    }

    /// Notes a seek, which drops what was pushed back.
    pub fn sought(&self, position: Option<u64>) {
        self.place_at(position);
        self.pushed_back.store(0, Relaxed);
        self.claimed.store(0, Relaxed);
    }

    /// Notes that `bytes` were pushed back.
    pub fn push_back(&self, bytes: u64) {
        self.pushed_back.fetch_add(bytes, Relaxed);
    }

    /// The bytes between two positions, less those that another thread's call has counted.
    pub fn unclaimed(&self, before: u64, after: u64) -> u64 {
        let claimed = self.claimed.fetch_max(after, Relaxed);
        after.saturating_sub(if self.is_shared() { before.max(claimed) } else { before })
    }

    /// Those of `bytes` read that had not been read before.
    #[inline(always)]
    pub fn newly_read(&self, bytes: u64) -> u64 {
        match self.pushed_back.load(Relaxed) {
            0 => bytes,
            again => {
                self.pushed_back.store(again.saturating_sub(bytes), Relaxed);
                bytes.saturating_sub(again)
            }
        }
    }
}
