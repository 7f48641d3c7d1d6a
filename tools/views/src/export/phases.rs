//! The tables of the phases, and of their time over the run.

use analysis::phases::PhaseUse;
use analysis::time::Part;
use logfile::{Nanos, Rank, WallTime};

use super::schema::{Columns, Seconds, Table, name};

pub fn phases() -> Table {
    let columns = Columns::<PhaseUse>::new()
        .column("rank", |of| of.rank)
        .column("name", |of| name(&of.name))
        .column("source", |of| of.source)
        .column("seconds", |of| Seconds(of.time))
        .column("count", |of| of.count)
        .column("where", |of| of.line.as_ref().map(text::exact_line))
        .column("start_s", |of| of.start)
        .column("period_s", |of| of.period.map(Seconds))
        .column("unfinished", |of| of.unfinished)
        .column("bytes_read", |of| Some(of.slice.as_ref()?.bytes[0]))
        .column("bytes_written", |of| Some(of.slice.as_ref()?.bytes[1]));
    let with_part = |columns: Columns<PhaseUse>, part: Part| {
        let time = move |of: &PhaseUse| Some(Seconds(of.slice.as_ref()?.time.parts[part]));
        columns.column(&format!("{}_s", part.key()), time)
    };
    (Part::ALL.into_iter().fold(columns, with_part))
        .listing(|log| Box::new(log.analysis.phases.each(&log.profile)))
}

pub fn phase_timeline() -> Table {
    struct Bin {
        rank: Rank,
        name: Option<String>,
        source: &'static str,
        start: WallTime,
        width: Nanos,
        time: Nanos,
    }
    Columns::<Bin>::new()
        .column("rank", |of| of.rank)
        .column("name", |of| of.name.clone())
        .column("source", |of| of.source)
        .column("start_s", |of| of.start)
        .column("width_s", |of| Seconds(of.width))
        .column("time_s", |of| Seconds(of.time))
        .rows(|log, emit| {
            for of in log.profile.phases.iter() {
                for ((source, called), phase) in &of.phases {
                    let (rank, source, width) = (of.rank, source.name(), phase.time.width());
                    for (start, time) in phase.time.bins().filter(|bin| bin.1 > 0) {
                        emit(&Bin { rank, name: name(called), source, start, width, time })?;
                    }
                }
            }
            Ok(())
        })
}
