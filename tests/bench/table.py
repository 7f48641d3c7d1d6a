"""The lines of the benchmarks' tables."""

from collections.abc import Sequence
from statistics import mean, median, stdev


def with_range(values: Sequence[float], digits: int) -> str:
    low, middle, high = (f"{n:.{digits}f}" for n in (min(values), median(values), max(values)))
    return f"{middle} ({low}..{high})"


def with_interval(values: Sequence[float]) -> str:
    """The mean and its 95% confidence interval, by a series that comes close to Student's t."""
    freedom = len(values) - 1
    t = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 5.55 / freedom**3
    return f"{mean(values):+.2f} +-{t * stdev(values) / len(values) ** 0.5:.2f}"


def row(title: str, bare: str, cells: Sequence[str]) -> str:
    return f"{title:<34}{bare:>6}" + "".join(f"{cell:>24}" for cell in cells)
