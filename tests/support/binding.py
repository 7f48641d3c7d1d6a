"""Builds the programs and libraries of workloads/binding."""

from pathlib import Path

from support import cuda
from support.job import Job
from support.process import Argument
from support.workloads import SOURCES


def built(name: str, source: str, *more: Argument, compiler: str = "cc") -> Path:
    """A program, or a library if its name starts with `lib`. Libraries among `more` are linked."""
    linked = [f"-Wl,-rpath,{path.parent}" for path in more if isinstance(path, Path)]
    flags = ("-U_FORTIFY_SOURCE", "-fno-builtin", "-Wl,--no-as-needed", *more, *linked, "-ldl")
    return cuda.compiled(name, SOURCES / "binding" / source, *flags, compiler=compiler)


def host(*flags: str, compiler: str = "cc") -> Path:
    """The program that loads and calls libraries."""
    return built("host", "host.c", *flags, compiler=compiler)


def runtime(number: int, *flags: str, compiler: str = "cc") -> Path:
    """An optional library whose function returns `number`."""
    return built(f"libruntime{number}.so", "runtime.c", f"-DID={number}", *flags, compiler=compiler)


def output(job: Job, *argv: Argument) -> str:
    """What a program prints under the library, which must be what it prints without it."""
    bare = job.run(argv, preload=False).stdout
    assert job.run(argv).stdout == bare
    return bare


def runtime_calls(job: Job) -> int:
    """The calls of the optional library's function that are in the job's log."""
    records = job.summary()["devices"]
    return sum(it["calls"] + it["failures"] for it in records if it["layer"] == "cuda_runtime")


def gaps(job: Job) -> list[str]:
    """Why the job's log says that calls may be missing."""
    return [gap["reason"] for gap in job.summary()["gaps"]]
