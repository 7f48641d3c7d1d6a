//! From a file as someone saved it to its lines as they looked on the screen: without gzip, UTF-16,
//! byte order marks, carriage returns and a terminal's escapes.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// No line of `job_stats` comes near this, so a file of something else is never held in memory.
pub const LONGEST: usize = 64 << 10;
const ESCAPE: u8 = 0x1b;

type Input<'a> = Box<dyn Read + 'a>;

pub struct Lines<'a> {
    input: BufReader<Input<'a>>,
    ending: u8,
    raw: Vec<u8>,
    clean: Vec<u8>,
}

pub struct Line<'a> {
    pub text: &'a [u8],
    /// Whether its line break is there.
    pub is_whole: bool,
    pub is_too_long: bool,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        let (mut start, mut input) = peek(Box::new(input))?;
        if start.starts_with(b"\x1f\x8b") {
            (start, input) = peek(Box::new(MultiGzDecoder::new(input)))?;
        }
        let unit: Option<fn([u8; 2]) -> u16> = match start[..] {
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => Some(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => Some(u16::from_be_bytes),
            _ => None,
        };
        if let Some(unit) = unit {
            (start, input) = peek(Box::new(Utf16 { input, unit, decoded: Cursor::default() }))?;
        }
        let ending = if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
        let input = BufReader::with_capacity(LONGEST, input);
        Ok(Lines { input, ending, raw: Vec::new(), clean: Vec::new() })
    }

    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        self.raw.clear();
        if (&mut self.input).take(LONGEST as u64).read_until(self.ending, &mut self.raw)? == 0 {
            return Ok(None);
        }
        let is_whole = self.raw.ends_with(&[self.ending]);
        let is_too_long = !is_whole && self.raw.len() == LONGEST;
        let mut text = self.raw.trim_ascii_end();
        if !text.iter().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(byte)) {
            show(text, &mut self.clean);
            text = self.clean.trim_ascii_end();
        }
        Ok(Some(Line { text, is_whole, is_too_long }))
    }
}

/// The first bytes of `input`, and all of it again.
fn peek(mut input: Input<'_>) -> io::Result<(Vec<u8>, Input<'_>)> {
    let mut start = Vec::new();
    (&mut input).take(4096).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// What a terminal would show of `rest`.
fn show(mut rest: &[u8], shown: &mut Vec<u8>) {
    let through = |text: &[u8], is_last: fn(&u8) -> bool| {
        text.iter().position(is_last).map_or(text.len(), |at| at + 1)
    };
    shown.clear();
    let mut has_returned = false;
    while let Some(&byte) = rest.first() {
        let (length, visible) = match rest {
            [ESCAPE, b'[', tail @ ..] => (2 + through(tail, |b| (b'@'..=b'~').contains(b)), None),
            // A window's title ends with a bell, or with another escape.
            [ESCAPE, b']' | b'k', tail @ ..] => {
                (2 + tail.iter().take_while(|&&b| b != 7 && b != ESCAPE).count(), None)
            }
            [ESCAPE, tail @ ..] => (1 + through(tail, |b| !(b' '..=b'/').contains(b)), None),
            [0xef, 0xbb, 0xbf, ..] => (3, None),
            [0xc2, 0xa0, ..] => (2, Some(b' ')),
            [b'\t', ..] => (1, Some(b' ')),
            [0..b' ', ..] => (1, None),
            _ => (1, Some(byte)),
        };
        match (byte, visible) {
            (b'\r', _) => has_returned = true,
            (8, _) => drop(shown.pop()),
            (_, Some(visible)) => {
                if std::mem::take(&mut has_returned) {
                    shown.clear();
                }
                shown.push(visible);
            }
            _ => {}
        }
        rest = &rest[length..];
    }
}

/// Reads UTF-16, which PowerShell's `>` writes, as UTF-8.
struct Utf16<'a> {
    input: Input<'a>,
    unit: fn([u8; 2]) -> u16,
    decoded: Cursor<Vec<u8>>,
}

impl Read for Utf16<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let mut bytes = Vec::new();
            (&mut self.input).take(LONGEST as u64).read_to_end(&mut bytes)?;
            let units = bytes.chunks_exact(2).map(|pair| (self.unit)([pair[0], pair[1]]));
            let text: String = char::decode_utf16(units).map(|c| c.unwrap_or('?')).collect();
            self.decoded = Cursor::new(text.into_bytes());
        }
        self.decoded.read(out)
    }
}
