//! The `IOLENS_*` variables. A bad value gives one warning that names it, and the default.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use logfile::{Layer, WallTime};

use crate::job::naming;
use crate::sys::{self, dir::shown};

/// A copy of an environment.
pub struct Environment(Vec<Vec<u8>>);

impl Environment {
    /// This process's.
    pub fn current() -> Self {
        Environment(sys::environment())
    }

    /// One of the given `NAME=value` entries.
    pub fn of(entries: &[&str]) -> Self {
        Environment(entries.iter().map(|entry| entry.as_bytes().to_vec()).collect())
    }

    /// A variable, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let value = self.0.iter().find_map(|e| e.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.filter(|value| !value.is_empty())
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
    /// Whether the library stands aside.
    pub disable: bool,
    /// Whether it says where each log went.
    pub verbose: bool,
    /// What was wrong with the values.
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads the variables.
    pub fn read(env: &Environment) -> Settings {
        let mut reader = Reader { env, warnings: Vec::new() };
        let switch = "1, true, yes or on, or 0, false, no or off";
        let paths = "absolute paths joined by `:`";
        let (skipped_layers, skipped_programs) =
            parse_skipped(env.get("IOLENS_SKIP").unwrap_or_default());
        Settings {
            skipped_layers,
            skipped_programs,
            log_dir: match env.get("IOLENS_LOG_DIR") {
                Some(folder) => absolute(folder, env, true),
                None => absolute(b"~/.local/state/iolens", env, true),
            },
            spool_dir: env.get("IOLENS_SPOOL_DIR").map(|folder| absolute(folder, env, false)),
            memory: reader.parse("IOLENS_MEMORY", "a size such as 512M or 2g", parse_size),
            include: reader.parse("IOLENS_INCLUDE", paths, parse_paths).unwrap_or_default(),
            exclude: reader.parse("IOLENS_EXCLUDE", paths, parse_paths).unwrap_or_default(),
            disable: reader.parse("IOLENS_DISABLE", switch, parse_switch).unwrap_or(false),
            verbose: reader.parse("IOLENS_VERBOSE", switch, parse_switch).unwrap_or(false),
            warnings: reader.warnings,
        }
    }

    /// The log folder of a job, with `%Y %m %d` (in UTC), `%u` and `%j` expanded.
    pub fn log_folder(&self, start: WallTime, user: &str, job_id: &str) -> Vec<u8> {
        let (year, month, day) = naming::date(start);
        self.expand(
            user,
            [
                year.to_string(),
                format!("{month:02}"),
                format!("{day:02}"),
                naming::safe(job_id.as_bytes()),
            ],
        )
    }

    /// The log folder of any job of `user`, with a NUL for each field that differs between jobs.
    pub fn any_log_folder(&self, user: &str) -> Vec<u8> {
        self.expand(user, ["\0"; 4].map(String::from))
    }

    fn expand(&self, user: &str, [year, month, day, job_id]: [String; 4]) -> Vec<u8> {
        let user = naming::safe(user.as_bytes());
        let (mut folder, mut rest) = (Vec::new(), &self.log_dir[..]);
        while !rest.is_empty() {
            let (field, len) = match rest {
                [b'%', b'Y', ..] => (year.as_bytes(), 2),
                [b'%', b'm', ..] => (month.as_bytes(), 2),
                [b'%', b'd', ..] => (day.as_bytes(), 2),
                [b'%', b'u', ..] => (user.as_bytes(), 2),
                [b'%', b'j', ..] => (job_id.as_bytes(), 2),
                [b'%', b'%', ..] => (&rest[..1], 2),
                _ => (&rest[..1], 1),
            };
            folder.extend(field);
            rest = &rest[len..];
        }
        folder
    }

    /// The log folder as the user gave it, made absolute.
    pub fn log_pattern(&self) -> &[u8] {
        &self.log_dir
    }
}

struct Reader<'a> {
    env: &'a Environment,
    warnings: Vec<String>,
}

impl Reader<'_> {
    fn parse<T>(&mut self, name: &str, wanted: &str, parse: fn(&[u8]) -> Option<T>) -> Option<T> {
        let value = self.env.get(name)?;
        let parsed = parse(value.trim_ascii());
        if parsed.is_none() {
            self.warnings.push(format!("{name}={} is not {wanted}; ignored", shown(value)));
        }
        parsed
    }
}

/// Resolves `~/` and relative paths. In a pattern, a `%` that comes of that stays a `%`.
fn absolute(path: &[u8], env: &Environment, is_pattern: bool) -> Vec<u8> {
    let (base, rest) = match path {
        [b'/', ..] => return path.to_vec(),
        [b'~', b'/', rest @ ..] => (home(env), rest),
        _ => (rustix::process::getcwd(Vec::new()).unwrap_or_default().into_bytes(), path),
    };
    let copies =
        |&byte: &u8| core::iter::repeat_n(byte, 1 + usize::from(is_pattern && byte == b'%'));
    base.iter().flat_map(copies).chain([b'/']).chain(rest.iter().copied()).collect()
}

fn home(env: &Environment) -> Vec<u8> {
    env.get("HOME").map(<[u8]>::to_vec).or_else(|| naming::passwd_field(5)).unwrap_or_default()
}

/// A word that names no layer names a program.
fn parse_skipped(value: &[u8]) -> (Vec<Layer>, Vec<Vec<u8>>) {
    let (mut layers, mut programs) = (Vec::new(), Vec::new());
    for word in value.split(|byte| b",: ".contains(byte)).filter(|word| !word.is_empty()) {
        let plain: Vec<u8> =
            word.to_ascii_lowercase().into_iter().filter(|&byte| byte != b'-').collect();
        match Layer::KNOWN.iter().find(|layer| layer.name().as_bytes() == plain) {
            Some(&Layer::CUDA) => layers.extend([Layer::CUDA, Layer::CUDA_RUNTIME]),
            Some(&layer) => layers.push(layer),
            None => programs.push(word.to_vec()),
        }
    }
    (layers, programs)
}

fn parse_switch(value: &[u8]) -> Option<bool> {
    match &value.to_ascii_lowercase()[..] {
        b"1" | b"true" | b"yes" | b"on" => Some(true),
        b"0" | b"false" | b"no" | b"off" => Some(false),
        _ => None,
    }
}

fn parse_paths(value: &[u8]) -> Option<Vec<Vec<u8>>> {
    let paths = value.split(|&byte| byte == b':').filter(|path| !path.is_empty());
    paths.map(|path| path.starts_with(b"/").then(|| path.to_vec())).collect()
}

fn parse_size(value: &[u8]) -> Option<u64> {
    let value = str::from_utf8(value).ok()?.to_ascii_lowercase();
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let digits: u128 = [whole, fraction].concat().parse::<u64>().ok()?.into();
    let bytes = (digits << shift) / 10u128.checked_pow(fraction.len() as u32)?;
    bytes.try_into().ok().filter(|&bytes| bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [("512M", 512 << 20), ("2g", 2 << 30), ("1.5 GiB", 3 << 29), ("7", 7)]
        {
            assert_eq!(parse_size(text.as_bytes()), Some(bytes), "{text}");
        }
        for text in ["lots", "-1", "0", "1,5G", "M", "1e9", "99999999999T"] {
            assert_eq!(parse_size(text.as_bytes()), None, "{text}");
        }
    }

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
}
