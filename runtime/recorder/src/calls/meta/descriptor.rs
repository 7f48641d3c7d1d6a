//! Calls on a descriptor that move no data: syncs, seeks, clones and the rest.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Counter, Layer, Operation};
use sys::attributes;

use crate::calls::{Call, Outcome};

impl Call {
    /// Counts a metadata call that has just returned, with an amount for each of `counters` if it
    /// succeeded. The first of them tells what kind of call it was.
    #[inline]
    pub fn returned(self, failed: bool, counters: &[(Counter, u64)]) {
        let span = self.span();
        self.finish(|shard, _, bound| {
            let added = if failed { &[(Counter::FailedOther, 1)] } else { counters };
            added.iter().for_each(|&(counter, amount)| bound.account.writer.add(counter, amount));
            match counters.first() {
                Some(&(counter, _)) => shard.spend_as(bound.account, counter, span),
                None => shard.spend(bound.account, span),
            }
        });
    }
}

/// Counts `real`, a call on `fd`, with an amount for each of `counters`.
#[inline]
pub fn on_descriptor<R: Outcome>(
    fd: c_int,
    counters: &[(Counter, u64)],
    real: impl FnOnce() -> R,
) -> R {
    let call = Call::begin(fd, Layer::POSIX, Operation::METADATA);
    let result = real();
    call.inspect(|call| call.returned(result.failed(), counters));
    result
}

/// Counts `real`, a sync of `fd`, in `counter`.
pub fn sync<R: Outcome>(fd: c_int, counter: Counter, real: impl FnOnce() -> R) -> R {
    let call = Call::begin(fd, Layer::POSIX, Operation::SYNC);
    let result = real();
    call.inspect(|call| call.synced(result.failed(), counter));
    result
}

impl Call {
    /// Counts a sync that has just completed.
    pub fn synced(self, failed: bool, counter: Counter) {
        let span = self.span();
        self.finish(|shard, _, bound| {
            bound.account.writer.add(if failed { Counter::FailedOther } else { counter }, 1);
            shard.spend_syncing(bound.account, span);
        });
    }
}

/// Counts `real`, a seek of `fd` that returns the new position.
#[inline]
pub fn seek(fd: c_int, real: impl FnOnce() -> i64) -> i64 {
    let call = Call::begin(fd, Layer::POSIX, Operation::METADATA);
    let position = real();
    if let Some((call, span)) = call.map(|call| (call, call.span())) {
        call.finish(|shard, _, bound| {
            if let Some(file) = bound.file.filter(|_| position >= 0) {
                file.position.store(position as u64, Relaxed);
                if !file.is_shared() {
                    file.lose_position();
                }
            }
            bound
                .account
                .writer
                .add(if position < 0 { Counter::FailedOther } else { Counter::Seeks }, 1);
            shard.spend(bound.account, span);
        });
    }
    position
}

/// Counts `real`, which makes `fd` share the blocks of another file. Once it has succeeded,
/// `source` is asked for that file's descriptor, the offset, and the length, where zero means "to
/// the end".
pub fn clone(
    fd: c_int,
    source: impl FnOnce() -> (c_int, u64, u64),
    real: impl FnOnce() -> c_int,
) -> c_int {
    let call = Call::begin(fd, Layer::POSIX, Operation::METADATA);
    let result = real();
    if let Some(call) = call {
        let bytes = match (result >= 0).then(source) {
            Some((from, offset, 0)) => attributes::size(from).unwrap_or(0).saturating_sub(offset),
            other => other.map_or(0, |(_, _, len)| len),
        };
        call.returned(result < 0, &[(Counter::Clones, 1), (Counter::BytesCloned, bytes)]);
    }
    result
}
