//! The kernel's files, below a root that need not be `/`, and the time that reading them takes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LONGEST_FILE: u64 = 64 << 20;

/// Where the kernel's files are.
#[derive(Clone)]
pub struct System(pub PathBuf);

impl System {
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        // These files tell no size, and each call may have the kernel make the text anew.
        let mut bytes = Vec::with_capacity(16 << 10);
        File::open(self.path(path)).ok()?.take(LONGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    /// A file's text; empty if it cannot be read.
    pub fn text(&self, path: impl AsRef<Path>) -> String {
        self.read(path).unwrap_or_default()
    }

    /// The names in a folder.
    pub fn names(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// The name and the `stats` of each `osc` and `mdc` device of the Lustre client.
    pub fn lustre_stats(&self) -> Vec<(String, String)> {
        /// Later releases keep them in the second, which as a rule only root may read.
        const FOLDERS: [&str; 2] = ["/proc/fs/lustre", "/sys/kernel/debug/lustre"];
        let of_sort = |sort| {
            let of_folder = |folder| {
                let read = |name| (self.text(format!("{folder}/{sort}/{name}/stats")), name);
                let devices = self.names(&format!("{folder}/{sort}")).map(read);
                devices
                    .filter(|(text, _)| !text.is_empty())
                    .map(|(text, name)| (name, text))
                    .collect()
            };
            FOLDERS.into_iter().map(of_folder).find(|devices: &Vec<_>| !devices.is_empty())
        };
        ["osc", "mdc"].into_iter().filter_map(of_sort).flatten().collect()
    }
}

/// The number that follows `key` as the first word of a line.
pub fn number_after(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == key).then(|| words.next()?.parse().ok())?)
}

/// The time that this thread has had on a core.
pub fn worked() -> Duration {
    Duration::from_nanos(sys::time::of_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0))
}

/// How far Yama limits who may read a process, from 0 for not at all to 3.
pub fn ptrace_scope(root: &Path) -> u8 {
    let scope = std::fs::read_to_string(root.join("proc/sys/kernel/yama/ptrace_scope"));
    scope.ok().and_then(|scope| scope.trim().parse().ok()).unwrap_or(0)
}
