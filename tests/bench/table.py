"""The lines of the benchmarks' tables."""

from collections.abc import Sequence
from itertools import accumulate
from math import comb
from statistics import median


def with_range(values: Sequence[float], digits: int) -> str:
    low, middle, high = (f"{n:.{digits}f}" for n in (min(values), median(values), max(values)))
    return f"{middle} ({low}..{high})"


def with_interval(values: Sequence[float]) -> str:
    """The median, and the two values that enclose it with 95% confidence. That takes six."""
    count, ordered = len(values), sorted(values)
    tails = accumulate(comb(count, below) / 2**count for below in range(count))
    beyond = max(sum(tail <= 0.025 for tail in tails) - 1, 0)
    return f"{median(values):.2f} ({ordered[beyond]:.2f}..{ordered[-1 - beyond]:.2f})"


def row(title: str, bare: str, cells: Sequence[str]) -> str:
    return f"{title:<34}{bare:>6}" + "".join(f"{cell:>24}" for cell in cells)
