"""The settings of the caller's interpreter that change answers, carried to workers in other processes."""

import decimal
import locale
import sys
from contextlib import suppress
from typing import NamedTuple, Self


class Ambient(NamedTuple):
    decimals: decimal.Context
    locale: str
    int_digits: int
    recursion_limit: int

    @classmethod
    def current(cls) -> Self:
        return cls(
            decimal.getcontext().copy(),
            locale.setlocale(locale.LC_ALL),
            sys.get_int_max_str_digits(),
            sys.getrecursionlimit(),
        )

    def adopt(self) -> None:
        """The decimal context holds for the tasks that are started after this."""
        decimal.setcontext(self.decimals)
        with suppress(locale.Error):  # another machine of a cluster may lack it
            locale.setlocale(locale.LC_ALL, self.locale)
        sys.set_int_max_str_digits(self.int_digits)
        sys.setrecursionlimit(max(self.recursion_limit, sys.getrecursionlimit()))
