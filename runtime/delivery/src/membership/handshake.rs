//! The verdict: an offer goes down the reduction's tree, answers come up, and the outcome comes
//! down.
//!
//! It is "yes" only if every rank has answered, and so is waiting for it. A rank waits with no
//! deadline only for that outcome, from a parent that has made the offer and has deadlines itself.
//! A rank that stops waiting has each word discarded that may still come, since the job must never
//! see one.

use logfile::{NANOS_PER_SECOND, Nanos};
use sys::clock::since_boot;

use crate::reduce::Position;

/// How long a rank waits for answers, for each level below it. One of them may be stuck in the
/// folder.
const ANSWERING: Nanos = 7 * NANOS_PER_SECOND;
const SPINS: u64 = 64;
const LONGEST_NAP_MICROS: u64 = 1000;

/// A message of the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// Rank 0 has reason to think that all ranks are listening.
    Offer,
    /// Upwards: all ranks below have the offer. Downwards: all ranks have.
    Yes,
    /// The opposite.
    No,
}

/// A way to other ranks that takes none of the job's own messages. Words arrive in order.
pub trait Line {
    /// Sends a word, and does not wait for it to be received.
    fn tell(&self, to: u32, word: Word);
    /// The next word, if one has come.
    fn hear(&self, from: u32) -> Option<Word>;
    /// Sees to it that the next word, should one come, is taken and thrown away.
    fn discard(&self, from: u32);
    /// The time.
    fn now(&self) -> Nanos {
        since_boot()
    }
}

fn listen(hear: impl Fn() -> Option<Word>, gives_up: impl Fn() -> bool) -> Option<Word> {
    for round in 0u64.. {
        // In this order a rank that was held up still takes what came meanwhile.
        let (is_over, word) = (gives_up(), hear());
        if is_over || word.is_some() {
            return word;
        }
        if round > SPINS {
            sys::sleep((round - SPINS).min(LONGEST_NAP_MICROS));
        }
    }
    None
}

/// Takes part as `rank`. Any but a rank 0 that `offers` waits for the offer until it `gives_up`,
/// and then says whether one `may_be_offered` yet.
pub fn hold(
    line: &impl Line,
    rank: u32,
    ranks: u32,
    offers: bool,
    gives_up: impl Fn() -> bool,
    may_be_offered: impl Fn() -> bool,
) -> bool {
    let position = Position { rank, ranks };
    let parent = position.parent();
    if !offers && listen(|| line.hear(parent?), gives_up) != Some(Word::Offer) {
        if let Some(parent) = parent.filter(|_| may_be_offered()) {
            // The offer, and the outcome.
            (0..2).for_each(|_| line.discard(parent));
        }
        return false;
    }
    position.children().rev().for_each(|child| line.tell(child, Word::Offer));
    let levels = position.children().count().div_ceil(7) as u64;
    let until = line.now() + levels * ANSWERING;
    let is_ready = |&child: &u32| {
        let answer = listen(|| line.hear(child), || line.now() > until);
        answer.is_none().then(|| line.discard(child));
        answer == Some(Word::Yes)
    };
    // Every answer is taken, so that none is left for the job to find.
    let all = position.children().filter(|child| !is_ready(child)).count() == 0;
    let mut outcome = if all { Word::Yes } else { Word::No };
    if let Some(parent) = parent {
        line.tell(parent, outcome);
        outcome = listen(|| line.hear(parent), || false).unwrap_or(Word::No);
    }
    position.children().rev().for_each(|child| line.tell(child, outcome));
    outcome == Word::Yes
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};
    use std::sync::Mutex;
    use std::vec::Vec;

    use super::*;

    /// The words on their way from one rank to another, and how many of them are to be discarded.
    type Mail = Mutex<BTreeMap<(u32, u32), (VecDeque<Word>, usize)>>;

    /// One rank's end. Its clock runs `haste` times too fast.
    struct End<'a> {
        mail: &'a Mail,
        rank: u32,
        haste: u64,
    }

    impl Line for End<'_> {
        fn tell(&self, to: u32, word: Word) {
            self.mail.lock().unwrap().entry((self.rank, to)).or_default().0.push_back(word);
        }

        fn hear(&self, from: u32) -> Option<Word> {
            self.mail.lock().unwrap().get_mut(&(from, self.rank))?.0.pop_front()
        }

        fn discard(&self, from: u32) {
            self.mail.lock().unwrap().entry((from, self.rank)).or_default().1 += 1;
        }

        fn now(&self) -> Nanos {
            since_boot().wrapping_mul(self.haste)
        }
    }

    /// The verdicts of 20 ranks but for the `absent` one, and the words that nobody took.
    fn verdicts(absent: Option<u32>, haste: u64) -> (Vec<bool>, usize) {
        let mail = &Mail::default();
        let verdicts = std::thread::scope(|scope| {
            let start = |rank| {
                scope.spawn(move || {
                    let end = End { mail, rank, haste };
                    let until = end.now() + ANSWERING;
                    hold(&end, rank, 20, rank == 0, || end.now() > until, || true)
                })
            };
            let threads: Vec<_> = (0..20).filter(|&rank| Some(rank) != absent).map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let left = |(words, discarded): &(VecDeque<_>, _)| words.len().saturating_sub(*discarded);
        (verdicts, mail.lock().unwrap().values().map(left).sum())
    }

    #[test]
    fn ranks_that_all_listen_say_yes_and_leave_no_message() {
        assert_eq!(verdicts(None, 1), ([true; 20].into(), 0));
    }

    #[test]
    fn an_offer_made_on_false_evidence_ends_in_a_no_on_every_rank() {
        for absent in [0, 3, 8, 19] {
            assert_eq!(verdicts(Some(absent), 200).0, [false; 19]);
        }
    }

    #[test]
    fn ranks_agree_and_leave_no_message_whichever_of_them_run_out_of_time() {
        for haste in (1..40).map(|step| step * 100) {
            let (verdicts, left) = verdicts(None, haste);
            assert_eq!(left, 0);
            assert!(verdicts.iter().all(|&one| one == verdicts[0]));
        }
    }
}
