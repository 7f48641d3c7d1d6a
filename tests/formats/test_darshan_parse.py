"""`iolens parse` prints what Darshan's own code prints."""

import os
import pty
import re
import subprocess

import pytest

from support import darshan_reference, darshan_samples, tools
from support.darshan_forge import Forge, with_every_module

FIGURE = re.compile(r"total_|# (total|read_\w+|write_only|unique|shared|total_bytes|agg_\w+)\b.*:")


def assert_prints_darshans_text(job, log, reference=None):
    lines = job.iolens("parse", "--all", log).stdout.splitlines()
    rows = [line for line in lines if line and not line.startswith(("#", "total_"))]
    assert rows == darshan_reference.rows(reference or log), log
    figures = [line for line in lines if FIGURE.match(line)]
    assert figures == darshan_reference.figures(reference or log), log
    return rows


@pytest.mark.parametrize("source", [darshan_samples.packaged, darshan_samples.shared])
def test_rows_and_totals_of_real_logs_are_darshans(job, source):
    assert sum(len(assert_prints_darshans_text(job, log)) for log in source()) > 100_000


@pytest.mark.parametrize("order", "<>")
def test_rows_and_totals_of_every_format_and_module_version_are_darshans(job, order):
    log = job.data / "log"
    for log_format, age in [("3.41", 0), ("3.21", 1), ("3.20", 1), ("3.10", 2), ("3.00", 3)]:
        log.write_bytes(with_every_module(log_format, order, age).pack())
        assert len(assert_prints_darshans_text(job, log)) > 1000


@pytest.mark.parametrize("compression", ["bzip2", "none"])
def test_compression_changes_no_row(job, compression):
    log, twin = job.data / "log", job.data / "twin"
    log.write_bytes(with_every_module("3.41", "<", 0, compression).pack())
    twin.write_bytes(with_every_module("3.41", "<", 0).pack())
    assert_prints_darshans_text(job, log, twin)


def test_our_log_prints_as_its_conversion_does(job):
    job.calls("open a", "3* write 100", "close", "fopen b w; fwrite 10; fclose")
    rows = assert_prints_darshans_text(job, job.log(), job.darshan().path)
    assert any(f"\tPOSIX_BYTES_WRITTEN\t300\t{job.data}/a\t" in row for row in rows)
    assert job.iolens("parse").stdout == job.iolens("parse", "--base", job.log()).stdout


def test_the_header_has_the_keys_that_scripts_grep(job):
    log = with_every_module("3.21", ">", 1)
    log.partial = ("STDIO",)
    log.add("APMPI", 1, b"anything")
    (job.data / "log").write_bytes(log.pack())
    result = job.iolens("parse", "--show-incomplete", "log", env={"TZ": "UTC0"})
    assert result.stdout.splitlines()[:12] == [
        "# darshan log version: 3.21",
        "# compression method: ZLIB",
        "# exe: ./app -n 1",
        "# uid: 1000",
        "# jobid: 77",
        "# start_time: 1700000000",
        "# start_time_asci: Tue Nov 14 22:13:20 2023",
        "# end_time: 1700000009",
        "# end_time_asci: Tue Nov 14 22:13:29 2023",
        "# nprocs: 4",
        "# run time: 10.0000",
        "# metadata: lib_ver = 3.x",
    ]
    assert "# mount entry:\t/data\tlustre\n# mount entry:\t/\text4\n" in result.stdout
    assert re.findall(r"The (\S+) module contains incomplete data", result.stdout) == ["STDIO"]
    assert "# APMPI module skipped" in result.stdout
    assert result.warnings == ["iolens: left out, since iolens does not read them: APMPI"]


@pytest.mark.parametrize(
    ("flag", "sign"), [("--total", "total_POSIX_"), ("--file", "# read_only"), ("--perf", "# agg_")]
)
def test_each_flag_prints_its_part_alone(job, flag, sign):
    text = job.iolens("parse", flag, darshan_samples.sample("sample-goodost")).stdout
    parts = ["total_POSIX_", "# read_only", "# agg_", "POSIX\t", "LUSTRE\t"]
    assert [part for part in parts if f"\n{part}" in text] == [sign]


def test_a_terminal_gets_no_control_character_of_a_name(job):
    log = Forge(names={1: b"/\x1b[2J"})
    log.add("H5F", 3, log.words(1, 0, *[0] * 8))
    (job.data / "log").write_bytes(log.pack())
    assert "\t/\x1b[2J\t" in job.iolens("parse", "log").stdout
    screen, terminal = pty.openpty()
    with subprocess.Popen([tools.command(), "parse", job.data / "log"], stdout=terminal):
        text = b""
        while b"H5F_F_META_TIME\t" not in text or not text.endswith(b"\n"):
            text += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"\x1b" not in text
    assert rb"/\x1b[2J" in text


@pytest.mark.parametrize("reader", ["parse", "summary --json --files"])
def test_head_ends_it_quietly(job, reader):
    script = f'set -o pipefail; "$0" {reader} "$1" | head -1'
    log = darshan_samples.sample("sample-badost")
    result = job.run(["bash", "-c", script, tools.command(), log], preload=False)
    assert (len(result.stdout.splitlines()), result.stderr) == (1, "")
