//! The screen's labelled lines: how long the job waited, on what, on which ranks and targets.

use analysis::{Analysis, Cost, LayerUse, RankUse, TargetLoad, name_calls};
use logfile::{Counter, Direction, Layer, Profile};
use text::{bytes, counted, duration, percent, rate, title, titles, wrap};

/// The lines, unless the job did no I/O.
pub fn render(profile: &Profile, analysis: &Analysis) -> Option<String> {
    let lines = [
        ("Waited", waited(analysis)),
        ("Library", analysis.library_time()),
        ("Balance", balance(analysis)),
        ("Reads", direction(analysis, Direction::Read)),
        ("Writes", direction(analysis, Direction::Write)),
        ("Metadata", metadata(analysis)),
        ("Lustre", targets(analysis)),
    ];
    let lines = lines.into_iter().filter_map(|(label, text)| Some((label, text?)));
    let line = |(label, text): (&str, String)| {
        let leads = [label].into_iter().chain(std::iter::repeat(""));
        leads
            .zip(text.lines())
            .map(|(lead, line)| wrap(&format!("{lead:9}"), line))
            .collect::<String>()
    };
    Some(lines.chain(super::node::lines(profile, analysis)).map(line).collect())
        .filter(|all: &String| !all.is_empty())
}

fn waited(analysis: &Analysis) -> Option<String> {
    let (waited, moved) = (analysis.waited(), analysis.cost().bytes());
    let who = if analysis.ranks.len() > 1 { " on the slowest rank" } else { "" };
    let share = percent(waited as f64, analysis.run_time as f64);
    let time = match analysis.time_of_mixed_threads() {
        Some(time) => format!(
            "for a time that this log cannot tell: threads spent {} in calls",
            duration(time)
        ),
        None => format!("{} for I/O{who}, {share} of the run", duration(waited)),
    };
    let layers =
        analysis.layers_of_bytes().map_or(String::new(), |of| format!(" in {}", titles(&of)));
    (waited > 0).then(|| format!("{time}; the job moved {}{layers}", bytes(moved)))
}

fn balance(analysis: &Analysis) -> Option<String> {
    let balance =
        analysis.balance().filter(|of| analysis.ranks.len() > 1 && of.slowest.waited > 0)?;
    // Where layers pass bytes from rank to rank, a rank's bytes mean nothing without their layer.
    let is_layered = analysis.used_file_layers().any(|(layer, _)| layer.may_be_collective());
    let figures = |of: RankUse| match is_layered {
        true => duration(of.waited),
        false => format!("{}, {}", duration(of.waited), bytes(of.cost.bytes())),
    };
    let mut line = format!(
        "slowest rank {} ({}); median {}; fastest rank {} ({})",
        balance.slowest.rank,
        figures(balance.slowest),
        duration(balance.median.waited),
        balance.fastest.rank,
        figures(balance.fastest),
    );
    for (layer, of) in analysis.used_file_layers() {
        let ((rank, most), all) = (of.fullest, of.totals.bytes());
        let is_uneven = most / 3 > all / analysis.ranks.len() as u64 && most > all / 10;
        if is_uneven && all >= analysis.cost().bytes() / 10 {
            let share = percent(most as f64, all as f64);
            line += &format!("; rank {rank} moved {share} of {}'s bytes", title(layer));
        }
    }
    Some(line)
}

/// The time in the calls that reached the kernel, unless the log has little of those. That in a
/// library's calls also holds its computing, which is no kind of I/O.
fn storage_times(analysis: &Analysis) -> Cost {
    let lowest = analysis.used_file_layers().filter(|(layer, _)| !layer.is_upper());
    let lowest = Cost::of(lowest.map(|(layer, of)| (layer, &of.totals)));
    if lowest.bytes() > analysis.cost().bytes() / 100 { lowest } else { analysis.cost() }
}

/// Each layer's bytes are its own, so with several each has a line, from the lowest layer up.
fn direction(analysis: &Analysis, way: Direction) -> Option<String> {
    let times = storage_times(analysis);
    let share = percent(times.moved(way).1 as f64, times.time() as f64);
    let most = analysis.used_file_layers().map(|(_, of)| of.moved(way)).max()?;
    let layers: Vec<_> =
        analysis.used_file_layers().filter(|(_, of)| of.moved(way) > most / 100).collect();
    match layers[..] {
        [] => None,
        [(layer, of)] if analysis.used_file_layers().count() == 1 => {
            Some(format!("{share} of I/O time for {}", traits(layer, of, way).join("; ")))
        }
        _ => {
            let line = |&(layer, of): &(Layer, &LayerUse)| {
                format!("{} {}", title(layer), traits(layer, of, way).join("; "))
            };
            let lines: Vec<_> = layers.iter().map(line).collect();
            Some(format!("{share} of I/O time; {}", lines.join("\n")))
        }
    }
}

/// A layer's bytes and throughput in one direction, and how its calls went.
fn traits(layer: Layer, of: &LayerUse, way: Direction) -> Vec<String> {
    use Counter::*;
    let share = |counters: &[[Counter; 2]]| {
        let part: f64 = counters.iter().map(|pair| of.totals[pair[way as usize]] as f64).sum();
        (layer == Layer::MPIIO).then(|| percent(part, of.totals[way.pick(Reads, Writes)] as f64))
    };
    let speed = of.throughput_of(layer, way).map(|speed| format!(" at {}", rate(speed)));
    let collective = share(&[[CollectiveReads, CollectiveWrites], [SplitReads, SplitWrites]]);
    let nonblocking = share(&[[NonblockingReads, NonblockingWrites]]).filter(|it| it != "0%");
    let repeated = of.repeated[way as usize];
    let traits = [
        Some(bytes(of.moved(way)) + &speed.unwrap_or_default()),
        of.order[way as usize].words(),
        collective.map(|share| format!("{share} collective")),
        nonblocking.map(|share| format!("{share} non-blocking")),
        (repeated > of.moved(way) / 100).then(|| format!("{} repeated", bytes(repeated))),
    ];
    traits.into_iter().flatten().collect()
}

fn metadata(analysis: &Analysis) -> Option<String> {
    let all = storage_times(analysis);
    let calls = name_calls(&analysis.lowest_totals())?;
    Some(format!("{} of I/O time; {calls}", percent(all.meta_time as f64, all.time() as f64)))
}

/// The busiest target has the most bytes, and the slowest the most time.
fn targets(analysis: &Analysis) -> Option<String> {
    let loads = &analysis.targets;
    let figures = |moved, time| format!("{}, {}", bytes(moved), duration(time));
    let of_one = |of: &TargetLoad| figures(of.bytes(), of.time());
    let named = |of: &TargetLoad| format!("{} ({})", of.target.index, of_one(of));
    let all = counted(loads.len() as u64, "target");
    let busiest = loads.iter().rev().max_by_key(|of| (of.bytes(), of.time()))?;
    let slowest = loads.iter().rev().max_by_key(|of| (of.time(), of.bytes()))?;
    if loads.len() == 1 {
        return Some(format!("{all}: {}", named(busiest)));
    } else if loads.iter().all(|of| of_one(of) == of_one(busiest)) {
        return Some(format!("{all}, each with {}", of_one(busiest)));
    }
    let median = |figure: fn(&TargetLoad) -> u64| {
        let mut all: Vec<_> = loads.iter().map(figure).collect();
        *all.select_nth_unstable((loads.len() - 1) / 2).1
    };
    let median = figures(median(TargetLoad::bytes), median(TargetLoad::time));
    let extremes = match busiest.target == slowest.target {
        true => format!("busiest and slowest {}", named(busiest)),
        false => format!("busiest {}; slowest {}", named(busiest), named(slowest)),
    };
    let sums = if slowest.time() > analysis.run_time { "; times summed over ranks" } else { "" };
    Some(format!("{all}; {extremes}; median {median}{sums}"))
}
