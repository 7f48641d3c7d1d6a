//! The node-hours and GPU-hours that a job held and lost, and each of its logs' part of them.
//! `contrib/spark/site.sql` has the same rules.

use std::collections::BinaryHeap;

use crate::logs::Log;
use crate::tables::SECOND;

const HOUR: f64 = 3600.0;
/// In node-seconds. It shares out the hours of a job whose logs all lost all their time.
const LEAST_WEIGHT: f64 = 1e-9;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hours {
    pub node: f64,
    pub gpu: f64,
    pub lost_node: f64,
    pub lost_gpu: f64,
}

impl Hours {
    /// Adds all the hours that `other` held, and a `share` of those that it lost.
    pub fn add(&mut self, other: Hours, share: f64) {
        (self.node, self.gpu) = (self.node + other.node, self.gpu + other.gpu);
        self.lost_node += other.lost_node * share;
        self.lost_gpu += other.lost_gpu * share;
    }

    /// What rows are ranked by.
    pub fn lost(self) -> f64 {
        self.lost_node + self.lost_gpu
    }
}

/// The seconds in which any of a job's logs ran, and the node-seconds that it lost.
///
/// A log loses an even share of its time on each of its nodes. Logs that run together add up, but
/// the job never loses a greater share of its `nodes` than the worst of them does: they may be on
/// the same nodes.
fn held_and_lost(job: &[Log], nodes: f64) -> (f64, f64) {
    if let [log] = job {
        return (log.run_time(), log.lost * f64::from(log.nodes));
    }
    let running = job.iter().filter(|log| log.end > log.start);
    let mut events: Vec<_> =
        running.flat_map(|log| [(log.start, true, log), (log.end, false, log)]).collect();
    events.sort_unstable_by_key(|&(time, starts, _)| (time, starts));
    // The bits of floats that are not negative are in the floats' order.
    let mut worst = BinaryHeap::<(u64, _)>::new();
    let (mut held, mut lost, mut sum, mut last) = (0.0, 0.0, 0.0_f64, 0);
    for (time, starts, log) in events {
        while worst.peek().is_some_and(|&(_, end)| end <= last) {
            worst.pop();
        }
        if let Some(&(share, _)) = worst.peek() {
            let seconds = (time - last) as f64 / SECOND as f64;
            held += seconds;
            lost += seconds * sum.max(0.0).min(nodes * f64::from_bits(share));
        }
        let share = (log.lost / log.run_time()).abs();
        sum += share * f64::from(log.nodes) * if starts { 1.0 } else { -1.0 };
        worst.extend(starts.then_some((share.to_bits(), log.end)));
        last = time;
    }
    (held, lost)
}

/// The hours of each of a job's logs, which sum to the job's.
pub fn of_job(job: &[Log]) -> impl Iterator<Item = Hours> {
    let most = |of: fn(&Log) -> u32| f64::from(job.iter().map(of).max().unwrap_or(0));
    let (nodes, gpus) = (most(|log| log.job_nodes).max(1.0), most(|log| log.job_gpus));
    let (held, lost) = held_and_lost(job, nodes);
    let in_steps: f64 = job.iter().filter(|log| log.is_step).map(Log::run_time).sum();
    let losing = |log: &Log| log.lost * f64::from(log.nodes);
    // While a step runs, the batch script only waits for it.
    let working = move |log: &Log| {
        let own = log.run_time() - log.lost - if log.is_step { 0.0 } else { in_steps };
        own.max(0.0) * f64::from(log.nodes) + LEAST_WEIGHT
    };
    let (all_losing, all_working) =
        (job.iter().map(losing).sum::<f64>(), job.iter().map(working).sum::<f64>());
    job.iter().map(move |log| {
        let lost_node = if all_losing > 0.0 { lost * losing(log) / all_losing / HOUR } else { 0.0 };
        let node = lost_node + (held * nodes - lost).max(0.0) * working(log) / all_working / HOUR;
        Hours { node, gpu: node * gpus / nodes, lost_node, lost_gpu: lost_node * gpus / nodes }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step on so many of the job's four nodes, from one hour to another, that lost so many hours.
    fn step(nodes: u32, from: i64, until: i64, lost: f64) -> Log {
        let [start, end] = [from, until].map(|hour| hour * 3600 * SECOND);
        Log {
            start,
            end,
            nodes,
            job_nodes: 4,
            job_gpus: 8,
            lost: lost * HOUR,
            is_step: true,
            ..Log::default()
        }
    }

    fn node_hours(job: &[Log]) -> Vec<(f64, f64)> {
        let round = |hours: f64| (hours * 1e6).round() / 1e6;
        assert!(of_job(job).all(|it| it.gpu == 2.0 * it.node && it.lost_gpu == 2.0 * it.lost_node));
        of_job(job).map(|it| (round(it.node), round(it.lost_node))).collect()
    }

    #[test]
    fn a_script_gets_only_the_hours_in_which_no_step_ran() {
        let script = Log { is_step: false, ..step(1, 0, 2, 0.0) };
        assert_eq!(node_hours(&[script, step(4, 0, 2, 1.0)]), [(0.0, 0.0), (8.0, 4.0)]);
    }

    #[test]
    fn steps_on_the_same_nodes_lose_those_once() {
        assert_eq!(node_hours(&[step(4, 0, 2, 1.0), step(4, 0, 2, 1.0)]), [(4.0, 2.0); 2]);
    }

    #[test]
    fn steps_side_by_side_or_one_after_the_other_add_up() {
        assert_eq!(node_hours(&[step(2, 0, 2, 1.0), step(2, 0, 2, 1.0)]), [(4.0, 2.0); 2]);
        assert_eq!(node_hours(&[step(4, 0, 1, 1.0), step(4, 5, 6, 0.0)]), [(4.0, 4.0), (4.0, 0.0)]);
    }
}
