"""The ways to bring the library into an MPI job, and what belongs in its log."""

import pytest

from support.tools import library

WRITE_OWN = "open own.%r; write 100; close"


def written(job, layer="posix"):
    return {name: counters["bytes_written"] for name, counters in job.files(layer).items()}


def preloaded(*argv):
    return ["env", f"LD_PRELOAD={library()}", *argv]


@pytest.mark.parametrize("launcher_too", [True, False], ids=["preloaded-launcher", "env"])
def test_one_log_whether_or_not_the_launcher_is_preloaded(job, mpi, launcher_too):
    program = [job.build("calls", mpi), WRITE_OWN]
    argv = [*mpi.launcher(4), *(program if launcher_too else preloaded(*program))]
    job.run(argv, preload=launcher_too)
    assert written(job) == {f"own.{rank}": 100 for rank in range(4)}
    assert job.summary()["job"]["command"].startswith(str(program[0]))
    job.assert_tidy()


def test_an_mpi_program_started_without_a_launcher_has_one_log(job, mpi):
    job.run([job.build("calls", mpi), WRITE_OWN])
    assert written(job) == {"own.0": 100}
    assert job.summary()["job"]["ranks"] == 1


def test_two_launches_from_one_shell_are_two_jobs(job, mpi):
    launch = [*mpi.launcher(2), job.build("calls", mpi), WRITE_OWN]
    job.run(["sh", "-c", '"$@" && "$@"', "sh", *launch])
    summaries = [job.summary(log) for log in job.all_logs()]
    assert [one["layers"]["posix"]["bytes_written"] for one in summaries] == [200, 200]


@pytest.mark.parametrize("own_tmpdir", [True, False], ids=["TMPDIR", "no-TMPDIR"])
def test_the_mpis_own_files_are_not_the_jobs(job, mpi, own_tmpdir):
    if not own_tmpdir:
        del job.env["TMPDIR"]
    job.calls("mpi_open out", "mpi_write_at_all 100 %r*100", "mpi_close", mpi=mpi, ranks=4)
    names = {name for layer in ("posix", "stdio", "mpiio") for name in job.files(layer)}
    # Beside the job's file, MPI-IO looks at its folder and tries its locks on a file of its own.
    elsewhere = {name for name in names if name.startswith("/") and name != str(job.data)}
    # UCX looks for its settings when it is loaded, long before MPI starts.
    assert elsewhere <= {f"{job.env['HOME']}/ucx.conf"}
    assert job.summary()["layers"]["posix"]["bytes_written"] == 400


def test_io_before_init_and_after_finalize_is_in_the_one_log(job, mpi):
    before, during = "open before.%r; write 10; close", "open during.%r; write 20; close"
    after = "open after.%r; write 30; close"
    job.calls(before, "init", during, "finalize", after, mpi=mpi, ranks=4)
    log = job.darshan()
    for rank in range(4):
        for name, size in [("before", 10), ("during", 20), ("after", 30)]:
            record = log.record(f"{name}.{rank}")
            assert (record.rank, record["BYTES_WRITTEN"]) == (rank, size)
    assert job.summary()["job"]["complete"]
    job.assert_tidy()


def test_a_file_that_stays_open_across_finalize_is_counted_once(job, mpi):
    script = ["open out", "pwrite 10 0", "init", "pwrite 20 0", "finalize", "pwrite 30 0", "close"]
    job.calls(*script, mpi=mpi, ranks=4)
    counters = job.files()["out"]
    assert (counters["opens"], counters["writes"], counters["bytes_written"]) == (4, 12, 240)


@pytest.mark.parametrize("profiled", [[0, 1], [2, 3], [1]], ids=str)
def test_a_partly_preloaded_job_ends_and_names_the_missing_ranks(job, mpi, profiled):
    program = [job.build("calls", mpi), WRITE_OWN]
    argv = [mpi.tool("mpirun")]
    for rank in range(4):
        argv += ["-n", 1, *(preloaded(*program) if rank in profiled else program), ":"]
    job.run(argv[:-1], preload=False, may_warn=True)

    assert written(job) == {f"own.{rank}": 100 for rank in profiled}
    summary = job.summary()
    assert (summary["job"]["ranks"], summary["job"]["complete"]) == (4, False)
    assert summary["missing_ranks"] == [rank for rank in range(4) if rank not in profiled]
    assert job.spool_files() == []
