//! Keeping a program in its job although it is given an environment of its own, as by
//! `env -i LD_PRELOAD=... PROGRAM`. The job's variable then has the settings packed into it.

use alloc::ffi::CString;
use alloc::format;
use alloc::vec::Vec;

use logfile::Scheduler;

use super::launch::{Launch, instance};
use super::{JOB_VARIABLE, JobRank, hash};
use crate::settings::Environment;
use crate::settings::packed::{self, encode};

/// How the job's entry in an environment starts.
pub const JOB_PREFIX: &[u8] = b"IOLENS_JOB=";
/// The packed variable that stands in for the scheduler's and the launcher's.
const PLACEMENT: &str = "iolens placement";

/// Whether the value of an `LD_PRELOAD` has the library.
pub fn names_library(list: &[u8]) -> bool {
    const NAME: &[u8] = b"libiolens";
    list.windows(NAME.len()).any(|part| part == NAME)
}

/// What a process's own environment said at its start.
pub struct Handing {
    /// A hash of its scheduler's job and its launch.
    pub(super) placement: u64,
    settings: Vec<Vec<u8>>,
}

impl Handing {
    pub(super) fn new(
        env: &Environment,
        scheduler: &Option<Scheduler>,
        launch: &Option<Launch>,
    ) -> Self {
        let is_unplaced = scheduler.is_none() && launch.is_none();
        let handed = env.get(PLACEMENT).filter(|_| is_unplaced).and_then(packed::decode);
        let settings = env.overrides().filter(|entry| !entry.starts_with(JOB_PREFIX));
        Handing {
            placement: handed
                .unwrap_or_else(|| hash(&(scheduler, instance(env, scheduler.as_ref()), launch))),
            settings: settings.map(<[u8]>::to_vec).collect(),
        }
    }

    /// The one entry that hands all that on, with the process's `job`.
    pub fn entry(&self, job: &JobRank) -> CString {
        let mut entries = self.settings.clone();
        entries.push(format!("{JOB_VARIABLE}={}", encode(job)).into());
        entries.push(format!("{PLACEMENT}={}", encode(&self.placement)).into());
        CString::new(packed::pack(&entries)).unwrap_or_default()
    }
}
