"""One build of the library under every MPI, binding and neighbouring tool."""

import re
import sys
from pathlib import Path

import pytest

from support.mpi import FORMS, need_mpi
from support.nodes import on_nodes
from support.tools import library, need
from support.workloads import SOURCES

SHARED_LIBRARY = ["-shared", "-fPIC"]
# The values of Open MPI and MPICH, which are also those that Darshan's tools expect.
CREATE, RDONLY, WRONLY, RDWR, DELETE_ON_CLOSE, UNIQUE_OPEN, EXCL, APPEND, SEQUENTIAL = (
    1 << bit for bit in range(9)
)


def by_rank(summary, layer, *counters):
    totals = {rank["rank"]: rank["layers"].get(layer, {}) for rank in summary["ranks"]}
    return {rank: tuple(one.get(key, 0) for key in counters) for rank, one in totals.items()}


def run_reduced(job, mpi, commands, settings=None):
    """Runs each command on a node of its own. They must reduce, and so write the log only once."""
    argv = on_nodes(job, mpi, list(range(len(commands))), commands, settings)
    result = job.run(argv, preload=False, may_warn=True)
    assert result.warnings == [f"iolens: wrote {job.log()}"]
    job.assert_tidy()
    return result


def libmpi(job, mpi):
    listing = job.run([need("ldd"), job.build("calls", mpi)], preload=False).stdout
    return Path(re.search(r"libmpi\w*\.so\S* => (\S+)", listing)[1])


def test_every_call_counts_and_only_the_jobs_files_do_under_a_preloaded_launcher(job, every_mpi):
    (job.data / "short").write_bytes(bytes(1000))
    script = ["open before.%r; write 10; close", "init"]
    for form in FORMS:
        write, read = form.format("write"), form.format("read")
        offset = "%r*300" if "_at" in form else ""
        script += [f"mpi_open {write} hints", f"mpi_{write} 300 {offset}", "mpi_close; barrier"]
        script += [f"mpi_open {write}", f"mpi_{read} 200 {offset}", "mpi_close"]
    script += ["mpi_ignore_status; mpi_open_self short; mpi_read_at 5000 940; mpi_close"]
    script += ["finalize", "open after.%r; write 3000000; close"]
    # MPICH has MPI 4's large-count functions. Its second rank uses those.
    large = ["-DLARGE_COUNTS"] * ("openmpi" not in every_mpi.name)
    first, second = (job.build("calls", every_mpi, flags=flags) for flags in ([], large))
    wrapper = ["sh", "-c", '"$@"; echo done >"wrapper.$PMI_RANK$OMPI_COMM_WORLD_RANK"', "sh"]
    line = ["-n", 1, *wrapper, first, *script, ":", "-n", 1, *wrapper, second, *script]
    # The kernel charges this shell with the ranks' I/O too, which must not earn it a log.
    job.run(["sh", "-c", '"$@"; exit', "sh", every_mpi.tool("mpirun"), *line])

    log = job.darshan()
    for form, kind in FORMS.items():
        record = log.record(form.format("write"), "MPI-IO")
        assert record.pick("COLL_OPENS", "HINTS", "MODE") == (4, 2, CREATE | RDWR), form
        assert record.pick(f"{kind}_WRITES", f"{kind}_READS") == (2, 2), form
        assert record.pick("BYTES_WRITTEN", "BYTES_READ") == (600, 400), form
    assert log.record("short", "MPI-IO").pick("INDEP_OPENS", "BYTES_READ") == (2, 120)
    for rank in range(2):
        for name, size in [("before", 10), ("after", 3_000_000), ("wrapper", 5)]:
            record = log.record(f"{name}.{rank}")
            assert (record.rank, record["BYTES_WRITTEN"]) == (rank, size)
    summary = job.summary()
    assert summary["job"]["complete"]
    assert summary["job"]["command"].startswith(str(first))
    # UCX and libnl read their settings when they are loaded, long before MPI starts.
    expected = (f"{job.data}/", f"{every_mpi.prefix}/etc/")
    used = [one["name"] for one in summary["files"] if one["kind"] == "file"]
    assert [name for name in used if not name.startswith(expected)] == []
    job.assert_tidy()


@pytest.mark.parametrize("name", ["openmpi", "mpich", "openmpi5", "mpich5"])
def test_c_fortrans_three_bindings_and_mpi4py_count_alike_in_one_world(job, name):
    mpi = need_mpi(name)
    script = "mpi_open all; mpi_write_at_all 400 %r*400; barrier; mpi_read_at 200 %r*400; mpi_close"
    fortran = [
        job.build("mpi_bindings", mpi, flags=[f"-D{way}"]) for way in ("HEADER", "MODULE", "F08")
    ]
    python = [sys.executable, "-B", SOURCES / "mpi_bindings.py"]
    # The wheel asks for MPICH by the name that Debian does not give it.
    links = job.root / "lib"
    links.mkdir()
    link = links / ("libmpi.so.40" if "openmpi" in name else "libmpi.so.12")
    link.symlink_to(libmpi(job, mpi))
    folder = mpi.prefix / "lib" if mpi.prefix else links
    settings = {4: {"LD_LIBRARY_PATH": folder, "MPI4PY_LIBMPI": link.name}}
    # MPICH 5 hangs, also without the library, if only some ranks ask for MPI_THREAD_MULTIPLE.
    job.env["MPI4PY_RC_THREAD_LEVEL"] = "funneled"
    commands = [[job.build("calls", mpi), script], *([one] for one in fortran), python]
    run_reduced(job, mpi, commands, settings)

    counters = ("opens", "writes", "bytes_written", "reads", "bytes_read")
    expected = dict.fromkeys(range(5), (1, 1, 400, 1, 200))
    assert by_rank(job.summary(), "mpiio", *counters) == expected
    assert job.files()["all"]["bytes_written"] == 2000


def test_threads_count_exactly_while_mpi_starts_runs_and_ends(job, every_mpi):
    job.run([*every_mpi.launcher(2), job.build("mpi_threads", every_mpi)])
    modes = [CREATE | WRONLY | EXCL, CREATE | RDWR | UNIQUE_OPEN, CREATE | WRONLY | APPEND]
    modes += [CREATE | RDWR | DELETE_ON_CLOSE, RDONLY | SEQUENTIAL]
    log = job.darshan()
    for rank in range(2):
        for thread, mode in enumerate(modes):
            record = log.record(f"mpi.{rank}.{thread}", "MPI-IO")
            writes = 0 if mode & RDONLY else 50
            expected = (mode, writes, writes * 100)
            assert record.pick("MODE", "INDEP_WRITES", "BYTES_WRITTEN") == expected
        size = (job.data / f"steady.{rank}").stat().st_size
        assert log.record(f"steady.{rank}").pick("WRITES", "BYTES_WRITTEN") == (size, size)
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_another_pmpi_tool_and_the_library_each_see_every_call_once(job, every_mpi):
    tool = job.build("pmpi_tool", every_mpi, flags=SHARED_LIBRARY)
    plain = job.build("calls", every_mpi)
    linked = [
        job.build("calls", every_mpi, flags=flags)
        for flags in ([str(SOURCES / "pmpi_tool.c")], ["-Wl,--no-as-needed", str(tool)])
    ]
    script = ["mpi_open all", "3* mpi_write_at 100 %r*100", "mpi_close"]
    orders = {0: {"LD_PRELOAD": f"{tool}:{library()}"}, 1: {"LD_PRELOAD": f"{library()}:{tool}"}}
    commands = [[program, *script] for program in (plain, plain, *linked)]
    result = run_reduced(job, every_mpi, commands, orders)
    assert result.stdout.splitlines() == ["init 1 open 1 write 3 close 1 other 0"] * 4
    counted = by_rank(job.summary(), "mpiio", "opens", "writes", "bytes_written")
    assert counted == dict.fromkeys(range(4), (1, 3, 300))


@pytest.mark.parametrize("name", ["openmpi5", "mpich5", "standard-abi"])
def test_a_partly_preloaded_job_of_the_newer_mpis_ends_and_names_the_missing_rank(job, name):
    mpi = need_mpi(name)
    command = [job.build("large_counts", mpi)]
    bare = [job.build("calls", mpi), "mpi_open large; mpi_read_all 0; mpi_close"]
    job.run(
        on_nodes(job, mpi, [0, None, 0], [command, bare, command]), preload=False, may_warn=True
    )
    summary = job.summary()
    assert summary["missing_ranks"] == [1]
    assert by_rank(summary, "mpiio", "writes", "bytes_written") == {0: (1, 1200), 2: (1, 1200)}
    job.assert_tidy()


@pytest.fixture
def foreign(job):
    """A program that uses an MPI which the library does not know."""
    stand_in = job.build("libmpi_foreign", flags=[*SHARED_LIBRARY, "-ldl"])
    return job.build("libmpi_foreign", flags=["-DPROGRAM", str(stand_in)])


def assert_only_posix_counted(job):
    moved = {name: (one["bytes_written"], one["bytes_read"]) for name, one in job.files().items()}
    assert (moved["first"], moved["second"]) == ((100, 40), (100, 40))
    assert job.files("mpiio") == {}
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_an_unknown_mpi_passes_through_also_with_a_known_one_behind_it(job, mpi, foreign):
    loads = ["env", f"FOREIGN_LOADS={libmpi(job, mpi)}"]
    job.env["IOLENS_MPI_ONLY"] = "1"
    job.run([*mpi.launcher(1), foreign, "first", ":", "-n", 1, *loads, foreign, "second"])
    assert_only_posix_counted(job)
    assert job.darshan().record("second").rank == 1


def test_the_ranks_of_an_unknown_mpirun_share_one_log_without_its_helpers(job, foreign):
    (job.root / "mpirun").symlink_to(need("sh"))
    script = '"$0" first & "$0" second; wait; cp first helpers'
    job.run([job.root / "mpirun", "-c", script, foreign])
    assert_only_posix_counted(job)
    assert "helpers" not in job.files()


def test_open_mpi_5s_session_files_are_not_the_jobs_without_a_launcher_either(job):
    mpi = need_mpi("openmpi5")
    job.run([job.build("calls", mpi), "mpi_open out; mpi_write_at_all 100 0; mpi_close"])
    assert job.files("mpiio")["out"]["bytes_written"] == 100
    assert [one["name"] for one in job.summary()["files"] if "/ompi." in one["name"]] == []
