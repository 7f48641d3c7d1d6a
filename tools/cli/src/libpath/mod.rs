//! `iolens libpath`: where the library that belongs to this command is.

mod carried;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use base::console;

const NAME: &str = "libiolens.so";

/// Prints the library's path.
pub fn run() -> Result<ExitCode> {
    let library = find_library()?;
    console::print(|out| out.write_all(&[library.as_os_str().as_bytes(), b"\n"].concat()))?;
    Ok(ExitCode::SUCCESS)
}

/// The absolute path of `libiolens.so`, fit for `LD_PRELOAD`.
pub fn find_library() -> Result<PathBuf> {
    let executable = std::env::current_exe().and_then(std::fs::canonicalize);
    let executable = executable.context("cannot tell where the iolens command is")?;
    match carried::LIBRARY {
        [] => library_beside(&executable),
        library => carried::unpack(library, &executable, std::env::home_dir().as_deref()),
    }
}

fn prefix_of(executable: &Path) -> &Path {
    executable.ancestors().nth(2).unwrap_or(Path::new("/"))
}

fn library_beside(executable: &Path) -> Result<PathBuf> {
    let [installed, built] =
        ["lib", "preload"].map(|dir| prefix_of(executable).join(dir).join(NAME));
    let Some(library) = [&installed, &built].into_iter().find(|path| path.is_file()) else {
        bail!(
            "the library is neither at {} nor at {}; run `make`, or `make install` again",
            text::path(&installed),
            text::path(&built)
        );
    };
    check_preloadable(library)?;
    Ok(library.clone())
}

fn check_preloadable(library: &Path) -> Result<()> {
    ensure!(
        !library.as_os_str().as_bytes().iter().any(|b| b.is_ascii_whitespace() || *b == b':'),
        "{} has a space or a colon, which LD_PRELOAD cannot carry; install iolens elsewhere",
        text::path(library)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn place(prefix: &Path, folder: &str) -> PathBuf {
        let library = prefix.join(folder).join("libiolens.so");
        fs::create_dir_all(prefix.join(folder)).unwrap();
        fs::write(&library, "").unwrap();
        library
    }

    #[test]
    fn installed_library_comes_before_the_built_one() {
        let prefix = tempfile::tempdir().unwrap();
        let executable = prefix.path().join("bin/iolens");
        let error = library_beside(&executable).unwrap_err().to_string();
        assert!(error.contains("lib/libiolens.so") && error.contains("preload/libiolens.so"));
        for folder in ["preload", "lib"] {
            let library = place(prefix.path(), folder);
            assert_eq!(library_beside(&executable).unwrap(), library);
        }
    }

    #[test]
    fn path_that_the_loader_would_split_is_refused() {
        let root = tempfile::tempdir().unwrap();
        for name in ["my tools", "a:b"] {
            let prefix = root.path().join(name);
            place(&prefix, "lib");
            let error = library_beside(&prefix.join("bin/iolens")).unwrap_err();
            assert!(error.to_string().contains("LD_PRELOAD cannot carry"), "{error}");
        }
    }
}
