//! The site's settings file, `PREFIX/etc/iolens.conf`: where it is, and its lines as people type
//! them.
//!
//! Every process of a site comes here, so an absent file costs two system calls.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use sys::dir::{self, Errno, Reason, shown};
use sys::kernel::fs;

/// A longer file is something else.
const LIMIT: usize = 64 << 10;
/// As many as the kernel follows.
const LINKS: usize = 40;

/// One line that sets something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its number, from 1.
    pub line: usize,
    /// The name in capitals, with `IOLENS_` in front.
    pub name: String,
    /// The name as it stands there.
    pub typed: String,
    /// The value, without quotes or comment.
    pub value: Vec<u8>,
    /// Whether it stood in single quotes, and so has no variables.
    pub literal: bool,
}

/// A settings file.
#[derive(Clone, Debug, Default)]
pub struct File {
    /// Where it is, or would be.
    pub path: Vec<u8>,
    /// What it sets.
    pub entries: Vec<Entry>,
    /// What is wrong, each with its line; 0 stands for the whole file.
    pub faults: Vec<(usize, String)>,
}

/// The path of the settings file that belongs to this library, or to this command.
pub fn file_path() -> Vec<u8> {
    file_path_for(own_path())
}

fn own_path() -> &'static [u8] {
    interpose::own_path().unwrap_or(c"/proc/self/exe").to_bytes()
}

/// Whether a stranger has made the `etc` of the file at `path`. A library that was copied to
/// `/tmp/NAME` has `/tmp` for its prefix.
fn is_planted(path: &[u8]) -> bool {
    let etc = path.strip_suffix(b"/iolens.conf").unwrap_or_default();
    let is_trusted = |uid| {
        [0, sys::uid()].contains(&uid) || fs::stat(own_path()).is_ok_and(|it| it.st_uid == uid)
    };
    fs::stat([split(etc).0, b"."].concat()).is_ok_and(|prefix| prefix.st_mode & 0o002 != 0)
        && fs::lstat(etc).is_ok_and(|etc| !is_trusted(etc.st_uid))
}

/// The path of the settings file of the library or command at `path`, which may be a link to it.
pub fn file_path_for(path: &[u8]) -> Vec<u8> {
    let mut path = path.to_vec();
    for _ in 0..LINKS {
        let Ok(target) = fs::readlink(&path[..], Vec::new()) else { break };
        path = match target.into_bytes() {
            target if target.starts_with(b"/") => target,
            target => [split(&path).0, &target].concat(),
        };
    }
    let folder = split(&path).0;
    let end = folder.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
    match split(&folder[..end]) {
        (_, b"" | b"." | b"..") => [folder, b"../etc/iolens.conf"].concat(),
        (prefix, _) => [prefix, b"etc/iolens.conf"].concat(),
    }
}

/// A path up to and with its last slash, and the rest.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

impl File {
    /// Reads the file at `path`, which need not exist.
    pub fn read(path: Vec<u8>) -> File {
        let file = match dir::read_file(&path, LIMIT + 1) {
            Ok(_) if is_planted(&path) => {
                File::unusable("is another user's, below a folder that anyone can write in".into())
            }
            Ok(bytes) => File::parse(&bytes),
            Err(Errno::NOENT | Errno::NOTDIR) => File::default(),
            Err(error) => File::unusable(format!("cannot be read: {}", Reason(error))),
        };
        File { path, ..file }
    }

    fn unusable(why: String) -> File {
        File { faults: [(0, why)].into(), ..File::default() }
    }

    /// Reads a file's contents.
    pub fn parse(bytes: &[u8]) -> File {
        if bytes.len() > LIMIT || bytes.starts_with(b"{\\rtf") {
            return File::unusable("is not plain text of at most 64 KiB".into());
        }
        if bytes.contains(&0) {
            return File::unusable("has NUL bytes, as UTF-16 does; save it as UTF-8".into());
        }
        let mut file = File::default();
        let text = String::from_utf8_lossy(bytes);
        for (line, text) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let text: String = text.chars().filter_map(as_typed).collect();
            match parse_line(line, text.as_bytes().trim_ascii()) {
                Ok(entry) => file.entries.extend(entry),
                Err(fault) => file.faults.push((line, fault)),
            }
        }
        file
    }
}

/// What a character stands for that an editor, or pasting from a web page, has put in.
fn as_typed(character: char) -> Option<char> {
    match character {
        '\u{feff}' | '\u{200b}' | '\u{1a}' => None,
        '\u{a0}' | '\u{202f}' => Some(' '),
        '\u{201c}' | '\u{201d}' => Some('"'),
        '\u{2018}' | '\u{2019}' => Some('\''),
        other => Some(other),
    }
}

fn is_comment(text: &[u8]) -> bool {
    matches!(text, [] | [b'#' | b';', ..] | [b'/', b'/'] | [b'/', b'/', b' ', ..])
}

fn parse_line(line: usize, text: &[u8]) -> Result<Option<Entry>, String> {
    if is_comment(text) || text.starts_with(b"//") || text.eq_ignore_ascii_case(b"[iolens]") {
        return Ok(None);
    }
    let (mut name, mut rest) = word(text);
    if [&b"export"[..], b"setenv", b"set"].iter().any(|verb| name.eq_ignore_ascii_case(verb)) {
        (name, rest) = word(rest.trim_ascii_start());
    }
    let typed = shown(name);
    let mut name = typed.to_ascii_uppercase().replace('-', "_");
    let has_prefix = name.starts_with("IOLENS_");
    let value = match rest.trim_ascii_start() {
        [b'=' | b':', value @ ..] if !name.is_empty() => value,
        value if has_prefix && value.len() < rest.len() && !is_comment(value) => rest,
        _ => return Err(format!("`{}` is not NAME=value", shown(&text[..text.len().min(60)]))),
    };
    if !has_prefix {
        name.insert_str(0, "IOLENS_");
    }
    let (value, literal) = unquote(value).map_err(|fault| format!("{typed} {fault}"))?;
    if value.windows(3).any(|bytes| bytes == "\u{fffd}".as_bytes()) {
        return Err(format!("{typed} has bytes that are not UTF-8; save the file as UTF-8"));
    }
    Ok(Some(Entry { line, name, typed, value, literal }))
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    text.split_at(text.iter().take_while(in_name).count())
}

/// What follows the `=`, without quotes or comment, and whether it began with a single quote.
/// Spaces inside need no quotes, and an apostrophe in a word is no quote.
fn unquote(text: &[u8]) -> Result<(Vec<u8>, bool), &'static str> {
    let (mut value, mut rest, mut quoted) = (Vec::new(), text, 0);
    loop {
        let after_space = rest.trim_ascii_start();
        let is_apart = after_space.len() < rest.len() || (quoted > 0 && quoted == value.len());
        if matches!(after_space, [] | [b';'] | [b';', b' ' | b'\t', ..] | [b';', b'#', ..])
            || (is_apart && is_comment(after_space))
        {
            let tail = after_space.strip_prefix(b";").unwrap_or_default().trim_ascii_start();
            if !is_apart && !is_comment(tail) {
                return Err("is followed by more; put each setting on a line of its own");
            }
            return Ok((value, text.trim_ascii_start().starts_with(b"'")));
        }
        if is_apart && after_space.starts_with(b"IOLENS_") {
            return Err("is followed by more; put each setting on a line of its own");
        }
        let at_start = value.is_empty();
        rest = match if at_start { after_space } else { rest } {
            [quote @ (b'"' | b'\''), inside @ ..] if *quote == b'"' || at_start => {
                let end = inside.iter().position(|byte| byte == quote);
                let end = end.ok_or("has a quote that is not closed")?;
                value.extend(&inside[..end]);
                quoted = value.len();
                &inside[end + 1..]
            }
            [b'\\'] => return Err("ends in a backslash; put its value on one line"),
            [b'\\', byte @ (b' ' | b'#'), rest @ ..] | [byte, rest @ ..] => {
                value.push(*byte);
                rest
            }
            [] => &[],
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> (Vec<(usize, String, String)>, Vec<usize>) {
        let File { entries, faults, .. } = File::parse(bytes);
        let entries = entries.into_iter().map(|e| (e.line, e.name, shown(&e.value)));
        (entries.collect(), faults.into_iter().map(|(line, _)| line).collect())
    }

    #[test]
    fn a_line_is_read_however_it_is_typed() {
        for line in [
            "IOLENS_LOG_DIR=/a b",
            "  export\tIOLENS_LOG_DIR = \"/a b\"  # why",
            "iolens_log_dir='/a b'# why",
            "IOLENS_LOG_DIR=/a\\ b;",
            "IOLENS_LOG_DIR=/a b; # why",
            "IOLENS_LOG_DIR=\"/a\"\" b\" ; why",
            "setenv IOLENS_LOG_DIR \"/a b\"",
            "log-dir: /a b // why",
            "IOLENS_LOG_DIR\u{a0}=\u{a0}\u{201c}/a b\u{201d}",
        ] {
            let expected = (1, "IOLENS_LOG_DIR".into(), "/a b".into());
            assert_eq!(read(line.as_bytes()), ([expected].into(), [].into()), "{line}");
        }
        for (text, value) in
            [("/a#1", "/a#1"), ("'/a #1'", "/a #1"), ("/o'b", "/o'b"), (" # x", "")]
        {
            assert_eq!(read(format!("IOLENS_LOG_DIR={text}").as_bytes()).0[0].2, value);
        }
    }

    #[test]
    fn a_file_is_read_however_it_is_saved() {
        let text = "# caf\u{e9}\n\n[iolens]\nIOLENS_LOG_DIR=/\u{e9}";
        let expected = ([(4, "IOLENS_LOG_DIR".into(), "/\u{e9}".into())].into(), [].into());
        for (mark, end) in [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")] {
            let text = format!("{mark}{}", text.replace('\n', end));
            assert_eq!(read(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn another_encoding_is_named_where_it_matters() {
        let latin = File::parse(b"# caf\xe9\nIOLENS_MEMORY=1g # caf\xe9\nIOLENS_LOG_DIR=/caf\xe9");
        assert_eq!(latin.entries.iter().map(|it| &it.value[..]).collect::<Vec<_>>(), [b"1g"]);
        assert!(matches!(&latin.faults[..], [(3, why)] if why.contains("not UTF-8")));
        let units = "\u{feff}IOLENS_MEMORY=1g".encode_utf16();
        let wide = File::parse(&units.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        assert!(matches!(&wide.faults[..], [(0, why)] if why.contains("UTF-16")));
    }

    #[test]
    fn a_wrong_line_costs_only_itself() {
        for line in [
            "IOLENS_DISABLE",
            "our settings",
            "=1",
            "IOLENS_LOG_DIR=\"/a",
            "IOLENS_LOG_DIR=/a\\",
            "export IOLENS_LOG_DIR=/a IOLENS_VERBOSE=1",
            "IOLENS_LOG_DIR=/a; IOLENS_VERBOSE=1",
        ] {
            let (entries, faults) = read(format!("\n{line}\nIOLENS_MEMORY=1g").as_bytes());
            assert_eq!((entries.len(), faults), (1, [2].into()), "{line}");
        }
        assert_eq!(read(b"\x7fELF\0\0\nIOLENS_DISABLE=1"), ([].into(), [0].into()));
    }

    #[test]
    fn the_file_lies_in_etc_beside_the_folder_of_the_library() {
        for (library, file) in [
            ("/none/lib/libiolens.so", "/none/etc/iolens.conf"),
            ("/none/lib//libiolens.so", "/none/etc/iolens.conf"),
            ("lib/libiolens.so", "etc/iolens.conf"),
            ("./libiolens.so", "./../etc/iolens.conf"),
        ] {
            assert_eq!(shown(&file_path_for(library.as_bytes())), file);
        }
    }
}
