//! What a process learns once, when its image starts, and hands on to its forks.

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use delivery::spool::{JobState, Member, Spool};
use job::Origin;
use job::settings::{Environment, Settings};
use logfile::Rank;
use once_cell::race::OnceBox;
use secrets::Secrets;
use segment::layout::{Header, flag};
use segment::names::Rules;
use sys::clock::{self, Anchor};
use sys::{isolated, thread};

use super::confined::Means;
use super::kernel::KernelTotals;
use super::notice::stderr_identity;
use super::{successor, unseen};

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
    opens_rank: bool,
    handing: job::Handing,
    handed_job: OnceBox<CString>,
    pub(crate) first_anchor: Anchor,
    /// The kernel's totals when they were last counted. Only a root or a launcher keeps them.
    pub(super) kernel: KernelTotals,
    /// Whether it is the one process of its job that speaks of problems at start.
    pub(super) spokesman: bool,
    exports: Vec<(&'static str, String)>,
    /// The folders in which MPI keeps its own files.
    runtime_folders: Vec<Vec<u8>>,
    /// The device and inode of standard error at start.
    pub(super) stderr: Option<(u64, u64)>,
    member: AtomicPtr<Member>,
    /// Set once no spool could be joined.
    homeless: AtomicBool,
    has_joined: AtomicBool,
    private_state: OnceBox<&'static JobState>,
    /// MPI's rank above its number of ranks, or zero before it has started.
    world: AtomicU64,
    /// The process that started MPI.
    mpi_pid: AtomicU32,
}

/// This process's context, unless there was no memory to make one.
#[inline]
pub fn context() -> Option<&'static Context> {
    #[cold]
    fn make() -> Option<&'static Context> {
        if thread::current().muted.get() || FAILED.load(Relaxed) {
            return None;
        }
        sys::seccomp::inherit();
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

/// Joins the job and hands it down to the programs that this one will start. Tells whether the
/// library has anything to do in this process.
///
/// # Safety
/// For the library's constructor: no other thread may be changing the environment.
pub unsafe fn initialise() -> bool {
    let Some(context) = context() else { return false };
    isolated::run(|| {
        for (name, value) in &context.exports {
            // SAFETY: the caller's promise.
            unsafe { sys::export(name, value.as_bytes()) };
        }
        context.warn_of_settings();
        let pid = sys::pid();
        let is_root = context.origin.job.root == pid;
        let follows_root = is_root && context.exports.is_empty();
        context.member().inspect(|member| context.catch_up_on_troubles(member, follows_root));
        successor::arrive(context, pid);
        if let Some(member) = context.joined().filter(|_| is_root && context.is_unwatched()) {
            member.state.unwatched_root.store(pid, Relaxed);
        }
        unseen::count_root(context, (is_root && context.recorded).into());
        // The image before may have ended in an inline `exec`, as a Go program's does.
        if super::running().is_none() {
            unseen::ended(pid, false);
        }
    });
    // Should the command make only inline system calls, `iolens run` needs this to make a log of.
    // And a root's later image needs it to show a kill, beside the counts of the earlier ones.
    let job = &context.origin.job;
    let is_command = job.identity.run != 0 && !job.launched;
    let is_root = job.root == context.origin.command.pid;
    // A rank that makes no call must not pass for a missing one.
    if context.opens_rank || is_root && (is_command || context.exports.is_empty()) {
        super::current();
    }
    context.takes_part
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

impl Context {
    fn read() -> Context {
        super::move_root_to_wiped_page();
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
            spokesman: standing.recorded && standing.founder && job.rank == Rank(0),
            exports: standing.exports,
            runtime_folders: job::session_folders(&env),
            stderr: stderr_identity(),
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

    /// This process's hold on its job, taken if need be. For the isolated stack.
    pub(super) fn member(&self) -> Option<&'static Member> {
        if self.joined().is_some() || !self.takes_part || self.homeless.load(Relaxed) {
            return self.joined();
        }
        let identity = &self.origin.job.identity;
        let mut refusal = None;
        let (spools, is_confined) = (Spool::candidates(&self.settings), Means::NOW.are_short());
        let attach = |spool| Member::attach(spool, identity.key).ok();
        let join = |spool: &Spool| {
            let joined = Member::join(spool, identity.key, identity.run, &self.settings);
            joined.map_err(|error| refusal = Some((spool.clone(), error))).ok()
        };
        let member = is_confined
            .then(|| spools.iter().find_map(attach))
            .flatten()
            .or_else(|| spools.iter().filter(|_| !is_confined || Means::NOW.join()).find_map(join));
        let Some(member) = member else {
            // A spool that has served once is tried again: the want may have been of descriptors.
            if !self.has_joined.load(Relaxed)
                && !self.homeless.swap(true, Relaxed)
                && let Some((spool, error)) = refusal.filter(|_| self.spokesman)
            {
                self.warn_of_no_spool(&spool, error);
            }
            return None;
        };
        self.has_joined.store(true, Relaxed);
        member.state.share_secrets(&self.origin.secrets);
        if self.recorded {
            sys::kernel::io::charge_to(&member.state.own_io);
        }
        let member = Box::leak(Box::new(member));
        if self.member.compare_exchange(ptr::null_mut(), member, AcqRel, Acquire).is_err() {
            member.release();
        }
        self.joined()
    }

    /// Gives up the hold, which the caller must release.
    pub(super) fn take_member(&self) -> Option<&'static Member> {
        // SAFETY: as in `joined`.
        unsafe { self.member.swap(ptr::null_mut(), AcqRel).as_ref() }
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

    /// Takes this process's rank and the number of ranks from MPI, which knows best.
    pub fn set_world(&self, rank: Rank, ranks: u32) {
        self.world.store(u64::from(rank.0) << 32 | u64::from(ranks), Relaxed);
        self.mpi_pid.store(sys::pid(), Relaxed);
        if let Some(process) = super::current() {
            self.describe_world(process.arena.header());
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
