"""What a thread remembers of its last names, descriptors and streams never misleads a count."""

import os
import random
import resource
from collections import Counter

import pytest

from support.figures import Figures, script


def test_paths_that_look_alike_go_to_their_own_files(job):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "ab/", "a/../", "a/b/../", "a//", "./", "a/./"]
    names = [f"{first}{'same-ending' * more}" for first in "xyz" for more in (0, 1)]
    for folder in ("a/a", "a/b", "b", "ab"):
        (job.data / folder).mkdir(parents=True)
    pick = random.Random(8).choice
    paths = [pick(["", f"{job.data}/"]) + pick(folders) + pick(names) for _ in range(600)]
    paths = [path for path in paths for _ in range(pick([1, 2]))]
    (job.data / "paths").write_text("\n".join(paths))
    code = """
        for name in read(open("paths", O_RDONLY), 1 << 20).split():
            f = create(name, O_APPEND); put(f, 1); close(f)
    """
    script(job, code)
    expected = Counter(os.path.relpath(job.data / path, job.data) for path in paths)
    assert {name: (job.data / name).stat().st_size for name in expected} == expected
    assert Figures(job).of("bytes_written") == expected
    assert Figures(job).of("opens") == {**expected, "paths": 1}


def test_a_name_that_comes_back_as_a_pipe_and_then_as_a_file_counts_only_as_a_file(job):
    code = """
        for make in (str, mkfifo, str):
            make("a")
            for _ in range(2):
                f = create("a"); put(f, 10); close(f)
            unlink("a")
    """
    script(job, code)
    assert Figures(job).of("writes", "bytes_written") == {"a": (4, 40)}


def test_high_descriptors_count_apart_from_those_whose_bindings_they_could_share(job):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    numbers = [fd for fd in (40, 40 + (1 << 14), 40 + (2 << 14)) if fd < limit]
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))
        for fd in {numbers}: dup2(create(str(fd)), fd)
        for size, fd in list(enumerate({numbers}, 1)) * 5: put(fd, size)
    """
    script(job, code)
    expected = {str(fd): (5, 5 * size, 4) for size, fd in enumerate(numbers, 1)}
    assert Figures(job).of("writes", "bytes_written", "consecutive_writes") == expected


def test_streams_in_turn_and_a_new_one_in_an_old_ones_place_count_apart(job):
    code = """
        a, b = libc.fopen(b"a", b"w"), libc.fopen(b"b", b"w")
        for stream in (a, a, a, b, a, b, b, b):
            libc.fputs(b"12", stream); libc.fprintf(stream, b"%d", 345)
        libc.fclose(b)
        c = libc.fopen(b"c", b"w")
        for stream in (c, c, c): libc.fputs(b"1", stream)
        libc.fflush(c)
        dup2(create("d"), libc.fileno(c))
        for stream in (c, c, c): libc.fputs(b"1234", stream)
        libc.fclose(c); libc.fclose(a)
    """
    script(job, code)
    expected = {"a": (8, 20), "b": (8, 20), "c": (3, 3), "d": (3, 12)}
    assert {name: (job.data / name).stat().st_size for name in expected} == {
        name: size for name, (_, size) in expected.items()
    }
    assert Figures(job).of("writes", "bytes_written", layer="stdio") == expected


def test_a_forked_child_counts_its_parents_last_stream_and_file_once(job):
    code = """
        a, f = libc.fopen(b"a", b"w"), create("f")
        def use():
            for _ in range(4): libc.fputs(b"12", a); pwrite(f, b"123", 0)
            libc.fflush(a)
        use()
        if fork() == 0:
            use(); _exit(0)
        wait(); use()
    """
    script(job, code)
    figures = Figures(job)
    assert figures.of("writes", "bytes_written", layer="stdio") == {"a": (12, 24)}
    assert figures.of("writes", "bytes_written") == {"f": (12, 36)}


@pytest.mark.parametrize("size", [1000, 1024])
def test_a_write_that_fills_the_buffer_and_then_fails_counts_as_failed(job, size):
    code = f"""
        import resource
        a, limit = libc.fopen(b"a", b"w"), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (16384, limit[1]))
        while libc.fwrite(bytes({size}), 1, {size}, a) == {size}: pass
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        assert libc.ferror(a)
    """
    script(job, code)
    assert Figures(job).of("failed_writes", layer="stdio") == {"a": 1}


def test_a_device_in_the_last_streams_place_has_all_its_bytes_counted_as_no_files(job):
    code = """
        for name, size in [(b"a", 2), (b"/dev/null", 1000)] * 10:
            stream = libc.fopen(name, b"a")
            for _ in range(3): libc.fwrite(bytes(size), 1, size, stream)
            libc.fclose(stream)
    """
    script(job, code)
    figures = Figures(job)
    assert figures.of("writes", "bytes_written", layer="stdio") == {"a": (30, 60)}
    assert figures.summary["processes"]["other_bytes_written"] == 30_000


def test_names_that_come_again_among_very_many_go_to_their_own_files(job):
    code = """
        mkdir("a"); mkdir("b")
        for folder in "ab":
            for n in range(8000):
                name = f"{folder}/{n:0200}"
                close(create(name)); unlink(name)
        for size in (1, 2, 3):
            for folder, more in (("a", 0), ("b", 10)):
                for n in range(300):
                    f = create(f"{folder}/{n:0200}"); put(f, size + more); close(f)
    """
    script(job, code)
    files = job.summary()["files"]
    written = {it["name"]: it["counters"].get("bytes_written") for it in files}
    sizes = {"a": 6, "b": 36}
    expected = {f"{job.data}/{at}/{n:0200}": sizes[at] for at in "ab" for n in range(300)}
    assert {name: size for name, size in written.items() if size} == expected
