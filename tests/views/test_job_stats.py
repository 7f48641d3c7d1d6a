"""`--job-stats`: the view of Lustre's servers, on dumps written to the format in its source."""

import csv
import gzip
import html
import itertools
import json
import os
import random
import re

import pyarrow.parquet as pq
import pytest

from support import lustre
from support.darshan_samples import sample
from support.job_stats import ERAS, SERVICE_USECS, Entry, dump
from support.lustre import MIB

# Job 6265799 wrote 512 GiB to 24 targets of /scratch1, of which 14 was slow.
BAD_TARGET, START, END = sample("sample-badost"), 1497980979, 1497981759
GIB = 1 << 30
ODD = "=<script>\x1b[2J é"


def view(job, text, *options, log=None):
    """The summary's JSON on the servers, for a dump on stdin."""
    data = text.encode() if isinstance(text, str) else text
    arguments = ["summary", log or job.log(), "--json", "--job-stats", "-", *options]
    result = job.iolens(*arguments, stdin=data)
    assert result.stderr == ""
    return json.loads(result.stdout)["job_stats"]


@pytest.fixture
def servers(job):
    """Runs job 4711 with 6 MiB on targets 0 and 11, and gives what its servers would have."""
    (job.data / "out.lov").write_bytes(lustre.plain(MIB, [0, 11]))
    script = ["open out", f"6* write {MIB}", f"pread {MIB} 0", "close"]
    argv = [*lustre.mounted(job), job.build("calls"), *script]
    job.run(argv, preload=False, env={"SLURM_JOB_ID": "4711"})
    facts = job.summary()["job"]
    start, end = facts["start"], facts["start"] + facts["run_time_s"]
    middle = (start + end) / 2
    renames = {"rename": 2, "samedir_rename": 2}
    return {
        "fs-1-MDT0000": [
            Entry("4711", middle, middle, operations={"open": 1, "close": 1, **renames}),
            Entry("find.1234", start - 900, end + 9, operations={"getattr": 70_000}),
        ],
        "fs-1-OST0000": [
            Entry("471", middle, middle, written=5 * MIB),
            Entry("4711", middle, middle, written=3 * MIB, operations={"punch": 1}),
            Entry("47110", start - 500, start - 100, written=GIB),
        ],
        "fs-1-OST0001": [Entry("9", start, end, written=GIB)],
        "fs-1-OST0002": [],
        "fs-1-OST000b": [
            Entry("4711:1000:n1", middle, middle, written=MIB),
            Entry("4711:1000:n2", middle, middle, written=2 * MIB),
            Entry("5000.7.a", start - 50, end + 50, read=8 * GIB),
            Entry("5000.7.b", start - 50, end + 50, read=8 * GIB),
        ],
    }


def figures(of, *names):
    return [of[name] for name in names]


def test_every_release_gives_the_servers_figures_beside_ours_and_the_other_jobs(job, servers):
    for era in ERAS:
        found = view(job, dump(servers, era))
        assert found["ids"] == ["4711", "4711:1000:n1", "4711:1000:n2"]
        names = ("bytes_read", "bytes_written", "writes", "opens", "renames")
        assert figures(found["log"], *names) == [MIB, 6 * MIB, 6, 1, 0]
        assert figures(found["servers"], *names) == [0, 6 * MIB, 6, 1, 2]
        assert found["servers"]["metadata_operations"] == 4
        assert found["servers"]["ost"] == {"punch": 1}
        timed = None if era in ("2.5", "2.12") else 6 * SERVICE_USECS / 1e6
        assert found["servers"]["service_time_s"] == timed
        assert [
            (of["name"], of["log"] and of["log"]["bytes_written"]) for of in found["targets"]
        ] == [
            ("fs-1-MDT0000", None),
            ("fs-1-OST0000", 3 * MIB),
            ("fs-1-OST000b", 3 * MIB),
        ]
        others = {of["id"]: of for of in found["other_jobs"]}
        # The stamps of 2.15.0 count from the server's boot, and so rule nobody out.
        assert list(others) == ["5000", "find.1234", *["47110"] * (era == "2.15.0"), "471"]
        assert figures(others["5000"], "bytes_read", "targets") == [16 * GIB, 1]
        assert others["find.1234"]["metadata_operations"] == 70_000
        overlaps = [others[name]["overlap"] for name in ("5000", "471")]
        assert overlaps[0] == ("partly" if era == "2.16" else "unknown")
        assert (overlaps[1] == "within") == (era == "2.16")
        assert "caches hide reads" in " ".join(found["notes"])


def test_a_dump_reads_the_same_however_it_was_saved(job, servers):
    names = list(servers)
    parts = [{name: servers[name] for name in some} for some in (names[:1], names[1:4], names[4:])]
    texts = [dump(part) for part in parts]
    text, hosts = "".join(texts), dict(zip(["mds1", "oss-1.cluster", "oss2"], texts, strict=True))
    command = "lctl get_param '*.*.job_stats'"
    tagged = [[f"{host}: {line}" for line in own.splitlines(True)] for host, own in hosts.items()]
    named, name = [], ""
    for line in text.splitlines(True):
        name = line if line.endswith("=\n") else name
        named += [] if line == name else [line if "=" in line else name[:-1] + line]
    terminal = (
        f"\x1b]0;root@a:~\x07\x1b[?2004h[root@a ~]# lctx\b\x1b[Kl{command[4:]}\n\x1b[?2004l\r"
    )
    forms = {
        "prompt, CRLF, BOM": f"\ufeff[root@oss ~]# {command}\n{text}[root@oss ~]# ",
        "a prompt for each": "".join(f"root@{h}:~$ sudo {command}\n{t}" for h, t in hosts.items()),
        "titles": "".join(
            f"Tue Jun 20 17:49:39 UTC 2017\n== {h} ==\n{t}\n" for h, t in hosts.items()
        ),
        "pdsh": "".join(itertools.chain(*itertools.zip_longest(*tagged, fillvalue=""))),
        "clush -b": "".join(f"{'-' * 15}\n{h} (1)\n{'-' * 15}\n{t}" for h, t in hosts.items()),
        "script": f"Script started on 2024-01-02\n{terminal}{text}exit\n\nScript done on 2024\n",
        "lctl -H": "".join(named),
        "blanks": text.replace("\n", " \t\n\n").replace("  ", "\xa0 "),
        "no indent": re.sub(r"(?m)^ +", "", text).rstrip(),
        "CR": text.replace("\n", "\r"),
        "UTF-16": text.replace("\n", "\r\n").encode("utf-16"),
        "UTF-16BE": f"\ufeff{text}".encode("utf-16-be"),
        "comments": text.replace("\n", "  # as of today\n"),
        "colours": text.replace("job_id", "\x1b[01;31m\x1b[Kjob_id\x1b[m\x1b[K"),
        "gzip": gzip.compress(text.encode()),
    }
    for form in ("prompt, CRLF, BOM", "script"):
        forms[form] = forms[form].replace("\n", "\r\n")
    expected = view(job, text)
    for form, saved in forms.items():
        assert view(job, saved) == expected, form

    def notes_beside_the_same_figures(saved, *options):
        found = view(job, saved, *options)
        assert {**found, "notes": None} == {**expected, "notes": None}
        return " ".join(set(found["notes"]) - set(expected["notes"]))

    (job.data / "oss").write_text(texts[1] + texts[2])
    (job.data / "idle").write_text("")
    more = ["--job-stats", "oss", "--job-stats", "idle"]
    assert "idle is empty" in notes_beside_the_same_figures(texts[0], *more)
    error = "error: get_param: param_path '*/*/job_stats': No such file or directory\n"
    assert "line 1 (`error: get_param" in notes_beside_the_same_figures(error + text)
    own = servers["fs-1-OST0000"][1]
    earlier = dump({"fs-1-OST0000": [Entry("4711", own.first - 1, own.last - 1, written=MIB)]})
    for twice in (earlier + text, text + earlier, text + text):
        assert "more than once" in notes_beside_the_same_figures(twice)

    unnamed = view(job, re.sub(r"(?m)^\S+=\n?", "", text))
    assert figures(unnamed, "servers", "other_jobs") == figures(expected, "servers", "other_jobs")
    assert [of["kind"] for of in unnamed["targets"]] == ["MDT", "OST", "OST"]
    assert "get_param -n" in " ".join(unnamed["notes"])


def test_a_wrong_line_is_named(job, servers):
    lines = dump(servers).splitlines(True)
    at = next(n for n, line in enumerate(lines) if "write_bytes" in line and "3145728" in line)
    before, line, after = "".join(lines[:at]), lines[at], "".join(lines[at + 1 :])

    def refusal(text, path="saved"):
        (job.data / "saved").write_text(text)
        result = job.iolens("summary", job.log(), "--job-stats", path, status=1)
        assert result.stdout == ""
        return result.stderr

    for wrong, why in {
        line[:60] + "\n" + line[60:] + after: "closing brace",
        line[:-3]: "closing brace",
        line[:7]: "cut short",
        line.replace("3145728", "3,145,728") + after: "not `name: value`",
        line.replace("3145728", "3.1e6") + after: "sum is not a count",
        line.replace("3145728", "9" * 30) + after: "sum is not a count",
        "  write_bytes: lots\n" + after: "nor a counter",
        "And then \x1b[2Jit rained\n" + line + after: "no line of job_stats",
        "lost\n" + "".join(lines): "no line of job_stats",
        lines[at - 1] + line + after: "has one already",
        "- job_id: 47": "no counters",
        "obdfilter.fs-1-OSTzz.job_stats=\n": "names no target",
    }.items():
        message = refusal(before + wrong)
        assert f"saved, line {at + 1} (" in message
        assert why in message
        assert "\x1b" not in message
    assert "line 1 " in refusal(line + after)
    assert "saved is empty" in refusal("")
    assert "only an error, on line 2" in refusal("$ lctl\nerror: get_param: No such file\n")
    assert "too long" in refusal("x" * 100_000)
    assert "UTF-16 without" in refusal("".join(lines).encode("utf-16-le").decode())
    assert "gone does not exist" in refusal("", "gone")
    assert "Is a directory" in refusal("", ".")
    assert "may be cut short" in " ".join(view(job, before + line)["notes"])

    chance, whole = random.Random(7), "".join(lines).encode()
    for _ in range(20):
        damaged = bytearray(whole[: chance.randrange(len(whole) // 2, len(whole))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        result = job.iolens("summary", job.log(), "--job-stats", "-", stdin=damaged, status=None)
        assert result.status == 0 or (result.status == 1 and ", line " in result.stderr)


@pytest.mark.parametrize(
    ("variables", "own", "strangers"),
    [
        ({"SLURM_JOB_ID": "1000"}, ["1000", "1000.5.n1", "1000_x"], ["100", "10001", "dd.1000"]),
        ({"PBS_JOBID": "17959204.pbs"}, ["17959204.pbs"], ["17959204.other", "1795920.pbs"]),
        ({"PBS_JOBID": "17959204.pbs"}, ["17959204.pbs01"], ["17959204[1].pbs"]),
        ({"PBS_JOBID": f"17[3].{'x' * 40}"}, [f"17[3].{'x' * 25}"], [f"17[4].{'x' * 25}"]),
        ({"FLUX_JOB_ID": "ƒ2Ab"}, ["ƒ2Ab"], ["ƒ2Abc"]),
        ({}, [f"calls.{os.getuid()}"], [f"calls.{os.getuid()}1", "4711"]),
        ({"SLURM_JOB_ID": "8"}, [f"calls.{os.getuid()}"], ["dd.8"]),
    ],
)
def test_the_job_is_found_by_the_sites_form_of_its_id(job, variables, own, strangers):
    job.calls("open a; write 10; close", env=variables)
    entries = [Entry(name, 1, 2, written=MIB) for name in own + strangers]
    found = view(job, dump({"fs-OST0000": entries}))
    assert found["ids"] == own
    assert found["servers"]["bytes_written"] == len(own) * MIB
    assert len(found["other_jobs"]) == len(strangers)


def test_a_job_that_is_not_there_gets_the_reasons_and_can_be_named(job, servers):
    text = dump({"fs-OST0000": [Entry("1000.4711", 1, 2, written=MIB), Entry("12", 1, 2, read=9)]})
    found = view(job, text)
    assert figures(found, "found", "ids", "servers") == [False, [], None]
    assert re.search("4711 is not in.*job_cleanup_interval.*-id: 1000.4711", found["notes"][0])
    assert "12" in [of["id"] for of in found["other_jobs"]]
    named = view(job, text, "--job-stats-id", "1000.4711")
    assert named["servers"]["bytes_written"] == MIB
    assert "only 1 of the job's 2 OSTs" in " ".join(named["notes"])
    assert "caches hide" not in " ".join(named["notes"])
    assert "jobid_var" in view(job, dump({"fs-OST0000": []}))["notes"][0]
    stale = dump({"fs-OST0000": [Entry("4711", START, END, written=MIB)]})
    assert "before this log starts" in view(job, stale)["notes"][0]


def test_every_command_shows_who_loaded_the_slow_target_of_a_darshan_log(job):
    def own(index):
        return Entry(
            "6265799", START + 1, END - 1, 0, 20 * GIB, usecs=90_000 if index == 14 else 2000
        )

    targets = {f"snx-OST{index:04x}": [own(index)] for index in range(24)}
    targets["snx-OST000e"] += [
        Entry("6265001", START + 5, END - 5, written=900 * GIB),
        Entry(ODD, START - 5, END, read=GIB),
        Entry("6266000", END + 100, END + 200, written=5000 * GIB),
    ]
    targets["snx-MDT0000"] = [Entry("6265799", START, END, operations={"open": 4096})]
    targets["home-OST000e"] = [Entry("777", START, END, written=9000 * GIB)]
    (job.data / "saved").write_text(dump(targets))

    def run(command, *options):
        output = job.iolens(command, BAD_TARGET, "--job-stats", "saved", *options).stdout
        assert "\x1b" not in output
        return output

    screen = run("summary")
    assert re.search(r"(?m)^This log +\S+ \S+ +512 GiB .* - +- +0$", screen)
    assert re.search(r"(?m)^Servers +0 B +480 GiB +0 +491,520 +4,096 ", screen)
    assert re.search(
        r"(?m)^snx-OST000e +~21.2 GiB +20.0 GiB +90.0 ms +901 GiB +0 +6265001$", screen
    )
    assert "snx was taken to be the one at /scratch1" in screen

    finding = json.loads(run("diagnose", "--json"))[0]
    assert (finding["code"], finding["figures"]["other_jobs"]) == (
        "ost-imbalance",
        ["6265001", ODD],
    )
    blame = "job 6265001 (900 GiB, all within this run)"
    assert blame in finding["evidence"]
    assert "took 90.0 ms for a request of this job" in finding["evidence"]
    assert blame in " ".join(run("diagnose").split())

    run("report", "-o", "page.html")
    page = (job.data / "page.html").read_text()
    assert blame in page
    assert "=<script>" not in page
    assert "=<script>" in html.unescape(
        page.split('<section id="servers">')[1].split("</section>")[0]
    )

    run("export", "-o", "out", "-t", "job_stats,findings")
    rows = pq.read_table(job.data / "out" / "job_stats.parquet").to_pylist()
    assert sum(row["bytes_written"] for row in rows if row["this_job"]) == 480 * GIB
    columns = ("job_id", "mount", "target", "overlap")
    assert [figures(row, *columns) for row in rows if not row["this_job"]] == [
        ["6265001", "/scratch1", 14, "within"],
        [ODD, "/scratch1", 14, "partly"],
        ["6266000", "/scratch1", 14, "after"],
    ]
    assert blame in pq.read_table(job.data / "out" / "findings.parquet")["evidence"][0].as_py()


def test_a_metadata_finding_names_the_jobs_on_the_same_metadata_server(job):
    entries = [Entry("2568372269", 1, 2, operations={"open": 3000})]
    entries += [Entry("=find.0", 1, 2, operations={"getattr": 900_000})]
    failure = "pdsh@admin: oss3: ssh exited with exit code 255\n"
    (job.data / "saved").write_text(dump({"fs-MDT0000": entries}) + failure)
    arguments = [sample("noposixopens"), "--job-stats", "saved"]
    diagnosed, exported = (
        job.iolens("diagnose", "--json", *arguments),
        job.iolens("export", *arguments),
    )
    (finding,) = (of for of in json.loads(diagnosed.stdout) if of["code"] == "metadata-bound")
    assert "3,000 operations for the job" in finding["evidence"]
    assert "job =find.0 (900,000 operations" in finding["evidence"]
    rows = csv.DictReader(exported.stdout.splitlines())
    assert [(row["job_id"], row["operations"]) for row in rows] == [
        ("2568372269", "3000"),
        ("'=find.0", "900000"),
    ]
    assert all("Targets may be missing" in result.stderr for result in (diagnosed, exported))
