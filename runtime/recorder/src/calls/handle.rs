//! Layers whose calls name a file by a handle of their own, as MPI-IO's do.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Counter, Direction, Kind, Layer, Operation};
use segment::decode::POOL_BLOCK;
use segment::layout::U64;
use segment::names::{Grow, Place};
use segment::tally::{Pattern, extra};
use sys::atomic::AtomicU64;
use sys::clock::{Span, Ticks};

use super::path::Seen;
use crate::process::Process;
use crate::shard::{Account, Busy, Shard};

/// A file that such a layer has open.
#[derive(Clone, Copy)]
pub struct File {
    pub(super) layer: Layer,
    pub(crate) process: &'static Process,
    pub(crate) place: Place,
}

impl PartialEq for File {
    fn eq(&self, other: &File) -> bool {
        (self.layer, self.place) == (other.layer, other.place)
            && core::ptr::eq(self.process, other.process)
    }
}

/// A call of such a layer that is under way.
#[derive(Clone, Copy)]
pub struct Timed {
    layer: Layer,
    start: Ticks,
}

/// What a call that has returned did.
pub enum Effect<'a> {
    /// It opened the file with this mode, and counts in these counters too.
    Opened(u16, &'a [Counter]),
    /// It moved these bytes, and counts in this counter too. The offset is only for a trace.
    Transferred(Direction, u64, Option<Counter>, Option<u64>),
    /// It waited for a transfer that was counted when it began.
    Waited(Direction),
    /// It synced the file, and counts in this counter.
    Synced(Counter),
    /// It gave the page cache a hint, and counts in this counter.
    Advised(Counter),
    /// It counts in these counters.
    Other(&'a [Counter]),
    /// It closed the file.
    Closed,
    /// It failed, in a transfer or elsewhere.
    Failed(Option<Direction>),
}

/// Where a transfer went, in a layer whose transfers have offsets.
#[derive(Clone, Copy)]
pub struct Access {
    /// Whether it read or wrote.
    pub direction: Direction,
    /// Its offset in the file.
    pub offset: u64,
    /// The last byte of the transfer before it, or zero.
    pub previous: u64,
    /// Whether its memory is aligned.
    pub aligned: bool,
}

/// An amount in a counter that any thread may take out again.
#[derive(Clone, Copy)]
pub struct Deposit(&'static U64, u64);

impl Deposit {
    /// Takes it out.
    pub fn withdraw(self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}

impl Timed {
    /// Starts a call on `file`, or on a file that is not known yet.
    #[inline]
    pub fn begin(layer: Layer, operation: Operation, file: Option<File>) -> Option<Timed> {
        let shard = Shard::current()?;
        let place =
            file.filter(|file| core::ptr::eq(file.process, shard.process)).map(|file| file.place);
        Some(Timed { layer, start: shard.note(layer, operation, place.map_or(0, Place::bits)) })
    }

    /// Stops the clock. What the caller asks the layer after this is not part of the call.
    #[inline]
    pub fn stop(self) -> Span {
        let span = Span::since(self.start);
        Shard::current().inspect(|shard| shard.returned(self.layer));
        span
    }
}

impl File {
    /// The file with this path. `exists` says whether it could be opened.
    pub fn named(layer: Layer, path: &[u8], exists: bool) -> Option<File> {
        let shard = Shard::current()?.enter();
        let seen = if exists { Seen::Success } else { Seen::Nothing };
        let place = shard.place_of(libc::AT_FDCWD, path, Grow::IfRoom, seen)?;
        let place = shard.names().links().target(place).unwrap_or(place);
        // A rank may open a file that only others ever touch.
        if let Some(node) =
            shard.names().node(place).filter(|node| exists && node.kind.get() < Kind::DIRECTORY.0)
        {
            node.kind.set(Kind::FILE.0);
        }
        Some(File { layer, process: shard.process, place })
    }

    /// The file of a descriptor.
    pub fn of_descriptor(layer: Layer, fd: c_int) -> Option<File> {
        let shard = Shard::current()?.enter();
        Some(File { layer, process: shard.process, place: shard.place_of_descriptor(fd)? })
    }

    pub(super) fn update<T>(
        self,
        work: impl FnOnce(&Busy, Place, Account) -> Option<T>,
    ) -> Option<T> {
        let shard = Shard::current()?.enter();
        let place = shard.adopt(self.process, self.place)?;
        work(&shard, place, shard.record(place, self.layer)?)
    }

    /// Adds to counters that sum.
    pub fn add(self, amounts: &[(Counter, u64)]) {
        self.update(|_, _, Account { writer, .. }| {
            amounts.iter().for_each(|&(counter, amount)| writer.add(counter, amount));
            Some(())
        });
    }

    /// Adds to a counter that is only ever changed by deposits.
    pub fn deposit(self, counter: Counter, amount: u64) -> Option<Deposit> {
        self.update(|_, _, Account { writer, .. }| {
            let cell = extra(writer.arena, writer.slab, &writer.tally.extras, counter as u32)?;
            cell.0.fetch_add(amount, Relaxed);
            Some(Deposit(cell, amount))
        })
    }

    /// Counts a transfer of `bytes` in all the detail of the POSIX layer.
    pub fn accessed(self, span: Span, access: Access, bytes: u64) {
        self.update(|shard, place, account| {
            let (writer, direction) = (&account.writer, access.direction);
            let flow = writer.flow(direction)?;
            let ticks = writer.transferred(flow, direction, bytes, span);
            if !access.aligned {
                writer.pattern(flow, direction, Pattern::MemoryUnaligned);
            }
            let block = shard.names().node(place).map(|node| node.block_size());
            let block = block.filter(|&block| block != 0).unwrap_or(POOL_BLOCK);
            let last = &U64(AtomicU64::new(access.previous));
            let before = super::transfer::Before { last, stride: &Default::default() };
            super::transfer::follow(writer, flow, direction, before, block, access.offset, bytes);
            shard.chart(account, span, ticks, direction.into(), bytes);
            shard.trace(&account, direction, Some(access.offset), bytes, Some(span));
            Some(())
        });
    }

    /// Counts a call.
    pub fn count(self, span: Span, effect: Effect<'_>) -> Option<()> {
        let shard = Shard::current()?.enter();
        let account = shard.record(shard.adopt(self.process, self.place)?, self.layer)?;
        let writer = account.writer;
        let add =
            |counters: &[Counter]| counters.iter().for_each(|&counter| writer.add(counter, 1));
        match effect {
            Effect::Transferred(direction, bytes, counter, offset) => {
                let ticks = writer.transferred(writer.flow(direction)?, direction, bytes, span);
                add(counter.as_slice());
                shard.chart(account, span, ticks, direction.into(), bytes);
                shard.trace(&account, direction, offset, bytes, Some(span));
            }
            Effect::Waited(direction) => {
                let ticks = writer.flow(direction)?.effort.spend(span);
                shard.chart(account, span, ticks, direction.into(), 0);
            }
            Effect::Synced(counter) => {
                add(&[counter]);
                shard.spend_syncing(account, span);
            }
            Effect::Failed(Some(direction)) => {
                super::transfer::failed(&shard, account, direction, span)
            }
            Effect::Failed(None) => metadata(&shard, account, span, &[Counter::FailedOther]),
            Effect::Advised(counter) => {
                add(&[counter]);
                shard.spend_as(account, Counter::Advice, span);
            }
            Effect::Other(counters) => metadata(&shard, account, span, counters),
            Effect::Opened(mode, counters) => {
                writer.opened(span, mode);
                add(&[Counter::Opens]);
                metadata(&shard, account, span, counters);
            }
            Effect::Closed => {
                writer.closed(span);
                shard.spend(account, span);
            }
        }
        Some(())
    }
}

fn metadata(shard: &Busy, account: Account, span: Span, counters: &[Counter]) {
    counters.iter().for_each(|&counter| account.writer.add(counter, 1));
    shard.spend(account, span);
}

#[cfg(test)]
mod tests {
    use logfile::Counter::*;
    use logfile::Metric;
    use sys::clock;

    use super::*;
    use crate::fixture;

    #[test]
    fn a_transfer_is_consecutive_strided_or_backward_by_the_one_before_it() {
        let (file, mut previous) = (fixture::file(Layer::POSIX, "/none/pattern"), 0);
        // The first counts as neither, as in Darshan. Two follow on, three skip, and one goes back.
        for offset in [0, 1024, 2048, 4096, 6144, 8192, 512] {
            let access = Access { direction: Direction::Read, offset, previous, aligned: true };
            file.accessed(Span::since(clock::now()), access, 1024);
            previous = offset + 1023;
        }
        let record =
            fixture::profile().records.iter().find(|it| it.name == b"/none/pattern").unwrap();
        let counters = [Reads, ConsecutiveReads, SequentialReads, FileUnaligned, ReadExtent];
        assert_eq!(counters.map(|it| record.counters[it]), [7, 2, 5, 4, 9216]);
        assert_eq!(record.strides.ranked(), [(1024, 3)]);
    }

    #[test]
    fn a_long_call_is_shared_out_over_its_time_bins_and_loses_no_byte() {
        let (file, start) = (fixture::file(Layer::MPIIO, "/none/long"), clock::now());
        sys::sleep(250_000);
        file.count(
            Span::since(start),
            Effect::Transferred(Direction::Write, 1_000_003, None, None),
        );
        let timeline = fixture::profile().timeline;
        let series = timeline.get(Layer::MPIIO, Metric::BYTES_WRITTEN).unwrap();
        assert_eq!(series.total(), 1_000_003);
        assert!(series.bins().filter(|&(_, bytes)| bytes > 0).count() > 1);
    }
}
