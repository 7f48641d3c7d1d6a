"""A Go program makes its own system calls and exits by one. It still gives one true log."""

import os

import pytest

from support import process
from support.expected import KIB, MIB
from support.life import assert_whole, writes
from support.tools import ROOT, need
from support.workloads import SOURCES

# Whether it has C in it, and how it is linked. The last loads the library but has no libc thread.
BUILDS = {
    "cgo": ("1", []),
    "cgo-stripped": ("1", ["-ldflags=-s -w -buildid="]),
    "pie": ("0", ["-buildmode=pie", "-ldflags=-s -w"]),
    "static": ("0", []),
}
DYNAMIC = ["cgo", "cgo-stripped", "pie"]
STATUSES = {"return": 0, "exit": 3, "panic": 2, "exec": 4}
CHILDREN = {"one": (1, 5), "two": (1, 5)}


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    """`go(build)` is the program, built in that way."""
    folder = tmp_path_factory.mktemp("go")

    def built(kind):
        cgo, flags = BUILDS[kind]
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GO111MODULE": "off", "CC": "cc"}
        env |= {"GOCACHE": str(ROOT / "target/go-cache"), "CGO_ENABLED": cgo}
        if not (folder / kind).exists():
            argv = [need("go"), "build", *flags, "-o", folder / kind]
            process.run(argv, env, SOURCES / "go", timeout=600)
        return folder / kind

    return built


def assert_declared(job, **gaps):
    assert_whole(job, CHILDREN, **gaps)
    summary = job.summary()
    assert summary["unseen"]["bytes_written"] == pytest.approx(4 * MIB, abs=64 * KIB)
    assert gaps or summary["processes"]["unseen_programs"] == 1


@pytest.mark.parametrize("ending", ["return", "exit", "panic"])
@pytest.mark.parametrize("kind", DYNAMIC)
def test_the_log_is_there_when_the_program_has_ended(job, go, kind, ending):
    job.run([go(kind), ending], status=STATUSES[ending])
    assert_declared(job)
    assert writes(job, "stdio") == ({} if kind == "pie" else {"c": (1, 5)})


@pytest.mark.parametrize("kind", DYNAMIC)
def test_its_environment_gains_only_the_job(job, go, kind):
    plain, profiled = (
        job.run([go(kind), "return"], preload=preload).stdout.split() for preload in (False, True)
    )
    added = [entry.partition("=")[0] for entry in profiled if entry not in plain]
    assert (added, len(profiled)) == (["LD_PRELOAD", "IOLENS_JOB"], len(plain) + 2)


@pytest.mark.parametrize("ending", ["return", "exec"])
@pytest.mark.parametrize("kind", BUILDS)
def test_it_may_be_the_child_of_a_shell(job, go, kind, ending):
    job.run(["sh", "-c", f"{go(kind)} {ending}; exit $?"], status=STATUSES[ending])
    assert_declared(job)


def test_it_may_replace_itself(job, go):
    job.run([go("cgo"), "exec"], status=4)
    assert_whole(job, CHILDREN)


@pytest.mark.parametrize("kind", ["cgo", "static"])
def test_it_may_run_under_iolens_run(job, go, kind):
    job.iolens("run", "--", go(kind), "exit", status=3)
    assert_declared(job, **({"unprofiled_programs": 1} if kind == "static" else {}))


@pytest.mark.parametrize("kind", ["cgo", "pie", "static"])
def test_one_that_is_killed_is_called_killed(job, go, kind):
    job.iolens("run", "--", go(kind), "kill", status=-9)
    assert [one["program"] for one in job.summary()["killed"]] == [str(go(kind))]
    assert kind != "static" or job.summary()["job"]["command"] == f"{go(kind)} kill"
    assert writes(job) == CHILDREN
