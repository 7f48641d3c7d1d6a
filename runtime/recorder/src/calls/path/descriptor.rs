//! Which file a descriptor is, where no hook saw it being opened.

use core::ffi::c_int;

use segment::layout::SPECIAL;
use segment::names::{Grow, Place};
use sys::attributes::{self, Attributes};
use sys::kernel::fs::{self, OFlags};
use sys::kernel::io::Errno;
use sys::thread;

use super::{Facts, UNKNOWN_FOLDER, has_diverged, without_deleted};
use crate::calls::{foreign, reuse};
use crate::descriptors::{self, Opened};
use crate::shard::{Busy, Shard};

impl Busy {
    pub(in crate::calls) fn place_of_descriptor(&self, fd: c_int) -> Option<Place> {
        let descriptor = descriptors::get(fd).filter(|_| !has_diverged());
        let tag = descriptor.map(|descriptor| descriptor.tag());
        match tag.and_then(|tag| tag.file()?.name()) {
            Some((process, place)) => self.adopt(process, place),
            None => {
                let opened = self.identify(fd, &attributes::of(fd).ok()?);
                if !has_diverged()
                    && let Some(descriptor) = descriptors::force(fd)
                {
                    descriptor.learn(fd, tag.unwrap_or(descriptors::Tag(0)), opened);
                }
                Some(opened?.place)
            }
        }
    }

    /// The new place of the file that `fd` was opened on at `place`, if a call that passed no hook
    /// has renamed it. Rust's `tempfile`, and so safetensors, makes such calls.
    #[cold]
    pub(in crate::calls) fn follow_unseen_rename(&self, fd: c_int, place: Place) -> Option<Place> {
        let old = self.names().written_name(place)?;
        let new = self.with_scratch(|buffer| {
            let path = attributes::name(fd, buffer).filter(|&it| without_deleted(it) == it)?;
            // NFS and FUSE hide a file that is removed while it is open.
            let name = segment::last_folder::split(path).1;
            let is_hidden = name.starts_with(b".nfs") || name.starts_with(b".fuse_hidden");
            (name != old && !is_hidden).then(|| self.place_of_absolute(path))?
        })?;
        self.names().renamed(place, new, sys::clock::now());
        Some(if self.names().written_name(place).is_none() { new } else { place })
    }

    /// Asks the kernel which file a descriptor is; none if its calls are not counted.
    #[cold]
    pub(in crate::calls) fn identify(&self, fd: c_int, found: &Attributes) -> Option<Opened> {
        let (facts, names) = (Facts::from(found), self.names());
        if facts.kind() == SPECIAL {
            return None;
        }
        let named = self.with_scratch(|buffer| {
            let name = attributes::name(fd, buffer)?;
            let is_removed = found.links.is_none_or(|links| links == 0);
            Some(self.place_of_absolute(if is_removed { without_deleted(name) } else { name }))
        });
        let place = match named {
            _ if thread::current().in_runtime.get() => names.excluded()?,
            Some(place) => place?,
            None if found.links == Some(0) => return None,
            // Without `/proc`, or with too long a name, it is still the job's file.
            None => names.walk(names.root()?, UNKNOWN_FOLDER, Grow::IfRoom).down(1),
        };
        names.node(place).inspect(|node| facts.note_in(node));
        let appends =
            fs::fcntl_getfl(sys::borrow(fd)?).is_ok_and(|flags| flags.contains(OFlags::APPEND));
        Some(Opened { process: self.process, place, appends, is_new: false })
    }
}

/// Asks the kernel which file a descriptor is, and returns that with its mark for [`reuse`]. The
/// outer none: it is not open, or calls are not being counted. The inner none: it is no file.
#[cold]
pub(in crate::calls) fn identify(fd: c_int) -> Option<(Option<Opened>, u64)> {
    let found = attributes::of(fd);
    if matches!(found, Err(Errno::BADF)) {
        foreign::unknown_to_kernel(fd);
    }
    if matches!(found, Err(Errno::NOSYS)) {
        sys::seccomp::note_blindness();
    }
    let found = found.ok()?;
    if Facts::from(&found).kind() == SPECIAL {
        return Some((None, 0));
    }
    Some((Shard::update()?.identify(fd, &found), reuse::mark_of(&found)))
}
