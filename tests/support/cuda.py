"""NVIDIA's wheels, and a stand-in driver, whose switches are in workloads/cuda/driver/standin.h.

A program gets the stand-in by `job.env.update(cuda.environment())`, and links with `cuda.flags()`.
"""

import functools
import os
import sysconfig
import tempfile
from pathlib import Path

from support import process
from support.process import Argument
from support.tools import lacking, need
from support.workloads import SOURCES

PACKAGES = Path(sysconfig.get_path("platlib"))
# The UUIDs of the stand-in's two devices, as NVML writes them.
IDENTITIES = (
    "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf",
    "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf",
)

# Removed when the tests end.
_BUILT = tempfile.TemporaryDirectory(prefix="iolens-cuda-")


def installed(path: str) -> Path:
    """A file or folder of one of the wheels, such as `kvikio` or `nvidia/cu13/include/nvml.h`."""
    if not (PACKAGES / path).exists():
        lacking(f"{path} is not installed; run scripts/setup.sh test")
    return PACKAGES / path


def _of_release(major: int, component: str, path: str) -> Path:
    return installed(f"nvidia/{component if major == 12 else f'cu{major}'}/{path}")


def includes(major: int = 13) -> list[str]:
    """The compiler's flags for the headers of CUDA 12 or 13: driver, runtime and cuFile."""
    headers = [
        _of_release(major, "cuda_runtime", "include/cuda.h"),
        _of_release(major, "cufile", "include/cufile.h"),
        installed("nvidia/cu13/include/crt"),
    ]
    return [f"-isystem{folder}" for folder in dict.fromkeys(path.parent for path in headers)]


def real_runtime(major: int = 13) -> Path:
    """NVIDIA's libcudart. It loads, but does not run on the stand-in."""
    return _of_release(major, "cuda_runtime", f"lib/libcudart.so.{major}")


def real_cufile(major: int = 13) -> Path:
    """NVIDIA's libcufile."""
    return _of_release(major, "cufile", "lib/libcufile.so.0")


@functools.cache
def compiled(name: str, *arguments: Argument, compiler: str = "cc") -> Path:
    """The file `name`, in a folder of its own, made once from these arguments.

    Relative paths start at workloads/cuda. A name that starts with `lib` makes a shared library.
    """
    output = Path(tempfile.mkdtemp(dir=_BUILT.name)) / name
    shared = ["-shared", "-fPIC", f"-Wl,-soname,{name}"] if name.startswith("lib") else []
    argv = [need(compiler), "-Wall", "-Werror", "-D_GNU_SOURCE", "-pthread", *shared, *arguments]
    env = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    process.run([*argv, "-o", output], env, SOURCES / "cuda")
    return output


def driver(*lacks: str) -> Path:
    """The stand-in libcuda.so.1, which does not export the functions named."""
    sources = sorted((SOURCES / "cuda" / "driver").glob("*.c"))
    objects = [compiled("part.o", "-c", "-fPIC", *includes(), source) for source in sources]
    hiding = []
    if lacks:
        script = Path(_BUILT.name) / f"{'-'.join(lacks)}.map"
        script.write_text(f"{{ local: {'; '.join(lacks)}; }};")
        hiding = [f"-Wl,--version-script={script}"]
    library = compiled("libcuda.so.1", *objects, *hiding)
    if not library.with_name("libcuda.so").exists():
        library.with_name("libcuda.so").symlink_to(library.name)
    return library


def environment(*lacks: str) -> dict[str, str]:
    """The variables with which the loader finds the stand-in."""
    folders = [str(driver(*lacks).parent), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def flags(major: int = 13) -> list[str]:
    """The compiler's flags for a program that links with the driver."""
    return [*includes(major), str(driver())]
