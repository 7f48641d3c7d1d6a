//! What the lead thread itself did in each bin. The library knows its time in calls exactly, and the
//! kernel its time on a core; the two overlap, since a call may run or sleep.

use logfile::{Role, Spent, ThreadTimes};

use super::grid::{Grid, Row};
use super::part::{Part, Parts};

/// The parts for [`Spent::CALLS`].
pub const CALLS: [Part; 5] = [Part::Files, Part::Network, Part::Gpu, Part::Peers, Part::PageFaults];

/// One bin of the lead thread's.
pub struct Lead {
    /// Its parts, which sum to no more than the bin. `Workers` is all of its waiting for an event.
    pub parts: Parts<f64>,
    /// The time that it slept for a set time, and the time that samples cover.
    pub asleep: f64,
    pub sampled: f64,
    /// Whether samples saw it run.
    pub has_run: bool,
}

/// Its time on a core and in the queue, outside calls, by what the library knows alone. Waits for a
/// GPU or for ranks spin, and calls on files and sockets run in the kernel.
fn unsampled(grid: &Grid, row: impl Fn(Spent) -> Row, calls: &[Row; 5]) -> [Row; 2] {
    let (user, system, alive) = (row(Spent::USER), row(Spent::SYSTEM), row(Spent::ALIVE));
    let cpu: f64 = user.iter().chain(&system).sum();
    // Only the queue's total is known, and a thread queues when it runs.
    let stretch = 1.0 + row(Spent::QUEUE).iter().sum::<f64>() / cpu.max(1.0);
    let [files, network, gpu, peers, msync] = calls;
    let in_kernel = grid.each(|bin| system[bin] * stretch);
    let in_kernel =
        grid.excess(&in_kernel, &grid.each(|bin| files[bin] + network[bin] + msync[bin]));
    let awake = grid.each(|bin| user[bin] * stretch + in_kernel[bin]);
    let outside = grid.excess(&awake, &grid.each(|bin| gpu[bin] + peers[bin]));
    // A library such as HDF5 computes within its calls.
    let room = grid.each(|bin| alive[bin].max(grid.lived[bin]));
    let room = grid.excess(&room, &grid.each(|bin| calls.iter().map(|of| of[bin]).sum()));
    let beyond = grid.excess(&outside, &room);
    [1.0, stretch - 1.0]
        .map(|share| grid.each(|bin| (outside[bin] - beyond[bin]) * share / stretch))
}

pub fn of(grid: &Grid, times: &ThreadTimes) -> Vec<Lead> {
    let row = |spent| grid.row(times.series.get(&(Role::LEAD, spent)));
    let (counted, held) = (Spent::CALLS.map(row), Spent::CALLS.map(|of| row(of.as_sampled())));
    let calls = [0, 1, 2, 3, 4].map(|at| grid.larger(&counted[at], &held[at]));
    let [files, network, gpu, peers, msync] =
        [0, 1, 2, 3, 4].map(|at| grid.excess(&counted[at], &held[at]));
    // A wait in `poll` turns out to have been for a peer only when it ends.
    let waiting = grid.excess(&row(Spent::WAITING), &network);
    let network = grid.excess(&network, &row(Spent::WAITING));
    let (running, queued, sampled) = (row(Spent::RUNNING), row(Spent::QUEUED), row(Spent::SAMPLED));
    let awake = grid.each(|bin| running[bin] + queued[bin]);
    let outside = grid.excess(
        &awake,
        &grid.each(|bin| files[bin] + network[bin] + gpu[bin] + peers[bin] + msync[bin]),
    );
    let (faulting, asleep) = (row(Spent::FAULTING), row(Spent::SLEEPING));

    // Samples miss a job's first moments and its shortest processes, which the library does not.
    let own = unsampled(grid, row, &counted);
    let own_awake = grid.each(|bin| own[0][bin] + own[1][bin]);
    let seen = grid.each(|bin| outside[bin] + faulting[bin]);
    let mut missed = own_awake.iter().sum::<f64>() - seen.iter().sum::<f64>();
    let is_sampled = sampled.iter().any(|&time| time > 0.0);
    let unseen = grid.excess(&own_awake, &seen);

    let mut surplus = Parts::<f64>::default();
    let bins = grid.lived.iter().enumerate().map(|(bin, &lived)| {
        let mut parts = std::mem::take(&mut surplus);
        CALLS.iter().zip(&calls).for_each(|(&part, row)| parts[part] += row[bin]);
        let mut add_awake = |time: f64, running: f64, all: f64| {
            let share = if all > 0.0 { running / all } else { 1.0 };
            parts[Part::Compute] += time * share;
            parts[Part::CpuQueue] += time * (1.0 - share);
        };
        add_awake(outside[bin], running[bin], awake[bin]);
        let known = calls.iter().map(|of| of[bin]).sum::<f64>() + seen[bin] + waiting[bin];
        let room = (lived - known - asleep[bin]).min(missed).max(0.0);
        let filled = if is_sampled { unseen[bin].min(room) } else { unseen[bin] };
        missed -= filled;
        add_awake(filled, own[0][bin], own_awake[bin]);
        parts[Part::PageFaults] += faulting[bin];
        parts[Part::Workers] += waiting[bin];
        // Several programs that run side by side share the bin. Otherwise a surplus is the next bin's.
        if parts.total() > lived {
            surplus = parts.scaled_to((parts.total() - lived).min(grid.width as f64 / 2.0));
            parts = parts.scaled_to(lived);
        }
        let asleep = asleep[bin].min(lived - parts.total()).max(0.0);
        Lead { parts, asleep, sampled: sampled[bin].min(lived), has_run: running[bin] > 0.0 }
    });
    bins.collect()
}
