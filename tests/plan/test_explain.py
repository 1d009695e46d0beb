"""What `run.explain()` tells a person."""

from operator import add

import pytest

import streamcombine as stc

pytestmark = pytest.mark.one_loop

HITS = [{"path": "/", "ms": 3}, {"path": "/", "ms": 2**70}]


def is_known(hit):
    return sorted(hit) == ["ms", "path"]


def assert_explains(run, backend, *lines):
    if backend == "python":
        parts = (line.partition(": ")[0] for line in lines if "so far" not in line)
        lines = [f"{part}: in Python, since the compiled core is not in use" for part in parts]
    assert run.explain().splitlines() == list(lines)


async def test_each_part_has_a_line_before_and_after_entering(backend):
    slow = stc.Count().where(stc.expr("ms * 2 > 9"))
    run = stc.stream(HITS, stc.Multi(slow=slow, worst=stc.Max("path", by="ms").map(len)), key="path")
    lines = [
        "key (path): compiled",
        "combiner slow (Count): compiled",
        "combiner slow, field (the record where ms * 2 > 9): compiled",
        "combiner worst (Max): compiled",
        "combiner worst, by (ms): compiled",
        "combiner worst, field (path): compiled",
        "combiner worst, map (len): in Python, once for each result",
    ]
    assert_explains(run, backend, *lines)
    async with run:
        assert [result.value async for result in run] == [{"slow": 1, "worst": 1}]
    assert_explains(run, backend, *lines, "records left to Python so far: 1")


def test_a_declined_function_is_named_by_the_parts_that_it_takes_with_it(backend):
    assert_explains(
        stc.stream(HITS, stc.Reduce(add), key="path", value=stc.expr("ms + 1"), where=is_known),
        backend,
        "where (is_known): in Python, since it calls sorted",
        "key (path): compiled",
        "value (ms + 1): in Python, since where (is_known) calls sorted",
        "combiner (Combiner): compiled",
    )


def test_without_translation_expressions_stay_compiled(backend):
    assert_explains(
        stc.stream([], stc.Reduce(add), where=stc.expr("ms > 1"), key=0, compile=False),
        backend,
        "where (ms > 1): compiled",
        "key (item 0): compiled",
        "combiner (Combiner): in Python, since compile=False",
    )
