"""pip's way to iolens (PEP 517): a wheel that holds what `make install` installs, and the module.

As a script, `wheel_backend.py PREFIX OUT` packs an installed tree. It needs only Python 3.6, which
is what many clusters have.
"""

import base64
import hashlib
import io
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text("utf-8"), re.M)[0]
NAME = f"iolens-{VERSION}"
METADATA = f"""\
Metadata-Version: 2.1
Name: iolens
Version: {VERSION}
Summary: An I/O profiler for HPC and AI jobs
License: MIT
Provides-Extra: tables
Requires-Dist: pyarrow; extra == "tables"
""".encode()


def pack(prefix: Path, out: Path, system: str) -> str:
    """Write the wheel of an installed tree, and return its name."""
    tag, info = f"py3-none-{system}_{platform.machine()}", f"{NAME}.dist-info"
    files = {}
    for path in sorted(path for path in prefix.rglob("*") if path.is_file()):
        inside = path.relative_to(prefix)
        place = f"scripts/{path.name}" if inside.parts[0] == "bin" else f"data/{inside}"
        files[f"{NAME}.data/{place}"] = (path.read_bytes(), path.stat().st_mode)
    for path in sorted((ROOT / "python" / "iolens").glob("*.*")):
        files[f"iolens/{path.name}"] = (path.read_bytes(), 0o100644)
    about = f"Wheel-Version: 1.0\nGenerator: iolens\nRoot-Is-Purelib: false\nTag: {tag}\n"
    plain = 0o100644
    files[f"{info}/LICENSE"] = ((ROOT / "LICENSE").read_bytes(), plain)
    files[f"{info}/METADATA"] = (METADATA, plain)
    files[f"{info}/WHEEL"] = (about.encode(), plain)
    record = [f"{name},sha256={digest(data)},{len(data)}\n" for name, (data, _) in files.items()]
    files[f"{info}/RECORD"] = ("".join([*record, f"{info}/RECORD,,\n"]).encode(), plain)
    wheel = f"{NAME}-{tag}.whl"
    with zipfile.ZipFile(out / wheel, "w") as archive:
        for name, (data, mode) in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def manylinux(command: Path) -> str:
    """The tag of the systems that have the glibc which the command needs."""
    minors = re.findall(rb"\0GLIBC_2\.(\d+)", command.read_bytes())
    return f"manylinux_2_{max(17, *map(int, minors))}"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """Build a wheel for this machine."""
    for tool, source in (("cargo", "Rust"), ("make", "GNU make"), ("cc", "a C compiler")):
        if not shutil.which(tool):
            sys.exit(f"building iolens needs {tool}; install {source}, or use a released wheel")
    with tempfile.TemporaryDirectory() as prefix:
        subprocess.run(["make", "install", "DESTDIR=", f"PREFIX={prefix}"], cwd=ROOT, check=True)
        return pack(Path(prefix), Path(wheel_directory), "linux")


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Pack the files that git tracks."""
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT).decode()
    with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive:
        for name in tracked.split("\0")[:-1]:
            archive.add(ROOT / name, f"{NAME}/{name}")
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(METADATA)
        archive.addfile(entry, io.BytesIO(METADATA))
    return f"{NAME}.tar.gz"


if __name__ == "__main__":
    tree, folder = map(Path, sys.argv[1:])
    print(folder / pack(tree, folder, manylinux(tree / "bin/iolens")))
