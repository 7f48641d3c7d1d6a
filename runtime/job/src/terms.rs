//! What the settings say of a job's log. It travels with the job's data, so that whoever writes the
//! log, `iolens recover` too, does as the job's own settings asked.

use logfile::{Profile, WallTime};
use serde::{Deserialize, Serialize};
use sys::dir::Sharing;

use crate::settings::Settings;

/// A node's share of a launch is kept, however short, if it moved so much.
const MISSED_BYTES: u64 = 1 << 20;

/// Whether a job's log is wanted, and who may read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Who else uses its folder, or reads it.
    pub sharing: Sharing,
    /// A job that ends before this is too short.
    earliest_end: WallTime,
    mpi_only: bool,
}

impl Terms {
    /// The terms of a tree or a rank that began at `start`.
    pub(super) fn new(settings: &Settings, user: &str, job_id: &str, start: WallTime) -> Terms {
        let start = Some(start).filter(|_| settings.min_time > 0);
        let components = settings.shared_components(user, job_id);
        Terms {
            sharing: Sharing { components, group: settings.log_group },
            earliest_end: WallTime(start.map_or(0, |at| at.0.saturating_add(settings.min_time))),
            mpi_only: settings.mpi_only,
        }
    }

    /// Whether the job of `profile` gets a log.
    pub fn admit(&self, profile: &Profile) -> bool {
        let job = &profile.job;
        if job.uses_mpi() || self.mpi_only {
            return job.uses_mpi();
        }
        let is_launch = job.ranks > 1 || job.identity.scheduler.iter().any(|it| it.step.is_some());
        // It may have hung for days after its last call.
        let was_killed =
            profile.losses.killed.iter().any(|one| is_launch || one.pid == job.command.pid);
        // Its ranks on other nodes may run for longer, and their log must not lack much.
        let may_be_missed = || {
            profile.missing_rank_count() > 0
                && profile.totals().values().any(|of| of.bytes() >= MISSED_BYTES)
        };
        job.end >= self.earliest_end || was_killed || may_be_missed()
    }

    /// Makes these terms admit all that `other` does: the commands of a batch script share a log.
    pub fn join(&mut self, other: &Terms) {
        self.earliest_end = self.earliest_end.min(other.earliest_end);
        self.mpi_only &= other.mpi_only;
    }

    /// Makes them admit any job.
    pub fn waive(&mut self) {
        self.join(&Terms::default());
    }
}
