//! The file systems that this node has mounted.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::Mount;
use sys::dir;

/// The mounts that can hold a job's data.
pub fn mounts() -> BTreeSet<Mount> {
    parse(&dir::read_system_file("/proc/self/mounts", 1 << 20))
}

fn parse(table: &[u8]) -> BTreeSet<Mount> {
    let mut mounts = BTreeSet::<Mount>::new();
    // A later mount hides an earlier one on the same path.
    for line in table.rsplit(|&byte| byte == b'\n') {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        if let (Some(path), Some(fs_type)) = (fields.next(), fields.next())
            && holds_data(path, fs_type)
        {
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
    let of_kernel = [&b"/proc"[..], b"/sys", b"/dev"].into_iter().any(below);
    (path == b"/dev/shm" || !of_kernel) && !matches!(fs_type, b"autofs" | b"nsfs" | b"rpc_pipefs")
}

/// The kernel writes a space, tab, newline or backslash as three octal digits.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut path = Vec::new();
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
