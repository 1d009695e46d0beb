"""JSON Lines: saved forms, times, bad lines and limits."""

import pytest

import streamcombine as stc
from streamcombine.connectors import read_jsonl
from streamcombine.connectors.files.blocks import MAX_RECORD_BYTES
from streamcombine.errors import ConnectorError, RecordError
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
    "text for a number": (b'{"k": "b", "v": "1"}', "expected a number"),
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
    shrink(monkeypatch, chunk=1024)
    saved(path, (GOOD * 100 + "\n").encode() + line + f"\n{GOOD}".encode())
    with pytest.raises(RecordError, match=rf"in\.jsonl, line 102\b.*{cause}"):
        await total(read_jsonl(path))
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
    assert source._progress()[0] < 1.5 * MAX_RECORD_BYTES
