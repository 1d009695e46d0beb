"""Access logs, logfmt, and logs of any pattern."""

import re
from datetime import UTC, datetime

import pytest

import streamcombine as stc
from streamcombine.connectors import read_log
from streamcombine.errors import ConnectorError, OptionError, RecordError
from tests.read_support import append, saved, times_of, total, total_and_errors

pytestmark = pytest.mark.one_loop

WHEN = "[01/Mar/2024:12:00:00 +0200]"
REQUEST = {
    "host": "::1",
    "user": None,
    "time": datetime(2024, 3, 1, 10, tzinfo=UTC),
    "method": "GET",
    "path": "/a?b=1",
    "protocol": "HTTP/1.1",
    "status": 200,
    "bytes": 12,
    "referer": None,
    "agent": None,
}
NO_REQUEST = {"method": None, "path": None, "protocol": None}
ACCESS_LINES = [
    (f'::1 - - {WHEN} "GET /a?b=1 HTTP/1.1" 200 12', {}),
    (
        f'::1 - ann {WHEN} "GET /a?b=1 HTTP/1.1" 304 - "-" "é 1"',
        {"user": "ann", "status": 304, "bytes": 0, "agent": "é 1"},
    ),
    (
        f'::1 - - {WHEN} "GET /a?b=1 HTTP/1.1" 200 12 "/r" "a \\"b\\"" "10.0.0.1" 0.2',
        {"referer": "/r", "agent": 'a "b"'},
    ),
    (f'::1 - ann lee {WHEN} "GET /a b HTTP/1.1" 200 12', {"user": "ann lee", "path": "/a b"}),
    (f'::1 - - {WHEN} "GET /" 200 12', {"path": "/", "protocol": None}),
    (f'::1 - - {WHEN} "\\x16\\x03\\x01" 200 12 "-" "-"', NO_REQUEST),
    (f'\0\0::1 - - {WHEN} "-" 200 12', NO_REQUEST),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.log"


async def records_of(source):
    return (await stc.combine_by_key(source, stc.Collect(), key=()))[()]


async def test_the_fields_of_an_access_log(path):
    saved(path, "".join(f"{line}\n" for line, _ in ACCESS_LINES))
    assert await records_of(read_log(path, "combined")) == [REQUEST | changes for _, changes in ACCESS_LINES]


async def test_a_question_of_an_access_log(path):
    saved(path, "".join(f"{line}\r\n" for line, _ in ACCESS_LINES))
    options = {"key": "status", "where": stc.expr("status < 300 and method == 'GET'")}
    assert await stc.combine_by_key(read_log(path, "combined"), stc.Sum("bytes"), **options) == {200: 48}
    with pytest.raises(ConnectorError, match="did you mean 'referer'"):
        await stc.count_by_key(read_log(path, "combined"), key="referrer")


async def test_bytes_that_are_not_utf8_are_escaped(path):
    saved(path, f'::1 - - {WHEN} "GET /\xe9 HTTP/1.1" 200 1\n'.encode("latin-1"))
    assert await stc.count_by_key(read_log(path, "combined"), key="path") == {"/\\xe9": 1}


async def test_the_fields_of_logfmt(path):
    saved(path, 'app[web]: a=1 msg="x \\"y\\"\\n" url=/?q=1 empty= slow a=2\n')
    (record,) = await records_of(read_log(path, "logfmt"))
    assert record == {
        "app[web]:": "true",
        "a": "2",
        "msg": 'x "y"\n',
        "url": "/?q=1",
        "empty": "",
        "slow": "true",
    }


async def test_logfmt_is_typed_by_its_use_and_may_lack_fields(path):
    saved(path, "k=007 v=9 at=2024-03-01T10:00:00Z\nk=007 v=10 at=1709287200\nv=- at=1709287200\n")
    assert await stc.combine_by_key(read_log(path, "logfmt"), stc.Max("v"), key="k") == {
        "007": 10,
        None: None,
    }
    assert await total(read_log(path, "logfmt"), where=stc.expr("v > 9")) == {"007": 10}
    assert await times_of(read_log(path, "logfmt")) == ["2024-03-01 10:00:00"]
    with pytest.raises(RecordError, match=r"no field 'kk' in any of 3 lines.*did you mean 'k'"):
        await stc.count_by_key(read_log(path, "logfmt"), key="kk")


@pytest.mark.parametrize("compiled", [str, re.compile])
async def test_a_pattern_names_the_fields(path, compiled):
    pattern = compiled(r"(?P<at>\S+ \S+) (?P<k>[A-Z]+)(?: took (?P<v>\d+))?")
    saved(path, "01.03.2024 10:00 INFO took 5ms\n01.03.2024 10:00 INFO\n")
    assert await total(read_log(path, pattern)) == {"INFO": 5}
    assert await times_of(read_log(path, pattern, time_format="%d.%m.%Y %H:%M")) == ["2024-03-01 10:00:00"]


@pytest.mark.parametrize(
    ("format", "line", "cause"),
    [
        ("logfmt", "Traceback (most recent call last):", "not a line of logfmt"),
        ("logfmt", 'k="a v=1', "quotes of 'k'"),
        ("logfmt", "k=a v=5ms", "field 'v': '5ms' is not a number"),
        (r"k=(?P<k>\w+) v=(?P<v>\d+)", "oops", "does not match"),
    ],
)
async def test_a_bad_line_is_named(path, format, line, cause):
    sums, [error] = await total_and_errors(read_log(saved(path, f"k=a v=1\n\n{line}\nk=a v=2\n"), format))
    assert sums == {"a": 3}
    assert re.search(rf"in\.log, line 3.*{cause}", str(error))


async def test_a_log_is_followed_from_before_its_first_line(path):
    async with stc.stream(
        read_log(saved(path, ""), "combined", follow=True), stc.Count(), key="status"
    ) as run:
        await run.catch_up()
        append(path, ACCESS_LINES[0][0] + "\n" + ACCESS_LINES[1][0])
        await run.catch_up()
        assert [(result.key, result.value) for result in await run.snapshot()] == [(200, 1)]


@pytest.mark.once
@pytest.mark.parametrize(
    ("format", "said"),
    [("combine", "did you mean 'combined'"), ("(?P<a>", "not a regular"), (None, "named groups")],
)
def test_another_format_is_refused(path, format, said):
    with pytest.raises(OptionError, match=said):
        read_log(path, format)
