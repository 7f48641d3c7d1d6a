//! What a pyxis container needs of the host.
//!
//! An image's own `LD_PRELOAD` silently wins over the job's, and nothing can be run in the image to
//! join the two: it may have no shell, and another libc. So the library is also named in a file
//! that is mounted as `/etc/ld.so.preload`, which glibc reads besides that variable, and musl
//! ignores.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use helper::site_settings;
use job::settings;
use sys::dir::{Dir, Reason};

use super::options::Component;
use crate::session::Session;

/// The spool that the library prefers.
const SITE_SPOOL: &str = "/run/iolens";

/// A component's container.
pub struct Container {
    /// Whether the step may join a running one. pyxis then mounts nothing.
    pub may_be_running: bool,
}

/// An option's value, or else that of the variable that pyxis reads in its place.
fn given(component: &Component, option: &str) -> Option<OsString> {
    let variable = format!("PYXIS_{}", option.to_uppercase().replace('-', "_"));
    component.get(option).map(OsStr::to_owned).or_else(|| env::var_os(variable))
}

impl Container {
    /// None if the component runs on the host.
    pub fn of(component: &Component) -> Option<Container> {
        let name = given(component, "container-name");
        let starts_anew = |name: &OsString| {
            [&b":create"[..], b":no_exec"].iter().any(|flag| name.as_bytes().ends_with(flag))
        };
        let may_be_running = name.as_ref().is_some_and(|name| !starts_anew(name));
        name.or_else(|| given(component, "container-image")).map(|_| Container { may_be_running })
    }

    /// Adds our mounts to the user's. It makes the log folder, and the list of preloads in it.
    pub fn mount(&self, component: &mut Component, session: &Session) -> Result<()> {
        let (library, logs) =
            (&session.library, site_settings::make_log_folder(&session.settings)?);
        let settings = settings::file_path_for(library.as_os_str().as_bytes());
        let settings = Path::new(OsStr::from_bytes(&settings));
        let list = preload_list(&logs, library)?;
        let spool = match &session.settings.spool_dir {
            Some(named) => [Path::new(OsStr::from_bytes(named)); 2],
            None if Path::new(SITE_SPOOL).is_dir() => [Path::new(SITE_SPOOL); 2],
            // Under this name it serves even where the container has a /dev/shm of its own.
            None => ["/dev/shm", SITE_SPOOL].map(Path::new),
        };
        let mut ours = vec![
            ([logs.as_path(); 2], ""),
            (spool, ""),
            ([library.as_path(); 2], ":ro"),
            ([&list, Path::new("/etc/ld.so.preload")], ":ro"),
        ];
        ours.extend(settings.is_file().then_some(([settings; 2], ":ro")));

        let theirs = given(component, "container-mounts").unwrap_or_default();
        let mut mounts: Vec<_> = theirs.as_bytes().split(|&b| b == b',').map(Vec::from).collect();
        mounts.retain(|mount| !mount.is_empty());
        for ([source, target], flags) in ours {
            ensure!(
                !source.as_os_str().as_bytes().iter().any(|byte| b",:".contains(byte)),
                "pyxis cannot mount {}, which has a comma or a colon; use another folder",
                text::path(source)
            );
            if !mounts.iter().any(|mount| target_of(mount) == target) {
                let [source, target] = [source, target].map(|path| path.as_os_str().as_bytes());
                mounts.push([source, b":", target, flags.as_bytes()].concat());
            }
        }
        component.set("container-mounts", OsStr::from_bytes(&mounts.join(&b',')));
        Ok(())
    }
}

fn target_of(mount: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(mount.split(|&b| b == b':').take(2).last().unwrap_or_default()))
}

/// A file that names the library. It is in the log folder, which all nodes see, and out of the
/// reach of that folder's other users.
fn preload_list(logs: &Path, library: &Path) -> Result<PathBuf> {
    let name = format!(".containers-{}", sys::uid());
    let folder = logs.join(&name);
    let made = Dir::open(logs.as_os_str().as_bytes()).and_then(|logs| logs.make_private(&name));
    made.map_err(|error| anyhow!("cannot make {}: {}", text::path(&folder), Reason(error)))?;
    let line = [library.as_os_str().as_bytes(), b"\n"].concat();
    // One for each installation. A list never changes, since running containers have it mounted.
    let mut lists = (0..1000).map(|number| folder.join(format!("ld.so.preload.{number}")));
    let is_ours = |list: &PathBuf| {
        let made = tempfile::NamedTempFile::new_in(&folder).and_then(|draft| {
            fs::write(&draft, &line)?;
            draft.persist_noclobber(list).map_err(|failure| failure.error)
        });
        made.is_ok() || fs::read(list).is_ok_and(|held| held == line)
    };
    lists.find(is_ours).with_context(|| format!("cannot write in {}", text::path(&folder)))
}
