"""JSON Lines files as a source."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

from streamcombine.connectors.files import times
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES
from streamcombine.connectors.files.decoding import Decoder, refuse_utf16
from streamcombine.connectors.files.inputs import Paths, TextSource
from streamcombine.connectors.files.jsonl.arrays import ArrayDecoder, is_array
from streamcombine.connectors.files.jsonl.decoder import LineDecoder
from streamcombine.connectors.files.jsonl.fields import FieldRules
from streamcombine.connectors.files.shared import FileScan
from streamcombine.connectors.files.text import TextFormat
from streamcombine.connectors.options import checked_texts
from streamcombine.errors import OptionError
from streamcombine.model.protocols import Source
from streamcombine.plan.sources import SparseFields

# The general reader holds the GIL, so its blocks are kept to what takes a millisecond or two.
CHUNK_BYTES = 256 << 10


def read_jsonl(
    paths: Paths,
    *,
    follow: bool = False,
    time_format: str | None = None,
    numbers: Iterable[str] = (),
    absent: Literal["none", "reject"] | None = None,
    watch: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """The objects of JSON files: one on each line, or all in one array.

    Args:
        paths: A path, a glob, a directory, a URL, "-" for standard input, or a list of them.
        follow: Go on reading as each file grows, through rotation and truncation.
        time_format: How the timestamp is written: a strptime format, "epoch" or "spreadsheet".
            Epoch numbers, ISO 8601 and other times with the year first need none.
        numbers: Fields whose quoted numbers, such as "900", are read as numbers. A field that is summed
            or averaged needs no naming; one for `Min`, `Max` or your own functions does.
        absent: A key or value field that a line lacks is None with "none", and makes a bad row with
            "reject". The default is "none", or "reject" in a run that has `on_error`.
        watch: Go on reading files as they appear.
        storage_options: For fsspec, to open a URL with.

    Returns:
        A source for `stream` or `combine_by_key`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("log.jsonl").write_text('{"path": "/", "bytes": "900"}\\n{"path": "/", "bytes": 1000}')
        >>> source = read_jsonl("log.jsonl", numbers=["bytes"])
        >>> await stc.combine_by_key(source, stc.Max("bytes"), key="path")
        {'/': 1000}
    """
    times.check_time_format(time_format)
    if absent not in (None, "none", "reject"):
        raise OptionError(f"absent must be 'none' or 'reject', not {absent!r:.80}")
    numbers = checked_texts("numbers", numbers, "names of fields")
    rules = partial(FieldRules, time_format=time_format, numbers=numbers, absent=absent)
    source = _JsonlSource(paths, follow, watch, storage_options, partial(_json_format, rules))
    source.absent = absent
    return source


class _JsonlSource(TextSource, SparseFields):
    pass


def _json_format(rules: partial[FieldRules], scan: FileScan) -> TextFormat:
    return TextFormat(partial(_decoder, rules(scan)), CHUNK_BYTES)


def _decoder(rules: FieldRules, path: str, head: bytes, eager: bool, ended: bool) -> Decoder | None:
    refuse_utf16(path, head, "JSON Lines")
    if (has_array := is_array(head)) is None and not ended and len(head) <= MAX_RECORD_BYTES:
        return None
    lines = LineDecoder(rules, path)
    return (
        ArrayDecoder(lines, path)
        if has_array or (ended and head.strip().endswith(b"[") and has_array is None)
        else lines
    )
