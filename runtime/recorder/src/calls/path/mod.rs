//! From what a call was given (a path, a folder's descriptor, any descriptor) to a place.

mod descriptor;
mod facts;
mod folder;
mod links;

use core::ffi::{CStr, c_char, c_int};

use segment::layout::Node;
use segment::names::{Grow, Place};
use sys::hint::{rare, rarely};
use sys::thread;

use crate::process;
use crate::shard::Busy;
pub(super) use descriptor::identify;
pub use facts::Facts;
pub use folder::{change_folder, stop_caching_working_folder};
pub(super) use links::Seen;

/// Stands for a folder whose name cannot be found out.
const UNKNOWN_FOLDER: &[u8] = b"/<unknown folder>";

/// A place, with its node if it has one.
pub(super) type Named = (Place, Option<&'static Node>);

/// A path as a call was given it. The pointer may be bad, so it is read only after the real call
/// has shown that it is not.
#[derive(Clone, Copy)]
pub struct Path {
    /// The folder that a relative path starts from: a descriptor, or `AT_FDCWD`.
    pub folder: c_int,
    /// The path.
    pub text: *const c_char,
}

impl From<*const c_char> for Path {
    fn from(text: *const c_char) -> Path {
        Path { folder: libc::AT_FDCWD, text }
    }
}

impl From<(c_int, *const c_char)> for Path {
    fn from((folder, text): (c_int, *const c_char)) -> Path {
        Path { folder, text }
    }
}

impl Path {
    /// Its text, if a call that ended with `error` must have read that.
    ///
    /// # Safety
    /// The real call must have been given this path, as its first or only one if it failed.
    #[inline]
    pub(super) unsafe fn text_after<'a>(self, error: Option<c_int>) -> Option<&'a [u8]> {
        use libc::*;
        let was_read = error.is_none_or(|error| {
            matches!(
                error,
                ENOENT
                    | ENOTDIR
                    | EACCES
                    | EEXIST
                    | EISDIR
                    | ELOOP
                    | ENOTEMPTY
                    | EROFS
                    | ENOSPC
                    | EDQUOT
                    | EIO
                    | ESTALE
                    | ENODATA
                    | EXDEV
                    | EBUSY
                    | ETXTBSY
            )
        });
        was_read.then(|| {
            // SAFETY: the kernel has copied the string, so it is readable up to its end.
            if self.text.is_null() { &[] } else { unsafe { CStr::from_ptr(self.text) }.to_bytes() }
        })
    }
}

/// Whether this is a `vfork` child whose descriptors and folder are no longer its parent's.
#[inline(always)]
pub(super) fn has_diverged() -> bool {
    rarely(thread::current().diverged.get()) && process::vfork_parent().is_some()
}

impl Busy {
    /// The place of `text`, from `folder` if it is relative. Links are followed but for the last
    /// name.
    #[inline(never)]
    pub(super) fn place_of(
        &self,
        folder: c_int,
        text: &[u8],
        grow: Grow,
        seen: Seen,
    ) -> Option<Place> {
        Some(self.node_of(folder, text, grow, seen)?.0)
    }

    /// The same, with its node if it has one.
    #[inline(always)]
    pub(super) fn node_of(
        &self,
        folder: c_int,
        text: &[u8],
        grow: Grow,
        seen: Seen,
    ) -> Option<Named> {
        let names = self.names();
        if rarely(thread::current().in_runtime.get()) {
            return Some((names.excluded()?, None));
        }
        let (path, index) = ((self.start_for(folder, text)?, text), &self.process.name_index);
        let known = self.last_folder.recall(names, index, path, grow, seen.descriptor().is_some());
        known.or_else(|| {
            rare();
            let place = self.walk_anew(folder, path, grow, seen);
            Some((place, names.node(place)))
        })
    }

    #[inline(always)]
    fn start_for(&self, folder: c_int, text: &[u8]) -> Option<Place> {
        if text.starts_with(b"/") { self.names().root() } else { self.start_of(folder) }
    }

    #[inline(never)]
    fn start_of(&self, folder: c_int) -> Option<Place> {
        let names = self.names();
        let start = match folder {
            libc::AT_FDCWD => self.working_folder(),
            _ => self.place_of_descriptor(folder),
        };
        start.or_else(|| Some(names.walk(names.root()?, UNKNOWN_FOLDER, Grow::IfRoom)))
    }

    /// The place of a path that the kernel gave.
    fn place_of_absolute(&self, path: &[u8]) -> Option<Place> {
        let names = self.names();
        // The kernel has other words for what has no path, and `memfd`s are memory.
        let is_file = path.starts_with(b"/") && !path.starts_with(b"/memfd:");
        let place = names.walk(names.root().filter(|_| is_file)?, path, Grow::IfRoom);
        names.links().vouch_for(place);
        Some(place)
    }
}

/// What `/proc` calls a file that has been removed, without the word that says so.
fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}
