//! The environment on the first thread's stack, which is the only one that Go reads:
//!
//! ```text
//! arguments… NULL  variables… NULL  (type, value)… (AT_NULL, 0)
//! ```

use core::ffi::{CStr, c_char};
use core::ptr;

use job::JOB_PREFIX;
use recorder::calls::exec::{Strings, current_environment};

/// The slots of a null-terminated array, and the slot of its null.
unsafe fn slots(array: Strings) -> (impl Iterator<Item = Strings>, Strings) {
    // SAFETY: the caller passes such an array.
    let len = (0..).take_while(|&index| unsafe { !array.add(index).read().is_null() }).count();
    ((0..len).map(move |index| array.wrapping_add(index)), array.wrapping_add(len))
}

/// The slot of the job's variable in an environment.
unsafe fn job_slot(environment: Strings) -> Option<Strings> {
    // SAFETY: the caller passes a null-terminated array of C strings.
    unsafe {
        slots(environment)
            .0
            .find(|slot| CStr::from_ptr(slot.read()).to_bytes().starts_with(JOB_PREFIX))
    }
}

/// Gives the stack's environment the job's variable as libc's has it.
///
/// A new one needs room. The first auxiliary pair moves into the place of `AT_FLAGS`, which is
/// zero and unused, and the variable stands twice in the two words gained. Go drops a repeated
/// name. libc still starts at the old first pair, and passes over what is to it an unknown type.
///
/// # Safety
/// `arguments` must be the program's `argv` on the stack, before its entry point has run.
pub unsafe fn export_job(arguments: Strings) -> Option<()> {
    // SAFETY: the caller's promise gives the layout above, in writable memory that no other thread
    // reads. The variable's string is never freed.
    unsafe {
        let entry = job_slot(Some(current_environment()).filter(|it| !it.is_null())?)?.read();
        let variables = slots(arguments).1.add(1);
        if let Some(slot) = job_slot(variables) {
            slot.cast_mut().write(entry);
            return Some(());
        }
        let end = slots(variables).1.cast_mut();
        let first = end.add(1).cast::<[u64; 2]>();
        let mut pairs =
            (0..).map(|index| first.add(index)).take_while(|pair| pair.read()[0] != libc::AT_NULL);
        pairs.find(|pair| pair.read() == [libc::AT_FLAGS, 0])?.write(first.read());
        end.cast::<[*const c_char; 3]>().write([entry, entry, ptr::null()]);
    }
    Some(())
}
