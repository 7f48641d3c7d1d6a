//! Work on a file system that may hang, such as the log folder's.
//!
//! A system call on such a file system may never return, not even for `SIGKILL`, and a thread that
//! is stuck in one keeps its process from ending. So the work runs in a *worker*: a process that
//! shares this one's memory, has none of its descriptors, and sends no `SIGCHLD`. An ordinary
//! `wait` does not see it. It takes over this thread's state and allocator, which the thread leaves
//! alone meanwhile, and it is given up only while it is inside a system call.

use core::ffi::c_long;
use core::panic::UnwindSafe;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::dir::{Dir, Errno, Result};
use super::kernel::fd::{AsFd, AsRawFd};
use super::kernel::fs;
use super::visit::Visit;
use super::worker::{GIVEN_UP, SHARED, Worker, end};
use super::{arch, isolated, memory, reclaimer, seccomp, thread};
use crate::gate;

/// How often the waiting thread looks at the worker and at its own signals, in milliseconds.
const TICK: u32 = 50;
/// How many ticks one system call may take once the file system is known to hang, or while a signal
/// waits for its handler.
const SHORT_PATIENCE: u32 = 1000 / TICK;
/// How many ticks may pass between two system calls. Only a worker that was stopped takes as long.
const LONGEST_PAUSE: u32 = 300_000 / TICK;

/// A worker's stack, with that of its reclaimer at the low end.
const STACK: usize = (256 << 10) + reclaimer::STACK;

/// How many ticks one system call may take otherwise.
static PATIENCE: AtomicU32 = AtomicU32::new(5000 / TICK);
/// The stack of an earlier worker, which has ended.
static SPARE_STACK: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
/// Set from a stall until some work gets done.
static IS_SUSPECT: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Runs `work`, and gives `Errno::TIMEDOUT` if one of its system calls takes 5 s. That call may yet
/// take effect, but no later one is made. `Errno::CANCELED` means that the work ran out of memory
/// or was killed. What it owned is leaked in both cases.
///
/// The work can use no descriptor from outside, and can return none. It has a process id of its
/// own. Where no process can be started, it runs in this one, with no deadline.
pub fn run<T, F: FnOnce() -> Result<T> + UnwindSafe>(work: F) -> Result<T> {
    let isolated_work = || {
        let mut task = (Some(work), None);
        if !is_worker() && can_start_worker() {
            delegate(&mut task)?;
        }
        match task {
            (Some(work), _) => work(),
            (None, result) => result.unwrap_or(Err(Errno::CANCELED)),
        }
    };
    isolated::run(isolated_work).unwrap_or(Err(Errno::CANCELED))
}

/// Lets one system call take so many `seconds`, in a process that no job waits for.
pub fn set_patience(seconds: u32) {
    PATIENCE.store(seconds * 1000 / TICK, Relaxed);
}

/// Notes that another process has waited in vain, so that this one waits less long.
pub fn expect_stall() {
    IS_SUSPECT.store(true, Relaxed);
}

/// Notes that this process will start no other.
pub fn expect_exit() {
    IS_EXITING.store(true, Relaxed);
}

/// Whether this is a worker.
pub fn is_worker() -> bool {
    !thread::current().worker.get().is_null()
}

fn can_start_worker() -> bool {
    use libc::{SYS_clone, SYS_exit, SYS_futex, SYS_kill, SYS_wait4};
    // The first child after `unshare(CLONE_NEWPID)` takes that namespace with it when it ends.
    let namespace = |path| {
        let mut name = [0; 32];
        fs::readlinkat_raw(fs::CWD, path, &mut name).map(|_| name)
    };
    let has_unshared = || {
        // Before Linux 4.12 there is no such link, and later it leads nowhere until that child.
        let children = c"/proc/thread-self/ns/pid_for_children";
        namespace(children) != namespace(c"/proc/thread-self/ns/pid") && fs::lstat(children).is_ok()
    };
    seccomp::allows(SYS_clone, [(SHARED | libc::CLONE_CHILD_CLEARTID) as usize])
        && [SYS_exit, SYS_futex, SYS_kill, SYS_wait4].iter().all(|&it| seccomp::allows(it, []))
        && (IS_EXITING.load(Relaxed) || !has_unshared())
        && !cfg!(feature = "models")
}

/// The work until it begins, and its result once it has ended.
type Task<T, F> = (Option<F>, Option<T>);

/// Has a worker do the task. The work is left in it if none could begin.
fn delegate<T, F: FnOnce() -> T>(task: &mut Task<T, F>) -> Result<()> {
    extern "C" fn enter<T, F: FnOnce() -> T>(task: *mut u8) -> ! {
        // SAFETY: neither takes a pointer.
        unsafe {
            gate::syscall(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, 9]);
            // A process that shares its working folder can neither `setns` nor gain privileges.
            gate::syscall(libc::SYS_unshare, [libc::CLONE_FS as usize]);
        }
        if drop_descriptors() {
            // SAFETY: `delegate` passes its task, and leaves it alone until this worker is past its
            // last use of it.
            let (work, result) = unsafe { &mut *task.cast::<Task<T, F>>() };
            *result = work.take().map(|work| work());
        }
        end()
    }

    let spare = NonNull::new(SPARE_STACK.swap(ptr::null_mut(), SeqCst));
    let Some(stack) = spare.or_else(|| memory::map(STACK)) else { return Ok(()) };
    let (thread, visit) = (thread::current(), Visit::default());
    // SAFETY: the stack is this call's own, and has room for a `Worker` at its aligned end.
    let worker = unsafe {
        let top = stack.as_ptr().add(STACK).cast::<Worker>().sub(1);
        top.write(Worker { steps: 0.into(), is_alive: 1.into() });
        &*top
    };
    // The worker's descriptors must not be taken for this process's.
    let outer = (thread.visit.replace(&visit), thread.series.replace(ptr::null()));
    thread.worker.set(worker);
    // SAFETY: the stack below `worker` is unused. Until `watch` returns, this thread touches
    // neither its own state nor the task, and after that the worker runs no more code that does.
    let outcome = unsafe {
        let (flags, top) = (SHARED | libc::CLONE_CHILD_CLEARTID, ptr::from_ref(worker).cast_mut());
        let (task, flag) = (ptr::from_mut(task).cast(), worker.is_alive.as_ptr());
        let signals = thread.open_signals.get();
        let pid = arch::clone(flags as usize, top.cast(), flag, enter::<T, F>, task);
        if pid > 0 { worker.watch(pid as usize, signals, stack.as_ptr()) } else { Ok(()) }
    };
    thread.worker.set(ptr::null());
    thread.visit.set(outer.0);
    thread.series.set(outer.1);
    IS_SUSPECT.store(outcome.is_err(), Relaxed);
    if outcome.is_ok()
        && let Some(other) = NonNull::new(SPARE_STACK.swap(stack.as_ptr(), SeqCst))
    {
        // SAFETY: a spare stack is in no use.
        unsafe { memory::unmap(other.as_ptr(), STACK) };
    }
    outcome
}

/// Gives the worker a table of descriptors of its own, with nothing in it.
fn drop_descriptors() -> bool {
    const UNSHARE: usize = 2;
    // SAFETY: none of these takes a pointer, and what is closed is a copy that nothing here owns.
    unsafe {
        if gate::syscall(libc::SYS_close_range, [0, u32::MAX as usize, UNSHARE]) == 0 {
            return true;
        }
        // Before Linux 5.9.
        if gate::syscall(libc::SYS_unshare, [libc::CLONE_FILES as usize]) != 0 {
            return false;
        }
        let close = |fd: usize| _ = gate::syscall(libc::SYS_close, [fd]);
        (0..3).for_each(close);
        if let Ok(folder) = Dir::open(b"/proc/self/fd") {
            let (own, names) = (folder.as_fd().as_raw_fd() as usize, folder.list(|_| true));
            let open = names.iter().flatten().filter_map(|name| name.parse().ok());
            open.filter(|&fd| fd != own).for_each(close);
        }
    }
    true
}

impl Worker {
    /// Waits for the worker `pid` to end, or gives it up. `signals` are those that the job has not
    /// blocked. Time is counted in ticks, so that a job which is suspended does not lose patience.
    ///
    /// # Safety
    /// `stack` must be the worker's, and stay mapped unless the outcome is `Ok`.
    unsafe fn watch(&self, pid: usize, signals: u64, stack: *mut u8) -> Result<()> {
        let (mut seen, mut ticks, mut is_urgent) = (0, 0, IS_SUSPECT.load(Relaxed));
        let (mut outcome, mut reclaimer) = (Ok(()), None);
        while outcome.is_ok() && !self.ends_within_tick() {
            // SAFETY: the caller's promise. A `vfork` child never waits for a worker.
            reclaimer = reclaimer.or_else(|| unsafe { reclaimer::start(self, stack) });
            is_urgent |= let_signals_act(signals);
            let steps = self.steps.load(SeqCst);
            ticks = if core::mem::replace(&mut seen, steps) == steps { ticks + 1 } else { 1 };
            let patience = match (steps % 2 == 1, is_urgent) {
                (false, _) => LONGEST_PAUSE,
                (true, false) => PATIENCE.load(Relaxed),
                (true, true) => SHORT_PATIENCE,
            };
            if ticks >= patience
                && self.steps.compare_exchange(steps, GIVEN_UP, SeqCst, SeqCst).is_ok()
            {
                // SAFETY: it takes no pointer, and the id is the worker's until that is waited for.
                unsafe { own_call(libc::SYS_kill, [pid, libc::SIGKILL as usize]) };
                outcome = Err(Errno::TIMEDOUT);
            }
        }
        // SAFETY: no status is asked for.
        let reap =
            |pid, how| unsafe { own_call(libc::SYS_wait4, [pid, 0, how as u32 as usize, 0]) };
        // One that was killed in a call may have files open, whose closing can hang as well.
        if self.steps.load(SeqCst).is_multiple_of(2) {
            reap(pid, libc::__WCLONE);
        } else {
            let nap = || nap(&AtomicU32::new(1), 5);
            (0..20)
                .take_while(|_| reap(pid, libc::__WCLONE | libc::WNOHANG) == 0)
                .for_each(|_| nap());
        }
        if let Some(reclaimer) = reclaimer.filter(|_| self.is_alive.load(SeqCst) == 0) {
            reclaimer::pass_on_end(self);
            reap(reclaimer, libc::__WCLONE);
        }
        outcome
    }

    fn ends_within_tick(&self) -> bool {
        let has_ended = || self.is_alive.load(SeqCst) == 0;
        has_ended() || {
            nap(&self.is_alive, TICK);
            has_ended()
        }
    }
}

/// A system call of the waiting thread, which must not pass for one of its worker's.
///
/// # Safety
/// The arguments must be what the call expects.
unsafe fn own_call<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    if !seccomp::allows(number, arguments) {
        return -(libc::ENOSYS as isize);
    }
    // SAFETY: the caller's promise.
    unsafe { arch::enter_kernel(number, arguments) }
}

/// Sleeps while `word` is one, for at most `millis` milliseconds.
fn nap(word: &AtomicU32, millis: u32) {
    let time = [0, millis as usize * 1_000_000];
    let arguments = [word.as_ptr() as usize, libc::FUTEX_WAIT as usize, 1, time.as_ptr() as usize];
    // SAFETY: a word, and a `timespec`.
    unsafe { own_call(libc::SYS_futex, arguments) };
}

/// Lets in those of `signals` that are pending and have no handler, so that they end or stop the
/// process. No handler can run in the middle of the library's work: it tells whether one waits.
fn let_signals_act(signals: u64) -> bool {
    use libc::{SIGCHLD, SIGIO, SIGPROF, SIGURG, SIGVTALRM, SIGWINCH};
    const ROUTINE: [i32; 6] = [SIGCHLD, SIGIO, SIGPROF, SIGURG, SIGVTALRM, SIGWINCH];
    let (mut pending, mut has_waiting_handler) = (0u64, false);
    // SAFETY: each set has the eight bytes that the call is told of, and `action` has room for the
    // kernel's `sigaction`, which starts with the handler.
    unsafe {
        own_call(libc::SYS_rt_sigpending, [(&raw mut pending) as usize, 8]);
        for signal in (1..=64).filter(|&signal| pending & signals & isolated::bit(signal) != 0) {
            let (mut action, set) = ([usize::MAX; 4], isolated::bit(signal));
            own_call(libc::SYS_rt_sigaction, [signal as usize, 0, (&raw mut action) as usize, 8]);
            if action[0] > libc::SIG_IGN {
                has_waiting_handler |= !ROUTINE.contains(&signal);
                continue;
            }
            for how in [libc::SIG_UNBLOCK, libc::SIG_BLOCK] {
                own_call(libc::SYS_rt_sigprocmask, [how as usize, (&raw const set) as usize, 0, 8]);
            }
        }
    }
    has_waiting_handler
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_runs_in_a_process_that_has_no_descriptor_of_this_one() {
        let open = Dir::open(b"/").unwrap();
        let (pid, stat) = run(|| Ok((crate::pid(), fs::fstat(&open).map(drop)))).unwrap();
        assert_ne!(pid, crate::pid());
        assert_eq!((stat, fs::fstat(&open).map(drop)), (Err(Errno::BADF), Ok(())));
        assert!(!std::path::Path::new(&std::format!("/proc/{pid}")).exists());
    }

    #[test]
    fn work_that_stalls_is_given_up_and_goes_no_further() {
        let went_on = AtomicBool::new(false);
        expect_stall();
        let result = run(|| {
            crate::sleep(60_000_000);
            went_on.store(true, SeqCst);
            Ok(())
        });
        assert_eq!((result, went_on.load(SeqCst)), (Err(Errno::TIMEDOUT), false));
        assert_eq!(run(|| Ok(alloc::vec![1, 2])), Ok(alloc::vec![1, 2]));
    }

    #[test]
    fn abandoned_work_ends_only_its_worker() {
        // SAFETY: the work owns nothing.
        let give_up = || unsafe { isolated::abandon() };
        assert_eq!(run(|| Ok(()).map(|()| give_up())), Err(Errno::CANCELED));
    }
}
