"""A program's floating-point traps, flags and rounding are its own."""

import pytest


def assert_exact(job, ranks):
    summary = job.summary()
    assert summary["job"]["complete"]
    assert sum(file["bytes_written"] for name, file in job.files().items() if "out." in name) == (
        ranks * 3 * 300 * 5
    )


@pytest.mark.parametrize(
    ("state", "rounding"), [("traps", 0), ("traps", 1), ("flags", 2), ("none", 3), ("none", 0)]
)
def test_calls_forks_and_the_log_leave_the_state_as_it_was(job, state, rounding):
    job.run([job.build("float_state", flags=["-lm"]), state, rounding], env={"IOLENS_TRACE": "1"})
    assert_exact(job, 1)


def test_the_reduction_trips_no_trap(job, any_mpi):
    job.run([*any_mpi.launcher(2), job.build("float_state", any_mpi, flags=["-lm"]), "traps", 1])
    assert_exact(job, 2)
