//! Lets unit tests count in this process's own segment, which lies in private memory.

use std::sync::Once;

use logfile::{Layer, Profile};
use segment::decode::{Reader, decode};

use crate::calls::handle::File;
use crate::process;

/// The file at `path` in `layer`. Tests run side by side, so each uses paths of its own.
pub fn file(layer: Layer, path: &str) -> File {
    static SETTINGS: Once = Once::new();
    // SAFETY: the tests that read the environment wait here.
    SETTINGS.call_once(|| unsafe {
        std::env::set_var("IOLENS_SPOOL_DIR", "/dev/null/none");
        process::current();
    });
    File::named(layer, path.as_bytes(), false).unwrap()
}

/// All that has been counted so far.
pub fn profile() -> Profile {
    decode(&process::running().unwrap().arena, Reader::Onlooker, &<_>::default()).unwrap().profile
}
