//! Which scheduler there is, and whether it takes the spool away with the job.
//!
//! Slurm's files are read, since `scontrol` would wait for a controller that may be down.

use std::env;
use std::path::{Path, PathBuf};

use job::settings::Environment;

use super::{Finding, Fine, Note, program, read_text, spool};

/// Where Slurm's builds look for their configuration; the last is a configless node's copy.
const SLURM_CONF: [&str; 4] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];

pub fn check(spool: Option<&Path>) -> Vec<Finding> {
    let commands = [("slurm", "srun"), ("pbs", "qsub"), ("lsf", "bsub"), ("flux", "flux")];
    let installed = commands.into_iter().find(|(_, command)| program(command).is_some());
    let what = match (job::scheduler(&Environment::current()), installed) {
        (Some(job), _) => {
            format!("{}: logs get this job's id, {}", job.name, text::escape(job.job_id.as_bytes()))
        }
        (None, Some((name, _))) => {
            format!("{name}, outside a job; to check a compute node, run this in one")
        }
        (None, None) => "none found; logs are named by process id".into(),
    };
    let mut findings = vec![Fine(what)];
    let named = env::var_os("SLURM_CONF").map(PathBuf::from);
    let conf = named.or_else(|| SLURM_CONF.iter().map(PathBuf::from).find(|file| file.exists()));
    let private = conf.iter().flat_map(|conf| private_folders(conf));
    let holding = private.into_iter().find(|folder| spool.is_some_and(|s| s.starts_with(folder)));
    findings.extend(holding.map(|folder| {
        Note(
            format!(
                "Slurm's job_container/tmpfs deletes {} with each job, and so what a kill leaves \
                 in the spool",
                text::path(&folder)
            ),
            format!("start steps with `iolens srun`, or {}, outside those folders", spool::LASTING),
        )
    }));
    findings
}

/// The folders of which each job gets a copy of its own.
fn private_folders(conf: &Path) -> Vec<PathBuf> {
    let is_on = pairs(conf, 0).iter().any(|(key, value)| {
        matches!(&key[..], "jobcontainertype" | "namespacetype") && value.ends_with("tmpfs")
    });
    let own = pairs(&conf.with_file_name("job_container.conf"), 0);
    let mut lists: Vec<_> =
        own.iter().filter(|(key, _)| key == "dirs").map(|(_, v)| &v[..]).collect();
    if lists.is_empty() {
        lists.push("/tmp,/dev/shm");
    }
    lists.iter().filter(|_| is_on).flat_map(|list| list.split(',')).map(PathBuf::from).collect()
}

/// The `Key=value` pairs of one of Slurm's files and those it includes, with keys in lower case.
fn pairs(file: &Path, depth: u32) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for line in read_text(file).lines() {
        let line = line.split('#').next().unwrap_or_default().replace('=', " = ");
        match &line.split_whitespace().collect::<Vec<_>>()[..] {
            [verb, name] if verb.eq_ignore_ascii_case("include") && depth < 8 => {
                found.extend(pairs(&file.with_file_name("").join(name), depth + 1));
            }
            words => found.extend(
                (words.windows(3).filter(|three| three[1] == "="))
                    .map(|three| (three[0].to_lowercase(), three[2].trim_matches('"').into())),
            ),
        }
    }
    found
}
