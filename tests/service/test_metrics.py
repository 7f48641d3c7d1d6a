"""The service's metrics, through the real node exporter and Prometheus, on a real Slurm's nodes."""

import contextlib
import json
import os
import pwd
import re
import sys

import pytest

from support import process, tools
from support.kernel import mount_of
from support.process import wait_until
from support.service import ADA, prometheus, running, share, start_job, stop, total
from support.site import as_user
from support.slurm import LOGIN, NODES, User

RULES = tools.ROOT / "contrib/prometheus"
# The cluster has a network of its own, in which these are free.
PORTS = dict(zip(NODES, (9101, 9102, 9103), strict=True))
ASK = """import sys, urllib.parse, urllib.request
query = urllib.parse.urlencode({"query": sys.argv[1]})
print(urllib.request.urlopen(f"http://127.0.0.1:9090/api/v1/query?{query}").read().decode())
"""
STORM, STUCK = 1, 65534


def test_the_alert_rules_pass_their_tests(job):
    process.run([prometheus("promtool"), "test", "rules", "iolens.test.yml"], job.env, RULES)


@pytest.mark.parametrize("name", ["missing/iolens.prom", "link.prom", "."])
def test_a_metrics_file_that_cannot_be_written_is_refused_at_once(job, name):
    (job.data / "link.prom").symlink_to("target")
    (line,) = job.iolens("sample", "--metrics-file", name, status=1).warnings
    assert name in line
    assert [path.name for path in job.data.iterdir()] == ["link.prom"]


def test_a_users_own_helper_counts_ended_processes_too_and_takes_its_file_away(site):
    metrics, calls = site.job.data / "iolens.prom", share(site, site.job.build("calls"))
    script = f"for i in 1 2 3; do {calls} 'open a' '10* write 1000' close; done; read line"
    with running(site, "--metrics-file", metrics, before=as_user(ADA, umask="077")) as helper:
        with start_job(site, ADA, "sh", "-c", f"echo >b; {script}", SLURM_JOB_ID='7"}') as job:
            labels = {"job_id": "7--", "operation": "write", "mount": mount_of(site.job.data)}
            wait_until(lambda: total(metrics, "iolens_bytes_total", **labels) == 30_001)
            assert total(metrics, "iolens_call_duration_seconds_count", **labels) == 31
            assert metrics.stat().st_mode & 0o777 == 0o644
            check = [prometheus("promtool"), "check", "metrics"]
            site.job.run(check, preload=False, stdin=metrics.read_bytes())
            job.wait()
        assert stop(helper) == []
    assert not metrics.exists()


@contextlib.contextmanager
def monitored(site, user):
    """Runs the service and the exporter on each node, and Prometheus on the login host."""
    root = site.job.root
    targets = [
        {"targets": [f"127.0.0.1:{it}"], "labels": {"instance": node}} for node, it in PORTS.items()
    ]
    configuration = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES / "iolens.rules.yml")],
        "scrape_configs": [{"job_name": "node", "static_configs": targets}],
    }
    (root / "prometheus.yml").write_text(json.dumps(configuration))
    server = [
        prometheus("prometheus"),
        f"--config.file={root}/prometheus.yml",
        f"--storage.tsdb.path={root}/tsdb",
        "--web.listen-address=127.0.0.1:9090",
        "--log.level=error",
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(user.start(server))
        services = []
        for node, port in PORTS.items():
            (root / node).mkdir()
            exporter = [
                prometheus("prometheus-node-exporter"),
                f"--web.listen-address=127.0.0.1:{port}",
                "--collector.disable-defaults",
                "--collector.textfile",
                f"--collector.textfile.directory={root / node}",
                "--log.level=error",
            ]
            stack.enter_context(user.start([*as_user(65533), *exporter], node))
            service = [site.command, "sample", "--metrics-file", root / node / "iolens.prom"]
            services.append(stack.enter_context(user.start(service, node)))
        yield
        assert [stop(service) for service in services] == [[]] * len(NODES)


def test_prometheus_tells_who_hammers_a_mount_and_who_is_stuck_on_three_nodes(site, cluster):
    # Each node has a /dev/shm of its own.
    site.configure("IOLENS_SPOOL_DIR=/dev/shm")
    user, calls = User(cluster, site.job), share(site, site.job.build("calls"))
    names = {uid: pwd.getpwuid(uid).pw_name for uid in (STORM, STUCK)}
    mount = mount_of(site.job.data)
    for name in ("go", "end", "private-pipe"):
        os.mkfifo(site.job.data / name, 0o644)
    (site.job.data / "private-name").touch()

    def ask(query, *labels):
        result = user.run([sys.executable, "-IS", "-c", ASK, query], LOGIN, status=None)
        rows = json.loads(result.stdout)["data"]["result"] if result.status == 0 else []
        return {tuple(it["metric"][name] for name in labels): float(it["value"][1]) for it in rows}

    def srun(uid, nodes, *script):
        line = ["srun", f"-N{nodes}", f"--export=ALL,LD_PRELOAD={site.library}", calls, *script]
        return user.start([*as_user(uid), *line])

    def release(name):
        return open(site.job.data / name, "r+b", buffering=0)

    stats = "iolens_call_duration_seconds_count{operation='stat'}"
    storm = ["open private-out", "write 10", "stat private-name"]
    storm += ["open_read go", "5000* stat private-name", "open_read end"]
    with (
        monitored(site, user),
        srun(STUCK, 1, "open_read private-pipe") as stuck,
        srun(STORM, 3, *storm) as hammering,
    ):
        wait_until(lambda: len(ask(stats, "instance")) == 3, 0.5)
        with release("go"):
            expected = {(node, names[STORM], mount): 5001 for node in NODES}
            wait_until(lambda: ask(stats, "instance", "user", "mount") == expected, 0.5)
        ids = dict(line.split() for line in cluster.ask("squeue", "-h", "-o%U %A").splitlines())
        manual = (tools.ROOT / "docs/service.md").read_text()
        queries = [
            text.replace("/scratch", mount)
            for text in re.findall(r"```promql\n(.*?)```", manual, re.S)
        ]
        rates = wait_until(
            lambda: (it := ask(queries[0], "job_id", "user")) and max(it.values()) > 0 and it, 0.5
        )
        assert max(rates, key=rates.get) == (ids[str(STORM)], names[STORM])

        waiting = f"iolens_stuck_calls{{user='{names[STUCK]}'}}"
        wait_until(lambda: ask(waiting, "job_id", "mount") == {(ids[str(STUCK)], mount): 1}, 0.5)
        # The last is about GPUs, which these jobs lack.
        wait_until(lambda: all(ask(query) for query in queries[:-1]), 0.5)
        assert ask("node_textfile_scrape_error", "instance") == {(node,): 0 for node in NODES}
        for node in NODES:
            text = (site.job.root / node / "iolens.prom").read_text()
            assert not re.search(f"private|{calls}|{site.job.data}", text)

        with release("end"), release("private-pipe"):
            assert (hammering.wait().status, stuck.wait().status) == (0, 0)
        left = "count({__name__=~'iolens_.*', job_id!=''}) or vector(0)"
        wait_until(lambda: ask(left) == {(): 0}, 0.5)
    cluster.clear()
