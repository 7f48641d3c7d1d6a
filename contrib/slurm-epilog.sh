#!/bin/sh
# A Slurm epilog that writes the logs of the jobs that were killed on this node.
#
# Name it in slurm.conf, as `Epilog=/etc/slurm/iolens-epilog.sh`, or call it from your own epilog
# before that cleans /dev/shm or /tmp. It acts as each job's user, and leaves running jobs alone.

# An epilog has no PATH to speak of.
iolens=/usr/local/bin/iolens

# A failing epilog drains the node, and a log folder that hangs must not keep it from new jobs.
# What is not delivered in time stays in the spool for the next run.
/usr/bin/timeout --kill-after=5 60 "$iolens" recover 2>&1 | /usr/bin/logger -t iolens 2>/dev/null
exit 0
