//! The deputy: a process that is forked just before a filter takes hold, and does what
//! `iolens recover` would once the confined process has ended.
//!
//! The job cannot notice it. Its end raises no signal and `wait` does not report it; it keeps none
//! of the job's descriptors or shared mappings; and it is in a session of its own. It is free of the
//! filter, so it shares only one word with the job, and takes no request but to deliver.

use alloc::format;
use alloc::string::String;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::Means;
use crate::process::Context;
use crate::spool::{Member, Outcome, Scope, recover};
use crate::sys::dir::{self, Dir, File};
use crate::sys::kernel::fs::{self, OFlags};
use crate::sys::kernel::mm::{self, MapFlags};
use crate::sys::kernel::process::getppid;
use crate::sys::time::{self, ClockId};
use crate::sys::{self, arch, memory, seccomp, thread, workshop};

/// Values of the word that a process shares with its deputy. It lies in a file in the job's folder,
/// where a later image finds it too.
const STARTING: u32 = 0;
const WAITING: u32 = 1;
const SUMMONED: u32 = 2;
const DELIVERING: u32 = 3;
const DONE: u32 = 4;

/// The word of this image's deputy.
static WORD: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());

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

fn map_word(file: &File) -> Option<&'static AtomicU32> {
    let (len, flags) = (size_of::<AtomicU32>(), MapFlags::SHARED);
    // SAFETY: the kernel chooses the address, the word has been written, and it stays mapped.
    unsafe {
        mm::mmap(ptr::null_mut(), len, memory::READ_WRITE, flags, file, 0)
            .ok()?
            .cast::<AtomicU32>()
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
/// deliver its counts. For the workshop.
pub(super) fn post(context: &'static Context, member: &'static Member) -> Option<()> {
    let (job, folder) = (&context.origin.job, member.folder().ok()?);
    let is_root = job.root == sys::pid();
    if !is_root && !thread::has_ended(job.root, job.root) {
        return folder.create(WANTED).ok().map(drop);
    }
    let is_watched = job.identity.run != 0 && job.one_node;
    (!(is_root && is_watched)).then(|| start(context, member, folder, is_root))?
}

/// To be called by a root that has left other processes behind. If any was confined, the last of
/// them may not be able to deliver. For the workshop.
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
    dir::write_at(&file, &STARTING.to_ne_bytes(), 0).ok()?;
    let word = map_word(&file)?;
    // SAFETY: with no flags this is a fork whose child raises no signal. That child touches nothing
    // of libc's, and never returns: not even if its work is abandoned.
    unsafe {
        match arch::syscall(libc::SYS_clone, []) {
            0 => {
                workshop::disown();
                workshop::run(|| Deputy { context, member, pid, word }.serve(stays));
                word.store(DONE, SeqCst);
                loop {
                    arch::syscall(libc::SYS_exit_group, [0]);
                }
            }
            ..0 => word.store(DONE, SeqCst),
            _ => wait_while(word, STARTING, ANSWERING),
        }
    }
    WORD.store(ptr::from_ref(word).cast_mut(), Relaxed);
    Some(())
}

/// Whether the filters so far let a deputy start, work and end.
fn may_fork() -> bool {
    let numbers = [libc::SYS_clone, libc::SYS_getppid, libc::SYS_ppoll, libc::SYS_exit_group];
    !Means::NOW.are_short() && numbers.into_iter().all(|number| seccomp::allows(number, []))
}

/// Whether the next child goes into another PID namespace, whose first process is the job's to start.
fn would_found_namespace() -> bool {
    let [own, next] = [c"/proc/self/ns/pid", c"/proc/self/ns/pid_for_children"];
    fs::lstat(next).is_ok() && fs::readlink(own, [].into()) != fs::readlink(next, [].into())
}

/// Has this process's deputy deliver now, and waits for that. For the workshop.
pub(super) fn summon(context: &Context) -> Option<()> {
    let member = context.joined()?;
    // SAFETY: null, or a lasting mapping.
    let word = unsafe { WORD.load(Relaxed).as_ref() }.or_else(|| {
        let file = member.folder().ok()?.file(&word_name(sys::pid()), OFlags::RDWR).ok()?;
        map_word(&file).filter(|_| fs::fstat(&file).is_ok_and(|stat| stat.st_size > 0))
    })?;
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
    fn serve(&self, stays: bool) {
        self.detach();
        // SAFETY: the call takes no pointer. Before Linux 5.3 it fails, and naps have to do.
        let pidfd = unsafe { arch::syscall(libc::SYS_pidfd_open, [self.pid as usize, 0]) };
        self.word.store(WAITING, SeqCst);
        let mut waited = 0;
        while getppid() == Some(self.pid) {
            if self.word.compare_exchange(SUMMONED, DELIVERING, SeqCst, SeqCst).is_ok() {
                // A process that cannot let go of its job still gets a log of what has ended.
                let is_over = self.deliver(self.context.origin.job.ranks == 1);
                self.word.store(DONE, SeqCst);
                if is_over {
                    return;
                }
            }
            waited += nap(pidfd as i32, (waited / 8).clamp(LEAST_NAP, LONGEST_NAP));
        }
        let _ = self.member.folder().and_then(|job| job.remove(&word_name(self.pid)));
        waited = 0;
        while !self.deliver(false) && stays {
            waited += nap(-1, (waited / 8).clamp(LONGEST_NAP, 1_000_000));
        }
    }

    /// Lets go of all that the job or anyone else may be waiting for, and of the job itself.
    fn detach(&self) {
        let maps = dir::read_system_file("/proc/self/maps", usize::MAX);
        let shared = maps.split(|&byte| byte == b'\n').filter_map(|line| {
            let mut fields = line.split(|&byte| byte == b' ').map(str::from_utf8);
            let (start, end) = fields.next()?.ok()?.split_once('-')?;
            let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
            fields.next()?.ok()?.ends_with('s').then_some(start?..end?)
        });
        let kept = [ptr::from_ref(self.word).addr(), ptr::from_ref(self.member.state).addr()];
        // SAFETY: this process uses nothing of the job's but the library's private memory.
        unsafe {
            for range in shared.filter(|range| !kept.iter().any(|at| range.contains(at))) {
                memory::unmap(ptr::with_exposed_provenance_mut(range.start), range.len());
            }
            sys::open_descriptors()
                .iter()
                .for_each(|&fd| _ = arch::syscall(libc::SYS_close, [fd as usize]));
            arch::syscall(libc::SYS_setsid, []);
            arch::syscall(libc::SYS_chdir, [c"/".as_ptr() as usize]);
            arch::syscall(
                libc::SYS_prctl,
                [libc::PR_SET_NAME as usize, c"iolens-deputy".as_ptr() as usize],
            );
        }
        self.member.release();
    }

    /// Delivers the job if it has ended on this node, and tells whether it has. Otherwise it delivers
    /// what has ended if that is wanted in the `interim`.
    fn deliver(&self, interim: bool) -> bool {
        let (key, ended) = (Some(self.member.key), Some(time::wall()));
        let scope = Scope { run: None, key, ended, interim };
        let outcomes = recover(&self.member.spool, scope, &self.context.settings);
        !outcomes.iter().any(|outcome| matches!(outcome, Outcome::Live))
    }
}

/// Sleeps for `micros`, which it returns, or until the process of `pidfd` ends.
fn nap(pidfd: i32, micros: u64) -> u64 {
    let mut end = libc::pollfd { fd: pidfd, events: libc::POLLIN, revents: 0 };
    let mut time = [micros / 1_000_000, micros % 1_000_000 * 1000];
    // SAFETY: one entry, which the kernel passes over if it is negative, and a `timespec`.
    unsafe {
        arch::syscall(libc::SYS_ppoll, [(&raw mut end) as usize, 1, (&raw mut time) as usize])
    };
    micros
}
