"""The workloads. Every module here has a `WORKLOADS` list, and is found without being registered."""

from importlib import import_module
from pkgutil import iter_modules

from ..model import Workload


def all_workloads() -> list[Workload]:
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return [workload for module in modules for workload in module.WORKLOADS]
