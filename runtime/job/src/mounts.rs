//! The file systems that this node has mounted.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::Mount;
use sys::dir;

/// The type of a mount below which an automounter makes others when they are first used.
pub const AUTOMOUNT: &[u8] = b"autofs";
/// The folders of the kernel's own file systems.
const OF_KERNEL: [&[u8]; 3] = [b"/proc", b"/sys", b"/dev"];

/// The mounts that can hold a job's data.
pub fn mounts() -> BTreeSet<Mount> {
    parse(&table())
}

/// The kernel's table of mounts.
pub fn table() -> Vec<u8> {
    dir::read_system_file("/proc/self/mounts", 1 << 20)
}

/// The escaped path and the type of each mount. A later one hides an earlier one on the same path.
fn entries(table: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = table;
    let lines = core::iter::from_fn(move || {
        // Options make up most of a line, and every process that counts a call passes over them.
        let (words, _) = rest.as_chunks::<16>();
        let has_end =
            |word: &&[u8; 16]| word.iter().fold(false, |has, &byte| has | (byte == b'\n'));
        let near = 16 * words.iter().take_while(|word| !has_end(word)).count();
        let len = near + rest[near..].iter().take_while(|&&byte| byte != b'\n').count();
        rest.split_off(..(len + 1).min(rest.len())).filter(|line| !line.is_empty())
    });
    lines.filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        fields.next().zip(fields.next())
    })
}

/// The same of the places at which one file system gives way to another: the kernel's folders, which
/// have no type here, then the automounters and the mounts that can hold data.
pub fn boundaries(table: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let counts =
        |&(path, fs_type): &_| holds_data(path, if fs_type == AUTOMOUNT { b"" } else { fs_type });
    OF_KERNEL.into_iter().map(|path| (path, &b""[..])).chain(entries(table).filter(counts))
}

fn parse(table: &[u8]) -> BTreeSet<Mount> {
    let mut mounts = BTreeSet::<Mount>::new();
    for (path, fs_type) in Vec::from_iter(entries(table)).into_iter().rev() {
        if holds_data(path, fs_type) {
            let any = Mount { path: unescape(path), fs_type: String::new() };
            if mounts.range(&any..).next().is_none_or(|later| later.path != any.path) {
                mounts.insert(Mount { fs_type: String::from_utf8_lossy(fs_type).into(), ..any });
            }
        }
    }
    mounts
}

/// Whether the mount at `path` can hold a job's data.
pub fn holds_data(path: &[u8], fs_type: &[u8]) -> bool {
    let below = |top: &[u8]| matches!(path.strip_prefix(top), Some([] | [b'/', ..]));
    let of_kernel = below(OF_KERNEL[0]) || below(OF_KERNEL[1]) || below(OF_KERNEL[2]);
    (path == b"/dev/shm" || !of_kernel) && !matches!(fs_type, AUTOMOUNT | b"nsfs" | b"rpc_pipefs")
}

/// The kernel writes a space, tab, newline or backslash as three octal digits.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut path = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return path,
        };
        path.push(byte);
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_mounts_are_kept_under_their_real_names() {
        let table =
            b"proc /proc proc rw 0 0\nx /my\\040data ext4 rw 0 0\ny /my\\040data lustre rw\n";
        let expected = Mount { path: b"/my data".to_vec(), fs_type: "lustre".into() };
        assert_eq!(parse(table), [expected].into());
    }
}
