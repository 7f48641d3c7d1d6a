//! Which file a descriptor is, where no hook saw it being opened.

use core::ffi::{CStr, c_int};

use super::{Facts, UNKNOWN_FOLDER, has_diverged};
use crate::descriptors::{self, Opened};
use crate::lane::{Busy, Lane};
use crate::segment::layout::SPECIAL;
use crate::segment::names::{Grow, Place};
use crate::sys::kernel::fs::{self, OFlags};
use crate::sys::{self, thread};

impl Busy {
    pub(in crate::calls) fn place_of_descriptor(&self, fd: c_int) -> Option<Place> {
        let descriptor = descriptors::get(fd).filter(|_| !has_diverged());
        let tag = descriptor.map(|descriptor| descriptor.tag());
        match tag.and_then(|tag| tag.file()?.name()) {
            Some((process, place)) => self.adopt(process, place),
            None => {
                let opened = self.identify(fd, &fs::fstat(sys::borrow(fd)?).ok()?);
                if !has_diverged()
                    && let Some(descriptor) = descriptors::force(fd)
                {
                    descriptor.learn(fd, tag.unwrap_or(descriptors::Tag(0)), opened);
                }
                Some(opened?.place)
            }
        }
    }

    /// Asks the kernel which file a descriptor is; none if its calls are not counted.
    #[cold]
    pub(in crate::calls) fn identify(&self, fd: c_int, stat: &fs::Stat) -> Option<Opened> {
        let facts = Facts::from(stat);
        if facts.kind() == SPECIAL {
            return None;
        }
        let mut link = *b"/proc/self/fd/0000000000\0";
        let digits = fd.checked_ilog10().unwrap_or(0) as usize + 1;
        (0..digits).for_each(|place| {
            link[13 + digits - place] = b'0' + (fd / 10i32.pow(place as u32) % 10) as u8
        });
        link[14 + digits] = 0;
        let link = CStr::from_bytes_until_nul(&link).ok()?;
        let names = self.names();
        let place = match self.follow_link(link, stat.st_nlink == 0) {
            _ if thread::current().in_runtime.get() => names.excluded()?,
            Some(place) => place,
            // Without `/proc`, or with too long a name, it is still the job's file.
            None if stat.st_nlink > 0
                && fs::readlinkat_raw(fs::CWD, link, &mut [0u8; 1]).is_err() =>
            {
                names.walk(names.root()?, UNKNOWN_FOLDER, Grow::IfRoom).down(1)
            }
            None => return None,
        };
        names.node(place).inspect(|node| facts.note_in(node));
        let appends =
            fs::fcntl_getfl(sys::borrow(fd)?).is_ok_and(|flags| flags.contains(OFlags::APPEND));
        Some(Opened { process: self.process, place, appends, is_new: false })
    }
}

/// Asks the kernel which file a descriptor is. The outer none: it is not open, or calls are not
/// being counted. The inner none: it is no file.
#[cold]
pub(in crate::calls) fn identify(fd: c_int) -> Option<Option<Opened>> {
    let stat = fs::fstat(sys::borrow(fd)?).ok()?;
    if Facts::from(&stat).kind() == SPECIAL {
        return Some(None);
    }
    Some(Lane::update()?.identify(fd, &stat))
}
