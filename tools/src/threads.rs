//! Work in parallel, which the calling thread does alone where no other can be started.

use std::num::NonZero;
use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A login node has many cores, and many users.
const MOST: usize = 16;

static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST);
    ThreadPoolBuilder::new().num_threads(threads).build().ok()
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

/// Does `aside` while this thread does `here`.
pub fn beside(aside: impl FnOnce() + Send, here: impl FnOnce()) {
    let Some(pool) = &*POOL else {
        aside();
        return here();
    };
    pool.in_place_scope(|scope| {
        scope.spawn(|_| aside());
        here();
    });
}
