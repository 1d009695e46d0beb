"""A checkpoint that cannot be trusted is refused by name, and is left as it was."""

import pickle
from dataclasses import dataclass

import pytest

import streamcombine as stc
from tests.state.test_checkpoints import TENS, sitting
from tests.support import by_key

pytestmark = pytest.mark.one_loop


def saved_in(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.stc")}


async def assert_refused(directory, message, *combiner, **options):
    before = saved_in(directory)
    with pytest.raises(stc.CheckpointError, match=message):
        await sitting(directory, [], *combiner, **options)
    assert saved_in(directory) == before


@pytest.mark.parametrize(
    ("difference", "combiner", "options"),
    [
        ("combiner", stc.Mean(), {}),
        ("combiner", stc.Sum("amount"), {}),
        ("window", stc.Sum(), {"window": stc.Tumbling(20)}),
        ("window", stc.Sum(), {"window": stc.Tumbling(10, offset=1)}),
        ("key", stc.Sum(), {"key": "user"}),
        ("timestamp", stc.Sum(), {"timestamp": 3}),
    ],
)
async def test_another_job(tmp_path, difference, combiner, options):
    await sitting(tmp_path, [("a", 1, 1)], **TENS)
    await assert_refused(tmp_path, f"another job: its {difference} is", combiner, **TENS | options)


async def test_the_code_of_functions_may_change(tmp_path):
    await sitting(tmp_path, [("a", 1)], stc.Reduce(lambda a, b: a + b))
    assert by_key(await sitting(tmp_path, [("a", 2)], stc.Reduce(lambda a, b: b + a), ends=True)) == {"a": 3}


async def test_a_directory_in_use(tmp_path):
    async with stc.stream(stc.Inlet(), stc.Sum(), checkpoint=tmp_path):
        await assert_refused(tmp_path, "in use by another run")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data + b"\0", "damaged"),
        (lambda data: data[:30] + bytes([data[30] ^ 1]) + data[31:], "damaged"),
        (lambda data: data[:8] + b"\x03" + data[9:], "format 3, which is newer"),
    ],
    ids=["empty", "cut", "longer", "altered", "newer"],
)
async def test_a_spoiled_checkpoint_is_never_passed_over(tmp_path, spoil, message):
    await sitting(tmp_path, [("a", 1)])
    await sitting(tmp_path, [("a", 2)])
    assert len(saved_in(tmp_path)) == 2, "older ones are pruned"
    latest = max(tmp_path.glob("*.stc"))
    latest.write_bytes(spoil(latest.read_bytes()))
    await assert_refused(tmp_path, message)
    latest.unlink()
    assert by_key(await sitting(tmp_path, [], ends=True)) == {"a": 1}


@dataclass
class Jug:
    juice: int


async def test_state_is_pickled_and_unpickled_only_when_asked(tmp_path, monkeypatch):
    with pytest.raises(stc.CheckpointError, match=r"serializer=Pickle\(\)"):
        await sitting(tmp_path, [("a", Jug(1))], stc.Last())
    await sitting(tmp_path, [("a", Jug(2))], stc.Last(), serializer=stc.Pickle())
    with monkeypatch.context() as patched:
        patched.setattr(pickle, "loads", lambda data: pytest.fail("unpickled"))
        await assert_refused(tmp_path, "if you trust it", stc.Last())
    assert by_key(await sitting(tmp_path, [], stc.Last(), ends=True, serializer=stc.Pickle())) == {
        "a": Jug(2)
    }
