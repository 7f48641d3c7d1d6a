//! The account over time: each bin's parts, with the lead thread's waiting put down to its cause.

use logfile::{Phase, RankPhases, RankProfile, Role, Spent, ThreadTimes, WallTime};

use super::grid::Grid;
use super::lead::{self, CALLS, Lead};
use super::library::{Split, reassign};
use super::part::{Part, Parts};

/// Loaders hold the lead thread up if each is at work for this share of its waiting, or more.
const SATURATED: f64 = 0.75;
/// Workers that are at work for this share of the time never rest.
const RESTLESS: f64 = 0.85;

/// A stretch of a rank's life. All times are nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Stretch {
    /// When it begins.
    pub start: WallTime,
    /// Its length.
    pub lived: f64,
    /// What the lead thread did. The parts sum to its length.
    pub parts: Parts<f64>,
    /// The waiting for workers, by what those did meanwhile.
    pub workers: Parts<f64>,
    /// How much of that waiting would go if one part of the workers' time did. Since the workers
    /// also work while the lead thread does, these may add up to more than all of it.
    pub savings: Parts<f64>,
    /// The lead thread's time in calls of libraries such as HDF5 that is not under `Files`.
    pub in_libraries: f64,
    /// The waiting that would go if the workers spent no time in file calls, those of libraries included.
    pub savings_in_calls: f64,
    /// The part of `Other` in which the lead thread slept for a set time.
    pub asleep: f64,
    /// The time that the helper's samples cover.
    pub sampled: f64,
    /// The time of the workers that load data, added up, and of the cores that the rank may use.
    pub loaders: f64,
    /// See `loaders`.
    pub cores: f64,
    /// All threads' time on a core.
    pub cpu: f64,
    /// Whether the lead thread ran in it at all.
    pub has_run: bool,
}

/// Whether the lead thread only sleeps and looks whether its workers are done, as fio's does. Workers
/// that feed a lead thread rest whenever they are ahead of it, and these never do.
fn is_polling(leads: &[Lead], at_work: &[f64], lived: &[f64]) -> bool {
    // Samples are too few to tell that of single bins.
    let is_busy = |&bin: &usize| at_work[bin] > lived[bin] / 2.0;
    let mut busy = (0..leads.len()).filter(is_busy);
    let Some(span) = busy.next().zip(busy.next_back()).map(|(first, last)| first..=last) else {
        return false;
    };
    let (mut covered, mut own) = (0.0, Parts::<f64>::default());
    for lead in &leads[span.clone()] {
        covered += lead.asleep;
        own.add(&lead.parts, 1.0);
    }
    let [at_work, lived] = [at_work, lived].map(|row| row[span.clone()].iter().sum::<f64>());
    at_work >= RESTLESS * lived
        && covered >= SATURATED * leads.iter().map(|lead| lead.asleep).sum::<f64>()
        && own.total() - own[Part::CpuQueue] < covered / 10.0
        && own[Part::Workers] < covered / 100.0
}

/// A rank's account over time.
pub fn stretches(
    rank: &RankProfile,
    times: &ThreadTimes,
    phases: Option<&RankPhases>,
    split: &Split,
) -> Vec<Stretch> {
    let grid = Grid::of(rank, times);
    let row = |role, spent| grid.row(times.series.get(&(role, spent)));
    let of_workers = |spent| row(Role::WORKERS, spent);
    let calls = Spent::CALLS.map(|of| grid.larger(&of_workers(of), &of_workers(of.as_sampled())));
    let own = [
        (Part::Compute, Spent::RUNNING),
        (Part::CpuQueue, Spent::QUEUED),
        (Part::PageFaults, Spent::FAULTING),
        (Part::Other, Spent::SLEEPING),
    ]
    .map(|(part, spent)| (part, of_workers(spent)));
    let (assisting, loaders) = (of_workers(Spent::ASSISTING), of_workers(Spent::SAMPLED));
    let (cores, running) = (row(Role::LEAD, Spent::CORES), row(Role::LEAD, Spent::RUNNING));
    let input = grid.row(phases.and_then(|of| of.named(Phase::INPUT)).map(|phase| &phase.time));
    let libraries = split.over(&grid, rank);

    let mut leads = lead::of(&grid, times);
    let at_work = grid.each(|bin| {
        let awake = own.iter().filter(|(part, _)| *part != Part::Other).map(|(_, row)| row);
        let all = calls.iter().chain(awake).map(|row| row[bin]).sum::<f64>() + assisting[bin];
        all / (loaders[bin] / grid.lived[bin].max(1.0)).max(1.0)
    });
    if input.iter().all(|&time| time == 0.0) && is_polling(&leads, &at_work, &grid.lived) {
        for (lead, at_work) in leads.iter_mut().zip(at_work) {
            let polling = lead.asleep.min(at_work / SATURATED);
            lead.asleep -= polling;
            lead.parts[Part::Workers] += polling;
        }
    }
    let stretches = leads.into_iter().enumerate().map(|(bin, lead)| {
        let (lived, mut parts) = (grid.lived[bin], lead.parts);
        let mut loading = Parts::<f64>::default();
        CALLS.iter().zip(&calls).for_each(|(&part, row)| loading[part] = row[bin]);
        own.iter().for_each(|(part, row)| loading[*part] += row[bin]);
        let in_libraries = reassign(&mut parts, libraries.get(bin), 1.0 - split.of_workers);
        let in_calls = loading[Part::Files];
        reassign(&mut loading, libraries.get(bin), split.of_workers);
        let cpu = running[bin] + loading[Part::Compute] + assisting[bin];
        // Threads that wait for the GPU or for other ranks do that on the lead thread's behalf.
        let mut helping = Parts::<f64>::default();
        helping[Part::Compute] = assisting[bin];
        for part in [Part::Gpu, Part::Peers] {
            helping[part] = std::mem::take(&mut loading[part]);
        }

        let waiting = std::mem::take(&mut parts[Part::Workers]);
        let mut count = (loaders[bin] / lived.max(1.0)).max(1.0);
        let for_input = input[bin].min(waiting);
        let for_loaders = if loading.total() / count >= SATURATED * waiting {
            waiting
        } else if for_input > waiting / 2.0 {
            loading[Part::Compute] += std::mem::take(&mut helping[Part::Compute]);
            count = count.max(loading.total() / lived.max(1.0));
            waiting.min(loading.total() / SATURATED)
        } else {
            (waiting - helping.total()).clamp(0.0, loading.total())
        };
        parts.add(&helping.scaled_to(helping.total().min(waiting - for_loaders)), 1.0);
        let workers = loading.scaled_to(for_loaders);
        parts[Part::Workers] = workers.total();
        parts[Part::Other] = (lived - parts.total()).max(0.0);
        let saving = |time: f64| {
            let share = if time > 0.0 { (time / loading.total()).min(1.0) } else { 0.0 };
            (time / count).clamp(share * for_loaders, for_loaders)
        };
        Stretch {
            start: grid.start_of(bin),
            lived,
            parts,
            workers,
            savings: Parts::of(|part| saving(loading[part])),
            in_libraries,
            savings_in_calls: saving(in_calls),
            asleep: lead.asleep,
            sampled: lead.sampled,
            loaders: count * lived,
            cores: cores[bin],
            cpu,
            has_run: lead.has_run,
        }
    });
    stretches.collect()
}
