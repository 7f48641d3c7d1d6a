"""No node is lost on real NFS 4.2: Linux's own client and server, run in user-mode Linux."""

import os
import re
import shutil

import pytest

from support import tools

PACKAGES = (tools.ROOT / ".venv" / "nfs").resolve()
GUEST = tools.ROOT / "tests" / "support" / "nfs_guest.py"


@pytest.mark.parametrize(
    ("squash", "steps"),
    [
        ("root_squash", 6),
        pytest.param("no_root_squash", 60, marks=pytest.mark.release),
        pytest.param("root_squash", 60, marks=pytest.mark.release),
    ],
)
def test_eight_nodes_that_end_together_are_all_in_one_log(job, squash, steps):
    mkfs = shutil.which("mkfs.ext4", path="/sbin:/usr/sbin")
    if not (PACKAGES / ".installed").exists() or not mkfs or os.geteuid() != 0:
        pytest.skip("it needs root, e2fsprogs, and the user-mode Linux that `make test` unpacks")
    with (disk := job.root / "disk").open("wb") as file:
        file.truncate(100 << 20)
    job.run([mkfs, "-q", disk], preload=False)
    variables = {"PACKAGES": PACKAGES, "COMMAND": tools.command(), "LIBRARY": tools.library()}
    variables |= {"SQUASH": squash, "STEPS": steps}
    kernel = [PACKAGES / "usr/bin/linux.uml", "mem=512M", f"ubda={disk}", f"uml_dir={job.root}"]
    kernel += ["rootfstype=hostfs", "rootflags=/", "ro", "con=null", "con0=null,fd:1", "quiet"]
    kernel += [f"{name}={value}" for name, value in variables.items()]
    argv = ["unshare", "--net", *kernel, "init=/usr/bin/python3", "--", "-IB", GUEST]
    # The guest's memory is a file, which must not be on a disk.
    output = job.run(
        argv, preload=False, env={"TMPDIR": "/dev/shm"}, status=None, timeout=900
    ).stdout
    assert re.findall(r"step: (.*) bytes", output) == ["1 log, 8000"] * steps, output
    assert "iolens:" not in output
