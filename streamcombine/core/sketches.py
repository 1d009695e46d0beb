"""DDSketch and HyperLogLog as plain functions: the specification of the compiled sketches.

Both keep a map from a small bucket number to an integer. The constants shape stored state.
"""

import math
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

from streamcombine.core.spec import Kernel, Kind

# A little under the promised 1%, which leaves room for rounding in log().
ACCURACY = 0.0099
LOG_GROWTH = math.log((1 + ACCURACY) / (1 - ACCURACY))
# Buckets rise with the value: negatives, zero, positives, then NaN. They span every float, so none
# is ever collapsed, and merge order cannot matter.
UNIT_STEP = 40_000
INFINITE_STEP = 80_000
ZERO_BUCKET = 100_000
NAN_BUCKET = 200_000

REGISTER_BITS = 14
REGISTERS = 1 << REGISTER_BITS
RANK_BITS = 64 - REGISTER_BITS
_SPARSE_LIMIT = 256

Registers: TypeAlias = dict[int, int] | bytearray
Histogram: TypeAlias = list[Any]  # the count of each bucket, the least value and the greatest


def _bucket(value: float) -> int:
    if value != value:
        return NAN_BUCKET
    if value == 0:
        return ZERO_BUCKET
    size = abs(float(value))
    step = INFINITE_STEP if size == math.inf else UNIT_STEP + math.ceil(math.log(size) / LOG_GROWTH)
    return ZERO_BUCKET + step if value > 0 else ZERO_BUCKET - step


def middle(bucket: int) -> float:
    step = abs(bucket - ZERO_BUCKET)
    if step == 0:
        return 0.0
    exponent = (step - UNIT_STEP) * LOG_GROWTH + math.log(1 - ACCURACY)
    size = math.inf if step == INFINITE_STEP else math.exp(min(exponent, math.log(sys.float_info.max)))
    return math.copysign(size, bucket - ZERO_BUCKET)


def _histogram_of(value: float | None) -> Histogram:
    return _count_value([{}, math.inf, -math.inf], value)


def _widen(histogram: Histogram, least: float, greatest: float) -> Histogram:
    histogram[1:] = min(histogram[1], least), max(histogram[2], greatest)
    return histogram


def _count_value(histogram: Histogram, value: float | None) -> Histogram:
    if value is None:
        return histogram
    counts, bucket = histogram[0], _bucket(value)
    counts[bucket] = counts.get(bucket, 0) + 1
    return _widen(histogram, value + 0.0, value + 0.0)  # adding makes a float, and turns -0.0 into 0.0


def _add_histograms(histogram: Histogram, other: Histogram) -> Histogram:
    counts = histogram[0]
    for bucket, count in other[0].items():
        counts[bucket] = counts.get(bucket, 0) + count
    return _widen(histogram, *other[1:])


def _copy_histogram(histogram: Histogram) -> Histogram:
    return [histogram[0].copy(), *histogram[1:]]


def lower_rank(q: float, count: int) -> int:
    """Both ranks count from 0."""
    return math.floor(q * (count - 1))


def nearest_rank(q: float, count: int) -> int:
    # As a decimal, since 0.07 * 100 is a little over 7 in floats.
    return max(1, math.ceil(Fraction(repr(float(q))) * count)) - 1


Rank: TypeAlias = Callable[[float, int], int]
RANKS: dict[str, Rank] = {"lower": lower_rank, "nearest_rank": nearest_rank}


def _quantiles(q: float | tuple[float, ...], rank_of: Rank, histogram: Histogram) -> Any:
    counts, least, greatest = histogram
    if not counts:
        return None
    buckets = sorted(counts)
    reached = list(accumulate(counts[bucket] for bucket in buckets))

    def at(fraction: float) -> Any:
        if NAN_BUCKET in counts:
            return math.nan
        rank = rank_of(fraction, reached[-1])
        if rank in (0, reached[-1] - 1):
            return greatest if rank else least
        return min(max(middle(buckets[bisect_right(reached, rank)]), least), greatest)

    return [at(fraction) for fraction in q] if isinstance(q, tuple) else at(q)


def quantile(q: float | tuple[float, ...], rank_of: Rank) -> Kernel:
    finish = partial(_quantiles, q, rank_of)
    functions = _histogram_of, _count_value, _add_histograms, finish, _copy_histogram
    return Kernel("Quantile", Kind.QUANTILE, *functions, skips_none=True)


def entries(sketch: Registers) -> Iterable[tuple[int, int]]:
    return sketch.items() if isinstance(sketch, dict) else (entry for entry in enumerate(sketch) if entry[1])


def raise_registers(registers: Registers, ranks: Iterable[tuple[int, int]]) -> Registers:
    for register, rank in ranks:
        if rank > (registers.get(register, 0) if isinstance(registers, dict) else registers[register]):
            registers[register] = rank
    if isinstance(registers, dict) and len(registers) > _SPARSE_LIMIT:
        return raise_registers(bytearray(REGISTERS), registers.items())
    return registers


def _registers_of(hashed: int | None) -> Registers:
    return _observe({}, hashed)


def _observe(registers: Registers, hashed: int | None) -> Registers:
    if hashed is None:
        return registers
    rank = RANK_BITS + 1 - (hashed % (1 << RANK_BITS)).bit_length()
    return raise_registers(registers, [((hashed >> RANK_BITS) % REGISTERS, rank)])


def _merge_registers(registers: Registers, others: Registers) -> Registers:
    return raise_registers(registers, entries(others))


def _cardinality(registers: Registers) -> int:
    """Ertl's improved estimator, which needs no bias tables. Its term for saturated registers is
    left out: with 64-bit hashes it matters only beyond 10**15 values."""
    ranks = Counter(registers.values() if isinstance(registers, dict) else registers)
    del ranks[0]
    if not ranks:
        return 0
    power = sigma = 1 - ranks.total() / REGISTERS
    weight = 1.0
    while power > 0:
        power *= power
        sigma += power * weight
        weight *= 2
    harmonic = REGISTERS * sigma + math.fsum(count * 2.0**-rank for rank, count in ranks.items())
    return round(REGISTERS * REGISTERS / (2 * math.log(2)) / harmonic)


APPROX_DISTINCT = Kernel(
    "ApproxDistinct",
    Kind.APPROX_DISTINCT,
    _registers_of,
    _observe,
    _merge_registers,
    _cardinality,
    skips_none=True,
)
