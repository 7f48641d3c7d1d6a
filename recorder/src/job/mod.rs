//! Which job a process belongs to, and as which rank.
//!
//! The first process of a tree or of a rank, its *root*, works that out from what the scheduler and
//! the launcher left in the environment. It hands the answer down in `IOLENS_JOB`, which holds
//! until a descendant finds itself in another launch.

mod agent;
#[forbid(unsafe_code)]
mod bundle;
mod command;
#[forbid(unsafe_code)]
mod handing;
mod launch;
pub mod mounts;
pub mod naming;
#[forbid(unsafe_code)]
pub(crate) mod state;
mod terms;
mod ticket;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Command, Identity, Rank, WallTime};
use secrets::Digest;
use serde::{Deserialize, Serialize};

pub use bundle::Bundle;
pub use command::keep_arguments;
pub use handing::{Handing, JOB_PREFIX, names_library};
pub use launch::{scheduler, session_folders};
pub use mounts::mounts;
pub use state::{JobState, Roll};
pub use terms::Terms;

use crate::settings::packed::{decode, encode};
use crate::settings::{Environment, Settings};
use crate::sys::{self, dir, dir::Dir};
use command::Role;

/// The most ranks of a job. Readers keep something for each, whether or not a log has its data.
pub const RANK_LIMIT: u32 = 1 << 21;
/// Up to this many nodes add their parts to the log themselves.
pub const FEW_NODES: usize = 32;

/// Carries a root's [`Membership`] to its descendants.
const JOB_VARIABLE: &str = "IOLENS_JOB";
/// Names a launch whose launcher gives it no name of its own. It ends in the launcher's process id.
const LAUNCH_VARIABLE: &str = "IOLENS_LAUNCH";
/// The tag by which `iolens run` finds the jobs of its command, in hexadecimal.
pub const RUN_VARIABLE: &str = "IOLENS_RUN";

/// Where a job's log goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// The log folder.
    pub folder: Vec<u8>,
    /// The log's name, where all of the job's processes know it. Otherwise the first to write the
    /// log names it, and the others find it by its key.
    pub name: Option<String>,
    /// Whether it is wanted, and who may read it.
    pub terms: Terms,
    /// The number of the job's nodes, or zero if the launcher does not say.
    pub nodes: u32,
}

impl Destination {
    /// Opens the log folder, making it if need be.
    pub fn make_folder(&self) -> dir::Result<Dir> {
        Dir::make_for(&self.folder, &self.terms.sharing)
    }
}

/// What a root hands down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// A hash of all that it was derived from.
    circumstances: u64,
    /// The job.
    pub identity: Identity,
    /// Its log.
    pub destination: Destination,
    /// The rank.
    pub rank: Rank,
    /// The number of ranks.
    pub ranks: u32,
    /// Whether a launcher started it.
    pub launched: bool,
    /// Whether it is known to run on this node alone.
    pub one_node: bool,
    /// Whether `MPI_Comm_spawn` started it, under a launcher that gives it no name of its own.
    pub spawned: bool,
    /// The root's process id.
    pub root: u32,
    /// Set below a launcher: its helpers are not recorded.
    below_launcher: bool,
}

/// All that a process knows of itself. Each of its segments carries a copy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// Its job and rank.
    pub job: Membership,
    /// Its command line.
    pub command: Command,
    /// Its node.
    pub host: String,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub visible_devices: Option<String>,
    /// The secrets of its environment and command line, for whoever reads its segment.
    pub secrets: Vec<Digest>,
}

/// A process's place in the scheme of things.
pub struct Standing {
    /// Who it is.
    pub origin: Origin,
    /// Whether its calls are counted.
    pub recorded: bool,
    /// Whether it keeps its job open. A launcher does so only for a tree that it was started in.
    pub takes_part: bool,
    /// Whether it was the first of its tree or rank to start.
    pub founder: bool,
    /// The variables for its descendants.
    pub exports: Vec<(&'static str, String)>,
    /// What a descendant needs whose environment is made afresh.
    pub handing: Handing,
}

/// Works out this process's standing.
pub fn standing(env: &Environment, settings: &Settings, start: WallTime) -> Standing {
    standing_with(env, settings, start, |_, _, ask| ask().0)
}

/// Gets a job's key and its ticket from the log folder.
pub(crate) type Ask<'a> = &'a dyn Fn() -> (u64, Option<WallTime>);

/// The same, where `shared_key` may know the key of a launch that needs a ticket without asking. It
/// is given the launch's name, and a time before which none of its ranks came.
pub(crate) fn standing_with(
    env: &Environment,
    settings: &Settings,
    start: WallTime,
    shared_key: impl FnOnce(u64, WallTime, Ask<'_>) -> u64,
) -> Standing {
    let pid = sys::pid();
    let mut secrets = env.secrets();
    let arguments = command::arguments(&mut secrets);
    let role = command::role(&arguments);
    let (scheduler, mut launch) = (launch::scheduler(env), launch::innermost(env));
    let (folders, handing) = (folders(env), Handing::new(env, &scheduler, &launch));
    let (circumstances, inherited) = inherited(env, &handing);
    let founder = inherited.is_none();
    let mut job = inherited.unwrap_or_else(|| {
        let run = env.text(RUN_VARIABLE).and_then(|tag| u64::from_str_radix(&tag, 16).ok());
        let run = run.unwrap_or(0);
        let is_tree = launch.is_none() && scheduler.is_none();
        let launch_name = launch.as_mut().map(|launch| launch.name(env));
        let key = match &launch_name {
            _ if is_tree => sys::random(),
            Some(name) => {
                hash(&(scheduler.as_ref().filter(|_| name.within_job), &name.text, folders[0]))
            }
            None => hash(&(&scheduler, run, folders[0])),
        };
        let user = naming::user(env);
        let mut identity = Identity { key, scheduler, user, uid: sys::uid(), run };
        // A launch without a scheduler has no id that its ranks share, but for its key.
        let id = match &identity.scheduler {
            Some(scheduler) => scheduler.job_id.clone(),
            None if is_tree => format!("{pid}"),
            None => format!("{key:016x}"),
        };
        // Ranks and commands that start on both sides of midnight must meet in one folder.
        let began = env.number("SLURM_JOB_START_TIME").map(u64::from);
        let began = began.map(|seconds| WallTime(seconds * logfile::NANOS_PER_SECOND));
        let began = began.or(launch_name.as_ref().and_then(|name| name.began));
        let folder = settings.log_folder(began.unwrap_or(start), &identity.user, &id);
        let name = is_tree.then(|| naming::log_name(&identity, &arguments, pid, start));
        let terms = Terms::new(settings, &identity.user, &id, launch.is_none().then_some(start));
        let nodes = launch.as_ref().and_then(|launch| launch.nodes(env));
        let destination = Destination { folder, name, terms, nodes: nodes.unwrap_or(0) };
        if let Some(since) = launch_name.and_then(|name| name.reused_before)
            && !settings.disable
        {
            let ask = || {
                let ticket = ticket::take(&destination, key, since);
                (hash(&(key, ticket)), ticket)
            };
            // Any other process does not join the job, and so would not clear up what it shared.
            let joins = role == Role::Program;
            identity.key = if joins { shared_key(key, since, &ask) } else { ask().0 };
        }
        Membership {
            circumstances,
            identity,
            destination,
            rank: launch.as_ref().map_or(Rank(0), |launch| launch.rank),
            ranks: launch.as_ref().map_or(1, |launch| launch.ranks),
            launched: launch.is_some(),
            one_node: launch.as_ref().is_none_or(|launch| launch.one_node),
            spawned: false,
            root: pid,
            below_launcher: launch.is_none() && launch::is_script_of_srun(env),
        }
    });

    // Of a launcher whose variables are not known, this is how a rank differs from a helper.
    let is_rank = job.below_launcher && role == Role::Program && command::links_mpi();
    job.below_launcher &= !is_rank;

    let program = arguments.first().map(|path| command::base_name(path));
    let skipped = settings.skipped_programs.iter().any(|name| Some(&name[..]) == program);
    let recorded = role == Role::Program && !job.below_launcher && !skipped;
    // Open MPI 5's `mpirun` becomes `prterun`, which then has the launch's I/O to answer for.
    let launcher_mark = format!("-{pid}");
    let was_mpiexec = env.text(LAUNCH_VARIABLE).is_some_and(|name| name.ends_with(&launcher_mark));
    let takes_part = match role {
        Role::Mpiexec if was_mpiexec => job.root != pid,
        _ => !job.below_launcher && (role == Role::Program || !founder),
    };
    job.spawned = env.number("PMI_SPAWNED") == Some(1);
    job.below_launcher |= matches!(role, Role::Mpiexec | Role::Launcher);
    let mut exports = Vec::new();
    if role != Role::Iolens && (founder || is_rank || role != Role::Program) {
        exports.push((JOB_VARIABLE, encode(&job)));
    }
    if role == Role::Mpiexec {
        exports.push((LAUNCH_VARIABLE, format!("{:016x}{launcher_mark}", sys::random())));
    }
    let command = Command { without_mpi: true, rank: job.rank, start, pid, arguments };
    let origin = Origin {
        job,
        command,
        host: sys::host(),
        visible_devices: env.text("CUDA_VISIBLE_DEVICES"),
        secrets: secrets.digests().into(),
    };
    Standing { origin, recorded, takes_part, founder, exports, handing }
}

fn folders(env: &Environment) -> [Option<&[u8]>; 3] {
    ["IOLENS_LOG_DIR", "IOLENS_SPOOL_DIR", RUN_VARIABLE].map(|name| env.get(name))
}

/// A hash of all that a job is derived from, and the job that was handed down if that still holds.
fn inherited(env: &Environment, handing: &Handing) -> (u64, Option<Membership>) {
    let circumstances = hash(&(handing.placement, folders(env)));
    let job = env.get(JOB_VARIABLE).and_then(decode::<Membership>);
    (circumstances, job.filter(|job| job.circumstances == circumstances))
}

/// Whether a program that starts with `env` will take part in `job`.
pub fn is_kept_by(env: &Environment, job: &Membership) -> bool {
    let handing = Handing::new(env, &launch::scheduler(env), &launch::innermost(env));
    inherited(env, &handing).1.is_some_and(|it| it.identity == job.identity && !it.below_launcher)
        && !Settings::read(env).disable
}

fn hash(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&postcard::to_allocvec(value).unwrap_or_default())
}
