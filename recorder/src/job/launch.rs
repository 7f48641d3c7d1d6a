//! What schedulers and launchers say in the environment.

use alloc::format;
use alloc::vec::Vec;

use logfile::{NANOS_PER_SECOND, Nanos, Rank, Scheduler, WallTime};
use serde::Serialize;

use super::agent::Agent;
use crate::settings::Environment;

/// Slurm numbers its batch, extern and interactive steps from here up.
const SPECIAL_STEPS: u32 = 0xffff_fff0;
/// Open MPI 4 draws this at random for each launch.
const OPEN_MPI_SECRET: &str = "OMPI_MCA_orte_precondition_transports";
/// How long `mpirun` may take from starting its first agent to starting its last.
const AGENTS_SPREAD: Nanos = 120 * NANOS_PER_SECOND;
/// An id of this length, such as the UUID that `torchrun` makes, is not used twice.
const RANDOM_ID: usize = 32;

/// The scheduler's name for the job, if it has one. Flux comes first, since it runs inside others.
pub fn scheduler(env: &Environment) -> Option<Scheduler> {
    const SCHEDULERS: [(&str, &str, &str); 4] = [
        ("flux", "FLUX_JOB_ID", ""),
        ("slurm", "SLURM_JOB_ID", "SLURM_CLUSTER_NAME"),
        ("pbs", "PBS_JOBID", ""),
        ("lsf", "LSB_JOBID", "LSF_CLUSTER_NAME"),
    ];
    SCHEDULERS.iter().find_map(|&(name, id, cluster)| {
        let mut job_id = env.text(id)?;
        // The elements of an LSF array share an id.
        if let Some(index @ 1..) = env.number("LSB_JOBINDEX").filter(|_| name == "lsf") {
            job_id += &format!("[{index}]");
        }
        let of_slurm = |variable| env.number(variable).filter(|_| name == "slurm");
        // `mpirun` starts its daemons on other nodes as a step, and its own node's ranks outside it.
        let under_mpirun = env.get("OMPI_COMM_WORLD_RANK").or(env.get("HYDI_CONTROL_FD")).is_some();
        Some(Scheduler {
            name: name.into(),
            cluster: env.text(cluster).unwrap_or_default(),
            job_id,
            restart: of_slurm("SLURM_RESTART_COUNT").unwrap_or(0),
            step: of_slurm("SLURM_STEP_ID").filter(|&step| step < SPECIAL_STEPS && !under_mpirun),
        })
    })
}

/// The folders in which the launcher and MPI keep their own files.
pub fn session_folders(env: &Environment) -> Vec<Vec<u8>> {
    // PMIx's may also be a folder that is not the launch's alone, such as `/tmp`.
    let is_session = |path: &&[u8]| {
        let stems = ["ompi.", "prte.", "prterun.", "dvm.", "pmix."];
        stems.iter().any(|stem| super::command::base_name(path).starts_with(stem.as_bytes()))
    };
    let open_mpi = ["OMPI_MCA_orte_jobfam_session_dir", "OMPI_FILE_LOCATION"].map(|n| env.get(n));
    let pmix = env.get("PMIX_SERVER_TMPDIR").filter(is_session);
    let named: Vec<_> = open_mpi.into_iter().chain([pmix]).flatten().map(<[u8]>::to_vec).collect();
    if named.is_empty() { unnamed_session_folders(env) } else { named }
}

/// Where Open MPI 5 keeps them if no launcher has named a folder. It may drop the host's domain.
fn unnamed_session_folders(env: &Environment) -> Vec<Vec<u8>> {
    let base = ["TMPDIR", "TEMP", "TMP"].iter().find_map(|name| env.get(name)).unwrap_or(b"/tmp");
    let (host, uid) = (crate::sys::host(), crate::sys::uid());
    let hosts = [&host[..]].into_iter().chain(host.split_once('.').map(|(short, _)| short));
    let folders = hosts.map(|host| [base, format!("/ompi.{host}.{uid}").as_bytes()].concat());
    folders.filter(|folder| folder.starts_with(b"/")).collect()
}

/// Whether this may be srun's prolog or epilog, which has the step's id but is none of its tasks.
pub fn is_script_of_srun(env: &Environment) -> bool {
    env.get("SLURM_SCRIPT_CONTEXT").is_some_and(|context| context.ends_with(b"_srun"))
        && env.number("SLURM_STEP_ID").is_some_and(|step| step < SPECIAL_STEPS)
}

/// The variables by which a launcher tells a rank who it is.
struct Launcher {
    /// Must be set besides the rank, where the rank's variable alone is no sure sign.
    sign: Option<&'static str>,
    rank: &'static str,
    size: &'static [&'static str],
    local_size: &'static str,
    naming: Naming,
}

/// How a launcher's launches are told apart.
#[derive(Clone, Copy)]
enum Naming {
    /// By these variables, which are the same on all ranks.
    Variables(&'static [&'static str]),
    OpenMpi,
    /// By nothing that the ranks are told, as under Hydra.
    Nameless,
    Torchrun,
}

/// Innermost first: each may be started by those after it, whose variables it passes on.
const LAUNCHERS: [Launcher; 9] = [
    Launcher {
        sign: Some("TORCHELASTIC_RUN_ID"),
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_size: "LOCAL_WORLD_SIZE",
        naming: Naming::Torchrun,
    },
    Launcher {
        sign: None,
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        naming: Naming::OpenMpi,
    },
    Launcher {
        sign: Some("MPI_LOCALNRANKS"),
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_size: "MPI_LOCALNRANKS",
        naming: Naming::Nameless,
    },
    // Hydra with `-pmi-port`.
    Launcher {
        sign: Some("MPI_LOCALNRANKS"),
        rank: "PMI_ID",
        size: &[],
        local_size: "",
        naming: Naming::Nameless,
    },
    Launcher {
        sign: None,
        rank: "PALS_RANKID",
        size: &["PMI_SIZE"],
        local_size: "PALS_LOCAL_SIZE",
        naming: Naming::Variables(&["PALS_APID"]),
    },
    Launcher {
        sign: None,
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        local_size: "",
        naming: Naming::Variables(&["FLUX_JOB_ID"]),
    },
    Launcher {
        sign: Some("SLURM_STEP_NUM_TASKS"),
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS"],
        local_size: "SLURM_STEP_TASKS_PER_NODE",
        naming: Naming::Variables(&["SLURM_STEP_ID"]),
    },
    Launcher {
        sign: Some("PMIX_NAMESPACE"),
        rank: "PMIX_RANK",
        size: &["PMI_SIZE", "SLURM_NTASKS"],
        local_size: "",
        naming: Naming::Variables(&["PMIX_NAMESPACE"]),
    },
    // MPICH's gforker, which starts all ranks on its own node.
    Launcher {
        sign: Some("MPI_APPNUM"),
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_size: "PMI_SIZE",
        naming: Naming::Nameless,
    },
];

/// One start of a set of ranks, as one of them sees it.
#[derive(Serialize)]
pub struct Launch {
    pub rank: Rank,
    pub ranks: u32,
    pub one_node: bool,
    /// The values of the variables that name it.
    names: Vec<Vec<u8>>,
    /// Its row of [`LAUNCHERS`].
    launcher: usize,
}

/// What a launch's ranks have in common, and no other launch that runs at the same time has.
pub struct Name {
    pub text: Vec<u8>,
    /// Whether it holds only within the scheduler's job. Other names stand alone, since a launcher
    /// that uses `ssh` may not bring the scheduler's variables to every node.
    pub within_job: bool,
    /// Where an earlier launch may have had the same: a time before which no rank of this one came.
    pub reused_before: Option<WallTime>,
    /// When the launch began, where its ranks may start long after that.
    pub began: Option<WallTime>,
}

/// The launch that this process is a rank of, if any.
pub fn innermost(env: &Environment) -> Option<Launch> {
    first_from(0, env)
}

fn first_from(row: usize, env: &Environment) -> Option<Launch> {
    LAUNCHERS.iter().enumerate().skip(row).find_map(|(row, launcher)| {
        if launcher.sign.is_some_and(|sign| env.get(sign).is_none()) {
            return None;
        }
        let rank = env.number(launcher.rank)?;
        let size = launcher.size.iter().find_map(|name| env.number(name));
        let names = match launcher.naming {
            Naming::Variables(names) => names,
            Naming::OpenMpi => &["PMIX_NAMESPACE", OPEN_MPI_SECRET],
            Naming::Nameless => &[],
            Naming::Torchrun => &["TORCHELASTIC_RUN_ID"],
        };
        Some(Launch {
            rank: Rank(rank),
            ranks: size.unwrap_or(0).max(rank.saturating_add(1)),
            one_node: size.is_some()
                && (size == Some(1) || size == env.number(launcher.local_size)),
            names: names.iter().filter_map(|name| env.get(name)).map(<[u8]>::to_vec).collect(),
            launcher: row,
        })
    })
}

impl Name {
    fn unique(text: Vec<u8>) -> Name {
        Name { text, within_job: false, reused_before: None, began: None }
    }

    fn within_job(text: Vec<u8>) -> Name {
        Name { within_job: true, ..Name::unique(text) }
    }

    /// No rank came more than `slack` before the agent on this node.
    fn reused(text: Vec<u8>, agent: Option<&Agent>, slack: Nanos) -> Name {
        let start = agent.map_or_else(crate::clock::wall, Agent::start);
        Name { reused_before: Some(WallTime(start.0.saturating_sub(slack))), ..Name::unique(text) }
    }
}

impl Launch {
    /// About how many nodes it has, if that is told. Each is taken to have as many ranks as this one.
    pub fn nodes(&self, env: &Environment) -> Option<u32> {
        let here = env.number(LAUNCHERS[self.launcher].local_size).filter(|&here| here > 0);
        let told = || env.number("FLUX_JOB_NNODES").or(env.number("SLURM_STEP_NUM_NODES"));
        let nodes = here.map(|here| self.ranks.div_ceil(here)).or_else(told)?;
        Some(nodes.min(self.ranks).min(env.number("SLURM_JOB_NUM_NODES").unwrap_or(u32::MAX)))
    }

    /// Its name. An elastic launch turns out here not to be bound to one node.
    pub fn name(&mut self, env: &Environment) -> Name {
        let (names, launcher) = (self.names.join(&0), &LAUNCHERS[self.launcher]);
        match launcher.naming {
            Naming::Variables(_) if !names.is_empty() => Name::within_job(names),
            Naming::Variables(_) | Naming::Nameless => self.name_by_agent(env, launcher.rank),
            Naming::Torchrun => self.name_of_torchrun(env, names),
            Naming::OpenMpi if env.get(OPEN_MPI_SECRET).is_some() => Name::unique(names),
            // Release 5 names it by `mpirun`'s host and process id, which in a container are the
            // same each time. Each node's server has a random port.
            Naming::OpenMpi => match env.get("PMIX_SERVER_URI2") {
                Some(server) if self.one_node => Name::unique([&names, server].join(&0)),
                _ if env.get("SLURM_JOB_ID").is_some() => Name::within_job(names),
                _ => Name::reused(names, Agent::that_set(launcher.rank).as_ref(), AGENTS_SPREAD),
            },
        }
    }

    /// Hydra passes the whole environment on, so a preloaded one is named by the library; failing
    /// that, its proxy has to serve.
    fn name_by_agent(&self, env: &Environment, rank_variable: &str) -> Name {
        if let Some(name) = env.get(super::LAUNCH_VARIABLE) {
            return Name::unique(name.to_vec());
        }
        let agent = env.number("PMI_FD").and_then(Agent::behind);
        let agent = agent.or_else(|| Agent::that_set(rank_variable));
        match (agent.as_ref().and_then(|agent| agent.option("--control-port")), agent) {
            (_, Some(agent)) if self.one_node => Name::unique(agent.identity()),
            (Some(port), agent) => Name::reused(port, agent.as_ref(), AGENTS_SPREAD),
            // The rank is in a container that hides the proxy.
            (None, agent) => {
                Name { within_job: true, ..Name::reused(Vec::new(), agent.as_ref(), AGENTS_SPREAD) }
            }
        }
    }

    /// It must outlast restarts of the workers, which may also change their ranks and their number.
    fn name_of_torchrun(&mut self, env: &Environment, id: Vec<u8>) -> Name {
        let agent = Agent::that_set("TORCHELASTIC_RUN_ID");
        let nodes = agent.as_ref().and_then(|agent| agent.option("--nnodes"));
        let nodes = nodes.as_deref().or(env.get("PET_NNODES")).unwrap_or_default();
        let bounds = || nodes.split(|&byte| byte == b':');
        let is_elastic = bounds().next() != bounds().next_back();
        self.one_node &= !is_elastic;

        // With an agent for each task of `srun` or `mpirun`, the workers are what that launch is for.
        let agents = env.number("GROUP_WORLD_SIZE");
        let is_carrier =
            |outer: &Launch| outer.ranks > 1 && (is_elastic || agents == Some(outer.ranks));
        let carrier = first_from(self.launcher + 1, env).filter(is_carrier);
        // The store of a worker, unlike an agent's, moves to another port at a restart.
        let store = ["MASTER_ADDR", "MASTER_PORT"].map(|name| env.get(name).unwrap_or_default());
        let has_store = env.get("TORCHELASTIC_USE_AGENT_STORE") == Some(b"True") && !is_elastic;
        let text = if has_store { [&id, store[0], store[1]].join(&0) } else { id.clone() };
        let name = match (carrier, &agent) {
            (Some(mut carrier), _) => carrier.name(env),
            (_, Some(agent)) if self.one_node => Name::unique(agent.identity()),
            // A node may join an elastic launch at any time, so no ticket is too old for it.
            _ if id.len() >= RANDOM_ID || is_elastic && id != b"none" => Name::within_job(text),
            // Workers start once all agents have met, so only the nodes' clocks need slack.
            _ => Name::reused(text, agent.as_ref(), NANOS_PER_SECOND),
        };
        Name { began: agent.as_ref().map(Agent::start), ..name }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: [&str; 4] =
        ["SLURM_JOB_ID=7", "SLURM_STEP_ID=2", "SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=2"];

    fn seen(extra: &[&str]) -> (Option<(u32, u32)>, Option<u32>) {
        let env = Environment::of(&[&STEP[..], extra].concat());
        (innermost(&env).map(|l| (l.rank.0, l.ranks)), scheduler(&env).and_then(|s| s.step))
    }

    #[test]
    fn the_innermost_launcher_names_the_rank() {
        assert_eq!(seen(&[]), (Some((1, 2)), Some(2)));
        assert_eq!(
            seen(&["OMPI_COMM_WORLD_RANK=5", "OMPI_COMM_WORLD_SIZE=8"]),
            (Some((5, 8)), None)
        );
        let torch = ["PMIX_RANK=1", "TORCHELASTIC_RUN_ID=a", "RANK=9", "WORLD_SIZE=16"];
        assert_eq!(seen(&torch), (Some((9, 16)), Some(2)));
        assert_eq!(seen(&["RANK=9"]).0, Some((1, 2)));
    }

    #[test]
    fn a_batch_script_is_no_launch() {
        let env = Environment::of(&["SLURM_JOB_ID=7", "SLURM_PROCID=0", "SLURM_NTASKS=4"]);
        assert!(innermost(&env).is_none());
    }
}
