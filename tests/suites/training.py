"""Runs PyTorch loops with planted causes of waiting, and sets iolens's first warning beside each
loop's own timer. It fails if a cause is missed or misjudged, so run it on a quiet machine."""

import shutil
import sys
from pathlib import Path

import common

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support import training


def main() -> None:
    """Prints the table."""
    parser = common.parser(__doc__)
    parser.add_argument("--python", type=Path, required=True, help="one that has PyTorch")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=8, help="the length of each loop")
    parser.add_argument("scenes", nargs="*", default=[*training.CAUSES, *training.HEALTHY])
    arguments = parser.parse_args()
    print("| Loop | Run, s | Waited by its own timer, s | First warning | At stake, s | Error |")
    print("|---|--:|--:|---|--:|--:|")
    all_hold = True
    for scene in arguments.scenes:
        run = common.fresh_run(arguments.dir / "training" / scene, None)
        folders = {"IOLENS_LOG_DIR": "logs", "IOLENS_SPOOL_DIR": "spool"}
        (data := run.folder / "data").mkdir()
        outcome = training.train(
            scene,
            iolens=arguments.iolens,
            python=arguments.python.absolute(),
            folder=data,
            env=run.env | {name: str(run.folder / it) for name, it in folders.items()},
            device=arguments.device,
            seconds=arguments.seconds,
        )
        shutil.rmtree(data)
        all_hold &= outcome.holds
        stake = f"{outcome.at_stake:.2f} | {outcome.error:+.0%}" if outcome.warning else " | "
        times = f"{outcome.run_time:.1f} | {outcome.waited:.2f}"
        print(f"| {scene} | {times} | {outcome.warning or 'none'} | {stake} |", flush=True)
    sys.exit(not all_hold)


if __name__ == "__main__":
    main()
