"""Programs without MPI."""


def test_a_program_without_mpi_gets_a_log(job):
    result = job.calls("open a", "3* write 100", "pread 40 0", "close", "fopen b w", "fwrite 7")
    assert (result.stdout, result.stderr) == ("", "")
    summary = job.summary()
    assert (summary["job"]["ranks"], summary["job"]["complete"]) == (1, True)
    names = ("files", "reads", "writes", "bytes_read", "bytes_written")
    assert [summary["layers"]["posix"][name] for name in names] == [1, 1, 3, 40, 300]
    assert [summary["layers"]["stdio"][name] for name in names] == [1, 0, 1, 0, 7]
    job.assert_tidy()


def test_a_failing_program_keeps_its_status_and_gets_a_log(job):
    job.calls("open a", "write 100", "exit 7", status=7)
    assert job.files()["a"]["bytes_written"] == 100
    assert job.summary()["job"]["complete"]


def test_a_tree_that_touched_only_excluded_files_leaves_nothing(job):
    result = job.run(["sh", "-c", "cat /etc/passwd /proc/self/status | wc -c"])
    assert int(result.stdout) > 0
    assert job.all_logs() == []
    assert job.spool_files() == []


def test_pipes_and_devices_are_not_files(job):
    job.calls("open /dev/null; write 100; close", "clock to-a-pipe", "open a; write 1; close")
    assert set(job.files()) == {"a"}
    assert job.summary()["layers"]["posix"]["bytes_written"] == 1


def test_five_thousand_files_are_all_kept(job):
    job.calls("5000* open f%i; pwrite 10 %i; close")
    written = {name: counters["bytes_written"] for name, counters in job.files().items()}
    assert written == {f"f{n}": 10 for n in range(5000)}
    converted = {record.name: record["MAX_BYTE_WRITTEN"] for record in job.darshan().all_records}
    assert converted == {f"{job.data}/f{n}": n + 9 for n in range(5000)}


def test_no_threads_calls_are_lost(job):
    threads, calls = 8, 5000
    job.run([job.build("threads"), threads, calls])
    log = job.darshan()
    expected = [("shared", "POSIX", threads * calls, 64), ("queue", "POSIX", threads * calls, 32)]
    expected += [("stream", "STDIO", threads * calls, 16)]
    expected += [(f"own.{thread}", "POSIX", calls, 8) for thread in range(threads)]
    for name, module, writes, size in expected:
        assert (job.data / name).stat().st_size == writes * size
        counted = log.record(name, module).pick("WRITES", "BYTES_WRITTEN", "MAX_BYTE_WRITTEN")
        assert counted == (writes, writes * size, writes * size - 1), name
    assert log.record("shared").commonest("ACCESS") == [(64, threads * calls)]
