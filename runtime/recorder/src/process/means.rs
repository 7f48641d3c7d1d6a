//! Which of the library's tasks a thread's filters leave it able to do. Each task is judged by its
//! system calls, with arguments like those that it will have. A wrong guess harms nobody, since
//! each real call is checked again.

use core::ffi::{c_int, c_long};

use libc::*;
use sys::arch::SYS_RENAMEAT;
use sys::seccomp::{self, Outlook, SOME_FD as FD};

/// Stands for any pointer, and any length.
const AT: usize = 0x7f00_0000_0000;
const LEN: usize = 16 << 10;
const CWD: usize = AT_FDCWD as u32 as usize;
const READ_WRITE: usize = (PROT_READ | PROT_WRITE) as usize;

type Call = (c_long, &'static [usize]);

const fn word(flags: c_int) -> usize {
    flags as usize
}

const FOLDER: usize = word(O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
const FILE: usize = word(O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

const MAP: Call = (SYS_mmap, &[0, LEN, READ_WRITE, word(MAP_PRIVATE | MAP_ANONYMOUS), !0u32 as _]);
const REMAP: Call = (SYS_mremap, &[AT, 0, LEN, word(MREMAP_MAYMOVE)]);
const POPULATE: Call = (SYS_madvise, &[AT, LEN, word(MADV_POPULATE_WRITE)]);
const TOUCH: Call = (SYS_futex, &[AT, word(FUTEX_WAKE_OP | FUTEX_PRIVATE_FLAG), 0, 0, AT]);
const LOCK: Call = (SYS_flock, &[FD, word(LOCK_SH | LOCK_NB)]);
const TRUNCATE: Call = (SYS_ftruncate, &[FD, LEN]);
const SEEK: Call = (SYS_lseek, &[FD, 0, word(SEEK_SET)]);
const WRITE: Call = (SYS_write, &[FD, AT, LEN]);
const MAKE_FOLDER: Call = (SYS_mkdirat, &[FD, AT, 0o700]);
const ALLOCATE: Call = (SYS_fallocate, &[FD, 0, 0, LEN]);
const STAT_NAME: Call = (SYS_newfstatat, &[FD, AT, AT, word(AT_SYMLINK_NOFOLLOW)]);
const STAT: [Call; 2] =
    [(SYS_fstat, &[FD, AT]), (SYS_newfstatat, &[FD, AT, AT, word(AT_EMPTY_PATH)])];

/// What making a segment cannot do without.
const SEGMENT: &[Call] = &[
    MAP,
    (SYS_mmap, &[0, LEN, READ_WRITE, word(MAP_SHARED), FD]),
    (SYS_openat, &[CWD, AT, FOLDER]),
    (SYS_openat, &[FD, AT, FOLDER]),
    (SYS_openat, &[FD, AT, FILE]),
    (SYS_openat, &[FD, AT, FILE | word(O_CREAT | O_EXCL), 0o600]),
    (SYS_read, &[FD, AT, LEN]),
    (SYS_close, &[FD]),
];

/// What else goes into growing one, compacting, and writing a log.
const REST: &[Call] = &[
    REMAP,
    LOCK,
    TRUNCATE,
    SEEK,
    WRITE,
    (SYS_flock, &[FD, word(LOCK_EX | LOCK_NB)]),
    (SYS_flock, &[FD, word(LOCK_UN)]),
    (SYS_mmap, &[0, LEN, word(PROT_READ), word(MAP_SHARED), FD]),
    (
        SYS_mmap,
        &[AT, LEN, READ_WRITE, word(MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE)],
    ),
    (SYS_munmap, &[AT, LEN]),
    STAT_NAME,
    (SYS_statfs, &[AT, AT]),
    (SYS_fstatfs, &[FD, AT]),
    (SYS_pread64, &[FD, AT, LEN]),
    (SYS_pwrite64, &[FD, AT, LEN]),
    ALLOCATE,
    (SYS_fchmod, &[FD, 0o600]),
    (SYS_getdents64, &[FD, AT, LEN]),
    MAKE_FOLDER,
    (SYS_unlinkat, &[FD, AT]),
    (SYS_unlinkat, &[FD, AT, word(AT_REMOVEDIR)]),
    (SYS_RENAMEAT, &[FD, AT, FD, AT]),
    (SYS_renameat2, &[FD, AT, FD, AT, RENAME_NOREPLACE as usize]),
    (SYS_readlinkat, &[FD, AT, AT, LEN]),
    (SYS_symlinkat, &[AT, FD, AT]),
    (SYS_getpid, &[]),
    (SYS_geteuid, &[]),
];

/// What a thread can do under an outlook's filters.
#[derive(Clone, Copy)]
pub struct Means(pub Outlook);

impl Means {
    /// This thread's, as things are.
    pub const NOW: Means = Means(Outlook::NOW);

    fn has(self, (number, arguments): Call) -> bool {
        self.0.allows(number, arguments)
    }

    fn has_all(self, calls: &[Call]) -> bool {
        calls.iter().all(|&call| self.has(call))
    }

    /// Whether it lacks anything that counting and delivering usually take.
    pub fn are_short(self) -> bool {
        (seccomp::is_used() || self.0.0.is_some()) && !(self.make_segments() && self.has_all(REST))
    }

    /// Whether it can get private memory.
    pub fn map(self) -> bool {
        self.has(MAP)
    }

    /// Whether it can open files, and so come by new names.
    pub fn open(self) -> bool {
        self.has((SYS_openat, &[CWD, AT])) || self.has((SYS_openat, &[CWD, AT, O_WRONLY as usize]))
    }

    /// Whether it can map more of a segment without a descriptor.
    pub fn remap(self) -> bool {
        self.has(REMAP)
    }

    /// Whether it can have a segment's pages backed, so that a full spool raises no `SIGBUS`.
    pub fn populate(self) -> bool {
        self.has(POPULATE) || self.has(TOUCH)
    }

    /// Whether it can show by a lock that it is running.
    pub fn lock(self) -> bool {
        self.has(LOCK)
    }

    /// Whether it can make a segment in a job that is open.
    pub fn make_segments(self) -> bool {
        self.has_all(SEGMENT)
            && STAT.into_iter().any(|call| self.has(call))
            && (self.has(TRUNCATE) || self.has_all(&[SEEK, WRITE]))
            && self.populate()
    }

    /// Whether a new image could find its job, and count there.
    pub fn start_anew(self) -> bool {
        self.make_segments() && self.has((SYS_getpid, &[]))
    }

    /// Whether it can open a job that has no process on this node.
    pub fn join(self) -> bool {
        self.has_all(&[LOCK, MAKE_FOLDER, STAT_NAME, ALLOCATE])
    }

    /// Whether it can fork, as glibc or musl does.
    pub fn fork(self) -> bool {
        const FLAGS: usize = word(CLONE_CHILD_CLEARTID | CLONE_CHILD_SETTID | SIGCHLD);
        self.has((SYS_clone, &[FLAGS, 0, 0, AT])) || self.has((SYS_clone, &[SIGCHLD as usize]))
    }

    /// Whether it can start a thread.
    pub fn start_threads(self) -> bool {
        const FLAGS: usize = 0x003d_0f00;
        self.has((SYS_clone, &[FLAGS, AT, AT, AT, AT])) || self.has((SYS_clone3, &[AT, 88]))
    }
}
