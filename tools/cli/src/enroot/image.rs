//! What can be told of a container's image by reading it. Nothing of it is run: a hook has more
//! rights than the container will.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

/// The newest version of glibc's symbols that the library uses.
const GLIBC: &[u8] = b"GLIBC_2.17\0";
/// Where an ELF file names its class, byte order and processor.
const KIND: [usize; 4] = [4, 5, 18, 19];

/// An unpacked image.
pub struct Image(pub PathBuf);

impl Image {
    /// The host's path of `path`, whose links lead where they will inside the container.
    pub fn find(&self, path: &Path) -> Option<PathBuf> {
        let (mut done, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0..40);
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else { return Some(self.0.join(done)) };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::RootDir => done.clear(),
                Component::ParentDir => _ = done.pop(),
                Component::Normal(name) => match fs::read_link(self.0.join(&done).join(name)) {
                    Ok(target) => after = links.next().map(|_| target.join(after))?,
                    Err(_) => done.push(name),
                },
                _ => {}
            }
            rest = after;
        }
    }

    /// A regular file's contents.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        fs::read(self.find(path.as_ref()).filter(|path| path.is_file())?).ok()
    }

    /// Fails if the image's programs would not start with `library`, or would complain of it.
    pub fn check_fit(&self, library: &[u8]) -> Result<()> {
        let is_foreign = |file: &[u8]| {
            file.starts_with(b"\x7fELF") && KIND.iter().any(|&at| file.get(at) != library.get(at))
        };
        let shell = self.read("/bin/sh").unwrap_or_default();
        ensure!(!is_foreign(&shell), "the image is for another kind of processor");
        let triplet = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let folders =
            [&triplet, "lib64", "lib"].map(|lib| [format!("/{lib}"), format!("/usr/{lib}")]);
        let libcs =
            folders.iter().flatten().filter_map(|lib| self.read(format!("{lib}/libc.so.6")));
        let has = |file: &[u8], text: &[u8]| file.windows(text.len()).any(|found| found == text);
        // Alpine's stand-in for glibc has that name too, but no versions.
        let glibc = libcs.into_iter().find(|libc| !is_foreign(libc) && has(libc, b"GLIBC_PRIVATE"));
        ensure!(glibc.is_none_or(|libc| has(&libc, GLIBC)), "the image's glibc is older than 2.17");
        Ok(())
    }
}
