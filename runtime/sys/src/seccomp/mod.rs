//! The seccomp filters that the job has put itself under, and what they allow.
//!
//! A filter passes a hook on its way to the kernel, and a copy is kept here. Each system call of
//! the library's is first run through the copies, and is not made unless the kernel would carry it
//! out. The job's filters are never changed. Asking takes no lock and makes no system call.

mod bpf;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::c_long;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use super::{arch, thread};
pub use bpf::Instruction;

/// Stands for a descriptor that the library has yet to open, in a question about a call.
pub const SOME_FD: usize = 61;

/// The newest filter, which links to the older ones. None is ever freed.
static NEWEST: AtomicPtr<Filter> = AtomicPtr::new(ptr::null_mut());
/// The bits of the filters that all threads are under.
static OF_ALL_THREADS: AtomicU64 = AtomicU64::new(0);
/// Set once a forbidden question has left a call of the job's uncounted.
static BLINDED: AtomicBool = AtomicBool::new(false);

/// A thread's set of filters has this bit once it is known. Any other thread may have been started
/// by any, and so is taken to be under all filters so far.
pub(super) const KNOWN: u64 = 1;

/// A filter, or strict mode.
pub struct Filter {
    /// Empty for strict mode, which allows none of the library's calls that matter.
    pub(super) program: Vec<Instruction>,
    /// Stands for it in a set of filters. The sixty-third and all later ones share a bit.
    pub(super) bit: u64,
    older: AtomicPtr<Filter>,
    /// Set if the kernel did not take it, or the process that it was for is gone.
    is_void: AtomicBool,
    /// The address of the thread that is still getting ready for it, and does not heed it yet.
    asker: AtomicUsize,
    /// Whether it is a `vfork` child's.
    pub(super) is_guests: bool,
}

impl Filter {
    /// A filter with this program, or strict mode for none. For the isolated stack.
    pub fn new(program: Vec<Instruction>, is_guests: bool) -> &'static Filter {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let bit = 2 << COUNT.fetch_add(1, Relaxed).min(62);
        let (older, is_void, asker) = Default::default();
        Box::leak(Box::new(Filter { program, bit, older, is_void, asker, is_guests }))
    }

    /// Whether it stands for strict mode.
    pub fn is_strict(&self) -> bool {
        self.program.is_empty()
    }

    fn allows(&self, number: c_long, arguments: &[usize; 6]) -> bool {
        // A filter can tell a library from the rest by its addresses, but not our calls apart.
        let place = (is_allowed as *const ()).addr();
        let mut data = [number as u32, arch::AUDIT_ARCH, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        for (halves, word) in data[2..].chunks_mut(2).zip([place].iter().chain(arguments)) {
            halves.copy_from_slice(&[*word as u32, (word >> 32) as u32]);
        }
        // An error may be a faked success, and a tracer or a supervisor does not expect our calls.
        let action = bpf::run(&self.program, &data).map(|it| it & libc::SECCOMP_RET_ACTION_FULL);
        matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG))
    }

    /// Heeds it from now on, in this thread or in all. That must come before the kernel has it.
    /// This thread does `last` without it, when the others already heed it.
    pub fn impose(&'static self, on_all_threads: bool, last: impl FnOnce()) {
        self.asker.store(thread::current().address(), Relaxed);
        let own = &thread::current().filters;
        own.set(own_filters() | self.bit);
        if on_all_threads {
            OF_ALL_THREADS.fetch_or(own.get(), SeqCst);
        }
        // Pairs with the loads in `all`.
        let _ = NEWEST.fetch_update(SeqCst, Relaxed, |newest| {
            self.older.store(newest, Relaxed);
            Some(ptr::from_ref(self).cast_mut())
        });
        last();
        self.asker.store(0, Relaxed);
    }

    /// Takes that back.
    pub fn lift(&self) {
        self.is_void.store(true, SeqCst);
    }
}

/// The filters in force, newest first.
pub(super) fn all() -> impl Iterator<Item = &'static Filter> {
    // SAFETY: a link is null, or a leaked filter.
    let follow = |link: &AtomicPtr<Filter>| unsafe { link.load(Acquire).as_ref() };
    core::iter::successors(follow(&NEWEST), move |filter| follow(&filter.older))
        .filter(|filter| !filter.is_void.load(Relaxed))
}

/// The set of this thread's filters. A thread in strict mode can start no other.
pub(super) fn own_filters() -> u64 {
    let own = &thread::current().filters;
    if own.get() == 0 {
        own.set(all().filter(|it| !it.is_strict()).fold(KNOWN, |set, filter| set | filter.bit));
    }
    own.get()
}

/// Notes that this thread exists, so that it is not taken to inherit other threads' later filters.
pub(super) fn note_thread() {
    own_filters();
}

/// The filters that this thread is under.
pub(super) fn in_force() -> impl Iterator<Item = &'static Filter> {
    let set = own_filters() | OF_ALL_THREADS.load(Relaxed);
    let me = thread::current().address();
    all().filter(move |filter| set & filter.bit != 0 && filter.asker.load(Relaxed) != me)
}

/// Whether any thread has ever asked for a filter.
#[inline(always)]
pub fn is_used() -> bool {
    !NEWEST.load(Relaxed).is_null()
}

/// Whether this thread is in strict mode.
pub fn is_strict() -> bool {
    is_used() && in_force().any(Filter::is_strict)
}

/// Whether this thread may make a system call. Further arguments are taken for zeros.
#[inline(always)]
pub fn allows<const N: usize>(number: c_long, arguments: [usize; N]) -> bool {
    !is_used() || Outlook::NOW.allows(number, &{ arguments })
}

#[inline(never)]
fn is_allowed(coming: Option<&Filter>, number: c_long, arguments: &[usize; 6]) -> bool {
    coming.is_none_or(|filter| filter.allows(number, arguments))
        && in_force().all(|filter| filter.allows(number, arguments))
}

/// This thread's filters, with one more that it is about to ask for.
#[derive(Clone, Copy)]
pub struct Outlook(pub Option<&'static Filter>);

impl Outlook {
    /// With none to come.
    pub const NOW: Outlook = Outlook(None);

    /// As [`allows`].
    #[cold]
    #[inline(never)]
    pub fn allows(self, number: c_long, given: &[usize]) -> bool {
        let arguments = core::array::from_fn(|nth| given.get(nth).copied().unwrap_or(0));
        is_allowed(self.0, number, &arguments)
    }
}

/// To be called if a call of the job's may go uncounted because a question was refused.
pub fn note_blindness() {
    BLINDED.store(is_used(), Relaxed);
}

/// Whether that has happened since this was last asked.
pub fn take_blinded() -> bool {
    is_used() && BLINDED.swap(false, Relaxed)
}
