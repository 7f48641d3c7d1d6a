//! Rings of liburing, which enters the kernel by an instruction of its own. Its calls name a ring
//! by a struct that the job may move, so the ring is known by the memory that the struct points at.
//!
//! Each function here must be given the struct that liburing is given, and so has read or will
//! read.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use recorder::calls::open::forget;
use recorder::process;
use sys::peek;

use super::abi::FEAT_EXT_ARG;
pub use super::abi::Library;
use super::memory::{Shape, View};
use super::ring::Ring;
use super::{Name, RINGS};
use crate::queues::Held;

unsafe fn name(library: *const Library) -> Name {
    // SAFETY: every liburing's struct starts with this field.
    Name::Memory(unsafe { (*library).sq.khead })
}

fn view(ring: &Ring) -> Option<View<'_>> {
    // SAFETY: the job is using the ring, and `io_uring_queue_exit` waits for those who hold it
    // or tells them that it is gone.
    unsafe { View::trusting(ring.shape.as_ref()?, ring.bases(), &ring.is_gone) }
}

/// Starts to follow a ring from where it is now.
fn adopt(name: Name, library: *const Library) -> Option<Held<Ring>> {
    let library = peek::read::<Library>(library as usize).filter(|_| process::is_recording())?;
    let Some((shape, bases)) = Shape::of_library(&library) else {
        return RINGS.add(name.key(), Ring::new(-1, None, [0; 3]));
    };
    let descriptor = Name::Descriptor(library.ring_fd);
    descriptor.vacate();
    let ring = Ring::new(library.ring_fd, Some(shape), bases);
    if let Some(view) = view(&ring) {
        ring.submitted.store(view.sq_head(), Relaxed);
        ring.completed.store(view.cq_tail(), Relaxed);
    }
    let ring = RINGS.add(name.key(), ring)?;
    match library.ring_fd {
        0.. => RINGS.name(descriptor.key(), &ring),
        _ => super::registered(&ring, library.enter_ring_fd as u32),
    }
    Some(ring)
}

unsafe fn find_or_adopt(library: *const Library) -> Option<Held<Ring>> {
    // SAFETY: the caller's promise.
    let name = unsafe { name(library) };
    name.find().or_else(|| {
        let is_inherited = RINGS.is_inherited(name.key());
        adopt(name, library).inspect(|ring| {
            if !is_inherited && ring.submitted.load(Relaxed) != 0 {
                ring.verdict.convict();
            }
        })
    })
}

fn collect(name: Name) {
    name.find().inspect(|ring| _ = view(ring).inspect(|view| ring.collect(view)));
}

/// Follows a call that has set a ring up, unless its result is negative.
///
/// # Safety
/// See the module.
pub unsafe fn created(library: *const Library, result: c_int) -> c_int {
    if result >= 0 {
        // SAFETY: the caller's promise.
        let name = unsafe { name(library) };
        // liburing before 2.0 has another struct, but has made the ring through `syscall`.
        let layout = peek::read::<Library>(library as usize).as_ref().and_then(Shape::of_library);
        if layout.is_none()
            && let Some(ring) = name.find()
        {
            ring.has_old_struct.store(true, Relaxed);
            return result;
        }
        name.vacate();
        adopt(name, library).inspect(|ring| forget(ring.fd.load(Relaxed)));
    }
    result
}

/// To be called before a ring is unmapped.
///
/// # Safety
/// See the module.
pub unsafe fn ending(library: *const Library) {
    // SAFETY: the caller's promise.
    unsafe { name(library) }.vacate();
}

/// Follows `real`, which moves a ring to new memory.
///
/// # Safety
/// See the module.
pub unsafe fn resizing(library: *const Library, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        ending(library);
        let result = real();
        created(library, 0);
        result
    }
}

/// Follows `real`, which submits all the entries that the job has prepared.
///
/// # Safety
/// See the module.
pub unsafe fn submitting(library: *const Library, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise. Every liburing has these fields there.
    let (name, ring, end) =
        unsafe { (name(library), find_or_adopt(library), (*library).sq.sqe_tail) };
    if let Some(ring) = ring {
        match view(&ring) {
            Some(view) => {
                ring.collect(&view);
                ring.submit(&view, end, |position| view.slot_in_turn(position));
                ring.verdict.clear();
            }
            None if end != 0 => ring.verdict.convict(),
            None => {}
        }
    }
    let result = real();
    collect(name);
    result
}

/// Follows `real`, which submits nothing, but may wait for completions or consume them.
///
/// # Safety
/// See the module.
pub unsafe fn waiting(library: *const Library, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let name = unsafe { name(library) };
    collect(name);
    let result = real();
    collect(name);
    result
}

/// Follows `real`, which waits with a `timeout` unless that is zero, and `submits` or not. Before
/// Linux 5.11 a timeout is an entry that liburing adds, and then it submits in any case.
///
/// # Safety
/// See the module.
pub unsafe fn waiting_until(
    library: *const Library,
    timeout: usize,
    submits: bool,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise. The features are read only from liburing 2's struct.
    unsafe {
        let has_features =
            |ring: Held<Ring>| ring.shape.is_some() && !ring.has_old_struct.load(Relaxed);
        let is_known = || name(library).find().is_some_and(has_features);
        if timeout == 0 || is_known() && (*library).features & FEAT_EXT_ARG != 0 {
            return if submits { submitting(library, real) } else { waiting(library, real) };
        }
        let end = (*library).sq.sqe_tail;
        submitting(library, || {
            let result = real();
            if (*library).sq.sqe_tail == end.wrapping_add(1)
                && let Some(ring) = name(library).find()
            {
                let _ = ring.submitted.compare_exchange(end, end.wrapping_add(1), Relaxed, Relaxed);
            }
            result
        })
    }
}

/// Follows `real`, which fills slots from `first` on with the descriptors at `files`. It returns
/// how many, or else `all` says so.
///
/// # Safety
/// See the module.
pub unsafe fn registering(
    library: *const Library,
    (first, files, all): (u32, usize, Option<u32>),
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let result = waiting(library, real);
        if let Some((done, ring)) = u32::try_from(result).ok().zip(find_or_adopt(library)) {
            ring.slots().update(first, files as u64, all.unwrap_or(done));
        }
        result
    }
}

/// Follows `real`, which empties the table of files.
///
/// # Safety
/// See the module.
pub unsafe fn unregistering(library: *const Library, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let (name, result) = unsafe { (name(library), waiting(library, real)) };
    name.find().filter(|_| result >= 0).inspect(|ring| ring.slots().clear());
    result
}

/// Follows a call that has registered a ring's descriptor, if its result is one.
///
/// # Safety
/// See the module.
pub unsafe fn registered(library: *const Library, result: c_int) -> c_int {
    // SAFETY: the caller's promise. Only liburing 2 has the call.
    unsafe {
        if let Some(ring) = name(library).find().filter(|_| result == 1) {
            super::registered(&ring, (*library).enter_ring_fd as u32);
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_reads_nothing_once_its_ring_is_gone() {
        let memory = [7u32; 16];
        let ring = Ring::new(-1, Some(Shape::default()), [memory.as_ptr().expose_provenance(); 3]);
        let view = view(&ring).unwrap();
        assert_eq!(view.cq_tail(), 7);
        ring.is_gone.store(true, Relaxed);
        assert_eq!(view.cq_tail(), 0);
    }
}
