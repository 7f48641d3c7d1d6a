"""One long job of threads, forks, signals and kills under the preload.

Exits with 0 if nothing hung, no memory grew, and the log's totals equal the workload's own.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from support import tools
from support.endurance import Outcome, endure
from support.job import Job
from support.process import TIMEOUT
from support.workloads import Workloads

SAMPLES_PER_LINE = 30


def show_progress(outcome: Outcome) -> None:
    if len(outcome.samples) % SAMPLES_PER_LINE == 1:
        latest, events = outcome.samples[-1], outcome.ledger["events"]
        kills = sum(count for name, count in events.items() if name.startswith("kills"))
        resident = [value for (_, unit), value in latest.figures.items() if unit == "resident KiB"]
        print(
            f"{latest.age:5.0f} s: {events['threads']} threads, {kills} kills;"
            f" KiB resident {resident}, in the spool {latest.figures['spool', 'KiB']}",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1, help="of the choices; timing still varies")
    parser.add_argument("--rest", type=float, default=1, help="milliseconds between rounds")
    parser.add_argument("--patience", type=float, default=TIMEOUT, help="seconds that are a hang")
    parser.add_argument("--dir", type=Path, required=True, help="where to work")
    arguments = parser.parse_args()

    arguments.dir.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=arguments.dir)).resolve()
    job = Job(folder, Workloads(folder / "workloads"))
    job.env["IOLENS_INCLUDE"] = str(job.data)
    # A copy, so that a build during the run does not change what is tested.
    library = shutil.copy(tools.library(), folder)
    outcome = endure(
        job,
        60 * arguments.minutes,
        arguments.seed,
        library=Path(library),
        rest_ms=arguments.rest,
        patience=arguments.patience,
        on_sample=show_progress,
    )
    events = outcome.ledger.get("events", {})
    print(", ".join(f"{count} {name.replace('_', ' ')}" for name, count in events.items()))
    print(*(f"ok     {note}" for note in outcome.notes), sep="\n")
    if outcome.faults:
        print(*(f"WRONG  {fault}" for fault in outcome.faults), sep="\n")
        print(f"The run's ledger, log and spool are in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
