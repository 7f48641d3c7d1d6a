//! Files that are served by a preload which comes before this library, and so takes their calls.

use core::ffi::c_int;

use logfile::{Gap, Layer};
use segment::layout::SPECIAL;
use sys::attributes;
use sys::clock::{self, Span};

use super::Outcome;
use super::open::Request;
use super::path::Facts;
use crate::shard::Shard;
use crate::{descriptors, process};

/// What a descriptor is watched with if a preload before this library serves it. No file has that
/// mark.
const SERVED_AHEAD: u64 = 0;

/// Follows `real`, an open by a preload that comes before this library, and counts it if that has
/// not passed it on to the hooks. Its calls on names and streams are not seen, so the log is
/// incomplete.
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
