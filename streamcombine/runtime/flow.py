"""Flow and View: a tree of aggregations over one input, saved together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar, Unpack, overload

from streamcombine.combiners.base import Combiner, as_combiner
from streamcombine.combiners.layout import Layout
from streamcombine.errors import OptionError, RunStateError
from streamcombine.model.results import Stats
from streamcombine.plan.explain import explain
from streamcombine.plan.options import (
    FLOW_OPTIONS,
    VIEW_OPTIONS,
    Options,
    check_for_flow,
    check_for_view,
    document_options,
)
from streamcombine.plan.plan import DeclaredView, Plan, check_sources, check_view, plan_flow
from streamcombine.plan.sources import plan_sources
from streamcombine.runtime.control import Control
from streamcombine.runtime.supervisor import Supervisor
from streamcombine.runtime.view_results import ViewResults

K = TypeVar("K")
C = TypeVar("C")
R = TypeVar("R")
S = TypeVar("S")


class Parent:
    """What a view can be added to."""

    @overload
    def combine(
        self, name: str, combiner: Combiner[Any, Any, S], /, **options: Unpack[Options]
    ) -> View[Any, S]: ...
    @overload
    def combine(
        self,
        name: str,
        create_combiner: Callable[[Any], C],
        merge_value: Callable[[C, Any], C],
        merge_combiners: Callable[[C, C], C],
        /,
        **options: Unpack[Options],
    ) -> View[Any, C]: ...
    def combine(self, name: str, /, *combiner: Any, **options: Unpack[Options]) -> View[Any, Any]:
        """Add a view, before the flow is entered. A flow's view reads its records. A view's own reads that
        view's finals as `(key, value)` pairs, each at the last instant of its window.

        Args:
            name: What the checkpoint knows the view by. It must be unique in the flow.
            *combiner: One `Combiner`, or Spark's `create_combiner, merge_value, merge_combiners`.
            **options: Listed below.

        Returns:
            A `View`.

        Example:
            >>> flow = stc.Flow([("a", 1, 10), ("a", 2, 70)], timestamp=2)
            >>> minutes = flow.combine("minutes", stc.Sum(), window=stc.Tumbling("1m"))
            >>> busiest = minutes.combine("busiest", stc.Max(), window=stc.Tumbling("1h"))
            >>> async with flow:
            ...     print([result.value async for result in busiest])
            [2]
        """
        return self._add_view(name, combiner, options)

    def _add_view(self, name: str, combiner: tuple[Any, ...], options: Options) -> View[Any, Any]:
        raise NotImplementedError

    def __streamcombine_source__(self) -> NoReturn:
        raise OptionError(
            "a flow or a view cannot be a source; to read a view's finals, write view.combine(name, ...)"
        )


class Flow(Parent, Control):
    """Several aggregations over one input, which is read once. One checkpoint holds them all.

    Add views with `combine`, and then enter the flow with `async with`. Leaving its block suspends it if it
    has a checkpoint, or else drains it if a view has a sink, or else stops it. An exception stops it at once.

    Args:
        source: As for `stream`.
        **options: Listed below. A view takes `compile`, `max_keys` and the options about partitions from
            here, unless it has its own.

    Example:
        >>> flow = stc.Flow(inlet := stc.Inlet())
        >>> units = flow.combine("units", stc.Sum("units"), key="tenant")
        >>> calls = flow.combine("calls", stc.Count(), key="route")
        >>> async with flow:
        ...     await inlet.send({"tenant": "acme", "route": "/", "units": 3})
        ...     print(await units.get("acme"), await calls.get("/"))
        3 1
    """

    def __init__(self, source: object, /, **options: Unpack[Options]) -> None:
        self._settings, self._sources = check_for_flow(options), plan_sources(source)
        check_sources(self._sources, self._settings)
        self._views: dict[str, DeclaredView] = {}
        self._supervisor = Supervisor(plan_flow((), self._settings, ()))  # it gets the real plan on entering

    def _plan(self) -> Plan:
        if self._supervisor.is_entered:
            return self._supervisor.plan
        if not self._views:
            raise OptionError('this flow has no view; add one first, as in flow.combine("totals", Sum())')
        return plan_flow(self._sources, self._settings, list(self._views.values()))

    async def __aenter__(self) -> Self:
        self._supervisor.plan = self._plan()
        return await super().__aenter__()

    def _add_view(
        self, name: str, combiner: tuple[Any, ...], options: Options, parent: str | None = None
    ) -> View[Any, Any]:
        if not isinstance(name, str) or not name:
            raise OptionError(f'a view needs a name first, as in combine("totals", Sum()); not {name!r:.80}')
        if self._supervisor.is_entered:
            raise RunStateError(
                f"the flow has been entered, so it is too late for the view {name!r}; call combine() before "
                "`async with`. To add a view to a job that has a checkpoint, start it again with upgrade=True"
            )
        if name in self._views:
            raise OptionError(f"the flow already has a view named {name!r}; give this one another name")
        settings = check_for_view(self._settings, options, is_roll_up=parent is not None)
        view = DeclaredView(name, parent, settings, Layout(as_combiner(combiner), settings.compile))
        check_view(view, self._sources)
        self._views[name] = view
        return View(self, name, settings.sink is not None)

    @property
    def stats(self) -> Stats:
        """The counters of what happens before the views. `combined` counts the records that reach them."""
        return self._supervisor.stats(None)

    def explain(self) -> str:
        """Say how each part of each view is computed, and why any part is in Python.

        Returns:
            A line for each part.

        Example:
            >>> flow = stc.Flow([])
            >>> totals = flow.combine("totals", stc.Sum())
            >>> flow.explain().startswith("view 'totals', key (item 0): ")
            True
        """
        return explain(self._plan(), self._supervisor.observed)


class View(Parent, ViewResults[K, R]):
    """One aggregation of a `Flow`, and an async iterator of its results. Get one from `combine`.

    Example:
        >>> flow = stc.Flow([("a", 1), ("a", 2)])
        >>> totals = flow.combine("totals", stc.Sum())
        >>> async with flow:
        ...     print([result.value async for result in totals])
        [3]
    """

    def __init__(self, flow: Flow, name: str, has_sink: bool) -> None:
        super().__init__(flow._supervisor, name, has_sink)
        self._flow = flow

    def __repr__(self) -> str:
        return f"<View {self._name!r}>"

    def _add_view(self, name: str, combiner: tuple[Any, ...], options: Options) -> View[Any, Any]:
        return self._flow._add_view(name, combiner, options, parent=self._name)


document_options(Flow, names=FLOW_OPTIONS)
document_options(Parent.combine, names=VIEW_OPTIONS)
