//! The answers as one HTML page, in the style of `iolens report`. It has no script.

use askama::Template;
use text::{bytes, count, percent};
use views::report::widgets::{Bars, Lie, METADATA, READ, Table, WRITE};

use super::chart::Chart;
use super::words::{hours, more, short};
use crate::answers::Answers;
use crate::rows::{FileSystem, MOST, Row};

const STYLE: &str = include_str!("page.css");
const FILE_SYSTEMS: usize = 6;
const USERS: usize = 5;
const INCIDENTS: usize = 20;

struct Panel {
    mount: String,
    totals: String,
    chart: Chart,
    users: [Bars; 2],
}

#[derive(Template)]
#[template(path = "show/page.html")]
struct Page<'a> {
    nonce: String,
    answers: &'a Answers,
    figures: Vec<(&'static str, String)>,
    lost: Vec<(Table, Option<String>)>,
    file_systems: Vec<Panel>,
    more_file_systems: Option<String>,
    incidents: Vec<[String; 2]>,
    incident_remarks: Vec<String>,
}

fn panel(answers: &Answers, of: &FileSystem) -> Panel {
    let moved = |(user, sum): &Row| (short(user), [sum.load.bytes_read, sum.load.bytes_written]);
    let calls = |(user, sum): &Row| (short(user), [sum.load.metadata_calls]);
    let (moved, calls) =
        (of.by_bytes.iter().take(USERS).map(moved), of.by_calls.iter().take(USERS).map(calls));
    Panel {
        mount: text::tame(&answers.text(of.mount)),
        totals: answers.totals_of(of),
        chart: Chart::of(answers, of.mount),
        users: [
            Bars::new(
                "Most bytes",
                [("Read", READ), ("Written", WRITE)],
                Lie::Stacked(0),
                bytes,
                moved,
            ),
            Bars::new("Most metadata calls", [("Calls", METADATA)], Lie::Apart, count, calls),
        ],
    }
}

pub fn page(answers: &Answers) -> askama::Result<String> {
    let (all, load) = (answers.total.hours, answers.total.load);
    let lost = |lost, held| format!("{} ({})", hours(lost), percent(lost, held));
    let mut figures = vec![
        ("Jobs", count(answers.total.jobs)),
        ("Node-hours lost", lost(all.lost_node, all.node)),
    ];
    figures.extend(answers.has_gpus().then(|| ("GPU-hours lost", lost(all.lost_gpu, all.gpu))));
    figures.extend([("Read", bytes(load.bytes_read)), ("Written", bytes(load.bytes_written))]);
    let lost = answers.lost_by().into_iter().map(|(by, rows)| {
        let table = answers.hours_table(by, &rows[..rows.len().min(MOST)], false);
        (table, more(MOST, rows.len(), &format!("iolens site --by {}", by.names().0)))
    });
    let shown = &answers.file_systems[..answers.file_systems.len().min(FILE_SYSTEMS)];
    let more_incidents = more(INCIDENTS, answers.incidents.len(), "--json");
    let page = Page {
        nonce: views::report::nonce(),
        answers,
        figures,
        lost: lost.collect(),
        file_systems: shown.iter().map(|it| panel(answers, it)).collect(),
        more_file_systems: more(FILE_SYSTEMS, answers.file_systems.len(), "iolens site --by mount"),
        incidents: answers
            .longest_incidents(INCIDENTS)
            .into_iter()
            .map(|it| answers.incident(it))
            .collect(),
        incident_remarks: more_incidents.into_iter().chain([answers.watch_remark(shown)]).collect(),
    };
    page.render()
}
