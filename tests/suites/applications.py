"""Runs real applications in a bad and a mended form, and sets the seconds at stake beside the time
that the fix saved. It fails if the median error is 25% or more, so run it on a quiet machine."""

import math
import os
import shutil
import sys
from pathlib import Path
from statistics import median

import common

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support import applications, mpi

TOLERANCE = 0.25


def main() -> None:
    """Prints the table."""
    scenes = {scene.name: scene for scene in applications.scenes()}
    parser = common.parser(__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each form; the median counts")
    parser.add_argument("scenes", nargs="*", default=list(scenes), help=", ".join(scenes))
    arguments = parser.parse_args()
    if unknown := set(arguments.scenes) - set(scenes):
        parser.error(f"there is no scene {', '.join(sorted(unknown))}")
    print("| Program | Fault; fix | Finding | Bad, s | Saved, s | At stake, s | Error |")
    print("|---|---|---|--:|--:|--:|--:|")
    errors = []
    for scene in map(scenes.__getitem__, arguments.scenes):
        run = common.fresh_run(arguments.dir / "applications" / scene.name, None)
        folders = {"IOLENS_LOG_DIR": "logs", "IOLENS_SPOOL_DIR": "spool"}
        env = run.env | mpi.ENVIRONMENT | {it: str(run.folder / to) for it, to in folders.items()}
        (data := run.folder / "data").mkdir()
        applications.shell(scene.prepare, data, env)
        inputs = set(data.iterdir())
        runs: dict[str, list[applications.Outcome]] = {scene.bad: [], scene.mended: []}
        for line in [scene.bad, scene.mended] * arguments.runs:
            # No run pays for writing out what the one before left.
            os.sync()
            runs[line].append(
                applications.profile(line, iolens=arguments.iolens, folder=data, env=env)
            )
            for output in set(data.iterdir()) - inputs:
                shutil.rmtree(output) if output.is_dir() else output.unlink()
        shutil.rmtree(data)
        bad, mended = (median(one.seconds for one in form) for form in runs.values())
        found = [one.findings.get(scene.code, {}) for one in runs[scene.bad]]
        at_stake = median(finding.get("seconds_at_stake", 0.0) for finding in found)
        errors.append(at_stake / (bad - mended) - 1 if bad > mended else math.inf)
        finding = f"`{scene.code}`" if at_stake else "None"
        times = f"{bad:.2f} | {bad - mended:.2f} | {at_stake:.2f} | {errors[-1]:+.0%}"
        print(f"| {scene.name} | {scene.fault} | {finding} | {times} |", flush=True)
    error = median(map(abs, errors))
    print(f"\nThe median error is {error:.0%}.")
    sys.exit(error >= TOLERANCE)


if __name__ == "__main__":
    main()
