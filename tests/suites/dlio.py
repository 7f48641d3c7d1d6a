"""Runs the DLIO benchmark with PyTorch workers. The bytes in the log must be the data set's."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from common import Run, fresh_run, parser

CONDA_PACKAGES = [
    "python=3.11",
    *("pytorch-cpu", "torchvision", "pillow", "pyyaml", "h5py", "mpi4py", "mpich", "omegaconf"),
    *("pandas", "psutil", "hydra-core", "numpy", "pip"),
]
# Without their dependencies, which include TensorFlow and CUDA.
PIP_PACKAGES = ["dlio-benchmark==2.0.0", "pydftracer==1.0.2"]
FILES, EPOCHS, WORKERS = 64, 2, 2
TIMEOUT_S = 1800


def install(prefix: Path) -> None:
    """Makes DLIO's environment, unless it is there."""
    # DLIO imports TensorFlow even where it does not use it. This is made last.
    stand_in = prefix / "lib/python3.11/site-packages/tensorflow.py"
    if stand_in.exists():
        return
    micromamba = shutil.which("micromamba") or sys.exit("install micromamba, and try again")
    if not (prefix / "bin/pip").exists():
        create = [micromamba, "create", "-y", "-q", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*create, *CONDA_PACKAGES], check=True)
    subprocess.run([prefix / "bin/pip", "install", "-q", "--no-deps", *PIP_PACKAGES], check=True)
    stand_in.touch()


def dlio(prefix: Path, run: Run, data: Path, settings: dict[str, object]) -> None:
    """Runs DLIO's UNet3D workload, scaled down."""
    settings = {
        "dataset.data_folder": data,
        "dataset.format": "npy",
        "dataset.num_files_train": FILES,
        "dataset.record_length": 1 << 20,
        "dataset.record_length_stdev": 1 << 16,
        "dataset.record_length_resize": 1 << 12,
        "reader.batch_size": 4,
        "reader.read_threads": WORKERS,
        "train.epochs": EPOCHS,
        "train.computation_time": 0.01,
        "workflow.checkpoint": False,
        **settings,
    }
    overrides = [f"++workload.{name}={value}" for name, value in settings.items()]
    with (run.folder / "output.txt").open("w") as output:
        done = subprocess.run(
            [str(prefix / "bin/dlio_benchmark"), "workload=unet3d_a100", *overrides],
            cwd=run.folder,
            env=run.env,
            stdout=output,
            stderr=output,
            timeout=TIMEOUT_S,
        )
    if done.returncode:
        sys.exit(f"DLIO failed; see {output.name}")


def logged(iolens: Path, run: Run, data: Path, counter: str) -> dict[str, int]:
    """A counter of each of the data set's files, over POSIX and STDIO."""
    if len(run.logs()) != 1:
        sys.exit(f"expected one log, and found {run.logs()}")
    argv = [str(iolens), "summary", "--json", "--files", str(run.logs()[0])]
    counts: Counter[str] = Counter()
    for record in json.loads(subprocess.check_output(argv))["files"]:
        if Path(record["name"]).is_relative_to(data):
            counts[record["name"]] += record["counters"].get(counter, 0)
    return dict(+counts)


def read_twice(sample: Path) -> int:
    """NumPy reads a whole block for the header, and then the data from just after the header."""
    with sample.open("rb") as file:
        header = 10 + int.from_bytes(file.read(10)[8:], "little")
    return sample.stat().st_blksize - header


def report(what: str, counted: dict[str, int], expected: dict[str, int]) -> bool:
    """Prints a comparison, and tells whether all is equal."""
    print(
        f"DLIO {what}: {sum(counted.values())} bytes of {len(counted)} files in the log, "
        f"{sum(expected.values())} bytes of {len(expected)} files expected"
    )
    for name in sorted(counted | expected):
        if counted.get(name) != expected.get(name):
            print(f"  {name}: {counted.get(name)} in the log, {expected.get(name)} expected")
    return counted == expected and len(expected) == FILES


def main() -> None:
    options = parser(__doc__).parse_args()
    prefix, folder = options.dir / "dlio", options.dir / "dlio-runs"
    install(prefix)
    run = fresh_run(folder / "generate", options.library)
    data = run.folder / "data"
    dlio(prefix, run, data, {"workflow.generate_data": True, "workflow.train": False})
    sizes = {str(path): path.stat().st_size for path in data.rglob("*.npy")}
    equal = [report("writing", logged(options.iolens, run, data, "bytes_written"), sizes)]
    for start in ("fork", "spawn"):
        run = fresh_run(folder / start, options.library)
        train = {"workflow.generate_data": False, "workflow.train": True}
        dlio(prefix, run, data, {**train, "reader.multiprocessing_context": start})
        expected = {name: EPOCHS * (size + read_twice(Path(name))) for name, size in sizes.items()}
        counted = logged(options.iolens, run, data, "bytes_read")
        equal.append(report(f"reading, {EPOCHS} epochs, {start} workers", counted, expected))
    sys.exit(not all(equal))


if __name__ == "__main__":
    main()
