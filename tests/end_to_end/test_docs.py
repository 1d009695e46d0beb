"""The examples in the README and the docs run, and their links lead somewhere."""

import asyncio
import re
import shutil

import pytest

from tests.command import command, unpack_flights
from tests.support import ROOT, doc_blocks, need, run_example

PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
EXTRA_BY_WORD = {
    "pyarrow": "pyarrow",
    "stc.jit": "numba",
    "prometheus": "prometheus_client",
    "polars": "polars",
    "tenacity": "tenacity",
}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.one_loop
@pytest.mark.parametrize("page", [page for page in PAGES if doc_blocks(page)])
async def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = doc_blocks(page)
    assert any("assert " in code for code in blocks), "the examples should show their results"
    for word, module in EXTRA_BY_WORD.items():
        if any(word in code for code in blocks):
            need(module)
    namespace = {"__name__": "example"}
    for code in blocks:
        if "run_sync(" in code:
            await asyncio.to_thread(exec, code, namespace)
        else:
            await run_example(code, namespace)


@pytest.mark.once
@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in text_of(page)])
def test_command_examples(page, tmp_path, monkeypatch):
    need("pyarrow")
    monkeypatch.chdir(tmp_path)
    unpack_flights()
    shutil.copytree(ROOT / "examples", "examples")
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE))
    for example in sessions.replace("\\\n", "").split("$ streamcombine ")[1:]:
        arguments, *shown = example.splitlines()
        # The docs show a terminal, where the default is a table.
        is_table = arguments.startswith("run") and shown and "--format" not in arguments
        finished = command(arguments + (" --format table" if is_table else ""))
        assert set(shown) - {"..."} <= {*finished.stdout.splitlines(), *finished.stderr.splitlines()}


@pytest.mark.once
@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_tests_exist(page):
    text = text_of(page)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
    for runner in re.findall(r"<!-- run by (\S+) -->", text):
        assert page in text_of(runner), f"{runner} does not run the examples of {page}"
