"""--derive and --where: expressions, in which a derived column's name stands for its own expression."""

import ast
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from streamcombine.compiler.expressions import expr
from streamcombine.core.spec import Field
from streamcombine.errors import OptionError


class DerivedColumns:
    """Each may use those before it, and may take the name of a column that it is made of."""

    def __init__(self, definitions: Sequence[str]) -> None:
        self._texts: dict[str, str] = {}
        for definition in definitions:
            name, mark, text = definition.partition("=")
            if not (name.strip() and mark) or text.startswith("=") or name.rstrip().endswith(("<", ">", "!")):
                raise OptionError(
                    f"--derive takes NAME=EXPR, as in 'total=price * qty'; not {definition!r:.80}"
                )
            self._texts[name.strip()] = self._written_out(text)

    def field(self, name: str) -> Field:
        return expr(self._texts[name]) if name in self._texts else name

    def condition(self, texts: Sequence[str]) -> Callable[[Any], Any] | None:
        """All of them at once."""
        whole = list(map(self._written_out, texts))
        return expr(whole[0] if len(whole) == 1 else " and ".join(map(_enclosed, whole))) if whole else None

    def _written_out(self, text: str) -> str:
        expr(text)  # so that a mistake is pointed at in the text as it was typed
        source = text.strip().encode()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of backslashes in a pattern
            nodes = list(ast.walk(ast.parse(source, mode="eval")))
        functions = {node.func for node in nodes if isinstance(node, ast.Call)}
        lines, uses = source.splitlines(keepends=True), []
        for node in nodes:
            if isinstance(node, ast.Name | ast.Call) and node not in functions:
                start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
                stop = sum(map(len, lines[: (node.end_lineno or 1) - 1])) + (node.end_col_offset or 0)
                name = source[start:stop].decode() if isinstance(node, ast.Name) else _field_name(node)
                uses += [(start, stop, self._texts[name])] if name in self._texts else []
        for start, stop, definition in sorted(uses, reverse=True):
            source = source[:start] + _enclosed(definition).encode() + source[stop:]
        expr(source.decode())  # refuses one that has grown too long
        return source.decode()


def _enclosed(text: str) -> str:
    return f"({text}\n)" if "#" in text else f"({text})"


def _field_name(call: ast.Call) -> str:
    match call:
        case ast.Call(ast.Name("field"), [ast.Constant(str() as name)]):
            return name
    return ""
