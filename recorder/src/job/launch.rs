//! What schedulers and launchers say in the environment.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Rank, Scheduler};
use serde::Serialize;

use crate::settings::Environment;
use crate::sys::{self, dir};

/// Slurm numbers its batch, extern and interactive steps from here up.
const SPECIAL_STEPS: u32 = 0xffff_fff0;

/// The scheduler's name for the job, if it has one. Flux comes first, since it runs inside others.
pub fn scheduler(env: &Environment) -> Option<Scheduler> {
    const SCHEDULERS: [(&str, &str, &str); 4] = [
        ("flux", "FLUX_JOB_ID", ""),
        ("slurm", "SLURM_JOB_ID", "SLURM_CLUSTER_NAME"),
        ("pbs", "PBS_JOBID", ""),
        ("lsf", "LSB_JOBID", "LSF_CLUSTER_NAME"),
    ];
    SCHEDULERS.iter().find_map(|&(name, id, cluster)| {
        let job_id = env.text(id)?;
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

/// The variables by which a launcher tells a rank who it is.
struct Launcher {
    /// Must be set besides the rank, where the rank's variable alone is no sure sign.
    sign: Option<&'static str>,
    rank: &'static str,
    size: &'static [&'static str],
    local_size: &'static str,
    /// Those that are the same on all ranks, and differ between launches.
    names: &'static [&'static str],
}

/// Innermost first: each may be started by those after it, whose variables it passes on.
const LAUNCHERS: [Launcher; 7] = [
    Launcher {
        sign: Some("TORCHELASTIC_RUN_ID"),
        rank: "RANK",
        size: &["WORLD_SIZE"],
        local_size: "LOCAL_WORLD_SIZE",
        names: &["TORCHELASTIC_RUN_ID"],
    },
    Launcher {
        sign: None,
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        names: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    },
    Launcher {
        sign: Some("MPI_LOCALNRANKS"),
        rank: "PMI_RANK",
        size: &["PMI_SIZE"],
        local_size: "MPI_LOCALNRANKS",
        names: &[],
    },
    Launcher {
        sign: None,
        rank: "PALS_RANKID",
        size: &["PMI_SIZE"],
        local_size: "PALS_LOCAL_SIZE",
        names: &["PALS_APID"],
    },
    Launcher {
        sign: None,
        rank: "FLUX_TASK_RANK",
        size: &["FLUX_JOB_SIZE"],
        local_size: "",
        names: &["FLUX_JOB_ID"],
    },
    Launcher {
        sign: Some("SLURM_STEP_NUM_TASKS"),
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS"],
        local_size: "SLURM_STEP_TASKS_PER_NODE",
        names: &["SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT"],
    },
    Launcher {
        sign: Some("PMIX_NAMESPACE"),
        rank: "PMIX_RANK",
        size: &["PMI_SIZE", "SLURM_NTASKS"],
        local_size: "",
        names: &["PMIX_NAMESPACE"],
    },
];

/// One start of a set of ranks, as one of them sees it.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Launch {
    pub rank: Rank,
    pub ranks: u32,
    pub one_node: bool,
    names: Vec<Vec<u8>>,
}

/// The launch that this process is a rank of, if any.
pub fn innermost(env: &Environment) -> Option<Launch> {
    LAUNCHERS.iter().find_map(|launcher| {
        if launcher.sign.is_some_and(|sign| env.get(sign).is_none()) {
            return None;
        }
        let rank = env.number(launcher.rank)?;
        let size = launcher.size.iter().find_map(|name| env.number(name));
        let names = launcher.names.iter().filter_map(|name| env.get(name));
        Some(Launch {
            rank: Rank(rank),
            ranks: size.unwrap_or(0).max(rank.saturating_add(1)),
            one_node: size.is_some()
                && (size == Some(1) || size == env.number(launcher.local_size)),
            // torchrun's default id is no name.
            names: names.filter(|&name| name != b"none").map(<[u8]>::to_vec).collect(),
        })
    })
}

impl Launch {
    /// What tells this launch from every other, and is the same on all its ranks.
    pub fn name(&self, env: &Environment) -> Vec<u8> {
        if !self.names.is_empty() {
            return self.names.join(&0);
        }
        // Hydra names nothing. It passes the whole environment on, so a preloaded one is named by
        // the library; failing that, its proxy has to serve.
        match env.get(super::LAUNCH_VARIABLE) {
            Some(name) => name.to_vec(),
            None => self.name_by_agent(env).into_bytes(),
        }
    }

    fn name_by_agent(&self, env: &Environment) -> String {
        let agent = env.number("PMI_FD").and_then(peer_of).unwrap_or_else(|| {
            rustix::process::getppid().map_or(0, |pid| pid.as_raw_nonzero().get())
        });
        if self.one_node {
            let stat = dir::read_system_file(&format!("/proc/{agent}/stat"), 1024);
            let fields = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
            let started = fields.split(|&byte| byte == b' ').nth(20).unwrap_or_default();
            let boot = dir::read_system_file("/proc/sys/kernel/random/boot_id", 64);
            return format!("{agent} {started:?} {boot:?}");
        }
        let line = dir::read_system_file(&format!("/proc/{agent}/cmdline"), 4096);
        let mut words = line.split(|&byte| byte == 0).skip_while(|&word| word != b"--control-port");
        let master = (env.get("MASTER_ADDR"), env.get("MASTER_PORT"));
        // A port comes round again. Outside a scheduler's job, only the hour tells such launches
        // apart; one that starts across the hour may leave two logs, which is the lesser evil.
        let hour = crate::clock::wall().0 / (3600 * logfile::NANOS_PER_SECOND);
        format!("{:?} {master:?} {:?}", words.nth(1), scheduler(env).is_none().then_some(hour))
    }
}

/// The process at the other end of a local socket.
fn peer_of(fd: u32) -> Option<i32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET as usize, libc::SO_PEERCRED as usize);
    let arguments = [fd as usize, level, option, (&raw mut peer) as usize, (&raw mut len) as usize];
    // SAFETY: the call writes at most `len` bytes to `peer`.
    unsafe { sys::arch::syscall(libc::SYS_getsockopt, arguments) };
    (peer.pid > 0).then_some(peer.pid)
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
        assert_eq!(innermost(&env), None);
    }
}
