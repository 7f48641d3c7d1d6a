//! Which job a process belongs to, and as which rank.
//!
//! The first process of a tree or of a rank, its *root*, works that out from what the scheduler and
//! the launcher left in the environment. It hands the answer down in `IOLENS_JOB`, which holds
//! until a descendant finds itself in another launch.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod agent;
#[forbid(unsafe_code)]
mod allocation;
mod command;
#[forbid(unsafe_code)]
mod handing;
#[forbid(unsafe_code)]
mod helper_access;
mod launch;
mod launch_id;
pub mod launch_links;
mod launch_name;
pub mod mounts;
pub mod naming;
#[forbid(unsafe_code)]
mod partial;
pub mod program;
pub mod settings;
#[forbid(unsafe_code)]
pub mod state;
mod terms;
#[forbid(unsafe_code)]
mod work;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Allocation, Command, Identity, Rank, Scheduler, WallTime};
use secrets::Digest;
use serde::{Deserialize, Serialize};
use sys::deadline;

use crate::settings::packed::{decode, encode};
use crate::settings::{Environment, Settings};
use command::Role;
pub use command::is_worker;
pub use command::keep_arguments;
pub use handing::{Handing, JOB_PREFIX, names_library};
pub use helper_access::HelperAccess;
use launch::{Launch, Naming};
pub use launch::{scheduler, session_folders};
use launch_name::Name;
pub use mounts::mounts;
pub use partial::Partial;
pub use state::LinkNews;
pub use state::{JobState, RankCounts};
pub use terms::Terms;
pub use work::work;

/// Up to this many nodes add their parts to the log themselves.
pub const FEW_NODES: usize = 32;

/// Carries a root's [`JobRank`] to its descendants.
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
    /// Set while the folder has the date of one process, not of the job. See [`Destination::settled`].
    pub provisional: bool,
}

/// What a root hands down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRank {
    /// A hash of all that it was derived from.
    circumstances: u64,
    /// The job.
    pub identity: Identity,
    /// What its scheduler gave it.
    pub allocation: Allocation,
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
    /// Whether the ranks of another launch may have its key, as those of `MPI_Comm_spawn` do.
    pub shares_key: bool,
    /// The root's process id.
    pub root: u32,
    /// Set below a launcher: its helpers are not recorded.
    below_launcher: bool,
}

/// All that a process knows of itself. Each of its segments carries a copy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// Its job and rank.
    pub job: JobRank,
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
    /// Whether it is the first of a rank that has no root of its own.
    pub opens_rank: bool,
    /// The variables for its descendants.
    pub exports: Vec<(&'static str, String)>,
    /// What a descendant needs whose environment is made afresh.
    pub handing: Handing,
}

/// Works out this process's standing.
pub fn standing(env: &Environment, settings: &Settings, start: WallTime) -> Standing {
    standing_with(env, settings, start, |_, ask| ask())
}

/// Gets a launch's key from the log folder.
pub type Ask<'a> = &'a dyn Fn() -> Option<u64>;

/// The same, where `shared_key` may know the key of a launch that needs an id link without asking. It
/// is given what the launch's ranks on this node have in common.
pub fn standing_with(
    env: &Environment,
    settings: &Settings,
    start: WallTime,
    shared_key: impl FnOnce(u64, Ask<'_>) -> Option<u64>,
) -> Standing {
    standing_of(sys::pid(), command::line(), env, settings, start, shared_key)
}

/// The same for any process of this user's on this node. Each argument in its `line` ends in a NUL.
pub fn standing_of(
    pid: u32,
    line: Vec<u8>,
    env: &Environment,
    settings: &Settings,
    start: WallTime,
    shared_key: impl FnOnce(u64, Ask<'_>) -> Option<u64>,
) -> Standing {
    let mut secrets = env.secrets();
    let arguments = command::arguments(&line, &mut secrets);
    let role = command::role(&arguments);
    let Place { scheduler, mut launch, worker, handing, circumstances, inherited } = Place::of(env);
    let log_setting = env.get("IOLENS_LOG_DIR");
    let founder = inherited.is_none();
    let mut job = inherited.unwrap_or_else(|| {
        let run = env.text(RUN_VARIABLE).and_then(|tag| u64::from_str_radix(&tag, 16).ok());
        let run = run.unwrap_or(0);
        let is_tree = launch.is_none() && scheduler.is_none();
        let launch_name = launch.as_mut().map(|launch| Name::of(launch, env));
        let instance = launch::instance(env, scheduler.as_ref());
        let key = match &launch_name {
            _ if is_tree => sys::random(),
            Some(name) => {
                hash(&(name.within_job.then_some((&scheduler, instance)), &name.text, log_setting))
            }
            None => hash(&(&scheduler, instance, run, log_setting)),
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
        let terms = Terms::new(settings, &identity.user, &id, start);
        let nodes = launch.as_ref().and_then(|launch| launch.nodes(env));
        let nodes = nodes.unwrap_or(0);
        let mut destination = Destination { folder, name, terms, nodes, provisional: false };
        destination.provisional = !is_tree && began.is_none() && destination.is_dated();
        let mut shares_key = launch_name.as_ref().is_some_and(|name| name.is_ambiguous);
        let is_training = launch.as_ref().is_some_and(|it| it.rank_variable() == "RANK");
        let leaves_no_log =
            settings.disable || role == Role::Launcher || settings.mpi_only && is_training;
        if let Some(claim) = launch_name.and_then(|name| name.claim).filter(|_| !leaves_no_log) {
            let ask = || Some(hash(&(key, deadline::run(|| claim.take(&destination, key)).ok()?)));
            // Any other process does not join the job, and so would not clear up what it shared.
            let joins = role == Role::Program;
            let own = if joins { shared_key(claim.signature(key), &ask) } else { ask() };
            (identity.key, shares_key) = (own.unwrap_or(key), shares_key || own.is_none());
        }
        let given = identity.scheduler.as_ref().map(|it| allocation::read(env, it, &mut secrets));
        JobRank {
            circumstances,
            allocation: given.unwrap_or_default(),
            identity,
            destination,
            rank: launch.as_ref().map_or(Rank(0), |launch| launch.rank),
            ranks: launch.as_ref().map_or(1, |launch| launch.ranks),
            launched: launch.is_some(),
            one_node: launch.as_ref().is_none_or(|launch| launch.one_node),
            shares_key,
            root: pid,
            below_launcher: launch.is_none() && launch::is_script_of_srun(env)
                || launch::is_script_of_task(env, pid),
        }
    });

    // Of a launcher whose variables are not known, this is how a rank differs from a helper.
    let is_only_worker = || env.number("WORLD_SIZE") == Some(1) && env.get("LOCAL_RANK").is_some();
    let is_rank =
        job.below_launcher && role == Role::Program && (is_only_worker() || command::links_mpi());
    job.below_launcher &= !is_rank;
    // A worker that has named itself passes the variables on too, so the others may never be seen.
    let own_rank = worker.filter(|&rank| rank != job.rank);
    if let Some(rank) = own_rank {
        (job.rank, job.ranks) = (rank, job.ranks.max(rank.0 + 1));
    }
    let opens_rank = own_rank.is_some();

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
    job.shares_key |= env.number("PMI_SPAWNED") == Some(1);
    job.below_launcher |= matches!(role, Role::Mpiexec | Role::Launcher);
    let mut exports = Vec::new();
    if role != Role::Iolens && (founder || is_rank || opens_rank || role != Role::Program) {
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
    Standing { origin, recorded, takes_part, founder, opens_rank, exports, handing }
}

/// Where its environment puts a process.
struct Place {
    scheduler: Option<Scheduler>,
    launch: Option<Launch>,
    /// Its rank under a launcher that is not known. That is a program of some job, and its workers
    /// stay in that job.
    worker: Option<Rank>,
    handing: Handing,
    /// A hash of all that a job is derived from.
    circumstances: u64,
    /// The job that was handed down, if that still holds.
    inherited: Option<JobRank>,
}

impl Place {
    fn of(env: &Environment) -> Place {
        let folders =
            ["IOLENS_LOG_DIR", "IOLENS_SPOOL_DIR", RUN_VARIABLE].map(|name| env.get(name));
        let under = |launch: Option<Launch>, worker| {
            let scheduler = launch::scheduler(env);
            let handing = Handing::new(env, &scheduler, &launch);
            let circumstances = hash(&(handing.placement, folders));
            let job = env.get(JOB_VARIABLE).and_then(decode::<JobRank>);
            let inherited = job.filter(|job| job.circumstances == circumstances);
            Place { scheduler, launch, worker, handing, circumstances, inherited }
        };
        let launch = launch::innermost(env);
        if let Some(launch) = launch.as_ref().filter(|it| it.naming() == Naming::Distributed) {
            let place = under(launch.outer(env), Some(launch.rank));
            let holds_all =
                |job: &JobRank| !job.below_launcher && (job.launched || launch.seems_local(env));
            if place.inherited.as_ref().is_some_and(holds_all) {
                return place;
            }
        }
        under(launch, None)
    }
}

/// Whether a program that starts with `env` will take part in `job`.
pub fn is_kept_by(env: &Environment, job: &JobRank) -> bool {
    Place::of(env).inherited.is_some_and(|it| it.identity == job.identity && !it.below_launcher)
        && !Settings::read(env).disable
}

fn hash(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&postcard::to_allocvec(value).unwrap_or_default())
}
