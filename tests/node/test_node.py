"""The node's samples, the page cache, Lustre's requests and 3FS's mounts."""

import json
import os
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest

from support.darshan_forge import Forge
from support.expected import MIB
from support.kernel import SAMPLED, Kernel, mount_of
from support.process import wait_until

WRITE_AND_WAIT = "echo x > out; read line"
SYNCING = """
import os, select
file = os.open("out", os.O_WRONLY | os.O_CREAT)
while not select.select([0], [], [], 0.0005)[0]:
    os.pwrite(file, bytes(4096), 0)
    os.fsync(file)
"""


@pytest.fixture
def on_disk(job):
    kind = subprocess.check_output(["stat", "-fc%T", job.data], text=True).strip()
    if kind not in ("ext2/ext3", "xfs", "btrfs", "overlayfs"):
        pytest.skip(f"the tests' folder is on {kind}, not on a disk that accounts its reads")


@pytest.mark.parametrize(
    ("cgroup", "ending", "status"), [(1, "kill -9 $$", -signal.SIGKILL), (2, "true", 0)]
)
def test_every_counter_reaches_the_summary_the_tables_and_the_report(job, cgroup, ending, status):
    kernel = Kernel(job, cgroup=cgroup)
    with kernel.running("sh", "-c", f"{WRITE_AND_WAIT}; {ending}", status=status):
        kernel.step(15)
    job.assert_tidy()
    summary = job.summary()
    node, rpcs = summary["node"], summary["rpcs"]
    expected = {
        "disk_read_bytes": 50 * MIB,
        "disk_written_bytes": 20 * MIB,
        "disk_busy_time_s": 0.1,
        "nfs_read_bytes": 7000,
        "nfs_written_bytes": 8000,
        "lustre_read_bytes": 10 * MIB,
        "network_received_bytes": 11000,
        "network_sent_bytes": 31000,
        "cgroup_read_bytes": 110,
        "cgroup_written_bytes": 130,
        "cpu_time_s": 10,
        "cpu_busy_time_s": 4,
        "io_wait_time_s": 2.5,
        "io_pressure_time_s": 0.01,
        "cgroup_io_pressure_time_s": 0.01 if cgroup == 2 else None,
        "memory_pressure_time_s": None,
    }
    assert {name: node.get(name) for name in expected} == expected
    levels = {"page_cache": 2 * MIB, "dirty": MIB, "cgroup_memory": 9000, "cgroup_page_cache": 4000}
    assert {name: node[name]["peak_bytes"] for name in levels} == levels
    assert {"path": "/other", "disk_read_bytes": 40 * MIB} in node["mounts"]
    assert "/my home" in [mount["path"] for mount in node["mounts"]]
    assert (rpcs["count"], rpcs["mean_size"], rpcs["mean_wait_s"]) == (55, MIB // 4, 0.005)

    screen = " ".join(job.iolens("summary").stdout.split())
    assert "55 to Lustre; mean size 256 KiB; mean wait 5.00 ms; slowest scratch-OST000e" in screen
    assert "CPU 40%, I/O wait 25%" in screen
    assert "disks 50.0 MiB read, 20.0 MiB written" in screen

    job.iolens("export", "-t", "nodes,rpcs", "-o", "tables")
    rows = pq.read_table(job.data / "tables/nodes.parquet").to_pylist()
    assert sum(row["bytes"] for row in rows if row["metric"] == "disk_read") == 50 * MIB
    assert max(row["mean_bytes"] for row in rows if row["metric"] == "dirty") == pytest.approx(
        MIB, rel=1e-3
    )
    assert pq.read_table(job.data / "tables/rpcs.parquet")["requests"].to_pylist() == [15, 20, 20]

    job.iolens("report", "-o", "report.html")
    page = (job.data / "report.html").read_text()
    for track in ("disks", "Lustre", "NFS", "network", "cores", "memory"):
        assert f'"Node: {track}"' in page
    assert ">scratch-OST000e</td><td>20</td><td>5.00 MiB</td><td>256 KiB</td><td>9.00 ms<" in page


def test_garbled_sources_are_left_out_and_a_device_that_appears_brings_no_past(job):
    kernel = Kernel(job)
    kernel.put("proc/stat", "cpu  many words\n")
    kernel.put("proc/net/dev", f"eth0: {2**70}\n:::\n")
    kernel.put("proc/meminfo", "Cached:\n\0")
    kernel.put("proc/fs/lustre/osc/scratch-OST0000-osc-ffff8800/stats", "snapshot_time 1\nost_re")
    (kernel.root / "proc/pressure/io").unlink()
    with kernel.running("sh", "-c", f"{WRITE_AND_WAIT}; true"):
        kernel.lustre("OST0000-osc", "read_bytes 9 samples [bytes] 1 9 999 9")
        kernel.disks((0, 11 * MIB, 0))
    summary = job.summary()
    node = summary["node"]
    assert (node["disk_written_bytes"], node["lustre_read_bytes"]) == (MIB, 0)
    assert not {"cpu_time_s", "page_cache", "io_pressure_time_s", "disk_read_bytes"} & set(node)
    assert "rpcs" not in summary


@pytest.mark.usefixtures("on_disk")
def test_the_real_node_shows_the_jobs_own_writes(job):
    del job.env["IOLENS_SYSTEM_ROOT"]
    script = ["sleep 600", "open a", f"8* write {MIB}", "fsync", "sleep 100"]
    job.iolens("run", "--", job.build("calls"), *script, *script, *script)
    node = job.summary()["node"]
    assert node["cpu_time_s"] == pytest.approx(node["sampled_s"] * os.cpu_count(), rel=0.5)
    assert node["page_cache"]["peak_bytes"] > 8 * MIB
    if mount_of(job.data) in [mount["path"] for mount in node["mounts"]]:
        assert node["disk_written_bytes"] >= 8 * MIB


def test_samples_alone_make_no_log(job):
    job.iolens("run", "--", "sleep", str(SAMPLED))
    assert (job.all_logs(), job.spool_files()) == ([], [])


@pytest.mark.usefixtures("on_disk")
def test_a_file_that_is_read_cold_and_then_thrice_more_is_three_quarters_cached(job):
    with (job.data / "a").open("wb") as file:
        file.write(os.urandom(16 * MIB))
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    once = ["seek 0", f"16* read {MIB}"]
    for passes, share in ((4, 0.75), (1, 1)):
        job.calls("open_read a", *once * passes)
        cache = job.summary()["page_cache"]
        assert cache["bytes_read"] == passes * 16 * MIB
        assert cache["bytes_cached"] / cache["bytes_read"] == pytest.approx(share, abs=0.05)
        assert "read came from the page cache" in job.iolens("summary").stdout
        job.log().unlink()
    # The kernel's totals die with the process.
    job.iolens("run", "--", job.build("calls"), "open_read a", *once, "raise 9", status=-9)
    assert "page_cache" not in job.summary()


def test_on_lustre_the_clients_counters_tell_what_was_cached(job):
    kernel = Kernel(job, on_lustre=True)
    (job.data / "a").write_bytes(bytes(16 * MIB))
    os.mkfifo(job.data / "go")
    script = "read line < go; sleep 0.2; dd if=a of=/dev/null bs=1M; read line; true"
    with kernel.running("sh", "-c", script):
        (job.data / "go").write_text("\n")
        kernel.step(9)
    cache = job.summary()["page_cache"]
    assert cache["bytes_fetched"] == 4 * MIB
    assert cache["bytes_cached"] == pytest.approx(12 * MIB, abs=10)


@pytest.mark.usefixtures("on_disk")
@pytest.mark.parametrize("form", ["planted", "on-another-disk", "its-own", "not-waiting"])
def test_others_traffic_is_blamed_only_on_the_disk_that_the_job_waits_for(job, form):
    kernel = Kernel(job)
    kernel.disks((0, 0, 0))
    program = {
        "its-own": "open('own', 'wb').write(bytes(64 << 20))",
        "not-waiting": "open('out', 'w'); open(0).read(); raise SystemExit",
    }.get(form, "")
    with kernel.running(sys.executable, "-IS", "-c", program + SYNCING):
        wait_until((job.data / "out").exists, 0.01)
        start = time.monotonic()
        while (elapsed := time.monotonic() - start) < SAMPLED:
            rate = 80 * MIB if form == "its-own" else 4096 * MIB
            load = (0, int(rate * elapsed), int(1000 * elapsed))
            kernel.disks(*([(0, 0, load[2]), load] if form == "on-another-disk" else [load]))
            time.sleep(0.01)
    findings = job.findings()
    assert ("noisy-neighbour" in findings) == (form == "planted")
    if form == "planted":
        finding = findings["noisy-neighbour"]
        assert finding["files"] == [str(job.data / "out")]
        assert finding["figures"]["mount"] == mount_of(job.data)
        assert finding["seconds_at_stake"] <= job.summary()["io"]["waited_s"]


@pytest.mark.parametrize("fs_type", ["fuse.hf3fs", "lustre"])
def test_3fs_is_named_and_small_reads_on_it_are_pointed_to_usrbio(job, fs_type):
    forge = Forge(ranks=1, names={1: b"/data/a"})
    # 10,000 reads of 100 bytes, which took five seconds.
    counters, times = [0] * 69, [0.0] * 17
    counters[0], counters[3], counters[14], counters[16], counters[29] = (
        1,
        10**4,
        10**6,
        10**6,
        10**4,
    )
    times[8] = 5.0
    forge.add("POSIX", 4, forge.words(1, 0, *counters, *times))
    regions = forge.regions()
    regions[0] = [regions[0][0].replace(b"lustre", fs_type.encode())]
    log = job.root / "a.darshan"
    log.write_bytes(forge.pack(regions))
    job.iolens("report", log, "-o", "report.html")
    shown = [
        "3FS      /data: 977 KiB through FUSE" in job.iolens("summary", log).stdout,
        "USRBIO" in job.findings(log)["small-reads"]["advice"],
        " (3FS)</td>" in (job.data / "report.html").read_text(),
    ]
    assert shown == [fs_type == "fuse.hf3fs"] * 3
    assert "page_cache" not in json.loads(job.iolens("summary", "--json", log).stdout)
