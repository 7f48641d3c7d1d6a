//! Darshan's numbers, times and texts as the model's, and back.

use logfile::{Job, NANOS_PER_SECOND, Nanos, WallTime};

/// An integer counter, with zero for Darshan's "unknown".
pub fn known(bits: u64) -> u64 {
    bits.cast_signed().max(0).cast_unsigned()
}

/// Seconds as nanoseconds, with zero for what is unknown or no number.
pub fn nanos(seconds: f64) -> Nanos {
    (seconds * 1e9 + 0.5) as u64
}

/// The moment that Darshan gives as seconds since the job's start. Its job may end at a whole
/// second; what is later still is an error of Darshan's, and moves there.
pub fn moment(seconds: f64, job: &Job) -> WallTime {
    WallTime(job.start.0 + nanos(seconds).min(job.run_time() + NANOS_PER_SECOND))
}

/// The run time, but at least a microsecond: PyDarshan divides by it.
pub fn run_time(job: &Job) -> Nanos {
    job.run_time().max(1000)
}

/// The text as a C string in an array of `size` bytes.
pub fn fixed_text(text: &str, size: usize) -> Vec<u8> {
    let mut bytes = text::shorten(&text::escape(text.as_bytes()), size - 1, "~").into_bytes();
    bytes.resize(size, 0);
    bytes
}
