"""The three structs of Arrow's C data and stream interfaces. Every pointer is a plain address."""

from ctypes import CFUNCTYPE, Structure, c_char_p, c_int, c_int64, c_void_p, sizeof

CAPSULE_NAME = b"arrow_array_stream"

# Calls through these give up the GIL.
Release = CFUNCTYPE(None, c_void_p)
Fetch = CFUNCTYPE(c_int, c_void_p, c_void_p)
LastError = CFUNCTYPE(c_void_p, c_void_p)


class ArrowSchema(Structure):
    _fields_ = (
        ("format", c_char_p),
        ("name", c_char_p),
        ("metadata", c_void_p),
        ("flags", c_int64),
        ("n_children", c_int64),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", c_void_p),
        ("private_data", c_void_p),
    )


class ArrowArray(Structure):
    _fields_ = (
        ("length", c_int64),
        ("null_count", c_int64),
        ("offset", c_int64),
        ("n_buffers", c_int64),
        ("n_children", c_int64),
        ("buffers", c_void_p),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", c_void_p),
        ("private_data", c_void_p),
    )


class ArrowArrayStream(Structure):
    _fields_ = (
        ("get_schema", c_void_p),
        ("get_next", c_void_p),
        ("get_last_error", c_void_p),
        ("release", c_void_p),
        ("private_data", c_void_p),
    )


def address_at(pointers: int, index: int) -> int:
    """One item of a C array of pointers; 0 for NULL."""
    return c_void_p.from_address(pointers + index * sizeof(c_void_p)).value or 0
