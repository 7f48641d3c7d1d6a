//! Unpacking the library that a command from `cargo install` carries.
//!
//! It goes beside the command, which the compute nodes see too. Each build has a folder of its own,
//! so an upgrade takes nothing from a running job, and processes that race all write the same
//! bytes.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{NAME, check_preloadable, prefix_of};

/// The library's bytes; none unless `build.rs` has built it.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libiolens.so"));

/// Where `library` is unpacked: in the prefix of `executable`, or failing that below `home`.
pub fn unpack(library: &[u8], executable: &Path, home: Option<&Path>) -> Result<PathBuf> {
    let prefix = prefix_of(executable);
    let owners = [fs::metadata(executable)?.uid(), sys::uid()];
    let beside = place(library, &prefix.join(folder_name(library)), owners);
    let (Err(first), Some(home)) = (&beside, home) else { return beside };
    let own = home.join(".local/share/iolens").join(folder_name((library, prefix)));
    let placed = place(library, &own.join("lib"), owners).with_context(|| format!("{first:#}"))?;
    // The library looks for the site's settings from its own folder.
    match symlink(prefix.join("etc"), own.join("etc")) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot make a link in {}", text::path(&own)))
        }
        _ => Ok(placed),
    }
}

fn folder_name(identity: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    format!("iolens-{}-{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish())
}

fn place(library: &[u8], folder: &Path, owners: [u32; 2]) -> Result<PathBuf> {
    let path = folder.join(NAME);
    check_preloadable(&path)?;
    let attempt = || -> Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        // Its owner decides what code the job runs.
        ensure!(owners.contains(&folder.symlink_metadata()?.uid()), "it is another user's folder");
        let is_there = || fs::read(&path).is_ok_and(|found| found == library);
        if is_there() {
            return Ok(());
        }
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(library)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
        draft.as_file().sync_all()?;
        // A sound file is never replaced: on NFS that would crash the jobs that have it mapped.
        if let Err(refused) = draft.persist_noclobber(&path)
            && !is_there()
        {
            refused.file.persist(&path)?;
        }
        Ok(())
    };
    attempt().with_context(|| format!("cannot unpack the library to {}", text::path(folder)))?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command_in(prefix: &Path) -> PathBuf {
        fs::create_dir_all(prefix.join("bin")).unwrap();
        fs::write(prefix.join("bin/iolens"), "").unwrap();
        prefix.join("bin/iolens")
    }

    #[test]
    fn racing_commands_share_one_file_and_an_upgrade_leaves_it() {
        let prefix = tempfile::tempdir().unwrap();
        let (command, old) = (command_in(prefix.path()), vec![1; 1 << 20]);
        let unpacked = || {
            let path = unpack(&old, &command, None).unwrap();
            assert!(fs::read(&path).unwrap() == old);
            (fs::metadata(&path).unwrap().ino(), path)
        };
        let found = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(unpacked)).map(|thread| thread.join().unwrap())
        });
        assert!(found.iter().all(|one| *one == found[0]));
        let path = &found[0].1;
        assert_eq!(path.ancestors().nth(2), Some(prefix.path()));
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);

        assert_eq!(fs::read(unpack(b"new", &command, None).unwrap()).unwrap(), b"new");
        assert_eq!(unpacked(), found[0]);
        fs::write(path, "cut short").unwrap();
        assert_eq!(unpacked().1, *path);
    }

    #[test]
    fn an_unusable_prefix_sends_it_home_with_a_way_to_the_sites_settings() {
        let root = tempfile::tempdir().unwrap();
        let (prefix, home) = (root.path().join("site"), root.path().join("home"));
        let command = command_in(&prefix);
        fs::write(prefix.join(folder_name(&b"code"[..])), "in the way").unwrap();
        fs::create_dir(prefix.join("etc")).unwrap();
        fs::write(prefix.join("etc/iolens.conf"), "settings").unwrap();
        let error = format!("{:#}", unpack(b"code", &command, None).unwrap_err());
        assert!(error.contains("cannot unpack the library to") && error.contains("site/iolens-"));
        for _ in 0..2 {
            let path = unpack(b"code", &command, Some(&home)).unwrap();
            assert!(path.starts_with(&home));
            assert_eq!(fs::read(path.with_file_name("../etc/iolens.conf")).unwrap(), b"settings");
        }
    }
}
