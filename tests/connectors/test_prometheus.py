"""The Prometheus collector."""

import pytest

import streamcombine as stc
from streamcombine.connectors import prometheus_collector
from streamcombine.testing import ManualClock
from tests.support import EVENT_TIME, need, send_all, tick


def registry_of(runs):
    registry = need("prometheus_client").CollectorRegistry()
    registry.register(prometheus_collector(runs))
    return registry


def scrape(registry):
    samples = (sample for family in registry.collect() for sample in family.samples)
    return {sample.name.removeprefix("streamcombine_"): sample.value for sample in samples}


async def test_metrics_follow_a_run(tmp_path):
    inlet, clock = stc.Inlet(), ManualClock(100)
    options = {"clock": clock, "checkpoint": tmp_path, "where": lambda record: record[0] != "noise"}
    ignore = dict.fromkeys(["sink", "on_error", "on_late"], lambda *_: None)
    run = stc.stream(inlet, stc.Sum(), window=stc.Tumbling(10), **EVENT_TIME, **options, **ignore)
    registry = registry_of(run)
    assert scrape(registry).keys().isdisjoint({"watermark_lag_seconds", "checkpoint_age_seconds"})

    async with run:
        events = [("a", 1, 1), ("a", 1, 25), ("b", 1, 25), ("a", 1, 2), ("a", "x", 25), ("noise", 1, 25)]
        await send_all(inlet, events)
        await tick(run, clock, 4)
        metrics = scrape(registry)

    assert metrics == metrics | {
        "records_in_total": 6,
        "combined_total": 3,
        "late_total": 1,
        "rejected_total": 1,
        "filtered_total": 1,
        "results_out_total": 1,
        "spilled_bytes_total": 0,
        "backpressure_seconds_total": 0,
        "open_keys": 2,
        "watermark_lag_seconds": 79,
        "checkpoint_age_seconds": 4,
    }


async def test_named_runs_share_a_registry():
    runs = {name: stc.stream([("k", 1)] * count, stc.Sum()) for name, count in (("one", 1), ("two", 2))}
    for run in runs.values():
        async with run:
            await run.wait()
    registry = registry_of(runs)
    assert [registry.get_sample_value("streamcombine_combined_total", {"run": name}) for name in runs] == [
        1,
        2,
    ]


@pytest.mark.once
def test_only_runs_are_taken():
    with pytest.raises(stc.OptionError, match="takes a Run"):
        prometheus_collector(stc.Stats())
