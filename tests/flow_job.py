"""A random flow, made from a seed, and what each of its views gives when it runs alone.

python -m tests.flow_job DIRECTORY SEED WORKERS EXECUTOR
"""

import json
import random
import sys
from pathlib import Path

import streamcombine as stc
from streamcombine.connectors import jsonl_sink
from tests.crash_job import Events

RECORDS, _BATCH = 1500, 25


def events(seed):
    """Out of order, with repeated ids, and now and then a time that no view can read."""
    chance = random.Random(seed)
    made = [
        {
            "id": number - (chance.randrange(30) if chance.random() < 0.1 else 0),
            "shop": f"shop-{chance.randrange(5)}",
            "user": {"number": chance.randrange(12)},
            "units": chance.choice([None, *range(-3, 20)]),
            "at": number // 6 - chance.randrange(9) + 40 * (number // 400),
        }
        for number in range(RECORDS)
    ]
    for number in chance.sample(range(RECORDS), 5):
        made[number]["at"] = "never"
    return made


def _window(chance):
    return chance.choice(
        [stc.Tumbling(10), stc.Tumbling(25, offset=3), stc.Sliding(20, 5), stc.Sliding(16, 2), stc.Session(4)]
    )


def _root(chance):
    combiner, value = chance.choice(
        [
            (stc.Sum("units"), None),
            (stc.Count(), None),
            (stc.Max(), "at"),
            (
                stc.Multi(n=stc.Count(), last=stc.Last("id"), big=stc.Count().where(stc.expr("units > 9"))),
                None,
            ),
            (stc.Combiner(lambda v: v * v, lambda c, v: c + v * v, lambda a, b: a + b), "user.number"),
        ]
    )
    return combiner, {
        "key": chance.choice(["shop", "user.number", ("shop", "user.number"), (), lambda e: e["id"] % 3]),
        "value": value,
        "where": chance.choice([None, None, stc.expr("units > 2"), lambda e: e["shop"] != "shop-1"]),
        "window": chance.choice([None, *(_window(chance) for _ in range(5))]),
    }


def design(seed):
    """Gives the flow's options, and for each view by name its parent, combiner and options."""
    chance = random.Random(seed)
    views = {f"view-{number}": (None, *_root(chance)) for number in range(chance.randint(1, 4))}
    for number in range(chance.randint(0, 3)):
        parent = chance.choice(list(views))
        if views[parent][2]["window"] is not None:
            combiner = stc.Count().where(lambda value: value != 1) if chance.random() < 0.5 else stc.Count()
            options = {"key": chance.choice([None, ()]), "value": 1, "window": _window(chance)}
            views[f"roll-up-{number}"] = parent, combiner, options
    shared = {
        "timestamp": "at",
        "max_delay": chance.choice([0, 3, 10]),
        "dedupe": chance.choice([None, stc.Dedupe("id", within=chance.choice([2, 1000]))]),
        "on_error": lambda record, error: None,
    }
    return shared, views


def flow(directory, seed, pause=0, falls_silent_at=RECORDS, **options):
    shared, designed = design(seed)
    source = Events(RECORDS, pause, events(seed).__getitem__, _BATCH, falls_silent_at)
    made = stc.Flow(source, checkpoint=directory / "state", **shared, **options)
    views = {None: made}
    for name, (parent, combiner, own) in designed.items():
        late = {} if parent else {"on_late": lambda record: None}
        views[name] = views[parent].combine(name, combiner, sink=jsonl_sink(directory / name), **own, **late)
    del views[None]
    return made, views


def alone(seed, name, **options):
    shared, designed = design(seed)
    parent, combiner, own = designed[name]
    if parent:
        return stc.stream(alone(seed, parent), combiner, **own, **options)
    # A flow judges a record's id and time before any view's own filter does.
    records = [record for record in events(seed) if record["at"] != "never"]
    if dedupe := shared.pop("dedupe"):
        records = without_duplicates(records, within=dedupe._within / 1e6)
    if own["window"] is None:
        del shared["max_delay"]
    return stc.stream(records, combiner, on_late=lambda record: None, **shared, **own, **options)


def without_duplicates(records, within):
    held, now, kept = {}, float("-inf"), []
    for record in records:
        now = max(now, record["at"])
        if record["id"] not in held or held[record["id"]] + within <= now:
            held[record["id"]] = max(record["at"], held.get(record["id"], record["at"]))
            kept.append(record)
    return kept


def _written(path):
    return sorted(json.dumps(json.loads(line), sort_keys=True) for line in path.read_text().splitlines())


async def check(directory, seed, **options):
    """Runs the flow to its end, and compares each view with its stream."""
    made, views = flow(directory, seed, **options)
    async with made:
        await made.wait()
    for name, view in views.items():
        async with alone(seed, name, sink=jsonl_sink(directory / "alone")) as run:
            await run.wait()
        assert _written(directory / name) == _written(directory / "alone"), name
        ours, theirs = view.stats, run.stats
        assert (ours.combined, ours.late) == (theirs.combined, theirs.late), name
        assert ours.records_in == ours.combined + ours.late + ours.rejected + ours.filtered
        assert ours.records_in == (RECORDS if name.startswith("view") else theirs.records_in)


async def main(directory, seed, workers, executor):
    placement = {"workers": int(workers), "executor": executor}
    made, _ = flow(Path(directory), int(seed), 0.004, checkpoint_every="15ms", **placement)
    async with made:
        print("started", flush=True)
        await made.wait()


if __name__ == "__main__":
    stc.run_sync(main(*sys.argv[1:]))
