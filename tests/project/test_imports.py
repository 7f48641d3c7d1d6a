"""Imports point one way: between the crates, and between the files of each."""

import graphlib
import re
import tomllib

import pytest

from support.rust_imports import Crate
from support.tools import ROOT

# The crates, from the bottom up. One may import only those in the rows before its own.
ROWS = [
    ["formats/secrets"],
    ["formats/logfile"],
    ["formats/text"],
    ["formats/darshan"],
    ["runtime/interpose"],
    ["runtime/sys"],
    ["runtime/job"],
    ["runtime/segment"],
    ["runtime/delivery"],
    ["runtime/recorder"],
    ["runtime/aio"],
    ["mpi-shim", "cuda-shim"],
    ["preload"],
    ["tools/analysis", "tools/base"],
    ["tools/views", "tools/helper"],
    ["tools/site"],
    ["tools/cli"],
]
CRATES = [crate for row in ROWS for crate in row]
# These need `std`, which code inside a job does not have.
WITH_STD = {"formats/text", "formats/darshan", *(it for it in CRATES if it.startswith("tools/"))}
# These count a job's calls, which the command never does.
RECORDING = {"runtime/recorder", "runtime/aio", "mpi-shim", "cuda-shim", "preload"}
MOST_LINES = 12_000

WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]


def dependencies(crate):
    names = tomllib.loads((ROOT / crate / "Cargo.toml").read_text()).get("dependencies", ())
    entries = [WORKSPACE["dependencies"].get(name) for name in names]
    return {it["path"] for it in entries if isinstance(it, dict) and "path" in it}


def sources(crate):
    return sorted((ROOT / crate / "src").rglob("*.rs"))


def files_with(pattern, crates):
    paths = [path for crate in crates for path in sources(crate)]
    return {str(it.relative_to(ROOT)) for it in paths if re.search(pattern, it.read_text())}


def circle(edges):
    order = graphlib.TopologicalSorter()
    for importer, imported in sorted(edges):
        order.add(imported, importer)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return " -> ".join(error.args[1])
    return None


def test_every_crate_has_a_row():
    members = [path for pattern in WORKSPACE["members"] for path in ROOT.glob(pattern)]
    assert sorted(str(path.relative_to(ROOT)) for path in members) == sorted(CRATES)


@pytest.mark.parametrize("crate", CRATES)
def test_a_crate_imports_only_those_below_it(crate):
    row = next(number for number, row in enumerate(ROWS) if crate in row)
    below = {it for row in ROWS[:row] for it in row}
    assert dependencies(crate) <= below - (RECORDING if crate in WITH_STD else WITH_STD)


def test_analysis_prints_nothing():
    assert not files_with(r"\b(e?print(ln)?|dbg)!|\bstd(out|err)\(", ["tools/analysis"])


@pytest.mark.parametrize("crate", CRATES)
def test_a_crate_is_small_enough_to_read(crate):
    assert sum(path.read_text().count("\n") for path in sources(crate)) <= MOST_LINES


@pytest.mark.parametrize("crate", CRATES)
def test_no_files_import_each_other_in_a_circle(crate):
    edges = Crate(ROOT / crate / "src").edges()
    assert edges
    assert circle(edges) is None


def test_a_name_is_followed_to_the_file_that_defines_it(tmp_path):
    files = {
        "lib.rs": "mod a; mod b; pub use b::{Inner as Renamed};",
        "a.rs": "use crate::{b::{self}, Renamed};\nfn f() { b::own() } // crate::b::other::g",
        "b/mod.rs": "mod inner; mod other; pub use inner::Inner; pub fn own() { other::g() }",
        "b/inner.rs": "#[doc(hidden)]\npub use crate::a::f; pub struct Inner;",
        "b/other.rs": "pub fn g() {}\n#[cfg(test)]\nmod tests { use crate::a::f; }",
    }
    (tmp_path / "b").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    edges = Crate(tmp_path).edges()
    assert edges == {
        ("a.rs", "b/mod.rs"),
        ("a.rs", "b/inner.rs"),
        ("a.rs", "b/other.rs"),
        ("b/inner.rs", "a.rs"),
    }
    assert circle(edges) in ("a.rs -> b/inner.rs -> a.rs", "b/inner.rs -> a.rs -> b/inner.rs")


def test_the_library_makes_system_calls_only_where_filters_are_heeded():
    """`kernel` takes only types from rustix, and `time.rs` the vDSO's clock. A worker and the
    thread that waits for it ask the filters themselves, and no reclaimer starts under one."""
    paths = files_with(r"\brustix::|\benter_kernel\b", set(CRATES) - WITH_STD)
    found = {path.removeprefix("runtime/sys/src/").split("/")[0] for path in paths}
    workers = {"deadline.rs", "reclaimer.rs", "worker.rs"}
    assert found == {"arch", "gate.rs", "kernel", "time.rs", *workers}
