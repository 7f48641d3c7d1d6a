//! Files and folders. Each call is given C strings, a buffer together with its length, or room for
//! the struct that it fills in.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;

pub use rustix::fs::{
    Access, AtFlags, CWD, FallocateFlags, FileType, FlockOperation, Mode, OFlags, RenameFlags,
    ResolveFlags, SeekFrom, Stat, StatFs, Statx, StatxAttributes, StatxFlags, Timespec, Timestamps,
    UTIME_NOW, major, makedev, minor,
};
use rustix::path::Arg;

use super::call::filled;
use super::fd::{AsFd, OwnedFd, raw};
use super::io::{Errno, Result};
use crate::seccomp;

/// Declares calls that return nothing, by their arguments as the kernel takes them.
macro_rules! plain {
    ($($name:ident($($argument:ident: $type:ty),*) $([$($path:ident),*])? = $($call:expr),+;)*) => {$(
        pub fn $name($($argument: $type),*) -> Result<()> {
            // SAFETY: see the module.
            plain!(@paths [$($($path)*)?] unsafe { plain!(@call $($call),+) }).map(drop)
        }
    )*};
    (@call $number:expr $(, $word:expr)*) => {
        super::call::checked(crate::gate::syscall($number, [$($word as usize),*]))
    };
    (@paths [] $call:expr) => { $call };
    (@paths [$path:ident $($rest:ident)*] $call:expr) => {
        $path.into_with_c_str(|$path| plain!(@paths [$($rest)*] $call))
    };
}

plain! {
    access(path: impl Arg, how: Access) [path] =
        libc::SYS_faccessat, raw(&CWD), path.as_ptr(), how.bits();
    chmodat(folder: impl AsFd, path: impl Arg, mode: Mode) [path] =
        libc::SYS_fchmodat, raw(&folder), path.as_ptr(), mode.bits();
    fchmod(fd: impl AsFd, mode: Mode) = libc::SYS_fchmod, raw(&fd), mode.bits();
    fchgrp(fd: impl AsFd, group: u32) = libc::SYS_fchown, raw(&fd), u32::MAX, group;
    fallocate(fd: impl AsFd, flags: FallocateFlags, offset: u64, len: u64) =
        libc::SYS_fallocate, raw(&fd), flags.bits(), offset, len;
    flock(fd: impl AsFd, how: FlockOperation) = libc::SYS_flock, raw(&fd), how as u32;
    fdatasync(fd: impl AsFd) = libc::SYS_fdatasync, raw(&fd);
    ftruncate(fd: impl AsFd, len: u64) = libc::SYS_ftruncate, raw(&fd), len;
    mkdirat(folder: impl AsFd, path: impl Arg, mode: Mode) [path] =
        libc::SYS_mkdirat, raw(&folder), path.as_ptr(), mode.bits();
    unlinkat(folder: impl AsFd, path: impl Arg, flags: AtFlags) [path] =
        libc::SYS_unlinkat, raw(&folder), path.as_ptr(), flags.bits();
    symlinkat(target: impl Arg, folder: impl AsFd, path: impl Arg) [target, path] =
        libc::SYS_symlinkat, target.as_ptr(), raw(&folder), path.as_ptr();
    linkat(from: impl AsFd, old: impl Arg, to: impl AsFd, new: impl Arg, flags: AtFlags) [old, new] =
        libc::SYS_linkat, raw(&from), old.as_ptr(), raw(&to), new.as_ptr(), flags.bits();
    renameat(from: impl AsFd, old: impl Arg, to: impl AsFd, new: impl Arg) [old, new] =
        crate::arch::SYS_RENAMEAT, raw(&from), old.as_ptr(), raw(&to), new.as_ptr();
    renameat_with(from: impl AsFd, old: impl Arg, to: impl AsFd, new: impl Arg, flags: RenameFlags) [old, new] =
        libc::SYS_renameat2, raw(&from), old.as_ptr(), raw(&to), new.as_ptr(), flags.bits();
    utimensat(folder: impl AsFd, path: impl Arg, times: &Timestamps, flags: AtFlags) [path] =
        libc::SYS_utimensat, raw(&folder), path.as_ptr(), core::ptr::from_ref(times), flags.bits();
}

pub fn mkdir(path: impl Arg, mode: Mode) -> Result<()> {
    mkdirat(CWD, path, mode)
}

pub fn rmdir(path: impl Arg) -> Result<()> {
    unlinkat(CWD, path, AtFlags::REMOVEDIR)
}

pub fn open(path: impl Arg, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    openat(CWD, path, flags, mode)
}

/// Makes a call that returns a descriptor, unless that could not be closed again.
fn opening(call: impl FnOnce() -> Result<usize>) -> Result<OwnedFd> {
    if !seccomp::allows(libc::SYS_close, [seccomp::SOME_FD]) {
        return Err(Errno::NOSYS);
    }
    call().map(OwnedFd::new)
}

pub fn openat(folder: impl AsFd, path: impl Arg, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    fn inner(folder: u32, path: &CStr, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        // SAFETY: see the module.
        opening(|| unsafe { call!(SYS_openat, folder, path.as_ptr(), flags.bits(), mode.bits()) })
    }
    path.into_with_c_str(|path| inner(raw(&folder), path, flags, mode))
}

pub fn openat2(
    folder: impl AsFd,
    path: &CStr,
    flags: OFlags,
    mode: Mode,
    resolve: ResolveFlags,
) -> Result<OwnedFd> {
    let (how, path) = ([flags.bits().into(), mode.bits().into(), resolve.bits()], path.as_ptr());
    // SAFETY: the three words are a `struct open_how`.
    opening(|| unsafe { call!(SYS_openat2, raw(&folder), path, how.as_ptr(), size_of_val(&how)) })
}

pub fn fstat(fd: impl AsFd) -> Result<Stat> {
    #[cold]
    fn as_newer_glibc(fd: u32, stat: *mut Stat) -> Result<usize> {
        // SAFETY: see the module.
        unsafe { call!(SYS_newfstatat, fd, c"".as_ptr(), stat, libc::AT_EMPTY_PATH) }
    }
    // SAFETY: see the module.
    unsafe {
        filled(|stat| match call!(SYS_fstat, raw(&fd), stat) {
            Err(Errno::NOSYS) => as_newer_glibc(raw(&fd), stat),
            other => other,
        })
    }
}

pub fn statat(folder: impl AsFd, path: impl Arg, flags: AtFlags) -> Result<Stat> {
    // SAFETY: see the module.
    path.into_with_c_str(|path| unsafe {
        filled(|stat| call!(SYS_newfstatat, raw(&folder), path.as_ptr(), stat, flags.bits()))
    })
}

pub fn stat(path: impl Arg) -> Result<Stat> {
    statat(CWD, path, AtFlags::empty())
}

pub fn lstat(path: impl Arg) -> Result<Stat> {
    statat(CWD, path, AtFlags::SYMLINK_NOFOLLOW)
}

#[inline(always)]
pub fn statx(folder: impl AsFd, path: &CStr, flags: AtFlags, mask: StatxFlags) -> Result<Statx> {
    let (folder, path) = (raw(&folder), path.as_ptr());
    // SAFETY: see the module.
    unsafe { filled(|stat| call!(SYS_statx, folder, path, flags.bits(), mask.bits(), stat)) }
}

pub fn statfs(path: impl Arg) -> Result<StatFs> {
    // SAFETY: see the module.
    path.into_with_c_str(|path| unsafe { filled(|stat| call!(SYS_statfs, path.as_ptr(), stat)) })
}

pub fn fstatfs(fd: impl AsFd) -> Result<StatFs> {
    // SAFETY: see the module.
    unsafe { filled(|stat| call!(SYS_fstatfs, raw(&fd), stat)) }
}

pub fn fcntl_getfl(fd: impl AsFd) -> Result<OFlags> {
    // SAFETY: it takes no pointer.
    unsafe { call!(SYS_fcntl, raw(&fd), libc::F_GETFL) }.map(|it| OFlags::from_bits_retain(it as _))
}

pub fn fgetxattr(fd: impl AsFd, name: &CStr, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_fgetxattr, raw(&fd), name.as_ptr(), buffer.as_mut_ptr(), buffer.len()) }
}

#[inline(always)]
pub fn seek(fd: impl AsFd, to: SeekFrom) -> Result<u64> {
    let (offset, from) = match to {
        SeekFrom::Start(offset) => (offset as i64, libc::SEEK_SET),
        SeekFrom::Current(offset) => (offset, libc::SEEK_CUR),
        SeekFrom::End(offset) => (offset, libc::SEEK_END),
        SeekFrom::Data(offset) => (offset as i64, libc::SEEK_DATA),
        SeekFrom::Hole(offset) => (offset as i64, libc::SEEK_HOLE),
    };
    // SAFETY: it takes no pointer.
    unsafe { call!(SYS_lseek, raw(&fd), offset, from) }.map(|position| position as u64)
}

#[inline(always)]
pub fn tell(fd: impl AsFd) -> Result<u64> {
    seek(fd, SeekFrom::Current(0))
}

/// The same for a hook, in few instructions, if it is past the start and no filter has to be
/// consulted.
#[inline(always)]
pub fn tell_quickly(fd: core::ffi::c_int) -> Option<u64> {
    let position = (!crate::seccomp::is_used()).then(|| crate::arch::position(fd))?;
    (position > 0).then_some(position as u64)
}

/// Puts a folder's next entries in `buffer`, in place of what it held, and returns their names.
pub fn getdents(fd: impl AsFd, buffer: &mut Vec<u8>) -> Result<impl Iterator<Item = &CStr>> {
    const LEN: usize = core::mem::offset_of!(libc::dirent64, d_reclen);
    const NAME: usize = core::mem::offset_of!(libc::dirent64, d_name);
    // SAFETY: the kernel is told the room, and has filled in as much as it says. It skips the
    // padding after each name, which is not looked at.
    unsafe {
        let len = call!(SYS_getdents64, raw(&fd), buffer.as_mut_ptr(), buffer.capacity())?;
        let (start, mut at) = (buffer.as_ptr(), 0);
        Ok(core::iter::from_fn(move || {
            let entry = (at < len).then(|| start.add(at))?;
            at += usize::from(entry.add(LEN).cast::<u16>().read_unaligned());
            Some(CStr::from_ptr(entry.add(NAME).cast()))
        }))
    }
}

/// Returns the length of the link's text in `buffer`.
pub fn readlinkat_raw(folder: impl AsFd, path: &CStr, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_readlinkat, raw(&folder), path.as_ptr(), buffer.as_mut_ptr(), buffer.len()) }
}

pub fn readlinkat(folder: impl AsFd, path: impl Arg, buffer: Vec<u8>) -> Result<CString> {
    path.into_with_c_str(|path| text(buffer, |room| readlinkat_raw(&folder, path, room)))
}

pub fn readlink(path: impl Arg, buffer: Vec<u8>) -> Result<CString> {
    readlinkat(CWD, path, buffer)
}

/// The text that `fill` stores. It is given more room until it leaves some.
pub(super) fn text(
    mut buffer: Vec<u8>,
    fill: impl Fn(&mut [u8]) -> Result<usize>,
) -> Result<CString> {
    loop {
        buffer.resize((2 * buffer.len()).max(256), 0);
        let len = fill(&mut buffer)?;
        if len < buffer.len() {
            buffer.truncate(len);
            return CString::new(buffer).map_err(|_| Errno::INVAL);
        }
    }
}
