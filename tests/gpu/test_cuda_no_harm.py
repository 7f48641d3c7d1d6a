"""Without CUDA a program finds none, and dlsym means what it means without the library."""

import ctypes.util

import pytest

from support import cuda, tools


@pytest.fixture
def no_driver():
    if ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a CUDA driver")


def both(job, argv):
    return [job.run(argv, preload=preload).stdout for preload in (False, True)]


def test_probing_finds_nothing_in_the_loaders_own_words(job, no_driver):
    names = ["cuInit", "cuDeviceGetCount", "cuMemcpyHtoD_v2", "cudaMemcpy", "MPI_Init", "io_submit"]
    bare, profiled = both(job, [cuda.compiled("probing", "probing.c", "-ldl"), *names])
    assert "found" not in bare
    assert profiled == bare


@pytest.mark.parametrize("major", [12, 13])
def test_nvidias_runtime_fails_without_a_driver_as_it_does_alone(job, no_driver, major):
    library = cuda.real_runtime(major)
    flags = ("-DREAL_RUNTIME", *cuda.includes(major), library, f"-Wl,-rpath,{library.parent}")
    bare, profiled = both(job, [cuda.compiled("probing", "probing.c", *flags)])
    assert "cudaErrorInsufficientDriver" in bare
    assert profiled == bare


# Each kind of name, as one that has a route, one that only starts like one, and another.
EVERYWHERE = ("cuEventSynchronize", "cuEverywhere", "everywhere")
AFTER_US = ("cuCtxSynchronize", "cuAfterUs", "after_us")
LOCAL = ("cuStreamSynchronize", "cuInit", "cuLocal", "only_local")
NOWHERE = ("cuMemcpy", "cuNowhere", "nowhere")


@pytest.mark.parametrize("build_as", ["plain", "thread sanitizer", "musl"])
def test_dlsym_gives_each_caller_what_it_would_without_the_library(job, build_as):
    compiler = "musl-gcc" if build_as == "musl" else "cc"

    def library(number, asker, names, *more):
        defines = "-DDEFINES=" + " ".join(f"DEFINE({name})" for name in names)
        flags = (f"-DID={number}", f"-DASKER={asker}", defines, "-Wl,--no-as-needed", *more)
        return cuda.compiled(f"lib{asker}.so", "lookups.c", *flags, "-ldl", compiler=compiler)

    before = library(1, "before", EVERYWHERE)
    after = library(2, "after", EVERYWHERE + AFTER_US)
    last = library(3, "last", EVERYWHERE + AFTER_US)
    helper = library(4, "helper", EVERYWHERE + LOCAL)
    plugin = library(5, "plugin", (), helper, f"-Wl,-rpath,{helper.parent}")
    is_sanitized = build_as == "thread sanitizer"
    flags = ["-fsanitize=thread"] if is_sanitized else []
    program = cuda.compiled("lookups", "lookups.c", *flags, "-ldl", compiler=compiler)
    argv = [program, helper, plugin, *EVERYWHERE, *AFTER_US, *LOCAL, *NOWHERE]
    # Older sanitizers cannot live with the address randomisation of newer kernels.
    launcher = [tools.need("setarch"), "-R"] if is_sanitized else []

    def answers(*preloads):
        setting = f"LD_PRELOAD={' '.join(map(str, preloads))}"
        return job.run([*launcher, "env", setting, *argv], preload=False).stdout.splitlines()

    bare = answers(before, after, last)
    for line in ("program everywhere 1 1", "before everywhere 1 2", "after everywhere 1 3"):
        assert line in bare
    assert answers(before, tools.library(), after, last) == bare


def loading(name, role, *libraries):
    linked = [flag for path in libraries for flag in (path, f"-Wl,-rpath,{path.parent}")]
    return cuda.compiled(name, "loading.c", f"-D{role}", *linked, "-ldl")


def test_a_plugin_that_takes_the_place_of_another_gets_its_own_runtime(job):
    runtimes = [loading(f"libcudart.so.{major}", f"RUNTIME={major}") for major in (12, 13)]
    plugins = [loading("libuser.so", "USER", runtime) for runtime in runtimes]
    outputs = both(job, [loading("loading", "PROGRAM"), *plugins * 20])
    assert outputs == ["used 12\nused 13\n" * 20] * 2


def test_another_preloads_dlsym_is_not_passed_over(job):
    plugin = loading("libuser.so", "USER", loading("libcudart.so.12", "RUNTIME=12"))
    setting = f"LD_PRELOAD={tools.library()} {loading('libhook.so', 'HOOK')}"
    argv = ["env", setting, loading("loading", "PROGRAM"), plugin]
    assert job.run(argv, preload=False).stdout == "used 42\n"
