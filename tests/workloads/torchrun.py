"""A stand-in for one node's `torchrun`: the variables of PyTorch 2.13's agent, and its restarts.

    torchrun --nnodes=N [--rdzv-id=ID] [--master-port=P] --attempts='0,1/4 2,3/4' COMMAND...

In place of a rendezvous, each attempt lists this node's two ranks and the size of the world. The
command has RANK and ATTEMPT replaced. In all attempts but the last, the workers kill themselves.
"""

import argparse
import os
import subprocess
import sys

parser = argparse.ArgumentParser()
for option in ("--nnodes", "--attempts"):
    parser.add_argument(option)
parser.add_argument("--rdzv-id", default="none")
parser.add_argument("--master-port", default="29500")
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()

# No worker starts before all agents have, which is when the test closes this.
sys.stdin.read()
attempts = options.attempts.split()
for attempt, plan in enumerate(attempts):
    ranks, world = plan.split("/")
    workers = []
    for local, rank in enumerate(ranks.split(",")):
        variables = {
            "RANK": rank,
            "LOCAL_RANK": str(local),
            "WORLD_SIZE": world,
            "LOCAL_WORLD_SIZE": "2",
            "GROUP_RANK": str(int(rank) // 2),
            "GROUP_WORLD_SIZE": str(int(world) // 2),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": options.master_port,
            "TORCHELASTIC_RESTART_COUNT": str(attempt),
            "TORCHELASTIC_RUN_ID": options.rdzv_id,
            "TORCHELASTIC_USE_AGENT_STORE": "True",
        }
        argv = [w.replace("RANK", rank).replace("ATTEMPT", str(attempt)) for w in options.command]
        argv += ["raise 9"] * (attempt + 1 < len(attempts))
        workers.append(subprocess.Popen(argv, env=os.environ | variables))
    statuses = {worker.wait() for worker in workers}
assert statuses == {0}
