"""Work of the library's that runs out of memory harms no descriptor, and hides no loss."""

import pytest

from support import tools
from support.mpi import need_mpi


@pytest.mark.parametrize(
    ("rank", "kib"), [(0, 0), (0, 200), (0, 600), (0, 1200), (0, 2000), (0, 4000), (1, 0)]
)
def test_a_reduction_that_is_starved_closes_nothing_twice_and_loses_nothing(job, rank, kib):
    mpi = need_mpi("mpich")
    trace = ["strace", "-ff", "--seccomp-bpf", "-Z", "-e", "close,flock", "-o", job.root / "failed"]
    program = ["-E", f"LD_PRELOAD={tools.library()}", job.build("starved_mpi", mpi), rank, kib]
    tools.need("strace")
    job.run([*mpi.launcher(2), *trace, *program], preload=False, may_warn=True)
    failures = [line for path in job.root.glob("failed.*") for line in path.open()]
    assert [line for line in failures if "EBADF" in line and "(-1" not in line] == []

    def writes():
        return sum(file["writes"] for name, file in job.files().items() if name.startswith("own."))

    if job.summary()["job"]["complete"]:
        assert writes() == 5001
    job.iolens("recover")
    assert writes() == 5001
    assert job.spool_files() == []
