"""The numbers that people write as text. What could mean two things is refused."""

import re
from collections.abc import Iterable

from streamcombine.core.records import brief

PADDING = " \t"
DUMPED_NULL = "\\N"  # as MySQL and PostgreSQL write it
MISSING = ("", "NA", "N/A", "n/a", "null", "NULL", DUMPED_NULL)
TRUTHS = {"true": 1, "false": 0}

_INTEGER = re.compile(r"[+-]?[0-9]+")
_DIGITS_TO_ONE, _LATER_ZERO = str.maketrans("23456789", "1" * 8), re.compile(r"(?<=[01])0")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_GROUPING_SPACES = " \xa0\u202f'"
_GROUPING = {".": "," + _GROUPING_SPACES, ",": "." + _GROUPING_SPACES}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])([0-9]*|[1-9][0-9]{{0,2}}([{grouping}][0-9]{{3}})+)"
        rf"([{mark}][0-9]*)?([eE][+-]?[0-9]+)?"
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", grouping) for mark, grouping in _GROUPING.items()}
# A number, perhaps with a currency sign, a unit or an accountant's brackets.
NUMBER_LIKE = re.compile(r"[^\w]{0,3}\d[\d.,'\s]*([eE][+-]?\d+)?([^\w]{1,2}|\s[^\d\s]{1,5})?")
_CURRENCY = r"[A-Z]{0,2}[$¢-¥֏৳฿\u20a0-\u20c0\uffe5]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr|zł|Kč"
_SIGN = "[-+\N{MINUS SIGN}]?"
_AMOUNT = r"[.,]?[0-9](?:[0-9.,'\s]*[0-9])?"
_MONEY = (
    re.compile(rf"(?P<sign>{_SIGN})(?P<currency>{_CURRENCY})\s*(?P<amount>{_SIGN}{_AMOUNT}|\({_AMOUNT}\))"),
    re.compile(rf"(?P<sign>{_SIGN})(?P<amount>{_AMOUNT})\s*(?P<currency>{_CURRENCY})"),
)


def split_currency(text: str) -> tuple[str | None, str]:
    """The currency, if there is one, and the rest. An accountant's brackets around money are a minus."""
    is_bracketed = text.startswith("(") and text.endswith(")")
    for form in _MONEY:
        if money := form.fullmatch(text[1:-1] if is_bracketed else text):
            amount = money["amount"].replace("(", "-").removesuffix(")")
            return money["currency"], "-" * is_bracketed + money["sign"] + amount
    return None, text


def shapes_of(cells: list[str]) -> list[str]:
    """One stand-in for all the cells that differ only in their digits, leading zeros aside. In order."""
    joined = "\0".join(cells).translate(_DIGITS_TO_ONE)
    return list(dict.fromkeys(_LATER_ZERO.sub("1", joined).split("\0"))) if cells else []


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show to be the decimal one, if they show it and agree."""
    readings = ([mark for mark, number in _NUMBER.items() if number.fullmatch(cell)] for cell in cells)
    shown = {marks[0] for marks in readings if len(marks) == 1}
    return shown.pop() if len(shown) == 1 else None


def to_number(text: str, decimal: str | None, trusts_point: bool) -> int | float:
    """Without a `decimal` mark, 1,234 is refused, and so is 1.234 unless `trusts_point`."""
    if _INTEGER.fullmatch(text):
        return int(text)
    signed = text.replace("\N{MINUS SIGN}", "-")
    marks = [mark for mark in decimal or ".," if _NUMBER[mark].fullmatch(signed)]
    if len(marks) == 2 and ("," in text or ("." in text and not trusts_point)):
        raise ValueError(
            f"{brief(text)} may have a decimal mark or a thousands separator; pass decimal=',' or decimal='.'"
        )
    if marks:
        plain = signed.translate(_TO_PLAIN[marks[0]])
        return int(plain) if _INTEGER.fullmatch(plain) else float(plain)
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    if any(number.fullmatch(signed) for number in _NUMBER.values()):
        raise ValueError(f"{brief(text)} is not a number with decimal={decimal!r}")
    raise ValueError(f"{brief(text)} is not a number")
