//! Finding passwords and tokens in command lines and file names, and masking them.
//!
//! A secret is told by its place (`assignments`, `options`, `urls`), by its form (`tokens`), or by
//! being equal to a value that is known to be one (`digests`). Each rule marks spans of the same
//! text, and all spans are then replaced at once.
//!
//! This crate runs at the start of every profiled process and on every name of a log. So ordinary
//! text takes one pass and allocates nothing, and no table holds a pointer for the loader to fill
//! in.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod assignments;
mod digests;
mod extents;
mod labels;
mod options;
mod pass;
mod scan;
mod starts;
mod text;
mod tokens;
mod urls;
mod values;

use alloc::vec::Vec;

pub use digests::Digest;
use digests::Digests;
use labels::Label;
use scan::{Scan, Syntax};

/// What stands in the place of a secret.
pub const MASK: &[u8] = b"***";
/// A caller that cuts a command line gives so many bytes more, so that a secret which straddles the
/// cut is still recognised.
pub const LOOKAHEAD: usize = digests::LONGEST + 1;

/// Whether an environment variable holds a secret. It allocates nothing.
pub fn is_secret_variable(name: &[u8], value: &[u8]) -> bool {
    // These are in every environment, and name folders.
    let label =
        if matches!(name, b"PWD" | b"OLDPWD") { Label::Ordinary } else { labels::rate(name) };
    let value = value.trim_ascii();
    values::is_secret(value, label) && values::is_distinctive(value)
}

/// The name and the value of an entry of the environment.
pub fn split_variable(entry: &[u8]) -> (&[u8], &[u8]) {
    let (name, rest) = entry.split_at(entry.iter().take_while(|&&byte| byte != b'=').count());
    (name, rest.get(1..).unwrap_or_default())
}

/// The masker. It always applies the rules, and also masks the values that it has been told of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Secrets(Digests);

impl Secrets {
    /// Learns the value of an environment variable, if that is a secret.
    pub fn add_variable(&mut self, name: &[u8], value: &[u8]) {
        if is_secret_variable(name, value) {
            self.0.add_value(value.trim_ascii());
        }
    }

    /// The values that it has learnt, in a form that another process can take and that does not
    /// show them.
    pub fn digests(&self) -> &[Digest] {
        self.0.all()
    }

    /// Masks a command line whose arguments are separated by NULs, and cuts it where its byte
    /// `limit` was. It learns the secrets that it finds, since files may be named after them.
    pub fn mask_command(&mut self, line: &[u8], limit: usize) -> Vec<u8> {
        let mut scan = Scan::new(line, Syntax::Command);
        scan.apply_rules(0);
        options::find(&mut scan);
        scan.certain().for_each(|value| self.0.add_value(value));
        self.0.find(&mut scan, 0);
        scan.masked(limit)
    }

    /// The same for arguments, of which there are as many afterwards unless a secret spans several.
    pub fn mask_arguments(&mut self, arguments: &mut Vec<Vec<u8>>) {
        let line = arguments.join(&0);
        let masked = self.mask_command(&line, usize::MAX);
        if masked != line {
            *arguments = masked.split(|&byte| byte == 0).map(Vec::from).collect();
        }
    }

    /// Masks a file's name, and tells whether that has changed it.
    pub fn mask_name(&self, name: &mut Vec<u8>) -> bool {
        let scan = self.scan_name(name, 0);
        let has_secret = scan.has_found();
        if has_secret {
            *name = scan.masked(usize::MAX);
        }
        has_secret
    }

    /// Whether a file's name holds a secret, given that a name which holds none starts with the
    /// same `shared` bytes. Sorted names share most of theirs.
    pub fn is_in_name(&self, name: &[u8], shared: usize) -> bool {
        self.scan_name(name, shared).has_found()
    }

    #[inline]
    fn scan_name<'a>(&self, name: &'a [u8], shared: usize) -> Scan<'a> {
        let mut scan = Scan::new(name, Syntax::Path);
        let slash =
            |before: usize| name[..before].iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        // A value that is still too short to be a secret may go on past the slash.
        let start = slash(shared);
        let recent = start.saturating_sub(values::SHORT);
        let sign = name[recent..start].iter().position(|&byte| byte == b'=');
        scan.apply_rules(sign.map_or(start, |sign| slash(recent + sign)));
        self.0.find(&mut scan, shared);
        scan
    }
}

impl Extend<Digest> for Secrets {
    fn extend<I: IntoIterator<Item = Digest>>(&mut self, digests: I) {
        digests.into_iter().for_each(|digest| self.0.add(digest));
    }
}

impl FromIterator<Digest> for Secrets {
    fn from_iter<I: IntoIterator<Item = Digest>>(digests: I) -> Self {
        let mut secrets = Secrets::default();
        secrets.extend(digests);
        secrets
    }
}
