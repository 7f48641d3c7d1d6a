//! What a scheduler's variables say that a job was given.

use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Allocation, Scheduler};
use secrets::Secrets;

use crate::settings::Environment;

/// The most bytes of a text. Each process of the job carries them in its environment.
const LONGEST: usize = 512;

/// The allocation of the job of `scheduler`, with its secrets masked.
pub fn read(env: &Environment, scheduler: &Scheduler, secrets: &mut Secrets) -> Allocation {
    let text = |name| env.text(name).unwrap_or_default();
    let named = |[account, partition, name]: [&'static str; 3], rest| Allocation {
        account: text(account),
        partition: text(partition),
        name: text(name),
        ..rest
    };
    let mut allocation = match &scheduler.name[..] {
        "slurm" => {
            named(["SLURM_JOB_ACCOUNT", "SLURM_JOB_PARTITION", "SLURM_JOB_NAME"], of_slurm(env))
        }
        "pbs" => {
            let nodes = env.number("PBS_NUM_NODES").unwrap_or(0);
            named(
                ["PBS_ACCOUNT", "PBS_QUEUE", "PBS_JOBNAME"],
                Allocation { nodes, ..<_>::default() },
            )
        }
        "lsf" => named(["LSB_PROJECT_NAME", "LSB_QUEUE", "LSB_JOBNAME"], of_lsf(env)),
        _ => {
            let nodes = env.number("FLUX_JOB_NNODES").unwrap_or(0);
            Allocation { name: text("FLUX_JOB_NAME"), nodes, ..Allocation::default() }
        }
    };
    // A part of a list would pass for the whole.
    if allocation.node_list.len() > LONGEST {
        allocation.node_list.clear();
    }
    allocation.mask(secrets);
    for text in allocation.texts() {
        let end = (0..=LONGEST.min(text.len())).rfind(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
    }
    allocation
}

fn of_slurm(env: &Environment) -> Allocation {
    let node_list = env.text("SLURM_JOB_NODELIST").unwrap_or_default();
    // In a step, some versions give the step's nodes for the job's number of them.
    let nodes = count_hosts(&node_list).max(env.number("SLURM_JOB_NUM_NODES").unwrap_or(0));
    let step_nodes = env.number("SLURM_STEP_NUM_NODES").filter(|_| crate::launch::is_step(env));
    let here = env.number("SLURM_GPUS_ON_NODE");
    // A step's tasks get these from the batch script. In them, the count on this node is the step's.
    let of_job = count_entries(env, "SLURM_JOB_GPUS").or(here);
    let per_node = count_requested(env, "SLURM_GPUS_PER_NODE").or(of_job).unwrap_or(0);
    let gpus = count_requested(env, "SLURM_GPUS").unwrap_or(per_node.saturating_mul(nodes));
    let step_nodes = step_nodes.unwrap_or(0);
    let step_gpus = count_entries(env, "SLURM_STEP_GPUS").unwrap_or(0).saturating_mul(step_nodes);
    Allocation {
        node_list,
        nodes,
        gpus,
        step_nodes,
        step_gpus: step_gpus.min(gpus),
        ..<_>::default()
    }
}

fn of_lsf(env: &Environment) -> Allocation {
    // Each host is followed by its number of slots.
    let slots = env.text("LSB_MCPU_HOSTS").unwrap_or_default();
    let mut hosts: Vec<&str> = slots.split_whitespace().step_by(2).collect();
    hosts.dedup();
    let nodes = hosts.len() as u32;
    let gpus = count_entries(env, "CUDA_VISIBLE_DEVICES_ORIG").unwrap_or(0).saturating_mul(nodes);
    Allocation { node_list: hosts.join(","), nodes, gpus, ..Allocation::default() }
}

/// The length of a list such as `0,1,3`.
fn count_entries(env: &Environment, name: &str) -> Option<u32> {
    Some(env.get(name)?.split(|&byte| byte == b',').count() as u32)
}

/// The sum of a request such as `4` or `a100:2,v100:1`.
fn count_requested(env: &Environment, name: &str) -> Option<u32> {
    let request: String = env.text(name)?;
    let mut counts = request.split(',').map(|part| part.rsplit(':').next()?.parse::<u32>().ok());
    counts.try_fold(0u32, |sum, count| sum.checked_add(count?))
}

/// The number of hosts in a list such as `login,r[1-2]n[01-04,07]`; zero if it is no such list.
fn count_hosts(list: &str) -> u32 {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    let count = || {
        let (mut earlier, mut current) = (0u32, 1u32);
        // The pieces lie outside brackets and inside them in turn.
        for (index, piece) in list.split(['[', ']']).enumerate() {
            if index % 2 == 1 {
                let hosts = piece.split(',').try_fold(0u32, |sum, it| sum.checked_add(range(it)?));
                current = current.checked_mul(hosts?)?;
            } else {
                for _ in piece.matches(',') {
                    earlier = earlier.checked_add(core::mem::replace(&mut current, 1))?;
                }
            }
        }
        earlier.checked_add(current)
    };
    count().filter(|_| !list.is_empty()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_hosts_is_counted_and_not_expanded() {
        let lists = ["", "a", "a,b", "n[01-04,07]", "login,r[1-2]n[01-03],z", "n[4-1]", "n[x]"];
        assert_eq!(lists.map(count_hosts), [0, 1, 2, 5, 8, 0, 0]);
    }
}
