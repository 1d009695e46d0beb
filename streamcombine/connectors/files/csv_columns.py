"""Which columns of a CSV file a run reads, and what each of their cells means."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from streamcombine.connectors.files import cells, times
from streamcombine.connectors.files.csv_header import Table
from streamcombine.connectors.files.inputs import label, named_fields
from streamcombine.connectors.files.names import find_column, folded
from streamcombine.errors import ConnectorError
from streamcombine.model.protocols import Needs

ENCODING_ADVICE = "pass its encoding=, such as 'cp1252' or 'utf-16'"


class Kind(Enum):
    KEY = auto()  # text, never missing
    TEXT = auto()
    NUMBER = auto()
    TIME = auto()


def is_undecoded(text: str) -> bool:
    """Whether `text`, read with surrogateescape, had bytes that are not UTF-8."""
    return not text.isascii() and any("\udc80" <= character <= "\udcff" for character in text)


@dataclass(frozen=True)
class Column:
    name: str
    index: int
    kind: Kind
    decimal: str | None
    trusts_point: bool
    time_format: str | None
    has_fractions: bool  # in its first rows; its whole numbers are then floats too, in every block

    def value_of(self, cell: str) -> Any:
        """The meaning of a trimmed cell. The fast path must agree with this."""
        if is_undecoded(cell):
            raise ValueError(f"the file is not UTF-8; {ENCODING_ADVICE}")
        if self.kind is Kind.KEY:
            return cell
        if cell in cells.MISSING:
            return None
        if self.kind is Kind.TEXT:
            return cell
        if self.kind is Kind.NUMBER:
            number = cells.to_number(cell, self.decimal, self.trusts_point)
            return float(number) if self.has_fractions and abs(number) < 2**53 else number
        if self.time_format == times.EPOCH:
            return cells.to_number(cell, self.decimal, self.trusts_point)
        if self.time_format == times.SPREADSHEET:
            return times.from_spreadsheet(cells.to_number(cell, self.decimal, self.trusts_point))
        if self.time_format is None and _counts_time(cell):
            return cells.to_number(cell, self.decimal, self.trusts_point)
        return times.to_time(cell, self.time_format)


def _counts_time(cell: str) -> bool:
    return cell.removeprefix("-").replace(",", ".").replace(".", "", 1).isdigit()


def _sample(table: Table, index: int) -> list[str]:
    found = (row.cells[index] for row in table.sample if index < len(row.cells))
    return [cell for cell in found if cell not in cells.MISSING]


def _kind(name: str, needs: Needs, sample: list[str]) -> Kind:
    if name == needs.timestamp:
        return Kind.TIME
    if name in needs.numbers:
        return Kind.NUMBER
    if name in needs.keys:
        return Kind.KEY
    if name not in needs.ordered:
        return Kind.TEXT
    # As text, 9 would come after 10, and 02/01/2024 after 01/02/2025.
    if 2 * sum(bool(times.DATE_LIKE.match(cell)) for cell in sample) > len(sample):
        return Kind.TIME
    is_numeric = 2 * sum(bool(cells.NUMBER_LIKE.fullmatch(cell)) for cell in sample) >= len(sample)
    return Kind.NUMBER if is_numeric else Kind.TEXT


def _places(table: Table, needs: Needs, path: str) -> dict[str, int]:
    header = table.header.cells
    try:
        places = {name: find_column(name, header, path) for name in named_fields(needs)}
    except ConnectorError as error:
        if is_undecoded(table.header.text):
            raise ConnectorError(f"{error}. The file is not UTF-8; {ENCODING_ADVICE}") from None
        if len(header) == 1:
            raise ConnectorError(f"{error}. If that is more than one, pass delimiter=") from None
        raise
    if needs.fields is not None:
        return places
    taken = set(map(folded, places))
    others = [name for name in header if name and folded(name) not in taken]
    return places | {name: find_column(name, header, path) for name in others}


def choose_columns(
    table: Table, needs: Needs, path: str, decimal: str | None, time_format: str | None
) -> Sequence[Column]:
    places = _places(table, needs, path)
    samples = {name: _sample(table, index) for name, index in places.items()}
    kinds = {name: _kind(name, needs, samples[name]) for name in places}
    if needs.timestamp is not None and time_format is None:
        doubt = times.doubt_about_epoch(samples[needs.timestamp])
        if doubt:
            raise ConnectorError(f"{label(path)}, column {needs.timestamp!r}: {doubt}")
    numbers = (cell for name in places if kinds[name] is Kind.NUMBER for cell in samples[name])
    decimal = decimal or cells.decimal_mark(numbers)
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    trusts_point = table.syntax.delimiter != ";"
    fractional = {name for name in places if any((decimal or ".") in cell for cell in samples[name])}
    return [
        Column(name, index, kinds[name], decimal, trusts_point, time_format, name in fractional)
        for name, index in places.items()
    ]
