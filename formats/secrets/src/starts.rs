//! A quick way to rule out that a text starts with any of some words.

/// A bit for the hash of the first three bytes of each word.
pub struct Starts([u8; 512]);

impl Starts {
    /// Of the words of some lists, each with a space between each two words.
    pub const fn of(lists: &[&str]) -> Starts {
        let (mut bits, mut list) = ([0; _], 0);
        while list < lists.len() {
            let (text, mut at) = (lists[list].as_bytes(), 0);
            while at < text.len() {
                if at == 0 || text[at - 1] == b' ' {
                    let hash = hash(u32::from_le_bytes([text[at], text[at + 1], text[at + 2], 0]));
                    bits[hash / 8] |= 1 << (hash % 8);
                }
                at += 1;
            }
            list += 1;
        }
        Starts(bits)
    }

    /// Whether a word may start with the three low bytes of `start`.
    #[inline(always)]
    pub fn has(&self, start: u32) -> bool {
        let hash = hash(start);
        self.0[hash / 8] >> (hash % 8) & 1 != 0
    }
}

const fn hash(start: u32) -> usize {
    (start.wrapping_mul(0x3779_b100) >> 20) as usize
}
