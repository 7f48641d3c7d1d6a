"""A log that cannot be written costs neither the job nor its data."""

import pytest

from support.mpi import SIGNS, need_mpi


@pytest.mark.parametrize("mpi_name", [None, *SIGNS])
def test_the_job_succeeds_and_recover_writes_the_log_later(job, mpi_name):
    mpi, ranks = (need_mpi(mpi_name), 4) if mpi_name else (None, 1)
    # No permission stops root, but nobody can make a folder below a regular file.
    obstacle = job.root / "obstacle"
    obstacle.touch()
    job.logs = obstacle / "logs"
    job.env["IOLENS_LOG_DIR"] = str(job.logs)

    script = ["open shared; pwrite 100 %r*100; close", "open own.%r; write 10; close"]
    (warning,) = job.calls(*script, mpi=mpi, ranks=ranks, may_warn=True).warnings
    assert str(obstacle) in warning
    assert "not a directory" in warning.lower()
    assert job.spool_files()

    obstacle.unlink()
    # The log goes to the folder that the job named, wherever recover's own would be.
    job.iolens("recover", env={"IOLENS_LOG_DIR": str(job.root / "elsewhere")})
    expected = {"shared": 100 * ranks} | {f"own.{rank}": 10 for rank in range(ranks)}
    assert {name: one["bytes_written"] for name, one in job.files().items()} == expected
    facts = job.summary()["job"]
    assert (facts["ranks"], facts["complete"]) == (ranks, True)
    job.assert_tidy()

    job.iolens("recover")
    assert {name: one["bytes_written"] for name, one in job.files().items()} == expected


def test_recover_keeps_the_data_while_the_folder_is_still_unwritable(job):
    obstacle = job.root / "obstacle"
    obstacle.touch()
    job.logs = obstacle / "logs"
    job.calls("open a; write 100; close", env={"IOLENS_LOG_DIR": str(job.logs)}, may_warn=True)

    assert str(obstacle) in job.iolens("recover", status=1).stderr
    obstacle.unlink()
    job.iolens("recover")
    assert job.files()["a"]["bytes_written"] == 100
