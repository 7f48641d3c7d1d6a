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

/// The seconds in which any of these logs of a job ran, and those of them that the job lost.
///
/// A log loses an even share of its time. Logs that run together each stand for their own nodes, but
/// the job never loses a greater share than the worst of them does: they may be on the same nodes.
fn ran_and_lost<'a>(logs: impl Iterator<Item = &'a Log>, nodes: f64) -> (f64, f64) {
    let running = logs.filter(|log| log.end > log.start);
    let mut events: Vec<_> =
        running.flat_map(|log| [(log.start, true, log), (log.end, false, log)]).collect();
    events.sort_unstable_by_key(|&(time, starts, _)| (time, starts));
    // The bits of floats that are not negative are in the floats' order.
    let mut worst = BinaryHeap::<(u64, _)>::new();
    let (mut ran, mut lost, mut last) = (0.0, 0.0, 0);
    let (mut in_use, mut losing) = (0.0_f64, 0.0_f64);
    for (time, starts, log) in events {
        while worst.peek().is_some_and(|&(_, end)| end <= last) {
            worst.pop();
        }
        if let Some(&(share, _)) = worst.peek() {
            let seconds = (time - last) as f64 / SECOND as f64;
            ran += seconds;
            lost += seconds * (losing.max(0.0) / in_use.min(nodes)).min(f64::from_bits(share));
        }
        let share = (log.lost / log.run_time()).abs();
        let change = f64::from(log.nodes) * if starts { 1.0 } else { -1.0 };
        (in_use, losing) = (in_use + change, losing + share * change);
        worst.extend(starts.then_some((share.to_bits(), log.end)));
        last = time;
    }
    (ran, lost)
}

/// The seconds for which a job held its nodes, and those that its other logs and its steps lost.
fn held_and_lost(job: &[Log], nodes: f64) -> (f64, [f64; 2]) {
    if let [log] = job {
        return (log.run_time(), if log.is_step { [0.0, log.lost] } else { [log.lost, 0.0] });
    }
    let (held, _) = ran_and_lost(job.iter(), nodes);
    let (in_steps, by_steps) = ran_and_lost(job.iter().filter(|log| log.is_step), nodes);
    let (_, by_others) = ran_and_lost(job.iter().filter(|log| !log.is_step), nodes);
    // A script stages its data between the steps. What does not fit there may be the steps' seconds.
    let by_others = by_others.min(held - in_steps).max(by_others - by_steps).max(0.0);
    (held, [by_others, by_steps])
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
    let all_losing = [false, true]
        .map(|is_step| job.iter().filter(|log| log.is_step == is_step).map(losing).sum::<f64>());
    let all_working: f64 = job.iter().map(working).sum();
    job.iter().map(move |log| {
        let [lost_by_kind, all_losing] = [lost, all_losing].map(|it| it[usize::from(log.is_step)]);
        let own_lost = if all_losing > 0.0 { lost_by_kind * losing(log) / all_losing } else { 0.0 };
        let own = own_lost + (held - lost[0] - lost[1]).max(0.0) * working(log) / all_working;
        let [[node, gpu], [lost_node, lost_gpu]] =
            [own, own_lost].map(|it| [it * nodes / HOUR, it * gpus / HOUR]);
        Hours { node, gpu, lost_node, lost_gpu }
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
    fn a_script_that_stages_data_keeps_all_nodes_waiting() {
        let script = |lost| Log { is_step: false, ..step(1, 0, 3, lost) };
        assert_eq!(node_hours(&[script(1.0), step(4, 1, 3, 1.0)]), [(4.0, 4.0), (8.0, 4.0)]);
        // Beside a step, its lost time may be the same as the step's.
        assert_eq!(node_hours(&[script(2.0), step(4, 0, 3, 1.0)]), [(4.0, 4.0), (8.0, 4.0)]);
    }

    #[test]
    fn a_step_beside_a_sound_one_loses_only_its_own_nodes() {
        assert_eq!(node_hours(&[step(1, 0, 1, 1.0), step(3, 0, 1, 0.0)]), [(1.0, 1.0), (3.0, 0.0)]);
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
