"""Real applications, each in a bad and a mended form, and what iolens makes of them."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).resolve().parents[1] / "workloads" / "verdicts" / "scenes.py"


@dataclass(frozen=True)
class Scene:
    """One application with one fault. Its commands are lines of a shell."""

    name: str
    fault: str
    """The fault and its fix, in words."""
    code: str
    """The finding that should name it."""
    prepare: str
    bad: str
    mended: str


@dataclass(frozen=True)
class Outcome:
    """One run of one form."""

    seconds: float
    """By a timer outside iolens."""
    findings: dict[str, dict[str, Any]]


def python_scene(scene: str, form: str, size: float) -> list[str]:
    """The command of a scene of scenes.py."""
    return [sys.executable, str(SCRIPT), scene, form, str(size)]


def _python(scene: str, size: float, launcher: str = "") -> tuple[str, str, str]:
    prepare, bad, mended = (
        shlex.join(python_scene(scene, form, size)) for form in ("prepare", "bad", "mended")
    )
    return "true" if launcher else prepare, f"{launcher} {bad}", f"{launcher} {mended}"


def _sqlite(size: float) -> tuple[str, str, str]:
    rows = f"seq -f 'INSERT INTO t VALUES (%.0f);' {int(500 * size)} >rows.sql"
    start = "sqlite3 {}.db 'CREATE TABLE t (a)'"
    mended = start.format("mended") + " BEGIN '.read rows.sql' COMMIT"
    return rows, start.format("bad") + " '.read rows.sql'", mended


def _r(size: float) -> tuple[str, str, str]:
    loop = f"for (line in paste('step', 1:{int(100_000 * size)}))"
    bad = f"{loop} cat(line, fill = TRUE, file = 'bad.txt', append = TRUE)"
    mended = f"out <- file('mended.txt', 'a'); {loop} writeLines(line, out); close(out)"
    return "true", f"Rscript -e {shlex.quote(bad)}", f"Rscript -e {shlex.quote(mended)}"


def _fio(size: float) -> tuple[str, str, str]:
    fio = f"fio --name=in --size={int(256 * size)}m --invalidate=0 --thread --gtod_reduce=1"
    return f"{fio} --rw=write --bs=1m", f"{fio} --rw=read --bs=128", f"{fio} --rw=read --bs=1m"


def _lammps(size: float) -> tuple[str, str, str]:
    lines = [
        "lattice sc 0.5",
        "region box block 0 2 0 2 0 2",
        "create_box 1 box",
        "create_atoms 1 box",
        "mass 1 1",
        "velocity all create 1 1",
        "pair_style lj/cut 1.2",
        "pair_coeff 1 1 1 1",
        "fix 1 all nve",
        "dump 1 all atom 1 ${form}.dump",
        "dump_modify 1 flush ${flush}",
        f"run {int(400_000 * size)}",
    ]
    run = "lmp -in in.lj -log none -screen none -var form {} -var flush {}"
    prepare = f"printf '%s\\n' {shlex.join(lines)} >in.lj"
    return prepare, run.format("bad", "yes"), run.format("mended", "no")


def _ncks(size: float) -> tuple[str, str, str]:
    steps = int(200 * size)
    prepare = f"cdo -s -f nc4 -settaxis,2000-01-01 -duplicate,{steps} -random,r720x360 maps.nc"
    for form, shape in (("bad", (1, 360, 720)), ("mended", (steps, 4, 8))):
        chunks = "--cnk_dmn time,{} --cnk_dmn lat,{} --cnk_dmn lon,{}".format(*shape)
        prepare += f" && ncks -L 1 --cnk_plc=g3d {chunks} maps.nc in-{form}.nc"
    run = "ncks -O -d lat,100 -d lon,100 in-{0}.nc {0}.nc"
    return prepare, run.format("bad"), run.format("mended")


def _cdo(size: float) -> tuple[str, str, str]:
    steps = f"-settaxis,2000-01-01,00:00,1day -duplicate,{int(600 * size)} -random,r72x36"
    prepare = f"cdo -s -f nc4 {steps} all.nc && cdo -s splitsel,1 all.nc step-"
    return prepare, "cdo -s cat step-*.nc bad.nc", "cdo -s cat all.nc mended.nc"


def scenes(size: float = 1.0) -> list[Scene]:
    """All of them. With a `size` of 1, a bad form takes a few seconds."""
    romio = "env OMPI_MCA_io=^ompio mpirun -n 2"
    rows = [
        ("sqlite3", "A transaction for each row; one for all", "frequent-sync", _sqlite(size)),
        ("duckdb", "The same", "frequent-sync", _python("duckdb_inserts", size)),
        (
            "h5py-rows",
            "Rows across compressed chunks; chunks that are rows",
            "amplification",
            _python("h5py_rows", size),
        ),
        (
            "ncks",
            "One point's series from chunks that are maps; chunks that are series",
            "amplification",
            _ncks(size),
        ),
        ("cdo", "A NetCDF file for each step; one for all", "many-small-files", _cdo(size)),
        (
            "mpi4py-strided",
            "Strided independent writes under ROMIO; no data sieving",
            "amplification",
            _python("mpi_strided", size, romio),
        ),
        (
            "mpi4py-late",
            "One rank comes late to each collective write; none does",
            "late-rank",
            _python("mpi_late", size, romio),
        ),
        ("Rscript", "`cat(append = TRUE)`; one connection", "frequent-reopen", _r(size)),
        (
            "h5py-samples",
            "The file is opened for each sample; once",
            "frequent-reopen",
            _python("h5py_samples", size),
        ),
        ("fio", "Reads of 128 B; of 1 MiB", "small-reads", _fio(size)),
        ("lmp", "LAMMPS flushes its dump at each step; it does not", "small-writes", _lammps(size)),
        ("pyarrow", "Row groups of 50 rows; one group", "small-reads", _python("parquet", size)),
        ("zarr", "Chunks of 4 KiB; of 1 MiB", "many-small-files", _python("zarr_chunks", size)),
    ]
    return [Scene(name, fault, code, *lines) for name, fault, code, lines in rows]


def shell(line: str, folder: Path, env: Mapping[str, str]) -> str:
    """The output of a line of the shell, which must succeed."""
    done = subprocess.run(
        line, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=300
    )
    if done.returncode:
        raise RuntimeError(f"{line} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def profile(line: str, *, iolens: Path, folder: Path, env: Mapping[str, str]) -> Outcome:
    """Runs one form in `folder`, with a log folder of its own below that of `env`."""
    logs = Path(env["IOLENS_LOG_DIR"]) / str(time.time_ns())
    env, command = {**env, "IOLENS_LOG_DIR": str(logs)}, shlex.quote(str(iolens))
    start = time.perf_counter()
    shell(f"{command} run -- {line}", folder, env)
    seconds = time.perf_counter() - start
    findings = json.loads(shell(f"{command} diagnose --json", folder, env))
    return Outcome(seconds, {finding["code"]: finding for finding in findings})
