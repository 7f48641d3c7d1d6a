//! What schedulers and launchers say in the environment.

use alloc::format;
use alloc::vec::Vec;

use logfile::{Rank, Scheduler};
use serde::Serialize;

use crate::settings::Environment;

/// Slurm numbers its batch, extern and interactive steps from here up.
const SPECIAL_STEPS: u32 = 0xffff_fff0;
/// Open MPI 4 draws this at random for each launch.
pub const OPEN_MPI_SECRET: &str = "OMPI_MCA_orte_precondition_transports";
/// So does Intel MPI with this.
const INTEL_MPI_ID: &str = "I_MPI_HYDRA_UUID";

/// The scheduler's name for the job, if it has one. Flux comes first, since it runs inside others.
pub fn scheduler(env: &Environment) -> Option<Scheduler> {
    const SCHEDULERS: [(&str, &str, &str); 5] = [
        ("flux", "FLUX_JOB_ID", ""),
        // A batch script is no job of its own instance.
        ("flux", "FLUX_ENCLOSING_ID", ""),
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
        // `mpirun` starts its daemons on other nodes as a step, and its own node's ranks outside
        // it.
        let signs = ["OMPI_COMM_WORLD_RANK", "HYDI_CONTROL_FD", INTEL_MPI_ID];
        let under_mpirun = signs.iter().any(|sign| env.get(sign).is_some());
        Some(Scheduler {
            name: name.into(),
            cluster: env.text(cluster).unwrap_or_default(),
            job_id,
            restart: of_slurm("SLURM_RESTART_COUNT").unwrap_or(0),
            step: of_slurm("SLURM_STEP_ID").filter(|&step| step < SPECIAL_STEPS && !under_mpirun),
        })
    })
}

/// What tells a run of the `scheduler`'s job from others with its id. PBS and LSF rerun a job under
/// the same id, and Flux's ids hold only within one instance.
pub fn instance(env: &Environment, scheduler: Option<&Scheduler>) -> Vec<u8> {
    let names: &[&str] = match scheduler.map(|scheduler| &scheduler.name[..]) {
        Some("pbs") => &["PBS_JOBCOOKIE"],
        Some("lsf") => &["LSB_JOBPID"],
        // The address of an instance differs from node to node, but a batch script has only one.
        Some("flux") if env.get("FLUX_JOB_ID").is_none() => &["FLUX_URI"],
        Some("flux") => &["FLUX_JOB_ID_PATH", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"],
        _ => &[],
    };
    values(env, names)
}

/// The values of those of the variables that are set, as one text.
pub fn values(env: &Environment, names: &[&str]) -> Vec<u8> {
    names.iter().filter_map(|name| env.get(name)).collect::<Vec<_>>().join(&0)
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
    let (host, uid) = (sys::host(), sys::uid());
    let hosts = [&host[..]].into_iter().chain(host.split_once('.').map(|(short, _)| short));
    let folders = hosts.map(|host| [base, format!("/ompi.{host}.{uid}").as_bytes()].concat());
    folders.filter(|folder| folder.starts_with(b"/")).collect()
}

/// Whether this may be srun's prolog or epilog, which has the step's id but is none of its tasks.
pub fn is_script_of_srun(env: &Environment) -> bool {
    env.get("SLURM_SCRIPT_CONTEXT").is_some_and(|context| context.ends_with(b"_srun"))
        && is_step(env)
}

/// Whether the variables are those of a step that srun has started.
pub fn is_step(env: &Environment) -> bool {
    env.number("SLURM_STEP_ID").is_some_and(|step| step < SPECIAL_STEPS)
}

/// Whether the process `pid` is a task's prolog or epilog, which has all the task's variables. The task
/// inherits the prolog's too, but while that runs, the task's process is still Slurm's daemon.
pub fn is_script_of_task(env: &Environment, pid: u32) -> bool {
    let is_unstarted = |task| {
        let name = sys::dir::read_system_file(&format!("/proc/{task}/comm"), 32);
        name.starts_with(b"slurmstepd")
    };
    match env.get("SLURM_SCRIPT_CONTEXT") {
        Some(b"epilog_task") => true,
        Some(b"prolog_task") => {
            env.number("SLURM_TASK_PID").is_some_and(|it| it != pid && is_unstarted(it))
        }
        _ => false,
    }
}

/// The variables by which a launcher tells a rank who it is.
struct Launcher {
    /// Must be set besides the rank, where the rank's variable alone is no sure sign.
    sign: Option<&'static str>,
    rank: &'static str,
    size: &'static [&'static str],
    local_size: &'static [&'static str],
    naming: Naming,
}

/// How a launcher's launches are told apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// By these variables, which are the same on all ranks.
    Variables(&'static [&'static str]),
    OpenMpi,
    /// By Intel's id, or else by nothing that the ranks are told.
    Hydra,
    Torchrun,
    /// By the address at which the ranks of `torch.distributed` meet.
    Distributed,
}

/// Innermost first: each may be started by those after it, whose variables it passes on.
const LAUNCHERS: [Launcher; 10] = [
    Launcher {
        sign: Some("TORCHELASTIC_RUN_ID"),
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_size: &["LOCAL_WORLD_SIZE"],
        naming: Naming::Torchrun,
    },
    // DeepSpeed, and whatever else sets the variables that `torch.distributed` reads.
    Launcher {
        sign: Some("WORLD_SIZE"),
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_size: &["LOCAL_WORLD_SIZE", "LOCAL_SIZE"],
        naming: Naming::Distributed,
    },
    Launcher {
        sign: None,
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_size: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
        naming: Naming::OpenMpi,
    },
    Launcher {
        sign: Some("MPI_LOCALNRANKS"),
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_size: &["MPI_LOCALNRANKS"],
        naming: Naming::Hydra,
    },
    // Hydra with `-pmi-port`.
    Launcher {
        sign: Some("MPI_LOCALNRANKS"),
        rank: "PMI_ID",
        size: &[],
        local_size: &[],
        naming: Naming::Hydra,
    },
    Launcher {
        sign: None,
        rank: "PALS_RANKID",
        size: &["PMI_SIZE"],
        local_size: &["PALS_LOCAL_SIZE"],
        naming: Naming::Variables(&["PALS_APID"]),
    },
    Launcher {
        sign: None,
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        local_size: &[],
        naming: Naming::Variables(&["FLUX_JOB_ID"]),
    },
    Launcher {
        sign: Some("SLURM_STEP_NUM_TASKS"),
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS"],
        local_size: &["SLURM_STEP_TASKS_PER_NODE"],
        naming: Naming::Variables(&["SLURM_STEP_ID"]),
    },
    Launcher {
        sign: Some("PMIX_NAMESPACE"),
        rank: "PMIX_RANK",
        size: &["PMI_SIZE", "SLURM_NTASKS"],
        local_size: &[],
        naming: Naming::Variables(&["PMIX_NAMESPACE"]),
    },
    // MPICH's gforker, which starts all ranks on its own node.
    Launcher {
        sign: Some("MPI_APPNUM"),
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_size: &["PMI_SIZE"],
        naming: Naming::Hydra,
    },
];

/// One start of a set of ranks, as one of them sees it.
#[derive(Serialize)]
pub struct Launch {
    pub rank: Rank,
    pub ranks: u32,
    /// Whether that number was told, and so is the same for all of them.
    pub is_sized: bool,
    pub one_node: bool,
    /// The values of the variables that name it.
    pub names: Vec<u8>,
    /// Its row of [`LAUNCHERS`].
    launcher: usize,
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
            // MPICH passes on the id of an Intel launch that it runs in.
            Naming::Hydra if env.get("HYDI_CONTROL_FD").is_some() => &[],
            Naming::Hydra => &[INTEL_MPI_ID],
            Naming::Distributed => &["MASTER_ADDR", "MASTER_PORT"],
            Naming::Torchrun => &["TORCHELASTIC_RUN_ID"],
        };
        let launch = Launch {
            rank: Rank(rank),
            ranks: size.unwrap_or(0).max(rank.saturating_add(1)),
            is_sized: size.is_some(),
            one_node: size == Some(1),
            names: values(env, names),
            launcher: row,
        };
        // Scripts also copy these variables from another launcher's, or set them for all it starts.
        let is_own_launch = || match launch.outer(env).filter(|outer| outer.ranks > 1) {
            Some(outer) => launch.ranks > outer.ranks && env.get("LOCAL_RANK").is_some(),
            None => launch.ranks > 1,
        };
        if launcher.naming == Naming::Distributed
            && !(size.is_some_and(|size| rank < size && size <= logfile::RANK_LIMIT)
                && env.get("TORCHELASTIC_RUN_ID").is_none()
                && is_own_launch())
        {
            return None;
        }
        let one_node = launch.one_node || size.is_some() && size == launch.local_size(env);
        Some(Launch { one_node, ..launch })
    })
}

impl Launch {
    fn local_size(&self, env: &Environment) -> Option<u32> {
        LAUNCHERS[self.launcher].local_size.iter().find_map(|name| env.number(name))
    }

    /// About how many nodes it has, if that is told. Each is taken to have as many ranks as this
    /// one.
    pub fn nodes(&self, env: &Environment) -> Option<u32> {
        let here = self.local_size(env).filter(|&here| here > 0);
        let told = || env.number("FLUX_JOB_NNODES").or(env.number("SLURM_STEP_NUM_NODES"));
        let nodes = here.map(|here| self.ranks.div_ceil(here)).or_else(told)?;
        Some(nodes.min(self.ranks).min(env.number("SLURM_JOB_NUM_NODES").unwrap_or(u32::MAX)))
    }

    /// The launch that this one's launcher is a rank of.
    pub fn outer(&self, env: &Environment) -> Option<Launch> {
        first_from(self.launcher + 1, env)
    }

    pub fn naming(&self) -> Naming {
        LAUNCHERS[self.launcher].naming
    }

    /// The variable that holds the rank.
    pub fn rank_variable(&self) -> &'static str {
        LAUNCHERS[self.launcher].rank
    }

    /// Whether it runs on this node alone, or at least meets at an address that no other can reach.
    pub fn seems_local(&self, env: &Environment) -> bool {
        let is_loopback = |host: &[u8]| host.starts_with(b"127.") || host == b"localhost";
        self.one_node
            || self.local_size(env).is_none() && env.get("MASTER_ADDR").is_none_or(is_loopback)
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
    fn rank_and_world_size_count_only_where_they_divide_the_outer_launch_further() {
        assert_eq!(seen(&["RANK=5", "WORLD_SIZE=8", "LOCAL_RANK=1"]).0, Some((5, 8)));
        assert_eq!(seen(&["RANK=0", "WORLD_SIZE=2", "LOCAL_RANK=0"]).0, Some((1, 2)));
        assert_eq!(seen(&["RANK=0", "WORLD_SIZE=8"]).0, Some((1, 2)));
        for odd in
            [["RANK=0", "WORLD_SIZE=1"], ["RANK=4", "WORLD_SIZE=4"], ["RANK=0", "WORLD_SIZE=x"]]
        {
            assert!(innermost(&Environment::of(&odd)).is_none());
        }
    }

    #[test]
    fn a_batch_script_is_no_launch() {
        let env = Environment::of(&["SLURM_JOB_ID=7", "SLURM_PROCID=0", "SLURM_NTASKS=4"]);
        assert!(innermost(&env).is_none());
    }
}
