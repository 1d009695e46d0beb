"""Importing the packages that come with an extra."""

from importlib import import_module
from typing import Any

from streamcombine.errors import MissingExtraError

# Advice names these, which install from any index and however streamcombine itself was installed.
PACKAGES = {
    "files": "pyarrow",
    "jit": "numba",
    "kafka": "confluent-kafka",
    "postgres": "'psycopg[binary]'",
    "prometheus": "prometheus-client",
    "ray": "ray",
    "redis": "redis",
}


def require(module: str, extra: str, feature: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs {module.partition('.')[0]}, of the {extra!r} extra: "
            f"pip install {PACKAGES[extra]}"
        ) from error
