//! The helper on this node, for as long as the command runs. Nothing that it does may show.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

/// How long it gets to hand over its samples. A sick driver can hold it for good.
const PATIENCE: Duration = Duration::from_secs(10);

/// A running helper. It is stopped when this is dropped.
pub struct Helper(Child);

/// The command of a silent helper for the jobs with this tag. It ends when its input does.
pub fn command(tag: u64) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("iolens").args(["sample", "--run", &tag.to_string()]).env_remove("LD_PRELOAD");
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Helper {
    /// Starts one for the jobs with this tag.
    pub fn start(tag: u64) -> Option<Helper> {
        // In a group of its own it outlives a kill of the command's, and then ends in good order.
        command(tag).stdin(Stdio::piped()).process_group(0).spawn().ok().map(Helper)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let deadline = Instant::now() + PATIENCE;
        while let Ok(None) = self.0.try_wait() {
            if Instant::now() > deadline {
                let _ = self.0.kill();
                return;
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}
