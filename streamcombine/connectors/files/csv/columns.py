"""Which columns of a CSV file a run reads, and what each of their cells means."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from enum import Enum, auto
from typing import Any

from streamcombine.connectors.files import numerals, times
from streamcombine.connectors.files.csv.doubts import NullWords, Spelling, number_spelling, time_spelling
from streamcombine.connectors.files.csv.header import CsvHead, looks_like, shape
from streamcombine.connectors.files.csv.syntax import CsvRow
from streamcombine.connectors.files.names import find_column, folded, named_columns, optional_columns
from streamcombine.connectors.files.stored import folder_cells, label
from streamcombine.core.records import brief
from streamcombine.errors import ConnectorError
from streamcombine.model.lookups import number_copy, unaliased
from streamcombine.model.protocols import Needs

ENCODING_ADVICE = "pass its encoding=, such as 'cp1252' or 'utf-16'"


class CellKind(Enum):
    KEY = auto()  # text, never missing
    TEXT = auto()
    NUMBER = auto()
    TIME = auto()


def is_undecoded(text: str) -> bool:
    """Whether `text`, read with surrogateescape, had bytes that are not UTF-8."""
    return not text.isascii() and any("\udc80" <= character <= "\udcff" for character in text)


@dataclass(frozen=True)
class CsvOptions:
    """What the caller of `read_csv` said about the files."""

    delimiter: str | None
    encoding: str
    decimal: str | None
    time_format: str | None
    numbers: tuple[str, ...]
    nulls: tuple[str, ...] | None
    columns: tuple[str, ...] | None

    @property
    def missing(self) -> tuple[str, ...]:
        """What stands for no number or time. An empty cell can be neither, whatever `nulls` says."""
        return numerals.MISSING if self.nulls is None else ("", *self.nulls)


@dataclass(frozen=True)
class CsvColumn:
    name: str
    index: int
    kind: CellKind
    nulls: tuple[str, ...]
    is_named: bool = False  # False if only a function of the whole row could read it
    keeps_spaces: bool = False  # those inside quotes
    decimal: str | None = None
    trusts_point: bool = True  # whether the point in 1.234 is a decimal point when `decimal` is not known
    time_format: str | None = None
    has_fractions: bool = False  # in its first rows; its whole numbers are then floats too
    currency: str | None = None  # the first in its first rows
    doubt: NullWords | Spelling | None = None
    # A cell that is no number stays text, as an expression may never compute with it.
    keeps_text: bool = False
    folder_cell: str | None = None  # that of every row, if `index` is negative

    @property
    def is_text(self) -> bool:
        return self.kind in (CellKind.KEY, CellKind.TEXT)

    def cell_of(self, row: CsvRow) -> str | None:
        if self.index < 0:
            return self.folder_cell
        return (row.written if self.keeps_spaces else row.cells)[self.index]

    def is_doubtful(self, cell: str | None) -> bool:
        if self.doubt is None or cell is None or not self.doubt.applies_to(cell):
            return False
        try:
            return self.kind is CellKind.TEXT or self.value_of(cell) is not None
        except (ValueError, OverflowError):
            return False

    def value_of(self, cell: str | None) -> Any:
        """The meaning of what `cell_of` gives. `cell_rule` must agree with this."""
        if cell is None:
            return None
        if self.is_named and is_undecoded(cell):
            raise ValueError(f"the file is not UTF-8; {ENCODING_ADVICE}")
        if cell in self.nulls:
            return None
        if self.is_text:
            return cell
        if self.kind is CellKind.NUMBER:
            try:
                number = self._number(cell)
            except ValueError:
                if self.keeps_text:
                    return cell
                raise
            return float(number) if self.has_fractions and abs(number) < 2**53 else number
        if self.time_format == times.SPREADSHEET:
            return times.from_spreadsheet(self._plain_number(cell))
        if self.time_format == times.EPOCH or (self.time_format is None and _is_epoch_number(cell)):
            return self._plain_number(cell)
        moment = times.to_time(cell, self.time_format)
        return moment.astimezone(UTC) if moment.tzinfo else moment

    def _plain_number(self, cell: str) -> int | float:
        return numerals.to_number(cell, self.decimal, self.trusts_point)

    def _number(self, cell: str) -> int | float:
        if not self.currency:
            try:
                return self._plain_number(cell)
            except ValueError:
                pass
        if cell.lower() in numerals.TRUTHS:
            return numerals.TRUTHS[cell.lower()]
        currency, amount = numerals.split_currency(cell)
        if currency not in (None, self.currency):
            raise ValueError(
                f"{brief(cell)} is in {currency}, but the first rows are in "
                f"{self.currency or 'no currency'}; put the currency in a column of its own"
            )
        return self._plain_number(amount)


def _is_epoch_number(cell: str) -> bool:
    return cell.removeprefix("-").replace(",", ".").replace(".", "", 1).isdigit()


def check_epoch(name: str, sample: list[str], path: str) -> None:
    if doubt := times.doubt_about_epoch(sample):
        raise ConnectorError(f"{label(path)}, column {name!r}: {doubt}")


def with_folders(head: CsvHead, path: str) -> tuple[list[str], list[str | None]]:
    """The header's names and then those of Hive folders that it lacks; and the cells of those."""
    own = set(map(folded, head.header.cells))
    folders = {name: cell for name, cell in folder_cells(path).items() if folded(name) not in own}
    return [*head.header.cells, *folders], list(folders.values())


def cell_kind(name: str, needs: Needs, sample: list[str]) -> CellKind:
    if name == needs.timestamp:
        return CellKind.TIME
    if name in needs.numbers:
        return CellKind.NUMBER
    if name in needs.keys:
        return CellKind.KEY
    if name not in needs.ordered:
        return CellKind.TEXT
    # As text, 9 would come after 10, and 02/01/2024 after 01/02/2025.
    if 2 * sum(bool(times.DATE_LIKE.match(cell)) for cell in sample) > len(sample):
        return CellKind.TIME
    amounts = (numerals.split_currency(cell)[1] for cell in sample)
    is_numeric = 2 * sum(bool(numerals.NUMBER_LIKE.fullmatch(cell)) for cell in amounts) >= len(sample)
    return CellKind.NUMBER if is_numeric else CellKind.TEXT


def _named_places(head: CsvHead, header: list[str], needs: Needs, path: str) -> dict[str, int]:
    try:
        return {name: find_column(name, header, path) for name in named_columns(needs)}
    except ConnectorError as error:
        problem = f"{error} (line {head.header.line})" if head.header.line else str(error)
        if is_undecoded(head.header.text):
            problem += f". The file is not UTF-8; {ENCODING_ADVICE}"
        elif len(head.header.cells) == 1:
            problem += ". If that is more than one, pass delimiter="
        elif head.header.line and head.sample and "number" in shape(head.header):
            problem += ". If the file has no header, name its columns with columns="
        raise ConnectorError(problem) from None


def _other_places(header: list[str], named: dict[str, int]) -> dict[str, int]:
    """Columns that share a name get their numbers added, so that a function cannot read the wrong one."""
    counts, taken = Counter(header), {at for name, at in named.items() if name == unaliased(name)}
    return {
        name if counts[name] == 1 else f"{name} ({at + 1})": at
        for at, name in enumerate(header)
        if name and at not in taken
    }


def _doubt(
    name: str,
    kind: CellKind,
    nulls: Sequence[str],
    sample: list[str],
    mark: str,
    needs: Needs,
    options: CsvOptions,
) -> NullWords | Spelling | None:
    if kind is CellKind.TEXT:
        is_settled = options.nulls is not None or (sample and "text" not in map(looks_like, sample))
        return None if is_settled else NullWords(tuple(filter(None, nulls)))
    if kind is CellKind.KEY or name in options.numbers or name not in (*needs.keys, *needs.verbatim):
        return None
    if kind is CellKind.TIME and sample and not _is_epoch_number(sample[0]):
        return time_spelling(sample[0])
    return number_spelling(sample, mark)


def choose_columns(head: CsvHead, needs: Needs, path: str, options: CsvOptions) -> Sequence[CsvColumn]:
    header, in_folders = with_folders(head, path)
    named = _named_places(head, header, needs, path)
    places = named if needs.fields is not None else named | _other_places(header, named)
    unplaced = (name for name in needs.lookups.expected if name not in places)
    places = places | optional_columns(unplaced, header, path)
    # Counted from the end, the places of folders are negative.
    places = present = {
        name: at if at < len(head.header.cells) else at - len(header) for name, at in places.items()
    }
    if (reached := needs.lookups.reached) is not None:
        places = {name: at for name, at in places.items() if name in named or name in reached}

    def folder_cell(name: str) -> str | None:
        return in_folders[present[name]] if present[name] < 0 else None

    def sample_of(name: str) -> list[str]:
        at = present[name]
        cells = (
            [folder_cell(name)] if at < 0 else (row.cells[at] for row in head.sample if at < len(row.cells))
        )
        return [cell for cell in cells if cell is not None and cell not in options.missing]

    samples = {name: sample_of(name) for name in places}
    kinds = {name: cell_kind(name, needs, samples[name]) for name in places}
    if needs.timestamp is not None and options.time_format is None:
        check_epoch(needs.timestamp, samples[needs.timestamp], path)
    money = {
        n: list(map(numerals.split_currency, numerals.shapes_of(samples[n])))
        for n in places
        if kinds[n] is CellKind.NUMBER
    }
    decimal = options.decimal or numerals.decimal_mark(
        amount for each in money.values() for _, amount in each
    )
    mark = decimal or "."

    def column(name: str) -> CsvColumn:
        kind, sample = kinds[name], samples[name]
        # To match the keys in older checkpoints, text that a key function may read is trimmed, and \N in
        # it is not a missing value.
        may_be_key = kind is CellKind.TEXT and needs.computed_key and name not in needs.verbatim
        nulls = () if kind is CellKind.KEY else options.missing
        if kind is CellKind.TEXT and options.nulls is not None:
            nulls = options.nulls
        elif may_be_key:
            nulls = tuple(word for word in nulls if word != numerals.DUMPED_NULL)
        return CsvColumn(
            name,
            places[name],
            kind,
            is_named=name in named,
            nulls=nulls,
            keeps_spaces=kind is CellKind.TEXT and not may_be_key,
            decimal=decimal,
            # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
            trusts_point=head.syntax.delimiter != ";",
            time_format=options.time_format,
            has_fractions=any(mark in cell for cell in sample),
            currency=next((currency for currency, _ in money.get(name, ()) if currency), None),
            doubt=_doubt(name, kind, nulls, sample, mark, needs, options),
            folder_cell=folder_cell(name),
        )

    copies = (
        replace(
            _number_copy(head, name, present[name], sample_of(name), options), folder_cell=folder_cell(name)
        )
        for name in needs.lookups.numbers
        if name in present
    )
    return [*map(column, places), *copies]


def _number_copy(head: CsvHead, name: str, index: int, sample: list[str], options: CsvOptions) -> CsvColumn:
    """It has no say in the decimal mark of other columns, so that a filter cannot change how they read."""
    money = list(map(numerals.split_currency, numerals.shapes_of(sample)))
    decimal = options.decimal or numerals.decimal_mark(amount for _, amount in money)
    return CsvColumn(
        number_copy(name),
        index,
        CellKind.NUMBER,
        nulls=options.missing,
        decimal=decimal,
        trusts_point=head.syntax.delimiter != ";",
        has_fractions=any((decimal or ".") in cell for cell in sample),
        currency=next((currency for currency, _ in money if currency), None),
        keeps_text=True,
    )
