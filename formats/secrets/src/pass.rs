//! The one pass over a text, which calls each rule where it may apply.

use crate::scan::Scan;
use crate::text::is_alphanumeric;
use crate::{assignments, tokens, urls};

impl Scan<'_> {
    /// Applies the rules that hold in any syntax, from the start of a word on.
    #[inline]
    pub fn apply_rules(&mut self, mut at: usize) {
        let text = self.text;
        while at < text.len() {
            if tokens::may_start(&text[at..]) {
                tokens::find(self, at);
            }
            while at < text.len() && is_alphanumeric(text[at]) {
                at += 1;
            }
            match text.get(at) {
                None | Some(b'-' | b'.' | b'_') => {}
                Some(_) => at = self.apply_rules_of_sign(at),
            }
            at += 1;
        }
    }

    /// Returns the place of the sign's last byte.
    #[inline(never)]
    fn apply_rules_of_sign(&mut self, at: usize) -> usize {
        match self.text[at..] {
            [b'@', ..] => urls::find_login(self, at),
            [b'/', ..] => urls::find_webhook(self, at),
            _ if self.is_marked(at) => {}
            [b'=' | b':', ..] => assignments::find(self, at..at + 1),
            [b'<', b'-', ..] => assignments::find(self, at..at + 2),
            [b'%', b'3', b'D' | b'd', ..] => {
                assignments::find(self, at..at + 3);
                return at + 2;
            }
            [b'%', b'2' | b'3', digit, ..] if digit.is_ascii_hexdigit() => return at + 2,
            [b'(' | b',' | b'>', ..] => assignments::find_in_code(self, at),
            _ => {}
        }
        at
    }
}
