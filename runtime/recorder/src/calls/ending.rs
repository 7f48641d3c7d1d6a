//! Calls that end an image, or that leave a hook for good.

use super::reuse;
use crate::descriptors::headroom::Headroom;
use crate::process::{self, end};
use crate::shard::{self, Shard};

/// To be called last before the process exits.
pub fn exiting() {
    reuse::ending();
    end::end(false, || Headroom::make(true), shard::calls_in_flight);
}

/// Makes `real`, a call such as `exec` that ends this image without an exit handler unless it
/// fails. This may be the job's last process, and its next image may not be profiled, so the counts
/// are first sent on their way. One that `is_retry` leaves them in the spool, which costs little.
pub fn leaving<R>(is_retry: bool, real: impl FnOnce() -> R) -> R {
    process::share_all();
    let abandoned = if is_retry {
        end::step_aside();
        0
    } else {
        reuse::ending();
        end::end(true, || Headroom::make(false), shard::calls_in_flight)
    };
    let result = real();
    end::resume(abandoned);
    result
}

/// To be called before a jump such as `siglongjmp`. One out of a signal handler may leave the call
/// that the signal interrupted, after that has taken effect and before it was counted.
#[inline]
pub fn jumping() {
    Shard::abandon_calls();
}
