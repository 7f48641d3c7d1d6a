//! MPICH over UCX's TCP transport often hangs in `MPI_Finalize` once its ranks have communicated:
//! one rank waits for a flush that another, already in the last barrier, will never answer. So
//! there the library sends no message.

use job::settings::Environment;
use sys::dir::Dir;
use sys::isolated;

use crate::abi::Library;

/// The names by which `UCX_TLS` allows shared memory.
const SHARED_MEMORY: [&str; 5] = ["sm", "shm", "mm", "posix", "sysv"];
/// How those start by which it allows InfiniBand.
const INFINIBAND: [&str; 4] = ["ib", "rc", "ud", "dc"];

/// Whether a job of this MPI is such a one.
pub fn hangs_once_used(library: &Library, one_node: bool) -> bool {
    let has_adapter =
        || Dir::open(b"/sys/class/infiniband").and_then(|it| it.any(|name| !name.starts_with('.')));
    let check = || uses_tcp(&Environment::current(), one_node, || has_adapter() == Ok(true));
    library.mpi.version_has("ch4:ucx") && isolated::run(check).unwrap_or(true)
}

/// Whether UCX may use TCP, and has nothing faster between some two ranks.
fn uses_tcp(env: &Environment, one_node: bool, has_adapter: impl Fn() -> bool) -> bool {
    let list = env.text("UCX_TLS").unwrap_or_else(|| "all".into());
    let (names, is_negated) =
        list.strip_prefix('^').map_or((&list[..], false), |rest| (rest, true));
    let allows = |stems: &[&str]| {
        let is_meant =
            |name: &str| name == "all" || stems.iter().any(|stem| name.starts_with(stem));
        names.split(',').any(is_meant) != is_negated
    };
    // An adapter is named with its port, as in `mlx5_0:1`.
    let names_adapter =
        env.text("UCX_NET_DEVICES").is_none_or(|it| it == "all" || it.contains(':'));
    let has_faster =
        one_node && allows(&SHARED_MEMORY) || allows(&INFINIBAND) && names_adapter && has_adapter();
    allows(&["tcp"]) && !has_faster
}
