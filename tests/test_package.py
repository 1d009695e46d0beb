"""The shape of the package: its layers, what importing it loads, and the types that it shows an editor."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import streamcombine as stc
from streamcombine import connectors, testing
from streamcombine.extras import PACKAGES
from streamcombine.plan.options import Options, Settings
from tests.support import ROOT, need, run_code

pytestmark = pytest.mark.once

PACKAGE = Path(stc.__file__).parent
LAYERS = [
    {"errors", "extras", "wording"},
    {"model"},
    {"core"},
    {"arrow"},
    {"compiler"},
    {"combiners", "windows"},
    {"state"},
    {"plan"},
    {"stages"},
    {"runtime"},
    {"api", "pairs"},
    {"connectors"},
    {"cli", "testing", "__init__", "__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
EXTRAS = (
    "confluent_kafka fsspec msgspec numba numpy prometheus_client psycopg pyarrow pyspark ray redis click"
)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_modules_import_only_from_their_own_layer_and_earlier_ones():
    paths = list(PACKAGE.rglob("*.py"))
    assert len(paths) > len(LEVEL)
    for path in paths:
        level = LEVEL[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for name in imports_of(path):
            top, part, *_ = *name.split("."), ""
            assert top != "asyncio" or level >= LEVEL["runtime"], f"{path} imports asyncio"
            assert top != "streamcombine" or LEVEL[part] <= level, f"{path} imports {name}"


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }

    def module_of(name):
        return name if name in paths else name.rpartition(".")[0]

    graph = {module: set(map(module_of, imports_of(path))) & paths.keys() for module, path in paths.items()}
    assert "streamcombine.stages.coordinator" in graph["streamcombine.runtime.view_driver"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which lists the circle


def test_no_two_classes_have_one_name():
    sources = "".join(
        path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py") if "pure" not in path.parts
    )
    names = Counter(name.lstrip("_") for name in re.findall(r"^class (\w+)", sources, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_importing_loads_no_extra_and_changes_nothing_of_the_hosts():
    loaded = run_code("""
        import asyncio, logging, signal, sys
        def settings():
            return signal.getsignal(signal.SIGINT), logging.root.handlers[:], asyncio.new_event_loop
        before = settings()
        import streamcombine, streamcombine.connectors, streamcombine.testing
        assert settings() == before
        print(*sys.modules)
    """)
    assert "streamcombine.connectors" in loaded.split()
    assert set(loaded.split()).isdisjoint([*EXTRAS.split(), "uvloop"])


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("pyarrow", "files", lambda: connectors.read_parquet("absent.parquet")),
        ("prometheus_client.core", "prometheus", lambda: connectors.prometheus_collector({})),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, use):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(stc.MissingExtraError, match=rf"{extra!r} extra: pip install {PACKAGES[extra]}$"):
        use()


def test_the_advice_for_a_missing_extra_names_its_packages():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert PACKAGES.keys() == declared.keys() - {"all", "test"}
    for extra, packages in PACKAGES.items():
        assert packages.replace("'", "").split() == [
            requirement.partition(">")[0] for requirement in declared[extra]
        ]


@pytest.mark.parametrize(
    ("is_clone", "chosen", "cure"),
    [(True, "", "pip install -e ."), (False, "", "C compiler"), (True, "1", None)],
)
def test_the_slow_core_is_not_chosen_quietly(tmp_path, is_clone, chosen, cure):
    shutil.copytree(PACKAGE, tmp_path / "streamcombine", ignore=shutil.ignore_patterns("_native.*"))
    if is_clone:
        (tmp_path / "setup.py").touch()
    code = """
import sys
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import streamcombine as stc
assert stc.BACKEND == "python" and stc.run_sync(stc.count_by_key([(1, 1)])) == {1: 1}"""
    environment = {"STREAMCOMBINE_NO_EXTENSIONS": chosen, "STREAMCOMBINE_REQUIRE_EXTENSIONS": ""}
    said = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert said.returncode == 0, said.stderr
    assert [cure in line for line in said.stderr.splitlines()] == ([True] if cure else [])


def test_every_option_has_a_type_and_a_check():
    assert list(Options.__annotations__) == list(Settings.__annotations__)


def test_the_reference_covers_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    names = {
        *stc.__all__,
        *connectors.__all__,
        *testing.__all__,
        *Options.__annotations__,
        *vars(stc.Stats()),
    }
    assert names - words == set()


@pytest.mark.slow
def test_an_editor_infers_the_types_of_results(tmp_path, monkeypatch):
    program = """
from typing import assert_type
import streamcombine as stc

def start(weight: int) -> float: return weight
def add(jug: float, weight: int) -> float: return jug + weight
def mix(left: float, right: float) -> float: return left + right

async def main(fruit: list[tuple[str, int]]) -> None:
    assert_type(await stc.combine_by_key(fruit, start, add, mix), dict[str, float])
    assert_type(await stc.combine_by_key(fruit, stc.Combiner(start, add, mix).map(str)), dict[str, str])
    async for result in stc.stream(fruit, stc.Count()):
        assert_type(result, stc.Result[str, int])
    stc.stream(fruit, stc.Count(), workers="two")  # type: ignore[call-overload]
"""
    monkeypatch.setenv("MYPYPATH", str(PACKAGE.parent))
    flags = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"]
    report, _, status = need("mypy.api").run([*flags, "-c", program])
    assert status == 0, report
