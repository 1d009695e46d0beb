"""A run as it was asked for, checked before anything starts."""

from dataclasses import dataclass
from typing import Any

from streamcombine.combiners.base import Combiner
from streamcombine.combiners.layout import Layout, field_identity
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Sink
from streamcombine.options import Options, Settings, check
from streamcombine.runtime.pump import Reading
from streamcombine.runtime.sources import Input, LiveSource, inputs_of
from streamcombine.stages.job import Job
from streamcombine.stages.results import ResultForm
from streamcombine.windows.kinds import as_written

# Arrow rows cost so little that the default batch would be mostly overhead.
_DEFAULT_ARROW_ROWS = 65_536


@dataclass(frozen=True)
class Program:
    """With `returns_all`, the caller wants every result in one piece, so none counts as delivered."""

    inputs: tuple[Input, ...]
    settings: Settings
    form: ResultForm
    reading: Reading
    returns_all: bool

    @property
    def identity(self) -> dict[str, str]:
        """What a checkpoint must have in common with the run that resumes from it."""
        settings = self.settings
        key = tuple(map(field_identity, settings.key)) if isinstance(settings.key, tuple) else settings.key
        fields = {"key": key, "value": settings.value, "timestamp": settings.timestamp}
        described = {name: repr(field_identity(field)) for name, field in fields.items()}
        return {"combiner": self.form.layout.identity, "window": repr(settings.window), **described}


def as_shown(part: str, stored: str) -> str:
    """One part of a job's identity, in the user's terms."""
    return "not set" if stored == "None" else as_written(stored) if part == "window" else stored


def program_of(
    source: Any,
    combiner: Combiner[Any, Any, Any],
    options: Options,
    returns_all: bool = False,
    flattens: bool = False,
) -> Program:
    settings, inputs, layout = check(options), inputs_of(source), Layout(combiner)
    _check_inputs(inputs, settings)
    form = ResultForm(Job.of(settings, layout), layout, settings.key, flattens)
    if isinstance(settings.sink, Sink):
        form.names()
    reading = Reading(
        batch_size=settings.batch_size,
        arrow_rows=options.get("batch_size") or _DEFAULT_ARROW_ROWS,
        linger=settings.linger,
        tolerant=settings.on_error is not None,
        names_sources=len(inputs) > 1 or any(part.is_connector for part in inputs),
    )
    return Program(inputs, settings, form, reading, returns_all)


def _check_inputs(inputs: tuple[Input, ...], settings: Settings) -> None:
    window = settings.window
    if window and window._quota and len(inputs) > 1:
        raise OptionError("CountWindow counts records in their order of arrival, so it takes one source")
    needs_delay = (
        window and window._spans_time and settings.timestamp is not None and settings.max_delay is None
    )
    if needs_delay and not all(part.is_finite for part in inputs):
        raise OptionError(
            "this source may never end, so say how long to wait for stragglers: "
            'max_delay="5s", max_delay=0 for records in time order, or max_delay=math.inf to wait for the end'
        )
    for part in inputs:
        if isinstance(part.source, LiveSource):
            part.source._check_as_source(settings.checkpoint is not None)
