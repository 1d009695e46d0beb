"""The stats of runs as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, TypeAlias

from streamcombine.errors import OptionError
from streamcombine.extras import require
from streamcombine.runtime.flow import Flow, View
from streamcombine.runtime.run import Run

Counting: TypeAlias = Run[Any, Any] | Flow | View[Any, Any]

_COUNTERS = {
    "records_in": "Records read from the sources.",
    "combined": "Records that are part of a result or of open state.",
    "late": "Records that came after their window had closed.",
    "rejected": "Malformed records.",
    "filtered": "Records that the filter or dedupe left out.",
    "duplicates": "Records that dedupe left out.",
    "results_out": "Results handed out.",
    "shuffled_records": "Rows sent from partition workers to merge stages.",
    "shuffled_bytes": "Bytes sent from partition workers to merge stages.",
    "spilled_bytes": "Bytes of state written to spill files.",
    "backpressure_seconds": "Time for which reading waited for the consumer of the results.",
}
_GAUGES = {
    "open_keys": "Rows of state, one for each key in each open window or slice.",
    "watermark_lag_seconds": "How far event time is behind the clock.",
    "checkpoint_age_seconds": "Time since the last checkpoint.",
}


def prometheus_collector(runs: Counting | Mapping[str, Counting], /) -> Any:
    """Exposes the stats of runs as Prometheus metrics.

    Args:
        runs: A run, a flow or a view, or a dict of them by name. Each name becomes the label `run`.

    Returns:
        A collector to register with prometheus_client.

    Example:
        >>> from prometheus_client import CollectorRegistry
        >>> async with stc.stream([("a", 1), ("a", 2)], stc.Sum()) as run:
        ...     results = [result async for result in run]
        >>> registry = CollectorRegistry()
        >>> registry.register(prometheus_collector(run))
        >>> registry.get_sample_value("streamcombine_records_in_total")
        2
    """
    by_labels = {(str(name),): run for name, run in runs.items()} if isinstance(runs, Mapping) else {(): runs}
    if not all(isinstance(run, Run | Flow | View) for run in by_labels.values()):
        raise OptionError(
            f"prometheus_collector takes a Run, a Flow or a View, or a dict of them by name; not {runs!r:.80}"
        )
    return _Collector(by_labels, ["run"] if isinstance(runs, Mapping) else [])


def _figures(run: Counting) -> dict[str, float | None]:
    stats, now = run.stats, run._supervisor.plan.clock.now()

    def age(moment: datetime | None) -> float | None:
        return None if moment is None else now - moment.timestamp()

    lag, since = age(stats.watermark), age(stats.last_checkpoint)
    return vars(stats) | {"watermark_lag_seconds": lag, "checkpoint_age_seconds": since}


class _Collector:
    def __init__(self, runs: Mapping[Any, Counting], label_names: list[str]) -> None:
        self._client = require("prometheus_client.core", "prometheus", "prometheus_collector")
        self._runs, self._label_names = runs, label_names
        # A scrape from another thread can catch a record half counted, and a dip would read as a reset.
        self._highest: dict[tuple[str, Any], float] = {}

    def collect(self) -> Iterator[Any]:
        figures = {labels: _figures(run) for labels, run in self._runs.items()}
        for name, about in (_COUNTERS | _GAUGES).items():
            kind = self._client.CounterMetricFamily if name in _COUNTERS else self._client.GaugeMetricFamily
            family = kind(f"streamcombine_{name}", about, labels=self._label_names)
            for labels, of_run in figures.items():
                if (value := of_run[name]) is None:
                    continue
                if name in _COUNTERS:
                    value = self._highest[name, labels] = max(value, self._highest.get((name, labels), 0))
                family.add_metric(labels, value)
            yield family
