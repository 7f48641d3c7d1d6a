"""Small images made of this machine's programs, and two ways to start them with enroot's hooks."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from support.job import Job
from support.process import Argument, Result
from support.tools import lacking, need


def real(tool: str) -> str:
    """A program that no registry has, and so CI need not have."""
    return shutil.which(tool) or pytest.skip(f"{tool} is not on the PATH")


def make_image(job: Job, *programs: str | Path) -> Path:
    """An unpacked image with `programs` in /bin, and the libraries that they need."""
    image = job.root / "containers/image"
    for folder in ("bin", "etc", "proc", "sys", "dev", "tmp", "work"):
        (image / folder).mkdir(parents=True)
    (image / "etc/environment").write_text("PATH=/bin\n")
    for program in programs:
        path = Path(need(str(program)))
        shutil.copy(path, image / "bin" / path.name)
        if musl := re.search(rb"/lib/ld-musl-\w+\.so\.1", path.read_bytes()):
            needed = [musl[0].decode()]
        else:
            needed = re.findall(r"/\S+", job.run(["ldd", path], preload=False, status=None).stdout)
        for library in needed:
            (image / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, image / library[1:])
    return image


def bubblewrap(job: Job, image: Path) -> list[Argument]:
    """The start of a container's command line. The user is root there, and `data` is /work."""
    line: list[Argument] = [need("bwrap"), "--unshare-user", "--unshare-pid", "--uid", "0"]
    line += ["--gid", "0"]
    line += ["--bind", image, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    trial = [need("bwrap"), "--unshare-user", "--unshare-pid", "--bind", "/", "/", "true"]
    if job.run(trial, preload=False, status=None).status != 0:
        lacking("bubblewrap may not make namespaces here")
    return [*line, "--bind", job.data, "/work", "--chdir", "/work", "--clearenv"]


class Engine:
    """Starts an image after the `hook`. `variables` are as the user's `enroot start --env`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.hook = job.root / "enroot/hooks.d/90-iolens.sh"
        self.hook.parent.mkdir(parents=True)

    def start(
        self, image: Path, argv: Sequence[Argument], variables: Sequence[str] = (), **options: Any
    ) -> Result:
        raise NotImplementedError


class Enroot(Engine):
    """The real one."""

    def start(
        self, image: Path, argv: Sequence[Argument], variables: Sequence[str] = (), **options: Any
    ) -> Result:
        folders = {
            "ENROOT_CONFIG_PATH": self.hook.parents[1],
            "ENROOT_DATA_PATH": image.parent,
            "ENROOT_CACHE_PATH": self.job.root / "enroot/cache",
            "ENROOT_RUNTIME_PATH": self.job.root / "enroot/run",
        }
        line: list[Argument] = ["env", *(f"{name}={path}" for name, path in folders.items())]
        line += [real("enroot"), "start", "--root", "--mount", f"{self.job.data}:/work"]
        line += [word for variable in variables for word in ("--env", variable)]
        line += [image.name, "sh", "-c", 'cd /work; exec "$@"', "sh", *argv]
        return self.job.run(line, preload=False, may_warn=True, **options)


class Contract(Engine):
    """What enroot's manual promises a hook, carried out by bubblewrap."""

    def start(
        self, image: Path, argv: Sequence[Argument], variables: Sequence[str] = (), **options: Any
    ) -> Result:
        mounts, environ = self.job.root / "enroot/fstab", self.job.root / "enroot/environment"
        before = (image / "etc/environment").read_text() + "".join(f"{v}\n" for v in variables)
        mounts.write_text("")
        environ.write_text(before)
        given = {"ROOTFS": image, "MOUNTS": mounts, "ENVIRON": environ, "PID": 1}
        env = {f"ENROOT_{name}": str(value) for name, value in given.items()}
        hook = self.job.run(
            [self.hook], preload=False, may_warn=True, env=env | options.pop("env", {})
        )
        assert hook.stdout == ""
        assert environ.read_text().startswith(before), "a hook may only append"

        line = bubblewrap(self.job, image)
        for entry in mounts.read_text().splitlines():
            *paths, kind, listed = entry.split()
            source, target = (
                re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), p) for p in paths
            )
            flags = set(listed.split(","))
            assert kind == "none"
            assert flags & {"bind", "rbind"}
            assert {"nofail", f"x-create={'dir' if Path(source).is_dir() else 'file'}"} <= flags
            line += ["--ro-bind" if "ro" in flags else "--bind", source, target]
        for variable in environ.read_text().splitlines():
            line += ["--setenv", *variable.split("=", 1)]
        result = self.job.run([*line, *argv], preload=False, may_warn=True, **options)
        stderr = hook.stderr + result.stderr
        return Result(result.argv, result.pid, result.status, result.stdout, stderr)
