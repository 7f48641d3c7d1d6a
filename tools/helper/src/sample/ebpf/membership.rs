//! Which job another process of this user's belongs to. It is worked out from the process's
//! environment as the library would, so a static program's job has the key that it would have had.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use delivery::spool::{self, Spool};
use job::Origin;
use job::program::{Caller, Program};
use job::settings::{Environment, File, Settings, file_path_for};

/// What a process's program and environment say.
pub enum Membership {
    /// Nothing: it is where it was, or where its parent is.
    Unchanged,
    /// It is not to be counted.
    Outside,
    /// It is in this job. It `is_first` if no process with the library has started it.
    Known { origin: Box<Origin>, is_static: bool, is_first: bool },
    /// It starts a job of its own, unless it is in one already, and loads no library.
    Root(Box<Origin>),
    /// Its library is choosing a key, which [`mapped_key`] will tell.
    Undecided(Box<Origin>),
}

fn words(pid: u32, file: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/{file}")).ok().filter(|bytes| !bytes.is_empty())
}

/// The kernel's notes for the program that a process runs, which differ at each `exec`.
pub type Image = Vec<u8>;

/// None unless the process is this user's, and this user started its program. Root can read any
/// process, and must not take a log folder from the environment that a user gave to `sudo`, nor
/// from a container's, whose root has no say over the node's folders.
pub fn image_of(pid: u32) -> Option<Image> {
    let (image, uid) = (words(pid, "auxv")?, sys::uid());
    let status = words(pid, "status")?;
    let mut lines = status.split(|&byte| byte == b'\n');
    let is_own = lines.any(|line| line == format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}").as_bytes());
    // A program of 32 bits has narrower notes, and so none that fits.
    let has = |key: u64, value: u32| {
        image
            .chunks(16)
            .any(|note| note == [key, value.into()].map(u64::to_ne_bytes).as_flattened())
    };
    let top = |path: &str| fs::metadata(path).ok().map(|status| (status.dev(), status.ino()));
    let is_trusted = uid != 0 || top(&format!("/proc/{pid}/root")) == top("/");
    (is_own && is_trusted && has(libc::AT_UID, uid) && has(libc::AT_SECURE, 0)).then_some(image)
}

/// None if it has ended, may not be read, or no longer runs that `image`. A job is outside unless it
/// has the spool of the `own` settings.
pub fn of(pid: u32, image: &Image, own: &Settings) -> Option<Membership> {
    let entries: Vec<Vec<u8>> =
        words(pid, "environ")?.split(|&byte| byte == 0).map(Vec::from).collect();
    let value = |start: &[u8]| entries.iter().find_map(|entry| entry.strip_prefix(start));
    let mut preloads = value(b"LD_PRELOAD=").unwrap_or_default().split(|byte| b": ".contains(byte));
    let Some(library) = preloads.find(|path| job::names_library(path)) else {
        return Some(Membership::Unchanged);
    };
    let (line, program) = (words(pid, "cmdline")?, CString::new(format!("/proc/{pid}/exe")).ok()?);
    let is_static = Program::path(program.as_ptr()).inspect(Caller::OUTSIDE)?.is_unprofiled;
    if image_of(pid).as_ref() != Some(image) {
        return None;
    }
    let file =
        if library.starts_with(b"/") { file_path_for(library) } else { job::settings::file_path() };
    let file = File::read(file);
    let environment = |entries| Environment::of_entries(entries).with_file(file.clone());

    // A relative log folder starts at that process's working folder, and not at this one's.
    let is_relative = |path: &&[u8]| !matches!(path, [] | [b'/' | b'~', ..]);
    let absolute = value(b"IOLENS_LOG_DIR=").filter(is_relative).and_then(|path| {
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
        let parts: Vec<_> = folder.as_os_str().as_bytes().split(|&byte| byte == b'%').collect();
        Some([b"IOLENS_LOG_DIR=", &parts.join(&b"%%"[..])[..], b"/", path].concat())
    });
    let settings =
        Settings::read(&environment(absolute.into_iter().chain(entries.clone()).collect()));
    if settings.disable || settings.spool_dir != own.spool_dir {
        return Some(Membership::Outside);
    }
    let mut is_undecided = false;
    let shared_key = |signature, ask: job::Ask<'_>| {
        is_undecided = !is_static;
        is_static.then(|| spool::shared_key(&settings, signature, ask))?
    };
    let (env, now) = (environment(entries.clone()), sys::time::wall());
    let standing = job::standing_of(pid, line, &env, &settings, now, shared_key);
    let origin = Box::new(standing.origin);
    let has_own_key = !origin.job.launched && origin.job.identity.scheduler.is_none();
    Some(match (standing.founder && has_own_key, is_static) {
        _ if !standing.recorded => Membership::Outside,
        (true, true) => Membership::Root(origin),
        (is_root, _) if is_root || is_undecided => Membership::Undecided(origin),
        _ => Membership::Known { origin, is_static, is_first: standing.founder },
    })
}

/// The key of the job whose state a process has mapped.
pub fn mapped_key(pid: u32) -> Option<u64> {
    let key = |line: &str| {
        let (spool, key) = line.strip_suffix("/state")?.rsplit_once('/')?;
        spool
            .rsplit('/')
            .next()?
            .starts_with(Spool::PREFIX)
            .then(|| u64::from_str_radix(key, 16).ok())?
    };
    String::from_utf8_lossy(&words(pid, "maps")?).lines().find_map(key)
}
