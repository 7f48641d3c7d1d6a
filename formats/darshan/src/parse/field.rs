//! The fields of a row as text. A million files have 86 million rows, for which `write!` is too slow.

use std::fmt::{self, Display};
use std::io::Write;

/// What can stand in a row. A tuple stands for its members, one after another.
pub trait Field: Copy {
    fn put(self, out: &mut Vec<u8>);
}

impl Field for &[u8] {
    #[inline]
    fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl Field for &str {
    #[inline]
    fn put(self, out: &mut Vec<u8>) {
        self.as_bytes().put(out);
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Field for $integer {
            #[inline]
            fn put(self, out: &mut Vec<u8>) {
                match self {
                    0..=9 => out.push(b'0' + self as u8),
                    _ => itoa::Buffer::new().format(self).put(out),
                }
            }
        }
    )*};
}
integers!(i64 u64 usize);

impl<A: Field, B: Field> Field for (A, B) {
    #[inline]
    fn put(self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
}

impl<A: Field, B: Field, C: Field> Field for (A, B, C) {
    #[inline]
    fn put(self, out: &mut Vec<u8>) {
        ((self.0, self.1), self.2).put(out);
    }
}

/// A number as C's `%f` prints it.
#[derive(Clone, Copy)]
pub struct Float(pub f64);

impl Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            value if !value.is_nan() => write!(f, "{value:.6}"),
            nan => f.write_str(if nan.is_sign_negative() { "-nan" } else { "nan" }),
        }
    }
}

impl Field for Float {
    #[inline]
    fn put(self, out: &mut Vec<u8>) {
        // Below this limit the product is off by under 0.001, so only a near tie is in doubt.
        let millionths = self.0 * 1e6;
        let rounded = (millionths + 0.5) as u64;
        if self.0.to_bits() == 0 {
            "0.000000".put(out);
        } else if self.0 > 0.0 && millionths < 4e12 && (millionths - rounded as f64).abs() < 0.499 {
            // The million keeps the fraction's leading zeros, and then gives way to the point.
            (rounded / 1_000_000, 1_000_000 + rounded % 1_000_000).put(out);
            let point = out.len() - 7;
            out[point] = b'.';
        } else {
            let _ = write!(out, "{self}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_as_the_standard_library_prints_them() {
        let hashed = (0..50_000u64).map(|n| crate::record_id(&n.to_string()));
        let scaled = hashed.map(|bits| (bits >> 11) as f64 / 2f64.powi((bits % 90) as i32));
        let ties = (0..10_000).map(|n| f64::from(n) / 128.0 + 0.000_000_5 * f64::from(n % 2));
        let odd = [0.0, -0.0, -1.0, 0.999_999_6, 1e-300, f64::MAX, f64::INFINITY];
        for value in scaled.chain(ties).chain(odd) {
            let mut text = Vec::new();
            Float(value).put(&mut text);
            assert_eq!(text, format!("{value:.6}").as_bytes());
        }
    }
}
