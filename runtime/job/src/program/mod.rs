//! The file that an `exec` will run, and whether the loader will put the library into it.
//!
//! That takes one lookup, which the kernel's own then finds cached. The file's first bytes are read
//! once for each job and node, unless it turns out to be unprofiled. They are asked of a server
//! only where the kernel's totals would not show an unprofiled program.

mod elf;

use alloc::format;
use core::ffi::{CStr, c_char, c_int};
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::Relaxed;

use sys::attributes::{self, Attributes, Storage};
use sys::kernel::fd::{AsFd, AsRawFd, BorrowedFd};
use sys::kernel::fs::{self, AtFlags, FileType, Mode, OFlags};
use sys::kernel::io::{self, Errno};
use sys::kernel::process::getegid;
use sys::{isolated, peek};

use crate::JobState;

/// Holds the longest `#!` line, and the program headers of any usual ELF file.
const HEAD: usize = 1024;
/// The kernel follows so many interpreters that are scripts themselves.
const SCRIPTS: u32 = 4;

/// How a call names its program.
#[derive(Clone, Copy)]
pub enum Program {
    /// By a path from a folder's descriptor.
    At(c_int, *const c_char),
    /// By a name, which is looked for along `PATH` unless it has a slash.
    Named(*const c_char),
    /// By its own descriptor.
    Open(c_int),
}

/// What is known of a program before it runs.
#[derive(Clone, Copy)]
pub struct Prospect {
    /// Tells it from other files, and from other versions of itself.
    pub identity: u64,
    /// Whether it is known not to load the library.
    pub is_unprofiled: bool,
}

/// The process that is about to run a program.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// The state of its job, which remembers the programs that are profiled.
    pub job: Option<&'a JobState>,
    /// The id of its job's root.
    pub root: u32,
    /// Asks whether it is a `vfork` child, and so has no locks on files.
    pub is_vforked: fn() -> bool,
}

impl Caller<'_> {
    /// A process that is in no job.
    pub const OUTSIDE: Self = Caller { job: None, root: 0, is_vforked: || false };
}

/// A file that may be run.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    folder: BorrowedFd<'a>,
    /// Empty if `folder` is the file itself.
    path: &'a CStr,
    /// None if the kernel would not say.
    status: Option<Attributes>,
}

impl Program {
    /// By a path from the working folder.
    pub fn path(path: *const c_char) -> Program {
        Program::At(libc::AT_FDCWD, path)
    }

    /// As the arguments of `execveat` name it.
    pub fn relative(folder: c_int, path: *const c_char, flags: c_int) -> Program {
        let is_empty = || peek::read::<u8>(path.expose_provenance()).is_none_or(|byte| byte == 0);
        if flags & libc::AT_EMPTY_PATH != 0 && is_empty() {
            Program::Open(folder)
        } else {
            Program::At(folder, path)
        }
    }

    /// Its identity alone; none if running it is bound to fail.
    pub fn find(self) -> Option<Prospect> {
        self.first(&|file| Some(Prospect { identity: file.identity(), is_unprofiled: false }))
    }

    /// What it is; none if running it is bound to fail.
    pub fn inspect(self, caller: Caller<'_>) -> Option<Prospect> {
        let Caller { job, root, is_vforked } = caller;
        self.first(&|file| {
            let identity = file.identity();
            let known = job.map(|job| &job.programs[identity as usize % job.programs.len()]);
            let is_known = known.is_some_and(|known| known.load(Relaxed) == identity);
            let storage = file.status.and_then(|status| status.storage);
            let is_far = job.is_some() && storage.is_some_and(|it| it != Storage::Local);
            if is_far && root != sys::pid() {
                return Some(Prospect { identity, is_unprofiled: false });
            }
            let is_unprofiled = !is_known
                && isolated::run(|| file.is_unprofiled(SCRIPTS, is_vforked))
                    .unwrap_or(Some(false))?;
            known.filter(|_| !is_unprofiled).inspect(|known| known.store(identity, Relaxed));
            Some(Prospect { identity, is_unprofiled })
        })
    }

    /// What `judge` says of the first file that it accepts.
    fn first(self, judge: &dyn Fn(Candidate<'_>) -> Option<Prospect>) -> Option<Prospect> {
        match self {
            Program::Open(fd) => judge(Candidate::at(sys::borrow(fd)?, c"")?),
            Program::At(folder, path) => {
                // SAFETY: it is not used beyond this call.
                let path = unsafe { peek::path(path.expose_provenance()) }?;
                let is_absolute = path.to_bytes().first()? == &b'/';
                let is_plain = is_absolute || folder == libc::AT_FDCWD;
                judge(Candidate::at(if is_plain { fs::CWD } else { sys::borrow(folder)? }, path)?)
            }
            Program::Named(name) => {
                // SAFETY: as above.
                let name = unsafe { peek::path(name.expose_provenance()) }?;
                if name.to_bytes().contains(&b'/') {
                    judge(Candidate::at(fs::CWD, name)?)
                } else {
                    // The judges change nothing but atomics.
                    isolated::run(AssertUnwindSafe(|| search(name, judge)))?
                }
            }
        }
    }
}

/// For the isolated stack.
fn search(name: &CStr, judge: &dyn Fn(Candidate<'_>) -> Option<Prospect>) -> Option<Prospect> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    // SAFETY: the real call reads it in the same way.
    let folders = unsafe { search_path() }.unwrap_or(b"/usr/local/bin:/bin:/usr/bin");
    folders.split(|&byte| byte == b':').find_map(|folder| {
        let slash: &[u8] = if folder.is_empty() { b"" } else { b"/" };
        let mut len = 0;
        for part in [folder, slash, name.to_bytes_with_nul()] {
            buffer.get_mut(len..len + part.len())?.copy_from_slice(part);
            len += part.len();
        }
        judge(Candidate::at(fs::CWD, CStr::from_bytes_until_nul(&buffer).ok()?)?)
    })
}

impl<'a> Candidate<'a> {
    /// None if the kernel is bound to refuse it.
    fn at(folder: BorrowedFd<'a>, path: &'a CStr) -> Option<Self> {
        const REFUSALS: [Errno; 6] = [
            Errno::NOENT,
            Errno::NOTDIR,
            Errno::ACCESS,
            Errno::LOOP,
            Errno::NAMETOOLONG,
            Errno::BADF,
        ];
        let flags = if path.is_empty() { AtFlags::EMPTY_PATH } else { AtFlags::empty() };
        let status = match attributes::behind(folder.as_raw_fd(), path) {
            Err(Errno::NOSYS | Errno::PERM) => {
                fs::statat(folder, path, flags).map(Attributes::from)
            }
            status => status,
        };
        let may_run = match &status {
            Ok(of) => FileType::from_raw_mode(of.mode).is_file() && of.mode & 0o111 != 0,
            Err(error) => !REFUSALS.contains(error),
        };
        may_run.then_some(Candidate { folder, path, status: status.ok() })
    }

    fn identity(&self) -> u64 {
        let words = self.status.map_or([0; _], |of| {
            [of.device, of.inode, of.size.unwrap_or(0), of.changed.0, of.changed.1]
        });
        xxhash_rust::xxh3::xxh3_64(words.map(u64::to_le_bytes).as_flattened())
    }

    /// Whether it is known to be so; none if it is a script whose interpreter is missing. For the
    /// isolated stack.
    fn is_unprofiled(&self, scripts: u32, is_vforked: fn() -> bool) -> Option<bool> {
        let mut buffer = [0; HEAD];
        let Some(status) = self.status else { return Some(false) };
        let lacks_loader = self.reading(&status, is_vforked, |file| {
            let len = io::pread(file, &mut buffer[..HEAD - 1], 0).ok()?;
            elf::runs_without_library(file, &buffer[..len])
        });
        if let Some(line) = buffer.strip_prefix(b"#!") {
            let start = 2 + line.iter().take_while(|byte| b" \t".contains(byte)).count();
            let end = start + buffer[start..].iter().position(|byte| b" \t\n\0".contains(byte))?;
            buffer[end] = 0;
            let interpreter = CStr::from_bytes_until_nul(&buffer[start..]).ok()?;
            // With no name, `execvp` hands the file to the shell.
            if interpreter.is_empty() || scripts == 0 {
                return Some(false);
            }
            return Candidate::at(fs::CWD, interpreter)?.is_unprofiled(scripts - 1, is_vforked);
        }
        // The loader ignores `LD_PRELOAD` in a program that gains rights.
        let has = |bits: u32| status.mode & bits == bits;
        let gains_rights = (has(libc::S_ISUID) && status.owner.0 != sys::uid())
            || (has(libc::S_ISGID | libc::S_IXGRP)
                && getegid().is_some_and(|own| own != status.owner.1));
        Some(gains_rights || lacks_loader == Some(true))
    }

    /// Lends `read` a descriptor of it. Closing one would release the process's `fcntl` locks on
    /// the file. A process that has any has the file open, so the job's own descriptor is used
    /// then.
    fn reading<T>(
        &self,
        status: &Attributes,
        is_vforked: fn() -> bool,
        read: impl FnOnce(BorrowedFd<'_>) -> Option<T>,
    ) -> Option<T> {
        let is_same = |of: Attributes| (of.device, of.inode) == (status.device, status.inode);
        let may_hold_lock = |fd: &BorrowedFd<'_>| {
            let known = attributes::of(fd.as_raw_fd()).ok().filter(|of| of.device != 0);
            known.or_else(|| fs::fstat(fd).ok().map(Attributes::from)).is_some_and(is_same)
                && !fs::fcntl_getfl(fd).is_ok_and(|flags| flags.contains(OFlags::PATH))
        };
        // A child inherits no locks.
        let open = (!is_vforked()).then(sys::open_descriptors);
        if let Some(own) = open.into_iter().flatten().filter_map(sys::borrow).find(may_hold_lock) {
            return read(own);
        }
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = if self.path.is_empty() {
            // The descriptor may be one of `O_PATH`, which cannot be read.
            let name = format!("/proc/self/fd/{}", self.folder.as_raw_fd());
            fs::openat(fs::CWD, name, flags, Mode::empty())
        } else {
            fs::openat(self.folder, self.path, flags, Mode::empty())
        };
        read(file.ok()?.as_fd())
    }
}

/// The value of this process's `PATH`.
///
/// # Safety
/// No thread may change the environment while it is in use, as with `getenv`.
unsafe fn search_path<'a>() -> Option<&'a [u8]> {
    // SAFETY: the entries are C strings, and the rest is the caller's promise.
    unsafe { sys::entries().find_map(|it| CStr::from_ptr(it).to_bytes().strip_prefix(b"PATH=")) }
}
