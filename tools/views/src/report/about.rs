//! What the page says of the job and of its log: the heading's figures, and the lists at the end.

use std::os::unix::ffi::OsStrExt;

use analysis::{Analysis, Cost};
use base::logs::{Log, id_with_step};
use darshan::{ModuleUse, Origin};
use logfile::{Counter, Job, Layer};
use text::{bytes, count, counted, duration, local_time, percent, some_of, title, titles};

use super::name;
use super::widgets::Table;

/// The most of a Darshan log's metadata that are shown.
const MOST_METADATA: usize = 16;

/// A name and what it says.
type Fact = (String, String);

pub struct About {
    pub program: String,
    pub id: String,
    pub start: String,
    pub ranks: u32,
    pub is_complete: bool,
    pub figures: Vec<Fact>,
    /// Of the job, and of the log.
    pub facts: [Vec<Fact>; 2],
    pub modules: Table,
}

/// Those of the facts that are known.
fn facts<const N: usize>(facts: [(&str, String); N]) -> Vec<Fact> {
    let known = facts.into_iter().filter(|(_, fact)| !fact.is_empty());
    known.map(|(name, fact)| (name.into(), fact)).collect()
}

impl About {
    pub fn of(log: &Log, analysis: &Analysis) -> About {
        let (job, cost) = (&log.profile.job, analysis.cost());
        let program =
            Some(crate::jobs::program(&job.command.arguments)).filter(|it| !it.is_empty());
        let program = program.as_deref().unwrap_or(b"Unknown program");
        let (cost, layers) = match analysis.layers.get(&Layer::KERNEL) {
            Some(of) if cost.bytes() == 0 => (Cost::of_layer(&of.totals), Some(", by eBPF".into())),
            _ => (cost, analysis.layers_of_bytes().map(|of| format!(" in {}", titles(&of)))),
        };
        let [read, written] =
            ["Read", "Written"].map(|way| way.to_owned() + layers.as_deref().unwrap_or_default());
        let id = name(id_with_step(job).as_bytes());
        let waited = match analysis.time_of_mixed_threads() {
            Some(_) => "not known".into(),
            None => percent(analysis.waited() as f64, analysis.run_time as f64),
        };
        About {
            program: text::shorten(&name(program), 100, "…"),
            start: local_time(job.start),
            ranks: job.ranks,
            is_complete: analysis.is_complete,
            figures: facts([
                ("Run time", duration(job.run_time())),
                ("Ranks", count(job.ranks.into())),
                (&read, bytes(cost.bytes_read)),
                (&written, bytes(cost.bytes_written)),
                (if job.ranks > 1 { "Slowest rank’s I/O wait" } else { "I/O wait" }, waited),
            ]),
            facts: [job_facts(job, &id, analysis), log_facts(log, analysis)],
            modules: log.origin.as_ref().map(modules).unwrap_or_default(),
            id,
        }
    }
}

fn job_facts(job: &Job, id: &str, analysis: &Analysis) -> Vec<Fact> {
    let scheduler = job.identity.scheduler.as_ref().map_or("process id", |of| &of.name);
    let user = match (name(job.identity.user.as_bytes()), job.identity.uid.to_string()) {
        (user, uid) if user.is_empty() || user == uid => format!("uid {uid}"),
        (user, uid) => format!("{user} (uid {uid})"),
    };
    let processes = analysis.processes[Counter::Processes];
    let mut all = facts([
        ("Job", format!("{id} ({})", name(scheduler.as_bytes())).replace(" ()", "")),
        ("User", user),
        ("Ranks", counted(job.ranks.into(), if job.uses_mpi() { "MPI rank" } else { "rank" })),
        ("Processes", if processes > 0 { count(processes) } else { String::new() }),
        ("Hosts", hosts(analysis)),
        ("Start", local_time(job.start)),
        ("End", local_time(job.end)),
        ("Run time", duration(job.run_time())),
        ("Command", text::shorten(&text::command_line(&job.command.arguments), 2000, " … ")),
    ]);
    let given = crate::summary::allocation_facts(&job.allocation).into_iter();
    all.splice(1..1, given.map(|(name, fact)| (name.into(), fact)));
    all
}

fn hosts(analysis: &Analysis) -> String {
    match analysis.hosts.len() {
        0 => String::new(),
        _ => some_of(analysis.hosts.iter().map(|host| name(host.as_bytes()))),
    }
}

fn log_facts(log: &Log, analysis: &Analysis) -> Vec<Fact> {
    let mut all = facts([
        (
            "Log",
            name(log.path.file_name().unwrap_or_default().as_bytes())
                + &crate::summary::other_logs(&log.profile),
        ),
        (
            "Size",
            log.path
                .metadata()
                .ok()
                .filter(|of| of.is_file() && log.profile.steps.is_empty())
                .map_or(String::new(), |of| bytes(of.len())),
        ),
        ("Written by", log.origin.as_ref().map_or("iolens".into(), Origin::title)),
        ("Records", count(log.profile.records.len() as u64)),
    ]);
    if let Some(origin) = &log.origin {
        all.push(("Compression".into(), origin.compression.into()));
        let metadata = origin.metadata.iter().take(MOST_METADATA);
        all.extend(metadata.map(|(key, value)| ("Metadata".into(), format!("{key}={value}"))));
    }
    all.extend(analysis.excluded.iter().map(|(&layer, of)| {
        let [read, written] = [Counter::BytesRead, Counter::BytesWritten].map(|c| bytes(of[c]));
        let time = duration(of.io_time());
        let fact = format!("{} read {read} and wrote {written}, taking {time}", title(layer));
        ("Excluded files".into(), fact)
    }));
    all
}

fn modules(origin: &Origin) -> Table {
    let row = |module: &ModuleUse| {
        let state = match (module.skipped, module.incomplete) {
            (true, _) => "not read",
            (_, true) => "incomplete",
            _ => "complete",
        };
        vec![module.name.clone(), state.into(), module.version.to_string(), bytes(module.size)]
    };
    Table::new(&["Module", "State"], &["Version", "Compressed"], origin.modules.iter().map(row))
}
