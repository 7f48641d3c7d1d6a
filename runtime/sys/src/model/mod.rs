//! Runs the library's own code under the model checker `loom`. Only `tests/models` is built with
//! it.
//!
//! A model sets its scene, lets threads [`race`], and looks at what they left. [`check`] repeats
//! that for each interleaving of the threads' atomic operations, and each stale value that their
//! orderings allow. Memory that is not atomic is not checked.

pub mod atomic;
pub(super) mod memory;
pub(super) mod thread;

use alloc::vec::Vec;
use std::sync::{Mutex, PoisonError};

use memory::RACING;
pub(super) use memory::is_racing;
pub use thread::lived_in_place_of;

/// How often a thread that could go on is interrupted in one execution, unless
/// `LOOM_MAX_PREEMPTIONS` says otherwise.
const PREEMPTIONS: usize = 2;

/// Runs `model` in every way that it can go.
pub fn check(model: fn()) {
    check_within(usize::MAX, model);
}

/// The same with no more than so many `preemptions`, for a model whose threads take many steps.
pub fn check_within(preemptions: usize, model: fn()) {
    // The library's statics are shared by all models.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound =
        Some(builder.preemption_bound.unwrap_or(PREEMPTIONS).min(preemptions));
    builder.max_branches = 20_000;

    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            RACING.set(false);
            memory::reset();
            thread::reset();
        }
    }
    let _reset = Reset;
    builder.check(move || {
        thread::spawn(0, model).join().expect("a model's panic ends the check");
        drop(Reset);
    });
}

/// Runs `N` threads, each given its number, and returns their results. They may touch `atomics`
/// different atomics. `loom` finds most when the threads that only read come last.
pub fn race<T: 'static, const N: usize>(
    atomics: usize,
    run: impl Fn(usize) -> T + Copy + 'static,
) -> [T; N] {
    memory::prepare(atomics + N);
    RACING.set(true);
    let threads: Vec<_> = (0..N).map(|n| thread::spawn(n + 1, move || run(n))).collect();
    let mut results = threads.into_iter().map(|thread| thread.join().ok());
    let results = [(); N].map(|()| results.next().flatten().expect("a panic ends the check").0);
    RACING.set(false);
    results
}
