//! The operations that delivery asks of a log folder. All go by name, and each is one request to a
//! file server where that can be, since a job's commands are many.

use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell};

use logfile::{NANOS_PER_SECOND, Profile, WallTime, container};
use sys::dir::{self, Dir, Errno, Result, Sharing};
use sys::kernel::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat, StatxFlags};

/// How names end; see `address`.
pub(super) const HIDDEN: &str = ".parts";
pub(super) const PART: &str = ".part";
pub(super) const NODE: &str = ".node";
pub(super) const SUM: &str = ".sum";
pub(super) const DRAFT: &str = ".draft";

/// `NONBLOCK`, so that a FIFO under one of our names cannot hold anybody up.
const OWN_FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);
/// The rights of a group, and of all, to write.
const OPEN: u32 = 0o022;
/// The user that a server makes of those whom it squashes.
const NOBODY: u32 = 65534;

/// What hands over a file's bytes, piece by piece.
pub(super) type Contents<'a> = &'a dyn Fn(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Entry {
    /// A file that nobody else can have made.
    File { modified: WallTime },
    /// A folder that nobody else can write in. Some file systems always say that it has no folders.
    Folder { folders: u64 },
    /// Anything else.
    Foreign,
}

/// A log folder. Names are relative to it. Whatever changes the folder is decided by its server.
/// All else may come from a cache: a listing, the answer that a name is not there, or a file that
/// has since been replaced.
pub(super) trait Folder {
    fn entry(&self, name: &str) -> Result<Entry>;
    /// At most about `limit` of the names in a folder.
    fn list(&self, name: &str, limit: usize) -> Result<Vec<String>>;
    /// At most `limit` bytes of a file.
    fn read(&self, name: &str, limit: usize) -> Result<Vec<u8>>;
    fn read_link(&self, name: &str) -> Result<String>;
    /// Tries to have `name` looked up anew. It fails with `Errno::STALE` if the name still leads to
    /// a file that the server has replaced.
    fn refresh(&self, name: &str) -> Result<()>;
    /// These three fail with `Errno::EXIST` if the name is taken. They make the log folder itself
    /// if that is missing.
    fn make_folder(&self, name: &str) -> Result<()>;
    fn create(&self, name: &str, contents: Contents<'_>) -> Result<()>;
    fn link(&self, name: &str, target: &str) -> Result<()>;
    /// Writes into a file that exists, and waits until all of that file is on disk.
    fn write(&self, name: &str, offset: u64, contents: Contents<'_>) -> Result<()>;
    /// It replaces a file or an empty folder.
    fn rename(&self, name: &str, new_name: &str) -> Result<()>;
    /// It replaces nothing. Some file systems cannot do that.
    fn rename_to_free(&self, name: &str, new_name: &str) -> Result<()>;
    fn touch(&self, name: &str) -> Result<()>;
    fn remove(&self, name: &str) -> Result<()>;
    /// Removes a folder if it is empty.
    fn prune(&self, name: &str);
    fn sleep(&self, micros: u64);
}

/// A log folder on a real file system.
pub(super) struct Mounted<'a> {
    path: &'a [u8],
    sharing: &'a Sharing,
    is_readers: bool,
    /// The owner and the rights that the file system gives to what is private.
    private: OnceCell<Option<(u32, u32)>>,
    /// Whether the job's hidden folder is known to pass the log group on to its parts.
    passes_group: Cell<bool>,
}

impl<'a> Mounted<'a> {
    /// The folder at `path`, for one who writes in it.
    pub fn new(path: &'a [u8], sharing: &'a Sharing) -> Self {
        let (private, passes_group) = Default::default();
        Mounted { path, sharing, is_readers: false, private, passes_group }
    }

    /// The same for a reader, who trusts what has the owner of `model` and is no more open than
    /// that.
    pub fn read_only(path: &'a [u8], sharing: &'a Sharing, model: &str) -> Result<Self> {
        let folder = Mounted { is_readers: true, ..Mounted::new(path, sharing) };
        let stat = fs::lstat(folder.path_of(model))?;
        Ok(Mounted { private: Some((stat.st_uid, stat.st_mode)).into(), ..folder })
    }

    fn path_of(&self, name: &str) -> Vec<u8> {
        [self.path, b"/", name.as_bytes()].concat()
    }

    /// `open` has its rights that would let others in.
    fn is_ours(&self, stat: &Stat, open: u32) -> bool {
        // Where a server changes owners or modes, the log folder mostly shows how, without a probe.
        let is_like_log_folder = || {
            let is_like = |it: Stat| it.st_uid == stat.st_uid && open & !it.st_mode == 0;
            [sys::uid(), NOBODY].contains(&stat.st_uid)
                && fs::stat(self.path)
                    .is_ok_and(|it| is_like(it) && it.st_mode & libc::S_ISVTX == 0)
        };
        (!self.is_readers && (stat.st_uid == sys::uid() && open == 0 || is_like_log_folder()))
            || (self.private.get_or_init(|| Dir::open(self.path).ok()?.private_rights().ok()))
                .is_some_and(|(owner, mode)| stat.st_uid == owner && open & !mode == 0)
    }

    fn has_group(&self, stat: &Stat) -> bool {
        Some(stat.st_gid) == self.sharing.group
    }

    /// Runs `make`, and again once the log folder itself is made, if `name` lies right in that.
    fn making<T>(&self, name: &str, make: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        let path = self.path_of(name);
        match make(&path) {
            Err(Errno::NOENT | Errno::ACCESS) if !name.contains('/') => {
                Dir::make_for(self.path, self.sharing).and_then(|_| make(&path))
            }
            other => other,
        }
    }
}

impl Folder for Mounted<'_> {
    fn entry(&self, name: &str) -> Result<Entry> {
        let stat = fs::lstat(self.path_of(name))?;
        let seconds = (stat.st_mtime as u64).saturating_mul(NANOS_PER_SECOND);
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile if self.is_ours(&stat, 0) => {
                Entry::File { modified: WallTime(seconds.saturating_add(stat.st_mtime_nsec as _)) }
            }
            FileType::Directory if self.is_ours(&stat, stat.st_mode & OPEN) => {
                if name.ends_with(HIDDEN) {
                    self.passes_group
                        .set(self.has_group(&stat) && stat.st_mode & libc::S_ISGID != 0);
                }
                Entry::Folder { folders: stat.st_nlink.saturating_sub(2) as _ }
            }
            _ => Entry::Foreign,
        })
    }

    fn list(&self, name: &str, limit: usize) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let note = |name: &str| {
            names.push(name.into());
            names.len() >= limit
        };
        Dir::open(&self.path_of(name))?.any(note).map(|_| names)
    }

    fn read(&self, name: &str, limit: usize) -> Result<Vec<u8>> {
        let path = self.path_of(name);
        let open = || fs::open(&path[..], OWN_FILE, Mode::empty());
        let file = match open() {
            // A part is left with the rights that its maker's umask allowed.
            Err(Errno::ACCESS) if !self.is_readers && name.ends_with(PART) => {
                fs::chmodat(CWD, &path[..], Mode::RUSR).and_then(|()| open())
            }
            other => other,
        }?;
        // A log says how long it is, which spares asking.
        let length = |start: &[u8]| container::declared_length(start).unwrap_or(0) as usize;
        let bytes = dir::read_as_far_as(&file, 16 << 10, |start| match length(start) {
            0 => limit.min(16 << 10),
            length => limit.min(length),
        })?;
        // A reader is handed other people's files, which may be made to unpack without end.
        let is_suspect =
            self.is_readers && limit == usize::MAX && (1..=bytes.len()).contains(&length(&bytes));
        if is_suspect && Profile::from_untrusted(&bytes).is_err() {
            Err(Errno::BADMSG)
        } else {
            Ok(bytes)
        }
    }

    fn read_link(&self, name: &str) -> Result<String> {
        fs::readlink(self.path_of(name), Vec::new())?.into_string().map_err(|_| Errno::BADMSG)
    }

    fn refresh(&self, name: &str) -> Result<()> {
        // NFS asks its server whenever a folder is opened, and drops what it knows of a changed
        // one.
        let _ = Dir::open(&self.path_of(name.rsplit_once('/').map_or("", |(folder, _)| folder)));
        // FUSE looks a name up anew if it is to be made. No link to a folder ever is.
        let path = CString::new(self.path_of(name)).map_err(|_| Errno::INVAL)?;
        let _ = fs::linkat(CWD, c"/", CWD, &*path, AtFlags::empty());
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
        match fs::statx(CWD, &path, flags, StatxFlags::NLINK).map(|stat| stat.stx_nlink) {
            Ok(0) | Err(Errno::STALE) => Err(Errno::STALE),
            _ => Ok(()),
        }
    }

    fn make_folder(&self, name: &str) -> Result<()> {
        let mode = if self.sharing.group.is_some() { 0o750 } else { 0o700 };
        self.making(name, |path| fs::mkdir(path, Mode::from(mode)))?;
        // It may be gone already, or on a file system that has no rights to give.
        let path = self.path_of(name);
        let _ = self.sharing.give_rights(&path, None);
        if self.sharing.group.is_some()
            && name.ends_with(HIDDEN)
            && let Ok(stat) = fs::lstat(&path[..])
            && self.has_group(&stat)
            && stat.st_mode & libc::S_ISGID == 0
        {
            let _ = fs::chmodat(CWD, &path[..], Mode::from(stat.st_mode) | Mode::SGID);
        }
        Ok(())
    }

    fn create(&self, name: &str, contents: Contents<'_>) -> Result<()> {
        let (is_part, flags) = (name.ends_with(PART), OFlags::CREATE | OFlags::EXCL);
        let mode = Mode::from(if is_part && self.passes_group.get() { 0o640 } else { 0o600 });
        let file =
            self.making(name, |path| fs::open(path, OWN_FILE | OFlags::WRONLY | flags, mode))?;
        if !is_part {
            let _ = fs::fchmod(&file, mode);
        }
        self.sharing.open_to_group(&file);
        dir::write_file(file, contents).map(drop).inspect_err(|_| _ = self.remove(name))
    }

    fn link(&self, name: &str, target: &str) -> Result<()> {
        self.making(name, |path| fs::symlinkat(target, CWD, path))
    }

    fn write(&self, name: &str, mut offset: u64, contents: Contents<'_>) -> Result<()> {
        let file = fs::open(self.path_of(name), OWN_FILE | OFlags::WRONLY, Mode::empty())?;
        contents(&mut |bytes| {
            dir::write_at(&file, bytes, offset).map(|()| offset += bytes.len() as u64)
        })?;
        match fs::fdatasync(&file) {
            Ok(()) | Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => file.close(),
            error => error,
        }
    }

    fn rename(&self, name: &str, new_name: &str) -> Result<()> {
        fs::renameat(CWD, self.path_of(name), CWD, self.path_of(new_name))
    }

    fn rename_to_free(&self, name: &str, new_name: &str) -> Result<()> {
        let (old, new) = (&self.path_of(name)[..], &self.path_of(new_name)[..]);
        match fs::renameat_with(CWD, old, CWD, new, fs::RenameFlags::NOREPLACE) {
            result @ (Ok(()) | Err(Errno::EXIST | Errno::NOENT)) => result,
            // As on NFS, and before Linux 3.15.
            Err(_) => {
                fs::linkat(CWD, old, CWD, new, AtFlags::empty()).map(|()| _ = self.remove(name))
            }
        }
    }

    fn touch(&self, name: &str) -> Result<()> {
        let now = fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
        let times = fs::Timestamps { last_access: now, last_modification: now };
        fs::utimensat(CWD, self.path_of(name), &times, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn remove(&self, name: &str) -> Result<()> {
        fs::unlinkat(CWD, self.path_of(name), AtFlags::empty())
    }

    fn prune(&self, name: &str) {
        let _ = fs::rmdir(self.path_of(name));
    }

    fn sleep(&self, micros: u64) {
        sys::sleep(micros);
    }
}

/// Whether an error says that a file is gone. NFS has two ways to say so.
pub(super) fn is_gone(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::STALE)
}

/// None in place of the error that a file is gone.
pub(super) fn if_there<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if is_gone(error) { Ok(None) } else { Err(error) })
}
