//! From a `LOG` argument to a profile: finding the file, and reading it or saying why not.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use darshan::{Archive, Origin};
use delivery::log_folder::{self, Saves, View};
use delivery::membership::LOCAL_FILE_SYSTEMS;
use job::naming;
use job::settings::{Environment, Settings};
use logfile::{Counter, Counters, Figure, Gap, Job, Profile, RANK_LIMIT, container};
use secrets::Secrets;

use crate::console;

/// What is read of a file before it is known to be a log. It holds the usual job section too.
const START: u64 = 16 << 10;

/// How the names of logs end.
pub const ENDINGS: [&str; 2] = [".iolens", ".darshan"];

/// The `LOG` argument of every command that reads a log.
#[derive(clap::Args)]
pub struct LogArg {
    /// A log file, or a job id such as 123 or 123.0 [default: the newest log that moved data]
    #[arg(value_name = "LOG")]
    log: Option<PathBuf>,
}

impl From<Option<PathBuf>> for LogArg {
    fn from(log: Option<PathBuf>) -> LogArg {
        LogArg { log }
    }
}

impl LogArg {
    /// Finds the log and reads it.
    pub fn open(&self) -> Result<Log> {
        let log = match self.named()? {
            Some(path) => Log::read(&path)?,
            None => newest_with_data(&log_folder())?,
        };
        if log.profile.has_more_beside {
            console::warn(format_args!(
                "{} may lack data that lies beside it; its owner can add that with `iolens recover`",
                text::path(&log.path)
            ));
        }
        log.warn_if_folder_is_local();
        Ok(log)
    }

    /// The file that the argument stands for, if there is an argument.
    pub fn named(&self) -> Result<Option<PathBuf>> {
        let find = |path: &PathBuf| match as_job_id(path) {
            Some(id) => newest_of_job(&log_folder(), id),
            None => Ok(path.clone()),
        };
        self.log.as_ref().map(find).transpose()
    }
}

/// A log that has been read and checked.
#[derive(Debug)]
pub struct Log {
    /// Its file.
    pub path: PathBuf,
    /// What it holds.
    pub profile: Profile,
    /// For a Darshan log, what its reader should be told of it. Nothing for one of ours.
    pub origin: Option<Origin>,
}

impl Log {
    /// Reads the file at `path`, be it our log or Darshan's. Every error names the file.
    pub fn read(path: &Path) -> Result<Log> {
        let (bytes, lacks_some) = read_with_parts(path)?;
        let mut log = Log::decode(path, &bytes)?;
        log.profile.has_more_beside = lacks_some;
        Ok(log)
    }

    /// Names the likely cause if a log has one node's ranks alone, and lies where no other can
    /// write.
    fn warn_if_folder_is_local(&self) {
        let Log { path, profile, .. } = self;
        let hosts: BTreeSet<_> = profile.parts.iter().map(|part| &part.host).collect();
        let is_local = |kind| LOCAL_FILE_SYSTEMS.contains(&(kind as u32));
        if hosts.len() == 1
            && profile.missing_rank_count() > 0
            && rustix::fs::statfs(path).is_ok_and(|status| is_local(status.f_type))
        {
            console::warn(format_args!(
                "{} lacks ranks, and its folder is local to this node; if the job wrote it there, \
                 each other node has a log of its own, so put IOLENS_LOG_DIR on a shared file system",
                text::path(path)
            ));
        }
    }

    /// Reads a log of either kind from the bytes of the file at `path`.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Log> {
        let (profile, origin) = if darshan::is_darshan_log(bytes) {
            let (profile, origin) = darshan::profile_of(bytes).map_err(|e| invalid(path, e))?;
            (profile, Some(origin))
        } else {
            (Profile::from_untrusted(bytes).map_err(|error| invalid(path, error))?, None)
        };
        let ranks = profile.job.ranks;
        ensure!(
            ranks <= RANK_LIMIT,
            invalid(path, format!("claims {ranks} ranks; iolens reads 1 to {RANK_LIMIT}"))
        );
        Ok(Log { path: path.into(), profile, origin })
    }
}

/// The error for a file, where `reason` completes a sentence that starts with its name.
pub fn invalid(path: &Path, reason: impl Display) -> anyhow::Error {
    anyhow!("{} {reason}", text::path(path))
}

/// The bytes of a log of either kind, with the parts that wait beside it merged in. Nothing is
/// written. It also tells whether something waits that could not be read.
pub fn read_with_parts(path: &Path) -> Result<(Vec<u8>, bool)> {
    let real = path.canonicalize().unwrap_or_default();
    let place = real.parent().zip(real.file_name().and_then(|name| name.to_str()));
    let view = place.map(|(folder, name)| log_folder::view(folder.as_os_str().as_bytes(), name));
    let View { bytes, lacks_some } = view.unwrap_or_default();
    Ok((bytes.map_or_else(|| read_bytes(path), Ok)?, lacks_some))
}

/// The bytes of a log of either kind, as far as its header says that it goes.
fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => invalid(path, "does not exist"),
        io::ErrorKind::IsADirectory => invalid(path, "is a folder, not a log"),
        _ => anyhow!("cannot read {}: {error}", text::path(path)),
    };
    let (file, mut bytes) = read_start(path).map_err(unreadable)?;
    let length = if darshan::is_darshan_log(&bytes) {
        Archive::declared_length(&bytes).map_err(|error| invalid(path, error))?
    } else if let Some(reason) = darshan::near_miss(&bytes) {
        return Err(invalid(path, reason));
    } else {
        container::declared_length(&bytes).map_err(|error| match error {
            logfile::Error::Foreign => invalid(path, "is not an iolens log, nor a Darshan log"),
            _ => invalid(path, error),
        })?
    };
    // One byte more shows whether anything follows the end.
    let rest = length.saturating_add(1).saturating_sub(bytes.len() as u64);
    file.take(rest).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

fn read_start(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(START).read_to_end(&mut bytes)?;
    Ok((file, bytes))
}

/// The log folder. A NUL in it stands for a part that differs between jobs, such as the date.
pub fn log_folder() -> PathBuf {
    let env = Environment::current();
    OsString::from_vec(Settings::read(&env).any_log_folder(&naming::user(&env))).into()
}

fn entries(folder: &Path) -> Result<Vec<fs::DirEntry>> {
    match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Vec::new()),
        entries => entries
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot list {}", text::path(folder))),
    }
}

/// The folders that a [`log_folder`] stands for.
pub fn folders(pattern: &Path) -> Result<Vec<PathBuf>> {
    fn matches(pattern: &[u8], name: &[u8]) -> bool {
        match pattern.split_first() {
            None => name.is_empty(),
            Some((0, rest)) => (1..=name.len()).any(|len| matches(rest, &name[len..])),
            Some((byte, rest)) => name.first() == Some(byte) && matches(rest, &name[1..]),
        }
    }
    let mut folders = vec![PathBuf::new()];
    for part in pattern.iter() {
        if !part.as_bytes().contains(&0) {
            folders.iter_mut().for_each(|folder| folder.push(part));
            continue;
        }
        let all = folders.iter().map(|folder| entries(folder)).collect::<Result<Vec<_>>>()?;
        let fitting = all
            .into_iter()
            .flatten()
            .filter(|e| matches(part.as_bytes(), e.file_name().as_bytes()));
        folders = fitting.map(|entry| entry.path()).collect();
    }
    Ok(folders)
}

/// A [`log_folder`] for a message.
pub fn shown(pattern: &Path) -> String {
    let starred =
        pattern.as_os_str().as_bytes().iter().map(|&byte| if byte == 0 { b'*' } else { byte });
    text::escape(&starred.collect::<Vec<_>>()).to_string()
}

/// The logs of either kind directly inside a [`log_folder`], the last added to first.
pub fn list(pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut logs = Vec::new();
    for folder in folders(pattern)? {
        let entries = entries(&folder)?;
        let hidden: BTreeSet<_> =
            keys(&entries, log_folder::key_of_hidden).map(|it| it.0).collect();
        let written = |path: &Path| fs::metadata(path).and_then(|status| status.modified()).ok();
        let dated = entries.iter().filter_map(|entry| {
            let name = entry.file_name();
            let is_log = ENDINGS.iter().any(|ending| name.as_bytes().ends_with(ending.as_bytes()));
            if name.as_bytes().starts_with(b".") || !is_log {
                return None;
            }
            let status = fs::metadata(entry.path()).ok().filter(fs::Metadata::is_file)?;
            // A job that only saves goes on, and must not pass for the newest each time.
            let key = name.to_str().and_then(naming::key_of).filter(|key| hidden.contains(key));
            let parts = key.map(log_folder::hidden_folder);
            let parts = parts.filter(|it| log_folder::has_data(folder.as_os_str().as_bytes(), it));
            let added = parts.and_then(|parts| written(&folder.join(parts)));
            Some((status.modified().ok().max(added), entry.path()))
        });
        logs.extend(dated);
        logs.extend(not_yet_made(&folder, &entries).into_iter().map(|it| (written(&it), it)));
    }
    logs.sort_unstable();
    Ok(logs.into_iter().rev().map(|(_, path)| path).collect())
}

/// The `entries` whose names hold a job's key, each with that key.
fn keys(
    entries: &[fs::DirEntry],
    key_of: fn(&str) -> Option<u64>,
) -> impl Iterator<Item = (u64, String)> {
    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
    names.filter_map(move |name| Some((key_of(&name)?, name)))
}

/// Of the `entries` of a folder, the hidden folders of jobs that have parts and no log yet. Each is
/// read as if it were that log.
pub fn not_yet_made(folder: &Path, entries: &[fs::DirEntry]) -> Vec<PathBuf> {
    let mut hidden: Vec<_> = keys(entries, log_folder::key_of_hidden).collect();
    if !hidden.is_empty() {
        let logs: BTreeSet<_> = keys(entries, naming::key_of).map(|(key, _)| key).collect();
        let has_data = |name| log_folder::has_data(folder.as_os_str().as_bytes(), name);
        hidden =
            hidden.iter().filter(|it| !logs.contains(&it.0) && has_data(&it.1)).cloned().collect();
    }
    hidden.into_iter().map(|(_, name)| folder.join(name)).collect()
}

/// Joins the parts that this user's `wanted` jobs have waiting in a [`log_folder`]. It returns the
/// key and the folder of each such job.
pub fn join(
    pattern: &Path,
    saves: Saves,
    wanted: impl Fn(&Job) -> bool + RefUnwindSafe,
) -> Result<Vec<(u64, Vec<u8>)>> {
    let mut joined = Vec::new();
    for folder in folders(pattern)? {
        let folder = folder.into_os_string().into_vec();
        let keys =
            log_folder::join_leftovers(&folder, saves, &wanted).map_err(|it| anyhow!("{it}"))?;
        joined.extend(keys.into_iter().map(|key| (key, folder.clone())));
    }
    Ok(joined)
}

/// An argument is a job id if no file has that name and it starts as schedulers' ids do.
fn as_job_id(argument: &Path) -> Option<&str> {
    let id = argument.to_str()?;
    let is_file = argument.symlink_metadata().is_ok_and(|status| !status.is_dir());
    let like_file = id.contains('/') || ENDINGS.iter().any(|ending| id.ends_with(ending));
    let like_flux = id.starts_with(['ƒ', 'f']) && id.chars().all(char::is_alphanumeric);
    let like_id = like_flux || id.starts_with(|c: char| c.is_ascii_digit());
    (like_id && !like_file && !is_file).then_some(id)
}

/// A job's id as it names a log on the command line: `123.0` for a step.
pub fn id_with_step(job: &Job) -> String {
    let step = job.identity.scheduler.as_ref().and_then(|scheduler| scheduler.step);
    step.map_or_else(|| job.id(), |step| format!("{}.{step}", job.id()))
}

/// Whether `id` is the job's id, that with its step, or that without PBS's server.
pub fn has_id(job: &Job, id: &str) -> bool {
    let own = job.id();
    own == id
        || own.split_once('.').is_some_and(|(number, _)| number == id)
        || id_with_step(job) == id
}

/// A log's job, mostly without reading the rest.
pub fn job_of(path: &Path) -> Option<Job> {
    let job = read_start(path).ok().and_then(|(_, bytes)| match darshan::is_darshan_log(&bytes) {
        true => darshan::job_of(&bytes).ok(),
        false => Profile::job_from_bytes(&bytes).ok().map(|mut job| {
            job.mask(&mut Secrets::default());
            job
        }),
    });
    job.or_else(|| read_or_pass_over(path).map(|log| log.profile.job))
}

/// A [`list`] with our logs first: a Darshan log beside one of ours is likely a copy of it.
fn ours_first(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = list(folder)?;
    paths.sort_by_key(|path| path.extension().is_some_and(|ending| ending == "darshan"));
    Ok(paths)
}

fn newest_of_job(folder: &Path, id: &str) -> Result<PathBuf> {
    for path in ours_first(folder)? {
        if job_of(&path).is_some_and(|job| has_id(&job, id)) {
            return Ok(path);
        }
    }
    bail!(
        "{} does not exist as a file, and {} has no log of a job with that id",
        text::escape(id.as_bytes()),
        shown(folder)
    )
}

fn newest_with_data(folder: &Path) -> Result<Log> {
    let (paths, name) = (ours_first(folder)?, shown(folder));
    ensure!(!paths.is_empty(), "there are no logs in {name}; name a log, or set IOLENS_LOG_DIR");
    let moved_data = |log: &Log| {
        // What a job read from a warm mapping is not seen.
        let moved = [
            Counter::BytesRead,
            Counter::BytesWritten,
            Counter::BytesCloned,
            Counter::MappedExtent,
        ];
        // An older log must not stand in for one that could not see its job's data.
        let may_have =
            |of: &Counters| of[Counter::UnseenPrograms] > 0 || Gap::among(of).count() > 0;
        (log.profile.totals().values())
            .any(|totals| moved.iter().any(|&bytes| totals[bytes] > 0) || may_have(totals))
            || log.profile.devices.iter().any(|record| record.figures[Figure::BYTES] > 0)
    };
    (paths.iter().filter_map(|path| read_or_pass_over(path)).find(moved_data))
        .with_context(|| format!("no log in {name} moved any data; name the one that you want"))
}

/// One bad file must not hide the others, nor may an older log silently stand in for it.
fn read_or_pass_over(path: &Path) -> Option<Log> {
    Log::read(path).map_err(|error| console::warn(format_args!("passing over a log: {error}"))).ok()
}
