//! From what a call was given (a path, a folder's descriptor, any descriptor) to a place.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use logfile::Kind;
use rustix::fs::{self, FileType, OFlags};

use crate::descriptors::{self, Opened};
use crate::lane::{Busy, Lane};
use crate::process;
use crate::segment::layout::{EXAMINED, Node, SPECIAL};
use crate::segment::names::{Grow, Place};
use crate::sys::{self, arch, thread};

/// Stands for a folder whose name cannot be found out.
const UNKNOWN_FOLDER: &[u8] = b"/<unknown folder>";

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
            )
        });
        was_read.then(|| {
            // SAFETY: the kernel has copied the string, so it is readable up to its end.
            if self.text.is_null() { &[] } else { unsafe { CStr::from_ptr(self.text) }.to_bytes() }
        })
    }
}

/// What a `stat` says of a file.
#[derive(Clone, Copy)]
pub struct Facts {
    /// Its type and permissions.
    pub mode: u32,
    /// Its block size.
    pub block: u64,
}

impl Facts {
    /// What the kernel says of a descriptor.
    pub(super) fn of(fd: c_int) -> Option<Facts> {
        fs::fstat(sys::borrow(fd)?)
            .ok()
            .map(|stat| Facts { mode: stat.st_mode, block: stat.st_blksize as u64 })
    }

    /// The kind of a file whose calls are counted, or `SPECIAL`.
    pub(super) fn kind(self) -> u8 {
        match FileType::from_raw_mode(self.mode) {
            FileType::RegularFile => Kind::FILE.0,
            FileType::Directory => Kind::DIRECTORY.0,
            FileType::BlockDevice => Kind::BLOCK_DEVICE.0,
            FileType::Symlink => Kind::UNEXAMINED.0,
            _ => SPECIAL,
        }
    }

    /// Keeps them with the name, so that opening it needs no further system call.
    pub(super) fn note_in(self, node: &Node) {
        let block = (self.block as u32).min(EXAMINED - 1) | EXAMINED;
        // Other threads read these at every open, so they are written only when they change.
        if self.kind() != Kind::UNEXAMINED.0
            && (node.kind.get(), node.block.get()) != (self.kind(), block)
        {
            node.kind.set(self.kind());
            node.block.set(block);
        }
    }
}

/// The working folder's place, kept until a call changes it.
#[derive(Default)]
pub struct WorkingFolder {
    /// The place's bits, or zero, below a count of the changes.
    known: AtomicU64,
    /// Where the last change led by its text. It serves where the kernel has no name to give.
    reckoned: AtomicU64,
}

/// Set once libc may change the working folder by itself, as `nftw` can.
static FOLDER_MOVES_UNSEEN: AtomicBool = AtomicBool::new(false);
const CHANGES: u32 = 48;

/// To be called before libc may change the working folder by itself.
pub fn stop_caching_working_folder() {
    FOLDER_MOVES_UNSEEN.store(true, Relaxed);
}

impl WorkingFolder {
    pub(super) fn forget(&self) {
        let _ = self
            .known
            .fetch_update(SeqCst, SeqCst, |old| Some((old >> CHANGES).wrapping_add(1) << CHANGES));
    }
}

/// Counts nothing, but follows `real`, which changes the working folder to `path`.
///
/// # Safety
/// `real` must be given that path.
pub unsafe fn change_folder(path: Path, real: impl FnOnce() -> c_int) -> c_int {
    let known = process::running().filter(|_| descriptors::may_change());
    let before = known
        .and_then(|_| Lane::current())
        .and_then(|lane| Some((lane.process, lane.enter().working_folder()?)));
    let result = real();
    if result == 0
        && descriptors::may_change()
        && let Some(process) = process::running()
    {
        let reckoned =
            Lane::current().map(Lane::enter).zip(before).and_then(|(lane, (theirs, before))| {
                // SAFETY: the caller's promise.
                let text = unsafe { path.text_after(None) }?;
                match path.folder {
                    libc::AT_FDCWD if !text.starts_with(b"/") => {
                        Some(lane.names().walk(lane.adopt(theirs, before)?, text, Grow::IfRoom))
                    }
                    _ => lane.place_of(path.folder, text, Grow::IfRoom),
                }
            });
        process.working_folder.reckoned.store(reckoned.map_or(0, Place::bits), Relaxed);
        process.working_folder.forget();
    }
    result
}

/// Whether this is a `vfork` child whose descriptors and folder are no longer its parent's.
fn has_diverged() -> bool {
    process::vfork_parent().is_some() && thread::current().diverged.get()
}

impl Busy {
    /// The place of `text`, from `folder` if it is relative.
    #[inline]
    pub(super) fn place_of(&self, folder: c_int, text: &[u8], grow: Grow) -> Option<Place> {
        let names = self.names();
        if thread::current().in_runtime.get() {
            return names.excluded();
        }
        let start = match folder {
            _ if text.starts_with(b"/") => names.root(),
            libc::AT_FDCWD => self.working_folder(),
            _ => self.place_of_descriptor(folder),
        };
        let start =
            start.or_else(|| Some(names.walk(names.root()?, UNKNOWN_FOLDER, Grow::IfRoom)))?;
        Some(names.walk(start, text, grow))
    }

    #[inline]
    fn working_folder(&self) -> Option<Place> {
        let cache = &self.process.working_folder;
        let known = cache.known.load(Acquire);
        let cached = !FOLDER_MOVES_UNSEEN.load(Relaxed) && !has_diverged();
        Place::from_bits(known).filter(|_| cached).or_else(|| {
            let reckoned = || Place::from_bits(cache.reckoned.load(Relaxed));
            let place = self
                .ask_working_folder()
                .or_else(reckoned)
                .or_else(|| self.follow_link(c"/proc/self/cwd", true))?;
            if cached {
                let _ = cache.known.compare_exchange(known, known | place.bits(), AcqRel, Relaxed);
            }
            Some(place)
        })
    }

    #[cold]
    fn ask_working_folder(&self) -> Option<Place> {
        self.with_scratch(|buffer| {
            // SAFETY: the call writes at most the buffer's length.
            let len = unsafe {
                arch::syscall(libc::SYS_getcwd, [buffer.as_mut_ptr() as usize, buffer.len()])
            };
            self.place_of_absolute(buffer.get(..usize::try_from(len).ok()?.checked_sub(1)?)?)
        })
    }

    fn place_of_absolute(&self, path: &[u8]) -> Option<Place> {
        let names = self.names();
        // The kernel has other words for what has no path, and `memfd`s are memory.
        let is_file = path.starts_with(b"/") && !path.starts_with(b"/memfd:");
        if is_file { Some(names.walk(names.root()?, path, Grow::IfRoom)) } else { None }
    }

    fn follow_link(&self, link: &CStr, removed: bool) -> Option<Place> {
        self.with_scratch(|buffer| {
            let len = fs::readlinkat_raw(fs::CWD, link, &mut *buffer).ok()?;
            let path = &buffer[..len];
            self.place_of_absolute(
                path.strip_suffix(b" (deleted)").filter(|_| removed).unwrap_or(path),
            )
        })
    }

    pub(super) fn place_of_descriptor(&self, fd: c_int) -> Option<Place> {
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
    pub(super) fn identify(&self, fd: c_int, stat: &fs::Stat) -> Option<Opened> {
        let facts = Facts { mode: stat.st_mode, block: stat.st_blksize as u64 };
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
pub(super) fn identify(fd: c_int) -> Option<Option<Opened>> {
    let stat = fs::fstat(sys::borrow(fd)?).ok()?;
    if (Facts { mode: stat.st_mode, block: 0 }).kind() == SPECIAL {
        return Some(None);
    }
    Some(Lane::current()?.enter().identify(fd, &stat))
}
