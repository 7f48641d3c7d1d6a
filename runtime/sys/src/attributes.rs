//! What the kernel already holds about the job's files. `fstat` makes a network file system ask its
//! servers, and Lustre every target of the file. Nothing here does.
//!
//! `statx` is told not to synchronise, and is asked for the type alone. The kernel fills in the
//! other fields all the same, as it has cached them. Where there is no `statx`, as before Linux
//! 4.11 or under an old container's filter, `ioctl`s stand in that the kernel answers for every
//! file system.

use core::ffi::{CStr, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::gate;
use crate::kernel::fd::BorrowedFd;
use crate::kernel::fs::{self, AtFlags, FileType, StatxAttributes, StatxFlags};
use crate::kernel::io::{Errno, Result};

const FIGETBSZ: usize = 2;
const FIONREAD: usize = 0x541b;
const FIOQSIZE: usize = 0x5460;

/// What a file system does when a name is looked up.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    /// It has no server.
    Local = 1,
    /// It may be Lustre, whose client keeps the names that were just looked up under a lock.
    Locking,
    /// It may ask a server each time.
    Remote,
}

/// A file's attributes. Without `statx`, a file or folder has only its type and the block size of
/// its file system, and zeros for the rest.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    /// Its type and permissions.
    pub mode: u32,
    /// Its block size.
    pub block: u64,
    /// Its file system.
    pub device: u64,
    /// Its number there.
    pub inode: u64,
    /// Its number of names.
    pub links: Option<u32>,
    /// The sort of its file system.
    pub storage: Option<Storage>,
    /// Its size.
    pub size: Option<u64>,
    /// Its user and group.
    pub owner: (u32, u32),
    /// The seconds and nanoseconds of its last change.
    pub changed: (u64, u64),
}

impl From<fs::Stat> for Attributes {
    fn from(stat: fs::Stat) -> Attributes {
        Attributes {
            mode: stat.st_mode,
            block: stat.st_blksize as u64,
            device: stat.st_dev,
            inode: stat.st_ino,
            links: Some(stat.st_nlink as u32),
            storage: None,
            size: Some(stat.st_size as u64),
            owner: (stat.st_uid, stat.st_gid),
            changed: (stat.st_ctime as u64, stat.st_ctime_nsec),
        }
    }
}

/// Whether the kernel made a device number up, as it does for tmpfs, NFS, FUSE and most others that
/// have no disk. Lustre's is a hash of the file system's name.
pub fn is_anonymous(device: u64) -> bool {
    fs::major(device) == 0 && fs::minor(device) < 1 << 16
}

/// A descriptor, or `AT_FDCWD`.
pub fn folder(fd: c_int) -> BorrowedFd<'static> {
    crate::borrow(fd).unwrap_or(fs::CWD)
}

/// The attributes of `path` itself, even if it is a link, or with an empty one, of `from`. Finding
/// the path may ask a server.
#[inline]
pub fn at(from: c_int, path: &CStr) -> Result<Attributes> {
    statx(from, path, AtFlags::SYMLINK_NOFOLLOW)
}

/// The same, of what a link leads to.
pub fn behind(from: c_int, path: &CStr) -> Result<Attributes> {
    statx(from, path, AtFlags::empty())
}

#[inline(always)]
fn statx(from: c_int, path: &CStr, flags: AtFlags) -> Result<Attributes> {
    let flags = flags | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    static IS_MISSING: AtomicBool = AtomicBool::new(false);
    let stat = match IS_MISSING.load(Relaxed) {
        true => Err(Errno::NOSYS),
        false => fs::statx(folder(from), path, flags, StatxFlags::TYPE),
    };
    let stat = stat.as_ref().map_err(|&error| {
        // A filter's `EPERM` is told from a file system's by the empty path.
        if error == Errno::NOSYS || error == Errno::PERM && path.is_empty() {
            IS_MISSING.store(true, Relaxed);
        }
        error
    })?;
    let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
    // The flags of `chattr` that it supports tell a file system without the cost of the mount
    // table.
    let storage = match stat.stx_attributes_mask {
        mask if mask.contains(StatxAttributes::NODUMP) => Storage::Local,
        mask if mask.contains(StatxAttributes::IMMUTABLE) => Storage::Locking,
        _ if is_anonymous(device) => Storage::Remote,
        _ => Storage::Locking,
    };
    Ok(Attributes {
        mode: stat.stx_mode.into(),
        block: stat.stx_blksize.into(),
        device,
        inode: stat.stx_ino,
        links: Some(stat.stx_nlink),
        storage: Some(storage),
        size: Some(stat.stx_size),
        owner: (stat.stx_uid, stat.stx_gid),
        changed: (stat.stx_ctime.tv_sec as u64, stat.stx_ctime.tv_nsec.into()),
    })
}

/// The attributes of a descriptor.
pub fn of(fd: c_int) -> Result<Attributes> {
    part_of(fd, |found| *found)
}

/// What `pick` makes of them. The others are never worked out.
#[inline(always)]
pub fn part_of<T>(fd: c_int, pick: impl Fn(&Attributes) -> T) -> Result<T> {
    let file = crate::borrow(fd).ok_or(Errno::BADF)?;
    match statx(fd, c"", AtFlags::SYMLINK_NOFOLLOW) {
        Ok(found) => Ok(pick(&found)),
        Err(Errno::BADF) => Err(Errno::BADF),
        Err(_) => without_statx(fd, file).map(|found| pick(&found)),
    }
}

#[cold]
#[inline(never)]
fn without_statx(fd: c_int, file: BorrowedFd<'_>) -> Result<Attributes> {
    // It fails on all but files and folders, and on a descriptor of `O_PATH`.
    match control::<i64>(fd, FIOQSIZE) {
        Ok(_) => {}
        Err(Errno::BADF) => _ = fs::fcntl_getfl(file)?,
        Err(_) => return fs::fstat(file).map(Attributes::from),
    }
    let is_folder = fs::readlinkat_raw(file, c".", &mut [0u8; 1]) != Err(Errno::NOTDIR);
    Ok(Attributes {
        mode: if is_folder { FileType::Directory } else { FileType::RegularFile }.as_raw_mode(),
        block: control::<c_int>(fd, FIGETBSZ).map_or(0, |block| block as u64),
        ..Attributes::default()
    })
}

fn control<T: Default>(fd: c_int, request: usize) -> Result<T> {
    let mut value = T::default();
    // SAFETY: each request of this module stores one integer, of the type that its caller names.
    match unsafe {
        gate::syscall(libc::SYS_ioctl, [fd as usize, request, (&raw mut value) as usize])
    } {
        0.. => Ok(value),
        error => Err(Errno::from_raw_os_error(-error as i32)),
    }
}

/// The size of an open file, as far as this node knows.
pub fn size(fd: c_int) -> Option<u64> {
    of(fd).ok()?.size.or_else(|| {
        let position = fs::tell(crate::borrow(fd)?).ok()?;
        let left = control::<c_int>(fd, FIONREAD).ok()?;
        let stored = control::<i64>(fd, FIOQSIZE).ok()? as u64;
        Some(nearest(position.max(stored), (position as u32).wrapping_add(left as u32)))
    })
}

/// The number nearest to `guess` that has these `low` bits. `FIONREAD` gives no more.
fn nearest(guess: u64, low: u32) -> u64 {
    let distance = low.wrapping_sub(guess as u32) as i32;
    guess.checked_add_signed(distance.into()).unwrap_or(low.into())
}

/// What tells an open file from any other: its device and inode, or without `statx`, its name's
/// hash.
pub fn identity(fd: c_int) -> Option<(u64, u64)> {
    #[inline(never)]
    fn by_name(fd: c_int) -> Option<(u64, u64)> {
        let mut name = [0u8; 512];
        Some((0, xxhash_rust::xxh3::xxh3_64(self::name(fd, &mut name)?)))
    }
    let identity = |found: Attributes| (found.device != 0).then_some((found.device, found.inode));
    identity(of(fd).ok()?)
        .or_else(|| by_name(fd))
        .or_else(|| identity(fs::fstat(crate::borrow(fd)?).ok()?.into()))
}

/// What `/proc` calls a descriptor, cut to the length of `buffer`.
pub fn name(fd: c_int, buffer: &mut [u8]) -> Option<&[u8]> {
    let link = crate::kernel::path::DecInt::new(fd);
    let mut path = *b"/proc/self/fd/\0\0\0\0\0\0\0\0\0\0\0\0";
    path[14..][..link.as_bytes().len()].copy_from_slice(link.as_bytes());
    let len = fs::readlinkat_raw(fs::CWD, CStr::from_bytes_until_nul(&path).ok()?, &mut *buffer);
    buffer.get(..len.ok()?)
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn a_size_is_found_from_its_low_bits() {
        for (guess, size) in [(0, 5), (4096, 5), (0, 3 << 30), (9 << 30, (9 << 30) - 7u64)] {
            assert_eq!(nearest(guess, size as u32), size);
        }
    }
}
