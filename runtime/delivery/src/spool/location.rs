//! Which folder is the spool, and how much of it a job may take.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use job::settings::Settings;
use job::state::machine_budget;
use sys::dir::{self, Dir, Errno, Result, Sharing};
use sys::kernel::fs;

/// A smaller `/dev/shm` is a container's, and the job's data loader needs all of it.
const ROOMY: u64 = 1 << 30;

/// One user's spool.
#[derive(Clone, Debug)]
pub struct Spool {
    /// The folder that holds all users' spools.
    pub base: Vec<u8>,
    name: String,
    named_by_user: bool,
}

impl Spool {
    /// How the name of each user's folder starts.
    pub const PREFIX: &str = "iolens-";

    /// The spools that a job may use, best first.
    pub fn candidates(settings: &Settings) -> Vec<Spool> {
        let name = format!("{}{}", Spool::PREFIX, outer_uid());
        let named_by_user = settings.spool_dir.is_some();
        let spool = |base: &[u8]| Spool { base: base.to_vec(), name: name.clone(), named_by_user };
        if let Some(base) = &settings.spool_dir {
            return alloc::vec![spool(base)];
        }
        let mut bases = ["/run/iolens", "/dev/shm", "/tmp", "/var/tmp"];
        if capacity(b"/dev/shm").is_none_or(|size| size < ROOMY) {
            bases[1..].rotate_left(1);
        }
        bases.iter().map(|base| spool(base.as_bytes())).collect()
    }

    /// Its path, for messages.
    pub fn path(&self) -> String {
        format!("{}/{}", dir::shown(&self.base), self.name)
    }

    /// Opens it, if it exists and is this user's alone.
    pub fn open(&self) -> Result<Dir> {
        Dir::enter_path(&self.folder())
    }

    fn folder(&self) -> Vec<u8> {
        [&self.base[..], b"/", self.name.as_bytes()].concat()
    }

    /// Opens it, making it if need be.
    pub fn make(&self) -> Result<Dir> {
        let base = if self.named_by_user {
            Dir::make_for(&self.base, &Sharing::of_last(&self.base))
        } else {
            Dir::open(&self.base)
        }?;
        if !self.named_by_user && is_remote(&base) {
            return Err(Errno::NOTSUP);
        }
        base.make_private(&self.name)
    }

    /// Whether a spool in `base` would not be on this node.
    pub fn is_remote(base: &[u8]) -> bool {
        Dir::open(base).is_ok_and(|base| is_remote(&base))
    }

    /// Removes it if it is empty.
    pub fn prune(&self) {
        let _ = fs::rmdir(self.folder());
    }

    /// Removes a folder in it if that is empty.
    pub(super) fn prune_inside(&self, name: &str) {
        let _ = fs::rmdir([&self.folder()[..], b"/", name.as_bytes()].concat());
    }

    /// Whether the batch script with `key` gets a log: if one of its commands here has been wanted,
    /// as this one may be. An empty folder says so, which spares the others a look at the log
    /// folder.
    pub fn gets_log(&self, key: u64, is_wanted: bool) -> bool {
        const MARK: &str = "logged-";
        /// Nothing says when a script has ended, but few schedulers let one run for a month.
        const LIFETIME: u64 = 30 * 86_400;
        let (Ok(user), name) = (self.open(), format!("{MARK}{key:016x}")) else { return is_wanted };
        let is_marked = user.size(&name).is_ok();
        if is_wanted && !is_marked {
            let expired =
                (sys::time::wall().0 / logfile::NANOS_PER_SECOND).saturating_sub(LIFETIME);
            let is_old = |name: &&String| {
                let stat = fs::statat(&user, *name, fs::AtFlags::SYMLINK_NOFOLLOW);
                stat.is_ok_and(|stat| (stat.st_mtime as u64) < expired)
            };
            let marks = user.list(|name| name.starts_with(MARK)).unwrap_or_default();
            marks.iter().filter(is_old).for_each(|name| user.prune(name));
            let _ = user.make_private(&name);
        }
        is_wanted || is_marked
    }

    /// A job's budget here, where the user names none. It leaves out the job's own memory limit,
    /// which takes long to find.
    pub(super) fn rough_budget(&self) -> u64 {
        (capacity(&self.base).unwrap_or(u64::MAX) / 10).min(machine_budget())
    }
}

/// The size of the file system that holds `path`, if it has one.
fn capacity(path: &[u8]) -> Option<u64> {
    let stat = fs::statfs(path).ok()?;
    Some(stat.f_blocks.saturating_mul(stat.f_bsize as u64)).filter(|&size| size > 0)
}

/// Whether the folder is on NFS, Lustre, GPFS, BeeGFS, Ceph or FUSE, as a diskless node's `/tmp`
/// may be. A mapped file there would send every count over the network.
fn is_remote(folder: &Dir) -> bool {
    const REMOTE: [u32; 6] =
        [0x6969, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0x00c3_6400, 0x6573_5546];
    fs::fstatfs(folder).is_ok_and(|stat| REMOTE.contains(&(stat.f_type as u32)))
}

/// The user's id outside its namespace: in containers, all users may be root.
fn outer_uid() -> u32 {
    let uid = sys::uid();
    // `/proc` belongs to the machine's own root, and asking that is quicker than reading the map.
    if uid != 0 || fs::stat(c"/proc").is_ok_and(|proc| proc.st_uid == 0) {
        return uid;
    }
    let map = dir::read_system_file("/proc/self/uid_map", 1024);
    let outer = |line: &str| {
        let mut fields = line.split_whitespace();
        fields.next().filter(|&inner| inner == "0").and_then(|_| fields.next()?.parse().ok())
    };
    String::from_utf8_lossy(&map).lines().find_map(outer).unwrap_or(0)
}
