"""What a LoggedTable needs of a database. Names of tables and columns are given unquoted."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

Cells: TypeAlias = Sequence[Iterable[Any]]  # for each column, its values in the form that the database takes

STAGED = "_streamcombine_staged"  # a temporary table
ROW = "_streamcombine_row"  # the column that numbers its rows


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def listed(names: Sequence[str], owner: str = "") -> str:
    return ", ".join(owner + quoted(name) for name in names)


class Dialect(Protocol):
    """In a condition, `t` is the table of results and `s` is STAGED."""

    bytes_type: str

    def execute(self, query: str, *parameters: Any) -> Any:
        """Gives a cursor."""

    def marks(self, count: int) -> str:
        """The places of so many parameters."""

    def fitted(self, name: str, suffix: str = "") -> str:
        """A name of our own making, within any limit on length."""

    def columns_of(self, table: str) -> list[str]:
        """Empty if there is no such table."""

    def lacking(self, table: str, names: Sequence[str]) -> list[str]:
        """Those of these columns that the table does not have."""

    def create(self, table: str, names: Sequence[str], keys: Sequence[str], floats: Container[str]) -> None:
        """`keys` and `floats` help to guess the types."""

    def add_column(self, table: str, name: str) -> None: ...

    def indexed(self, table: str) -> list[str]:
        """The columns with which an index begins."""

    def check_writable(self, table: str, names: Sequence[str], updates: bool) -> None:
        """Raise now what a write or a taking back would."""

    def cells(self, table: str, columns: Mapping[str, list[Any]], keys: Container[str]) -> Cells: ...

    def pack(self, cells: Cells) -> Iterable[bytes]:
        """In pieces, so that a server can take one while the next is made."""

    def load(self, table: str, names: Sequence[str], packed: Iterable[bytes]) -> None:
        """Insert rows that `pack` has given, in any division into pieces."""

    def note_staged(self) -> None:
        """STAGED is complete, and will now be joined."""

    def matches(self, columns: Mapping[str, list[Any]]) -> list[str]:
        """Conditions that together pair each staged row with its equals in these columns, nulls included."""

    def delete_joined(self, table: str, condition: str) -> None: ...

    def staged_rows(self, table: str, names: Sequence[str], entries: str) -> str:
        """A condition on the table alone. For each staged row, it picks one row with the same values.

        `entries` is the FROM clause of the log's entries that the staged rows came from.
        """
