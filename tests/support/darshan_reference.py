"""What darshan-parser prints, from the C library inside PyDarshan: its own functions read each
record, print its rows and add up the totals."""

import ctypes
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from darshan.backend import cffi_backend as backend

ROW_MODULES = (
    "POSIX",
    "MPI-IO",
    "H5F",
    "H5D",
    "PNETCDF_FILE",
    "PNETCDF_VAR",
    "LUSTRE",
    "STDIO",
    "HEATMAP",
)
_ffi, _util = backend.ffi, backend.libdutil
# The size of darshan-parser's buffer for a record.
_BUFFER = 81920
_Print = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p)


def _printer(module: int) -> Any:
    """`log_print_record`, the third of a module's functions."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    library = ctypes.CDLL(
        next(line.split(None, 5)[5] for line in maps if "libdarshan-util" in line)
    )
    table = (ctypes.POINTER(ctypes.c_void_p) * (module + 1)).in_dll(library, "mod_logutils")
    return _Print(table[module][2])


def _records(log: Any, module: int) -> Iterator[Any]:
    buffer = _ffi.new("char[]", _BUFFER)
    while _util.darshan_log_get_record(log["handle"], module, _ffi.new("void **", buffer)) >= 1:
        yield buffer


def _modules(log: Any, among: tuple[str, ...]) -> dict[str, int]:
    return {name: of["idx"] for name, of in backend.log_get_modules(log).items() if name in among}


def rows(path: Path) -> list[str]:
    """The rows of the modules that iolens reads."""
    log = backend.log_open(str(path))
    names, mounts = backend.log_get_name_records(log), backend.log_get_mounts(log)
    flush, stdout = ctypes.CDLL(None).fflush, os.dup(1)
    with tempfile.TemporaryFile() as output:
        flush(None)
        os.dup2(output.fileno(), 1)
        try:
            for module in _modules(log, ROW_MODULES).values():
                print_record = _printer(module)
                for record in _records(log, module):
                    name = names.get(_ffi.cast("uint64_t *", record)[0], "(null)")
                    mount = next((m for m in mounts if name.startswith(m[0])), ["UNKNOWN"] * 2)
                    address = int(_ffi.cast("uintptr_t", record))
                    print_record(address, *(text.encode() for text in (name, *mount)))
        finally:
            flush(None)
            os.dup2(stdout, 1)
            os.close(stdout)
            backend.log_close(log)
        output.seek(0)
        return output.read().decode().splitlines()


def figures(path: Path) -> list[str]:
    """The lines of `--total`, `--file` and `--perf` that hold figures."""
    log, lines = backend.log_open(str(path)), []
    ranks = backend.log_get_job(log)["nprocs"]
    for name, module in _modules(log, ("POSIX", "MPI-IO", "STDIO")).items():
        accumulator, total = _ffi.new("darshan_accumulator *"), _ffi.new("char[]", _BUFFER)
        metrics = _ffi.new("struct darshan_derived_metrics *")
        _util.darshan_accumulator_create(module, ranks, accumulator)
        for record in _records(log, module):
            _util.darshan_accumulator_inject(accumulator[0], record, 1)
        _util.darshan_accumulator_emit(accumulator[0], metrics, total)
        _util.darshan_accumulator_destroy(accumulator[0])
        total = _ffi.cast(backend._structdefs[name], _ffi.new("void **", total))[0], total
        integers = zip(backend.counter_names(name), total[0].counters, strict=True)
        floats = zip(backend.fcounter_names(name), total[0].fcounters, strict=True)
        lines += [f"total_{counter}: {value}" for counter, value in integers]
        lines += [f"total_{counter}: {value:f}" for counter, value in floats]
        lines += _files(metrics) + _performance(metrics)
    backend.log_close(log)
    return lines


def _files(metrics: Any) -> list[str]:
    *kinds, by_all, by_some = [
        (of.count, of.total_read_volume_bytes + of.total_write_volume_bytes, of.max_offset_bytes)
        for of in metrics.category_counters
    ]
    shared = tuple(a + b for a, b in zip(by_all, by_some, strict=True))
    names = ["total", "read_only", "write_only", "read_write", "unique", "shared"]
    return [f"# {k}: {a} {b} {c}" for k, (a, b, c) in zip(names, [*kinds, shared], strict=True)]


def _performance(metrics: Any) -> list[str]:
    return [
        f"# total_bytes: {metrics.total_bytes}",
        f"# unique files: slowest_rank_io_time: {metrics.unique_io_total_time_by_slowest:f}",
        f"# unique files: slowest_rank_meta_only_time: {metrics.unique_md_only_time_by_slowest:f}",
        f"# unique files: slowest_rank_rw_only_time: {metrics.unique_rw_only_time_by_slowest:f}",
        f"# unique files: slowest_rank: {metrics.unique_io_slowest_rank}",
        f"# shared files: time_by_slowest: {metrics.shared_io_total_time_by_slowest:f}",
        f"# agg_time_by_slowest: {metrics.agg_time_by_slowest:f} # seconds",
        f"# agg_perf_by_slowest: {metrics.agg_perf_by_slowest:f} # MiB/s",
    ]
