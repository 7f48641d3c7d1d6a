"""The network layer, held against the server's own counts and the client's own clock."""

import csv
import json
import shutil
import sys

import pytest

from support import frameworks
from support.clock import SLACK
from support.peers import ALERT, REQUEST, Replies, serving
from support.process import wait_until

# As in workloads/network.c.
REPLY, ROUNDS, MANY = 30000, 4, 8
CALLS = ["recv", "read", "readv", "recvfrom", "recvmsg", "recvmmsg", "peek", "sendfile"]
WAITS = ["poll", "ppoll", "select", "pselect", "epoll", "epoll_pwait"]
FORTIFIED = ["-O2", "-D_FORTIFY_SOURCE=2"]


def profiled(job, *argv, **options):
    """Runs a command under `iolens run`, which asks for a log whatever the command does."""
    return job.iolens("run", "--", *argv, **options)


def play(job, *scene, host="localhost", flags=()):
    """The server, and the seconds that the client was busy with it by its own clock."""
    with serving(Replies) as server:
        result = profiled(job, job.build("network", flags=flags), host, str(server.port), *scene)
    return server, float(result.stdout)


def assert_counted(job, server, host="localhost"):
    """The server is the only peer, and both have counted the same. Returns the peer's figures."""
    (peer,) = job.summary()["layers"]["network"]["peers"]
    assert peer["name"] == f"{host}:{server.port}"
    assert {name: peer[name] for name in server.counts} == server.counts
    return peer


def assert_waited(peer, busy):
    """Nearly all of that time is spent in calls. Any that is counted twice or idly exceeds it."""
    assert busy / 2 < peer["time_s"] <= busy * 1.01 + SLACK


@pytest.mark.parametrize("way", CALLS + WAITS)
def test_each_way_to_talk_and_to_wait_is_counted(job, way):
    server, busy = play(job, "plain", way)
    peer = assert_counted(job, server)
    assert (peer["bytes_read"], peer["bytes_written"]) == (ROUNDS * REPLY, ROUNDS * REQUEST)
    assert (peer["connections"], peer["lookups"], peer["writes"]) == (1, 1, ROUNDS)
    assert_waited(peer, busy)


@pytest.mark.parametrize("way", ["recv", "recvfrom", "poll", "ppoll"])
def test_fortified_spellings_are_counted(job, way):
    spelling = f"__{way}_chk".encode()
    assert spelling in job.build("network", flags=FORTIFIED).read_bytes()
    server, busy = play(job, "plain", way, flags=FORTIFIED)
    assert_waited(assert_counted(job, server), busy)


@pytest.mark.parametrize(
    "scene",
    [
        "threads recv",
        "threads epoll",
        "overlapping recv",
        *(f"ticking {way}" for way in ("poll", "ppoll", "select", "epoll")),
        *(f"idle {way}" for way in ("ppoll", "select", "epoll")),
        *(f"listening {way}" for way in ("recv", "poll", "epoll")),
    ],
)
def test_a_thread_s_waits_count_once_and_its_idling_does_not(job, scene):
    server, busy = play(job, *scene.split())
    assert_waited(assert_counted(job, server), busy)


def test_a_peer_that_was_not_looked_up_goes_by_its_address(job):
    server, _ = play(job, "descriptors", host="127.0.0.1")
    assert assert_counted(job, server, "127.0.0.1")["lookups"] == 0


@pytest.mark.parametrize("way", ["recv", "read"])
def test_a_connection_follows_dup_and_fork_and_not_its_old_number(job, way):
    server, _ = play(job, "descriptors", way)
    assert assert_counted(job, server)["bytes_read"] == 3 * REPLY
    assert job.files()["file"]["bytes_written"] == 7


@pytest.mark.parametrize("way", ["poll", "select", "epoll"])
def test_a_server_s_side_and_datagrams_are_left_out(job, way):
    _, busy = play(job, "serving", way)
    (peer,) = job.summary()["layers"]["network"]["peers"]
    assert (peer["connections"], peer["bytes_written"], peer["bytes_read"]) == (1, REQUEST, 0)
    assert peer["read_time_s"] == 0
    assert peer["meta_time_s"] <= busy * 1.01 + SLACK


def test_failures_reach_the_job_unchanged_and_are_counted(job):
    server, _ = play(job, "failures")
    peers = job.files("network")
    good = peers.pop(f"localhost:{server.port}")
    assert (good["connections"], good["failed_writes"], good["failed_reads"]) == (1, 1, 0)
    (refused,) = peers.values()
    assert (refused["connections"], refused["failed_other"]) == (0, 2)


@pytest.mark.parametrize("way", ["recv", "read", "poll", "select", "epoll"])
def test_a_wait_may_be_cancelled_or_jumped_out_of(job, way):
    server, _ = play(job, "interrupted", way)
    assert_counted(job, server)
    assert job.summary()["job"]["complete"]


@pytest.mark.parametrize("way", ["recv", "read", "epoll"])
def test_a_thread_that_talks_during_the_exit_leaves_the_log_complete(job, way):
    play(job, "exiting", way)
    summary = job.summary()
    assert summary["layers"]["network"]["bytes_read"] >= REPLY
    assert (summary["job"]["complete"], summary["gaps"]) == (True, [])


def test_peers_past_the_limit_are_pooled(job):
    play(job, "crowd")
    peers = job.files("network")
    assert len(peers) == 1024 + 1
    assert peers["*"]["connections"] == 1500 - 1024
    assert job.summary()["layers"]["network"]["connections"] == 1500


def test_the_network_is_in_no_figure_of_files(job):
    server, _ = play(job, "threads", "read")
    summary = job.summary()
    assert summary["layers"]["posix"]["bytes_read"] == 0
    assert summary["ranks"][0]["waited_s"] == 0
    assert set(job.findings()) <= {"network-wait"}
    # The kernel's totals have these bytes, and they must not pass for unseen ones.
    assert summary["processes"]["other_bytes_read"] >= server.counts["bytes_read"]


def test_what_recv_moves_hides_no_unseen_bytes(job):
    server, _ = play(job, "threads", "recv")
    assert job.summary()["processes"]["other_bytes_read"] < server.counts["bytes_read"]


def test_every_view_has_the_peer(job):
    server, _ = play(job, "plain", "recv")
    name = f"localhost:{server.port}"
    lines = job.iolens("summary", job.log()).stdout.splitlines()
    (line,) = [it for it in lines if it.startswith(name)]
    assert line.split()[:3] == [name, "1", str(ROUNDS)]
    job.iolens("report", job.log(), "-o", job.root / "page.html")
    assert name in (job.root / "page.html").read_text()
    job.iolens("export", job.log(), "--format", "csv", "-o", job.root / "tables")

    def rows(table):
        text = (job.root / "tables" / f"{table}.csv").read_text()
        return [row for row in csv.DictReader(text.splitlines()) if row["layer"] == "network"]

    (peer,) = rows("files")
    assert (peer["name"], peer["kind"], peer["connections"]) == (name, "peer", "1")
    received = [int(row["bytes"]) for row in rows("timeline") if row["metric"] == "bytes_read"]
    assert sum(received) == ROUNDS * REPLY


@pytest.mark.parametrize("way", ["recv", "read", "poll"])
def test_a_stuck_job_shows_in_top_and_after_a_kill(job, way):
    def stuck_calls():
        jobs = json.loads(job.iolens("top", "--json", "--interval", "0.2").stdout)["jobs"]
        return [call for one in jobs for call in one["unfinished_calls"]]

    with serving(Replies) as server:
        client = f"{job.build('network')} localhost {server.port} stuck {way}"
        with job.start(["sh", "-c", f"echo >file; exec {client}"]) as process:
            (live,) = wait_until(stuck_calls)
            process.kill_group()
    job.iolens("recover")
    (dead,) = job.summary()["unfinished_calls"]
    for call in (live, dead):
        assert (call["layer"], call["operation"]) == ("network", "read")
        assert call["file"] == f"localhost:{server.port}"
    assert job.files("network")[dead["file"]]["bytes_read"] == REPLY // 2


def test_a_process_that_only_talks_leaves_no_log(job):
    with serving(Replies) as server:
        job.run([job.build("network"), "localhost", str(server.port), "overlapping"])
    assert (job.all_logs(), job.spool_files()) == ([], [])


def test_one_that_moves_much_data_does(job):
    fetch = f"""if 1:
        import socket, sys
        peer = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        peer.sendall(b"{64 << 20} 0 0 1".ljust({REQUEST}))
        while peer.recv(1 << 20): pass"""
    with serving(Replies) as server:
        argv = [sys.executable, "-ISBc", fetch, str(server.port)]
        job.run(argv, env={"IOLENS_EXCLUDE": "/"})
    assert assert_counted(job, server, "127.0.0.1")["bytes_read"] == (64 << 20) + ALERT


def test_the_layer_can_be_skipped(job):
    job.env["IOLENS_SKIP"] = "network"
    play(job, "descriptors")
    assert "network" not in job.summary()["layers"]


def test_a_secret_in_a_host_s_name_is_masked(job):
    """With a family that does not exist, no resolver is asked."""
    look = """if 1:
        import socket, sys, os
        for name in (os.environ["MY_TOKEN"] + ".invalid", "https://me:hunter2@host.invalid/"):
            try: socket.getaddrinfo(name, 80, family=12345)
            except OSError: pass"""
    profiled(
        job, sys.executable, "-IS", "-", stdin=look.encode(), env={"MY_TOKEN": "abcdefgh12345"}
    )
    peers = job.files("network")
    assert [peer["failed_lookups"] for peer in peers.values()] == [1, 1]
    assert "*" in peers
    assert not any("abcdefgh" in name or "hunter2" in name for name in peers)


def test_the_port_where_ranks_meet_is_no_peer(job):
    with serving(Replies) as server:
        job.env |= {"MASTER_ADDR": "localhost", "MASTER_PORT": str(server.port)}
        profiled(job, job.build("network"), "localhost", str(server.port), "descriptors")
    assert "network" not in job.summary()["layers"]


@pytest.mark.parametrize(("library", "is_data"), [("libnccl.so.2", False), ("libs3.so", True)])
def test_the_calling_library_tells_ranks_from_data(job, library, is_data):
    shutil.copy(job.build("network", flags=["-shared", "-fPIC"]), job.root / library)
    call = """if 1:
        import ctypes, sys
        words = [word.encode() for word in sys.argv[1:]]
        ctypes.CDLL(sys.argv[1]).main(len(words), (ctypes.c_char_p * len(words))(*words))"""
    with serving(Replies) as server:
        scene = ["localhost", str(server.port), "plain", "poll"]
        profiled(job, sys.executable, "-ISc", call, job.root / library, *scene)
    summary = job.summary()
    assert ("network" in summary["layers"]) == is_data
    assert (summary["time"]["network_s"] > 0, summary["time"]["peers_s"] > 0) == (
        is_data,
        not is_data,
    )


@pytest.mark.frameworks
def test_gloo_and_the_store_are_no_data(job):
    train = """if 1:
        import socket, torch, torch.distributed as dist
        server = socket.create_server(("127.0.0.1", 0))
        port, fd = server.getsockname()[1], server.detach()
        store = dist.TCPStore("127.0.0.1", port, None, True, master_listen_fd=fd)
        def work(rank):
            own = dist.TCPStore("127.0.0.1", port)
            dist.init_process_group("gloo", store=own, rank=rank, world_size=2)
            dist.all_reduce(torch.ones(1 << 20))
        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")"""
    profiled(job, frameworks.python(), "-c", train, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert not any(peer["connections"] for peer in job.files("network").values())


def test_mpi_s_own_traffic_is_no_data(job, mpi):
    job.calls("open out", "write 1", "barrier", "close", mpi=mpi, ranks=2)
    assert "network" not in job.summary()["layers"]


# A loop of steps, each of which needs an object. A worker, if there is one, fetches them ahead.
LOOP = f"""
import multiprocessing, queue, socket, sys, threading, time
port, worker, delay, step = int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
def objects():
    peer = socket.create_connection(("localhost", port), timeout=60)
    for _ in range(12):
        peer.sendall(f"1000 {{delay}} 0 0".encode().ljust({REQUEST}))
        yield peer.makefile("rb").read(1000)
source = objects()
if worker != "none":
    is_thread = worker == "thread"
    ready = queue.Queue() if is_thread else multiprocessing.SimpleQueue()
    start = threading.Thread if is_thread else multiprocessing.Process
    start(target=lambda: [ready.put(one) for one in objects()]).start()
    source = (ready.get() for _ in range(12))
for _ in source:
    time.sleep(step)
"""


def loop(job, worker, delay, step):
    with serving(Replies) as server:
        profiled(job, sys.executable, "-ISc", LOOP, str(server.port), worker, str(delay), str(step))
    return f"localhost:{server.port}", job.findings().get("network-wait")


@pytest.mark.parametrize("worker", ["none", "thread", "process"])
def test_a_loop_that_waits_for_its_objects_is_told_so(job, worker):
    peer, finding = loop(job, worker, delay=100, step=0)
    assert finding["severity"] != "note"
    assert peer in finding["title"]
    figures = finding["figures"]
    assert (figures["peers"], figures["connections"], figures["round_trips"]) == ([peer], 1, 12)
    assert figures["bytes_per_round_trip"] == 1000 + REQUEST
    assert figures["latency_s"] >= 0.1 * 0.99
    assert (figures["through_workers_s"] > 0) == (worker != "none")
    assert "in flight" in finding["advice"]


@pytest.mark.parametrize("worker", ["thread", "process"])
def test_a_download_that_a_worker_hides_raises_no_warning(job, worker):
    _, finding = loop(job, worker, delay=40, step=0.2)
    assert finding is None or finding["severity"] == "note"
