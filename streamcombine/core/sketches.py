"""DDSketch and HyperLogLog as plain functions: the specification of the compiled sketches.

Both keep a map from a small bucket number to an integer. The constants shape stored state.
"""

import math
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import TypeAlias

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


def _bucket(value: float) -> int:
    if value != value:
        return NAN_BUCKET
    if value == 0:
        return ZERO_BUCKET
    size = abs(float(value))
    step = INFINITE_STEP if size == math.inf else UNIT_STEP + math.ceil(math.log(size) / LOG_GROWTH)
    return ZERO_BUCKET + step if value > 0 else ZERO_BUCKET - step


def _middle(bucket: int) -> float:
    step = abs(bucket - ZERO_BUCKET)
    if step == 0:
        return 0.0
    exponent = (step - UNIT_STEP) * LOG_GROWTH + math.log(1 - ACCURACY)
    size = math.inf if step == INFINITE_STEP else math.exp(min(exponent, math.log(sys.float_info.max)))
    return math.copysign(size, bucket - ZERO_BUCKET)


def _histogram_of(value: float | None) -> dict[int, int]:
    return _count_value({}, value)


def _count_value(counts: dict[int, int], value: float | None) -> dict[int, int]:
    if value is not None:
        bucket = _bucket(value)
        counts[bucket] = counts.get(bucket, 0) + 1
    return counts


def _add_histograms(counts: dict[int, int], others: dict[int, int]) -> dict[int, int]:
    for bucket, count in others.items():
        counts[bucket] = counts.get(bucket, 0) + count
    return counts


def _quantiles(q: float | tuple[float, ...], counts: dict[int, int]) -> float | list[float] | None:
    if not counts:
        return None
    buckets = sorted(counts)
    reached = list(accumulate(counts[bucket] for bucket in buckets))

    def at(fraction: float) -> float:
        if NAN_BUCKET in counts:
            return math.nan
        return _middle(buckets[bisect_right(reached, fraction * (reached[-1] - 1))])

    return [at(fraction) for fraction in q] if isinstance(q, tuple) else at(q)


def quantile(q: float | tuple[float, ...]) -> Kernel:
    finish = partial(_quantiles, q)
    return Kernel("Quantile", Kind.QUANTILE, _histogram_of, _count_value, _add_histograms, finish, dict.copy)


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
    "ApproxDistinct", Kind.APPROX_DISTINCT, _registers_of, _observe, _merge_registers, _cardinality
)
