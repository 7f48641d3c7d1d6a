"""Seeded mixes of calls, against the tally that the workload keeps itself."""

import pytest

STEPS = 3000


def tallies(result):
    """(module, name) -> each rank's [reads, writes, bytes read and written, highest of each]."""
    files = {}
    for line in result.stdout.splitlines():
        _, module, name, *figures = line.split()
        files.setdefault((module, name), []).append([int(figure) for figure in figures])
    return files


def counted(record):
    if record.module != "MPI-IO":
        names = ("READS", "WRITES", "BYTES_READ", "BYTES_WRITTEN")
        return record.pick(*names, "MAX_BYTE_READ", "MAX_BYTE_WRITTEN")
    kinds = ("INDEP", "COLL", "SPLIT", "NB")
    calls = (sum(record[f"{kind}_{way}"] for kind in kinds) for way in ("READS", "WRITES"))
    return (*calls, *record.pick("BYTES_READ", "BYTES_WRITTEN"))


def assert_equal_to_tally(log, files):
    for (module, name), ranks in files.items():
        columns = list(zip(*ranks, strict=True))
        expected = tuple(map(sum, columns[:4]))
        if module != "MPI-IO":
            expected += tuple(map(max, columns[4:]))
        assert counted(log.record(name, module)) == expected, name


@pytest.mark.parametrize("mode", [[], ["--darshan-safe"]], ids=["any", "darshan-safe"])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_mix_of_posix_and_stdio_calls(job, seed, mode):
    files = tallies(job.run([job.build("random_mix"), seed, STEPS, *mode]))
    assert len(files) == 6
    assert_equal_to_tally(job.darshan(), files)


@pytest.mark.parametrize("mode", [[], ["--darshan-safe"]], ids=["any", "darshan-safe"])
def test_a_mix_with_mpiio_calls_on_three_ranks(job, mpi, mode):
    files = tallies(job.run([*mpi.launcher(3), job.build("random_mix", mpi), 4, STEPS, *mode]))
    assert len(files) == 3 * 5 + 2
    assert_equal_to_tally(job.darshan(), files)
