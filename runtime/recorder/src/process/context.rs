//! What a process learns once, when its image starts, and hands on to its forks.

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use delivery::spool::{JobState, Member};
use job::Origin;
use job::settings::{Environment, Settings};
use logfile::Rank;
use once_cell::race::OnceBox;
use secrets::Secrets;
use segment::layout::{Header, flag};
use segment::rules::Rules;
use sys::clock::{self, Anchor};
use sys::kernel_totals::KernelTotals;
use sys::{isolated, thread};

use super::means::Means;
use super::root::move_root_to_wiped_page;

static CONTEXT: OnceBox<Context> = OnceBox::new();
static FAILED: AtomicBool = AtomicBool::new(false);

/// A process's settings and job.
pub struct Context {
    /// The settings.
    pub settings: Settings,
    /// Its job, rank and command.
    pub origin: Origin,
    /// Whether its calls are counted.
    pub recorded: bool,
    /// Whether it keeps its job open.
    pub(crate) takes_part: bool,
    /// Whether it got the library through `LD_PRELOAD`.
    pub(crate) is_preloaded: bool,
    pub(super) opens_rank: bool,
    handing: job::Handing,
    handed_job: OnceBox<CString>,
    pub(crate) first_anchor: Anchor,
    /// The kernel's totals when they were last counted. Only a root or a launcher keeps them.
    pub(super) kernel: KernelTotals,
    /// Whether it is the one process of its job that speaks of problems at start.
    pub(super) speaks_for_job: bool,
    pub(super) exports: Vec<(&'static str, String)>,
    /// The folders in which MPI keeps its own files.
    runtime_folders: Vec<Vec<u8>>,
    /// The port at which the job's ranks meet, if the environment names one.
    pub(crate) rendezvous_port: Option<u16>,
    /// The device and inode of standard error at start.
    pub(super) stderr: Option<(u64, u64)>,
    pub(super) member: AtomicPtr<Member>,
    /// Set once no spool could be joined.
    pub(super) homeless: AtomicBool,
    pub(super) has_joined: AtomicBool,
    private_state: OnceBox<&'static JobState>,
    /// MPI's rank above its number of ranks, or zero before it has started.
    pub(super) world: AtomicU64,
    /// The process that started MPI.
    pub(super) mpi_pid: AtomicU32,
}

/// This process's context, unless there was no memory to make one.
#[inline]
pub fn context() -> Option<&'static Context> {
    #[cold]
    fn make() -> Option<&'static Context> {
        if thread::current().muted.get() || FAILED.load(Relaxed) {
            return None;
        }
        sys::seccomp_env::inherit();
        let context = isolated::run(|| CONTEXT.get_or_init(|| Box::new(Context::read())));
        FAILED.store(context.is_none(), Relaxed);
        context
    }
    CONTEXT.get().or_else(make)
}

/// The context, if that needs no work.
pub(super) fn made() -> Option<&'static Context> {
    CONTEXT.get()
}

/// Whether the library has anything to do in this process.
pub fn takes_part() -> bool {
    context().is_some_and(|context| context.takes_part)
}

/// Whether the user has asked for a layer to be left alone.
#[inline]
pub fn skips(layer: logfile::Layer) -> bool {
    context().is_none_or(|context| context.settings.skipped_layers.contains(&layer))
}

/// Whether the user has asked for traces.
pub fn is_traced() -> bool {
    context().is_some_and(|context| context.settings.trace)
}

/// To be called for a variable that the program sets, so that a secret in it is masked too.
pub fn note_variable(name: &[u8], value: &[u8]) {
    if secrets::is_secret_variable(name, value)
        && let Some(context) = context().filter(|context| context.takes_part)
    {
        isolated::run(|| {
            let mut secrets = Secrets::default();
            secrets.add_variable(name, value);
            let state = context.joined().map_or_else(|| context.private_state(), |it| it.state);
            state.share_secrets(secrets.digests());
        });
    }
}

/// The port of PyTorch's store, or of JAX's coordinator.
fn rendezvous_port(env: &Environment) -> Option<u16> {
    let address = env.text("MASTER_PORT").or_else(|| env.text("JAX_COORDINATOR_ADDRESS"))?;
    address.rsplit(':').next()?.parse().ok()
}

impl Context {
    fn read() -> Context {
        move_root_to_wiped_page();
        let (first_anchor, env) = (clock::start(), Environment::current());
        let settings = Settings::read(&env);
        let mut standing =
            job::standing_with(&env, &settings, first_anchor.wall, |signature, ask| {
                delivery::spool::shared_key(&settings, signature, ask)
            });
        // The image before has said in the log that this one goes uncounted.
        if settings.disable || sys::seccomp::is_used() && !Means::NOW.start_anew() {
            (standing.recorded, standing.takes_part) = (false, false);
            standing.exports.clear();
        }
        if standing.recorded && !job::is_worker(&standing.origin.command.arguments) {
            super::lead::begin(standing.origin.command.pid, first_anchor.wall);
        }
        let job = &standing.origin.job;
        Context {
            recorded: standing.recorded,
            takes_part: standing.takes_part,
            is_preloaded: env.get("LD_PRELOAD").is_some_and(job::names_library),
            opens_rank: standing.opens_rank,
            handing: standing.handing,
            handed_job: OnceBox::new(),
            first_anchor,
            kernel: KernelTotals::start(
                standing.takes_part && (job.root == sys::pid() || !standing.recorded),
            ),
            speaks_for_job: standing.recorded && standing.founder && job.rank == Rank(0),
            exports: standing.exports,
            runtime_folders: job::session_folders(&env),
            rendezvous_port: rendezvous_port(&env),
            stderr: sys::attributes::identity(2),
            member: AtomicPtr::default(),
            homeless: AtomicBool::new(false),
            has_joined: AtomicBool::new(false),
            private_state: OnceBox::new(),
            world: AtomicU64::new(0),
            mpi_pid: AtomicU32::new(0),
            origin: standing.origin,
            settings,
        }
    }

    /// The variable that puts a program into this job, although its environment was made afresh.
    pub(crate) fn handed_job(&'static self) -> Option<&'static CStr> {
        let make = || Box::new(self.handing.entry(&self.origin.job));
        let entry =
            self.handed_job.get().or_else(|| isolated::run(|| self.handed_job.get_or_init(make)));
        entry.map(CString::as_c_str)
    }

    /// The folders that count, and those that do not, besides the built-in ones.
    pub(super) fn rules(&self) -> Rules<'_> {
        let Settings { include, exclude, .. } = &self.settings;
        Rules { include, exclude, runtime: &self.runtime_folders }
    }

    /// This process's hold on its job, if it has one now.
    pub fn joined(&self) -> Option<&'static Member> {
        // Acquire pairs with the exchange in `member`.
        // SAFETY: null, or a leaked `Member`.
        unsafe { self.member.load(Acquire).as_ref() }
    }

    /// Whether this process is a root that will count the kernel's totals.
    pub(super) fn measures(&self) -> bool {
        self.recorded && self.origin.job.root == sys::pid()
    }

    /// Tells the job that its root has come, or with a `change` of -1 that it is leaving.
    pub(super) fn count_root(&self, change: i32) {
        self.joined().inspect(|member| _ = member.state.roots.fetch_add(change, SeqCst));
    }

    /// Whether its job is a tree that no scheduler and no `iolens run` would recover after a kill.
    pub(super) fn is_unwatched(&self) -> bool {
        let job = &self.origin.job;
        !job.launched && job.identity.scheduler.is_none() && job.identity.run == 0
    }

    /// Whether this process acts as another user than its job's.
    pub(super) fn has_changed_user(&self) -> bool {
        sys::uid() != self.origin.job.identity.uid
    }

    /// The budget of segments in private memory.
    pub(super) fn private_state(&self) -> &'static JobState {
        self.private_state.get_or_init(|| Box::new(JobState::private(&self.settings)))
    }

    /// The secrets that have come to light since this process started, here or in the job's others.
    pub(super) fn secrets(&self) -> Secrets {
        let state = self.joined().map(|member| member.state).or(self.private_state.get().copied());
        state.map(JobState::secrets).unwrap_or_default()
    }

    /// Lets the log know that some of this process's calls are not in it.
    pub(super) fn admit_loss(&self) {
        if let Some(member) = self.joined() {
            member.state.lost.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn describe_world(&self, header: &Header) {
        let (rank, ranks) = match self.world.load(Relaxed) {
            0 => (self.origin.job.rank.0, self.origin.job.ranks),
            world => ((world >> 32) as u32, world as u32),
        };
        header.world[0].set(rank);
        header.world[1].set(ranks);
        if header.pid.get() == self.mpi_pid.load(Relaxed) {
            header.flags.fetch_or(flag::MPI, AcqRel);
        }
    }
}
