"""A few seconds of the endurance run, which `make endurance` keeps up for half an hour."""

from support import tools
from support.endurance import endure


def test_threads_forks_signals_and_kills_give_no_hang_no_growth_and_exact_totals(job):
    outcome = endure(job, seconds=3, seed=1, library=tools.library())
    assert not outcome.faults, "\n".join(outcome.faults)
