"""Simulated jobs, from delivery's examples/scale, and the readers on their logs (docs/scale.md)."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import folder_calls
from scale_kit import MIB, Setup, Usage, fail, measured, print_row

RANKS, TRAINING_RANKS, FILES = 100_000, 1024, 1_000_000
MOST_EXTRA, MOST_FOR_A_READER, LONGEST_LOG = 64 * MIB, 1024 * MIB, 200_000_000

READERS = {
    "summary": ["summary"],
    "summary --json --files": ["summary", "--json", "--files"],
    "diagnose": ["diagnose", "--json"],
    "report": ["report", "-o", "OUT.html"],
    "darshan": ["darshan", "-o", "OUT.darshan"],
    "export": ["export", "-o", "OUT"],
    "parse": ["parse"],
}


def simulator(setup: Setup) -> Path:
    return setup.iolens.parent / "examples/scale"


def read(setup: Setup, log: Path, reader: str) -> Usage:
    out = setup.folder / "out"
    out.mkdir()
    arguments = [word.replace("OUT", str(out / "made")) for word in READERS[reader]]
    usage = measured([setup.iolens, *arguments, log], keep=reader == "diagnose")
    shutil.rmtree(out)
    return usage


def check_stalls(title: str, job: Mapping[str, Any], ranks: int, findings: str) -> str:
    """What `diagnose` says of the two stalls, which must be there to within a bin or so."""
    stuck = [one for one in json.loads(findings) if one["code"] == "stuck-io"]
    told = stuck[0]["figures"].get("stalls", []) if stuck else []
    if [stall["ranks"] for stall in told] != [ranks, 1] or told[1]["rank"] != job["straggler"]:
        fail(f"{title}: diagnose tells of these stalls: {told}")
    for stall, start in zip(told, job["stalls"], strict=True):
        if abs(stall["start_s"] - start / 1e9) > 3 or abs(stall["length_s"] - 60) > 3:
            fail(f"{title}: a stall of 60 s at {start / 1e9} s is told as {stall}")
    return ", ".join(f"{stall['length_s']:.0f} s" for stall in told)


def simulate(
    setup: Setup, title: str, ranks: int, pattern: list[str], readers: bool
) -> dict[str, str]:
    logs = setup.folder / "logs"
    usage = measured([simulator(setup), logs, str(ranks), *pattern])
    job = json.loads(usage.output)
    if job["extra_bytes"] > MOST_EXTRA or job["log_bytes"] > LONGEST_LOG:
        fail(f"{title}: beyond the limits: {job}")
    rows = {
        "ranks": f"{ranks:,}",
        "records of the ranks": f"{job['records_before']:,}",
        "records of the log": f"{job['records']:,}",
        "log, MB": f"{job['log_bytes'] / 1e6:.1f}",
        "steps": str(job["steps"]),
        "busiest rank: messages + pieces": f"{job['messages']} + {job['pieces']}",
        "longest message, KiB": str(job["longest_message"] >> 10),
        "most beyond own data, MiB": f"{job['extra_bytes'] / MIB:.1f}",
        "with a core for each rank, s": f"{job['nanos'] / 1e9:.2f}",
        "the simulation, CPU s": f"{usage.cpu_seconds:.0f}",
    }
    [log] = logs.glob("*.iolens")
    for reader in READERS if readers else ["diagnose"] if job["stalls"] else []:
        usage = read(setup, log, reader)
        if usage.peak_bytes > MOST_FOR_A_READER:
            fail(f"{title}: {reader} took {usage.peak_bytes >> 20} MiB")
        rows[f"{reader}: MiB, CPU s"] = f"{usage.peak_bytes >> 20}, {usage.cpu_seconds:.1f}"
        if job["stalls"] and reader == "diagnose":
            rows["stalls told: all ranks', one's"] = check_stalls(title, job, ranks, usage.output)
    shutil.rmtree(logs)
    return rows


def print_table(heading: str, columns: list[tuple[str, dict[str, str]]]) -> None:
    print_row(heading, *(title for title, _ in columns))
    for figure in {figure: None for _, rows in columns for figure in rows}:
        print_row(figure, *(rows.get(figure, "") for _, rows in columns))


def print_folder_calls(setup: Setup, ranks: int) -> None:
    if not shutil.which("strace"):
        print("Calls on the log folder skipped: strace is not installed")
        return
    logs, trace = setup.folder / "logs", setup.folder / "trace"
    argv = [*folder_calls.traced(trace), str(simulator(setup)), str(logs), str(ranks), "membership"]
    nodes = json.loads(measured(argv).output)["nodes"]
    calls = folder_calls.counted(trace, logs)
    changes = sum(n for (_, call), n in calls.items() if call.startswith(("mk", "unl", "sym")))
    print(
        f"Membership check of {nodes} nodes: {calls.total() / nodes:.1f} calls on the log folder"
        f" for each, {changes / nodes:.1f} of them mkdir, unlink or symlink"
    )
    shutil.rmtree(logs)


def run(setup: Setup) -> None:
    """A hundred thousand ranks, and fewer to show how the figures grow."""
    ranks = max(100, round(RANKS * setup.size))
    jobs = [
        ("own file", ranks // 100, ["own", "1"], False),
        ("own file", ranks // 10, ["own", "1"], False),
        ("own file", ranks, ["own", "1"], True),
        ("shared file", ranks, ["shared"], True),
        ("20 own files", ranks, ["own", "20"], False),
    ]
    print_table("Simulated ranks", [(job[0], simulate(setup, *job)) for job in jobs])
    print_folder_calls(setup, ranks)


def run_long(setup: Setup) -> None:
    """Two training jobs, in each of which all ranks stall for a minute, and later one does."""
    files = max(TRAINING_RANKS, round(FILES * setup.size))
    jobs = [
        ("reshuffle", TRAINING_RANKS, ["reshuffle", str(files)], False),
        ("a week", TRAINING_RANKS, ["week"], True),
    ]
    print_table("Simulated training", [(job[0], simulate(setup, *job)) for job in jobs])
