"""Reading format 1, as what format 2 would have stored."""

import math
import struct
from array import array
from typing import Any

from streamcombine.core import sketches
from streamcombine.core.encoding import TOTALS, sketch_entries
from streamcombine.core.spec import BEGIN, Kind, Stored

ONLY_VIEW = ""  # the name of the one aggregation of a `stream`


def upgraded_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    view = {name: fields.pop(name) for name in ("job", "watermark", "results_out", "sink")}
    view["pieces"] = [{"offset": offset} for offset in fields.pop("pieces")]
    sources = {name: mark | {"split": at} for at, (name, mark) in enumerate(fields["sources"].items())}
    return fields | {"first_format": 1, "sources": sources, "views": {ONLY_VIEW: view}}


def with_counts_in_view(fields: dict[str, Any]) -> dict[str, Any]:
    """For a manifest with no `ids`, whose sources also hold the counters of its one view."""
    sources, splits = {}, []
    for name, mark in fields["sources"].items():
        own = {count: mark.pop(count) for count in ("late", "filtered", "watermark")}
        shared = {count: mark[count] for count in ("split", "records", "rejected")}
        unknown = {"duplicates": 0, "highest": BEGIN}
        splits.append(shared | own | unknown)
        sources[name] = mark | unknown | {"filtered": 0}
    view = fields["views"][ONLY_VIEW] | {"splits": splits}
    return fields | {"sources": sources, "views": {ONLY_VIEW: view}, "ids": None}


def upgraded_states(kind: Kind, stored: Stored) -> Stored:
    buffers, objects = stored
    if kind in TOTALS:
        return [_with_no_error(*buffers)], objects
    if kind == Kind.QUANTILE:
        return [*buffers, b"".join(map(_estimated_bounds, sketch_entries(*buffers)))], objects
    return stored


def _with_no_error(cells: bytes) -> bytes:
    """A total's cell had two words. The third is its rounding error, which was not kept."""
    narrow = array("q", cells)
    wide = array("q", bytes(len(cells) // 2 * 3))
    wide[0::3], wide[1::3] = narrow[0::2], narrow[1::2]
    return wide.tobytes()


def _estimated_bounds(entries: list[tuple[int, int]]) -> bytes:
    """The least and greatest value were not kept. The middles of their buckets are within 1% of them."""
    middles = [sketches.middle(bucket) for bucket, _ in entries if bucket != sketches.NAN_BUCKET]
    return struct.pack("<2d", min(middles, default=math.inf), max(middles, default=-math.inf))
