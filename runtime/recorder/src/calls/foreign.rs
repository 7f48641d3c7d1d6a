//! File systems that live in another preload, as those of DAOS and UnifyFS do. Their descriptors
//! are numbers that the kernel does not know, or stand-ins such as a copy of `/dev/null`. The
//! open's path names the file, and the descriptor table keeps its position, as for any other.

use core::ffi::c_int;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Gap, Kind};
use segment::layout::{EXAMINED, Node, rule};
use segment::links::Standing;
use segment::names::{Names, Place};
use sys::hint::rarely;
use sys::thread;

use crate::descriptors::{self, OpenFile};
use crate::process;

interpose::real! {
    fn next_seek = lseek(fd: c_int, offset: i64, whence: c_int) -> i64;
}

/// The last number that a call was made on although neither the table nor the kernel knew it.
static STRANGER: AtomicI32 = AtomicI32::new(-1);

/// Whether calls succeed in a folder that the kernel does not have.
pub(super) fn lies_in_preload(names: Names<'_>, folder: Place) -> bool {
    names.node(folder).is_some_and(|node| names.links().standing(node) == Standing::Foreign)
}

/// Notes what such a file is, by the `flags` of its open unless a `stat` has told.
pub(super) fn note_file(node: &Node, flags: c_int) {
    if node.block.get() & EXAMINED == 0 {
        node.kind.set(if flags & libc::O_DIRECTORY != 0 { Kind::DIRECTORY } else { Kind::FILE }.0);
        node.block.set(EXAMINED);
    }
    node.flags.set(node.flags.get() & !rule::LOOK_WANTED);
}

/// The offset of a transfer of `bytes` that has just returned, where the kernel has no position.
pub(super) fn offset(fd: c_int, file: &OpenFile, bytes: u64) -> Option<u64> {
    let by_count = file.position.fetch_add(bytes, Relaxed);
    if !file.appends.load(Relaxed) {
        return Some(by_count);
    }
    // Only the file system knows where its end was. What it does to answer is not the job's doing.
    let was_muted = thread::current().muted.replace(true);
    // SAFETY: this seek moves nothing, and takes any number.
    let position = sys::keeping_errno(|| unsafe { next_seek(fd, 0, libc::SEEK_CUR) });
    thread::current().muted.set(was_muted);
    u64::try_from(position).ok()?.checked_sub(bytes)
}

/// Notes that a call is about to be made on a number that no hook saw being opened, and that the
/// kernel does not know.
pub(super) fn unknown_to_kernel(fd: c_int) {
    STRANGER.store(fd, Relaxed);
}

/// Whether [`unknown_to_kernel`] has just been told of `fd`.
#[inline(always)]
pub(super) fn is_stranger(fd: c_int) -> bool {
    // The number may have been given to a pipe since.
    rarely(STRANGER.load(Relaxed) == fd)
        && descriptors::get(fd).is_none_or(|known| known.tag().is_unknown())
}

/// Notes that a call on such a number has moved bytes. A preload has done that, and nothing tells
/// to which file.
#[cold]
#[inline(never)]
pub(super) fn stranger_moved_bytes() {
    process::admit_gap(Gap::ForeignFileSystem);
}
