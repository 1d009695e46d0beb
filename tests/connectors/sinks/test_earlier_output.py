"""What a run that starts afresh does with earlier output: `if_exists=`, and moving it aside."""

import gzip
import os
import shutil
import sys
from contextlib import suppress

import pytest

import streamcombine as stc
from streamcombine.connectors import csv_sink, sqlite_sink
from tests.connector_support import Rows, opened, query
from tests.crash_job import Events
from tests.sink_support import FORMATS, Output, from_parquet
from tests.support import need

pytestmark = pytest.mark.once


@pytest.fixture(params=FORMATS)
def output(request, tmp_path):
    return Output(tmp_path, request.param)


async def finish(source, sink, **options):
    async with stc.stream(source, stc.Sum(), sink=sink, **options) as run:
        await run.wait()


async def serve(sink, *keys):
    async with stc.stream(inlet := stc.Inlet(), stc.Sum(), sink=sink):
        for key in keys:
            await inlet.send((key, 1))


def aside(output, number):
    """The name of the place with this number, and its rows."""
    if output.path.suffix == ".db":
        return f"results_{number}", query(output.path, f"SELECT * FROM results_{number}")
    path = output.path.with_name(output.path.name.replace("out.", f"out.{number}."))
    return str(path), output.reader(path)


def files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


async def test_each_new_checkpoint_moves_earlier_output_to_a_new_place(output, tmp_path, caplog):
    for key in "abc":
        await finish([(key, 1)], output.sink(), checkpoint=tmp_path / key)
    places, rows = zip(aside(output, 1), aside(output, 2), strict=True)
    assert (*rows, output.rows()) == ([("a", 1)], [("b", 1)], [("c", 1)])
    assert all(place in message for place, message in zip(places, caplog.messages, strict=True))


class Followed(Events):
    finite = False


def closed_inlet():
    inlet = stc.Inlet()
    inlet.close()
    return inlet


@pytest.mark.parametrize(
    ("source", "is_kept"),
    [
        (closed_inlet, True),
        (lambda: Followed(0, 0), True),
        (lambda: stc.merge([], closed_inlet()), True),
        (lambda: stc.stream(stc.stream(closed_inlet(), stc.Sum()), stc.Sum()), True),
        (lambda: stc.stream([], stc.Sum()), False),
        (lambda: Events(0, 0), False),
        (lambda: iter([]), False),
    ],
)
async def test_only_a_live_source_keeps_earlier_output(source, is_kept, tmp_path, caplog):
    output = Output(tmp_path, "csv")
    await output.run("a")
    await finish(source(), output.sink())
    assert output.rows() == []
    assert (tmp_path / "out.1.csv").exists() == is_kept == bool(caplog.messages)


async def test_a_sink_inside_a_users_sink_keeps_earlier_output(tmp_path):
    output = Output(tmp_path, "csv")
    await output.run("a")
    inner = output.sink()
    methods = {name: getattr(inner, name) for name in ("open", "write", "commit", "close")}
    await serve(type("Wrapper", (), methods)())
    assert aside(output, 1)[1] == [("a", 1)]


@pytest.mark.parametrize("if_exists", [None, "append", "error"])
async def test_output_without_rows_is_no_earlier_output(output, if_exists, tmp_path, caplog):
    output.path.touch()
    await serve(output.sink(if_exists=if_exists))
    await serve(output.sink(if_exists=if_exists), "a")
    assert (output.rows(), os.listdir(tmp_path), caplog.messages) == ([("a", 1)], [output.path.name], [])


async def test_replace_is_obeyed_by_a_service(output, tmp_path, caplog):
    await output.run("a")
    await serve(output.sink(if_exists="replace"), "b")
    assert (output.rows(), os.listdir(tmp_path), caplog.messages) == ([("b", 1)], [output.path.name], [])


async def test_error_changes_nothing(output, tmp_path):
    await output.run("a")
    before = files(tmp_path)
    with pytest.raises(stc.ConnectorError, match="already holds data"):
        await output.run("b", if_exists="error")
    assert files(tmp_path) == before
    with pytest.raises(stc.OptionError, match="if_exists must be"):
        output.sink(if_exists="fail")


@pytest.mark.parametrize("if_exists", [None, "replace", "append", "error"])
async def test_a_resumed_run_goes_on_whatever_if_exists_says(output, if_exists, tmp_path, caplog):
    await output.run("old")
    position = await output.run("a", if_exists="append")
    await output.run("unsaved", position=position)
    await output.run("b", position=position, if_exists=if_exists)
    assert output.rows() == [("old", 1), ("a", 1), ("b", 1)]
    assert (os.listdir(tmp_path), caplog.messages) == ([output.path.name], [])


async def test_an_older_job_does_not_cut_off_what_another_appended(output):
    position = await output.run("a")
    if output.path.suffix not in (".db", ".parquet"):
        try:
            os.setxattr(output.path, "user.probe", b"")
        except (AttributeError, OSError):
            pytest.skip("needs extended attributes")
    await output.run("b", if_exists="append")
    with pytest.raises(stc.ConnectorError, match="since this job wrote to it"):
        await output.run(position=position)
    assert output.rows() == [("a", 1), ("b", 1)]
    await output.run(position=await output.run("c"))
    assert output.rows() == [("c", 1)]


async def test_a_failure_before_the_first_checkpoint_loses_nothing(output, tmp_path):
    await output.run("a")
    (tmp_path / "state" / "unfinished.tmp").mkdir(parents=True)
    with pytest.raises(stc.CheckpointError):
        await finish([("b", 1)], output.sink(), checkpoint=tmp_path / "state")
    (tmp_path / "state" / "unfinished.tmp").rmdir()
    await finish([("b", 1)], output.sink(), checkpoint=tmp_path / "state")
    assert (aside(output, 1)[1], output.rows()) == ([("a", 1)], [("b", 1)])


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
async def test_a_link_stays_and_its_target_is_moved(suffix, tmp_path):
    (tmp_path / "disk").mkdir()
    link, target = Output(tmp_path, suffix), Output(tmp_path / "disk", suffix)
    link.path.symlink_to(target.path)
    (tmp_path / "disk" / f"out.1.{suffix}").symlink_to("nowhere")
    await serve(link.sink(), "a")
    await serve(link.sink(), "b")
    assert link.path.is_symlink()
    assert (aside(target, 2)[1], target.rows()) == ([("a", 1)], [("b", 1)])


@pytest.mark.parametrize(
    ("name", "numbered"), [("out", "out.1"), ("a.b.csv", "a.b.1.csv"), ("out.csv.gz", "out.1.csv.gz")]
)
async def test_a_file_of_any_content_is_moved_whole(name, numbered, tmp_path):
    (tmp_path / name).write_text("notes")
    await serve(csv_sink(tmp_path / name))
    assert (tmp_path / numbered).read_text() == "notes"


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
@pytest.mark.parametrize("earlier", [b"key,value", b"key,value\na,1", b'\xef\xbb\xbf"key","value"\r\na,1'])
async def test_appending_ends_the_last_line_first(name, earlier, tmp_path):
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    (tmp_path / name).write_bytes(pack(earlier))
    await finish([("b", 2)], csv_sink(tmp_path / name, if_exists="append"))
    assert unpack((tmp_path / name).read_bytes()) == earlier + b"\nb,2\n"


@pytest.mark.parametrize("suffix", ["csv", "parquet", "db"])
async def test_other_columns_are_not_appended_to(suffix, tmp_path):
    output = Output(tmp_path, suffix)
    await output.run("a")
    before = files(tmp_path)
    with pytest.raises(stc.ConnectorError, match=r"columns.*'total'.*another (file|table=)"):
        async with opened(output.sink(if_exists="append"), columns=["key", "total"]):
            pass
    assert files(tmp_path) == before


@pytest.mark.parametrize("suffix", ["jsonl.gz", "parquet"])
async def test_a_torn_file_is_not_appended_to(suffix, tmp_path):
    output = Output(tmp_path, suffix)
    await output.run("a")
    os.truncate(output.path, output.path.stat().st_size - 3)
    before = files(tmp_path)
    with pytest.raises(stc.ConnectorError, match="cannot append"):
        await output.run("b", if_exists="append")
    assert files(tmp_path) == before


async def test_appending_to_another_writers_parquet_never_makes_text_of_it(tmp_path):
    pa, output = need("pyarrow"), Output(tmp_path, "parquet")
    columns = {"key": pa.array(["a"], pa.large_string()), "value": pa.array([7], pa.int32())}
    need("pyarrow.parquet").write_table(pa.table(columns), output.path)
    await output.run("b", if_exists="append")
    with pytest.raises(stc.ConnectorError, match="'value' holds int64, and the results have string"):
        async with opened(output.sink(if_exists="append")) as sink:
            await sink.write(Rows(key=["c"], value=["text"]))
    assert output.rows() == [("a", 7), ("b", 1)]


@pytest.mark.parametrize(
    ("crashed_run", "if_exists", "left"),
    [
        ("first", None, {"out.1": "b", "out": "c"}),
        ("first", "append", {"out": "bc"}),
        ("resumed", None, {"out.1": "ab", "out": "c"}),
        ("appending", "append", {"out": "abc"}),
        ("replacing", None, {"out.1": "b", "out.2": "a", "out": "c"}),
        ("replacing", "append", {"out.1": "b", "out": "ac"}),
    ],
)
async def test_the_journal_of_a_crash_is_earlier_output(crashed_run, if_exists, left, tmp_path):
    (tmp_path / "live").mkdir()
    live, output = Output(tmp_path / "live", "parquet"), Output(tmp_path / "crashed", "parquet")
    position = None if crashed_run == "first" else await live.run("a")
    sink = live.sink(if_exists="append" if crashed_run == "appending" else None)
    async with opened(sink, position if crashed_run == "resumed" else None):
        await sink.write(Rows(key=["b"], value=[1]))
        await sink.write(Rows(key=["torn"], value=[1]))
        shutil.copytree(live.path.parent, output.path.parent)
    journal = output.path.with_name(".out.parquet.journal")
    os.truncate(journal, journal.stat().st_size - 20)
    with pytest.raises(stc.ConnectorError, match="already holds data"):
        await output.run(if_exists="error")
    await serve(output.sink(if_exists=if_exists), "c")
    found = {path.stem: "".join(key for key, _ in from_parquet(path)) for path in journal.parent.iterdir()}
    assert found == left


@pytest.mark.parametrize("if_exists", [None, "replace", "append", "error"])
async def test_no_setting_moves_or_deletes_another_writers_rows(if_exists, tmp_path):
    output = Output(tmp_path, "db")
    await output.run("a")
    query(output.path, "INSERT INTO results VALUES ('theirs', 0)")
    query(output.path, "CREATE TABLE Results_1 (notes)")
    with suppress(stc.ConnectorError):
        await serve(output.sink(if_exists=if_exists), "b")
    keys = {"append": "a theirs b", "error": "a theirs"}.get(if_exists, "theirs b")
    assert [key for key, _ in output.rows()] == keys.split()
    if if_exists is None:
        assert aside(output, 2)[1] == [("a", 1)]


async def test_emit_every_warns_only_of_a_sink_of_ours(tmp_path, caplog):
    await finish([("a", 1)], lambda results: None, emit_every=1)
    await finish([("a", 1)], sqlite_sink(tmp_path / "out.db"))
    assert caplog.messages == []
    await finish([("a", 1)], sqlite_sink(tmp_path / "out.db"), emit_every=1)
    [message] = caplog.messages
    assert "emit_every= has no effect" in message and "out.db" in message
