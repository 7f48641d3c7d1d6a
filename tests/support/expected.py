"""Figures that several tests expect."""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# Darshan's size bins, each with the least and the greatest size that the tests try in it.
SIZE_BINS = {
    "0_100": (1, 100),
    "100_1K": (101, KIB),
    "1K_10K": (KIB + 1, 10 * KIB),
    "10K_100K": (10 * KIB + 1, 100 * KIB),
    "100K_1M": (100 * KIB + 1, MIB),
    "1M_4M": (MIB + 1, 4 * MIB),
    "4M_10M": (4 * MIB + 1, 10 * MIB),
    "10M_100M": (10 * MIB + 1, 100 * MIB),
    "100M_1G": (100 * MIB + 1,),
    "1G_PLUS": (GIB + 1,),
}


def commonest(what: str, *pairs: tuple[int, int]) -> dict[str, int]:
    """Darshan's `ACCESS` or `STRIDE` counters for these (value, count) pairs, commonest first."""
    counters = {}
    for place, (value, count) in enumerate(pairs, start=1):
        counters[f"{what}{place}_{what}"] = value
        counters[f"{what}{place}_COUNT"] = count
    return counters
