"""The fixtures of the end-to-end tests. These run the library and command that `make` built."""

import pytest

pytest.register_assert_rewrite("support")

from support.job import Job  # noqa: E402
from support.mpi import EVERY_MPI, SIGNS, need_mpi  # noqa: E402
from support.site import open_site  # noqa: E402
from support.workloads import Workloads  # noqa: E402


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
