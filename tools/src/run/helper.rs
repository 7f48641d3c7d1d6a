//! The per-node helper, for as long as the command runs. Nothing that it does may show.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::sample;

/// How long it gets to hand over its samples. A sick driver can hold it for good.
const PATIENCE: Duration = Duration::from_secs(10);

/// A running helper. It is stopped when this is dropped.
pub struct Helper(Child);

impl Helper {
    /// Starts one for the jobs with this tag, if the node has anything to sample.
    pub fn start(tag: u64) -> Option<Helper> {
        if !sample::has_work() {
            return None;
        }
        let mut command = Command::new("/proc/self/exe");
        command.arg0("iolens").args(["sample", "--run", &tag.to_string()]).env_remove("LD_PRELOAD");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a group of its own it outlives a kill of the command's, and then ends in good order.
        command.process_group(0);
        let parent = std::process::id();
        // SAFETY: these calls are safe after a fork.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGTERM, libc::SIG_DFL);
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
                if libc::getppid() as u32 != parent {
                    libc::_exit(0);
                }
                Ok(())
            });
        }
        command.spawn().ok().map(Helper)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while let Ok(None) = self.0.try_wait() {
            if Instant::now() > deadline {
                let _ = self.0.kill();
                return;
            }
            // SAFETY: it has not been waited for, so its id is its own.
            unsafe { libc::kill(self.0.id() as libc::pid_t, libc::SIGTERM) };
            thread::sleep(Duration::from_millis(5));
        }
    }
}
