//! Seccomp filters outlast `exec`, and the kernel does not tell a program what its own are. So they
//! travel in the environment: each instruction in hexadecimal, with commas between those of a
//! filter and colons between filters.
//!
//! A program gets the filters of the thread that starts it. The process's own environment has those
//! of all threads, since libc may start a program with it at any time.

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use crate::seccomp::{Filter, KNOWN, all, in_force, is_used, own_filters};
use crate::{dir, isolated, thread};

/// The variable.
pub const VARIABLE: &str = "IOLENS_SECCOMP";

/// Stands for filters that are too long to hand down, and allows nothing.
const UNTOLD: &str = "6";
/// The kernel takes no variable that is longer than 128 KiB.
const LONGEST: usize = 100 << 10;

/// The variable for one set of filters, as an entry of an environment. None is ever freed.
struct Entry {
    set: u64,
    /// How many filters that is, since the latest may share a bit.
    count: usize,
    text: CString,
    older: Option<&'static Entry>,
}

static ENTRIES: AtomicPtr<Entry> = AtomicPtr::new(ptr::null_mut());
/// The set that the process's environment has.
static EXPORTED: AtomicU64 = AtomicU64::new(0);
/// The threads in which libc is starting a shell with that, or waiting for one.
static SHELLS: AtomicU32 = AtomicU32::new(0);

fn own_set() -> u64 {
    in_force().fold(0, |set, filter| set | filter.bit)
}

/// The entry of the filters in `set`, unless there is no memory for it.
fn entry_of(set: u64) -> Option<&'static CStr> {
    let filters = || all().filter(move |filter| set & filter.bit != 0 && !filter.is_strict());
    let (set, count) = (filters().fold(0, |set, filter| set | filter.bit), filters().count());
    // SAFETY: null, or a leaked entry. Acquire pairs with the store below.
    let newest = || unsafe { ENTRIES.load(Acquire).as_ref() };
    let make = || {
        let text = |filter: &Filter| {
            filter.program.iter().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(",")
        };
        let value = filters().map(text).collect::<Vec<_>>().join(":");
        let value = if value.len() > LONGEST { UNTOLD } else { &value };
        let text = CString::new(format!("{VARIABLE}={value}")).unwrap_or_default();
        let entry: &Entry = Box::leak(Box::new(Entry { set, count, text, older: newest() }));
        // One that another thread adds in the same instant is only made again.
        ENTRIES.store(ptr::from_ref(entry).cast_mut(), Release);
        entry
    };
    let mut known = core::iter::successors(newest(), |entry| entry.older);
    let entry = known.find(|it| (it.set, it.count) == (set, count)).or_else(|| isolated::run(make));
    entry.map(|entry| entry.text.as_c_str())
}

/// The entry that the environment of each program that this thread starts must have.
#[inline]
pub fn entry() -> Option<&'static CStr> {
    is_used().then(|| entry_of(own_set()).or_else(|| entry_of(u64::MAX)))?
}

/// Puts all threads' filters in the environment.
pub fn hand_down() {
    export(|| u64::MAX);
}

/// Puts the set that `choose` gives in the environment, one thread at a time, and returns it.
fn export(choose: fn() -> u64) -> u64 {
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    let put = || {
        let set = choose();
        let entry = entry_of(set)?;
        let value = &entry.to_bytes()[VARIABLE.len() + 1..];
        // SAFETY: the entries are C strings, and the array stays valid for its readers. A `setenv`
        // on another thread in the same instant would lose one of the two changes, and no more.
        unsafe {
            let is_ours = |it| {
                CStr::from_ptr(it).to_bytes().starts_with(&entry.to_bytes()[..=VARIABLE.len()])
            };
            match crate::entries().position(|it| is_ours(it)) {
                Some(at) => crate::environ.add(at).write(entry.as_ptr().cast_mut()),
                None if value.is_empty() => {}
                None => crate::export(VARIABLE, value),
            }
        }
        EXPORTED.store(set, SeqCst);
        Some(())
    };
    // A fork may have left the flag set, so the wait has an end.
    crate::wait_for(100, || !IS_BUSY.swap(true, SeqCst));
    isolated::run(put);
    IS_BUSY.store(false, SeqCst);
    EXPORTED.load(SeqCst)
}

/// A shell that libc starts with the process's environment, and the set of filters that it gets.
pub struct Shell(u64);

impl Shell {
    /// Narrows the environment to this thread's filters, and those that other threads' shells may
    /// still need. There is none in a process without filters.
    #[inline]
    pub fn begin() -> Option<Shell> {
        let choose = || match SHELLS.fetch_add(1, SeqCst) {
            0 => own_set(),
            _ => own_set() | EXPORTED.load(SeqCst),
        };
        is_used().then(|| Shell(export(choose)))
    }

    /// Runs `ask` with this thread under the shell's filters.
    pub fn as_if_in_it(&self, ask: impl FnOnce() -> bool) -> bool {
        let (own, filters) = (own_filters(), &thread::current().filters);
        let given = all().filter(|filter| self.0 & filter.bit != 0 && !filter.is_strict());
        filters.set(given.fold(own | KNOWN, |set, filter| set | filter.bit));
        let answer = ask();
        filters.set(own);
        answer
    }

    /// To be called once it has started.
    pub fn end(self) {
        export(|| if SHELLS.fetch_sub(1, SeqCst) > 1 { EXPORTED.load(SeqCst) } else { u64::MAX });
    }
}

/// Heeds the filters that were handed down to this image, if it has not yet. This comes before any
/// system call but the heap's `mmap`, which the loader has made too.
pub fn inherit() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.load(Relaxed) {
        return;
    }
    // SAFETY: the entries are used only until this returns, or are those that `exec` was given.
    let entry = unsafe { crate::entries() }.find(|&entry| {
        let mut start = VARIABLE.bytes().chain(*b"=").enumerate();
        // SAFETY: a string's end differs from each of these bytes, and so ends the comparison.
        start.all(|(at, byte)| unsafe { *entry.add(at) } as u8 == byte)
    });
    // SAFETY: as above.
    entry.inspect(|&entry| adopt(unsafe { CStr::from_ptr(entry) }));
    // Before libc has started there is no environment.
    // SAFETY: it only reads the pointer.
    IS_DONE.store(!unsafe { crate::environ }.is_null(), Relaxed);
}

#[cold]
fn adopt(entry: &'static CStr) {
    let value = entry.to_str().unwrap_or_default().get(VARIABLE.len() + 1..).unwrap_or_default();
    if value.is_empty() {
        return;
    }
    for text in value.split(':') {
        let program = text.split(',').map(|word| u64::from_str_radix(word, 16).ok());
        if let Some(program) = program.collect() {
            Filter::new(program, false).impose(true, || {});
        }
    }
    // The environment may have come by another way than `exec`, as to another node.
    let status = || dir::read_system_file("/proc/self/status", 8192);
    let is_free = || String::from_utf8_lossy(&status()).contains("\nSeccomp:\t0");
    if isolated::run(is_free) == Some(true) {
        all().for_each(Filter::lift);
    }
}

/// To be called once a `vfork` child is gone. It shared this thread's memory, but not its filters.
pub fn guest_left() {
    let mut lifted = in_force().filter(|filter| filter.is_guests).peekable();
    if lifted.peek().is_some() {
        lifted.for_each(Filter::lift);
        isolated::run(hand_down);
    }
}
