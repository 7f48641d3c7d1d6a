"""A million files, a tenth and ten times that: the memory and the time to keep them and to read
their log."""

import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import many_files
from many_files import BYTES, Run, Shape
from scale_kit import MIB, Command, Setup, fail, measured, print_row

SOURCE = Path(__file__).resolve().parents[1] / "workloads" / "many_files.c"
# The bytes of peak memory that a file may take, in a job of at least so many.
LIMIT, MILLION = 256, 1_000_000
# Darshan takes its memory at the start: a record of each file, and a name with its id.
DARSHAN_RECORD, DARSHAN_NAME = 704, 16 + len("/shard-0000/") + 30


class Trial:
    """Runs the workload, and prints a row for each run."""

    def __init__(self, setup: Setup, memory: Path) -> None:
        self.setup, self.memory = setup, memory
        self.program = setup.folder / "many_files"
        measured(["cc", "-O2", "-pthread", SOURCE, "-o", self.program, "-ldl"])

    def data(self, shape: Shape) -> Path:
        """Files that stay are on the disk. Ten million would take that most of an hour."""
        return (self.setup.folder if shape.keeps else self.memory) / "scratch/projects/train-2026"

    def run(self, shape: Shape, env: dict[str, str]) -> Run:
        try:
            return many_files.run(self.program, shape, self.data(shape), env)
        finally:
            shutil.rmtree(self.data(shape))

    def bare(self, title: str, shape: Shape) -> None:
        run = self.run(shape, {})
        print_row(title, shape.files, "", "", "", "", f"{run.seconds:.2f}", width=10)

    def row(self, title: str, shape: Shape, env: dict[str, str], logs: Path) -> tuple[int, float]:
        """Returns how many files were kept, and the peak for each file that was made."""
        # The bare program's memory is the same for any number of files.
        bare, run = self.run(replace(shape, files=1000), {}), self.run(shape, env)
        (log,) = logs.iterdir()
        summary = json.loads(measured([self.setup.iolens, "summary", "--json", log]).output)
        counted, size = summary["layers"][shape.layer], log.stat().st_size
        found = (counted["opens"], counted["writes"], counted["bytes_written"])
        if found != (shape.files, shape.files, shape.files * BYTES):
            fail(f"{title}: {shape.files} files, but these opens, writes and bytes: {found}")
        peak = run.peak_beyond(bare)
        each = (f"{amount / shape.files:.0f}" for amount in (run.segment, peak, size))
        times = (f"{seconds:.2f}" for seconds in (run.seconds, run.exit_seconds))
        print_row(title, shape.files, counted["files"], *each, *times, width=10)
        return counted["files"], peak / shape.files

    def ours(self, title: str, shape: Shape, budget: str = "", pools: bool = False) -> Path:
        """Returns the log. Unless it `pools`, every file must be in it."""
        logs = Path(tempfile.mkdtemp(dir=self.setup.folder))
        env = {"LD_PRELOAD": str(self.setup.library), "IOLENS_LOG_DIR": str(logs)}
        # The folder may lie in one that is excluded.
        env |= {"IOLENS_INCLUDE": str(self.data(shape)), "IOLENS_MEMORY": budget}
        kept, peak = self.row(title, shape, env, logs)
        if kept != shape.files and not pools:
            fail(f"{title}: {kept} of {shape.files} files were kept")
        if peak > LIMIT and shape.files >= MILLION:
            fail(f"{title}: a file took {peak:.0f} bytes")
        return next(logs.iterdir())

    def darshan(self, peer: Path, shape: Shape) -> None:
        logs, settings = self.setup.folder / "darshan", self.setup.folder / "darshan.conf"
        logs.mkdir()
        records = shape.files + shape.folders + 100
        name = DARSHAN_NAME + len(os.fsencode(self.data(shape)))
        settings.write_text(
            f"MAX_RECORDS {records} POSIX\nNAME_INCLUDE ^{self.data(shape)} *\n"
            f"MODMEM {records * DARSHAN_RECORD // MIB + 4}\nNAMEMEM {records * name // MIB + 1}\n"
        )
        env = {"LD_PRELOAD": str(peer), "DARSHAN_ENABLE_NONMPI": "1", "DARSHAN_LOGPATH": str(logs)}
        env |= {"DARSHAN_CONFIG_PATH": str(settings), "DARSHAN_LOGFILE": str(logs / "a.darshan")}
        self.row("Darshan, told to keep them all", shape, env, logs)


def read(setup: Setup, logs: dict[int, Path]) -> None:
    out = setup.folder / "out"
    commands: dict[str, Command] = {
        "summary": [],
        "diagnose": [],
        "report": ["-o", out / "report.html"],
        "darshan": ["-o", out / "converted.darshan"],
        "export": ["-o", out / "tables"],
        "parse": [],
    }
    print_row("Seconds, CPU seconds and MiB to read", *(f"{n} files" for n in logs), width=24)
    for name, arguments in commands.items():
        cells = []
        for log in logs.values():
            out.mkdir()
            usage = measured([setup.iolens, name, log, *arguments], keep=False)
            cells.append(
                f"{usage.seconds:.2f} {usage.cpu_seconds:7.2f} {usage.peak_bytes // MIB:5}"
            )
            shutil.rmtree(out)
        print_row(name, *cells, width=24)


def heading() -> None:
    print("The segment, the peak and the log in bytes a file; the work and the exit in CPU seconds")
    print_row("", "Files", "Kept", "Segment", "Peak", "Log", "Work", "Exit", width=10)


def run(setup: Setup) -> None:
    """A million files in several shapes, and a tenth of that."""
    shape = Shape(max(round(MILLION * setup.size), 10))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        trial, tenth = Trial(setup, Path(memory)), replace(shape, files=shape.files // 10)
        heading()
        trial.bare("1,000 folders, no profiler", shape)
        logs = {one.files: trial.ours("1,000 folders", one) for one in (tenth, shape)}
        trial.ours("One folder", replace(shape, folders=1))
        trial.ours("One folder, four threads", replace(shape, folders=1, threads=4))
        trial.ours("1,000 folders, through streams", replace(shape, layer="stdio"))
        trial.ours("1,000 folders, left on the disk", replace(shape, keeps=True))
        if setup.peer:
            trial.darshan(setup.peer, shape)
    print()
    read(setup, logs)


def run_tenfold(setup: Setup) -> None:
    """Ten million files in the worst shape, a single folder, beside one million."""
    shape = Shape(max(round(10 * MILLION * setup.size), 10), folders=1)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        trial, tenth = Trial(setup, Path(memory)), replace(shape, files=shape.files // 10)
        heading()
        trial.bare("One folder, no profiler", tenth)
        logs = {tenth.files: trial.ours("One folder", tenth)}
        trial.ours("One folder, default budget", shape, pools=True)
        logs[shape.files] = trial.ours("One folder, IOLENS_MEMORY=4G", shape, budget="4G")
    print()
    read(setup, logs)
