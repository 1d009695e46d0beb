"""The two Nexmark queries that are keyed windows, on generated bids of Nexmark's shape.

New auctions and people keep appearing. Half of the bids go to the hot auction of the moment, three quarters
come from the hot bidder, and the rest are spread over the most recent ones.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

import streamcombine as stc

from ..checking import unique_dict
from ..contenders import dataflows, loops, ours
from ..contenders.loops import Batches
from ..datasets import SEED, START_MS, batched, scaled
from ..model import OURS, Contender, Dataset, Workload, speedup
from ..references import WindowShape, WindowTotals, window_totals

# A key, the start of a window as a datetime or in milliseconds, and the number of bids.
Count = tuple[int, Any, int]

BIDS = 100_000
FIRST_ID = 1000
HOT_FOR_IDS = 100
HOT_ITEM_WINDOW = WindowShape(10, every=2)
USER_SESSION = WindowShape(10)


def draw_ids(random: np.random.Generator, newest: np.ndarray, hot_share: float, active: int) -> np.ndarray:
    hot = newest // HOT_FOR_IDS * HOT_FOR_IDS
    recent = newest - random.integers(np.minimum(newest + 1, active))
    return FIRST_ID + np.where(random.random(len(newest)) < hot_share, hot, recent)


def bids(scale: float) -> tuple[dict[str, np.ndarray], Batches]:
    random = np.random.default_rng(SEED)
    position = np.arange(scaled(BIDS, scale))
    # For every 46 bids there are three new auctions and one new person.
    columns = {
        "auction": draw_ids(random, position * 3 // 46, hot_share=0.5, active=100),
        "bidder": draw_ids(random, position // 46, hot_share=0.75, active=1000),
        "price": (100 * 10 ** random.uniform(0, 6, len(position))).astype(int),
        "date_time": START_MS + position,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return columns, batched(dict(zip(columns, row, strict=True)) for row in rows)


def true_counts(columns: dict[str, np.ndarray], field: str, shape: WindowShape) -> WindowTotals:
    return window_totals(columns[field], np.ones(len(columns[field])), columns["date_time"], shape, int)


def hot_item_bids(scale: float) -> Dataset:
    columns, batches = bids(scale)

    def expected() -> WindowTotals:
        counts = true_counts(columns, "auction", HOT_ITEM_WINDOW)
        most = {start: count for (_, start), count in sorted(counts.items(), key=lambda item: item[1])}
        return {(auction, start): count for (auction, start), count in counts.items() if count == most[start]}

    return Dataset(len(columns["auction"]), batches, expected)


def session_bids(scale: float) -> Dataset:
    columns, batches = bids(scale)
    return Dataset(len(columns["bidder"]), batches, partial(true_counts, columns, "bidder", USER_SESSION))


def hottest(counts: Iterable[Count]) -> list[Count]:
    """The last step of the hot items query, the same for every contender."""
    leaders: dict[Any, list[Count]] = {}
    for row in counts:
        _, start, count = row
        best = leaders.get(start)
        if best is None or count > best[0][2]:
            leaders[start] = [row]
        elif count == best[0][2]:
            best.append(row)
    return [row for rows in leaders.values() for row in rows]


async def our_counts(field: str, shape: WindowShape, batches: Batches) -> Iterator[Count]:
    results = await ours.windowed(
        batches, stc.Count(), shape, key=field, timestamp="date_time", timestamp_unit="ms"
    )
    return ((result.key, result.window.start, result.value) for result in results)


async def our_hot_items(batches: Batches) -> list[Count]:
    return hottest(await our_counts("auction", HOT_ITEM_WINDOW, batches))


def bytewax_counts(field: str, shape: WindowShape, batches: Batches) -> Iterator[Count]:
    rows = dataflows.windowed(
        batches,
        shape,
        key=lambda bid: str(bid[field]),
        time=lambda bid: datetime.fromtimestamp(bid["date_time"] / 1000, UTC),
        add=lambda count, _: count + 1,
    )
    return ((int(key), start, count) for key, start, count in rows)


def bytewax_hot_items(batches: Batches) -> list[Count]:
    return hottest(bytewax_counts("auction", HOT_ITEM_WINDOW, batches))


def loop_hot_items(batches: Batches) -> list[Count]:
    size, every = round(HOT_ITEM_WINDOW.size * 1000), round(HOT_ITEM_WINDOW.every * 1000)
    slices: defaultdict[int, defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
    for batch in batches:
        for bid in batch:
            slices[bid["date_time"] // every][bid["auction"]] += 1
    windows: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for index, counts in slices.items():
        for start in range(index * every, index * every - size, -every):
            windows[start].update(counts)
    return hottest((key, start, count) for start, counts in windows.items() for key, count in counts.items())


def loop_sessions(batches: Batches) -> list[Count]:
    gap = round(USER_SESSION.size * 1000)
    closed: list[Count] = []
    sessions: dict[int, list[int]] = {}
    for batch in batches:
        for bid in batch:
            bidder, time = bid["bidder"], bid["date_time"]
            session = sessions.get(bidder)
            if session is not None and time - session[1] < gap:
                session[1] = time
                session[2] += 1
            else:
                if session is not None:
                    closed.append((bidder, session[0], session[2]))
                sessions[bidder] = [time, time, 1]
    return closed + [(bidder, start, count) for bidder, (start, _, count) in sessions.items()]


def as_totals(counts: Iterable[Count]) -> WindowTotals:
    return unique_dict(
        ((key, ours.millis(start) if isinstance(start, datetime) else start), count)
        for key, start, count in counts
    )


def query(name: str, about: str, dataset: Any, our_run: Any, loop_run: Any, bytewax_run: Any) -> Workload:
    rivals = [Contender(loops.DICT_LOOP, loop_run, as_totals), dataflows.contender(bytewax_run, as_totals)]
    contenders = [Contender(OURS, our_run, as_totals), *rivals]
    return Workload(name, about, dataset, contenders, [speedup(rival) for rival in rivals])


WORKLOADS = [
    query(
        "nexmark-hot-items",
        "Nexmark 5: the auctions with most bids in 10 s, every 2 s",
        hot_item_bids,
        our_hot_items,
        loop_hot_items,
        bytewax_hot_items,
    ),
    query(
        "nexmark-sessions",
        "Nexmark 11: bids per user session, with a 10 s gap",
        session_bids,
        partial(our_counts, "bidder", USER_SESSION),
        loop_sessions,
        partial(bytewax_counts, "bidder", USER_SESSION),
    ),
]
