//! The lines of a saved file, which may be compressed and may have a terminal's escapes in it.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::mem::replace;

use anstream::adapter::strip_str;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// No line of `job_stats` comes near this, so a file of something else is never held in memory.
const LONGEST: usize = 64 << 10;

pub struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    text: Vec<u8>,
    /// Whether the last line ended in a carriage return, which more line breaks may follow.
    has_returned: bool,
}

pub struct Line<'a> {
    pub text: &'a [u8],
    /// Whether its line break is there.
    pub is_whole: bool,
    /// Why it cannot be a line of text, if it cannot.
    pub fault: Option<&'static str>,
}

impl<'a> Lines<'a> {
    pub fn new(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut start = Vec::new();
        (&mut input).take(2).read_to_end(&mut start)?;
        let is_gzip = start == b"\x1f\x8b";
        let input = Cursor::new(start).chain(input);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        // Without a byte order mark the bytes pass as they are, since a job's id may be any bytes.
        let text = Box::new(DecodeReaderBytesBuilder::new().build(bytes));
        let input = BufReader::with_capacity(LONGEST, text as Box<dyn Read>);
        Ok(Lines { input, text: Vec::new(), has_returned: false })
    }

    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        self.text.clear();
        let mut is_whole = false;
        while !is_whole && self.text.len() < LONGEST {
            let bytes = self.input.fill_buf()?;
            if bytes.is_empty() {
                break;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            self.text.extend(&bytes[..end.unwrap_or(bytes.len())]);
            if let Some(end) = end {
                let had_returned = replace(&mut self.has_returned, bytes[end] == b'\r');
                is_whole = !(had_returned && self.text.is_empty());
            }
            let taken = end.map_or(bytes.len(), |end| end + 1);
            self.input.consume(taken);
        }
        if !is_whole && self.text.is_empty() {
            return Ok(None);
        }
        let mut fault = (self.text.len() >= LONGEST).then_some("it is far too long");
        if !self.text.iter().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(byte)) {
            if self.text.contains(&0) {
                fault = Some("it has NUL bytes, as UTF-16 without a byte order mark does");
            }
            self.text = visible(&self.text);
        }
        Ok(Some(Line { text: self.text.trim_ascii_end(), is_whole, fault }))
    }
}

/// The text without escapes and byte order marks, and with a space for any kind of blank.
fn visible(text: &[u8]) -> Vec<u8> {
    let mut visible = Vec::new();
    for chunk in text.utf8_chunks() {
        let valid = strip_str(chunk.valid()).to_string();
        visible.extend(valid.replace('\u{feff}', "").replace(char::is_whitespace, " ").bytes());
        visible.extend(chunk.invalid());
    }
    visible
}
