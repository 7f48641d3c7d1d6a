"""The tutorial, followed as a reader would: its commands print what the page and the README show.

Words and counts must match. What differs between runs is masked, and no timing is asserted.
"""

import json
import re

from support import tools

DURATION = r"[\d.]+ (?:ns|µs|ms|s)\b"
SHARE = r"<?\d+%"
# Each is replaced by its name, in this order, once all white space is single spaces.
MASKS = {
    # A busy machine adds parts to the account, and changes their order.
    "PARTS": rf"(?<=Where the time went )(?:{SHARE} {DURATION} [a-z, ]+ )+|(?<=Its time: )[^.]+",
    "ACCOUNTS": r"(?<=Where the time went A B Change).*?(?= What changed)",
    "LOG": r"(?<=slow/|fast/)\S+_particles_\d+_\d{8}T\d{6}Z_[0-9a-f]+(?=\.iolens)",
    "FOLDER": r"(?<= )/\S*(?=/particles\.dat)",
    "MOUNT": r"(?<=Written Time )\S+ \(\S+\)",
    "PID": r"\d+(?= \(process id\))",
    "USER": r"(?<=, user )\S+",
    "HOST": r"(?<= process on )\S+",
    "DATE": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S+",
    "RATE": r"[\d.]+ \w*B/s",
    "TIME": DURATION,
    "SHARE": rf"{SHARE}(?= of the run| of I/O time)|(?<=for I/O \(){SHARE}",
    "CHANGE": r"(?:(?<=TIME TIME )|(?<=against TIME \())(?:-\d+%|/[\d,]+)",
    "SEVERITY": r"(?<=\()(?:critical|warning)(?=\))",
}
# Only a job that ran for long enough to be sampled has this line. Latencies differ by machine.
NODE = r"^Node .*\n(?: +.*\n)*|^Latency, about .*\n(?:.+\n)*"
# The lines of `iolens diff` that times decide on: the verdict, the rows of times, and new findings.
TIMED = rf"^(?:B was |Both took |New in B )(?:.+\n)+?(?=\n|Gone)|^[A-Z].*  {DURATION} .*\n"


def blocks(text):
    """The language and the content of each code block."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def masked(output):
    """Its words, since the widths of columns and the ends of lines follow from what is masked."""
    text = " ".join(re.sub(NODE, "", output, flags=re.MULTILINE).split())
    for name, pattern in MASKS.items():
        text = re.sub(pattern, name, text)
    return text


def shell(job, commands):
    return job.run(["sh", "-ec", commands], preload=False, may_warn=True).stdout


def apply(change, source):
    old, new = ("".join(re.findall(rf"(?m)^[{sign}](.*\n)", change)) for sign in "-+")
    assert source.read_text().count(old) == 1
    source.write_text(source.read_text().replace(old, new))


def times_fell_as_shown(job, diff):
    """Whether this pair of runs went as the page's did. On a busy machine it may not have."""
    result = json.loads(shell(job, f"{diff.strip()} --json"))
    changed = {name for name, figure in result["figures"].items() if figure["changed"]}
    times = {name for name in changed if name.endswith("_s")}
    return (
        times == {"balance.slowest_wait_s", "layers.posix.write_time_s"}
        and all(result["figures"][name]["b"] < result["figures"][name]["a"] for name in times)
        and result["run_time"]["explained_by_io"] == "mostly"
        and (result["run_time"]["explained_by"] or {}).get("part") == "files"
        and not result["findings"]["new"]
    )


def test_the_tutorials_commands_print_what_it_and_the_readme_show(job):
    tools.need("cc")
    job.env["PATH"] = f"{tools.command().parent}:{job.env['PATH']}"
    # Installing has tests of its own.
    steps = (tools.ROOT / "docs/tutorial.md").read_text().partition("## Run a slow job")[2]
    source, commands, output, printed = job.data / "particles.c", "", "", {}
    for language, content in blocks(steps):
        if language == "c":
            source.write_text(content)
        elif language == "diff":
            apply(content, source)
        elif language == "sh":
            commands, output = content, shell(job, content)
        else:
            name, pair = commands.split()[1], [content, output]
            if name == "diff" and not times_fell_as_shown(job, commands):
                pair = [re.sub(TIMED, "", text, flags=re.MULTILINE) for text in pair]
            shown, printed[name] = map(masked, pair)
            assert printed[name] == shown
    assert list(printed) == ["summary", "diagnose", "diff"]

    readme = blocks((tools.ROOT / "README.md").read_text())
    [excerpt] = [content for language, content in readme if language == "text"]
    assert masked(excerpt) in printed["diagnose"]
