//! Which logs `iolens jobs` lists, which others it needs to judge those, and in what order.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base::{logs, threads};
use job::naming;
use logfile::WallTime;
use xxhash_rust::xxh3::xxh3_64;

use super::history::{MOST, Slowdown};
use super::program::program;
use super::run::Run;
use crate::period::Period;

/// The options that choose the rows and their order.
#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    pub period: Period,
    /// Only the jobs of this user, by name or by id
    #[arg(short, long)]
    user: Option<String>,
    /// The column to sort by. Figures have the largest first
    #[arg(long, value_enum, value_name = "COLUMN", default_value = "start")]
    sort: Column,
    /// Reverse the order
    #[arg(short, long)]
    reverse: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Column {
    Start,
    User,
    Program,
    Ranks,
    RunTime,
    IoWait,
    /// The time lost to I/O and to the findings
    Lost,
    Read,
    Written,
    /// The run time over the usual one
    Slow,
}

impl Choice {
    fn has_user(&self, name: &str, uid: u32) -> bool {
        self.user.as_ref().is_none_or(|user| user == name || user.parse() == Ok(uid))
    }

    /// Whether a run is to be listed.
    pub fn has(&self, run: &Run) -> bool {
        self.period.has(run.start) && self.has_user(&run.user, run.uid)
    }

    /// Whether the name of one of our logs shows that it is another user's, who may keep it private.
    fn is_named_for_another(&self, path: &Path) -> bool {
        let Some(user) = self.user.as_ref().filter(|it| it.parse::<u32>().is_err()) else {
            return false;
        };
        let name = path.file_name().and_then(|name| naming::Name::of(name.to_str()?));
        name.is_some_and(|name| !name.may_be_of(&naming::safe(user.as_bytes())))
    }

    /// Leaves the logs that may be listed, and the latest earlier ones that those are compared with.
    pub fn narrow(&self, paths: &mut Vec<PathBuf>) {
        if self.user.is_none() && self.period.since.or(self.period.until).is_none() {
            return;
        }
        struct Glance {
            start: WallTime,
            is_users: bool,
            /// What comparable runs share, without and with the command line.
            keys: [(u32, u32, u64); 2],
        }
        let glance = |path: &PathBuf| {
            let job = logs::job_of(path).ok()?;
            let (who, arguments) = (&job.identity, &job.command.arguments);
            let keys = [program(arguments), arguments.join(&0)]
                .map(|it| (who.uid, job.ranks, xxh3_64(&it)));
            Some(Glance { start: job.start, is_users: self.has_user(&who.user, who.uid), keys })
        };
        let glances = threads::map(paths.iter(), glance);
        let mut all: Vec<_> = paths.drain(..).zip(glances).collect();
        all.sort_by_key(|(_, glance)| Reverse(glance.as_ref().map(|it| it.start)));
        // For each key of a listed run, how many earlier runs are still wanted. Some may have been killed.
        let mut wanted = HashMap::new();
        for (path, glance) in all {
            let is_needed = match glance {
                None => !self.is_named_for_another(&path),
                Some(Glance { is_users: false, .. }) => false,
                Some(Glance { start, keys, .. }) if self.period.has(start) => {
                    wanted.extend(keys.map(|key| (key, 3 * MOST)));
                    true
                }
                Some(Glance { keys, .. }) => {
                    let take =
                        |key| wanted.get_mut(&key).filter(|left| **left > 0).map(|left| *left -= 1);
                    keys.map(take).iter().any(Option::is_some)
                }
            };
            paths.extend(is_needed.then_some(path));
        }
        paths.sort_unstable();
    }

    /// Sorts rows that are in the order of their starts.
    pub fn sort(&self, rows: &mut [(&Run, Option<&Slowdown>)]) {
        let largest_first = |of: &Run, slowdown: Option<&Slowdown>| match self.sort {
            Column::Start | Column::User | Column::Program => 0.0,
            Column::Ranks => of.ranks.into(),
            Column::RunTime => of.times.run as f64,
            Column::IoWait => of.times.waited as f64,
            Column::Lost => of.lost,
            Column::Read => of.cost.bytes_read as f64,
            Column::Written => of.cost.bytes_written as f64,
            Column::Slow => slowdown.map_or(0.0, |it| it.gap.factor().unwrap_or(f64::INFINITY)),
        };
        rows.sort_by(|a, b| match self.sort {
            Column::User => a.0.user.cmp(&b.0.user),
            Column::Program => a.0.program.cmp(&b.0.program),
            _ => largest_first(b.0, b.1).total_cmp(&largest_first(a.0, a.1)),
        });
        if self.reverse {
            rows.reverse();
        }
    }
}
