"""The kernel's totals are in the log, and `summary` says when much went past the hooks."""

import sys
from pathlib import Path

import pytest

from support.expected import KIB, MIB
from support.tools import lacking


@pytest.fixture(autouse=True)
def _kernel_totals():
    if not Path("/proc/self/io").exists():
        lacking("this kernel keeps no I/O totals")


def test_the_kernels_totals_are_in_the_log(job):
    job.calls("open a", f"8* write {MIB}", f"4* pread {MIB} 0")
    totals = job.summary()["processes"]
    assert totals["kernel_bytes_written"] == pytest.approx(8 * MIB, abs=64 * KIB)
    assert totals["kernel_bytes_read"] == pytest.approx(4 * MIB, abs=64 * KIB)
    assert totals["kernel_writes"] >= 8
    assert totals["kernel_reads"] >= 4


@pytest.mark.parametrize("flags", [[], ["-static"]], ids=["inline", "static"])
def test_summary_says_how_much_went_unseen(job, flags):
    job.run(["sh", "-c", f"{job.build('direct_calls', flags=flags)}; echo done > note"])
    unseen = job.summary()["unseen"]
    assert unseen["bytes_written"] == pytest.approx(8 * MIB, abs=64 * KIB)
    assert unseen["bytes_read"] == pytest.approx(4 * MIB, abs=64 * KIB)
    assert "Unseen I/O: the kernel counted" in job.iolens("summary").stdout
    assert job.findings()["unseen-io"]["figures"]["bytes_written"] == unseen["bytes_written"]


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("cp big copy; sha256sum copy; tar cf tar big; gzip -1 tar", id="ordinary"),
        pytest.param("head -c 50M /dev/zero | tr '\\0' a | cat | wc -c > out", id="pipes"),
        pytest.param("seq 2000000 | cut -c 2- | sed s/1/2/ | tail -1 > out", id="stream-pipes"),
        pytest.param("{python} -c 'import numpy; numpy.save(\"a\", numpy.ones(9))'", id="python"),
        pytest.param("for i in $(seq 500); do head -c 1 big; done > out", id="many-programs"),
        pytest.param("{calls} 'fopen big r' '900* fseek %i*4096; fread 8'", id="read-ahead"),
    ],
)
def test_summary_says_nothing_when_all_was_seen(job, command):
    (job.data / "big").write_bytes(bytes(4 * MIB))
    job.run(["sh", "-c", command.format(python=sys.executable, calls=job.build("calls"))])
    assert job.summary()["unseen"] == {"bytes_read": 0, "bytes_written": 0, "rings": 0}
    assert "Unseen" not in job.iolens("summary").stdout
    assert "unseen-io" not in job.findings()
