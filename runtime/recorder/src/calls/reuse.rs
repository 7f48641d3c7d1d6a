//! Descriptors that inline system calls close and then reuse. No hook sees either, so the calls on
//! the new file are counted under the old one.
//!
//! Comparing inodes shows that, but takes a system call, which is too dear for every close. So the
//! descriptors that are open when the image ends are checked, and a sample of those closed before.

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use logfile::Gap;
use sys::attributes::{self, Attributes};
use sys::kernel::fs::FileType;

use crate::descriptors::{self, Descriptor, Learnt};
use crate::process;

/// The sample has a process's first few files, and then one in so many.
const FIRST: u32 = 8;
const ONE_IN: u32 = 64;
/// The bit of a mark that puts its descriptor in the sample.
const SAMPLED: u64 = 1;
/// The bit of a file that was made as temporary ones are. All such are in the sample.
const TEMPORARY: u64 = 2;

/// How many files were opened only to be read, and how many others. Programs start by reading many,
/// so each sort has its own first few. An update that is lost only shifts the sample.
static CANDIDATES: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

/// What tells a regular file from others; zero for anything else, or if nothing does.
#[inline(always)]
pub(super) fn mark_of(found: &Attributes) -> u64 {
    let is_marked = found.device != 0 && FileType::from_raw_mode(found.mode).is_file();
    if is_marked { (found.inode ^ found.device.rotate_left(32)) << 2 } else { 0 }
}

/// Whether the next file would be among the first few.
pub(super) fn wants_more(is_read_only: bool) -> bool {
    CANDIDATES[usize::from(is_read_only)].load(Relaxed) < FIRST
}

/// Keeps the `mark` of a descriptor's file, and tells whether its close is to be checked.
pub(super) fn watch(learnt: Learnt, mark: u64, is_read_only: bool, is_temporary: bool) -> bool {
    if mark == 0 {
        return false;
    }
    let candidates = &CANDIDATES[usize::from(is_read_only)];
    let number = candidates.load(Relaxed);
    candidates.store(number.wrapping_add(1), Relaxed);
    let is_sampled = is_temporary || number < FIRST || number.is_multiple_of(ONE_IN);
    let bits = if is_temporary { SAMPLED | TEMPORARY } else { u64::from(is_sampled) * SAMPLED };
    learnt.descriptor.watch(learnt.tag, mark | bits);
    is_sampled
}

/// Checks a descriptor that is about to be closed, if it is in the sample. Tells whether it is
/// still that of a temporary file.
pub(super) fn closing(fd: c_int) -> bool {
    let has =
        |descriptor: &Descriptor, bit| descriptor.watched().is_some_and(|mark| mark & bit != 0);
    descriptors::get(fd).filter(|it| has(it, SAMPLED)).is_some_and(|descriptor| {
        check(fd, descriptor);
        has(descriptor, TEMPORARY)
    })
}

/// Checks all descriptors, before the image may end.
pub(super) fn ending() {
    if process::running().is_some() && process::vfork_parent().is_none() {
        descriptors::all().for_each(|(fd, descriptor)| _ = check(fd, descriptor));
    }
}

/// Makes the log say so if `fd` has become another file.
fn check(fd: c_int, descriptor: &Descriptor) -> Option<()> {
    let tag = descriptor.tag();
    let mark =
        descriptor.watched().map(|mark| mark & !(SAMPLED | TEMPORARY)).filter(|&mark| mark != 0)?;
    // A forked child leaves what it inherited to its parent.
    tag.file()?.name().filter(|(owner, _)| process::is_current(owner))?;
    let now = mark_of(&attributes::at(fd, c"").ok()?);
    // Another thread's close changes the tag before it frees the number. A guest's descriptors are
    // not the table's.
    (now != mark && descriptor.tag() == tag && !process::is_guest()).then(|| {
        descriptor.watch(tag, now);
        process::admit_gap(Gap::ReusedDescriptor)
    })
}
