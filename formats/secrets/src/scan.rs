//! A text that is being scanned, and what the rules have marked in it.

use alloc::vec::Vec;
use core::ops::Range;

use crate::labels::Label;
use crate::{MASK, values};

/// What kind of text is scanned.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// Arguments separated by NULs. Each may be a script or a document.
    Command,
    /// A path. A URL that was tried as one has a single `/` after its scheme.
    Path,
}

struct Span {
    range: Range<usize>,
    /// Whether its label leaves no doubt that it is a secret.
    is_certain: bool,
}

/// A text, and the secrets found in it so far.
pub struct Scan<'a> {
    pub text: &'a [u8],
    pub syntax: Syntax,
    spans: Vec<Span>,
}

impl<'a> Scan<'a> {
    pub fn new(text: &'a [u8], syntax: Syntax) -> Self {
        Scan { text, syntax, spans: Vec::new() }
    }

    /// The byte at a place, or a NUL past the end.
    pub fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    /// The byte before a place, or a NUL at the start.
    pub fn before(&self, at: usize) -> u8 {
        self.byte(at.wrapping_sub(1))
    }

    /// The end of the bytes from `at` on that pass the test.
    pub fn skip(&self, at: usize, test: impl Fn(u8) -> bool) -> usize {
        let at = at.min(self.text.len());
        at + self.text[at..].iter().take_while(|&&byte| test(byte)).count()
    }

    /// The start of the bytes before `at` that pass the test.
    pub fn skip_back(&self, at: usize, test: impl Fn(u8) -> bool) -> usize {
        at - self.text[..at].iter().rev().take_while(|&&byte| test(byte)).count()
    }

    /// Marks a secret.
    pub fn mark(&mut self, range: Range<usize>) {
        self.push(Span { range, is_certain: false });
    }

    /// Marks a value if under this label it is a secret.
    pub fn judge(&mut self, range: Range<usize>, label: Label) {
        if self.text.get(range.clone()).is_some_and(|value| values::is_secret(value, label)) {
            self.push(Span { range, is_certain: label == Label::Secret });
        }
    }

    fn push(&mut self, span: Span) {
        if !span.range.is_empty() && self.text[span.range.clone()] != *MASK {
            self.spans.push(span);
        }
    }

    /// Whether a place lies in the secret that was marked last.
    pub fn is_marked(&self, at: usize) -> bool {
        self.spans.last().is_some_and(|span| span.range.contains(&at))
    }

    pub fn has_found(&self) -> bool {
        !self.spans.is_empty()
    }

    /// The values that are secrets wherever else they stand.
    pub fn certain(&self) -> impl Iterator<Item = &'a [u8]> {
        let certain = self.spans.iter().filter(|span| span.is_certain);
        certain
            .map(|span| &self.text[span.range.clone()])
            .filter(|value| values::is_secret(value, Label::Doubtful))
    }

    /// The text up to `limit`, with one mask for each run of marked bytes.
    pub fn masked(&self, limit: usize) -> Vec<u8> {
        let text = &self.text[..limit.min(self.text.len())];
        if !self.has_found() {
            return text.into();
        }
        let mut is_marked = alloc::vec![false; self.text.len()];
        self.spans.iter().for_each(|span| is_marked[span.range.clone()].fill(true));
        let mut masked = Vec::with_capacity(text.len());
        for (at, &byte) in text.iter().enumerate() {
            if !is_marked[at] {
                masked.push(byte);
            } else if at == 0 || !is_marked[at - 1] {
                masked.extend(MASK);
            }
        }
        masked
    }
}
