"""The fixtures of the end-to-end tests. These run the library and command that `make` built."""

import pytest

pytest.register_assert_rewrite("support")

from support import cuda  # noqa: E402
from support.job import Job  # noqa: E402
from support.mpi import EVERY_MPI, SIGNS, need_mpi  # noqa: E402
from support.site import open_site  # noqa: E402
from support.slurm import Cluster, User  # noqa: E402
from support.workloads import Workloads  # noqa: E402

# These mostly wait, so they start first, and the rest runs beside them.
SLOW_FILES = {"test_slurm.py", "test_saves.py", "test_packages.py", "test_service.py"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """`build(name, mpi=None, flags=())` compiles a workload and returns its path."""
    return Workloads(tmp_path_factory.mktemp("workloads"))


@pytest.fixture
def job(tmp_path, build):
    """Folders and an environment of the test's own."""
    return Job(tmp_path.resolve(), build)


@pytest.fixture
def site(build):
    """An installed iolens with a settings file, and its `job`."""
    with open_site(build) as site:
        yield site


@pytest.fixture(scope="module")
def cluster(build):
    """A real Slurm with three nodes."""
    # Not below pytest's folders, which only root can enter.
    with open_site(build) as site:
        (site.job.root / "slurm").mkdir()
        prolog = site.job.root / "prolog"
        prolog.write_text('#!/bin/sh\n[ -z "$TELL_PROLOG" ] || echo "site $*"\n')
        prolog.chmod(0o755)
        with Cluster(site.job.root / "slurm", configuration=f"SrunProlog={prolog}\n") as cluster:
            yield cluster


@pytest.fixture
def user(cluster, job):
    """The test's `job` on that cluster."""
    yield User(cluster, job)
    cluster.clear()


@pytest.fixture(params=list(SIGNS))
def mpi(request):
    """Runs the test once with each of the system's two MPIs."""
    return need_mpi(request.param)


@pytest.fixture(params=EVERY_MPI)
def every_mpi(request):
    """Runs the test with conda-forge's three as well."""
    return need_mpi(request.param)


@pytest.fixture
def any_mpi():
    """One MPI, for a test in which it makes no difference."""
    return need_mpi(*SIGNS)


@pytest.fixture
def train(job):
    """The training program. The job has a driver, NVML, and slow files under `iolens run`."""
    include = f"-isystem{cuda.installed('nvidia/cu13/include/nvml.h').parent}"
    nvml = cuda.compiled("libnvidia-ml.so.1", include, "training/nvml.c")
    job.env.update(cuda.environment())
    job.env["LD_LIBRARY_PATH"] += f":{nvml.parent}"
    job.env["LD_PRELOAD"] = str(cuda.compiled("libslow.so", "training/slow.c"))
    job.env["STANDIN_BOARD"] = str(job.root / "board")
    job.env["IOLENS_EXCLUDE"] = f"/usr:/etc:/proc:/sys:{job.root / 'board'}"
    (job.root / "board").write_bytes(bytes(32))
    (job.data / "samples").write_bytes(bytes(8192))
    return cuda.compiled("train", "training/train.c", *cuda.flags())
