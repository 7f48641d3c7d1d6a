"""Which source files of a Rust crate take names from which others.

A name is followed through every `use` to the file that defines it, so a re-export hides nothing.
A `mod.rs` or `lib.rs` puts its children together, and they may use what it defines, so that is no
circle. But a file outside it that imports it thereby imports the children that it uses.
"""

import re
from collections.abc import Iterator
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(r"""//.*|r(#+)"[\s\S]*?"\1|"(?:\\[\s\S]|[^"\\])*"|'(?:\\.|[^'\\])'""")
UNIT_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{[\s\S]*")
USE = re.compile(r"(\bpub(?:\([^)]*\))?\s+)?\buse\s+([^;<]*);")
ITEM = re.compile(r"\b(?:fn|struct|enum|trait|type|const|static|union)\s+(\w+)")
PATH = re.compile(r"(?<![\w:$.])\w+(?:::\w+)*")


def expand(tree: str) -> list[tuple[str, Name]]:
    """Each name that a `use` binds, with its path."""
    found = []
    open_groups: list[Name] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},])", tree + ","):
        path, _, alias = text.partition(" as ")
        name = open_groups[-1] + tuple(re.findall(r"[$\w*]+", path))
        if mark == "{":
            open_groups.append(name)
        elif path.strip():
            name = name[:-1] if name[-1] == "self" else name
            found.append((alias.strip() or name[-1], name))
        if mark == "}":
            open_groups.pop()
    return found


def is_inside(module: Name, parent: Name) -> bool:
    return module[: len(parent)] == parent


class Module:
    """One source file, without its comments, strings and unit tests."""

    def __init__(self, text: str):
        code = UNIT_TESTS.sub("", NOT_CODE.sub("", text))
        self.uses = [(bool(pub), *it) for pub, tree in USE.findall(code) for it in expand(tree)]
        code = USE.sub("", code)
        self.items = set(ITEM.findall(code))
        self.paths = {tuple(path.split("::")) for path in PATH.findall(code)}


class Crate:
    def __init__(self, source: Path):
        self.files: dict[Name, str] = {}
        self.modules: dict[Name, Module] = {}
        for path in source.rglob("*.rs"):
            parts = path.relative_to(source).with_suffix("").parts
            name = parts[:-1] if parts[-1] == "mod" or parts in {("lib",), ("main",)} else parts
            if name or () not in self.files or parts == ("lib",):
                self.files[name] = str(path.relative_to(source))
                self.modules[name] = Module(path.read_text())

    def homes(self, at: Name, path: Name, depth: int = 0) -> Iterator[Name]:
        """The modules that define what `path` names, as seen from the module `at`."""
        if not path or depth > 16:
            return
        head, rest = path[0], path[1:]
        if head in ("crate", "super", "self"):
            yield from self.homes({"crate": (), "super": at[:-1]}.get(head, at), rest, depth + 1)
            return
        module, is_child = self.modules[at], (*at, head) in self.modules
        if is_child:
            yield from self.homes((*at, head), rest, depth + 1)
        bound = [target for _, name, target in module.uses if name == head and target != (head,)]
        if not (is_child and rest):
            for target in bound:
                yield from self.homes(at, target + rest, depth + 1)
        # What is neither a child nor imported is the module's own, even if a macro defines it.
        if not (is_child or bound) or (head in module.items and not rest):
            yield at

    def imports(self, at: Name) -> set[Name]:
        """The modules that the module `at` takes names from."""
        module = self.modules[at]
        paths = module.paths | {
            path
            for is_public, _, path in module.uses
            if not (is_public and (*at, path[path[0] == "self"]) in self.modules)
        }
        return {home for path in paths for home in self.homes(at, path)} - {at}

    def edges(self) -> set[tuple[str, str]]:
        """Each file, paired with each file that it imports."""
        imports = {at: self.imports(at) for at in self.modules}
        found = set()
        for at in self.modules:
            reached = {home for home in imports[at] if not is_inside(home, at)}
            for home in (pending := list(reached)):
                if not is_inside(at, home):
                    children = {it for it in imports[home] if is_inside(it, home)} - reached
                    reached |= children
                    pending += children
            found |= {(self.files[at], self.files[home]) for home in reached}
        return found
