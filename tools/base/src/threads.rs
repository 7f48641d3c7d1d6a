//! Work in parallel, which the calling thread does alone where no other can be started.

use std::num::NonZero;
use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::memory;

/// A login node has many cores, and many users.
const MOST: usize = 16;
/// Under a limit on memory, there is a thread for each so many bytes: its stack, and its work.
const ROOM: u64 = 64 << 20;

static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST);
    let threads = (memory::limit() / ROOM).min(cores as u64) as usize;
    memory::share_heaps(threads);
    // `ulimit -u` may leave room for only some.
    let counts = std::iter::successors(Some(threads), |count| Some(count / 2));
    let pool = |count| ThreadPoolBuilder::new().num_threads(count).build().ok();
    counts.take_while(|&count| count > 1).find_map(pool)
});

/// What `work` makes of each item, in order.
pub fn map<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    let items = Vec::from_iter(items);
    match &*POOL {
        Some(pool) => pool.install(|| items.into_par_iter().map(&work).collect()),
        None => items.into_iter().map(work).collect(),
    }
}

/// Runs `work` in the pool, for it to find the other threads there.
pub fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match &*POOL {
        Some(pool) => pool.install(work),
        None => work(),
    }
}
