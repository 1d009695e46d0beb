# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: freethreading_compatible=True
"""The primitives of the core, compiled. core/interface.py documents what each one does.

Invariants:
- Python objects are held only by Python containers, never by C arrays; plain_records.pxi only borrows,
  and a program's lanes point to objects that a list keeps alive.
- No pointer into a buffer is kept across a call that can run a user's code, unless the buffer's
  owner cannot change meanwhile: an Intake refuses re-entry, and nothing else is within users' reach.
- Each object is changed by one thread at a time, and read by none meanwhile.
- Row numbers are checked against a column's length before a loop, and stored bytes when loaded.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.datetime cimport (
    import_datetime,
    timedelta_days,
    timedelta_microseconds,
    timedelta_new,
    timedelta_seconds,
)
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_DECREF
from cpython.unicode cimport PyUnicode_CheckExact, PyUnicode_DecodeUTF8
from libc.math cimport (
    INFINITY, ceil, copysign, exp, fabs, floor, fmod, isfinite, isinf, isnan, log, pow, rint, sqrt,
)
from libc.stdint cimport (
    INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memchr, memcmp, memcpy, memmove, memset, strlen

import os
from datetime import date, datetime, timezone
from math import nan
from time import sleep
from zoneinfo import ZoneInfo

from streamcombine.core import encoding, hashing, instants, records, sketches, spec
from streamcombine.core.nested import Lists, Structs
from streamcombine.core.pieces import Block
from streamcombine.core import program as programs
from streamcombine.core import scan as scans
from streamcombine.core.sizing import sampled_size, values_held
from streamcombine.model.protocols import Malformed

import_datetime()

NAME = "cython"
RELEASES_GIL = True

include "basics.pxi"
include "ints.pxi"
include "arrow_column.pxi"
include "values.pxi"
include "key_cells.pxi"
include "stable_hash.pxi"
include "keys.pxi"
include "arrow_builder.pxi"
include "dense_rows.pxi"
include "key_slots.pxi"
include "key_index.pxi"
include "operations.pxi"
include "text_operations.pxi"
include "routine.pxi"
include "states.pxi"
include "object_states.pxi"
include "item_states.pxi"
include "list_states.pxi"
include "set_states.pxi"
include "program_states.pxi"
include "cell_states.pxi"
include "numeric_states.pxi"
include "paired_states.pxi"
include "sketch_states.pxi"
include "grid.pxi"
include "session_index.pxi"
include "timestamps.pxi"
include "fields.pxi"
include "plain_records.pxi"
include "vectors.pxi"
include "vector_operations.pxi"
include "evaluator.pxi"
include "vector_output.pxi"
include "coded_rows.pxi"
include "program_intake.pxi"
include "shortcuts.pxi"
include "folding.pxi"
include "sharding.pxi"
include "intake.pxi"
include "tee.pxi"
include "sightings.pxi"
include "one_key.pxi"
include "output.pxi"
include "numerals.pxi"
include "time_formats.pxi"
include "cell_rules.pxi"
include "row_syntax.pxi"
include "delimited_syntax.pxi"
include "json_syntax.pxi"
include "log_syntax.pxi"
include "known_cells.pxi"
include "scanner.pxi"
include "scan.pxi"


def new_states(kernel):
    cdef int kind = kernel.kind
    if kind == COUNT:
        return CountStates(kernel)
    if kind == SUM or kind == MEAN:
        return TotalStates(kernel)
    if kind == MIN or kind == MAX:
        return ExtremeStates(kernel)
    if kind == VARIANCE or kind == STDDEV:
        return MomentStates(kernel)
    if kind == FIRST or kind == LAST:
        return EdgeStates(kernel)
    if kind == QUANTILE or kind == APPROX_DISTINCT:
        return SketchStates(kernel)
    if kind == WEIGHTED_MEAN or kind == CORRELATION:
        return PairedSumStates(kernel)
    if kind == MIN_BY or kind == MAX_BY:
        return RankedStates(kernel)
    if kind == COLLECT or kind == LARGEST or kind == EXACT_QUANTILE:
        return ListStates(kernel)
    if kind == DISTINCT or kind == TALLY:
        return SetStates(kernel)
    if kernel.translation is not None and kernel.translation.programs is not None:
        return ProgramStates(kernel)
    return ObjectStates(kernel)
