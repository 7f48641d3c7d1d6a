//! Where a value ends, in a shell's words, in a query, in a document or in a path.

use core::ops::Range;

use crate::scan::{Scan, Syntax};
use crate::text::{is_gap, is_of_label, is_quote};

impl Scan<'_> {
    /// The end of the argument that a place is in.
    pub fn argument_end(&self, at: usize) -> usize {
        self.skip(at, |byte| byte != 0)
    }

    /// The contents of the quoted string that starts at a place, if one does.
    pub fn quoted(&self, at: usize) -> Option<Range<usize>> {
        // Within other quotes, both of a string's own have backslashes before them.
        let escapes = self.skip(at, |byte| byte == b'\\') - at;
        let quote = Some(self.byte(at + escapes)).filter(|&byte| is_quote(byte))?;
        let is_triple = self.text[at + escapes..].starts_with(&[quote; 3]);
        let start = at + escapes + if is_triple { 3 } else { 1 };
        let mut end = start;
        loop {
            end = self.skip(end, |byte| byte != quote && byte != 0);
            if self.byte(end) == 0 {
                return Some(start..end);
            }
            let slashes = end - self.skip_back(end, |byte| byte == b'\\').max(start);
            // A shell joins what follows a quote directly to the same word.
            let goes_on = self.byte(end + 1).is_ascii_alphanumeric()
                || matches!(self.text[end + 1..], [b'\\', b'\'', b'\'', ..]);
            if slashes == escapes && goes_on {
                return Some(start..self.unquoted_end(end + 1));
            } else if slashes == escapes {
                return Some(start..end - escapes);
            }
            end += 1;
        }
    }

    /// The value that starts at a place, without its quotes.
    pub fn value(&self, at: usize) -> Range<usize> {
        self.quoted(at).unwrap_or_else(|| at..self.unquoted_end(at))
    }

    /// A password may have any sign in it, so a separator ends it only where a new field or command
    /// follows.
    fn unquoted_end(&self, start: usize) -> usize {
        let (mut at, mut depth) = (start, 0);
        loop {
            let next = self.byte(at + 1);
            let is_end = match self.byte(at) {
                b'\\' if is_quote(next) => !self.byte(at + 2).is_ascii_alphanumeric(),
                b'\\' if next != 0 => {
                    at += 1;
                    false
                }
                b'&' | b';' | b',' | b'|' => self.starts_field(at + 1),
                b'"' | b'\'' => depth == 0 && !next.is_ascii_alphanumeric(),
                b'(' | b'[' | b'{' => {
                    depth += 1;
                    false
                }
                b')' | b']' | b'}' => {
                    depth -= 1;
                    depth < 0 && !next.is_ascii_alphanumeric()
                }
                b'/' => self.syntax == Syntax::Path && !self.goes_on_past_slash(start, at),
                byte => is_gap(byte),
            };
            if is_end {
                return at.min(self.text.len());
            }
            at += 1;
        }
    }

    fn starts_field(&self, at: usize) -> bool {
        let first = self.byte(at);
        // As in `User Id=`.
        let is_of_odbc = first.is_ascii_uppercase() && self.before(at) == b';';
        let name_end = self.skip(at, |byte| is_of_label(byte) || (byte == b' ' && is_of_odbc));
        let has_name = name_end > at && matches!(self.byte(name_end), b'=' | b':');
        is_gap(first) || is_quote(first) || matches!(first, b'&' | b'|' | b'\\') || has_name
    }

    /// In a path, a value ends with its component, unless it is in a query or in base64.
    fn goes_on_past_slash(&self, start: usize, at: usize) -> bool {
        let rest = &self.text[at + 1..self.skip(at + 1, |byte| !b"/&;".contains(&byte))];
        let is_random =
            rest.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+=".contains(byte))
                && rest.iter().any(u8::is_ascii_uppercase);
        is_random || self.text[..start].contains(&b'?')
    }
}
