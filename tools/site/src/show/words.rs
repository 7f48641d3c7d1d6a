//! The tables and sentences of the screen and the page. Names in them are harmless to a terminal.

use std::collections::HashSet;

use text::{bytes, count, counted, duration, percent};
use views::report::widgets::Table;

use crate::answers::Answers;
use crate::incidents::{Incident, Loader};
use crate::logs::{CLASSES, Load};
use crate::names::{NONE, Name};
use crate::rows::{By, FileSystem, Row};
use crate::runs::{FEWEST, MEASURES, Oddity, Unit, Unusual, chance};
use crate::tables::{Micros, wall_time};

const NAME_WIDTH: usize = 32;

pub fn short(name: &str) -> String {
    text::shorten(&text::tame(name), NAME_WIDTH, "...")
}

/// To the minute, without the zone.
pub fn minute(time: Micros) -> String {
    text::local_time(wall_time(time)).chars().take("YYYY-MM-DD hh:mm".len()).collect()
}

/// `12,340`, `12.3` or `0.012`.
pub fn hours(hours: f64) -> String {
    match hours {
        99.95.. => count(hours.round() as u64),
        0.9995.. => format!("{hours:.1}"),
        0.0005.. => format!("{hours:.3}"),
        _ if hours > 0.0 => "<0.001".into(),
        _ => "0".into(),
    }
}

fn amount(unit: Unit, value: f64) -> String {
    match unit {
        Unit::Seconds => duration((value * 1e9) as u64),
        Unit::Bytes => bytes(value.round() as u64),
        Unit::Calls => count(value.round() as u64),
    }
}

/// The bytes or the metadata calls of a second.
pub fn rate(measure: usize, rate: f64) -> String {
    match measure {
        0 => format!("{}/s", bytes(rate.round() as u64)),
        _ if rate < 9.95 => format!("{rate:.1} metadata calls/s"),
        _ => format!("{} metadata calls/s", count(rate.round() as u64)),
    }
}

/// What says that a table has only its first rows.
pub fn more(shown: usize, all: usize, option: &str) -> Option<String> {
    (all > shown).then(|| format!("{option} has all {}.", count(all as u64)))
}

impl Answers {
    pub fn short(&self, name: Name) -> String {
        short(&self.text(name))
    }

    pub fn period(&self) -> String {
        let [start, end] = [self.start, self.end].map(|it| text::local_time(wall_time(it)));
        format!("from {start} to {end}")
    }

    pub fn has_gpus(&self) -> bool {
        self.total.hours.gpu > 0.0
    }

    pub fn headline(&self) -> String {
        let all = self.total.hours;
        let of = |lost, held, unit| {
            format!("{} of {} {unit} ({})", hours(lost), hours(held), percent(lost, held))
        };
        let gpus =
            self.has_gpus().then(|| format!(", and {}", of(all.lost_gpu, all.gpu, "GPU-hours")));
        let Load { bytes_read, bytes_written, metadata_calls } = self.total.load;
        format!(
            "{} lost {}{}. They read {}, wrote {} and made {}.",
            counted(self.total.jobs, "job"),
            of(all.lost_node, all.node, "node-hours"),
            gpus.unwrap_or_default(),
            bytes(bytes_read),
            bytes(bytes_written),
            counted(metadata_calls, "metadata call"),
        )
    }

    /// The tables of lost hours. That by account is left out if no log names one.
    pub fn lost_by(&self) -> Vec<(By, Vec<Row>)> {
        let tables = [By::User, By::Account, By::Program, By::Finding];
        let mut tables = base::threads::map(tables, |by| (by, self.costs().rows(by)));
        tables.retain(|(_, rows)| rows.iter().any(|(key, _)| key != NONE));
        tables
    }

    /// Hours, and with `has_load` also bytes and calls.
    pub fn hours_table(&self, by: By, rows: &[Row], has_load: bool) -> Table {
        let mut figures = vec!["Jobs", "Node-hours", "Lost", "Share"];
        figures.extend(["GPU-hours", "Lost"].iter().filter(|_| self.has_gpus()));
        figures.extend(["Read", "Written", "Metadata calls"].iter().filter(|_| has_load));
        let cells = |(key, sum): &Row| {
            let (all, load) = (sum.hours, sum.load);
            let key = if has_load { text::tame(key) } else { short(key) };
            let mut cells = vec![key, count(sum.jobs), hours(all.node), hours(all.lost_node)];
            cells.push(percent(all.lost_node, all.node));
            cells
                .extend([all.gpu, all.lost_gpu].map(hours).into_iter().filter(|_| self.has_gpus()));
            let load =
                [bytes(load.bytes_read), bytes(load.bytes_written), count(load.metadata_calls)];
            cells.extend(load.into_iter().filter(|_| has_load));
            cells
        };
        Table::new(&[by.names().1], &figures, rows.iter().map(cells))
    }

    pub fn calls_table(&self) -> Table {
        let mut figures = vec!["Lost node-h", "Share"];
        figures.extend(self.has_gpus().then_some("Lost GPU-h"));
        let rows = self.calls.iter().map(|call| {
            let (log, all) = (self.logs.at(call.log), call.sum.hours);
            let finding = call.finding.map_or("-".into(), |code| self.short(code));
            let job = short(&self.label(call.log).job_id);
            let mut cells = vec![job, self.short(log.user), self.short(log.program), finding];
            cells.extend([hours(all.lost_node), percent(all.lost_node, all.node)]);
            cells.extend(self.has_gpus().then(|| hours(all.lost_gpu)));
            cells
        });
        Table::new(&["Job", "User", "Program", "Main finding"], &figures, rows)
    }

    pub fn totals_of(&self, FileSystem { sum, .. }: &FileSystem) -> String {
        format!(
            "{} read {}, wrote {} and made {}.",
            counted(sum.jobs, "job"),
            bytes(sum.load.bytes_read),
            bytes(sum.load.bytes_written),
            counted(sum.load.metadata_calls, "metadata call"),
        )
    }

    fn loader(&self, loader: &Loader, measure: usize) -> String {
        let (log, id) = (self.logs.at(loader.log), short(&self.label(loader.log).job_id));
        let jobs = match loader.jobs {
            1 => format!("job {id}"),
            jobs => format!("{}, above all {id}", counted(jobs as u64, "job")),
        };
        let share = percent(loader.shares[measure], 1.0);
        format!(
            "{} with {} ({jobs}) made {share} of that",
            self.short(log.user),
            self.short(log.program)
        )
    }

    /// What was slow and when, and who loaded it.
    pub fn incident(&self, incident: &Incident) -> [String; 2] {
        let Incident { start, end, measure, .. } = *incident;
        let slow = CLASSES.iter().zip(incident.factors);
        let slow: Vec<_> = slow
            .filter_map(|(class, factor)| Some(format!("{} calls took {:.1}", class.0, factor?)))
            .collect();
        let what = format!(
            "{}, from {} for {}: {} times as long as usual, for {} of {}.",
            self.short(incident.mount),
            minute(start),
            span(end - start),
            slow.join(" and "),
            counted(incident.jobs as u64, "job"),
            counted(incident.users as u64, "user"),
        );
        let [then, usual] =
            [incident.rates, incident.usual_rates].map(|it| rate(measure, it[measure]));
        let who = match incident.suspect() {
            Some(suspect) => format!("{}.", self.loader(suspect, measure)),
            None => "No profiled job stands out, so the cause may lie elsewhere.".into(),
        };
        [what, format!("The load was {then}, and is usually {usual}. {who}")]
    }

    /// The longest incidents, in the order of their starts.
    pub fn longest_incidents(&self, most: usize) -> Vec<&Incident> {
        let mut all: Vec<_> = self.incidents.iter().collect();
        all.sort_by_key(|it| it.start - it.end);
        all.truncate(most);
        all.sort_by_key(|it| it.start);
        all
    }

    /// For how much of the period an incident could have been seen.
    pub fn watch_remark(&self, file_systems: &[FileSystem]) -> String {
        let watched = file_systems.iter().map(|it| (it.mount, self.watched(it.mount)));
        let shares: Vec<_> = (watched.filter(|it| it.1 > 0.0))
            .map(|(mount, share)| {
                format!("{} of the time on {}", percent(share, 1.0), self.short(mount))
            })
            .collect();
        match (&shares[..], &self.incidents[..]) {
            ([], []) => {
                "It cannot be told: too few jobs ran at once whose programs have a usual latency."
                    .into()
            }
            ([], _) => String::new(),
            (_, []) => format!("None was seen. Enough jobs ran to tell for {}.", shares.join(", ")),
            _ => format!("Enough jobs ran to tell for {}.", shares.join(", ")),
        }
    }

    /// With one run for each job.
    fn largest_unusual(&self, most: usize) -> impl Iterator<Item = &Unusual> {
        let mut jobs = HashSet::new();
        self.runs
            .unusual
            .iter()
            .filter(move |run| jobs.insert(self.logs.at(run.log).job))
            .take(most)
    }

    pub fn unusual_table(&self, most: usize) -> Table {
        let rows = self.largest_unusual(most).map(|run| {
            let (log, Oddity { measure, value, usual, .. }) =
                (self.logs.at(run.log), &run.oddities[0]);
            let measure = &MEASURES[*measure];
            let mark = if self.incident_of(run.log).is_some() { " *" } else { "" };
            vec![
                short(&self.label(run.log).id_with_step()),
                self.short(log.user),
                self.short(log.program),
                minute(log.start),
                format!("{}{mark}", measure.title),
                amount(measure.unit, *value),
                amount(measure.unit, *usual),
            ]
        });
        Table::new(
            &["Job", "User", "Program", "Start", "Oddest figure"],
            &["It had", "Usual"],
            rows,
        )
    }

    pub fn unusual_remark(&self, most: usize) -> String {
        let (unusual, judged) = (&self.runs.unusual, self.runs.judged);
        if judged == 0 {
            return format!(
                "No run has {FEWEST} earlier ones of its user, program and number of ranks."
            );
        }
        let is_marked = self.largest_unusual(most).any(|it| self.incident_of(it.log).is_some());
        let sentences = [
            Some(format!(
                "{} of the {} with enough earlier ones stood out.",
                count(unusual.len() as u64),
                counted(judged, "run")
            )),
            (unusual.len() > self.largest_unusual(most).count())
                .then(|| "These are the largest, and --json has all.".into()),
            is_marked.then(|| "Those with * ran while one of their file systems was slow.".into()),
        ];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// With a column for each of these `measures`.
    pub fn forecast_table(&self, most: usize, measures: &[usize]) -> Table {
        const HEADINGS: [&str; MEASURES.len()] =
            ["Run time", "I/O wait", "Read", "Written", "Metadata calls"];
        let rows = self.runs.forecasts.iter().take(most).map(|forecast| {
            let log = self.logs.at(forecast.log);
            let mut cells =
                vec![self.short(log.user), self.short(log.program), count(log.ranks.into())];
            cells.extend(measures.iter().map(|&at| {
                let [low, _, high] = forecast.ranges[at].map(|it| amount(MEASURES[at].unit, it));
                if low == high { low } else { format!("{low} to {high}") }
            }));
            cells.push(percent(chance(forecast.runs), 1.0));
            cells
        });
        let figures = measures.iter().map(|&at| HEADINGS[at]);
        let figures: Vec<_> = ["Ranks"].into_iter().chain(figures).chain(["Chance"]).collect();
        Table::new(&["User", "Program"], &figures, rows)
    }

    pub fn forecast_remark(&self, most: usize) -> String {
        let runs = &self.runs;
        if runs.forecasts.is_empty() {
            return format!(
                "No user has run a program {FEWEST} times on the same number of ranks."
            );
        }
        let (held, checked) = (runs.held.iter().sum::<u64>() as f64, runs.checked as f64);
        let record = (runs.checked > 0).then(|| {
            format!(
                "For {} of this period, such ranges held {} of the time, where their chance was {}.",
                counted(runs.checked, "run"),
                percent(held, checked * MEASURES.len() as f64),
                percent(runs.expected, checked),
            )
        });
        let meaning =
            "Each range holds the next run with that chance, if it is like the earlier ones.";
        let sentences = [Some(meaning.into()), record, more(most, runs.forecasts.len(), "--json")];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

/// `40 min`, and otherwise as a duration.
fn span(time: Micros) -> String {
    match time / 60_000_000 {
        minutes @ 2..120 => format!("{minutes} min"),
        _ => duration(wall_time(time).0),
    }
}
