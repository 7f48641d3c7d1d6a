//! Model checks of the lock-free tables: the library's own code, in every interleaving.

mod arena;
mod descriptors;
mod names;
mod registry;
mod shards;
mod stage;

use std::sync::Once;

use recorder::inside::{Busy, Shard};
use segment::names::{Grow, Place};
use sys::model;

fn check(model: fn()) {
    settle();
    model::check(model);
}

/// Makes this a process that counts in private memory, within a budget that never runs out.
fn settle() {
    static SETTINGS: Once = Once::new();
    SETTINGS.call_once(|| {
        // SAFETY: the other tests wait here, and so nothing reads the environment meanwhile.
        unsafe {
            std::env::set_var("IOLENS_SPOOL_DIR", "/dev/null/none");
            std::env::set_var("IOLENS_MEMORY", "1000g");
        }
        // The first call reads them, and so goes otherwise than all later ones.
        model::check(|| drop(update()));
    });
}

/// Starts an update in this thread's shard, as a hook does.
fn update() -> Busy {
    Shard::update().expect("calls are counted")
}

/// The place of `path`, added to the tree if need be.
fn place(shard: &Busy, path: &str) -> Place {
    shard.names().walk(shard.names().root().unwrap(), path.as_bytes(), Grow::IfRoom)
}
