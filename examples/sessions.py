"""Two runs in a chain: clicks become visits, and visits become an hourly report.

python examples/sessions.py
"""

import random
from collections.abc import AsyncIterable, AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any

import streamcombine as stc

Click = dict[str, Any]


async def simulated_clicks(count: int = 2000) -> AsyncIterator[Click]:
    """Clicks about ten seconds apart, each reported up to half a minute late."""
    chance = random.Random(0)
    now = datetime(2024, 1, 1, 9, tzinfo=UTC)
    for _ in range(count):
        now += timedelta(seconds=chance.expovariate(1 / 10))
        yield {"user": f"user-{chance.randrange(60)}", "at": now - timedelta(seconds=chance.uniform(0, 30))}


def hourly_visits(clicks: AsyncIterable[Click]) -> stc.Run[tuple[()], dict[str, Any]]:
    """Reports each visit in the hour in which it ends, ten quiet minutes after its last click."""
    clicks_per_visit = stc.stream(
        clicks, stc.Count(), key="user", timestamp="at", window=stc.Session("10m"), max_delay="30s"
    )
    # The second run receives (user, clicks) pairs, along with the first run's event time.
    report = stc.Multi(visits=stc.Count(), users=stc.Distinct(0).map(len), mean_clicks=stc.Mean(1))
    return stc.stream(clicks_per_visit, report, key=(), window=stc.Tumbling("1h"))


async def main() -> None:
    async with hourly_visits(simulated_clicks()) as run:
        async for hour in run:
            assert hour.window is not None  # only a run without a time window gives None
            summary = "{visits:>4} visits by {users:>2} users, {mean_clicks:.1f} clicks each"
            print(f"{hour.window.start:%H:%M}", summary.format(**hour.value))


if __name__ == "__main__":
    stc.run_sync(main())
