"""Imports point one way: between the crates, and between the top modules of each."""

import graphlib
import re
import tomllib

import pytest

from support.tools import ROOT

# Each crate, with those that it may import.
CRATES = {
    "secrets": set(),
    "logfile": {"secrets"},
    "interpose": set(),
    "recorder": {"secrets", "logfile", "interpose"},
    "mpi-shim": {"logfile", "interpose", "recorder"},
    "cuda-shim": {"logfile", "interpose", "recorder"},
    "preload": {"secrets", "logfile", "interpose", "recorder", "mpi-shim", "cuda-shim"},
    "tools": {"secrets", "logfile", "interpose", "recorder"},
}


def first_names(text):
    """The name that follows each `crate::`, or that starts each item of a `crate::{...}`."""
    # A hidden `pub use` only keeps a released name where it was.
    text = re.sub(r"//.*|#\[doc\(hidden\)\]\s+pub use [^;]*;", "", text)
    for single, group in re.findall(r"(?<!\$)\bcrate::(?:(\w+)|\{([^;]*)\};)", text):
        while "{" in group:
            group = re.sub(r"\{[^{}]*\}", "", group)
        yield from [single] if single else re.findall(r"(?:^|,)\s*(\w+)", group)


def imports(crate):
    source = ROOT / crate / "src"
    homes = {path.stem: path.stem for path in source.iterdir()}
    for module, names in re.findall(r"pub use (\w+)::([^;]*);", (source / "lib.rs").read_text()):
        homes = dict.fromkeys(re.findall(r"\w+", names), module) | homes
    found = set()
    for path in source.rglob("*.rs"):
        parts = path.relative_to(source).parts
        own = parts[0].removesuffix(".rs")
        # Inline tests apart, so many `super`s lead to the crate's root.
        depth = len(parts) - (path.name == "mod.rs")
        text = path.read_text().replace("super::" * depth, "crate::")
        found |= {(own, homes[name]) for name in first_names(text) if homes.get(name, own) != own}
    return found


def circle(edges):
    order = graphlib.TopologicalSorter()
    for importer, imported in edges:
        order.add(imported, importer)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return " -> ".join(error.args[1])
    return None


def test_crates_import_only_those_below_them():
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    for crate in members:
        manifest = tomllib.loads((ROOT / crate / "Cargo.toml").read_text())
        assert set(manifest.get("dependencies", ())) & set(members) <= CRATES[crate], crate


@pytest.mark.parametrize("crate", CRATES)
def test_top_modules_import_in_no_circle(crate):
    found = imports(crate)
    assert found
    assert circle(found) is None


def test_a_circle_through_a_nested_import_is_found():
    names = set(first_names("use crate::{a::{self, x}, b};\nfn f() { crate::c::g() } // crate::d"))
    assert names == {"a", "b", "c"}
    assert circle([("b", "m"), *(("m", name) for name in names)]) in ("b -> m -> b", "m -> b -> m")


def test_the_library_makes_system_calls_only_where_filters_are_heeded():
    """`sys/kernel` takes types from rustix, and `sys/time.rs` the vDSO's clock."""
    found = set()
    for crate in CRATES.keys() - {"tools"}:
        for path in (ROOT / crate / "src").rglob("*.rs"):
            if re.search(r"\brustix::|\benter_kernel\b", path.read_text()):
                found.add(str(path.relative_to(ROOT / "runtime/sys/src")).split("/")[0])
    assert found == {"arch", "deadline.rs", "kernel", "time.rs"}
