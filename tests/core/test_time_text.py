"""A time spelt one way reads alike from every source, and a format means what it says."""

import csv
import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcombine as stc
from streamcombine.connectors import read_csv, read_jsonl
from streamcombine.connectors.files.times import to_time
from streamcombine.core.time_text import parse_time
from streamcombine.errors import RecordError
from tests.support import need

pytestmark = pytest.mark.one_loop

# Each is read with tz="Asia/Tokyo", nine hours ahead, so that a zone that is ignored shows.
SPELLINGS = {
    "2024-03-01T10:00:00": [
        *("2024-03-01T10:00:00Z", "2024-03-01t10:00:00z", "2024-03-01 10:00:00 UTC", "2024-03-01 10:00 gmt"),
        *(
            "2024-03-01T12:00:00 +02:00",
            "2024-03-01T12:00:00.000 +0200",
            "2024-03-01T12+02",
            "20240301T1000Z",
        ),
        *("2024-03-01T05:00\N{MINUS SIGN}05:00", "2024-061T10:00Z", "2024061T10Z", "2024-W09-5T10:00Z"),
        *("2024W095T100000Z", "2024-03-01T11:00+01:00[Europe/Paris]", "2024-03-01T11:00[Europe/Paris]"),
        *("2024-03-01T10:00Z[!Europe/Paris][u-ca=hebrew]", "2024-03-01 11:00 Europe/Paris"),
        *("2024-03-01 05:00:00 -0500 EST", "2024-03-01 12:00 GMT+2", "2024/03/01 19:00", "2024.3.1 7:00 PM"),
        *("2024-03-01_19:00", "2024-03-01-19", " 2024-03-01 19:00 ", "2024-03-01T10:00:30+00:00:30"),
    ],
    "2024-02-29T15:00:00": ["2024-3-1", "2024.03.01", "2024-061", "2024-03", "2024-02-29T24:00"],
    "2024-02-29T22:00:00": ["2024-03-01+02:00"],
    "2024-03-01T10:30:30": ["2024-03-01T10:30.5Z", "2024-03-01T1030,5Z", "2024-03-01 19:30.5"],
    "2024-03-01T10:30:00": ["2024-03-01T10.5Z"],
    "2024-03-01T10:00:00.999999": [
        "2024-03-01T10:00:00,999999999Z",
        "2024-03-01 19:00:00:999999",
        "20240301T190000999999",
    ],
    "2016-12-31T23:59:59.999999": ["2016-12-31T23:59:60Z", "2017-01-01T05:29:60.5+05:30"],
}
REFUSED = [
    *("01/03/2024", "2024-03-01 10.30", "2024-03-01 10:00 EST", "2024-03-01T24:01", "2023-366", "2023-02-29"),
    *("2024-03-01T10:00:61", "2024-03-01T10:00+02:99", "2024-03-01T10:00+24:00", "2024-03-01T10:00:00xZ"),
    *("2024-03-01T10:00+05:00[!Europe/Paris]", "2024-03-01T10:00Z[!x=y]", "2024-03-01 13:00 PM"),
    *("2024-03-01T10:00[No/Where]", "9999-12-31T24:00"),
]


def source_of(kind, texts, directory, **options):
    rows = [{"n": n, "at": text} for n, text in enumerate(texts)]
    path = directory / f"in.{kind}"
    if kind == "records":
        return rows
    if kind == "arrow":
        return need("pyarrow").Table.from_pylist(rows)
    if kind == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read_jsonl(path, **options)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("n", "at"), *map(dict.values, rows)])
    return read_csv(path, **options)


async def instants_of(source, **options):
    """Each row's time in UTC, by its number."""
    window = stc.Tumbling(timedelta(microseconds=1), tz="Asia/Tokyo")
    async with stc.stream(source, stc.Count(), key="n", timestamp="at", window=window, **options) as run:
        starts = {int(result.key): result.window.start async for result in run}
    return {n: start.astimezone(UTC).replace(tzinfo=None).isoformat() for n, start in starts.items()}


@pytest.mark.parametrize("kind", ["records", "arrow", "csv", "jsonl"])
class TestEverySource:
    async def test_each_spelling_alone_and_all_together(self, kind, tmp_path):
        cases = {text: instant for instant, texts in SPELLINGS.items() for text in texts}
        for text, instant in cases.items():
            assert await instants_of(source_of(kind, [text], tmp_path)) == {0: instant}, text
        assert await instants_of(source_of(kind, cases, tmp_path)) == dict(enumerate(cases.values()))

    async def test_what_is_ambiguous_or_impossible_is_a_bad_row(self, kind, tmp_path):
        for text in REFUSED:
            with pytest.raises(RecordError, match=re.escape(text[:10])):
                await instants_of(source_of(kind, [text], tmp_path))

    @pytest.mark.parametrize("text", ["01/03/2024", "1 March 2024", "2024-03-01 10:00 CST"])
    async def test_the_advice_suits_the_source(self, kind, tmp_path, text):
        advice = "time_format=" if kind in ("csv", "jsonl") else "a function as timestamp="
        with pytest.raises(RecordError, match=advice):
            await instants_of(source_of(kind, [text], tmp_path))

    async def test_a_mistyped_time_reads_as_the_parser_says(self, kind, tmp_path):
        """The compiled core and the file readers each have a short cut for plain text."""
        plain = "2024-03-01T10:20:30.5+02:00"
        texts = [plain[:end] for end in range(10, len(plain))]
        texts += [plain[:at] + new + plain[at + 1 :] for at in range(4, len(plain)) for new in [*"9.: Z", ""]]
        expected = {}
        for n, text in enumerate(texts):
            with suppress(ValueError):
                moment = parse_time(text)
                offset = moment.utcoffset() if moment.tzinfo else timedelta(hours=9)
                expected[n] = (moment.replace(tzinfo=None) - offset).isoformat()
        assert 30 < len(expected) < len(texts) - 30
        assert await instants_of(source_of(kind, texts, tmp_path), on_error=lambda *_: None) == expected


@pytest.mark.once
@given(
    st.datetimes(datetime(1000, 1, 1), datetime(9000, 1, 1)),
    st.integers(-1439, 1439),
    st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%Y-%j", "%Y%j", "%G-W%V-%u", "%GW%V%u", "%Y/%m/%d"]),
    st.sampled_from(["T%H:%M:%S.%f%z", "t%H%M%S,%f%z", " %I:%M:%S.%f999 %p %z"]),
)
def test_any_time_survives_any_form(wall, minutes, date_form, clock_form):
    moment = wall.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    assert parse_time(moment.strftime(date_form + clock_form)).isoformat() == moment.isoformat()


HTTP = "%a, %d %b %Y %H:%M:%S %Z"
FORMATTED = [
    *((f"Mon, 15 Jan 2024 22:30:00 {name}", HTTP, "22:30:00") for name in ("GMT", "UTC", "UT", "Z", "utc")),
    ("Mon, 15 Jan 2024 17:30:00 America/New_York", HTTP, "22:30:00"),
    ("Mon, 15 Jan 2024 19:30:00 -03", HTTP, "22:30:00"),
    ("Mon, 15 Jan 2024 22:30:00 GMT", HTTP.replace("%Z", "GMT"), "22:30:00"),
    ("Mon Jan 15 22:30:00 UTC 2024", "%a %b %d %H:%M:%S %Z %Y", "22:30:00"),
    ("15.01.2024T22:30:00Z", "%d.%m.%YT%H:%M:%SZ", "22:30:00"),
    ("15.01.2024 17:30 -0500 (EST)", "%d.%m.%Y %H:%M %z (%Z)", "22:30:00"),
    ("15.01.2024 23:30 GMT+0100", "%d.%m.%Y %H:%M %Z%z", "22:30:00"),
    ("16.01.2024 07:30 JST", "%d.%m.%Y %H:%M JST", "22:30:00"),
    ("15.01.2024 10:30 PM UTC", "%d.%m.%Y %H:%M %p %Z", "22:30:00"),
    ("15.01.2024 22:30 PM UTC", "%d.%m.%Y %H:%M %p %Z", "22:30:00"),
    ("16.01.24 07:30:00.123456789", "%d.%m.%y %H:%M:%S.%f", "22:30:00.123456"),
    ("20240115235960+0000", "%Y%m%d%H%M%S%z", "23:59:59.999999"),
]


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
async def test_a_format_reads_zones_fractions_and_leap_seconds(kind, tmp_path, caplog):
    for text, time_format, clock in FORMATTED:
        source = source_of(kind, [text], tmp_path, time_format=time_format)
        assert await instants_of(source) == {0: f"2024-01-15T{clock}"}, text
    assert not caplog.messages


@pytest.mark.once
class TestFormats:
    @pytest.mark.skipif(not hasattr(time, "tzset"), reason="the machine's zone cannot be changed")
    @pytest.mark.parametrize("name", ["EST", "EDT", "CST", "IST"])
    def test_an_abbreviation_is_refused_even_if_it_is_the_machines(self, name):
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("TZ", "EST5EDT")
                time.tzset()
                with pytest.raises(ValueError, match=f"zone '{name}' cannot be known.*time_format=.*tz="):
                    to_time(f"Mon, 15 Jan 2024 22:30:00 {name}", HTTP)
        finally:
            time.tzset()

    async def test_no_year_warns_once_and_allows_a_leap_day(self, tmp_path, caplog):
        texts = ["Feb 28 10:00 UTC", "Feb 29 10:00 UTC"]
        found = await instants_of(source_of("jsonl", texts, tmp_path, time_format="%b %d %H:%M %Z"))
        assert found == {0: "1900-02-28T10:00:00", 1: "1896-02-29T10:00:00"}
        [warning] = caplog.messages
        assert "has no year" in warning

    def test_a_twelve_hour_clock_without_its_half_warns(self, caplog):
        read_jsonl("in.jsonl", time_format="%Y-%m-%d %I:%M")
        assert "%I without %p" in caplog.text

    @pytest.mark.parametrize(
        "text", ["01/03/2024", "01.03.24 9:05", "01/03/2024 10:00:00 PM", "01-03-2024T10:00:00.5+01:00"]
    )
    def test_each_suggested_format_reads_the_text(self, text):
        with pytest.raises(ValueError, match="day or the month first") as caught:
            to_time(text, None)
        formats = re.findall("time_format='(.*?)'", str(caught.value))
        assert len({to_time(text, each) for each in formats}) == len(formats) > 1
