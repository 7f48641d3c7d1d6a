//! Asking Slurm, and steps of our own: one task on each node of a running Slurm job, beside the job's own steps.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use recorder::settings::{Environment, Settings};

/// The variables that say which cluster is meant. Slurm's others would be taken for options.
const CLUSTER: [&str; 5] =
    ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_WORKING_CLUSTER", "SLURM_JWT"];
const OPTIONS: [&str; 7] = ["SLURM", "_SLURM", "SRUN_", "SQUEUE_", "PYXIS_", "PMI", "LD_PRELOAD"];

/// It takes nothing from the job's other steps, and ends only when all of its tasks have.
const MANNERS: &str = "--overlap --ntasks-per-node=1 --cpus-per-task=1 --mem=0 --cpu-bind=none \
    --mpi=none --export=ALL --chdir=/ --job-name=iolens --prolog=none --epilog=none --no-kill \
    --kill-on-bad-exit=0 --wait=0 --quiet";

/// Nodes that one step can span.
pub struct Nodes {
    /// How many.
    pub count: usize,
    options: Vec<String>,
}

fn slurm(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if OPTIONS.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
            && !CLUSTER.iter().any(|&kept| name == kept)
        {
            command.env_remove(name);
        }
    }
    command
}

/// What one of Slurm's commands prints; none if it is not there or fails.
pub fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = slurm(program).args(arguments).stderr(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

impl Nodes {
    /// Those of a running job, by its components.
    pub fn of_job(job: &str) -> Vec<Nodes> {
        let listing = ask("squeue", &["--noheader", "--states=R", "--format=%i %A %D", "-j", job]);
        let component = |line: &str| {
            let [shown, id, count] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let options = match shown.split_once('+') {
                Some((leader, at)) => {
                    vec![format!("--jobid={leader}"), format!("--het-group={at}")]
                }
                // An array's first element has the id by which the whole array is listed.
                None if shown.contains('_') && id != job && shown != job => return None,
                None => vec![format!("--jobid={id}")],
            };
            Some(Nodes { count: count.parse().ok()?, options })
        };
        listing.unwrap_or_default().lines().filter_map(component).collect()
    }

    /// Those of a step; none if it is heterogeneous, of which only one component is shown.
    pub fn of_step(job: &str, step: &str) -> Option<Nodes> {
        let line = ask("scontrol", &["--oneliner", "show", "step", &format!("{job}.{step}")])?;
        let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name));
        if field("StepId=")?.contains('+') || env::var_os("SLURM_HET_SIZE").is_some() {
            return None;
        }
        let options = vec![format!("--jobid={job}"), format!("--nodelist={}", field("NodeList=")?)];
        Some(Nodes { count: field("Nodes=")?.parse().ok()?, options })
    }

    /// The `srun` that runs this command, with the arguments that are added, on each of them.
    pub fn iolens(&self) -> Command {
        let mut command = slurm("srun");
        command.args(&self.options).args(MANNERS.split(' '));
        command.args([format!("--nodes={}", self.count), format!("--ntasks={}", self.count)]);
        // The step starts in `/`, where a relative spool would be another.
        if env::var_os("IOLENS_SPOOL_DIR").is_some_and(|spool| !spool.is_empty())
            && let Some(spool) = Settings::read(&Environment::current()).spool_dir
        {
            command.env("IOLENS_SPOOL_DIR", OsStr::from_bytes(&spool));
        }
        command.arg(env::current_exe().unwrap_or_else(|_| "iolens".into()));
        command
    }
}
