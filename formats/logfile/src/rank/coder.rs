//! A binary arithmetic coder with odds that learn, and whole numbers in terms of it.
//!
//! Each function takes the value to write and returns it, or ignores that and returns the value
//! read. So one description of a row serves both ways, and the two cannot drift apart.

use alloc::vec::Vec;

/// Odds move by a share of their error that falls with each bit seen, down to one in this many.
const SLOWEST: i32 = 64;
const EVEN: u16 = 1 << 15;
/// Lengths below this, in bits, are told one by one, which is quickest for small numbers.
const SHORT: u32 = 4;
/// How many bits after a number's highest have odds of their own. The others are noise.
const LEADING: u32 = 2;

/// The chance of a 1, in 65,536ths.
#[derive(Clone, Copy)]
pub struct Odds {
    one: u16,
    seen: u8,
}

impl Default for Odds {
    fn default() -> Self {
        Odds { one: EVEN, seen: 0 }
    }
}

/// What is known of the numbers of one kind.
pub struct Numbers {
    negative: Odds,
    is_longer: [Odds; SHORT as usize],
    length: [Odds; 64],
    leading: [[Odds; 1 << LEADING]; 65],
}

impl Default for Numbers {
    fn default() -> Self {
        let odds = Odds::default();
        Numbers { negative: odds, is_longer: [odds; _], length: [odds; _], leading: [[odds; _]; _] }
    }
}

enum Way<'a> {
    Writing(Vec<u8>),
    Reading { rest: &'a [u8], window: u32 },
}

/// One code word, as it is written or read.
pub struct Coder<'a> {
    low: u32,
    high: u32,
    way: Way<'a>,
}

impl<'a> Coder<'a> {
    pub fn writing() -> Self {
        Coder { low: 0, high: u32::MAX, way: Way::Writing(Vec::new()) }
    }

    /// Zeros are taken to follow the word.
    pub fn reading(mut word: &'a [u8]) -> Self {
        let window = (0..4).fold(0, |window, _| shift_in(window, &mut word));
        Coder { low: 0, high: u32::MAX, way: Way::Reading { rest: word, window } }
    }

    /// The word that was written, which is never empty.
    pub fn finish(self) -> Vec<u8> {
        let Way::Writing(mut word) = self.way else { return Vec::new() };
        word.push((self.low >> 24) as u8 + 1);
        word
    }

    #[inline]
    fn split(&mut self, one: u16, mut bit: bool) -> bool {
        let middle = self.low + ((u64::from(self.high - self.low) * u64::from(one)) >> 16) as u32;
        if let Way::Reading { window, .. } = self.way {
            bit = window <= middle;
        }
        (self.low, self.high) = if bit { (self.low, middle) } else { (middle + 1, self.high) };
        while (self.low ^ self.high) >> 24 == 0 {
            match &mut self.way {
                Way::Writing(word) => word.push((self.low >> 24) as u8),
                Way::Reading { rest, window } => *window = shift_in(*window, rest),
            }
            (self.low, self.high) = (self.low << 8, self.high << 8 | 0xff);
        }
        bit
    }

    #[inline]
    pub fn bit(&mut self, odds: &mut Odds, bit: bool) -> bool {
        let bit = self.split(odds.one, bit);
        let (one, pace) = (i32::from(odds.one), i32::from(odds.seen) + 2);
        let error = if bit { i32::from(u16::MAX) - one } else { -one };
        odds.one = (one + if pace < SLOWEST { error / pace } else { error / SLOWEST }) as u16;
        odds.seen += u8::from(pace < SLOWEST);
        bit
    }

    /// The low `count` bits of `value`, at even odds.
    pub fn noise(&mut self, count: u32, value: u64) -> u64 {
        let bits = (0..count).rev();
        bits.fold(0, |high, at| high << 1 | u64::from(self.split(EVEN, value >> at & 1 != 0)))
    }

    /// The low `count` bits of `value`, each with odds that depend on those before it.
    fn tree(&mut self, odds: &mut [Odds], count: u32, value: u64) -> u64 {
        let path = (0..count).rev().fold(1, |path, at| {
            path << 1 | usize::from(self.bit(&mut odds[path], value >> at & 1 != 0))
        });
        path as u64 - (1 << count)
    }

    /// `value` as its distance from `guess`, modulo 2⁶⁴.
    pub fn number(&mut self, odds: &mut Numbers, guess: u64, value: u64) -> u64 {
        let step = value.wrapping_sub(guess) as i64;
        let (size, given) = (step.unsigned_abs(), bits(step.unsigned_abs()));
        let mut length = 0;
        while length < SHORT && self.bit(&mut odds.is_longer[length as usize], given > length) {
            length += 1;
        }
        if length == 0 {
            return guess;
        } else if length == SHORT {
            let more = self.tree(&mut odds.length, 6, given.saturating_sub(SHORT).into());
            length = (SHORT + more as u32).min(64);
        }
        let leading = LEADING.min(length - 1);
        let rest = length - 1 - leading;
        let top = self.tree(&mut odds.leading[length as usize], leading, size >> rest);
        let size = (1 << leading | top) << rest | self.noise(rest, size);
        match self.bit(&mut odds.negative, step < 0) {
            true => guess.wrapping_sub(size),
            false => guess.wrapping_add(size),
        }
    }
}

fn shift_in(window: u32, rest: &mut &[u8]) -> u32 {
    window << 8 | rest.split_off_first().map_or(0, |&byte| byte.into())
}

/// The length of `value` in bits.
pub fn bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Tells which of some ways to guess has lately been the best.
pub struct Contest<const N: usize>([u32; N]);

impl<const N: usize> Default for Contest<N> {
    fn default() -> Self {
        Contest([0; N])
    }
}

impl<const N: usize> Contest<N> {
    /// Codes `value` by the best of the `guesses` so far, and then scores them all.
    pub fn code(&mut self, guesses: [u64; N], by: impl FnOnce(u64) -> u64) -> u64 {
        let best = (0..N).min_by_key(|&nth| self.0[nth]).unwrap_or(0);
        let value = by(guesses[best]);
        for (score, guess) in self.0.iter_mut().zip(guesses) {
            *score = *score - *score / 64 + 64 * bits(value.abs_diff(guess));
        }
        value
    }
}
