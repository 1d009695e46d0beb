"""Holds the compiled twin to the Protocols of core/interface.py, and to the constants that it copies."""

import inspect
import re
from pathlib import Path
from typing import Generic, Protocol

import pytest

from streamcombine import core
from streamcombine.arrow.types import ArrowForm
from streamcombine.combiners import builtin
from streamcombine.combiners.composed import Reduce
from streamcombine.combiners.layout import Layout
from streamcombine.core import (
    encoding,
    folds,
    interface,
    paired,
    program,
    ranking,
    records,
    scan,
    sketches,
    spec,
)
from streamcombine.core.spec import GridSpec, Kernel, Kind, RecordPlan, Role, Shape, Tag
from tests.support import need

pytestmark = pytest.mark.one_loop

PLAN = RecordPlan(shape=Shape.PAIR, key=(0,), composite=False, value=1, inputs=())
KERNELS = [
    *(
        kernel
        for kernel in (vars(folds) | vars(paired) | vars(ranking)).values()
        if isinstance(kernel, Kernel)
    ),
    *(Layout(combiner).slots[0].kernel for combiner in (builtin.ApproxDistinct(), Reduce(max))),
]
EXAMPLES = {
    "Backend": lambda twin: [twin],
    "Ints": lambda twin: [twin.Ints.of([])],
    "Keys": lambda twin: [twin.Keys.of([])],
    "Values": lambda twin: [twin.Values.of([])],
    "KeyIndex": lambda twin: [twin.KeyIndex()],
    "States": lambda twin: map(twin.new_states, KERNELS),
    "Grid": lambda twin: [twin.Grid(grid=GridSpec(1, 1))],
    "SessionIndex": lambda twin: [twin.SessionIndex(gap=1, quota=0)],
    "Intake": lambda twin: [twin.Intake(plan=PLAN, source=0, now=float)],
    "Tee": lambda twin: [twin.Tee(intakes=[], has_gate=False, now=None)],
    "Sightings": lambda twin: [twin.Sightings()],
}


def bases_of(protocol):
    return [base for base in protocol.__mro__ if base not in (Protocol, Generic, object)]


def declared_methods(protocol):
    for base in bases_of(protocol):
        for name, member in vars(base).items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if inspect.isfunction(function) and function.__module__ == interface.__name__:
                yield name, member, function


def test_every_protocol_has_an_example():
    own = (kind for kind in vars(interface).values() if getattr(kind, "__module__", "") == interface.__name__)
    protocols = {kind for kind in own if Protocol in getattr(kind, "__bases__", ())}
    assert protocols == {base for name in EXAMPLES for base in bases_of(getattr(interface, name))}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_twin_has_every_member_with_its_parameter_names(name):
    protocol, compared = getattr(interface, name), 0
    for example in EXAMPLES[name](core.backend):
        for attribute in inspect.get_annotations(protocol):
            setattr(example, attribute, getattr(example, attribute))
        for method, member, function in declared_methods(protocol):
            found = getattr(example, method)
            # Cython gives no parameter names for a constructor, a special method or a plain C function.
            is_opaque = inspect.isclass(found) or method.startswith("__") or inspect.isbuiltin(found)
            if isinstance(member, property) or is_opaque:
                continue
            _self, *wanted = inspect.signature(function).parameters
            assert list(inspect.signature(found).parameters) == wanted, f"{name}.{method}"
            compared += 1
    assert compared


@pytest.mark.once
def test_the_constants_of_the_extension_are_those_of_python():
    native = need("streamcombine.core._native")
    expected = {member.name: member for enum in (Tag, Kind, Shape) for member in enum}
    expected |= {f"AS_{role.name}": role for role in Role}
    expected |= {f"OP_{op.name}": op for op in program.Op}
    for prefix, enum in {"SYNTAX": scan.Syntax, "FORM": scan.CellForm, "HOLDS": scan.Containers}.items():
        expected |= {f"{prefix}_{member.name}": member for member in enum}
    expected |= {
        f"AT_{step}": vars(records)[step] for step in ("WHERE", "SHAPE", "KEY", "VALUE", "TIMESTAMP")
    }
    others = vars(spec) | vars(sketches) | vars(program) | vars(encoding) | dict(ArrowForm.__members__)

    source = "".join(path.read_text() for path in Path(core.__file__).parent.glob("native/*.pxi"))
    copied = re.findall(r"[A-Z_]+", "".join(re.findall(r"(?m)^cpdef enum:.*\n((?: .*\n)+)", source)))
    assert set(copied) > set(expected)
    assert {name: getattr(native, name) for name in copied} == {
        name: (others | expected)[name] for name in copied
    }
