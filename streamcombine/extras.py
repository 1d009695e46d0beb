"""Importing the packages that come with an extra."""

from importlib import import_module
from typing import Any

from streamcombine.errors import MissingExtraError


def require(module: str, extra: str, feature: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {module.partition('.')[0]}, which comes with the {extra!r} extra: "
            f'pip install "streamcombine[{extra}]"'
        ) from error
