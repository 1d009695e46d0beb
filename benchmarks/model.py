"""What a benchmark declares: an input, the contenders that race on it, and the targets they are held to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

OURS = "streamcombine"
CORES = 2


@dataclass(frozen=True)
class Dataset:
    """An input and its right answer, which is computed late so that it stays out of memory figures."""

    records: int
    data: Any
    expected: Callable[[], Any]


@dataclass(frozen=True)
class Observed:
    """What a contender returns when it has figures of its own. A figure's name ends with its unit."""

    answer: Any
    figures: Mapping[str, float]


@dataclass(frozen=True)
class Contender:
    """One way to do a workload's job. Only `run` is timed."""

    name: str
    # Plain or async. It takes what `setup` gives, and returns finished results or an `Observed`.
    run: Callable[[Any], Any]
    # Turns those results into the form of the reference answer.
    decode: Callable[[Any], Any] = lambda answer: answer
    # Entered once, with the dataset's data.
    setup: Callable[[Any], AbstractContextManager[Any]] = nullcontext
    # Reports the seconds that `setup` took under this name.
    setup_figure: str | None = None
    # Modules imported before the clock starts. Without one of them, the contender is missing.
    needs: tuple[str, ...] = ()
    # The name by which `--peers` selects another project's engine.
    peer: str | None = None
    # Its work happens in other processes, whose memory is not seen, so it gets no memory figure.
    out_of_process: bool = False
    # Replaces the workload's dataset.
    dataset: Callable[[float], Dataset] | None = None


@dataclass(frozen=True)
class Target:
    """A number to report and, given a bound, to judge.

    A `speedup` divides the lowest figure among `against` by the figure of `of`, and must reach the bound.
    A `ratio` is its inverse and a `limit` is the figure itself; both must stay within the bound.
    `geometric mean` and `worst` sum up the speedups in `parts`.
    """

    kind: Literal["speedup", "ratio", "limit", "geometric mean", "worst"]
    bound: float | None = None
    against: tuple[str, ...] = ()
    of: str = OURS
    figure: str = "seconds"
    statistic: Literal["median", "max"] = "median"
    parts: tuple["Target", ...] = ()

    @property
    def is_floor(self) -> bool:
        return self.kind not in ("ratio", "limit")


def speedup(*against: Contender | str, at_least: float | None = None, of: str = OURS) -> Target:
    names = tuple(rival if isinstance(rival, str) else rival.name for rival in against)
    return Target("speedup", at_least, names, of)


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    # Takes the scale: 1 is the full size.
    dataset: Callable[[float], Dataset]
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    # Modules that the dataset needs, and so every contender.
    needs: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # A command that the measuring process is started under.
    launcher: Sequence[str] = ()
    # Rounds to run unless `--repeats` says otherwise. A close race gets more.
    repeats: int = 5
    # The state is large enough that peak memory is worth a further process per contender by default.
    weigh: bool = False
    # Every run gets a fresh process, for workloads whose own figures are about memory.
    isolated: bool = False
