"""CSV and TSV files as a source."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from streamcombine.connectors.files import numerals, times
from streamcombine.connectors.files.csv.columns import CsvOptions
from streamcombine.connectors.files.csv.decoder import find_decoder
from streamcombine.connectors.files.inputs import CellSource, Paths
from streamcombine.connectors.files.names import named_columns
from streamcombine.connectors.files.shared import FileScan
from streamcombine.connectors.files.text import TextFormat
from streamcombine.connectors.options import checked_texts
from streamcombine.errors import OptionError
from streamcombine.model.lookups import unaliased
from streamcombine.model.protocols import Source

CHUNK_BYTES = 2 << 20


def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    time_format: str | None = None,
    numbers: Iterable[str] = (),
    nulls: Iterable[str] | None = None,
    columns: Iterable[str] | None = None,
    watch: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """The rows of CSV or TSV files.

    Key columns stay text, and columns given to numeric combiners are numbers.

    Args:
        paths: A path, a glob, a directory, a URL, "-" for standard input, or a list of them.
        delimiter: The character between cells. By default it is taken from the file.
        encoding: The encoding of the files.
        decimal: "." or ",". By default it is taken from the file, where that leaves no doubt.
        time_format: A strptime format, "epoch" or "spreadsheet".
        numbers: Other columns that your own functions need as numbers.
        nulls: All the words for a missing value. By default they are the empty cell, NA, N/A, n/a, null,
            NULL and a backslash with N. With `[""]`, NA is text.
        columns: The names of all the columns, for files that have no header.
        watch: Go on reading files as they appear.
        storage_options: For fsspec, to open a URL with.

    Returns:
        A source, which opens no file until a run reads it.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("sales.csv").write_text("shop,amount\\nnorth,10\\nnorth,-\\nnorth,20\\n")
        >>> await stc.combine_by_key(read_csv("sales.csv", nulls=["-"]), stc.Sum("amount"), key="shop")
        {'north': 30}
    """
    is_character = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if delimiter is not None and (not is_character or delimiter in '"\r\n\0 '):
        raise OptionError(f"delimiter must be one ASCII character, not a quote or a space; got {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise OptionError(f"decimal must be '.' or ',', not {decimal!r}")
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise OptionError(f"encoding must name a text encoding such as 'cp1252', not {encoding!r}") from None
    times.check_time_format(time_format)
    numbers = checked_texts("numbers", numbers, "names of columns")
    if nulls is not None:
        nulls = tuple(word.strip(numerals.PADDING) for word in checked_texts("nulls", nulls, "words"))
    if columns is not None:
        columns = tuple(name.strip() for name in checked_texts("columns", columns, "a list of names"))
        if not (columns and all(columns)) or len(set(columns)) < len(columns):
            raise OptionError(f"columns must give each column a name of its own, not {list(columns)!r:.200}")
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    options = CsvOptions(delimiter, encoding, decimal, time_format, numbers, nulls, columns)
    return CellSource(paths, False, watch, storage_options, partial(_csv_format, options))


def _csv_format(options: CsvOptions, scan: FileScan) -> TextFormat:
    aliases = (name for name in named_columns(scan.needs) if unaliased(name) in options.numbers)
    needs = replace(scan.needs, numbers=(*scan.needs.numbers, *options.numbers, *aliases))
    return TextFormat(partial(find_decoder, needs, options), CHUNK_BYTES, options.encoding)
