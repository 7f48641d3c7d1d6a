//! Time. Calls are timed in ticks, which are cheap to read and never leave the node. Anchors, taken
//! all through the run, tie ticks to the wall clock, so no rate rests on a short calibration.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use logfile::{Nanos, WallTime};
use once_cell::race::OnceBox;

use crate::seccomp::{self, Filter, Outlook};
use crate::time::{self, ClockId, read};
pub use crate::time::{since_boot, wall};
use crate::{arch, dir};

static USES_CYCLES: AtomicBool = AtomicBool::new(false);
/// Set once ticks are cycles, but some thread may not read them.
static ESTIMATE: OnceBox<Scale> = OnceBox::new();
/// The wall clock less the monotonic clock, at start. A later step of the wall clock is ignored.
static WALL_OFFSET: AtomicU64 = AtomicU64::new(0);

/// A reading of the cycle counter, or of the monotonic clock where the kernel distrusts that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

/// When a call began and ended.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Just before the call.
    pub start: Ticks,
    /// Just after it.
    pub end: Ticks,
}

impl Span {
    /// From `start` until now.
    #[inline(always)]
    pub fn since(start: Ticks) -> Span {
        Span::between(start, now())
    }

    /// From `start` until `end`, which another core's counter may put earlier.
    #[inline(always)]
    pub fn between(start: Ticks, end: Ticks) -> Span {
        Span { start, end: end.max(start) }
    }

    /// Its length in ticks.
    #[inline(always)]
    pub fn ticks(self) -> u64 {
        self.end.0 - self.start.0
    }
}

/// The ticks now.
#[inline(always)]
pub fn now() -> Ticks {
    #[cold]
    #[inline(never)]
    fn without_cycles() -> u64 {
        let wall = || WallTime(read(ClockId::Monotonic).wrapping_add(WALL_OFFSET.load(Relaxed)));
        match ESTIMATE.get() {
            None => read(ClockId::Monotonic),
            Some(scale) if seccomp::is_strict() => scale.ticks(wall()).0,
            Some(_) => arch::cycles(),
        }
    }
    if uses_cycles() { cycles() } else { Ticks(without_cycles()) }
}

/// Whether any thread may read the ticks from the cycle counter. That is settled before the first
/// call is counted, and changes only for strict mode.
#[inline(always)]
pub fn uses_cycles() -> bool {
    USES_CYCLES.load(Relaxed)
}

/// The ticks now, for a caller that knows them to be cycles.
#[inline(always)]
pub fn cycles() -> Ticks {
    Ticks(arch::cycles())
}

/// Chooses the source of ticks, and returns the first anchor.
pub fn start() -> Anchor {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    if dir::read_system_file(SOURCE, 32).trim_ascii() == arch::CYCLE_COUNTER {
        USES_CYCLES.store(true, Relaxed);
    }
    if seccomp::is_used() {
        heed(Outlook::NOW);
    }
    let offset = wall().0.wrapping_sub(read(ClockId::Monotonic));
    let _ = WALL_OFFSET.compare_exchange(0, offset, Relaxed, Relaxed);
    Anchor::now()
}

/// Where the kernel itself has no use for the cycle counter, the vDSO may need a system call.
fn heed(outlook: Outlook) {
    let has_cycles = uses_cycles() || ESTIMATE.get().is_some();
    let question = [ClockId::Monotonic as usize];
    time::confine(!has_cycles && !outlook.allows(libc::SYS_clock_gettime, &question));
}

/// To be called on the isolated stack before this thread comes under `filter`. Strict mode takes
/// the cycle counter away, and the thread's ticks are then estimated from the kernel's coarse
/// clock.
pub fn confine(filter: &'static Filter, first: Anchor) {
    if filter.is_strict() && uses_cycles() {
        ESTIMATE.get_or_init(|| Box::new(Scale::new(first, Anchor::now())));
        USES_CYCLES.store(false, SeqCst);
    }
    heed(Outlook(Some(filter)));
}

/// One moment by both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor {
    /// In ticks.
    pub ticks: Ticks,
    /// On the wall clock.
    pub wall: WallTime,
}

impl Anchor {
    /// The tightest of three tries, since the thread may lose its core during one.
    pub fn now() -> Anchor {
        let tries = (0..3).map(|_| {
            let (before, monotonic, after) = (now().0, read(ClockId::Monotonic), now().0);
            let gap = after.saturating_sub(before);
            let wall = WallTime(monotonic.wrapping_add(WALL_OFFSET.load(Relaxed)));
            (gap, Anchor { ticks: Ticks(before + gap / 2), wall })
        });
        tries.min().unwrap_or_default().1
    }
}

/// Converts by the line through two anchors. It is used inside the job's calls, where a
/// floating-point operation could trap or leave a flag, and so it works in fixed point.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    latest: Anchor,
    /// With [`FRACTION`] bits after the point.
    nanos_per_tick: u64,
}

/// As many bits as leave room for the longest tick.
const FRACTION: u32 = 52;

impl Scale {
    /// The scale through a process's first anchor and a later one.
    pub fn new(first: Anchor, latest: Anchor) -> Scale {
        let ticks = latest.ticks.0.saturating_sub(first.ticks.0).max(1);
        let rate = (u128::from(latest.wall.since(first.wall)) << FRACTION) / u128::from(ticks);
        // No counter runs outside these bounds. One that jumped, as when a checkpoint is restored
        // on another node, spoils the times, and must not also make each call span millions of
        // bins.
        let rate = rate.clamp((1 << FRACTION) / 20, u128::from(arch::LONGEST_TICK) << FRACTION);
        Scale { latest, nanos_per_tick: rate as u64 }
    }

    /// A number of ticks as a duration.
    pub fn nanos(&self, ticks: u64) -> Nanos {
        let exact = u128::from(ticks) * u128::from(self.nanos_per_tick);
        Nanos::try_from((exact + (1 << (FRACTION - 1))) >> FRACTION).unwrap_or(Nanos::MAX)
    }

    /// A reading as a moment.
    pub fn wall(&self, ticks: Ticks) -> WallTime {
        let (then, nanos) = (self.latest.wall.0, self.nanos(ticks.0.abs_diff(self.latest.ticks.0)));
        let is_later = ticks >= self.latest.ticks;
        WallTime(if is_later { then.saturating_add(nanos) } else { then.saturating_sub(nanos) })
    }

    /// A moment as a reading.
    pub fn ticks(&self, wall: WallTime) -> Ticks {
        let nanos = u128::from(wall.0.abs_diff(self.latest.wall.0)) << FRACTION;
        let ticks = u64::try_from(nanos / u128::from(self.nanos_per_tick)).unwrap_or(u64::MAX);
        let (then, is_later) = (self.latest.ticks.0, wall >= self.latest.wall);
        Ticks(if is_later { then.saturating_add(ticks) } else { then.saturating_sub(ticks) })
    }
}

#[cfg(test)]
mod tests {
    use logfile::NANOS_PER_SECOND;

    use super::*;

    #[test]
    fn a_week_of_ticks_converts_to_within_a_microsecond() {
        let first = Anchor { ticks: Ticks(1 << 50), wall: WallTime(1_800_000_000_000_000_000) };
        let at = |seconds: u64| Anchor {
            ticks: Ticks(first.ticks.0 + seconds * 2_445_000_000),
            wall: WallTime(first.wall.0 + seconds * NANOS_PER_SECOND),
        };
        let scale = Scale::new(first, at(604_800));
        assert!(scale.wall(at(1000).ticks).0.abs_diff(at(1000).wall.0) < 1000);
        assert!(scale.ticks(at(1000).wall).0.abs_diff(at(1000).ticks.0) < 2445);
        assert_eq!(scale.nanos(2445), 1000);
    }
}
