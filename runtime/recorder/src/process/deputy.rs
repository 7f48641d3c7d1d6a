//! The deputy: a process that is forked just before a filter takes hold, and does what
//! `iolens recover` would once the confined process has ended.
//!
//! The job cannot notice it. It is an orphan; it keeps none of the job's descriptors, shared
//! mappings or large private ones; and it is in a session of its own. It is free of the filter, so
//! it shares only a few words with the job, and takes no request but to deliver or to leave.
//!
//! An orphan would come back to a subreaper or to PID 1. There it is a child that raises no signal,
//! and is dismissed before any wait that would see it.

use alloc::format;
use alloc::string::String;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use delivery::spool::{Member, Outcome, Scope, recover};
use sys::dir::{self, Dir, File};
use sys::kernel::fs::{self, OFlags};
use sys::kernel::mm::{self, MapFlags};
use sys::kernel::process::getppid;
use sys::time::{self, ClockId};
use sys::{gate, ids, isolated, memory, seccomp, thread};

use super::Context;
use super::means::Means;

/// What a process shares with its deputy. It lies in a file in the job's folder, where a later
/// image finds it too.
#[repr(C)]
struct Post {
    word: AtomicU32,
    /// The process.
    owner: AtomicU32,
    /// The deputy's id if it is a child of the process, and else zero.
    child: AtomicU32,
}

/// Values of the word.
const STARTING: u32 = 0;
const WAITING: u32 = 1;
const SUMMONED: u32 = 2;
const DELIVERING: u32 = 3;
const DONE: u32 = 4;
const DISMISSED: u32 = 5;

/// The post of the deputy that this image has started.
static POST: AtomicPtr<Post> = AtomicPtr::new(ptr::null_mut());

/// The file of the one deputy on a node that stays until the job has ended there.
const LAST_DEPUTY: &str = "deputy";
/// The file by which a confined process asks its root for one.
const WANTED: &str = "confined";
/// A confined process may have no way to wake its deputy, which looks so often, in microseconds.
const LEAST_NAP: u64 = 500;
const LONGEST_NAP: u64 = 20_000;
/// How long a process waits for its deputy to answer, and then to write the log, in milliseconds.
const ANSWERING: u64 = 2000;
const WRITING: u64 = 30_000;

fn word_name(pid: u32) -> String {
    format!("deputy.{pid}")
}

fn map_post(file: &File) -> Option<&'static Post> {
    let (len, flags) = (size_of::<Post>(), MapFlags::SHARED);
    // SAFETY: the kernel chooses the address, the file has been written, and it stays mapped.
    unsafe {
        mm::mmap(ptr::null_mut(), len, memory::READ_WRITE, flags, file, 0)
            .ok()?
            .cast::<Post>()
            .as_ref()
    }
}

/// Waits while `word` has `value`. It goes by the clock, since sleeping may be forbidden.
fn wait_while(word: &AtomicU32, value: u32, millis: u64) {
    let deadline = time::read(ClockId::Monotonic) + millis * 1_000_000;
    while word.load(SeqCst) == value && time::read(ClockId::Monotonic) < deadline {
        sys::sleep(100);
    }
}

/// Gives a process that is about to be confined a deputy, unless it has one or another process will
/// deliver its counts. For the isolated stack.
pub(super) fn post(context: &'static Context, member: &'static Member) -> Option<()> {
    let (job, folder) = (&context.origin.job, member.folder().ok()?);
    let is_root = job.root == sys::pid();
    if !is_root && !ids::has_ended(job.root, job.root) {
        return folder.create(WANTED).ok().map(drop);
    }
    let is_watched = job.identity.run != 0 && job.one_node;
    (!(is_root && is_watched)).then(|| start(context, member, folder, is_root))?
}

/// To be called by a root that has left other processes behind. If any was confined, the last of
/// them may not be able to deliver. For the isolated stack.
pub fn leave_behind(context: &'static Context, member: &'static Member) -> Option<()> {
    let folder = member.folder().ok().filter(|folder| folder.size(WANTED).is_ok())?;
    start(context, member, folder, false)
}

/// Unless it `can_be_summoned`, there is no use for a second deputy in the job's `folder`.
fn start(
    context: &'static Context,
    member: &'static Member,
    folder: Dir,
    can_be_summoned: bool,
) -> Option<()> {
    if !may_fork() || would_found_namespace() {
        return None;
    }
    let (pid, stays) = (sys::pid(), folder.create(LAST_DEPUTY).is_ok());
    let file = (stays || can_be_summoned).then(|| folder.create(&word_name(pid)).ok())??;
    dir::write_at(&file, &[0; size_of::<Post>()], 0).ok()?;
    let (post, is_child) = (map_post(&file)?, adopts_orphans());
    let word = &post.word;
    post.owner.store(pid, SeqCst);
    // SAFETY: the child touches nothing of libc's, and never returns: not even if its work is
    // abandoned.
    match unsafe { fork() } {
        0 => {
            // SAFETY: as above.
            unsafe { isolated::disown() };
            isolated::run(|| Deputy { context, member, pid, word }.serve(stays, is_child));
            word.store(DONE, SeqCst);
            exit()
        }
        ..0 => word.store(DONE, SeqCst),
        child if is_child => post.child.store(child as u32, SeqCst),
        child => reap(child as u32),
    }
    wait_while(word, STARTING, ANSWERING);
    POST.store(ptr::from_ref(post).cast_mut(), Relaxed);
    Some(())
}

/// Makes a child that raises no signal when it ends.
///
/// # Safety
/// libc knows nothing of that child, which must not use it.
unsafe fn fork() -> isize {
    // SAFETY: the caller's promise.
    unsafe { gate::syscall(libc::SYS_clone, []) }
}

fn exit() -> ! {
    loop {
        // SAFETY: it takes no pointer.
        unsafe { gate::syscall(libc::SYS_exit_group, [0]) };
    }
}

/// Waits for such a child, by whichever call is allowed.
fn reap(child: u32) {
    let (child, clones) = (child as usize, libc::__WCLONE as u32 as usize);
    // SAFETY: no status is asked for.
    unsafe {
        if gate::syscall(libc::SYS_wait4, [child, 0, clones]) == -(libc::ENOSYS as isize) {
            let options = clones | libc::WEXITED as usize;
            gate::syscall(libc::SYS_waitid, [libc::P_PID as usize, child, 0, options]);
        }
    }
}

/// Whether this process may be the one that gets its descendants' orphans.
fn adopts_orphans() -> bool {
    let mut is_subreaper = 1i32;
    let arguments = [libc::PR_GET_CHILD_SUBREAPER as usize, (&raw mut is_subreaper) as usize];
    // SAFETY: it stores one integer.
    unsafe { gate::syscall(libc::SYS_prctl, arguments) };
    is_subreaper != 0 || sys::pid() == 1
}

/// Whether the filters so far let a deputy start, work and end.
fn may_fork() -> bool {
    use libc::{SYS_clone, SYS_exit_group, SYS_ppoll, SYS_tgkill, SYS_wait4};
    let numbers = [SYS_clone, SYS_wait4, SYS_tgkill, SYS_ppoll, SYS_exit_group];
    !Means::NOW.are_short() && numbers.into_iter().all(|number| seccomp::allows(number, []))
}

/// Whether the next child goes into another PID namespace, whose first process is the job's to
/// start.
fn would_found_namespace() -> bool {
    let [own, next] = [c"/proc/self/ns/pid", c"/proc/self/ns/pid_for_children"];
    fs::lstat(next).is_ok() && fs::readlink(own, [].into()) != fs::readlink(next, [].into())
}

/// The post of this process's deputy, which an earlier image may have started.
fn find_post(context: &Context) -> Option<&'static Post> {
    let member = context.joined()?;
    // SAFETY: null, or a lasting mapping.
    unsafe { POST.load(Relaxed).as_ref() }.or_else(|| {
        let file = member.folder().ok()?.file(&word_name(sys::pid()), OFlags::RDWR).ok()?;
        map_post(&file).filter(|_| fs::fstat(&file).is_ok_and(|stat| stat.st_size > 0))
    })
}

/// Ends this process's deputy if that is its child. For the isolated stack.
pub(super) fn dismiss(context: &Context) -> Option<()> {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if HAS_LOOKED.swap(true, Relaxed) && POST.load(Relaxed).is_null() {
        return None;
    }
    let post = find_post(context)?;
    // A forked child has its parent's post.
    let is_own = post.owner.load(SeqCst) == sys::pid();
    let child = Some(post.child.load(SeqCst)).filter(|&child| child != 0 && is_own)?;
    // The kernel raises `SIGCHLD` for any child that is older than its parent's image.
    let will_signal = POST.load(Relaxed).is_null() && !is_sigchld_pending();
    post.word.compare_exchange(WAITING, DISMISSED, SeqCst, SeqCst).ok()?;
    reap(child);
    post.child.store(0, SeqCst);
    will_signal.then(|| take_back_sigchld(child));
    Some(())
}

/// The kernel's set of signals that has `SIGCHLD` alone.
const SIGCHLD_ALONE: u64 = 1 << (libc::SIGCHLD - 1);

fn is_sigchld_pending() -> bool {
    let mut pending = 0u64;
    // SAFETY: it stores one set.
    unsafe { gate::syscall(libc::SYS_rt_sigpending, [(&raw mut pending) as usize, 8]) };
    pending & SIGCHLD_ALONE != 0
}

/// Takes the `SIGCHLD` that `child` has raised, and that this thread holds back. One of the job's
/// own children may have raised it at the same time, and then it is raised again.
fn take_back_sigchld(child: u32) {
    const ANY_NEWS: i32 =
        libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED | libc::WNOHANG | libc::WNOWAIT;
    let (set, at_once, again) =
        (SIGCHLD_ALONE, [0u64; 2], [ids::pid() as usize, libc::SIGCHLD as usize]);
    // SAFETY: zeros are a `siginfo_t`, which each call fills in, and the others are a set and a
    // `timespec`.
    unsafe {
        let [mut taken, mut news]: [libc::siginfo_t; 2] = core::mem::zeroed();
        let take = [
            (&raw const set) as usize,
            (&raw mut taken) as usize,
            (&raw const at_once) as usize,
            8,
        ];
        let look = [libc::P_ALL as usize, 0, (&raw mut news) as usize, ANY_NEWS as usize, 0];
        if seccomp::allows(libc::SYS_kill, again)
            && seccomp::allows(libc::SYS_waitid, look)
            && gate::syscall(libc::SYS_rt_sigtimedwait, take) > 0
        {
            gate::syscall(libc::SYS_waitid, look);
            if taken.si_pid() as u32 != child || news.si_pid() != 0 {
                gate::syscall(libc::SYS_kill, again);
            }
        }
    }
}

/// Has this process's deputy deliver now, and waits for that. For the isolated stack.
pub(super) fn summon(context: &Context) -> Option<()> {
    let word = &find_post(context)?.word;
    context.take_member()?.release();
    word.compare_exchange(WAITING, SUMMONED, SeqCst, SeqCst).ok()?;
    wait_while(word, SUMMONED, ANSWERING);
    wait_while(word, DELIVERING, WRITING);
    Some(())
}

struct Deputy {
    context: &'static Context,
    member: &'static Member,
    /// The process that it acts for.
    pid: u32,
    word: &'static AtomicU32,
}

impl Deputy {
    /// If it `stays`, it also waits for the processes that outlive its own.
    fn serve(&self, stays: bool, is_child: bool) {
        self.detach();
        // SAFETY: the call takes no pointer. Before Linux 5.3 it fails, and naps have to do.
        let pidfd = unsafe { gate::syscall(libc::SYS_pidfd_open, [self.pid as usize, 0]) };
        // SAFETY: as for the first fork.
        match if is_child { 0 } else { unsafe { fork() } } {
            0 => self.word.store(WAITING, SeqCst),
            ..0 => return,
            _ => exit(),
        }
        let (mut waited, mut is_over) = (0, false);
        loop {
            if self.word.load(SeqCst) == DISMISSED {
                // The job's next confined process may start another.
                let job = self.member.folder().ok().filter(|_| stays);
                let _ = job.map(|job| job.remove(LAST_DEPUTY));
                return;
            }
            if self.word.compare_exchange(SUMMONED, DELIVERING, SeqCst, SeqCst).is_ok() {
                // A process that cannot let go of its job still gets a log of what has ended.
                is_over = self.deliver(self.context.origin.job.ranks == 1);
                self.word.store(DONE, SeqCst);
                // A child outlasts its parent, which would hear of its end after an `exec`.
                if is_over && !is_child {
                    return;
                }
            }
            let micros = (waited / 8).clamp(LEAST_NAP, LONGEST_NAP);
            waited += micros;
            if nap(pidfd as i32, micros) || pidfd < 0 && ids::has_ended(self.pid, self.pid) {
                break;
            }
        }
        if is_over {
            return;
        }
        let _ = self.member.folder().and_then(|job| job.remove(&word_name(self.pid)));
        waited = 0;
        while !self.deliver(false) && stays && !self.is_adopted_by_job() {
            let micros = (waited / 8).clamp(LONGEST_NAP, 1_000_000);
            waited += micros;
            nap(-1, micros);
        }
    }

    /// Whether its parent is a process of the job, which may be waiting for all its children.
    fn is_adopted_by_job(&self) -> bool {
        let maps =
            getppid().map(|pid| dir::read_system_file(&format!("/proc/{pid}/maps"), usize::MAX));
        maps.is_some_and(|maps| {
            String::from_utf8_lossy(&maps).contains(&format!("/{:016x}/", self.member.key))
        })
    }

    /// Lets go of the job's memory, and of all that the job or anyone else may be waiting for.
    fn detach(&self) {
        // The thread's own data and the environment lie in the job's memory.
        memory::note_needed(thread::current().address() - memory::GRAIN / 2, memory::GRAIN);
        // SAFETY: this process has one thread, and only copies the pointers.
        unsafe {
            memory::note_needed(sys::environ.addr(), sys::entries().count() * size_of::<usize>());
            sys::entries().for_each(|entry| memory::note_needed(entry.addr(), 128 << 10));
        }
        let maps = dir::read_system_file("/proc/self/maps", usize::MAX);
        let kept = [ptr::from_ref(self.word).addr(), ptr::from_ref(self.member.state).addr()];
        // SAFETY: this process uses nothing of the job's but the library's private memory, the
        // libraries' own data, and what was just noted.
        unsafe {
            let unmap = |range: Range<usize>| {
                memory::unmap(ptr::with_exposed_provenance_mut(range.start), range.len())
            };
            for (range, rights) in maps.split(|&byte| byte == b'\n').filter_map(mapping) {
                match rights {
                    [.., b's'] if !kept.iter().any(|at| range.contains(at)) => unmap(range),
                    [_, b'w', _, b'p'] => unneeded(range).for_each(unmap),
                    _ => {}
                }
            }
            sys::open_descriptors()
                .iter()
                .for_each(|&fd| _ = gate::syscall(libc::SYS_close, [fd as usize]));
            gate::syscall(libc::SYS_setsid, []);
            gate::syscall(libc::SYS_chdir, [c"/".as_ptr() as usize]);
            gate::syscall(
                libc::SYS_prctl,
                [libc::PR_SET_NAME as usize, c"iolens-deputy".as_ptr() as usize],
            );
        }
        self.member.release();
    }

    /// Delivers the job if it has ended on this node, and tells whether it has. Otherwise it
    /// delivers what has ended if that is wanted in the `interim`.
    fn deliver(&self, interim: bool) -> bool {
        let (key, ended) = (Some(self.member.key), Some(time::wall()));
        let scope = Scope { run: None, key, ended, interim };
        let outcomes = recover(&self.member.spool, scope, &self.context.settings);
        !outcomes.iter().any(|outcome| matches!(outcome, Outcome::Live))
    }
}

/// The runs of whole grains in a private mapping that the library does not need.
fn unneeded(mapping: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    /// A larger one, such as a sanitizer's, is mostly empty, and would fall into too many pieces.
    const LARGEST: usize = 4 << 40;
    let end = if mapping.len() < LARGEST { mapping.end / memory::GRAIN } else { 0 };
    // A library's own data is small, or the start of what it was merged with.
    let mut starts = (mapping.start / memory::GRAIN + 2..end).map(|grain| grain * memory::GRAIN);
    core::iter::from_fn(move || {
        let first = starts.find(|&start| !memory::may_be_needed(start))?;
        let next = starts.find(|&start| memory::may_be_needed(start));
        Some(first..next.unwrap_or(end * memory::GRAIN))
    })
}

/// The addresses and the rights in a line of `/proc/self/maps`, unless it is the first thread's
/// stack, which has the kernel's lists.
fn mapping(line: &[u8]) -> Option<(Range<usize>, &[u8])> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
    (!line.ends_with(b"[stack]")).then_some((start?..end?, fields.next()?))
}

/// Sleeps for `micros` or until the process of `pidfd` ends, and tells whether it has.
fn nap(pidfd: i32, micros: u64) -> bool {
    let mut end = libc::pollfd { fd: pidfd, events: libc::POLLIN, revents: 0 };
    let mut time = [micros / 1_000_000, micros % 1_000_000 * 1000];
    // SAFETY: one entry, which the kernel passes over if it is negative, and a `timespec`.
    unsafe {
        gate::syscall(libc::SYS_ppoll, [(&raw mut end) as usize, 1, (&raw mut time) as usize]) > 0
    }
}
