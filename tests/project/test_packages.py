"""The tarball, the wheel, `pip install git+URL` and `cargo install --git URL`."""

import os
import re
import shutil
import sys
import time
import uuid
from pathlib import Path

import pytest

from support.job import Job
from support.packaging import as_developer, assert_profiles, old_glibc, publish
from support.tools import ROOT, TARGET, command, library, need


@pytest.fixture(scope="module")
def dist(tmp_path_factory, build):
    """What `make dist` packs of the products that are already built."""
    job = Job(tmp_path_factory.mktemp("dist"), build)
    built = [f"--old-file={product}" for product in (library(), command())]
    settings = [f"DIST={job.root}/out", f"SYSROOT={old_glibc()}"]
    as_developer(job, [need("make"), "-C", ROOT, "dist", *built, *settings])
    return job.root / "out"


@pytest.fixture
def unpacked(job, dist):
    (tarball,) = dist.glob("iolens-*-linux-*.tar.gz")
    (job.root / "elsewhere").mkdir()
    job.run(["tar", "-xf", tarball, "-C", job.root / "elsewhere", "--strip=1"], preload=False)
    return job.root / "elsewhere"


def test_the_tarball_works_wherever_it_is_unpacked_and_on_glibc_2_17(job, unpacked):
    installed = unpacked / "bin/iolens"
    assert_profiles(job, installed)
    (loader,) = old_glibc().glob("lib64/ld-linux-*")
    old = [loader, "--library-path", f"{loader.parent}:{old_glibc().parents[1]}/lib", installed]
    for arguments in (["summary", "--json", job.log()], ["summary", job.log()]):
        assert job.run([*old, *arguments], preload=False).stdout == job.iolens(*arguments).stdout


def test_the_modulefile_finds_its_tree_through_a_link(job, unpacked):
    (modulefile,) = (unpacked / "share/modulefiles/iolens").iterdir()
    (job.root / "modules/iolens").mkdir(parents=True)
    (job.root / "modules/iolens" / modulefile.name).symlink_to(modulefile)
    script = """
        module() { eval "$("$0" bash "$@")"; }
        module load iolens; iolens libpath; man -w iolens-run
        module unload iolens; echo "$PATH"
    """
    need("man")
    env = {"MODULEPATH": str(job.root / "modules")}
    result = job.run(["bash", "-ec", script, need("modulecmd")], preload=False, env=env)
    expected = [unpacked / "lib/libiolens.so", unpacked / "share/man/man1/iolens-run.1"]
    assert result.stdout.splitlines() == [*map(str, expected), job.env["PATH"]]


def test_every_subcommand_has_a_page_and_is_completed_in_each_shell(job, unpacked):
    listing = job.iolens("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = set(re.findall(r"^  (\S+)", listing, re.M))
    assert {"run", "summary"} < names
    pages = {page.name for page in (unpacked / "share/man/man1").iterdir()}
    assert pages == {"iolens.1", *(f"iolens-{name}.1" for name in names - {"help"})}
    page = job.run([need("man"), unpacked / "share/man/man1/iolens-summary.1"], preload=False)
    assert "--json" in page.stdout

    def offered(shell, script, file):
        argv = [need(shell), "-c", script, *(["-"] if shell != "fish" else []), unpacked / file]
        return set(job.run(argv, preload=False).stdout.split())

    bash = '. "$1"; COMP_WORDS=(iolens "") COMP_CWORD=1; _iolens iolens "" iolens'
    bash += '; echo "${COMPREPLY[@]}"'
    assert names <= offered("bash", bash, "share/bash-completion/completions/iolens")
    fish = "source $argv; complete -C 'iolens ' | cut -f1"
    assert names <= offered("fish", fish, "share/fish/vendor_completions.d/iolens.fish")
    # zsh completes only at a terminal, so this takes the list that it would be given.
    zsh = 'compdef() {}; _describe() { print -l ${commands%%:*} }; . "$1"; _iolens_commands'
    assert names <= offered("zsh", zsh, "share/zsh/site-functions/_iolens")


def pip(job, *arguments, **settings):
    """Runs pip on an empty virtual environment, and returns where the command goes."""
    venv = job.root / "venv"
    job.run([sys.executable, "-m", "venv", "--without-pip", venv], preload=False)
    argv = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "--no-cache-dir"]
    as_developer(job, [*argv, *arguments], PIP_NO_INDEX=1, **settings)
    return venv / "bin/iolens"


def test_the_wheel_installs_and_uninstalls(job, dist):
    (wheel,) = dist.glob("iolens-*-py3-none-manylinux_2_17_*.whl")
    installed = pip(job, "install", wheel)
    own_library = assert_profiles(job, installed)
    reads = "import iolens; print(iolens.__file__, iolens.read().summary['job']['ranks'])"
    module, ranks = job.run(
        [installed.parent / "python", "-c", reads], preload=False
    ).stdout.split()
    assert ranks == "1"
    assert Path(module).with_name("py.typed").is_file()
    pip(job, "uninstall", "--yes", "iolens")
    assert not installed.exists()
    assert not own_library.exists()


QUICK_AND_COLD = pytest.mark.parametrize(
    "is_cold", [False, pytest.param(True, marks=pytest.mark.release)], ids=["quick", "cold"]
)


@QUICK_AND_COLD
def test_pip_installs_from_git(job, is_cold):
    target = job.root / "target"
    for product in [] if is_cold else [library(), command()]:
        (target / product.parent.name).mkdir(parents=True)
        # Newer than pip's clone, so that make builds nothing.
        copy = shutil.copy(product, target / product.parent.name)
        os.utime(copy, (time.time() + 86400,) * 2)
    url = publish(job, job.root / "repository")
    assert_profiles(job, pip(job, "install", f"git+{url}", CARGO_TARGET_DIR=target))


@pytest.fixture
def repository(job):
    """A folder of whose repository cargo's home keeps no copy after the test."""
    name = f"iolens-test-{uuid.uuid4().hex}"
    yield job.root / name
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    for copy in home.glob(f"git/*/{name}-*"):
        shutil.rmtree(copy)


@QUICK_AND_COLD
def test_cargo_installs_from_git_a_command_that_carries_its_library(job, repository, is_cold):
    settings, unoptimised = {}, ""
    if not is_cold:
        # The dependencies are taken as `make` compiled them, and our own crates compile quickly.
        settings["CARGO_TARGET_DIR"] = job.root / "target"
        for profile in ("release", "preload"):
            ours = shutil.ignore_patterns("*iolens*", "incremental")
            shutil.copytree(TARGET / profile, job.root / "target" / profile, ignore=ours)
            for manifest in ROOT.glob("*/Cargo.toml"):
                name = re.findall(r'^name = "(.*)"', manifest.read_text(), re.M)[0]
                table = f"[profile.{profile}.package.{name}]"
                if table not in (ROOT / "Cargo.toml").read_text():
                    unoptimised += f"{table}\nopt-level = 0\n"
    url = publish(job, repository, unoptimised)
    install = ["install", "--locked", "--git", url, "iolens", "--root", job.root / "prefix"]
    as_developer(job, [need("cargo"), *install], **settings)
    shutil.rmtree(job.root / "target", ignore_errors=True)
    own_library = assert_profiles(job, job.root / "prefix/bin/iolens")
    dynamic = job.run([need("readelf"), "--dynamic", own_library], preload=False).stdout
    assert re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic) == ["libc.so.6"]
