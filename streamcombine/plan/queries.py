"""Polars lazy frames and pyarrow datasets: queries that give an Arrow stream of the columns that are read."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from streamcombine.errors import OptionError
from streamcombine.model.lookups import root_of

_BATCH_ROWS = 1 << 19  # enough to share out among threads
_PACKAGES = {"LazyFrame": "polars", "Dataset": "pyarrow", "Scanner": "pyarrow"}


def _kind_of(source: Any) -> str | None:
    """Without importing either package."""
    for kind in type(source).__mro__:
        if (name := kind.__name__) in _PACKAGES and kind.__module__.partition(".")[0] == _PACKAGES[name]:
            return name
    return None


def is_query(source: Any) -> bool:
    return _kind_of(source) is not None


@dataclass(frozen=True)
class Query:
    """`fields` are the names and paths that a run reads; None if it may read any."""

    source: Any
    fields: Collection[str] | None = None

    @property
    def keeps_order(self) -> bool:
        """Whether running it again gives its rows in the same order."""
        return _kind_of(self.source) != "LazyFrame"

    def _chosen(self, names: list[str]) -> list[str]:
        """All columns if a field is missing, so that the error or warning can suggest near names."""
        roots = {root_of(field, names) for field in self.fields or ()}
        return [name for name in names if name in roots] if roots and roots <= set(names) else names

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        source = self.source
        if _kind_of(source) == "Dataset":
            source = source.scanner(columns=self._chosen(source.schema.names), batch_size=_BATCH_ROWS)
        if _kind_of(source) == "Scanner":
            return source.to_reader().__arrow_c_stream__()
        if not hasattr(source, "collect_batches"):
            raise OptionError("this Polars cannot stream a lazy frame; upgrade it, or pass frame.collect()")
        import polars

        names = source.collect_schema().names()
        chosen = self._chosen(names)
        # By position, since Polars takes a name such as `*` for a pattern.
        frame = source if chosen == names else source.select(polars.nth([*map(names.index, chosen)]))
        return frame.collect_batches(chunk_size=_BATCH_ROWS).__arrow_c_stream__()
