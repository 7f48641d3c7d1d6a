"""Launches by real Intel MPI, whose `mpirun` is a script, on imitated hosts."""

import contextlib
import os
from pathlib import Path

import pytest

from support.mpi import Mpi
from support.nodes import on_nodes
from support.tools import ROOT, lacking, library

# Like ssh, it hands on no variable, and the host has a name of its own.
SSH = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
exec env -i PATH="$PATH" unshare --uts sh -c "hostname far; exec $*"
"""


@pytest.fixture
def intel(job, monkeypatch):
    root = Path(os.environ.get("I_MPI_ROOT") or ROOT / ".venv/intel-mpi").resolve()
    if not (root / "bin/mpicc").exists():
        lacking("Intel MPI is not installed; `make test` does that, or set I_MPI_ROOT")
    monkeypatch.setenv("I_MPI_ROOT", str(root))
    job.env |= {
        "I_MPI_ROOT": str(root),
        "PATH": f"{root}/bin:{job.env['PATH']}",
        "LD_LIBRARY_PATH": f"{root}/lib",
        "FI_PROVIDER_PATH": f"{root}/lib",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
        "I_MPI_FABRICS": "ofi",
        "I_MPI_HYDRA_IFACE": "lo",
        "I_MPI_PIN": "0",
    }
    return Mpi("intel", "", root)


@pytest.fixture
def hosts(job):
    """The options for two other hosts."""
    if job.run(["unshare", "--uts", "true"], preload=False, status=None).status != 0:
        lacking("a host name of its own needs the right to make namespaces")
    ssh = job.root / "ssh"
    ssh.write_text(SSH)
    ssh.chmod(0o755)
    names = ["-localhost", "127.0.0.1", "-hosts", "127.0.0.2,127.0.0.3", "-ppn", 1]
    return ["-launcher", "ssh", "-launcher-exec", ssh, *names]


def script(name):
    return f"mpi_open {name}; mpi_write_at_all 100 %r*100; mpi_close"


def written(job, log):
    files = job.summary(log)["files"]
    used = (one for one in files if one["layer"] == "mpiio")
    return {Path(one["name"]).name: one["counters"]["bytes_written"] for one in used}


def test_launches_in_turn_and_at_once_each_have_their_log(job, intel, hosts):
    def launch(name):
        preload = ["-genv", "LD_PRELOAD", library()]
        return [*intel.launcher(2), *hosts, *preload, job.build("calls", intel), script(name)]

    job.run(launch("a"), preload=False)
    with contextlib.ExitStack() as stack:
        running = [stack.enter_context(job.start(launch(name), preload=False)) for name in "bc"]
        assert [process.wait().status for process in running] == [0, 0]
    found = sorted((written(job, log) for log in job.all_logs()), key=list)
    assert found == [{name: 200} for name in "abc"]


def test_the_script_of_a_preloaded_mpirun_leaves_no_log(job, intel):
    job.run([*intel.launcher(2), job.build("calls", intel), script("out")])
    assert written(job, job.log()) == {"out": 200}
    job.assert_tidy()


@pytest.mark.parametrize("flags", [[], ["-mpi-abi"]], ids=["own-abi", "standard-abi"])
def test_nodes_reduce_and_write_the_log_once(job, intel, flags):
    command = [job.build("calls", intel, flags=flags), script("out")]
    result = job.run(on_nodes(job, intel, [0, 1], [command] * 2), preload=False, may_warn=True)
    assert result.warnings == [f"iolens: wrote {job.log()}"]
    assert written(job, job.log()) == {"out": 200}
    assert job.summary()["job"]["complete"]


@pytest.mark.parametrize("launcher", ["mpirun", "mpiexec"])
def test_run_starts_a_helper_on_the_other_host(job, intel, hosts, launcher):
    helpers = 'grep -las "[s]ample.--run.$(printf %u 0x$IOLENS_RUN).--remote" /proc/[0-9]*/cmdline'
    line = [intel.tool(launcher), *hosts, "-print-rank-map", "-n", 1]
    result = job.iolens("run", "--", *line, "bash", "-c", f"echo data >out; {helpers}; true")
    assert result.stdout.count("/cmdline") == 1
    assert job.files("stdio")["out"]["bytes_written"] == 5
