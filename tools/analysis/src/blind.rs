//! What a log cannot explain. No view may say that all is well without saying this too.

use text::{bytes, duration, percent};

use crate::Analysis;

/// Time that is unexplained is worth a word from this share of the run on, and from this much.
const SHARE: u64 = 5;
const LEAST: u64 = logfile::NANOS_PER_SECOND / 2;

impl Analysis {
    /// Says that much time or many bytes are unexplained, and how to see more; nothing if they are not.
    pub fn blind_spot(&self) -> Option<String> {
        let accounts = self.ranks.iter().filter_map(|rank| rank.time);
        let worst = accounts.max_by_key(|account| account.unexplained());
        let time = worst.filter(|of| of.unexplained() >= (self.run_time / SHARE).max(LEAST)).map(|of| {
            let what = format!(
                "{} of the run ({}) is unexplained",
                percent(of.unexplained() as f64, of.total as f64),
                duration(of.unexplained())
            );
            match (of.unobserved > of.unexplained() / 2, of.sampled > 0) {
                (true, false) => format!(
                    "{what}: waits for workers and page faults show only with the helper. Start the \
                     job with `iolens run` or `iolens srun`."
                ),
                (true, true) => format!(
                    "{what}: no profiled process that the helper could see was running then."
                ),
                (false, _) => format!(
                    "{what}: the job waited for something that is not its own, such as a pipe, a \
                     lock or another program."
                ),
            }
        });
        let unseen = self.unseen.0.saturating_add(self.unseen.1);
        let data = (unseen > self.cost().bytes() / 4).then(|| {
            format!(
                "The kernel counted {} that passed no hook, as a static or Go program's I/O does. \
                 docs/counting.md lists what is not seen.",
                bytes(unseen)
            )
        });
        time.into_iter().chain(data).reduce(|all, more| all + " " + &more)
    }
}
