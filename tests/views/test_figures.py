"""The figures of `iolens summary` mean what a reader takes them to mean."""

import json
import re

import pytest

from support.darshan_samples import sample, shared
from support.figures import script


def line(job, label, log=None):
    """The text of one of the screen's labelled lines."""
    screen = job.iolens("summary", log or job.log()).stdout
    found = re.search(rf"^{label} +(.*\n(?: {{9}}.*\n)*)", screen, re.MULTILINE)
    assert found, screen
    return " ".join(found[1].split())


def test_reads_and_writes_each_have_a_throughput(job):
    job.calls("open a", "8* write 1048576", "fsync", "3* pread 65536 0", "close")
    posix = job.summary()["layers"]["posix"]
    for way, moved in [("read", 3 << 16), ("write", 8 << 20)]:
        expected = moved / posix[f"{way}_time_s"]
        assert posix[f"{way}_bytes_per_second"] == pytest.approx(expected, rel=1e-3)
    assert re.search(r"for 192 KiB at [\d.]+ \w*B/s", line(job, "Reads"))
    assert re.search(r"for 8.00 MiB at [\d.]+ \w*B/s", line(job, "Writes"))


def test_dup_and_fileno_are_opens_only_in_darshans_format(job):
    job.calls("open a", "dup 1", "dup2 2", "write 1", "fopen a r", "245* fileno")
    posix = job.summary()["layers"]["posix"]
    assert (posix["opens"], posix["dups"], posix["filenos"]) == (1, 2, 245)
    assert job.files()["a"]["opens"] == 1
    assert line(job, "Metadata").endswith("; 2 opens")
    row = json.loads(job.iolens("export", "-t", "layers", "-f", "jsonl").stdout.splitlines()[0])
    assert (row["layer"], row["opens"]) == ("posix", 1)
    assert job.darshan().record("a")["OPENS"] == 248


@pytest.mark.parametrize(
    ("reading", "order"),
    [
        ("read 4096 1000; read 4096 0", "each file once and in order"),
        ("read 100; read 100; read 100", "each file once and in order"),
        ("pread 10 0; pread 10 100; pread 10 200", "100% forward, 0% consecutive"),
        ("pread 10 0; pread 10 10; pread 10 0", "50% forward, 50% consecutive; 300 B repeated"),
    ],
)
def test_a_files_first_call_is_not_out_of_order(job, reading, order):
    for name in range(30):
        (job.data / str(name)).write_bytes(bytes(1000))
    job.calls(f"30* open_read %i; {reading}; close")
    assert line(job, "Reads").endswith(f"B/s; {order}")


def test_the_lustre_line_has_the_busiest_target_and_the_slowest(job):
    (log,) = [path for path in shared() if path.stem == "imbalanced-io"]
    assert "busiest 29 (98.6 GiB, 645 s); slowest 27 (76.6 KiB, 1.60 h)" in line(job, "Lustre", log)
    assert line(job, "Balance", log).endswith("rank 0 moved 99% of POSIX's bytes")


def test_a_target_that_is_slow_is_named_beside_the_one_with_most_bytes(job):
    log = sample("sample-badost")
    assert "slowest 14 (" in line(job, "Lustre", log)


def test_a_renamed_file_has_its_final_name_in_summary_and_diff(job):
    code = """
        for epoch in range(3):
            f = create(name := f".tmp{os.urandom(4).hex()}x")
            put(f, int(environ["SIZE"])); close(f); rename(name, "model.safetensors")
    """
    logs = []
    for size in (1 << 20, 4 << 20):
        script(job, code, env={"SIZE": str(size)})
        logs += set(job.all_logs()) - set(logs)
    assert ".tmp" not in job.iolens("summary", logs[0]).stdout + job.iolens("diff", *logs).stdout
    changed = json.loads(job.iolens("diff", "--json", *logs).stdout)["files"]
    (pair,) = [of for of in changed if of["a"] and of["a"]["bytes_written"]]
    assert [(pair[side]["name"], pair[side]["bytes_written"]) for side in "ab"] == [
        (f"{job.data}/model.safetensors", 3 * size) for size in (1 << 20, 4 << 20)
    ]


def test_a_mount_has_its_calls_and_their_latency(job):
    job.calls("open a", "200* write 100", "fsync", "close", "7* stat a")
    mount = job.summary()["mounts"][0]
    assert job.data.is_relative_to(mount["path"])
    assert (mount["writes"], mount["bytes_written"], mount["metadata_calls"]) == (200, 20_000, 8)
    counts = {kind: of["count"] for kind, of in mount["calls"].items()}
    assert counts == {"write": 200, "open": 1, "close": 1, "stat": 7, "sync": 1}
    assert all(0 < of["median_s"] <= of["p99_s"] <= of["time_s"] for of in mount["calls"].values())
    screen = job.iolens("summary").stdout
    assert re.search(
        r"^\S+ +median +- +[\d.]+ \w+ .*\n +99th +- +[\d.]+ \w+ ", screen, re.MULTILINE
    )
