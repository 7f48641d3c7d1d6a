//! Names and command lines are bytes that anyone may have chosen. Here they become text that
//! cannot steer a terminal, and in which distinct names stay distinct.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The name, with `\xNN` for control characters and for bytes that are not UTF-8.
pub fn escape(name: &[u8]) -> String {
    escape_where(name, is_hazard)
}

/// The name, with `\xNN` only for bytes that are not UTF-8: JSON escapes the rest itself.
pub fn to_unicode(name: &[u8]) -> String {
    escape_where(name, |_| false)
}

/// Text whose stray bytes are escaped already, with `\xNN` for control characters too.
pub fn tame(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut tame, c| {
        match is_hazard(c) {
            true => push_hex(&mut tame, c.encode_utf8(&mut [0; 4]).as_bytes()),
            false => tame.push(c),
        }
        tame
    })
}

/// The same JSON, with `\uNNNN` for the hazards to a terminal that JSON allows in strings.
pub fn tame_json(json: String) -> String {
    let is_raw = |c: char| c > ' ' && is_hazard(c);
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    json.chars().fold(String::with_capacity(json.len()), |mut tame, c| {
        let _ = if is_raw(c) { write!(tame, "\\u{:04x}", c as u32) } else { tame.write_char(c) };
        tame
    })
}

/// [`escape`] for a path.
pub fn path(path: &Path) -> String {
    escape(path.as_os_str().as_bytes())
}

/// Control characters, and those that break a line or turn its direction.
fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A backslash before an `x` is escaped too, so that every `\x` in the result starts an escape.
fn escape_where(name: &[u8], must_escape: impl Fn(char) -> bool) -> String {
    // With no early exit, this takes many bytes at a step.
    let is_plain = name
        .iter()
        .fold(true, |all, &b| all & matches!(b, b' '..=b'~') & (b != b'\\') & (b != b'\''));
    if is_plain && let Ok(plain) = str::from_utf8(name) {
        return plain.into();
    }
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for (at, c) in chunk.valid().char_indices() {
            if must_escape(c) || (c == '\\' && chunk.valid()[at..].starts_with("\\x")) {
                push_hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(c);
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

/// The arguments as one line that bash reads back as they were.
pub fn command_line(arguments: &[Vec<u8>]) -> String {
    arguments.iter().map(|argument| quote(argument)).collect::<Vec<_>>().join(" ")
}

/// A path as one word of a shell's line.
pub fn quoted(path: &Path) -> String {
    quote(path.as_os_str().as_bytes())
}

fn quote(argument: &[u8]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    match str::from_utf8(argument) {
        Ok(word) if !word.is_empty() && word.chars().all(is_plain) => word.into(),
        Ok(word) if !word.contains(is_hazard) => format!("'{}'", word.replace('\'', r"'\''")),
        _ => format!("$'{}'", escape_where(argument, |c| is_hazard(c) || c == '\\' || c == '\'')),
    }
}

/// The text within `limit` bytes: where it is longer, `gap` stands for its middle.
pub fn shorten(text: &str, limit: usize, gap: &str) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let room = limit.saturating_sub(gap.len());
    let boundary = |at: &usize| text.is_char_boundary(*at);
    let head = (0..=room / 2).rev().find(boundary).unwrap_or(0);
    let tail = (text.len() - (room - head)..text.len()).find(boundary).unwrap_or(text.len());
    [&text[..head], gap, &text[tail..]].concat()
}

/// A name, [`escape`]d and within `limit` bytes.
pub fn short_name(name: &[u8], limit: usize) -> String {
    shorten(&escape(name), limit, "...")
}

/// The last component of a path.
pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::process::Command;

    use super::*;

    #[test]
    fn controls_and_stray_bytes_become_hex() {
        assert_eq!(escape("/d/größe 1\\2".as_bytes()), "/d/größe 1\\2");
        assert_eq!(escape(b"a\n\x1b[2J\xff"), r"a\x0a\x1b[2J\xff");
        assert_eq!(escape("\u{9b}\u{202e}".as_bytes()), r"\xc2\x9b\xe2\x80\xae");
        assert_eq!(to_unicode(b"a\n\xff"), "a\n\\xff");
        assert_eq!(tame_json("\n\"é\u{9b}\"".into()), "\n\"é\\u009b\"");
    }

    #[test]
    fn distinct_names_stay_distinct() {
        let pieces: [&[u8]; 7] = [b"\\", b"x", b"ff", b"5c", b"0a", b"\xff", b"\n"];
        let name =
            |n: usize| (0..5).flat_map(|at| pieces[n / 7usize.pow(at) % 7]).copied().collect();
        let names: HashSet<Vec<u8>> = (0..7usize.pow(5)).map(name).collect();
        for spell in [escape, to_unicode] {
            assert_eq!(names.iter().map(|n| spell(n)).collect::<HashSet<_>>().len(), names.len());
        }
    }

    #[test]
    fn bash_reads_a_command_line_back() {
        let words: [&[u8]; 8] =
            [b"./app", b"--n=4", b"", b"a b", b"it's", b"$HOME*", b"\\x41\n'\xff1", b"~"];
        let line = command_line(&words.map(<[u8]>::to_vec));
        assert!(line.starts_with("./app --n=4 '' 'a b' ") && !line.contains('\n'), "{line}");
        let echo = Command::new("bash").arg("-c").arg(format!(r"printf '%s\0' {line}")).output();
        assert_eq!(echo.unwrap().stdout, words.map(|word| [word, b"\0"].concat()).concat());
    }

    #[test]
    fn shortening_keeps_both_ends_and_whole_characters() {
        assert_eq!(shorten("abcdefghij", 10, "..."), "abcdefghij");
        assert_eq!(shorten("abcdefghijk", 10, "..."), "abc...hijk");
        assert_eq!(shorten("ééééééé", 10, "..."), "é...éé");
    }
}
