"""What the tests of the ways to install share."""

import os
import shutil
from pathlib import Path

from support.job import Job
from support.process import Argument, Result
from support.tools import ROOT, conda, need

# A cold, optimised build on a busy machine.
BUILD_TIMEOUT = 3600.0


def old_glibc() -> Path:
    """The root of a system with glibc 2.17."""
    return conda("glibc217") / f"{os.uname().machine}-conda-linux-gnu" / "sysroot"


def as_developer(job: Job, argv: list[Argument], **settings: Argument) -> Result:
    """Run a build in the environment of the tests themselves, where the toolchains are."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    env = {**own, **{name: str(value) for name, value in settings.items()}}
    return job.run(argv, preload=False, env=env, timeout=BUILD_TIMEOUT)


def publish(job: Job, folder: Path, added_to_manifest: str = "") -> str:
    """Commit the working tree's sources to a new repository, and return its URL."""
    git = need("git")
    listing = as_developer(job, [git, "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard"])
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    with (folder / "Cargo.toml").open("a") as manifest:
        manifest.write(added_to_manifest)
    author = ["-c", "user.name=test", "-c", "user.email=test@invalid"]
    for step in (["init", "-q"], ["add", "-A"], [*author, "commit", "-qm", "Publish"]):
        job.run([git, "-C", folder, *step], preload=False)
    return folder.as_uri()


def assert_profiles(job: Job, installed: Path) -> Path:
    """The command profiles a program with a library of its own prefix, which is returned."""
    library = Path(job.run([installed, "libpath"], preload=False).stdout.strip())
    assert library.parents[1] == installed.parents[1]
    argv: list[Argument] = [installed, "run", "--", "sh", "-c", "echo 123456789 >a"]
    result = job.run(argv, preload=False, may_warn=True)
    assert f"the log is {job.log()}" in result.stderr
    assert job.files()["a"]["bytes_written"] == 10
    return library
