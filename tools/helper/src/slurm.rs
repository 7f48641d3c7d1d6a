//! Asking Slurm, and steps of our own: one task on each node of a running Slurm job, beside the
//! job's own steps.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use job::settings::{Environment, Settings};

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
    /// Those that name the job, and what the step asks of it.
    options: Vec<String>,
    /// Their names, unless they are all of the job's.
    list: Option<String>,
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

/// A count as Slurm prints it, which for 1,536 is `1.50K`.
fn number(text: &str) -> Option<usize> {
    let (digits, unit) = text.strip_suffix('K').map_or((text, 1.0), |digits| (digits, 1024.0));
    Some((digits.parse::<f64>().ok()? * unit).round() as usize)
}

/// The names in a list such as `node[1-3],other`.
fn hosts(list: &str) -> BTreeSet<String> {
    let names = ask("scontrol", &["show", "hostnames", list]).unwrap_or_default();
    names.lines().map(String::from).collect()
}

/// The lists of nodes in a job's details, by the number of GPUs that it has on each.
fn gpus_by_node(details: &str) -> BTreeMap<u32, Vec<String>> {
    // As in `gpu:a100:2(IDX:0,2)`.
    let count = |entry: &str| {
        let name = entry.split('(').next()?.strip_prefix("gpu:")?;
        name.rsplit(':').next()?.parse::<u32>().ok()
    };
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for nodes in details.split(" Nodes=").skip(1) {
        let mut words = nodes.split(' ');
        let list = words.next().unwrap_or_default();
        let gres = words.find_map(|word| word.strip_prefix("GRES=")).unwrap_or_default();
        lists.entry(gres.split(',').filter_map(count).sum()).or_default().push(list.into());
    }
    lists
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
            Some(Nodes { count: number(count)?, options, list: None }.by_gpus(id))
        };
        listing.unwrap_or_default().lines().filter_map(component).flatten().collect()
    }

    /// Those of a step; none if it is heterogeneous, of which only one component is shown.
    pub fn of_step(job: &str, step: &str) -> Option<Vec<Nodes>> {
        let line = ask("scontrol", &["--oneliner", "show", "step", &format!("{job}.{step}")])?;
        let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name));
        if field("StepId=")?.contains('+') || env::var_os("SLURM_HET_SIZE").is_some() {
            return None;
        }
        let (options, list) = (vec![format!("--jobid={job}")], Some(field("NodeList=")?.into()));
        Some(Nodes { count: number(field("Nodes=")?)?, options, list }.by_gpus(job))
    }

    /// Divided by how many GPUs the `job` has on each, and asking for just those. A step that says
    /// nothing repeats the job's request, which for its one task a node is too little or too much.
    fn by_gpus(self, job: &str) -> Vec<Nodes> {
        let details = ask("scontrol", &["--oneliner", "--details", "show", "job", job]);
        let is_its = |line: &&str| line.split(' ').next() == Some(&format!("JobId={job}"));
        let lists = gpus_by_node(details.unwrap_or_default().lines().find(is_its).unwrap_or(""));
        let asking = |gpus: u32| {
            let gres = if gpus == 0 { "--gres=none".into() } else { format!("--gres=gpu:{gpus}") };
            [&self.options[..], &[gres]].concat()
        };
        match lists.keys().collect::<Vec<_>>()[..] {
            [] | [0] => return vec![self],
            [&gpus] => return vec![Nodes { options: asking(gpus), ..self }],
            _ => {}
        }
        let own = self.list.as_deref().map(hosts);
        let group = |(&gpus, own_lists): (&u32, &Vec<String>)| {
            let mut names = hosts(&own_lists.join(","));
            names.retain(|name| own.as_ref().is_none_or(|own| own.contains(name)));
            let (count, list) = (names.len(), Vec::from_iter(names).join(","));
            // Slurm checks the request against a node that is merely not on the list, too.
            let others = lists.iter().filter(|&(&other, _)| other != gpus).flat_map(|(_, it)| it);
            let others = others.map(String::as_str).collect::<Vec<_>>().join(",");
            let options = [asking(gpus), vec![format!("--exclude={others}")]].concat();
            (count > 0).then_some(Nodes { count, options, list: Some(list) })
        };
        let groups: Vec<_> = lists.iter().filter_map(group).collect();
        let has_all = groups.iter().map(|group| group.count).sum::<usize>() == self.count;
        if has_all { groups } else { vec![self] }
    }

    /// The `srun` that runs this command, with the arguments that are added, on each of them.
    pub fn iolens(&self) -> Command {
        let mut command = slurm("srun");
        command.args(&self.options).args(MANNERS.split(' '));
        command.args(self.list.iter().map(|list| format!("--nodelist={list}")));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_nodes_gpus_are_summed_over_their_types() {
        let details = "JobId=3 NumNodes=4 JOB_GRES=gpu:7   Nodes=a[1-2] CPU_IDs=0 Mem=0 \
            GRES=gpu:a100:2(IDX:0,2),nic:1(IDX:0),gpu:v100:1(IDX:3)   Nodes=b CPU_IDs=0 \
            GRES=gpu:1(IDX:0)   Nodes=c CPU_IDs=0 GRES= MinCPUsNode=1";
        let expected = [(0, "c"), (1, "b"), (3, "a[1-2]")].map(|(n, list)| (n, vec![list.into()]));
        assert_eq!(gpus_by_node(details), expected.into());
    }

    #[test]
    fn counts_in_units_of_1024_are_understood() {
        assert_eq!(["7", "1K", "1.50K", "x"].map(number), [Some(7), Some(1024), Some(1536), None]);
    }
}
