"""The run behind `streamcombine run`, with its results named, ranked and delivered as the flags ask."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streamcombine.cli import monitor
from streamcombine.cli.inputs import MixedFiles
from streamcombine.cli.messages import say
from streamcombine.cli.outputs import TablePrinter
from streamcombine.cli.ranking import Ranking, RankingSink, write_rows
from streamcombine.cli.screen import Screen
from streamcombine.cli.servers import Brokers
from streamcombine.combiners.base import Combiner
from streamcombine.core.spec import Field
from streamcombine.model.protocols import Sink
from streamcombine.plan.options import Options
from streamcombine.plan.plan import plan_of
from streamcombine.runtime.output.sink_host import SinkHost
from streamcombine.runtime.run import Run, frontier_of


class CommandJob:
    def __init__(
        self,
        source: MixedFiles | Brokers,
        keys: dict[str, Field],
        combiner: Combiner[Any, Any, Any],
        options: Options,
        sink: Sink,
        is_incremental: bool,
    ) -> None:
        self._source, self._sink, self._is_incremental = source, sink, is_incremental
        self._ranked = RankingSink(sink)
        # Totals so far are never final, so they are written afresh each time and not by the run.
        self._gives_totals = is_incremental and options.get("window") is None
        fields = tuple(keys.values())
        options = options | Options(key=fields[0] if len(fields) == 1 else fields)
        read = source.source if isinstance(source, Brokers) else source
        plan = plan_of(read, combiner, options | Options(sink=None if self._gives_totals else self._ranked))
        self._aggregation = replace(plan.aggregations[0], key_names=tuple(keys), splits_key=len(keys) != 1)
        self.run = Run[Any, Any](replace(plan, aggregations=(self._aggregation,)))
        self._ranked.frontier = partial(frontier_of, self.run)
        self._totals: int | None = None

    def rank(self, sorts: Sequence[str], limit: int | None) -> None:
        aggregation, window = self._aggregation, self._aggregation.job.window
        is_by_window = window.has_spans() and not (window.is_per_key() and (sorts or limit))
        ranking = Ranking.of(
            aggregation.column_names(), len(aggregation.key_names), is_by_window, sorts, limit
        )
        self._ranked.ranking = ranking
        if isinstance(self._sink, TablePrinter):
            self._sink.ranking = ranking

    @property
    def results_out(self) -> int:
        return self.run.stats.results_out if self._totals is None else self._totals

    async def run_to_end(self, screen: Screen, shows_progress: bool) -> int | None:
        """Gives the signal that stopped it, if one did."""
        source, sink = self._source, self._sink
        live_table = sink if source.is_live and isinstance(sink, TablePrinter) else None
        watching = monitor.Watching(
            screen, source.progress if shows_progress else None, self._ranked, live_table
        )
        return await monitor.run_to_end(
            self.run, self._catch_up if self._is_incremental else self.run.wait, watching
        )

    async def _catch_up(self) -> None:
        await self.run.catch_up()
        for place in self._source.unfinished_lines():
            say(
                f"warning: {place} has no line end yet, and is left until it has one. "
                "For files that never grow, begin a new checkpoint with --watch"
            )
        if self._gives_totals:
            rows, names = await monitor.open_rows(self.run), self._aggregation.column_names()
            self._totals, ranking = len(rows), self._ranked.ranking
            try:
                with SinkHost(self._aggregation).opening():
                    await self._sink.open(names, None)
                await write_rows(self._sink, names, ranking.ranked(rows) if ranking.is_asked else rows)
                await self._sink.commit()
            finally:
                await self._sink.close()
