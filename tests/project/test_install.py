"""What `make` builds, and `make install`."""

import os
import re
import shutil

import pytest

from support.packaging import assert_profiles
from support.tools import ROOT, command, library, need


def test_the_library_links_only_libc(job):
    dynamic = job.run([need("readelf"), "--dynamic", library()], preload=False).stdout
    assert re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic) == ["libc.so.6"]


def test_the_code_that_every_process_runs_lies_first(job):
    listing = job.run([need("nm"), "--numeric-sort", library()], preload=False).stdout
    rows = [line.split() for line in listing.splitlines() if " t " in line.lower()]
    start, end = int(rows[0][0], 16), int(rows[-1][0], 16)
    first = [name for at, _, name in rows if int(at, 16) - start < (end - start) // 3]
    assert {"open", "read", "write", "close"} <= set(first)
    assert any("initialise" in name for name in first)


def test_the_library_neither_exports_nor_imports_mpi(job):
    listing = job.run([need("nm"), "--dynamic", library()], preload=False).stdout
    assert " T open\n" in listing
    assert "mpi" not in listing.lower()


def test_libpath_finds_the_library_in_the_build_tree(job):
    assert job.iolens("libpath").stdout == f"{library()}\n"


@pytest.fixture
def make(job):
    """Runs make in a checkout that is already built, with no cargo, as under sudo."""
    checkout = job.root / "checkout"
    checkout.mkdir()
    for name in ("Makefile", "Cargo.toml", "Cargo.lock"):
        shutil.copy(ROOT / name, checkout)
        os.utime(checkout / name, (0, 0))
    for folder in ("include", "packaging"):
        shutil.copytree(ROOT / folder, checkout / folder)
    for product in (library(), command()):
        (checkout / "target" / product.parent.name).mkdir(parents=True)
        shutil.copy(product, checkout / "target" / product.parent.name)
    argv = [need("make"), "-C", checkout, "CARGO=false"]
    return lambda *arguments: job.run([*argv, *arguments], preload=False)


def files_below(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_an_installed_iolens_profiles_with_its_own_library(job, make):
    prefix = job.root / "prefix"
    make("install", f"PREFIX={prefix}")
    assert assert_profiles(job, prefix / "bin/iolens") == prefix / "lib/libiolens.so"


def test_destdir_stages_the_files_and_uninstall_removes_them(job, make):
    stage = job.root / "a stage"
    make("install", "PREFIX=/opt/iolens", f"DESTDIR={stage}")
    programs = [name for name in files_below(stage) if not name.startswith("opt/iolens/share/")]
    assert programs == [
        "opt/iolens/bin/iolens",
        "opt/iolens/include/iolens.h",
        "opt/iolens/lib/libiolens.so",
    ]
    assert (stage / "opt/iolens/share/man/man1/iolens.1").is_file()
    make("uninstall", "PREFIX=/opt/iolens", f"DESTDIR={stage}")
    assert files_below(stage) == []


def test_installing_leaves_the_old_library_intact_for_running_jobs(job, make):
    installed = job.root / "prefix/lib/libiolens.so"
    installed.parent.mkdir(parents=True)
    installed.write_bytes(b"the old library")
    with installed.open("rb") as in_use:
        make("install", f"PREFIX={job.root}/prefix")
        assert in_use.read() == b"the old library"
    assert installed.read_bytes() == library().read_bytes()
