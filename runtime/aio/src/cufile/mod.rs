//! cuFile's handles, and what is counted on them.

pub mod batch;
pub mod stream;

use core::ffi::c_int;

use recorder::calls::handle::{Effect, File};
use sys::attributes::identity;
use sys::clock::Span;
use sys::registry::Registry;

use super::deferred::{Carrier, Request, forget_cursors};
pub use super::deferred::{End, Transfer};

/// The registered files by handle.
static HANDLES: Registry<Handle> = Registry::new();
/// The same by inode, since cuFile opens a file again for descriptors of its own.
static INODES: Registry<Handle> = Registry::new();

/// A registered file.
#[derive(Clone, Copy)]
pub struct Handle {
    id: u64,
    /// Its file system and its number there.
    inode: (u64, u64),
    /// Where its calls are counted.
    pub file: File,
}

impl Handle {
    /// Notes that `id` stands for `file`, which is open as `fd`.
    pub fn register(id: u64, file: File, fd: c_int) {
        // Closing the driver ends all handles, and their numbers come round again.
        Handle::forget(id);
        let handle = Handle { id, inode: identity(fd).unwrap_or_default(), file };
        HANDLES.insert(id, handle);
        INODES.insert(handle.inode.1, handle);
    }

    /// Notes that `id` stands for nothing any more.
    pub fn forget(id: u64) -> Option<Handle> {
        let handle = HANDLES.remove(id)?;
        INODES.entries(handle.inode.1).find(|entry| entry.value.id == id).map(|own| own.take());
        forget_cursors(id);
        Some(handle)
    }

    /// The file that `id` stands for.
    pub fn find(id: u64) -> Option<Handle> {
        HANDLES.get(id)
    }

    /// The registered file that a descriptor is open on.
    pub fn beneath(fd: c_int) -> Option<Handle> {
        let inode = identity(fd)?;
        INODES.entries(inode.1).map(|entry| entry.value).find(|handle| handle.inode == inode)
    }

    /// Counts a transfer that has returned with `result` bytes, or failed if that is negative.
    pub fn transferred(self, span: Span, transfer: Transfer, result: isize) {
        match u64::try_from(result) {
            Ok(bytes) => self.file.accessed(span, transfer.advance(self.id, bytes), bytes),
            Err(_) => _ = self.file.count(span, Effect::Failed(Some(transfer.direction))),
        }
    }

    fn request(self, transfer: Transfer, size: u64, carrier: Carrier) -> Request {
        Request::new(self.file, transfer.advance(self.id, size), size, carrier)
    }
}

/// Counts what is still in flight as it was requested. To be called before the image may end.
pub(super) fn settle_all() {
    batch::give_up_all();
    stream::give_up_all();
}
