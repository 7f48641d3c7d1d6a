"""`summary`, `diagnose`, `diff`, the page and `export` give the same figures for the same log."""

import json
import re
from collections import Counter
from html.parser import HTMLParser

import pytest

from support import darshan_samples

SCALES = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "h": 3600} | {
    unit: 1024**power for power, unit in enumerate(["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}
COLUMNS = {
    "Files": "files",
    "Reads": "reads",
    "Writes": "writes",
    "Read": "bytes_read",
    "Written": "bytes_written",
    "Read time": "read_time_s",
    "Write time": "write_time_s",
    "Meta time": "meta_time_s",
    "Read throughput": "read_bytes_per_second",
    "Write throughput": "write_bytes_per_second",
}
TIMES = ["read_time_s", "write_time_s", "meta_time_s"]
QUANTITY = r"[\d.]+ \w+"


def assert_shows(text, value):
    """`text` is `value`, rounded to the digits that it has."""
    if value is None:
        assert text in "-\u2013"
        return
    number, _, unit = text.removesuffix("/s").replace(",", "").partition(" ")
    scale = SCALES[unit] if unit else 1
    last_digit = 10 ** -len(number.partition(".")[2])
    assert abs(float(number) - value / scale) <= last_digit * (1.001 if unit else 0), (text, value)


def key(layer):
    return layer.lower().replace("-", "")


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.children = tag, []
        self.names = {tag, f"#{attributes.get('id')}"}
        self.names |= {f".{name}" for name in attributes.get("class", "").split()}

    def all(self, name):
        """The elements within it that have this tag, `#id` or `.class`."""
        inner = [child for child in self.children if isinstance(child, Element)]
        return [it for of in inner for it in [of] * (name in of.names) + of.all(name)]

    @property
    def text(self):
        return "".join(of if isinstance(of, str) else of.text for of in self.children)

    def table(self, section):
        """The rows of a section's first table, each by its headings."""
        tables = [table for of in self.all(section) for table in of.all("table")]
        if not tables:
            return []
        headings = [cell.text for cell in tables[0].all("th")]
        rows = [[cell.text for cell in row.all("td")] for row in tables[0].all("tr")[1:]]
        return [dict(zip(headings, row, strict=True)) for row in rows]


class Page(HTMLParser):
    """A report as it is before its scripts run."""

    def __init__(self, source):
        super().__init__()
        self.root = Element("", {})
        self._open = [self.root]
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self._open[-1].children.append(element := Element(tag, dict(attrs)))
        self._open += [element] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self._open.pop().tag == tag

    def handle_data(self, data):
        self._open[-1].children.append(data)


class Views:
    """All that the commands say of one log."""

    def __init__(self, job, log):
        def run(*arguments):
            return job.iolens(*arguments, may_warn=True).stdout

        self.summary = json.loads(run("summary", "--json", "--files", log))
        self.screen, self.diagnosis = run("summary", log), " ".join(run("diagnose", log).split())
        self.findings = json.loads(run("diagnose", "--json", log))
        self.diff = json.loads(run("diff", "--json", log, log))
        run("report", log, "-o", job.root / "page.html")
        self.page = Page((job.root / "page.html").read_text()).root
        tables = ["jobs", "layers", "findings", "targets", "mounts"]
        run("export", log, "-f", "jsonl", "-o", job.root / "tables", *[f"-t{of}" for of in tables])
        self.tables = {
            name: list(
                map(json.loads, (job.root / f"tables/{name}.jsonl").read_text().splitlines())
            )
            for name in tables
        }

    def table(self, heading):
        """The rows of the screen's table with this heading, each by its headings."""
        found = re.search(rf"^(.*{heading}.*\n)((?:.*  .*\n)*)", self.screen, re.MULTILINE)
        headings, *rows = (
            re.split(r"  +", of) for of in (found[0] if found else "\n").splitlines()
        )
        return [dict(zip(headings, row, strict=False)) for row in rows]

    def line(self, label):
        found = re.search(rf"^{label} +(.*\n(?: {{9}}.*\n)*)", self.screen, re.MULTILINE)
        return " ".join(found[1].split()) if found else ""


def check_totals(views):
    io, (row,) = views.summary["io"], views.tables["jobs"]
    (figures,) = views.page.all(".figures")
    header = {
        of.all("dt")[0].text.split(" in ")[0]: of.all("dd")[0].text for of in figures.all("div")
    }
    assert_shows(header["Run time"], views.summary["job"]["run_time_s"])
    for label, name in [("Read", "bytes_read"), ("Written", "bytes_written")]:
        assert row[name] == io[name]
        assert_shows(header[label], io[name])
    assert row["io_time_s"] == pytest.approx(sum(io[name] for name in TIMES))
    assert row["io_wait_s"] == pytest.approx(io["waited_s"])
    if mixed := re.search(rf"threads spent up to ({QUANTITY}) in I/O calls", views.diagnosis):
        assert f"cannot tell: threads spent {mixed[1]} in calls" in views.line("Waited")
        assert "not known" in header.values()
    elif io["waited_s"]:
        pattern = rf"({QUANTITY}) for I/O.*?, (\S+%) of the run; the job moved ({QUANTITY})"
        waited, share, moved = re.match(pattern, views.line("Waited")).groups()
        assert_shows(waited, io["waited_s"])
        assert_shows(moved, io["bytes_read"] + io["bytes_written"])
        assert f"waited {waited} for I/O ({share})" in views.diagnosis
        assert share in header.values()


def check_layers(views):
    layers = views.summary["layers"]
    on_screen, on_page = views.table("Read time  "), views.page.table("#layers")
    assert [row["Layer"] for row in on_screen] == [row["Layer"] for row in on_page]
    for row in on_screen + on_page:
        layer = layers[key(row["Layer"])]
        for heading in row.keys() - {"Layer"}:
            assert_shows(row[heading], layer[COLUMNS[heading]])
    for row in views.tables["layers"]:
        for name in row.keys() & layers[row["layer"]].keys() - {"estimated"}:
            # JSON has the distinct bytes of mapped files.
            if (row["layer"], name) != ("mmap", "bytes_mapped"):
                assert row[name] == pytest.approx(layers[row["layer"]][name], abs=1e-9), name
    for name, figure in views.diff["figures"].items():
        group, *rest = name.split(".")
        if group == "layers" and rest[1] in layers[rest[0]]:
            assert figure["a"] == layers[rest[0]][rest[1]], name
    for label, way, moved in [
        ("Reads", "read", "bytes_read"),
        ("Writes", "write", "bytes_written"),
    ]:
        clauses = re.findall(rf"(\S+) ({QUANTITY}) at ({QUANTITY})/s", views.line(label))
        for title, amount, rate in clauses:
            layer = layers[key(on_screen[0]["Layer"] if title == "for" else title)]
            assert_shows(amount, layer[moved])
            assert_shows(rate, layer[f"{way}_bytes_per_second"])


def check_files(views):
    """A row that names a layer has its figures, and the page's rows add up to its totals."""
    sums: dict[tuple[str, str], Counter[str]] = {}
    for record in views.summary["files"]:
        counters = {name: value or 0 for name, value in record["counters"].items()}
        sums.setdefault((record["name"], record["layer"]), Counter()).update(counters)
    for row in views.table("Costliest files"):
        if counters := sums.get((row["Costliest files and folders"], key(row["Layer"]))):
            assert_shows(row["Read"], counters["bytes_read"])
            assert_shows(row["Written"], counters["bytes_written"])
            assert_shows(row["Time"], sum(counters[name] for name in TIMES))
    for file in views.summary["costliest_files"]:
        for layer, cost in file["layers"].items():
            assert cost["bytes_written"] == sums[file["name"], layer]["bytes_written"]
        own = file["layers"][file["layer"]]
        if own["bytes_written"] and "stdio" not in file["layers"]:
            assert file["bytes_written"] == own["bytes_written"]

    listed: dict[str, Counter[str]] = {}
    for row in (json.loads(views.page.all("#data")[0].text)["files"] or {"rows": []})["rows"]:
        names = ["bytes_read", "bytes_written", "reads", "writes", "opens"]
        listed.setdefault(key(row[3]), Counter()).update(dict(zip(names, row[6][3:], strict=True)))
    for layer, counters in listed.items():
        assert dict(counters) == {name: views.summary["layers"][layer][name] for name in counters}


def check_file_systems(views):
    mounts = {of["path"]: of for of in views.summary["mounts"]}
    rows = views.page.table("#file-systems")
    for row in rows + views.table("Data calls"):
        if mount := mounts.get(row["File system"].rpartition(" (")[0]):
            assert_shows(row["Read"], mount["bytes_read"])
            assert_shows(row["Written"], mount["bytes_written"])
            assert_shows(row["Meta calls"], mount["metadata_calls"])
            assert_shows(row["Time"], sum(mount[name] for name in TIMES))
    for row in views.tables["mounts"]:
        mount = mounts[row["mount"]]
        expected = {name: mount[name] for name in row.keys() & mount.keys()}
        # Where the log has them, the table counts the calls that reached the kernel.
        if calls := mount["calls"]:
            expected = {name: mount[name] for name in ("bytes_read", "bytes_written")}
            for kind in calls.keys() & {"read", "write"}:
                expected[f"{kind}s"] = calls[kind]["count"]
                expected |= {f"{kind}_{of}": calls[kind][of] for of in ("median_s", "p99_s")}
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    # Where the table does not add up to the top of the page, it says why.
    amounts = [row[way].split() for row in rows for way in ("Read", "Written")]
    total = sum(float(number) * SCALES[unit] for number, unit in amounts)
    moved = views.summary["io"]["bytes_read"] + views.summary["io"]["bytes_written"]
    if rows and total != pytest.approx(moved, rel=0.01):
        caption = views.page.all("#file-systems")[0].all(".caption")[0].text
        assert_shows(re.search(rf"The job's ({QUANTITY}) are counted in", caption)[1], moved)
    for row, target in zip(views.tables["targets"], views.summary["targets"], strict=True):
        assert {name: row[name] for name in target} == pytest.approx(target, abs=2e-9)


def check_findings(views):
    assert views.summary["findings"] == views.findings
    on_page = [item for of in views.page.all(".findings") for item in of.all("li")]
    for finding, row, item in zip(views.findings, views.tables["findings"], on_page, strict=True):
        for name in ("code", "severity", "seconds_at_stake", "title", "advice"):
            assert row[name] == finding[name]
        stake = item.all(".caption")[0].text
        assert f"{finding['code']} ({finding['severity']}): {stake} " in views.diagnosis
        assert item.all("h3")[0].text.replace("`", "") == finding["title"].replace("`", "")
        if finding["seconds_at_stake"]:
            assert_shows(re.match(QUANTITY, stake)[0], finding["seconds_at_stake"])
        else:
            assert stake.startswith("cost unknown")


def check(job, logs):
    for log in logs:
        views = Views(job, log)
        for part in (check_totals, check_layers, check_files, check_file_systems, check_findings):
            try:
                part(views)
            except Exception as error:
                error.add_note(f"in {log}")
                raise


@pytest.mark.parametrize("logs", [darshan_samples.packaged, darshan_samples.shared])
def test_darshans_logs(job, logs):
    check(job, logs())


def test_a_job_with_streams_copies_of_descriptors_and_small_writes(job):
    job.calls("open a", "dup 1", "20000* write 8", "30* pread 8 %i*8", "fopen a r", "3* fileno")
    check(job, [job.log()])


def test_an_mpi_job(job, any_mpi):
    job.calls(
        *["mpi_open shared", "50* mpi_write_at_all 4096 %r*4096", "mpi_close"],
        *["open own%r", "write %r*65536", "close", "0: fopen log w", "0: fputs abc"],
        mpi=any_mpi,
        ranks=3,
    )
    check(job, [job.log()])


def test_a_sampled_job_with_a_gpu(job, train):
    job.iolens("run", "--", train, "steps=4", "read=50", "kernel=50", "sampled=1")
    check(job, [job.log()])
