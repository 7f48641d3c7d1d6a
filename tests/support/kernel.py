"""A node's /proc and /sys as a tree of files in the kernel's and Lustre's formats.

Every counter is a fixed multiple of one number, the tree's `step`, so what the helper must find
between two steps is known by construction.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from support import tools
from support.expected import MIB
from support.job import Job
from support.process import TIMEOUT, Argument

GROUP = "slurm/job_7/step_0"
# Longer than the shortest job whose samples are kept.
SAMPLED = 1.3


def mount_of(path: Path) -> str:
    """The mount point that a path lies under."""
    return next(str(folder) for folder in [path, *path.parents] if folder.is_mount())


class Kernel:
    """The job's files lie on the disk `sda`, or with `on_lustre`, on Lustre."""

    def __init__(self, job: Job, *, cgroup: int = 2, on_lustre: bool = False) -> None:
        self.job, self.root, self.cgroup = job, job.root / "kernel", cgroup
        job.env["IOLENS_SYSTEM_ROOT"] = str(self.root)
        own = mount_of(job.data)
        disk, lustre = ("/local", own) if on_lustre else (own, "/scratch")
        mounts = [
            f"8:0 / {disk} rw - ext4 /dev/sda rw",
            "8:16 / /other rw - xfs /dev/sdb rw",
            "0:50 / /my\\040home rw shared:1 - nfs4 server:/home rw",
            "0:50 / /the/same/again rw - nfs4 server:/home rw",
            f"9:9 / {lustre} rw - lustre 10.0.0.1@tcp:/scratch rw",
            "0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        ]
        groups = f"0::/{GROUP}/task_0\n"
        if cgroup == 1:
            names = ("memory", "blkio")
            # As in a container, only a part is mounted. The table escapes its backslash.
            part, listed = r"/machine\x2d1.scope", r"/machine\134x2d1.scope"
            mounts[-1:] = [
                f"0:3 {listed} /sys/fs/cgroup/{n} rw - cgroup cgroup rw,{n}" for n in names
            ]
            groups = "".join(f"4:{name}:{part}/{GROUP}/task_0\n" for name in names)
        self.put("proc/self/mountinfo", "".join(f"30 1 {line}\n" for line in mounts))
        self.put("proc/self/cgroup", groups)
        for present in ("class/net/eth0/device", "class/net/br0/type", "dev/block/9:0/slaves/sda"):
            self.put(f"sys/{present}", "")
        self.step(5)

    def put(self, name: str, text: str) -> None:
        """Replace a file in one step."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "draft").write_text(text)
        (self.root / "draft").replace(path)

    def disks(self, sda: tuple[int, int, int], sdb: tuple[int, int, int] = (0, 0, 0)) -> None:
        """Set each disk's bytes read, bytes written and busy milliseconds."""
        rows = {"8 0 sda": sda, "8 16 sdb": sdb, "8 32 unmounted": sda}
        lines = (
            f"   {name} 1 2 {read // 512} 3 4 5 {written // 512} 6 0 {busy} 7\n"
            for name, (read, written, busy) in rows.items()
        )
        self.put("proc/diskstats", "".join(lines))

    def lustre(self, device: str, *lines: str) -> None:
        """Set the counters of a device such as `OST0000-osc`."""
        head = "snapshot_time             1700000000.123456789 secs.nsecs\n"
        name = f"proc/fs/lustre/{device[-3:]}/scratch-{device}-ffff8800/stats"
        self.put(name, head + "".join(f"{line}\n" for line in lines))

    def step(self, n: int) -> None:
        """Set all counters."""
        self.disks((n * MIB, 2 * n * MIB, 10 * n), (4 * n * MIB, 0, 0))
        adapters = (
            f"{name:>6}:{n * 1000} 1 0 0 0 0 0 0 {n * 3000} 1\n" for name in ("lo", "eth0", "br0")
        )
        self.put("proc/net/dev", "Inter-|   Receive\n face |bytes\n" + "".join(adapters))
        for name in ("port_rcv_data", "port_xmit_data"):
            self.put(f"sys/class/infiniband/mlx5_0/ports/1/counters/{name}", f"{n * 25}\n")
        served = (
            f"device server:/home mounted on {path} with fstype nfs4 statvers=1.1\n"
            f"\tbytes:\t1 2 3 4 {n * 700} {n * 800} 5 6\n"
            for path in ("/my\\040home", "/the/same/again")
        )
        self.put("proc/self/mountstats", "".join(served))
        self.put("proc/stat", f"cpu  {30 * n} 0 {10 * n} {35 * n} {25 * n} 0 0 0 0 0\ncpu0 1 1\n")
        self.put("proc/meminfo", "SwapCached: 1 kB\nCached:    2048 kB\nDirty:  1024 kB\n")
        stalls = f"some avg10=0.00 avg60=0.00 avg300=0.00 total={n * 1000}\nfull total=1\n"
        self.put("proc/pressure/io", stalls)
        for target, wait in (("OST0000", 1000), ("OST000e", 9000)):
            self.lustre(
                f"{target}-osc",
                f"req_waittime {n} samples [usecs] 1 9 {n} 9",
                f"read_bytes {2 * n} samples [bytes] 1 9 {n * MIB // 2} 9",
                f"ost_read {2 * n} samples [usecs] 1 9 {2 * n * wait} 9",
                f"obd_ping {n} samples [usecs] 1 9 {n} 9",
            )
        # A kind of request is not listed until there has been one.
        locks = [f"ldlm_ibits_enqueue {n} samples [reqs] 1 1 {n} {n}"] if n > 5 else []
        self.lustre("MDT0000-mdc", *locks)
        if self.cgroup == 1:
            memory = f"sys/fs/cgroup/memory/{GROUP}"
            self.put(f"{memory}/memory.usage_in_bytes", "9000\n")
            self.put(f"{memory}/memory.stat", "cache 1\ntotal_cache 4000\n")
            io = (f"{disk} Read {n * 11}\n{disk} Write {n * 13}\n" for disk in ("8:0", "9:0"))
            self.put(self._read_last(), "".join(io) + "Total 1\n")
        else:
            group = f"sys/fs/cgroup/{GROUP}"
            self.put(f"{group}/memory.current", "9000\n")
            self.put(f"{group}/memory.stat", "anon 1\nfile 4000\nfile_dirty 2\n")
            io = (f"{disk} rbytes={n * 11} wbytes={n * 13} rios=1\n" for disk in ("8:0", "9:0"))
            self.put(f"{group}/io.stat", "".join(io))
            self.put(self._read_last(), stalls)

    def _read_last(self) -> str:
        if self.cgroup == 1:
            return f"sys/fs/cgroup/blkio/{GROUP}/blkio.throttle.io_service_bytes_recursive"
        return f"sys/fs/cgroup/{GROUP}/io.pressure"

    @contextlib.contextmanager
    def running(self, *argv: Argument, status: int = 0) -> Iterator[None]:
        """Run a command, which ends with its input, under `iolens run`. The block begins once the
        helper has taken its first reading, whose last file is a pipe for that purpose."""
        gate = self.root / self._read_last()
        text = gate.read_text()
        gate.unlink()
        os.mkfifo(gate)
        with self.job.start([tools.command(), "run", "--", *argv], preload=False) as process:
            deadline, pipe = time.monotonic() + TIMEOUT, None
            while pipe is None:
                assert time.monotonic() < deadline, "the helper took no reading"
                time.sleep(0.01)
                with contextlib.suppress(OSError):
                    pipe = os.open(gate, os.O_WRONLY | os.O_NONBLOCK)
            self.put(self._read_last(), text)
            os.write(pipe, text.encode())
            os.close(pipe)
            end = time.monotonic() + SAMPLED
            yield
            time.sleep(max(0, end - time.monotonic()))
            result = process.wait()
        assert result.status == status, str(result)
