"""What a type checker infers for the built-in combiners, and that they are still ordinary classes."""

import os
from pathlib import Path

import cloudpickle
import pytest

import streamcombine as stc
from tests.support import need

PROGRAM = """
from datetime import timedelta
from decimal import Decimal
from typing import Any, assert_type

from streamcombine import Mean, Multi, Quantile, Run, Sum, combine_by_key, stream

class Kilometres(Sum):
    def __init__(self) -> None:
        super().__init__("km")

async def check(
    ints: list[tuple[str, int]],
    bools: list[tuple[str, bool]],
    floats: dict[int, float],
    prices: list[tuple[str, Decimal]],
    waits: list[tuple[str, timedelta]],
    gaps: list[tuple[str, int | None]],
    rows: list[dict[str, Any]],
) -> None:
    assert_type(await combine_by_key(ints, Sum()), dict[str, int])
    assert_type(await combine_by_key(bools, Sum()), dict[str, int])
    assert_type(await combine_by_key(floats, Sum()), dict[int, float])
    assert_type(await combine_by_key(prices, Sum()), dict[str, Decimal])
    assert_type(await combine_by_key(gaps, Sum()), dict[str, Any])
    assert_type(await combine_by_key(ints, Sum(lambda n: n / 2)), dict[str, Any])
    assert_type(await combine_by_key(rows, Sum("km"), key="city"), dict[Any, Any])
    assert_type(await combine_by_key(rows, Kilometres(), key="city"), dict[Any, Any])

    assert_type(await combine_by_key(ints, Mean()), dict[str, float])
    assert_type(await combine_by_key(prices, Mean()), dict[str, Decimal])
    assert_type(await combine_by_key(waits, Mean()), dict[str, timedelta])
    assert_type(await combine_by_key(rows, Mean("km"), key="city"), dict[Any, float | Any])

    assert_type(await combine_by_key(ints, Quantile(0.5)), dict[str, float])
    assert_type(await combine_by_key(ints, Quantile([0.5, 0.9])), dict[str, list[float]])

    assert_type(stream(ints, Sum()), Run[str, int])
    assert_type(stream(prices, Sum()), Run[str, Decimal])
    assert_type(stream(ints, Mean()), Run[str, float])

    total = Sum()
    assert_type(await combine_by_key(ints, total), dict[str, int])
    bare: tuple[Sum, Mean, Quantile] = Sum("km"), Mean(), Quantile(0.5)
    assert_type(await combine_by_key(ints, Multi(a=total, b=bare[1])), dict[str, dict[str, Any]])
"""


@pytest.mark.once
def test_results_have_the_types_of_their_values(monkeypatch):
    monkeypatch.chdir(Path(stc.__file__).parent.parent)
    flags = ["--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={os.devnull}"]
    report, errors, status = need("mypy.api").run([*flags, "-c", PROGRAM])
    assert status == 0, report + errors


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("kind", "arguments", "expected"), [(stc.Sum, (), 4), (stc.Mean, (), 2), (stc.Quantile, (1,), 3)]
)
async def test_typed_combiners_can_be_subclassed_and_pickled(kind, arguments, expected):
    class Subclass(kind):
        pass

    copy = cloudpickle.loads(cloudpickle.dumps(Subclass(*arguments)))
    assert isinstance(copy, kind)
    assert await stc.combine_by_key([("a", 1), ("a", 3)], copy) == {"a": expected}
