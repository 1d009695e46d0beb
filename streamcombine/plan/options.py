"""The options of a run: as users may write them, and as the engine takes them once checked."""

import inspect
import os
import re
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal, TypedDict

from streamcombine.combiners.base import checked_condition, checked_field, plain_function, whole_number
from streamcombine.combiners.partitioners import partition_count
from streamcombine.core.spec import Field
from streamcombine.errors import OptionError, RecordError
from streamcombine.model.protocols import Clock, Partitioner, Serializer, Sink
from streamcombine.model.results import Result, Stats
from streamcombine.plan.dedupe import Dedupe
from streamcombine.state.serializers import Msgpack
from streamcombine.windows.durations import Duration, micros
from streamcombine.windows.kinds import Windowing, rule_of


class Options(TypedDict, total=False):
    """The keyword arguments of `stream` and its relatives, as a type for code that passes them on.

    An option that is None takes its default.

    Example:
        >>> options: stc.Options = {"key": "city", "value": "km"}
        >>> await stc.combine_by_key([{"city": "Oslo", "km": 3}], stc.Sum(), **options)
        {'Oslo': 3}

    Keyword Args:
        key: The field to group by, or a tuple of fields; `()` makes one group. A field is a name, a dotted
            path, an index, a function of the record, or an `expr`. Default: the first of a pair.
        value: The field to combine. Default: the second of a pair, or with `key` the whole record.
        timestamp: The field that holds the record's time. Default: its time of arrival.
        timestamp_unit: "s", "ms", "us" or "ns", for timestamps that are numbers. Default: "s".
        where: Keeps the records for which this function or `expr` is true. Default: keep all.
        dedupe: A `Dedupe`, which drops the records whose id has been seen. Default: keep all.
        compile: Whether plain functions are translated to run in the compiled core. Default: True.
        window: `Tumbling`, `Sliding`, `Session` or `CountWindow`. Default: one result for each key, at the
            end.
        max_delay: How far behind the newest timestamp a record may be and still count. Like every duration,
            it is seconds, a timedelta, or text such as "5s". Default: wait for the end of the input; time
            windows with `timestamp` on a source that may never end require it.
        idle_timeout: How long a silent source may keep windows open. Default: no limit.
        max_future: Rejects a record whose timestamp is further ahead of the clock. Default: no limit.
        emit_every: How often to give early results for the keys that changed. Default: never.
        clock: A `Clock`. Default: the system's.
        threads: How many threads may read and combine bulk input in this process, at most 1,024. Default:
            one for each core that the process may run on.
        workers: How many workers combine records, at most 1,024. Default: 1.
        executor: Where workers run: "inline", "thread", "process" or "ray". Default: "inline".
        num_partitions: How many partitions hold the keys. Default: the partitioner's own number, or
            `workers`.
        partitioner: A `Partitioner`, or a function of the key whose result is taken modulo `num_partitions`.
            Default: by hash.
        map_side_combine: Whether workers combine before the shuffle. Default: True, but False for grouping
            and joining.
        serializer: A `Serializer` for the keys and states that are Python objects. Default: `Msgpack()`.
        batch_size: How many records are combined at a time. Default: 16,384, or 65,536 rows of Arrow.
        linger: The longest that a record waits for its batch to fill. Default: "5ms".
        max_keys: How many entries a worker's table holds before it is sent to the shuffle. Default: 100,000.
        memory_limit: Bytes, or text such as "200MB", beyond which state spills to disk. Default: no limit.
        spill_dir: An existing directory for spilled state. Default: the temporary directory.
        sink: A `Sink`, or a plain or async function of each list of results. Default: iterate over the run.
        on_late: A plain or async function of each record that came too late. Default: late records are
            left out, with a warning.
        on_error: A plain or async function of each malformed record and its `RecordError`. Default: the error
            ends the run.
        on_stats: A plain or async function of the `Stats`, each second and at the end. Default: none.
        checkpoint: A directory to save the run in, and to resume it from. Default: nothing is saved.
        checkpoint_every: How often to save. Default: "10s".
        upgrade: Whether to resume from a checkpoint that has other views, or other fields in a `Multi`.
            Default: False.
    """

    key: Field | tuple[Field, ...] | None
    value: Field | None
    timestamp: Field | None
    timestamp_unit: Literal["s", "ms", "us", "ns"]
    where: Callable[[Any], object] | None
    dedupe: Dedupe | None
    compile: bool
    num_partitions: int | None
    partitioner: Partitioner | Callable[[Any], int] | None
    map_side_combine: bool
    serializer: Serializer | None
    window: Windowing | None
    max_delay: Duration | None
    idle_timeout: Duration | None
    max_future: Duration | None
    emit_every: Duration | None
    clock: Clock | None
    batch_size: int | None
    linger: Duration | None
    max_keys: int | None
    memory_limit: int | str | None
    spill_dir: str | os.PathLike[str] | None
    threads: int | None
    workers: int
    executor: Literal["inline", "thread", "process", "ray"]
    sink: Sink | Callable[[list[Result[Any, Any]]], object] | None
    on_late: Callable[[Any], object] | None
    on_error: Callable[[Any, RecordError], object] | None
    on_stats: Callable[[Stats], object] | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: Duration | None
    upgrade: bool


# A view has the first of these to itself. It takes the second from its flow, unless it has its own.
_OF_VIEW_ONLY = frozenset({"key", "value", "window", "emit_every", "sink", "on_late"})
_HANDED_DOWN = frozenset({"compile", "num_partitions", "partitioner", "map_side_combine", "max_keys"})
_OF_EACH = frozenset({"where", "on_stats"})
VIEW_OPTIONS = _OF_VIEW_ONLY | _HANDED_DOWN | _OF_EACH
FLOW_OPTIONS = frozenset(Options.__annotations__) - _OF_VIEW_ONLY


def document_options(*documented: Any, names: Container[str] = Options.__annotations__) -> None:
    """Add these options' entries in the docstring of `Options` to the docstring of each function or class."""
    _, heading, listing = inspect.cleandoc(Options.__doc__ or "").partition("Keyword Args:")
    entries = re.findall(r"\n    (\w+)(:.*(?:\n     .*)*)", listing)
    listing = "".join(f"\n    {name}{text}" for name, text in entries if name in names)
    for each in documented:
        if each.__doc__:  # None under `python -OO`
            each.__doc__ = f"{inspect.cleandoc(each.__doc__)}\n\n{heading}{listing}"


class SystemClock:
    now = staticmethod(time.time)


TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MAX_WORKERS = 1024
_BYTE_UNITS = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}


def _key(name: str, key: Any) -> Any:
    if isinstance(key, list):
        raise OptionError(f"for a key of several fields pass a tuple, not a list: key={tuple(key)!r:.80}")
    if isinstance(key, tuple):
        return tuple(checked_field(name, part) for part in key)
    return checked_field(name, key)


def _one_of(*choices: object) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if type(value) is not type(choices[0]) or value not in choices:
            raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}; not {value!r:.80}")
        return value

    return check


def _instance_of(kinds: Any, wanted: str) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kinds) or (isinstance(value, type) and kinds is not Callable):
            raise OptionError(f"{name} must be {wanted}, not {value!r:.80}")
        return value

    return check


def _size(name: str, size: Any) -> int:
    if isinstance(size, str):
        match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgt]i?|)b?", size.strip().lower())
        if not match:
            raise OptionError(f'{name} must be a number of bytes or text such as "200MB", not {size!r:.80}')
        size = int(float(match[1]) * _BYTE_UNITS[match[2]])
    return whole_number(name, size)


def _path(name: str, path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"{name} must be the path of a directory, not {path!r:.80}")
    return os.path.abspath(path)


def _option(check: Callable[[str, Any], Any], default: Any = None) -> Any:
    return field(default=default, metadata={"check": check})


_callback = _instance_of(Callable, "a function, plain or async")


@dataclass(frozen=True, init=False)
class Settings:
    """Each option's check and default. Durations are in microseconds."""

    key: Field | tuple[Field, ...] | None = _option(_key)
    value: Field | None = _option(checked_field)
    timestamp: Field | None = _option(checked_field)
    timestamp_unit: str = _option(_one_of(*TICKS_PER_SECOND), "s")
    where: Callable[[Any], object] | None = _option(checked_condition)
    dedupe: Dedupe | None = _option(_instance_of(Dedupe, 'a Dedupe, such as Dedupe("id", within="1h")'))
    compile: bool = _option(_one_of(True, False), True)
    num_partitions: int | None = _option(partition_count)
    partitioner: Callable[[Any], int] | None = _option(plain_function)
    map_side_combine: bool = _option(_one_of(True, False), True)
    serializer: Serializer = _option(_instance_of(Serializer, "an object with dumps and loads"), Msgpack())
    window: Windowing | None = _option(
        _instance_of(Windowing, 'Tumbling, Sliding, Session or CountWindow, such as Tumbling("1m")')
    )
    max_delay: int | None = _option(partial(micros, least=0, endless=True))
    idle_timeout: int | None = _option(micros)
    max_future: int | None = _option(partial(micros, least=0))
    emit_every: int | None = _option(micros)
    clock: Clock = _option(_instance_of(Clock, "an object with now(), such as ManualClock()"), SystemClock())
    batch_size: int = _option(whole_number, 16_384)
    linger: int = _option(partial(micros, least=0), 5_000)
    max_keys: int | None = _option(whole_number)
    memory_limit: int | None = _option(_size)
    spill_dir: str | None = _option(_path)
    threads: int | None = _option(whole_number)
    workers: int = _option(whole_number, 1)
    executor: str = _option(_one_of("inline", "thread", "process", "ray"), "inline")
    sink: Sink | Callable[[list[Result[Any, Any]]], object] | None = _option(
        _instance_of(
            (Sink, Callable), "a connector such as jsonl_sink(path), or a function of a list of results"
        )
    )
    on_late: Callable[[Any], object] | None = _option(_callback)
    on_error: Callable[[Any, RecordError], object] | None = _option(_callback)
    on_stats: Callable[[Stats], object] | None = _option(_callback)
    checkpoint: str | None = _option(_path)
    checkpoint_every: int = _option(micros, 10_000_000)
    upgrade: bool = _option(_one_of(True, False), False)

    def __init__(self, given: Mapping[str, Any]) -> None:
        vars(self).update(given)  # the rest are read from the class, which spares a short run some time


_CHECKS = {option.name: option.metadata["check"] for option in fields(Settings)}

# Options that would do nothing without another.
_REQUIRES = {
    "max_delay": ("timestamp", "window"),
    "max_future": ("timestamp",),
    "idle_timeout": ("window",),
    "checkpoint_every": ("checkpoint",),
    "upgrade": ("checkpoint",),
}


def _checked(options: Mapping[str, Any], assumed: Container[str] = ()) -> dict[str, Any]:
    for name in options.keys() - _CHECKS.keys():
        close = get_close_matches(name, _CHECKS, n=1)
        hint = f"did you mean {close[0]}=?" if close else f"the options are {', '.join(_CHECKS)}"
        raise OptionError(f"there is no option {name}=; {hint}")
    given = {name: _CHECKS[name](name, value) for name, value in options.items() if value is not None}
    for name in given.keys() & _REQUIRES.keys():
        missing = [f"{other}=" for other in _REQUIRES[name] if other not in given and other not in assumed]
        if missing and given[name] is not False:
            raise OptionError(
                f"{name}= has no effect without {' and '.join(missing)}; add that, or leave it out"
            )
    return given


def check(options: Mapping[str, Any]) -> Settings:
    return _check_together(Settings(_checked(options)))


def check_for_flow(options: Mapping[str, Any]) -> Settings:
    for name in sorted(options.keys() & _OF_VIEW_ONLY):
        raise OptionError(f"{name}= belongs to a view: write flow.combine(name, combiner, {name}=...)")
    return _check_together(Settings(_checked(options, assumed=["window"])))


def check_for_view(flow: Settings, options: Mapping[str, Any], is_roll_up: bool) -> Settings:
    """The settings that `stream` would have for this view alone."""
    for name in sorted(options.keys() & FLOW_OPTIONS - VIEW_OPTIONS):
        raise OptionError(
            f"{name}= belongs to the flow, and holds for all its views: write Flow(source, {name}=...)"
        )
    about_records = ["timestamp", "timestamp_unit", "max_delay", "max_future", "idle_timeout"]
    left_out = _OF_EACH.union(about_records if is_roll_up else [])
    inherited = {name: value for name, value in vars(flow).items() if name not in left_out}
    return _check_together(Settings(inherited | _checked(options)))


def _check_together(settings: Settings) -> Settings:
    own_count = getattr(settings.partitioner, "num_partitions", None)
    allowed = None if own_count is None else partition_count("partitioner", own_count)
    if allowed and settings.num_partitions not in (None, allowed):
        raise OptionError(
            f"the partitioner has {own_count} partitions, but num_partitions={settings.num_partitions}; "
            "leave num_partitions out"
        )
    for name, count in (("workers", settings.workers), ("threads", settings.threads or 1)):
        if count > MAX_WORKERS:
            raise OptionError(f"{name} must be at most {MAX_WORKERS}")
    if rule_of(settings.window).counts_arrivals() and settings.workers > 1:
        raise OptionError("CountWindow counts records in their order of arrival, so it needs workers=1")
    if settings.spill_dir and settings.executor != "ray" and not os.path.isdir(settings.spill_dir):
        raise OptionError(f"spill_dir must be a directory that exists; {settings.spill_dir} is not")
    return settings
