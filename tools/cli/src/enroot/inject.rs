//! What the hook adds to a container: lines for enroot's list of mounts and for its environment.

use std::ffi::{OsStr, OsString};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use delivery::spool::Spool;
use helper::site_settings;
use job::naming;
use job::settings::{self, Environment, Settings, TASKS_ONLY};

use super::image::Image;
use crate::libpath;
use crate::session::preload;

const PRELOAD_LIST: &str = "/etc/ld.so.preload";
/// The spool that the library prefers.
const SITE_SPOOL: &str = "/run/iolens";
/// enroot cuts a longer line of mounts in two, and fails on the second.
const LONGEST_LINE: usize = 4000;

/// A container that is about to start, and what it is to get.
struct Container {
    image: Option<Image>,
    /// Its environment so far.
    environ: Vec<u8>,
    mounts: Vec<u8>,
    variables: Vec<u8>,
}

/// Adds all that the library needs, or nothing.
pub fn inject() -> Result<()> {
    let (env, named) = (Environment::current(), |name| std::env::var_os(name).map(PathBuf::from));
    let settings = Settings::read(&env);
    if settings.disable {
        return Ok(());
    }
    let files = named("ENROOT_MOUNTS").zip(named("ENROOT_ENVIRON"));
    let (mounts, environ) = files.context("only enroot can run its hook")?;
    let library = libpath::find_library()?;
    let mut container = Container {
        image: named("ENROOT_ROOTFS").map(Image),
        environ: fs::read(&environ).unwrap_or_default(),
        mounts: Vec::new(),
        variables: Vec::new(),
    };
    let bytes =
        fs::read(&library).with_context(|| format!("cannot read {}", text::path(&library)))?;
    container.image.as_ref().map_or(Ok(()), |image| image.check_fit(&bytes))?;
    container.add_folders(&env, &settings)?;
    container.mount(&library, &library, "file,bind,ro")?;
    let file = path_from(settings::file_path_for(library.as_os_str().as_bytes()));
    if file.is_file() {
        container.mount(&file, &file, "file,bind,ro")?;
    }
    // pyxis hides the task's number from enroot, and the job's `LD_PRELOAD` too, which any that is
    // set here would replace.
    if env.get("SLURM_JOB_UID").is_some() && env.get("SLURM_PROCID").is_none() {
        container.list_as_preload(&library, &mounts.with_file_name("iolens-ld.so.preload"))?;
        container.set(TASKS_ONLY, b"1")?;
    } else {
        let theirs = container.get("LD_PRELOAD").map(|list| OsStr::from_bytes(list).to_owned());
        container.set("LD_PRELOAD", preload(&library, theirs).as_bytes())?;
    }
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        // The folders are seen to, and the container's first process founds a job of its own.
        let is_wanted = name
            .strip_prefix("IOLENS_")
            .is_some_and(|name| !matches!(name, "LOG_DIR" | "SPOOL_DIR" | "JOB"));
        if is_wanted && container.get(&name).is_none() {
            container.set(&name, value.as_bytes())?;
        }
    }
    // Without the variables, the mounts do nothing, or all that is needed.
    append(&mounts, &container.mounts)?;
    append(&environ, &container.variables)
}

fn path_from(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn append(path: &Path, lines: &[u8]) -> Result<()> {
    let is_open = fs::read(path).is_ok_and(|held| held.last().is_some_and(|&last| last != b'\n'));
    let lines = [if is_open { &b"\n"[..] } else { b"" }, lines].concat();
    let file = OpenOptions::new().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(&lines))
        .with_context(|| format!("cannot add to {}", text::path(path)))
}

impl Container {
    /// A variable that the image or the user has set. The last line counts.
    fn get(&self, name: &str) -> Option<&[u8]> {
        let mut lines = self.environ.rsplit(|&byte| byte == b'\n');
        let value =
            lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        // An earlier hook's quotes are still there.
        match value {
            [b'"', inside @ .., b'"'] | [b'\'', inside @ .., b'\''] => Some(inside),
            _ => Some(value),
        }
    }

    fn set(&mut self, name: &str, value: &[u8]) -> Result<()> {
        ensure!(!value.contains(&b'\n'), "enroot cannot carry the line break in {name}");
        self.variables.extend([name.as_bytes(), b"=", value, b"\n"].concat());
        Ok(())
    }

    fn mount(&mut self, source: &Path, target: &Path, how: &str) -> Result<()> {
        let field = |path: &Path| -> Vec<u8> {
            let escape = |&byte: &u8| match byte {
                b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
                _ => vec![byte],
            };
            path.as_os_str().as_bytes().iter().flat_map(escape).collect()
        };
        let options = format!("none x-create={how},nosuid,nodev,private,nofail\n");
        let line = [field(source), field(target), options.into_bytes()].join(&b' ');
        ensure!(line.len() < LONGEST_LINE, "{} is too long for enroot", text::path(source));
        self.mounts.extend(line);
        Ok(())
    }

    /// Mounts a folder under the host's name for it, by which `iolens recover` will look for it.
    fn share(&mut self, folder: &Path) -> Result<()> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|of| (of.dev(), of.ino()));
        let theirs = self.image.as_ref().and_then(|image| image.find(folder));
        if let Some(theirs) = theirs.filter(|theirs| identity(theirs) != identity(folder)) {
            let has_files = fs::read_dir(theirs).is_ok_and(|mut files| files.next().is_some());
            ensure!(!has_files, "mounting {} would hide the image's files", text::path(folder));
        }
        self.mount(folder, folder, "dir,rbind,rw")
    }

    /// Gives it the log folder and the spool, but for one that it has been told another place for.
    fn add_folders(&mut self, env: &Environment, settings: &Settings) -> Result<()> {
        let [own_logs, own_spool] = ["IOLENS_LOG_DIR", "IOLENS_SPOOL_DIR"]
            .map(|name| self.get(name).is_some_and(|value| Some(value) != env.get(name)));
        if !own_logs {
            site_settings::check_log_folder(settings)?;
            self.share(&site_settings::make_log_folder(settings)?)?;
            // The container has another home folder, and may call its user root.
            self.set("IOLENS_LOG_DIR", &settings.log_pattern_of(&naming::user(env)))?;
        }
        // With no spool, the library still logs a job that ends by itself.
        let usable = |spool: &Spool| spool.make().inspect(|_| spool.prune()).is_ok();
        if !own_spool && let Some(spool) = Spool::candidates(settings).into_iter().find(usable) {
            let base = path_from(spool.base);
            if settings.spool_dir.is_some() {
                self.share(&base)?;
                self.set("IOLENS_SPOOL_DIR", base.as_os_str().as_bytes())?;
            } else {
                self.mount(&base, Path::new(SITE_SPOOL), "dir,rbind,rw")?;
            }
        }
        Ok(())
    }

    /// Adds the library to the list that glibc reads besides `LD_PRELOAD`, in a copy at `copy`.
    fn list_as_preload(&mut self, library: &Path, copy: &Path) -> Result<()> {
        let theirs = self.image.as_ref().and_then(|image| image.read(PRELOAD_LIST));
        let theirs = theirs.unwrap_or_default();
        let lines = theirs.split(|&byte| byte == b'\n');
        let lines = lines.filter_map(|line| line.split(|&byte| byte == b'#').next());
        let theirs = OsString::from_vec(lines.collect::<Vec<_>>().join(&b' '));
        fs::write(copy, [preload(library, Some(theirs)).as_bytes(), b"\n"].concat())
            .with_context(|| format!("cannot write {}", text::path(copy)))?;
        self.mount(copy, Path::new(PRELOAD_LIST), "file,bind,ro")
    }
}
