//! What the helper samples. To add a source, implement [`Source`] and list it in `open_sources`.

use delivery::spool::LiveProcess;
use logfile::{Profile, WallTime};

/// A job with running processes, in one round.
pub struct Turn {
    /// The job's key.
    pub key: u64,
    /// Its processes on this node. After its first round, none unless a source wants them.
    pub processes: Vec<LiveProcess>,
    /// The time that this round's readings stand for. It is empty in a job's first round.
    pub from: WallTime,
    pub until: WallTime,
}

/// Something on the node that is read now and then, on behalf of each job.
pub trait Source {
    /// Whether it needs each job's processes in every round. Finding them maps all their segments.
    fn wants_processes(&self) -> bool {
        true
    }
    /// Reads it once, and credits the readings to the jobs.
    fn sample(&mut self, turns: &[Turn]);
    /// Moves a job's samples so far into `profile`, and tells whether there were any.
    fn take(&mut self, key: u64, profile: &mut Profile) -> bool;
    /// Drops all that it knows of a job.
    fn forget(&mut self, key: u64);
}
