"""JSON Lines: saved forms, times, bad lines and limits."""

import json

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from streamcombine.connectors.files import numerals
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES
from streamcombine.connectors.files.field_search import UnknownFieldError
from streamcombine.errors import ConnectorError, OptionError, RecordError
from tests.read_support import saved, shrink, times_of, total, total_and_errors

pytestmark = pytest.mark.one_loop

CLEAN = '{"k": "a", "v": 1.5}\n{"k": "b", "v": 2, "more": [{}]}\n{"v": 3, "k": "a"}\n'
GOOD = '{"k": "a", "v": 1}\n'

SAVED_FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "joined files with marks": CLEAN.replace('{"k', '\ufeff{"k'),
    "a mark on a blank line": "\ufeff\n" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "no last line end": CLEAN.rstrip(),
    "NULs before lines": CLEAN.replace('{"k', '\0\0\0\0\0\0\0{"k'),
    "NULs at the end": CLEAN + "\0" * 9,
    "quoted numbers": CLEAN.replace("1.5", '"1.5"').replace("3", '" 3"'),
    "null": CLEAN + '{"k": "a", "v": null}\n',
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.jsonl"


@pytest.mark.parametrize("form", SAVED_FORMS)
async def test_a_saved_form_gives_the_clean_result(path, form, monkeypatch):
    saved(path, SAVED_FORMS[form])
    assert await total(read_jsonl(path)) == {"a": 4.5, "b": 2}
    shrink(monkeypatch, chunk=5)
    assert await total(read_jsonl(path)) == {"a": 4.5, "b": 2}


async def test_values_keep_their_json_types(path):
    saved(path, f'{{"k": 7, "v": {2**70}}}\n{{"k": "7", "v": 1}}\n{{"k": null, "v": 2}}\n')
    assert await total(read_jsonl(path)) == {7: 2**70, "7": 1, None: 2}


@pytest.mark.parametrize("name", ["user id", "_id", "keys", "class", "größe"])
async def test_a_field_may_have_any_name(path, name):
    saved(path, f'{{"{name}": "a"}}\n')
    assert await stc.count_by_key(read_jsonl(path), key=name) == {"a": 1}


async def test_functions_get_whole_objects(path):
    saved(path, '{"user": {"id": 1}, "v": 2}\n')
    groups = await stc.group_by_key(read_jsonl(path), key=lambda record: record["user"]["id"])
    assert groups == {1: [{"user": {"id": 1}, "v": 2}]}


@pytest.mark.parametrize(
    ("stamp", "time_format"),
    [
        ("1709287200", None),
        ('"2024-03-01T12:00:00+02:00"', None),
        ('"2024-03-01 10:00"', None),
        ('"2024/03/01 10:00"', None),
        ('"2024-3-1 10:00"', None),
        ('"2024-03-01 10:00:00 UTC"', None),
        ('"1709287200"', "epoch"),
        ('"01.03.2024 10:00"', "%d.%m.%Y %H:%M"),
    ],
)
async def test_times(path, stamp, time_format):
    saved(path, f'{{"at": {stamp}}}\n')
    assert await times_of(read_jsonl(path, time_format=time_format)) == ["2024-03-01 10:00:00"]


@pytest.mark.parametrize(
    ("stamp", "advice"), [("01/03/2024", "day or the month first.*time_format="), ("1709287200", "'epoch'")]
)
async def test_an_ambiguous_time_asks_for_its_format(path, stamp, advice):
    with pytest.raises(RecordError, match=f"line 1.*{advice}"):
        await times_of(read_jsonl(saved(path, f'{{"at": "{stamp}"}}\n')))


BAD_LINES = {
    "cut short": (b'{"k": "b", "v":', "not a JSON object"),
    "two objects": (b'{"k": "b", "v": 1} {"k": "b", "v": 1}', "not a JSON object"),
    "NaN": (b'{"k": "b", "v": NaN}', "JSON has no NaN"),
    "two objects and a comma": (b'{"k": "b", "v": 1},{"k": "b", "v": 1}', "not a JSON object"),
    "array": (b'[{"k": "b", "v": 1}]', "one whole JSON object on each line"),
    "missing field": (b'{"k": "b", "w": 1}', "no field 'v'; the fields are 'k', 'w'"),
    "text for a number": (b'{"k": "b", "v": "one"}', "expected a number"),
    "another encoding": (b'{"k": "\xfc", "v": 1}', "must be UTF-8"),
    "deep, unread": (
        b'{"k": "b", "v": 1, "x": ' + b"[" * 2_000_000 + b"]" * 2_000_000 + b"}",
        "nested too deeply",
    ),
    "deep, read": (b'{"k": "b", "v": ' + b"[" * 2_000_000 + b"]" * 2_000_000 + b"}", "nested too deeply"),
}


@pytest.mark.parametrize("kind", BAD_LINES)
async def test_a_bad_line_is_named_by_file_and_line(path, kind, monkeypatch):
    line, cause = BAD_LINES[kind]
    shrink(monkeypatch, chunk=max(1024, len(line) // 16))
    saved(path, (GOOD * 100 + "\n").encode() + line + f"\n{GOOD}".encode())
    with pytest.raises(RecordError, match=rf"in\.jsonl, line 102\b.*{cause}"):
        await total(read_jsonl(path, absent="reject"))
    sums, errors = await total_and_errors(read_jsonl(path))
    assert (sums, len(errors)) == ({"a": 101}, 1)


async def test_a_rejected_record_can_be_made_a_dict(path):
    _, [error] = await total_and_errors(read_jsonl(saved(path, '{"k": "a", "v": "x"}\n')))
    assert (error.record["v"], dict(error.record)) == ("x", {"k": "a", "v": "x"})


async def test_nesting_within_the_limit_is_read(path):
    saved(path, '{"k": "a", "v": 1, "x": ' + "[" * 500 + "]" * 500 + "}\n")
    assert await total(read_jsonl(path)) == {"a": 1}


async def test_utf16_is_refused_by_name(path):
    with pytest.raises(ConnectorError, match="UTF-16"):
        await total(read_jsonl(saved(path, CLEAN.encode("utf-16"))))


@pytest.mark.once
async def test_a_line_past_the_limit_is_refused_before_the_rest_is_read(path):
    source = read_jsonl(saved(path, GOOD + "x" * 2 * MAX_RECORD_BYTES))
    with pytest.raises(ConnectorError, match=r"line 2: .*limit of 16 MiB"):
        await total(source)
    assert source.progress()[0] < 1.5 * MAX_RECORD_BYTES


@pytest.mark.once
async def test_a_hole_may_be_longer_than_a_record_and_is_no_line(path):
    with path.open("wb") as file:
        file.seek(MAX_RECORD_BYTES + (1 << 20))
        file.write(f"{GOOD}oops\n{GOOD}".encode())
    sums, [error] = await total_and_errors(read_jsonl(path))
    assert sums == {"a": 2}
    assert "line 2" in str(error)


def with_values(path, *values, name="v"):
    return saved(path, "".join(json.dumps({"k": "a", name: value}) + "\n" for value in values))


def keep_all(record):
    return True


WHOLE_OR_NOT = pytest.mark.parametrize("options", [{}, {"where": keep_all}], ids=["fields", "whole"])


class TestQuotedNumbers:
    @WHOLE_OR_NOT
    @pytest.mark.parametrize("chunk", [40, 4096])
    async def test_they_are_summed_wherever_they_begin(self, path, options, chunk, monkeypatch):
        shrink(monkeypatch, chunk=chunk)
        with_values(path, *[0] * 9, -(2**70), None, "900", "131072", str(2**70))
        assert repr(await total(read_jsonl(path), **options)) == "{'a': 131972}"

    @WHOLE_OR_NOT
    async def test_nothing_is_converted_when_nothing_is_quoted(self, path, options, monkeypatch):
        monkeypatch.delattr(numerals, "to_number")
        assert await total(read_jsonl(with_values(path, 1, 2.5, None, True)), **options) == {"a": 4.5}

    @pytest.mark.parametrize("text", ["-", "NaN", "1e999", "1,234"])
    @pytest.mark.parametrize("numbers", [[], ["v"]])
    async def test_other_text_is_a_bad_row(self, path, text, numbers):
        sums, [error] = await total_and_errors(read_jsonl(with_values(path, "1", text), numbers=numbers))
        assert sums == {"a": 1}
        assert "line 2" in str(error)

    async def test_where_may_leave_out_other_text(self, path):
        source = read_jsonl(with_values(path, "1", "-", 2))
        assert await total(source, where=lambda record: record["v"] != "-") == {"a": 3}

    @pytest.mark.parametrize("executor", ["inline", "process"])
    async def test_comparing_them_as_text_warns_once(self, tmp_path, caplog, executor):
        paths = [with_values(tmp_path / f"{n}.jsonl", None, "900", "131072") for n in range(3)]
        found = await stc.combine_by_key(read_jsonl(paths), stc.Max("v"), key="k", executor=executor)
        assert found == {"a": "900"}
        [warning] = caplog.messages
        assert "compare as text" in warning
        assert "name the field with numbers=" in warning

    @WHOLE_OR_NOT
    async def test_the_cure_compares_them_as_numbers(self, path, options, caplog):
        source = read_jsonl(with_values(path, "900", "131072"), numbers=["v", "absent"])
        assert await stc.combine_by_key(source, stc.Max("v"), key="k", **options) == {"a": 131072}
        assert not caplog.messages

    async def test_comparing_words_and_dates_does_not_warn(self, path, caplog):
        source = read_jsonl(with_values(path, "1984", "Emma", "2024-03-01"))
        assert await stc.combine_by_key(source, stc.Max("v"), key="k") == {"a": "Emma"}
        assert not caplog.messages

    async def test_a_key_is_converted_only_when_named(self, path, caplog):
        with_values(path, "007", 7)
        errors = []
        options = {"key": "v", "on_error": lambda record, _: errors.append(record["v"])}
        assert await stc.combine_by_key(read_jsonl(path), stc.Sum("v"), **options) == {7: 7}
        assert errors == ["007"]
        assert "name the field with numbers=" in caplog.text
        assert await stc.combine_by_key(read_jsonl(path, numbers="v"), stc.Sum("v"), key="v") == {7: 14}

    @pytest.mark.once
    def test_numbers_must_be_names(self, path):
        with pytest.raises(OptionError, match="numbers"):
            read_jsonl(path, numbers=[1])


class TestUnknownField:
    @pytest.mark.parametrize("executor", ["inline", "process"])
    @pytest.mark.parametrize(("name", "asked"), [("bytes", "byts"), ("Bytes Sent", "bytes sent")])
    async def test_near_names_are_suggested(self, path, name, asked, executor):
        source = read_jsonl(with_values(path, 1, 2, name=name))
        with pytest.raises(RecordError, match=f"line 1.*any of 2 lines.*did you mean '{name}'") as caught:
            await stc.combine_by_key(source, stc.Sum(asked), key="k", executor=executor)
        assert isinstance(caught.value.__cause__, UnknownFieldError)

    async def test_a_field_that_some_line_has_is_known(self, path):
        _, [error] = await total_and_errors(read_jsonl(saved(path, '{"k": "a", "V": 1}\n' + GOOD)))
        assert not isinstance(error.__cause__, LookupError)

    async def test_a_run_that_sets_rows_aside_goes_on(self, path, monkeypatch):
        shrink(monkeypatch, chunk=64)
        sums, errors = await total_and_errors(read_jsonl(saved(path, '{"k": "a", "V": 1}\n' * 9 + GOOD)))
        assert (sums, len(errors)) == ({"a": 1}, 9)

    async def test_where_may_leave_such_lines_out(self, path, caplog):
        source = read_jsonl(with_values(path, 1, 2, name="V"))
        assert await total(source, where=lambda record: "v" in record) == {}
        assert "did you mean 'V'" in caplog.text


ODD_VALUES = {"huge float": b"1e999", "huge integer": b"9" * 5000, "not UTF-8": b'["\xfc"]'}


@pytest.mark.parametrize("odd", ODD_VALUES)
class TestOddValue:
    @pytest.fixture(autouse=True)
    def _file(self, path, odd):
        saved(path, GOOD.encode() + b'{"k": "a", "x": %s, "v": "2"}\n' % ODD_VALUES[odd])

    @WHOLE_OR_NOT
    async def test_it_has_no_effect_while_nothing_reads_it(self, path, options):
        assert await total(read_jsonl(path), **options) == {"a": 3}

    async def test_a_function_that_reads_it_makes_a_bad_row(self, path):
        sums, [error] = await total_and_errors(read_jsonl(path), where=lambda record: record.get("x") != 0)
        assert sums == {"a": 1}
        assert "field 'x'" in str(error)
