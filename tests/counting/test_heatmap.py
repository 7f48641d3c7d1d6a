"""Bytes over time, as Darshan's HEATMAP module has them."""

from support.clock import SLACK, readings


def totals(log, layer):
    """(bytes read, bytes written) for the ranks that have any."""
    sums = {rank: (sum(one.read), sum(one.written)) for rank, one in log.heatmaps[layer].items()}
    return {rank: pair for rank, pair in sums.items() if pair != (0, 0)}


def test_bins_add_up_to_each_layers_bytes(job):
    posix = ["open out", "7* write 1001; sleep 40", "pread 333 0", "close"]
    stdio = ["fopen b w+", "9000* fwrite 7", "rewind", "900* fread 11", "fclose"]
    job.calls(*posix, *stdio)
    log = job.darshan()
    assert totals(log, "POSIX") == {0: (333, 7007)}
    assert totals(log, "STDIO") == {0: (9900, 63000)}


def test_each_rank_keeps_its_own_bins_on_a_shared_file(job, mpi):
    script = ["0,1,3: mpi_write_at 100%r %r*2000", "3: mpi_read_at 50 6000"]
    job.calls("mpi_open out", *script, "mpi_close", mpi=mpi, ranks=4)
    log = job.darshan()
    expected = {0: (0, 1000), 1: (0, 1001), 3: (50, 1003)}
    assert totals(log, "MPIIO") == expected
    assert totals(log, "POSIX") == expected
    # PyDarshan refuses a heat map whose ranks' bins differ.
    shapes = {(one.width, len(one.read)) for one in log.heatmaps["MPIIO"].values()}
    assert len(shapes) == 1


def test_a_pause_shows_as_empty_bins(job):
    bursts = {"first": "pwrite 1000 0", "second": "pread 300 0", "third": "pwrite 77 0"}
    script = [f"clock {name}; {call}; clock {name}-end; sleep 600" for name, call in bursts.items()]
    clock = readings(job.calls("open out", *script, "close"))
    log = job.darshan()
    heatmap = log.heatmaps["POSIX"][0]
    assert len(heatmap.read) <= 200

    def bytes_around(bins, name):
        # iolens's bins are aligned to the wall clock and Darshan's to the job's start, so the
        # conversion may move a byte by up to one bin.
        first = int((clock[name].wall - SLACK - log.start) / heatmap.width) - 1
        last = int((clock[f"{name}-end"].wall + SLACK - log.start) / heatmap.width) + 1
        return sum(bins[max(first, 0) : last + 1])

    assert totals(log, "POSIX") == {0: (300, 1077)}
    assert bytes_around(heatmap.written, "first") == 1000
    assert bytes_around(heatmap.read, "second") == 300
    assert bytes_around(heatmap.written, "third") == 77
