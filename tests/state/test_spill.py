"""State past `memory_limit` goes to disk and comes back with the same answer."""

import os
import threading
from pathlib import Path

import pytest

import streamcombine as stc
from tests import oracle
from tests.support import by_key, run_code, run_to_end, send_all

pytestmark = pytest.mark.one_loop

SMALL = {"memory_limit": "20KB", "batch_size": 200}
MANY_KEYS = [(f"key-{n % 3000}", n) for n in range(6000)]
TOTALS = {f"key-{n}": 2 * n + 3000 for n in range(3000)}


class PlannedError(Exception):
    pass


def open_files_in(directory):
    # Spill files are unlinked, so only their descriptors show them.
    targets = (os.path.realpath(descriptor) for descriptor in Path("/proc/self/fd").iterdir())
    return [target for target in targets if target.startswith(str(directory))]


@pytest.mark.parametrize("options", [{}, {"workers": 3}, {"num_partitions": 1, "map_side_combine": False}])
async def test_more_keys_than_fit(options):
    results, stats = await run_to_end(MANY_KEYS, stc.Sum(), **SMALL, **options)
    assert by_key(results) == TOTALS
    assert stats.spilled_bytes > 0


@pytest.mark.parametrize("limit", ["200MB", 200_000_000])
async def test_state_that_fits_is_not_spilled(limit):
    results, stats = await run_to_end(MANY_KEYS, stc.Sum(), memory_limit=limit)
    assert by_key(results) == TOTALS
    assert stats.spilled_bytes == 0


@pytest.mark.parametrize(
    "combiner",
    [stc.Collect(), stc.Aggregate([], lambda held, text: held.append(text) or held, list.__iadd__)],
    ids=["built-in", "custom"],
)
async def test_few_growing_combiners_spill_and_keep_their_order(combiner):
    pairs = [(n % 8, f"{n:050}") for n in range(8000)]
    results, stats = await run_to_end(pairs, combiner, **SMALL)
    assert by_key(results) == oracle.group(pairs)
    assert stats.spilled_bytes > 0


async def test_keys_that_cannot_be_sorted():
    pairs = [(key, 1) for n in range(2000) for key in (None, "a", n, (n, None), 0.5j)]
    results, stats = await run_to_end(pairs, stc.Sum(), **SMALL)
    assert by_key(results) == await stc.combine_by_key(pairs, stc.Sum())
    assert stats.spilled_bytes > 0


@pytest.mark.parametrize("window", [oracle.Tumbling(100), oracle.Sliding(100, 40), oracle.Session(30)])
@pytest.mark.parametrize("fold", ["summary", "custom"])
async def test_windowed_state_spills(window, fold):
    events = oracle.disordered_events(1000, keys=400)
    stats = await oracle.check_windowed([events], window, 60, fold, memory_limit="4KB", batch_size=50)
    assert stats.spilled_bytes > 0


async def test_snapshot_reads_spilled_state_and_leaves_it_whole():
    inlet, written = stc.Inlet(), []
    async with stc.stream(inlet, stc.Sum(), sink=written.extend, **SMALL) as run:
        await send_all(inlet, MANY_KEYS)
        assert by_key(await run.snapshot()) == TOTALS
        assert by_key(await run.snapshot(keys=["key-1"])) == {"key-1": 3002}
        assert run.stats.spilled_bytes > 0
    assert by_key(written) == TOTALS


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="reads descriptors from /proc")
@pytest.mark.parametrize("way_out", ["end", "leave", "error"])
async def test_spill_files_are_private_and_closed_on_every_way_out(way_out, tmp_path):
    inlet = stc.Inlet()
    try:
        async with stc.stream(inlet, stc.Sum(), spill_dir=tmp_path, **SMALL) as run:
            await send_all(inlet, MANY_KEYS)
            await run.snapshot(keys=["key-1"])
            assert open_files_in(tmp_path)
            assert list(tmp_path.iterdir()) == []
            if way_out == "error":
                raise PlannedError
            if way_out == "end":
                inlet.close()
                assert by_key([result async for result in run]) == TOTALS
    except PlannedError:
        assert way_out == "error"
    assert open_files_in(tmp_path) == []


async def test_state_that_cannot_be_serialized():
    pairs = [(n, threading.Lock()) for n in range(3000)]
    with pytest.raises(stc.SerializationError, match="lock"):
        await stc.group_by_key(pairs, **SMALL)


async def test_spill_dir_that_is_a_file(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises((stc.OptionError, stc.SpillError), match="taken"):
        await stc.combine_by_key(MANY_KEYS, stc.Sum(), spill_dir=tmp_path / "taken", **SMALL)


@pytest.mark.once
@pytest.mark.skipif(os.name != "posix", reason="uses a resource limit")
@pytest.mark.parametrize("executor", ["inline", "process"])
def test_full_disk_ends_the_run_with_no_results(executor, tmp_path):
    printed = run_code(
        f"""
        import resource
        import streamcombine as stc

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        written = []

        async def main():
            pairs = ((f"key-{{n}}", n) for n in range(100_000))
            options = dict(memory_limit="20KB", spill_dir={str(tmp_path)!r}, executor={executor!r})
            async with stc.stream(pairs, stc.Sum(), sink=written.extend, **options) as run:
                await run.wait()

        try:
            stc.run_sync(main())
        except stc.SpillError:
            print("refused", len(written))
        """,
        # Under the limit a worker would leave truncated bytecode files behind.
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert printed == "refused 0"
    assert list(tmp_path.iterdir()) == []
