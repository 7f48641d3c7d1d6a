//! One thread's page-fault events. The kernel reports every fault at its start, and a major one
//! again at its end. Every major fault is taken, which costs other faults nothing.
//!
//! Starts are many. Each sample of one costs the job, so only every so many are taken. And while any
//! event on starts is open, even a disabled one, every fault on the node takes some 4% longer. So
//! such an event is open only while its thread takes major faults, and where minor faults are
//! frequent, only in the windows that all threads share.

use std::io;
use std::os::fd::AsRawFd;

use logfile::{NANOS_PER_SECOND, Nanos};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};
use segment::mapped::Fault;

/// The bytes of a thread's ring, which is locked in memory, and of one where that is refused.
const RINGS: [usize; 2] = [64 << 10, 8 << 10];
/// The periods at which starts are sampled. They are prime, so that no loop keeps step with one.
const PERIODS: [u64; 9] = [1, 3, 7, 17, 37, 79, 163, 331, 673];
/// The length of a window, after which the period is chosen anew.
const WINDOW: Nanos = NANOS_PER_SECOND / 10;
/// The most minor faults a second that a thread takes in open windows, on average. The ring has
/// room for as many samples.
const STARTS: u64 = 40_000;
/// The period is chosen at once after more samples than [`STARTS`] allows in this time.
const SOON: Nanos = NANOS_PER_SECOND / 25;
/// Starts are no longer sampled once no fault has been major for this long.
const CALM: Nanos = 5 * NANOS_PER_SECOND;
/// A fault this many bytes after the last one, or fewer, goes forward. Read-ahead skips less.
const FORWARD: u64 = 16 << 20;

const PERF_RECORD_SAMPLE: u32 = 9;
const PERF_EVENT_IOC_PERIOD: libc::c_ulong = 0x4008_2404;
const PERF_EVENT_IOC_SET_OUTPUT: libc::c_ulong = 0x2405;

/// The events of one thread.
pub struct Events {
    thread: u32,
    /// The ends, whose ring takes the starts too.
    ends: Sampler,
    starts: Option<Counter>,
    /// The period of the starts, and one in how many windows they are sampled.
    period: u64,
    spacing: u64,
    /// Its minor faults a second, when they were last sampled.
    rate: u64,
    /// The time and address of the last sample, if that was of a start.
    started: Option<(Nanos, u64)>,
    last_address: u64,
    /// When a major fault last came, or else when the events were opened.
    pub last_major: Nanos,
    /// When the period was last chosen, and the minor faults that were sampled since.
    window: (Nanos, u64),
}

fn event(kind: Software, thread: u32, fields: SampleFlag, period: u64) -> io::Result<Counter> {
    let mut builder = Builder::new(kind);
    builder.observe_pid(thread as i32).any_cpu().clockid(Clock::MONOTONIC).enabled(true);
    builder.sample(SampleFlag::TIME | SampleFlag::ADDR | fields).sample_period(period).build()
}

impl Events {
    /// Opens those of a thread. They take up to two descriptors.
    pub fn open(thread: u32, now: Nanos) -> io::Result<Events> {
        // The thread's id makes an end's sample longer than a start's.
        let ring = |len| event(Software::PAGE_FAULTS_MAJ, thread, SampleFlag::TID, 1)?.sampled(len);
        let ends = ring(RINGS[0]).or_else(|_| ring(RINGS[1]))?;
        let (starts, started, rate, last_address) = Default::default();
        let (period, spacing, last_major, window) = (1, 1, now, (now, 0));
        Ok(Events {
            thread,
            ends,
            starts,
            period,
            spacing,
            rate,
            started,
            last_address,
            last_major,
            window,
        })
    }

    fn open_starts(&self) -> io::Result<Counter> {
        let starts = event(Software::PAGE_FAULTS, self.thread, SampleFlag::empty(), self.period)?;
        control(&starts, PERF_EVENT_IOC_SET_OUTPUT, self.ends.as_raw_fd() as usize)?;
        Ok(starts)
    }

    fn is_calm(&self, now: Nanos) -> bool {
        now.saturating_sub(self.last_major) > CALM
    }

    /// One in how many windows may be open, for this thread's sake.
    pub fn spacing_wanted(&self, now: Nanos) -> u64 {
        if self.is_calm(now) { 1 } else { self.rate.div_ceil(STARTS).max(1) }
    }

    /// Adds the major faults since the last call to `faults`. What a full ring dropped is missed.
    pub fn read(&mut self, faults: &mut Vec<Fault>) {
        while let Some(record) = self.ends.next_record() {
            let bytes = record.to_contiguous();
            let started = self.started.take();
            let word = |at: usize| u64::from_ne_bytes(bytes.as_chunks().0[at]);
            match (record.ty(), bytes.len()) {
                (PERF_RECORD_SAMPLE, 16) => {
                    self.started = Some((word(0), word(1)));
                    self.window.1 += 1;
                }
                (PERF_RECORD_SAMPLE, 24) => {
                    let (end, address) = (word(1), word(2));
                    let own = started.filter(|&(_, at)| at == address);
                    self.window.1 = self.window.1.saturating_sub(own.is_some().into());
                    let step =
                        address.wrapping_sub(std::mem::replace(&mut self.last_address, address));
                    let timing = own
                        .map(|(start, _)| (end.saturating_sub(start), self.period * self.spacing));
                    faults.push(Fault { address, end, is_forward: step <= FORWARD, timing });
                    self.last_major = end;
                }
                _ => {}
            }
        }
    }

    /// Samples starts in one window of `spacing`, and about `allowed` minor faults a second in all.
    pub fn pace(&mut self, now: Nanos, spacing: u64, allowed: u64) {
        let is_wanted = (now / WINDOW).is_multiple_of(spacing) && !self.is_calm(now);
        let (elapsed, sampled) = (now.saturating_sub(self.window.0).max(1), self.window.1);
        self.spacing = spacing;
        match &self.starts {
            None => self.starts = is_wanted.then(|| self.open_starts().ok()).flatten(),
            Some(_)
                if is_wanted && elapsed < WINDOW && sampled < STARTS * SOON / NANOS_PER_SECOND =>
            {
                return;
            }
            Some(starts) => {
                self.rate = sampled * self.period * NANOS_PER_SECOND / elapsed;
                let period = period_for(self.rate, (allowed * spacing).min(STARTS));
                let address = (&raw const period).expose_provenance();
                if period != self.period && control(starts, PERF_EVENT_IOC_PERIOD, address).is_ok()
                {
                    self.period = period;
                }
                self.starts.take_if(|_| !is_wanted);
            }
        }
        self.window = (now, 0);
    }
}

/// The shortest period that samples no more than `allowed` of `rate` faults a second.
fn period_for(rate: u64, allowed: u64) -> u64 {
    let longest = PERIODS[PERIODS.len() - 1];
    PERIODS.into_iter().find(|period| rate / period <= allowed).unwrap_or(longest)
}

/// An `ioctl` that the crate has no function for.
fn control(event: &Counter, request: libc::c_ulong, argument: usize) -> io::Result<()> {
    // SAFETY: one request takes a descriptor, and the other the address of a `u64` that it only reads.
    match unsafe { libc::ioctl(event.as_raw_fd(), request as _, argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::period_for;

    #[test]
    fn the_period_grows_with_the_rate_of_minor_faults() {
        let periods = [0, 4000, 4001, 400_000, u64::MAX].map(|rate| period_for(rate, 4000));
        assert_eq!(periods, [1, 1, 3, 163, 673]);
    }
}
