//! The bins of one channel, rank after rank. They are mostly small multiples of one amount, such as
//! the size of a call, and what happens to one rank at some time mostly happens to the others.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::coder::{Coder, Contest, Numbers, Odds, bits};

/// How many classes the other ranks' mean in a bin falls into.
const CLASSES: usize = 24;

/// What is known of a channel from the ranks before.
#[derive(Default)]
pub struct Channel {
    /// A running mean of each bin, and the level and number of the first.
    means: Vec<u64>,
    place: (u8, u64),
    contest: Contest<3>,
    multiples: [Option<Box<Numbers>>; CLASSES],
    /// Each by whether the bin before had a remainder.
    has_remainder: [Odds; 2],
    completes: [Odds; 2],
}

impl Channel {
    /// Codes `len` bins, of which the first has this `place`. `unit` is not zero.
    pub fn code(
        &mut self,
        coder: &mut Coder<'_>,
        place: (u8, u64),
        (len, unit): (usize, u64),
        given: &[u64],
    ) -> Vec<u64> {
        let (mut bins, mut means) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let (mut multiple, mut remainder) = (0, 0);
        for at in 0..len {
            let amount = given.get(at).copied().unwrap_or(0);
            let theirs = place.1.wrapping_sub(self.place.1).wrapping_add(at as u64);
            let mean = self.means.get(theirs as usize).copied().filter(|_| place.0 == self.place.0);
            let quarters = mean.map(|mean| mean.saturating_mul(4) / unit);
            let odds = self.multiples[quarters.map_or(0, class)].get_or_insert_default();
            let guesses = [0, multiple, quarters.map_or(multiple, |of| of.saturating_add(2) / 4)];
            multiple = self.contest.code(guesses, |guess| coder.number(odds, guess, amount / unit));
            remainder = self.remainder(coder, unit, remainder, amount % unit);
            let amount = multiple.wrapping_mul(unit).wrapping_add(remainder);
            bins.push(amount);
            means.push(mean.map_or(amount, |mean| mean - mean / 4 + amount / 4));
        }
        (self.means, self.place) = (means, place);
        bins
    }

    /// A call that spans two bins leaves remainders that add up to the unit.
    fn remainder(&mut self, coder: &mut Coder<'_>, unit: u64, before: u64, given: u64) -> u64 {
        let (after, complement) = (usize::from(before != 0), unit.wrapping_sub(before));
        if unit == 1 || !coder.bit(&mut self.has_remainder[after], given != 0) {
            0
        } else if coder.bit(&mut self.completes[after], given == complement) {
            complement
        } else {
            coder.noise(bits(unit - 1), given)
        }
    }
}

/// From 1 up, with two classes to each doubling.
fn class(quarters: u64) -> usize {
    let halved = bits(quarters).saturating_sub(2);
    (1 + 2 * halved as usize + (quarters >> halved) as usize).min(CLASSES - 1)
}

/// The largest amount of which most bins are multiples, as far as that is quickly found.
pub fn unit_of(bins: &[u64]) -> u64 {
    let mut sorted: Vec<u64> = bins.iter().copied().filter(|&amount| amount != 0).collect();
    sorted.sort_unstable();
    let repeated = sorted.chunk_by(u64::eq).filter(|run| run.len() > 2).map(|run| run[0]);
    let (usual, of_all) = (repeated.fold(0, gcd), sorted.iter().copied().fold(0, gcd).max(1));
    // A remainder costs all the bits that a multiple saves.
    let odd = sorted.iter().filter(|amount| !amount.is_multiple_of(usual)).count();
    if 2 * odd < sorted.len() && usual / of_all >= 64 { usual } else { of_all }
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
