"""The calls on each mount, as a reader that was written from docs/format.md finds them."""

import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from support.log_bytes import Values

KINDS = ["read", "write", "open", "close", "stat", "metadata", "sync"]
SHM = "/dev/shm"

# Each file gets these calls, and the ones that a file system never hears of.
WORK = """
import os, sys
for n in range(int(sys.argv[2])):
    name = f"{sys.argv[1]}/file-with-a-long-name-{n}"
    fd = os.open(name, os.O_RDWR | os.O_CREAT)
    os.write(fd, b"x" * 100), os.pwrite(fd, b"y" * 50, 100), os.fsync(fd)
    os.pread(fd, 70, 0), os.pread(fd, 999, 0), os.pread(fd, 9, 150), os.fstat(fd)
    os.lseek(fd, 0, 0), os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_WILLNEED), os.close(fd)
    os.stat(name), os.path.exists(name + "-missing"), os.unlink(name)
if sys.argv[3:]:
    os.kill(os.getpid(), 9)
"""
CALLS = {"open": 1, "write": 2, "sync": 1, "read": 3, "stat": 3, "close": 1, "metadata": 1}
BYTES = {"read": 220, "write": 150}


@pytest.fixture
def elsewhere(job):
    """A folder on a mount that nothing else of the job uses."""
    if not Path(SHM).is_mount() or job.data.is_relative_to(SHM):
        pytest.skip("/dev/shm is not a mount apart from the test's folder")
    folder = Path(tempfile.mkdtemp(dir=SHM))
    yield folder
    shutil.rmtree(folder)


def loads(job):
    """By mount and kind, each bin's start and end, bytes, nanoseconds and histogram."""
    values, found = Values(job.log().read_bytes(), b"MNTS"), {}
    for _ in values.items():
        kinds, _type = found.setdefault(values.text(), {}), values.text()
        for _ in values.items():
            bins, width = kinds.setdefault(KINDS[values.number()], []), 10**8 << values.number()
            for _ in values.items():
                start, moved, time = (values.number() for _ in range(3))
                counts = [values.number() for _ in values.items()]
                bins.append((start * width, (start + 1) * width, moved, time, counts))
    return found


def totals(kinds):
    """The calls and the bytes of each kind."""
    calls = Counter({kind: sum(sum(it[4]) for it in bins) for kind, bins in kinds.items()})
    return +calls, +Counter({kind: sum(it[2] for it in bins) for kind, bins in kinds.items()})


def times(count):
    return tuple({kind: count * each for kind, each in of.items()} for of in (CALLS, BYTES))


@pytest.mark.parametrize("limit", ["none", "excluded", "budget"])
def test_a_mount_has_exactly_its_own_calls(job, elsewhere, limit):
    settings = {"excluded": {"IOLENS_EXCLUDE": str(elsewhere)}, "budget": {"IOLENS_MEMORY": "1M"}}
    spend = "for n in range(4000): open(f'{n:0200}', 'w')"
    script = (spend if limit == "budget" else "open('a', 'w').write('x')") + WORK
    job.run([sys.executable, "-S", "-c", script, elsewhere, "700"], env=settings.get(limit))
    assert totals(loads(job)[SHM]) == times(700)
    named = sum(name.startswith(f"{elsewhere}/file") for name in job.files())
    assert (named >= 700) == (limit == "none")


def test_the_calls_of_a_killed_process_are_kept(job, elsewhere):
    job.run([sys.executable, "-S", "-c", WORK, elsewhere, "9", "kill"], status=-signal.SIGKILL)
    job.iolens("recover")
    assert totals(loads(job)[SHM]) == times(9)


def test_the_latencies_are_those_of_the_records_and_lie_within_the_run(job, elsewhere):
    job.calls(f"open {elsewhere}/a", *["write 4096"] * 50, "write 4000000", "close")
    bins, record = loads(job)[SHM]["write"], job.files()[f"{elsewhere}/a"]
    time = sum(it[3] for it in bins)
    assert time == pytest.approx(record["write_time_s"] * 1e9, rel=0.2)
    least = sum(count << bucket for it in bins for bucket, count in enumerate(it[4]))
    assert least <= time < 2 * least
    log = job.darshan().job
    assert bins[0][1] >= log["start_time_sec"] * 10**9
    assert bins[-1][0] <= (log["end_time_sec"] + 1) * 10**9


def test_a_streams_buffer_adds_bytes_but_no_calls(job, elsewhere):
    script = f"""if True:
        import ctypes as c
        libc = c.CDLL(None)
        libc.fopen.restype = c.c_void_p
        stream = c.c_void_p(libc.fopen(b"{elsewhere}/a", b"w"))
        for _ in range(10000):
            libc.fwrite(b"0123456789", 10, 1, stream)
        libc.fclose(stream)"""
    job.run([sys.executable, "-S", "-c", script])
    calls, moved = totals(loads(job)[SHM])
    assert (calls["open"], calls["close"], moved) == (1, 1, {"write": 100_000})
    assert calls["write"] == pytest.approx(100_000 / (elsewhere / "a").stat().st_blksize, abs=2)


def test_the_kernels_own_file_systems_are_no_mounts(job):
    job.run(["sh", "-c", "cat /proc/self/stat /sys/kernel/uevent_seqnum /dev/null > a; true"])
    found = loads(job)
    assert found
    assert not [path for path in found if path.startswith(("/proc", "/sys", "/dev"))]


def test_hints_have_a_counter_and_a_time_of_their_own(job):
    script = """if True:
        import ctypes, mmap, os
        fd = os.open("a", os.O_RDONLY)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_WILLNEED)
        ctypes.CDLL(None).readahead(fd, 0, 4096)
        mapping = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
        mapping.madvise(mmap.MADV_RANDOM)
        mapping.madvise(mmap.MADV_WILLNEED, mmap.PAGESIZE, mmap.PAGESIZE)
        mmap.mmap(-1, 4096).madvise(mmap.MADV_WILLNEED)"""
    (job.data / "a").write_bytes(b"x" * (1 << 18))
    job.run([sys.executable, "-S", "-c", script])
    counters = job.files()["a"]
    assert (counters["advice"], counters["other_metadata"], counters["reads"]) == (4, 0, 0)
    assert counters["advice_time_s"] == counters["read_time_s"] > 0


def test_hints_inside_one_mapping_after_another_are_all_counted_among_many(job):
    script = """if True:
        import mmap, os
        fd, page = os.open("a", os.O_RDONLY), mmap.PAGESIZE
        for mapping in [mmap.mmap(fd, 0, prot=mmap.PROT_READ) for _ in range(900)]:
            for _ in range(50):
                mapping.madvise(mmap.MADV_WILLNEED, page, page)"""
    (job.data / "a").write_bytes(b"x" * (1 << 17))
    job.run([sys.executable, "-S", "-c", script])
    assert job.files()["a"]["advice"] == 900 * 50
