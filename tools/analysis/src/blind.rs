//! What a log cannot explain. No view may say that all is well without saying this too.

use logfile::Counter;
use text::{bytes, counted, duration, percent};

use crate::Analysis;

/// Time that is unexplained is worth a word from this share of the run on, and from this much.
const SHARE: u64 = 5;
const LEAST: u64 = logfile::NANOS_PER_SECOND / 2;

impl Analysis {
    /// Says that much time or many bytes are unexplained, and how to see more, or that a part of the
    /// log was not read; nothing otherwise.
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
        let skipped = Some(self.processes[Counter::SkippedModules]).filter(|&modules| modules > 0);
        let skipped = skipped.map(|modules| {
            format!(
                "This Darshan log has {} that iolens does not read, so it may hold I/O and faults \
                 that are not shown.",
                counted(modules, "module")
            )
        });
        time.into_iter().chain(data).chain(skipped).reduce(|all, more| all + " " + &more)
    }
}
