//! Naming the job's helper as the one process that Yama lets read this one, unless the job names
//! another.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use job::HelperAccess;
use sys::isolated;

use super::context;
use super::counts::Process;
use super::guest::vfork_parent;

/// The id of this process while one of its threads is naming the helper.
static NAMING: AtomicU32 = AtomicU32::new(0);

impl Process {
    /// Answers the helper's request for access, if it has made a new one.
    #[inline]
    pub(crate) fn admit_helper(&self) {
        if let Some(access) = self.arena.job().map(|job| &job.helper_access)
            && access.requested() != self.answered.load(Relaxed)
        {
            self.answer(access);
        }
    }

    #[cold]
    #[inline(never)]
    fn answer(&self, access: &'static HelperAccess) {
        let (request, pid) = (access.requested(), self.pid);
        if vfork_parent().is_some() || self.answered.swap(request, Relaxed) == request {
            return;
        }
        // Any process of the user's can make a request, so only a job that expects a helper answers.
        if context::made().is_none_or(|context| context.origin.job.identity.run == 0) {
            return;
        }
        let name = move || {
            let helper = HelperAccess::pid_behind(request)?;
            // SeqCst: see `HelperAccess::note_choice`.
            NAMING.store(pid, SeqCst);
            let named =
                (!access.has_chosen(pid)).then(|| sys::kernel::process::set_ptracer(helper));
            NAMING.store(0, SeqCst);
            named
        };
        sys::keeping_errno(|| isolated::run(name));
    }

    /// To be called before the job itself says who may read this process. That choice then stands.
    pub(crate) fn leave_ptracer_to_job(&self) {
        let pid = sys::pid();
        self.arena.job().inspect(|job| job.helper_access.note_choice(pid));
        sys::wait_for(1000, || NAMING.load(SeqCst) != pid);
    }
}
