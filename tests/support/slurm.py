"""A real Slurm with three nodes on this machine, in namespaces of its own.

Nothing of it can be reached from outside, and it can reach nothing. Each node, and the login host,
has its own host name and its own `/dev/shm`, and so its own spool. All share the other files.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import pytest

from support import process
from support.container import real
from support.job import Job
from support.process import TIMEOUT, Argument, Process, Result, wait_until
from support.tools import lacking, need

NODES = ("node1", "node2", "node3")
LOGIN = "login"
# The value of `srun --mpi` for each MPI.
PLUGINS = {"openmpi": "pmix", "mpich": "pmi2"}
# The cluster's only address, from the range for documentation.
ADDRESS = "192.0.2.1"

# In place of those in mpi.env: ranks on different nodes share no `/dev/shm`. Over TCP, MPICH 4.0
# hangs in about a third of all finalizes, profiled or not, so it gets System V's shared memory.
_MPI = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "wire",
    "OMPI_MCA_oob_tcp_if_include": "wire",
    "HYDRA_IFACE": "wire",
    "UCX_TLS": "self,sysv",
}

_CONFIGURATION = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
MessageTimeout=60
ReturnToService=2
KillWait=60
StateSaveLocation={root}/state
SlurmctldPidFile={root}/login/pid
SlurmctldLogFile={root}/login/log
SlurmdPidFile={root}/%n/pid
SlurmdLogFile={root}/%n/log
SlurmdSpoolDir={root}/%n/slurmd
TmpFS={root}/%n/tmp
PlugStackConfig={root}/plugstack.conf
Epilog={root}/epilog
NodeName=node1 Port=7001 CPUs=16
NodeName=node2 Port=7002 CPUs=16
NodeName=node3 Port=7003 CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""

# The daemons are below the first process of a PID namespace, which ends with its standard input.
# So they never outlive the tests, however those end.
_START = """
ip link set lo up
ip link add wire type veth peer name far
ip address add {address}/24 dev wire
ip link set wire up
ip link set far up
mount --bind hosts /etc/hosts
mount --bind nsswitch.conf /etc/nsswitch.conf
mount --bind login/shm /dev/shm
hostname login
unshare --pid --fork --mount-proc sh -c '
    slurmctld -D -c </dev/null &
    for node in {nodes}; do
        unshare --uts --mount sh -ec "
            hostname $node; mount --bind $node/shm /dev/shm; exec slurmd -D -N $node" </dev/null &
    done
    cat; true'
true
"""

_SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec env -i PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR" unshare --uts --mount sh -c "
    hostname $host && mount --bind {root}/node${{host#far}}/shm /dev/shm && cd && $*"
"""


class Cluster:
    """Use it in a `with` block, in a fixture of a module's scope.

    `plugstack` is the text of plugstack.conf, `configuration` is added to slurm.conf, and `path` is
    put before the daemons' `PATH`. With `gpus`, each node has four devices that pass for GPUs.
    """

    def __init__(
        self,
        root: Path,
        *,
        plugstack: str = "",
        configuration: str = "",
        path: str = "",
        gpus: bool = False,
    ) -> None:
        search = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        for tool in ("slurmctld", "slurmd", "srun", "ip", "unshare", "nsenter"):
            if not shutil.which(tool, path=search):
                lacking(f"{tool} is not installed")
        trial = subprocess.run(["unshare", "--net", "--pid", "--fork", "true"], check=False)
        if os.geteuid() != 0 or trial.returncode != 0:
            lacking("Slurm's nodes need root, and the right to make namespaces")
        self.root = root = root.resolve()
        self.env = {"SLURM_CONF": str(root / "slurm.conf"), **_MPI}
        self._own_env = {**self.env, "PATH": f"{path}:{search}" if path else search}
        for host in (LOGIN, *NODES):
            for name in ("shm", "tmp", "slurmd"):
                (root / host / name).mkdir(parents=True)
            self.shm(host).chmod(0o1777)
        text = _CONFIGURATION.format(root=root) + configuration
        if gpus:
            text = text.replace("CPUs=16", "CPUs=16 Gres=gpu:4") + "GresTypes=gpu\n"
            devices = "/dev/null,/dev/zero,/dev/full,/dev/random"
            (root / "gres.conf").write_text(f"Name=gpu File={devices}\n")
        (root / "slurm.conf").write_text(text)
        (root / "plugstack.conf").write_text(plugstack)
        (root / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{ADDRESS} {host}\n" for host in (LOGIN, *NODES))
        )
        (root / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self.set_epilog("")

    def __enter__(self) -> Self:
        script = _START.format(address=ADDRESS, nodes=" ".join(NODES))
        with (self.root / "output").open("w") as output:
            self._holder = subprocess.Popen(
                ["unshare", "--net", "--mount", "--uts", "sh", "-ec", script],
                env=self._own_env,
                cwd=self.root,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            wait_until(self._is_up)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.communicate(timeout=TIMEOUT)

    def _is_up(self) -> bool:
        assert self._holder.poll() is None, (self.root / "output").read_text()
        started = all((self.root / host / "pid").exists() for host in (LOGIN, *NODES))
        return started and self.ask("sinfo", "-hN", "-o%t").split() == ["idle"] * len(NODES)

    def shm(self, host: str) -> Path:
        """What a host has as `/dev/shm`."""
        return self.root / host / "shm"

    def spool_files(self) -> list[Path]:
        """All that is in any host's default spool, but for folders."""
        return sorted(path for path in self.root.glob("*/shm/iolens-*/**/*") if not path.is_dir())

    def spools_are_empty(self) -> bool:
        """A walk for files could miss those of a job whose folder is renamed meanwhile."""
        return not any(self.root.glob("*/shm/iolens-*/*"))

    def set_epilog(self, script: str) -> None:
        """Have each node run these shell lines as root after each job."""
        draft = self.root / "epilog.new"
        draft.write_text(f"#!/bin/sh\n{script}\n")
        draft.chmod(0o755)
        draft.rename(self.root / "epilog")

    def on(self, host: str, cwd: Path) -> list[Argument]:
        """The start of a command line that runs on a host, outside Slurm. It adds no process."""
        enter = [need("nsenter"), "-t", str(self._holder.pid), "-n", "-m", "-u", f"--wdns={cwd}"]
        if host == LOGIN:
            return [*enter]
        script = f'hostname {host}; mount --bind "$0" /dev/shm; exec "$@"'
        return [*enter, need("unshare"), "--uts", "--mount", "sh", "-ec", script, self.shm(host)]

    def ask(self, *argv: Argument) -> str:
        """What one of Slurm's commands prints."""
        return process.run([*self.on(LOGIN, self.root), *argv], self._own_env, self.root).stdout

    def wait_for_job(self, job_id: str) -> None:
        """Wait until a job has left its nodes, epilog and all."""
        wait_until(lambda: job_id not in self.ask("squeue", "-h", "-o%A").split())

    def clear(self) -> None:
        """End all jobs, and empty the spools."""
        if jobs := self.ask("squeue", "-h", "-o%A").split():
            self.ask("scancel", "--quiet", *jobs)
            wait_until(lambda: not self.ask("squeue", "-h"))
        self.set_epilog("")
        for folder in self.root.glob("*/shm/iolens-*"):
            process.remove_tree(folder)


def with_pyxis(job: Job) -> Cluster:
    """A cluster with real enroot, from the PATH, and the pyxis that is installed beside it."""
    enroot = Path(real("enroot"))
    plugin = enroot.parents[1] / "lib/slurm/spank_pyxis.so"
    if not plugin.exists():
        pytest.skip(f"{plugin} is not installed")
    # The nodes share their files, and pyxis gives a step's containers one name.
    wrapper = job.root / "wrappers/enroot"
    wrapper.parent.mkdir()
    own = (f"ENROOT_{kind}_PATH={job.root}/$HOSTNAME/{kind}" for kind in ("RUNTIME", "DATA"))
    wrapper.write_text(f'#!/bin/bash\n{" ".join(own)} exec {enroot} "$@"\n')
    wrapper.chmod(0o755)
    (job.root / "slurm").mkdir()
    plugstack = f"required {plugin} runtime_path={job.root}/pyxis\n"
    return Cluster(job.root / "slurm", plugstack=plugstack, path=str(wrapper.parent))


class User:
    """A test's `job` on a cluster, with each host's default spool. Nothing is preloaded."""

    def __init__(self, cluster: Cluster, job: Job) -> None:
        self.cluster, self.job = cluster, job
        job.env.update(cluster.env)
        job.env.pop("IOLENS_SPOOL_DIR", None)

    def run(self, argv: Sequence[Argument], host: str = LOGIN, **options: Any) -> Result:
        """As `Job.run`, on a host."""
        options = {"preload": False, "may_warn": True, **options}
        return self.job.run([*self.cluster.on(host, self.job.data), *argv], **options)

    def start(self, argv: Sequence[Argument], host: str = LOGIN, **options: Any) -> Process:
        """As `Job.start`, on a host."""
        options = {"preload": False, **options}
        return self.job.start([*self.cluster.on(host, self.job.data), *argv], **options)

    def sbatch(self, script: str, *options: Argument) -> str:
        """Submit these shell lines, and return the job's id. Its output goes to `root/output`."""
        line = ["sbatch", "--parsable", f"--output={self.job.root}/output", "--open-mode=append"]
        text = f"#!/bin/bash\nset -e\n{script}\n"
        return self.run([*line, *options], stdin=text.encode()).stdout.strip()

    def use_pretend_ssh(self) -> list[str]:
        """Give the launchers a stand-in for ssh, and return its hosts.

        Like ssh, it hands on no variable. Its hosts have the spools of the first two nodes, and
        names without an address, or the launchers would take them for the local host.
        """
        ssh = self.job.root / "bin/ssh"
        ssh.parent.mkdir()
        ssh.write_text(_SSH.format(root=self.cluster.root))
        ssh.chmod(0o755)
        for name in ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC"):
            self.job.env[name] = str(ssh)
        self.job.env["PATH"] = f"{ssh.parent}:{self.job.env['PATH']}"
        return ["far1", "far2"]
