//! The answers as text.

use std::io::{self, Write};

use text::Align::{Left, Right};
use text::{counted, percent, wrap};
use views::report::widgets::Table;

use super::words::{more, short};
use crate::answers::Answers;
use crate::logs::Load;
use crate::rows::{By, Row};

/// The rows of most tables, and the users that are named for a file system.
const ROWS: usize = 5;
const USERS: usize = 3;
const INCIDENTS: usize = 10;

fn table(Table { headings, text_columns, rows, .. }: Table) -> String {
    let align = |(at, heading)| (heading, if at < text_columns { Left } else { Right });
    let columns: Vec<_> = headings.into_iter().enumerate().map(align).collect();
    if rows.is_empty() { String::new() } else { text::table(&columns, rows) }
}

fn sentences(text: impl Into<Option<String>>) -> String {
    text.into().filter(|it| !it.is_empty()).map_or(String::new(), |text| wrap("", &text))
}

/// All of them in short, or every row of one table.
pub fn screen(out: &mut dyn Write, answers: &Answers, by: Option<By>) -> io::Result<()> {
    if answers.total.jobs == 0 {
        return writeln!(out, "No job in {} started in that period.", answers.source);
    }
    let logs = counted(answers.log_count(), "log");
    let mut text = sentences(format!("{}: {logs} {}", answers.source, answers.period()));
    text += &sentences(answers.headline());
    answers.notes.iter().for_each(|note| text += &wrap("Note: ", note));
    match by {
        Some(by) => {
            text +=
                &format!("\n{}", table(answers.hours_table(by, &answers.costs().rows(by), true)))
        }
        None => text += &[load(answers), lost(answers), incidents(answers), runs(answers)].concat(),
    }
    out.write_all(text.as_bytes())
}

fn load(answers: &Answers) -> String {
    let mut text = String::from("\nWho loaded each file system\n");
    for one in answers.file_systems.iter().take(ROWS) {
        text += &sentences(format!("{}: {}", answers.short(one.mount), answers.totals_of(one)));
        let mut users = |lead, rows: &[Row], of: fn(Load) -> u64| {
            let share = |load| percent(of(load) as f64, of(one.sum.load) as f64);
            let user = |(user, sum): &Row| format!("{} {}", short(user), share(sum.load));
            let users: Vec<_> = rows.iter().take(USERS).map(user).collect();
            text.extend((!users.is_empty()).then(|| wrap(lead, &users.join(", "))));
        };
        users("  Bytes           ", &one.by_bytes, Load::bytes);
        users("  Metadata calls  ", &one.by_calls, |load| load.metadata_calls);
    }
    if answers.file_systems.is_empty() {
        text += "No log names a file system that it used.\n";
    }
    text + &sentences(more(ROWS, answers.file_systems.len(), "--by mount"))
}

fn lost(answers: &Answers) -> String {
    let mut text = String::from("\nHours lost");
    for (by, rows) in answers.lost_by() {
        text +=
            &format!("\n{}", table(answers.hours_table(by, &rows[..rows.len().min(ROWS)], false)));
        text += &sentences(more(ROWS, rows.len(), &format!("--by {}", by.names().0)));
    }
    if !answers.calls.is_empty() {
        text += &format!("\nJobs most worth a call\n{}", table(answers.calls_table()));
    }
    text
}

fn incidents(answers: &Answers) -> String {
    let mut text = String::from("\nWhen a file system was slow for everybody\n");
    for incident in answers.longest_incidents(INCIDENTS) {
        let [what, who] = answers.incident(incident);
        text += &(wrap("- ", &what) + &wrap("  ", &who));
    }
    text += &sentences(more(INCIDENTS, answers.incidents.len(), "--json"));
    let shown = &answers.file_systems[..answers.file_systems.len().min(ROWS)];
    text + &sentences(answers.watch_remark(shown))
}

fn runs(answers: &Answers) -> String {
    format!(
        "\nUnusual runs\n{}{}\nWhat the next run should do\n{}{}",
        table(answers.unusual_table(ROWS)),
        sentences(answers.unusual_remark(ROWS)),
        table(answers.forecast_table(ROWS, &[2, 3])),
        sentences(answers.forecast_remark(ROWS)),
    )
}
