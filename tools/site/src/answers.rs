//! All the answers for one period, which the screen, the JSON and the page then show.

use std::num::NonZero;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use text::{count, counted};
use views::period::Period;

use crate::hours::{self, Hours};
use crate::incidents::{Incident, incidents};
use crate::logs::{Label, Log, Logs};
use crate::names::Name;
use crate::rows::{Call, Costs, FileSystem, Sum};
use crate::runs::{Forecast, Runs};
use crate::slots::Slots;
use crate::tables::{Micros, Tables, micros};

pub struct Answers {
    /// The folder's name.
    pub source: String,
    /// The period, with the first start and the last end of a log in place of an open end.
    pub start: Micros,
    pub end: Micros,
    pub logs: Logs,
    hours: Vec<Hours>,
    pub total: Sum,
    pub file_systems: Vec<FileSystem>,
    pub calls: Vec<Call>,
    pub slots: Slots,
    pub incidents: Vec<Incident>,
    /// The unusual runs with the most node-hours come first, and the forecasts with the most bytes.
    pub runs: Runs,
    labels: FxHashMap<u32, Label>,
    /// What the figures lack, in sentences.
    pub notes: Vec<String>,
}

impl Answers {
    pub fn of(
        tables: &Tables,
        period: Period,
        ranks_per_node: Option<NonZero<u32>>,
    ) -> Result<Answers> {
        let logs = Logs::read(tables, period, ranks_per_node)?;
        let counting = || logs.all.iter().filter(|log| log.counts);
        let first = counting().map(|log| log.start).min().unwrap_or(0);
        let start = period.since.map_or(first, micros);
        let last = counting().map(|log| log.end).max().unwrap_or(start);
        let end = period.until.map_or(last, micros);

        let slots = Slots::of(tables, &logs)?;
        let mut incidents = incidents(&logs, &slots);
        incidents.retain(|it| it.start < end && start < it.end);
        let hours: Vec<_> = logs.jobs().flat_map(|job| hours::of_job(&logs.all[job])).collect();
        let costs = Costs(&logs, &hours);
        let mut runs = Runs::of(&logs, end);
        let node_hours = |log: u32| hours[log as usize].node;
        runs.unusual.sort_by(|a, b| node_hours(b.log).total_cmp(&node_hours(a.log)));
        let bytes = |of: &Forecast| of.ranges[2][1] + of.ranges[3][1];
        runs.forecasts.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)));

        let calls = costs.calls();
        let loaders = incidents.iter().flat_map(|it| &it.loaders).map(|it| it.log);
        let shown = calls.iter().map(|it| it.log).chain(runs.unusual.iter().map(|it| it.log));
        let wanted = shown.chain(loaders).collect();
        let labels = Label::read(tables, &logs, &wanted)?;
        ensure!(
            labels.len() == wanted.len(),
            "{} changed while it was read; try again",
            tables.name
        );
        Ok(Answers {
            source: tables.name.clone(),
            start,
            end,
            total: costs.total(),
            file_systems: costs.file_systems(),
            notes: notes(&logs, tables.skipped, ranks_per_node),
            calls,
            slots,
            incidents,
            runs,
            labels,
            logs,
            hours,
        })
    }

    pub fn costs(&self) -> Costs<'_> {
        Costs(&self.logs, &self.hours)
    }

    pub fn log_count(&self) -> u64 {
        self.logs.all.iter().filter(|log| log.counts).count() as u64
    }

    pub fn text(&self, name: Name) -> String {
        self.logs.names.text(name)
    }

    /// That of a job worth a call, a loader or an unusual run.
    pub fn label(&self, log: u32) -> &Label {
        &self.labels[&log]
    }

    /// An incident that a log ran into.
    pub fn incident_of(&self, place: u32) -> Option<&Incident> {
        let (log, uses) = (self.logs.at(place), self.logs.uses_of(place));
        let mut during =
            self.incidents.iter().filter(|it| it.start < log.end && log.start < it.end);
        during.find(|incident| uses.iter().any(|it| it.mount == incident.mount))
    }

    /// The share of the period in which a file system had enough probes to tell if it was slow.
    pub fn watched(&self, mount: Name) -> f64 {
        let slots =
            self.start / self.slots.width..=(self.end - 1).max(self.start) / self.slots.width;
        let judged = self.slots.mounts.get(&mount).into_iter().flat_map(|it| &it.judged);
        let all = slots.end() - slots.start() + 1;
        (judged.filter(|slot| slots.contains(slot)).count() as f64 / all as f64).min(1.0)
    }
}

fn notes(logs: &Logs, skipped: usize, ranks_per_node: Option<NonZero<u32>>) -> Vec<String> {
    let jobs = |is: fn(&[Log]) -> bool| {
        logs.jobs().filter(|job| logs.all[job.start].counts && is(&logs.all[job.clone()])).count()
    };
    let nodes = match ranks_per_node {
        Some(each) => format!("They count with {} to a node.", counted(each.get().into(), "rank")),
        None => "Each counts as one node; --ranks-per-node gives a better guess.".into(),
    };
    let notes = [
        (skipped, "Files that could not be read", "They are in no figure.".into()),
        (
            jobs(|job| !job.iter().any(|it| it.names_nodes)),
            "Jobs whose logs do not name their nodes",
            nodes,
        ),
        (
            jobs(|job| job.iter().any(|it| it.is_blind)),
            "Jobs with time or bytes that their logs cannot explain",
            "They may have lost more than is counted here.".into(),
        ),
        (
            logs.doubles,
            "Darshan logs of jobs that have iolens logs too",
            "They are left out.".into(),
        ),
    ];
    let note = |(number, what, remark): (usize, &str, String)| {
        (number > 0).then(|| format!("{what}: {}. {remark}", count(number as u64)))
    };
    notes.into_iter().filter_map(note).collect()
}
