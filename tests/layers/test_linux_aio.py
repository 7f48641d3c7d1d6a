"""Linux AIO, through libaio and through syscall()."""

import pytest

from support.expected import commonest
from support.scenario import counted, gaps, need_header, play, written


@pytest.fixture(params=["libaio", "syscall"])
def run(request, job):
    """Runs a scenario each way. Its log must have no gap."""
    need_header("libaio.h")
    flags = ["-laio", *(["-DDIRECT"] if request.param == "syscall" else [])]

    def run(*arguments):
        play(job, "linux_aio", *arguments, flags=flags)
        assert gaps(job) == (False, 0)

    return run


def test_every_command_counts_with_the_bytes_that_completed(job, run):
    run("every_command")
    assert counted(job, "writes", "bytes_written", "reads", "bytes_read") == {
        "a": (5, 3400, 2, 150)
    }
    expected = {
        "WRITES": 5,
        "BYTES_WRITTEN": 3400,
        "MAX_BYTE_WRITTEN": 3399,
        "CONSEC_WRITES": 4,
        "READS": 2,
        "BYTES_READ": 150,
        "MAX_BYTE_READ": 3399,
        "FSYNCS": 1,
        "FDSYNCS": 2,
        "MEM_NOT_ALIGNED": 1,
        **commonest("ACCESS", (1000, 3), (100, 2), (300, 1), (50, 1)),
    }
    assert job.darshan().record("a").exact().items() >= expected.items()


def test_only_what_the_kernel_took_counts(job, run):
    run("partial")
    assert counted(job, "writes", "failed_writes") == {"a": (3, 0), "b": (0, 1)}


def test_bad_pointers_get_the_kernels_answer(job, run):
    run("bad_pointers")
    assert counted(job, "writes", "reads", "failed_reads") == {"a": (1, 0, 2)}


def test_one_block_may_be_in_flight_many_times(job, run):
    run("one_block")
    assert written(job) == {"a": (1, 10), "b": (2, 40)}


@pytest.mark.parametrize("destroyed", [0, 1])
def test_events_reaped_from_the_ring_count_and_not_in_a_child(job, run, destroyed):
    run("reaped_from_the_ring", destroyed)
    assert counted(job, "writes", "bytes_written", "fsyncs") == {"a": (5000, 50000, 1)}


def test_other_threads_may_reap_and_free_a_block_at_once(job, run):
    run("threads")
    assert written(job) == {"a": (5000, 50000), "b": (5000, 50000)}


def test_callbacks_that_submit_again_count_once(job, run):
    run("callbacks")
    assert written(job) == {"a": (5, 50)}


def plugin(job, *flags):
    return job.build("aio_namesakes", flags=["-shared", "-fPIC", *flags])


def namesakes(job):
    """A library with libaio's names, and a plugin that calls them."""
    library = plugin(job, "-DLIBRARY")
    return library, plugin(job, "-DUSER", str(library))


def test_a_linked_library_with_the_same_names_gets_its_arguments(job):
    library, _ = namesakes(job)
    program = job.build("aio_namesakes", flags=["-DUSER", "-DMAIN", str(library), "-ldl"])
    assert job.run([program]).stdout == job.run([program], preload=False).stdout == "used\n"


@pytest.mark.parametrize("order", [1, -1])
def test_libaio_and_its_namesakes_each_get_their_own_callers(job, order):
    need_header("libaio.h")
    plugins = [namesakes(job)[1], plugin(job, "-DLIBAIO", "-laio")][::order]
    argv = [job.build("aio_namesakes", flags=["-DMAIN", "-ldl"]), *plugins, *plugins]
    assert job.run(argv).stdout == job.run(argv, preload=False).stdout == "used\n" * 4
    assert written(job) == {"a": (2, 20)}
    assert gaps(job) == (False, 0)


def test_a_thread_that_stalls_while_its_context_is_destroyed_does_not_crash(job):
    job.run([job.build("stalled_reader")])
