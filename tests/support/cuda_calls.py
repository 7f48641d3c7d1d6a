"""Builds the programs of workloads/cuda/harness.h, and adds up the calls that they print."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from support import cuda

# Figures by activity and device.
Figures = dict[tuple[str, int | None], Counter[str]]

_BUCKET_LIMITS = (100, 1 << 10, 10 << 10, 100 << 10, 1 << 20)


def driver_program(major: int = 13, *, linked: bool = False) -> Path:
    """Calls each function of the driver that this release's header has."""
    linking = ["-DLINKED", str(cuda.driver())] if linked else []
    return cuda.compiled("driver_calls", "driver_calls.c", *cuda.includes(major), *linking, "-ldl")


def runtime(major: int, *flags: str) -> Path:
    """The stand-in runtime. Its symbols have versions, as the real one's do."""
    arguments = ("runtime.c", *cuda.includes(major), *flags, "-Wl,--default-symver", "-ldl")
    return cuda.compiled(f"libcudart.so.{major}", *arguments)


def runtime_program(major: int, link: str, *flags: str) -> Path:
    """Calls each function of a runtime that is `static`, `shared` or `loaded`."""
    if link == "static":
        linking = ["-DLINKED", '-DRUNTIME=""', "runtime.c"]
    else:
        library = runtime(major, *flags)
        linking = [f'-DRUNTIME="{library}"']
        if link == "shared":
            linking += ["-DLINKED", str(library), f"-Wl,-rpath,{library.parent}"]
    arguments = ("runtime_calls.c", *cuda.includes(major), *flags, *linking, "-ldl")
    return cuda.compiled("runtime_calls", *arguments)


@dataclass(frozen=True)
class Call:
    """A line of such a program."""

    function: str
    result: int
    activity: str
    device: int | None
    host: str
    on_stream: bool
    size: int


def calls(output: str) -> list[Call]:
    """What a program says that it did."""
    return [
        Call(name, int(result), activity, int(device), host, order == "stream", int(size))
        for name, result, _, activity, device, host, order, size in map(
            str.split, output.splitlines()
        )
    ]


def at_the_driver(made: list[Call]) -> list[Call]:
    """What the runtime makes of its calls: it takes two copies for one from array to array."""
    return made + [call for call in made if call.function.startswith("cudaMemcpyArrayToArray")]


def on_devices(made: list[Call], count: int) -> list[Call]:
    """The calls as they are on a machine that may have only one device."""
    return made if count > 1 else [replace(call, device=0) for call in made]


def expected(made: list[Call], *, captured: bool = False) -> Figures:
    """The figures of calls that succeeded."""
    figures: Figures = defaultdict(Counter)
    for call in made:
        assert call.result == 0, call
        if captured and call.on_stream:
            kinds = ["captured_"]
        elif call.activity in ("synchronize", "setup"):
            kinds = [""]
        else:
            # The driver does not wait for a copy between devices.
            is_async = call.on_stream or call.activity == "device_to_device"
            kinds = ["", *["async_"] * is_async, *[f"{call.host}_"] * (call.host != "-")]
            bucket = sum(call.size > limit for limit in _BUCKET_LIMITS)
            figures[call.activity, call.device][f"bucket {bucket}"] += 1
        for kind in kinds:
            figures[call.activity, call.device].update(
                {f"{kind}calls": 1, f"{kind}bytes": call.size}
            )
    return {key: +counts for key, counts in figures.items()}


def logged(summary: dict[str, Any], layer: str = "cuda", *, setup: bool = False) -> Figures:
    """The figures in a summary, added over ranks. Times and zeros are left out."""
    figures: Figures = defaultdict(Counter)
    for record in summary["devices"]:
        if record["layer"] == layer and (setup or record["activity"] != "setup"):
            counts = figures[record["activity"], record["device"]]
            ends = ("calls", "bytes", "failures")
            counts.update({name: value for name, value in record.items() if name.endswith(ends)})
            counts.update({f"bucket {at}": count for at, count in enumerate(record["sizes"])})
    return {key: +counts for key, counts in figures.items()}
