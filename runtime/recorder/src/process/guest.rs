//! A guest: the child of a `vfork`, which runs in its parent's memory until it calls `exec`.

use core::sync::atomic::Ordering::Relaxed;

use sys::memory::Mapping;
use sys::{ids, thread};

use super::{Context, context, root};

/// Whether this process runs in another's memory, so that its end is not the end of the counts.
pub fn is_guest() -> bool {
    vfork_parent().is_some() || ![0, sys::pid()].contains(&root().owner.load(Relaxed))
}

/// How often a parent's hooks ask the kernel before they conclude that its child ran none.
const VFORK_DOUBTS: u16 = 4096;

/// To be called just before `vfork`. Until the child is gone, this thread's hooks ask
/// the kernel which of the two they are in.
pub fn vforking() {
    let thread = thread::current();
    if vfork_parent().is_none() {
        context();
        root().has_vforked.store(true, Relaxed);
        thread.vforker.set((sys::pid(), ids::tid()));
        thread.vfork_doubts.set(VFORK_DOUBTS);
        thread.parked.set(thread.shard.take());
    }
}

/// In a `vfork` child, which runs in its parent's memory: the parent's process and thread ids.
#[inline]
pub fn vfork_parent() -> Option<(u32, u32)> {
    #[cold]
    fn check(thread: &thread::Thread) -> Option<(u32, u32)> {
        let (pid, _) = thread.vforker.get();
        // A later child of `fork` inherits the thread's state, but not the root.
        if sys::pid() != pid && root().has_vforked.load(Relaxed) {
            thread.vfork_doubts.set(0);
            return Some(thread.vforker.get());
        }
        // Until the child has been seen, this may be a signal handler just before the system call.
        if let Some(doubts) = thread.vfork_doubts.get().checked_sub(1) {
            thread.vfork_doubts.set(doubts);
            return None;
        }
        thread.vforker.set((0, 0));
        thread.diverged.set(false);
        Mapping::set_left_by_guest(None);
        if sys::seccomp::is_used() {
            sys::seccomp_env::guest_left();
        }
        thread.shard.set(thread.parked.take());
        None
    }
    let thread = thread::current();
    if thread.vforker.get().0 == 0 { None } else { check(thread) }
}

/// The context, if the end of this image is the end of its counts.
pub(super) fn own_context() -> Option<&'static Context> {
    context().filter(|context| context.takes_part && !is_guest() && !thread::current().muted.get())
}
