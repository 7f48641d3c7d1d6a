//! A reduction's log, written as it streams in, so that rank 0 needs no room for it.

use alloc::vec::Vec;

use job::Destination;
use logfile::{Job, Part, Profile, container};
use sys::dir::Errno;

use super::failure::Failure;
use super::visits::{Delivery, at_address};
use crate::reduce::Sink;

/// So many bytes are collected for one visit to the log folder.
const BATCH: usize = 1 << 20;

/// The log of a reduction that is under way. Dropped, it leaves nothing behind.
pub struct StreamingWriter<'a> {
    destination: &'a Destination,
    id: u64,
    job: Job,
    version: u32,
    /// What is yet to be written.
    pending: Vec<u8>,
    /// How much is written, or why no more will be.
    written: Result<u64, Failure>,
    has_draft: bool,
}

impl<'a> StreamingWriter<'a> {
    /// Begins the log of the reduction `id`. `head` has all that is in no table.
    pub fn begin(destination: &'a Destination, id: u64, mut head: Profile) -> StreamingWriter<'a> {
        head.parts = [Part { id, ..Part::default() }].into();
        head.job.mounts.append(&mut job::mounts());
        let (version, pending) = (head.version(), head.to_bytes());
        StreamingWriter {
            destination,
            id,
            job: head.job,
            version,
            pending,
            written: Ok(0),
            has_draft: false,
        }
    }

    /// Puts the log in its place. Unless that gives `Delivery::Written`, the ranks must keep their
    /// data, and the log may or may not come to have the reduction.
    pub fn finish(mut self) -> Result<Delivery, Failure> {
        let delivered = self.flush(true);
        self.has_draft &= delivered.is_err();
        delivered
    }

    fn flush(&mut self, is_last: bool) -> Result<Delivery, Failure> {
        let (offset, mut bytes) = (self.written.clone()?, core::mem::take(&mut self.pending));
        let (StreamingWriter { destination, id, job, .. }, end) =
            (&*self, offset + bytes.len() as u64);
        let header = container::header_as(self.version, end);
        if offset == 0 {
            bytes[..header.len()].copy_from_slice(&header);
        }
        let result = at_address(destination, job.identity.key, |address| {
            let draft = address.draft(*id);
            match offset {
                0 => address.folder.create(&draft, &|sink| sink(&bytes))?,
                _ => address.folder.write(&draft, offset, &|sink| sink(&bytes))?,
            }
            // This also syncs it, which a short job on one node is spared.
            if is_last && (offset > 0 || job.ranks > 1 && destination.nodes != 1) {
                address.folder.write(&draft, 0, &|sink| sink(&header))?;
            }
            let name = if is_last { address.deliver_reduction(&draft, *id, job)? } else { None };
            Ok(Delivery::of(address, name))
        });
        // A folder that hangs is not asked again. `recover` removes the draft.
        self.has_draft = !matches!(result, Err(Failure::Folder(_, Errno::TIMEDOUT)));
        self.written = result.as_ref().map(|_| end).map_err(Failure::clone);
        result
    }
}

impl Sink for StreamingWriter<'_> {
    fn append(&mut self, sections: &[u8]) {
        if self.written.is_ok() {
            self.pending.extend_from_slice(sections);
        }
        if self.pending.len() >= BATCH {
            let _ = self.flush(false);
        }
    }
}

impl Drop for StreamingWriter<'_> {
    fn drop(&mut self) {
        let (id, key) = (self.id, self.job.identity.key);
        if self.has_draft {
            let _ = at_address(self.destination, key, |it| Ok(it.folder.remove(&it.draft(id))?));
        }
    }
}
