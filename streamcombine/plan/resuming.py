"""Matching a plan with a checkpoint: views and the fields of a Multi go by name, and may have changed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from streamcombine.combiners.tree import FieldNames, paths_of_leaves
from streamcombine.core.instants import to_datetime
from streamcombine.core.spec import BEGIN, END
from streamcombine.errors import CheckpointError
from streamcombine.plan.plan import Aggregation, Plan, as_shown
from streamcombine.state.checkpoints import START_ANEW, IdsMark, Manifest, ViewMark
from streamcombine.state.format_1 import ONLY_VIEW

Fields: TypeAlias = str | dict[str, "Fields"]  # a combiner's identity, with each Multi taken apart

_FIELD_NAME = re.compile(r"(?:, )?([^=]*)=")
_LEAF = re.compile(r"""\w+\((?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^()'"])*\)""")


class ResumedView(NamedTuple):
    aggregation: Aggregation  # fitted to the stored state
    mark: ViewMark
    stored_at: list[int | None] | None = None  # as for a Codec
    has_other_outputs: bool = False


class Change(NamedTuple):
    found: str
    effect: str
    needs_consent: bool = True


def _parse(text: str, at: int) -> tuple[Fields, int]:
    if not text.startswith("Multi(", at):
        if not (leaf := _LEAF.match(text, at)):
            raise ValueError(text)
        return leaf[0], leaf.end()
    fields, at = {}, at + len("Multi(")
    while not text.startswith(")", at):
        if not (name := _FIELD_NAME.match(text, at)):
            raise ValueError(text)
        fields[name[1]], at = _parse(text, name.end())
    return fields, at + 1


def _fields_of(identity: str) -> Fields:
    """One that cannot be taken apart, as when a field has `=` in its name, matches only itself."""
    try:
        return _parse(identity, 0)[0]
    except ValueError:
        return identity


def _leaf_paths(fields: Fields, path: FieldNames = ()) -> list[FieldNames]:
    if isinstance(fields, str):
        return [path]
    return [found for name, part in fields.items() for found in _leaf_paths(part, (*path, name))]


def _only_in(one: Fields, other: Fields, path: FieldNames = ()) -> Iterator[FieldNames]:
    """For combiners that `_agree`."""
    if isinstance(one, dict) and isinstance(other, dict):
        for name, part in one.items():
            yield from _only_in(part, other[name], (*path, name)) if name in other else [(*path, name)]


def _agree(one: Fields, other: Fields) -> bool:
    """Whether the fields that both have are the same."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_agree(one[name], other[name]) for name in one.keys() & other.keys())
    return one == other


def _differences(aggregation: Aggregation, mark: ViewMark) -> list[str]:
    """Those that no upgrade bridges."""
    unset = dict.fromkeys([*aggregation.identity, *mark.job], "None")
    stored = unset | mark.job
    return [
        f"{name} is {as_shown(name, stored[name])}, not {as_shown(name, value)}"
        for name, value in (unset | aggregation.identity).items()
        if not (
            _agree(_fields_of(stored[name]), _fields_of(value))
            if name == "combiner"
            else stored[name] == value
        )
    ]


def _called(name: str) -> str:
    return "the stream" if name == ONLY_VIEW else f"the view {name!r}"


class Resumption:
    """`changes` lists what resuming does beyond going on. Unless the plan allows that, it is refused."""

    def __init__(self, plan: Plan, manifest: Manifest, path: object = None) -> None:
        self._plan, self._manifest, self._path = plan, manifest, path
        self.changes: list[Change] = []
        self.views: dict[str, ResumedView] = {}
        stored = self._by_present_name()
        self._first_unread = self._first_unread_time(stored)
        for aggregation in plan.aggregations:
            if not stored:
                self.views[aggregation.name] = ResumedView(aggregation, ViewMark({}))
            elif aggregation.name in stored:
                self.views[aggregation.name] = self._kept(aggregation, stored[aggregation.name])
            else:
                self.views[aggregation.name] = self._added(aggregation)
        for name in sorted(stored.keys() - self.views.keys()):
            self.changes.append(Change(f"it has {_called(name)}", f"the state of {_called(name)} is dropped"))
        self.ids = self._kept_ids()
        if not plan.upgrade and (refused := [change for change in self.changes if change.needs_consent]):
            raise self._another_job(
                [change.found for change in refused],
                f"If you pass upgrade=True, {', and '.join(change.effect for change in refused)}. "
                "Otherwise run",
            )

    def _another_job(self, differences: list[str], advice: str) -> CheckpointError:
        return CheckpointError(
            f"the checkpoint {self._path} belongs to another job: {'; '.join(differences)}. "
            f"{advice} that job as it was, or {START_ANEW}"
        )

    def _by_present_name(self) -> dict[str, ViewMark]:
        """The view of a `stream` has no name, so it stands for the first view of a flow that is the same."""
        stored, present = dict(self._manifest.views), {each.name: each for each in self._plan.aggregations}
        pairs = [(old, new) for old in stored if old not in present for new in present if new not in stored]
        for old, new in pairs:
            if ONLY_VIEW in (old, new) and not _differences(present[new], stored[old]):
                stored[new] = stored.pop(old)
                self.changes.append(Change("", f"{_called(new)} goes on from {_called(old)}", False))
                break
        return stored

    def _first_unread_time(self, stored: dict[str, ViewMark]) -> int:
        """Every record that was read has an earlier time."""
        if not any(mark.records for mark in self._manifest.sources.values()):
            return BEGIN
        plans = [plan for reading in self._plan.input.readings for plan in reading.views]
        delay = min((plan.max_delay for plan in plans if plan.max_delay < END), default=0)
        times = [mark.highest + 1 for mark in self._manifest.sources.values()]
        for mark in (mark for mark in stored.values() if "parent" not in mark.job):
            # A checkpoint of format 1 has only the watermark.
            times += (
                had.highest + 1 if had.highest > BEGIN else had.watermark + delay + 1 for had in mark.splits
            )
        if any(plan.arrival for plan in plans):
            times.append(self._manifest.saved_at)
        return latest if (latest := max(times)) > BEGIN + delay + 1 else BEGIN

    def _whole_from(self, aggregation: Aggregation) -> int:
        """A window that starts at this time, or later, has missed nothing."""
        if aggregation.parent is None:
            return self._first_unread
        parent = self.views[aggregation.parent].aggregation.job
        if not parent.window.has_spans():
            return self._manifest.saved_at
        grid, closed = parent.window.new_grid(), parent.closed_through
        return grid.slice_at(closed)[0] if grid and BEGIN < closed < END else closed

    def _added(self, aggregation: Aggregation) -> ResumedView:
        has_finished = all(mark.watermark == END for mark in self._manifest.views.values())
        opens_at, effect = BEGIN, "starts with the next record"
        grid, since = aggregation.job.window.new_grid(), self._whole_from(aggregation)
        if grid and BEGIN < since < END:
            size = aggregation.job.window.overlap_size()
            opens_at = grid.first_end(since + size - 1) - size if size else grid.first_end(since - 1)
            effect = f"starts with the window from {to_datetime(opens_at).isoformat(' ')}"
        called = _called(aggregation.name)
        self.changes.append(Change(f"it lacks {called}", f"{called} {effect}"))
        mark = ViewMark({}, END if has_finished else BEGIN, opens_at=opens_at)
        return ResumedView(self._fitted(aggregation, mark), mark)

    def _kept(self, aggregation: Aggregation, mark: ViewMark) -> ResumedView:
        self._check_same_job(aggregation, mark)
        old, new = _fields_of(mark.job["combiner"]), _fields_of(aggregation.identity["combiner"])
        has_windows = aggregation.job.window.has_spans()
        within = "" if aggregation.name == ONLY_VIEW else f" of {_called(aggregation.name)}"
        paths = paths_of_leaves(aggregation.layout.tree)
        added = {names: since for names, since in mark.added if any(p[: len(names)] == names for p in paths)}
        for names in _only_in(new, old):
            added[names] = self._whole_from(aggregation) if has_windows else BEGIN
            field = f"the field {'.'.join(names)!r}{within}"
            effect = "is None in the windows that are open" if has_windows else "counts from now on"
            self.changes.append(Change(f"it lacks {field}", f"{field} {effect}"))
        for names in _only_in(old, new):
            field = f"the field {'.'.join(names)!r}{within}"
            self.changes.append(Change(f"it has {field}", f"the state of {field} is dropped"))
        places = {path: at for at, path in enumerate(_leaf_paths(old))}
        stored_at = None if list(places) == _leaf_paths(new) else [places.get(path) for path in paths]
        outputs = mark.outputs or (list(old) if isinstance(old, dict) and aggregation.layout.is_multi else [])
        grid = aggregation.job.window.grid_spec()
        is_under_way = grid is None or mark.watermark >= mark.opens_at + grid.size  # earlier records are late
        mark = mark._replace(
            added=list(added.items()), outputs=outputs, opens_at=BEGIN if is_under_way else mark.opens_at
        )
        has_other_outputs = bool(outputs) and set(outputs) != aggregation.layout.outputs.keys()
        return ResumedView(self._fitted(aggregation, mark), mark, stored_at, has_other_outputs)

    def _check_same_job(self, aggregation: Aggregation, mark: ViewMark) -> None:
        if differences := _differences(aggregation, mark):
            if aggregation.name == ONLY_VIEW:
                raise self._another_job([f"its {difference}" for difference in differences], "Run")
            raise self._another_job(
                [f"in {_called(aggregation.name)}, the {difference}" for difference in differences],
                "To replace that view, or a field of it, give it a new name and pass upgrade=True. "
                "Otherwise run",
            )
        if aggregation.returns_all and mark.watermark == END and mark.results_out:
            raise CheckpointError(
                f"the checkpoint {self._path} belongs to a stream that has handed out results, "
                "so it cannot give all of them; resume it with stream()"
            )

    @staticmethod
    def _fitted(aggregation: Aggregation, mark: ViewMark) -> Aggregation:
        layout = aggregation.layout.resumed(dict(mark.added), mark.outputs if aggregation.sink else ())
        job = replace(aggregation.job, slots=layout.slots, resumed_at=mark.watermark, opens_at=mark.opens_at)
        return replace(aggregation, layout=layout, job=job)

    def _kept_ids(self) -> IdsMark | None:
        ids, dedupe = self._manifest.ids, self._plan.input.dedupe
        if ids and not (dedupe and dedupe.identity == ids.field):
            self.changes.append(Change(f"it has dedupe= by {ids.field}", "the ids that it holds are dropped"))
            return None
        return ids
