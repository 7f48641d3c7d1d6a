//! The marks by which a program begins and ends its phases.

use segment::phases::LONGEST_NAME;

use crate::shard::Shard;

/// The start of a long name. It ends with a whole character, if the name is UTF-8.
fn cut(name: &[u8]) -> &[u8] {
    let is_start = |&at: &usize| name.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
    let most = name.len().min(LONGEST_NAME);
    &name[..(most.saturating_sub(3)..=most).rev().find(is_start).unwrap_or(most)]
}

/// This thread enters the phase `name`, at `line` of `file`.
pub fn begin(name: &[u8], file: &[u8], line: u32) {
    sys::keeping_errno(|| {
        let shard = Shard::update()?;
        shard.marker().begin(shard.slab(), cut(name), cut(file), line, shard.moment())
    });
}

/// It leaves its innermost phase, or the innermost with this `name`.
pub fn end(name: Option<&[u8]>) {
    sys::keeping_errno(|| {
        let shard = Shard::update()?;
        Some(shard.marker().end(shard.slab(), name.map(cut), shard.moment()))
    });
}
