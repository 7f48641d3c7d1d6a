//! What a launch's ranks have in common and no other launch has. Where the launcher gives them no
//! such thing, the name comes with a [`Claim`] for an id link.

use alloc::vec::Vec;

use logfile::{NANOS_PER_SECOND, Nanos, WallTime};

use super::agent::Agent;
use super::launch::{Launch, Naming, OPEN_MPI_SECRET, values};
use super::launch_id::Claim;
use super::{LAUNCH_VARIABLE, hash};
use crate::settings::Environment;

/// How long `mpirun` may take from starting its first agent to starting its last.
const AGENTS_SPREAD: Nanos = 120 * NANOS_PER_SECOND;
/// How long the first rank of `torch.distributed` waits for the last.
const RANKS_SPREAD: Nanos = 1800 * NANOS_PER_SECOND;
/// An id of this length, such as the UUID that `torchrun` makes, is not used twice.
const RANDOM_ID: usize = 32;

/// A launch's name.
#[derive(Default)]
pub struct Name {
    pub text: Vec<u8>,
    /// Whether it holds only within the scheduler's job. Other names stand alone, since a launcher
    /// that uses `ssh` may not bring the scheduler's variables to every node.
    pub within_job: bool,
    /// Set where an earlier launch may have had the same.
    pub claim: Option<Claim>,
    /// Whether even a launch that runs at the same time may have it.
    pub is_ambiguous: bool,
    /// When the launch began, if all its ranks are bound to find the same time.
    pub began: Option<WallTime>,
}

impl Name {
    /// The name of `launch`. An elastic one turns out here not to be bound to one node.
    pub fn of(launch: &mut Launch, env: &Environment) -> Name {
        let names = launch.names.clone();
        match launch.naming() {
            Naming::Variables(_) if !names.is_empty() => Name::within_job(names),
            Naming::Hydra if !names.is_empty() => Name::unique(names),
            Naming::Variables(_) | Naming::Hydra => Name::by_agent(launch, env),
            Naming::Torchrun => Name::of_torchrun(launch, env, names),
            Naming::Distributed => match launch.outer(env).filter(|outer| outer.ranks > 1) {
                Some(mut carrier) => Name::of(&mut carrier, env),
                None => Name::by_rank(launch, names, RANKS_SPREAD),
            },
            Naming::OpenMpi if env.get(OPEN_MPI_SECRET).is_some() => Name::unique(names),
            Naming::OpenMpi => Name::of_open_mpi_5(launch, env, names),
        }
    }

    fn unique(text: Vec<u8>) -> Name {
        Name { text, ..Name::default() }
    }

    fn within_job(text: Vec<u8>) -> Name {
        Name { within_job: true, ..Name::unique(text) }
    }

    /// That of a launch whose only agent this is.
    fn after(agent: &Agent) -> Name {
        Name { began: Some(agent.start()), ..Name::unique(agent.identity()) }
    }

    /// One that may be reused, where `agent` has the same `position` in each launch.
    fn reused(launch: &Launch, text: Vec<u8>, agent: Option<&Agent>, position: u32) -> Name {
        let began = agent.map_or_else(sys::clock::wall, Agent::start);
        let holder = hash(&agent.map(Agent::identity));
        let (round, spread) =
            (if launch.is_sized { launch.ranks.into() } else { 0 }, AGENTS_SPREAD);
        let claim = Claim { round, position, holder, began, spread, ..Claim::default() };
        Name { claim: Some(claim), ..Name::unique(text) }
    }

    /// The same where the agent is hidden, or may be a shell that starts one launch after another.
    fn by_rank(launch: &Launch, text: Vec<u8>, spread: Nanos) -> Name {
        let first = Agent::first_with(launch.rank_variable());
        let name = Name::reused(launch, text, first.as_ref(), launch.rank.0);
        Name {
            claim: name.claim.map(|claim| Claim { spread, ..claim }),
            is_ambiguous: name.text.is_empty(),
            ..name
        }
    }

    /// It names a launch by `mpirun`'s host and process id, which in a container are the same each
    /// time. Each node's server has a random port, and its daemon's number.
    fn of_open_mpi_5(launch: &Launch, env: &Environment, names: Vec<u8>) -> Name {
        let server = env.text("PMIX_SERVER_URI2");
        let daemon = || server.as_ref()?.split(';').next()?.rsplit('.').next()?.parse().ok();
        if let Some(server) = server.as_ref().filter(|_| launch.one_node) {
            return Name::unique([&names, server.as_bytes()].join(&0));
        }
        let name = match Agent::that_set(launch.rank_variable()).zip(daemon()) {
            Some((agent, daemon)) => Name::reused(launch, names, Some(&agent), daemon),
            None => Name::by_rank(launch, names, AGENTS_SPREAD),
        };
        // Slurm starts the daemons, so all of them have its variables.
        Name { within_job: env.get("SLURM_JOB_ID").is_some(), ..name }
    }

    /// Hydra passes the whole environment on, so a preloaded one is named by the library; failing
    /// that, its proxy has to serve.
    fn by_agent(launch: &Launch, env: &Environment) -> Name {
        if let Some(name) = env.get(LAUNCH_VARIABLE) {
            return Name::unique(name.to_vec());
        }
        let agent = env.number("PMI_FD").and_then(Agent::behind);
        let agent = agent.or_else(|| Agent::that_set(launch.rank_variable()));
        let option = |name| agent.as_ref()?.option(name);
        let proxy = || str::from_utf8(&option("--proxy-id")?).ok()?.parse().ok();
        match (&agent, option("--control-port")) {
            (Some(agent), _) if launch.one_node => Name::after(agent),
            (_, Some(port)) => Name::reused(launch, port, agent.as_ref(), proxy().unwrap_or(0)),
            // The rank is in a container that hides the proxy.
            _ => Name { within_job: true, ..Name::by_rank(launch, Vec::new(), AGENTS_SPREAD) },
        }
    }

    /// It must outlast restarts of the workers, which may also change their ranks and their number.
    fn of_torchrun(launch: &mut Launch, env: &Environment, id: Vec<u8>) -> Name {
        let agent = Agent::that_set("TORCHELASTIC_RUN_ID");
        let nodes = agent.as_ref().and_then(|agent| agent.option("--nnodes"));
        let nodes = nodes.as_deref().or(env.get("PET_NNODES")).unwrap_or_default();
        let bounds = || nodes.split(|&byte| byte == b':');
        let (is_elastic, is_alone) = (bounds().next() != bounds().next_back(), launch.one_node);
        launch.one_node &= !is_elastic;

        // With an agent for each task of `srun` or `mpirun`, the workers are what that launch is
        // for.
        let agents = env.number("GROUP_WORLD_SIZE");
        let is_carrier =
            |outer: &Launch| outer.ranks > 1 && (is_elastic || agents == Some(outer.ranks));
        match (launch.outer(env).filter(is_carrier), &agent) {
            (Some(mut carrier), _) => Name::of(&mut carrier, env),
            (_, Some(agent)) if launch.one_node => Name::after(agent),
            _ if id.len() >= RANDOM_ID => Name::within_job(id),
            _ => {
                let position = launch.rank.0.saturating_sub(env.number("LOCAL_RANK").unwrap_or(0));
                let round = hash(&values(env, &["MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"]));
                let restarts = env.number("TORCHELASTIC_RESTART_COUNT");
                // A script that imitates the agent may go on to another run.
                let agent = agent.filter(|agent| restarts.is_some() && !agent.is_shell());
                let restarts = restarts.filter(|_| agent.is_some());
                // Without an id the rendezvous is static, and takes no new nodes.
                let may_be_joining = id != b"none" && !is_alone && agent.is_some();
                let name = match &agent {
                    Some(agent) => Name::reused(launch, id, Some(agent), position),
                    None => Name::by_rank(launch, id, AGENTS_SPREAD),
                };
                let claim = name.claim.map(|it| Claim { round, restarts, may_be_joining, ..it });
                Name { claim, ..name }
            }
        }
    }
}
