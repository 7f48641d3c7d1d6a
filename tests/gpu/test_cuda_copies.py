"""Each CUDA copy counts once, with its direction, device and memory, however it was found."""

import sys
from collections import Counter
from dataclasses import replace

import pytest

from support import cuda
from support.cuda_calls import (
    Call,
    at_the_driver,
    calls,
    driver_program,
    expected,
    logged,
    on_devices,
    runtime,
    runtime_program,
)
from support.workloads import SOURCES

PER_THREAD = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"
QUERIES = {
    "cuPointerGetAttributes",
    "cuCtxGetDevice",
    "cuCtxGetDevice_v2",
    "cuDeviceGetUuid",
    "cuDeviceGetUuid_v2",
    "cuStreamIsCapturing",
    "cuArray3DGetDescriptor_v2",
}
# What harness.h does before the calls that it prints.
PREPARATION = [Call("", 0, "setup", device, "-", False, 0) for device in (None, 0, 1)]


@pytest.fixture(autouse=True)
def stand_in(job):
    job.env.update(cuda.environment())


def made_by(job, *argv, **options):
    """A program's calls, whose results and errno must be what they are without the library."""
    output = job.run(argv, **options).stdout
    assert output == job.run(argv, preload=False, **options).stdout
    return calls(output)


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize(
    "route", ["linking", "handle", "default", "next", "proc11030", "proc12000", "newest"]
)
def test_every_call_of_the_driver_counts_once(job, route, major):
    made = made_by(job, driver_program(major, linked=route == "linking"), route, "run")
    summary = job.summary()
    assert logged(summary, setup=True) == expected(PREPARATION + made)
    assert list(summary["transfers"]) == ["cuda"]
    named = {(record["device"], record["identity"]) for record in summary["devices"]}
    assert {pair for pair in named if pair[0] is not None} == set(enumerate(cuda.IDENTITIES))


@pytest.mark.parametrize(
    ("major", "link", "route", "flags"),
    [
        (12, "shared", "linking", []),
        (13, "shared", "linking", []),
        (12, "shared", "linking", [PER_THREAD]),
        (13, "shared", "linking", [PER_THREAD]),
        (13, "shared", "linking", ["-DUNSEEN"]),
        (13, "loaded", "handle", ["-DUNSEEN"]),
        (13, "loaded", "handle", []),
        (13, "loaded", "default", []),
        (13, "loaded", "next", []),
    ],
)
def test_every_call_of_a_shared_runtime_counts_once_in_each_view(job, major, link, route, flags):
    made = made_by(job, runtime_program(major, link, *flags), route, "run")
    summary = job.summary()
    assert logged(summary, "cuda_runtime") == expected(made)
    assert logged(summary) == expected(made if "-DUNSEEN" in flags else at_the_driver(made))


def test_a_static_runtimes_calls_count_at_the_driver(job):
    made = made_by(job, runtime_program(13, "static"), "linking", "run")
    summary = job.summary()
    assert (logged(summary), logged(summary, "cuda_runtime")) == (expected(at_the_driver(made)), {})


@pytest.mark.parametrize("route", ["handle", "proc12000"])
def test_a_captured_copy_is_kept_apart_from_those_that_ran(job, route):
    made = made_by(job, driver_program(), route, "capture")
    assert logged(job.summary()) == expected(made, captured=True)


@pytest.mark.parametrize("flags", [[], [PER_THREAD]])
def test_capture_is_seen_through_the_runtime(job, flags):
    made = made_by(job, runtime_program(13, "shared", *flags), "linking", "capture")
    summary = job.summary()
    assert logged(summary) == expected(at_the_driver(made), captured=True)
    # Where a batch's stream stands depends on the runtime's release, so its own view cannot tell.
    made = [replace(call, on_stream=False) if "Batch" in call.function else call for call in made]
    captured = sum(counts["captured_bytes"] for counts in logged(summary, "cuda_runtime").values())
    assert captured == sum(call.size for call in made if call.on_stream)


@pytest.mark.parametrize("program", ["driver", "runtime", "unseen runtime"])
def test_a_failed_copy_is_one_failure_and_no_bytes(job, program):
    flags = ["-DUNSEEN"] if program == "unseen runtime" else []
    built = driver_program() if program == "driver" else runtime_program(13, "loaded", *flags)
    made = made_by(job, built, "handle", "fail")
    assert all(call.result != 0 for call in made)
    assert sum(logged(job.summary()).values(), Counter()) == {"failures": len(made)}


def totals(figures):
    return sum(figures.values(), Counter())


@pytest.fixture(params=["lacking", "refused"])
def without(request):
    """The environment of a driver that will not answer these queries."""
    if request.param == "lacking":
        return cuda.environment
    return lambda *names: {"STANDIN_CUDA_REFUSE": ",".join(names)}


def test_without_the_pointer_query_copies_count_with_their_memory_unknown(job, without):
    def as_known(call):
        names_no_ends = ("cuMemcpy", "cuMemcpyAsync", "cuMemcpy2DUnaligned")
        is_vague = call.function.split(":")[1] in names_no_ends
        is_vague |= "Batch" in call.function or "Attributes" in call.function
        named = {"cuMemcpyDtoD": "device_to_device", "cuMemcpyHtoD": "host_to_device"}
        activity = named.get(call.function[:12], call.activity)
        activity = "unknown_direction" if is_vague else activity
        return replace(call, activity=activity, device=0, host="-")

    env = without("cuPointerGetAttributes")
    made = made_by(job, driver_program(), "handle", "run", env=env)
    copies = [call for call in made if call.size]
    found = {key: value for key, value in logged(job.summary()).items() if key[0] != "synchronize"}
    assert found == expected([as_known(call) for call in copies])


def test_without_any_query_every_copy_and_wait_still_counts(job, without):
    made = made_by(job, driver_program(), "handle", "run", env=without(*sorted(QUERIES)))
    made = [call for call in made if call.activity != "setup"]
    figures = logged(job.summary())
    assert {device for _, device in figures} == {None}
    # The extent of a 3D batch's copy from an array is in elements, which then count as a byte each.
    in_elements = [call for call in made if "3DBatch" in call.function and call.host == "pinned"]
    size = sum(call.size for call in made) - sum(call.size // 8 * 7 for call in in_elements)
    assert (totals(figures)["calls"], totals(figures)["bytes"]) == (len(made), size)


def test_without_the_capture_query_a_copy_on_a_stream_counts_as_run(job, without):
    made = made_by(job, driver_program(), "handle", "capture", env=without("cuStreamIsCapturing"))
    assert logged(job.summary()) == expected(made)


@pytest.mark.parametrize(
    ("names", "visible", "identities"),
    [
        (["cuDeviceGetUuid"], {}, cuda.IDENTITIES),
        (["cuDeviceGetUuid", "cuDeviceGetUuid_v2"], {}, ("0", "1")),
        (["cuDeviceGetUuid", "cuDeviceGetUuid_v2"], {"CUDA_VISIBLE_DEVICES": "5,3"}, ("5", "3")),
    ],
)
def test_a_device_is_named_as_well_as_the_driver_allows(job, without, names, visible, identities):
    job.run([driver_program(), "handle", "run"], env={**without(*names), **visible})
    records = [record for record in job.summary()["devices"] if record["device"] is not None]
    assert {record["device"]: record["identity"] for record in records} == dict(
        enumerate(identities)
    )


@pytest.mark.parametrize("mode", ["run", "capture"])
def test_the_driver_sees_nothing_new_but_queries(job, mode):
    traces = []
    for preload in (False, True):
        trace = job.root / f"trace-{preload}"
        env = {"STANDIN_CUDA_TRACE": str(trace)}
        job.run([driver_program(), "proc12000", mode], preload=preload, env=env)
        traces.append(trace.read_text().split())
    assert "cuMemcpyAsync" in traces[0]
    # The program asks for that too.
    bare, ours = ([name for name in trace if name != "cuDeviceGetCount"] for trace in traces)
    assert [name for name in ours if name not in QUERIES] == bare


@pytest.mark.parametrize("program", ["driver", "runtime"])
def test_with_one_device_every_call_counts_on_it(job, program):
    built = driver_program() if program == "driver" else runtime_program(13, "loaded")
    made = made_by(job, built, "handle", "run", env={"STANDIN_CUDA_DEVICES": "1"})
    made = on_devices([call for call in made if call.activity != "setup"], 1)
    assert logged(job.summary()) == expected(at_the_driver(made))


def test_the_runtimes_view_of_a_common_copy_asks_nothing_again(job):
    trace = job.root / "trace"
    env = {"STANDIN_CUDA_TRACE": str(trace)}
    job.run([runtime_program(13, "shared"), "linking", "run"], env=env)
    after = trace.read_text().partition("cuMemcpyAsync\n")[2].partition("cuMemcpy")[0].split()
    asked = [name for name in after if name in QUERIES]
    # An earlier copy has made one of its ends known.
    assert asked == ["cuStreamIsCapturing", "cuPointerGetAttributes"]


@pytest.mark.parametrize("scope", ["local", "global"])
def test_two_runtimes_each_keep_their_own_callers(job, scope):
    plugins = [
        cuda.compiled(
            f"libplugin{major}.so",
            *("plugins.c", "-DPLUGIN", *cuda.includes(major), runtime(major)),
            f"-Wl,-rpath,{runtime(major).parent}",
        )
        for major in (12, 13)
    ]
    program = cuda.compiled("plugins", "plugins.c", *cuda.flags(), "-ldl")
    assert job.run([program, scope, *plugins]).stdout == "1 2 2 4 "
    summary = job.summary()
    for layer in ("cuda", "cuda_runtime"):
        assert summary["transfers"][layer]["host_to_host"]["bytes"] == 600


@pytest.mark.parametrize("order", [1, -1])
def test_a_plugins_built_in_runtime_stays_its_own(job, order):
    source = ("plugins.c", "-DPLUGIN", *cuda.includes())
    plugins = [
        cuda.compiled("libbuiltin.so", *source, "runtime.c", "-ldl"),
        cuda.compiled("libplugin13.so", *source, runtime(13), f"-Wl,-rpath,{runtime(13).parent}"),
    ]
    program = cuda.compiled("plugins", "plugins.c", *cuda.flags(), "-ldl")
    assert job.run([program, "local", *plugins[::order]]).stdout == "1 2 2 4 "
    assert job.summary()["transfers"]["cuda"]["host_to_host"]["bytes"] == 600


def test_nvidias_python_bindings_are_counted(job):
    cuda.installed("cuda/bindings")
    job.run([sys.executable, SOURCES / "cuda" / "bindings.py"])
    assert logged(job.summary()) == expected(
        [
            Call("", 0, "host_to_device", 1, "pageable", False, 1000),
            Call("", 0, "device_to_host", 1, "pageable", False, 1000),
            Call("", 0, "host_to_device", 1, "pinned", True, 4096),
            Call("", 0, "synchronize", 1, "-", False, 0),
        ]
    )
