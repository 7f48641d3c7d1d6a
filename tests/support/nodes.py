"""MPI jobs on several nodes, imitated on this machine: each node has a spool of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from support.job import Job
from support.mpi import Mpi
from support.process import Argument
from support.tools import library


def spool_of(job: Job, node: int) -> Path:
    """A node's spool."""
    return job.spool / f"node{node}"


def on_nodes(
    job: Job,
    mpi: Mpi,
    nodes: Sequence[int | None],
    commands: Sequence[Sequence[Argument]],
    settings: Mapping[int, Mapping[str, Argument]] | None = None,
) -> list[Argument]:
    """The line that runs each rank's command on its node; on None, without the library.

    `settings` has further variables by rank. The launcher itself needs no preload.
    """
    argv: list[Argument] = [mpi.tool("mpirun")]
    for rank, (node, command) in enumerate(zip(nodes, commands, strict=True)):
        argv += ["-n", 1]
        if node is not None:
            variables = {
                "LD_PRELOAD": library(),
                "IOLENS_SPOOL_DIR": spool_of(job, node),
                "OMPI_COMM_WORLD_LOCAL_SIZE": nodes.count(node),
                "MPI_LOCALNRANKS": nodes.count(node),
                "IOLENS_VERBOSE": 1,
                **(settings or {}).get(rank, {}),
            }
            argv += ["env", *(f"{name}={value!s}" for name, value in variables.items())]
        argv += [*command, ":"]
    return argv[:-1]
