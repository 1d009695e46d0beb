"""Compares an answer with the reference: keys and integers exactly, floats up to rounding."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

TOLERANCE = 1e-9


class WrongAnswer(Exception):
    pass


def unique_dict(items: Iterable[tuple[Hashable, Any]]) -> dict[Any, Any]:
    """Like `dict(items)`, which would hide a result that came twice."""
    pairs = list(items)
    answer = dict(pairs)
    if len(answer) != len(pairs):
        raise WrongAnswer(f"{len(pairs) - len(answer)} results are repeats")
    return answer


def check(actual: Any, expected: Any, where: str = "answer") -> None:
    if isinstance(expected, np.ndarray):
        _check_array(actual, expected, where)
    elif isinstance(expected, dict) and isinstance(actual, dict):
        _check_dict(actual, expected, where)
    elif isinstance(expected, float) and isinstance(actual, float):
        if not math.isclose(actual, expected, rel_tol=TOLERANCE, abs_tol=TOLERANCE):
            raise WrongAnswer(f"{where} is {actual!r}, not {expected!r}")
    elif actual != expected:
        raise WrongAnswer(f"{where} is {actual!r:.80}, not {expected!r:.80}")


def _check_dict(actual: dict[Any, Any], expected: dict[Any, Any], where: str) -> None:
    if actual == expected:  # The usual case, and far quicker than the walk below.
        return
    if actual.keys() != expected.keys():
        example = next(iter(actual.keys() ^ expected.keys()))
        problem = "lacks" if example in expected else "should not have"
        raise WrongAnswer(f"{where} {problem} the key {example!r}")
    for key, value in expected.items():
        if actual[key] != value:
            check(actual[key], value, f"{where}[{key!r}]")


def _check_array(actual: np.ndarray, expected: np.ndarray, where: str) -> None:
    """Both hold one row per result: a key's number, then its values, with NaN for a null."""
    if actual.shape != expected.shape:
        raise WrongAnswer(f"{where} has the shape {actual.shape}, not {expected.shape}")
    agree = np.isclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True).all(axis=1)
    agree &= actual[:, 0] == expected[:, 0]
    if not agree.all():
        row = agree.argmin()
        raise WrongAnswer(f"{where} has the row {actual[row]}, not {expected[row]}")
