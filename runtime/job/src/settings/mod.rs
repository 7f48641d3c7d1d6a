//! The `IOLENS_*` settings: the environment's, and else those of the site's file. A bad value gives
//! one warning that names it, and the default.

mod expand;
mod file;
pub(crate) mod packed;
mod reader;
mod values;
pub(crate) mod words;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use logfile::{Layer, Nanos, WallTime};
use secrets::Secrets;
use sys::kernel;

pub use file::{File, file_path, file_path_for};
use reader::Reader;
use values::{parse_group, parse_paths, parse_seconds, parse_size, parse_skipped, parse_switch};

const LOG_DIR: &str = "IOLENS_LOG_DIR";
/// The variable that names the group that may read the logs.
pub const LOG_GROUP: &str = "IOLENS_LOG_GROUP";
/// Set by the hook for enroot: only Slurm's tasks are recorded, and not the shell with which pyxis
/// opens their container on each node.
pub const TASKS_ONLY: &str = "IOLENS_TASKS_ONLY";

/// A copy of an environment, and the settings file that lies under it.
pub struct Environment(Vec<Vec<u8>>, File);

impl Environment {
    /// This process's.
    pub fn current() -> Self {
        Environment(packed::unpack(sys::environment()), File::read(file_path()))
    }

    /// The one that a program would find in `entries`, with no settings file.
    pub fn of_entries(entries: Vec<Vec<u8>>) -> Self {
        Environment(packed::unpack(entries), File::default())
    }

    /// One of the given `NAME=value` entries, with no settings file.
    pub fn of(entries: &[&str]) -> Self {
        let entries = entries.iter().map(|entry| entry.as_bytes().to_vec());
        Environment(entries.collect(), File::default())
    }

    /// The same, above a settings `file`.
    pub fn with_file(self, file: File) -> Self {
        Environment(self.0, file)
    }

    /// The same without its `IOLENS_*` variables, so that the file alone speaks.
    pub fn without_overrides(mut self) -> Self {
        self.0.retain(|entry| !entry.starts_with(b"IOLENS_"));
        self
    }

    /// Its `IOLENS_*` entries.
    pub(crate) fn overrides(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(Vec::as_slice).filter(|entry| entry.starts_with(b"IOLENS_"))
    }

    /// A variable, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        // Each process asks for a hundred, and one byte rules most entries out without a call.
        let mut likely = self.0.iter().filter(|entry| entry.get(name.len()) == Some(&b'='));
        let value = likely.find_map(|entry| entry.strip_prefix(name.as_bytes())?.get(1..));
        value.filter(|value| !value.is_empty())
    }

    /// The values of its variables that are secrets.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for (name, value) in self.0.iter().map(|entry| secrets::split_variable(entry)) {
            secrets.add_variable(name, value);
        }
        secrets
    }

    /// A variable as text.
    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| String::from_utf8_lossy(value).into())
    }

    /// A variable as a number.
    pub fn number(&self, name: &str) -> Option<u32> {
        self.text(name)?.trim().parse().ok()
    }
}

/// What the user asked for.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The log folder, absolute, before [`Settings::log_folder`] expands it.
    log_dir: Vec<u8>,
    /// The spool, absolute, if the user named one.
    pub spool_dir: Option<Vec<u8>>,
    /// A job's budget on a node, in bytes, if the user named one.
    pub memory: Option<u64>,
    /// Folders that count, even inside excluded ones.
    pub include: Vec<Vec<u8>>,
    /// Folders that do not count, besides the system's.
    pub exclude: Vec<Vec<u8>>,
    /// Layers whose calls pass through.
    pub skipped_layers: Vec<Layer>,
    /// The names of programs whose calls pass through.
    pub skipped_programs: Vec<Vec<u8>>,
    /// A process tree that runs for less leaves no log.
    pub min_time: Nanos,
    /// The id of the group that may read the logs.
    pub log_group: Option<u32>,
    /// Whether a job that never starts MPI leaves no log.
    pub mpi_only: bool,
    /// Whether every read, write and copy is kept.
    pub trace: bool,
    /// Whether the library stands aside.
    pub disable: bool,
    /// Whether it says where each log went.
    pub verbose: bool,
    /// What was wrong with the values.
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads the settings. A new one needs its field above, and its line here.
    pub fn read(env: &Environment) -> Settings {
        let mut reader = Reader::new(env);
        let switch = "1, true, yes or on, or 0, false, no or off";
        let paths = "absolute paths joined by `:`";
        let group = "a group of /etc/group or a group's number (see `getent group`)";
        let any = |value: &[u8]| Some(value.to_vec());
        let (skipped_layers, skipped_programs) =
            parse_skipped(&reader.parse("IOLENS_SKIP", "", any).unwrap_or_default());
        let log_dir = reader.parse(LOG_DIR, "", any);
        let spool_dir = reader.parse("IOLENS_SPOOL_DIR", "", any);
        let min_time = reader.parse("IOLENS_MIN_SECONDS", "a number of seconds", parse_seconds);
        let is_no_task = env.get(TASKS_ONLY).is_some() && env.get("SLURM_PROCID").is_none();
        Settings {
            skipped_layers,
            skipped_programs,
            log_dir: absolute(log_dir.as_deref().unwrap_or(b"~/.local/state/iolens"), env, true),
            spool_dir: spool_dir.map(|folder| absolute(&folder, env, false)),
            memory: reader.parse("IOLENS_MEMORY", "a size such as 512M or 2g", parse_size),
            include: reader.parse("IOLENS_INCLUDE", paths, parse_paths).unwrap_or_default(),
            exclude: reader.parse("IOLENS_EXCLUDE", paths, parse_paths).unwrap_or_default(),
            min_time: min_time.unwrap_or(0),
            log_group: reader.parse(LOG_GROUP, group, parse_group).flatten(),
            trace: reader.parse("IOLENS_TRACE", switch, parse_switch).unwrap_or(false),
            mpi_only: reader.parse("IOLENS_MPI_ONLY", switch, parse_switch).unwrap_or(false),
            disable: reader.parse("IOLENS_DISABLE", switch, parse_switch).unwrap_or(false)
                || is_no_task,
            verbose: reader.parse("IOLENS_VERBOSE", switch, parse_switch).unwrap_or(false),
            warnings: reader.warnings(),
        }
    }

    /// The group as it was named, for a caller that may ask the directory service.
    pub fn log_group_name(env: &Environment) -> Option<Vec<u8>> {
        Reader::new(env).parse(LOG_GROUP, "", |value| Some(value.to_vec()))
    }

    /// The log folder of a job, with `%Y %m %d` (in UTC), `%u` and `%j` expanded.
    pub fn log_folder(&self, start: WallTime, user: &str, job_id: &str) -> Vec<u8> {
        let (year, month, day) = words::date(start);
        self.expand(
            user,
            [
                year.to_string(),
                format!("{month:02}"),
                format!("{day:02}"),
                words::safe(job_id.as_bytes()),
            ],
        )
    }

    /// The log folder of any job of `user`, with a NUL for each field that differs between jobs.
    pub fn any_log_folder(&self, user: &str) -> Vec<u8> {
        self.expand(user, ["\0"; 4].map(String::from))
    }

    /// The log folder with `%u` alone expanded, for processes that may go by another name.
    pub fn log_pattern_of(&self, user: &str) -> Vec<u8> {
        let user = words::safe(user.as_bytes());
        fill(&self.log_dir, |field| (field == b'u').then_some(&user[..]))
    }

    /// Which components of a log folder all users of a site share, counted from 0: those from the
    /// first with a date up to the first that is one user's or one job's.
    pub fn shared_components(&self, user: &str, job_id: &str) -> Range<u32> {
        let parts = || self.log_dir.split(|&byte| byte == b'/').filter(|part| !part.is_empty());
        let has = |part: &[u8], fields: &[u8]| {
            fill(part, |field| fields.contains(&field).then_some("")) != part
        };
        let is_own =
            |part: &[u8]| has(part, b"uj") || part == user.as_bytes() || part == job_id.as_bytes();
        let start = parts().take_while(|part| !has(part, b"Ymd")).count();
        let len = parts().skip(start).take_while(|part| !is_own(part)).count();
        start as u32..(start + len) as u32
    }

    fn expand(&self, user: &str, [year, month, day, job_id]: [String; 4]) -> Vec<u8> {
        let user = words::safe(user.as_bytes());
        fill(&self.log_dir, |field| match field {
            b'Y' => Some(&year[..]),
            b'm' => Some(&month),
            b'd' => Some(&day),
            b'u' => Some(&user),
            b'j' => Some(&job_id),
            b'%' => Some("%"),
            _ => None,
        })
    }

    /// The log folder as the user gave it, made absolute.
    pub fn log_pattern(&self) -> &[u8] {
        &self.log_dir
    }
}

/// `pattern` with each `%` and the byte after it replaced, where `field` has a text for that byte.
fn fill<'a>(pattern: &[u8], field: impl Fn(u8) -> Option<&'a str>) -> Vec<u8> {
    let (mut filled, mut rest) = (Vec::new(), pattern);
    while !rest.is_empty() {
        let (text, len) = match rest {
            [b'%', name, ..] => (field(*name).map_or(&rest[..2], str::as_bytes), 2),
            _ => (&rest[..1], 1),
        };
        filled.extend(text);
        rest = &rest[len..];
    }
    filled
}

/// Resolves `~/` and relative paths. In a pattern, a `%` that comes of that stays a `%`.
fn absolute(path: &[u8], env: &Environment, is_pattern: bool) -> Vec<u8> {
    let (base, rest) = match path {
        [b'/', ..] => return path.to_vec(),
        [b'~', b'/', rest @ ..] => (home(env), rest),
        _ => (kernel::process::getcwd(Vec::new()).unwrap_or_default().into_bytes(), path),
    };
    [&escaped(&base, is_pattern)[..], b"/", rest].concat()
}

fn escaped(text: &[u8], is_pattern: bool) -> Vec<u8> {
    let copies =
        |&byte: &u8| core::iter::repeat_n(byte, 1 + usize::from(is_pattern && byte == b'%'));
    text.iter().flat_map(copies).collect()
}

fn home(env: &Environment) -> Vec<u8> {
    env.get("HOME").map(<[u8]>::to_vec).or_else(|| words::passwd_field(5)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_named_and_ignored() {
        let settings = Settings::read(&Environment::of(&["IOLENS_MEMORY=much\x1b", "HOME=/h"]));
        assert_eq!(settings.memory, None);
        assert_eq!(
            settings.warnings,
            ["IOLENS_MEMORY=much\\u{1b} is not a size such as 512M or 2g; ignored"]
        );
    }

    #[test]
    fn the_log_folder_expands_its_fields_but_not_those_of_the_home_folder() {
        let env = Environment::of(&["IOLENS_LOG_DIR=~/%Y/%m/%d/%u-%j/%x", "HOME=/a%d"]);
        let leap_day = WallTime(1_709_208_000 * logfile::NANOS_PER_SECOND);
        let folder = Settings::read(&env).log_folder(leap_day, "ada", "17.pbs");
        assert_eq!(folder, b"/a%d/2024/02/29/ada-17.pbs/%x");
    }

    fn with_file(text: &str, entries: &[&str]) -> Settings {
        let file = File { path: b"/f".to_vec(), ..File::parse(text.as_bytes()) };
        Settings::read(&Environment(Environment::of(entries).0, file))
    }

    #[test]
    fn the_files_values_have_the_users_variables() {
        for (value, expected) in [
            ("~/l", "/h%%d/l"),
            ("\"${HOME}\"/$USER-%j", "/h%%d/ada-%j"),
            ("${SCRATCH:-${TMP:-/t}}/l", "/t/l"),
            ("'/$USER'", "/$USER"),
            ("/a~/\\$b/$", "/a~/$b/$"),
        ] {
            let settings =
                with_file(&format!("IOLENS_LOG_DIR={value}"), &["HOME=/h%d", "USER=ada"]);
            assert_eq!(
                (settings.log_pattern(), &*settings.warnings),
                (expected.as_bytes(), &[][..])
            );
        }
        let lists =
            with_file("IOLENS_EXCLUDE=/a\nIOLENS_EXCLUDE=$IOLENS_EXCLUDE:~/b", &["HOME=/h"]);
        assert_eq!(lists.exclude, [&b"/a"[..], b"/h/b"]);
    }

    #[test]
    fn a_bad_value_gives_way_to_the_one_below_it() {
        let text = "IOLENS_MEMORY=1k\nIOLENS_MEMORY=x\nIOLENS_LOG_DIR=$NONE/l\nIOLENS_LOGDIR=/l";
        let settings = with_file(text, &["IOLENS_MEMORY=y", "HOME=/h"]);
        assert_eq!(settings.memory, Some(1024));
        assert_eq!(settings.log_pattern(), b"/h/.local/state/iolens");
        assert_eq!(
            settings.warnings,
            [
                "IOLENS_MEMORY=y is not a size such as 512M or 2g; ignored",
                "/f, line 2: IOLENS_MEMORY=x is not a size such as 512M or 2g; ignored",
                "/f, line 3: IOLENS_LOG_DIR has $NONE, which is not set; ignored",
                "/f, line 4: IOLENS_LOGDIR is not a setting (is it IOLENS_LOG_DIR?); ignored",
            ]
        );
    }

    #[test]
    fn dated_folders_are_shared_down_to_the_first_that_is_a_users_own() {
        for (pattern, shared) in [
            ("/l/%Y/%m/%d", 1..4),
            ("/l//%Y-%m/all/%u/%d", 1..3),
            ("/l/%Y/$USER", 1..2),
            ("/l/%Y-%j", 1..1),
            ("/l/%%Y", 2..2),
        ] {
            let settings = with_file(&format!("IOLENS_LOG_DIR={pattern}"), &["USER=ada"]);
            assert_eq!(settings.shared_components("ada", "7"), shared, "{pattern}");
        }
    }
}
