"""Polars lazy frames and pyarrow datasets: queries that give an Arrow stream of the columns that are read."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from streamcombine.errors import OptionError
from streamcombine.model.lookups import root_of

_BATCH_ROWS = 1 << 19  # enough to share out among threads


def _is_a(source: Any, package: str, name: str) -> bool:
    """Without importing the package."""
    kinds = type(source).__mro__
    return any(kind.__name__ == name and kind.__module__.partition(".")[0] == package for kind in kinds)


def is_query(source: Any) -> bool:
    return _is_a(source, "polars", "LazyFrame") or any(
        _is_a(source, "pyarrow", name) for name in ("Dataset", "Scanner")
    )


@dataclass(frozen=True)
class Query:
    """`fields` are the names and paths that a run reads; None if it may read any."""

    source: Any
    fields: Collection[str] | None = None

    def _chosen(self, names: list[str]) -> list[str]:
        """All columns if a field is missing, so that the error or warning can suggest near names."""
        roots = {root_of(field, names) for field in self.fields or ()}
        return [name for name in names if name in roots] if roots and roots <= set(names) else names

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        source = self.source
        if _is_a(source, "pyarrow", "Dataset"):
            source = source.scanner(columns=self._chosen(source.schema.names), batch_size=_BATCH_ROWS)
        if _is_a(source, "pyarrow", "Scanner"):
            return source.to_reader().__arrow_c_stream__()
        if not hasattr(source, "collect_batches"):
            raise OptionError("this Polars cannot stream a lazy frame; upgrade it, or pass frame.collect()")
        frame = source.select(self._chosen(source.collect_schema().names()))
        return frame.collect_batches(chunk_size=_BATCH_ROWS).__arrow_c_stream__()
