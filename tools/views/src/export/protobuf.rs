//! The little of Protocol Buffers' encoding that writing a Perfetto trace takes.

const VARINT: u32 = 0;
const FIXED_64: u32 = 1;
const DELIMITED: u32 = 2;

/// A message's fields, as they are encoded.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    fn key(&mut self, field: u32, encoding: u32) {
        self.varint((field << 3 | encoding).into());
    }

    /// Adds an unsigned number or an enum's value.
    pub fn number(&mut self, field: u32, value: u64) -> &mut Self {
        self.key(field, VARINT);
        self.varint(value);
        self
    }

    pub fn double(&mut self, field: u32, value: f64) -> &mut Self {
        self.key(field, FIXED_64);
        self.0.extend(value.to_le_bytes());
        self
    }

    /// Adds bytes or a string.
    pub fn bytes(&mut self, field: u32, value: impl AsRef<[u8]>) -> &mut Self {
        self.key(field, DELIMITED);
        self.varint(value.as_ref().len() as u64);
        self.0.extend(value.as_ref());
        self
    }

    /// Adds the message that `fill` writes.
    pub fn nested(&mut self, field: u32, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.key(field, DELIMITED);
        let start = self.0.len();
        let length = fill(self).0.len() - start;
        // The length is known only now, and belongs before the contents.
        self.varint(length as u64);
        let digits = self.0.len() - start - length;
        self.0[start..].rotate_right(digits);
        self
    }
}
