//! Calls that end an image.

use super::request::settle_all;
use crate::descriptors::headroom::Headroom;
use crate::process::{self, end::end};

/// To be called last before the process exits.
pub fn exiting() {
    settle_all();
    end(false, || Headroom::make(true));
}

/// To be called before a call that may end this image without an exit handler, such as `exec`.
/// This may be the job's last process, and its next image may not be profiled.
pub fn leaving() {
    settle_all();
    process::share_all();
    end(true, || Headroom::make(false));
}
