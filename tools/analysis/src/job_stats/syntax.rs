//! What one line is. The forms are those of `lprocfs_jobstats_seq_show` from Lustre 2.5 to 2.17,
//! and of `lctl get_param` around it.

use logfile::{NANOS_PER_SECOND, Nanos};

use super::dump::{Kind, Name};

pub enum Line<'a> {
    /// `obdfilter.scratch-OST000e.job_stats=`, and what follows the sign.
    Parameter(Name, &'a [u8]),
    /// `job_stats:`.
    Heading,
    /// `- job_id: 4711`.
    Job(Vec<u8>),
    /// `snapshot_time`, `start_time` or `elapsed_time`.
    Stamp(&'a [u8], Stamp),
    /// `open: { samples: 1, unit: reqs }`.
    Counter(Counter<'a>),
    /// None of Lustre's.
    Other,
}

#[derive(Clone, Copy)]
pub struct Stamp {
    pub time: Nanos,
    pub has_fraction: bool,
}

pub struct Counter<'a> {
    pub name: &'a [u8],
    pub samples: u64,
    pub unit: &'a [u8],
    pub sum: Option<u64>,
}

/// What a line that is not Lustre's is there for.
#[derive(PartialEq)]
pub enum Aside {
    /// A blank, a rule, a prompt, a comment, or a line of `script` or `ssh`.
    Harmless,
    /// `lctl` or a remote shell says that something failed.
    Failure,
    /// It has the remains of a line of Lustre's.
    Damaged,
    Unknown,
}

/// The line, after the host's name that `pdsh` or `clush` may have put before it. An error says
/// what is wrong with a line that is meant as one of Lustre's.
pub fn parse(text: &[u8]) -> Result<(&[u8], Line<'_>), &'static str> {
    match (line(text)?, split(text.trim_ascii_start(), b':')) {
        (Line::Other, Some((host, rest))) if is_host(host) && matches!(rest, [] | [b' ', ..]) => {
            Ok((host, line(rest)?))
        }
        (whole, _) => Ok((b"", whole)),
    }
}

pub fn line(text: &[u8]) -> Result<Line<'_>, &'static str> {
    let text = without_comment(text).trim_ascii();
    if let Some((key, value)) = split(text, b':') {
        // Lustre 2.15.0 has the blanks before the colon.
        let (key, value) = (key.trim_ascii_end(), value.trim_ascii_start());
        match key {
            b"job_stats" if value.is_empty() => return Ok(Line::Heading),
            b"snapshot_time" | b"start_time" | b"elapsed_time" => {
                return Ok(Line::Stamp(key, stamp(value).ok_or("its time is not in seconds")?));
            }
            [b'-', key @ ..] if key.trim_ascii_start() == b"job_id" => {
                return Ok(Line::Job(unquote(value)));
            }
            _ if is_key(key) && value.starts_with(b"{") => {
                return counter(key, value).map(Line::Counter);
            }
            _ => {}
        }
    }
    let Some((path, rest)) = split(text, b'=') else { return Ok(Line::Other) };
    match path.strip_suffix(b".job_stats").filter(|path| !path.contains(&b' ')) {
        // `lctl set_param` answers so.
        Some(_) if rest == b"clear" => Ok(Line::Other),
        Some(path) => {
            let name = name(path).ok_or("it names no target such as scratch-OST000e")?;
            Ok(Line::Parameter(name, rest))
        }
        None => Ok(Line::Other),
    }
}

/// The text up to a `#` that follows a blank, outside quotes. Older releases do not quote an id
/// such as `Worker #1.1000`, so a `#` before a digit starts no comment.
fn without_comment(text: &[u8]) -> &[u8] {
    let starts_comment = |&at: &usize| {
        text[..at].ends_with(b" ")
            && !text.get(at + 1).is_some_and(u8::is_ascii_digit)
            && text[..at].iter().filter(|&&byte| byte == b'"').count() % 2 == 0
    };
    &text[..memchr::memchr_iter(b'#', text).find(starts_comment).unwrap_or(text.len())]
}

/// For a line that is [`Line::Other`].
pub fn aside(text: &[u8]) -> Aside {
    const FAILURES: [&str; 8] = [
        "error:",
        "ssh:",
        "pdsh@",
        "clush:",
        "exited with",
        "command not found",
        "Permission denied",
        "No such file",
    ];
    const OPENINGS: [&str; 9] =
        ["#", "$", "%", "+ ", "Script ", "Connection to ", "Warning:", "Last login", "logout"];
    const PROMPTS: [&str; 6] = ["]#", "]$", "# ", "$ ", "get_param", "job_stats=clear"];
    let text = String::from_utf8_lossy(text.trim_ascii());
    let has = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
    let is_prompt = has(&PROMPTS) || text.ends_with(['#', '$']);
    if has(&["samples:", "unit:", "sum:"]) || (has(&["job_id:", "_time:"]) && !is_prompt) {
        Aside::Damaged
    } else if has(&FAILURES) {
        Aside::Failure
    } else if is_prompt
        || text == "exit"
        || OPENINGS.iter().any(|opening| text.starts_with(opening))
        || text.chars().all(|c| "-=`".contains(c))
    {
        Aside::Harmless
    } else {
        Aside::Unknown
    }
}

/// Whether it could be the name of a counter.
pub fn is_key(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_lowercase)
        && word.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

fn is_host(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(|b| b.is_ascii_alphanumeric() || b".-_@[],".contains(b))
}

fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    text.iter().position(|&byte| byte == separator).map(|at| (&text[..at], &text[at + 1..]))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let push = |number: u64, &digit: &u8| {
        number.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
    };
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}

/// From `obdfilter.scratch-OST000e`.
fn name(path: &[u8]) -> Option<Name> {
    let target = split(path, b'.').map_or(path, |(_, target)| target);
    let dash = target.iter().rposition(|&byte| byte == b'-')?;
    let (kind, index) = match &target[dash + 1..] {
        [b'O', b'S', b'T', index @ ..] => (Kind::Object, index),
        [b'M', b'D', b'T', index @ ..] => (Kind::Metadata, index),
        _ => return None,
    };
    let index = number(index, 16)?.try_into().ok()?;
    Some(Name { file_system: target[..dash].into(), kind, index })
}

/// From `1700000000` or `1700000000.123456789 secs.nsecs`.
fn stamp(value: &[u8]) -> Option<Stamp> {
    let value = value.strip_suffix(b"secs.nsecs").unwrap_or(value).trim_ascii_end();
    let (seconds, fraction) = split(value, b'.').unwrap_or((value, b""));
    let nanos = match fraction.len() {
        0 => 0,
        digits @ ..=9 => number(fraction, 10)? * 10u64.pow(9 - digits as u32),
        _ => return None,
    };
    // Lustre prints a negative time as a huge one.
    let time = number(seconds, 10)?.saturating_mul(NANOS_PER_SECOND).saturating_add(nanos);
    Some(Stamp { time, has_fraction: !fraction.is_empty() })
}

/// Newer releases quote an unusual id, and write its odd bytes as `\xNN`.
fn unquote(value: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = value else { return value.into() };
    let (mut id, mut rest) = (Vec::new(), inner);
    while let Some(&byte) = rest.first() {
        let escaped = rest.strip_prefix(b"\\x").and_then(|hex| number(hex.get(..2)?, 16));
        id.push(escaped.map_or(byte, |code| code as u8));
        rest = &rest[if escaped.is_some() { 4 } else { 1 }..];
    }
    id
}

fn counter<'a>(name: &'a [u8], value: &'a [u8]) -> Result<Counter<'a>, &'static str> {
    const OPEN: &str = "its closing brace is missing, so it was cut short or wrapped";
    let mut fields = value[1..].strip_suffix(b"}").ok_or(OPEN)?;
    // A histogram comes last, in braces of its own.
    if let Some((before, histogram)) = split(fields, b'{') {
        if !histogram.trim_ascii_end().ends_with(b"}") {
            return Err(OPEN);
        }
        fields = before;
    }
    let (mut samples, mut unit, mut sum) = (None, &b""[..], None);
    for field in fields.split(|&byte| byte == b',') {
        let (key, value) = split(field, b':').ok_or("it has a field that is not `name: value`")?;
        let value = value.trim_ascii();
        match key.trim_ascii() {
            b"samples" => samples = Some(number(value, 10).ok_or("its samples are not a count")?),
            b"sum" => sum = Some(number(value, 10).ok_or("its sum is not a count")?),
            b"unit" => unit = value,
            _ => {}
        }
    }
    Ok(Counter { name, samples: samples.ok_or("it has no samples")?, unit, sum })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_is_no_part_of_an_id() {
        for (value, id) in [
            ("4711 # the slow run", "4711"),
            ("4711  #mine", "4711"),
            ("\"a # b\" # quoted", "a # b"),
            ("Thread#a.1000", "Thread#a.1000"),
            ("Worker #1.1000", "Worker #1.1000"),
        ] {
            let text = format!("- job_id: {value}");
            let found = line(text.as_bytes());
            assert!(matches!(found, Ok(Line::Job(found)) if found == id.as_bytes()), "{value}");
        }
    }
}
