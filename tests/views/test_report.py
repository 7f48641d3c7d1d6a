"""The page of `iolens report`, as Chromium shows it."""

import json
import os
import re
import sys

import pytest

from support.browser import DOWN, END, ENTER, RIGHT, chromium
from support.darshan_samples import sample
from support.tools import ROOT

HEAT, FILES = "#heat-map .plot", "#file-table tbody tr"
TOTALS = "#file-table tfoot tr"
ACCOUNT, LEGEND = "#account .plot", "#account .parts p"

# Presses the right arrow on a chart until its tooltip stays the same, and returns the tooltips.
SWEEP = """
const plot = document.querySelectorAll(arguments[0])[arguments[1]], tips = [];
const press = (key) => plot.dispatchEvent(new KeyboardEvent("keydown", {key}));
const heading = () => plot.querySelector(".tip strong").textContent;
for (let last = null; press("ArrowLeft"), heading() !== last; ) last = heading();
for (; heading() !== tips.at(-1)?.[0]; press("ArrowRight"))
    tips.push([heading(), ...[...plot.querySelectorAll(".tip b")].map((of) => of.textContent)]);
return tips;
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def show(job, browser):
    """Opens a log's report, which must ask for nothing and leave the console empty to the end."""
    page = job.root / "report.html"

    def show(log=None, **window):
        assert job.iolens("report", log or job.log(), "-o", page).stdout == f"{page}\n"
        browser.open(page, **window)
        assert browser.requests() == [page.as_uri()]

    yield show
    assert (browser.complaints(), browser.requests()) == ([], [])


def tip(browser, plot):
    return browser.texts(f"{plot} .tip strong")[0], dict(browser.rows(f"{plot} .tip div"))


def panel(browser, layer, title):
    """The rows of one of a layer's tables, by their first cells."""
    script = """
    const named = (root, tag, text) =>
        [...root.querySelectorAll(tag)].find((of) => of.textContent === text);
    const layer = named(document, ".layer > h3", arguments[0]).parentNode;
    const rows = named(layer, "h4", arguments[1]).nextElementSibling.querySelectorAll("tbody tr");
    return [...rows].map((row) => [...row.cells].map((of) => of.textContent).filter(Boolean));
    """
    return {first: rest for first, *rest in browser.run(script, layer, title)}


def files(job, browser, *headings):
    """The file table's names, less the job's folder, with the cells under these headings."""
    all_headings = browser.texts("#file-table th")
    return [
        (row[0].removeprefix(f"{job.data}/"), *(row[all_headings.index(of)] for of in headings))
        for row in browser.rows(FILES)
    ]


def overflows(browser):
    return browser.run(
        "const of = document.documentElement; return of.scrollWidth > of.clientWidth"
    )


def test_mpi_job_shows_the_figures_that_it_made(job, any_mpi, browser, show):
    (job.data / "out").mkdir()
    job.calls(
        *["open out/rank%r", "write %r*1048576", "0: write 4096", "barrier", "sleep 300"],
        *["1: 20* pread 512 %i*512", "close", "2: fopen log w", "2: 3* fputs abc", "2: fclose"],
        mpi=any_mpi,
        ranks=3,
    )
    show()
    figures = dict(browser.rows(".figures div"))
    assert (figures["Ranks"], figures["Read"], figures["Written"]) == ("3", "10.0 KiB", "3.00 MiB")
    assert browser.texts("h2")[:4] == [
        "Where the time went",
        "Findings",
        "Over time",
        "Time per rank",
    ]
    own = browser.rows(LEGEND)
    browser.click("#account label", "Mean of 3 ranks")
    assert [] != browser.rows(LEGEND) != own

    browser.type(HEAT, RIGHT)
    for rank, moved in enumerate(["4.00 KiB", "1.01 MiB", "2.00 MiB"]):
        assert tip(browser, HEAT)[1][f"Rank {rank}, whole run"] == moved
        browser.type(HEAT, DOWN)
    browser.click("#heat-map label", "STDIO")
    browser.point(HEAT, 0, 35)
    assert tip(browser, HEAT)[1]["Rank 2, whole run"] == "9 B"

    assert browser.texts("#tracks h3") == ["POSIX throughput", "Threads in I/O calls"]
    _, read, written = zip(*browser.run(SWEEP, "#tracks .plot", 0), strict=True)
    reading, writing = ([at for at, v in enumerate(of) if v != "0 B/s"] for of in (read, written))
    assert max(writing) <= min(reading)

    columns = browser.run(SWEEP, "#rank-columns .plot", 0)
    assert [(of[0], of[-1]) for of in columns] == [
        ("Rank 0", "4.00 KiB"),
        ("Rank 1", "1.01 MiB"),
        ("Rank 2", "2.00 MiB"),
    ]
    sizes = {k: v for k, v in panel(browser, "POSIX", "Access sizes").items() if v != ["0", "0"]}
    assert sizes == {
        "0–100 B": ["0", "1"],  # noqa: RUF001
        "≤ 1 KiB": ["20", "0"],
        "≤ 10 KiB": ["0", "1"],
        "≤ 1 MiB": ["0", "1"],
        "≤ 4 MiB": ["0", "1"],
    }
    assert next(iter(panel(browser, "POSIX", "Commonest sizes").items())) == ("512 B", ["20"])
    assert panel(browser, "POSIX", "Access pattern")["Consecutive"][0] == "19"
    assert panel(browser, "POSIX", "Files")["Read and written"] == ["1", "1.00 MiB", "1.00 MiB"]
    assert panel(browser, "POSIX", "Files")["Only written"] == ["2", "1.00 MiB", "2.00 MiB"]
    assert panel(browser, "STDIO", "Operations") == {"Writes": ["3"], "Opens": ["1"]}

    browser.type("#file-table [type=search]", "DATA/ rank")
    browser.click("#file-table th button", "Written")
    by_size = [("out/rank2", "2.00 MiB"), ("out/rank1", "1.00 MiB"), ("out/rank0", "4.00 KiB")]
    assert files(job, browser, "Written") == by_size
    browser.type("#file-table [aria-sort=descending] button", ENTER)
    assert files(job, browser, "Written") == by_size[::-1]
    browser.click("#file-table [type=checkbox]")
    assert files(job, browser, "Written", "Reads") == [("out/ 3 names", "3.00 MiB", "20")]
    browser.click(".group button")
    assert [name for (name,) in files(job, browser)[1:]] == ["rank0", "rank1", "rank2"]
    browser.type("#file-table [type=search]", END + " nothing")
    assert browser.texts(f"{FILES}, #file-table .status") == ["No name matches."]


@pytest.mark.parametrize("window", [{"width": 400}, {"dark": True}], ids=["narrow", "dark"])
def test_the_page_opens_with_the_account_and_splits_the_waiting(job, browser, show, window):
    job.iolens("run", "--", job.build("training_loop"), "decode-process", "15")
    show(**window)
    legend = browser.rows(LEGEND)
    at = [label for label, *_ in legend].index("Waiting for its workers")
    assert legend[at + 1][0] == "Computing"
    _, time, share = legend[at]
    assert f"{share} {time} waiting for its workers" in " ".join(
        job.iolens("summary").stdout.split()
    )
    assert browser.texts("#account label") == []
    assert not overflows(browser)

    for _, *shares in browser.run(SWEEP, ACCOUNT, 0)[1:-1]:
        assert sum(float(share.removesuffix("%")) for share in shares) == pytest.approx(100, abs=1)
    browser.point(ACCOUNT, 0)
    assert any(label.startswith("Workers: ") for label in tip(browser, ACCOUNT)[1])
    assert browser.run("return !document.querySelector(arguments[0]).hidden", f"{HEAT} .marker")
    fills = browser.run(
        "return [...document.querySelectorAll('#account .cells')]"
        ".map((of) => getComputedStyle(of).fill + of.classList.contains('striped'))"
    )
    assert len(set(fills)) == len(legend) - 1


def test_a_page_that_is_blind_says_so_at_the_top_and_gives_no_all_clear(job, browser, show):
    job.calls("open a; write 1", "sleep 700")
    show()
    assert browser.texts("header #blind-spot") == [job.summary()["blind_spot"].replace("`", "")]
    assert browser.texts("#blind-spot code") == ["iolens run", "iolens srun"]
    assert browser.texts(".good") == []


def test_names_stay_text_and_the_policy_lets_no_other_script_run(job, browser, show):
    names = {
        b"<script>": "<script>",
        b"x</script><img src=x onerror=alert(1)>": "x</script><img src=x onerror=alert(1)>",
        b"<!--<script>": "<!--<script>",
        b"\"'&amp;{{7}}\\": "\"'&amp;{{7}}\\",
        "a\u202eb\u2028".encode(): r"a\xe2\x80\xaeb\xe2\x80\xa8",
        b"\xff\n": r"\xff\x0a",
    }
    (job.data / "x<").mkdir()
    program = job.data / "<b>app"
    program.symlink_to(job.build("calls", None))
    script = "import os, sys\nfor name in sys.argv[2:]: os.close(os.open(name, os.O_CREAT))"
    job.run([sys.executable, "-ISc", script, "</dd><script>alert(1)</script>", *names])
    show(job.log().rename(job.root / "<i>.iolens"))
    assert {name for (name,) in files(job, browser)} >= set(names.values())
    facts = dict(zip(browser.texts(".facts dt"), browser.texts(".facts dd"), strict=True))
    assert "'</dd><script>alert(1)</script>' '<script>'" in facts["Command"]
    assert facts["Log"] == "<i>.iolens"
    assert (len(browser.texts("script")), browser.texts("img")) == (2, [])

    job.run([program, "open <script>", "close"])
    show()
    assert browser.texts("h1") == ["<b>app"]
    assert (len(browser.texts("script")), browser.texts("h1 b")) == (2, [])

    page = job.root / "report.html"
    intruder = "<script>document.title = 'ran'</script></main>"
    page.write_text(page.read_text().replace("</main>", intruder))
    browser.open(page)
    assert browser.run("return document.title") != "ran"
    assert "Content Security Policy" in "".join(browser.complaints())
    browser.requests()


def test_files_past_the_limit_are_added_up_by_folder(job, browser, show):
    for folder in "ab":
        (job.data / folder).mkdir()
    job.calls("5500* open a/%i; write 1024; close", "100* open b/%i; write 10; close")
    show(width=400)
    assert "The costliest 5,000 of 5,600" in browser.texts("#files .caption")[0]
    assert len(browser.rows(FILES)) == 25
    browser.click(".more")
    assert len(browser.rows(FILES)) == 100
    browser.click("#file-table [type=checkbox]")
    assert sorted(files(job, browser, "Writes", "Written")) == [
        ("a/ 5,500 names", "5,500", "5.37 MiB"),
        ("b/ 100 names", "100", "1000 B"),
    ]
    assert not overflows(browser)


def test_copies_and_gpu_use_share_the_time_axis_and_its_zoom(job, train, browser, show):
    job.iolens("run", "--", train, "steps=4", "read=150", "kernel=150", "sampled=1")
    show(dark=True)
    titles = browser.texts("#tracks h3")
    assert {"POSIX throughput", "CUDA copies", "GPU use", "GPU memory"} <= set(titles)
    # It copies a batch before it waits for the sampler, and one in each step.
    copies = browser.rows("#devices tbody tr")[0]
    assert copies[:5] == ["CUDA", "host to device", "5", "0", "20.0 KiB"]
    use = [value for _, value in browser.run(SWEEP, "#tracks .plot", titles.index("GPU use"))]
    shares = [float(value.removesuffix("%")) for value in use if value != "not sampled"]
    assert 0 <= min(shares) < max(shares) <= 100
    # A reading of PCIe stands for 20 ms, and is drawn no wider.
    widths = browser.run("return document.querySelector('.samples').getAttribute('d')")
    second = browser.run("return document.querySelector('#tracks .plot').clientWidth")
    second /= job.summary()["job"]["run_time_s"]
    assert 0 < max(map(float, re.findall(r"h([\d.]+)", widths))) <= max(1, 0.041 * second)

    def axes():
        """The places of each chart's vertical grid lines."""
        paths = browser.run(
            "return [...document.querySelectorAll('.plot.zooms')].map((plot) =>"
            "[...plot.querySelectorAll('.grid')].map((of) => of.getAttribute('d')).join())"
        )
        (axis,) = {tuple(re.findall(r"M([\d.]+) [\d.]+V", of)) for of in paths}
        return axis, browser.texts(f"{HEAT} text")

    whole = axes()
    browser.point(HEAT, -100, drag_to=100)
    assert axes() != whole
    browser.click(".unzoom")
    assert axes() == whole
    browser.point(ACCOUNT, -100, drag_to=100)
    assert axes() != whole
    browser.click(".unzoom")
    browser.type("#tracks .plot", "+")
    assert axes() != whole
    browser.type("#tracks .plot", "0")
    assert axes() == whole


def test_darshan_log_of_2048_ranks_shows_its_slow_target(job, browser, show):
    log = sample("sample-badost")
    show(log)
    findings = json.loads(job.iolens("diagnose", "--json", log).stdout)
    assert browser.texts(".finding .kind") == [finding["code"] for finding in findings]
    assert browser.texts("#account, #blind-spot") == []
    assert "ost-imbalance" in browser.texts(".finding .kind")

    targets = browser.run(SWEEP, "#target-columns .plot", 0)
    assert len(targets) == 24
    hours = {of[0]: float(of[3].removesuffix(" h")) for of in targets if of[3].endswith(" h")}
    assert max(hours, key=hours.get) == "Target 14"
    assert [row[0] for row in browser.rows("#job tbody tr")] == ["POSIX", "LUSTRE", "STDIO"]
    assert browser.printed().startswith(b"%PDF")


def test_one_of_2048_ranks_can_be_found_and_read(job, browser, show):
    log = sample("sample-badost")
    show(log, width=800)
    browser.point(HEAT, -290, 0)
    heading, values = tip(browser, HEAT)
    rank, first, last = re.match(r"Rank (\S+), the highest of (\S+)\u2013(\S+),", heading).groups()
    rank, first, last = (int(number.replace(",", "")) for number in (rank, first, last))
    assert first <= rank <= last == first + 15
    # Every rank wrote the same.
    assert list(values.values())[1] == "256 MiB"

    assert not browser.is_in_view(".unzoom")
    browser.press("]]]]")
    assert re.match(r"Rank [\d,]+, 0:", tip(browser, HEAT)[0])
    assert browser.is_in_view(".unzoom")
    browser.press("0")
    assert "the highest of" in tip(browser, HEAT)[0]
    browser.point(HEAT, -290, 0, drag_to=-290, drag_down=14)
    browser.point(HEAT, -290, 20)
    assert re.match(r"Rank [\d,]+, 0:", tip(browser, HEAT)[0])

    browser.type("#heat-map [type=number]", "1777")
    assert tip(browser, HEAT)[1]["Rank 1,777, whole run"] == "256 MiB"
    browser.run("scrollTo(0, document.body.scrollHeight)")
    assert browser.is_in_view(".unzoom")


def test_a_moment_names_its_phase_and_its_files(job, browser, show):
    (job.data / "train.py").write_text(
        "import os, time, iolens\n"
        "for phase in ('load', 'save'):\n"
        "    time.sleep(0.4)\n"
        "    with iolens.phase(phase), open(f'<{phase}>.bin', 'wb', 0) as file:\n"
        "        for _ in range(30): file.write(b'x'); time.sleep(0.01)\n"
    )
    job.run([sys.executable, "-B", "train.py"], env={"PYTHONPATH": str(ROOT / "python")})
    show()
    assert browser.texts("h1") == ["python train.py"]
    seen, headings = set(), [None]
    browser.type(ACCOUNT, RIGHT)
    while (heading := tip(browser, ACCOUNT)[0]) != headings[-1]:
        headings.append(heading)
        lists = {label: names for label, *names in browser.rows(f"{ACCOUNT} .tip p")}
        if "Phase" in lists and "Writing" in lists:
            seen.add((*lists["Phase"], *(name.rpartition("/")[2] for name in lists["Writing"])))
        browser.press(RIGHT)
    assert seen == {("load", "<load>.bin"), ("save", "<save>.bin")}


def test_the_file_table_takes_patterns_totals_them_and_keeps_its_headings(job, browser, show):
    (job.data / "ckpt").mkdir()
    job.calls(
        "40* open ckpt/model-%i.pt; write 1024; close",
        "5* open ckpt/model-%i.pth; write 1; close",
        "2* open %i.pt; write 512; close",
    )
    show(width=800, height=500)
    for pattern, total in [("*.pt", "42 names"), ("ckpt/*-?.pt", "10 names"), ("*.p", None)]:
        browser.run("document.querySelector('[type=search]').value = ''")
        browser.type("#file-table [type=search]", pattern)
        assert [row[0] for row in browser.rows(TOTALS)] == [f"Total of {total}"] * bool(total)
    browser.type("#file-table [type=search]", "t")
    totals = dict(zip(browser.texts("#file-table th"), browser.rows(TOTALS)[0], strict=True))
    assert (totals["Written"], totals["Writes"], totals["Opens"]) == ("41.0 KiB", "42", "42")

    browser.run(
        "const table = document.querySelector('#file-table .scrolls');"
        "table.scrollIntoView(); table.scrollTo(1e5, 1e5)"
    )
    for part in ("th:last-child", "tbody tr:last-child .name", "tfoot td:last-child"):
        assert browser.is_in_view(f"#file-table {part}")
    assert not browser.is_in_view(f"{FILES}:first-child .name")
    assert not overflows(browser)


def test_hdf5_log_has_the_figures_that_pydarshan_reads(browser, show):
    import darshan

    log = sample("ior_hdf5_example")
    show(log, width=400)
    with darshan.DarshanReport(os.fspath(log)) as report:
        h5f, h5d, mpiio, posix = (
            report.records[module].to_df()["counters"].sum()
            for module in ["H5F", "H5D", "MPI-IO", "POSIX"]
        )
    for layer, table, row, expected in [
        ("HDF5", "Operations", "File opens", [h5f.H5F_OPENS]),
        ("HDF5", "Operations", "Dataset opens", [h5d.H5D_OPENS]),
        ("HDF5", "Operations", "Writes", [h5d.H5D_WRITES]),
        ("MPI-IO", "Operations", "Independent reads", [mpiio.MPIIO_INDEP_READS]),
        ("POSIX", "Access pattern", "Sequential", [posix.POSIX_SEQ_READS, posix.POSIX_SEQ_WRITES]),
    ]:
        assert panel(browser, layer, table)[row] == [f"{int(n):,}" for n in expected]
    assert not overflows(browser)
