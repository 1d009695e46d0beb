"""`help()` on every public name gives its arguments and an example, and the example works."""

import ast
import dataclasses
import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import streamcombine as stc
from streamcombine import connectors, testing
from tests.support import need

EXTRAS = {
    "jit": ["numba"],
    "kafka_sink": ["confluent_kafka", "msgspec"],
    "kafka_source": ["confluent_kafka", "msgspec"],
    "parquet_sink": ["pyarrow"],
    "prometheus_collector": ["prometheus_client"],
    "read_csv": ["pyarrow"],
    "read_jsonl": ["msgspec", "pyarrow"],
    "read_parquet": ["pyarrow"],
    "redis_source": ["msgspec", "redis"],
}


def exports(module):
    return {name: getattr(module, name) for name in module.__all__}


def public_objects():
    for name, exported in (exports(stc) | exports(testing) | exports(connectors)).items():
        if callable(exported):
            yield name, exported
        if inspect.isclass(exported):
            inherits = exported in (stc.Run, stc.Flow, stc.View)
            members = {
                n: m for kind in exported.__mro__[: None if inherits else 1] for n, m in vars(kind).items()
            }
            for member_name, member in members.items():
                is_method = inspect.isfunction(member) or isinstance(member, property)
                if is_method and not member_name.startswith("_"):
                    yield f"{name}.{member_name}", member


PUBLIC = dict(public_objects())


def examples_of(name):
    return doctest.DocTestParser().get_examples(PUBLIC[name].__doc__ or "")


def parameters_of(public):
    if public is stc.Options:
        return list(public.__annotations__)
    if public in (stc.Run, stc.View):  # only `stream` and `combine` make them
        return []
    if dataclasses.is_dataclass(public) or hasattr(public, "_fields"):
        return list(inspect.signature(public).parameters)
    if inspect.isclass(public):
        public = None if is_protocol(public) else public.__init__
    return list(inspect.signature(public).parameters) if inspect.isfunction(public) else []


def is_protocol(kind):
    return getattr(kind, "_is_protocol", False)


def undescribed(names, public):
    """The names that begin no entry in the docstring, as `name:` or `one, other:` do."""
    entries = re.findall(r"^ +([*\w, ]+): ", inspect.cleandoc(public.__doc__), re.MULTILINE)
    return set(names) - {"self", *re.findall(r"\w+", " ".join(entries))}


@pytest.mark.once
def test_every_public_name_describes_its_parameters():
    assert not [name for name, public in PUBLIC.items() if not public.__doc__]
    missing = {name: undescribed(parameters_of(public), public) for name, public in PUBLIC.items()}
    assert not {name: parameters for name, parameters in missing.items() if parameters}


@pytest.mark.once
def test_every_public_name_has_an_example():
    def has_example(name):
        owner, _, member = name.partition(".")
        if member and is_protocol(PUBLIC[owner]):  # shown by the protocol's own example
            return any(member in example.source for example in examples_of(owner))
        return isinstance(PUBLIC[name], property) or examples_of(name)

    assert not [name for name in PUBLIC if not has_example(name)]


@pytest.mark.once
@pytest.mark.parametrize("function", [stc.stream, stc.combine_by_key])
def test_the_entry_points_describe_every_option(function):
    assert not undescribed(stc.Options.__annotations__, function)


@pytest.mark.once
def test_a_flow_and_its_views_share_out_every_option():
    of_flow, of_view = (
        undescribed(stc.Options.__annotations__, each) for each in (stc.Flow, stc.Flow.combine)
    )
    assert not of_flow & of_view
    assert "window" in of_flow and "checkpoint" in of_view


@pytest.mark.once
def test_the_package_imports_with_docstrings_stripped():
    program = "import streamcombine; print(streamcombine.stream.__doc__)"
    root = Path(stc.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-OO", "-c", program], cwd=root).strip() == b"None"


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name == "jit" else [])
        for name in PUBLIC
        if examples_of(name) and name != "run_sync"
    ],
)
async def test_example(name, tmp_path, monkeypatch, capsys):
    for module in EXTRAS.get(name, ()):
        need(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "displayhook", lambda value: value is None or print(repr(value)))
    scope = {"__name__": "example", "stc": stc, **exports(connectors)}
    for example in examples_of(name):
        if example.options.get(doctest.SKIP):
            continue
        code = compile(example.source, f"<{name}>", "single", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        try:
            if inspect.iscoroutine(pending := eval(code, scope)):
                await pending
        except Exception as error:
            if example.exc_msg is None:
                raise
            found = f"{type(error).__module__}.{type(error).__name__}: {error}\n".removeprefix("builtins.")
        else:
            assert example.exc_msg is None, f"{example.source} raised nothing"
            found = capsys.readouterr().out
        wanted = example.exc_msg or example.want
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(wanted, found, flags), f"{example.source}gave {found}"


def test_the_example_of_run_sync():
    """Apart from the others, since it must start outside an event loop."""
    example = doctest.DocTestParser().get_doctest(stc.run_sync.__doc__, {"stc": stc}, "run_sync", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 1)
