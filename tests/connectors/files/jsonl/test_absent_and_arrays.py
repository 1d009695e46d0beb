"""Fields that lines lack, nested fields, and files that are one array."""

import json

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from streamcombine.errors import ConnectorError, OptionError, RecordError
from tests.read_support import as_text, sample_rows, saved, shrink, sums_of, total, total_and_errors

pytestmark = pytest.mark.one_loop

SPARSE = as_text("jsonl", [{"k": "a", "v": 1}, {"k": "a"}, {"v": 2}, {"k": "b"}])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.jsonl"


class TestAbsent:
    @pytest.mark.parametrize("where", [None, stc.expr("1 < 2"), lambda record: [record][:1]])
    async def test_by_default_it_is_none(self, path, where):
        assert await total(read_jsonl(saved(path, SPARSE)), where=where) == {"a": 1, None: 2, "b": None}

    async def test_within_a_condition_too(self, path):
        combiner = stc.Multi(n=stc.Count("v").where(stc.expr("k == 'a'")), all=stc.Collect("v"))
        found = await stc.combine_by_key(read_jsonl(saved(path, SPARSE)), combiner, key=())
        assert found == {(): {"n": 1, "all": [1, None, 2, None]}}

    async def test_a_function_still_sees_that_it_is_absent(self, path):
        assert await total(read_jsonl(saved(path, SPARSE)), where=lambda record: "v" in record) == {
            "a": 1,
            None: 2,
        }

    @pytest.mark.parametrize("options", [{}, {"where": stc.expr("1 < 2")}, {"executor": "process"}])
    async def test_a_run_that_sets_rows_aside_rejects_it_and_warns_once(self, path, caplog, options):
        sums, errors = await total_and_errors(read_jsonl(saved(path, SPARSE)), **options)
        assert (sums, len(errors)) == ({"a": 1}, 3)
        [warning] = caplog.messages
        assert 'absent="none"' in warning

    @pytest.mark.parametrize(("absent", "count"), [("none", 0), ("reject", 3)])
    async def test_a_choice_ends_that_warning(self, path, caplog, absent, count):
        _, errors = await total_and_errors(read_jsonl(saved(path, SPARSE), absent=absent))
        assert (len(errors), caplog.messages) == (count, [])

    async def test_a_path_is_rejected_only_when_that_is_asked(self, path):
        saved(path, '{"a": {"b": 1}}\n{"a": {}}\n')
        assert await stc.count_by_key(read_jsonl(path), key="a.b", on_error=print) == {1: 1, None: 1}
        with pytest.raises(RecordError, match=r"line 2.*no field 'a\.b'"):
            await stc.count_by_key(read_jsonl(path, absent="reject"), key="a.b")

    async def test_a_time_must_be_there(self, path):
        run = stc.stream(
            read_jsonl(saved(path, SPARSE)), stc.Count(), key="k", timestamp="v", window=stc.Tumbling(1)
        )
        with pytest.raises(RecordError, match=r"line 2.*no field 'v'"):
            await run.collect()

    @pytest.mark.parametrize("name", ["v", "größe", "a.b"])
    async def test_one_line_of_the_last_file_is_enough(self, tmp_path, name, monkeypatch):
        shrink(monkeypatch)
        for number in range(20):
            saved(tmp_path / f"{number:02}", '{"k": "a", "w": {"v": 1}}\n' * 30)
        saved(
            tmp_path / "last", '{"k": "a"}\n' * 99 + json.dumps({"k": "a", "v": 5, "größe": 5, "a": {"b": 5}})
        )
        assert await stc.combine_by_key(read_jsonl(tmp_path), stc.Sum(name), key="k") == {"a": 5}

    @pytest.mark.parametrize("asked", ["host", "request.hots"])
    @pytest.mark.parametrize("where", [None, lambda record: True])
    async def test_a_field_that_no_line_has_is_an_error(self, path, asked, where):
        source = read_jsonl(saved(path, '{"request": {"host": "a"}}\n' * 3))
        with pytest.raises(RecordError, match=r"in any of 3 lines.*did you mean 'request\.host'"):
            await stc.count_by_key(source, key=asked, where=where)

    async def test_on_endless_input_it_is_a_warning(self, path, caplog):
        async with stc.stream(read_jsonl(saved(path, SPARSE), follow=True), stc.Count(), key="kk") as run:
            await run.catch_up()
            assert [(result.key, result.value) for result in await run.snapshot()] == [(None, 4)]
        assert "no field 'kk'" in caplog.text

    @pytest.mark.once
    def test_another_word_is_refused(self, path):
        with pytest.raises(OptionError, match="absent must be"):
            read_jsonl(path, absent="skip")


async def test_nested_numbers_in_quotes_and_nested_times(path):
    saved(path, '{"a": {"n": "900", "at": "01.03.2024"}}\n{"a": {"n": 5, "at": "01.03.2024"}}\n')
    options = {"key": (), "timestamp": "a.at", "window": stc.Tumbling("1d")}
    (result,) = await stc.stream(
        read_jsonl(path, time_format="%d.%m.%Y"), stc.Sum("a.n"), **options
    ).collect()
    assert (result.window.start.month, result.value) == (3, 905)


ROWS = [row | {"note": '],["\\', "list": [1, [2, {}]]} for row in sample_rows(60)]
ARRAYS = {
    "one line": json.dumps(ROWS),
    "indented": json.dumps(ROWS, indent=2) + "\n",
    "marked, with CRLF": "\ufeff \r\n" + json.dumps(ROWS, indent=1).replace("\n", "\r\n"),
    "an item on each line": "[\n" + ",\n".join(map(json.dumps, ROWS)) + "\n]\n",
    "pages": json.dumps(ROWS[:7]) + "\n[]" + json.dumps(ROWS[7:]),
}


class TestArray:
    @pytest.mark.parametrize("form", ARRAYS)
    @pytest.mark.parametrize("chunk", [1, 50, 1 << 20])
    async def test_it_gives_what_lines_give(self, path, form, chunk, monkeypatch):
        shrink(monkeypatch, chunk=chunk if chunk > 1 else 13)
        assert await total(read_jsonl(saved(path, ARRAYS[form]))) == sums_of(ROWS)

    async def test_it_may_be_empty(self, path):
        assert await total(read_jsonl(saved(path, " [ ]\n"))) == {}

    async def test_its_parts_can_go_to_workers_and_be_resumed(self, path, tmp_path, monkeypatch):
        shrink(monkeypatch, split=1000)
        source = read_jsonl(saved(path, ARRAYS["indented"]))
        assert await total(source, workers=2, executor="process", checkpoint=tmp_path / "state") == sums_of(
            ROWS
        )

    @pytest.mark.parametrize("chunk", [20, 1 << 20])
    async def test_a_bad_item_is_named_by_its_first_line(self, path, chunk, monkeypatch):
        shrink(monkeypatch, chunk=chunk)
        saved(path, '[\n  {"k": "a",\n   "v": 1},\n\n  {"k": "a",\n   "v": "x"},\n  7, {"k": "a", "v": 2}\n]')
        sums, errors = await total_and_errors(read_jsonl(path))
        assert sums == {"a": 3}
        assert [str(error).split(", ")[1] for error in errors] == ["line 5", "line 7"]

    @pytest.mark.parametrize("text", ["[", '[{"k": "a", "v": 1}', '[{"k": "a", "v": 1},\n', '[{"k": "a]'])
    async def test_one_that_is_cut_short_is_an_error(self, path, text):
        with pytest.raises(ConnectorError, match=r"in\.jsonl.*no closing bracket"):
            await total_and_errors(read_jsonl(saved(path, text)))

    async def test_an_array_above_lines_of_objects_is_one_bad_line(self, path):
        sums, errors = await total_and_errors(read_jsonl(saved(path, '[{"k": "b"}]\n{"k": "a", "v": 1}\n')))
        assert (sums, len(errors)) == ({"a": 1}, 1)
