"""The administrator's page, followed on a real Slurm by a site with several users."""

import json
import pwd
import re
import textwrap

import pytest

from support import tools
from support.site import as_user, open_site
from support.slurm import Cluster, User

# Slurm runs jobs only for users that the system lists, and every system lists these.
ADA, BOB, CAROL = (pwd.getpwnam(name) for name in ("daemon", "bin", "nobody"))
STAFF = 5000
PAGE = (tools.ROOT / "docs/administrators.md").read_text()
FOLDER, SETTINGS, PROLOG, _, CHECK = map(
    textwrap.dedent, re.findall(r"```sh\n(.*?) *```", PAGE.split("\n## ")[1], re.DOTALL)
)


class Centre:
    """The site and its cluster, set up by the page's own lines."""

    def __init__(self, site, cluster):
        self.site, self.logs, self.user = site, site.job.logs, User(cluster, site.job)
        site.job.env["PATH"] = f"{site.command.parent}:{site.job.env['PATH']}"
        tools.need("setfacl")
        self.user.run(["sh", "-ec", self.here(FOLDER)])
        site.file.write_text(self.here(SETTINGS))

    def here(self, lines):
        lines = lines.replace("/shared/iolens", str(self.logs)).replace("-g perf", f"-g {STAFF}")
        return lines.replace("PREFIX", str(self.site.prefix))

    def sh(self, who, script, *groups, **options):
        become = as_user(who.pw_uid, *groups)
        line = [*become, "env", f"USER={who.pw_name}", "sh", "-ec", script]
        return self.user.run(line, **options)

    def batch(self, who, script):
        """Run a batch job to its end, with a log for however short a command, and return its id."""
        options = "--parsable --export=ALL,IOLENS_MIN_SECONDS=0 -n2 -o out.%j"
        stdin = f"#!/bin/sh\nset -e\n{script}\n".encode()
        job_id = self.sh(who, f"sbatch {options}", stdin=stdin).stdout.strip()
        self.user.cluster.wait_for_job(job_id)
        return job_id


@pytest.fixture(scope="module")
def centre(build):
    with open_site(build) as site:
        root = site.job.root
        (root / "slurm").mkdir()
        prolog = root / "taskprolog.sh"
        prolog.write_text(f"#!/bin/sh\n{PROLOG.replace('PREFIX', str(site.prefix))}")
        prolog.chmod(0o755)
        with Cluster(root / "slurm", configuration=f"TaskProlog={prolog}\n") as cluster:
            epilog = (tools.ROOT / "contrib/slurm-epilog.sh").read_text()
            cluster.set_epilog(epilog.replace("/usr/local", str(site.prefix)))
            yield Centre(site, cluster)


def test_the_check_passes_and_short_steps_leave_nothing(centre):
    centre.sh(ADA, CHECK)
    centre.sh(ADA, "sbatch --wait -N3 -o /dev/null --wrap 'srun -n1 -N1 touch a; srun touch b'")
    assert {"a", "b"} <= {path.name for path in centre.site.job.data.iterdir()}
    assert not any(centre.logs.rglob("*.iolens"))


@pytest.fixture(scope="module")
def job_id(centre):
    """Ada's job of two steps."""
    return centre.batch(
        ADA,
        """srun -n1 timeout 100 env A=b dd if=/dev/zero of=tiny bs=1 count=300000 status=none
        srun -n2 cp tiny /dev/null
        echo done >note""",
    )


def summary(centre, who, log, *groups):
    return json.loads(centre.sh(who, f"iolens summary --json {log}", *groups).stdout)


def test_each_step_is_named_for_its_program(centre, job_id):
    steps = [summary(centre, ADA, f"{job_id}.{step}")["job"] for step in (0, 1)]
    assert [step["command"].split()[0].rpartition("/")[2] for step in steps] == ["dd", "cp"]
    assert all(step["complete"] for step in steps)


def test_an_id_is_the_whole_job_for_its_user_and_for_staff(centre, job_id):
    for reader in ([ADA, job_id], [CAROL, job_id, STAFF]):
        layers = summary(centre, *reader)["layers"]
        assert layers["posix"]["bytes_written"] == 300_000 + len("done\n")
    findings = json.loads(centre.sh(ADA, f"iolens diagnose --json {job_id}").stdout)
    (small,) = (one for one in findings if one["code"] == "small-writes")
    assert f"in step {job_id}.0" in small["evidence"]


def test_another_user_opens_none_of_those_logs_and_is_told_why(centre, job_id):
    strace = f"{tools.need('strace')} -f -o trace -e trace=open,openat"
    script = f"export IOLENS_MIN_SECONDS=0; {strace} iolens run -- sh -c 'echo >bobs'"
    script += "; iolens srun sh -c 'echo >bobs'; iolens summary"
    result = centre.sh(BOB, script)
    assert [line.split(" /")[0] for line in result.warnings] == ["iolens: the log is"] * 2
    assert f"{ADA.pw_name}_" not in (centre.site.job.data / "trace").read_text()
    (refusal,) = centre.sh(BOB, f"iolens summary {job_id}", status=1).warnings
    assert re.search(f"you may not read .*{ADA.pw_name}_.*_{job_id}", refusal)
