"""The primitives on text. Python has no quicker way through rows than the general readers, so no scanner."""

import re

from streamcombine.core.scan import ScanPlan

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.?)*+"?|[][{},\r\n]', re.DOTALL)
_STILL_INVALID = bytes.maketrans(b"\r\n", b"\1\1")


def new_scanner(plan: ScanPlan) -> None:
    return None


def count_line_ends(text: bytes | memoryview) -> int:
    data = bytes(text)
    return data.count(b"\n") + (b"\r" in data and data.count(b"\r") - data.count(b"\r\n"))


def array_as_lines(text: bytes | memoryview) -> bytes:
    depth = int(text[:1] == b",")

    def replacement(match: re.Match[bytes]) -> bytes:
        nonlocal depth
        token = match[0]
        if token.startswith(b'"'):
            return token.translate(_STILL_INVALID)
        if token in b"\r\n":
            return b" "
        if (token, depth) in ((b",", 1), (b"[", 0), (b"]", 1)):
            depth = int(token != b"]")
            return b"\n" if depth else b"\r"
        if depth:
            depth += (token in b"[{") - (token in b"]}" and depth > 1)
        return token

    return _TOKEN.sub(replacement, bytes(text))
