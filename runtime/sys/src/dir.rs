//! The library's own files, by raw system calls and through open folders, so that no hook sees
//! them and no link planted along a path can steer them.

use alloc::string::String;
use alloc::vec::Vec;

pub use super::sharing::Sharing;
pub use super::words::{Reason, shown};
pub use crate::kernel::fd::OwnedFd as File;
use crate::kernel::fd::{AsFd, AsRawFd, BorrowedFd};
use crate::kernel::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, SeekFrom, Stat};
use crate::kernel::io;
pub use crate::kernel::io::{Errno, Result};
use crate::kernel::process::{Resource, Rlimit, getrlimit};
use crate::seccomp;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// `NONBLOCK`, so that a FIFO under one of our names cannot hold the job up.
const OWN_FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// An open folder.
pub struct Dir(File);

impl Dir {
    /// Opens a folder that the user named. It may be one that can be written but not listed.
    pub fn open(path: &[u8]) -> Result<Dir> {
        match fs::open(path, FOLDER, Mode::empty()) {
            Err(Errno::ACCESS) => fs::open(path, FOLDER | OFlags::PATH, Mode::empty()),
            other => other,
        }
        .map(Dir)
    }

    /// As [`Dir::open`], making the folder and its parents, as `sharing` says, if they are missing.
    pub fn make_for(path: &[u8], sharing: &Sharing) -> Result<Dir> {
        match Dir::open(path) {
            Err(Errno::NOENT) => {}
            Ok(folder) if !sharing.is_settled(path) => drop(folder),
            other => return other,
        }
        let refusal = sharing.make_folders(path);
        Dir::open(path).map_err(|error| refusal.unwrap_or(error))
    }

    /// Opens a folder inside that is this user's alone, and not a link.
    pub fn enter(&self, name: &str) -> Result<Dir> {
        Dir::private(self.as_fd(), name.as_bytes()).map(|(folder, _)| folder)
    }

    /// The same for the last component of `path`.
    pub fn enter_path(path: &[u8]) -> Result<Dir> {
        Dir::private(fs::CWD, path).map(|(folder, _)| folder)
    }

    fn private(parent: BorrowedFd<'_>, path: &[u8]) -> Result<(Dir, Stat)> {
        let folder = fs::openat(parent, path, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        let stat = fs::fstat(&folder)?;
        let private = stat.st_uid == super::uid() && stat.st_mode & 0o022 == 0;
        if private { Ok((Dir(folder), stat)) } else { Err(Errno::PERM) }
    }

    /// As [`Dir::enter`], making the folder if it is missing.
    pub fn make_private(&self, name: &str) -> Result<Dir> {
        match fs::mkdirat(&self.0, name, Mode::RWXU) {
            // The job's umask may have taken away bits that the library needs.
            Ok(()) => match Dir::private(self.as_fd(), name.as_bytes()) {
                Err(Errno::ACCESS) => {
                    fs::chmodat(&self.0, name, Mode::RWXU).and_then(|()| self.enter(name))
                }
                // Only if need be: it clears the setgid bit, by which a log gets its folder's
                // group.
                Ok((folder, stat)) if stat.st_mode & 0o700 != 0o700 => {
                    let _ = fs::fchmod(&folder, Mode::RWXU);
                    Ok(folder)
                }
                other => other.map(|(folder, _)| folder),
            },
            // A filter may forbid making what is there already.
            Err(Errno::EXIST | Errno::NOSYS) => self.enter(name),
            Err(error) => Err(error),
        }
    }

    /// The owner and the mode that a private folder gets in here. With `root_squash`, and on CIFS
    /// or FUSE, they may not be those that were asked for, and only making one shows which.
    pub fn private_rights(&self) -> Result<(u32, u32)> {
        let name = alloc::format!(".{:x}.probe", super::random());
        fs::mkdirat(&self.0, &name, Mode::RWXU)?;
        let stat = fs::statat(&self.0, &name, AtFlags::SYMLINK_NOFOLLOW);
        self.prune(&name);
        stat.map(|stat| (stat.st_uid, stat.st_mode))
    }

    /// Makes a new file that only this user can read.
    pub fn create(&self, name: &str) -> Result<File> {
        let mode = Mode::RUSR | Mode::WUSR;
        let flags = OWN_FILE | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        fs::openat(&self.0, name, flags, mode)
            .map(off_standard)
            .inspect(|file| _ = fs::fchmod(file, mode))
    }

    /// Opens a regular file of this user's.
    pub fn file(&self, name: &str, access: OFlags) -> Result<File> {
        self.own_file(name, access).map(|(file, _)| off_standard(file))
    }

    fn own_file(&self, name: &str, access: OFlags) -> Result<(File, Stat)> {
        let file = fs::openat(&self.0, name, OWN_FILE | access, Mode::empty())?;
        let stat = fs::fstat(&file)?;
        let ours = stat.st_uid == super::uid() && FileType::from_raw_mode(stat.st_mode).is_file();
        if ours { Ok((file, stat)) } else { Err(Errno::PERM) }
    }

    /// The contents of a regular file of this user's.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let (file, stat) = self.own_file(name, OFlags::RDONLY)?;
        read_as_far_as(&file, stat.st_size as usize, |_| stat.st_size as usize)
    }

    /// The length of a file inside.
    pub fn size(&self, name: &str) -> Result<u64> {
        Ok(fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?.st_size as u64)
    }

    /// The names inside that `wanted` accepts.
    pub fn list(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let note = |name: &str| {
            names.extend(wanted(name).then(|| name.into()));
            false
        };
        self.any(note).map(|_| names)
    }

    /// Whether `is_it` accepts a name inside. It reads no further than that one. The library's own
    /// names are all UTF-8.
    pub fn any(&self, mut is_it: impl FnMut(&str) -> bool) -> Result<bool> {
        fs::seek(&self.0, SeekFrom::Start(0))?;
        // Not on the stack, where each of its pages would be touched.
        let mut buffer = Vec::<u8>::with_capacity(8192);
        loop {
            let mut names = fs::getdents(&self.0, &mut buffer)?.peekable();
            if names.peek().is_none() {
                return Ok(false);
            }
            let mut names = names.filter_map(|name| name.to_str().ok());
            if names.any(|name| name != "." && name != ".." && is_it(name)) {
                return Ok(true);
            }
        }
    }

    /// Moves `name` to `new_name` in `target`, in place of what was there.
    pub fn rename(&self, name: &str, target: &Dir, new_name: &str) -> Result<()> {
        fs::renameat(&self.0, name, &target.0, new_name)
    }

    /// Removes a file.
    pub fn remove(&self, name: &str) -> Result<()> {
        fs::unlinkat(&self.0, name, AtFlags::empty())
    }

    /// Removes a folder if it is empty.
    pub fn prune(&self, name: &str) {
        let _ = fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR);
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A lock on a file or folder of this node. It is let go explicitly, since a child that another
/// thread forks meanwhile would otherwise keep it.
pub struct Locked<T: AsFd>(T);

impl<T: AsFd> Locked<T> {
    /// Locks `file` against all others, unless that would mean waiting.
    pub fn alone(file: T) -> Option<Self> {
        fs::flock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| Locked(file))
    }
}

impl<T: AsFd> core::ops::Deref for Locked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> Drop for Locked<T> {
    fn drop(&mut self) {
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}

/// Moves a file off a standard descriptor that the job has closed, and may still print to.
fn off_standard(file: File) -> File {
    let is_standard = file.as_raw_fd() <= 2;
    is_standard.then(|| io::fcntl_dupfd_cloexec(&file, 3).ok()).flatten().unwrap_or(file)
}

/// The largest file that this process may write. One byte more raises `SIGXFSZ`.
pub fn file_size_limit() -> u64 {
    match getrlimit(Resource::Fsize) {
        Rlimit { maximum: Some(0), .. } if seccomp::is_used() => listed_size_limit().unwrap_or(0),
        limit => limit.current.unwrap_or(u64::MAX),
    }
}

/// The same where a filter forbids the question.
#[cold]
fn listed_size_limit() -> Option<u64> {
    let limits = String::from_utf8(read_system_file("/proc/self/limits", 512)).ok()?;
    let soft = limits.split_once("Max file size")?.1.split_whitespace().next()?;
    if soft == "unlimited" { Some(u64::MAX) } else { soft.parse().ok() }
}

/// Makes an empty file `len` bytes long, with next to no blocks.
pub fn extend(file: &File, len: u64) -> Result<()> {
    match fs::ftruncate(file, len) {
        Err(Errno::NOSYS) => {
            fs::seek(file, SeekFrom::Start(len - 1)).and_then(|_| io::write(file, &[0])).map(drop)
        }
        other => other,
    }
}

/// Writes a new file from the pieces that `fill` hands over, closes it, and returns its length.
pub fn write_file(
    file: File,
    fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
) -> Result<u64> {
    let (limit, mut length) = (file_size_limit(), 0);
    fill(&mut |mut bytes| {
        length += bytes.len() as u64;
        if length > limit {
            return Err(Errno::FBIG);
        }
        while !bytes.is_empty() {
            bytes = &bytes[io::retry_on_intr(|| io::write(&file, bytes))?..];
        }
        Ok(())
    })?;
    file.close().map(|()| length)
}

/// Writes all of `bytes` at `offset`.
pub fn write_at(file: &File, mut bytes: &[u8], offset: u64) -> Result<()> {
    let end = offset + bytes.len() as u64;
    if end > file_size_limit() {
        return Err(Errno::FBIG);
    }
    while !bytes.is_empty() {
        let at = end - bytes.len() as u64;
        bytes = &bytes[io::retry_on_intr(|| io::pwrite(file, bytes, at))?..];
    }
    Ok(())
}

/// The first `limit` bytes of a system file, or nothing if it cannot be read.
pub fn read_system_file(path: &str, limit: usize) -> Vec<u8> {
    read_file(path.as_bytes(), limit).unwrap_or_default()
}

/// The first `limit` bytes of anyone's file.
pub fn read_file(path: &[u8], limit: usize) -> Result<Vec<u8>> {
    let file = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?;
    read_as_far_as(&file, limit.min(1024), |_| limit)
}

/// Reads a file to its end, or to the `limit` that follows from what has been read. There is room
/// for the `expected` bytes at first.
pub fn read_as_far_as(
    file: &File,
    expected: usize,
    limit: impl Fn(&[u8]) -> usize,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(expected);
    while let left @ 1.. = limit(&bytes).saturating_sub(bytes.len()) {
        bytes.reserve(1);
        let room = left.min(bytes.capacity() - bytes.len());
        let count = match io::read(file, &mut bytes.spare_capacity_mut()[..room]) {
            Ok(0) => break,
            Ok(count) => count,
            Err(Errno::INTR) => 0,
            Err(error) => return Err(error),
        };
        // SAFETY: the kernel has filled in so many more.
        unsafe { bytes.set_len(bytes.len() + count) };
    }
    Ok(bytes)
}
