"""A split keeps its number from run to run, and can be added while a run goes."""

import time
from dataclasses import dataclass

import pytest

import streamcombine as stc
from streamcombine.state.checkpoints import latest
from tests.support import by_key, eventually

pytestmark = pytest.mark.one_loop


@dataclass
class Part:
    """Gives its name as the value of one record, and then stays open."""

    name: str

    def read(self, position):
        if position is None:
            yield stc.Batch([], 0)
        if not position:
            yield stc.Batch([("k", self.name)], 1)
        while True:
            time.sleep(0.005)
            yield stc.Batch([], 1)


@dataclass
class Parts:
    names: str
    finite = False

    async def splits(self, needs):
        return [Part(name) for name in self.names]


def adding(name):
    return lambda driver: driver.add_split(0, Part(name))


@pytest.mark.parametrize("options", [{}, {"workers": 2, "executor": "process"}], ids=["inline", "processes"])
async def test_an_added_split_is_read_and_saved_and_numbers_outlast_the_order(tmp_path, options):
    combiner = stc.Multi(n=stc.Count(), first=stc.First(), last=stc.Last())
    async with stc.stream(Parts("m"), combiner, checkpoint=tmp_path, **options) as run:
        for name in "zy":
            await run._supervisor.command(adding(name))
        await eventually(lambda: run.stats.records_in == 3)
    async with stc.stream(Parts("amyz"), combiner, checkpoint=tmp_path, **options) as run:
        await eventually(lambda: run.stats.records_in == 4)
        assert by_key(await run.snapshot()) == {"k": {"n": 4, "first": "m", "last": "a"}}
    numbers = {label: mark.split for label, mark in latest(tmp_path).manifest.sources.items()}
    assert numbers == {"0:m": 0, "0:z": 1, "0:y": 2, "0:a": 3}


async def test_a_split_cannot_be_added_twice():
    with pytest.raises(stc.ConnectorError, match="two splits of one name"):
        async with stc.stream(Parts("a"), stc.Count()) as run:
            await run._supervisor.command(adding("a"))
