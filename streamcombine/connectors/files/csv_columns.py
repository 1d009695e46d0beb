"""Which columns of a CSV file a run reads, and what each of their cells means."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from streamcombine.connectors.files import cells, times
from streamcombine.connectors.files.csv_doubts import NullWords, Spelling, number_spelling, time_spelling
from streamcombine.connectors.files.csv_header import Table, looks_like
from streamcombine.connectors.files.csv_syntax import Row
from streamcombine.connectors.files.inputs import label, named_fields
from streamcombine.connectors.files.names import find_column
from streamcombine.core.records import brief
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
class Options:
    """What the caller of `read_csv` said about the cells."""

    decimal: str | None
    time_format: str | None
    numbers: tuple[str, ...]
    nulls: tuple[str, ...] | None

    @property
    def missing(self) -> tuple[str, ...]:
        """What stands for no number or time. An empty cell can be neither, whatever `nulls` says."""
        return cells.MISSING if self.nulls is None else ("", *self.nulls)


@dataclass(frozen=True)
class Column:
    name: str
    index: int
    kind: Kind
    is_named: bool  # False if only a function of the whole row could read it
    nulls: tuple[str, ...]
    keeps_spaces: bool  # those inside quotes
    decimal: str | None
    trusts_point: bool
    time_format: str | None
    has_fractions: bool  # in its first rows; its whole numbers are then floats too, in every block
    currency: str | None  # the first in its first rows
    doubt: NullWords | Spelling | None

    def cell_of(self, row: Row) -> str:
        return (row.written if self.keeps_spaces else row.cells)[self.index]

    def is_doubtful(self, cell: str) -> bool:
        if self.doubt is None or not self.doubt.applies_to(cell):
            return False
        try:
            return self.kind is Kind.TEXT or self.value_of(cell) is not None
        except (ValueError, OverflowError):
            return False

    def value_of(self, cell: str) -> Any:
        """The meaning of what `cell_of` gives. The fast path must agree with this."""
        if self.is_named and is_undecoded(cell):
            raise ValueError(f"the file is not UTF-8; {ENCODING_ADVICE}")
        if cell in self.nulls:
            return None
        if self.kind in (Kind.KEY, Kind.TEXT):
            return cell
        if self.kind is Kind.NUMBER:
            number = self._number(cell)
            return float(number) if self.has_fractions and abs(number) < 2**53 else number
        if self.time_format == times.EPOCH:
            return cells.to_number(cell, self.decimal, self.trusts_point)
        if self.time_format == times.SPREADSHEET:
            return times.from_spreadsheet(cells.to_number(cell, self.decimal, self.trusts_point))
        if self.time_format is None and _counts_time(cell):
            return cells.to_number(cell, self.decimal, self.trusts_point)
        return times.to_time(cell, self.time_format)

    def _number(self, cell: str) -> int | float:
        if not self.currency:
            try:
                return cells.to_number(cell, self.decimal, self.trusts_point)
            except ValueError:
                pass
        if cell.lower() in cells.TRUTHS:
            return cells.TRUTHS[cell.lower()]
        currency, amount = cells.split_currency(cell)
        if currency not in (None, self.currency):
            raise ValueError(
                f"{brief(cell)} is in {currency}, but the first rows are in "
                f"{self.currency or 'no currency'}; put the currency in a column of its own"
            )
        return cells.to_number(amount, self.decimal, self.trusts_point)


def _counts_time(cell: str) -> bool:
    return cell.removeprefix("-").replace(",", ".").replace(".", "", 1).isdigit()


def named_columns(needs: Needs) -> list[str]:
    """The same with and without `where=`, so that it changes neither the header found nor a name's match."""
    return list(dict.fromkeys([*named_fields(needs), *needs.verbatim, *needs.counted]))


def _sample(table: Table, index: int, missing: Sequence[str]) -> list[str]:
    found = (row.cells[index] for row in table.sample if index < len(row.cells))
    return [cell for cell in found if cell not in missing]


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
    amounts = (cells.split_currency(cell)[1] for cell in sample)
    is_numeric = 2 * sum(bool(cells.NUMBER_LIKE.fullmatch(cell)) for cell in amounts) >= len(sample)
    return Kind.NUMBER if is_numeric else Kind.TEXT


def _named_places(table: Table, needs: Needs, path: str) -> dict[str, int]:
    header = table.header.cells
    try:
        return {name: find_column(name, header, path) for name in named_columns(needs)}
    except ConnectorError as error:
        problem = f"{error} (line {table.header.line})"
        if is_undecoded(table.header.text):
            problem += f". The file is not UTF-8; {ENCODING_ADVICE}"
        elif len(header) == 1:
            problem += ". If that is more than one, pass delimiter="
        raise ConnectorError(problem) from None


def _other_places(header: list[str], named: dict[str, int]) -> dict[str, int]:
    """Columns that share a name get their numbers added, so that a function cannot read the wrong one."""
    counts, taken = Counter(header), set(named.values())
    return {
        name if counts[name] == 1 else f"{name} ({at + 1})": at
        for at, name in enumerate(header)
        if name and at not in taken
    }


def _doubt(
    name: str, kind: Kind, nulls: Sequence[str], sample: list[str], mark: str, needs: Needs, options: Options
) -> NullWords | Spelling | None:
    if kind is Kind.TEXT:
        is_settled = options.nulls is not None or (sample and "text" not in map(looks_like, sample))
        return None if is_settled else NullWords(tuple(filter(None, nulls)))
    if kind is Kind.KEY or name in options.numbers or name not in (*needs.keys, *needs.verbatim):
        return None
    if kind is Kind.TIME and sample and not _counts_time(sample[0]):
        return time_spelling(sample[0])
    return number_spelling(sample, mark)


def choose_columns(table: Table, needs: Needs, path: str, options: Options) -> Sequence[Column]:
    named = _named_places(table, needs, path)
    places = named if needs.fields is not None else named | _other_places(table.header.cells, named)
    samples = {name: _sample(table, index, options.missing) for name, index in places.items()}
    kinds = {name: _kind(name, needs, samples[name]) for name in places}
    if needs.timestamp is not None and options.time_format is None:
        doubt = times.doubt_about_epoch(samples[needs.timestamp])
        if doubt:
            raise ConnectorError(f"{label(path)}, column {needs.timestamp!r}: {doubt}")
    money = {n: list(map(cells.split_currency, samples[n])) for n in places if kinds[n] is Kind.NUMBER}
    decimal = options.decimal or cells.decimal_mark(amount for each in money.values() for _, amount in each)
    mark = decimal or "."

    def column(name: str) -> Column:
        kind, sample = kinds[name], samples[name]
        # Checkpoints hold keys, so any text that a key function may read is trimmed, and may be \N.
        may_be_key = kind is Kind.TEXT and needs.computed_key and name not in needs.verbatim
        nulls = () if kind is Kind.KEY else options.missing
        if kind is Kind.TEXT and options.nulls is not None:
            nulls = options.nulls
        elif may_be_key:
            nulls = tuple(word for word in nulls if word != cells.DUMPED_NULL)
        return Column(
            name,
            places[name],
            kind,
            is_named=name in named,
            nulls=nulls,
            keeps_spaces=kind is Kind.TEXT and not may_be_key,
            decimal=decimal,
            # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
            trusts_point=table.syntax.delimiter != ";",
            time_format=options.time_format,
            has_fractions=any(mark in cell for cell in sample),
            currency=next((currency for currency, _ in money.get(name, ()) if currency), None),
            doubt=_doubt(name, kind, nulls, sample, mark, needs, options),
        )

    return list(map(column, places))
