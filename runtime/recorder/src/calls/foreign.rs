//! File systems that live in another preload, as those of DAOS and UnifyFS do. Their descriptors are
//! numbers that the kernel does not know, or stand-ins such as a copy of `/dev/null`. The open's path
//! names the file, and the descriptor table keeps its position, as for any other.

use core::ffi::c_int;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Gap, Kind, Layer};
use segment::layout::{EXAMINED, Node, SPECIAL, rule};
use segment::links::Standing;
use segment::names::{Names, Place};
use sys::clock::{self, Span};
use sys::hint::rarely;
use sys::{attributes, thread};

use super::Outcome;
use super::open::Request;
use super::path::Facts;
use crate::descriptors::{self, OpenFile};
use crate::process;
use crate::shard::Shard;

interpose::real! {
    fn next_seek = lseek(fd: c_int, offset: i64, whence: c_int) -> i64;
}

/// The last number that a call was made on although neither the table nor the kernel knew it.
static STRANGER: AtomicI32 = AtomicI32::new(-1);

/// What a descriptor is watched with if a preload before this library serves it. No file has that mark.
const SERVED_AHEAD: u64 = 0;

/// Follows `real`, an open by a preload that comes before this library, and counts it if that has not
/// passed it on to the hooks. Its calls on names and streams are not seen, so the log is incomplete.
///
/// # Safety
/// `real` must be given the request's path.
pub unsafe fn open_ahead<R: Outcome>(
    request: Request,
    descriptor: impl Fn(R) -> c_int,
    real: impl FnOnce() -> R,
) -> R {
    let start = clock::now();
    let result = real();
    let span = Span::since(start);
    if result.failed() || process::vfork_parent().is_some() {
        return result;
    }
    let fd = sys::keeping_errno(|| descriptor(result));
    let counted = || descriptors::get(fd).filter(|known| known.tag().file().is_some());
    if counted().is_some() {
        return result;
    }
    if let Some(shard) = Shard::update() {
        // SAFETY: the caller's promise.
        unsafe {
            match request.layer {
                Layer::STDIO => shard.opened::<true>(&request, fd, span),
                _ => shard.opened::<false>(&request, fd, span),
            }
        }
    }
    // The kernel's own files get their other calls passed on, or show in the kernel's totals.
    let is_stand_in = |found: attributes::Attributes| {
        Facts::from(&found).kind() == SPECIAL || found.links == Some(0)
    };
    if let Some(known) = counted().filter(|_| attributes::of(fd).ok().is_none_or(is_stand_in)) {
        known.watch(known.tag(), SERVED_AHEAD);
        process::admit_gap(Gap::ForeignFileSystem);
    }
    result
}

/// Whether the calls on `fd` are taken by a preload before this library.
#[inline]
pub fn is_served_ahead(fd: c_int) -> bool {
    descriptors::get(fd).and_then(|known| known.watched()) == Some(SERVED_AHEAD)
}

/// Notes that such a preload has been asked to copy `old`, and has returned `new`.
pub fn copied_ahead(old: c_int, new: c_int) {
    if let Some(copy) = descriptors::get(new).filter(|_| is_served_ahead(old)) {
        copy.watch(copy.tag(), SERVED_AHEAD);
    }
}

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

/// Notes that a call on such a number has moved bytes. A preload has done that, and nothing tells to
/// which file.
#[cold]
#[inline(never)]
pub(super) fn stranger_moved_bytes() {
    process::admit_gap(Gap::ForeignFileSystem);
}
